"""Candidate connections across the gaps of a skeleton."""

import numpy as np
from scipy.spatial import KDTree

from graphdet.graph.graph import Graph
from graphdet.graph.topology import find_endpoints
from graphdet.graph.vectors import compute_dot_products

_MIN_COSINE = 0.7  # between an endpoint's direction and its bridge
_BASE_COST = 2.0  # pixels, so that the direction still matters for a very short bridge
_TURN_WEIGHT = 4.0
_ENDPOINT_DISCOUNT = 0.5
_JUNCTION_DISCOUNT = 0.8


def propose_bridges(graph: Graph, max_length: float) -> np.ndarray:
    """Propose at most one bridge from each endpoint to a node in front of it.

    The cost grows with the distance and the angle. An endpoint or a junction is preferred to the middle of a branch.

    Args:
        graph: A skeleton with one node per pixel.
        max_length: The maximum length of a bridge, in pixels.

    Returns:
        (K, 2) node indices: the endpoint and the target of each bridge.
    """
    endpoints, directions = find_endpoints(graph)
    directions = directions / np.linalg.norm(directions, axis=1, keepdims=True).clip(1e-9)
    node_tree = KDTree(graph.nodes, balanced_tree=False, compact_nodes=False)  # quick to build, for a single query
    pairs = KDTree(graph.nodes[endpoints]).sparse_distance_matrix(node_tree, max_length, output_type="ndarray")
    offsets = graph.nodes.take(pairs["j"], 0) - graph.nodes[endpoints].take(pairs["i"], 0)
    cosine = compute_dot_products(offsets, directions.take(pairs["i"], 0)) / pairs["v"].clip(1e-9)

    is_ahead = cosine > _MIN_COSINE
    source = endpoints[pairs["i"][is_ahead]]
    target = pairs["j"][is_ahead]
    degree = graph.degrees[target]
    discount = np.select([degree == 1, degree >= 3], [_ENDPOINT_DISCOUNT, _JUNCTION_DISCOUNT], 1.0)
    turn_penalty = 1 + _TURN_WEIGHT * (1 - cosine[is_ahead])
    cost = (pairs["v"][is_ahead] + _BASE_COST) * turn_penalty * discount

    cheapest_first = np.lexsort([target, source, cost])
    first_per_source = np.sort(np.unique(source[cheapest_first], return_index=True)[1])
    selected = np.stack([source, target], 1)[cheapest_first[first_per_source]]
    return _remove_redundant_bridges(selected, len(graph.nodes))


def _remove_redundant_bridges(sorted_bridges: np.ndarray, node_count: int) -> np.ndarray:
    """Remove each bridge whose endpoint is the target of a cheaper bridge, because the two would be parallel."""
    rank = np.arange(len(sorted_bridges))
    best_incoming_rank = np.full(node_count, len(sorted_bridges))
    np.minimum.at(best_incoming_rank, sorted_bridges[:, 1], rank)
    return sorted_bridges[rank < best_incoming_rank[sorted_bridges[:, 0]]]
