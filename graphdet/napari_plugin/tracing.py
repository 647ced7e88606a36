"""The panel's sections for inference and fine-tuning."""

import functools
from dataclasses import replace
from pathlib import Path
from typing import Any

import napari
from qtpy.QtWidgets import QDoubleSpinBox, QFileDialog, QGroupBox, QLineEdit, QVBoxLayout

from graphdet.editing import Document, add_to_dataset, learn
from graphdet.graph import Graph
from graphdet.io import Image
from graphdet.napari_plugin.images import get_layer_image, get_layer_source
from graphdet.napari_plugin.jobs import JobBar
from graphdet.napari_plugin.widgets import make_button, make_combo_box, make_row, replace_items
from graphdet.napari_plugin.workspace import Workspace
from graphdet.utils.model_index import get_default_model, list_bundled_models

_DEFAULT_MODEL_ITEM = "default model"
_MASK_ITEM = "none (layer is a mask)"


class TraceSection(QGroupBox):
    """Extracts a new graph from a layer."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__("Trace")
        self.workspace = workspace
        self.layer_box = make_combo_box()
        self.model_box = make_combo_box([_DEFAULT_MODEL_ITEM, _MASK_ITEM])
        for name in list_bundled_models():
            self.model_box.addItem(name, name)
        self.job_bar = JobBar(workspace.message_posted.emit)
        self.trace_button = make_button("Trace", self._trace_layer)
        self.empty_graph_button = make_button("By hand", self._add_empty_graph, "Start an empty graph on this layer")
        layout = QVBoxLayout(self)
        layout.addLayout(make_row("Layer", self.layer_box, self.empty_graph_button))
        layout.addLayout(make_row("Model", self.model_box, make_button("Open", self._browse_model), self.trace_button))
        layout.addWidget(self.job_bar)
        self._layers: list[Any] = []
        self.layer_box.activated.connect(self._switch_stain)
        workspace.changed.connect(self._list_layers)
        workspace.closing.connect(self.job_bar.cancel_job)
        self._list_layers()

    def add_model(self, path: Path) -> None:
        """Add a model file to the list, and select it."""
        self.model_box.addItem(path.name, str(path))
        self.model_box.setCurrentIndex(self.model_box.count() - 1)

    def get_model(self, image: Image) -> str:
        """Return the path or name of the selected model, or else the default model for `image`."""
        return self.model_box.currentData() or get_default_model(len(image.shape))

    def _list_layers(self) -> None:
        self._layers = self.workspace.image_layers
        replace_items(self.layer_box, [layer.name for layer in self._layers], self.layer_box.currentText())
        for button in (self.trace_button, self.empty_graph_button):
            button.setEnabled(bool(self._layers))

    def _switch_stain(self, index: int) -> None:
        """Attach the current graph to another stain of its file, which then supplies paths and training examples."""
        editor = self.workspace.current_editor
        old_source = editor and editor.document.image_source
        new_source = get_layer_source(self._layers[index])
        if editor and old_source and new_source and replace(new_source, channel=old_source.channel) == old_source:
            editor.view.attach_image(self._layers[index])

    def _browse_model(self) -> None:
        path, _ = QFileDialog.getOpenFileName(self, "Open a model", filter="Models (*.safetensors *.pth)")
        if path:
            self.add_model(Path(path))

    def _trace_layer(self) -> None:
        layer = self._layers[self.layer_box.currentIndex()]
        image = get_layer_image(layer)
        is_mask = isinstance(layer, napari.layers.Labels) or self.model_box.currentText() == _MASK_ITEM
        job = functools.partial(_extract_graph, image, None if is_mask else self.get_model(image))
        self.job_bar.start_job(job, functools.partial(self._add_graph, layer))

    def _add_empty_graph(self) -> None:
        layer = self._layers[self.layer_box.currentIndex()]
        self._add_graph(layer, Graph.empty(layer.ndim).on_grid(get_layer_image(layer).grid))

    def _add_graph(self, layer: Any, graph: Graph) -> None:
        document = Document(graph, layer.name, image_source=get_layer_source(layer))
        is_image_layer = layer in self.workspace.viewer.layers and not isinstance(layer, napari.layers.Labels)
        self.workspace.add_document(document, layer if is_image_layer else None)
        self.workspace.message_posted.emit(f"The new graph has {len(graph.edges)} edges.")
        document.update_recovery_copy()


class LearnSection(QGroupBox):
    """Adds the current graph to a dataset, and fine-tunes a model on that dataset.

    Args:
        workspace: The viewer's workspace.
        trace_section: Supplies the initial model, and receives the fine-tuned one.
    """

    def __init__(self, workspace: Workspace, trace_section: TraceSection) -> None:
        super().__init__("Learn")
        self.workspace = workspace
        self.trace_section = trace_section
        self.directory_edit = QLineEdit()
        self.directory_edit.setPlaceholderText("dataset directory")
        self.minutes_box = QDoubleSpinBox()
        self.minutes_box.setDecimals(1)
        self.minutes_box.setRange(0.1, 600)
        self.minutes_box.setValue(5)
        self.minutes_box.setSuffix(" min")
        self.add_button = make_button("Add only", self._add_example, "Save the example without fine-tuning")
        self.learn_button = make_button(
            "Learn from this", self._start_learning, "Save the example, and fine-tune on the whole dataset"
        )
        self.job_bar = JobBar(workspace.message_posted.emit)
        layout = QVBoxLayout(self)
        layout.addLayout(make_row(self.directory_edit, make_button("Choose", self._browse_directory)))
        layout.addLayout(make_row(self.minutes_box, self.add_button, self.learn_button))
        layout.addWidget(self.job_bar)
        workspace.closing.connect(self.job_bar.cancel_job)

    def _browse_directory(self) -> None:
        if directory := QFileDialog.getExistingDirectory(self, "Choose a dataset directory"):
            self.directory_edit.setText(directory)

    def _add_example(self) -> None:
        if save_example := self._prepare_example():
            post_message = self.workspace.message_posted.emit
            self.job_bar.start_job(lambda **_: save_example(), lambda path: post_message(f"Added {path}."))

    def _start_learning(self) -> None:
        if not (save_example := self._prepare_example()):
            return
        root, _, image, *_ = save_example.args
        model = self.trace_section.get_model(image)
        minutes = self.minutes_box.value()

        def save_and_learn(**callbacks: Any) -> Path:
            save_example()
            return learn(root, model, minutes, **callbacks)

        self.job_bar.start_job(save_and_learn, self._on_model_trained)

    def _prepare_example(self) -> functools.partial[Path] | None:
        """Return a call that saves the current version of the graph, or None without an image or a directory."""
        editor = self.workspace.current_editor
        if editor is None or editor.view.image is None:
            self.workspace.message_posted.emit("Open a graph with its image first.")
            return None
        if not self.directory_edit.text().strip():
            self._browse_directory()
        if not (directory := self.directory_edit.text().strip()):
            return None
        document = editor.document
        root = Path(directory).expanduser().resolve()
        return functools.partial(add_to_dataset, root, document.name, editor.view.image, document.graph, editor.region)

    def _on_model_trained(self, path: Path) -> None:
        self.trace_section.add_model(path)
        self.workspace.message_posted.emit(f"The new model, {path}, is now selected. Press Trace to try it.")


def _extract_graph(image: Image, model: str | None, **callbacks: Any) -> Graph:
    """Imports here, in the job's thread, so that the window stays responsive while PyTorch or Numba loads."""
    if model is None:
        from graphdet.inference.mask_to_graph import mask_to_graph

        return mask_to_graph(image, **callbacks)
    from graphdet.apis import GraphInferencer

    return GraphInferencer(model)(image, **callbacks)
