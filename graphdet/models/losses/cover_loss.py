"""The loss of the partial-volume fraction (cover), from which radii are measured."""

from torch import Tensor, nn
from torch.nn import functional as F

from graphdet.models.losses.mask_loss import compute_local_foreground_fraction, get_true_masks
from graphdet.models.losses.reduction import weighted_mean
from graphdet.registry import MODELS
from graphdet.structures import GraphBatch


@MODELS.register_module()
class CoverLoss(nn.Module):
    """Cross-entropy near the true vessels only, so that the model learns where a wall lies, not whether there is one.

    Args:
        weight: The factor of the loss.
        interior_weight: The weight of the pixels deep inside a thick vessel, which are many and easy.
    """

    def __init__(self, weight: float = 0.5, interior_weight: float = 0.1) -> None:
        super().__init__()
        self.weight = weight
        self.interior_weight = interior_weight

    def forward(self, logits: Tensor, targets: GraphBatch) -> dict[str, Tensor]:
        """Compare the (B, *patch_size) cover `logits` with the masks of `targets`."""
        masks = get_true_masks(targets)
        nearby = compute_local_foreground_fraction(masks)
        weights = (nearby > 0) * (1 - (1 - self.interior_weight) * nearby**2)
        error = F.binary_cross_entropy_with_logits(logits, masks, reduction="none")
        return {
            "loss_cover": self.weight * weighted_mean(error.flatten(1), weights.flatten(1) * targets.labelled[:, None])
        }
