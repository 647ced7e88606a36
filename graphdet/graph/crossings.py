"""Detection of crossings, where one vessel passes over another in a 2D image.

A centreline graph shows a crossing as a node of degree 4, or as two nodes of degree 3 joined by a short branch, the
bridge. Such a candidate is a crossing if its four arms form two collinear pairs of similar radius, or two pairs of
different classes.
"""

import math
from typing import NamedTuple

import numpy as np

from graphdet.graph.arms import Arms, have_different_classes
from graphdet.graph.branch_geometry import BranchGeometry
from graphdet.graph.graph import compute_pixel_size
from graphdet.graph.vectors import (
    compute_angles,
    compute_dot_products,
    compute_norms,
    divide_or_default,
    normalize_vectors,
)

NO_BRIDGE = -1

_MAX_BEND = math.radians(35)
_MAX_RADIUS_RATIO = 1.75
_MIN_CROSSING_ANGLE = math.radians(15)  # below this, the two vessels are parallel
_POSITION_TOLERANCE_PIXELS = 1.5
_RADIUS_TOLERANCE_PIXELS = 0.5
# Two classes are evidence enough, so the geometry only has to exclude corners and long connecting vessels.
_MAX_LABELLED_BEND = math.radians(80)
_MAX_LABELLED_BRIDGE_RADII = 8.0  # in multiples of the sum of the two vessels' radii


class Crossings(NamedTuple):
    """One row for each crossing."""

    arms: np.ndarray  # (C, 2, 2) rows of `Arms`: two arms for each of two vessels, the owner of the bridge first
    bridge: np.ndarray  # (C,) index of the branch between its two nodes, or `NO_BRIDGE`


def find_crossings(geometry: BranchGeometry, arms: Arms, different_labels_only: bool = False) -> Crossings:
    """Find the crossings of a graph. A 3D graph has none, and no junction belongs to two.

    Args:
        geometry: The branches of the graph.
        arms: The arms of `geometry`.
        different_labels_only: Whether to return only crossings whose two vessels have different labels.
    """
    if geometry.graph.spatial_dims != 2:
        return Crossings(np.zeros((0, 2, 2), int), np.zeros(0, int))
    candidates = _list_candidates(geometry, arms)
    arm_classes = arms.class_index[candidates.arms]
    changes_class = have_different_classes(arm_classes[..., 0], arm_classes[..., 1]).any(1)
    has_two_classes = have_different_classes(*arm_classes.max(2).T)
    is_proven_by_labels = has_two_classes & (arm_classes[..., 0] == arm_classes[..., 1]).all(1)
    cost = _compute_costs(geometry, arms, candidates, is_proven_by_labels)
    accepted = np.flatnonzero((cost <= 1) & ~changes_class & (has_two_classes | (not different_labels_only)))

    used_nodes: set[int] = set()
    selected = []
    for index in accepted[np.lexsort([cost[accepted], ~is_proven_by_labels[accepted]])].tolist():
        nodes = arms.node[candidates.arms[index]].ravel().tolist()
        if used_nodes.isdisjoint(nodes):
            used_nodes.update(nodes)
            selected.append(index)
    return _put_bridge_owner_first(Crossings(candidates.arms[selected], candidates.bridge[selected]), arms)


def _list_candidates(geometry: BranchGeometry, arms: Arms) -> Crossings:
    """List every pairing of the arms of a node of degree 4, or of two adjacent nodes of degree 3."""
    degrees = geometry.graph.degrees
    single_node = arms.get_rows(np.flatnonzero(degrees == 4), 4)
    single_node = single_node[:, [[0, 1, 2, 3], [0, 2, 1, 3], [0, 3, 1, 2]]].reshape(-1, 2, 2)

    ends = geometry.branches.ends
    bridges = np.flatnonzero((degrees[ends] == 3).all(1) & (ends[:, 0] != ends[:, 1]))
    two_nodes = arms.get_rows(ends[bridges].ravel(), 3).reshape(-1, 6)
    two_nodes = two_nodes[arms.branch[two_nodes] != bridges[:, None]].reshape(-1, 4)
    two_nodes = two_nodes[:, [[0, 2, 1, 3], [0, 3, 1, 2]]].reshape(-1, 2, 2)  # both vessels pass along the bridge
    bridge = np.concatenate([np.full(len(single_node), NO_BRIDGE), bridges.repeat(2)])
    return Crossings(np.concatenate([single_node, two_nodes]), bridge)


def _compute_costs(
    geometry: BranchGeometry, arms: Arms, candidates: Crossings, is_proven_by_labels: np.ndarray
) -> np.ndarray:
    """Return the (C,) largest ratio of a candidate's measurements to their limits; NaN if an arm has no direction."""
    pixel = compute_pixel_size(geometry.graph.spacing)
    tolerance = _POSITION_TOLERANCE_PIXELS * pixel
    incoming, outgoing = np.moveaxis(candidates.arms, 2, 0)  # each (C, 2), with a column for each vessel
    bend = compute_angles(-arms.direction[incoming], arms.direction[outgoing]).max(1)

    tangent = normalize_vectors(arms.direction[outgoing] - arms.direction[incoming])
    normal = tangent[..., ::-1] * [1, -1]
    lateral_offset = abs(compute_dot_products(arms.midpoint[outgoing] - arms.midpoint[incoming], normal))

    arm_radii = np.where(arms.radius > 0, arms.radius, tolerance)[candidates.arms]
    radius = arm_radii.mean(2)
    padded_radii = arm_radii + _RADIUS_TOLERANCE_PIXELS * pixel
    radius_ratio = padded_radii.max(2) / padded_radii.min(2)

    # Two bands overlap in a parallelogram, and the bridge lies along its longer diagonal.
    sine = abs(compute_dot_products(tangent[:, 0], normal[:, 1]))
    cosine = abs(compute_dot_products(tangent[:, 0], tangent[:, 1]))
    diagonal = 2 * divide_or_default(np.sqrt(compute_norms(radius) ** 2 + 2 * radius.prod(1) * cosine), sine)
    bridge_length = np.where(candidates.bridge == NO_BRIDGE, 0, geometry.lengths[candidates.bridge])

    geometric_ratios = [
        bend / _MAX_BEND,
        (lateral_offset / (radius + tolerance)).max(1),
        np.log(radius_ratio).max(1) / math.log(_MAX_RADIUS_RATIO),
        bridge_length / (diagonal + tolerance),
        np.where(sine >= math.sin(_MIN_CROSSING_ANGLE), 0, np.inf),
    ]
    labelled_ratios = [bend / _MAX_LABELLED_BEND, bridge_length / (_MAX_LABELLED_BRIDGE_RADII * radius.sum(1))]
    return np.where(is_proven_by_labels, np.max(labelled_ratios, axis=0), np.max(geometric_ratios, axis=0))


def _put_bridge_owner_first(crossings: Crossings, arms: Arms) -> Crossings:
    """Order the two vessels of each crossing. The bridge belongs to the vessel of its class, or else the thicker."""
    branch_class = np.zeros(arms.branch.max(initial=0) + 1, int)
    branch_class[arms.branch] = arms.class_index
    conflicts = have_different_classes(arms.class_index[crossings.arms].max(2), branch_class[crossings.bridge, None])
    radius = arms.radius[crossings.arms].mean(2)
    is_swapped = np.where(conflicts[:, 0] != conflicts[:, 1], conflicts[:, 0], radius[:, 1] > radius[:, 0])
    return crossings._replace(arms=np.where(is_swapped[:, None, None], crossings.arms[:, ::-1], crossings.arms))
