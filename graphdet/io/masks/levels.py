"""Telling a hard mask from a soft one, and thresholding a soft mask.

A hard mask holds labels. A soft mask holds probabilities or logits, or has edges blurred by smoothing or JPEG.
"""

from typing import NamedTuple, Self

import numpy as np

from graphdet.errors import InputError, format_option
from graphdet.io.masks.values import PROBABILITY_TOLERANCE

_MAX_SMALL_LABEL = 16  # integers up to this are always labels
_MIN_INNER_TRANSITIONS = 0.2  # per transition from the background; a blurred edge has at least one
_MAX_SOFT_REPEAT_RATE = 0.75  # a label nearly always repeats in the next pixel; a level of a blurred edge does not
_PEAK_QUANTILE = 0.9  # of the foreground, below the overshoot of JPEG
_BACKGROUND_TOLERANCE = 0.05  # of the contrast
_MIN_BACKGROUND_FRACTION = 0.3  # a photograph has fewer pixels within that tolerance


class Histogram(NamedTuple):
    """The distinct values of a sample in ascending order, and the fraction of its pixels that has each."""

    levels: np.ndarray
    fractions: np.ndarray

    @classmethod
    def from_values(cls, values: np.ndarray) -> Self:
        """Count the distinct `values`."""
        flat = values.ravel()
        # Masks consist of long runs, so counting runs is much faster than sorting pixels.
        starts = np.flatnonzero(np.append(True, flat[1:] != flat[:-1]))
        levels, run_levels = np.unique(flat[starts], return_inverse=True)
        return cls(levels, np.bincount(run_levels, np.diff(starts, append=len(flat))) / len(flat))

    @property
    def mode(self) -> float:
        """The most frequent value."""
        return self.levels[self.fractions.argmax()].item()

    @property
    def has_small_integers(self) -> bool:
        """Whether all values are integers of small magnitude, as in a label map."""
        levels = self.levels.astype(float)
        return bool((levels == levels.round()).all() and abs(levels).max() <= _MAX_SMALL_LABEL)

    def compute_quantile(self, quantile: float, selected: np.ndarray) -> float:
        """Compute a `quantile` of the pixels whose levels the boolean array `selected` marks."""
        cumulative = np.cumsum(self.fractions[selected])
        return float(self.levels[selected][np.searchsorted(cumulative, quantile * cumulative[-1])])


class Threshold(NamedTuple):
    """The foreground is above `value`, or at or below it if `invert` is set."""

    value: float
    invert: bool = False

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Return which `values` are foreground."""
        return values <= self.value if self.invert else values > self.value


def is_soft(values: np.ndarray, histogram: Histogram) -> bool:
    """Return whether most levels occur as transitions between neighbouring pixels, and not as areas like labels.

    Args:
        values: A sample of complete rows along the last axis.
        histogram: The histogram of `values`.
    """
    if len(histogram.levels) <= 2 or histogram.has_small_integers:
        return False
    left, right = values[..., :-1].ravel(), values[..., 1:].ravel()
    is_inner = (left != histogram.mode) & (right != histogram.mode)
    is_transition = left != right
    if (is_transition & is_inner).sum() <= _MIN_INNER_TRANSITIONS * (is_transition & ~is_inner).sum():
        return False
    level_indices = np.unique(left[is_inner], return_inverse=True)[1]
    repeat_rates = np.bincount(level_indices, ~is_transition[is_inner]) / np.bincount(level_indices)
    return bool(np.median(repeat_rates) < _MAX_SOFT_REPEAT_RATE)


def find_fixed_threshold(histogram: Histogram) -> float | None:
    """Return 0.5 for the histogram of probabilities, 0 for that of logits, and None for any other."""
    levels = histogram.levels.astype(float)
    if levels[0] >= -PROBABILITY_TOLERANCE and levels[-1] <= 1 + PROBABILITY_TOLERANCE:
        return 0.5
    # Logits lie far below 0, whereas the ringing of a resampled mask only dips below it.
    lower_median = histogram.compute_quantile(0.5, levels <= (levels[0] + levels[-1]) / 2)
    return 0.0 if lower_median < -max(levels[-1], 0) / 4 else None


def find_threshold(histogram: Histogram, invert: bool, warnings: list[str]) -> Threshold:
    """Find the threshold of a soft mask: the fixed one, or else halfway between background and foreground.

    Args:
        histogram: The histogram of a sample of the mask.
        invert: Whether the foreground is darker than the background.
        warnings: Receives a message if another threshold would give a markedly different mask.

    Raises:
        InputError: If the values have no uniform background, like those of a photograph.
    """
    fixed_value = find_fixed_threshold(histogram)
    if fixed_value == 0:
        return Threshold(0, invert)
    levels = histogram.levels.astype(float)
    if fixed_value is not None:
        threshold, normalized = Threshold(fixed_value, invert), levels
    else:
        is_foreground = (levels > (levels[0] + levels[-1]) / 2) != invert
        background = histogram.compute_quantile(0.5, ~is_foreground)
        peak = histogram.compute_quantile(1 - _PEAK_QUANTILE if invert else _PEAK_QUANTILE, is_foreground)
        threshold, normalized = Threshold((background + peak) / 2, invert), (levels - background) / (peak - background)
        if histogram.fractions[abs(normalized) < _BACKGROUND_TOLERANCE].sum() < _MIN_BACKGROUND_FRACTION:
            raise make_photograph_error()
    uncertain_fraction = histogram.fractions[abs(normalized - 0.5) < 0.25].sum()
    if 2 * uncertain_fraction > histogram.fractions[threshold(levels)].sum():
        warnings.append(
            f"the values range from {levels[0]:.3g} to {levels[-1]:.3g} and are thresholded at {threshold.value:.3g}, "
            f"which decides how many thin structures remain; set another value with {format_option('threshold')}."
        )
    return threshold


def make_photograph_error() -> InputError:
    """Create the error for an image that is not a segmentation."""
    return InputError(
        "the image has no uniform background, so it looks like a photograph and not a mask; "
        f"use `predict`, or give {format_option('threshold')}."
    )
