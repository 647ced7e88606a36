"""Street mover distance (SMD): the optimal transport cost between the centrelines of two graphs."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from graphdet.metrics.arc_length import DECIMALS, ArcLengthGraph, SamplePoints


def compute_street_mover_distance(
    truth: ArcLengthGraph, prediction: ArcLengthGraph, scale: np.ndarray, count: int = 100
) -> float:
    """Match evenly spaced points of two graphs one to one, at the minimum cost.

    Args:
        truth: The ground truth, whose length must be positive.
        prediction: The prediction, whose length must be positive.
        scale: (D,) the distance along each axis that counts as 1.
        count: The number of points on each graph.

    Returns:
        The mean squared distance between matched points.
    """
    true_points = sample_uniformly(truth, count) / scale
    predicted_points = sample_uniformly(prediction, count) / scale
    costs = cdist(true_points, predicted_points, "sqeuclidean")
    return float(costs[linear_sum_assignment(costs)].mean())


def sample_uniformly(curves: ArcLengthGraph, count: int) -> np.ndarray:
    """Return (`count`, D) points at equal distances along the concatenated branches of `curves`."""
    order = _sort_branches_spatially(curves)
    branch_ends = np.cumsum(curves.lengths[order])
    arc_length = (np.arange(count) + 0.5) / count * branch_ends[-1]
    rank = np.searchsorted(branch_ends, arc_length - 1e-9)
    branch = order[rank]
    return curves.compute_positions(SamplePoints(branch, arc_length - branch_ends[rank] + curves.lengths[branch]))


def _sort_branches_spatially(curves: ArcLengthGraph) -> np.ndarray:
    """Return the branches in the order of a k-d tree, so that even a few samples cover every region."""
    midpoints = curves.compute_positions(SamplePoints(np.arange(len(curves.lengths)), curves.lengths / 2))
    return KDTree((midpoints - midpoints.min(0)).round(DECIMALS), leafsize=1).indices
