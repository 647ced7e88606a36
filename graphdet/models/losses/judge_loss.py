"""The loss of the tracer's two refinement heads."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from graphdet.graph import Graph
from graphdet.registry import MODELS

if TYPE_CHECKING:
    from graphdet.models.tracing.judge import Judged

_COUNT_SMOOTHING = 8  # added to every count, so that a patch with few nodes does not outweigh one with many
_SHIFT_SCALE = 3  # pixels


@MODELS.register_module()
class JudgeLoss(nn.Module):
    """Cross-entropy for branches, nodes and edges, and absolute errors in pixels for positions and radii.

    Args:
        weight: The factor of all terms. The heads' gradient stops at the maps, so it matters only where gradients are
            clipped.
    """

    def __init__(self, weight: float = 0.25) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, branches: Judged, edges: Judged, truth: Graph, mask: np.ndarray) -> dict[str, Tensor]:
        """Compare the refinement heads' outputs for one patch with its ground truth.

        Args:
            branches: The output of the first head.
            edges: The output of the second head.
            truth: The patch's graph, in its pixels.
            mask: Its true mask.
        """
        from graphdet.models.tracing.labels import label_branches, match_to_truth  # prediction needs no metrics

        unrefined = edges.sketch.graph
        true_node, node_quality = match_to_truth(unrefined, truth, "node", mask.shape)
        is_matched = node_quality > 0
        true_shifts = truth.nodes[true_node[is_matched]] - unrefined.nodes[is_matched]

        # Scores are to predict how well the nodes and edges fit once they are corrected.
        corrected = edges.to_graph()
        _, node_quality = match_to_truth(corrected, truth, "node", mask.shape)
        true_edge, edge_quality = match_to_truth(corrected, truth, "edge", mask.shape)
        has_radius = (edge_quality > 0) & (truth.radius is not None)
        true_radius = np.zeros(0) if truth.radius is None else truth.radius[true_edge[has_radius]]

        losses = {
            "loss_shift": _compute_absolute_error(edges.shifts[torch.from_numpy(is_matched)], true_shifts)
            / _SHIFT_SCALE,
            "loss_radius": _compute_absolute_error(edges.radius[torch.from_numpy(has_radius)], true_radius),
            "loss_edge": _compute_cross_entropy(edges.edge_logits, edge_quality),
            "loss_node": _compute_cross_entropy(edges.node_logits, node_quality),
            "loss_branch": _compute_cross_entropy(branches.edge_logits, label_branches(branches.sketch, truth, mask)),
        }
        return {name: self.weight * loss for name, loss in losses.items()}


def _compute_cross_entropy(logits: Tensor, expected: np.ndarray) -> Tensor:
    total = F.binary_cross_entropy_with_logits(logits, logits.new_tensor(expected), reduction="sum")
    return total / (len(expected) + _COUNT_SMOOTHING)


def _compute_absolute_error(predicted: Tensor, expected: np.ndarray) -> Tensor:
    return (predicted - predicted.new_tensor(expected)).abs().sum() / (len(expected) + _COUNT_SMOOTHING)
