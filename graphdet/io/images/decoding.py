"""What the readers of all formats share: size limits, and reading regions from planes, rows or raw bytes."""

import functools
import itertools
import logging
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import cachetools
import numpy as np
import psutil

from graphdet.errors import InputError, format_shape
from graphdet.io.pixels import Region, to_ranges

MAX_VALUES = 1 << 44  # pixels times channels; a mouse brain at 0.5 micrometres has 2 ** 42
_MAX_VALUES_IN_MEMORY = 1 << 34
MAX_EAGER_VALUES = 1 << 27  # values; reading such an image once is faster than reading it window by window

RegionReader = Callable[[Region], np.ndarray]
PlaneReader = Callable[[tuple[int, ...]], np.ndarray]

_MAX_VALUES_PER_STRIP = 1 << 24
_CGROUP_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_GIB = 1 << 30


def check_size(shape: Sequence[int], limit: int) -> None:
    """Raise an `InputError` if an array of this `shape` has more than `limit` values."""
    if math.prod(map(int, shape)) > limit:
        raise InputError(
            f"the header declares {format_shape(shape)} values, more than the limit of {limit:,}; split the image."
        )


def check_fits_in_memory(shape: Sequence[int], bytes_per_value: int) -> None:
    """Raise an `InputError` if an array of this `shape` exceeds the limit for one array or the machine's memory."""
    check_size(shape, _MAX_VALUES_IN_MEMORY)
    required_bytes = math.prod(map(int, shape)) * bytes_per_value
    if required_bytes > get_memory_limit():
        raise InputError(
            f"reading {format_shape(shape)} values needs {required_bytes / _GIB:.1f} GiB, which does not fit in memory "
            f"({get_memory_limit() / _GIB:.1f} GiB); split the image, or save it as a tiled TIFF or OME-Zarr."
        )


@functools.cache
def get_memory_limit() -> int:
    """Return the bytes of physical memory, or the limit of the container if that is lower."""
    limits = [psutil.virtual_memory().total]
    for name in _CGROUP_LIMIT_FILES:
        with suppress(OSError, ValueError):  # not Linux, or "max" for no limit
            limits.append(int(Path(name).read_text()))
    return min(limits)


def read_planes(indices: Sequence[range], plane_region: Region, read_plane: PlaneReader) -> np.ndarray:
    """Read `plane_region` of the plane at each combination of `indices`, and stack the results along those axes."""
    # A copy releases the rest of the plane.
    parts = [read_plane(index)[plane_region].copy() for index in itertools.product(*indices)]
    return np.array(parts).reshape(*map(len, indices), *parts[0].shape)


def make_plane_reader(outer_shape: Sequence[int], read_plane: PlaneReader) -> RegionReader:
    """Return a reader for an array that is stored plane by plane, with a cache of recent planes.

    Args:
        outer_shape: The sizes of the leading axes, which index the planes.
        read_plane: Returns the plane at an index into those axes.
    """
    cache: cachetools.LRUCache = cachetools.LRUCache(MAX_EAGER_VALUES, np.size)
    read_cached = cachetools.cached(cache, lock=threading.Lock())(read_plane)
    return lambda region: read_planes(to_ranges(region, outer_shape), region[len(outer_shape) :], read_cached)


def read_strips(indices: Sequence[range], row_axis: int, read_dense: Callable[[list[range]], np.ndarray]) -> np.ndarray:
    """Read a strided region in bounded memory with a decoder that returns only adjacent rows and columns.

    Args:
        indices: The indices to read along each axis.
        row_axis: The axis of the rows, which that of the columns follows.
        read_dense: Reads such indices if those of the rows and columns have a step of 1.
    """
    leading, (rows, columns), trailing = indices[:row_axis], indices[row_axis : row_axis + 2], indices[row_axis + 2 :]
    dense_columns = range(columns[0], columns[-1] + 1)
    values_per_row = math.prod(map(len, [*leading, dense_columns, *trailing])) * rows.step
    rows_per_strip = max(_MAX_VALUES_PER_STRIP // values_per_row, 1)
    subsampling = (*[slice(None)] * row_axis, slice(None, None, rows.step), slice(None, None, columns.step))
    strips = []
    for start in range(0, len(rows), rows_per_strip):
        strip_rows = rows[start : start + rows_per_strip]
        dense = read_dense([*leading, range(strip_rows[0], strip_rows[-1] + 1), dense_columns, *trailing])
        strips.append(np.ascontiguousarray(dense[subsampling]))
    return strips[0] if len(strips) == 1 else np.concatenate(strips, row_axis)


def make_raw_reader(path: Path, shape: Sequence[int], dtype: Any, offset: int, order: str = "C") -> RegionReader:
    """Return a reader for an uncompressed array. Unlike a memory map, it keeps no pages resident.

    Args:
        path: The file that holds the array.
        shape: The shape of the array.
        dtype: The type of its values, with their byte order.
        offset: The position of its first byte in the file.
        order: "C" or "F", as in NumPy.
    """
    from nibabel.arrayproxy import ArrayProxy

    check_size(shape, MAX_VALUES)
    if offset + math.prod(shape) * np.dtype(dtype).itemsize > path.stat().st_size:
        raise ValueError("the file ends before its pixels do")
    return ArrayProxy(str(path), (tuple(shape), np.dtype(dtype), offset), mmap=False, order=order).__getitem__


@contextmanager
def suppress_logs(logger: logging.Logger) -> Iterator[None]:
    """Drop the records that this thread sends to a decoder's `logger`. Readers report damage as an error instead."""
    thread = threading.get_ident()

    def is_from_other_thread(record: logging.LogRecord) -> bool:
        return record.thread != thread

    logger.addFilter(is_from_other_thread)
    try:
        yield
    finally:
        logger.removeFilter(is_from_other_thread)
