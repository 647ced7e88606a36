"""End-to-end tests in a real napari window, driven by synthesized mouse and key events.

`test_napari.py` runs this under Xvfb. Set `GRAPHDET_SCREENSHOTS` to a directory to save screenshots of the window.
"""

import os
import re
import time
from pathlib import Path

import napari
import npe2
import numpy as np
import pytest
import tifffile
from qtpy.QtCore import QMimeData, QPoint, QPointF, Qt, QTimer, QUrl
from qtpy.QtGui import QDragEnterEvent, QDropEvent
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QLabel, QMessageBox, QRadioButton

from graphdet import napari_plugin
from graphdet.cli import main
from graphdet.editing import Document
from graphdet.editing.recovery import list_abandoned_copies
from graphdet.graph import Graph, rasterize
from graphdet.graph.topology import compute_betti_numbers
from graphdet.io import Image, read_graph, write_graph, write_image
from graphdet.napari_plugin.panel import open_panel
from graphdet.synthetic import generate_scene

Key = Qt.Key
Answer = QMessageBox.StandardButton
CONTROL = Qt.KeyboardModifier.ControlModifier
NONE = Qt.KeyboardModifier.NoModifier
LEFT = Qt.MouseButton.LeftButton


class WindowDriver:
    """Sends input events to a viewer's window, and inspects what it draws."""

    def __init__(self, viewer):
        self.viewer = viewer
        self.window = viewer.window._qt_window
        self.canvas = viewer.window._qt_viewer.canvas
        self.panel = open_panel(viewer)
        self.window.setGeometry(0, 0, 1280, 860)
        self.window.activateWindow()
        QTest.qWaitForWindowExposed(self.window)

    @property
    def editor(self):
        return self.panel.workspace.current_editor

    @property
    def graph(self):
        return self.editor.document.graph

    def process_events(self):
        QTest.qWait(20)

    def wait_for_job(self, job_bar):
        deadline = time.monotonic() + 400
        while job_bar.is_busy and time.monotonic() < deadline:
            QApplication.processEvents()
            time.sleep(0.1)
        assert not job_bar.is_busy

    def map_to_window(self, point):
        """Return the window position at which vispy draws a point of the image."""
        layer = self.editor.view.image_layer
        world = np.array(layer.data_to_world(point))[list(self.viewer.dims.displayed)]
        mapped = self.canvas.view.scene.node_transform(self.canvas._scene_canvas.scene).map(world[::-1])
        return self.canvas.native.mapTo(self.window, QPoint(*np.round(mapped[:2] / mapped[3]).astype(int).tolist()))

    def click_points(self, *points):
        for point in points:
            self.process_events()
            QTest.mouseClick(self.window.windowHandle(), LEFT, NONE, self.map_to_window(point))
        self.process_events()

    def drag_mouse(self, start, end):
        handle = self.window.windowHandle()
        first, last = self.map_to_window(start), self.map_to_window(end)
        QTest.mousePress(handle, LEFT, NONE, first)
        for position in ((first + last) / 2, last):
            QTest.qWait(50)
            QTest.mouseMove(handle, position)
        QTest.qWait(50)
        QTest.mouseRelease(handle, LEFT, NONE, last)
        self.process_events()

    def click_widget(self, widget, position=None):
        self.process_events()
        position = widget.mapTo(self.window, position or widget.rect().center())
        QTest.mouseClick(self.window.windowHandle(), LEFT, NONE, position)
        self.process_events()

    def press_key(self, key, modifiers=NONE):
        QTest.keyClick(self.window.windowHandle(), key, modifiers)
        self.process_events()

    def drop_file(self, path):
        self.press_key(Key.Key_Escape)  # clears a stale Shift modifier, which would open the file as a stack
        data = QMimeData()
        data.setUrls([QUrl.fromLocalFile(str(path))])
        target = self.viewer.window._qt_viewer
        QApplication.sendEvent(target, QDragEnterEvent(QPoint(9, 9), Qt.DropAction.CopyAction, data, LEFT, NONE))
        chooser = QTimer(interval=50, timeout=self.choose_reader)
        chooser.start()
        QApplication.sendEvent(target, QDropEvent(QPointF(9, 9), Qt.DropAction.CopyAction, data, LEFT, NONE))
        chooser.stop()
        self.process_events()

    def choose_reader(self):
        """Answer the dialog that napari shows if it has its own reader for a file, or if the plug-in's failed."""
        if dialog := QApplication.activeModalWidget():
            buttons = [button for button in dialog.findChildren(QRadioButton) if button.text() == "graphdet"]
            for button in buttons:
                button.click()
            dialog.done(len(buttons))
            assert buttons, [label.text() for label in dialog.findChildren(QLabel)]

    def schedule_answer(self, answer):
        def click_answer():
            if isinstance(box := QApplication.activeModalWidget(), QMessageBox):
                QTest.mouseClick(box.button(answer), LEFT)
            else:
                QTimer.singleShot(20, click_answer)

        QTimer.singleShot(20, click_answer)

    def get_colour_at(self, point):
        """Return the most saturated RGB colour on screen within a pixel of a point of the image."""
        self.process_events()
        position = self.canvas.native.mapFrom(self.window, self.map_to_window(point))
        screen = self.canvas.native.grabFramebuffer()
        return max((screen.pixelColor(position + QPoint(0, down)).getRgb()[:3] for down in (-1, 0, 1)), key=np.ptp)

    def is_drawn_at(self, point):
        return np.ptp(self.get_colour_at(point)) > 60  # the images are grey

    def save_screenshot(self, name):
        if directory := os.environ.get("GRAPHDET_SCREENSHOTS"):
            QTest.qWait(300)
            self.window.grab().save(str(Path(directory, f"{name}.png")))


@pytest.fixture(scope="module")
def shared_driver(tmp_path_factory):
    """Open one window for all tests, through `graphdet edit`, because that takes seconds."""
    directory = tmp_path_factory.mktemp("start")
    os.environ |= {"GRAPHDET_RECOVERY": str(directory / "unsaved"), "GRAPHDET_CACHE": str(directory / "cache")}
    plugins = npe2.PluginManager.instance()
    plugins.discover()
    if "graphdet" not in plugins:  # a checkout that is on the path, but not installed
        plugins.register(npe2.PluginManifest.from_file(Path(napari_plugin.__file__).with_name("napari.yaml")))
    image, graph = generate_scene("vessels-2d", 3, (200, 240))
    write_image(image, directory / "scan.png")
    write_graph(graph, directory / "scan.json")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(napari, "run", lambda: None)
        assert main(["edit", str(directory / "scan.png"), str(directory / "scan.json")]) == 0
    driver = WindowDriver(napari.current_viewer())
    assert len(driver.graph.edges) == len(graph.edges)
    assert driver.editor.view.image.shape == (200, 240)
    yield driver

    driver.panel.workspace.add_document(Document(graph)).document.update_recovery_copy()
    driver.schedule_answer(Answer.Discard)
    driver.window.close()
    assert not driver.window.isVisible()
    assert not list(directory.glob("unsaved/*.npz"))


@pytest.fixture
def driver(shared_driver, monkeypatch):
    """Fail the test on an exception in a callback, which Qt and napari would only display."""
    errors = []
    monkeypatch.setattr("sys.excepthook", lambda error_type, error, traceback: errors.append(error))

    def clear_viewer():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(QMessageBox, "exec", lambda _: Answer.Discard)
            shared_driver.viewer.layers.clear()
            shared_driver.process_events()
        shared_driver.viewer.dims.ndisplay = 2

    clear_viewer()
    yield shared_driver
    clear_viewer()
    if errors:
        raise errors[0]


def write_scene(directory, spatial_dims):
    """Write an image of a bent vessel and two crossing ones, and a graph without the bend but with a false branch.

    Returns the paths of the image and the graph, and a function that converts (row, column) to array indices.
    """
    shape, spacing = ((90, 130), (1.0, 0.5)) if spatial_dims == 2 else ((16, 90, 130), (2.0, 0.5, 0.5))

    def to_point(row, column):
        return np.array([8, row, column][-spatial_dims:], float)

    bend = [(20, 10), (20, 40), (32, 55), (32, 70), (20, 85), (20, 120)]
    cross = [(65, 40), (65, 10), (65, 80), (48, 40), (84, 40)]
    nodes = [to_point(*point) for point in [*bend, *cross, (50, 100), (80, 115)]]
    edges = [[0, 1], [4, 5], [6, 7], [6, 8], [6, 9], [6, 10], [1, 2], [2, 3], [3, 4], [11, 12]]
    graph = Graph(nodes, edges, [2.0] * 10, edge_score=[1] * 9 + [0.3], shape=shape, spacing=spacing, unit="um")
    tubes = rasterize(graph.select_edges(np.arange(9)), shape)
    pixels = (40 + 150 * tubes + np.random.default_rng(0).normal(0, 6, shape)).astype(np.uint8)
    write_graph(graph.select_edges([0, 1, 2, 3, 4, 5, 9]).without_isolated_nodes(), directory / "scan.json")
    image_path = directory / ("scan.png" if spatial_dims == 2 else "scan.nii.gz")
    write_image(Image(pixels[..., None], spacing, unit="um"), image_path)
    return image_path, directory / "scan.json", to_point


@pytest.mark.parametrize("view", ["2d", "slice", "3d"])
def test_every_edit_by_mouse_and_keys(driver, tmp_path, view):
    image_path, graph_path, to_point = write_scene(tmp_path, 2 if view == "2d" else 3)
    for path in (graph_path, image_path) if view == "2d" else (image_path, graph_path):
        driver.drop_file(path)
    if view == "slice":
        driver.viewer.dims.set_current_step(0, 1)
        assert not driver.is_drawn_at(to_point(20, 25))
        driver.viewer.dims.set_current_step(0, 8)
    if view == "3d":
        driver.viewer.dims.ndisplay = 3
        driver.viewer.scene.camera.set_view_direction((-1, 0.25, 0.3), (0, -1, 0))
    first = driver.graph
    section = driver.panel.correct_section
    assert driver.is_drawn_at(to_point(20, 25))
    assert not driver.is_drawn_at(to_point(32, 62))
    assert section.totals.text().startswith("7 branches, 1 junctions")

    driver.click_points(to_point(65, 107.5))
    assert section.table.selectionModel().selectedRows()[0].row() == driver.editor.selected_branch
    driver.press_key(Key.Key_Delete)
    assert len(driver.graph.edges) == section.model.rowCount() == 6
    assert driver.graph.edge_score.min() == 1

    driver.press_key(Key.Key_2)
    driver.click_points(to_point(20, 40), to_point(20, 85))
    assert compute_betti_numbers(driver.graph) == (2, 0)
    assert section.totals.text().startswith("5 branches")
    assert np.average(driver.graph.radius[6:], weights=driver.graph.lengths[6:]) == pytest.approx(2, rel=0.3)
    assert driver.graph.nodes[-1, -2] < 34
    assert driver.graph.nodes[9:, -2].max() > 30  # through the bend

    driver.press_key(Key.Key_4)
    driver.click_points(to_point(65, 41))
    assert compute_betti_numbers(driver.graph) == (3, 0)
    assert section.model.rowCount() == 3
    driver.press_key(Key.Key_C)
    arteries = driver.graph.select_edges(driver.graph.edge_attributes["label"] == "artery").without_isolated_nodes()
    assert arteries.nodes[:, -2].tolist() == [65] * 3

    driver.click_widget(section.buttons["Move"])
    centre = driver.viewer.scene.camera.center
    before = driver.map_to_window(to_point(72, 90))
    driver.drag_mouse(to_point(65, 80), to_point(72, 90))
    moved = driver.graph.nodes[np.argmin(np.linalg.norm(first.nodes[:9] - to_point(65, 80), axis=1))]
    assert (driver.map_to_window(moved) - before).manhattanLength() <= 3
    assert driver.viewer.scene.camera.center == centre
    driver.save_screenshot(f"edited-{view}")

    last = driver.graph
    for _ in range(5):
        driver.press_key(Key.Key_Z, CONTROL)
    assert driver.graph is first
    assert driver.editor.document.is_saved
    for _ in range(5):
        driver.press_key(Key.Key_Z, CONTROL | Qt.KeyboardModifier.ShiftModifier)
    assert driver.graph is last

    driver.viewer.layers.save(str(tmp_path / "corrected.json"), selected=True)  # as the menu does
    assert np.array_equal(read_graph(tmp_path / "corrected.json").nodes, last.nodes)
    assert driver.editor.document.is_saved
    edit_names = ["delete_branch", "connect", "cut_branch", "set_class", "move_node"]
    assert read_graph(tmp_path / "corrected.json").provenance["edits"] == dict.fromkeys(edit_names, 1)


def test_classes_are_drawn_listed_and_corrected(driver, tmp_path):
    image_path, graph_path, to_point = write_scene(tmp_path, 2)
    attributes = {"label": ["artery"] + ["vein"] * 5 + ["<b>"], "label_probability": [0.6] * 7}
    write_graph(read_graph(graph_path).with_attributes(edges=attributes), graph_path)
    driver.drop_file(image_path)
    driver.drop_file(graph_path)
    section = driver.panel.correct_section
    assert [np.argmax(driver.get_colour_at(to_point(20, column))) for column in (25, 100)] == [0, 2]  # red and blue
    assert section.legend.isVisible()
    assert re.findall(r"</span>&nbsp;(&lt;b&gt;|\w+)", section.legend.text()) == ["&lt;b&gt;", "artery", "vein"]

    driver.click_points(to_point(20, 100))
    section.class_box.setCurrentText("artery")
    driver.click_widget(section.buttons["Set"])
    assert np.argmax(driver.get_colour_at(to_point(20, 100))) == 0
    assert driver.graph.edge_attributes["label_probability"].tolist() == [0.6, 1] + [0.6] * 5
    driver.save_screenshot("classes")


def test_missed_vessel_is_drawn_in_the_3d_view(driver, tmp_path):
    image_path, _, to_point = write_scene(tmp_path, 3)
    driver.drop_file(image_path)
    driver.click_widget(driver.panel.trace_section.empty_graph_button)
    driver.viewer.dims.ndisplay = 3
    driver.click_widget(driver.panel.correct_section.buttons["Connect"])
    driver.click_points(to_point(20, 20), to_point(32, 62))
    assert abs(driver.graph.nodes[[0, -1]] - [to_point(20, 20), to_point(32, 62)]).max() <= 1.5
    assert driver.graph.spacing == (2, 0.5, 0.5)
    assert driver.graph.radius is not None
    drawn = driver.graph
    driver.drag_mouse(to_point(60, 20), to_point(60, 60))  # rotates the view, and is not a click
    driver.click_points(to_point(60, 300))
    assert driver.graph is drawn


def test_doubts_and_table_rows_select_their_branches(driver, tmp_path):
    image_path, graph_path, to_point = write_scene(tmp_path, 3)
    write_graph(read_graph(graph_path), tmp_path / "world.swc")  # in micrometres, not indices
    driver.drop_file(image_path)
    driver.drop_file(tmp_path / "world.swc")
    assert np.linalg.norm(driver.graph.nodes - to_point(20, 120), axis=1).min() < 0.01
    driver.viewer.layers.remove(driver.editor.view.layer)
    driver.drop_file(graph_path)

    driver.viewer.dims.set_current_step(0, 0)
    driver.click_widget(driver.panel.correct_section.buttons["Next doubt"])
    assert driver.viewer.dims.current_step[0] == 8
    assert driver.viewer.scene.camera.center[-2:] == pytest.approx([65 / 2, 107.5 / 2])
    driver.press_key(Key.Key_Backspace)
    assert driver.graph.edge_score.min() == 1

    table = driver.panel.correct_section.table
    table.sortByColumn(1, Qt.SortOrder.AscendingOrder)
    driver.click_widget(table.viewport(), table.visualRect(table.model().index(0, 1)).center())
    assert driver.editor.branches[driver.editor.selected_branch].length == 17 / 2


def test_unsaved_edits_are_never_discarded_without_confirmation(driver, tmp_path):
    image_path, graph_path, to_point = write_scene(tmp_path, 2)
    driver.drop_file(image_path)
    driver.drop_file(graph_path)
    driver.click_points(to_point(65, 107.5))
    driver.press_key(Key.Key_Delete)
    driver.schedule_answer(Answer.Cancel)
    driver.window.close()
    assert driver.window.isVisible()
    assert len(driver.graph.edges) == 6

    driver.schedule_answer(Answer.Ignore)
    driver.viewer.layers.clear()
    driver.process_events()
    assert driver.editor is None
    assert len(list_abandoned_copies()) == 1
    driver.click_widget(driver.panel.recover_section.restore_button)
    assert len(driver.graph.edges) == 6
    assert driver.is_drawn_at(to_point(20, 25))
    assert driver.panel.recover_section.isHidden()

    driver.schedule_answer(Answer.Save)
    driver.viewer.layers.remove(driver.editor.view.layer)
    driver.process_events()
    assert len(read_graph(graph_path).edges) == 6
    assert not list_abandoned_copies()


def test_large_zarr_is_read_lazily(driver, tmp_path):
    zarr = pytest.importorskip("zarr")
    array = zarr.create_array(tmp_path / "brain.zarr", shape=(4000, 2000, 3000), chunks=(8, 500, 500), dtype="uint8")
    array[1996:2004, 998:1003, 1400:1600] = 200
    driver.viewer.open(tmp_path / "brain.zarr", plugin="graphdet")
    driver.click_widget(driver.panel.trace_section.empty_graph_button)
    driver.editor.view.centre_on_point(np.array([2000, 1000, 1500]))
    driver.click_widget(driver.panel.correct_section.buttons["Connect"])
    driver.click_points([2000, 1000, 1480], [2000, 1000, 1520])
    assert driver.graph.lengths.sum() == pytest.approx(40, abs=2)


def test_each_stain_is_a_layer_and_the_graph_takes_the_chosen_one(driver, tmp_path):
    pixels = np.zeros((6, 2, 20, 30), np.uint16)
    pixels[:, 1] = 7
    metadata = {"axes": "ZCYX", "spacing": 3.0, "unit": "um"}
    tifffile.imwrite(tmp_path / "two.tif", pixels, imagej=True, metadata=metadata)
    driver.drop_file(tmp_path / "two.tif")
    assert [(layer.data.shape, tuple(layer.scale)) for layer in driver.viewer.layers] == [((6, 20, 30), (3, 1, 1))] * 2
    layers = driver.panel.trace_section.layer_box
    layers.setCurrentIndex(0)
    driver.click_widget(driver.panel.trace_section.empty_graph_button)
    assert driver.editor.view.image.array().max() == 7
    QTest.keyClick(layers, Key.Key_Down)
    assert driver.editor.view.image.array().max() == 0


def test_tracing_learning_and_tracing_again(driver, tmp_path):
    image, truth = generate_scene("vessels-2d", 3, (200, 240))
    tracing, learning = driver.panel.trace_section, driver.panel.learn_section
    driver.viewer.add_image(image.pixels[..., 0], name="scan", scale=(0.5, 0.5))
    driver.click_widget(tracing.trace_button)
    driver.click_widget(tracing.job_bar.cancel_button)
    driver.wait_for_job(tracing.job_bar)
    assert driver.editor is None
    assert driver.panel.status.text() == "Cancelled."

    driver.click_widget(tracing.trace_button)
    driver.wait_for_job(tracing.job_bar)
    assert driver.graph.lengths.sum() == pytest.approx(truth.lengths.sum() / 2, rel=0.3)
    driver.viewer.reset_view()
    driver.save_screenshot("traced-2d")

    driver.press_key(Key.Key_5)
    driver.click_points([20, 30], [169, 189])
    learning.directory_edit.setText(str(tmp_path / "data"))
    learning.minutes_box.setValue(0.1)
    driver.click_widget(learning.learn_button)
    driver.wait_for_job(learning.job_bar)
    assert tracing.model_box.currentText() == "model_1.safetensors", driver.panel.status.text()
    assert read_graph(next(tmp_path.glob("data/train/graphs/*"))).shape == (150, 160)
    driver.click_widget(tracing.trace_button)
    driver.wait_for_job(tracing.job_bar)
    assert len(driver.panel.workspace.editors) == 2
    assert len(driver.graph.edges)


def test_labels_layer_is_traced_as_a_mask(driver):
    mask = np.zeros((40, 60), np.uint8)
    mask[18:23, 5:55] = 1
    driver.viewer.add_labels(mask)
    driver.click_widget(driver.panel.trace_section.trace_button)
    driver.wait_for_job(driver.panel.trace_section.job_bar)
    assert len(driver.graph.branches) == 1
    assert np.median(driver.graph.radius) == pytest.approx(2.5, abs=0.3)


def test_panel_reopens_from_the_menu_with_its_graph(driver, tmp_path):
    image_path, graph_path, to_point = write_scene(tmp_path, 2)
    driver.drop_file(image_path)
    driver.drop_file(graph_path)
    driver.viewer.window.remove_dock_widget(driver.panel)
    driver.panel.deleteLater()
    driver.click_points(to_point(65, 107.5))
    driver.press_key(Key.Key_Delete)
    _, driver.panel = driver.viewer.window.add_plugin_dock_widget("graphdet", "Trace and correct")
    assert driver.panel.correct_section.totals.text().startswith("6 branches")
    driver.click_widget(driver.panel.correct_section.buttons["Undo"])
    assert len(driver.graph.edges) == 7
    assert open_panel(driver.viewer) is driver.panel
