"""The branches of a graph as polylines with radius profiles."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from graphdet.graph.combining import join_edge_values
from graphdet.graph.graph import Graph
from graphdet.graph.topology import find_branches


class Branch(NamedTuple):
    """A vessel or road of K edges, from one junction or endpoint to the next.

    Attributes:
        nodes: (K + 1,) indices into the graph's nodes, in order. A ring ends with the node that it begins with.
        edges: (K,) indices into the graph's edges, in order.
        points: (K + 1, D) the positions of the nodes, in array indices.
        distances: (K + 1,) the arc length from the first node to each node, in the graph's unit.
        radius: (K,) the radius of each edge, or None if the graph has none.
        values: The whole branch's radius, score and attributes by name, each combined by its `Rule`.
    """

    nodes: np.ndarray
    edges: np.ndarray
    points: np.ndarray
    distances: np.ndarray
    radius: np.ndarray | None
    values: dict[str, Any]

    @property
    def length(self) -> float:
        """The length along the branch, in the graph's unit."""
        return float(self.distances[-1])


class BranchView(Sequence[Branch]):
    """The branches of a graph. Each `Branch` is created on access, so a view of millions of them stays small.

    Args:
        graph: Any graph.
        pinned: An (N,) mask of the nodes at which a branch ends even if their degree is 2.

    Attributes:
        order: The underlying `Branches`, for vectorized operations on all branches.
    """

    def __init__(self, graph: Graph, pinned: np.ndarray | None = None) -> None:
        self.graph = graph
        self.order = find_branches(graph, pinned)
        self._edge_lengths = graph.lengths

    @cached_property
    def lengths(self) -> np.ndarray:
        """(B,) the length of each branch, in the graph's unit."""
        return self.order.sum_edge_values(self._edge_lengths)

    @cached_property
    def values(self) -> dict[str, np.ndarray]:
        """(B,) arrays by name: each branch's radius, score and attributes, combined by their rules."""
        return join_edge_values(self.graph, self.order.edge_branch, self._edge_lengths)

    def __len__(self) -> int:
        return self.order.size

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[branch] for branch in range(len(self))[index]]
        branch = range(len(self))[index]
        first, stop = self.order.bounds[branch : branch + 2]
        edges = self.order.edges[first:stop].copy()
        nodes = np.append(self.order.steps[first, 0], self.order.steps[first:stop, 1])
        return Branch(
            nodes=nodes,
            edges=edges,
            points=self.graph.nodes[nodes],
            distances=np.append(0, np.cumsum(self._edge_lengths[edges])),
            radius=None if self.graph.radius is None else self.graph.radius[edges],
            values={name: values[branch].item() for name, values in self.values.items()},
        )

    def __repr__(self) -> str:
        return f"<{len(self)} branches of {self.graph!r}>"
