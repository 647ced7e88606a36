"""Conversions between graphs and the world coordinates, node ids and polylines that files store."""

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from graphdet.errors import InputError
from graphdet.graph import Graph, Grid
from graphdet.graph.graph import compute_pixel_size
from graphdet.graph.ragged import expand_counts
from graphdet.graph.units import PIXELS, parse_unit
from graphdet.io.crs import check_latitudes, compute_metres_per_unit, normalize_crs, reproject_points
from graphdet.io.graphs.metadata import GraphFileMetadata

_PIXEL_UNITS = (PIXELS, "pixel", "pixels", "voxel", "voxels")
_MAX_NETWORK_DEGREES = 3.0  # no real graph spans so few pixels, so coordinates with a smaller range are degrees


def to_world_points(graph: Graph) -> np.ndarray:
    """Return the nodes' (N, 3) world coordinates, with z = 0 in a 2D world."""
    return pad_to_3d(graph.grid.to_world(graph.nodes))


def count_world_axes(graph: Graph, points: np.ndarray) -> int:
    """Return how many coordinates the graph's world `points` need. A 2D slice of a volume needs 3."""
    return 3 if graph.spatial_dims == 3 or points[:, 2].any() else 2


def pad_to_3d(points: ArrayLike) -> np.ndarray:
    """Convert (N, 2 or 3) points to (N, 3)."""
    array = np.asarray(points, float)
    return np.pad(array, [(0, 0), (0, 3 - array.shape[1])]) if array.size else np.zeros((0, 3))


def from_world(
    points: ArrayLike,
    edges: ArrayLike,
    metadata: GraphFileMetadata | None = None,
    unit: str | None = None,
    crs: str | None = None,
    space: str | None = None,
) -> Graph:
    """Build a graph from world coordinates, on the grid in `metadata` or else on a bare grid.

    A bare grid belongs to no image. Its spacing is 1, in the file's unit, or in metres on a map.

    Args:
        points: (N, 2 or 3) world coordinates.
        edges: (E, 2) indices into `points`.
        metadata: The file's metadata, if graphdet wrote the file.
        unit: The unit that a file without `metadata` declares.
        crs: The CRS of `points`, which may differ from that in `metadata`.
        space: "LPS" or "RAS", if a file without `metadata` declares one.
    """
    world = pad_to_3d(points)
    if not np.isfinite(world).all():
        index = np.argwhere(~np.isfinite(world))[0, 0]
        raise InputError(f"point {index + 1} lacks a finite coordinate: {world[index].tolist()}; fill it in.")
    axis_count = 3 if world[:, 2].any() and not crs else 2
    if metadata is not None:
        grid, axis_count = metadata.grid, metadata.spatial_dims
        if crs and grid.crs:
            world = reproject_points(world, crs, grid.crs)
    elif not len(world) or unit == PIXELS:
        grid = Grid()
    elif crs:
        grid = _make_ground_grid(world, normalize_crs(crs))
    else:
        grid = Grid(
            spacing=(1.0,) * axis_count, affine=Grid().get_affine(axis_count), unit=parse_unit(unit), space=space
        )
    graph = Graph(grid._replace(shape=(1,) * axis_count).to_index(world), np.asarray(edges), **grid._asdict())
    if metadata is None:
        return graph
    return graph.replace(field_of_view=metadata.field_of_view, provenance=metadata.provenance)


def _make_ground_grid(points: np.ndarray, crs: str) -> Grid:
    """Return a grid around `points` whose pixels measure one metre by one metre on the ground."""
    check_latitudes(points, crs)
    low = points[:, :2].min(0)
    high = points[:, :2].max(0)
    units_per_metre = np.linalg.inv(compute_metres_per_unit(crs, *(low + high) / 2))
    affine = np.eye(3)
    affine[:2, :2] = units_per_metre @ [[0, 1], [-1, 0]]  # rows run south, and columns east
    affine[:2, 2] = low[0], high[1]
    return Grid(spacing=(1.0, 1.0), affine=affine, crs=crs, unit="m")


def is_bare(grid: Grid) -> bool:
    """Return whether `grid` is one that `from_world` makes when there is no image."""
    return grid.shape is None and grid.affine is not None and set(grid.spacing or ()) == {1}


def is_pixel_unit(text: str | None) -> bool:
    """Return whether `text` is a name for pixels or voxels."""
    return (text or "").strip().lower() in _PIXEL_UNITS


def reinterpret_as_voxels(graph: Graph, grid: Grid) -> Graph:
    """Treat the (x, y, z) of a graph on a bare grid as voxel indices of an image, and its radii as voxel widths.

    Returns:
        The graph in the array indices of `grid`, without a spacing.
    """
    nodes = Grid(shape=grid.shape).to_index(to_world_points(graph))
    # x is the first array axis of a NIfTI volume, and the last of other images.
    is_x_first = grid.crs is None and abs(grid.get_affine(nodes.shape[1])[0, :-1]).argmax() == 0
    if grid.spacing is not None:
        graph = graph.with_lengths_scaled(grid.spacing[0 if is_x_first else -1] / compute_pixel_size(grid.spacing))
    return graph.replace(nodes=nodes[:, ::-1] if is_x_first else nodes, **Grid()._asdict())


def is_in_lon_lat_range(points: np.ndarray) -> bool:
    """Return whether all (N, 2 or 3) points are valid longitudes and latitudes."""
    return bool((abs(points[:, :2]) <= [180, 90]).all())


def is_probably_lon_lat(points: np.ndarray) -> bool:
    """Return whether points are valid longitudes and latitudes, and too close together to be pixels."""
    return (
        len(points) > 1 and is_in_lon_lat_range(points) and np.ptp(points[:, :2], axis=0).max() < _MAX_NETWORK_DEGREES
    )


def resolve_node_ids(ids: Sequence[Hashable], references: Sequence[Hashable], referrer: str = "an edge") -> np.ndarray:
    """Convert references to node ids into node indices.

    Args:
        ids: The id of each node.
        references: The ids to look up.
        referrer: What holds the references, for error messages.
    """
    indices = {node_id: index for index, node_id in enumerate(ids)}
    if len(indices) < len(ids):
        duplicate = next(node_id for index, node_id in enumerate(ids) if indices[node_id] != index)
        raise InputError(f"two nodes have the id {_format_id(duplicate)}; give each node a unique id.")
    try:
        return np.array([indices[node_id] for node_id in references], int)
    except KeyError as error:
        missing = _format_id(error.args[0])
        raise InputError(f"{referrer} names node {missing}, which does not exist; correct or remove it.") from None


def _format_id(node_id: Hashable) -> str:
    return f"{node_id:.15g}" if isinstance(node_id, float) else repr(node_id)


def find_unique_rows(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Deduplicate (P, D) points, in the order of their first occurrence.

    Returns:
        The index of each unique point's first occurrence, and (P,) each point's index among the unique points.
    """
    order = np.lexsort(points.T)  # stable, so each run of equal points begins with its first occurrence
    begins_run = np.ones(len(points), bool)
    begins_run[1:] = (points[order[1:]] != points[order[:-1]]).any(1)
    first = np.empty(len(points), int)
    first[order] = order[begins_run][np.cumsum(begins_run) - 1]
    is_first = first == np.arange(len(points))
    return np.flatnonzero(is_first), (np.cumsum(is_first) - 1)[first]


def split_polylines(offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split polylines that begin at `offsets` in one array of points. Returns (S, 2) point indices and (S,) lines."""
    line_indices, positions = expand_counts((np.diff(offsets) - 1).clip(0))
    return (offsets[line_indices] + positions)[:, None] + [0, 1], line_indices
