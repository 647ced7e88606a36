"""The Strahler order of branches."""

import numpy as np
import scipy

from graphdet.graph.measure.measured_graph import MeasuredGraph
from graphdet.graph.topology import label_components


def compute_strahler_orders(network: MeasuredGraph) -> np.ndarray:
    """Give a terminal branch order 1, and any other the highest order of its daughters, plus 1 if two have that order.

    The two vessels of a crossing are not connected. The root of a component is where it joins a soma, or else the
    endpoint of its thickest terminal branch. On a tie, or without radii, it is the endpoint with the lowest index.

    Returns:
        The order of each branch of `network.unsplit_geometry`; NaN in a cycle, and between the root and a cycle.
    """
    ends, node_count = _detach_crossings(network)
    degrees = np.bincount(ends.ravel(), minlength=node_count)
    roots = _find_roots(network, ends, degrees)

    # One search from a virtual node that is linked to every root visits all components that have an endpoint.
    links = np.concatenate([ends, np.column_stack([np.full(len(roots), node_count), roots])])
    adjacency = scipy.sparse.coo_array((np.ones(len(links), bool), links.T), (node_count + 1, node_count + 1))
    visited, parent = scipy.sparse.csgraph.breadth_first_order(adjacency, node_count, directed=False)
    visited = visited[1:]

    # A node with more branches than the search tree gives it closes a cycle.
    tree_degrees = np.bincount(parent[visited], minlength=node_count + 1)[:-1] + 1
    tree_degrees[roots] -= 1
    node_order = _accumulate_orders(visited, parent, closes_cycle=degrees > tree_degrees)
    start, end = ends.T
    daughter = np.where(parent[end] == start, end, start)
    return node_order[daughter]


def _detach_crossings(network: MeasuredGraph) -> tuple[np.ndarray, int]:
    """Move the second vessel of each crossing to a new node. Returns the (B, 2) branch ends and the node count."""
    node_count = len(network.graph.nodes)
    arms, rows = network.arms, network.crossings.arms[:, 1]
    ends = network.unsplit_geometry.branches.ends
    branch = arms.branch[rows]
    is_last = ends[branch, 0] != arms.node[rows]
    # Both ends of a loop are at the same node, so there the two arms are told apart by their order in the crossing.
    is_last[:, 1] |= (branch[:, 0] == branch[:, 1]) & ~is_last[:, 0]
    ends[branch, is_last.astype(int)] = node_count + np.arange(len(rows))[:, None]
    return ends, node_count + len(rows)


def _find_roots(network: MeasuredGraph, ends: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    is_on_soma = np.isin(ends, network.soma_links)
    branch, end = np.nonzero((degrees[ends] == 1) | is_on_soma)
    candidates = ends[branch, end]
    radii = np.nan_to_num(network.unsplit_geometry.mean_radii[branch]).astype(np.float32)
    ranked = candidates[np.lexsort([candidates, -radii, ~is_on_soma[branch, end]])]
    return ranked[np.unique(label_components(len(degrees), ends)[ranked], return_index=True)[1]]


def _accumulate_orders(visited: np.ndarray, parent: np.ndarray, closes_cycle: np.ndarray) -> np.ndarray:
    """Return the order of the branch that leads to each node. `visited` lists parents before their daughters."""
    max_order = [0] * len(parent)  # among the daughters of a node
    is_tied = [False] * len(parent)
    has_cycle = [*closes_cycle.tolist(), False]  # in the subtree of a node
    orders = [np.nan] * len(parent)
    for node, parent_node in zip(visited[::-1].tolist(), parent[visited[::-1]].tolist()):
        if has_cycle[node]:
            has_cycle[parent_node] = True
            continue
        order = orders[node] = max(1, max_order[node] + is_tied[node])
        if order >= max_order[parent_node]:
            is_tied[parent_node] = order == max_order[parent_node]
            max_order[parent_node] = order
    return np.array(orders, float)
