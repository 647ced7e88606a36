"""Ranking of a graph's likely errors ("doubts"): false branches and missed connections."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphdet.editing.spots import get_spacing, nearest_spot
from graphdet.graph import Graph
from graphdet.graph.crop import subdivide_edges
from graphdet.graph.gaps import propose_bridges
from graphdet.graph.graph import compute_pixel_size

_MAX_GAP_WIDTH = 20.0  # pixels
_TARGET_SAMPLE_STEP = 2.0  # pixels between the candidate targets of a gap
_MAX_GAP_PRIORITY = 0.5  # at a width of 0; it falls linearly to 0 at `_MAX_GAP_WIDTH`
_MAX_SPUR_PRIORITY = 0.5  # for a terminal branch of zero length, in a graph without scores
_SPUR_DECAY_RADII = 4.0  # the length, in radii, over which that priority falls by a factor of e


class Doubt(NamedTuple):
    """A likely error, for the user to review.

    Attributes:
        priority: From 0 to 1.
        edge: An edge of the suspect branch, or of the branch that ends at the gap.
        point: The middle of the suspect branch, or the endpoint at the gap, in array indices.
        target: The other side of the gap; NaN for a suspect branch.
    """

    priority: float
    edge: int
    point: np.ndarray
    target: np.ndarray

    @property
    def is_gap(self) -> bool:
        """Whether a connection may be missing. Otherwise a branch may be false."""
        return not np.isnan(self.target[0])

    def locate_in_graph(self, graph: Graph) -> Doubt | None:
        """Return this doubt for an edited `graph`, or None if its branch is deleted or its endpoint is connected."""
        spot = nearest_spot(graph, self.point, max_distance=1e-3 * compute_pixel_size(graph.spacing))
        if spot is None or (self.is_gap and graph.degrees[spot.get_nearest_node(graph)] != 1):
            return None
        return self._replace(edge=spot.edge)


@dataclass(frozen=True)
class Doubts:
    """One array for each field of `Doubt`. Iteration yields the doubts by descending priority."""

    priority: np.ndarray
    edge: np.ndarray
    point: np.ndarray
    target: np.ndarray

    def __len__(self) -> int:
        return len(self.priority)

    def __iter__(self) -> Iterator[Doubt]:
        for row in np.argsort(-self.priority, kind="stable"):
            if self.priority[row] > 0:
                yield Doubt(float(self.priority[row]), int(self.edge[row]), self.point[row], self.target[row])


def find_doubts(graph: Graph) -> Doubts:
    """Find the least certain branches, and the endpoints that point at a nearby part of the graph.

    The priority of a branch is 1 minus its mean `edge_score`. In a graph without scores, such as that of a mask, short
    terminal branches have priority.
    """
    if not len(graph.edges):
        return Doubts(np.zeros(0), np.zeros(0, int), graph.nodes[:0], graph.nodes[:0])
    parts = (_rank_branches(graph), _find_gaps(graph))
    return Doubts(*(np.concatenate(field) for field in zip(*(vars(part).values() for part in parts))))


def _rank_branches(graph: Graph) -> Doubts:
    branches = graph.branches.order
    weights = graph.lengths + 1e-9
    lengths = branches.sum_edge_values(weights)
    if graph.edge_score is not None:
        priority = branches.sum_edge_values((1 - graph.edge_score) * weights) / lengths
    else:
        pixel = compute_pixel_size(graph.spacing)
        radii = (
            pixel if graph.radius is None else (branches.sum_edge_values(graph.radius * weights) / lengths).clip(pixel)
        )
        is_terminal = (graph.degrees[branches.ends] == 1).any(1)
        priority = is_terminal * _MAX_SPUR_PRIORITY * np.exp(-lengths / (_SPUR_DECAY_RADII * radii))
    middle_edges = branches.edges[(branches.bounds[:-1] + branches.bounds[1:]) // 2]
    points = graph.nodes[graph.edges[middle_edges]].mean(1)
    return Doubts(priority, middle_edges, points, np.full_like(points, np.nan))


def _find_gaps(graph: Graph) -> Doubts:
    anisotropy = get_spacing(graph) / compute_pixel_size(graph.spacing)
    isotropic_graph, _ = subdivide_edges(Graph(graph.nodes * anisotropy, graph.edges), _TARGET_SAMPLE_STEP)

    endpoints, targets = propose_bridges(isotropic_graph, _MAX_GAP_WIDTH).T
    widths = np.linalg.norm(isotropic_graph.nodes[targets] - isotropic_graph.nodes[endpoints], axis=1)
    node_edges = np.zeros(len(graph.nodes), int)
    node_edges[graph.edges] = np.arange(len(graph.edges))[:, None]
    priority = _MAX_GAP_PRIORITY * (1 - widths / _MAX_GAP_WIDTH)
    return Doubts(priority, node_edges[endpoints], graph.nodes[endpoints], isotropic_graph.nodes[targets] / anisotropy)
