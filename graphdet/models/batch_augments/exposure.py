"""Uneven illumination and clipped exposure."""

from typing import override

import torch
from torch import Tensor

from graphdet.models.batch_augments.base import IntensityAugment
from graphdet.models.batch_augments.boundaries import compute_distance_map, sample_half_space
from graphdet.models.batch_augments.sampling import (
    compute_deviation,
    compute_minimum,
    compute_weighted_mean,
    get_sample_axes,
    sample_field,
    sample_log_uniform,
    sample_size,
    sample_uniform,
)
from graphdet.models.losses.mask_loss import get_true_masks
from graphdet.registry import MODELS
from graphdet.structures import GraphBatch

_FIELD_CELLS = 3  # features of a bias field along a patch's side
_MAX_LOG_GAIN = 0.5
_MAX_OFFSET = 0.6  # standard deviations
_SHADOW_GAINS = (0.12, 0.7)
_PENUMBRA_WIDTHS = (0.1, 30.0)  # pixels
_MAX_BLACK_LEVEL_GAP = 3.0  # standard deviations from zero light to a patch's darkest pixel
_CLIP_LEVELS = (0.25, 1.5)  # 0 is the patch's mean, and 1 the mean of its vessels
_MIN_VESSEL_CONTRAST = 0.5  # standard deviations
_BAND_WIDTHS = (4.0, 20.0)  # pixels
_MAX_BAND_STRENGTH = 1.5  # standard deviations


@MODELS.register_module()
class RandomBiasField(IntensityAugment):
    """Varies contrast and brightness smoothly over a patch."""

    @override
    def augment_images(self, images: Tensor, targets: GraphBatch) -> Tensor:
        feature_size = max(images.shape[2:]) / _FIELD_CELLS
        mean = images.mean(get_sample_axes(images)[1:], keepdim=True)
        gain = (sample_field(images, feature_size) * sample_uniform(images, 0, _MAX_LOG_GAIN)).exp()
        offset = sample_field(images, feature_size) * sample_uniform(images, 0, _MAX_OFFSET)
        return mean + (images - mean) * gain + offset * compute_deviation(images)


@MODELS.register_module()
class RandomShadow(IntensityAugment):
    """Dims one side of a patch behind a sharp or soft boundary, as at the seam of two tiles."""

    @override
    def augment_images(self, images: Tensor, targets: GraphBatch) -> Tensor:
        distance = compute_distance_map(sample_half_space(images), images)
        light = (distance / sample_log_uniform(images, *_PENUMBRA_WIDTHS)).sigmoid()
        gain = light + (1 - light) * sample_uniform(images, *_SHADOW_GAINS)
        gap = _MAX_BLACK_LEVEL_GAP * sample_uniform(images, 0, 1) ** 2
        black_level = compute_minimum(images) - gap * compute_deviation(images)
        return black_level + (images - black_level) * gain


@MODELS.register_module()
class RandomSaturation(IntensityAugment):
    """Clips bright vessels, as overexposure does. Patches with dark vessels stay as they are."""

    @override
    def augment_images(self, images: Tensor, targets: GraphBatch) -> Tensor:
        mean = images.mean(get_sample_axes(images)[1:], keepdim=True)
        deviation = compute_deviation(images)
        masks = get_true_masks(targets)
        contrast = compute_weighted_mean(images - mean, masks)
        clipped = torch.minimum(images - mean, contrast * sample_uniform(images, *_CLIP_LEVELS))
        clipped = torch.where(contrast > _MIN_VESSEL_CONTRAST * deviation, clipped, images - mean)
        # Normalization would restore the deviation that clipping has taken.
        return mean + clipped * deviation / compute_deviation(clipped)


@MODELS.register_module()
class RandomBands(IntensityAugment):
    """Adds bands of brightness across one axis, such as tissue layers or the drift between tomographic slices."""

    @override
    def augment_images(self, images: Tensor, targets: GraphBatch) -> Tensor:
        axis = int(torch.randint(2, images.ndim, ()))
        line = images[tuple(slice(None) if other in (0, axis) else slice(1) for other in range(images.ndim))]
        bands = sample_field(line, sample_size(*_BAND_WIDTHS))
        return images + bands * compute_deviation(images) * sample_uniform(images, 0, _MAX_BAND_STRENGTH)
