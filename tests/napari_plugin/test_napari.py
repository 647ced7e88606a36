"""The napari plug-in. Tests that need a window are in `on_screen.py`, which runs in a subprocess under Xvfb."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import platformdirs
import pytest

from graphdet.editing import Document
from graphdet.graph import Graph
from graphdet.io import Image, write_image
from graphdet.io.graphs import GRAPH_SUFFIXES
from graphdet.io.pixels import LazyPixels
from graphdet.napari_plugin import drawing
from graphdet.napari_plugin.images import LazyPyramidLevel
from graphdet.visualization.colours import PALETTE, RAMP_LEVELS

needs_napari = pytest.mark.skipif(not importlib.util.find_spec("napari"), reason="needs the extra 'napari'")


@pytest.mark.slow
@needs_napari
@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="needs Xvfb")
def test_in_a_real_window(tmp_path):
    # Importing OpenCV sets QT_* variables that point at plug-ins for another Qt version.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("QT_", "WAYLAND_"))}
    environment |= dict.fromkeys(("XDG_CONFIG_HOME", "XDG_CACHE_HOME"), str(tmp_path))  # for napari's settings
    # Numba's cache would move with those, and everything would be compiled again.
    environment.setdefault("NUMBA_CACHE_DIR", os.path.join(platformdirs.user_cache_dir("graphdet"), "numba"))
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    test_path = Path(__file__).with_name("on_screen.py")
    pytest_command = [sys.executable, "-m", "pytest", "--noconftest", "--tb=short", test_path]
    pytest_command += [
        "-o",
        "faulthandler_timeout=500",
        "-o",
        "faulthandler_exit_on_timeout=true",
    ]  # a dialog may block
    command = ["xvfb-run", "--auto-servernum", "--server-args=-screen 0 1400x1000x24", *pytest_command]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_command_without_napari_gives_the_install_command(cli_error, monkeypatch):
    monkeypatch.setitem(sys.modules, "napari", None)
    assert "pip install 'graphdet[napari]'" in cli_error("edit", "scan.png")


@needs_napari
def test_command_reports_missing_files_and_a_missing_display(cli_error, tmp_path, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(sys, "platform", "linux")
    write_image(Image(np.zeros((20, 30, 1), np.uint8)), tmp_path / "scan.png")
    assert "absent.json does not exist" in cli_error("edit", tmp_path / "scan.png", tmp_path / "absent.json")
    assert "needs a display" in cli_error("edit", tmp_path / "scan.png")


def test_manifest_lists_every_graph_format():
    manifest = Path(drawing.__file__).with_name("napari.yaml").read_text()
    assert not [suffix for suffix in GRAPH_SUFFIXES if f'"*{suffix}"' not in manifest]


@pytest.mark.parametrize("channels", [1, 3])
def test_lazy_pyramid_level_indexes_like_an_array(channels):
    pixels = np.random.default_rng(0).random((9, 11, 14, channels))
    level = LazyPyramidLevel(Image(LazyPixels(pixels.shape, pixels.__getitem__)), 2)
    expected = pixels[::2, ::2, ::2] if channels == 3 else pixels[::2, ::2, ::2, 0]
    for key in (np.s_[:], 3, np.s_[1:4, -1], np.s_[2, 1:, :5]):
        assert np.array_equal(level[key], expected[key])
    assert level.shape == expected.shape


def test_slice_shows_the_part_of_a_tube_that_intersects_it():
    graph = Graph([[0, 0, 0], [20, 0, 40], [30, 5, 5], [30, 9, 9]], [[1, 0], [2, 3]], [4, 1], spacing=(2, 1, 1))
    segments = drawing.VisibleSegments.from_graph(graph, drawing.SlicePlane(0, 10))
    assert segments.ends == pytest.approx(np.array([[[10, 0, 24], [10, 0, 16]]]))
    assert segments.find_spot(np.array([10, 1, 22]), None, np.ones(3), 2).get_point(graph) == pytest.approx([11, 0, 22])
    assert drawing.VisibleSegments.from_graph(graph, drawing.SlicePlane(0, 31)).edges.tolist() == [1]


def test_layer_is_coloured_by_class_as_figures_are():
    graph = Graph([[0, 0], [0, 9], [9, 9], [9, 0]], [[0, 1], [1, 2], [2, 3]], [1, 2, 3])
    assert drawing.get_default_colour_attribute(graph.with_attributes(edges={"label": ["", "", ""]})) == "radius"
    graph = graph.with_attributes(edges={"label": ["vein", "", "artery"]})
    colours = drawing.build_graph_layer(Document(graph))[1]["edge_color"]
    legend = {caption: PALETTE[index] for caption, index in drawing.build_legend(graph, "label")}
    assert 255 * colours[:3, :3] == pytest.approx(np.array([legend["vein"], legend["no class"], legend["artery"]]))
    assert not drawing.build_legend(graph, "radius")


def test_numbers_follow_the_ramp_and_nan_is_grey():
    graph = Graph([[0, 0], [0, 9]], [[0, 1]] * 3).with_attributes(edges={"flow": [-4, np.nan, -2]})
    expected = np.array([PALETTE[0], [127.5] * 3, PALETTE[RAMP_LEVELS - 1]])
    assert 255 * drawing.compute_edge_colours(graph, "flow")[:, :3] == pytest.approx(expected)
