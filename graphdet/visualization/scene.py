"""The content that figures and pages share: graphs on one grid, their colours, and projections of their image."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphdet.errors import InputError
from graphdet.graph import Graph, Rule
from graphdet.graph.attributes import LABEL
from graphdet.graph.ragged import choose_even_indices
from graphdet.io import Image
from graphdet.io.pixels import drop_extreme_values
from graphdet.visualization import colours

_MAX_VOLUME_VALUES = 1 << 26  # a larger volume is read with a stride
_MARGIN_FRACTION = 0.02  # around a graph without an image shape
_CONTRAST_PERCENTILES = (0.5, 99.8)
_CONTRAST_SAMPLE_COUNT = 65_521  # a prime, so that the samples do not fall into a few columns


class ViewPlane(NamedTuple):
    """The array axes that run down and across a view."""

    down: int
    across: int

    @property
    def depth(self) -> int:
        """The axis along which a volume is viewed."""
        return 3 - self.down - self.across


class OverlayScene:
    """Titled graphs in one unit, over an optional image.

    Args:
        image: The background, or None.
        graphs: The graphs by title.
        colour_by: "label" or "radius". The default is "label" if any edge has a class.

    Attributes:
        graphs: The graphs by title, converted to one spacing.
        spacing: (D,) pixel size; ones if unknown.
        unit: The typeset unit of `spacing`.
        low: (D,) lower corner of the displayed box, in array indices.
        high: (D,) upper corner.
        radius_range: The radii at the ends of the colour ramp; None if no graph has radii.
        class_legend: A caption and a palette index for each class colour; empty if no edge has a class.
    """

    def __init__(self, image: Image | None, graphs: Mapping[str, Graph], colour_by: str | None = None) -> None:
        if colour_by not in (None, "label", "radius"):
            raise InputError(f"colour_by must be 'label' or 'radius'; got {colour_by!r}.")
        largest = max(graphs.values(), key=lambda graph: len(graph.nodes))
        grid = largest.grid if image is None or largest.spacing else image.grid
        shape = largest.shape if image is None else image.shape
        spatial_dims = len(shape) if shape else largest.spatial_dims
        self.graphs = {
            title: graph.with_spacing(grid.spacing) if len(graph.nodes) else Graph.empty(spatial_dims)
            for title, graph in graphs.items()
        }
        self.spacing = np.array(grid.spacing or np.ones(spatial_dims))
        self.unit = format_unit(grid.length_unit)
        self.low, self.high = self._compute_bounds(shape)
        self._image = image

        radii = [graph.radius for graph in self.graphs.values() if graph.radius is not None]
        self.radius_range = colours.compute_colour_range(np.concatenate([[], *radii]))
        label_arrays = [get_labels(graph) for graph in self.graphs.values()]
        self._class_colours = colours.assign_class_colours(label_arrays)
        self.class_legend = colours.build_class_legend(label_arrays)
        self.colour_by = colour_by or ("label" if self._class_colours else "radius")

    @property
    def extent(self) -> np.ndarray:
        """(D,) size of the displayed box, in `unit`."""
        return (self.high - self.low) * self.spacing

    @property
    def planes(self) -> list[ViewPlane]:
        """The main view and, for a volume, two side views. The main view looks along the shortest axis."""
        if len(self.spacing) == 2:
            return [ViewPlane(0, 1)]
        shortest = int(self.extent.argmin())
        down, across = (axis for axis in range(3) if axis != shortest)
        return [ViewPlane(down, across), ViewPlane(down, shortest), ViewPlane(shortest, across)]

    def compute_colour_indices(self, graph: Graph, colour_by: str) -> np.ndarray:
        """Return the (E,) palette indices of the edges of `graph`, by "label" or by "radius"."""
        if colour_by == "label":
            return colours.map_classes_to_palette(get_labels(graph), self._class_colours)
        if graph.radius is None or self.radius_range is None:
            return np.full(len(graph.edges), colours.DEFAULT_COLOUR_INDEX, np.uint8)
        return colours.map_values_to_palette(graph.radius, self.radius_range)

    def project_image(self, plane: ViewPlane, max_size: int, is_grey: bool = False) -> np.ndarray | None:
        """Return the maximum-intensity projection onto `plane` as grey or RGB bytes, or None without an image.

        The contrast is stretched, and neither side exceeds `max_size` pixels. `is_grey` averages the colours.
        """
        if self._image is None:
            return None
        if len(self.spacing) == 2:
            pixels = self._image.valid_array(math.ceil(max(self._image.shape) / max_size))
        else:
            pixels = np.fmax.reduce(self._orient_volume(plane, max_size))  # unlike `max`, this ignores NaN
        return _stretch_contrast(pixels, is_grey)

    def slice_image(self, plane: ViewPlane, max_size: int, max_pixels: int) -> list[tuple[int, int, np.ndarray]]:
        """Cut the volume into slices parallel to `plane`, with one contrast for all.

        Args:
            plane: The axes that become rows and columns.
            max_size: Maximum number of pixels along a side of a slice.
            max_pixels: Maximum total. Above it, each slice is the maximum over a slab of adjacent slices.

        Returns:
            The first index, last index and grey or RGB bytes of each slab. The list is empty without a 3D image.
        """
        if self._image is None or len(self.spacing) == 2:
            return []
        volume = self._orient_volume(plane, max_size)
        thickness = math.ceil(math.prod(volume.shape[:3]) / max_pixels)
        starts = np.arange(0, len(volume), thickness)
        slabs = _stretch_contrast(np.stack([np.fmax.reduce(volume[start : start + thickness]) for start in starts]))
        stride = self._strided_volume[1]
        lasts = np.minimum(starts + thickness, len(volume)) - 1
        return list(zip((stride * starts).tolist(), (stride * lasts).tolist(), slabs))

    @cached_property
    def _strided_volume(self) -> tuple[np.ndarray, int]:
        assert self._image is not None
        stride = self._image.step_for(_MAX_VOLUME_VALUES // self._image.channels)
        return self._image.valid_array(stride), stride

    def _orient_volume(self, plane: ViewPlane, max_size: int) -> np.ndarray:
        """Return the volume with axes (depth, down, across, channel)."""
        volume = self._strided_volume[0].transpose(plane.depth, *plane, 3)
        row_stride, column_stride = (math.ceil(size / max_size) for size in volume.shape[1:3])
        return volume[:, ::row_stride, ::column_stride]

    def _compute_bounds(self, shape: tuple[int, ...] | None) -> tuple[np.ndarray, np.ndarray]:
        spatial_dims = len(self.spacing)
        if shape is None and any(len(graph.nodes) for graph in self.graphs.values()):
            nodes = np.concatenate([graph.nodes for graph in self.graphs.values()])
            low, high = nodes.min(0), nodes.max(0)
            margin = (_MARGIN_FRACTION * ((high - low) * self.spacing).max() or 1) / self.spacing
            return low - margin, high + margin
        return np.full(spatial_dims, -0.5), np.subtract(shape or np.ones(spatial_dims), 0.5)


def get_labels(graph: Graph) -> np.ndarray:
    """Return the (E,) `label` attribute, or zeros (no class) if `graph` has no categorical attribute of that name."""
    labels = graph.edge_attributes.get(LABEL)
    if labels is None or graph.rule_of(LABEL, labels) != Rule.CLASS:
        return np.zeros(len(graph.edges), np.uint8)
    return labels


def format_unit(unit: str | None) -> str:
    """Typeset a graph's `length_unit`, or a power of it: "um^2" becomes "µm²"."""
    return "spacing units" if unit is None else unit.replace("um", "µm").replace("^2", "²").replace("^3", "³")


def _stretch_contrast(pixels: np.ndarray, is_grey: bool = False) -> np.ndarray:
    """Convert channels-last pixels to bytes. Three channels stay RGB unless `is_grey`; others are averaged."""
    pixels = pixels.astype(np.float32, order="C")
    if is_grey or pixels.shape[-1] != 3:
        pixels = pixels.mean(-1)
    sample = pixels.ravel()[choose_even_indices(pixels.size, _CONTRAST_SAMPLE_COUNT)]
    sample = drop_extreme_values(sample[np.isfinite(sample)])
    low, high = np.percentile(sample, _CONTRAST_PERCENTILES) if sample.size else (0.0, 0.0)
    if low == high:  # a sparse mask
        high = pixels[np.isfinite(pixels)].max(initial=low)
    pixels -= np.float32(low)
    pixels *= np.float32(255 / (high - low or 1))
    return np.fmax(pixels, 0, out=pixels).clip(0, 255, out=pixels).astype(np.uint8)
