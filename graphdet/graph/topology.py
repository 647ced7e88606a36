"""Connected components, loops and branches."""

from typing import NamedTuple

import numpy as np
import scipy  # loads `sparse` at first use, which commands such as `convert` never reach

from graphdet.graph.graph import Graph
from graphdet.utils.jit import LazyJitFunction


def label_components(node_count: int, edges: np.ndarray) -> np.ndarray:
    """Return the (N,) connected component of each of `node_count` nodes, numbered from 0, given (E, 2) `edges`."""
    adjacency = scipy.sparse.coo_array((np.ones(len(edges), bool), edges.T), (node_count, node_count))
    return scipy.sparse.csgraph.connected_components(adjacency, directed=False)[1]


def compute_betti_numbers(graph: Graph) -> tuple[int, int]:
    """Return the number of connected components, including isolated nodes, and the number of independent loops."""
    component_count = int(label_components(len(graph.nodes), graph.edges).max(initial=-1)) + 1
    return component_count, len(graph.edges) - len(graph.nodes) + component_count


def encode_pairs(pairs: np.ndarray, node_count: int) -> np.ndarray:
    """Encode (K, 2) unordered `pairs` of nodes as (K,) integers that sort as the sorted pairs do."""
    first, second = pairs.T
    return np.minimum(first, second).astype(np.int64, copy=False) * node_count + np.maximum(first, second)


def compute_spanning_forest(graph: Graph) -> Graph:
    """Open each loop at its edge of lowest score; without scores, at its thinnest; without radii, at its longest."""
    priority = next(values for values in (graph.edge_score, graph.radius, -graph.lengths) if values is not None)
    best_first = np.argsort(-priority, kind="stable")
    pairs = np.sort(graph.edges[best_first], 1)
    ranks = np.unique(encode_pairs(pairs, len(graph.nodes)), return_index=True)[1]  # the best of parallel edges
    # An edge costs its rank plus 1, because a cost of 0 would mean no edge.
    costs = scipy.sparse.coo_array((ranks + 1.0, pairs[ranks].T), (len(graph.nodes),) * 2)
    kept_ranks = scipy.sparse.csgraph.minimum_spanning_tree(costs).data.astype(int) - 1
    return graph.select_edges(np.sort(best_first[kept_ranks]))


class Branches(NamedTuple):
    """A graph's edges, ordered by branch. A step is an edge that is directed along its branch.

    A branch runs between two nodes whose degree is not 2, starting at the lower index. A ring without such a node
    begins and ends at its node of lowest index.

    Attributes:
        edges: (E,) the edge of each step.
        steps: (E, 2) the source and the target node of each step.
        bounds: (B + 1,) the first step of each branch, followed by E.
    """

    edges: np.ndarray
    steps: np.ndarray
    bounds: np.ndarray

    @property
    def size(self) -> int:
        """The number of branches, B."""
        return len(self.bounds) - 1

    @property
    def ends(self) -> np.ndarray:
        """(B, 2) the first and the last node of each branch."""
        return np.stack([self.steps[self.bounds[:-1], 0], self.steps[self.bounds[1:] - 1, 1]], 1)

    @property
    def step_branch(self) -> np.ndarray:
        """(E,) the branch of each step."""
        return np.repeat(np.arange(self.size), np.diff(self.bounds))

    @property
    def edge_branch(self) -> np.ndarray:
        """(E,) the branch of each edge, in the graph's edge order."""
        return self.to_edge_order(self.step_branch)

    @property
    def nodes(self) -> np.ndarray:
        """(E + B,) the nodes along each branch, including both ends, concatenated."""
        return np.insert(self.steps[:, 0], self.bounds[1:], self.ends[:, 1])

    @property
    def node_bounds(self) -> np.ndarray:
        """(B + 1,) the index in `nodes` at which each branch begins, followed by E + B."""
        return self.bounds + np.arange(len(self.bounds))

    def to_edge_order(self, step_values: np.ndarray) -> np.ndarray:
        """Reorder (E,) `step_values` to the graph's edge order."""
        edge_values = np.empty_like(step_values)
        edge_values[self.edges] = step_values
        return edge_values

    def sum_edge_values(self, edge_values: np.ndarray) -> np.ndarray:
        """Return the (B,) sums over each branch of (E,) `edge_values`, which are in the graph's edge order."""
        return np.bincount(self.step_branch, edge_values[self.edges], self.size)


def find_branches(graph: Graph, pinned: np.ndarray | None = None) -> Branches:
    """Order a graph's edges by branch.

    Args:
        graph: Any graph.
        pinned: An (N,) mask of the nodes at which a branch ends even if their degree is 2.
    """
    # Edge e has two half-edges: 2e leaves its first node, and 2e + 1 its second. So h ^ 1 is the reverse of h.
    sources = graph.edges.ravel()
    is_end = graph.degrees != 2
    if pinned is not None:
        is_end |= pinned
    is_visited = np.zeros(len(graph.edges), bool)
    traverse_branches = _TRAVERSE_BRANCHES.select_implementation(len(graph.edges))

    def traverse_from(starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(sources[starts] * len(graph.nodes) + sources[starts ^ 1], kind="stable")
        return traverse_branches(sources, is_end, starts[order], is_visited)

    half_edges, step_counts = traverse_from(np.flatnonzero(is_end[sources]))
    if len(half_edges) < len(graph.edges):
        ring_half_edges, ring_step_counts = traverse_from(np.flatnonzero(~is_visited.repeat(2)))
        half_edges = np.concatenate([half_edges, ring_half_edges])
        step_counts = np.concatenate([step_counts, ring_step_counts])
    steps = np.stack([sources[half_edges], sources[half_edges ^ 1]], 1)
    return Branches(half_edges >> 1, steps, np.concatenate([[0], np.cumsum(step_counts)]))


def _traverse_branches(
    sources: np.ndarray, is_end: np.ndarray, starts: np.ndarray, is_visited: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Follow each unvisited half-edge of `starts` to its branch's end. Return the half-edges and the step counts."""
    # Two half-edges leave a node of degree 2, so their sum minus one of them is the other.
    outgoing_sums = np.zeros(len(is_end), np.int64)
    for half_edge in range(len(sources)):
        outgoing_sums[sources[half_edge]] += half_edge

    half_edges = np.empty(len(is_visited), np.int64)
    step_counts = np.empty(len(starts), np.int64)
    step_count = branch_count = 0
    for half_edge in starts:
        first_step = step_count
        while not is_visited[half_edge // 2]:
            is_visited[half_edge // 2] = True
            half_edges[step_count] = half_edge
            step_count += 1
            reverse = half_edge ^ 1
            if is_end[sources[reverse]]:
                break
            half_edge = outgoing_sums[sources[reverse]] - reverse
        if step_count > first_step:
            step_counts[branch_count] = step_count - first_step
            branch_count += 1
    return half_edges[:step_count], step_counts[:branch_count]


_TRAVERSE_BRANCHES = LazyJitFunction(_traverse_branches, break_even_count=300_000)


def find_endpoints(graph: Graph, edge_count: int = 6) -> tuple[np.ndarray, np.ndarray]:
    """Find the nodes of degree 1 and their outward directions.

    Args:
        graph: Any graph.
        edge_count: The number of edges, besides the endpoint's own, over which a direction is estimated.

    Returns:
        (K,) node indices, and (K, D) directions that are not normalized.
    """
    branches = find_branches(graph)
    first = branches.bounds[:-1]
    last = branches.bounds[1:] - 1
    after_start = branches.steps[np.minimum(first + edge_count, last), 1]
    before_end = branches.steps[np.maximum(last - edge_count, first), 0]
    ends = branches.ends.T.ravel()
    inner = np.concatenate([after_start, before_end])
    is_endpoint = graph.degrees[ends] == 1
    return ends[is_endpoint], graph.nodes[ends[is_endpoint]] - graph.nodes[inner[is_endpoint]]
