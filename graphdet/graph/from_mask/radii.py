"""Sub-pixel radii and centres, computed from the voxels that are assigned to each point of a centreline."""

import numpy as np

from graphdet.graph.from_mask.paths import BranchPaths, compute_point_lengths, smooth_values
from graphdet.graph.from_mask.voxel_assignment import assign_voxels
from graphdet.graph.from_mask.voxels import get_spacing
from graphdet.graph.from_mask.widths import BREADTH, DEPTH
from graphdet.graph.graph import Graph
from graphdet.graph.topology import find_branches
from graphdet.graph.vectors import compute_norms

# Cross-sections are unreliable in a margin at each end of a branch: near a junction the volume is shared with other
# branches, and near an endpoint it includes the cap or is cut by the border.
_JUNCTION_MARGIN_BREADTHS = 1.15
_ENDPOINT_MARGIN_BREADTHS = 0.5
_MARGIN_PIXELS = 1.0  # added to both margins
_RELIABILITY_DECAY = 3.0  # exponential rate per pixel into a margin
_MIN_RELIABILITY = 1e-6
# Radii and centres are smoothed along the vessel over the larger of a number of pixels and a multiple of the breadth.
_RADIUS_SMOOTHING_PIXELS = 1.0
_RADIUS_SMOOTHING_BREADTHS = 0.12
_CENTRE_SMOOTHING_PIXELS = 4.5
_CENTRE_SMOOTHING_BREADTHS = 0.9
_MIN_EXTREME_DEVIATION = 0.4  # of a stenosis or aneurysm, as a fraction of its branch's mean radius
_MIN_RADIUS_DEPTH_FRACTION = 0.8  # of the minimum depth along the branch
_MIN_RADIUS = 0.1  # pixels


def measure_radii(
    graph: Graph, paths: BranchPaths, mask: np.ndarray, cover: np.ndarray | None = None, dropped: Graph | None = None
) -> Graph:
    """Give each edge the radius of a circular tube of its assigned volume, and centre the nodes in that volume.

    Args:
        graph: The result of `smooth_branches` or `extend_endpoints`.
        paths: The branches of `graph`.
        mask: A boolean array with 2 or 3 axes.
        cover: The partial-volume fractions; see `fit_tubes`.
        dropped: The rejected nodes; see `fit_tubes`.

    Returns:
        `graph` with radii in the unit of its spacing, and with its nodes moved perpendicular to their branches.
    """
    if not len(graph.edges):
        return graph.replace(radius=np.zeros(0))
    volumes, offsets = assign_voxels(graph, paths, mask, cover, dropped)

    spacing = get_spacing(graph)
    step_lengths = paths.compute_step_lengths(graph)
    overlap = _compute_margin_overlap(graph, paths, step_lengths)
    # On a branch that lies entirely in its margins, the points with the least overlap count as reliable.
    min_overlap = np.minimum.reduceat(overlap, paths.first_points)[paths.branch]
    reliability = np.exp(_RELIABILITY_DECAY * (min_overlap - overlap)).clip(_MIN_RELIABILITY)
    tangents = paths.compute_tangents(graph.nodes.take(paths.nodes, 0) * spacing)
    axial_pixel_size = np.maximum(compute_norms(tangents * spacing), spacing.max() / 2)
    breadth = graph.node_attributes[BREADTH][paths.nodes]

    axial_offsets = np.einsum("pd,pd->p", offsets, tangents)
    radial_offsets = offsets - axial_offsets[:, None] * tangents
    shifts = np.where(min_overlap[:, None] == 0, radial_offsets / spacing, 0)
    centre_scales = np.maximum(_CENTRE_SMOOTHING_PIXELS * axial_pixel_size, _CENTRE_SMOOTHING_BREADTHS * breadth)
    graph = _shift_nodes(graph, paths, step_lengths, shifts, reliability, centre_scales)

    radius_scales = np.maximum(_RADIUS_SMOOTHING_PIXELS * axial_pixel_size, _RADIUS_SMOOTHING_BREADTHS * breadth)
    volumes = _redistribute_volumes(volumes, axial_offsets, step_lengths)
    sections = _compute_cross_sections(graph, paths, volumes, reliability, radius_scales)
    point_radii = sections / 2 if mask.ndim == 2 else np.sqrt(sections / np.pi)
    point_radii = np.maximum(point_radii, _compute_min_radii(graph, paths, has_cover=cover is not None))
    starts = np.flatnonzero(paths.edges >= 0)
    radius = np.empty(len(graph.edges))
    radius[paths.edges[starts]] = (point_radii[starts] + point_radii[starts + 1]) / 2
    return graph.replace(radius=radius)


def find_radius_extremes(graph: Graph, tolerance: float) -> np.ndarray:
    """Find stenoses and aneurysms, so that simplification does not average their radii with the surrounding ones.

    Args:
        graph: A graph with radii.
        tolerance: The minimum difference in pixels between an extreme radius and its branch's mean radius.

    Returns:
        An (N,) mask of the nodes of each branch's thinnest and thickest edge, where those deviate enough.
    """
    assert graph.radius is not None
    branches = find_branches(graph)
    step_branch = branches.step_branch
    radius = graph.radius[branches.edges]
    mean_radius = (branches.sum_edge_values(graph.radius) / np.diff(branches.bounds))[step_branch]
    is_deviant = abs(radius - mean_radius) > np.maximum(_MIN_EXTREME_DEVIATION * mean_radius, tolerance)
    is_extreme = np.zeros(len(graph.nodes), bool)
    for reduction in (np.minimum, np.maximum):
        steps = np.flatnonzero(is_deviant & (radius == reduction.reduceat(radius, branches.bounds[:-1])[step_branch]))
        first_in_branch = np.unique(step_branch[steps], return_index=True)[1]
        is_extreme[branches.steps[steps[first_in_branch]]] = True
    return is_extreme


def _compute_margin_overlap(graph: Graph, paths: BranchPaths, step_lengths: np.ndarray) -> np.ndarray:
    """Return the (P,) distances by which points lie inside a margin of their branch, or 0 outside the margins."""
    factors = np.where(graph.degrees > 2, _JUNCTION_MARGIN_BREADTHS, _ENDPOINT_MARGIN_BREADTHS)
    margins = factors * graph.node_attributes[BREADTH] + _MARGIN_PIXELS
    from_first, from_last = paths.compute_arc_lengths(step_lengths)
    first_overlap = margins[paths.nodes[paths.first_points]][paths.branch] - from_first
    last_overlap = margins[paths.nodes[paths.last_points]][paths.branch] - from_last
    return np.maximum(first_overlap, last_overlap).clip(0)


def _shift_nodes(
    graph: Graph,
    paths: BranchPaths,
    step_lengths: np.ndarray,
    shifts: np.ndarray,
    reliability: np.ndarray,
    scales: np.ndarray,
) -> Graph:
    """Move the nodes by the smoothed (P, D) `shifts`. A junction moves by the mean over its branches."""
    assert graph.shape is not None
    weights = reliability * compute_point_lengths(step_lengths)
    point_counts = np.bincount(paths.nodes, minlength=len(graph.nodes)).clip(1)
    nodes = graph.nodes.copy()
    for axis, size in enumerate(graph.shape):
        smoothed = smooth_values(shifts[:, axis].copy(), weights, step_lengths, scales)
        moved = nodes[:, axis] + np.bincount(paths.nodes, smoothed, len(nodes)) / point_counts
        is_interior = (nodes[:, axis] > -0.5) & (nodes[:, axis] < size - 0.5)  # a node on the border stays there
        np.copyto(nodes[:, axis], moved.clip(-0.5, size - 0.5), where=is_interior)
    return graph.replace(nodes=nodes)


def _redistribute_volumes(volumes: np.ndarray, axial_offsets: np.ndarray, step_lengths: np.ndarray) -> np.ndarray:
    """Split each volume linearly between its point and the adjacent point in the direction of its centroid.

    Without this, the radius would peak wherever one point is assigned two rows of voxels.
    """
    previous_lengths = np.roll(step_lengths, 1)
    forward = np.divide(axial_offsets, step_lengths, out=np.zeros(len(volumes)), where=step_lengths > 0)
    backward = np.divide(-axial_offsets, previous_lengths, out=np.zeros(len(volumes)), where=previous_lengths > 0)
    forward = volumes * forward.clip(0, 1)
    backward = volumes * backward.clip(0, 1)
    return volumes - forward - backward + np.roll(forward, 1) + np.roll(backward, -1)


def _compute_cross_sections(
    graph: Graph, paths: BranchPaths, volumes: np.ndarray, reliability: np.ndarray, scales: np.ndarray
) -> np.ndarray:
    """Return the (P,) cross-sectional areas (widths in 2D), extrapolated from reliable points into the margins."""
    step_lengths = paths.compute_step_lengths(graph)
    lengths = compute_point_lengths(step_lengths)
    measured = smooth_values(volumes / lengths, lengths, step_lengths, scales)
    extrapolated = smooth_values(volumes / lengths, reliability * lengths, step_lengths, scales)
    # An extrapolated cross-section must fit inside the mask.
    max_radius = graph.node_attributes[BREADTH][paths.nodes] + 0.5
    max_section = 2 * max_radius if graph.spatial_dims == 2 else np.pi * max_radius**2
    return smooth_values(np.minimum(extrapolated, np.maximum(measured, max_section)), lengths, step_lengths, scales)


def _compute_min_radii(graph: Graph, paths: BranchPaths, has_cover: bool) -> np.ndarray:
    """Return (P,) lower bounds on the radius, because a short branch between thick ones may be assigned no voxel."""
    assert graph.shape is not None
    depth = graph.node_attributes[DEPTH]
    for coordinates, size, step in zip(graph.nodes.T, graph.shape, get_spacing(graph)):
        depth = np.minimum(depth, np.minimum(coordinates + 0.5, size - 0.5 - coordinates) * step)
    if has_cover:
        depth = depth - 1  # the mask may be one pixel wider than the vessel
    min_depths = np.minimum.reduceat(depth[paths.nodes], paths.first_points)
    return (_MIN_RADIUS_DEPTH_FRACTION * min_depths).clip(_MIN_RADIUS)[paths.branch]
