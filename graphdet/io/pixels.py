"""Channels-last pixel arrays, in memory or read on demand, and the regions that index them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

Region = tuple[slice, ...]  # one slice for each spatial axis; a box is a region with starts and stops and no steps

_MIN_SAMPLES_PER_AXIS = 16
_MAX_MODE_SAMPLES = 4096
_MIN_INTERIOR_FRACTION = 0.02


@dataclass(frozen=True)
class LazyPixels:
    """Pixels that are read when a region is indexed.

    Attributes:
        shape: The spatial shape, followed by the number of channels.
        read: Returns the channels-last array of a region.
    """

    shape: tuple[int, ...]
    read: Callable[[Region], np.ndarray]

    def __getitem__(self, region: Region) -> np.ndarray:
        return self.read(region)


Pixels = np.ndarray | LazyPixels


def make_full_slices(shape: Sequence[int]) -> Region:
    """Return the box that covers an array of this `shape`."""
    return tuple(slice(0, size) for size in shape)


def get_slices_shape(box: Region) -> tuple[int, ...]:
    """Return the shape of a `box`."""
    return tuple(span.stop - span.start for span in box)


def make_strided_slices(box: Region, steps: Sequence[int]) -> Region:
    """Return the region that subsamples a `box` with one of the `steps` along each axis."""
    return tuple(slice(span.start, span.stop, step) for span, step in zip(box, steps))


def to_ranges(region: Region, shape: Sequence[int]) -> list[range]:
    """Return the indices that a `region` selects along each axis of an array of this `shape`."""
    return [range(size)[span] for size, span in zip(shape, region)]


def to_slice(indices: range) -> slice:
    """Return the slice that selects `indices`, in ascending order."""
    ascending = indices if indices.step > 0 else indices[::-1]
    return slice(ascending[0], ascending[-1] + 1, ascending.step) if ascending else slice(0, 0)


def compute_uniform_step(shape: Sequence[int], count: int) -> int:
    """Return the step that, applied along every axis, leaves at most about `count` pixels."""
    return math.ceil((math.prod(shape) / count) ** (1 / len(shape)))


def compute_sample_steps(shape: Sequence[int], count: int) -> tuple[int, ...]:
    """Return a step for each axis that leaves about `count` pixels, or more if a thin stack would lose most slices."""
    step = compute_uniform_step(shape, count)
    return tuple(min(step, max(size // _MIN_SAMPLES_PER_AXIS, 1)) for size in shape)


def sample_pixels(pixels: Pixels, count: int) -> np.ndarray:
    """Read about `count` of the `pixels` on a regular grid, channels last."""
    return pixels[
        make_strided_slices(make_full_slices(pixels.shape[:-1]), compute_sample_steps(pixels.shape[:-1], count))
    ]


def crop_pixels(pixels: Pixels, box: Region) -> Pixels:
    """Return the `pixels` in a `box`, without copying or reading them."""
    if isinstance(pixels, np.ndarray):
        return pixels[box]

    def read(region: Region) -> np.ndarray:
        return pixels[tuple(to_slice(range(outer.start, outer.stop)[inner]) for outer, inner in zip(box, region))]

    return LazyPixels((*get_slices_shape(box), pixels.shape[-1]), read)


def flip_pixels(pixels: Pixels, axes: Sequence[int]) -> Pixels:
    """Reverse `pixels` along the spatial `axes`, without copying or reading them."""
    if isinstance(pixels, np.ndarray):
        return np.flip(pixels, tuple(axes))

    def read(region: Region) -> np.ndarray:
        mirrored = list(region)
        for axis in axes:
            mirrored[axis] = to_slice(range(pixels.shape[axis])[::-1][region[axis]])
        return np.flip(pixels[tuple(mirrored)], tuple(axes))

    return LazyPixels(pixels.shape, read)


def average_channels(values: np.ndarray) -> np.ndarray:
    """Return the float32 mean over the last axis of (..., C) `values`."""
    with np.errstate(over="ignore", invalid="ignore"):  # the no-data value may be the largest float
        # Adding whole channels is several times faster than a mean along the short last axis.
        total = sum(channel.astype(np.float32) for channel in np.moveaxis(values, -1, 0))
        return np.asarray(total / np.float32(values.shape[-1]))


def estimate_mode(values: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the most frequent row of (N, C) `values` and its fraction of the rows, estimated from a sample."""
    sample = values[:: len(values) // _MAX_MODE_SAMPLES + 1]
    distinct, counts = np.unique(sample, axis=0, return_counts=True)
    return distinct[counts.argmax()], counts.max() / len(sample)


def drop_extreme_values(values: np.ndarray) -> np.ndarray:
    """Return a flat sample of `values` without its minimum and maximum, which padding and saturation take.

    A sample that is essentially binary is returned unchanged. The result is for statistics only.
    """
    if not values.size:
        return values
    interior = values[(values > values.min()) & (values < values.max())]
    is_representative = interior.size > _MIN_INTERIOR_FRACTION * values.size and interior.min() < interior.max()
    return interior if is_representative else values


def find_no_data(values: np.ndarray, nodata: float | None) -> np.ndarray:
    """Return a mask of the pixels in (..., C) `values` that are NaN, infinite or equal to the declared `nodata`."""
    is_missing = np.zeros(values.shape[:-1], bool)
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        is_missing |= ~np.isfinite(values).all(-1)
    if nodata is not None:
        with np.errstate(over="ignore"):
            is_equal = values == nodata
        # With a no-data value of 0 or 255, a valid pixel may have that value in one of its channels.
        is_missing |= is_equal.all(-1) if values.dtype.kind == "u" else is_equal.any(-1)
    return is_missing
