"""Thresholding a network's maps on their device, for tracing on the host."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor

from graphdet.graph.from_mask import fill_holes
from graphdet.graph.from_mask.voxel_assignment import FULL_COVER
from graphdet.models.heads.dense_head import DenseMaps

_COVER_FLOOR = 0.06  # residual probability beside a thin vessel would otherwise add to its radius
_SLAB_PIXELS = 1 << 18


class Segmentation(NamedTuple):
    """One image's thresholded segmentation, on the host."""

    mask: np.ndarray  # the pixels that are traced
    cover: np.ndarray | None  # partial-volume fractions as uint8, which are valid only near the mask

    @classmethod
    def from_maps(cls, dense: DenseMaps, threshold: float, min_hole_size: float) -> Segmentation:
        """Threshold one image's `dense` maps, and fill 2D holes below `min_hole_size` pixels.

        Two bytes per pixel are copied from the device, which is less than a list of the pixels near vessels would take.
        """
        thresholded = (dense.mask > float(logit(threshold))).cpu().numpy()
        mask = fill_holes(thresholded, min_size=min_hole_size)
        if dense.cover is None:
            return cls(mask, None)
        cover = _quantize_cover(dense.cover).cpu().numpy()
        if not np.may_share_memory(mask, thresholded):
            np.putmask(cover, mask != thresholded, FULL_COVER)  # the holes that were filled
        return cls(mask, cover)


def _quantize_cover(logits: Tensor) -> Tensor:
    """Convert the `logits` of partial-volume fractions to uint8, in slabs that stay in a CPU's cache."""
    gain = FULL_COVER / (1 - 2 * _COVER_FLOOR)
    offset = 0.5 - gain * _COVER_FLOOR  # with 0.5 for rounding
    levels = torch.empty_like(logits, dtype=torch.uint8)
    slab_rows = max(_SLAB_PIXELS // logits[0].numel(), 1)
    for source, target in zip(logits.split(slab_rows), levels.split(slab_rows)):
        target.copy_(source.sigmoid().mul_(gain).add_(offset).clamp_(0, FULL_COVER))
    return levels
