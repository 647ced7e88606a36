"""Removal of redundant nodes. The values of nodes and edges are combined according to their `Rule`."""

import heapq
import math
from collections.abc import Sequence

import numpy as np

from graphdet.graph.bends import compute_split_tolerances
from graphdet.graph.combining import (
    find_class_boundaries,
    find_informative_nodes,
    join_edge_values,
    merge_node_values,
)
from graphdet.graph.graph import Graph
from graphdet.graph.ragged import compute_group_means
from graphdet.graph.topology import encode_pairs, find_branches


def prune_straight_nodes(graph: Graph, min_angle: float = 160.0, among: np.ndarray | None = None) -> Graph:
    """Join the two edges of each node of degree 2 at which the graph is nearly straight.

    Nodes are removed one at a time, lowest index first. A node is kept where a class changes, and if its neighbours are
    already linked, which preserves rings.

    Args:
        graph: The graph to prune.
        min_angle: A node is removed if the angle between its edges exceeds this many degrees.
        among: An (N,) mask of the nodes that may be removed; by default, all.
    """
    is_removable = (graph.degrees == 2) & ~find_class_boundaries(graph) & ~find_informative_nodes(graph)
    if among is not None:
        is_removable &= among
    edges, joins = _join_straight_edges(graph, is_removable, math.cos(math.radians(min_angle)))
    if not joins:
        return graph

    final_edge = np.arange(len(edges))  # the edge that each one is joined into
    is_kept = np.ones(len(graph.nodes), bool)
    for node, kept_edge, removed_edge in reversed(joins):
        final_edge[removed_edge] = final_edge[kept_edge]
        is_kept[node] = False
    kept_edges, chain = np.unique(final_edge, return_inverse=True)
    joined = graph.with_values(edge_values=join_edge_values(graph, chain), edges=np.array(edges)[kept_edges])
    return joined.select_nodes(is_kept)


def _join_straight_edges(
    graph: Graph, is_removable: np.ndarray, max_cosine: float
) -> tuple[list[list[int]], list[tuple[int, int, int]]]:
    """Return the final ends of each edge, and the joins in order as (removed node, extended edge, removed edge)."""
    points = graph.nodes.tolist()
    edges = graph.edges.tolist()
    edge_to: list[dict[int, int]] = [{} for _ in points]
    for edge, (first, second) in enumerate(edges):
        edge_to[first][second] = edge_to[second][first] = edge

    joins = []
    queue = np.flatnonzero(is_removable).tolist()
    while queue:
        node = heapq.heappop(queue)
        if not is_removable[node] or len(edge_to[node]) != 2:
            continue
        (first, kept_edge), (second, removed_edge) = edge_to[node].items()
        if second in edge_to[first] or _compute_cosine(points[first], points[node], points[second]) >= max_cosine:
            continue
        del edge_to[first][node], edge_to[second][node]
        edge_to[node].clear()
        edge_to[first][second] = edge_to[second][first] = kept_edge
        edges[kept_edge] = [first, second]
        joins.append((node, kept_edge, removed_edge))
        heapq.heappush(queue, first)
        heapq.heappush(queue, second)
    return edges, joins


def _compute_cosine(first: list[float], vertex: list[float], second: list[float]) -> float:
    """Return the cosine of the angle at `vertex`, or -1 if `vertex` coincides with one of the other points."""
    length_product = math.dist(first, vertex) * math.dist(second, vertex)
    dot_product = sum((a - v) * (b - v) for a, v, b in zip(first, vertex, second))
    return dot_product / length_product if length_product else -1.0


def simplify_curves(
    graph: Graph, tolerance: float, pinned: np.ndarray | None = None, radius_tolerance: float | None = 0.1
) -> Graph:
    """Replace the edges of each branch by fewer edges that approximate its path and its radius.

    Loops are preserved: a ring keeps three nodes, and each parallel branch but the shortest keeps a bend. Nodes are
    also kept where a class changes. A new edge has the mean cross-section of the edges that it replaces, so a branch
    loses volume only in proportion to the length that it loses.

    Args:
        graph: The graph to simplify.
        tolerance: The maximum distance between a new edge and the original path, in the graph's unit.
        pinned: An (N,) mask of the nodes to keep.
        radius_tolerance: The maximum relative change of the radius at any point. A change of up to a quarter of
            `tolerance` is always allowed. None allows any change.
    """
    is_pinned = find_informative_nodes(graph)
    if pinned is not None:
        is_pinned |= pinned
    (simplified,) = simplify_at_tolerances(graph, [tolerance], is_pinned, radius_tolerance)
    return simplified.select_nodes((simplified.degrees > 0) | (graph.degrees == 0))


def simplify_at_tolerances(
    graph: Graph, tolerances: Sequence[float], pinned: np.ndarray | None = None, radius_tolerance: float | None = None
) -> list[Graph]:
    """Compute the edges of `simplify_curves` for several tolerances in one pass.

    Args:
        graph: The graph to simplify.
        tolerances: The `tolerance` of each result.
        pinned: An (N,) mask of the nodes at which edges must end.
        radius_tolerance: See `simplify_curves`. It is guaranteed only for the lowest of `tolerances`.

    Returns:
        One graph per tolerance, each with all nodes of `graph` at their original indices.
    """
    is_pinned = find_class_boundaries(graph)
    if pinned is not None:
        is_pinned |= pinned
    branches = find_branches(graph, is_pinned)
    lengths = graph.lengths
    split_tolerances = compute_split_tolerances(graph, branches, lengths, min(tolerances), radius_tolerance)

    results = []
    for tolerance in tolerances:
        is_first_step = (split_tolerances > tolerance) | (split_tolerances == np.inf)
        is_last_step = np.roll(is_first_step, -1)
        edges = np.stack([branches.steps[is_first_step, 0], branches.steps[is_last_step, 1]], 1)
        chain = branches.to_edge_order(np.cumsum(is_first_step) - 1)
        results.append(graph.with_values(edge_values=join_edge_values(graph, chain, lengths), edges=edges))
    return results


def merge_nodes(graph: Graph, group: np.ndarray) -> Graph:
    """Replace each group of nodes by one node at their mean position.

    Edges within a group are removed. Of the edges that become parallel, only the first is kept; edges that were
    already parallel are all kept.

    Args:
        graph: The graph whose nodes are merged.
        group: (N,) the group of each node, numbered consecutively from 0.
    """
    nodes = compute_group_means(group, graph.nodes, np.ones(len(group)))
    first, second = group[graph.edges.T]
    edges = np.stack([np.minimum(first, second), np.maximum(first, second)], 1)
    is_kept = first != second

    is_merged = np.bincount(group) > 1
    moved = np.flatnonzero(is_merged[first] | is_merged[second])
    _, earliest, inverse = np.unique(encode_pairs(edges[moved], len(nodes)), return_index=True, return_inverse=True)
    old_keys = encode_pairs(graph.edges[moved], len(group))
    is_kept[moved] &= old_keys == old_keys[earliest[inverse]]
    return graph.with_values(merge_node_values(graph, group), nodes=nodes, edges=edges).select_edges(is_kept)
