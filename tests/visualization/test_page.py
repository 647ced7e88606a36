"""The interactive page, judged by the pixels that Chromium draws after each action."""

import numpy as np
import pytest
from scipy import ndimage

from browser import browser, open_page, take_screenshot  # noqa: F401
from graphdet.graph import Graph, rasterize
from graphdet.graph.branch_geometry import BranchGeometry
from graphdet.io import Image, write_graph
from graphdet.visualization import segments
from graphdet.visualization.page import save_page

IDLE = "#plot[aria-busy=false]"
MARKUP = "=<img src=x></script>&amp;$x$"
# Two vessels without any symmetry, at different depths, in anisotropic voxels.
NODES = np.array([[4, 8, 10], [4, 12, 60], [4, 36, 78], [14, 48, 12], [14, 30, 30], [18, 52, 50]], float)
VOLUME_GRAPH = Graph(NODES, [[0, 1], [1, 2], [3, 4], [4, 5]], [3, 3, 4, 4], shape=(22, 60, 90), spacing=(2, 1, 1))
PLANE_GRAPH = Graph(NODES[:, 1:], VOLUME_GRAPH.edges, VOLUME_GRAPH.radius, shape=(60, 90), spacing=(1.5, 1))


class Viewer:
    """A page, and what its plot shows. Images are grey, so coloured pixels belong to the graph."""

    def __init__(self, page):
        self.page = page

    def capture_plot(self):
        self.page.wait_for_selector(IDLE)
        self.page.evaluate("new Promise(resolve => requestAnimationFrame(() => requestAnimationFrame(resolve)))")
        box = self.page.locator("#plot").bounding_box()
        pixels = take_screenshot(self.page)
        pixels[: round(box["y"]) + 1] = pixels[round(box["y"] + box["height"]) :] = 0  # the controls and the help
        return pixels

    def capture_graph(self):
        return np.ptp(self.capture_plot(), axis=-1) > 100

    def capture_vessels(self):
        self.page.keyboard.press("g")
        pixels = self.capture_plot()
        self.page.keyboard.press("g")
        assert np.ptp(pixels, axis=-1).max() < 100
        return ndimage.binary_opening(pixels[..., 0] > 128, iterations=3)  # removes text

    def check_alignment(self):
        """Assert that the graph is drawn on the vessels and along all of them, and return both masks."""
        is_graph, is_vessel = self.capture_graph(), self.capture_vessels()
        assert is_vessel[is_graph].mean() > 0.97
        vessel_radius = ndimage.distance_transform_edt(is_vessel).max()
        assert ndimage.distance_transform_edt(~is_graph)[is_vessel].max() < 1.5 * vessel_radius + 5
        return is_graph, is_vessel

    def drag(self, right, down):
        self.page.mouse.move(350, 250)
        self.page.mouse.down()
        self.page.mouse.move(350 + right, 250 + down, steps=2)
        self.page.mouse.up()
        self.page.mouse.move(5, 495)

    def zoom_in(self):
        self.page.evaluate("plot.once('plotly_relayout', () => (window.hasZoomed = true)), (window.hasZoomed = false)")
        self.page.mouse.move(350, 250)
        self.page.mouse.wheel(0, -300)
        self.page.wait_for_function("window.hasZoomed")
        self.page.mouse.move(5, 495)


@pytest.fixture
def open_viewer(open_page, tmp_path):  # noqa: F811
    def save_and_open(graphs, has_image=True):
        *_, graph = graphs.values()
        image = Image(rasterize(graph, graph.shape)[..., None] * np.uint8(255), graph.spacing) if has_image else None
        save_page(image, graphs, tmp_path / "page.html")
        return Viewer(open_page(tmp_path / "page.html", IDLE))

    return save_and_open


def get_bounds(mask):
    """Return the first and the last (row, column) of a mask."""
    indices = np.argwhere(mask)
    return np.stack([indices.min(0), indices.max(0)])


def check_projection(is_graph, graph, axes):
    """Assert that the drawn graph is its orthographic projection, with `axes` running down and across."""
    points = (graph.nodes * graph.spacing)[:, axes]
    low, high = get_bounds(is_graph)
    scale = (high - low).max() / np.ptp(points, axis=0).max()
    assert high - low == pytest.approx(scale * np.ptp(points, axis=0), abs=7)
    midpoints = low + scale * (points[graph.edges].mean(1) - points.min(0))
    assert ndimage.distance_transform_edt(~is_graph)[*midpoints.round().astype(int).T].max() < 6


@pytest.mark.slow
def test_2d_graph_stays_on_its_image_after_pan_zoom_and_resize(open_viewer):
    viewer = open_viewer({"scan": PLANE_GRAPH})
    page = viewer.page
    initial, _ = viewer.check_alignment()
    check_projection(initial, PLANE_GRAPH, [0, 1])

    viewer.drag(50, -20)
    panned, _ = viewer.check_alignment()
    assert get_bounds(panned) - get_bounds(initial) == pytest.approx(np.tile([-20, 50], (2, 1)), abs=1)

    viewer.zoom_in()
    zoomed, _ = viewer.check_alignment()
    check_projection(zoomed, PLANE_GRAPH, [0, 1])
    assert np.ptp(get_bounds(zoomed), axis=0)[1] > 1.05 * np.ptp(get_bounds(initial), axis=0)[1]

    # The tick labels follow: the top of the graph is at 8 * 1.5 units, and its bottom at 52 * 1.5.
    ticks = page.locator(".y2tick text").all()
    tick_rows = [tick.bounding_box()["y"] + tick.bounding_box()["height"] / 2 for tick in ticks]
    row_to_value = np.polyfit(
        tick_rows, [float(tick.text_content().replace("\N{MINUS SIGN}", "-")) for tick in ticks], 1
    )
    assert np.polyval(row_to_value, get_bounds(zoomed)[:, 0]) == pytest.approx([12, 78], abs=1.5)

    page.set_viewport_size(dict(width=900, height=640))
    page.wait_for_function("plot._fullLayout.width === 900")
    viewer.check_alignment()
    assert page.evaluate("[document.documentElement.scrollWidth, document.documentElement.scrollHeight]") == [900, 640]


@pytest.mark.slow
def test_graphs_and_classes_can_be_hidden_and_names_stay_text(open_viewer):
    graph = PLANE_GRAPH.with_attributes(edges={"label": ["artery", "artery", "vein", MARKUP]})
    truth = Graph([[58, 5], [58, 85]], [[0, 1]], shape=graph.shape, spacing=graph.spacing)
    viewer = open_viewer({"truth": truth, MARKUP: graph})
    page = viewer.page

    def list_drawn_colours():
        red, green, blue = np.moveaxis(viewer.capture_plot(), -1, 0)
        masks = dict(red=red - green - blue > 150, blue=blue - red - green > 30, magenta=red + blue - 9 * green > 450)
        return {name for name, mask in masks.items() if mask.sum() > 50}

    assert page.title() == f"{MARKUP} - graphdet"
    assert page.locator(".graph-title").all_text_contents() == ["truth", MARKUP]
    assert page.locator("#class-legend").inner_text().split("\n") == [MARKUP, "artery", "vein", "no class"]
    assert "To hide a graph" in page.locator("#help").inner_text()
    assert not page.locator(".modebar-btn[data-title*=Share]").count()
    assert list_drawn_colours() == {"red", "blue", "magenta"}
    page.get_by_label("truth").uncheck()
    page.get_by_label("vein").uncheck()
    assert list_drawn_colours() == {"red"}
    page.get_by_label("Colour by").select_option("radius")
    assert list_drawn_colours() == {"blue"}  # the thinner vessel
    assert "radius" in page.locator("#radius-legend").inner_text()


@pytest.mark.slow
def test_3d_graph_lies_on_its_vessels_in_each_orthographic_view_and_slice(open_viewer):
    viewer = open_viewer({"stack": VOLUME_GRAPH})
    page = viewer.page
    for axis, plane in ((1, [0, 2]), (2, [1, 0]), (0, [1, 2])):
        page.get_by_label(f"axis {axis}").check()
        check_projection(viewer.check_alignment()[0], VOLUME_GRAPH, plane)

    viewer.drag(30, 10)
    projection, _ = viewer.check_alignment()
    page.get_by_label("Slice index").fill("4")
    upper_vessel, _ = viewer.check_alignment()
    assert page.locator("output").inner_text() == "4"
    check_projection(upper_vessel, VOLUME_GRAPH.select_nodes([0, 1, 2]), [1, 2])
    assert projection[upper_vessel].mean() > 0.95  # the view has not moved

    page.get_by_label("Slice index").fill("14")
    lower_vessel, _ = viewer.check_alignment()
    assert not (lower_vessel & upper_vessel).any()
    page.get_by_label("Slice index").fill("9")
    assert not viewer.capture_graph().any()
    assert not viewer.capture_vessels().any()

    page.get_by_label("axis 2").check()
    page.get_by_label("Slice index").fill("20")
    cross_sections, _ = viewer.check_alignment()
    assert ndimage.label(cross_sections)[1] == 2


@pytest.mark.slow
def test_rotatable_view_is_orthographic_unmirrored_and_has_a_movable_slice(open_viewer):
    viewer = open_viewer({"stack": VOLUME_GRAPH})
    page = viewer.page
    page.get_by_label("3D").check()
    initial = viewer.capture_graph()
    viewer.drag(80, 30)
    rotated = viewer.capture_graph()
    assert rotated.sum() > 0.5 * initial.sum()
    assert initial[rotated].mean() < 0.5

    def set_camera_height(height):
        camera = f"{{eye: {{x: 0, y: -1e-3, z: {height}}}, projection: {{type: 'orthographic'}}}}"
        page.evaluate(f"Plotly.relayout(plot, {{'scene.camera': {camera}}}).then(() => {{}})")

    set_camera_height(-2)
    check_projection(viewer.capture_graph()[::-1], VOLUME_GRAPH, [1, 2])
    set_camera_height(2)
    from_above = viewer.capture_graph()
    check_projection(from_above, VOLUME_GRAPH, [1, 2])

    covered_fractions = []
    for index in ("4", "9"):
        page.get_by_label("Slice index").fill(index)
        covered_fractions.append(viewer.capture_vessels()[from_above].mean())
    assert covered_fractions == pytest.approx([0.55, 0], abs=0.1)  # the upper vessel is 55 % of the length


@pytest.mark.slow
@pytest.mark.parametrize("view", ["2D", "axis 0", "3D"])
def test_hovering_over_a_branch_shows_its_measurements(open_viewer, view):
    spatial_dims = 2 if view == "2D" else 3
    nodes = np.array([[20, 2, 2], [20, 2, 8], [20, 2, 20], [20, 38, 20]])[:, -spatial_dims:]
    graph = Graph(nodes, [[0, 1], [0, 0], [2, 3]], [1, 1, 2.5], shape=(40,) * spatial_dims, unit="um")
    viewer = open_viewer({"a": graph.with_attributes(edges={"type": ["vein", "", MARKUP]})}, has_image=False)
    page = viewer.page
    if spatial_dims == 3:
        page.get_by_label(view).check()
    pixels = viewer.capture_plot()
    rows, columns = np.nonzero(pixels[..., 0] - pixels[..., 2] > 100)  # the thicker branch is yellow
    page.mouse.move(int(columns[len(rows) // 3]), int(rows[len(rows) // 3]), steps=3)
    lines = page.wait_for_selector("#measurements").text_content().splitlines()
    assert {"length: 36 µm", "radius: 2.5 µm", f"type: {MARKUP}"} <= set(lines)
    page.mouse.move(100, 300, steps=3)
    page.wait_for_selector("#measurements", state="hidden")


@pytest.mark.slow
def test_page_of_100000_edges_pans(full, open_viewer):
    if not full:
        pytest.skip("takes half a minute with software rendering; give --full")
    generator = np.random.default_rng(0)
    walks = generator.normal(0, 0.5, (500, 201, 3)).cumsum(1) + generator.uniform(60, 140, (500, 1, 3))
    edges = np.arange(500 * 201).reshape(500, 201)[:, :-1].reshape(-1, 1) + np.arange(2)
    graph = Graph(walks.reshape(-1, 3), edges, generator.random(500).repeat(200), shape=(200,) * 3)
    viewer = open_viewer({"a": graph}, has_image=False)
    initial = viewer.capture_graph()
    viewer.drag(40, 0)
    assert initial.mean() > 0.05
    assert np.roll(initial, 40, axis=1)[viewer.capture_graph()].mean() > 0.98


@pytest.mark.slow
def test_empty_graph_gives_a_working_page(cli, open_page, tmp_path):  # noqa: F811
    write_graph(Graph([], []), tmp_path / "graph.json")
    cli("view", tmp_path / "graph.json", "--out", tmp_path / "graph.html")
    page = open_page(tmp_path / "graph.html", IDLE)
    assert page.locator(".xtitle").text_content() == "axis 1 (px)"


def test_simplified_graph_keeps_its_largest_branches_from_end_to_end(monkeypatch):
    monkeypatch.setattr(segments, "MAX_EDGES", 30)
    monkeypatch.setattr(segments, "_MAX_BRANCHES", 10)
    steps = np.arange(50)[:, None]
    edges = steps[:-1] + np.arange(2)
    graph = Graph.concatenate([Graph(steps * [0, 1] + [row, 0], edges, [row] * 49) for row in range(20)])
    result = segments.build_segments(BranchGeometry(graph), min_length=100)
    assert len(result.starts) <= 30
    assert result.branches.tolist() == list(range(10, 20))
    starts, stops = (points[result.branch_rows == 3].tolist() for points in (result.starts, result.stops))
    assert starts == [[13, 0], *stops[:-1]]
    assert stops[-1] == [13, 49]
