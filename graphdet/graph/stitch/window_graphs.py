"""Several graphs of one image, and the matching of their nodes."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial import KDTree

from graphdet.graph.combining import average_duplicates
from graphdet.graph.graph import Graph
from graphdet.graph.ragged import compute_group_means, renumber_labels
from graphdet.graph.topology import encode_pairs
from graphdet.utils.jit import LazyJitFunction

_MIN_SCORE = 1e-9  # so that a group whose scores are all 0 still has a mean


class WindowGraphs(NamedTuple):
    """The graphs of several windows, concatenated in the image's coordinates.

    Attributes:
        graph: The disjoint union of the graphs.
        window: (N,) the window index of each node.
    """

    graph: Graph
    window: np.ndarray

    @classmethod
    def from_graphs(cls, graphs: Sequence[Graph], windows: np.ndarray, starts: np.ndarray) -> Self:
        """Translate the graphs of windows into the image's coordinates, and concatenate them.

        Args:
            graphs: W graphs, each in its own window's coordinates.
            windows: (W,) the index of each window.
            starts: (W, D) the first pixel of each window.
        """
        counts = [len(graph.nodes) for graph in graphs]
        joined = Graph.concatenate(graphs)
        return cls(joined.replace(nodes=joined.nodes + starts.repeat(counts, 0), shape=None), windows.repeat(counts))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Concatenate the graphs of several sets of windows."""
        return cls(Graph.concatenate([part.graph for part in parts]), np.concatenate([part.window for part in parts]))


def find_cross_window_pairs(points: np.ndarray, window: np.ndarray, max_distance: float) -> np.ndarray:
    """Return the (P, 2) pairs of `points` from different windows that are within `max_distance`, nearest first."""
    pairs = KDTree(points, balanced_tree=False, compact_nodes=False).query_pairs(max_distance, output_type="ndarray")
    pairs = pairs[window[pairs[:, 0]] != window[pairs[:, 1]]]
    pairs = pairs[np.argsort(pairs[:, 1] * len(points) + pairs[:, 0])]  # so that ties do not depend on the tree
    distances = np.linalg.norm(points[pairs[:, 0]] - points[pairs[:, 1]], axis=1)
    return pairs[np.argsort(distances, kind="stable")]


def group_duplicate_nodes(pairs: np.ndarray, window: np.ndarray) -> np.ndarray:
    """Group nodes by merging `pairs` greedily, such that no group has two nodes of one window.

    Args:
        pairs: (P, 2) nodes that may be duplicates, most likely first.
        window: (N,) the window index of each node.

    Returns:
        (N,) the group of each node, numbered from 0.
    """
    find_roots = _FIND_ROOTS.select_implementation(len(pairs))
    return renumber_labels(find_roots(np.array(pairs, np.int64, order="C"), np.array(window, np.int64)))


def _find_roots(pairs: np.ndarray, window: np.ndarray) -> np.ndarray:
    """Return the (N,) node that represents each node's group."""
    root = np.arange(len(window))
    next_member = np.full(len(window), -1)  # each group is a linked list that begins with its root
    for pair in range(len(pairs)):
        first_root, second_root = root[pairs[pair, 0]], root[pairs[pair, 1]]
        if _has_common_window(first_root, second_root, next_member, window):
            continue
        last = second_root
        root[last] = first_root
        while next_member[last] >= 0:
            last = next_member[last]
            root[last] = first_root
        next_member[last] = next_member[first_root]
        next_member[first_root] = second_root
    return root


def _has_common_window(first: int, second_root: int, next_member: np.ndarray, window: np.ndarray) -> bool:
    while first >= 0:
        second = second_root
        while second >= 0:
            if window[first] == window[second]:
                return True
            second = next_member[second]
        first = next_member[first]
    return False


_FIND_ROOTS = LazyJitFunction(_find_roots, break_even_count=150_000, callees=[_has_common_window])


def average_graphs(graphs: Sequence[Graph], max_distance: float = 4.0) -> Graph:
    """Average scored graphs of the same patch. A node or edge that a graph lacks counts with a score of 0 in it.

    Args:
        graphs: The graphs, such as the predictions of test-time augmentation.
        max_distance: The maximum distance in pixels between two predictions of the same node.
    """
    graph = Graph.concatenate(graphs)
    if not len(graph.nodes):
        return graph
    source = np.repeat(np.arange(len(graphs)), [len(part.nodes) for part in graphs])
    node_score = np.ones(len(source)) if graph.node_score is None else graph.node_score + _MIN_SCORE
    edge_score = np.ones(len(graph.edges)) if graph.edge_score is None else graph.edge_score + _MIN_SCORE

    # Confident nodes are matched first, so that a low-scoring duplicate nearby cannot take their match.
    pairs = find_cross_window_pairs(graph.nodes, source, max_distance)
    confidence = node_score[pairs].min(1).round(1)
    node_group = group_duplicate_nodes(pairs[np.argsort(-confidence, kind="stable")], source)
    edges = np.sort(node_group[graph.edges], 1)
    _, distinct, edge_group = np.unique(encode_pairs(edges, len(source)), return_index=True, return_inverse=True)

    node_values = average_duplicates(graph, graph.node_values, node_group, node_score)
    edge_values = average_duplicates(graph, graph.edge_values, edge_group, edge_score)
    node_values["node_score"] = np.bincount(node_group, node_score) / len(graphs)
    edge_values["edge_score"] = np.bincount(edge_group, edge_score) / len(graphs)
    nodes = compute_group_means(node_group, graph.nodes, node_score)
    return graph.with_values(node_values, edge_values, nodes=nodes, edges=edges[distinct])
