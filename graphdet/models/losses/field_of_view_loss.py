"""The loss of the predicted field of view."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional as F

from graphdet.errors import InputError
from graphdet.models.losses.reduction import weighted_mean
from graphdet.registry import MODELS
from graphdet.structures import GraphBatch


@MODELS.register_module()
class FieldOfViewLoss(nn.Module):
    """Binary cross-entropy over the cells whose field-of-view label is known.

    Args:
        weight: The factor of the loss.
    """

    def __init__(self, weight: float = 0.5) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, logits: Tensor, targets: GraphBatch) -> dict[str, Tensor]:
        """Compare the (B, *cells) `field_of_view` of `DenseMaps` with that of `targets`."""
        if targets.field_of_view is None:
            raise InputError("the field of view is learned with masks; set train_dataloader.dataset.masks=True.")
        pool: Callable[..., Tensor] = F.adaptive_avg_pool2d if logits.ndim == 3 else F.adaptive_avg_pool3d
        expected = pool(targets.field_of_view[:, None].float(), list(logits.shape[1:]))[:, 0]
        errors = F.binary_cross_entropy_with_logits(logits, expected.nan_to_num(), reduction="none")
        weights = expected.isfinite().flatten(1) * targets.labelled[:, None]
        return {"loss_field_of_view": self.weight * weighted_mean(errors.flatten(1), weights)}
