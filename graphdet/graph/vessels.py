"""Whole vessels: chains of branches that continue through junctions and crossings."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from graphdet.graph.arms import (
    JUNCTION_RADIUS_FACTOR,
    UNLABELLED,
    Arms,
    encode_classes,
    fill_unknown_radii,
    find_arms,
    find_branch_classes,
    have_different_classes,
)
from graphdet.graph.branch_geometry import BranchGeometry
from graphdet.graph.crossings import NO_BRIDGE, Crossings, find_crossings
from graphdet.graph.graph import Graph, compute_pixel_size
from graphdet.graph.topology import label_components
from graphdet.graph.vectors import compute_angles

# The cost of continuing from one arm into another is the bend in radians, plus the weighted log of the radius ratio.
# The values maximize the accuracy of a class vote along vessels on the training retinas of HRF.
_RADIUS_WEIGHT = 2.0
_RADIUS_TOLERANCE_PIXELS = 0.5
_MAX_COST = math.radians(70)
_MAX_LABELLED_COST = math.radians(110)  # between two arms of the same class
_MAX_PAIRED_ARMS = 6  # the thickest of a junction
_ARM_PAIRS = np.array(list(itertools.combinations(range(_MAX_PAIRED_ARMS), 2)))


class Vessels(NamedTuple):
    """The result of `extract_vessels`.

    Attributes:
        graph: A graph without junctions, in which each vessel is one connected component.
        source_edges: (K,) index in the input graph of each edge of `graph`. The bridges of crossings are absent.
        edge_vessel: (E,) vessel index of each edge of the input graph.
    """

    graph: Graph
    source_edges: np.ndarray
    edge_vessel: np.ndarray


def trace_vessels(graph: Graph) -> np.ndarray:
    """Follow each vessel through its junctions and crossings, by direction, radius and class.

    A vessel is an unbranched path. At a junction it continues into the arm with the smallest bend and change of
    radius, and it ends if no arm fits. It never continues into a branch with another `label`. The segment that two
    vessels share at a crossing is assigned to the vessel of its class, or else to the thicker one.

    Args:
        graph: A 2D or 3D graph. Radii and labels are used if it has them.

    Returns:
        (E,) vessel index of each edge, numbered from 0 without gaps.
    """
    return extract_vessels(graph).edge_vessel


def find_crossing_nodes(graph: Graph) -> np.ndarray:
    """Return the (C, 2) junctions of each crossing of a 2D graph, which are the same node if it has degree 4."""
    geometry = BranchGeometry(graph)
    arms = find_arms(geometry)
    return arms.node[find_crossings(geometry, arms).arms[:, 0]]


def separate_crossings(graph: Graph, different_labels_only: bool = False, among: np.ndarray | None = None) -> Graph:
    """Disconnect the two vessels at each crossing of a 2D graph. A 3D graph is returned unchanged.

    Args:
        graph: Any graph. Labels, if it has them, help to tell crossings from bifurcations.
        different_labels_only: Whether to separate only vessels with different labels, such as an artery and a vein.
        among: An (N,) mask. Only the crossings whose junctions it marks are separated; by default, all.

    Returns:
        A graph in which each crossing is two nodes of degree 2 at its centre, one on each vessel. The short segment
        that the vessels shared is removed, and the other edges keep their order and attributes.
    """
    return _separate_crossings(graph, different_labels_only, among)[0]


def separate_classes(graph: Graph) -> Graph:
    """Disconnect edges with different labels wherever they meet, as where a small artery ends on a vein.

    Call `separate_crossings` first, or one vessel of a crossing gets a gap where the two share a segment.

    Returns:
        A graph with the same edges in the same order, and a copy of a node for each further class that meets there.
    """
    half_edge_nodes = graph.edges.flatten()
    labels, edge_class = encode_classes(graph)
    half_edge_class = edge_class.repeat(2)
    node_class = np.zeros(len(graph.nodes), int)
    np.maximum.at(node_class, half_edge_nodes, half_edge_class)
    is_moved = have_different_classes(half_edge_class, node_class[half_edge_nodes])
    class_count = len(labels) + 1
    keys, copy_index = np.unique((half_edge_nodes * class_count + half_edge_class)[is_moved], return_inverse=True)
    half_edge_nodes[is_moved] = len(graph.nodes) + copy_index
    node_rows = np.concatenate([np.arange(len(graph.nodes)), keys // class_count])
    return graph.take_nodes(node_rows, half_edge_nodes.reshape(-1, 2))


def extract_vessels(graph: Graph) -> Vessels:
    """Trace the vessels as `trace_vessels` does, and also return them as a graph of disconnected paths."""
    separated, source_edges, owner_edges = _separate_crossings(graph, different_labels_only=False)
    is_boundary = _find_class_boundaries(BranchGeometry(separated))
    geometry = BranchGeometry(separated, pinned=is_boundary)
    arms = find_arms(geometry)
    pairs = _drop_mixed_class_pairs(_pair_arms(separated, arms), arms, geometry)

    # Every half-edge at a junction or boundary gets its own copy of the node, which paired arms then share.
    half_edge_nodes = separated.edges.ravel()
    detached = np.flatnonzero(((separated.degrees > 2) | is_boundary)[half_edge_nodes])
    new_nodes = half_edge_nodes.copy()
    new_nodes[detached] = len(separated.nodes) + np.arange(len(detached))
    new_nodes[arms.half_edge[pairs[:, 1]]] = new_nodes[arms.half_edge[pairs[:, 0]]]
    node_rows = np.concatenate([np.arange(len(separated.nodes)), half_edge_nodes[detached]])
    vessel_graph = separated.take_nodes(node_rows, new_nodes.reshape(-1, 2)).without_isolated_nodes()

    edge_vessel = np.zeros(len(graph.edges), int)
    edge_vessel[source_edges] = label_components(len(vessel_graph.nodes), vessel_graph.edges)[vessel_graph.edges[:, 0]]
    return Vessels(vessel_graph, source_edges, edge_vessel[owner_edges])


def _separate_crossings(
    graph: Graph, different_labels_only: bool, among: np.ndarray | None = None
) -> tuple[Graph, np.ndarray, np.ndarray]:
    """Return the separated graph, the index in `graph` of each of its edges, and the result of `_find_owner_edges`."""
    if graph.spatial_dims != 2:
        return graph, np.arange(len(graph.edges)), np.arange(len(graph.edges))
    geometry = BranchGeometry(graph)
    arms = find_arms(geometry)
    crossings = find_crossings(geometry, arms, different_labels_only)
    if among is not None:
        is_selected = among[arms.node[crossings.arms]].all((1, 2))
        crossings = Crossings(crossings.arms[is_selected], crossings.bridge[is_selected])
    pairs = crossings.arms.reshape(-1, 2)
    junctions = arms.node[pairs]

    half_edge_nodes = graph.edges.flatten()
    half_edge_nodes[arms.half_edge[pairs]] = len(graph.nodes) + np.arange(len(pairs))[:, None]
    node_rows = np.concatenate([np.arange(len(graph.nodes)), junctions[:, 0]])
    positions = np.concatenate([graph.nodes, graph.nodes[junctions].mean(1)])
    source_edges = np.flatnonzero(~np.isin(geometry.edge_branch, crossings.bridge))
    separated = graph.take_nodes(node_rows, half_edge_nodes.reshape(-1, 2)).replace(nodes=positions)
    separated = separated.select_edges(source_edges)
    was_isolated = np.pad(graph.degrees == 0, (0, len(pairs)))
    separated = separated.select_nodes((separated.degrees > 0) | was_isolated)
    return separated, source_edges, _find_owner_edges(geometry, arms, crossings)


def _find_owner_edges(geometry: BranchGeometry, arms: Arms, crossings: Crossings) -> np.ndarray:
    """Map each edge of a bridge to an edge of the vessel that owns the bridge, and every other edge to itself."""
    has_bridge = crossings.bridge != NO_BRIDGE
    branch_owner = np.full(len(geometry.lengths), -1)
    branch_owner[crossings.bridge[has_bridge]] = arms.half_edge[crossings.arms[has_bridge, 0, 0]] // 2
    edge_owner = branch_owner[geometry.edge_branch]
    return np.where(edge_owner >= 0, edge_owner, np.arange(len(edge_owner)))


def _find_class_boundaries(geometry: BranchGeometry) -> np.ndarray:
    """Return the (N,) mask of nodes at which the class changes inside a branch.

    Changes inside a junction are ignored, because labels taken from a mask are those of the other vessel there.
    """
    graph = geometry.graph
    step_class = encode_classes(graph)[1][geometry.branches.edges]
    labelled = np.flatnonzero(step_class != UNLABELLED)
    is_change = (np.diff(step_class[labelled]) != 0) & (np.diff(geometry.step_branch[labelled]) == 0)
    step = labelled[1:][is_change]
    branch = geometry.step_branch[step]

    end_nodes = geometry.branches.ends[branch]
    node_radius = np.zeros(len(graph.nodes))
    np.fmax.at(node_radius, geometry.branches.steps, geometry.step_radii[:, None])
    junction_size = JUNCTION_RADIUS_FACTOR * fill_unknown_radii(node_radius[end_nodes], graph)
    end_distances = np.column_stack(
        [geometry.step_offsets[step], geometry.lengths[branch] - geometry.step_offsets[step]]
    )
    is_in_junction = ((graph.degrees[end_nodes] > 2) & (end_distances < junction_size)).any(1)
    is_boundary = np.zeros(len(graph.nodes), bool)
    is_boundary[geometry.branches.steps[step[~is_in_junction], 0]] = True
    return is_boundary


def _pair_arms(graph: Graph, arms: Arms) -> np.ndarray:
    """Pair the arms of each junction greedily, in the order of rising cost. Returns (K, 2) rows of `arms`."""
    candidates = arms.get_rows(np.unique(arms.node), _MAX_PAIRED_ARMS)[:, _ARM_PAIRS]
    is_valid = (candidates >= 0).all(2)
    cost = np.full(is_valid.shape, np.inf)
    cost[is_valid] = _compute_pair_costs(graph, arms, *candidates[is_valid].T)

    shares_arm = (_ARM_PAIRS[:, None, :, None] == _ARM_PAIRS[None, :, None, :]).any((2, 3))
    junctions = np.arange(len(candidates))
    pairs = []
    for _ in range(_MAX_PAIRED_ARMS // 2):
        best = cost.argmin(1)
        pairs.append(candidates[junctions, best][np.isfinite(cost[junctions, best])])
        cost[shares_arm[best]] = np.inf
    return np.concatenate(pairs)


def _compute_pair_costs(graph: Graph, arms: Arms, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the cost of continuing from each `first` arm into its `second`; infinite where that is not allowed."""
    bend = compute_angles(-arms.direction[first], arms.direction[second])
    radius = fill_unknown_radii(arms.radius, graph) + _RADIUS_TOLERANCE_PIXELS * compute_pixel_size(graph.spacing)
    cost = bend + _RADIUS_WEIGHT * abs(np.log(radius[first] / radius[second]))
    first_class, second_class = arms.class_index[first], arms.class_index[second]
    max_cost = np.where((first_class == second_class) & (first_class != UNLABELLED), _MAX_LABELLED_COST, _MAX_COST)
    return np.where((cost <= max_cost) & ~have_different_classes(first_class, second_class), cost, np.inf)


def _drop_mixed_class_pairs(pairs: np.ndarray, arms: Arms, geometry: BranchGeometry) -> np.ndarray:
    """Where unlabelled branches would join two classes in one vessel, drop the pairs at which the class changes."""
    branch_class = find_branch_classes(geometry)
    branch_vessel = label_components(len(branch_class), arms.branch[pairs])
    max_class = np.zeros(len(branch_class), int)
    np.maximum.at(max_class, branch_vessel, branch_class)
    mixed_vessels = branch_vessel[have_different_classes(branch_class, max_class[branch_vessel])]
    first, second = arms.branch[pairs].T
    return pairs[~np.isin(branch_vessel[first], mixed_vessels) | (branch_class[first] == branch_class[second])]
