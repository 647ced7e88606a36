"""From object tokens to nodes."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from graphdet.models.layers import make_mlp
from graphdet.registry import MODELS


class Nodes(NamedTuple):
    """The node that each of Q object tokens proposes.

    Attributes:
        logits: (B, Q, 2) of the classes background and node.
        centres: (B, Q, D) from 0 to 1, in array order.
        sizes: (B, Q, D) box sizes for the gIoU loss.
    """

    logits: Tensor
    centres: Tensor
    sizes: Tensor

    @property
    def scores(self) -> Tensor:
        """(B, Q) probabilities of being a node."""
        return self.logits.softmax(-1)[..., 1]


@MODELS.register_module()
class NodeHead(nn.Module):
    """Predicts a class and a box for each token.

    Args:
        spatial_dims: 2 or 3.
        embed_dims: The width of a token.
        step: None predicts the centre directly, as the papers do. A number predicts its offset from the token's
            reference point, in units of this fraction of the patch size.
    """

    def __init__(self, spatial_dims: int, embed_dims: int, step: float | None = None) -> None:
        super().__init__()
        self.step = step
        self.classify = nn.Linear(embed_dims, 2)
        self.box = make_mlp(embed_dims, embed_dims, embed_dims, 2 * spatial_dims)
        if step is not None:  # each node starts at its reference point
            for parameter in self.box[-1].parameters():
                nn.init.zeros_(parameter)

    def forward(self, tokens: Tensor, reference: Tensor) -> Nodes:
        """Turn (B, Q, C) `tokens`, with their (B, Q, D) `reference` points, into nodes."""
        # Half precision would round a position to about half a pixel.
        with torch.autocast(tokens.device.type, enabled=False):
            tokens = tokens.float()
            positions, sizes = self.box(tokens).chunk(2, -1)
            if self.step is None:
                centres = positions.sigmoid()
            else:
                # Clamping puts clipped endpoints exactly on the border; the gradient passes straight through it.
                moved = reference + self.step * positions
                centres = moved.detach().clamp(0, 1) + (moved - moved.detach())
            return Nodes(self.classify(tokens), centres, sizes.sigmoid())
