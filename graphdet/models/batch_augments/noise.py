"""Sensor noise and compression artifacts."""

import math
from typing import override

import torch
from torch import Tensor
from torch.nn import functional as F

from graphdet.models.batch_augments.base import IntensityAugment
from graphdet.models.batch_augments.sampling import (
    blur,
    compute_fine_contrast,
    compute_minimum,
    sample_bernoulli,
    sample_field,
    sample_log_uniform,
    sample_size,
    sample_uniform,
)
from graphdet.preprocessing.normalization import MAX_NORMALIZED_VALUE
from graphdet.registry import MODELS
from graphdet.structures import GraphBatch

_MAX_NOISE = 3.0  # times the patch's fine contrast
_BLURRED_NOISE_GAIN = 2.5  # about restores the amplitude that blurring takes
_SPECKLE_GRAINS = (1.0, 3.0)  # pixels
_SPECKLE_LOG_GAINS = (0.05, 0.3)
_HOT_PIXEL_FRACTIONS = (1e-4, 1e-2)
_DEAD_PROBABILITY = 0.3
_JPEG_BLOCK = 8  # pixels
_JPEG_STEPS = (0.5, 3.0)  # the quantization of the lowest frequency, times the patch's fine contrast
_JPEG_STEP_SLOPE = 0.6  # its growth with each higher frequency


@MODELS.register_module()
class RandomNoise(IntensityAugment):
    """Adds white or slightly correlated noise in proportion to a patch's own fine contrast, so that it hides little."""

    @override
    def augment_images(self, images: Tensor, targets: GraphBatch) -> Tensor:
        noise = torch.randn_like(images[:, :1])
        noise = torch.where(sample_bernoulli(images, 0.5), noise, _BLURRED_NOISE_GAIN * blur(noise))
        return images + noise * compute_fine_contrast(images) * _MAX_NOISE * sample_uniform(images, 0, 1) ** 2


@MODELS.register_module()
class RandomSpeckle(IntensityAugment):
    """Multiplies a patch by grainy noise, as coherent imaging does."""

    @override
    def augment_images(self, images: Tensor, targets: GraphBatch) -> Tensor:
        grain = [sample_size(*_SPECKLE_GRAINS) for _ in images.shape[2:]]
        gain = (sample_field(images, grain) * sample_uniform(images, *_SPECKLE_LOG_GAINS)).exp()
        black_level = compute_minimum(images)
        return black_level + (images - black_level) * gain


@MODELS.register_module()
class RandomHotPixels(IntensityAugment):
    """Sets scattered single pixels far above a patch's range, or below it."""

    @override
    def augment_images(self, images: Tensor, targets: GraphBatch) -> Tensor:
        is_defective = torch.rand_like(images[:, :1]) < sample_log_uniform(images, *_HOT_PIXEL_FRACTIONS)
        excess = sample_log_uniform(images, 1, MAX_NORMALIZED_VALUE)
        is_dead = sample_bernoulli(images, _DEAD_PROBABILITY)
        level = torch.where(is_dead, compute_minimum(images) - excess / 4, excess - compute_minimum(-images))
        return torch.where(is_defective, level, images)


@MODELS.register_module()
class RandomJpeg(IntensityAugment):
    """Quantizes the cosine transform of 8 x 8 blocks, as JPEG does. A volume is compressed slice by slice."""

    @override
    def augment_images(self, images: Tensor, targets: GraphBatch) -> Tensor:
        height, width = images.shape[-2:]
        planes = images.reshape(len(images), -1, height, width)
        planes = F.pad(planes, (0, -width % _JPEG_BLOCK, 0, -height % _JPEG_BLOCK), "replicate")
        blocks = planes.unflatten(3, (-1, _JPEG_BLOCK)).unflatten(2, (-1, _JPEG_BLOCK)).transpose(3, 4)

        frequencies = torch.arange(_JPEG_BLOCK, device=images.device, dtype=images.dtype)
        basis = F.normalize(torch.cos(frequencies[:, None] * (frequencies + 0.5) * math.pi / _JPEG_BLOCK), dim=1)
        base_steps = compute_fine_contrast(images) * sample_uniform(images, *_JPEG_STEPS)
        steps = base_steps.view(-1, *[1] * 5) * (1 + _JPEG_STEP_SLOPE * (frequencies + frequencies[:, None]))
        coefficients = (basis @ blocks @ basis.T / steps).round() * steps
        decoded = (basis.T @ coefficients @ basis).transpose(3, 4).reshape(planes.shape)
        return decoded[..., :height, :width].reshape(images.shape)
