"""From pairs of object tokens to edges and radii."""

from typing import Any, NamedTuple, override

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from graphdet.models.layers import flatten_cells, make_mlp, sample_features
from graphdet.registry import MODELS
from graphdet.structures import gather_rows

# These scale a segment's geometry, in patch sizes, to about 1.
_LENGTH_EPSILON = 0.01
_OFFSET_SCALE = 4
_TYPICAL_LOG_LENGTH = -2


class PairContext(NamedTuple):
    """The inputs of a pair head.

    Attributes:
        objects: (B, Q, C) object tokens.
        centres: (B, Q, D) their nodes, without gradient.
        shared: (B, R, C) the relation tokens, or the radius tokens.
        features: (B, C', *shape) the finest map.
    """

    objects: Tensor
    centres: Tensor
    shared: Tensor
    features: Tensor


class PathEncoder(nn.Module):
    """Describes what the image shows along the segment between two nodes.

    Args:
        spatial_dims: 2 or 3.
        memory_dims: The width of the map that it reads.
        embed_dims: The width of the description.
        samples: The number of sample points along the segment.
        width: The number of channels sampled at each point.
    """

    def __init__(self, spatial_dims: int, memory_dims: int, embed_dims: int, samples: int, width: int) -> None:
        super().__init__()
        self.samples = samples
        self.narrow = nn.Linear(memory_dims, width)
        self.geometry = make_mlp(2 * spatial_dims + 1, embed_dims // 2, width)
        self.output = nn.Linear((samples + 1) * width, embed_dims, bias=False)

    def forward(self, features: Tensor, ends: Tensor) -> Tensor:
        """Read a (B, C', *shape) map of `features` between (B, P, 2, D) `ends`, which gives (B, P, C)."""
        start = ends[:, :, 0]
        offset = ends[:, :, 1] - start
        fractions = (torch.arange(self.samples, device=ends.device)[:, None] + 0.5) / self.samples
        narrow_map = self.narrow(flatten_cells(features)).mT.unflatten(-1, features.shape[2:])
        sampled = sample_features(narrow_map, start[:, :, None] + fractions * offset[:, :, None])

        length = offset.norm(dim=-1, keepdim=True) + _LENGTH_EPSILON
        direction = offset / length
        geometry = self.geometry(torch.cat([direction, _OFFSET_SCALE * offset, length.log() - _TYPICAL_LOG_LENGTH], -1))
        # Adding the geometry before the ReLU lets each sample be compared with the segment's direction.
        sampled = (sampled + geometry[:, :, None]).relu()
        return self.output(torch.cat([sampled.flatten(2), geometry], -1))


class PairHead(nn.Module):
    """A three-layer MLP on [token i, token j, the shared tokens]. A subclass sets `outputs`, its output's width.

    Its first layer is a sum of three parts, so it runs once per token instead of once per pair.

    Args:
        spatial_dims: 2 or 3.
        embed_dims: The width of a token.
        memory_dims: The width of the finest map.
        shared_tokens: The number of relation or radius tokens that it reads.
        path_samples: The number of points along the segment at which the finest map is sampled; 0 as in the papers.
        path_width: The number of channels sampled at each point.
    """

    outputs: int

    def __init__(
        self,
        spatial_dims: int,
        embed_dims: int,
        memory_dims: int,
        shared_tokens: int,
        path_samples: int = 0,
        path_width: int = 16,
    ) -> None:
        super().__init__()
        self.first = nn.Linear((2 + shared_tokens) * embed_dims, embed_dims)
        self.rest = make_mlp(embed_dims, embed_dims, self.outputs)
        self.path = None
        if path_samples:
            self.path = PathEncoder(spatial_dims, memory_dims, embed_dims, path_samples, path_width)

    def forward(self, context: PairContext, pairs: Tensor) -> Tensor:
        """Compute (B, P, outputs) values for (B, P, 2) ordered `pairs` of the object tokens in `context`."""
        width = context.objects.shape[-1]
        first_weight, second_weight, shared_weight = self.first.weight.tensor_split([width, 2 * width], 1)
        shared_term = F.linear(context.shared.flatten(1), shared_weight, self.first.bias)[:, None]
        first_term = F.linear(context.objects, first_weight) + shared_term
        second_term = F.linear(context.objects, second_weight)
        hidden = gather_rows(first_term, pairs[..., 0]) + gather_rows(second_term, pairs[..., 1])
        if self.path is not None:
            hidden = hidden + self.path(context.features, gather_rows(context.centres, pairs))
        return self.rest(hidden.relu()).float()

    def forward_symmetric(self, context: PairContext, pairs: Tensor) -> Tensor:
        """Average `forward` over both orders of each pair, since edges have no direction."""
        return (self(context, pairs) + self(context, pairs.flip(-1))) / 2


@MODELS.register_module()
class EdgeHead(PairHead):
    """Predicts the logit of "no edge", and then that of "edge" or of each relation class.

    Args:
        class_count: The number of relation classes; 0 for edges without classes.
        **options: The arguments of `PairHead`.
    """

    def __init__(self, *arguments: Any, class_count: int = 0, **options: Any) -> None:
        self.outputs = 1 + max(class_count, 1)
        super().__init__(*arguments, **options)


@MODELS.register_module()
class RadiusHead(PairHead):
    """Predicts the radius in pixels, which is always positive."""

    outputs = 1

    @override
    def forward(self, context: PairContext, pairs: Tensor) -> Tensor:
        return F.softplus(super().forward(context, pairs))
