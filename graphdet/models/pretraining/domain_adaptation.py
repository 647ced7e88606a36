"""Adversarial alignment of a source and a target domain (Berger et al., equations 8 to 10)."""

from collections.abc import Sequence
from typing import override

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from graphdet.errors import InputError
from graphdet.models.detectors import GraphDetector
from graphdet.models.detectors.base import Outputs
from graphdet.models.layers import flatten_cells, make_mlp
from graphdet.models.pretraining.base import Pretraining
from graphdet.registry import MODELS
from graphdet.structures import GraphBatch


def scale_gradient(features: Tensor, factor: Tensor | float) -> Tensor:
    """Return `features` with their gradient times `factor`. A negative factor gives a gradient reversal layer."""
    return features.detach() + (features - features.detach()) * factor


class DomainClassifier(nn.Module):
    """An MLP that tells which domain a feature vector comes from."""

    def __init__(self, in_dims: int, hidden_dims: Sequence[int], batch_norm: bool) -> None:
        super().__init__()
        self.layers = make_mlp(in_dims, *hidden_dims, 2, batch_norm=batch_norm)
        for layer in self.layers:
            if isinstance(layer, nn.Linear):
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)

    def forward(self, features: Tensor) -> Tensor:
        """Compute the (..., 2) logits of (source, target) for (..., C) `features`."""
        return self.layers(features.flatten(0, -2)).float().view(*features.shape[:-1], 2)


@MODELS.register_module()
class DomainAdaptation(Pretraining):
    """The detector's losses on both domains, plus classifiers whose reversed gradient makes the domains alike.

    Args:
        detector: The model to pre-train.
        image_level: Classify every cell of the coarsest maps.
        graph_level: Classify the tokens of each patch.
        consistency: Pull the two classifiers' probabilities together. Its gradient is not reversed.
        weight: The factor of each of the three losses.
        levels: The number of maps that the image-level classifier reads.
        hidden_dims: The widths of each classifier's hidden layers.
        batch_norm: Whether those have batch norm.
        pool_tokens: See `Pretraining`.
        target_share: Compute the detector's losses for each domain, and give the target's this fraction of their
            weight. By default they are pooled over the batch, as in the paper, so the domain with more nodes counts
            more.

    Attributes:
        alpha: The strength of the reversal, which `AlphaScheduleHook` sets.
    """

    alpha: Tensor

    def __init__(
        self,
        detector: GraphDetector,
        image_level: bool = True,
        graph_level: bool = True,
        consistency: bool = True,
        weight: float = 1.0,
        levels: int = 3,
        hidden_dims: Sequence[int] = (2048, 2048, 2048),
        batch_norm: bool = True,
        pool_tokens: bool = False,
        target_share: float | None = None,
    ) -> None:
        super().__init__(detector, pool_tokens)
        if consistency and not (image_level and graph_level):
            raise InputError("the consistency loss compares both classifiers; with one off, set consistency=False.")
        if target_share is not None and not 0 <= target_share <= 1:
            raise InputError(f"target_share must be from 0 to 1; got {target_share}.")
        self.target_share = target_share
        self.consistency = consistency
        self.weight = weight
        self.levels = levels
        self.classifiers = nn.ModuleDict()
        if image_level:
            self.classifiers["image"] = DomainClassifier(self.map_dims, hidden_dims, batch_norm)
        if graph_level:
            self.classifiers["graph"] = DomainClassifier(self.graph_dims, hidden_dims, batch_norm)
        self.register_buffer("alpha", torch.tensor(1.0))

    def compute_image_features(self, maps: Sequence[Tensor]) -> Tensor:
        """Return the (B, cells, C) features that the image-level classifier reads from the neck's `maps`."""
        return torch.cat([flatten_cells(level) for level in maps[-self.levels :]], 1)

    @override
    def compute_loss(self, inputs: Tensor, targets: GraphBatch) -> dict[str, Tensor]:
        outputs = self.detector(inputs)
        losses = self._compute_detector_losses(outputs, targets)
        features = {
            "image": self.compute_image_features(outputs.maps),
            "graph": self.compute_graph_features(outputs.tokens)[:, None],
        }
        for name, classifier in self.classifiers.items():
            logits = classifier(scale_gradient(features[name], -self.alpha))
            domains = targets.is_target.long()[:, None].expand(logits.shape[:2])
            losses[f"loss_domain_{name}"] = self.weight * F.cross_entropy(logits.flatten(0, 1), domains.flatten())
        if self.consistency:
            image_probabilities, graph_probabilities = (
                self._compute_domain_probabilities(name, features[name]) for name in ("image", "graph")
            )
            losses["loss_consistency"] = self.weight * (image_probabilities - graph_probabilities).norm(dim=-1).mean()
        return losses

    def _compute_detector_losses(self, outputs: Outputs, targets: GraphBatch) -> dict[str, Tensor]:
        if self.target_share is None:
            return self.detector.loss_from(outputs, targets)
        source_losses = self.detector.loss_from(outputs, targets.only(~targets.is_target))
        target_losses = self.detector.loss_from(outputs, targets.only(targets.is_target))
        return {name: source_losses[name].lerp(target_losses[name], self.target_share) for name in source_losses}

    def _compute_domain_probabilities(self, classifier: str, features: Tensor) -> Tensor:
        """Return (B, 2) domain probabilities, averaged over each patch's feature vectors."""
        return self.classifiers[classifier](scale_gradient(features, self.alpha)).softmax(-1).mean(1)
