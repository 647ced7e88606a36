"""Graphs as curves parametrized by arc length, independent of node order, edge direction and subdivision."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from graphdet.graph import Graph, prune_straight_nodes
from graphdet.graph.attributes import LABEL
from graphdet.graph.ragged import expand_counts
from graphdet.graph.topology import find_branches

EPSILON = 1e-6  # lengths that differ by less are equal, so that translating a graph cannot break a tie
DECIMALS = 6  # the same precision, for `round`
_STRAIGHT_COSINE = -1 + 1e-10  # between the two edges of a node that only subdivides a line
_STRAIGHT_ANGLE = 179.99  # degrees; less strict than `_STRAIGHT_COSINE`, so that the cosine alone decides
_MIN_LINK_LENGTH = 1e-9  # in a sparse matrix, a length of 0 would mean no link


def canonicalize_graph(graph: Graph) -> Graph:
    """Convert `graph` to a form that depends only on its geometry, radii and labels.

    The result has no scores, other attributes, isolated nodes or collinear nodes, and is sorted by position.
    """
    labels = {name: values for name, values in graph.edge_attributes.items() if name == LABEL}
    graph = Graph(graph.nodes, graph.edges, graph.radius, spacing=graph.spacing, edge_attributes=labels)
    graph = graph.replace(rules=dict.fromkeys(labels, "class")).without_isolated_nodes()
    is_redundant = _find_collinear_nodes(graph)
    if is_redundant.any():
        graph = prune_straight_nodes(graph, _STRAIGHT_ANGLE, is_redundant)
    node_order = np.lexsort(graph.nodes.T[::-1])
    new_index = np.argsort(node_order)
    edges = np.sort(new_index[graph.edges], axis=1)
    edge_order = np.lexsort(edges.T[::-1])
    return graph.replace(nodes=graph.nodes[node_order], edges=edges).select_edges(edge_order)


def _find_collinear_nodes(graph: Graph) -> np.ndarray:
    """Return an (N,) mask of the nodes of degree 2 whose edges are collinear and have equal radii."""
    end_nodes = graph.edges.ravel()
    by_node = np.argsort(end_nodes, kind="stable")
    half_edge_pairs = by_node[graph.degrees[end_nodes[by_node]] == 2].reshape(-1, 2)
    edge, end = np.divmod(half_edge_pairs, 2)
    middle = end_nodes[half_edge_pairs[:, 0]]
    neighbours = graph.edges[edge, 1 - end]

    offsets = graph.nodes[neighbours] - graph.nodes[middle, None]
    dot_products = (offsets[:, 0] * offsets[:, 1]).sum(1)
    is_collinear = dot_products <= _STRAIGHT_COSINE * np.linalg.norm(offsets, axis=2).prod(1)
    if graph.radius is not None:
        is_collinear &= graph.radius[edge[:, 0]] == graph.radius[edge[:, 1]]
    mask = np.zeros(len(graph.nodes), bool)
    mask[middle[is_collinear]] = True
    return mask


class SamplePoints(NamedTuple):
    """Points on the branches of a `ArcLengthGraph`, sorted by branch and then by arc length.

    Attributes:
        branch: (K,) the branch of each point.
        arc_length: (K,) its distance from the start of that branch.
    """

    branch: np.ndarray
    arc_length: np.ndarray

    def select_points(self, indices: np.ndarray) -> SamplePoints:
        """Return the points at `indices`."""
        return SamplePoints(self.branch[indices], self.arc_length[indices])

    def choose_evenly(self, counts: np.ndarray) -> np.ndarray:
        """Return the indices of `counts[b]` evenly spaced points on each branch b. Every branch must have a point."""
        available = np.bincount(self.branch)
        first = np.cumsum(available) - available
        branch, rank = expand_counts(counts)
        return first[branch] + available[branch] * (rank + 1) // (counts[branch] + 1)


class ArcLengthGraph:
    """The branches of a graph, parametrized by arc length in the unit of its spacing.

    Attributes:
        vertices: (V, D) the positions at which branches end.
        ends: (B, 2) indices into `vertices`.
        lengths: (B,) the arc length of each branch.
        total_length: The sum of `lengths`.
    """

    def __init__(self, graph: Graph) -> None:
        branches = find_branches(graph)
        positions = graph.grid.to_physical(graph.nodes)
        edge_lengths = graph.lengths
        end_nodes, ends = np.unique(branches.ends, return_inverse=True)

        self.vertices = positions[end_nodes]
        self.ends = ends.reshape(-1, 2)
        self.lengths = branches.sum_edge_values(edge_lengths)
        self.total_length = float(self.lengths.sum())
        # All edges, concatenated in the order of the branches.
        self._segments = positions[branches.steps]
        self._first_segment = branches.bounds
        self._arc_length = np.concatenate([[0], np.cumsum(edge_lengths[branches.edges])])

    def sample_segments(self, step: float) -> tuple[SamplePoints, np.ndarray]:
        """Divide each branch into one or more equal segments of about `step`; return their midpoints and lengths."""
        counts = np.floor(self.lengths / step + 0.5 + EPSILON).astype(int).clip(1)
        branch, rank = expand_counts(counts)
        lengths = (self.lengths / counts)[branch]
        return SamplePoints(branch, (rank + 0.5) * lengths), lengths

    def compute_positions(self, samples: SamplePoints) -> np.ndarray:
        """Return the (K, D) positions of K `samples`."""
        first = self._first_segment[samples.branch]
        last = self._first_segment[samples.branch + 1] - 1
        arc_length = self._arc_length[first] + samples.arc_length
        segment = (np.searchsorted(self._arc_length, arc_length) - 1).clip(first, last)

        segment_length = self._arc_length[segment + 1] - self._arc_length[segment]
        fraction = (arc_length - self._arc_length[segment]) / segment_length.clip(1e-12)
        start = self._segments[segment, 0]
        end = self._segments[segment, 1]
        return start + fraction.clip(0, 1)[:, None] * (end - start)

    def build_adjacency(self, samples: SamplePoints) -> sparse.csr_array:
        """Link each of K `samples` and each vertex to its neighbours along the branches.

        Returns:
            A symmetric (K + V, K + V) matrix of distances for SciPy's `csgraph`, in which the samples come first.
        """
        sample_count = len(samples.branch)
        all_branches = np.arange(len(self.lengths))
        end_nodes = sample_count + self.ends
        # Each branch becomes a chain of its first vertex, its samples and its last vertex.
        branch = np.concatenate([all_branches, samples.branch, all_branches])
        order = np.argsort(branch, kind="stable")
        node = np.concatenate([end_nodes[:, 0], np.arange(sample_count), end_nodes[:, 1]])[order]
        arc_length = np.concatenate([np.zeros(len(all_branches)), samples.arc_length, self.lengths])[order]

        is_linked = np.diff(branch[order]) == 0
        distances = np.diff(arc_length)[is_linked].clip(_MIN_LINK_LENGTH)
        size = sample_count + len(self.vertices)
        return _build_symmetric_matrix(node[:-1][is_linked], node[1:][is_linked], distances, size)


def _build_symmetric_matrix(
    first: np.ndarray, second: np.ndarray, distances: np.ndarray, size: int
) -> sparse.csr_array:
    """Build a distance matrix that keeps the shortest of parallel links, which SciPy's constructor would sum."""
    rows = np.concatenate([first, second])
    columns = np.concatenate([second, first])
    distances = np.concatenate([distances, distances])
    shortest_first = np.argsort(distances, kind="stable")
    _, first_occurrences = np.unique((rows * size + columns)[shortest_first], return_index=True)
    kept = shortest_first[first_occurrences]
    row_starts = np.searchsorted(rows[kept], np.arange(size + 1))
    return sparse.csr_array(
        (distances[kept], columns[kept].astype(np.int32), row_starts.astype(np.int32)), (size, size)
    )
