"""What hides or changes a road in an aerial image. The labels stay, so that a model learns to continue the road."""

from typing import override

import torch
from torch import Tensor

from graphdet.models.batch_augments.base import IntensityAugment
from graphdet.models.batch_augments.boundaries import compute_distance_map
from graphdet.models.batch_augments.sampling import (
    RGB_CHANNEL_COUNT,
    blur,
    compute_deviation,
    compute_minimum,
    get_sample_axes,
    sample_field,
    sample_size,
    sample_uniform,
)
from graphdet.models.losses.mask_loss import compute_local_foreground_fraction, get_true_masks
from graphdet.registry import MODELS
from graphdet.structures import GraphBatch

_CROWN_SIZES = (7.0, 18.0)  # pixels
_CROWN_LEVELS = (0.5, 1.5)  # a crown is where a field of unit variance exceeds this
_CROWN_ROUGHNESS = 0.3  # of its outline, in units of that field
_CROWN_SHARPNESS = 8.0
_MAX_SHADOW_COUNT = 12
_SHADOW_HALF_SIZES = (3.0, 22.0)  # pixels
_SHADOW_GAINS = (0.15, 0.6)
_SKYLIGHT = (0.0, 0.06, 0.18)  # the most by which a shadow's gain rises in red, green and blue
_HAZE_CELLS = 1.5  # features of the haze along a patch's side
_MAX_HAZE_OPACITY = 0.7
_MAX_SEASON_SHIFT = 0.6  # standard deviations, in each channel


@MODELS.register_module()
class RandomCanopy(IntensityAugment):
    """Covers a patch with blobs of the size of tree crowns, which show road-free ground from elsewhere in the patch."""

    @override
    def augment_images(self, images: Tensor, targets: GraphBatch) -> Tensor:
        axes = tuple(range(2, images.ndim))
        shifts = [int(torch.randint(size // 8, size - size // 8, ())) for size in images.shape[2:]]
        is_road_free = compute_local_foreground_fraction(get_true_masks(targets))[:, None] == 0
        field = sample_field(images, sample_size(*_CROWN_SIZES)) + _CROWN_ROUGHNESS * sample_field(images, 2.5)
        crowns = ((field - sample_uniform(images, *_CROWN_LEVELS)) * _CROWN_SHARPNESS).sigmoid()
        opacity = blur(crowns) * is_road_free.roll(shifts, axes)
        return images.lerp(images.roll(shifts, axes), opacity)


@MODELS.register_module()
class RandomCastShadows(IntensityAugment):
    """Darkens parallelograms that share one direction, as the shadows of buildings do."""

    @override
    def augment_images(self, images: Tensor, targets: GraphBatch) -> Tensor:
        batch_size, channel_count, *size = images.shape
        shadow_count = int(torch.randint(1, _MAX_SHADOW_COUNT + 1, ()))
        normals = torch.nn.functional.normalize(images.new_empty(batch_size, len(size), len(size)).normal_(), dim=1)
        centres = images.new_empty(batch_size, shadow_count, len(size)).uniform_() * images.new_tensor(size)
        half_sizes = torch.empty_like(centres).uniform_(*_SHADOW_HALF_SIZES)

        def compute_distance(points: Tensor) -> Tensor:
            offsets = (points @ normals)[:, None] - (centres @ normals)[:, :, None]
            return (half_sizes[:, :, None] - offsets.abs()).amin(-1).amax(1)

        is_shadow = compute_distance_map(compute_distance, images) > 0

        gain = sample_uniform(images, *_SHADOW_GAINS)
        if channel_count == RGB_CHANNEL_COUNT:
            gain = gain + images.new_tensor(_SKYLIGHT).view(-1, *[1] * len(size)) * sample_uniform(images, 0, 1)
        black_level = compute_minimum(images) - compute_deviation(images) * sample_uniform(images, 0, 0.5)
        opacity = blur(is_shadow.float())
        return images.lerp(black_level + (images - black_level) * gain, opacity)


@MODELS.register_module()
class RandomHaze(IntensityAugment):
    """Blends a patch with a bright grey, by an opacity that varies smoothly."""

    @override
    def augment_images(self, images: Tensor, targets: GraphBatch) -> Tensor:
        field = sample_field(images, max(images.shape[2:]) / _HAZE_CELLS)
        opacity = field.sigmoid() * sample_uniform(images, 0, _MAX_HAZE_OPACITY)
        mean = images.mean(get_sample_axes(images), keepdim=True)
        return images.lerp(mean + compute_deviation(images) * sample_uniform(images, 0.5, 3), opacity)


@MODELS.register_module()
class RandomSeason(IntensityAugment):
    """Changes the colour of the greenest pixels of an RGB patch, as the seasons change that of vegetation."""

    @override
    def augment_images(self, images: Tensor, targets: GraphBatch) -> Tensor:
        if images.shape[1] != RGB_CHANNEL_COUNT:
            return images
        red, green, blue = blur(images).split(1, 1)
        excess_green = 2 * green - red - blue
        excess_green = excess_green - excess_green.mean(get_sample_axes(images), keepdim=True)
        vegetation = (2 * excess_green / compute_deviation(excess_green)).sigmoid()
        shift = images.new_empty(*images.shape[:2], *[1] * (images.ndim - 2)).uniform_(-1, 1)
        return images + vegetation * shift * _MAX_SEASON_SHIFT * compute_deviation(images)
