"""Deformable attention as a layer."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from graphdet.models.layers import flatten_cells, get_constant_tensor
from graphdet.ops import ms_deform_attn


class Memory(NamedTuple):
    """Feature maps in the form that attention reads.

    Attributes:
        cells: (B, S, C) the cells of all levels in a row, finest level first.
        shapes: The shapes of the levels.
    """

    cells: Tensor
    shapes: list[tuple[int, ...]]

    @classmethod
    def from_maps(cls, maps: Sequence[Tensor]) -> Self:
        """Flatten and join (B, C, *shape) maps."""
        cells = torch.cat([flatten_cells(level) for level in maps], 1)
        # The op sums in float32 on a CPU; converting here does it once for all layers.
        return cls(cells.float() if cells.is_cpu else cells, [tuple(level.shape[2:]) for level in maps])


class DeformableAttention(nn.Module):
    """Each head of each query samples a few points on every level, at learned offsets from its reference point.

    Args:
        spatial_dims: 2 or 3.
        embed_dims: The width of a query.
        memory_dims: The width of the maps. If it is not `embed_dims`, every head samples the maps as they are and
            the samples are projected instead: far cheaper where cells outnumber queries.
        heads: The number of attention heads.
        levels: The number of maps.
        points: The number of points that a head samples on each map.
    """

    def __init__(
        self, spatial_dims: int, embed_dims: int, memory_dims: int, heads: int, levels: int, points: int
    ) -> None:
        super().__init__()
        self.heads = heads
        self.layout = (heads, levels, points)
        self.offsets = nn.Linear(embed_dims, math.prod(self.layout) * spatial_dims)
        self.weights = nn.Linear(embed_dims, math.prod(self.layout))
        self.value = nn.Linear(embed_dims, embed_dims) if memory_dims == embed_dims else None
        self.output = nn.Linear(heads * memory_dims if self.value is None else embed_dims, embed_dims)

        for projection in filter(None, (self.value, self.output)):
            nn.init.xavier_uniform_(projection.weight)
            nn.init.zeros_(projection.bias)
        # At first each head reads a row of neighbouring cells in a direction of its own, with equal weights.
        for parameter in (self.offsets.weight, *self.weights.parameters()):
            nn.init.zeros_(parameter)
        rays = compute_head_directions(spatial_dims, heads)[:, None, None] * torch.arange(1, points + 1)[:, None]
        self.offsets.bias = nn.Parameter(rays.expand(-1, levels, -1, -1).flatten().clone())

    def forward(self, queries: Tensor, reference: Tensor, memory: Memory) -> Tensor:
        """Attend to the maps.

        Args:
            queries: (B, T, C) query tokens.
            reference: (B, T, D) their reference points, from 0 to 1 in array order.
            memory: The maps.

        Returns:
            The (B, T, C) attended features of each query.
        """
        batch_size, query_count = queries.shape[:2]
        locations = self._compute_locations(queries, reference, memory).view(batch_size, query_count, *self.layout, -1)
        weights = self.weights(queries).float().view(batch_size, query_count, self.heads, -1).softmax(-1)
        weights = weights.view(batch_size, query_count, *self.layout)
        if self.value is None:  # the heads become queries of a single head
            value = memory.cells[:, :, None]
            locations = locations.flatten(1, 2)[:, :, None]
            weights = weights.flatten(1, 2)[:, :, None]
        else:
            value = self.value(memory.cells).unflatten(-1, (self.heads, -1))
        return self.output(ms_deform_attn(value, memory.shapes, locations, weights).view(batch_size, query_count, -1))

    def _compute_locations(self, queries: Tensor, reference: Tensor, memory: Memory) -> Tensor:
        """Return (B, T, heads * levels * points * D) locations from 0 to 1, in the op's axis order, x first."""
        level_sizes = get_constant_tensor(tuple(shape[::-1] for shape in memory.shapes), reference.device)
        sizes = level_sizes[:, None].expand(*self.layout, -1).flatten()
        offsets_in_cells = self.offsets(queries).float()
        return reference.flip(-1).tile(math.prod(self.layout)) + offsets_in_cells / sizes


def compute_head_directions(spatial_dims: int, heads: int) -> Tensor:
    """Return (heads, D) steps to the surface of a unit cube: around the circle, or to a voxel's neighbours."""
    if spatial_dims == 2:
        angles = torch.arange(heads) * (2 * math.pi / heads)
        directions = torch.stack([angles.cos(), angles.sin()], -1)
        return directions / directions.abs().amax(-1, keepdim=True)
    steps = itertools.product((-1.0, 0.0, 1.0), repeat=spatial_dims)
    _centre, *neighbours = sorted(steps, key=lambda step: math.hypot(*step))
    return torch.tensor([neighbours[head % len(neighbours)] for head in range(heads)])
