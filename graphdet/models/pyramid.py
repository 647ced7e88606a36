"""Segmenting vessels that are too thick for a network, in downsampled copies of the image."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from graphdet.models.heads.dense_head import DenseMaps

_MIN_CORE_FRACTION = 0.95  # a box with this foreground fraction lies inside a thick vessel
_INSCRIBED_BOX_RATIO = 0.8  # about half the size of the largest box inside a tube, over the tube's radius
_BACKGROUND_LOGIT = -8.0
_MAX_WALL_DISTANCE = 2.0  # from such a box's centre to the vessel's wall, in multiples of the minimum radius


def average_pool(images: Tensor, factor: int) -> Tensor:
    """Average (B, C, *size) images over boxes of `factor` pixels along each axis."""
    for axis in range(2, images.ndim):
        images = _pool_along(images, axis, min(factor, images.shape[axis]))
    return images


def downsample(images: Tensor, factor: int) -> Tensor:
    """Downsample (B, C, *size) `images` by `factor`, keeping some of their noise.

    A factor of 2 averages the pixels. A larger one keeps each box's centre pixel, because the mean would have no noise,
    and the network does not segment so flat a band.
    """
    if factor == 2:
        return average_pool(images, factor)
    for axis in range(2, images.ndim):
        length = images.shape[axis]
        centres = torch.arange(0, length, factor, device=images.device) + factor // 2
        images = images.index_select(axis, centres.clamp(max=length - 1))
    return images


def fuse_pyramid_level(fine: DenseMaps, coarse: DenseMaps, factor: int, min_radius: float) -> DenseMaps:
    """Add to an image's maps the thick vessels that were found in a smaller copy of it.

    Thinner ones are left to the fine maps, since the copy shows neighbours as one.

    Args:
        fine: The maps of one image, without a batch axis.
        coarse: The maps of the downsampled copy.
        factor: The downsampling factor.
        min_radius: The minimum radius of a thick vessel, in the copy's pixels.
    """
    inside = coarse.mask if coarse.cover is None else torch.minimum(coarse.mask, coarse.cover)
    half_box = max(round(min_radius * _INSCRIBED_BOX_RATIO), 1)
    is_inside = inside > 0
    box_sizes = _count_in_boxes(torch.ones_like(is_inside), half_box)
    is_core = _count_in_boxes(is_inside, half_box) > _MIN_CORE_FRACTION * box_sizes
    if not is_core.any():
        return fine
    is_near_core = _count_in_boxes(is_core, round(_MAX_WALL_DISTANCE * min_radius)) > 0
    thick = _upsample(inside.where(is_near_core, _BACKGROUND_LOGIT), factor, fine.mask.shape)
    thick *= factor  # a wall is as sharp in the finer pixels, and all within it counts in full
    cover = None if fine.cover is None else torch.maximum(fine.cover, thick)
    return fine._replace(mask=torch.maximum(fine.mask, thick), cover=cover)


def blend_class_maps(fine: DenseMaps, coarse: DenseMaps, factor: int, weight: float) -> DenseMaps:
    """Give the class logits of an image's copy, which is downsampled by `factor`, that `weight` in its `fine` maps."""
    assert fine.classes is not None
    assert coarse.classes is not None
    enlarged = torch.stack([_upsample(logits, factor, fine.classes.shape[1:]) for logits in coarse.classes])
    return fine._replace(classes=fine.classes.lerp(enlarged, weight))


def _pool_along(images: Tensor, axis: int, factor: int) -> Tensor:
    if pad_count := -images.shape[axis] % factor:
        images = torch.cat([images, images.narrow(axis, images.shape[axis] - pad_count, pad_count).flip(axis)], axis)
    interleaved = images.unflatten(axis, (-1, factor)).unbind(axis + 1)
    return functools.reduce(torch.add, interleaved) / factor  # twice as fast as a mean along so short an axis


def _count_in_boxes(is_marked: Tensor, half_size: int) -> Tensor:
    """Count the marked pixels in a box around each pixel of a mask without batch or channel axes."""
    box_size = 2 * half_size + 1
    dtype = torch.int16 if box_size**is_marked.ndim <= torch.iinfo(torch.int16).max else torch.int32
    counts = F.pad(is_marked.to(dtype), [half_size] * 2 * is_marked.ndim)
    for axis, length in enumerate(is_marked.shape):
        total = counts.narrow(axis, 0, length).clone()
        for shift in range(1, box_size):
            total += counts.narrow(axis, shift, length)
        counts = total
    return counts


def _upsample(values: Tensor, factor: int, size: Sequence[int]) -> Tensor:
    mode = "bilinear" if values.ndim == 2 else "trilinear"
    return F.interpolate(values[None, None], scale_factor=factor, mode=mode)[0, 0][tuple(map(slice, size))]
