"""The positions of patches and sliding windows in an image."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

_SEAM_OFFSET = 0.137  # keeps seams off the integer and half-integer coordinates on which many nodes and edges lie
WIDE_OVERLAP = {2: 96, 3: 48}  # pixels: exceeds the context that a convolutional network needs on both sides of a seam
_DEFAULT_OVERLAP = 0.25
_ALIGNMENT = 16  # large windows start at multiples of this, so that a strided network gives the same output in each


def choose_window_size(shape: Sequence[int], max_pixels: int, max_size: float = math.inf) -> tuple[int, ...]:
    """Choose the size of the windows that cover an image with an overlap just above `WIDE_OVERLAP`.

    Args:
        shape: The shape of the image.
        max_pixels: The maximum number of pixels in a window.
        max_size: The maximum size of a window along any axis.
    """
    overlap = WIDE_OVERLAP[len(shape)]
    size = list(shape)
    counts = [1] * len(shape)
    while math.prod(size) > max_pixels or max(size) > max_size:
        axis = size.index(max(size))
        counts[axis] += 1
        size[axis] = math.ceil((shape[axis] - overlap) / counts[axis]) + overlap
        size[axis] += (shape[axis] - size[axis]) % _ALIGNMENT  # so that the last window is aligned too
    return tuple(size)


def list_patch_starts(shape: Sequence[int], size: Sequence[int]) -> list[tuple[int, ...]]:
    """List the starts of the complete, non-overlapping patches. An axis that is shorter than `size` gets one."""
    ranges = [range(0, max(length - patch_length, 0) + 1, patch_length) for length, patch_length in zip(shape, size)]
    return list(itertools.product(*ranges))


@dataclass(frozen=True)
class Tiling:
    """A grid of windows that covers an image. Windows are indexed in row-major order.

    Attributes:
        shape: The shape of the image.
        size: The size of every window.
        starts: For each axis, the first pixel of each window along it.
    """

    shape: tuple[int, ...]
    size: tuple[int, ...]
    starts: tuple[tuple[int, ...], ...]

    @classmethod
    def without_overlap(cls, shape: Sequence[int], size: Sequence[int]) -> Self:
        """Tile an image with windows that do not overlap. The last windows may extend beyond the image."""
        starts = tuple(tuple(range(0, length, window_length)) for length, window_length in zip(shape, size))
        return cls(tuple(shape), tuple(size), starts)

    @classmethod
    def with_overlap(cls, shape: Sequence[int], size: Sequence[int], overlap: float | None, shift: int = 0) -> Self:
        """Tile an image with evenly spaced, overlapping windows.

        Args:
            shape: The shape of the image.
            size: The size of a window.
            overlap: The minimum overlap of adjacent windows, as a fraction of `size`. None means 0.25, or about
                `WIDE_OVERLAP` pixels if that is less.
            shift: An offset in pixels for all windows but the outermost.
        """
        wide_overlap = WIDE_OVERLAP[len(shape)]
        starts = tuple(_compute_starts(*lengths, overlap, wide_overlap, shift) for lengths in zip(shape, size))
        return cls(tuple(shape), tuple(size), starts)

    @property
    def counts(self) -> tuple[int, ...]:
        """The number of windows along each axis."""
        return tuple(map(len, self.starts))

    @property
    def seams(self) -> list[np.ndarray]:
        """For each axis, the coordinates of the first border, the middle of each overlap, and the last border."""
        seams = []
        for starts, window_length, length in zip(self.starts, self.size, self.shape):
            middles = [(first + second + window_length - 1) / 2 for first, second in itertools.pairwise(starts)]
            seams.append(np.array([-0.5, *np.add(middles, _SEAM_OFFSET), length - 0.5]))
        return seams

    def get_starts(self, windows: np.ndarray) -> np.ndarray:
        """Return the (W, D) first pixels of the windows with these (W,) indices."""
        return self._look_up_windows(self.starts, windows)

    def get_cores(self, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (W, D) lower and upper corners of the windows' cores, which are bounded by the seams."""
        seams = self.seams
        lower = self._look_up_windows([axis_seams[:-1] for axis_seams in seams], windows)
        return lower, self._look_up_windows([axis_seams[1:] for axis_seams in seams], windows)

    def group_into_blocks(self, block_size: int) -> list[np.ndarray]:
        """Group the window indices into blocks of up to `block_size` windows along each axis, each for one read."""
        ranges = [np.split(np.arange(count), range(block_size, count, block_size)) for count in self.counts]
        return [np.ravel_multi_index(np.ix_(*block), self.counts).ravel() for block in itertools.product(*ranges)]

    def _look_up_windows(self, tables: Sequence, windows: np.ndarray) -> np.ndarray:
        indices = np.unravel_index(windows, self.counts)
        return np.stack([np.asarray(table)[index] for table, index in zip(tables, indices)], -1)


def _compute_starts(
    length: int, window_length: int, overlap: float | None, wide_overlap: int, shift: int
) -> tuple[int, ...]:
    is_large = overlap is None and window_length > 3 * wide_overlap
    if is_large:
        max_stride = window_length - wide_overlap
    else:
        max_stride = max(int(window_length * (1 - (overlap or _DEFAULT_OVERLAP))), 1)
    last_start = max(length - window_length, 0)
    stride_count = math.ceil(last_start / max_stride)
    starts = np.linspace(0, last_start, stride_count + 1)
    if is_large:
        starts[:-1] = _ALIGNMENT * np.round(starts[:-1] / _ALIGNMENT)
    if stride_count:
        starts += shift % (last_start / stride_count)
    return tuple(sorted({0, *starts.round().clip(0, last_start).astype(int).tolist()}))
