"""Random convex regions of a patch, as signed distance functions."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

# From (B, P, D) positions in pixels to (B, P) distances from the boundary, which are positive inside the region.
type DistanceFunction = Callable[[Tensor], Tensor]

_AXIS_ALIGNED_PROBABILITY = 0.3
_CURVED_PROBABILITY = 0.6  # of an oblique boundary
_MAX_CURVATURE = 2.0  # over the patch's side
_CENTRE_DISTANCES = (-0.25, 0.48)  # of the boundary from the patch's centre, as fractions of the side
_FACE_PROBABILITY = 0.45  # that a frame covers a given face
_MAX_FRAME_FRACTION = 0.4  # of the side
_MARK_SIZES = (3.0, 60.0)  # pixels along each axis


def compute_distance_map(distance_function: DistanceFunction, images: Tensor) -> Tensor:
    """Evaluate `distance_function` at every pixel of (B, C, *size) `images`. Returns (B, 1, *size)."""
    size = images.shape[2:]
    pixels = torch.cartesian_prod(*(torch.arange(side, device=images.device, dtype=images.dtype) for side in size))
    return distance_function(pixels[None]).view(len(images), 1, *size)


def sample_half_space(images: Tensor) -> DistanceFunction:
    """Draw for each sample the region on one side of a plane, or inside a paraboloid as of a camera's aperture."""
    count, _, *size = images.shape
    normal = F.normalize(torch.randn(count, 1, len(size), device=images.device), dim=-1)
    is_aligned = _sample_fractions(images) < _AXIS_ALIGNED_PROBABILITY
    main_axis = normal.abs() == normal.abs().amax(-1, keepdim=True)
    normal = torch.where(is_aligned[..., None], normal.sign() * main_axis, normal)
    is_curved = ~is_aligned & (_sample_fractions(images) < _CURVED_PROBABILITY)
    curvature = is_curved * _sample_fractions(images) * _MAX_CURVATURE / max(size)
    nearest, farthest = _CENTRE_DISTANCES
    centre_distance = (nearest + (farthest - nearest) * _sample_fractions(images)) * min(size)
    centre = (images.new_tensor(size) - 1) / 2

    def compute_distance(points: Tensor) -> Tensor:
        offsets = points - centre
        along = (offsets * normal).sum(-1)
        across_squared = offsets.square().sum(-1) - along**2
        return centre_distance + along - curvature * across_squared / 2

    return compute_distance


def sample_frame_interior(images: Tensor) -> DistanceFunction:
    """Draw for each sample the box inside a frame that covers some faces, from one pixel deep to much of the patch."""
    size = images.new_tensor(images.shape[2:])
    shape = (2, len(images), 1, len(size))
    depths = ((_MAX_FRAME_FRACTION * size) ** torch.rand(shape, device=images.device)).round()
    is_covered = torch.rand(shape, device=images.device) < _FACE_PROBABILITY
    before, after = depths.where(is_covered, -size)
    return _make_box_distance(before - 0.5, size - after - 0.5)


def sample_small_box(images: Tensor) -> DistanceFunction:
    """Draw for each sample a box anywhere in the patch, with sides of up to a third of the patch."""
    size = images.new_tensor(images.shape[2:])
    fractions = torch.rand(2, len(images), 1, len(size), device=images.device)
    smallest, largest = _MARK_SIZES
    sides = torch.minimum(smallest * (largest / smallest) ** fractions[0], size / 3).round()
    low = (fractions[1] * (size - sides)).round() - 0.5
    return _make_box_distance(low, low + sides)


def _make_box_distance(low: Tensor, high: Tensor) -> DistanceFunction:
    return lambda points: torch.minimum(points - low, high - points).amin(-1)


def _sample_fractions(images: Tensor) -> Tensor:
    return torch.rand(len(images), 1, device=images.device)
