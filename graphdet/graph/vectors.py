"""Vector arithmetic along the last axis of an array."""

import numpy as np


def divide_or_default(numerator: np.ndarray, denominator: np.ndarray, default: float = np.nan) -> np.ndarray:
    """Divide element by element, and give `default` where `denominator` is not positive."""
    return np.divide(numerator, denominator, out=np.full(np.shape(numerator), default, float), where=denominator > 0)


def compute_dot_products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the dot products of two arrays of vectors."""
    return np.einsum("...d,...d->...", first, second)


def compute_norms(vectors: np.ndarray) -> np.ndarray:
    """Return the Euclidean length of each vector."""
    return np.sqrt(compute_dot_products(vectors, vectors))


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Scale vectors to unit length. A zero vector becomes NaN."""
    return divide_or_default(vectors, compute_norms(vectors)[..., None])


def compute_angles(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the angles between unit vectors in radians. Unlike an arc cosine, this is accurate near 0 and pi."""
    return 2 * np.arctan2(compute_norms(first - second), compute_norms(first + second))
