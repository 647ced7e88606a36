"""X-ray and electron tomograms, in which cells and fibres have the vessels' polarity and part of their contrast."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from graphdet.graph import Graph, rasterize
from graphdet.io import Image
from graphdet.synthetic import optics
from graphdet.synthetic.growth import grow_trees
from graphdet.synthetic.randomness import normalize_vectors, sample_bernoulli, sample_log_uniform, sample_smooth_noise
from graphdet.synthetic.varied import RenderedScene

_DARK_PROBABILITY = 0.75
_TRUNK_RADII = (1.5, 6.0)  # pixels
_MIN_RADIUS = 1.1
_VESSEL_SPACINGS = (12.0, 60.0)
_CELL_RADII = (3.0, 9.0)
_CELL_SPACINGS = (2.6, 6.5)  # in cell radii
_FIBRE_SPACINGS = (7.0, 25.0)
# These are fractions of the vessels' contrast.
_CELL_CONTRASTS = (0.25, 0.85)
_FIBRE_CONTRASTS = (0.12, 0.42)
_MAX_TEXTURE_AMPLITUDES = {1.2: 0.06, 2.5: 0.08, 6.0: 0.08, 40.0: 0.15}  # by feature size, in pixels
_MAX_BAND_AMPLITUDE = 0.35


def render_tomogram(generator: Generator, shape: Sequence[int]) -> RenderedScene:
    """Generate a volume of `shape`, with the mask of its vessels."""
    trunk_radius = sample_log_uniform(generator, *_TRUNK_RADII)
    length = math.prod(shape) / (sample_log_uniform(generator, *_VESSEL_SPACINGS) + 2 * trunk_radius) ** 2
    vessels = grow_trees(generator, shape, trunk_radius, length)
    assert vessels.radius is not None
    cover = rasterize(vessels.replace(radius=vessels.radius.clip(_MIN_RADIUS)), shape)
    lumen = np.exp(generator.uniform(0, 0.25) * sample_smooth_noise(generator, shape, 25))

    tissue = np.maximum(_draw_cells(generator, shape), _draw_fibres(generator, shape))
    scene = ndimage.gaussian_filter(tissue + cover * (lumen - tissue), generator.uniform(0.5, 1.2), truncate=3)
    for size, amplitude in _MAX_TEXTURE_AMPLITUDES.items():
        scene += generator.uniform(0.2, 1) * amplitude * sample_smooth_noise(generator, shape, size)
    if sample_bernoulli(generator, 0.4):  # phase contrast leaves a halo at every boundary
        scene = optics.apply_unsharp_mask(generator, scene)
    if sample_bernoulli(generator, 0.7):  # the beam drifts between slices
        bands = sample_smooth_noise(generator, shape[:1], sample_log_uniform(generator, 4, 20))
        scene += generator.uniform(0, _MAX_BAND_AMPLITUDE) * bands[:, None, None]
    scene += sample_log_uniform(generator, 0.01, 0.12) * generator.standard_normal(shape, np.float32)
    if sample_bernoulli(generator, _DARK_PROBABILITY):
        scene = -scene
    return RenderedScene(Image(optics.digitize(generator, scene - scene.min())[..., None]), cover > 0.5)


def _draw_cells(generator: Generator, shape: Sequence[int]) -> np.ndarray:
    """Draw round and elongated cell bodies, which may touch, with a denser or lighter core and small granules."""
    radius = sample_log_uniform(generator, *_CELL_RADII)
    count = math.ceil(math.prod(shape) / (radius * sample_log_uniform(generator, *_CELL_SPACINGS)) ** len(shape))
    centres = generator.uniform(0, shape, (count, len(shape)))
    radii = radius * generator.uniform(0.5, 1.3, count)
    half_axes = generator.normal(0, 0.3, centres.shape) * radii[:, None]
    contrasts = generator.uniform(*_CELL_CONTRASTS) * generator.uniform(0.5, 1.25, count)
    cells = _draw_rods(shape, centres, half_axes, radii, contrasts)
    cells *= 1 + _draw_rods(shape, centres, 0.1 * half_axes, 0.45 * radii, generator.uniform(-0.7, 0.5, count))

    granule_count = generator.integers(1, 4 * count + 2)
    centres = generator.uniform(0, shape, (granule_count, len(shape)))
    radii = generator.uniform(1, 2.5, granule_count)
    half_axes = generator.normal(0, 0.8, centres.shape)
    return np.maximum(cells, _draw_rods(shape, centres, half_axes, radii, generator.uniform(0.1, 0.8, granule_count)))


def _draw_fibres(generator: Generator, shape: Sequence[int]) -> np.ndarray:
    """Draw faint, straight processes, such as dendrites, most of which share one direction."""
    mean_length = generator.uniform(20, 90)
    count = math.ceil(math.prod(shape) / sample_log_uniform(generator, *_FIBRE_SPACINGS) ** 2 / mean_length)
    direction_std = np.where(generator.random((count, 1)) < 0.8, generator.uniform(0.05, 0.3), 2)
    main_direction = normalize_vectors(generator.normal(size=len(shape)))
    directions = normalize_vectors(main_direction + direction_std * generator.normal(size=(count, len(shape))))
    half_axes = directions * mean_length * generator.uniform(0.15, 0.85, (count, 1))
    contrasts = generator.uniform(*_FIBRE_CONTRASTS) * generator.uniform(0.4, 1.3, count)
    centres = generator.uniform(0, shape, (count, len(shape)))
    return _draw_rods(shape, centres, half_axes, generator.uniform(0.8, 2.2, count), contrasts)


def _draw_rods(
    shape: Sequence[int], centres: np.ndarray, half_axes: np.ndarray, radii: np.ndarray, contrasts: np.ndarray
) -> np.ndarray:
    ends = np.concatenate([centres - half_axes, centres + half_axes])
    return rasterize(Graph(ends, np.arange(len(ends)).reshape(2, -1).T, radii), shape, contrasts)
