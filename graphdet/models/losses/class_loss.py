"""The loss of the edges' classes."""

from torch import Tensor, nn
from torch.nn import functional as F

from graphdet.models.losses.reduction import weighted_mean
from graphdet.registry import MODELS
from graphdet.structures.classes import UNSCORED


@MODELS.register_module()
class ClassLoss(nn.Module):
    """Cross-entropy over the edges, or the points along them, whose class is known.

    Args:
        weight: The factor of the loss.
    """

    def __init__(self, weight: float = 1.0) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, logits: Tensor, classes: Tensor, valid: Tensor) -> Tensor:
        """Compare (B, M, K) `logits` with (B, M) indices of `classes`, where the (B, M) mask `valid` is true."""
        errors = F.cross_entropy(logits.mT.float(), classes.clamp(min=0), reduction="none")
        return self.weight * weighted_mean(errors, valid & (classes != UNSCORED))
