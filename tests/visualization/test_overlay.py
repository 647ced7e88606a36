"""Figures: geometry, colours, contrast and text."""

import matplotlib
import numpy as np
import PIL.Image
import pytest

from graphdet.errors import InputError
from graphdet.graph import Graph
from graphdet.io import Image, write_graph
from graphdet.visualization import draw_overlay, rendering, save_overlay
from graphdet.visualization.colours import DEFAULT_COLOUR_INDEX, PALETTE, assign_class_colours, compute_colour_range
from graphdet.visualization.layout import build_layout
from graphdet.visualization.scene import OverlayScene, ViewPlane

CORNER = Graph([[10, 5], [10, 45], [30, 45]], [[0, 1], [1, 2]], shape=(50, 80), spacing=(4, 1), unit="um")
EMPTY = {"empty": Graph([], [])}
RED, GREEN, BLUE = range(3)


def make_parallel_lines(labels):
    """Return one horizontal edge for each label, on rows 10, 20 and so on."""
    rows = 10 * np.arange(1, len(labels) + 1)
    nodes = [[row, column] for row in rows for column in (10, 90)]
    graph = Graph(nodes, np.arange(len(nodes)).reshape(-1, 2), rows / 10, shape=(rows[-1] + 10, 100))
    return graph.with_attributes(edges={"label": labels})


def get_edge_colours(pixels, panel):
    """Return the most saturated colour within a pixel of each edge's midpoint."""
    columns, rows = (panel.points[panel.edges].mean(1) + panel.box[:2]).astype(int).T
    candidates = pixels[rows[:, None] + [-1, 0, 1], columns[:, None]].astype(int)
    return candidates[np.arange(len(rows)), np.ptp(candidates, axis=2).argmax(1)]


def test_scale_bar_has_the_length_of_its_caption():
    layout = build_layout(OverlayScene(None, {"a": CORNER}))
    length, unit = layout.labels[-1].text.split()
    pixels = draw_overlay(None, {"a": CORNER}).astype(int)
    edge_length = np.ptp(np.nonzero(pixels[..., RED] - pixels[..., BLUE] > 100)[0])  # 80 um, less its two markers
    bar_length = (pixels[layout.bars[0][0].top + 1] == 0).all(-1).sum()
    assert unit == "µm"
    assert bar_length / edge_length == pytest.approx(float(length) / 80, rel=0.02)


def test_view_command_draws_rows_downwards_with_anisotropic_spacing(cli, tmp_path):
    write_graph(CORNER, tmp_path / "graph.json")
    cli("view", tmp_path / "graph.json", "--out", tmp_path / "graph.png")
    pixels = np.asarray(PIL.Image.open(tmp_path / "graph.png")).astype(int)
    rows, columns = np.nonzero(pixels[..., RED] - pixels[..., BLUE] > 100)
    assert np.ptp(rows) / np.ptp(columns) == pytest.approx(2, rel=0.1)
    assert rows[columns.argmin()] < rows.min() + 5  # the horizontal edge is at the top


@pytest.mark.parametrize("shape", [(60, 80), (10, 60, 80), (60, 80, 10), (50, 60, 55)])
def test_edges_are_drawn_on_their_vessel_in_every_view(shape):
    spatial_dims = len(shape)
    start, stop = np.array([[0.2, 0.3, 0.1], [0.7, 0.6, 0.4]])[:, :spatial_dims] * shape
    pixels = np.zeros((*shape, 1), np.float32)
    pixels[tuple(np.linspace(start, stop, 200).round().astype(int).T)] = 1
    pixels[0] = np.nan
    image, graphs = Image(pixels, (2, 1, 1)[:spatial_dims]), {"a": Graph([start, stop], [[0, 1]])}
    overlay, background = (draw_overlay(image, graphs, hide_graphs=is_hidden) for is_hidden in (False, True))
    assert not np.ptp(background, axis=-1).any()
    layout = build_layout(OverlayScene(image, graphs))
    for left, top, width, height in (panel.box for panel in layout.panels):
        box = np.s_[top : top + height, left : left + width]
        is_edge = np.ptp(overlay[box], axis=-1) > 100
        assert background[box][is_edge].mean() > 140
    panel_area = sum(panel.box.width * panel.box.height for panel in layout.panels)
    assert panel_area > 0.55 * layout.width * layout.height


@pytest.mark.parametrize("labels", [["vein", "Artery", ""], [2, 1, 0]])
def test_classes_are_coloured_by_default_and_listed_in_the_legend(labels):
    graphs = {"a": make_parallel_lines(labels)}
    layout = build_layout(OverlayScene(None, graphs))
    pixels = draw_overlay(None, graphs)
    vein, artery, unlabelled = get_edge_colours(pixels, layout.panels[0]).tolist()
    assert artery[RED] > artery[GREEN] + artery[BLUE] + 150
    assert vein[BLUE] > vein[RED] + vein[GREEN] + 50
    assert tuple(unlabelled) == PALETTE[DEFAULT_COLOUR_INDEX]
    swatches = [pixels[box.top + 5, box.left + 5].tolist() for box, _ in layout.bars[1:]]
    legend = dict(zip((label.text for label in layout.labels[2:]), swatches, strict=True))
    assert legend == {str(labels[0]): vein, str(labels[1]): artery, "no class": unlabelled}


def test_red_fundus_is_grey_only_under_class_colours():
    fundus = Image(np.broadcast_to(np.uint8([200, 60, 20]), (30, 100, 3)))
    graph = make_parallel_lines(["artery", "vein"])
    overlays = [draw_overlay(fundus, {"a": graph}, hide_graphs=is_hidden) for is_hidden in (False, True)]
    overlays.append(draw_overlay(fundus, {"a": graph.without_attributes()}))
    assert [np.ptp(overlay[40, 20]) > 0 for overlay in overlays] == [False, True, True]


def test_class_colour_does_not_depend_on_the_other_classes():
    for labels in (["vein", "artery", "aorta"], [7, 1, 2]):
        colours = assign_class_colours([np.array(labels)])
        assert len(set(colours.values())) == 3
        assert assign_class_colours([np.array(labels[:1])]) == {labels[0]: colours[labels[0]]}


def test_legend_of_many_long_classes_fits_the_figure():
    layout = build_layout(OverlayScene(None, {"a": make_parallel_lines([f"{n} {'x' * 60}" for n in range(30)])}))
    assert len(layout.bars) < 12
    assert max(box.top + box.height for box, _ in layout.bars) < layout.height
    assert max(label.x + 9 * len(label.text) for label in layout.labels) < layout.width


def test_colour_by_radius_overrides_classes(cli, tmp_path):
    graph = make_parallel_lines(["artery", "vein"])
    write_graph(graph, tmp_path / "graph.json")
    cli("view", tmp_path / "graph.json", "--colour-by", "radius", "--out", tmp_path / "graph.png")
    expected = draw_overlay(None, {"graph.json": graph.without_attributes()})
    assert np.array_equal(PIL.Image.open(tmp_path / "graph.png"), expected)
    with pytest.raises(InputError, match="colour_by must be 'label' or 'radius'; got 'class'"):
        save_overlay(None, {"a": graph}, tmp_path / "other.png", "class")


@pytest.mark.parametrize("count", [6, 1000])
def test_one_outlier_does_not_set_the_colour_range(count):
    low, high = compute_colour_range(np.append(np.linspace(2, 4, count), 500))
    assert 2 <= low < 2.5
    assert 3.9 < high <= 4


def test_radius_colours_contrast_with_red_and_grey():
    colours = np.array(PALETTE[: DEFAULT_COLOUR_INDEX + 1])
    assert colours[:, GREEN].min() > 130
    assert np.ptp(colours, axis=1).min() > 120


@pytest.mark.parametrize("suffix", [".png", ".SVG", ".pdf"])
def test_titles_stay_text_and_distant_nodes_are_clipped(tmp_path, suffix):
    graph = CORNER.replace(nodes=[[10, 5], [10, 45], [1e9, 45]], radius=[1, 2])
    path = tmp_path / f"figure{suffix}"
    save_overlay(Image(np.zeros((50, 80, 1))), {"<b>$\\x$ 血管": graph, **EMPTY}, path)
    if suffix == ".png":
        assert PIL.Image.open(path).width < 1000
    elif suffix == ".pdf":
        assert path.read_bytes().startswith(b"%PDF")
    else:
        assert b"&lt;b&gt;$\\x$" in path.read_bytes()


def test_matplotlib_settings_do_not_change_the_figure():
    expected = draw_overlay(None, {"a": CORNER})
    with matplotlib.rc_context({"figure.facecolor": "red", "text.color": "red", "lines.linestyle": "--"}):
        assert np.array_equal(draw_overlay(None, {"a": CORNER}), expected)


def test_vector_figure_of_too_many_edges_is_rasterized(tmp_path, monkeypatch):
    monkeypatch.setattr(rendering, "_MAX_VECTOR_EDGES", 1)
    save_overlay(None, {"a": CORNER}, tmp_path / "figure.svg")
    content = (tmp_path / "figure.svg").read_text(encoding="utf-8")
    assert content.count("<image") == 1
    assert "stroke: #ffe600" not in content


def test_padding_does_not_set_the_contrast():
    tissue = np.random.default_rng(0).uniform(1000, 1100, (60, 60, 1)).astype(np.uint16)
    image = Image(np.pad(tissue, [(30, 30), (30, 30), (0, 0)]))
    projection = OverlayScene(image, EMPTY).project_image(ViewPlane(0, 1), 200)
    assert np.ptp(projection[40:80, 40:80]) > 200
    assert not projection[:20].any()


def test_mask_keeps_its_contrast():
    mask = np.zeros((120, 120, 1), np.uint8)
    mask[50:60, 20:100] = 255
    assert np.array_equal(OverlayScene(Image(mask), EMPTY).project_image(ViewPlane(0, 1), 200), mask[..., 0])


def test_slabs_of_a_large_volume_cover_every_slice():
    volume = np.zeros((6, 10, 8, 1), np.uint8)
    volume[2, np.arange(10), np.arange(10) % 8] = 255
    slabs = OverlayScene(Image(volume), EMPTY).slice_image(ViewPlane(2, 0), max_size=100, max_pixels=200)
    assert [(first, last) for first, last, _ in slabs] == [(0, 2), (3, 5), (6, 8), (9, 9)]
    for first, last, pixels in slabs:
        assert np.array_equal(pixels, volume[:, first : last + 1, :, 0].max(1).T)
