"""The papers' neck."""

from collections import OrderedDict
from collections.abc import Sequence

from torch import Tensor, nn

from graphdet.models.layers import make_conv
from graphdet.registry import MODELS


@MODELS.register_module()
class ChannelMapper(nn.Module):
    """Projects each of the backbone's maps to one width.

    Args:
        spatial_dims: 2 or 3.
        in_channels: The widths of those maps.
        embed_dims: The width of the output maps.
        extra_level: Add a coarser level, by a strided convolution of the coarsest map.
        groups: The number of groups of the group norm after each convolution; None for no norm.
    """

    def __init__(
        self,
        spatial_dims: int,
        in_channels: Sequence[int],
        embed_dims: int,
        extra_level: bool = False,
        groups: int | None = None,
    ) -> None:
        super().__init__()
        self.sources = list(range(len(in_channels)))  # the map that each level is made from
        if extra_level:
            self.sources.append(-1)
        self.out_channels = [embed_dims] * len(self.sources)
        self.projections = nn.ModuleList()
        for source in self.sources:
            kernel, stride = (3, 2) if source < 0 else (1, 1)
            convolution = make_conv(spatial_dims, in_channels[source], embed_dims, kernel, stride=stride)
            nn.init.xavier_uniform_(convolution.weight)
            nn.init.zeros_(convolution.get_parameter("bias"))
            norm = nn.GroupNorm(groups, embed_dims) if groups else nn.Identity()
            self.projections.append(nn.Sequential(OrderedDict(conv=convolution, gn=norm)))

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """Project (B, C, *shape) maps, finest first."""
        return [project(maps[source]) for project, source in zip(self.projections, self.sources)]
