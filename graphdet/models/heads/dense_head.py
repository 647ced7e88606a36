"""A head that predicts dense maps from a fine feature map."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from graphdet.errors import InputError, format_shape
from graphdet.models.layers import conv_block, make_conv
from graphdet.registry import MODELS

STRIDE = 2  # pixels per cell, along each axis
NODE_TYPE_COUNT = 3  # endpoints, bends, junctions
_MASK_PRIOR = -2.0  # the logits that an untrained head gives: few pixels are vessels, and fewer cells hold a node
_HEATMAP_PRIOR = -4.0
_FIELD_OF_VIEW_PRIOR = 3.0


class DenseMaps(NamedTuple):
    """The dense predictions for a batch of images.

    Attributes:
        mask: (B, *size) logits that a pixel belongs to a vessel. These decide which vessels exist.
        heatmaps: (B, 4 + D, *cells) logits of each node type and of the centreline, and then the offset to the nearest
            node, in cells.
        features: (B, C, *cells) features from which the other maps are predicted.
        cover: (B, *size) logits of a pixel's partial-volume fraction, given that a vessel is near. These decide the
            radii, so that an unlikely vessel is no thinner than a certain one. Without them, radii come from the mask.
        field_of_view: (B, *cells) logits that a cell shows imaged tissue, and not padding or an aperture.
        classes: (B, K, *cells) logits of the class of a vessel that runs through a cell.
        image: (B, C, *size) the network's input, for a detector whose later heads read it.
    """

    mask: Tensor
    heatmaps: Tensor
    features: Tensor
    cover: Tensor | None = None
    field_of_view: Tensor | None = None
    classes: Tensor | None = None
    image: Tensor | None = None

    def apply(self, function: Callable[[Tensor], Tensor]) -> DenseMaps:
        """Apply `function` to every map."""
        changed: list[Any] = [None if maps is None else function(maps) for maps in self]
        return DenseMaps(*changed)

    def unbind(self) -> list[DenseMaps]:
        """Return the maps of each image, without a batch axis."""
        return [self.apply(operator.itemgetter(index)) for index in range(len(self.mask))]


@MODELS.register_module()
class DenseHead(nn.Module):
    """Reads a map of stride 2, or of stride 4, which it enlarges. Each cell predicts all its pixels.

    Args:
        spatial_dims: 2 or 3.
        in_channels: The number of channels of the feature map.
        convolutions: The number of residual convolutions before the output layer.
        cover: Predict the `cover` too, which needs a `CoverLoss`.
        field_of_view: Predict the `field_of_view` too, which needs a `FieldOfViewLoss`.
        class_count: The number of classes in the class map; 0 predicts none.
    """

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int,
        convolutions: int = 1,
        cover: bool = False,
        field_of_view: bool = False,
        class_count: int = 0,
    ) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(conv_block(spatial_dims, in_channels, in_channels, 3) for _ in range(convolutions))
        pixel_priors = [_MASK_PRIOR] * STRIDE**spatial_dims
        heatmap_priors = [_HEATMAP_PRIOR] * (NODE_TYPE_COUNT + 1) + [0.0] * spatial_dims
        self.widths = [len(pixel_priors), len(heatmap_priors)]
        self.output = _make_output_layer(in_channels, pixel_priors + heatmap_priors)
        self.cover_output = _make_output_layer(in_channels, pixel_priors) if cover else None
        self.field_of_view_output = _make_output_layer(in_channels, [_FIELD_OF_VIEW_PRIOR]) if field_of_view else None
        self.class_branch = None
        if class_count:
            class_block = conv_block(spatial_dims, in_channels, in_channels, 3)
            self.class_branch = nn.Sequential(class_block, make_conv(spatial_dims, in_channels, class_count))

    def forward(self, features: Tensor, size: torch.Size) -> DenseMaps:
        """Predict the maps of images of `size` from their (B, C, *cells) features."""
        features = _resample_to_cells(features, size)
        for block in self.blocks:
            features = features + block(features)
        cells = features.movedim(1, -1)
        mask, heatmaps = self.output(cells).split(self.widths, -1)
        inside = (slice(None), *map(slice, size))  # an odd size leaves half a cell over
        return DenseMaps(
            mask=pixel_shuffle(mask)[inside].float(),
            heatmaps=heatmaps.float().movedim(-1, 1),
            features=features,
            cover=None if self.cover_output is None else pixel_shuffle(self.cover_output(cells))[inside].float(),
            field_of_view=None
            if self.field_of_view_output is None
            else self.field_of_view_output(cells)[..., 0].float(),
            classes=None if self.class_branch is None else self.class_branch(features).float(),
        )


def _resample_to_cells(features: Tensor, size: torch.Size) -> Tensor:
    """Return a map of stride `STRIDE` for images of `size`, from one of that stride or of twice that."""
    cell_counts = [-(-length // STRIDE) for length in size]
    if list(features.shape[2:]) == cell_counts:
        return features
    if list(features.shape[2:]) != [-(-count // 2) for count in cell_counts]:
        raise InputError(
            f"the backbone's finest map must have a stride of {STRIDE} or {2 * STRIDE}, rounding up; "
            f"got {format_shape(features.shape[2:])} cells for {format_shape(size)} pixels."
        )
    enlarged = F.interpolate(features, scale_factor=2, mode="bilinear" if len(size) == 2 else "trilinear")
    return enlarged[:, :, *map(slice, cell_counts)]


def _make_output_layer(in_channels: int, priors: list[float]) -> nn.Linear:
    layer = nn.Linear(in_channels, len(priors))
    nn.init.normal_(layer.weight, std=0.02)
    layer.bias.data = torch.tensor(priors)
    return layer


def pixel_shuffle(values: Tensor) -> Tensor:
    """Rearrange (B, *cells, STRIDE ** D) `values` to (B, *pixels), in any number of dimensions."""
    batch, *cells, _ = values.shape
    dims = len(cells)
    order = [axis + offset for axis in range(1, dims + 1) for offset in (0, dims)]
    blocks = values.unflatten(-1, [STRIDE] * dims).permute(0, *order)
    return blocks.reshape(batch, *(STRIDE * length for length in cells))
