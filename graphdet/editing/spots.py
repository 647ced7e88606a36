"""Positions on a graph's edges ("spots"), and hit testing."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from graphdet.graph import Graph

_MIN_SQUARED_LENGTH = 1e-12  # avoids a division by zero for an edge of zero length


class Spot(NamedTuple):
    """A position on an edge.

    Attributes:
        edge: The index of the edge.
        fraction: From 0 at the edge's first node to 1 at its second.
    """

    edge: int
    fraction: float

    def get_point(self, graph: Graph) -> np.ndarray:
        """Return the position in the array indices of `graph`."""
        first, second = graph.nodes[graph.edges[self.edge]]
        return (1 - self.fraction) * first + self.fraction * second

    def get_nearest_node(self, graph: Graph) -> int:
        """Return the index of the nearer node of the edge."""
        return int(graph.edges[self.edge, round(self.fraction)])


def nearest_spot(
    graph: Graph, point: ArrayLike, max_distance: float = np.inf, direction: ArrayLike | None = None
) -> Spot | None:
    """Find the spot that is nearest to a point, or to a view ray, in physical space.

    Args:
        graph: The graph to search.
        point: A position in array indices.
        max_distance: The search radius, in the graph's unit.
        direction: The direction of a ray through `point`, in array indices. Distance along the ray is ignored.

    Returns:
        The spot, or None if no edge is within `max_distance`.
    """
    if not len(graph.edges):
        return None
    spacing = get_spacing(graph)
    offsets = (graph.nodes - point) * spacing
    if direction is not None:
        ray = np.multiply(direction, spacing)
        offsets -= np.outer(offsets @ ray, ray / (ray @ ray))
    starts = offsets.take(graph.edges[:, 0], 0)
    steps = offsets.take(graph.edges[:, 1], 0) - starts
    fractions = (-np.vecdot(starts, steps) / np.vecdot(steps, steps).clip(_MIN_SQUARED_LENGTH)).clip(0, 1)
    residuals = starts + fractions[:, None] * steps
    edge = int(np.vecdot(residuals, residuals).argmin())
    return Spot(edge, float(fractions[edge])) if np.linalg.norm(residuals[edge]) <= max_distance else None


def snap_to_branch_end(graph: Graph, spot: Spot, max_distance: float) -> Spot:
    """Return the spot at the nearest endpoint or junction within `max_distance` (in the graph's unit), else `spot`."""
    half_edges = np.flatnonzero(graph.degrees[graph.edges.ravel()] != 2)
    offsets = (graph.nodes.take(graph.edges.ravel()[half_edges], 0) - spot.get_point(graph)) * get_spacing(graph)
    distances = np.linalg.norm(offsets, axis=1)
    if not len(half_edges) or distances.min() > max_distance:
        return spot
    nearest = half_edges[distances == distances.min()]
    on_same_edge = nearest[nearest // 2 == spot.edge]
    edge, end_index = divmod(int(on_same_edge[0] if len(on_same_edge) else nearest[0]), 2)
    return Spot(edge, float(end_index))


def get_spacing(graph: Graph) -> np.ndarray:
    """Return the (D,) pixel size of `graph`; ones if it has no spacing."""
    return np.array(graph.spacing or (1.0,) * graph.spatial_dims)
