"""Resampling an image, its mask and its graph to a model's pixels, and its results back."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from graphdet.errors import InputError, format_option, format_shape
from graphdet.graph import Graph, Grid
from graphdet.graph.graph import compute_pixel_size
from graphdet.graph.units import get_unit_factor
from graphdet.io.pixels import LazyPixels, Region, make_full_slices

MIN_RESAMPLING_FACTOR = 1.1  # a smaller change of resolution is not worth the blur
MAX_RESAMPLING_FACTOR = 16.0  # a larger one indicates mismatched units
_MAX_ISOTROPIC_RATIO = 2.0  # the largest isotropic spacing, over a voxel's smallest
_MIN_SLAB_TAPS = 8  # a slab's rows over the filter's taps, so that neighbouring slabs overlap little


def make_isotropic_spacing(spacing: Sequence[float]) -> tuple[float, ...]:
    """Return the isotropic spacing that replaces `spacing`: of equal volume, unless that loses much detail."""
    if max(spacing) < MIN_RESAMPLING_FACTOR * min(spacing):
        return tuple(spacing)
    return (min(compute_pixel_size(spacing), _MAX_ISOTROPIC_RATIO * min(spacing)),) * len(spacing)


def convert_spacing(
    spacing: Sequence[float] | None, unit: str | None, target_unit: str | None
) -> tuple[float, ...] | None:
    """Convert a `spacing` from its `unit` to `target_unit`. If either is unknown, they are assumed equal."""
    if spacing is None:
        return None
    factor = 1.0 if unit is None or target_unit is None else get_unit_factor(unit, target_unit)
    return tuple(step * factor for step in spacing)


class AxisFilter(NamedTuple):
    """The interpolation along one axis.

    Attributes:
        axis: The axis that it resamples.
        indices: (outputs, taps) source pixels of each output pixel.
        weights: (outputs, taps) their weights.
    """

    axis: int
    indices: np.ndarray
    weights: np.ndarray

    @classmethod
    def from_taps(cls, axis: int, indices: np.ndarray, weights: np.ndarray) -> tuple[slice, Self]:
        """Return the range of source pixels that `indices` span, and the filter whose indices start there."""
        first = int(indices.min())
        return slice(first, int(indices.max()) + 1), cls(axis, indices - first, weights)


class RegionFilter(NamedTuple):
    """Computes one region of a resampled image.

    Attributes:
        source_region: The source pixels that it needs.
        axis_filters: For the axes that change, in the order in which they are applied.
    """

    source_region: Region
    axis_filters: list[AxisFilter]

    def apply(self, values: Tensor) -> Tensor:
        """Resample the channels-last float32 `values` of `source_region`, on their device."""
        for axis, indices, weights in self.axis_filters:
            rows = values.movedim(axis, 0)
            # An embedding bag is a sparse matrix product that every device has.
            filtered = F.embedding_bag(
                torch.from_numpy(indices).to(values.device),
                rows.flatten(1).contiguous(),
                per_sample_weights=torch.from_numpy(weights).to(values.device),
                mode="sum",
            )
            values = filtered.unflatten(1, rows.shape[1:]).movedim(0, axis)
        return values

    def split(self, slab_rows: int) -> list[RegionFilter]:
        """Split the result along axis 0, into slabs that each need about `slab_rows` rows of the source.

        Their source regions are relative to this filter's. Without a filter for axis 0, there is one slab.
        """
        row_filter = next((axis_filter for axis_filter in self.axis_filters if axis_filter.axis == 0), None)
        if row_filter is None:
            return [RegionFilter((slice(None),), self.axis_filters)]
        output_rows, tap_count = row_filter.indices.shape
        slab_count = (row_filter.indices.max() + 1) // max(slab_rows, _MIN_SLAB_TAPS * tap_count)
        slabs = []
        for rows in np.array_split(np.arange(output_rows), np.clip(slab_count, 1, output_rows)):
            source_rows, slab_filter = AxisFilter.from_taps(0, row_filter.indices[rows], row_filter.weights[rows])
            axis_filters = [slab_filter if other is row_filter else other for other in self.axis_filters]
            slabs.append(RegionFilter((source_rows,), axis_filters))
        return slabs


@dataclass(frozen=True)
class Resampling:
    """The change from one grid of pixels to another over the same area. Their outer borders coincide.

    Attributes:
        source: The shape of the image.
        target: The shape of the result.
    """

    source: tuple[int, ...]
    target: tuple[int, ...]

    @classmethod
    def from_factors(cls, shape: Sequence[int], factors: float | Sequence[float] | np.ndarray) -> Self:
        """Enlarge an image of `shape` by one factor, or by one for each axis."""
        return cls(tuple(shape), tuple(np.rint(np.multiply(shape, factors)).clip(1).astype(int).tolist()))

    @classmethod
    def for_model(
        cls, grid: Grid, spacing: Sequence[float] | None, scale: float | Sequence[float] | None = None
    ) -> Self:
        """Choose the pixels in which a model sees an image.

        Args:
            grid: The image's grid. A spacing of all ones counts as none, since formats write that when no spacing was
                given.
            spacing: The model's spacing, in the image's unit. If either has none, the image's pixels are only made
                isotropic.
            scale: Replaces the model's spacing: one factor by which to enlarge the isotropic pixels, or a factor for
                each axis.

        Raises:
            InputError: For a scale, or a ratio of the spacings, beyond `MAX_RESAMPLING_FACTOR`.
        """
        assert grid.shape is not None
        image_spacing = grid.spacing or (1.0,) * len(grid.shape)
        factors = np.divide(image_spacing, make_isotropic_spacing(image_spacing))
        if scale is not None:
            scales = _validate_scale(scale, len(image_spacing))
            return cls.from_factors(grid.shape, scales * factors if len(scales) == 1 else scales)
        if spacing is not None and set(image_spacing) != {1}:
            factors = np.divide(image_spacing, spacing)
        if spacing is not None and abs(np.log(factors)).max() > math.log(MAX_RESAMPLING_FACTOR):
            raise InputError(
                f"the image's spacing is {format_shape(image_spacing)} and the model's {format_shape(spacing)}, as if "
                f"in different units; give {format_option('spacing')} with {format_option('unit')}, "
                f"or {format_option('scale')}."
            )
        if factors.max() > MAX_RESAMPLING_FACTOR:
            raise InputError(
                f"the spacing of {format_shape(image_spacing)} is far longer along one axis; check it, "
                f"or give {format_option('spacing')}."
            )
        is_near = abs(np.log(factors)) < math.log(MIN_RESAMPLING_FACTOR)
        return cls.from_factors(grid.shape, np.where(is_near, 1, factors))

    @property
    def factors(self) -> np.ndarray:
        """For each axis, the result's pixels for each of the image's."""
        return np.divide(self.target, self.source)

    @property
    def inverse(self) -> Resampling:
        """The resampling from `target` back to `source`."""
        return Resampling(self.target, self.source)

    def resample_graph(self, graph: Graph) -> Graph:
        """Move a graph to the result's pixels, which are then the unit of its radii too. It keeps no spacing."""
        graph = graph.on_grid(Grid(self.source)).replace(shape=self.target)
        if self.source == self.target:
            return graph
        moved = graph.replace(nodes=(graph.nodes + 0.5) * self.factors - 0.5)
        return moved.with_lengths_scaled(compute_pixel_size(self.factors.tolist()))

    def resample_mask(self, mask: np.ndarray) -> np.ndarray:
        """Return the fraction of each new pixel that a boolean `mask` covers."""
        if self.source == self.target:
            return mask
        return self.resample_pixels(lambda box: mask[box][..., None])[make_full_slices(self.target)][..., 0].astype(
            np.float16
        )

    def resample_spacing(self, spacing: Sequence[float] | None) -> tuple[float, ...] | None:
        """Return the size of a new pixel from the `spacing` of the old ones."""
        return None if spacing is None else tuple(np.divide(spacing, self.factors).tolist())

    def resample_pixels(self, read: Callable[[Region], np.ndarray], channels: int = 1) -> LazyPixels:
        """Resample any values: linearly, and with averaging where pixels get larger.

        Args:
            read: Returns the channels-last values in a region of the source.
            channels: Their number of channels.

        Returns:
            float32 values, whose regions agree wherever they overlap.
        """

        def read_region(region: Region) -> np.ndarray:
            region_filter = self.make_filter(region)
            values = torch.from_numpy(read(region_filter.source_region).astype(np.float32))
            return region_filter.apply(values).numpy()

        return LazyPixels((*self.target, channels), read_region)

    def make_filter(self, region: Region) -> RegionFilter:
        """Plan the interpolation of a `region` of the result: linear, with averaging where pixels get larger."""
        outputs = [np.arange(size)[part] for part, size in zip(region, self.target)]
        if not all(map(len, outputs)):
            return RegionFilter(tuple(slice(0, 0) for _ in outputs), [])
        source_region = [slice(*part.indices(size)) for part, size in zip(region, self.target)]
        axis_filters = []
        # Shrinking first leaves less to enlarge. Of similar factors, axis 0 is first: it needs no transposition.
        for axis in np.argsort(np.log2(self.factors).round(), kind="stable").tolist():
            if self.factors[axis] != 1:
                taps = _compute_taps(outputs[axis], self.factors[axis], self.source[axis])
                source_region[axis], axis_filter = AxisFilter.from_taps(axis, *taps)
                axis_filters.append(axis_filter)
        return RegionFilter(tuple(source_region), axis_filters)


def _validate_scale(scale: float | Sequence[float], axis_count: int) -> np.ndarray:
    scales = np.ravel(scale).astype(float)
    if (
        len(scales) not in (1, axis_count)
        or not ((scales >= 1 / MAX_RESAMPLING_FACTOR) & (scales <= MAX_RESAMPLING_FACTOR)).all()
    ):
        raise InputError(
            f"{format_option('scale')} must be one number, or one for each axis, "
            f"from 1/{MAX_RESAMPLING_FACTOR:g} to {MAX_RESAMPLING_FACTOR:g}; got {scale}."
        )
    return scales


def _compute_taps(outputs: np.ndarray, factor: float, source_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the (outputs, taps) source indices and weights of a triangular filter along one axis."""
    centres = ((outputs + 0.5) / factor - 0.5).clip(0, source_size - 1)
    radius = max(1 / factor, 1)
    indices = np.floor(centres - radius).astype(int)[:, None] + 1 + np.arange(math.ceil(2 * radius))
    weights = (1 - abs(indices - centres[:, None]) / radius).clip(0) * ((indices >= 0) & (indices < source_size))
    weights /= weights.sum(1, keepdims=True)
    return indices.clip(0, source_size - 1), weights.astype(np.float32)
