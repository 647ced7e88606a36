"""Image formation: blur, attenuation, noise, thick slices, field of view, scale bars, quantization and compression."""

import io
import math

import numpy as np
import PIL.Image
import PIL.ImageDraw
from numpy.random import Generator
from scipy import ndimage, special

from graphdet.synthetic.randomness import (
    compute_distance_map,
    compute_pixel_offsets,
    normalize_vectors,
    sample_bernoulli,
    sample_log_uniform,
    sample_smooth_noise,
)
from graphdet.synthetic.style import SceneStyle

_MAX_NOISE_LEVEL = {2: 0.33, 3: 0.5}  # relative to a faint vessel's contrast, for a radius of one pixel
_SAMPLE_STEP = 7  # stride of the pixel sample from which percentiles are estimated
_WHITE = 65535
_SPECIMEN_PROBABILITY = 0.25


def sample_slice_step(generator: Generator, style: SceneStyle) -> float:
    """Sample the distance between acquired slices, in pixels. It is 1 for 2D images and for many volumes."""
    if style.spatial_dims == 2 or sample_bernoulli(generator, 0.4):
        return 1.0
    return sample_log_uniform(generator, 1.3, min(2 + 2 * style.typical_radius, 6))


def apply_psf(generator: Generator, style: SceneStyle, signal: np.ndarray, slice_step: float) -> np.ndarray:
    """Blur `signal` with a Gaussian point spread function, wide enough along axis 0 to cover `slice_step`."""
    sigmas = np.full(style.spatial_dims, sample_log_uniform(generator, 0.35, 1.0 + 0.2 * style.typical_radius))
    if style.spatial_dims == 3:
        elongation = 1 if style.is_phantom or sample_bernoulli(generator, 0.3) else generator.uniform(1, 2.2)
        sigmas[0] = max(sigmas[0] * elongation, 0.45 * (slice_step - style.typical_radius))
    return ndimage.gaussian_filter(signal, sigmas, truncate=3)


def sample_transmittance(generator: Generator, style: SceneStyle, mask: np.ndarray) -> np.ndarray | float:
    """Sample the fraction of light that reaches each pixel. In 3D it falls with depth, and under vessels in `mask`."""
    if style.is_phantom or style.is_dark or sample_bernoulli(generator, 0.4):
        return 1.0
    amplitude = generator.uniform(0, 0.5)
    absorbance = amplitude * sample_smooth_noise(generator, style.shape, sample_log_uniform(generator, 40, 150))
    if style.spatial_dims == 3:
        blood_above = mask.cumsum(0, np.float32) / sample_log_uniform(generator, 18, 100)
        absorbance += ndimage.uniform_filter(blood_above, (1, 5, 5))
        absorbance += np.linspace(0, generator.uniform(0, 1.2), len(mask), dtype=np.float32)[:, None, None]
    return np.exp(-absorbance.clip(None, 2.2))


def add_noise(
    generator: Generator, style: SceneStyle, scene: np.ndarray, signal: np.ndarray, noise_factor: float
) -> np.ndarray:
    """Return `scene` with sensor noise, which may be correlated or signal-dependent, and sometimes scan lines.

    Args:
        generator: Random number generator.
        style: Style of the scene.
        scene: Intensities, in units of a faint vessel's contrast.
        signal: The vessels' contribution to `scene`, which sets the shot noise.
        noise_factor: Multiplies the noise level.
    """
    max_level = noise_factor * _MAX_NOISE_LEVEL[style.spatial_dims] * style.typical_radius**0.6
    level = max_level * sample_log_uniform(generator, 0.1, 1) ** 0.9
    if sample_bernoulli(generator, 0.06):
        return scene
    if sample_bernoulli(generator, 0.35):  # as after denoising or upsampling
        noise = 0.55 * sample_smooth_noise(generator, scene.shape, generator.uniform(0.9, 2))
    else:
        noise = generator.standard_normal(scene.shape, np.float32)
    shot_noise_weight = 0 if style.is_dark else generator.uniform(0, 1.5)
    scene = scene + level * noise * np.sqrt(1 + shot_noise_weight * signal)
    if sample_bernoulli(generator, 0.15):
        scene += generator.normal(0, generator.uniform(0, 0.1), (len(scene),) + (1,) * (style.spatial_dims - 1))
    return scene


def simulate_thick_slices(generator: Generator, scene: np.ndarray, slice_step: float) -> np.ndarray:
    """Keep slices `slice_step` apart and interpolate between them, as isotropic resampling of a stack does."""
    if slice_step == 1:
        return scene
    depths = np.arange(len(scene))
    acquired_depths = np.unique(np.arange(generator.uniform(0, slice_step / 2), len(scene) - 0.5, slice_step).round())
    weights = np.stack([np.interp(depths, acquired_depths, one_hot) for one_hot in np.eye(len(acquired_depths))], 1)
    return np.tensordot(weights.astype(np.float32), scene[acquired_depths.astype(int)], 1)


def sample_field_of_view(generator: Generator, style: SceneStyle) -> np.ndarray | None:
    """Sample a map that is 1 in the field of view and 0 behind an aperture or a frame; None for many scenes."""
    if not sample_bernoulli(generator, 0.45 if style.is_dark else 0.1):
        return None
    if sample_bernoulli(generator, 0.5):
        radius = max(style.shape) * sample_log_uniform(generator, 0.4, 3)
        direction = normalize_vectors(generator.normal(size=style.spatial_dims))
        shift = max(radius - max(style.shape) * generator.uniform(0.15, 0.48), 0)
        inset = radius - compute_distance_map(np.divide(style.shape, 2) + shift * direction, style.shape)
    else:
        inset = np.full(style.shape, np.inf, np.float32)
        for position, size in zip(compute_pixel_offsets(np.zeros(style.spatial_dims), style.shape), style.shape):
            start_margin, end_margin = (
                sample_log_uniform(generator, 2, size / 4) * generator.choice([1, -9]) for _ in range(2)
            )
            inset = np.minimum(inset, np.minimum(position - start_margin, size - 1 - end_margin - position))
    return special.expit(inset / sample_log_uniform(generator, 0.2, 4)).astype(np.float32)


def sample_specimen(generator: Generator, style: SceneStyle) -> np.ndarray | None:
    """Sample a map that is 1 inside a small fluorescent specimen and 0 around it; None for most scenes."""
    if style.is_dark or style.trunk_radius or not sample_bernoulli(generator, _SPECIMEN_PROBABILITY):
        return None
    centre = generator.uniform(0.3, 0.7, style.spatial_dims) * style.shape
    radius = max(max(style.shape) * sample_log_uniform(generator, 0.12, 0.5), 6 * style.typical_radius)
    stretches = np.exp(generator.normal(0, 0.25, style.spatial_dims))
    offsets = compute_pixel_offsets(centre, style.shape)
    distance = np.sqrt(sum((offset / float(stretch)) ** 2 for offset, stretch in zip(offsets, stretches)))
    radius_noise = generator.uniform(0, 0.2) * radius * sample_smooth_noise(generator, style.shape, radius)
    return special.expit((radius + radius_noise - distance) / sample_log_uniform(generator, 0.2, 2))


def apply_unsharp_mask(generator: Generator, scene: np.ndarray) -> np.ndarray:
    """Enhance edges, as X-ray machines and cameras do. Step edges get a halo that resembles a vessel."""
    blurred = ndimage.gaussian_filter(scene, sample_log_uniform(generator, 1.5, 6), truncate=3)
    return scene + generator.uniform(0.3, 1.5) * (scene - blurred)


def draw_scale_bar(generator: Generator, pixels: np.ndarray) -> np.ndarray:
    """Burn a scale bar and its label into the 16-bit 2D image `pixels`."""
    canvas = PIL.Image.new("L", pixels.shape[::-1])
    drawing = PIL.ImageDraw.Draw(canvas)
    left, top = generator.uniform(0, 0.8, 2) * canvas.size
    font_size = sample_log_uniform(generator, 9, 36)
    bar_top = top + 1.3 * font_size
    bar_length = sample_log_uniform(generator, 25, 130)
    drawing.rectangle((left, bar_top, left + bar_length, bar_top + generator.integers(1, 12)), 255)
    label = f"{generator.choice([1, 2, 5]) * 10 ** generator.integers(3)} {generator.choice(['um', 'mm'])}"
    drawing.text((left, top), label, 255, font_size=font_size, stroke_width=int(generator.integers(2)))
    opacity = np.asarray(canvas, np.float32) / 255
    label_value = _WHITE if sample_bernoulli(generator, 0.85) else 0
    return (pixels * (1 - opacity) + label_value * opacity).astype(np.uint16)


def apply_field_of_view(generator: Generator, scene: np.ndarray, coverage: np.ndarray) -> np.ndarray:
    """Replace `scene` by a constant level, usually near black, plus weak noise where `coverage` is 0."""
    relative_level = generator.uniform(0, 0.1) if sample_bernoulli(generator, 0.8) else generator.uniform(0.1, 2)
    level = scene.mean() * relative_level
    noise = scene.std() * generator.choice([0, 0.02, 0.08, 0.2]) * generator.standard_normal(scene.shape, np.float32)
    return coverage * scene + (1 - coverage) * (level + noise)


def subtract_background(generator: Generator, scene: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Set most of the background to exactly 0, as a threshold or a denoiser does. It stays in the field of view."""
    if mask.all() or not mask.any():
        return scene
    background_level = np.percentile(scene[~mask], generator.uniform(40, 98))
    return (scene - min(background_level, np.percentile(scene[mask], 3))).clip(0)


def digitize(generator: Generator, scene: np.ndarray) -> np.ndarray:
    """Convert `scene` to 16-bit pixels, with random saturation, gamma, quantization and JPEG compression."""
    saturated_percent = sample_log_uniform(generator, 0.005, 5 if sample_bernoulli(generator, 0.2) else 0.5)
    white = max(estimate_percentile(scene, 100 - saturated_percent), 1e-6)
    levels = (scene / white).clip(0, 1) ** sample_log_uniform(generator, 0.7, 1.4)
    if sample_bernoulli(generator, 0.5):
        max_level = sample_log_uniform(generator, 30, 255)
        quantized = (max_level * levels).round().astype(np.uint8)
        if scene.ndim == 2 and sample_bernoulli(generator, 0.65):
            quality = round(100 - sample_log_uniform(generator, 4, math.sqrt(max_level) * 4))
            quantized = _round_trip_jpeg(quantized, quality)
        levels = quantized / np.float32(max(quantized.max(), 1))
    return (_WHITE * levels).astype(np.uint16)


def estimate_percentile(scene: np.ndarray, percent: float) -> float:
    """Estimate the `percent` percentile of `scene` from a regular sample of its pixels."""
    return float(np.percentile(scene.ravel()[::_SAMPLE_STEP], percent))


def _round_trip_jpeg(pixels: np.ndarray, quality: int) -> np.ndarray:
    file = io.BytesIO()
    PIL.Image.fromarray(pixels).save(file, "JPEG", quality=quality)
    return np.asarray(PIL.Image.open(file))
