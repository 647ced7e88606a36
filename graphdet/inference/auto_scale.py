"""Choosing the resolution at which to trace an image, from the vessels in a few samples of it.

An image is shrunk if even its thinnest vessels are wide and blurred, as in an enlarged one. A large image is shrunk
further, as long as most of its vessels stay wider than a pixel.
"""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from graphdet.graph import Graph
from graphdet.preprocessing import ModelInput
from graphdet.preprocessing.resampling import MAX_RESAMPLING_FACTOR

Probe = Callable[[ModelInput, np.ndarray, Sequence[int]], list[Graph]]

# By the number of axes. Sizes are counts of pixels, and radii are in the pixels that are traced.
_MIN_PIXEL_COUNT = {2: 320**2, 3: 96**3}  # an image is never shrunk below this
_PIXEL_BUDGET = {2: 1200**2, 3: 256**3}
_PROBE_SIZE = {2: 160, 3: 56}
_TARGET_P5_RADIUS = {2: 1.1, 3: 1.4}  # what the 5th percentile of the radii is brought to, in any image
_TARGET_P25_RADIUS = {2: 1.1, 3: 1.7}  # and the 25th, in a large one
_PROBE_COUNT = 4
_CANDIDATES_PER_AXIS = {2: 5, 3: 3}  # candidate positions of the probe windows
_MIN_VESSEL_LENGTH = 60  # pixels of vessel that the probes must find
_CONVERGENCE_RATIO = 0.7  # a change by a factor nearer to 1 than this is not worth making
_NOISE_RATIO = 1.3  # second over first differences: 1.7 for white noise, and below 1 after enlarging
_MIN_INITIAL_SCALE = 0.4  # at this scale, a vessel of one pixel's radius is still seen
_FALLBACK_DOWNSCALE_FACTOR = 3  # the factor by which to shrink when no vessel is seen
_MAX_ITERATIONS = 3
_MIN_RUN_COUNT = 5  # runs of equal pixels that indicate nearest-neighbour upsampling


def choose_scale(image: ModelInput, resample: Callable[[float], ModelInput], probe: Probe) -> float:
    """Choose the factor, 1 or less, by which to enlarge an image.

    Args:
        image: The image at its own resolution.
        resample: Resamples it to isotropic pixels, enlarged by a factor.
        probe: Traces windows of such a resampled image, given by their (W, D) first pixels and their size.
    """
    dims = len(image.shape)
    pixel_count = math.prod(resample(1).shape)
    min_scale = max((_MIN_PIXEL_COUNT[dims] / pixel_count) ** (1 / dims), 1 / MAX_RESAMPLING_FACTOR)
    budget_scale = min((_PIXEL_BUDGET[dims] / pixel_count) ** (1 / dims), 1)
    if min_scale > _CONVERGENCE_RATIO:
        return 1.0
    sample = _read_central_sample(image)
    has_noise = _has_pixel_noise(sample, image.spacing)
    if has_noise:  # the pixels are the camera's own, so a vessel may be one pixel thin
        if budget_scale > _CONVERGENCE_RATIO:
            return 1.0
        min_scale = max(min_scale, budget_scale)

    scale = max(min(1 / _count_pixel_repeats(sample), max(budget_scale, _MIN_INITIAL_SCALE)), min_scale)
    for _ in range(_MAX_ITERATIONS):
        radii = _measure_radius_percentiles(resample(scale), probe)
        if radii is not None:
            p5_radius, p25_radius = radii / scale
            next_scale = max(
                _TARGET_P25_RADIUS[dims] / p25_radius, min(_TARGET_P5_RADIUS[dims] / p5_radius, budget_scale)
            )
        else:  # there are no vessels, or they are too wide for the probes
            next_scale = scale if has_noise else max(scale / _FALLBACK_DOWNSCALE_FACTOR, budget_scale)
        next_scale = min(max(next_scale, min_scale), 1)
        has_converged = _CONVERGENCE_RATIO < next_scale / scale < 1 / _CONVERGENCE_RATIO
        scale = next_scale
        if has_converged:
            break
    return 1.0 if scale > _CONVERGENCE_RATIO else scale


def _measure_radius_percentiles(image: ModelInput, probe: Probe) -> np.ndarray | None:
    """Return the 5th and 25th percentiles of the radii in the probe windows; None if they hold too few vessels."""
    size = np.minimum(image.shape, _PROBE_SIZE[len(image.shape)])
    graph = Graph.concatenate(probe(image, _select_probe_windows(image, size), size.tolist()))
    if graph.radius is None or graph.lengths.sum() < _MIN_VESSEL_LENGTH:
        return None
    return np.percentile(graph.radius, [5, 25], weights=graph.lengths, method="inverted_cdf")


def _select_probe_windows(image: ModelInput, size: np.ndarray) -> np.ndarray:
    """Return the (W, D) starts of the candidate windows with the most detail, since most may be empty."""
    counts = np.minimum(_CANDIDATES_PER_AXIS[len(size)], image.shape // size)
    along_axes = [(np.arange(count) + 0.5) / count * length for count, length in zip(counts, image.shape)]
    starts = (np.array(list(itertools.product(*along_axes))) - size / 2).astype(int)
    return starts[
        np.argsort([-_measure_detail(image.read_patch(start, size.tolist())) for start in starts])[:_PROBE_COUNT]
    ]


def _measure_detail(pixels: np.ndarray) -> float:
    """Return a high percentile of the curvature at a coarse scale, which is robust to noise and to one edge."""
    coarse = pixels[(slice(None, None, 4),) * (pixels.ndim - 1)].mean(-1)
    curvature = np.diff(coarse, 2, int(np.argmax(coarse.shape)))
    return float(np.percentile(abs(curvature), 85))


def _read_central_sample(image: ModelInput) -> np.ndarray:
    size = np.minimum(image.shape, _PROBE_SIZE[len(image.shape)])
    return image.read_patch((image.shape - size) // 2, size.tolist())


def _has_pixel_noise(sample: np.ndarray, spacing: Sequence[float] | None) -> bool:
    """Return whether `sample` has noise from one pixel to the next, along the axis with the finest spacing."""
    axis = int(np.argmin(np.where(np.array(sample.shape[:-1]) > 2, spacing or 1, np.inf)))
    first, second = (np.median(abs(np.diff(sample, order, axis))) for order in (1, 2))
    return bool(0 < _NOISE_RATIO * first < second)


def _count_pixel_repeats(sample: np.ndarray) -> float:
    """Return how often each pixel is repeated along every axis, as after nearest-neighbour upsampling."""
    factors = []
    for axis in range(sample.ndim - 1):
        other_axes = tuple(other for other in range(sample.ndim) if other != axis)
        changes = np.diff(sample, 1, axis).any(other_axes)
        runs = np.diff(np.flatnonzero(changes))
        is_regular = len(runs) >= _MIN_RUN_COUNT and np.ptp(runs) <= 1
        factors.append(runs.mean() if is_regular else 1.0)
    return float(min(factors))
