"""`Image`: pixels, in memory or on disk, with their geometry."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from graphdet.errors import InputError, format_option, format_shape
from graphdet.graph import Grid
from graphdet.io.channels import (
    RGB_NAMES,
    ChannelChoice,
    find_channel_indices,
    format_channels,
    name_color_channels,
    suggest_axes,
)
from graphdet.io.pixels import (
    LazyPixels,
    Pixels,
    Region,
    average_channels,
    compute_uniform_step,
    crop_pixels,
    find_no_data,
    make_full_slices,
    make_strided_slices,
)

MAX_ARRAY_CHANNELS = 4  # a longer last axis of an array is a spatial axis


class NamedSegment(NamedTuple):
    """One structure of a segmentation file.

    Attributes:
        name: The name that the file gives the structure.
        layer: The index of the channel that holds it. Overlapping structures are in different channels.
        value: Its pixel value in that channel.
    """

    name: str
    layer: int
    value: int


@dataclass(frozen=True, eq=False)
class Image:
    """A 2D or 3D image.

    Attributes:
        pixels: (*shape, C) values. The channel axis is always present, so colour and depth are never confused.
        spacing, affine, crs, unit, space: See `Grid`.
        nodata: The value that marks pixels without data. NaN and infinity always do.
        stains: The channel names ("" if unknown) if the channels are separate images and not the colours of one.
        palette: (N, 3) colours, if the file stores indices into them. The indices of a mask are its labels.
        segments: The structures that a segmentation file names.
        spacing_note: What the file leaves open about its spacing; see `describe_missing_spacing`.
    """

    pixels: Pixels
    spacing: tuple[float, ...] | None = None
    affine: np.ndarray | None = None
    crs: str | None = None
    unit: str | None = None
    space: str | None = None
    nodata: float | None = field(default=None, kw_only=True)
    stains: tuple[str, ...] | None = field(default=None, kw_only=True)
    palette: np.ndarray | None = field(default=None, kw_only=True)
    segments: tuple[NamedSegment, ...] = field(default=(), kw_only=True)
    spacing_note: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if len(self.shape) not in (2, 3) or not math.prod(self.pixels.shape):
            raise InputError(
                f"the array is {format_shape(self.shape)}, but an image has 2 or 3 axes that are not empty; "
                f"save one image or volume per file, or name the axes with {format_option('axes')}."
            )
        if self.spacing is not None and (
            len(self.spacing) != len(self.shape) or not all(0 < step < math.inf for step in self.spacing)
        ):
            raise InputError(f"the spacing must be {len(self.shape)} positive numbers, not {self.spacing}.")
        if isinstance(self.pixels, np.ndarray):
            check_real_dtype(self.pixels.dtype)

    @classmethod
    def from_array(cls, array: np.ndarray, spatial_dims: int) -> Image:
        """Wrap an `array` with `spatial_dims` axes, optionally followed by an axis of up to four channels."""
        if array.ndim == spatial_dims:
            return cls(array[..., None])
        if array.ndim == spatial_dims + 1 and array.shape[-1] <= MAX_ARRAY_CHANNELS:
            return cls(array)
        raise InputError(
            f"an array of {format_shape(array.shape)} is not a {spatial_dims}D image with its channels last."
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """The spatial shape, without the channel axis."""
        return self.pixels.shape[:-1]

    @property
    def channels(self) -> int:
        """The number of channels: 1 for grayscale, 3 for RGB."""
        return self.pixels.shape[-1]

    @property
    def grid(self) -> Grid:
        """The shape, spacing and world coordinates."""
        return Grid(self.shape, self.spacing, self.affine, self.crs, self.unit, self.space)

    def array(self, step: int = 1) -> np.ndarray:
        """Read every `step`-th pixel along each axis, channels last."""
        return self.pixels[make_strided_slices(make_full_slices(self.shape), [step] * len(self.shape))]

    def valid_array(self, step: int = 1) -> np.ndarray:
        """Read pixels as `array` does. If any is no-data, return floats with NaN at those pixels."""
        pixels = self.array(step)
        is_missing = find_no_data(pixels, self.nodata)
        return np.where(is_missing[..., None], np.float32(np.nan), pixels) if is_missing.any() else pixels

    def step_for(self, count: int) -> int:
        """Return the step that, applied along every axis, leaves at most about `count` pixels."""
        return compute_uniform_step(self.shape, count)

    def crop(self, box: Region) -> Image:
        """Return the part of the image in `box`, at the same world position. No pixel is read or copied."""
        if box == make_full_slices(self.shape):
            return self
        affine = None
        if self.grid.has_world_coordinates:
            affine = self.grid.get_affine(len(box)).copy()
            affine[:, -1] = affine @ [*(span.start for span in box), 1]
        return replace(self, pixels=crop_pixels(self.pixels, box), affine=affine)

    def slab(self, first: int, stop: int) -> Image:
        """Return the slices from `first` up to `stop` along the last axis, without a world position."""
        return replace(
            self.crop((*make_full_slices(self.shape[:-1]), slice(first, stop))), affine=None, crs=None, space=None
        )

    def describe_missing_spacing(self) -> str | None:
        """Return a warning if a volume has no spacing or the file's calibration is incomplete, and otherwise None."""
        note = self.spacing_note
        if note is None and self.spacing is None and len(self.shape) == 3:
            note = "the volume declares no spacing, so its voxels are treated as cubes and lengths are in pixels"
        return note and f"{note}; give {format_option('spacing')} and {format_option('unit')}."

    def with_spacing(self, spacing: float | Sequence[float] | None, unit: str | None = None) -> Image:
        """Return the image with another spacing or unit than its file declares.

        Args:
            spacing: The pixel size along each axis, or one size for all. None keeps the current spacing.
            unit: The unit of the spacing, such as "um". By default, a new spacing has no unit.
        """
        if spacing is None and unit is None:
            return self
        if spacing is None and self.spacing is None:
            raise InputError(
                f"the image has no spacing that could be in {unit}; "
                f"give {format_option('spacing')} with {format_option('unit')}."
            )
        steps = tuple(np.array(self.spacing if spacing is None else spacing, float, ndmin=1).tolist())
        steps *= len(self.shape) if len(steps) == 1 else 1
        validated = replace(self, spacing=steps, spacing_note=self.spacing_note if spacing is None else None)
        grid = self.grid.with_spacing(steps, unit).in_standard_unit()
        return replace(validated, spacing=grid.spacing, affine=grid.affine, unit=grid.unit)

    def select_channel(self, choice: ChannelChoice) -> Image:
        """Return the image with only the channels in `choice`: an index, a name, or several. None keeps all."""
        if choice is None:
            return self
        indices = find_channel_indices(choice, self.stains or name_color_channels(self.channels), self.channels)
        pixels = LazyPixels((*self.shape, len(indices)), lambda region: self.pixels[region][..., indices])
        return replace(self, pixels=pixels, stains=None, palette=None, segments=())

    def with_channels(self, count: int) -> Image:
        """Return the image with `count` channels: colours are averaged to grayscale, and grayscale is repeated.

        Raises:
            InputError: If stains would be averaged, or treated as red, green and blue.
        """
        if self.stains is not None and (count != self.channels or count == len(RGB_NAMES)):
            hint = " (or 'all', for a model that was trained on them)" * (count == self.channels)
            raise InputError(
                f"the image has {format_channels(self.stains)}; "
                f"choose one with {format_option('channel')}{hint}.{suggest_axes(self.stains)}"
            )
        if count == self.channels:
            return self
        if 1 not in (count, self.channels):
            raise InputError(
                f"the image has {self.channels} channels, but the model takes {count}; "
                f"choose them with {format_option('channel')}, or set model.in_channels."
            )
        if count == 1:
            return replace(self, pixels=LazyPixels((*self.shape, 1), self._read_grayscale), nodata=None)
        repeated = LazyPixels((*self.shape, count), lambda region: self.pixels[region].repeat(count, -1))
        return replace(self, pixels=repeated)

    def _read_grayscale(self, region: Region) -> np.ndarray:
        values = self.pixels[region]
        grayscale = average_channels(values)
        if self.nodata is not None:
            grayscale = np.where(find_no_data(values, self.nodata), np.nan, grayscale)
        return np.expand_dims(grayscale, -1)


def check_real_dtype(dtype: np.dtype) -> None:
    """Raise an `InputError` unless `dtype` is a boolean, integer or floating-point type."""
    if dtype.kind not in "buif":
        raise InputError(f"the pixels are of type {dtype}; save them as integers or floats.")
