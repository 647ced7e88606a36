"""Conversion of a graph's branches into the line segments that the interactive page draws."""

import math
from typing import NamedTuple

import numpy as np

from graphdet.graph.branch_geometry import BranchGeometry
from graphdet.graph.ragged import expand_counts

MAX_EDGES = 300_000

_MAX_BRANCHES = MAX_EDGES // 3
_TARGET_SEGMENT_COUNT = 60_000  # long edges are subdivided, because Plotly detects hovering only at vertices


class BranchSegments(NamedTuple):
    """Straight segments of branches, in order along each branch."""

    starts: np.ndarray  # (S, D) in physical space
    stops: np.ndarray  # (S, D)
    edge_indices: np.ndarray  # (S,) the edge of the graph that each segment represents
    branch_rows: np.ndarray  # (S,) indices into `branches`
    branches: np.ndarray  # (B,) the indices of the branches that are drawn


def build_segments(paths: BranchGeometry, min_length: float) -> BranchSegments:
    """Convert branches to segments. Above `MAX_EDGES`, small branches and some nodes of the others are omitted.

    Args:
        paths: The branches of a graph.
        min_length: Edges shorter than this are never subdivided.
    """
    branches = _select_largest_branches(paths)
    step_counts = np.diff(paths.branches.bounds)[branches]
    stride = 1 if step_counts.sum() <= MAX_EDGES else math.ceil(step_counts.sum() / (MAX_EDGES - len(branches)))
    branch_rows, chord_indices = expand_counts(-(-step_counts // stride))
    first_steps = paths.first_steps[branches[branch_rows]] + stride * chord_indices
    last_steps = np.minimum(first_steps + stride - 1, paths.last_steps[branches[branch_rows]])
    chord_starts = paths.points[paths.branches.steps[first_steps, 0]]
    chords = paths.points[paths.branches.steps[last_steps, 1]] - chord_starts
    edge_indices = paths.branches.edges[(first_steps + last_steps) // 2]

    lengths = np.linalg.norm(chords, axis=1)
    max_length = max(min_length, lengths.sum() / max(_TARGET_SEGMENT_COUNT - len(lengths), 1))
    segment_counts = 1 + (lengths / max_length).astype(int)
    parents, segment_indices = expand_counts(segment_counts)
    offsets = (chords / segment_counts[:, None])[parents]
    starts = chord_starts[parents] + segment_indices[:, None] * offsets
    return BranchSegments(starts, starts + offsets, edge_indices[parents], branch_rows[parents], branches)


def _select_largest_branches(paths: BranchGeometry) -> np.ndarray:
    if len(paths.step_lengths) <= MAX_EDGES:
        return np.arange(len(paths.lengths))
    sizes = (
        paths.lengths if paths.graph.radius is None else paths.sum_by_branch(paths.step_radii**2 * paths.step_lengths)
    )
    return np.sort(np.argsort(-sizes)[:_MAX_BRANCHES])
