"""The graphs of one viewer: attaching each to its image, and protecting its unsaved edits."""

from pathlib import Path
from typing import Any, override

import napari
import numpy as np
from qtpy.QtCore import QEvent, QObject, Qt, QTimer, Signal
from qtpy.QtWidgets import QFileDialog, QMessageBox

from graphdet.editing import Document
from graphdet.errors import InputError
from graphdet.io import Image
from graphdet.napari_plugin.drawing import DOCUMENT_KEY, build_graph_layer
from graphdet.napari_plugin.editor import Editor
from graphdet.napari_plugin.images import get_layer_image
from graphdet.napari_plugin.view import GraphLayerView
from graphdet.study.spacing import align_to_image

_Button = QMessageBox.StandardButton


class Workspace(QObject):
    """The editing state of a viewer. It outlives the panel; get it with `Workspace.from_viewer`.

    Attributes:
        changed: Emitted when a graph, the layer list or `current_editor` changes.
        message_posted: Emitted with a status message.
        editor_closed: Emitted after a graph's layer is removed, which may leave a recovery copy.
        closing: Emitted when the window closes.
        editors: One editor for each graph layer.
        current_editor: The editor of the graph that was selected last.
    """

    changed = Signal()
    message_posted = Signal(str)
    editor_closed = Signal()
    closing = Signal()

    def __init__(self, viewer: Any) -> None:
        self.window = viewer.window.main_menu.window()
        super().__init__(self.window)
        self.viewer = viewer
        self.editors: list[Editor] = []
        self.current_editor: Editor | None = None
        self._is_closing = False
        self._mismatched_layer_ids: set[tuple[Any, Any]] = set()
        # Layers cannot be added or removed inside napari's layer events, so synchronization is deferred.
        self._sync_timer = QTimer(self)
        self._sync_timer.setSingleShot(True)
        self._sync_timer.timeout.connect(self._sync_with_layers)
        viewer.layers.events.inserted.connect(self._schedule_sync)
        viewer.layers.events.removed.connect(self._schedule_sync)
        viewer.layers.selection.events.active.connect(self._on_active_layer_changed)
        self.window.installEventFilter(self)
        self._schedule_sync()

    @classmethod
    def from_viewer(cls, viewer: Any) -> Workspace:
        """Return the workspace of `viewer`, which is created on first use."""
        viewer = getattr(viewer, "__wrapped__", viewer)  # napari's proxy breaks the identity of layers
        return viewer.window.main_menu.window().findChild(cls) or cls(viewer)

    @property
    def image_layers(self) -> list[Any]:
        """The 2D and 3D image and labels layers, topmost first."""
        types = (napari.layers.Image, napari.layers.Labels)
        return [layer for layer in reversed(self.viewer.layers) if isinstance(layer, types) and layer.ndim in (2, 3)]

    def add_document(self, document: Document, image_layer: Any = None) -> Editor:
        """Show `document` in a new layer, attached to `image_layer` or else to an image of matching shape."""
        vectors, options, _ = build_graph_layer(document)
        editor = self._open_editor(self.viewer.add_vectors(vectors, **options))
        if image_layer is not None:
            self._attach_image(editor, image_layer)
        self._sync_with_layers()
        return editor

    def save_document(self, document: Document, ask_for_path: bool = False) -> bool:
        """Save `document` to its own file if possible, or else ask for a path. Return whether it is now saved."""
        path = document.path
        if ask_for_path or path is None or not document.can_overwrite_file:
            related_path = path or (document.image_source and document.image_source.path)
            dialog = QFileDialog(self.window, "Save the graph", filter="Graphs (*.json *.vtp)")
            dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
            dialog.setDefaultSuffix("json")
            dialog.selectFile(str((related_path.parent if related_path else Path.cwd()) / f"{document.name}.json"))
            if not dialog.exec():
                return False
            path = Path(dialog.selectedFiles()[0])
        try:
            document.save(path)
        except InputError as error:
            QMessageBox.warning(self.window, "graphdet", str(error))
            return False
        self.message_posted.emit(f"Wrote {path}.")
        return document.is_saved

    @override
    def eventFilter(self, watched: Any, event: Any) -> bool:
        if event.type() == QEvent.Type.Close:
            self._is_closing = all(self._confirm_close(editor.document, _Button.Cancel) for editor in self.editors)
            event.setAccepted(self._is_closing)
            return not self._is_closing
        # napari may show its own confirmation, so only the hide event proves that the window closes.
        if event.type() == QEvent.Type.Hide and self._is_closing and not event.spontaneous():
            self._sync_timer.stop()
            self.closing.emit()
            for editor in self.editors:
                editor.document.recovery.discard()
        return False

    def _sync_with_layers(self) -> None:
        """Open and close editors for the layers that were added and removed, and attach images."""
        for editor in [editor for editor in self.editors if editor.view.layer not in self.viewer.layers]:
            self._close_editor(editor)
        for layer in list(self.viewer.layers):
            # A duplicated layer gets no editor, because its document already has one.
            if layer.metadata.get(DOCUMENT_KEY) not in (None, *(editor.document for editor in self.editors)):
                self._open_editor(layer)
        for editor in self.editors:
            if editor.view.image_layer is None or editor.view.image_layer not in self.viewer.layers:
                editor.view.detach_image()
                self._attach_matching_image(editor)
        self.changed.emit()

    def _confirm_close(self, document: Document, escape_button: Any) -> bool:
        """Ask about unsaved edits, and return whether they were saved or discarded."""
        if document.is_saved:
            return True
        question = f"The graph '{document.name}' has unsaved edits."
        if escape_button == _Button.Ignore:
            question += " If you ignore this, they are kept for recovery."
        box = QMessageBox(QMessageBox.Icon.Question, "graphdet", question, parent=self.window)
        box.setStandardButtons(_Button.Save | _Button.Discard | escape_button)
        box.setEscapeButton(escape_button)
        box.setTextFormat(Qt.TextFormat.PlainText)
        answer = box.exec()
        return answer == _Button.Discard or (answer == _Button.Save and self.save_document(document))

    def _on_editor_changed(self) -> None:
        self._is_closing = False  # an earlier confirmation does not cover later edits
        self.changed.emit()

    def _schedule_sync(self) -> None:
        self._sync_timer.start()

    def _on_active_layer_changed(self) -> None:
        for editor in self.editors:
            if self.viewer.layers.selection.active is editor.view.layer and editor is not self.current_editor:
                self.current_editor = editor
                self.changed.emit()

    def _open_editor(self, layer: Any) -> Editor:
        editor = Editor(GraphLayerView(self.viewer, layer))
        editor.changed.connect(self._on_editor_changed)
        editor.message_posted.connect(lambda text: self.message_posted.emit(text))
        self.editors.append(editor)
        self.current_editor = editor
        self.viewer.layers.selection.active = layer
        return editor

    def _close_editor(self, editor: Editor) -> None:
        self.editors.remove(editor)
        if self.current_editor is editor:
            self.current_editor = self.editors[-1] if self.editors else None
        editor.close()
        if self._confirm_close(editor.document, _Button.Ignore):  # the removal of a layer cannot be cancelled
            editor.document.recovery.discard()
        editor.document.recovery.release_lock()
        self.editor_closed.emit()

    def _attach_matching_image(self, editor: Editor) -> None:
        for layer in sorted(self.image_layers, key=lambda layer: isinstance(layer, napari.layers.Labels)):
            layer_ids = (editor.view.layer.unique_id, layer.unique_id)
            if layer_ids not in self._mismatched_layer_ids and _match_image(editor.document, get_layer_image(layer)):
                self._attach_image(editor, layer)
                return
            self._mismatched_layer_ids.add(layer_ids)

    def _attach_image(self, editor: Editor, image_layer: Any) -> None:
        graph = editor.document.graph
        if graph.spacing is not None and (image_layer.scale == 1).all():  # napari's own readers drop the spacing
            for layer in self.image_layers:
                if (layer.scale == 1).all() and np.array_equal(layer.level_shapes[0], image_layer.level_shapes[0]):
                    layer.scale = graph.spacing
            editor.view.attach_image(image_layer)
            self.viewer.reset_view()
        else:
            editor.view.attach_image(image_layer)
        editor.refresh()

        layers = self.viewer.layers
        for layer in (editor.view.layer, editor.view.highlight_layer):
            if layer in layers and layers.index(layer) < layers.index(image_layer):
                layers.move(layers.index(layer), len(layers))
        layers.selection.active = editor.view.layer


def _match_image(document: Document, image: Image) -> bool:
    """Return whether the graph matches `image`. An unedited graph is read again onto the image's grid if necessary."""
    graph = document.graph
    is_unedited = document.is_saved and not (document.history.can_undo or document.history.can_redo)
    is_on_grid = graph.shape == image.shape and (graph.spacing is not None or image.spacing is None)
    if is_on_grid or document.path is None or not is_unedited:
        return graph.shape == image.shape or (graph.shape is None and graph.spatial_dims == len(image.shape))
    try:
        document.reset_graph(align_to_image(document.path, image.grid))
    except InputError:
        return False
    return True
