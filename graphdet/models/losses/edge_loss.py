"""Cross-entropy over node pairs, under the papers' ways of balancing edges against the background."""

from abc import ABC, abstractmethod
from typing import override

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from graphdet.errors import InputError, suggest_close_match
from graphdet.models.losses.reduction import sum_over_ranks, weighted_mean
from graphdet.registry import MODELS


class EdgeLoss(nn.Module, ABC):
    """A weighted mean of the pairs' cross-entropies. Subclasses define the weights.

    Args:
        weight: The factor of the loss.
    """

    def __init__(self, weight: float = 5.0) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, logits: Tensor, linked: Tensor, valid: Tensor) -> Tensor:
        """Compute the loss, a scalar.

        Args:
            logits: (B, P, 2) logits of (no edge, edge).
            linked: (B, P) mask of the true edges.
            valid: (B, P) mask of the real, unpadded pairs.
        """
        log_odds = logits[..., 1] - logits[..., 0]
        cross_entropy = F.softplus(torch.where(linked, -log_odds, log_odds))
        return self.weight * weighted_mean(cross_entropy, self.compute_pair_weights(linked & valid, ~linked & valid))

    @abstractmethod
    def compute_pair_weights(self, edges: Tensor, background: Tensor) -> Tensor:
        """Return the (B, P) weights of the pairs, from the masks of true `edges` and of unlinked `background` pairs."""


@MODELS.register_module()
class FixedCountEdgeLoss(EdgeLoss):
    """Relationformer's sampling: a random subset of each sample's true edges, filled up with background pairs.

    Args:
        max_pairs: The maximum number of pairs per sample.
        max_edges: The maximum number of true edges among them.
        weight: The factor of the loss.
    """

    def __init__(self, max_pairs: int = 80, max_edges: int = 40, weight: float = 4.0) -> None:
        super().__init__(weight)
        self.max_pairs = max_pairs
        self.max_edges = max_edges

    @override
    def compute_pair_weights(self, edges: Tensor, background: Tensor) -> Tensor:
        edges = _sample_subset(edges, self.max_edges)
        remaining_count = self.max_pairs - edges.sum(-1, keepdim=True)
        return edges | _sample_subset(background, remaining_count)


@MODELS.register_module()
class RegularizedEdgeLoss(EdgeLoss):
    """The cross-domain paper's regularized edge sampling.

    Args:
        ratio: The total weight of a batch's true edges, over that of its background.
        mode: "oversample" repeats the minority class; repeats have the same mean as weights, so nothing is sampled.
            "subsample" drops random pairs of the majority class. "varying" oversamples to a ratio that is drawn for
            each batch between `ratio` and 1.
        weight: The factor of the loss.
    """

    MODES = ("oversample", "subsample", "varying")

    def __init__(self, ratio: float = 0.15, mode: str = "oversample", weight: float = 5.0) -> None:
        super().__init__(weight)
        if mode not in self.MODES:
            raise InputError(f"RegularizedEdgeLoss has no mode '{mode}'. {suggest_close_match(mode, self.MODES)}")
        if not 0 < ratio <= 1:
            raise InputError(f"the ratio of RegularizedEdgeLoss must be > 0 and <= 1; got {ratio}.")
        self.ratio = ratio
        self.mode = mode

    @override
    def compute_pair_weights(self, edges: Tensor, background: Tensor) -> Tensor:
        if self.mode == "subsample":
            return self._subsample(edges.flatten(), background.flatten()).view(edges.shape)
        ratio = torch.full((), self.ratio, device=edges.device)
        if self.mode == "varying":
            ratio.uniform_(self.ratio, 1)
        edge_count, background_count = sum_over_ranks(torch.stack([edges.sum(), background.sum()]))
        return edges * (ratio / edge_count.clamp(min=1)) + background / background_count.clamp(min=1)

    def _subsample(self, edges: Tensor, background: Tensor) -> Tensor:
        edge_count = edges.sum()
        background_count = background.sum()
        # A batch with only one class has no ratio to reach, and is kept whole.
        max_edge_count = torch.where(background_count > 0, (background_count * self.ratio).clamp(min=1), edge_count)
        max_background_count = torch.where(edge_count > 0, edge_count / self.ratio, background_count)
        return _sample_subset(edges, max_edge_count) | _sample_subset(background, max_background_count)


def _sample_subset(mask: Tensor, size: Tensor | int) -> Tensor:
    """Select up to `size` random true entries of `mask` along the last axis, rounding down."""
    sort_keys = torch.rand(mask.shape, device=mask.device) + ~mask  # the false entries come last
    rank = sort_keys.argsort(-1).argsort(-1) + 1
    return mask & (rank <= size + 1e-3)  # 3 / 0.15 is just under 20 in floating point
