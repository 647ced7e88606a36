"""How a graph covers its image: fractal dimension, distance from tissue to vessels, and endpoints at the border."""

import numpy as np
import scipy

from graphdet.graph.graph import Graph
from graphdet.graph.ragged import expand_counts
from graphdet.graph.vectors import compute_dot_products, compute_norms, divide_or_default

# A box at level k has 1 / 2**k of the graph's largest extent.
_COARSEST_LEVEL = 2
_FINEST_LEVEL = 8
_MIN_LEVEL_COUNT = 3
_SAMPLES_PER_BOX = 4

_RADIUS_BIN_COUNT = 4
_NEIGHBOUR_COUNT = 4
_SUBSEGMENTS_PER_BIN = 20_000  # the search finds midpoints, so long edges are subdivided to about this number

_BORDER_TOLERANCE_PIXELS = 1.5


def compute_fractal_dimension(segments: np.ndarray, min_box_size: float = 0.0) -> float:
    """Compute the box-counting dimension: the slope of log(number of occupied boxes) over log(1 / box size).

    Args:
        segments: (E, 2, D) physical positions of the ends of each edge.
        min_box_size: Only boxes larger than this are counted.

    Returns:
        1 for a line, and up to D for a space-filling graph; NaN if fewer than three box sizes are usable.
    """
    if not len(segments):
        return np.nan
    origin = segments.min((0, 1))
    extent = (segments.max((0, 1)) - origin).max()
    levels = [level for level in range(_COARSEST_LEVEL, _FINEST_LEVEL + 1) if extent / 2**level > min_box_size]
    if len(levels) < _MIN_LEVEL_COUNT:
        return np.nan
    boxes_per_axis = 2 ** levels[-1]
    points, _ = _sample_midpoints(segments, extent / boxes_per_axis / _SAMPLES_PER_BOX)
    boxes = ((points - origin) * (boxes_per_axis / extent)).astype(int).clip(0, boxes_per_axis - 1).T
    shape = (boxes_per_axis,) * len(boxes)
    box_counts = []
    for _ in levels:
        keys = np.sort(np.ravel_multi_index(tuple(boxes), shape))
        keys = keys[np.diff(keys, prepend=-1) > 0]
        box_counts.append(len(keys))
        boxes = np.array(np.unravel_index(keys, shape)) // 2
    return float(np.polyfit(levels[::-1], np.log2(box_counts), 1)[0])


def compute_wall_distances(graph: Graph, points: np.ndarray) -> np.ndarray:
    """Compute the distance from points to the nearest vessel wall, or to the centreline if `graph` has no radii.

    Args:
        graph: The vessels.
        points: (K, D) array indices.

    Returns:
        (K,) distances in the unit of the graph; negative inside a vessel, and infinite if there is no edge.
    """
    points = graph.grid.to_physical(points)
    segments = graph.grid.to_physical(graph.nodes)[graph.edges]
    radii = np.zeros(len(segments)) if graph.radius is None else graph.radius
    # The nearest centreline has the nearest wall only among similar radii, so each bin of radii is searched alone.
    log_ratios = np.log2(divide_or_default(np.full(len(radii), radii.max(initial=0)), radii, default=np.inf))
    radius_bin = log_ratios.clip(0, _RADIUS_BIN_COUNT - 1).astype(int)
    distances = np.full(len(points), np.inf)
    for bin_index in np.flatnonzero(np.bincount(radius_bin)):
        members = np.flatnonzero(radius_bin == bin_index)
        nearest = members[_find_nearest_segments(segments[members], points, np.median(radii[members]))]
        wall_distances = _compute_segment_distances(points[:, None], segments[nearest]) - radii[nearest]
        distances = np.minimum(distances, wall_distances.min(1))
    return distances


def find_border_endpoints(graph: Graph) -> np.ndarray:
    """Find the endpoints at which a vessel leaves the image or its field of view.

    These are the endpoints within their radius plus 1.5 pixels of the border, along any axis. The mask of the field of
    view is coarse, so one of its cells is added to that distance.

    Returns:
        (N,) mask, which is all False if the shape of the image is unknown.
    """
    is_border_endpoint = np.zeros(len(graph.nodes), bool)
    if graph.shape is None:
        return is_border_endpoint
    edge, end = np.nonzero(graph.degrees[graph.edges] == 1)
    endpoints = graph.edges[edge, end]
    points = graph.nodes[endpoints]
    radii = np.zeros(len(edge)) if graph.radius is None else np.nan_to_num(graph.radius[edge])
    margins = radii[:, None] / (graph.spacing or np.ones(graph.spatial_dims)) + _BORDER_TOLERANCE_PIXELS
    is_near = ((points - margins <= -0.5) | (points + margins >= np.subtract(graph.shape, 0.5))).any(1)
    if graph.field_of_view is not None:
        margins += np.divide(graph.shape, graph.field_of_view.shape)
        for direction in np.concatenate([np.eye(graph.spatial_dims), -np.eye(graph.spatial_dims)]):
            is_near |= ~is_in_field_of_view(graph, points + direction * margins)
    is_border_endpoint[endpoints[is_near]] = True
    return is_border_endpoint


def is_in_field_of_view(graph: Graph, points: np.ndarray) -> np.ndarray:
    """Return the (K,) value of `graph.field_of_view` nearest to each of (K, D) array indices; True without one."""
    if graph.field_of_view is None:
        return np.ones(len(points), bool)
    cells = ((points + 0.5) / graph.shape * graph.field_of_view.shape).astype(int)
    return graph.field_of_view[tuple(cells.clip(0, np.subtract(graph.field_of_view.shape, 1)).T)]


def sample_quasirandom_points(shape: tuple[int, ...], count: int) -> np.ndarray:
    """Return (count, D) array indices of a low-discrepancy sequence, any prefix of which covers the image evenly.

    Its increments are irrational, so unlike a grid it does not alias with a regular network.
    """
    increments = np.sqrt([2, 3, 7])[: len(shape)]
    return (0.5 + np.arange(count)[:, None] * increments) % 1 * shape - 0.5


def _find_nearest_segments(segments: np.ndarray, points: np.ndarray, radius: float) -> np.ndarray:
    """Return the (K, _NEIGHBOUR_COUNT) indices of the segments nearest to each point."""
    total_length = compute_norms(segments[:, 1] - segments[:, 0]).sum()
    max_length = max(2 * radius, total_length / max(_SUBSEGMENTS_PER_BIN, len(segments))) or 1.0
    midpoints, segment = _sample_midpoints(segments, max_length)
    tree = scipy.spatial.KDTree(midpoints, leafsize=32, balanced_tree=False)
    ranks = list(range(1, min(_NEIGHBOUR_COUNT, len(midpoints)) + 1))
    return segment[tree.query(points, ranks)[1]]


def _sample_midpoints(segments: np.ndarray, max_length: float) -> tuple[np.ndarray, np.ndarray]:
    """Divide segments into equal parts of at most `max_length`. Returns each part's midpoint and segment index."""
    offsets = segments[:, 1] - segments[:, 0]
    counts = np.ceil(compute_norms(offsets) / max_length).clip(1).astype(int)
    segment, part_index = expand_counts(counts)
    midpoints = offsets.take(segment, 0)
    midpoints *= ((part_index + 0.5) / counts[segment])[:, None]
    midpoints += segments[:, 0].take(segment, 0)
    return midpoints, segment


def _compute_segment_distances(points: np.ndarray, segments: np.ndarray) -> np.ndarray:
    direction = segments[..., 1, :] - segments[..., 0, :]
    offset = points - segments[..., 0, :]
    squared_length = compute_dot_products(direction, direction)
    fraction = divide_or_default(compute_dot_products(offset, direction), squared_length, default=0).clip(0, 1)
    return compute_norms(offset - fraction[..., None] * direction)
