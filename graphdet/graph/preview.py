"""The SVG thumbnail that represents a graph in a notebook. `graphdet.visualization` draws full figures."""

from html import escape

import numpy as np

from graphdet.graph.graph import Graph
from graphdet.graph.ragged import choose_even_indices

# Sizes are in screen pixels.
_SIZE = 400
_CAPTION_HEIGHT = 22
_MAX_LINE_WIDTH = 24
_MAX_EDGES = 30_000  # keeps the SVG below half a megabyte


def render_preview_svg(graph: Graph) -> str:
    """Return an SVG thumbnail of `graph` with its size as a caption. A 3D graph is viewed along its shortest axis."""
    points, scale = _project_to_screen(graph)
    widths = np.ones(len(graph.edges)) if graph.radius is None else 2 * graph.radius * scale
    lines = np.column_stack([points[graph.edges].reshape(-1, 4), widths.clip(1, _MAX_LINE_WIDTH)]).round().astype(int)
    if len(lines) > _MAX_EDGES:
        lines = lines[(lines[:, :2] != lines[:, 2:4]).any(1)]  # the others start and end in one screen pixel
        lines = lines[choose_even_indices(len(lines), _MAX_EDGES)]

    paths = []
    for width in np.unique(lines[:, 4]):
        commands = "".join(f"M{x0} {y0}L{x1} {y1}" for y0, x0, y1, x1, _ in lines[lines[:, 4] == width].tolist())
        paths.append(f'<path stroke-width="{width}" d="{commands}"/>')
    height = round(points[:, 0].max(initial=0) + _MAX_LINE_WIDTH / 2) + _CAPTION_HEIGHT
    caption = f"{graph.spatial_dims}D graph: {len(graph.nodes):,} nodes, {len(graph.edges):,} edges, "
    caption += f"length {graph.lengths.sum():.6g} {graph.length_unit or ''}"
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_SIZE}" height="{height}" style="background:white">'
        f"<title>{escape(repr(graph))}</title>"
        f'<g stroke="#0072b2" stroke-linecap="round">{"".join(paths)}</g>'
        f'<text x="2" y="{height - 5}" font-family="sans-serif" font-size="12">{escape(caption)}</text></svg>'
    )


def _project_to_screen(graph: Graph) -> tuple[np.ndarray, float]:
    """Return the (N, 2) screen rows and columns of the nodes, and the number of screen pixels per unit of length."""
    points = graph.nodes * (graph.spacing or 1)
    if not len(points):
        return points[:, :2], 1.0
    points = points - points.min(0)
    if graph.spatial_dims == 3:
        points = np.delete(points, points.max(0).argmin(), 1)
    margin = _MAX_LINE_WIDTH / 2
    scale = (_SIZE - 2 * margin) / (points.max() or 1)
    return points * scale + margin, scale
