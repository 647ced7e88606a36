"""Selection of the output graph from a model's scored candidates."""

import heapq

import numpy as np
from scipy.spatial.distance import cdist

from graphdet.graph.graph import Graph
from graphdet.graph.ragged import renumber_labels
from graphdet.graph.simplify import merge_nodes

CONFIDENT_SCORE = 0.5  # a node or edge with a lower score is uncertain
_MAX_SPUR_LENGTH = 10.0  # pixels: a shorter uncertain terminal edge is the remainder of an alternative hypothesis
_DUPLICATE_DISTANCE = 5.0  # pixels: an uncertain node this near to one of higher score is a duplicate
# An edge is redundant if a path joins its ends that is no longer than its length times the factor, plus the margin.
_DETOUR_FACTOR = 2.0
_DETOUR_MARGIN = 12.0


def select_confident_edges(graph: Graph, threshold: float) -> Graph:
    """Select the edges whose score reaches `threshold` and that are not redundant.

    Where the position of a bend is ambiguous, a model spreads its score over several hypotheses for one vessel.
    A threshold alone keeps all of them or none; this function keeps the best.

    Args:
        graph: The candidates, in pixels. A graph without edge scores is returned unchanged.
        threshold: The minimum edge score.
    """
    if graph.edge_score is None:
        return graph
    best_first = np.argsort(-graph.edge_score, kind="stable")
    above_threshold = best_first[graph.edge_score[best_first] >= threshold]
    graph = _merge_duplicate_nodes(graph.select_edges(above_threshold).without_isolated_nodes())
    graph = graph.select_edges(~_find_redundant_edges(graph))
    return graph.select_edges(~_find_uncertain_spurs(graph)).without_isolated_nodes()


def _merge_duplicate_nodes(graph: Graph) -> Graph:
    """Merge each uncertain node into an adjacent node of higher score."""
    if graph.node_score is None or not len(graph.nodes):
        return graph
    target = np.arange(len(graph.nodes))  # the node that each one is merged into
    is_near = cdist(graph.nodes, graph.nodes) < _DUPLICATE_DISTANCE
    is_mergeable = graph.node_score < CONFIDENT_SCORE
    for node in np.argsort(-graph.node_score, kind="stable"):
        if target[node] == node:
            is_mergeable[node] = False
            target[is_near[node] & is_mergeable] = node
            is_mergeable &= ~is_near[node]
    return merge_nodes(graph.replace(nodes=graph.nodes[target]), renumber_labels(target))


def _find_redundant_edges(graph: Graph) -> np.ndarray:
    """Return an (E,) mask of the edges whose ends are joined by a short detour over earlier non-redundant edges."""
    is_redundant = np.ones(len(graph.edges), bool)
    neighbours: list[dict[int, float]] = [{} for _ in graph.nodes]
    for edge, ((first, second), length) in enumerate(zip(graph.edges.tolist(), graph.lengths.tolist())):
        if not _has_path(neighbours, first, second, _DETOUR_FACTOR * length + _DETOUR_MARGIN):
            neighbours[first][second] = neighbours[second][first] = length
            is_redundant[edge] = False
    return is_redundant


def _find_uncertain_spurs(graph: Graph) -> np.ndarray:
    """Return an (E,) mask of the short, uncertain edges that form a whole terminal branch."""
    assert graph.edge_score is not None
    degrees = graph.degrees[graph.edges]
    is_terminal_branch = (degrees == 1).any(1) & (degrees != 2).all(1)
    return is_terminal_branch & (graph.edge_score < CONFIDENT_SCORE) & (graph.lengths < _MAX_SPUR_LENGTH)


def _has_path(neighbours: list[dict[int, float]], source: int, target: int, max_length: float) -> bool:
    """Return whether Dijkstra's algorithm finds a path of at most `max_length` from `source` to `target`."""
    queue = [(0.0, source)]
    visited = set()
    while queue:
        distance, node = heapq.heappop(queue)
        if node == target:
            return True
        if node not in visited:
            visited.add(node)
            for neighbour, length in neighbours[node].items():
                if distance + length <= max_length:
                    heapq.heappush(queue, (distance + length, neighbour))
    return False
