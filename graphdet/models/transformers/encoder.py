"""The deformable encoder."""

import torch
from torch import Tensor, nn

from graphdet.errors import InputError
from graphdet.models.layers import compute_cell_centres
from graphdet.models.transformers.attention import DeformableAttention, Memory
from graphdet.models.transformers.blocks import AddAndNorm, FeedForward
from graphdet.models.transformers.position import encode_positions
from graphdet.registry import MODELS


class EncoderLayer(nn.Module):
    """Deformable attention among the cells, and then a feed-forward block."""

    def __init__(self, attention: DeformableAttention, embed_dims: int, ffn_dims: int, dropout: float) -> None:
        super().__init__()
        self.attention = attention
        self.add = AddAndNorm(embed_dims, dropout)
        self.feed_forward = FeedForward(embed_dims, ffn_dims, dropout)

    def forward(self, memory: Memory, position: Tensor, centres: Tensor) -> Memory:
        """Update the cells of `memory`, given their (S, C) `position` encoding and their (1, S, D) `centres`."""
        cells = self.add(memory.cells, self.attention(memory.cells + position, centres, memory))
        return memory._replace(cells=self.feed_forward(cells))


@MODELS.register_module()
class DeformableEncoder(nn.Module):
    """Every cell of every level attends to points around its own centre. The arguments are `DeformableDecoder`'s."""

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
    ) -> None:
        super().__init__()
        if memory_dims != embed_dims:
            raise InputError(f"an encoder needs maps of width embed_dims={embed_dims}; the neck gives {memory_dims}.")
        self.level_embedding = nn.Parameter(torch.randn(levels, embed_dims))
        self.layers = nn.ModuleList()
        for _ in range(layers):
            attention = DeformableAttention(spatial_dims, embed_dims, memory_dims, heads, levels, points)
            self.layers.append(EncoderLayer(attention, embed_dims, ffn_dims, dropout))

    def forward(self, memory: Memory) -> Memory:
        """Return maps of the same shapes, in which each cell has attended to its surroundings."""
        centres = [compute_cell_centres(shape, memory.cells.device) for shape in memory.shapes]
        width = memory.cells.shape[-1]
        encodings = [encode_positions(points, width) + level for points, level in zip(centres, self.level_embedding)]
        position = torch.cat(encodings)
        reference = torch.cat(centres)[None]
        for layer in self.layers:
            memory = layer(memory, position, reference)
        return memory
