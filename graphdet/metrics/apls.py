"""Average path length similarity (APLS), by the protocol of the city-scale road benchmark, made deterministic.

Control points are chosen on one graph and snapped to the other. The route between each two of them is then compared
with the route between their matches. All lengths in this module are in the protocol's metres.
"""

from typing import NamedTuple

import numpy as np

from graphdet.graph.ragged import choose_even_indices
from graphdet.metrics.arc_length import EPSILON, ArcLengthGraph
from graphdet.metrics.routes import NO_MATCH, ResampledGraph, choose_route_sources, compare_route_lengths

MAX_CONTROL_POINTS = 5000
_NODE_SPACING = 2.0  # both graphs are resampled at this distance; a hop leads from one node to the next
_MIN_CONTROL_POINT_HOPS = 4  # control points are more hops apart than this
_MAX_SNAP_DISTANCE = 10.0


class _AplsProtocol(NamedTuple):
    """The parameters for one tile size.

    Attributes:
        margin: The minimum distance of a control point from the border.
        min_route_length: Shorter routes are not compared.
        min_branch_length: A longer branch gets control points along its length.
        control_spacing: The distance between those control points.
        blocked_hops: No other point may snap within this many hops of a match.
    """

    margin: float
    min_route_length: float
    min_branch_length: float
    control_spacing: float
    blocked_hops: int


# The benchmark's two presets, and the second without its margin, which does not fit in a patch.
_CITY = _AplsProtocol(margin=100, min_route_length=100, min_branch_length=74, control_spacing=50, blocked_hops=4)
_SMALL_TILE = _AplsProtocol(margin=30, min_route_length=30, min_branch_length=44, control_spacing=30, blocked_hops=3)
_PATCH = _SMALL_TILE._replace(margin=0)
# The preset depends on the smallest extent of the ground truth. These limits are below 1,024 and 256, and far from
# other common image sizes, because a graph seldom reaches all borders of its image.
_MIN_CITY_EXTENT = 900
_MIN_TILE_EXTENT = 225


class _HopGraph(ResampledGraph):
    """A resampled graph with adjacency lists, for the protocol's distances in hops."""

    def __init__(self, curves: ArcLengthGraph, metre: float) -> None:
        super().__init__(curves, metre, _NODE_SPACING)
        adjacency = curves.build_adjacency(self.samples)
        self._neighbour_starts = adjacency.indptr
        self._neighbours = adjacency.indices
        self.is_endpoint = np.diff(adjacency.indptr) == 1

    def find_neighbourhood(self, node: int, max_hops: int) -> set[int]:
        """Return `node` and all nodes within `max_hops` of it."""
        starts = self._neighbour_starts
        visited = {node}
        frontier = {node}
        for _ in range(max_hops):
            neighbours = (self._neighbours[starts[member] : starts[member + 1]].tolist() for member in frontier)
            frontier = set().union(*neighbours) - visited
            visited |= frontier
        return visited


def compute_apls(truth: ArcLengthGraph, prediction: ArcLengthGraph, metre: float = 1.0) -> tuple[float, float]:
    """Compute the two directions of APLS.

    Args:
        truth: The ground truth.
        prediction: The prediction.
        metre: The length, in the unit of the graphs, that counts as one metre.

    Returns:
        The similarity, from 0 to 1, over the routes of `truth`, and that over the routes of `prediction`.
    """
    if not truth.total_length or not prediction.total_length:
        return 0.0, 0.0
    true = _HopGraph(truth, metre)
    predicted = _HopGraph(prediction, metre)
    # Sizes are taken from the graphs alone, because many files do not state the shape of their image.
    protocol = _choose_protocol(np.ptp(true.points, axis=0))
    points = np.concatenate([true.points, predicted.points])
    bounds = np.array([points.min(0), points.max(0)])
    return _compute_similarity(true, predicted, protocol, bounds), _compute_similarity(
        predicted, true, protocol, bounds
    )


def _choose_protocol(extent: np.ndarray) -> _AplsProtocol:
    min_extent = extent.min() + EPSILON
    if min_extent >= _MIN_CITY_EXTENT:
        return _CITY
    return _SMALL_TILE if min_extent >= _MIN_TILE_EXTENT else _PATCH


def _compute_similarity(source: _HopGraph, target: _HopGraph, protocol: _AplsProtocol, bounds: np.ndarray) -> float:
    """Return the mean similarity of the route in `target`, over the ordered pairs of control points of `source`."""
    controls = _choose_control_points(source, protocol, bounds)
    matches = _snap_control_points(source, controls, target, protocol.blocked_hops)
    is_snapped = matches != NO_MATCH
    snapped_count = int(is_snapped.sum())
    if snapped_count < 2:
        return float(snapped_count == len(controls))

    starts = choose_route_sources(source, target, snapped_count)
    source_lengths = source.compute_route_lengths(controls[is_snapped], starts)
    target_lengths = target.compute_route_lengths(matches[is_snapped], starts)
    similarities = compare_route_lengths(source_lengths, target_lengths, protocol.min_route_length)

    # Each compared route also represents those that were not searched. A pair with an unsnapped point scores 0.
    weight = snapped_count / len(starts)
    unsnapped_pair_count = len(controls) * (len(controls) - 1) - snapped_count * (snapped_count - 1)
    pair_count = weight * len(similarities) + unsnapped_pair_count
    return float(weight * similarities.sum() / pair_count) if pair_count else 1.0


def _choose_control_points(graph: _HopGraph, protocol: _AplsProtocol, bounds: np.ndarray) -> np.ndarray:
    vertices = np.arange(len(graph.samples.branch), len(graph.points))
    nodes = np.concatenate([vertices, _sample_long_branches(graph, protocol)])

    border_distances = np.minimum(graph.points[nodes] - bounds[0], bounds[1] - graph.points[nodes]).min(1)
    is_interior = border_distances > protocol.margin + EPSILON
    if protocol.margin and is_interior.sum() > 1:
        nodes = nodes[is_interior]

    cells = np.floor((graph.points[nodes] - graph.points.min(0)) / _NODE_SPACING + EPSILON)
    _, first_in_cell = np.unique(cells, axis=0, return_index=True)
    nodes = nodes[np.sort(first_in_cell)]
    return _suppress_adjacent_nodes(graph, nodes[choose_even_indices(len(nodes), MAX_CONTROL_POINTS)])


def _sample_long_branches(graph: _HopGraph, protocol: _AplsProtocol) -> np.ndarray:
    lengths = graph.curves.lengths / graph.unit_length
    counts = np.where(lengths > protocol.min_branch_length, (lengths + EPSILON) // protocol.control_spacing, 0)
    is_ring = graph.curves.ends[:, 0] == graph.curves.ends[:, 1]  # a ring has one vertex, and a route needs two points
    return graph.samples.choose_evenly(np.maximum(counts.astype(int), is_ring))


def _suppress_adjacent_nodes(graph: _HopGraph, nodes: np.ndarray) -> np.ndarray:
    """Remove each of `nodes` that is within `_MIN_CONTROL_POINT_HOPS` of an earlier one, unless it is an endpoint."""
    kept = []
    suppressed: set[int] = set()
    for node in nodes.tolist():
        if node not in suppressed or graph.is_endpoint[node]:
            kept.append(node)
            suppressed |= graph.find_neighbourhood(node, _MIN_CONTROL_POINT_HOPS)
    return np.array(kept)


def _snap_control_points(source: _HopGraph, controls: np.ndarray, target: _HopGraph, blocked_hops: int) -> np.ndarray:
    """Return the nearest unblocked node of `target` for each control point, or `NO_MATCH`."""
    candidates = target.find_nearest_nodes(source, controls, _MAX_SNAP_DISTANCE)
    matches = np.full(len(controls), NO_MATCH)
    blocked: set[int] = set()
    for index, (nodes, is_endpoint) in enumerate(zip(candidates.tolist(), source.is_endpoint[controls])):
        for node in nodes:
            # An endpoint may snap to a blocked node; otherwise a copy would not score 1.
            if node != NO_MATCH and (is_endpoint or node not in blocked):
                matches[index] = node
                blocked |= target.find_neighbourhood(node, blocked_hops)
                break
    return matches
