"""The positions of a figure's panels, labels and keys, in pixels from its top left corner."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from graphdet.graph import Graph, clip
from graphdet.graph.ragged import choose_even_indices
from graphdet.visualization.colours import BLACK, PALETTE, RAMP_LEVELS, Colour
from graphdet.visualization.scene import OverlayScene, ViewPlane

FONT_SIZE = 15
MAX_VIEW_SIZE = 1800

_MIN_VIEW_SIZE = 600
_MAGNIFICATION = 1.5  # applies between those two sizes
_GAP = 10
_LINE_HEIGHT = 24
_CAPTION_WIDTH = 150
_MIN_FIGURE_WIDTH = 560  # fits the scale bar and the colour bar
_SWATCH_WIDTH = 10
_SWATCH_HEIGHT = 14
_CHARACTER_WIDTH = 0.6 * FONT_SIZE
_MAX_LEGEND_CAPTION_WIDTH = 280
_MAX_SCALE_BAR_FRACTION = 0.3  # of the main view's width
_MIN_DENSE_EDGE_COUNT = 1000
_MIN_DENSE_COVERAGE = 0.08  # the fraction of a view that one-pixel lines would cover
_COVERAGE_SAMPLE_COUNT = 10_000


class PixelBox(NamedTuple):
    """A rectangle in a figure."""

    left: int
    top: int
    width: int
    height: int


class TextLabel(NamedTuple):
    """A line of text that is vertically centred on `y`, with its "left" or "right" end at `x`."""

    text: str
    x: float
    y: float
    alignment: str = "left"


class OverlayPanel(NamedTuple):
    """One view of one graph. Points are (x, y) from the top left corner of `box`."""

    box: PixelBox
    background: np.ndarray | None  # grey or RGB bytes, to be resized to the box
    points: np.ndarray  # (N, 2)
    edges: np.ndarray  # (E, 2) indices into `points`
    colour_indices: np.ndarray  # (E,) indices into `PALETTE`
    markers: np.ndarray  # (M, 2) junctions and endpoints
    is_dense: bool  # whether lines must be thin to leave the image visible


@dataclass
class FigureLayout:
    """The elements of a figure, to be drawn on white."""

    width: int = 0
    height: int = 0
    panels: list[OverlayPanel] = field(default_factory=list)
    labels: list[TextLabel] = field(default_factory=list)
    bars: list[tuple[PixelBox, Colour]] = field(default_factory=list)


def build_layout(scene: OverlayScene, max_size: int = MAX_VIEW_SIZE, hide_graphs: bool = False) -> FigureLayout:
    """Arrange a titled view of each graph, or three views of a volume, above a scale bar and a colour key.

    Args:
        scene: The graphs and their image.
        max_size: Maximum number of pixels along a side of the main view.
        hide_graphs: Leave the edges and nodes out of the panels.
    """
    view_size = max(_MAGNIFICATION * (scene.high - scene.low).max(), _MIN_VIEW_SIZE)
    view_size = min(view_size, max_size / math.sqrt(len(scene.extent) - 1))
    pixels_per_unit = view_size / scene.extent.max()
    sizes = np.maximum(np.round(scene.extent * pixels_per_unit), 1).astype(int).tolist()
    views = dict(zip(scene.planes, _arrange_views(sizes, scene.planes[0])))
    is_grey = scene.colour_by == "label" and not hide_graphs  # red arteries would not show on a red fundus
    backgrounds = {plane: scene.project_image(plane, max_size, is_grey) for plane in views}
    block_width = max(box.left + max(box.width, _CAPTION_WIDTH) for box in views.values()) + _GAP
    block_height = max(box.top + box.height for box in views.values()) + _LINE_HEIGHT + _GAP
    is_stacked = block_width > 2 * block_height

    layout = FigureLayout(width=_MIN_FIGURE_WIDTH)
    for index, (title, graph) in enumerate(scene.graphs.items()):
        left = _GAP + (0 if is_stacked else index * block_width)
        top = _GAP // 2 + (index * block_height if is_stacked else 0)
        layout.width = max(layout.width, left + block_width)
        layout.height = top + block_height
        title_width = block_width if len(scene.graphs) > 1 else layout.width
        layout.labels.append(TextLabel(_elide_text(title, title_width - _GAP), left, top + _LINE_HEIGHT / 2))
        visible_graph = Graph.empty(len(sizes)) if hide_graphs else _clip_to_scene(graph, scene)
        for plane, box in views.items():
            box = box._replace(left=left + box.left, top=top + _LINE_HEIGHT + box.top)
            layout.panels.append(_build_panel(scene, visible_graph, plane, box, backgrounds[plane]))
            if len(views) > 1:
                caption = f"↓ axis {plane.down}  → axis {plane.across}"
                layout.labels.append(TextLabel(caption, box.left, box.top - _LINE_HEIGHT / 2))
    scale_bar_width = _add_scale_bar(layout, pixels_per_unit, scene.unit)
    if scene.colour_by == "label":
        _add_class_legend(layout, scene.class_legend, left=max(scale_bar_width, _CAPTION_WIDTH) + 4 * _GAP)
    elif scene.radius_range is not None:
        _add_colour_bar(layout, scene.radius_range, scene.unit)
    layout.height += 2 * _LINE_HEIGHT
    return layout


def _arrange_views(sizes: list[int], main_plane: ViewPlane) -> list[PixelBox]:
    """Return a box for each of `OverlayScene.planes`, in two rows or in one, whichever has less area."""
    height, width = sizes[main_plane.down], sizes[main_plane.across]
    if len(sizes) == 2:
        return [PixelBox(0, 0, width, height)]
    depth = sizes[main_plane.depth]
    main = PixelBox(0, _LINE_HEIGHT, width, height)
    right = PixelBox(max(width, _CAPTION_WIDTH) + _GAP, _LINE_HEIGHT, depth, height)
    far_right = PixelBox(right.left + max(depth, _CAPTION_WIDTH) + _GAP, _LINE_HEIGHT, width, depth)
    below = PixelBox(0, height + 2 * _LINE_HEIGHT, width, depth)
    one_row_area = max(far_right.left + width, _MIN_FIGURE_WIDTH) * height
    two_row_area = max(far_right.left, _MIN_FIGURE_WIDTH) * (height + depth)
    return [main, right, far_right if one_row_area < two_row_area else below]


def _clip_to_scene(graph: Graph, scene: OverlayScene) -> Graph:
    if ((graph.nodes >= scene.low) & (graph.nodes <= scene.high)).all():
        return graph
    return clip(graph, scene.low, scene.high)


def _build_panel(
    scene: OverlayScene, graph: Graph, plane: ViewPlane, box: PixelBox, background: np.ndarray | None
) -> OverlayPanel:
    axes = [plane.across, plane.down]
    points = graph.nodes[:, axes] - scene.low[axes]
    points *= np.divide([box.width, box.height], (scene.high - scene.low)[axes])
    is_dense = _is_dense(points, graph.edges, box)
    markers = points[:0] if is_dense else points[graph.degrees != 2]
    colour_indices = scene.compute_colour_indices(graph, scene.colour_by)
    return OverlayPanel(box, background, points, graph.edges, colour_indices, markers, is_dense)


def _is_dense(points: np.ndarray, edges: np.ndarray, box: PixelBox) -> bool:
    if len(edges) < _MIN_DENSE_EDGE_COUNT:
        return False
    sample = edges[choose_even_indices(len(edges), _COVERAGE_SAMPLE_COUNT)]
    mean_length = np.linalg.norm(points[sample[:, 1]] - points[sample[:, 0]], axis=1).clip(1).mean()
    return len(edges) * mean_length > _MIN_DENSE_COVERAGE * box.width * box.height


def _add_scale_bar(layout: FigureLayout, pixels_per_unit: float, unit: str) -> int:
    """Add a bar of a round length, and return its width in pixels."""
    max_length = _MAX_SCALE_BAR_FRACTION * max(layout.panels[0].box.width, _MIN_FIGURE_WIDTH) / pixels_per_unit
    decade = 10.0 ** math.floor(math.log10(max_length))
    length = max(digit * decade for digit in (0.5, 1, 2, 5) if digit * decade <= max_length)
    width = round(length * pixels_per_unit)
    layout.bars.append((PixelBox(_GAP, layout.height + 4, width, 6), BLACK))
    layout.labels.append(TextLabel(f"{length:g} {unit}", _GAP, layout.height + 1.2 * _LINE_HEIGHT))
    return width


def _add_colour_bar(layout: FigureLayout, radius_range: tuple[float, float], unit: str) -> None:
    right = layout.width - _GAP
    left = right - RAMP_LEVELS * _SWATCH_WIDTH
    for level, colour in enumerate(PALETTE[:RAMP_LEVELS]):
        swatch = PixelBox(left + level * _SWATCH_WIDTH, layout.height, _SWATCH_WIDTH, _SWATCH_HEIGHT)
        layout.bars.append((swatch, colour))
    low, high = map(format_radius, radius_range)
    baseline = layout.height + 1.2 * _LINE_HEIGHT
    layout.labels.append(TextLabel(f"radius ({unit})", left - _GAP, layout.height + _SWATCH_HEIGHT / 2, "right"))
    layout.labels.append(TextLabel(f"≤ {low}", left, baseline))
    layout.labels.append(TextLabel(f"≥ {high}", right, baseline, "right"))


def _add_class_legend(layout: FigureLayout, legend: list[tuple[str, int]], left: int) -> None:
    """Add a swatch and a caption for each entry, starting at `left` and wrapping at the figure's right edge."""
    x, y = left, layout.height
    for caption, colour_index in legend:
        caption = _elide_text(caption, _MAX_LEGEND_CAPTION_WIDTH)
        width = _SWATCH_HEIGHT + round(len(caption) * _CHARACTER_WIDTH) + 2 * _GAP
        if x + width > layout.width and x > left:
            x, y = left, y + _LINE_HEIGHT
        layout.bars.append((PixelBox(x, y, _SWATCH_HEIGHT, _SWATCH_HEIGHT), PALETTE[colour_index]))
        layout.labels.append(TextLabel(caption, x + _SWATCH_HEIGHT + _GAP / 2, y + _SWATCH_HEIGHT / 2))
        x += width
    layout.height = max(layout.height, y - _LINE_HEIGHT)


def format_radius(radius: float) -> str:
    """Format an end of the colour bar with three significant digits, and no exponent below a million."""
    return f"{float(f'{radius:.3g}'):g}"


def _elide_text(text: str, width: int) -> str:
    """Fit `text` on one line of `width` pixels. The middle is removed, because file names differ at either end."""
    text = " ".join(text.split())
    half_length = int(width / _CHARACTER_WIDTH) // 2
    return text if len(text) <= 2 * half_length else f"{text[: half_length - 1]}…{text[-half_length:]}"
