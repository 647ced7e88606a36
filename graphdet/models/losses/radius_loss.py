"""The radius loss of Vesselformer."""

from torch import Tensor, nn

from graphdet.models.losses.reduction import weighted_mean
from graphdet.registry import MODELS


@MODELS.register_module()
class RadiusLoss(nn.Module):
    """Mean absolute error in pixels, over the true edges that have a radius.

    Args:
        weight: The factor of the loss.
    """

    def __init__(self, weight: float = 5.0) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, predicted: Tensor, radius: Tensor, valid: Tensor) -> Tensor:
        """Compare the `predicted` radii with the true `radius` where `valid` is true. All three are (B, E)."""
        return self.weight * weighted_mean((predicted - radius).abs(), valid)
