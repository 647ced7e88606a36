"""The interactive page: one offline HTML file. This module embeds the data, and `page.js` draws it with Plotly."""

import base64
import io
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import numpy as np
import PIL.Image

from graphdet.graph import Graph
from graphdet.graph.measure import MeasuredGraph, get_column_unit, measure_branches
from graphdet.io import Image, PathLike, atomic_path
from graphdet.visualization.colours import PALETTE, RAMP_LEVELS
from graphdet.visualization.layout import format_radius
from graphdet.visualization.scene import OverlayScene, ViewPlane, format_unit
from graphdet.visualization.segments import MAX_EDGES, build_segments

_MAX_MARKERS = 20_000
_HOVER_POINTS_PER_VIEW = 1000  # along a line across the whole scene
_MAX_PROJECTION_SIZE = 4096
_MAX_SLICE_SIZE = 1024
_MAX_SLICE_PIXELS_PER_AXIS = 1 << 24  # keeps the page of any volume below about 30 MB
_SLICE_JPEG_QUALITY = 75
_DEFAULT_RADIUS = 1.0  # in pixels; sets how far from a slice a graph without radii is still drawn
_HOVER_COLUMNS = ["branch", "length", "radius", "min_radius", "max_radius", "tortuosity", "curvature", "strahler"]


def save_page(image: Image | None, graphs: Mapping[str, Graph], path: PathLike, colour_by: str | None = None) -> None:
    """Write an interactive page. A volume gets orthographic views along each axis, a movable slice and a 3D view.

    Args:
        image: The background; None gives black.
        graphs: The graphs by title. The last is the main graph: it is coloured, and hovering over one of its branches
            shows the measurements. The others are magenta.
        path: The `.html` file to write.
        colour_by: The initial colouring, "label" or "radius". The default is "label" if any edge has a class.
    """
    import jinja2
    from plotly.offline import get_plotlyjs

    scene = OverlayScene(image, graphs, colour_by)
    *_, main_title = scene.graphs
    data = {
        "unit": scene.unit,
        "spacing": scene.spacing.tolist(),
        "low": (scene.low * scene.spacing).tolist(),
        "high": (scene.high * scene.spacing).tolist(),
        "palette": [f"rgb{colour}" for colour in PALETTE],
        "views": [_encode_view(scene, plane) for plane in scene.planes],
        "graphs": [_encode_graph(scene, title, is_main=title == main_title) for title in scene.graphs],
    }
    resources = files(__package__)
    template = jinja2.Template(resources.joinpath("page.html").read_text(encoding="utf-8"), autoescape=True)
    page = template.render(
        title=main_title,
        scene=scene,
        data=data,
        ramp=data["palette"][:RAMP_LEVELS],
        radius_range=scene.radius_range and [format_radius(radius) for radius in scene.radius_range],
        scripts=[get_plotlyjs(), resources.joinpath("page.js").read_text(encoding="utf-8")],
    )
    with atomic_path(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8", errors="replace")


def encode_jpeg_url(pixels: np.ndarray, quality: int = 92) -> str:
    """Encode grey or RGB bytes as a JPEG `data:` URL."""
    buffer = io.BytesIO()
    PIL.Image.fromarray(pixels).save(buffer, "JPEG", quality=quality, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()


def _encode_array(array: np.ndarray) -> str:
    return base64.b64encode(np.asarray(array, "<f4").tobytes()).decode()


def _encode_view(scene: OverlayScene, plane: ViewPlane) -> dict[str, Any]:
    projection = scene.project_image(plane, _MAX_PROJECTION_SIZE)
    slices = scene.slice_image(plane, _MAX_SLICE_SIZE, _MAX_SLICE_PIXELS_PER_AXIS)
    return {
        **plane._asdict(),
        "depth": plane.depth,
        "projection": None if projection is None else encode_jpeg_url(projection),
        "slices": [
            {"first": first, "last": last, "image": encode_jpeg_url(pixels, _SLICE_JPEG_QUALITY)}
            for first, last, pixels in slices
        ],
    }


def _encode_graph(scene: OverlayScene, title: str, is_main: bool) -> dict[str, Any]:
    graph = scene.graphs[title]
    network = MeasuredGraph(graph)
    segments = build_segments(network.geometry, scene.extent.max() / _HOVER_POINTS_PER_VIEW)
    if len(graph.edges) > MAX_EDGES:
        title += f" (simplified: the largest {len(segments.branches):,} of {len(network.geometry.lengths):,} branches)"
    radii = np.full(len(graph.edges), _DEFAULT_RADIUS * scene.spacing.min()) if graph.radius is None else graph.radius
    node_radii = np.zeros(len(graph.nodes))
    node_radii[graph.edges] = radii[:, None]
    markers = np.flatnonzero(graph.degrees != 2) if len(graph.nodes) <= _MAX_MARKERS else np.zeros(0, int)
    arrays = {
        "starts": segments.starts,
        "stops": segments.stops,
        "radii": radii[segments.edge_indices],
        "branchRows": segments.branch_rows,
        "markerNodes": markers,
        "markerPoints": network.geometry.points[markers],
        "markerRadii": node_radii[markers],
    }
    if is_main:
        for name in ("radius", "label"):
            arrays[f"{name}Colours"] = scene.compute_colour_indices(graph, name)[segments.edge_indices]
    return {
        "title": title,
        "arrays": {name: _encode_array(array) for name, array in arrays.items()},
        "columns": _encode_measurements(network, segments.branches) if is_main else None,
    }


def _encode_measurements(network: MeasuredGraph, branches: np.ndarray) -> list[dict[str, Any]]:
    """Return the name, unit and per-branch values of each line of the tooltip."""
    graph = network.graph
    table = measure_branches(network).iloc[branches]
    measurements = [*_HOVER_COLUMNS, "area" if graph.spatial_dims == 2 else "volume"]
    attributes = [f"attribute_{name}" if f"attribute_{name}" in table else name for name in graph.edge_values]
    columns = []
    for name in dict.fromkeys(measurements + attributes):
        values = table[name].to_numpy(object, na_value=None).tolist()
        if table[name].dtype.kind == "f":
            values = [value and float(f"{value:.4g}") for value in values]
        unit = get_column_unit(name, graph.length_unit, graph.spatial_dims) if name in measurements else ""
        columns.append({"name": name, "unit": format_unit(unit), "values": values})
    return columns
