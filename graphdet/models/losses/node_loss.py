"""Class, L1 and gIoU losses of matched nodes."""

import torch
from torch import Tensor, nn

from graphdet.models.boxes import compute_box_overlap
from graphdet.models.heads.node_head import Nodes
from graphdet.models.losses.reduction import weighted_mean
from graphdet.registry import MODELS
from graphdet.structures import gather_rows


@MODELS.register_module()
class NodeLoss(nn.Module):
    """Cross-entropy over all tokens, and L1 distance and generalised IoU (gIoU) over the matched ones.

    Args:
        class_weight: The factor of the cross-entropy.
        l1_weight: The factor of the distance, in patch sizes.
        giou_weight: The factor of one minus the gIoU.
        node_share: The class weight of a node; the background has the remaining fraction.
        box_side: The size of the true box, as a fraction of the patch size.
        soft_labels: A matched token's label is the IoU of its position, not 1, so that scores rank by accuracy.
    """

    def __init__(
        self,
        class_weight: float = 3.0,
        l1_weight: float = 5.0,
        giou_weight: float = 2.0,
        node_share: float = 0.8,
        box_side: float = 0.15,
        soft_labels: bool = False,
    ) -> None:
        super().__init__()
        self.class_weight = class_weight
        self.l1_weight = l1_weight
        self.giou_weight = giou_weight
        self.node_share = node_share
        self.box_side = box_side
        self.soft_labels = soft_labels

    def forward(self, predicted: Nodes, nodes: Tensor, tokens: Tensor, labelled: Tensor) -> dict[str, Tensor]:
        """Compute the three losses.

        Args:
            predicted: The predictions of the Q object tokens.
            nodes: (B, N, D) true nodes.
            tokens: (B, N) the token that the matcher gave each, or -1.
            labelled: (B,) false for a sample that must add nothing.

        Returns:
            The scalars `loss_class`, `loss_l1` and `loss_giou`.
        """
        is_matched = tokens >= 0
        tokens = tokens.clamp(min=0)
        centres = gather_rows(predicted.centres, tokens)
        true_sizes = torch.full_like(nodes, self.box_side)
        _, giou = compute_box_overlap(centres, gather_rows(predicted.sizes, tokens), nodes, true_sizes)

        quality = is_matched.float()
        if self.soft_labels:
            quality = quality * compute_box_overlap(centres.detach(), true_sizes, nodes, true_sizes)[0]
        label = nodes.new_zeros(predicted.logits.shape[:2]).scatter_add_(1, tokens, quality)
        class_weights = torch.stack([(1 - label) * (1 - self.node_share), label * self.node_share], -1)
        cross_entropy = weighted_mean(-predicted.logits.log_softmax(-1), class_weights * labelled[:, None, None])
        return {
            "loss_class": self.class_weight * cross_entropy,
            "loss_l1": self.l1_weight * weighted_mean((centres - nodes).abs().sum(-1), is_matched),
            "loss_giou": self.giou_weight * weighted_mean(1 - giou, is_matched),
        }
