"""Estimation of a vessel's centre and radius from the full width at half maximum of its cross-sections."""

import numpy as np
from scipy import ndimage

_RAY_SAMPLE_COUNT = 40
_RAY_LENGTH_IN_SCALES = 4.0
_RAY_EXTRA_PIXELS = 3.0
_DIAMETER_COUNT_3D = 4
_FILTER_SIZE = 7  # adjacent cross-sections that are combined, to suppress noise and side branches
_MIN_RADIUS = 0.5  # pixels
_PEAK_SAMPLE_COUNT = 3
_BACKGROUND_QUANTILE = 0.3  # of the outer two thirds of a ray


def measure_cross_sections(
    intensity: np.ndarray, spacing: np.ndarray, centreline: np.ndarray, scale: float, pixel_size: float
) -> tuple[np.ndarray, np.ndarray]:
    """Measure a bright vessel along rays perpendicular to its centreline. All lengths are physical.

    Args:
        intensity: A single-channel image.
        spacing: (D,) pixel spacing of `intensity`.
        centreline: (K, D) positions in the vessel, relative to the image's first pixel.
        scale: The approximate radius of the vessel.
        pixel_size: The in-plane resolution of the original image.

    Returns:
        (K, D) recentred positions, and (K,) radii.
    """
    normals = _compute_normals(np.gradient(centreline, axis=0))
    rays = np.stack([normals, -normals], 2)  # (K, diameters, 2, D)
    distances = np.linspace(0, _RAY_LENGTH_IN_SCALES * scale + _RAY_EXTRA_PIXELS * pixel_size, _RAY_SAMPLE_COUNT)
    samples = centreline[:, None, None, None] + rays[..., None, :] * distances[:, None]
    profiles = ndimage.map_coordinates(intensity, np.moveaxis(samples / spacing, -1, 0), order=1, mode="nearest")
    profiles = ndimage.uniform_filter1d(profiles, _FILTER_SIZE, axis=0)

    wall_distances = _locate_half_maximum(profiles) * distances[1]
    radii = ndimage.median_filter(np.median(wall_distances.mean(2), 1), _FILTER_SIZE, mode="mirror")
    radii = radii.clip(_MIN_RADIUS * pixel_size)
    max_offsets = radii[:, None] / 2
    offsets = ((wall_distances[..., 0] - wall_distances[..., 1]) / 2).clip(-max_offsets, max_offsets)
    # In 3D, evenly spaced diameters each measure half of an in-plane shift on average.
    shifts = (offsets[..., None] * normals).mean(1) * (intensity.ndim - 1)
    return centreline + ndimage.median_filter(shifts, (_FILTER_SIZE, 1), mode="mirror"), radii


def _compute_normals(tangents: np.ndarray) -> np.ndarray:
    """Return (K, diameters, D) unit vectors perpendicular to (K, D) `tangents`."""
    if tangents.shape[1] == 2:
        return _normalize_vectors(tangents[:, None, ::-1] * [1, -1])
    least_parallel_axis = np.eye(3)[abs(_normalize_vectors(tangents)).max(0).argmin()]
    first = _normalize_vectors(np.cross(tangents, least_parallel_axis))
    second = _normalize_vectors(np.cross(tangents, first))
    angles = np.arange(_DIAMETER_COUNT_3D)[:, None] * np.pi / _DIAMETER_COUNT_3D
    return np.cos(angles) * first[:, None] + np.sin(angles) * second[:, None]


def _locate_half_maximum(profiles: np.ndarray) -> np.ndarray:
    """Return the fractional index at which each of (K, diameters, 2, samples) profiles falls to half its height."""
    peak = profiles[..., :_PEAK_SAMPLE_COUNT].max(-1).mean((1, 2))[:, None, None, None]
    background = np.quantile(profiles[..., _RAY_SAMPLE_COUNT // 3 :], _BACKGROUND_QUANTILE, axis=-1, keepdims=True)
    excess = profiles - (peak + background) / 2
    first_below = (excess[..., 1:] <= 0).argmax(-1)[..., None] + 1
    inside = np.take_along_axis(excess, first_below - 1, -1)
    outside = np.take_along_axis(excess, first_below, -1)
    return (first_below - 1 + (inside / (inside - outside).clip(1e-30)).clip(0, 1))[..., 0]


def _normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-30)
