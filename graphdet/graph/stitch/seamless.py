"""Stitching of overlapping windows without artifacts at the seams.

1. Duplicate nodes in the overlaps are merged, so that each node lies on exactly one side of a seam.
2. Each window's edges are clipped to its core.
3. Edges that were cut at a seam are joined to their other halves. An unmatched half is extended to a nearby node.
4. The nodes at the cuts are removed.
"""

from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree

from graphdet.graph.combining import average_duplicates
from graphdet.graph.confident import CONFIDENT_SCORE
from graphdet.graph.crop import intersect_edges_with_box, trim_edges
from graphdet.graph.graph import Graph
from graphdet.graph.ragged import compute_group_means, renumber_labels
from graphdet.graph.simplify import merge_nodes, simplify_at_tolerances
from graphdet.graph.stitch.window_graphs import WindowGraphs, find_cross_window_pairs, group_duplicate_nodes
from graphdet.graph.topology import label_components
from graphdet.graph.windows import Tiling
from graphdet.utils.jit import LazyJitFunction

_BORDER_MARGIN = 1.5  # pixels: a node this near to its window's border marks where an edge exits the window
_BEND_TOLERANCE = 3.0  # pixels: a cut that deviates more from the straight line is kept as a bend
_MAX_CUT_DISTANCE = 1.5  # tolerances between the two halves of an edge, which may cross the seam obliquely
_MAX_DESTINATION_DISTANCE = 2.0  # tolerances from an unmatched cut, or its edge's end, to the node it is extended to
_MIN_MARGIN = 1e-3  # pixels, so that a node exactly on its window's border has a positive weight
_EPSILON = 1e-6  # pixels


class _SeamCuts(NamedTuple):
    """The points at which edges were cut at seams. All fields but `window` are indices into the clipped graph."""

    node: np.ndarray
    edge: np.ndarray
    inner_end: np.ndarray  # the other end of the clipped edge
    outer_end: np.ndarray  # the end of the original edge beyond the cut
    window: np.ndarray

    def select_cuts(self, indices: np.ndarray) -> _SeamCuts:
        return _SeamCuts(*(field[indices] for field in self))


def stitch_seamlessly(window_graphs: WindowGraphs, tiling: Tiling, tolerance: float = 4.0) -> Graph:
    """Stitch the graphs of overlapping windows into one graph.

    Args:
        window_graphs: The windows' graphs, in the image's coordinates.
        tiling: The positions of the windows.
        tolerance: The maximum distance in pixels between two windows' predictions of the same node.
    """
    if not len(window_graphs.graph.edges):
        return window_graphs.graph.without_isolated_nodes()
    graph, is_interior = _merge_duplicate_nodes(window_graphs, tiling, tolerance)
    clipped, cuts = _clip_to_cores(graph, window_graphs.window[window_graphs.graph.edges[:, 0]], tiling)

    candidates = find_cross_window_pairs(clipped.nodes[cuts.node], cuts.window, _MAX_CUT_DISTANCE * tolerance)
    matches = candidates[_MATCH_PAIRS.select_implementation(len(candidates))(candidates, len(cuts.node))]
    first, second = cuts.node[matches.T]
    nodes = clipped.nodes.copy()
    nodes[first] = (nodes[first] + nodes[second]) / 2
    target = np.arange(len(nodes))  # the node that each one is merged into
    target[second] = first

    unmatched = cuts.select_cuts(np.delete(np.arange(len(cuts.node)), matches.ravel()))
    destination = _find_destinations(clipped, unmatched, is_interior, _MAX_DESTINATION_DISTANCE * tolerance)
    is_extended = (destination >= 0) & ~_find_false_shortcuts(clipped, unmatched, target, destination)
    target[unmatched.node[is_extended]] = destination[is_extended]
    is_kept = np.ones(len(clipped.edges), bool)
    is_kept[unmatched.edge[~is_extended]] = False

    group = renumber_labels(target)
    joined = merge_nodes(clipped.replace(nodes=nodes[target]).select_edges(is_kept), group)
    is_pinned = np.ones(len(joined.nodes), bool)
    is_pinned[group[np.intersect1d(cuts.node, target[cuts.node])]] = False
    return simplify_at_tolerances(joined, [_BEND_TOLERANCE], is_pinned)[0].without_isolated_nodes()


def _merge_duplicate_nodes(window_graphs: WindowGraphs, tiling: Tiling, tolerance: float) -> tuple[Graph, np.ndarray]:
    """Return the graph with duplicate nodes merged, and a mask of its nodes that are in the interior of some window."""
    graph, window = window_graphs
    margins = _compute_margins(window_graphs, tiling)
    is_interior = margins > _BORDER_MARGIN
    candidates = np.flatnonzero(is_interior & _find_points_in_overlaps(graph.nodes, tiling, tolerance))
    pairs = candidates[find_cross_window_pairs(graph.nodes[candidates], window[candidates], tolerance)]
    group = group_duplicate_nodes(pairs, window)
    # The margin is the weight, because a window with more context around a node predicts it more accurately.
    merged = graph.with_values(
        average_duplicates(graph, graph.node_values, group, margins),
        nodes=compute_group_means(group, graph.nodes, margins),
        edges=group[graph.edges],
    )
    return merged, np.bincount(group, is_interior) > 0


def _find_points_in_overlaps(points: np.ndarray, tiling: Tiling, max_distance: float) -> np.ndarray:
    """Return an (N,) mask of the `points` that are within `max_distance` of more than one window."""
    is_in_overlap = np.zeros(len(points), bool)
    for coordinates, starts, size in zip(points.T, tiling.starts, tiling.size):
        started_count = np.searchsorted(np.subtract(starts, 0.5 + max_distance), coordinates, "right")
        ended_count = np.searchsorted(np.add(starts, size - 0.5 + max_distance), coordinates)
        is_in_overlap |= started_count - ended_count > 1
    return is_in_overlap


def _compute_margins(window_graphs: WindowGraphs, tiling: Tiling) -> np.ndarray:
    """Return the (N,) distances from each node to the nearest face of its window that is not an image border."""
    margins = np.full(len(window_graphs.window), float(max(tiling.size)))
    starts = tiling.get_starts(window_graphs.window)
    for coordinates, start, size, length in zip(window_graphs.graph.nodes.T, starts.T, tiling.size, tiling.shape):
        np.minimum(margins, coordinates - start + 0.5, out=margins, where=start > 0)
        np.minimum(margins, start + size - 0.5 - coordinates, out=margins, where=start + size < length)
    return margins.clip(_MIN_MARGIN)


def _clip_to_cores(graph: Graph, window: np.ndarray, tiling: Tiling) -> tuple[Graph, _SeamCuts]:
    """Clip each edge to the core of its `window`. The result has all nodes of `graph`, and one more for each cut."""
    is_inside, intervals = intersect_edges_with_box(graph, *tiling.get_cores(window))
    original = graph.select_edges(is_inside)
    clipped = trim_edges(original, intervals[is_inside])
    edge, end = np.nonzero(clipped.edges != original.edges)
    cuts = _SeamCuts(
        node=clipped.edges[edge, end],
        edge=edge,
        inner_end=clipped.edges[edge, 1 - end],
        outer_end=original.edges[edge, end],
        window=window[is_inside][edge],
    )
    # A cut at the border of the image is an ordinary node.
    points = clipped.nodes[cuts.node]
    is_at_seam = (points > -0.5 + _EPSILON) & (points < np.subtract(tiling.shape, 0.5 + _EPSILON))
    return clipped, cuts.select_cuts(is_at_seam.all(1))


def _match_pairs(pairs: np.ndarray, item_count: int) -> np.ndarray:
    """Return a (P,) mask of a greedy matching: `pairs` are selected in order if both their items are unmatched."""
    is_unmatched = np.ones(item_count, np.bool_)
    is_selected = np.zeros(len(pairs), np.bool_)
    for pair in range(len(pairs)):
        first, second = pairs[pair, 0], pairs[pair, 1]
        if is_unmatched[first] and is_unmatched[second]:
            is_selected[pair] = True
            is_unmatched[first] = is_unmatched[second] = False
    return is_selected


_MATCH_PAIRS = LazyJitFunction(_match_pairs, break_even_count=500_000)


def _find_destinations(
    clipped: Graph, unmatched: _SeamCuts, is_interior: np.ndarray, max_distance: float
) -> np.ndarray:
    """Return the node to which each unmatched cut is extended, or -1 if its edge is to be removed.

    In order of preference, it is the edge's original end if that has another edge, a node near the cut, a node near
    the original end, and the original end itself unless that is on a window's border.
    """
    degrees = clipped.degrees
    linked = np.flatnonzero(degrees[: len(is_interior)] > 0)
    destination = np.where(is_interior[unmatched.outer_end], unmatched.outer_end, -1)
    if len(linked) > 1 and len(destination):
        tree = KDTree(clipped.nodes[linked], balanced_tree=False)
        rows = np.arange(len(destination))
        for query_nodes in (unmatched.outer_end, unmatched.node):
            distances, nearest = tree.query(clipped.nodes[query_nodes], 2)
            rank = (linked[nearest[:, 0]] == unmatched.inner_end).astype(int)  # skips the edge's own inner end
            destination = np.where(distances[rows, rank] <= max_distance, linked[nearest[rows, rank]], destination)
    return np.where(degrees[unmatched.outer_end] > 0, unmatched.outer_end, destination)


def _find_false_shortcuts(
    clipped: Graph, unmatched: _SeamCuts, target: np.ndarray, destination: np.ndarray
) -> np.ndarray:
    """Return a mask of the unmatched cuts whose edges have low scores and join nodes that are already connected.

    An edge whose removal would create an endpoint is excluded.
    """
    is_redundant = np.zeros(len(destination), bool)
    if clipped.edge_score is None or not len(destination):
        return is_redundant
    resolved_edges = target[np.delete(clipped.edges, unmatched.edge, 0)]
    ends = np.stack([target[unmatched.inner_end], destination], 1)
    extends_endpoint = (np.bincount(resolved_edges.ravel(), minlength=len(target))[ends] == 1).any(1)
    scores = np.where(extends_endpoint, 1, clipped.edge_score[unmatched.edge])

    components = label_components(len(target), resolved_edges)[ends]
    connected = DisjointSet(components.ravel().tolist())
    for cut in np.argsort(-scores, kind="stable"):
        is_redundant[cut] = destination[cut] >= 0 and not connected.merge(*components[cut].tolist())
    return is_redundant & (scores < CONFIDENT_SCORE)
