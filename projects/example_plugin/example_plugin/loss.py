"""A loss."""

from torch import Tensor, nn
from torch.nn import functional as F

from graphdet.models.losses.reduction import weighted_mean
from graphdet.registry import MODELS
from graphdet.structures import GraphBatch


@MODELS.register_module()
class BalancedMaskLoss(nn.Module):
    """Cross-entropy in which a vessel pixel counts `vessel_weight` times."""

    def __init__(self, vessel_weight: float = 3.0) -> None:
        super().__init__()
        self.vessel_weight = vessel_weight

    def forward(self, logits: Tensor, targets: GraphBatch) -> dict[str, Tensor]:
        """Compare (B, *size) `logits` with the masks of the `targets`."""
        assert targets.masks is not None
        masks = targets.masks.flatten(1)
        errors = F.binary_cross_entropy_with_logits(logits.flatten(1), masks, reduction="none")
        weights = (1 + (self.vessel_weight - 1) * masks) * targets.labelled[:, None]
        return {"loss_balanced": weighted_mean(errors, weights)}
