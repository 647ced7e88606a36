"""Shortest paths on densely resampled graphs, which APLS and the route score compare."""

import numpy as np
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from graphdet.graph.ragged import choose_even_indices
from graphdet.metrics.arc_length import DECIMALS, EPSILON, ArcLengthGraph

NO_MATCH = -1
_MATCH_CANDIDATE_COUNT = 10
_SEARCH_BUDGET = 1 << 24  # nodes visited by all searches on one graph; above it, routes start from a subset
_MIN_SEARCH_COUNT = 32
_SEARCHES_PER_BATCH = 64  # bounds their memory


class ResampledGraph:
    """A graph with evenly spaced nodes: first the samples along its branches, and then its vertices.

    Args:
        curves: The graph to resample.
        unit_length: The length, in the unit of `curves`, that is 1 in all coordinates and lengths of this class.
        node_spacing: The approximate distance between adjacent nodes.

    Attributes:
        samples: The nodes along the branches.
        points: (N, D) the positions of all nodes.
    """

    def __init__(self, curves: ArcLengthGraph, unit_length: float, node_spacing: float) -> None:
        self.curves = curves
        self.unit_length = unit_length
        self.samples, _ = curves.sample_segments(node_spacing * unit_length)
        self.points = np.concatenate([curves.compute_positions(self.samples), curves.vertices]) / unit_length

    def find_nearest_nodes(self, source: ResampledGraph, nodes: np.ndarray, max_distance: float) -> np.ndarray:
        """Return (K, 10) nodes within `max_distance` of K `nodes` of `source`, nearest first, or `NO_MATCH`."""
        tree = KDTree(self.points, balanced_tree=False)
        distances, nearest = tree.query(source.points[nodes], _MATCH_CANDIDATE_COUNT, distance_upper_bound=max_distance)
        # Among coincident nodes, as at an overpass, the closest index comes first, so that a copy matches itself.
        order = np.lexsort([abs(nearest - nodes[:, None]), distances.round(DECIMALS)])
        return np.take_along_axis(np.where(np.isfinite(distances), nearest, NO_MATCH), order, axis=1)

    def compute_route_lengths(self, nodes: np.ndarray, sources: np.ndarray, max_length: float = np.inf) -> np.ndarray:
        """Return the (S, K) shortest path lengths from `nodes[sources]` to K `nodes`; infinite above `max_length`."""
        # The search is faster on a graph of only these nodes and the vertices.
        sample_count = len(self.samples.branch)
        is_sample = nodes < sample_count
        kept_samples = np.unique(nodes[is_sample])
        adjacency = self.curves.build_adjacency(self.samples.select_points(kept_samples))
        indices = np.where(is_sample, np.searchsorted(kept_samples, nodes), nodes - sample_count + len(kept_samples))

        limit = max_length * self.unit_length
        batches = np.array_split(indices[sources], len(sources) // _SEARCHES_PER_BATCH + 1)
        lengths = [csgraph.dijkstra(adjacency, indices=batch, limit=limit)[:, indices] for batch in batches]
        return np.concatenate(lengths) / self.unit_length


def choose_route_sources(source: ResampledGraph, target: ResampledGraph, node_count: int) -> np.ndarray:
    """Return evenly spaced indices below `node_count`, as many as the search budget allows on these two graphs."""
    graph_size = max(len(source.curves.vertices), len(target.curves.vertices)) + node_count
    return choose_even_indices(node_count, max(_SEARCH_BUDGET // graph_size, _MIN_SEARCH_COUNT))


def compare_route_lengths(source: np.ndarray, target: np.ndarray, min_length: float) -> np.ndarray:
    """Return 1 minus the relative difference, clipped at 0, for each finite `source` length above `min_length`."""
    exists = np.isfinite(source) & (source > EPSILON)
    is_compared = exists & (source > min_length + EPSILON)
    if not is_compared.any():  # a very small graph is scored on the routes that it has
        is_compared = exists
    return (1 - abs(1 - target[is_compared] / source[is_compared])).clip(0)
