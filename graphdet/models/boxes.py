"""Overlap of axis-aligned boxes."""

from torch import Tensor


def compute_box_overlap(
    centres_a: Tensor, sizes_a: Tensor, centres_b: Tensor, sizes_b: Tensor
) -> tuple[Tensor, Tensor]:
    """Measure how well corresponding boxes of two sets overlap. The four arguments broadcast.

    Args:
        centres_a: (..., D) centres of the first set.
        sizes_a: (..., D) their sizes.
        centres_b: (..., D) centres of the second set.
        sizes_b: (..., D) their sizes.

    Returns:
        Their intersection over union (IoU), and the generalised IoU, which also falls with the gap between boxes.
    """
    low_a, high_a = _compute_corners(centres_a, sizes_a)
    low_b, high_b = _compute_corners(centres_b, sizes_b)
    intersection = _compute_volume((high_a.minimum(high_b) - low_a.maximum(low_b)).clamp(min=0))
    hull = _compute_volume(high_a.maximum(high_b) - low_a.minimum(low_b))
    union = _compute_volume(sizes_a) + _compute_volume(sizes_b) - intersection
    iou = intersection / union
    return iou, iou - (hull - union) / hull


def _compute_corners(centres: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    return centres - sizes / 2, centres + sizes / 2


def _compute_volume(sizes: Tensor) -> Tensor:
    """Multiply along the last axis. The backward pass of `prod` would synchronize to look for zeros."""
    volume, *others = sizes.unbind(-1)
    for size in others:
        volume = volume * size
    return volume
