"""Assembling an image's field of view from those of its windows, on a coarse grid."""

import numpy as np

from graphdet.graph import Tiling
from graphdet.io.pixels import compute_sample_steps

_MAX_CELLS = {2: 1 << 16, 3: 1 << 18}  # enough to give an area or a volume to about 1 %


class FieldOfViewGrid:
    """A grid of cells over a tiled image. A cell takes its value at its centre, from the window whose core holds that.

    Args:
        tiling: The windows of the image.

    Attributes:
        shape: The number of cells along each axis.
    """

    def __init__(self, tiling: Tiling) -> None:
        self._tiling = tiling
        steps = compute_sample_steps(tiling.shape, _MAX_CELLS[len(tiling.shape)])
        self.shape = tuple(-(-size // step) for size, step in zip(tiling.shape, steps))
        self._centres = [(np.arange(cells) + 0.5) * size / cells - 0.5 for cells, size in zip(self.shape, tiling.shape)]

    def find_cells(self, window: int, is_marked: np.ndarray) -> np.ndarray:
        """Return the flat indices of a `window`'s cells at which a mask is True.

        Args:
            window: The index of the window.
            is_marked: A mask of any resolution that covers the window.
        """
        (start,) = self._tiling.get_starts(np.array([window]))
        (low,), (high,) = self._tiling.get_cores(np.array([window]))
        cells, samples = [], []
        for axis, centres in enumerate(self._centres):
            cells.append(np.flatnonzero((centres >= low[axis]) & (centres < high[axis])))
            fractions = (centres[cells[-1]] + 0.5 - start[axis]) / self._tiling.size[axis]
            samples.append((fractions * is_marked.shape[axis]).astype(int).clip(0, is_marked.shape[axis] - 1))
        return np.ravel_multi_index(np.ix_(*cells), self.shape)[is_marked[np.ix_(*samples)]]

    def make_mask(self, outside_cells: np.ndarray) -> np.ndarray | None:
        """Return the mask of all cells but `outside_cells`, or None if that does not divide the image."""
        is_inside = np.ones(self.shape, bool)
        is_inside.flat[outside_cells] = False
        return is_inside if is_inside.any() and not is_inside.all() else None
