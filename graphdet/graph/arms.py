"""The arms of junctions: the direction, radius and class with which each branch leaves a junction."""

from typing import NamedTuple

import numpy as np

from graphdet.graph.attributes import LABEL
from graphdet.graph.branch_geometry import BranchGeometry
from graphdet.graph.graph import Graph, compute_pixel_size
from graphdet.graph.vectors import normalize_vectors

UNLABELLED = 0

# A centreline bends inside a junction, so an arm is measured between these multiples of the largest radius there.
JUNCTION_RADIUS_FACTOR = 2.0
_FAR_RADIUS_FACTOR = 6.0
_DEFAULT_RADIUS_PIXELS = 2.0  # for a graph without radii
_MAX_SKIPPED_FRACTION = 0.25  # of a short branch


class Arms(NamedTuple):
    """One row for each end of a branch at a node of degree 3 or more, sorted by node and then by falling radius."""

    node: np.ndarray  # (A,) index of the junction
    branch: np.ndarray  # (A,) index of the branch
    half_edge: np.ndarray  # (A,) index of this end of the branch in `graph.edges.ravel()`
    direction: np.ndarray  # (A, D) unit vector away from the junction
    midpoint: np.ndarray  # (A, D) centre of the measured interval
    radius: np.ndarray  # (A,) mean radius over that interval
    class_index: np.ndarray  # (A,) class of the branch; see `encode_classes`

    def get_rows(self, nodes: np.ndarray, count: int) -> np.ndarray:
        """Return the (K, count) rows of the thickest arms of each node, padded with -1."""
        rows = np.searchsorted(self.node, nodes)[:, None] + np.arange(count)
        return np.where(rows < np.searchsorted(self.node, nodes, side="right")[:, None], rows, -1)


def find_arms(geometry: BranchGeometry) -> Arms:
    """Measure the arms of every junction of `geometry.graph`."""
    graph = geometry.graph
    ends = geometry.branches.ends
    branch, end = np.nonzero(graph.degrees[ends] > 2)
    node = ends[branch, end]
    is_last = end == 1
    step = np.where(is_last, geometry.last_steps[branch], geometry.first_steps[branch])
    edge = geometry.branches.edges[step]
    is_self_loop = graph.edges[edge, 0] == graph.edges[edge, 1]
    half_edge = 2 * edge + np.where(is_self_loop, end, graph.edges[edge, 1] == node)

    max_radius = np.zeros(len(graph.nodes))
    np.fmax.at(max_radius, node, geometry.step_radii[step])
    scale = fill_unknown_radii(max_radius[node], graph)
    length = geometry.lengths[branch]
    available_length = np.where(ends[branch, 0] == ends[branch, 1], length / 2, length)
    near = np.minimum(JUNCTION_RADIUS_FACTOR * scale, _MAX_SKIPPED_FRACTION * available_length)
    far = np.minimum(_FAR_RADIUS_FACTOR * scale, available_length)
    near, far = np.where(is_last, [length - near, length - far], [near, far])

    near_point = geometry.interpolate_points(branch, near)
    far_point = geometry.interpolate_points(branch, far)
    direction = normalize_vectors(far_point - near_point)
    radius = geometry.average_radius(branch, near, far)
    class_index = find_branch_classes(geometry)[branch]
    arms = Arms(node, branch, half_edge, direction, (near_point + far_point) / 2, radius, class_index)
    order = np.lexsort([-radius.astype(np.float32), node])  # float32, so that rounding errors do not break ties
    return Arms(*(column[order] for column in arms))


def fill_unknown_radii(radii: np.ndarray, graph: Graph) -> np.ndarray:
    """Replace zero and NaN in `radii` with a default radius, in the unit of `graph`."""
    return np.where(radii > 0, radii, _DEFAULT_RADIUS_PIXELS * compute_pixel_size(graph.spacing))


def encode_classes(graph: Graph) -> tuple[list[str | int], np.ndarray]:
    """Number the classes in the edge attribute `label`, in which "", 0 and NaN mean no class.

    Returns:
        The sorted distinct labels, and (E,) the class index of each edge: from 1, or `UNLABELLED`.
    """
    edge_labels = graph.edge_attributes.get(LABEL, np.zeros(len(graph.edges), int))
    if edge_labels.dtype.kind != "U":
        edge_labels = np.nan_to_num(edge_labels).astype(np.int64)  # some file formats store whole numbers as floats
    is_labelled = edge_labels != edge_labels.dtype.type()
    labels, label_index = np.unique(edge_labels[is_labelled], return_inverse=True)
    class_index = np.full(len(edge_labels), UNLABELLED)
    class_index[is_labelled] = label_index + 1
    return labels.tolist(), class_index


def find_branch_classes(geometry: BranchGeometry) -> np.ndarray:
    """Return the (B,) class that has the greatest length in each branch. Unlabelled edges do not vote."""
    labels, edge_class = encode_classes(geometry.graph)
    step_class = edge_class[geometry.branches.edges]
    voters = np.flatnonzero(step_class != UNLABELLED)
    class_count = len(labels) + 1
    keys, key_index = np.unique(geometry.step_branch[voters] * class_count + step_class[voters], return_inverse=True)
    ranked_keys = keys[np.argsort(-np.bincount(key_index, geometry.step_lengths[voters]), kind="stable")]
    branches, winners = np.unique(ranked_keys // class_count, return_index=True)
    branch_class = np.full(len(geometry.lengths), UNLABELLED)
    branch_class[branches] = ranked_keys[winners] % class_count
    return branch_class


def have_different_classes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return a mask of the pairs of class indices that are both labelled and differ."""
    return (first != second) & (first != UNLABELLED) & (second != UNLABELLED)
