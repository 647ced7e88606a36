"""Align a file's graph with its image's grid, and diagnose a graph that lies outside the image."""

import itertools
import math
import warnings
from collections.abc import Iterator

import numpy as np

from graphdet.errors import InputError, format_option, format_shape
from graphdet.graph import Graph, Grid, clip
from graphdet.graph.units import PIXELS, get_unit_factor
from graphdet.io.crs import reproject_points
from graphdet.io.graphs.options import GraphFileWarning
from graphdet.io.graphs.world import is_bare, is_probably_lon_lat, pad_to_3d, reinterpret_as_voxels, to_world_points

LPS_RAS_SIGNS = np.array([-1.0, -1.0, 1.0])  # converts LPS coordinates to RAS, and back
_BORDER_TOLERANCE = 0.02  # fraction of the image's largest dimension; labels often extend slightly past the border
_MIN_INSIDE_FRACTION = 0.9  # a graph with this fraction of its nodes inside the image is accepted
_MIN_FIT_FRACTION = 0.99  # a correction must move this fraction of the nodes inside the image
_MIN_FIT_EXTENT = 0.1  # and must make the graph span this fraction of one image axis
_UNIT_RATIO = 1000  # between um, mm and m
_SPACING_TOLERANCE = 0.05  # a spacing this close to 1 gives about the same positions in voxels and in its unit
_MAX_LAYER_DISTANCE = 10_000  # metres; a tile that is further from a map layer cannot be labelled by it
_FOOTPRINT_SAMPLES = 9  # points along each image axis, because reprojection curves the image's border
_FOOTPRINT_MARGIN = 0.05  # fraction of the footprint's size


def align_to_grid(graph: Graph, grid: Grid, is_in_world: bool, must_fit: bool = True) -> Graph:
    """Return a file's graph in the array indices of its image.

    Args:
        graph: The graph on the grid that its file declares.
        grid: The image's grid, as far as it is known.
        is_in_world: Whether the file stores world coordinates, and not array indices.
        must_fit: Whether a graph that lies outside the image is an error, unless it declares the image's shape.
    """
    if grid.shape is None and not grid.has_world_coordinates:
        return graph
    if len(graph.nodes) and _needs_transform(graph.grid, grid, is_in_world):
        aligned = transform_to_grid(graph, grid)
    else:
        aligned = _with_same_indices(graph, grid)
        must_fit = must_fit and graph.shape is None
    if must_fit:
        _check_inside(aligned, grid)
    return aligned


def align_map_layer(graph: Graph, grid: Grid, must_fit: bool) -> Graph:
    """Like `align_to_grid` for a georeferenced image, but clips the graph, and reprojects only the part near it."""
    is_map = graph.spatial_dims == 2 and len(graph.edges) and (graph.crs or is_bare(graph.grid))
    if not is_map or len(grid.shape or ()) != 2 or not _needs_transform(graph.grid, grid, is_in_world=True):
        return align_to_grid(graph, grid, is_in_world=True, must_fit=must_fit)
    assert grid.shape is not None
    low, high = _compute_footprint(grid, graph.grid)
    nearby = clip(graph, low, high)
    if must_fit and not len(nearby.edges):
        gaps = np.maximum(graph.nodes.min(0) - high, low - graph.nodes.max(0)).clip(0)
        distance = np.linalg.norm(gaps * (graph.spacing or 1))
        if not distance <= (_MAX_LAYER_DISTANCE if graph.crs else 0):
            _check_inside(transform_to_grid(graph, grid), grid)
        if distance > 0:
            message = "An image lies outside the extent of a map layer, so its graph is empty."
            warnings.warn(message, GraphFileWarning, stacklevel=3)
    return clip(transform_to_grid(nearby, grid), *_get_image_bounds(grid.shape))


def _compute_footprint(image_grid: Grid, layer_grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Return the corners of a box that contains the image, in the array indices of `layer_grid`."""
    assert image_grid.shape is not None
    samples = np.linspace(*_get_image_bounds(image_grid.shape), _FOOTPRINT_SAMPLES)
    points = pad_to_3d(image_grid.to_world(np.array(list(itertools.product(*samples.T)))))
    if image_grid.crs and layer_grid.crs:
        points = reproject_points(points, image_grid.crs, layer_grid.crs)
    indices = layer_grid.to_index(points)
    margin = _FOOTPRINT_MARGIN * np.ptp(indices, axis=0)
    return indices.min(0) - margin, indices.max(0) + margin


def _get_image_bounds(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    return np.full(len(shape), -0.5), np.subtract(shape, 0.5)


def _needs_transform(source: Grid, target: Grid, is_in_world: bool) -> bool:
    if is_bare(source):
        return True
    if not source.has_world_coordinates or not target.has_world_coordinates:
        return False
    if source.shape is None or source.shape != target.shape:
        return is_in_world
    # The shapes are equal, so the indices stay valid unless the grids lie at different positions in one world.
    if source.affine is None or target.affine is None or np.array_equal(source.affine, target.affine):
        return False
    return bool(source.crs and target.crs) or (is_in_world and not source.crs and not target.crs)


def _with_same_indices(graph: Graph, grid: Grid) -> Graph:
    if len(graph.nodes) and graph.spatial_dims != (image_dims := len(grid.shape or grid.spacing or graph.nodes[0])):
        raise InputError(
            f"the graph has {graph.spatial_dims}D nodes, but its image is {image_dims}D; they must share one grid."
        )
    if graph.shape and grid.shape and graph.shape != grid.shape:
        raise InputError(
            f"the graph is for an image of {format_shape(graph.shape)}, but its image is {format_shape(grid.shape)}; "
            "they must share one grid."
        )
    if not grid.has_world_coordinates:
        grid = graph.grid._replace(shape=grid.shape) if len(graph.nodes) or graph.shape else grid
    elif grid.unit is None and grid.spacing == graph.spacing:
        grid = grid._replace(unit=graph.unit)
    return graph.on_grid(grid)


def transform_to_grid(graph: Graph, grid: Grid) -> Graph:
    """Return `graph` at the same world positions, in the array indices of `grid`.

    The unit, the CRS and LPS or RAS are converted if both grids declare theirs, and are otherwise assumed equal.
    """
    points = to_world_points(graph)
    factor = get_unit_factor(graph.unit, grid.unit) if graph.unit and grid.unit else 1.0
    if graph.crs and not grid.crs:
        raise InputError("the graph's coordinates are on a map, but the image is not georeferenced; give a GeoTIFF.")
    if graph.crs and grid.crs:
        points = reproject_points(points, graph.crs, grid.crs)
    elif not grid.crs:
        points = points * factor
    if {get_space(graph.grid), get_space(grid)} == {"LPS", "RAS"} and graph.space:
        points = points * LPS_RAS_SIGNS
    if grid.unit is None and grid.spacing is not None and not grid.crs:
        grid = grid._replace(unit=graph.unit)
    scaled = graph.with_lengths_scaled(factor)
    return scaled.replace(nodes=grid.to_index(points), **grid._asdict(), field_of_view=None)


def get_space(grid: Grid) -> str | None:
    """Return a grid's space. ITK, and so 3D Slicer, treats an image without an affine as LPS."""
    return grid.space or ("LPS" if grid.affine is None else None)


def check_not_in_voxels(graph: Graph, grid: Grid) -> None:
    """Raise an `InputError` if a graph without a unit matches a calibrated image better as voxel indices."""
    if graph.unit or not is_bare(graph.grid) or grid.shape is None or grid.spacing is None:
        return
    if np.allclose(grid.spacing, 1, atol=_SPACING_TOLERANCE):
        return
    if not _fits_image(reinterpret_as_voxels(graph, grid).nodes, grid.shape):
        return
    covers_more_as_voxels = math.prod(grid.spacing) > 1
    if (
        covers_more_as_voxels
        or _compute_inside_fraction(transform_to_grid(graph, grid).nodes, grid.shape) < _MIN_FIT_FRACTION
    ):
        unit = grid.unit or "um"
        raise InputError(
            f"the file names no unit, and its coordinates are probably pixels of the image, whose spacing is "
            f"{format_shape(f'{size:g}' for size in grid.spacing)}; give {format_option('unit', PIXELS)} or "
            f"{format_option('unit', unit)}, or begin the file with the line '# unit: {PIXELS}' or '# unit: {unit}'."
        )


def _check_inside(graph: Graph, grid: Grid) -> None:
    """Raise an `InputError` with the likely cause if `graph`, in the indices of `grid`, lies outside the image.

    A graph may extend past the border, and roads on a map may cover far more than one image.
    """
    if grid.shape is None or not len(graph.nodes):
        return
    node_fraction = _compute_inside_fraction(graph.nodes, grid.shape)
    if node_fraction >= _MIN_INSIDE_FRACTION:
        _check_extent(graph, grid)
        return
    cause = _find_cause(_iterate_axis_corrections(graph, grid), grid.shape)
    if cause is None:
        length_fraction = clip(graph, *_get_image_bounds(grid.shape)).lengths.sum() / (graph.lengths.sum() or 1)
        if max(node_fraction, length_fraction) > 0.5 or (grid.crs and length_fraction > 0):
            return
        cause = _find_cause(_iterate_frame_corrections(graph, grid), grid.shape)
    low, high = (", ".join(f"{index:.6g}" for index in corner) for corner in (graph.nodes.min(0), graph.nodes.max(0)))
    raise InputError(
        f"the graph lies outside its image of {format_shape(grid.shape)}, from ({low}) to ({high}); they must share "
        f"one grid. {cause or 'The graph may belong to another image, or to this one at another resolution.'}"
    )


def _check_extent(graph: Graph, grid: Grid) -> None:
    """A graph in too large a unit, or in degrees, also lies inside the image, collapsed near the world origin."""
    assert grid.shape is not None
    if grid.crs or not len(graph.edges):
        return
    extent = np.ptp(graph.nodes, axis=0).max()
    if _fits_image(grid.to_index(to_world_points(graph) * _UNIT_RATIO), grid.shape):
        cause = f"Its unit is probably {_UNIT_RATIO} times the image's; give {format_option('unit')}."
    elif graph.spatial_dims == 2 and extent < 1 and len(graph.edges) > 1:
        cause = "Its coordinates are probably degrees, or fractions of the image's size."
    else:
        return
    raise InputError(
        f"the graph spans only {extent:.3g} pixels of its image of {format_shape(grid.shape)}; "
        f"they must share one grid. {cause}"
    )


def _iterate_axis_corrections(graph: Graph, grid: Grid) -> Iterator[tuple[np.ndarray, str]]:
    """For each common mistake in the order or sign of axes, yield the corrected nodes and an explanation."""
    world = to_world_points(graph)
    if grid.crs:
        yield grid.to_index(world[:, [1, 0, 2]]), "Its latitudes probably come first; give the longitudes first."
        return
    yield (
        grid.to_index(world * LPS_RAS_SIGNS),
        f"It fits with x and y negated, so LPS and RAS are probably confused; give its {format_option('space')}."
        + (f" The image is in {grid.space}." if grid.space else ""),
    )
    yield (
        graph.nodes[:, ::-1],
        "It fits with its axes reversed. Nodes in JSON are (row, column) or (axis 0, 1, 2), and others (x, y, z).",
    )


def _iterate_frame_corrections(graph: Graph, grid: Grid) -> Iterator[tuple[np.ndarray, str]]:
    """Like `_iterate_axis_corrections`, for mistakes in the origin and scale."""
    world = to_world_points(graph)
    coordinates = world[:, : graph.spatial_dims]
    if not grid.crs and graph.spatial_dims == 2 and is_probably_lon_lat(world):
        raise InputError("the coordinates look like longitudes, but the image is not georeferenced; give a GeoTIFF.")
    if grid.has_world_coordinates:
        for indices in (coordinates[:, ::-1], coordinates):
            yield indices, f"Its coordinates are probably pixels; give {format_option('unit', PIXELS)}."
        yield grid.to_index(pad_to_3d(graph.nodes)), "Its nodes are probably world coordinates, not array indices."
    if grid.spacing is not None:
        yield graph.nodes / grid.spacing, "Its nodes are probably in the unit of the spacing, not array indices."
        for lengths in (coordinates, coordinates[:, ::-1]):
            yield lengths / grid.spacing, "It was probably made without the image's origin and orientation."
    for factor, comparison in ((1 / _UNIT_RATIO, "smaller"), (_UNIT_RATIO, "larger")):
        cause = f"Its unit is probably {_UNIT_RATIO} times {comparison} than the image's; give {format_option('unit')}."
        yield grid.to_index(world * factor), cause


def _find_cause(corrections: Iterator[tuple[np.ndarray, str]], shape: tuple[int, ...]) -> str | None:
    return next((cause for nodes, cause in corrections if _fits_image(nodes, shape)), None)


def _fits_image(nodes: np.ndarray, shape: tuple[int, ...]) -> bool:
    is_inside = _compute_inside_fraction(nodes, shape) >= _MIN_FIT_FRACTION
    return is_inside and bool((np.ptp(nodes, axis=0) / shape).max() >= _MIN_FIT_EXTENT)


def _compute_inside_fraction(nodes: np.ndarray, shape: tuple[int, ...]) -> float:
    tolerance = 1 + _BORDER_TOLERANCE * max(shape)
    return float(((nodes >= -tolerance) & (nodes <= np.subtract(shape, 1) + tolerance)).all(1).mean())
