"""Rendering of a figure layout with Matplotlib, as pixels or as vector graphics."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
import PIL.Image
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.transforms import Affine2D, Transform

from graphdet.visualization.colours import BLACK, PALETTE, Colour
from graphdet.visualization.layout import FONT_SIZE, FigureLayout, OverlayPanel, PixelBox

EDITABLE_TEXT_STYLE: Any = {"svg.fonttype": "none", "pdf.fonttype": 42, "text.parse_math": False, "text.usetex": False}

_MAX_VECTOR_EDGES = 200_000  # more are rasterized, because vector viewers cannot open such a file
_EDGES_PER_LINE = 10_000  # Agg has a limit on the size of one path
_DPI = 72  # one layout pixel is one point
_OUTLINE_STYLE: dict[str, Any] = dict(color="black", alpha=0.65, linewidth=3.6, solid_capstyle="round")
_LINE_STYLE: dict[str, Any] = dict(linewidth=2, solid_capstyle="round")
_DENSE_LINE_STYLE: dict[str, Any] = dict(linewidth=0.8, solid_capstyle="projecting")  # round caps are slower
_MARKER_STYLE: dict[str, Any] = dict(linestyle="", marker="o", color="white", markeredgecolor="black", markersize=4.6)
_RENDER_LOCK = threading.Lock()  # Matplotlib's settings are global


def render_pixels(layout: FigureLayout) -> np.ndarray:
    """Render `layout` to (height, width, 3) RGB bytes."""
    # Pasting the backgrounds is several times faster than Matplotlib's resampling of them, and needs no lock.
    backdrop = PIL.Image.new("RGBA", (layout.width, layout.height), "white")
    for box, background in _resize_backgrounds(layout):
        backdrop.paste(background, (box.left, box.top))
    with _build_figure(layout) as figure:
        renderer = RendererAgg(layout.width, layout.height, _DPI)
        pixels = np.asarray(renderer.buffer_rgba())
        pixels[:] = backdrop
        figure.set_frameon(False)
        figure.draw(renderer)
    return np.array(PIL.Image.fromarray(pixels).convert("RGB"))


def save_vector_figure(layout: FigureLayout, path: Path) -> None:
    """Write `layout` in the format of the suffix of `path`, with editable lines and text."""
    with _build_figure(layout) as figure:
        for box, background in _resize_backgrounds(layout):
            figure.figimage(np.asarray(background.convert("RGBA")), box.left, layout.height - box.top - box.height)
        figure.savefig(path)


@contextmanager
def _build_figure(layout: FigureLayout) -> Iterator[Figure]:
    """Yield the figure, without its images, while the settings that it must be rendered with are active."""
    with _RENDER_LOCK, matplotlib.style.context(["default", EDITABLE_TEXT_STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure((layout.width / _DPI, layout.height / _DPI), _DPI)
        transform = Affine2D().scale(1 / layout.width, -1 / layout.height).translate(0, 1) + figure.transFigure
        for panel in layout.panels:
            if panel.background is None:
                _draw_box(figure, transform, panel.box, BLACK)
            _draw_graph(figure, transform, panel)
        for box, colour in layout.bars:
            _draw_box(figure, transform, box, colour)
        for text, x, y, alignment in layout.labels:
            figure.text(x, y, text, size=FONT_SIZE, ha=alignment, va="center", transform=transform)
        yield figure


def _resize_backgrounds(layout: FigureLayout) -> Iterator[tuple[PixelBox, PIL.Image.Image]]:
    for panel in layout.panels:
        if panel.background is not None:
            size = (panel.box.width, panel.box.height)
            yield panel.box, PIL.Image.fromarray(panel.background).resize(size, PIL.Image.Resampling.BILINEAR)


def _draw_graph(figure: Figure, transform: Transform, panel: OverlayPanel) -> None:
    origin = (panel.box.left, panel.box.top)
    is_rasterized = len(panel.edges) > _MAX_VECTOR_EDGES

    def add_line(points: np.ndarray, **style: Any) -> None:
        x, y = (points.reshape(-1, 2) + origin).T
        figure.add_artist(Line2D(x, y, transform=transform, rasterized=is_rasterized, snap=False, **style))

    def add_edges(edges: np.ndarray, **style: Any) -> None:
        # One line with NaN gaps renders far faster than a line for each edge.
        for start in range(0, len(edges), _EDGES_PER_LINE):
            segments = panel.points[edges[start : start + _EDGES_PER_LINE]]
            add_line(np.pad(segments, [(0, 0), (0, 1), (0, 0)], constant_values=np.nan), **style)

    if not panel.is_dense:
        add_edges(panel.edges, **_OUTLINE_STYLE)
    style = _DENSE_LINE_STYLE if panel.is_dense else _LINE_STYLE
    for index in np.unique(panel.colour_indices):  # ascending, so that thick vessels are on top
        add_edges(panel.edges[panel.colour_indices == index], color=np.divide(PALETTE[index], 255), **style)
    add_line(panel.markers, **_MARKER_STYLE)


def _draw_box(figure: Figure, transform: Transform, box: PixelBox, colour: Colour) -> None:
    style: dict[str, Any] = dict(facecolor=np.divide(colour, 255), linewidth=0, transform=transform)
    figure.add_artist(Rectangle((box.left, box.top), box.width, box.height, **style))
