"""A small network of its own for the field of view."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from graphdet.models.layers import make_conv
from graphdet.models.pyramid import average_pool
from graphdet.registry import MODELS

_STRIDE = 4
_MIN_DETAIL = 1e-4  # standard deviations of the image; above the rounding errors of resampling
_PRIOR = 3.0  # the logit of an untrained head, since most cells show tissue


@MODELS.register_module()
class FieldOfViewHead(nn.Module):
    """Predicts the field of view from each cell's brightness and amount of detail.

    A narrow U-Net learns to ignore faint noise, which is all that tells a volume's background from its padding.

    Args:
        spatial_dims: 2 or 3.
        width: The number of channels.
        levels: The number of resolutions, each half the one before, from which context is gathered.
    """

    def __init__(self, spatial_dims: int, width: int = 8, levels: int = 4) -> None:
        super().__init__()
        self.stem = make_conv(spatial_dims, 2, width)
        self.encoders = nn.ModuleList(make_conv(spatial_dims, width, width, 3) for _ in range(levels))
        self.decoders = nn.ModuleList(make_conv(spatial_dims, width, width) for _ in range(levels))
        self.output = make_conv(spatial_dims, width, 1)
        self.output.bias = nn.Parameter(torch.full((1,), _PRIOR))

    def forward(self, images: Tensor) -> Tensor:
        """Return the (B, *cells) logits that a cell of (B, C, *size) `images` shows imaged tissue."""
        return self.classify_cells(describe_cells(images))

    def classify_cells(self, statistics: Tensor) -> Tensor:
        """Return the logits for the result of `describe_cells`."""
        maps: list[Tensor] = []
        features = self.stem(statistics).relu()
        for encoder in self.encoders:
            features = average_pool(features, 2) if maps else features
            features = features + encoder(features).relu()
            maps.append(features)
        for decoder, finer in zip(self.decoders, reversed(maps)):
            features = finer + decoder(F.interpolate(features, finer.shape[2:]) + finer).relu()
        return self.output(features)[:, 0].float()


@torch.no_grad()
def describe_cells(images: Tensor) -> Tensor:
    """Return (B, 2, *cells): the mean of each cell of `images`, and its mean absolute gradient, both compressed."""
    grey = images.mean(1, keepdim=True) if images.shape[1] > 1 else images
    differences = grey.diff(dim=-1, append=grey[..., -1:]).abs_()
    detail = (average_pool(differences, _STRIDE) + _MIN_DETAIL).log10()
    return torch.cat([average_pool(grey, _STRIDE).asinh(), detail / 2 + 1], 1)
