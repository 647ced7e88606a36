"""The overlap of centrelines and junctions at a fixed tolerance, and the radius error. Distances are in pixels."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from graphdet.graph import Graph
from graphdet.graph.ragged import expand_counts
from graphdet.graph.vectors import compute_norms

_EPSILON = 1e-9


class CentrelineSegments(NamedTuple):
    """A graph's edges, divided into K segments no longer than 1 in its coordinates.

    Attributes:
        midpoints: (K, D) the midpoint of each segment.
        lengths: (K,) its length.
        edges: (K,) the index of its edge.
    """

    midpoints: np.ndarray
    lengths: np.ndarray
    edges: np.ndarray

    @classmethod
    def from_graph(cls, graph: Graph) -> CentrelineSegments:
        """Divide each edge of `graph` into equal segments."""
        starts, ends = graph.nodes[graph.edges.T]
        offsets = ends - starts
        lengths = compute_norms(offsets)
        counts = np.ceil(lengths - _EPSILON).astype(int).clip(1)
        edges, rank = expand_counts(counts)
        fractions = (rank + 0.5) / counts[edges]
        return cls(starts[edges] + fractions[:, None] * offsets[edges], (lengths / counts)[edges], edges)

    def find_nearest_segments(self, others: CentrelineSegments, max_distance: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the (K,) distances to the nearest of `others`, infinite above `max_distance`, and their indices."""
        tree = KDTree(others.midpoints, balanced_tree=False)
        return tree.query(self.midpoints, distance_upper_bound=max_distance + _EPSILON)


class CentrelineOverlap(NamedTuple):
    """The part of one graph that lies within a tolerance of another.

    Attributes:
        matched_length: The length within the tolerance.
        length: The total length.
        radius_errors: The absolute error of each matched segment; empty if a graph has no radii.
    """

    matched_length: float
    length: float
    radius_errors: np.ndarray


def compute_overlap(source: Graph, target: Graph, tolerance: float) -> CentrelineOverlap:
    """Measure the part of `source` that lies within `tolerance` of `target`, which is on the same grid."""
    segments = CentrelineSegments.from_graph(source)
    target_segments = CentrelineSegments.from_graph(target)
    distances, nearest = segments.find_nearest_segments(target_segments, tolerance)
    is_matched = np.isfinite(distances)
    radius_errors = np.zeros(0)
    if source.radius is not None and target.radius is not None:
        target_edges = target_segments.edges[nearest[is_matched]]
        radius_errors = abs(source.radius[segments.edges[is_matched]] - target.radius[target_edges])
    return CentrelineOverlap(float(segments.lengths[is_matched].sum()), float(segments.lengths.sum()), radius_errors)


def count_matched_points(first: np.ndarray, second: np.ndarray, tolerance: float) -> int:
    """Count the one-to-one matches within `tolerance` between two sets of points, matching the nearest first."""
    candidates = KDTree(first).sparse_distance_matrix(KDTree(second), tolerance, output_type="ndarray")
    matched_first: set[int] = set()
    matched_second: set[int] = set()
    for first_index, second_index, _ in np.sort(candidates, order="v").tolist():  # SciPy's field "v" is the distance
        if first_index not in matched_first and second_index not in matched_second:
            matched_first.add(first_index)
            matched_second.add(second_index)
    return len(matched_first)
