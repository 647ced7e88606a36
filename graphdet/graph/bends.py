"""Selection of the nodes that a branch's shape requires: the Douglas-Peucker algorithm (1973), extended to the radius.

A segment is a range of steps, from `first` up to `stop`, that one straight edge might replace. Splitting it at a step
makes that step the first of a new segment.
"""

import math

import numpy as np

from graphdet.graph.graph import Graph
from graphdet.graph.topology import Branches, encode_pairs
from graphdet.utils.jit import LazyJitFunction

_MIN_RADIUS_CHANGE = 0.25  # as a fraction of the tolerance; a smaller change never causes a split, even in a thin tube
_EPSILON = 1e-12


def compute_split_tolerances(
    graph: Graph, branches: Branches, lengths: np.ndarray, min_tolerance: float, radius_tolerance: float | None
) -> np.ndarray:
    """Compute, for each step of `branches`, the tolerance below which a simplified edge begins at that step.

    Args:
        graph: The graph to simplify.
        branches: The branches of `graph`.
        lengths: `graph.lengths`.
        min_tolerance: The lowest tolerance that will be applied.
        radius_tolerance: See `simplify_curves`.

    Returns:
        (E,) tolerances: infinite where an edge always begins, and 0 where none begins even at `min_tolerance`.
    """
    points = np.array(graph.grid.to_physical(graph.nodes), order="C")
    tolerances = np.zeros(len(branches.edges))
    tolerances[branches.bounds[:-1]] = np.inf
    split_counts = _count_required_splits(branches, lengths, len(graph.nodes))
    force_splits = _FORCE_SPLITS.select_implementation(len(lengths))
    force_splits(points, branches.steps, branches.bounds, split_counts, tolerances)

    if graph.radius is None or radius_tolerance is None:
        profile = np.zeros((0, 3))
    else:
        radius = graph.radius[branches.edges]
        max_change = np.maximum(radius_tolerance * radius, _MIN_RADIUS_CHANGE * min_tolerance) + _EPSILON
        profile = np.stack([radius, lengths[branches.edges] + _EPSILON, max_change], 1)
    split_segments = _SPLIT_SEGMENTS.select_implementation(len(lengths))
    split_segments(points, branches.steps, profile, float(min_tolerance), tolerances)
    return tolerances


def _count_required_splits(branches: Branches, lengths: np.ndarray, node_count: int) -> np.ndarray:
    """Return the (B,) splits that preserve loops: two in a ring, and one in each parallel branch but the shortest."""
    ends = branches.ends
    keys = encode_pairs(ends, node_count)
    order = np.argsort(keys, kind="stable")
    is_duplicate = keys[order[1:]] == keys[order[:-1]]
    parallel = np.union1d(order[1:][is_duplicate], order[:-1][is_duplicate])
    split_counts = np.zeros(branches.size, np.int64)
    if len(parallel):
        parallel = parallel[np.argsort(branches.sum_edge_values(lengths)[parallel], kind="stable")]
        shortest = np.unique(keys[parallel], return_index=True)[1]
        split_counts[np.delete(parallel, shortest)] = 1
    split_counts[ends[:, 0] == ends[:, 1]] = 2
    return split_counts


def _force_splits(
    points: np.ndarray, steps: np.ndarray, bounds: np.ndarray, split_counts: np.ndarray, tolerances: np.ndarray
) -> None:
    """Mark each branch's required splits in `tolerances`, each at the node farthest from the current segments."""
    for branch in np.flatnonzero(split_counts):
        for _ in range(split_counts[branch]):
            best_step, best_distance = -1, -1.0
            first = bounds[branch]
            for stop in range(first + 1, bounds[branch + 1] + 1):
                if stop == bounds[branch + 1] or tolerances[stop] == np.inf:
                    step, distance = _find_farthest_step(points, steps, first, stop)
                    if distance > best_distance:
                        best_step, best_distance = step, distance
                    first = stop
            if best_step >= 0:
                tolerances[best_step] = np.inf


def _split_segments(
    points: np.ndarray, steps: np.ndarray, profile: np.ndarray, min_tolerance: float, tolerances: np.ndarray
) -> None:
    """Split the segments between the steps marked in `tolerances` until all are within tolerance; mark the splits."""
    marked = np.flatnonzero(tolerances)
    stack = [(0, 0, np.inf)]  # first, stop, and the tolerance below which the segment exists
    stack.pop()  # that item only declared the list's type to Numba
    for index in range(len(marked)):
        stack.append((marked[index], marked[index + 1] if index + 1 < len(marked) else len(steps), np.inf))
        while stack:
            first, stop, tolerance = stack.pop()
            step, distance = _find_farthest_step(points, steps, first, stop)
            if distance > min_tolerance:
                tolerance = min(distance, tolerance)
            else:
                step = _find_radius_change(profile, first, stop) if len(profile) else -1
            if step >= 0:
                tolerances[step] = tolerance
                stack.append((first, step, tolerance))
                stack.append((step, stop, tolerance))


def _find_farthest_step(points: np.ndarray, steps: np.ndarray, first: int, stop: int) -> tuple[int, float]:
    """Return the step that begins farthest from a segment's chord, and its distance; (-1, -1) for a single step."""
    start, end = steps[first, 0], steps[stop - 1, 1]
    axes = range(points.shape[1])
    squared_chord = 0.0
    for axis in axes:
        squared_chord += (points[end, axis] - points[start, axis]) ** 2

    best_step, max_squared_distance = -1, -1.0
    for step in range(first + 1, stop):
        node = steps[step, 0]
        projection = 0.0
        for axis in axes:
            projection += (points[node, axis] - points[start, axis]) * (points[end, axis] - points[start, axis])
        fraction = min(max(projection / max(squared_chord, _EPSILON), 0.0), 1.0)
        squared_distance = 0.0
        for axis in axes:
            offset = points[node, axis] - points[start, axis] - fraction * (points[end, axis] - points[start, axis])
            squared_distance += offset**2
        if squared_distance > max_squared_distance:
            best_step, max_squared_distance = step, squared_distance
    return best_step, math.sqrt(max_squared_distance) if best_step >= 0 else -1.0


def _find_radius_change(profile: np.ndarray, first: int, stop: int) -> int:
    """Return the step that best divides a segment into two radii, or -1 if one radius is within tolerance throughout.

    `profile` is (E, 3): each step's radius, its length, and the maximum change of its radius.
    """
    radius, length, max_change = profile[:, 0], profile[:, 1], profile[:, 2]
    total_length = weighted_sum = 0.0
    for step in range(first, stop):
        total_length += length[step]
        weighted_sum += radius[step] * length[step]
    mean = weighted_sum / total_length

    is_uniform = abs(radius[first] - mean) <= max_change[first]
    best_step, best_gain = -1, -1.0
    prefix_length = prefix_residual = 0.0
    for step in range(first + 1, stop):
        is_uniform = is_uniform and abs(radius[step] - mean) <= max_change[step]
        prefix_length += length[step - 1]
        prefix_residual += (radius[step - 1] - mean) * length[step - 1]
        # The gain is proportional to the variance of the radius that a split at this step explains.
        gain = prefix_residual**2 / max(prefix_length * (total_length - prefix_length), _EPSILON)
        if gain > best_gain:
            best_step, best_gain = step, gain
    return -1 if is_uniform else best_step


_FORCE_SPLITS = LazyJitFunction(_force_splits, 20_000, callees=[_find_farthest_step])
_SPLIT_SEGMENTS = LazyJitFunction(_split_segments, 20_000, callees=[_find_farthest_step, _find_radius_change])
