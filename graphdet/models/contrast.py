"""Local contrast normalization, as an input layer before the backbone."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from graphdet.models.layers import to_channels_last
from graphdet.registry import MODELS

_KNOT_SPACING = 8  # pixels; the statistics are smooth, so they are taken on a coarse grid
_KERNEL_RADIUS = 2.5 * _KNOT_SPACING
_KNOT_MARGIN = 2  # knots outside a block that are within the kernel radius of it
_BLOCK_SIZE = 24 * _KNOT_SPACING  # pixels whose weights make one matrix product


@MODELS.register_module()
class LocalContrast(nn.Module):
    """Adds, for each channel, its difference from the surroundings in units of their own variation.

    A faint vessel in a dim corner then looks like a clear one, which a small network would be slow to learn.

    Args:
        in_channels: The number of input channels.
        floor: The minimum local variation, in standard deviations of the whole image.
        eval_floor: Replaces `floor` in inference. A higher value suppresses the faintest texture.
        limit: The contrast is computed from values that are clipped to this many standard deviations, so that the
            step to far darker padding does not drown the vessels beside it. The original channels are not clipped.
    """

    def __init__(
        self, in_channels: int, floor: float = 0.03, eval_floor: float | None = None, limit: float | None = None
    ) -> None:
        super().__init__()
        self.out_channels = 2 * in_channels
        self.floor = floor
        self.limit = limit
        self.eval_floor = eval_floor or floor

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        """Turn (B, C, *size) `images` into (B, 2 C, *size): the original channels, and then the normalized ones."""
        images = images.contiguous()
        floor = self.floor if self.training else self.eval_floor
        with torch.autocast(images.device.type, enabled=False):
            clipped = images if self.limit is None else images.clamp(-self.limit, self.limit)
            mean = _compute_local_mean(clipped)
            contrast = torch.sub(clipped, mean, out=mean)  # in place, as these arrays are of full size
            normalized = contrast.div_(_compute_local_mean(contrast.abs(), offset=floor))
        return to_channels_last(torch.cat([images, normalized], 1))


def _compute_local_mean(images: Tensor, offset: float = 0) -> Tensor:
    """Average over about 40 pixels along each axis, by way of a coarse grid, on which `offset` is added."""
    axis_weights = [_make_triangular_weights(size, images.device) for size in images.shape[2:]]
    # The axes are rotated in an order that never transposes an array of full size.
    for weights in reversed(axis_weights):
        images = _project_to_knots(images.contiguous(), F.normalize(weights, p=1, dim=0)).movedim(-1, 2)
    images = images + offset
    for weights in axis_weights:
        images = _project_to_pixels(images.movedim(2, -1).contiguous(), F.normalize(weights, p=1, dim=1))
    return images


def _project_to_knots(values: Tensor, weights: Tensor) -> Tensor:
    """Compute `values @ weights`, skipping the weights that are 0."""
    sums = values.new_zeros(*values.shape[:-1], weights.shape[1])
    for pixels, knots in _iterate_blocks(len(weights)):
        sums[..., knots] += values[..., pixels] @ weights[pixels, knots]
    return sums


def _project_to_pixels(values: Tensor, weights: Tensor) -> Tensor:
    """Compute `values @ weights.T`, skipping the weights that are 0."""
    sums = values.new_empty(*values.shape[:-1], len(weights))
    for pixels, knots in _iterate_blocks(len(weights)):
        sums[..., pixels] = values[..., knots] @ weights[pixels, knots].T
    return sums


def _iterate_blocks(size: int) -> Iterator[tuple[slice, slice]]:
    """Yield blocks of pixels along an axis, each with the knots that have a weight for it."""
    for start in range(0, size, _BLOCK_SIZE):
        stop = start + _BLOCK_SIZE
        yield (
            slice(start, stop),
            slice(max(start // _KNOT_SPACING - _KNOT_MARGIN, 0), stop // _KNOT_SPACING + _KNOT_MARGIN),
        )


def _make_triangular_weights(size: int, device: torch.device) -> Tensor:
    """Return (pixels, knots) weights that fall linearly with a pixel's distance from a knot of the coarse grid."""
    pixels = torch.arange(size, device=device)
    knots = (
        torch.arange((size + _KNOT_SPACING - 1) // _KNOT_SPACING, device=device) * _KNOT_SPACING
        + (_KNOT_SPACING - 1) / 2
    )
    return (1 - (pixels[:, None] - knots).abs() / _KERNEL_RADIUS).clamp(min=0)
