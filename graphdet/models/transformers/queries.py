"""The tokens that a decoder starts from: object tokens first, then relation and radius tokens."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from graphdet.models.layers import compute_cell_centres, flatten_cells, get_constant_tensor, make_mlp
from graphdet.models.transformers.position import encode_positions
from graphdet.registry import MODELS
from graphdet.structures import gather_rows

# The channels of the heatmaps: two logits, and then an offset along each axis.
_NODE_LOGIT = 0
_LOGITS = 2
_INITIAL_LOGIT = -3.0  # most cells are background
_SEED_TEMPERATURE = 20.0  # of the position encoding; the usual 10,000 leaves most channels flat over one patch


class Queries(NamedTuple):
    """T tokens, as a decoder layer takes and gives them.

    Attributes:
        content: (B, T, C) features that the layers update.
        position: (B, T, C) positional encodings, which are added to attention queries and keys.
        reference: (B, T, D) the points around which they read the image, from 0 to 1 in array order.
        heatmaps: (B, 2 + D, *shape) logits of nodes and of the centreline, and the offset to a node in cells, if the
            tokens were seeded from them.
    """

    content: Tensor
    position: Tensor
    reference: Tensor
    heatmaps: Tensor | None = None


@MODELS.register_module()
class LearnedQueries(nn.Module):
    """The papers' queries, which do not depend on the image.

    Args:
        spatial_dims: 2 or 3.
        embed_dims: The width of a token.
        object_tokens: The number of tokens that may become nodes.
        shared_tokens: The number of relation and radius tokens that follow them.
        learn_content: False starts every token at zero, and learns only its position.
    """

    def __init__(
        self, spatial_dims: int, embed_dims: int, object_tokens: int, shared_tokens: int, learn_content: bool = True
    ) -> None:
        super().__init__()
        self.position = nn.Parameter(torch.randn(object_tokens + shared_tokens, embed_dims))
        self.content = nn.Parameter(torch.randn_like(self.position)) if learn_content else None
        self.reference = nn.Linear(embed_dims, spatial_dims)
        nn.init.xavier_uniform_(self.reference.weight)
        nn.init.zeros_(self.reference.bias)

    def forward(self, maps: Sequence[Tensor]) -> Queries:
        """Return the same tokens for each sample of the neck's `maps`."""
        content = torch.zeros_like(self.position) if self.content is None else self.content
        reference = self.reference(self.position).float().sigmoid()
        batch_size = len(maps[0])
        return Queries(*(tensor.expand(batch_size, -1, -1) for tensor in (content, self.position, reference)))


@MODELS.register_module()
class HeatmapQueries(nn.Module):
    """Seeds the object tokens at the peaks of a node heatmap, predicted from the finest map.

    Args:
        spatial_dims: 2 or 3.
        embed_dims: The width of a token.
        memory_dims: The width of the maps.
        object_tokens: The number of seeded tokens.
        shared_tokens: The number of learned relation and radius tokens that follow them.
        off_peak: The factor on the heat of cells that are no local maximum. Above zero, two nodes under one peak can
            both get a seed.
    """

    def __init__(
        self,
        spatial_dims: int,
        embed_dims: int,
        memory_dims: int,
        object_tokens: int,
        shared_tokens: int,
        off_peak: float = 0.1,
    ) -> None:
        super().__init__()
        self.object_tokens = object_tokens
        self.off_peak = off_peak
        self.heat = nn.Linear(memory_dims, _LOGITS + spatial_dims)
        nn.init.zeros_(self.heat.weight[_LOGITS:])
        nn.init.constant_(self.heat.bias[:_LOGITS], _INITIAL_LOGIT)
        evidence_dims = memory_dims + 2  # a seed's features, its heat, and whether it is a peak
        self.content = nn.Sequential(nn.Linear(evidence_dims, embed_dims), nn.LayerNorm(embed_dims))
        self.position = make_mlp(embed_dims, embed_dims, embed_dims)
        self.shared = LearnedQueries(spatial_dims, embed_dims, 0, shared_tokens)

    def forward(self, maps: Sequence[Tensor]) -> Queries:
        """Seed each sample's tokens from the first of the neck's maps."""
        features = flatten_cells(maps[0])
        shape = maps[0].shape[2:]
        heatmaps = self.heat(features).float()
        heat = heatmaps[..., _NODE_LOGIT].detach().sigmoid()
        is_peak = heat == _apply_max_filter(heat.view(-1, *shape)).flatten(1)
        seeds = self._select_top_cells(torch.where(is_peak, heat, heat * self.off_peak))

        offsets = gather_rows(heatmaps, seeds)[..., _LOGITS:].detach() / get_constant_tensor(tuple(shape), heat.device)
        reference = (compute_cell_centres(shape, heat.device)[seeds] + offsets).clamp(0, 1)
        evidence = [gather_rows(values, seeds).float() for values in (features, heat[..., None], is_peak[..., None])]
        content = self.content(torch.cat(evidence, -1))
        position = self.position(encode_positions(reference, content.shape[-1], _SEED_TEMPERATURE))

        shared = self.shared(maps)
        return Queries(
            content=torch.cat([content.float(), shared.content], 1),
            position=torch.cat([position.float(), shared.position], 1),
            reference=torch.cat([reference, shared.reference], 1),
            heatmaps=heatmaps.mT.unflatten(-1, shape),
        )

    def _select_top_cells(self, heat: Tensor) -> Tensor:
        cells = heat.topk(min(self.object_tokens, heat.shape[1])).indices
        return F.pad(cells, (0, self.object_tokens - cells.shape[1]))  # a tiny patch has fewer cells than tokens


def _apply_max_filter(heat: Tensor) -> Tensor:
    """Return the maximum over each cell and its neighbours; by axis, which is far faster than pooling in 3D."""
    heat = F.pad(heat, (1, 1) * (heat.ndim - 1))
    for axis in range(1, heat.ndim):
        before, at, after = (heat.narrow(axis, shift, heat.shape[axis] - 2) for shift in range(3))
        heat = before.maximum(at).maximum(after)
    return heat
