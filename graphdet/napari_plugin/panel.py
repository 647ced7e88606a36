"""The dock panel, and the window of `graphdet edit`."""

import datetime
from typing import Any

import napari
from qtpy.QtWidgets import QGroupBox, QMessageBox, QVBoxLayout, QWidget

from graphdet.editing import Document
from graphdet.editing.recovery import RecoveryCopy, list_abandoned_copies
from graphdet.errors import InputError
from graphdet.napari_plugin.correcting import CorrectSection
from graphdet.napari_plugin.images import LayerData, get_layer_source, read_image_layers
from graphdet.napari_plugin.tracing import LearnSection, TraceSection
from graphdet.napari_plugin.widgets import make_button, make_combo_box, make_plain_label, make_row, replace_items
from graphdet.napari_plugin.workspace import Workspace


class GraphPanel(QWidget):
    """The dock widget for tracing, correcting and fine-tuning.

    Args:
        napari_viewer: The viewer, which napari passes under this parameter name.
    """

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__()
        self.workspace = Workspace.from_viewer(napari_viewer)
        self.recover_section = RecoverSection(self.workspace)
        self.trace_section = TraceSection(self.workspace)
        self.correct_section = CorrectSection(self.workspace)
        self.learn_section = LearnSection(self.workspace, self.trace_section)
        self.status = make_plain_label()
        self.status.setMinimumSize(1, 2 * self.fontMetrics().lineSpacing())
        self.workspace.message_posted.connect(self.status.setText)
        layout = QVBoxLayout(self)
        for widget in (self.recover_section, self.trace_section, self.correct_section, self.learn_section, self.status):
            layout.addWidget(widget, stretch=int(widget is self.correct_section))


class RecoverSection(QGroupBox):
    """Lists the recovery copies of unsaved edits. It is hidden while there are none."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__("Recover unsaved edits")
        self.workspace = workspace
        self.copy_box = make_combo_box()
        self.restore_button = make_button("Restore", self._restore_copy)
        self.setLayout(make_row(self.copy_box, self.restore_button, make_button("Discard", self._discard_copy)))
        self._copies: list[RecoveryCopy] = []
        workspace.editor_closed.connect(self._list_copies)
        self._list_copies()

    def _list_copies(self) -> None:
        self._copies = list_abandoned_copies()
        replace_items(self.copy_box, [_format_copy_title(copy) for copy in self._copies], "")
        self.setHidden(not self._copies)

    def _get_selected_copy(self) -> RecoveryCopy | None:
        """Return None if another window has restored or discarded the copy since it was listed."""
        copy = self._copies[self.copy_box.currentIndex()]
        return copy if copy.path.exists() and not copy.is_locked() else None

    def _restore_copy(self) -> None:
        try:
            if copy := self._get_selected_copy():
                document = Document.from_recovery_copy(copy)
                self.workspace.add_document(document, self._open_image_layer(document))
        except InputError as error:
            self.workspace.message_posted.emit(str(error))
        self._list_copies()

    def _open_image_layer(self, document: Document) -> Any:
        """Return the layer of the document's image, opening it if necessary; None if it cannot be read."""
        if (source := document.image_source) is None:
            return None
        for layer in self.workspace.image_layers:
            other = get_layer_source(layer)
            if other and (other.path.resolve(), other.series, other.time) == (source.path, source.series, source.time):
                return layer
        try:
            pixels, options, _ = read_image_layers(source)[0]
        except InputError as error:
            self.workspace.message_posted.emit(str(error))
            return None
        return self.workspace.viewer.add_image(pixels, **options)

    def _discard_copy(self) -> None:
        question = f"Permanently delete the edits of {self.copy_box.currentText()}?"
        answer = QMessageBox.question(self, "graphdet", question)
        if answer == QMessageBox.StandardButton.Yes and (copy := self._get_selected_copy()):
            copy.discard()
        self._list_copies()


def open_panel(viewer: Any) -> GraphPanel:
    """Return the panel of `viewer`, and dock a new one if it has none."""
    for panel in viewer.window.dock_widgets.values():
        if isinstance(panel, GraphPanel):
            return panel
    panel = GraphPanel(viewer)
    viewer.window.add_dock_widget(panel, name="graphdet", area="right", add_vertical_stretch=False)
    return panel


def open_viewer(image_layers: list[LayerData], document: Document | None) -> GraphPanel:
    """Open a window with `image_layers`, the panel, and the graph of `document` if there is one."""
    viewer = napari.Viewer(title="graphdet")
    layers = [viewer.add_image(pixels, **options) for pixels, options, _ in image_layers]
    panel = open_panel(viewer)
    if document is not None:
        panel.workspace.add_document(document, layers[0])
    return panel


def _format_copy_title(copy: RecoveryCopy) -> str:
    try:
        name = copy.read_metadata()["name"]
    except InputError:
        name = "a damaged copy"
    return f"{name}, {datetime.datetime.fromtimestamp(copy.path.stat().st_mtime):%d %b %H:%M}"
