"""Conversion of a binary mask to a compact graph with radii.

`mask_to_graph` runs a sequence of steps that can also be called separately:

1. `fill_holes` cleans the mask.
2. `extract_centrelines` thins it to a graph with one node per pixel.
3. `prune_spurs` and `remove_small_components` remove false side branches and small components.
4. `fit_tubes` smooths the branches, extends them to the border and measures their radii.
5. `graphdet.graph.simplify_curves` removes redundant nodes.

Lengths are in pixels; for anisotropic pixels, the unit is the edge length of a square or cube of equal volume. All
steps preserve scores and attributes. Importing this package imports Numba.
"""

from collections.abc import Sequence

import numpy as np

from graphdet.errors import InputError, format_option
from graphdet.graph.from_mask.holes import fill_holes
from graphdet.graph.from_mask.junctions import fuse_junctions, open_false_loops
from graphdet.graph.from_mask.labels import assign_labels
from graphdet.graph.from_mask.paths import BranchPaths
from graphdet.graph.from_mask.pruning import prune_spurs, remove_small_components, retract_endpoints
from graphdet.graph.from_mask.radii import find_radius_extremes, measure_radii
from graphdet.graph.from_mask.smoothing import extend_endpoints, smooth_branches
from graphdet.graph.from_mask.thinning import thin_mask
from graphdet.graph.from_mask.voxels import to_volume
from graphdet.graph.from_mask.widths import measure_widths
from graphdet.graph.graph import Graph, compute_pixel_size
from graphdet.graph.simplify import simplify_curves

__all__ = ["extract_centrelines", "fill_holes", "fit_tubes", "mask_to_graph", "prune_spurs", "remove_small_components"]

MAX_FOREGROUND = 1 << 30
# `extract_centrelines` removes the side branches that cannot be vessels under any options; see `prune_spurs`.
_MIN_PROTRUSION = 1.0
_MIN_SLENDERNESS = 1.5


def mask_to_graph(
    mask: np.ndarray,
    spacing: Sequence[float] | None = None,
    tolerance: float | None = 1.0,
    min_spur: float = 6.0,
    *,
    cover: np.ndarray | None = None,
    labels: np.ndarray | None = None,
) -> Graph:
    """Extract the centrelines and radii of the vessels in a mask.

    Args:
        mask: An array with 2 or 3 axes. Every non-zero value is foreground.
        spacing: The pixel size along each axis.
        tolerance: The maximum distance in pixels between an edge and the centreline. None keeps only junctions,
            endpoints, and the nodes that rings and parallel branches need to stay distinct.
        min_spur: The minimum protrusion of a side branch from its parent, in pixels. A side branch must also protrude
            by its own width.
        cover: The partial-volume fraction of each pixel, for sub-pixel radii; see `fit_tubes`.
        labels: An integer array of the mask's shape, from which each edge gets the attribute "label".

    Returns:
        A graph whose nodes are array indices, with radii in the unit of `spacing`.
    """
    mask = np.asarray(mask, bool)
    _validate_mask(mask)
    validate_length_options(tolerance, min_spur)
    spacing = Graph.empty(mask.ndim).replace(spacing=spacing).spacing  # validates it
    normalized_spacing = normalize_spacing(spacing, mask.ndim)

    mask = fill_holes(mask, normalized_spacing)
    graph = extract_centrelines(mask, normalized_spacing)
    graph = remove_small_components(prune_spurs(graph, mask, min_spur), min_spur / 2)
    if labels is not None:
        graph = assign_labels(graph, labels)
    graph = fit_tubes(graph, mask, cover).replace(node_attributes={}, rules={})
    tolerance = np.inf if tolerance is None else tolerance
    graph = simplify_curves(graph, tolerance, pinned=find_radius_extremes(graph, tolerance))
    return graph.with_spacing(spacing)


def extract_centrelines(mask: np.ndarray, spacing: np.ndarray | None = None) -> Graph:
    """Thin a mask to centrelines, without false loops or surface artifacts. Spurs remain.

    Args:
        mask: A boolean array with 2 or 3 axes, from `fill_holes`.
        spacing: The pixel size along each axis, from `normalize_spacing`. By default, pixels are isotropic.

    Returns:
        A graph with one node per centreline pixel, and the node attributes of `measure_widths`.
    """
    mask = to_volume(mask).reshape(mask.shape)
    graph = measure_widths(thin_mask(mask, np.ones(mask.ndim) if spacing is None else spacing), mask)
    if mask.ndim == 3:
        graph = open_false_loops(graph, mask)
    graph = retract_endpoints(prune_spurs(graph, mask, _MIN_PROTRUSION, _MIN_SLENDERNESS))
    return fuse_junctions(graph)


def fit_tubes(graph: Graph, mask: np.ndarray, cover: np.ndarray | None = None, dropped: Graph | None = None) -> Graph:
    """Smooth the centrelines, move their endpoints to the border or to the centre of a cap, and measure their radii.

    Args:
        graph: The result of `extract_centrelines`, which may have been pruned.
        mask: The mask from which `graph` was extracted.
        cover: The fraction of each pixel that is inside a vessel, from 0 to 1, or as uint8 from 0 to 255. It is counted
            inside `mask` and up to about two pixels outside. By default, each pixel of `mask` counts as 1.
        dropped: The nodes from `extract_centrelines` that were rejected. Their part of `mask` is excluded, and would
            otherwise be added to the adjacent vessels.

    Returns:
        `graph` with its nodes moved. Each edge has the radius of a circular tube of the volume assigned to it.
    """
    if cover is not None and cover.shape != mask.shape:
        raise InputError(f"`cover` has shape {cover.shape} but `mask` has {mask.shape}; they must share one grid.")
    paths = BranchPaths.from_graph(graph)
    graph = extend_endpoints(smooth_branches(graph, paths), mask, paths)
    return measure_radii(graph, paths, mask, cover, dropped)


def normalize_spacing(spacing: Sequence[float] | None, spatial_dims: int) -> np.ndarray:
    """Scale `spacing` to a pixel volume of 1, so that thresholds in pixels do not depend on its unit."""
    return np.ones(spatial_dims) if spacing is None else np.divide(spacing, compute_pixel_size(spacing))


def validate_length_options(tolerance: float | None, min_spur: float) -> None:
    """Raise an `InputError` unless `tolerance` and `min_spur` are valid arguments of `mask_to_graph`."""
    for name, value in (("tolerance", tolerance or 0), ("min_spur", min_spur)):
        if not value >= 0:
            raise InputError(f"{format_option(name)} must be >= 0 pixels; got {value}.")


def _validate_mask(mask: np.ndarray) -> None:
    if mask.ndim not in (2, 3) or not mask.size:
        raise InputError(f"a mask must have 2 or 3 axes and at least one pixel; got shape {mask.shape}.")
    if mask.size > MAX_FOREGROUND and np.count_nonzero(mask) > MAX_FOREGROUND:
        raise InputError(f"the mask has over {MAX_FOREGROUND:,} foreground pixels; use `graphdet.mask_to_graph`.")
