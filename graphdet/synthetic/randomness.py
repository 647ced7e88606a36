"""Random variates, random fields and coordinate helpers for the scene generators."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

_MARGIN_KNOTS = 4  # beyond the image, so that the field is stationary up to the border
_MAX_EXPONENT = 30  # smaller weights would be denormal numbers, which are slow


def sample_bernoulli(generator: Generator, probability: float) -> bool:
    """Return True with the given `probability`."""
    return generator.random() < probability


def sample_log_uniform(generator: Generator, low: float, high: float) -> float:
    """Sample a number between `low` and `high` whose logarithm is uniformly distributed."""
    return float(low * (high / low) ** generator.random())


def sample_smooth_noise(generator: Generator, shape: Sequence[int], scale: float | np.ndarray) -> np.ndarray:
    """Sample a float32 field of mean 0 and variance 1, with a correlation length of `scale` pixels per axis."""
    scales = np.broadcast_to(scale, len(shape))
    field = generator.standard_normal((shape / scales).astype(int) + _MARGIN_KNOTS, np.float32)
    for size, feature_size in zip(shape, scales):
        positions = np.arange(size) / feature_size + 1 + generator.random()
        distances = np.arange(len(field))[:, None] - positions
        weights = np.exp(-(distances**2).clip(None, _MAX_EXPONENT))
        weights /= np.linalg.norm(weights, axis=0)
        field = np.tensordot(field, weights.astype(np.float32), (0, 0))  # moves the first axis to the end
    return field


def compute_pixel_offsets(point: np.ndarray, shape: Sequence[int]) -> tuple[np.ndarray, ...]:
    """Return each pixel's offset from `point`, as one array per axis that broadcasts to `shape`."""
    return np.ix_(*((np.arange(size) - position).astype(np.float32) for size, position in zip(shape, point)))


def compute_distance_map(point: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Return each pixel's Euclidean distance from `point`, as an array of `shape`."""
    return np.sqrt(sum(offset**2 for offset in compute_pixel_offsets(point, shape)))


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Scale (..., D) `vectors` to unit length."""
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
