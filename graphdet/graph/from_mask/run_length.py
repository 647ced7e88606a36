"""Connected components of a volume, run-length encoded along its last axis, which is far smaller than a label image."""

import math
from typing import NamedTuple

import numpy as np

from graphdet.utils.jit import compile_function, compile_without_allocation

_WORD_BITS = 64


class RunLengthComponents(NamedTuple):
    """Runs of voxels, grouped into face-connected components."""

    runs: np.ndarray  # (R, 4) slice, row, start column and stop column (exclusive)
    labels: np.ndarray  # (R,) the component of each run, numbered from 0

    def sum_runs(self, run_values: np.ndarray) -> np.ndarray:
        """Sum (R,) `run_values` over each component."""
        return np.bincount(self.labels, run_values)

    @property
    def sizes(self) -> np.ndarray:
        """The number of voxels in each component."""
        return self.sum_runs(self.runs[:, 3] - self.runs[:, 2])

    @property
    def centroids(self) -> np.ndarray:
        """(components, 3) centres of mass."""
        slices, rows, starts, stops = self.runs.T
        midpoints = (slices, rows, (starts + stops - 1) / 2)
        sums = [self.sum_runs(coordinates * (stops - starts)) for coordinates in midpoints]
        return np.stack(sums, 1) / self.sizes[:, None]

    def compute_roundness(self, spacing: np.ndarray) -> np.ndarray:
        """For components in one slice, return the area over that of a disc of equal moment of inertia (at most 1)."""
        _, rows, starts, stops = self.runs.T
        lengths = stops - starts
        _, centroid_rows, centroid_columns = self.centroids[self.labels].T
        row_moments = (rows - centroid_rows) ** 2 + 1 / 12
        column_moments = ((starts + stops - 1) / 2 - centroid_columns) ** 2 + lengths**2 / 12
        inertia = self.sum_runs(lengths * (row_moments * spacing[1] ** 2 + column_moments * spacing[2] ** 2))
        return self.sizes**2 * spacing[1] * spacing[2] / (2 * np.pi * inertia)

    def fill_components(self, volume: np.ndarray, is_selected: np.ndarray) -> None:
        """Set the voxels of the selected components to True in `volume`."""
        _fill_runs(volume, self.runs[is_selected[self.labels]])


def find_components(volume: np.ndarray, value: bool) -> RunLengthComponents:
    """Find the connected components of the voxels of a boolean `volume` that equal `value`."""
    runs, line_starts = _find_runs(volume, value)
    roots = _merge_runs(runs, line_starts, volume.shape[1])
    is_root = roots == np.arange(len(roots))
    return RunLengthComponents(runs, (np.cumsum(is_root) - 1)[roots])


def _find_runs(volume: np.ndarray, value: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the runs in raster order, and the index of the first run of each line (one row of one slice)."""
    slice_count, row_count, column_count = volume.shape
    packed = np.packbits(volume, axis=-1, bitorder="little").reshape(slice_count * row_count, -1)
    words = np.zeros((len(packed), column_count // _WORD_BITS + 1), "<u8")  # with a bit to spare, which ends a run
    words.view(np.uint8)[:, : packed.shape[1]] = packed
    if not value:
        np.invert(words, out=words)
        words[:, -1] &= np.uint64((1 << column_count % _WORD_BITS) - 1)

    changes = words ^ words << 1  # a bit is set where a run starts or stops
    changes[:, 1:] ^= words[:, :-1] >> _WORD_BITS - 1
    runs = np.empty((int(np.bitwise_count(changes).sum()) // 2, 4), np.int32)
    line_starts = np.zeros(len(words) + 1, np.int64)
    _list_runs(changes.view(np.int64), row_count, runs, line_starts)
    return runs, line_starts


@compile_without_allocation
def _list_runs(changes: np.ndarray, row_count: int, runs: np.ndarray, line_starts: np.ndarray) -> None:
    """Fill `runs` and `line_starts` from each line's words of `changes`."""
    change_count = 0
    for line in range(len(changes)):
        slice_index, row = divmod(line, row_count)
        for word in range(changes.shape[1]):
            bits = changes[line, word]
            while bits:
                run, is_stop = change_count >> 1, change_count & 1
                runs[run, 0] = slice_index
                runs[run, 1] = row
                lowest_bit = math.frexp(float(bits & -bits))[1] - 1
                runs[run, 2 + is_stop] = word * _WORD_BITS + lowest_bit
                change_count += 1
                bits &= bits - 1
        line_starts[line + 1] = change_count >> 1


@compile_function
def _merge_runs(runs: np.ndarray, line_starts: np.ndarray, row_count: int) -> np.ndarray:
    """Return the first run of each run's component, by union-find over the runs that overlap in adjacent lines."""
    parents = np.arange(len(runs))
    for line in range(len(line_starts) - 1):
        previous_row = line - 1 if line % row_count else -1
        for other_line in (previous_row, line - row_count):
            if other_line < 0:
                continue
            run = line_starts[line]
            other = line_starts[other_line]
            while run < line_starts[line + 1] and other < line_starts[other_line + 1]:
                if runs[run, 2] < runs[other, 3] and runs[other, 2] < runs[run, 3]:
                    union_sets(parents, run, other)
                if runs[run, 3] < runs[other, 3]:
                    run += 1
                else:
                    other += 1
    for run in range(len(runs)):
        parents[run] = parents[parents[run]]
    return parents


@compile_function
def union_sets(parents: np.ndarray, first: int, second: int) -> bool:
    """Merge the sets of `first` and `second` under the lower root. Return whether they were disjoint."""
    while parents[first] != first:
        parents[first] = parents[parents[first]]
        first = parents[first]
    while parents[second] != second:
        parents[second] = parents[parents[second]]
        second = parents[second]
    parents[max(first, second)] = min(first, second)
    return first != second


@compile_function
def _fill_runs(volume: np.ndarray, runs: np.ndarray) -> None:
    for run in range(len(runs)):
        for column in range(runs[run, 2], runs[run, 3]):
            volume[runs[run, 0], runs[run, 1], column] = True
