"""Branches as curves in physical space."""

from functools import cached_property

import numpy as np

from graphdet.graph.graph import Graph
from graphdet.graph.topology import find_branches
from graphdet.graph.vectors import divide_or_default


class BranchGeometry:
    """The branches of a graph, parameterized by arc length in the unit of its spacing.

    A step is an edge in traversal order. The steps of each branch are consecutive.

    Args:
        graph: Any graph.
        pinned: (N,) mask of nodes at which a branch ends even if their degree is 2.

    Attributes:
        points: (N, D) physical positions of the nodes.
        first_steps: (B,) index of the first step of each branch.
        last_steps: (B,) index of the last step of each branch.
        step_branch: (E,) branch index of each step.
        step_lengths: (E,) length of each step.
        step_radii: (E,) radius of each step; NaN if the graph has no radii.
        lengths: (B,) length of each branch.
    """

    def __init__(self, graph: Graph, pinned: np.ndarray | None = None) -> None:
        self.graph = graph
        self.branches = find_branches(graph, pinned)
        self.points = graph.grid.to_physical(graph.nodes)
        self.first_steps = self.branches.bounds[:-1]
        self.last_steps = self.branches.bounds[1:] - 1
        self.step_branch = self.branches.step_branch
        self.step_lengths = graph.lengths[self.branches.edges]
        radii = np.full(len(graph.edges), np.nan) if graph.radius is None else graph.radius
        self.step_radii = radii[self.branches.edges]
        self.lengths = self.sum_by_branch(self.step_lengths)

    @cached_property
    def cumulative_lengths(self) -> np.ndarray:
        """(E + 1,) total length of all steps before each step, over all branches."""
        return np.concatenate([[0], self.step_lengths.cumsum()])

    @cached_property
    def step_offsets(self) -> np.ndarray:
        """(E,) distance from the start of its branch to the start of each step."""
        return self.cumulative_lengths[:-1] - self.cumulative_lengths[self.first_steps][self.step_branch]

    @cached_property
    def edge_branch(self) -> np.ndarray:
        """(E,) branch index of each edge, in the order of `graph.edges`."""
        return self.branches.edge_branch

    @cached_property
    def first_edges(self) -> np.ndarray:
        """(B,) index in `graph.edges` of the first edge of each branch."""
        return self.branches.edges[self.first_steps]

    @cached_property
    def mean_radii(self) -> np.ndarray:
        """(B,) mean radius of each branch, weighted by length."""
        return self.average_by_branch(self.step_radii)

    def sum_by_branch(self, step_values: np.ndarray) -> np.ndarray:
        """Return the (B,) sum of (E,) `step_values` over each branch."""
        return np.add.reduceat(step_values, self.first_steps)

    def average_by_branch(self, step_values: np.ndarray) -> np.ndarray:
        """Return the (B,) mean of (E,) `step_values` over each branch, weighted by length."""
        return divide_or_default(self.sum_by_branch(step_values * self.step_lengths), self.lengths)

    def interpolate_points(self, branch: np.ndarray, distance: np.ndarray) -> np.ndarray:
        """Return the (K, D) physical positions at `distance` along each `branch`."""
        step, fraction = self._locate_steps(branch, distance)
        tail, head = self.points[self.branches.steps[step].T]
        return tail + fraction[:, None] * (head - tail)

    def average_radius(self, branch: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """Return the (K,) mean radius between the distances `start` and `stop` along each `branch`."""
        areas = self.step_radii * self.step_lengths
        preceding_areas = areas.cumsum() - areas

        def integrate_radius(distance: np.ndarray) -> np.ndarray:
            step, fraction = self._locate_steps(branch, distance)
            return preceding_areas[step] + fraction * areas[step]

        return divide_or_default(abs(integrate_radius(stop) - integrate_radius(start)), abs(stop - start))

    def _locate_steps(self, branch: np.ndarray, distance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the step that contains each distance, and the fraction of that step before it."""
        position = self.cumulative_lengths[self.first_steps[branch]] + distance
        step = np.searchsorted(self.cumulative_lengths, position) - 1
        step = step.clip(self.first_steps[branch], self.last_steps[branch])
        fraction = divide_or_default(position - self.cumulative_lengths[step], self.step_lengths[step], default=0)
        return step, fraction.clip(0, 1)
