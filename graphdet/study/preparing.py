"""Preparing the graph of a case for measurement: reading it, applying its spacing and unit, and filtering it."""

import math

import numpy as np

from graphdet.errors import InputError, format_option, format_shape, wrap_read_errors
from graphdet.graph import Graph, Grid, clip
from graphdet.graph.measure import drop_small_components, filter_by_radius
from graphdet.graph.units import get_standard_unit
from graphdet.graph.vessels import separate_crossings
from graphdet.io import read_graph
from graphdet.io.images import ImageSource, read_grid
from graphdet.study.cases import StudyCase
from graphdet.study.roi import RoiImage
from graphdet.study.settings import StudySettings
from graphdet.study.spacing import SpacingOverride, align_to_image, has_index_coordinates, is_blank, transfer_grid

_MAX_OVERHANG_PIXELS = 1.0
_MAX_ASPECT_CHANGE = 1.1  # of a voxel, which keeps the error of a radius below 5 %


def prepare_graph(case: StudyCase, roi: RoiImage | None, settings: StudySettings) -> tuple[Graph, list[str]]:
    """Read the graph of a case, and apply the settings to it.

    Args:
        case: The graph and its image.
        roi: The regions, whose grid the graph takes if it has neither an image nor a shape.
        settings: The spacing, unit and filters.

    Returns:
        The graph, and warnings about it.
    """
    saved_graph, graph, spacing = _read_on_grid(case, roi, settings)
    warnings = []
    if case.image is not None and _exceeds_image(graph):  # otherwise its densities would be too high
        warnings.append(f"{case.path} extends beyond its image; only the part inside is measured.")
        graph = clip(graph, np.full(graph.spatial_dims, -0.5), np.subtract(graph.shape or (), 0.5))
    with wrap_read_errors(case.path, "graph"):
        graph = spacing.apply(graph)
        warnings += [f"{case.path}: {message}" for message in _check_voxel_aspect(saved_graph, graph)]
        unit = settings.to_unit or (graph.unit and get_standard_unit(graph.unit))
        if unit and unit != graph.unit and not is_blank(graph):
            graph = graph.in_unit(unit)
        return _apply_filters(graph, settings), warnings


def _read_on_grid(
    case: StudyCase, roi: RoiImage | None, settings: StudySettings
) -> tuple[Graph, Graph, SpacingOverride]:
    """Return the graph as saved, the graph on the grid of its image, and the spacing that is still to be applied."""
    row_spacing = case.group_row.spacing
    spacing = SpacingOverride(row_spacing.sizes or settings.spacing.sizes, row_spacing.unit or settings.spacing.unit)
    image: ImageSource | Grid | None = case.image
    if image is None or has_index_coordinates(case.graph):
        saved_graph = case.graph if isinstance(case.graph, Graph) else read_graph(case.graph)
        if image is None and roi is not None and saved_graph.shape is None:
            image = roi.grid
        if image is None:
            return saved_graph, saved_graph, spacing
        if has_index_coordinates(case.graph):
            grid = image if isinstance(image, Grid) else read_grid(image)
            with wrap_read_errors(case.path, "graph"):
                return saved_graph, transfer_grid(saved_graph, grid), spacing
    # A unit without sizes is that of the file's world coordinates, and is needed to convert them to indices.
    graph = align_to_image(case.graph, image, settings.space, None if spacing.sizes else spacing.unit)
    return graph, graph, spacing if spacing.sizes else SpacingOverride()


def _check_voxel_aspect(saved_graph: Graph, graph: Graph) -> list[str]:
    """Refuse a spacing that changes the shape of the voxels in which a volume was traced. Returns warnings."""
    if graph.spatial_dims != 3 or graph.radius is None or not len(graph.edges):
        return []
    stretch = np.divide(graph.spacing or 1, saved_graph.spacing or 1)
    if stretch.max() <= _MAX_ASPECT_CHANGE * stretch.min():
        return []
    old = f"a spacing of {_format_spacing(saved_graph)}" if saved_graph.spacing else "no spacing"
    if saved_graph.shape is None:  # imported from another program, so it cannot be traced again
        return [f"the radii were saved with {old}, and are only estimates for voxels of {_format_spacing(graph)}."]
    raise InputError(
        f"the stack was traced with {old}, so its radii cannot be converted to voxels of {_format_spacing(graph)}; "
        f"run predict or mask2graph again with {format_option('spacing', graph.spacing)}."
    )


def _format_spacing(graph: Graph) -> str:
    return format_shape(f"{size:g}" for size in graph.spacing or (1,) * graph.spatial_dims)


def _exceeds_image(graph: Graph) -> bool:
    margin = 0.5 + _MAX_OVERHANG_PIXELS
    return bool((graph.nodes < -margin).any() or (graph.nodes > np.add(graph.shape or np.inf, margin - 1)).any())


def _apply_filters(graph: Graph, settings: StudySettings) -> Graph:
    # Small components are removed first, because the later steps split large components into parts that must stay.
    if settings.min_component is not None:
        graph = drop_small_components(graph, settings.min_component)
    if settings.split_crossings:
        if graph.spatial_dims != 2:
            raise InputError(f"{format_option('split_crossings', True)} needs a 2D graph; omit it for a volume.")
        graph = separate_crossings(graph)
    if settings.min_radius is not None or settings.max_radius is not None:
        max_radius = math.inf if settings.max_radius is None else settings.max_radius
        graph = filter_by_radius(graph, settings.min_radius or 0, max_radius)
    return graph
