"""The deformable decoder."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from graphdet.errors import InputError
from graphdet.models.transformers.attention import DeformableAttention, Memory
from graphdet.models.transformers.blocks import AddAndNorm, FeedForward
from graphdet.models.transformers.queries import Queries
from graphdet.registry import MODELS


class SelfAttention(nn.Module):
    """Dense attention in which positions enter queries and keys, but not values. See `DeformableDecoder`."""

    def __init__(self, embed_dims: int, heads: int, dropout: float, locality: float) -> None:
        super().__init__()
        self.heads = heads
        self.dropout = dropout
        self.locality = locality
        self.query_and_key = nn.Linear(embed_dims, 2 * embed_dims)
        self.value = nn.Linear(embed_dims, embed_dims)
        self.output = nn.Linear(embed_dims, embed_dims)
        for layer in (self.query_and_key, self.value, self.output):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(self, queries: Queries) -> Tensor:
        """Compute the (B, T, C) update of each token from all the others."""
        query, key = map(self._split_heads, self.query_and_key(queries.content + queries.position).chunk(2, -1))
        value = self._split_heads(self.value(queries.content))
        # Written out, since the fused op's bfloat16 backward is seven times slower on a CPU at these few tokens.
        logits = (query * query.shape[-1] ** -0.5) @ key.mT
        if self.locality:
            slopes = -self.locality * 0.5 ** torch.arange(self.heads, device=query.device)
            reference = queries.reference.detach()
            distances = torch.cdist(reference, reference).to(logits.dtype)
            logits = logits + distances[:, None] * slopes[:, None, None].to(logits.dtype)
        attended = F.dropout(logits.softmax(-1), self.dropout, self.training) @ value
        return self.output(attended.transpose(1, 2).flatten(2))

    def _split_heads(self, tokens: Tensor) -> Tensor:
        """Reshape (B, T, C) `tokens` to (B, heads, T, C / heads)."""
        return tokens.unflatten(-1, (self.heads, -1)).transpose(1, 2)


class DecoderLayer(nn.Module):
    """The tokens attend to each other, then to the image, and then pass a feed-forward block."""

    def __init__(
        self, self_attention: SelfAttention, cross_attention: DeformableAttention, ffn_dims: int, skip_last_token: bool
    ) -> None:
        super().__init__()
        embed_dims = self_attention.output.out_features
        dropout = self_attention.dropout
        self.self_attention = self_attention
        self.add_self = AddAndNorm(embed_dims, dropout)
        self.cross_attention = cross_attention
        self.add_cross = AddAndNorm(embed_dims, dropout)
        self.feed_forward = FeedForward(embed_dims, ffn_dims, dropout)
        self.skip_last_token = skip_last_token

    def forward(self, queries: Queries, memory: Memory) -> Queries:
        """Update the content of the `queries` from the maps in `memory`."""
        tokens = self.add_self(queries.content, self.self_attention(queries))
        attended = self.add_cross(tokens, self.cross_attention(tokens + queries.position, queries.reference, memory))
        if self.skip_last_token:
            attended = torch.cat([attended[:, :-1], tokens[:, -1:]], 1)
        return queries._replace(content=self.feed_forward(attended))


@MODELS.register_module()
class DeformableDecoder(nn.ModuleList):
    """Layers that the detector calls one by one, as `layer(queries, memory)`, so that it can refine between them.

    Args:
        spatial_dims: 2 or 3.
        embed_dims: The width of a token.
        memory_dims: The width of the maps.
        levels: The number of maps.
        layers: The number of layers.
        heads: The number of heads of self-attention and of cross-attention.
        ffn_dims: The hidden width of the feed-forward blocks.
        points: The number of points that a head samples on each map.
        dropout: The dropout probability.
        skip_last_token: The last token, a relation token, does not attend to the image.
        locality: The first head's self-attention logits fall by this much over a patch size, the second's by half
            as much, and so on. Neighbouring seeds can then agree from the start on which of them is the node.
    """

    def __init__(
        self,
        spatial_dims: int,
        embed_dims: int,
        memory_dims: int,
        levels: int,
        layers: int,
        heads: int,
        ffn_dims: int,
        points: int = 4,
        dropout: float = 0.0,
        skip_last_token: bool = False,
        locality: float = 0.0,
    ) -> None:
        super().__init__()
        if embed_dims % heads:
            raise InputError(f"embed_dims={embed_dims} must be a multiple of heads={heads}.")
        for _ in range(layers):
            self_attention = SelfAttention(embed_dims, heads, dropout, locality)
            cross_attention = DeformableAttention(spatial_dims, embed_dims, memory_dims, heads, levels, points)
            self.append(DecoderLayer(self_attention, cross_attention, ffn_dims, skip_last_token))
