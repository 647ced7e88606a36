"""Assigning tokens to true nodes."""

import numpy as np
import scipy  # loads `optimize` at first use, which prediction never reaches
import torch
from torch import Tensor

from graphdet.models.heads.node_head import Nodes
from graphdet.registry import TASK_UTILS

_PADDING_COST = 1e9  # marks the rows of padding, so that the mask travels in the one copy to the host


@TASK_UTILS.register_module()
class HungarianMatcher:
    """Assigns a distinct token to each true node, at the minimum total cost.

    Args:
        distance_weight: The cost of the L1 distance between a token's node and the true one, per patch size.
        class_weight: The reward for the token's probability of being a node.
    """

    def __init__(self, distance_weight: float = 5.0, class_weight: float = 3.0) -> None:
        self.distance_weight = distance_weight
        self.class_weight = class_weight

    @torch.no_grad()
    def __call__(self, predicted: Nodes, nodes: Tensor, node_mask: Tensor) -> Tensor:
        """Match a batch.

        Args:
            predicted: The predictions of the Q object tokens.
            nodes: (B, N, D) true nodes.
            node_mask: (B, N), false for padding.

        Returns:
            (B, N) the token of each true node; -1 for padding, and for nodes left over when tokens run out.
        """
        by_axis = zip(nodes.unbind(-1), predicted.centres.unbind(-1))
        distance = sum((target[:, :, None] - centre[:, None]).abs() for target, centre in by_axis)
        cost = self.distance_weight * distance - self.class_weight * predicted.scores[:, None]
        cost = cost.nan_to_num(0, 0, 0)  # a diverged model must reach the loss, which reports it
        costs = cost.masked_fill(~node_mask[..., None], _PADDING_COST).cpu().numpy()

        tokens = np.full(node_mask.shape, -1)
        for sample_tokens, sample_costs in zip(tokens, costs):
            is_real = sample_costs[:, 0] < _PADDING_COST
            matched_nodes, matched_tokens = scipy.optimize.linear_sum_assignment(sample_costs[is_real])
            sample_tokens[matched_nodes] = matched_tokens
        return torch.from_numpy(tokens).to(nodes.device, non_blocking=True)
