"""The segmentation of a whole image, assembled from its windows without holding them all in memory."""

import functools
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree
from scipy.special import logit
from torch import Tensor

from graphdet.graph import Graph, Tiling
from graphdet.graph.crop import subdivide_edges
from graphdet.io import atomic_path
from graphdet.io.pixels import LazyPixels, Pixels, Region, get_slices_shape
from graphdet.preprocessing import Resampling

_LEVELS_PER_LOGIT = 16  # logits are stored as bytes, from which smooth walls can be interpolated
_BACKGROUND = -127
_CACHED_CORES = 4


class WindowMasks:
    """Keeps the core of each window's segmentation in a file.

    Args:
        directory: Belongs to one image, model and set of options.
        tiling: The windows, in the model's pixels.
    """

    def __init__(self, directory: Path, tiling: Tiling) -> None:
        self._directory = directory
        self._tiling = tiling
        low, high = tiling.get_cores(np.arange(np.prod(tiling.counts)))
        self._low = np.ceil(low).astype(int)
        self._high = np.ceil(high).astype(int)
        self._load = functools.lru_cache(_CACHED_CORES)(self._load_core)

    def put(self, window: int, logits: Tensor, threshold: float, is_missing: np.ndarray | None) -> None:
        """Store one window's segmentation. A window that is never stored is background.

        Args:
            window: Its index.
            logits: (*size) foreground logits.
            threshold: The foreground probability threshold.
            is_missing: (*size) mask of the no-data pixels, which are background.
        """
        (start,) = self._tiling.get_starts(np.array([window]))
        core = tuple(map(slice, self._low[window] - start, self._high[window] - start))
        margins = (logits[core] - logit(threshold)) * _LEVELS_PER_LOGIT
        levels = margins.ceil_().clamp_(_BACKGROUND, -_BACKGROUND).char().cpu().numpy()
        if is_missing is not None:
            levels[is_missing[core]] = _BACKGROUND
        with atomic_path(self._get_path(window)) as temporary_path:
            np.savez_compressed(temporary_path, levels=levels)

    def resample(self, resampling: Resampling) -> LazyPixels:
        """Return the lazy boolean mask, without a channel axis, after a `resampling` from the model's pixels."""
        levels = resampling.resample_pixels(self._read_levels)
        return LazyPixels(resampling.target, lambda region: levels[region][..., 0] > 0.5)

    def _read_levels(self, region: Region) -> np.ndarray:
        low = np.array([part.start for part in region])
        high = low + get_slices_shape(region)
        levels = np.full(get_slices_shape(region), _BACKGROUND, np.int8)
        for window in np.flatnonzero(((self._low < high) & (self._high > low)).all(1)):
            if (core := self._load(window)) is not None:
                first = np.maximum(low, self._low[window])
                stop = np.minimum(high, self._high[window])
                in_core = tuple(map(slice, first - self._low[window], stop - self._low[window]))
                levels[tuple(map(slice, first - low, stop - low))] = core[in_core]
        return levels[..., None]

    def _load_core(self, window: int) -> np.ndarray | None:
        if not self._get_path(window).exists():
            return None
        with np.load(self._get_path(window), allow_pickle=False) as file:
            return file["levels"]

    def _get_path(self, window: int) -> Path:
        return self._directory / f"mask-{window}.npz"


def label_mask(mask: Pixels, graph: Graph, edge_values: np.ndarray) -> LazyPixels:
    """Give each foreground pixel of a boolean `mask` the uint8 value of the nearest edge of `graph`.

    Args:
        mask: The segmentation, without a channel axis.
        graph: On the same grid. If it has no edges, the result is all 0.
        edge_values: (E,) values from 1 to 255.
    """
    segments, edges = subdivide_edges(Graph(graph.nodes, graph.edges), max_length=1)
    points = segments.nodes[segments.edges].mean(1)
    spacing = np.array(graph.spacing or 1.0)
    tree = KDTree(points * spacing)

    def read(region: Region) -> np.ndarray:
        is_foreground = mask[region]
        values = np.zeros(is_foreground.shape, np.uint8)
        if len(points):
            pixels = np.argwhere(is_foreground) + np.array([part.start or 0 for part in region])
            values[is_foreground] = edge_values[edges[tree.query(pixels * spacing)[1]]]
        return values

    return LazyPixels(mask.shape, read)
