"""X-ray angiograms: a contrast-filled tree over bones, lung markings and quantum noise."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from scipy import ndimage, special

from graphdet.graph import rasterize
from graphdet.graph.rasterize import draw_tubes
from graphdet.io import Image
from graphdet.synthetic import optics
from graphdet.synthetic.growth import grow_trees
from graphdet.synthetic.randomness import sample_bernoulli, sample_log_uniform, sample_smooth_noise
from graphdet.synthetic.style import SceneStyle
from graphdet.synthetic.varied import RenderedScene

_TRUNK_RADII = (2.5, 9.0)  # pixels
_MIN_RADIUS = 1.2
_VESSEL_SPACINGS = (35.0, 200.0)
# These are fractions of the absorption of the thinnest vessels.
_CORTEX_CONTRASTS = (0.25, 0.9)
_MARKING_CONTRASTS = (0.2, 0.65)
_NOISE_LEVELS = (0.06, 0.4)
_MAX_TEXTURE_AMPLITUDES = {3.0: 0.15, 7.0: 0.35, 18.0: 0.65, 110.0: 3.0}  # by feature size, in pixels


def render_xray_angiogram(generator: Generator, shape: Sequence[int]) -> RenderedScene:
    """Generate a greyscale image of `shape`, with the mask of its vessels and its field of view."""
    trunk_radius = sample_log_uniform(generator, *_TRUNK_RADII)
    length = math.prod(shape) / sample_log_uniform(generator, *_VESSEL_SPACINGS)
    vessels = grow_trees(generator, shape, trunk_radius, length)
    assert vessels.radius is not None
    radius = vessels.radius.clip(_MIN_RADIUS)
    tubes = draw_tubes(vessels.replace(radius=radius), shape)
    # Absorption follows the length of the beam's path through the tube.
    relative_depth = ((tubes.depth + 0.5) / (radius[tubes.edge] + 0.5)).clip(0, 1)
    filling = (radius[tubes.edge] / _MIN_RADIUS) ** generator.uniform(0.5, 0.9)
    absorption = filling * np.sqrt(relative_depth * (2 - relative_depth))
    absorption *= np.exp(generator.uniform(0, 0.25) * sample_smooth_noise(generator, shape, 50))

    absorption += _draw_lung_markings(generator, shape)
    for _ in range(generator.integers(1, 5)):
        absorption += _draw_bones(generator, shape)
    for size, amplitude in _MAX_TEXTURE_AMPLITUDES.items():
        absorption += generator.uniform(0.1, 1) * amplitude * sample_smooth_noise(generator, shape, size)
    scene = -ndimage.gaussian_filter(absorption, generator.uniform(0.6, 1.3), truncate=3)
    noise_level = sample_log_uniform(generator, *_NOISE_LEVELS)
    scene += noise_level * sample_smooth_noise(generator, shape, generator.uniform(0.7, 1.8))
    if sample_bernoulli(generator, 0.5):
        scene = optics.apply_unsharp_mask(generator, scene)
    scene += np.ptp(scene) * sample_log_uniform(generator, 0.05, 1.5) - scene.min()

    mask = tubes.depth > 0
    coverage = optics.sample_field_of_view(generator, SceneStyle(tuple(shape), True, False, _MIN_RADIUS, trunk_radius))
    if coverage is None:
        return RenderedScene(Image(optics.digitize(generator, scene)[..., None]), mask)
    pixels = optics.digitize(generator, optics.apply_field_of_view(generator, scene, coverage))
    return RenderedScene(Image(pixels[..., None]), mask & (coverage > 0.5), coverage > 0.5)


def _draw_bones(generator: Generator, shape: Sequence[int]) -> np.ndarray:
    """Draw ribs or vertebrae: regions whose outline is a step edge and, in parts, a vessel-like ridge of cortex."""
    sizes = sample_log_uniform(generator, 35, 130) * np.array([1, sample_log_uniform(generator, 1, 7)])
    field = sample_smooth_noise(generator, shape, generator.permutation(sizes)) - generator.uniform(-0.5, 1)
    distance = field / (np.hypot(*np.gradient(field)) + 1e-3)
    body = generator.uniform(0, 1.2) * special.expit(distance / sample_log_uniform(generator, 0.5, 4))
    cortex = np.exp(-((distance / generator.uniform(1, 4.5)).clip(-5, 5) ** 2))
    is_visible = special.expit(2 * sample_smooth_noise(generator, shape, 40) + 1)
    return body + generator.uniform(*_CORTEX_CONTRASTS) * is_visible * cortex


def _draw_lung_markings(generator: Generator, shape: Sequence[int]) -> np.ndarray:
    """Draw the faint, blurred lines of soft tissue that holds no contrast agent."""
    length = math.prod(shape) / sample_log_uniform(generator, 20, 120)
    markings = rasterize(grow_trees(generator, shape, generator.uniform(1, 4), length), shape)
    visibility = special.expit(2 * sample_smooth_noise(generator, shape, 30))
    return (
        generator.uniform(*_MARKING_CONTRASTS)
        * visibility
        * ndimage.gaussian_filter(markings, generator.uniform(0.5, 2))
    )
