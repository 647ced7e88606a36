"""Array operations on rows and groups of different lengths."""

import numpy as np


def expand_counts(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each item's row and its index in that row: `counts` [2, 1] gives [0, 0, 1] and [0, 1, 0]."""
    rows = np.repeat(np.arange(len(counts)), counts)
    row_starts = np.cumsum(counts) - counts
    return rows, np.arange(len(rows)) - row_starts[rows]


def choose_even_indices(size: int, max_count: int) -> np.ndarray:
    """Return at most `max_count` evenly spaced indices below `size`."""
    count = min(size, max_count)
    return np.arange(count) * size // max(count, 1)


def compute_group_means(group: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the (groups, C) weighted means of (N, C) `values`, given each row's `group`, numbered from 0."""
    sums = np.stack([np.bincount(group, column * weights) for column in values.T], 1)
    return sums / np.bincount(group, weights)[:, None]


def renumber_labels(labels: np.ndarray) -> np.ndarray:
    """Renumber non-negative `labels` consecutively from 0, preserving their order: [5, 2, 5] gives [1, 0, 1]."""
    is_used = np.bincount(labels) > 0
    return (np.cumsum(is_used) - 1)[labels]
