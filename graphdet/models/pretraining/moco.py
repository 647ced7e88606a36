"""MoCo v3 (Chen et al., 2021) with the whole detector as its encoder."""

import copy
from typing import override

import torch
from mmengine.dist import all_gather, get_rank
from torch import Tensor, nn
from torch.nn import functional as F

from graphdet.errors import InputError
from graphdet.models.detectors import GraphDetector
from graphdet.models.layers import make_mlp
from graphdet.models.pretraining.base import Pretraining
from graphdet.registry import MODELS
from graphdet.structures import GraphBatch


@MODELS.register_module()
class MoCoV3(Pretraining):
    """Learns to tell which two views show the same patch. Inputs hold the views side by side as channels.

    `online` is trained; `detector` follows it as a moving average, and is what fine-tuning starts from.

    Args:
        detector: The model to pre-train.
        hidden_dims: The width of the hidden layers of the projector and the predictor.
        embed_dims: The width of the vectors that are compared.
        temperature: Divides their cosine similarity.
        momentum: The fraction of its weights that `detector` keeps at each step.
        pool_tokens: See `Pretraining`.
    """

    def __init__(
        self,
        detector: GraphDetector,
        hidden_dims: int = 4096,
        embed_dims: int = 256,
        temperature: float = 0.2,
        momentum: float = 0.99,
        pool_tokens: bool = False,
    ) -> None:
        super().__init__(detector, pool_tokens)
        self.temperature = temperature
        self.momentum = momentum
        self.online = copy.deepcopy(detector)
        self.online_projector = _make_projection_head(self.graph_dims, hidden_dims, hidden_dims, embed_dims)
        self.predictor = _make_projection_head(embed_dims, hidden_dims, embed_dims)
        self.projector = copy.deepcopy(self.online_projector).requires_grad_(False)
        self.detector.requires_grad_(False)

    @override
    def init_weights(self) -> None:
        self.detector.init_weights()
        self.copy_detector_to_online()

    def copy_detector_to_online(self) -> None:
        """Copy the detector's weights to the trained network, after they were initialised or loaded."""
        self.online.load_state_dict(self.detector.state_dict())

    @override
    def compute_loss(self, inputs: Tensor, targets: GraphBatch) -> dict[str, Tensor]:
        if len(inputs) < 2:
            raise InputError(f"MoCo contrasts patches, so train_dataloader.batch_size must be >= 2; got {len(inputs)}.")
        views = inputs.chunk(2, 1)
        with torch.no_grad():
            self._update_averages()
            keys = [self.projector(self._embed(self.detector, view)) for view in views]
        queries = [self.predictor(self.online_projector(self._embed(self.online, view))) for view in views]
        return {
            "loss_contrast": self.compute_contrastive_loss(queries[0], keys[1])
            + self.compute_contrastive_loss(queries[1], keys[0])
        }

    def compute_contrastive_loss(self, queries: Tensor, keys: Tensor) -> Tensor:
        """Compute the InfoNCE loss: each of the (B, C) `queries` must pick its own among the `keys` of all ranks."""
        all_keys = torch.cat(all_gather(F.normalize(keys.float())))
        similarities = F.normalize(queries.float()) @ all_keys.T
        own_keys = torch.arange(len(queries), device=queries.device) + get_rank() * len(queries)
        return 2 * self.temperature * F.cross_entropy(similarities.float() / self.temperature, own_keys)

    def _embed(self, detector: GraphDetector, view: Tensor) -> Tensor:
        return self.compute_graph_features(detector(view).tokens)

    def _update_averages(self) -> None:
        for average, trained in ((self.detector, self.online), (self.projector, self.online_projector)):
            torch._foreach_lerp_(list(average.parameters()), list(trained.parameters()), 1 - self.momentum)


def _make_projection_head(*widths: int) -> nn.Module:
    return nn.Sequential(make_mlp(*widths, batch_norm=True, bias=False), nn.BatchNorm1d(widths[-1], affine=False))
