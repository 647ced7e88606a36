"""The base class of the pre-training methods."""

import torch
from torch import Tensor

from graphdet.models.detectors import GraphDetector
from graphdet.models.detectors.base import GraphModel, Outputs
from graphdet.registry import ConfigType
from graphdet.structures import GraphDataSample


class Pretraining(GraphModel):
    """Wraps any detector with another loss. Fine-tuning takes the weights of `detector`, and drops the rest.

    Args:
        detector: The model to pre-train.
        pool_tokens: Describe a graph by the mean of its tokens, not by all of them in a row as the paper does.
            This suits seeded queries, whose order means nothing.

    Attributes:
        map_dims: The width of the detector's maps.
        graph_dims: The width of `compute_graph_features`.
    """

    def __init__(self, detector: GraphDetector, pool_tokens: bool = False) -> None:
        super().__init__(detector.data_preprocessor)
        self.detector = detector
        self.classes = detector.classes
        self.pool_tokens = pool_tokens
        with torch.no_grad():  # a dry run tells the widths, so the detector need not declare them
            outputs = detector.eval()(torch.zeros(1, detector.in_channels, *detector.patch_size))
        detector.train()
        self.map_dims = outputs.maps[0].shape[1]
        self.graph_dims = self.compute_graph_features(outputs.tokens).shape[1]

    def compute_graph_features(self, tokens: Tensor) -> Tensor:
        """Turn (B, T, C) tokens into one vector for each patch."""
        return tokens.mean(1) if self.pool_tokens else tokens.flatten(1)

    def predict(
        self, inputs: Tensor, data_samples: list[GraphDataSample] | None = None, test_cfg: ConfigType | None = None
    ) -> list[GraphDataSample]:
        """Let the detector predict."""
        return self.detector.predict(inputs, data_samples, test_cfg)

    def _forward(self, inputs: Tensor) -> Outputs:
        return self.detector(inputs)
