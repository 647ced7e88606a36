"""Structures that are not vessels."""

from typing import override

import torch
from torch import Tensor

from graphdet.models.batch_augments.base import IntensityAugment
from graphdet.models.batch_augments.sampling import (
    RGB_CHANNEL_COUNT,
    blur,
    compute_deviation,
    compute_minimum,
    compute_weighted_mean,
    get_sample_axes,
    sample_bernoulli,
    sample_field,
    sample_log_uniform,
    sample_size,
    sample_uniform,
)
from graphdet.models.losses.mask_loss import compute_local_foreground_fraction, get_true_masks
from graphdet.registry import MODELS
from graphdet.structures import GraphBatch

_TEXTURE_SIZES = (2.0, 4.0, 9.0)  # pixels
_MAX_TEXTURE = 0.15  # of the vessels' contrast, at each size
_CELL_SIZES = (5.0, 14.0)  # pixels
_CELL_STRENGTHS = (0.2, 0.9)  # of the vessels' contrast
_CELL_LEVELS = (1.3, 2.2)  # a cell is where a field of unit variance exceeds this
_NUCLEUS_LEVELS = (0.6, 1.6)
_RIM_SHARPNESS = 6.0
_NUCLEUS_STRENGTHS = (1.0, 40.0)  # standard deviations of the patch
_MAX_STAIN_NOISE = 1.0  # standard deviations of the patch


@MODELS.register_module()
class RandomTissue(IntensityAugment):
    """Adds texture and cell bodies that have the vessels' polarity, and up to their contrast."""

    @override
    def augment_images(self, images: Tensor, targets: GraphBatch) -> Tensor:
        masks = get_true_masks(targets)
        contrast = _compute_vessel_contrast(images, masks)
        clutter = _sample_cells(images, _CELL_LEVELS) * sample_uniform(images, *_CELL_STRENGTHS) * (1 - masks[:, None])
        for size in _TEXTURE_SIZES:
            clutter += sample_field(images, size) * _MAX_TEXTURE * sample_uniform(images, 0, 1) ** 2
        return images + contrast * clutter


@MODELS.register_module()
class RandomSecondStain(IntensityAugment):
    """Shows a three-channel patch as a merge of two stains: the vessels in one colour, and nuclei in another.

    Only patches with bright vessels change, since a stain gives off light.
    """

    @override
    def augment_images(self, images: Tensor, targets: GraphBatch) -> Tensor:
        if images.shape[1] != RGB_CHANNEL_COUNT:
            return images
        vessels = images.mean(1, keepdim=True)
        deviation = compute_deviation(vessels)
        black_level = compute_minimum(vessels) - deviation * sample_uniform(images, 0, 1) ** 2
        noise = torch.randn_like(vessels) * sample_uniform(images, 0, _MAX_STAIN_NOISE)
        nuclei = _sample_cells(images, _NUCLEUS_LEVELS) * sample_log_uniform(images, *_NUCLEUS_STRENGTHS)
        nuclei = deviation * (nuclei + noise + sample_uniform(images, 0, 2))

        # Channel 0 of the order shows the vessels and channel 1 the nuclei. The last shows either, or nothing.
        order = torch.rand(*images.shape[:2], *[1] * (images.ndim - 2), device=images.device).argsort(1)
        shares_vessels, shares_nuclei = sample_bernoulli(images, 0.2), sample_bernoulli(images, 0.2)
        vessel_colour = (order == 0) | ((order == 2) & shares_vessels)
        nucleus_colour = (order == 1) | ((order == 2) & shares_nuclei & ~shares_vessels)
        merged = (vessels - black_level) * vessel_colour + nuclei * nucleus_colour
        # Normalization scales both stains together, so bright nuclei leave the vessels little contrast.
        merged = (merged - merged.mean(get_sample_axes(merged), keepdim=True)) / compute_deviation(merged)
        return torch.where(_compute_vessel_contrast(vessels, get_true_masks(targets)) > 0, merged, images)


def _compute_vessel_contrast(images: Tensor, masks: Tensor) -> Tensor:
    """Return for each channel how much brighter the vessels are than the pixels beside them; 0 without vessels."""
    is_beside_vessel = (compute_local_foreground_fraction(masks) > 0) & (masks == 0)
    return compute_weighted_mean(images, masks) - compute_weighted_mean(images, is_beside_vessel)


def _sample_cells(images: Tensor, levels: tuple[float, float]) -> Tensor:
    """Draw (B, 1, *size) blobs of value 1, which are the sparser the higher `levels` are."""
    field = sample_field(images, sample_size(*_CELL_SIZES))
    return blur(((field - sample_uniform(images, *levels)) * _RIM_SHARPNESS).sigmoid())
