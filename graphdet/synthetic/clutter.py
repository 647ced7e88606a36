"""The non-vessel structures of a varied scene. Intensities are in units of a faint vessel's contrast."""

import math

import numpy as np
from numpy.random import Generator
from scipy import ndimage, special

from graphdet.graph import Graph, rasterize
from graphdet.synthetic.randomness import (
    compute_distance_map,
    compute_pixel_offsets,
    normalize_vectors,
    sample_bernoulli,
    sample_log_uniform,
    sample_smooth_noise,
)
from graphdet.synthetic.style import SceneStyle

_MAX_TEXTURE_AMPLITUDES = {25: 0.6, 8: 0.27, 3: 0.18}  # by feature size, in pixels


def draw_clutter(generator: Generator, style: SceneStyle, signal: np.ndarray) -> np.ndarray:
    """Return the background to add to `signal`: uneven illumination, texture, scatter, leaked dye, organs and cells."""
    clutter = np.zeros(style.shape, np.float32)
    if style.is_phantom:
        return clutter
    illumination_amplitude = sample_log_uniform(generator, 0.05, 5 if style.is_dark else 1.2)
    clutter += illumination_amplitude * sample_smooth_noise(generator, style.shape, 100)
    for scale, max_amplitude in _MAX_TEXTURE_AMPLITUDES.items():
        amplitude = sample_log_uniform(generator, max_amplitude / 10, max_amplitude)
        clutter += amplitude * sample_smooth_noise(generator, style.shape, scale)
    if sample_bernoulli(generator, 0.5):
        clutter += generator.uniform(0, 0.8) * _blur_at_half_resolution(signal, generator.uniform(3, 10))
    if not style.is_dark and sample_bernoulli(generator, 0.15 if style.spatial_dims == 2 else 0.3):
        clutter += _draw_leaked_dye(generator, signal)
    for draw_structure, probability in (
        (_draw_organ, 0.45 if style.is_dark else 0.2),
        (_draw_organ, 0.25 if style.is_dark else 0),
        (_draw_fibres, 0.25),
        (_draw_ribs, 0.35 if style.is_dark and style.spatial_dims == 2 and not style.trunk_radius else 0),
        (_draw_disc, 0.5 if style.is_dark else 0.2),
        (_draw_disc, 0.25 if style.is_dark else 0.05),
        (_draw_specks, 0.45),
        (_draw_cells, 0.35),
    ):
        if sample_bernoulli(generator, probability):
            clutter += draw_structure(generator, style)
    return clutter


def _blur_at_half_resolution(signal: np.ndarray, sigma: float) -> np.ndarray:
    blurred = ndimage.gaussian_filter(signal[(slice(None, None, 2),) * signal.ndim], sigma / 2, truncate=3)
    for axis, size in enumerate(signal.shape):
        blurred = blurred.take(np.arange(size) // 2, axis)
    return blurred


def _draw_leaked_dye(generator: Generator, signal: np.ndarray) -> np.ndarray:
    """Draw mottled regions around some of the vessels, with soft or sharp boundaries."""
    proximity = _blur_at_half_resolution(signal, generator.uniform(5, 14))
    proximity /= max(proximity.max(), 1e-6)
    outline = sample_smooth_noise(generator, signal.shape, sample_log_uniform(generator, 15, 50)) + 2 * proximity
    cloud = special.expit((outline - generator.uniform(1, 2.2)) * sample_log_uniform(generator, 2, 10))
    amplitude = generator.uniform(0, 0.25)
    mottle = 1 + amplitude * sample_smooth_noise(generator, signal.shape, sample_log_uniform(generator, 3, 10))
    return generator.uniform(0.2, 1.0) * cloud * mottle


def _draw_organ(generator: Generator, style: SceneStyle) -> np.ndarray:
    """Draw large regions, whose boundaries are step edges and not ridges."""
    field = sample_smooth_noise(generator, style.shape, sample_log_uniform(generator, 40, 200))
    outline = field - generator.uniform(0, 1.5)
    contrast = generator.normal(0, 2 if style.is_dark else 1)
    return contrast * special.expit(outline * sample_log_uniform(generator, 5, 100))


def _draw_fibres(generator: Generator, style: SceneStyle) -> np.ndarray:
    """Draw faint streaks, such as those of nerve fibres."""
    scales = np.full(style.spatial_dims, generator.uniform(1.2, 3))
    scales[generator.integers(style.spatial_dims)] *= generator.uniform(2, 5)
    return generator.uniform(0.02, 0.15) * sample_smooth_noise(generator, style.shape, scales)


def _draw_ribs(generator: Generator, style: SceneStyle) -> np.ndarray:
    """Draw faint, wide, parallel bands, like the ribs in an X-ray."""
    offsets = compute_pixel_offsets(np.zeros(style.spatial_dims), style.shape)
    normal = normalize_vectors(generator.normal(size=2))
    distance = sum(offset * float(component) for offset, component in zip(offsets, normal))
    distance = distance + generator.uniform(3, 25) * sample_smooth_noise(generator, style.shape, 200)
    wavelength = sample_log_uniform(generator, 50, 160)
    waves = np.sin(2 * math.pi * distance / wavelength + generator.uniform(0, 2 * math.pi))
    bands = special.expit((waves - generator.uniform(-0.2, 0.5)) * sample_log_uniform(generator, 2, 10))
    return generator.uniform(0.15, 0.6) * bands


def _draw_disc(generator: Generator, style: SceneStyle) -> np.ndarray:
    """Draw a fovea, an optic disc or a lesion."""
    radius = sample_log_uniform(generator, 8, 45)
    depth = radius - compute_distance_map(generator.uniform(0, style.shape), style.shape)
    edge_width = radius * sample_log_uniform(generator, 0.03, 0.4)
    return generator.normal(-1 if style.is_dark else 0, 2.5) * special.expit(depth / edge_width)


def _draw_specks(generator: Generator, style: SceneStyle) -> np.ndarray:
    return _draw_spots(generator, style, radius=0.8, min_spacing=8)


def _draw_cells(generator: Generator, style: SceneStyle) -> np.ndarray:
    return _draw_spots(generator, style, radius=style.typical_radius * generator.uniform(0.5, 1) + 1, min_spacing=22)


def _draw_spots(generator: Generator, style: SceneStyle, radius: float, min_spacing: float) -> np.ndarray:
    """Draw slightly elongated spots of about `radius`, with a mean spacing of at least `min_spacing` pixels."""
    count = int(math.prod(style.shape) / (min_spacing * sample_log_uniform(generator, 1, 5)) ** style.spatial_dims) + 1
    radii = radius * generator.uniform(0.6, 1.8, count)
    starts = generator.uniform(0, style.shape, (count, style.spatial_dims))
    ends = starts + generator.normal(0, 0.5, starts.shape) * radii[:, None]
    spots = Graph(np.concatenate([starts, ends]), np.arange(2 * count).reshape(2, -1).T, radii)
    intensity = rasterize(spots, style.shape, generator.exponential(sample_log_uniform(generator, 0.2, 1.5), count))
    sign = -1 if sample_bernoulli(generator, 0.5 if style.is_dark else 0.1) else 1
    return sign * ndimage.gaussian_filter(intensity, generator.uniform(0.5, 0.5 + radius / 3), truncate=2.5)
