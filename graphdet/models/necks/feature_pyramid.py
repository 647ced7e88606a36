"""A neck that brings context down to fine maps."""

import itertools
from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from graphdet.models.layers import conv_block, make_conv
from graphdet.registry import MODELS


@MODELS.register_module()
class FeaturePyramid(nn.Module):
    """A U-Net's top-down path. Each level keeps the backbone's width until its last projection.

    Args:
        spatial_dims: 2 or 3.
        in_channels: The widths of the backbone's maps, finest first.
        channels: The width of the output maps.
    """

    def __init__(self, spatial_dims: int, in_channels: Sequence[int], channels: int) -> None:
        super().__init__()
        self.out_channels = [channels] * len(in_channels)
        self.reductions = nn.ModuleList(
            make_conv(spatial_dims, coarse, fine) for fine, coarse in itertools.pairwise(in_channels)
        )
        self.blends = nn.ModuleList(conv_block(spatial_dims, width, width, 3) for width in in_channels[:-1])
        self.projections = nn.ModuleList(
            nn.Identity() if width == channels else make_conv(spatial_dims, width, channels) for width in in_channels
        )

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """Add to each (B, C, *shape) map the context of all coarser ones."""
        levels = list(maps)
        for level in reversed(range(len(maps) - 1)):
            context = F.interpolate(self.reductions[level](levels[level + 1]), maps[level].shape[2:])
            levels[level] = self.blends[level](context.add_(maps[level]))
        return [project(level) for project, level in zip(self.projections, levels)]
