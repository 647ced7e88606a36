"""The loss of a predicted mask."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from graphdet.errors import InputError
from graphdet.models.losses.heatmap_loss import gather_at_points, sample_edge_points
from graphdet.models.losses.reduction import sum_over_ranks, weighted_mean
from graphdet.registry import MODELS
from graphdet.structures import GraphBatch

_POINTS_PER_PIXEL = 16  # samples of a patch's true edges, per pixel along its longest axis


@MODELS.register_module()
class MaskLoss(nn.Module):
    """Cross-entropy and Dice.

    Args:
        weight: The factor of the cross-entropy.
        dice_weight: The factor of one minus the Dice score of the whole batch.
        continuity_weight: The factor of a second cross-entropy along the true edges. It counts by length, not by area,
            so a gap in a thin vessel costs as much as one in a thick vessel.
        interior_weight: The weight, in the Dice score, of the pixels deep inside a thick vessel. Below 1, one such
            vessel does not outweigh all thin ones.
    """

    def __init__(
        self,
        weight: float = 1.0,
        dice_weight: float = 1.0,
        continuity_weight: float = 0.0,
        interior_weight: float = 1.0,
    ) -> None:
        super().__init__()
        self.weight = weight
        self.dice_weight = dice_weight
        self.continuity_weight = continuity_weight
        self.interior_weight = interior_weight

    def forward(self, logits: Tensor, targets: GraphBatch) -> dict[str, Tensor]:
        """Compare the (B, *patch_size) mask `logits` with the masks of `targets`."""
        masks = get_true_masks(targets)
        error = F.binary_cross_entropy_with_logits(logits, masks, reduction="none").flatten(1).mean(1)
        losses = {
            "loss_mask": self.weight * weighted_mean(error, targets.labelled),
            "loss_dice": self.dice_weight * (1 - self._compute_dice(logits.sigmoid(), masks, targets.labelled)),
        }
        if self.continuity_weight:
            points, is_real, _ = sample_edge_points(targets, _POINTS_PER_PIXEL * max(logits.shape[1:]))
            inside = is_real * gather_at_points(masks, points)  # a straight edge may leave its curved vessel
            gaps = F.softplus(-gather_at_points(logits, points))
            losses["loss_continuity"] = self.continuity_weight * weighted_mean(gaps, inside)
        return losses

    def _compute_dice(self, probabilities: Tensor, masks: Tensor, labelled: Tensor) -> Tensor:
        weights = 1 - (1 - self.interior_weight) * compute_local_foreground_fraction(masks) ** 2
        predicted = (weights * probabilities).flatten(1)
        intersection = (predicted * masks.flatten(1)).sum(1)
        total = predicted.sum(1) + (weights * masks).flatten(1).sum(1)
        intersection, total = sum_over_ranks((torch.stack([intersection, total]) * labelled).sum(1))
        return (2 * intersection + 1) / (total + 1)


def get_true_masks(targets: GraphBatch) -> Tensor:
    """Return the (B, *patch_size) masks of `targets`, or raise an error that says how to get them."""
    if targets.masks is None:
        raise InputError("this model learns from masks; set train_dataloader.dataset.masks=True.")
    return targets.masks


def compute_local_foreground_fraction(masks: Tensor) -> Tensor:
    """Average (B, *size) `masks` within two or three pixels along each axis."""
    average = F.avg_pool2d if masks.ndim == 3 else F.avg_pool3d
    halved = average(masks[:, None], 2, ceil_mode=True)
    spread = average(F.pad(halved, [1] * 2 * (masks.ndim - 1), "replicate"), 3, stride=1)
    return F.interpolate(spread, masks.shape[1:])[:, 0]
