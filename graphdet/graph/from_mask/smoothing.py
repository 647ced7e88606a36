"""Smoothing of a pixel skeleton into curves, and extension of their endpoints to where the vessels end."""

import numpy as np

from graphdet.graph.from_mask.paths import PINNED_WEIGHT, BranchPaths, compute_point_lengths, smooth_values
from graphdet.graph.from_mask.voxels import find_border_nodes, get_spacing
from graphdet.graph.from_mask.widths import BREADTH, cast_rays
from graphdet.graph.graph import Graph

# Each coordinate is smoothed over the larger of a number of pixels of its own axis and a multiple of the breadth.
_SMOOTHING_PIXELS = 1.5
_SMOOTHING_BREADTHS = 0.5
# An endpoint's direction is estimated over a multiple of its breadth plus a number of pixels.
_DIRECTION_BREADTHS = 2.0
_DIRECTION_PIXELS = 4.0
# An endpoint is extended by at most a multiple of its breadth plus a number of pixels.
_MAX_EXTENSION_BREADTHS = 2.0
_MAX_EXTENSION_PIXELS = 2.0


def smooth_branches(graph: Graph, paths: BranchPaths) -> Graph:
    """Smooth each branch between its junctions, more strongly in wide vessels and along coarse axes.

    Args:
        graph: The result of `centrelines`, which may have been pruned.
        paths: The branches of `graph`.

    Returns:
        `graph` with its nodes moved.
    """
    assert graph.shape is not None
    step_lengths = paths.compute_step_lengths(graph)
    weights = compute_point_lengths(step_lengths)
    terminal_points = paths.terminal_points
    weights[terminal_points[graph.degrees[paths.nodes[terminal_points]] > 1]] = PINNED_WEIGHT
    breadth = graph.node_attributes[BREADTH][paths.nodes]
    spacing = get_spacing(graph)
    # Where a vessel crosses thick slices, its discretization is coarse along every axis.
    coarsest_spacing = np.full(len(step_lengths), spacing.max())
    local_step = smooth_values(step_lengths, step_lengths + 1e-9, step_lengths, coarsest_spacing)
    nodes = graph.nodes.copy()
    for axis, axis_spacing in enumerate(spacing):
        scales = np.maximum(_SMOOTHING_PIXELS * np.maximum(axis_spacing, local_step), _SMOOTHING_BREADTHS * breadth)
        first_pass = smooth_values(nodes[paths.nodes, axis], weights, step_lengths, scales)
        nodes[paths.nodes, axis] = smooth_values(first_pass, weights, step_lengths, scales)

    # Endpoints are not pinned, which straightens the ends but also shortens them. Undo the axial displacement.
    endpoints, directions = _find_endpoint_directions(graph.replace(nodes=nodes), paths)
    retraction = ((graph.nodes[endpoints] - nodes[endpoints]) * directions * spacing**2).sum(1, keepdims=True)
    nodes[endpoints] += retraction * directions
    return _respace_nodes(graph.replace(nodes=nodes.clip(-0.5, np.subtract(graph.shape, 0.5))), paths, step_lengths)


def _respace_nodes(graph: Graph, paths: BranchPaths, step_lengths: np.ndarray) -> Graph:
    """Move the nodes along their branches so that the distances between them are proportional to `step_lengths`."""
    if not len(step_lengths):
        return graph
    branch_offsets = 2 * paths.branch  # separates the branches, so that one interpolation serves all

    def parametrize_points(lengths: np.ndarray) -> np.ndarray:
        from_first, from_last = paths.compute_arc_lengths(lengths)
        return from_first / (from_first + from_last) + branch_offsets

    requested = parametrize_points(step_lengths)
    actual = parametrize_points(paths.compute_step_lengths(graph))
    nodes = graph.nodes.copy()
    for axis in range(graph.spatial_dims):
        nodes[paths.nodes, axis] = np.interp(requested, actual, graph.nodes[paths.nodes, axis])
    return graph.replace(nodes=nodes)


def extend_endpoints(graph: Graph, mask: np.ndarray, paths: BranchPaths) -> Graph:
    """Extend each endpoint along its direction to the border if its vessel reaches that, or else to its cap's centre.

    Args:
        graph: The result of `smooth_branches`.
        mask: A boolean array with 2 or 3 axes.
        paths: The branches of `graph`.

    Returns:
        `graph` with its endpoints moved.
    """
    endpoints, directions = _find_endpoint_directions(graph, paths)
    origins = graph.nodes[endpoints]
    breadth = graph.node_attributes[BREADTH][endpoints]
    surface_distances, exits_image = cast_rays(mask, origins, directions)
    border_offsets = np.where(directions > 0, np.subtract(mask.shape, 0.5), -0.5) - origins
    axis_distances = np.divide(border_offsets, directions, out=np.full(origins.shape, np.inf), where=directions != 0)
    border_distances = axis_distances.min(1)

    max_extension = _MAX_EXTENSION_BREADTHS * breadth + _MAX_EXTENSION_PIXELS * get_spacing(graph).max()
    exits_image = (exits_image | find_border_nodes(graph)[endpoints]) & (border_distances <= max_extension)
    distances = np.where(exits_image, border_distances, (surface_distances - breadth).clip(0, max_extension))
    nodes = graph.nodes.copy()
    nodes[endpoints] = (origins + distances[:, None] * directions).clip(-0.5, np.subtract(mask.shape, 0.5))
    return graph.replace(nodes=nodes)


def _find_endpoint_directions(graph: Graph, paths: BranchPaths) -> tuple[np.ndarray, np.ndarray]:
    """Return the (K,) endpoints and their (K, D) outward directions, in pixels per unit of length."""
    step_lengths = paths.compute_step_lengths(graph)
    arc_lengths = np.cumsum(step_lengths) - step_lengths
    terminal_points = paths.terminal_points
    end_nodes = paths.nodes[terminal_points]
    inward_signs = np.repeat([1, -1], len(paths.first_points))
    baselines = _DIRECTION_BREADTHS * graph.node_attributes[BREADTH][end_nodes] + _DIRECTION_PIXELS
    inner_points = np.searchsorted(arc_lengths, arc_lengths[terminal_points] + inward_signs * baselines)
    inner_points = (inner_points - (inward_signs < 0)).clip(
        np.tile(paths.first_points, 2), np.tile(paths.last_points, 2)
    )
    directions = graph.nodes[end_nodes] - graph.nodes[paths.nodes[inner_points]]
    lengths = np.linalg.norm(directions * get_spacing(graph), axis=1)
    is_endpoint = (graph.degrees[end_nodes] == 1) & (lengths > 0)
    return end_nodes[is_endpoint], directions[is_endpoint] / lengths[is_endpoint, None]
