"""Domain-randomized vessel images, for training models that generalize to unseen modalities.

Intensities are in units of a faint vessel's contrast, so that noise and clutter can be drawn up to the point at which
such a vessel is only just visible.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from graphdet.io import Image
from graphdet.synthetic import optics
from graphdet.synthetic.anatomy import VesselMaps, draw_vessels
from graphdet.synthetic.clutter import draw_clutter
from graphdet.synthetic.randomness import sample_bernoulli, sample_log_uniform
from graphdet.synthetic.style import SceneStyle

_FAINT_PERCENTILE = 25
_SHARPENING_PROBABILITY = 0.35
_SCALE_BAR_PROBABILITY = 0.1
_BACKGROUND_SUBTRACTION_PROBABILITY = 0.1  # for bright vessels only


class RenderedScene(NamedTuple):
    """A greyscale image, its vessel mask, and an optional field of view: 1 inside, 0 outside, and NaN if unknown."""

    image: Image
    mask: np.ndarray
    field_of_view: np.ndarray | None = None


def render_varied_vessels(generator: Generator, shape: Sequence[int]) -> RenderedScene:
    """Generate a greyscale image of `shape` in a random style, with its labels."""
    style = SceneStyle.from_generator(generator, tuple(shape))
    slice_step = optics.sample_slice_step(generator, style)
    vessels = draw_vessels(generator, style)
    signal = optics.apply_psf(generator, style, vessels.signal, slice_step)
    signal /= _estimate_faint_contrast(signal, vessels)

    transmittance = optics.sample_transmittance(generator, style, vessels.mask)
    scene = signal + draw_clutter(generator, style, signal)
    if style.is_dark:
        scene = scene.max() - scene + np.ptp(scene) * sample_log_uniform(generator, 0.05, 3) + 0.1
    else:
        scene = transmittance * (scene - optics.estimate_percentile(scene, 1) + sample_log_uniform(generator, 0.03, 3))
    noise_factor = float(np.mean(transmittance)) / slice_step**0.3
    scene = optics.add_noise(generator, style, scene, signal * transmittance, noise_factor)
    scene = optics.simulate_thick_slices(generator, scene, slice_step)
    if style.is_dark and style.spatial_dims == 2 and sample_bernoulli(generator, _SHARPENING_PROBABILITY):
        scene = optics.apply_unsharp_mask(generator, scene)

    mask = vessels.mask
    outside_label = 0.0
    if (coverage := optics.sample_specimen(generator, style)) is not None:
        outside_label = np.nan  # dark noise around a specimen looks like the background of a sparse image
        scene = scene + sample_log_uniform(generator, 0.2, 4)  # autofluorescence
    else:
        coverage = optics.sample_field_of_view(generator, style)
    if coverage is not None:
        scene = optics.apply_field_of_view(generator, scene, coverage)
        mask = mask & (coverage > 0.5)
    elif not style.is_dark and sample_bernoulli(generator, _BACKGROUND_SUBTRACTION_PROBABILITY):
        scene = optics.subtract_background(generator, scene, mask)
    pixels = optics.digitize(generator, scene)
    if style.spatial_dims == 2 and not style.is_phantom and sample_bernoulli(generator, _SCALE_BAR_PROBABILITY):
        pixels = optics.draw_scale_bar(generator, pixels)
    return RenderedScene(
        Image(pixels[..., None]),
        mask,
        None if coverage is None else np.where(coverage > 0.5, 1, outside_label).astype(np.float16),
    )


def _estimate_faint_contrast(signal: np.ndarray, vessels: VesselMaps) -> float:
    """Return the `signal` that most vessels exceed, sampled near their walls so that thick vessels do not dominate."""
    is_near_wall = vessels.mask & ~(np.roll(vessels.mask, 3, -1) & np.roll(vessels.mask, -3, -1))
    return max(float(np.percentile(signal[is_near_wall], _FAINT_PERCENTILE)), 1e-3) if is_near_wall.any() else 1.0
