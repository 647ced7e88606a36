"""A backbone."""

import itertools
from collections.abc import Sequence

from torch import Tensor, nn

from graphdet.models.layers import conv_block
from graphdet.registry import MODELS


@MODELS.register_module()
class PlainBackbone(nn.Module):
    """Two convolutions per level, in 2D or 3D. The detector passes `spatial_dims` and `in_channels`."""

    def __init__(self, spatial_dims: int, in_channels: int, widths: Sequence[int] = (24, 32, 64)) -> None:
        super().__init__()
        self.out_channels = list(widths)
        self.levels = nn.ModuleList(
            nn.Sequential(
                conv_block(spatial_dims, input_width, output_width, 3, stride=2),
                conv_block(spatial_dims, output_width, output_width, 3),
            )
            for input_width, output_width in itertools.pairwise([in_channels, *widths])
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        """Turn (B, C, *size) images into a list of feature maps, finest first."""
        maps = []
        features = images
        for level in self.levels:
            features = level(features)
            maps.append(features)
        return maps
