"""Branches as concatenated sequences of points, and smoothing along them."""

from dataclasses import dataclass

import numpy as np

from graphdet.graph.graph import Graph
from graphdet.graph.topology import find_branches
from graphdet.graph.vectors import compute_norms
from graphdet.utils.jit import compile_function

PINNED_WEIGHT = 1e9  # `smooth_values` does not change a value that has this weight
_MIN_STEP_LENGTH = 1e-3


@dataclass(frozen=True)
class BranchPaths:
    """The nodes of each branch in order, concatenated. A junction appears once in each of its branches.

    Attributes:
        nodes: (P,) the node at each point.
        edges: (P,) the edge from each point to the next, or -1 at the last point of a branch.
        first_points: (B,) the first point of each branch.
        last_points: (B,) the last point of each branch.
        branch: (P,) the branch of each point.
    """

    nodes: np.ndarray
    edges: np.ndarray
    first_points: np.ndarray
    last_points: np.ndarray
    branch: np.ndarray

    @classmethod
    def from_graph(cls, graph: Graph) -> BranchPaths:
        """Order the nodes of `graph` along its branches."""
        branches = find_branches(graph)
        node_bounds = branches.node_bounds
        return cls(
            nodes=branches.nodes,
            edges=np.insert(branches.edges, branches.bounds[1:], -1),
            first_points=node_bounds[:-1],
            last_points=node_bounds[1:] - 1,
            branch=np.repeat(np.arange(branches.size), np.diff(node_bounds)),
        )

    @property
    def terminal_points(self) -> np.ndarray:
        """(2B,) the first points, followed by the last points."""
        return np.concatenate([self.first_points, self.last_points])

    def compute_step_lengths(self, graph: Graph) -> np.ndarray:
        """Return the (P,) distances from each point to the next, with 0 at the last point of a branch."""
        return np.where(self.edges >= 0, graph.lengths[self.edges].clip(_MIN_STEP_LENGTH), 0)

    def compute_arc_lengths(self, step_lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (P,) distances of the points from the first point of their branch, and those from the last."""
        cumulative = np.cumsum(step_lengths) - step_lengths
        from_first = cumulative - cumulative[self.first_points][self.branch]
        return from_first, cumulative[self.last_points][self.branch] - cumulative

    def compute_tangents(self, points: np.ndarray) -> np.ndarray:
        """Return the (P, D) unit tangents of the paths, given the (P, D) positions of their `points`."""
        following = np.arange(1, len(points) + 1)
        following[self.last_points] -= 1
        preceding = np.arange(-1, len(points) - 1)
        preceding[self.first_points] += 1
        chords = points.take(following, 0) - points.take(preceding, 0)
        return chords / compute_norms(chords).clip(1e-12)[:, None]


def compute_point_lengths(step_lengths: np.ndarray) -> np.ndarray:
    """Return the (P,) lengths of path that are nearest to each point."""
    return (step_lengths + np.roll(step_lengths, 1)) / 2


@compile_function
def smooth_values(values: np.ndarray, weights: np.ndarray, step_lengths: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Smooth values along each branch, preserving their weighted sum.

    The result minimises sum(weights * change^2) + sum(step_lengths * (scales * slope)^2). The Thomas algorithm solves
    this in one forward and one backward pass at any scale. Points with a weight of 0 are interpolated.

    Args:
        values: (P,) the values at the points of a `BranchPaths`.
        weights: (P,) usually from `compute_point_lengths`. Each branch needs a positive weight.
        step_lengths: (P,) from `BranchPaths.compute_step_lengths`.
        scales: (P,) the distance over which values are averaged.

    Returns:
        (P,) smoothed values.
    """
    result = np.zeros(len(values))
    coupling = np.zeros(len(values))
    carried_weight = 0.0
    carried_sum = 0.0
    for point in range(len(values)):
        stiffness = scales[point] ** 2 / step_lengths[point] if step_lengths[point] > 0 else 0.0
        weight = weights[point] + carried_weight
        weighted_sum = weights[point] * values[point] + carried_sum
        result[point] = weighted_sum / (weight + stiffness)
        coupling[point] = stiffness / (weight + stiffness)
        carried_weight = weight * coupling[point]
        carried_sum = weighted_sum * coupling[point]
    for point in range(len(values) - 2, -1, -1):
        result[point] += coupling[point] * result[point + 1]
    return result
