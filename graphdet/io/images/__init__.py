"""Reading and writing image files."""

import math
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import cachetools
import numpy as np

from graphdet.errors import InputError, format_option, wrap_read_errors
from graphdet.graph import Grid
from graphdet.io.channels import ChannelChoice
from graphdet.io.file_sets import compute_file_fingerprint
from graphdet.io.image import Image
from graphdet.io.images.decoding import MAX_EAGER_VALUES
from graphdet.io.images.formats import get_image_suffixes, is_zarr_directory, open_series, register_image_reader
from graphdet.io.images.raw_array import CHANNEL, SPACE, TIME, RawImageArray
from graphdet.io.images.writing import choose_mask_suffix, write_image, write_mask
from graphdet.io.pixels import LazyPixels, Region
from graphdet.utils.atomic import PathLike
from graphdet.utils.cache import hash_values

__all__ = [
    "MAX_EAGER_VALUES",
    "ImageSource",
    "choose_mask_suffix",
    "get_image_suffixes",
    "open_image",
    "read_grid",
    "read_image",
    "read_mosaic",
    "register_image_reader",
    "to_image_source",
    "write_image",
    "write_mask",
]


_MAX_LISTED_SERIES = 12

# The last file with several images stays open, or a movie would be decoded once for each of its time points.
_last_opened: cachetools.LRUCache[str, list[RawImageArray]] = cachetools.LRUCache(1)
_shared_file_lock = threading.RLock()  # the images of that file use one handle, and decoders are not thread-safe


@dataclass(frozen=True)
class ImageSource:
    """A picklable reference to one image of a file, which may hold many.

    Attributes:
        path: The file, or a directory of slices. For a mosaic, its first tile.
        series, time: Indices from 0, or None if the file has only one.
        channel: The channels to keep. None keeps all.
        axes: Letters such as "ZYX" that replace the axis types in the file's header.
        tiles: The files of a mosaic.
    """

    path: Path
    series: int | None = None
    time: int | None = None
    channel: ChannelChoice = None
    axes: str | None = None
    tiles: tuple[Path, ...] = ()

    @classmethod
    def from_tiles(cls, paths: Iterable[PathLike], channel: ChannelChoice = None) -> ImageSource:
        """Return the source of the mosaic of the georeferenced tiles at `paths`; see `read_mosaic`."""
        tiles = tuple(dict.fromkeys(map(Path, paths)))
        if not tiles:
            raise InputError("a mosaic needs at least one tile, but `paths` is empty.")
        return cls(tiles[0], channel=channel, tiles=tiles)

    def __str__(self) -> str:
        if len(self.tiles) > 1:
            return f"{self.path} (in a mosaic of {len(self.tiles)} tiles)"
        indices = {"series": self.series, "time point": self.time}
        details = [f"{name} {index}" for name, index in indices.items() if index is not None]
        return f"{self.path} ({', '.join(details)})" if details else str(self.path)

    def compute_fingerprint(self) -> str:
        """Return a hash that changes with the files and with the selection from them, without reading pixels."""
        files = list(map(compute_file_fingerprint, self.tiles or [self.path]))
        return hash_values(files, self.series, self.time, self.channel, self.axes)

    def with_default_channel(self, channel: ChannelChoice) -> ImageSource:
        """Return the source with that `channel`, unless it has a choice already or its image has only one channel."""
        if channel is None or self.channel is not None or open_image(self).channels == 1:
            return self
        return replace(self, channel=channel)

    def with_spatial_dims(self, spatial_dims: int | None) -> ImageSource:
        """Return the source with its frames as slices if `spatial_dims` is 3 and it has a z step but no z axis."""
        if spatial_dims != 3 or self.axes is not None or self.time is not None or self.tiles or self.path.is_dir():
            return self
        with suppress(InputError), wrap_read_errors(self.path, "image"):
            array = self.open_raw_array()
            long_axes = "".join(axis for axis, size in zip(array.axes, array.shape) if size > 1)
            if array.axes.count(SPACE) == 2 and array.calibration.get_steps(3)[0]:
                letters = {TIME + 2 * SPACE: "ZYX", TIME + CHANNEL + 2 * SPACE: "ZCYX"}
                return replace(self, axes=letters.get(long_axes))
        return self

    def open_all_series(self) -> list[RawImageArray]:
        """Open every series of the file. The caller converts exceptions with `errors.reading`."""
        every_series = self._open_unmodified()
        if self.series is None:
            return [array.with_axes(self.axes) for array in every_series]
        return [
            array.with_axes(self.axes) if index == self.series else array for index, array in enumerate(every_series)
        ]

    def _open_unmodified(self) -> list[RawImageArray]:
        if self.tiles:
            from graphdet.io.images.mosaic import open_mosaic

            return [open_mosaic(self.tiles)]
        if self.series is None and self.time is None:
            return open_series(self.path)
        # An open Zarr store caches no pixels, so only its metadata files need a fingerprint.
        files = filter(Path.is_file, self.path.iterdir()) if is_zarr_directory(self.path) else [self.path]
        key = "".join(map(compute_file_fingerprint, files))
        with _shared_file_lock:
            if key not in _last_opened:
                _last_opened[key] = open_series(self.path)
            return _last_opened[key]

    def open_raw_array(self) -> RawImageArray:
        """Open the selected series with all its time points and channels; see `open_all_series`."""
        every_series = self.open_all_series()
        names = [array.name for array in every_series]
        return every_series[_resolve_index(self.series, len(every_series), "series", "series", names)]


def to_image_source(image: PathLike | ImageSource, channel: ChannelChoice = None) -> ImageSource:
    """Convert a path or source to a source, and replace its choice of channels if `channel` is given."""
    source = image if isinstance(image, ImageSource) else ImageSource(Path(image))
    return source if channel is None else replace(source, channel=channel)


def open_image(
    path: PathLike | ImageSource,
    *,
    channel: ChannelChoice = None,
    series: int | None = None,
    time: int | None = None,
    axes: str | None = None,
) -> Image:
    """Open an image whose pixels stay on disk, where the format allows, until a region of them is read.

    The arguments are those of `read_image`.
    """
    source = to_image_source(path, channel)
    if series is not None or time is not None:
        source = replace(source, series=series, time=time)
    if axes is not None:
        source = replace(source, axes=axes)
    with wrap_read_errors(source.path, "image", name_in_own_errors=not source.tiles):
        array = source.open_raw_array()
        array = array.select_time_point(_resolve_index(source.time, array.time_point_count, "time points", "time"))
        image = array.with_channel(source.channel).to_image(source.path)
    if source.series is None and source.time is None:
        return image

    def read_with_lock(region: Region) -> np.ndarray:
        with _shared_file_lock:
            return image.pixels[region]

    return replace(image, pixels=LazyPixels(image.pixels.shape, read_with_lock))


def read_image(
    path: PathLike | ImageSource,
    lazy_above: float = math.inf,
    *,
    channel: ChannelChoice = None,
    series: int | None = None,
    time: int | None = None,
    axes: str | None = None,
) -> Image:
    """Read an image into memory: upright, without transparency, and in 2D if it has only one slice.

    Args:
        path: A file, a directory of slices or DICOM files, or a source from `graphdet.io.inputs.find_images`.
        lazy_above: An image with more values than this stays on disk. If it is finite, a mosaic or VRT always does.
        channel: The only channel to keep, by its index from 0 or its name.
        series: The index of the series, if the file has several.
        time: The index of the time point, if the file has several.
        axes: One letter for each axis in the file's order, such as "ZYX" or "TZCYX", if its header is wrong.

    Raises:
        InputError: If the file cannot be read, or has several series or time points and none is chosen.
    """
    image = open_image(path, channel=channel, series=series, time=time, axes=axes)
    source = to_image_source(path)
    is_mosaic = bool(source.tiles) or source.path.suffix.lower() == ".vrt"
    if math.prod(image.pixels.shape) > lazy_above or (is_mosaic and lazy_above < math.inf):
        return image
    return replace(image, pixels=image.array())


def read_mosaic(paths: Iterable[PathLike], channel: ChannelChoice = None) -> Image:
    """Open georeferenced tiles that abut or overlap as one image, whose pixels are read by window.

    The mosaic has the most common CRS of the tiles and their finest resolution; other tiles are warped to it.

    Args:
        paths: GeoTIFF, JPEG 2000 or VRT files, or images with world files. Where tiles overlap, the first with data
            is used.
        channel: The bands to keep. By default, red, green and blue if the tiles declare them, and otherwise all.

    Returns:
        An image of float32 values, with NaN where no tile has data.

    Raises:
        InputError: If a tile has no georeference, or differs from the others in its bands or data type.
    """
    return open_image(ImageSource.from_tiles(paths, channel))


def read_grid(path: PathLike | ImageSource) -> Grid:
    """Read the geometry of an image. No time point needs to be chosen, nor a series if all have the same grid."""
    source = to_image_source(path)
    with wrap_read_errors(source.path, "image", name_in_own_errors=not source.tiles):
        every_series = source.open_all_series() if source.series is None else [source.open_raw_array()]
        first, *others = (array.select_time_point(0).to_image(source.path).grid for array in every_series)
        if any(repr(other) != repr(first) for other in others):
            raise InputError(
                f"the file has {len(every_series)} series on different grids; save the intended one separately."
            )
    return first


def _resolve_index(index: int | None, count: int, plural: str, option: str, names: Sequence[str] = ()) -> int:
    entries = [f"{position}: {name}" for position, name in enumerate(names[:_MAX_LISTED_SERIES]) if name]
    content = f"the file has {count} {plural}" + f" ({', '.join(entries)})" * bool(entries)
    if index is None and count > 1:
        axes_hint = f" If they are the slices of a volume, give {format_option('axes', 'ZYX')}." * (option == "time")
        raise InputError(
            f"{content}, but one image is needed; choose it with {format_option(option)} where that option exists, "
            f"or save it separately.{axes_hint}"
        )
    if not 0 <= (index or 0) < count:
        raise InputError(f"{content}, counted from 0, so {format_option(option, index)} is out of range.")
    return index or 0
