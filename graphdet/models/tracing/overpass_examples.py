"""Training crops for the `OverpassHead`, composed from the roads of a batch. All lengths are in pixels.

Road masks join every crossing, so overpasses are generated: a strip along one road is laid over another, with parapets
and a cast shadow. The counterexamples are the real junctions, and two roads that are blended at one level.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from graphdet.models.batch_augments.sampling import blur, compute_deviation, sample_uniform
from graphdet.models.layers import get_constant_tensor
from graphdet.models.losses.heatmap_loss import sample_edge_points
from graphdet.structures import GraphBatch, gather_rows

CROP_SIZE = 48
_OVERPASSES_PER_PATCH = 3
_BLENDS_PER_PATCH = 1
_JUNCTIONS_PER_PATCH = 3
_ROAD_POINTS = 64  # per patch, from which the crops' centres are drawn
_MIN_CROSSING_ANGLE = math.radians(35)
_DECK_HALF_WIDTHS = (3.5, 9.0)
_MAX_SHADOW_WIDTH = 9.0
_SHADOW_HALF_LENGTHS = (10.0, 40.0)  # along the deck
_BLEND_WIDTHS = (3.0, 10.0)


class _RoadCrops(NamedTuple):
    """Crops that a road runs through, and each pixel's signed distance from that road's axis."""

    pixels: Tensor  # (K, C, CROP_SIZE, CROP_SIZE)
    distances: Tensor  # (K, 1, CROP_SIZE, CROP_SIZE)


def sample_crops(images: Tensor, centres: Tensor, angles: Tensor) -> Tensor:
    """Interpolate rotated crops, mirroring the images at their borders.

    Args:
        images: (B, C, *size) 2D images.
        centres: (B, K, 2) from 0 to 1, in array order.
        angles: (B, K) the direction of each crop's rows in its image, in radians from the image's rows.

    Returns:
        (B * K, C, CROP_SIZE, CROP_SIZE) crops.
    """
    offsets = _rotate_crop_grid(angles) / get_constant_tensor(tuple(images.shape[2:]), images.device)
    grid = 2 * (centres[:, :, None, None] + offsets).flip(-1) - 1
    crops = F.grid_sample(images, grid.flatten(1, 2), padding_mode="reflection", align_corners=False)
    return crops.unflatten(2, (-1, CROP_SIZE)).transpose(1, 2).flatten(0, 1)


@torch.no_grad()
def make_overpass_examples(images: Tensor, targets: GraphBatch) -> tuple[Tensor, Tensor, Tensor]:
    """Compose crops from (B, C, *size) `images` and their road graphs in `targets`.

    Returns:
        The (K, C, CROP_SIZE, CROP_SIZE) crops, their (K,) labels, which are 1 for an overpass, and a (K,) mask of
        the valid ones, whose patch has roads.
    """
    groups = [
        _lay_overpass(*_sample_road_pairs(images, targets, _OVERPASSES_PER_PATCH)),
        _blend_roads(*_sample_road_pairs(images, targets, _BLENDS_PER_PATCH)),
        _sample_junctions(images, targets),
    ]
    crops = torch.cat(groups)
    crops = crops.lerp(blur(crops), sample_uniform(crops, 0, 1))  # so that sharpness does not reveal a composite
    labels = torch.arange(len(crops), device=crops.device) < len(groups[0])
    has_roads = targets.edge_mask.any(1)
    is_valid = torch.cat([has_roads.repeat_interleave(len(group) // len(images)) for group in groups])
    return crops, labels.float(), is_valid


def _rotate_crop_grid(angles: Tensor) -> Tensor:
    """Return the (..., CROP_SIZE, CROP_SIZE, 2) offsets of a crop's pixels from its centre, for (...) `angles`."""
    steps = torch.arange(CROP_SIZE, device=angles.device) - (CROP_SIZE - 1) / 2
    rows, columns = steps[:, None], steps
    sine, cosine = angles.sin()[..., None, None], angles.cos()[..., None, None]
    return torch.stack([rows * cosine + columns * sine, columns * cosine - rows * sine], -1)


def _sample_road_pairs(images: Tensor, targets: GraphBatch, count: int) -> tuple[_RoadCrops, _RoadCrops]:
    """Draw `count` pairs of road crops from each patch, turned so that the two roads of a pair cross."""
    first_angles = 2 * math.pi * torch.rand(len(images), count, device=images.device)
    second_angles = first_angles + torch.empty_like(first_angles).uniform_(
        _MIN_CROSSING_ANGLE, math.pi - _MIN_CROSSING_ANGLE
    )
    return _sample_roads(images, targets, first_angles), _sample_roads(images, targets, second_angles)


def _sample_roads(images: Tensor, targets: GraphBatch, angles: Tensor) -> _RoadCrops:
    """Draw crops around points of the true edges, in which each road runs at one of the (B, K) `angles`."""
    points, _, edges = sample_edge_points(targets, _ROAD_POINTS)
    chosen = torch.randint(_ROAD_POINTS, angles.shape, device=angles.device)
    starts, ends = gather_rows(targets.nodes, gather_rows(targets.edges, edges.gather(1, chosen))).unbind(2)
    row_steps, column_steps = ((ends - starts) * get_constant_tensor(tuple(images.shape[2:]), images.device)).unbind(-1)
    pixels = sample_crops(images, gather_rows(points, chosen), torch.atan2(row_steps, column_steps) + angles)
    return _RoadCrops(pixels, _rotate_crop_grid(angles.flatten())[:, None, ..., 0])


def _lay_overpass(lower: _RoadCrops, upper: _RoadCrops) -> Tensor:
    """Lay a strip along the `upper` road over the `lower` one."""

    def draw(low: float, high: float) -> Tensor:
        return sample_uniform(lower.pixels, low, high)

    offsets = upper.distances + draw(-1.5, 1.5)
    half_width, shadow_width = draw(*_DECK_HALF_WIDTHS), draw(-_MAX_SHADOW_WIDTH, _MAX_SHADOW_WIDTH)
    is_beside_deck = _step(half_width + (1 + shadow_width.abs()) / 2 - (offsets - shadow_width / 2).abs())
    is_near_lower_road = _step(draw(*_SHADOW_HALF_LENGTHS) - lower.distances.abs(), width=8)
    shadow_level = lower.pixels.amin((2, 3), keepdim=True) - draw(-0.4, 0.5) * compute_deviation(lower.pixels)
    ground = lower.pixels.lerp(shadow_level, is_beside_deck * is_near_lower_road * draw(0.6, 1))

    deviation = compute_deviation(upper.pixels)
    deck = upper.pixels + draw(-0.3, 1) * deviation
    is_parapet = _step(draw(0.3, 1) - (offsets.abs() - half_width + 0.7).abs())
    deck = deck.lerp(deck.mean((2, 3), keepdim=True) + 2.2 * deviation, is_parapet * draw(0, 1))
    return ground.lerp(deck, _step(half_width - offsets.abs(), width=1.3))


def _blend_roads(first: _RoadCrops, second: _RoadCrops) -> Tensor:
    """Show each pixel from the crop whose road is nearer, which makes a crossing at one level."""
    width = sample_uniform(first.pixels, *_BLEND_WIDTHS)
    return first.pixels.lerp(second.pixels, _step(first.distances.abs() - second.distances.abs(), width))


def _sample_junctions(images: Tensor, targets: GraphBatch) -> Tensor:
    """Draw crops around each patch's nodes of highest degree, which may repeat."""
    degrees = targets.degrees()[:, None].expand(-1, _JUNCTIONS_PER_PATCH, -1)
    chosen = (degrees + 1.5 * torch.rand(degrees.shape, device=images.device)).argmax(2)
    angles = 2 * math.pi * torch.rand(chosen.shape, device=images.device)
    return sample_crops(images, gather_rows(targets.nodes, chosen), angles)


def _step(distances: Tensor, width: Tensor | float = 1.0) -> Tensor:
    """Return a ramp from 0 to 1 over `width`, around the zero of `distances`."""
    return (0.5 + distances / width).clamp(0, 1)
