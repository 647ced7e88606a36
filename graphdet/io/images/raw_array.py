"""An array in the layout of its file, and its conversion to an `Image`."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphdet.errors import InputError, format_option, format_shape, wrap_read_errors
from graphdet.graph import Grid
from graphdet.io.channels import RGB_NAMES, ChannelChoice, find_channel_indices, name_color_channels
from graphdet.io.image import Image, NamedSegment, check_real_dtype
from graphdet.io.images.calibration import Calibration
from graphdet.io.images.decoding import MAX_EAGER_VALUES, MAX_VALUES, check_fits_in_memory, check_size
from graphdet.io.pixels import LazyPixels, Region, to_ranges, to_slice

# The axis types. A channel is a stain, a band or a class; the colour axis holds the red, green and blue of one image.
SPACE = "X"
TIME = "T"
CHANNEL = "C"
COLOR = "S"

_TYPE_BY_LETTER = {**dict.fromkeys("ZYX", SPACE), **dict.fromkeys("CEλΛ", CHANNEL), "S": COLOR}
_USER_AXES = re.compile(r"(?!.*(.).*\1)(?=.*Y)(?=.*X)[TZCYXS]+")  # distinct letters that include Y and X
_MAX_TIME_POINTS_OR_CHANNELS = 1 << 20
_MAX_UNLABELLED_CHANNELS = 8
# For each value of the Orientation tag of TIFF and EXIF: whether to reverse the rows, to reverse the columns, and
# then to transpose.
_ORIENTATIONS = {2: (0, 1, 0), 3: (1, 1, 0), 4: (1, 0, 0), 5: (0, 0, 1), 6: (1, 0, 1), 7: (1, 1, 1), 8: (0, 1, 1)}


class RawImageArray(NamedTuple):
    """One series of an image file, as a reader returns it.

    Attributes:
        shape: The shape of the array.
        read: Returns the part of the array that a tuple of slices selects, one for each axis. No slice is empty or
            has a negative step.
        axes: The type of each axis: "X" for space, "T" for time, "C" for channels or "S" for the colours of RGB.
        grid: The geometry of the spatial axes.
        channel_names: The name of each channel, if the file has them.
        nodata: The value that the file declares for pixels without data.
        palette: (N, 3) colours, if the file stores indices that `read` converts to these colours.
        files: All files that hold its pixels, if each of several describes the whole series, as in OME-TIFF.
        name: The name of the series in the file.
        calibration: The declared pixel sizes, which apply if `grid` has no spacing.
        default_channels: The channels to read unless the user chooses, such as the RGB bands of a multispectral file.
        segments, spacing_note: See `Image`.
    """

    shape: Sequence[int]
    read: Callable[[Region], Any]
    axes: str
    grid: Grid = Grid()
    channel_names: Sequence[str] = ()
    nodata: float | None = None
    palette: np.ndarray | None = None
    files: frozenset[Path] = frozenset()
    name: str = ""
    calibration: Calibration = Calibration()
    default_channels: Sequence[int] = ()
    segments: tuple[NamedSegment, ...] = ()
    spacing_note: str | None = None

    @property
    def time_point_count(self) -> int:
        """The number of time points."""
        return self._count_elements(TIME)

    def validate(self) -> None:
        """Raise an `InputError` if the declared shape exceeds a size limit."""
        check_size(self.shape, MAX_VALUES)
        if max(self.time_point_count, self._count_elements(CHANNEL + COLOR)) > _MAX_TIME_POINTS_OR_CHANNELS:
            raise InputError(
                f"the header declares {format_shape(self.shape)} values, with more than the limit of "
                f"{_MAX_TIME_POINTS_OR_CHANNELS:,} time points or channels; split the image."
            )

    def select_time_point(self, time: int) -> RawImageArray:
        """Return the time point with the index `time`."""
        return self.select_position(self._find_axes(TIME), time)

    def select_position(self, axes: Sequence[int], flat_index: int) -> RawImageArray:
        """Return the array with each of `axes` reduced to length 1, at a `flat_index` into their product."""
        selected = self
        for axis, index in zip(axes, self._unravel_index(axes, flat_index)):
            selected = selected.select_indices(axis, range(index, index + 1))
        return selected

    def split_series(self, axes: Sequence[int]) -> list[RawImageArray]:
        """Return one series for each index into `axes`, such as the stage positions of an experiment."""
        self.validate()
        return [self.select_position(axes, index) for index in range(math.prod(self.shape[axis] for axis in axes))]

    def select_indices(self, axis: int, indices: range) -> RawImageArray:
        """Return the array with only these `indices` along `axis`, in their order. The grid is not changed."""

        def read(region: Region) -> np.ndarray:
            requested = indices[region[axis]]
            block = self.read((*region[:axis], to_slice(requested), *region[axis + 1 :]))
            return block if requested.step > 0 else np.flip(block, axis)

        return self._replace(shape=(*self.shape[:axis], len(indices), *self.shape[axis + 1 :]), read=read)

    def with_channel(self, choice: ChannelChoice) -> RawImageArray:
        """Return the array with only the channels in `choice`, as the colours of one image. None keeps all."""
        if choice is None:
            return self
        channel_count = self._count_elements(CHANNEL + COLOR)
        return self._select_channels(find_channel_indices(choice, self._get_channel_names(), channel_count))

    def _select_channels(self, indices: Sequence[int]) -> RawImageArray:
        axes = self._find_axes(CHANNEL) + self._find_axes(COLOR)
        positions = [self._unravel_index(axes, index) for index in indices]
        # Decoders return the interleaved samples of a pixel together, so those are read once.
        is_interleaved = self._count_elements(CHANNEL) == 1 and len(indices) > 1

        def read(region: Region) -> np.ndarray:
            selections = [
                {axis: slice(index, index + 1) for axis, index in zip(axes, position)}
                for position in positions[region[-1]]
            ]
            if is_interleaved:
                block = np.asarray(self.read(_replace_slices(region[:-1], dict.fromkeys(axes, slice(None)))))
                blocks = [block[_replace_slices([slice(None)] * block.ndim, selection)] for selection in selections]
            else:
                blocks = [np.asarray(self.read(_replace_slices(region[:-1], selection))) for selection in selections]
            return blocks[0][..., None] if len(blocks) == 1 else np.stack(blocks, -1)

        shape = [1 if axis in axes else size for axis, size in enumerate(self.shape)]
        selected = self._replace(shape=(*shape, len(indices)), read=read, axes=self.axes + COLOR)
        return selected._replace(channel_names=(), default_channels=(), palette=None, segments=())

    def with_palette(self, palette: np.ndarray) -> RawImageArray:
        """Return the array with each value replaced by its colour in the (N, 3) `palette`."""
        return self._replace(
            shape=(*self.shape, 3),
            read=lambda region: palette[:, region[-1]].take(self.read(region[:-1]), axis=0),
            axes=self.axes + COLOR,
            channel_names=(),
            nodata=None,
            palette=palette,
        )

    def with_orientation(self, orientation: int | None) -> RawImageArray:
        """Return the array with its last two spatial axes as a viewer shows them for a TIFF or EXIF `orientation`."""
        *is_reversed, is_transposed = _ORIENTATIONS.get(orientation or 1, (0, 0, 0))
        plane_axes = self._find_axes(SPACE)[-2:]
        flipped = self
        for axis, reverse in zip(plane_axes, is_reversed):
            if reverse:
                flipped = flipped.select_indices(axis, range(self.shape[axis])[::-1])
        if not is_transposed:
            return flipped
        order = list(range(len(self.shape)))
        order[plane_axes[0]], order[plane_axes[1]] = plane_axes[1], plane_axes[0]
        steps = self.calibration.steps
        return flipped._replace(
            shape=[self.shape[axis] for axis in order],
            read=lambda region: flipped.read(tuple(region[axis] for axis in order)).transpose(order),
            calibration=self.calibration._replace(steps=(*steps[:-2], *steps[-2:][::-1])),
        )

    def with_axes(self, letters: str | None) -> RawImageArray:
        """Return the array with the axis types that a user's `letters`, such as "ZYX", give it. None keeps them."""
        if letters is None:
            return self
        letters = letters.upper()
        types = [TIME] * len(self.shape)  # an axis of length 1 without a letter has no effect
        for axis, letter in self._assign_letters(letters).items():
            types[axis] = classify_axes(letter)
        relabelled = self._replace(axes="".join(types))
        if relabelled._find_long_axes(CHANNEL + COLOR) != self._find_long_axes(CHANNEL + COLOR):
            relabelled = relabelled._replace(channel_names=(), default_channels=(), segments=())

        old_axes, new_axes = self._find_axes(SPACE), relabelled._find_axes(SPACE)
        if self.grid.has_world_coordinates and set(new_axes) <= set(old_axes):
            grid = self.grid._replace(shape=None)
            for position in reversed(range(len(old_axes))):
                grid = grid if old_axes[position] in new_axes else grid.without_axis(position)
            return relabelled._replace(grid=grid)
        calibration = Calibration(self.grid.spacing, self.grid.unit) if self.grid.spacing else self.calibration
        z_step, *old_steps = calibration.get_steps(len(old_axes) + 1)
        if letters.endswith("ZYX") and len(old_axes) == 2:
            steps = [z_step, *old_steps]  # a writer that took the last axis for colour still declared x and y
        else:
            steps = [dict(zip(old_axes, old_steps)).get(axis, z_step) for axis in new_axes]
        return relabelled._replace(grid=Grid(), calibration=Calibration(tuple(steps), calibration.unit))

    def _assign_letters(self, letters: str) -> dict[int, str]:
        """Map axes to `letters`, which may omit the axes of length 1 and a last axis of colours."""
        option = format_option("axes", letters)
        if not _USER_AXES.fullmatch(letters):
            raise InputError(f"{option} is not valid; use Y, X and any of T, Z, C and S (colours), each at most once.")
        long_axes = self._find_long_axes(self.axes)
        if len(letters) == len(long_axes):
            return dict(zip(long_axes, letters))
        if len(letters) == len(long_axes) - 1 and self.axes[long_axes[-1]] == COLOR and "S" not in letters:
            return dict(zip(long_axes, letters + "S"))
        if len(letters) == len(self.shape):
            return dict(enumerate(letters))
        sizes = format_shape(self.shape[axis] for axis in long_axes)
        raise InputError(f"{option} names {len(letters)} axes, but the array is {sizes}; give one letter for each.")

    def to_image(self, path: Path) -> Image:
        """Return one time point as a lazy channels-last image, whose errors name `path`. One slice becomes 2D."""
        if self.default_channels:
            return self._select_channels(self.default_channels).to_image(path)
        spatial_axes = self._find_axes(SPACE)
        grid = self.grid._replace(shape=None)
        steps = self.calibration.get_steps(len(spatial_axes))
        while len(spatial_axes) > 2 and 1 in (sizes := [self.shape[axis] for axis in spatial_axes]):
            position = sizes.index(1)
            del spatial_axes[position], steps[position]
            grid = grid.without_axis(position)
        calibration = Calibration(tuple(steps), self.calibration.unit)
        grid = (grid if grid.has_world_coordinates else calibration.to_grid()).in_standard_unit()

        other_axes = self._find_axes(TIME + CHANNEL + SPACE) + self._find_axes(COLOR)
        other_axes = [axis for axis in other_axes if axis not in spatial_axes]
        shape = (*(self.shape[axis] for axis in spatial_axes), math.prod(self.shape[axis] for axis in other_axes))

        def read_block(region: Region) -> np.ndarray:
            slices = _replace_slices([slice(None)] * len(self.shape), dict(zip(spatial_axes, region)))
            block = np.asarray(self.read(slices)).transpose(*spatial_axes, *other_axes)
            check_real_dtype(block.dtype)
            return block.reshape(*block.shape[: len(spatial_axes)], shape[-1])

        def read(region: Region) -> np.ndarray:
            indices = to_ranges(region, shape)
            block_shape = (*map(len, indices), shape[-1])
            with wrap_read_errors(path, "image"):
                if not 0 < math.prod(block_shape) <= MAX_EAGER_VALUES:
                    check_fits_in_memory(block_shape, 1)  # before the decoder is asked for the dtype
                    dtype = read_block((slice(0, 1),) * len(spatial_axes)).dtype
                    check_fits_in_memory(block_shape, dtype.itemsize)
                    if 0 in block_shape:
                        return np.empty(block_shape, dtype)
                return read_block(region)

        names = self._get_channel_names()
        is_one_image = shape[-1] == self._count_elements(COLOR) or tuple(map(str.casefold, names)) == RGB_NAMES
        return Image(
            LazyPixels(shape, read),
            *grid[1:],
            nodata=self.nodata,
            stains=None if is_one_image else tuple(names),
            palette=self.palette,
            segments=self.segments,
            spacing_note=self.spacing_note if grid.has_world_coordinates else calibration.describe_missing_steps(),
        )

    def _find_axes(self, types: str) -> list[int]:
        return [axis for axis, axis_type in enumerate(self.axes) if axis_type in types]

    def _find_long_axes(self, types: str) -> list[int]:
        return [axis for axis in self._find_axes(types) if self.shape[axis] > 1]

    def _count_elements(self, types: str) -> int:
        return math.prod(self.shape[axis] for axis in self._find_axes(types))

    def _unravel_index(self, axes: Sequence[int], flat_index: int) -> list[int]:
        return list(map(int, np.unravel_index(flat_index, [self.shape[axis] for axis in axes]))) if axes else []

    def _get_channel_names(self) -> list[str]:
        """Return a name for each channel, or for each colour if there is only one channel."""
        channel_count = self._count_elements(CHANNEL)
        count = channel_count if channel_count > 1 else self._count_elements(COLOR)
        if len(self.channel_names) == count:
            return list(self.channel_names)
        return [""] * count if channel_count > 1 else name_color_channels(count)


def classify_axes(letters: Iterable[str]) -> str:
    """Return the axis types for the `letters` of tifffile and similar libraries. Angles, phases and so on are time."""
    return "".join(_TYPE_BY_LETTER.get(letter[0], TIME) for letter in letters)


def infer_axes(shape: Sequence[int]) -> str:
    """Return the axis types of a bare array: a last axis of 3 or 4 is colour, and a short fourth axis is channels."""
    axes = [SPACE] * len(shape)
    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    if len(shape) > 2 and shape[-1] in (3, 4):
        axes[-1] = COLOR
    elif len(long_axes) > 3:
        shortest = min(long_axes, key=shape.__getitem__)
        if shape[shortest] <= _MAX_UNLABELLED_CHANNELS:
            axes[shortest] = CHANNEL
    return "".join(axes)


def _replace_slices(region: Iterable[slice], replacements: dict[int, slice]) -> Region:
    return tuple(replacements.get(axis, span) for axis, span in enumerate(region))
