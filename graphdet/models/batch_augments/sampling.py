"""Random values, random fields and statistics for batches of (B, C, *size) images.

A value for each sample has the shape (B, 1, *ones), so that it broadcasts against the images.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

RGB_CHANNEL_COUNT = 3
_MIN_DEVIATION = 1e-3
_BLUR_TAP = 0.3  # the weight of each of a pixel's two neighbours along an axis


def sample_uniform(images: Tensor, low: float, high: float) -> Tensor:
    """Draw a value from `low` to `high` for each sample of `images`."""
    return images.new_empty(len(images), *[1] * (images.ndim - 1)).uniform_(low, high)


def sample_log_uniform(images: Tensor, low: float, high: float) -> Tensor:
    """Draw a value from `low` to `high` for each sample of `images`, uniformly in its logarithm."""
    return sample_uniform(images, math.log(low), math.log(high)).exp()


def sample_bernoulli(images: Tensor, probability: float) -> Tensor:
    """Draw a boolean for each sample of `images` that is True with that `probability`."""
    return sample_uniform(images, 0, 1) < probability


def sample_size(low: float, high: float) -> float:
    """Draw one size from `low` to `high` on the host, for a whole batch."""
    return torch.empty(()).uniform_(low, high).item()


def sample_field(images: Tensor, feature_size: float | Sequence[float]) -> Tensor:
    """Draw (B, 1, *size) smooth noise of unit variance, with features of `feature_size` pixels along each axis."""
    size = images.shape[2:]
    feature_sizes = feature_size if isinstance(feature_size, Sequence) else [feature_size] * len(size)
    knot_counts = [int(side / feature) + 2 for side, feature in zip(size, feature_sizes)]
    knots = torch.randn(len(images), 1, *knot_counts, device=images.device)
    field = F.interpolate(knots, size, mode="bicubic" if len(size) == 2 else "trilinear", align_corners=True)
    return field / field.square().mean().sqrt()


def blur(images: Tensor) -> Tensor:
    """Blur `images` with a kernel of three taps along each axis."""
    for axis, side in enumerate(images.shape[2:], 2):
        padded = torch.cat([images.narrow(axis, 0, 1), images, images.narrow(axis, side - 1, 1)], axis)
        images = (1 - 2 * _BLUR_TAP) * images + _BLUR_TAP * (
            padded.narrow(axis, 0, side) + padded.narrow(axis, 2, side)
        )
    return images


def get_sample_axes(images: Tensor) -> tuple[int, ...]:
    """Return the axes of `images` other than the batch axis."""
    return tuple(range(1, images.ndim))


def compute_deviation(images: Tensor) -> Tensor:
    """Return the standard deviation of each sample of `images` about its mean colour, which is never 0."""
    variances = images.var(get_sample_axes(images)[1:], keepdim=True)
    return variances.mean(1, keepdim=True).sqrt() + _MIN_DEVIATION


def compute_minimum(images: Tensor) -> Tensor:
    """Return the lowest value of each sample of `images`."""
    return images.amin(get_sample_axes(images), keepdim=True)


def compute_weighted_mean(images: Tensor, weights: Tensor) -> Tensor:
    """Return the (B, C, *ones) mean of each channel of `images` under (B, *size) `weights`; 0 if those are all 0."""
    axes = get_sample_axes(images)[1:]
    weights = weights[:, None]
    return (images * weights).sum(axes, keepdim=True) / weights.sum(axes, keepdim=True).clamp(min=1e-6)


def compute_fine_contrast(images: Tensor) -> Tensor:
    """Return the typical size of each sample's finest detail, which a few strong edges hardly raise."""
    detail = (images - blur(blur(images))).abs()
    return detail.sqrt().mean(get_sample_axes(images), keepdim=True).square() + _MIN_DEVIATION / 10
