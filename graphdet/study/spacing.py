"""Applying a user's spacing, or the grid of an image, to a graph."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphdet.errors import InputError, format_option, wrap_read_errors
from graphdet.graph import Graph, Grid
from graphdet.graph.graph import compute_pixel_size
from graphdet.graph.units import parse_unit
from graphdet.graph.vectors import divide_or_default
from graphdet.io import read_graph
from graphdet.io.graphs.alignment import align_to_grid
from graphdet.io.images import ImageSource, read_grid


@dataclass(frozen=True)
class SpacingOverride:
    """A pixel size and unit that replace those of a graph. Either may be omitted.

    Attributes:
        sizes: One size for all axes, one for each array axis, or sizes by world axis ("x", "y" and "z").
        unit: The unit of `sizes`. Without sizes, the unit of a graph's own spacing, if that has none.
    """

    sizes: Sequence[float] | Mapping[str, float] = ()
    unit: str | None = None

    def apply(self, graph: Graph) -> Graph:
        """Return `graph` with this spacing and unit."""
        unit = parse_unit(self.unit)
        if self.sizes:
            return _rescale_graph(graph, self._resolve_sizes(graph), unit)
        if unit is None or unit == graph.unit or is_blank(graph):
            return graph
        if graph.spacing is None:
            raise InputError(f"the graph is in pixels; give their size in {unit} with {format_option('spacing')}.")
        if graph.unit is not None:
            raise InputError(
                f"the graph is in {graph.unit}, not {unit}; convert it with {format_option('to_unit')}, "
                f"or correct it with {format_option('spacing')}."
            )
        return graph.replace(unit=unit)

    def _resolve_sizes(self, graph: Graph) -> tuple[float, ...]:
        """Return one size for each array axis of `graph`."""
        spatial_dims = graph.spatial_dims
        if not isinstance(self.sizes, Mapping):
            return tuple(self.sizes) * spatial_dims if len(self.sizes) == 1 else tuple(self.sizes)
        world_axes = ["xyz"[axis] for axis in abs(graph.grid.get_affine(spatial_dims)[:-1, :-1]).argmax(0)]
        if missing := sorted(set(world_axes) - set(self.sizes)):
            raise InputError(f"the groups table gives no spacing along {missing[0]}; add spacing_{missing[0]}.")
        return tuple(self.sizes[axis] for axis in world_axes)


def is_blank(graph: Graph) -> bool:
    """Return whether `graph` has neither nodes nor a shape, so that its axes and unit are meaningless."""
    return not len(graph.nodes) and graph.shape is None


def has_index_coordinates(source: Graph | Path) -> bool:
    """Return whether a graph is stored as array indices on its own grid, as in graphdet's JSON."""
    return isinstance(source, Graph) or source.suffix.lower() == ".json"


def align_to_image(
    source: Graph | Path, image: ImageSource | Grid, space: str | None = None, unit: str | None = None
) -> Graph:
    """Return a graph in the array indices of its image.

    Args:
        source: The graph or its file.
        image: The image or its grid.
        space: "LPS" or "RAS", for a file in world coordinates that names neither.
        unit: The unit of a file in world coordinates that names none.
    """
    grid = image if isinstance(image, Grid) else read_grid(image)
    if isinstance(source, Path) and not has_index_coordinates(source):
        if isinstance(image, ImageSource) and image.series is None:  # its name selects the rows of a SpaceNet table
            return read_graph(source, image.path, space=space, unit=unit)
        return read_graph(source, grid, space=space, unit=unit)
    graph = read_graph(source, space=space) if isinstance(source, Path) else source
    with wrap_read_errors(source if isinstance(source, Path) else "the graph", "graph"):
        return transfer_grid(graph, grid)


def transfer_grid(graph: Graph, grid: Grid) -> Graph:
    """Give a graph in array indices the grid of its image.

    A graph keeps a spacing of its own, because the user may have set it to correct the image's.
    """
    aligned = align_to_grid(graph, grid, is_in_world=False)
    if grid.spacing is None or is_blank(graph) or not np.array_equal(aligned.nodes, graph.nodes):
        return aligned
    has_own_spacing = graph.unit is not None or set(graph.spacing or ()) - {1.0}
    if has_own_spacing and not np.allclose(graph.spacing or 1, grid.spacing, atol=0):
        return graph.replace(shape=grid.shape)
    return aligned.replace(radius=_rescale_graph(graph, grid.spacing, None).radius, unit=graph.unit or grid.unit)


def _rescale_graph(graph: Graph, spacing: tuple[float, ...], unit: str | None) -> Graph:
    """Change the spacing of a graph so that each vessel covers the same number of pixels as before.

    If the pixels change shape, the new radius of an edge depends on its direction.
    """
    if is_blank(graph) and len(spacing) in (2, 3):
        graph = Graph.empty(len(spacing))
    if len(spacing) != graph.spatial_dims or not all(0 < size < math.inf for size in spacing):
        raise InputError(f"the spacing must be {graph.spatial_dims} positive numbers; got {spacing}.")
    grid = graph.grid.with_spacing(spacing, unit)
    rescaled = graph.with_spacing(spacing).replace(affine=grid.affine, unit=grid.unit)
    stretch = np.divide(spacing, graph.spacing or 1)
    if rescaled.radius is None or np.allclose(stretch, stretch[0], rtol=1e-9, atol=0):
        return rescaled
    axial_stretch = divide_or_default(rescaled.lengths, graph.lengths * compute_pixel_size(stretch.tolist()), default=1)
    return rescaled.replace(radius=rescaled.radius / axial_stretch ** (1 / (graph.spatial_dims - 1)))
