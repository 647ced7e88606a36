"""Deformable attention on the CPU: prepares the tensors for the kernels, and divides the work among threads."""

import functools
import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from graphdet.ops import cpu_kernels as kernels
from graphdet.ops.levels import Shapes, compute_level_starts
from graphdet.ops.simd import LANES
from graphdet.ops.threads import run_in_parts

_CHUNK_POINTS = 256  # their corners then fit in the L1 cache
_MIN_POINTS_FOR_THREADS = 2048  # fewer points take less time than waking a thread
# The kernels hold cells in 32-bit integers, and positions in floats, which represent integers exactly only up to 2**24.
_MAX_CELLS = 2**31 - 1
_MAX_LEVEL_SIZE = 2**24


def forward(value: Tensor, shapes: Shapes, locations: Tensor, weights: Tensor) -> Tensor:
    """Compute `ms_deform_attn` on contiguous tensors, none of them empty."""
    batch, queries, heads = weights.shape[:3]
    part_count = _choose_part_count(weights)
    splits = part_count // math.gcd(part_count, batch * heads)  # gives all threads the same number of tasks
    inputs = _make_inputs(value, shapes, locations, weights, splits)
    output = weights.new_zeros(batch, queries, heads, inputs.width)
    run_in_parts(kernels.forward, kernels.forward_in_parallel, (inputs, output.numpy().ravel()), part_count)
    return _unpad_channels(output, value).flatten(2)


def backward(
    value: Tensor, shapes: Shapes, locations: Tensor, weights: Tensor, grad_output: Tensor, needs_point_gradients: bool
) -> list[Tensor]:
    """Compute the gradient of `value` and, if `needs_point_gradients`, those of `locations` and `weights`."""
    batch, cells, heads, width = value.shape
    part_count = _choose_part_count(weights)
    # Each split fills a copy of the gradient, which pays off only with few maps and many points per cell.
    points_per_cell = weights.numel() // (batch * cells * heads)
    splits = max(min(math.ceil(part_count / (batch * heads)), 1 + points_per_cell), 1)
    inputs = _make_inputs(value, shapes, locations, weights, splits)

    grad_copies = weights.new_zeros(splits, batch, cells, heads, inputs.width)
    grad_locations = torch.empty_like(locations)
    grad_weights = torch.empty_like(weights)
    gradients = kernels.Gradients(
        output=_pad_channels(grad_output.unflatten(2, (heads, width)), weights.dtype).numpy().ravel(),
        value=grad_copies.numpy().ravel(),
        locations=grad_locations.flatten(3, 4).numpy(),
        weights=grad_weights.flatten(3, 4).numpy(),
        needs_point_gradients=needs_point_gradients,
    )
    run_in_parts(kernels.backward, kernels.backward_in_parallel, (inputs, gradients), part_count)
    grad_value = _unpad_channels(grad_copies[0] if splits == 1 else grad_copies.sum(0), value)
    return [grad_value, grad_locations, grad_weights] if needs_point_gradients else [grad_value]


def _choose_part_count(weights: Tensor) -> int:
    return torch.get_num_threads() if weights.numel() >= _MIN_POINTS_FOR_THREADS else 1


def _make_inputs(
    value: Tensor, shapes: Shapes, locations: Tensor, weights: Tensor, splits: int
) -> kernels.KernelInputs:
    if value.shape[1] > _MAX_CELLS or max(map(max, shapes)) > _MAX_LEVEL_SIZE:
        raise ValueError(
            f"on the CPU, spatial_shapes must have <= {_MAX_CELLS:,} cells and sizes <= {_MAX_LEVEL_SIZE:,}; "
            f"got {shapes}"
        )
    padded = _pad_channels(value, weights.dtype)
    points = weights.shape[4]
    queries_per_chunk = max(_CHUNK_POINTS // (len(shapes) * points), 1)
    sizes, strides, starts = _make_level_tables(shapes, points, queries_per_chunk)
    return kernels.KernelInputs(
        value=padded.numpy().ravel(),
        locations=locations.detach().flatten(3, 4).numpy(),
        weights=weights.detach().flatten(3, 4).numpy(),
        cells=padded.shape[1],
        width=padded.shape[3],
        sizes=sizes,
        strides=strides,
        level_starts=starts,
        splits=splits,
    )


@functools.lru_cache(maxsize=64)
def _make_level_tables(shapes: Shapes, points: int, queries: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the sizes, strides and first cell of the level that each point of a chunk samples, in (x, y, z) order."""
    sizes = np.array(shapes)[:, ::-1].T
    strides = np.cumprod(sizes, axis=0) // sizes
    starts = np.array(compute_level_starts(shapes))
    level = np.tile(np.repeat(np.arange(len(shapes)), points), queries)

    def expand_to_points(level_values: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(level_values[..., level], np.int32)

    return expand_to_points(sizes), expand_to_points(strides), expand_to_points(starts)


def _pad_channels(channels: Tensor, dtype: torch.dtype) -> Tensor:
    """Cast `channels` to `dtype`, and pad the last axis to a multiple of `LANES`."""
    channels = channels.detach().to(dtype)
    missing = -channels.shape[-1] % LANES
    return (F.pad(channels, (0, missing)) if missing else channels).contiguous()


def _unpad_channels(channels: Tensor, value: Tensor) -> Tensor:
    """Restore the width and dtype of `value`."""
    return channels[..., : value.shape[-1]].to(value.dtype).contiguous()
