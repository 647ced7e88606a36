"""Deformable attention on small maps as matrix products on tensor cores; `csrc/tensor_core_attn.cu` has the method.

It is used only if the environment variable `GRAPHDET_TENSOR_CORE_ATTENTION` is `1` or `coarse`. Compared with
`graphdet.ops.cuda`, its gradients are deterministic, it rounds the interpolation weights to the dtype of `value`, and a
non-finite value or output gradient affects its whole map.
"""

import math

import torch
from torch import Tensor

from graphdet.ops import nvrtc
from graphdet.ops.cuda import LOAD_BYTES, align, get_common_constants, pack_arguments
from graphdet.ops.levels import Shapes

SOURCE = nvrtc.SOURCE_DIR / "tensor_core_attn.cu"
_MIN_CAPABILITY = 80  # for bfloat16 products and asynchronous copies
_DTYPES = (torch.float16, torch.bfloat16)
_VALUE_BYTES = 2
_DOT_BYTES = 4
_MAX_ITEMS = 2**31 - 1  # (query, head) pairs, which the kernels count in 32 bits

# As in the source.
_WARP_SIZE = 32
_TILE = 16
_ROW_PADDING = 8

# With these, `backward_value` needs 64 registers for its sums and at most 88 KB of shared memory. Every GPU of
# `_MIN_CAPABILITY` offers 99 KB.
_MAX_WARPS = 12
_CHUNK_QUERIES = 96
_WARP_CELLS = 32
_MAX_SLICE_WIDTH = 64


def is_supported(value: Tensor, locations: Tensor) -> bool:
    """Return whether the GPU has tensor cores for the dtype of `value`, and one map fits in its shared memory."""
    return (
        value.dtype in _DTYPES
        and nvrtc.get_device_limits(value.device).capability >= _MIN_CAPABILITY
        and math.prod(locations.shape[:3]) <= _MAX_ITEMS
        and _count_fitting_warps(value, _DOT_BYTES) >= 1
    )


def forward(value: Tensor, shapes: Shapes, locations: Tensor, weights: Tensor) -> Tensor:
    """Compute `ms_deform_attn` on contiguous tensors, none of them empty, that `is_supported` accepts."""
    output = value.new_empty(*weights.shape[:2], value.shape[2] * value.shape[3])
    tensors = (align(value), align(locations), align(weights), output)
    _launch("forward", shapes, value, locations, tensors, *_plan_query_tiles(value, locations, _VALUE_BYTES))
    return output


def backward(
    value: Tensor, shapes: Shapes, locations: Tensor, weights: Tensor, grad_output: Tensor, needs_point_gradients: bool
) -> list[Tensor]:
    """Compute the gradient of `value` and, if `needs_point_gradients`, those of `locations` and `weights`."""
    inputs = (align(locations), align(weights), align(grad_output))
    grad_value = torch.empty_like(value)
    _launch("backward_value", shapes, value, locations, (*inputs, grad_value), *_plan_cell_ranges(value))
    if not needs_point_gradients:
        return [grad_value]
    point_gradients = (torch.empty_like(locations), torch.empty_like(weights))
    tensors = (align(value), *inputs, *point_gradients)
    _launch("backward_points", shapes, value, locations, tensors, *_plan_query_tiles(value, locations, _DOT_BYTES))
    return [grad_value, *point_gradients]


def choose_constants(dtype: torch.dtype, width: int, levels: int, points: int, dims: int) -> dict[str, int]:
    """Return the value of each macro that the head of the source lists."""
    return get_common_constants(dtype, width, levels, points, dims) | {
        "PACK": math.gcd(width, LOAD_BYTES // _VALUE_BYTES),
        "HUGE_SAMPLE": 0,
        "MAX_WARPS": _MAX_WARPS,
        "CHUNK_QUERIES": _CHUNK_QUERIES,
        "WARP_CELLS": _WARP_CELLS,
        "SLICE_WIDTH": _choose_slice_width(width),
    }


def _pad_to_tiles(count: int) -> int:
    return math.ceil(count / _TILE) * _TILE


def _choose_slice_width(width: int) -> int:
    """Divide the channels into the fewest slices, of equal width."""
    slice_count = math.ceil(width / _MAX_SLICE_WIDTH)
    return _pad_to_tiles(math.ceil(width / slice_count))


def _count_shared_bytes(rows: int, columns: int, entry_bytes: int) -> int:
    return _pad_to_tiles(rows) * (_pad_to_tiles(columns) + _ROW_PADDING) * entry_bytes


def _count_fitting_warps(value: Tensor, entry_bytes: int) -> int:
    """Return how many (16, cells) matrices fit in shared memory beside one map."""
    _, cells, _, width = value.shape
    free_bytes = nvrtc.get_device_limits(value.device).shared_bytes - _count_shared_bytes(cells, width, _VALUE_BYTES)
    return free_bytes // _count_shared_bytes(_TILE, cells, entry_bytes)


def _plan_query_tiles(value: Tensor, locations: Tensor, entry_bytes: int) -> tuple[int, int, int]:
    """Return the blocks per map, warps per block and shared bytes of a kernel whose warps take tiles of queries."""
    batch, cells, heads, width = value.shape
    tile_count = math.ceil(locations.shape[1] / _TILE)
    # Each block loads the map again, so maps are split only to give idle multiprocessors work.
    multiprocessors_per_map = nvrtc.get_device_limits(value.device).multiprocessors // (batch * heads)
    splits = max(min(multiprocessors_per_map, tile_count), 1)
    max_warps = min(_count_fitting_warps(value, entry_bytes), _MAX_WARPS)
    rounds = math.ceil(tile_count / (splits * max_warps))
    warps = math.ceil(tile_count / (splits * rounds))  # the fewest that need no further round
    warp_bytes = _count_shared_bytes(_TILE, cells, entry_bytes)
    return splits, warps, _count_shared_bytes(cells, width, _VALUE_BYTES) + warps * warp_bytes


def _plan_cell_ranges(value: Tensor) -> tuple[int, int, int]:
    """Return the blocks per map, warps per block and shared bytes of `backward_value`."""
    _, cells, _, width = value.shape
    block_cells = _MAX_WARPS * _WARP_CELLS
    slice_width = _choose_slice_width(width)
    splits = math.ceil(cells / block_cells) * math.ceil(width / slice_width)
    gradient_bytes = _count_shared_bytes(_CHUNK_QUERIES, slice_width, _VALUE_BYTES)
    sampling_bytes = _count_shared_bytes(_CHUNK_QUERIES, min(cells, block_cells), _VALUE_BYTES)
    return splits, _MAX_WARPS, gradient_bytes + sampling_bytes


def _launch(
    kernel: str,
    shapes: Shapes,
    value: Tensor,
    locations: Tensor,
    tensors: tuple[Tensor, ...],
    splits: int,
    warps: int,
    shared_bytes: int,
) -> None:
    batch, _, heads, levels, points, dims = locations.shape
    constants = choose_constants(value.dtype, value.shape[3], levels, points, dims)
    arguments = pack_arguments(shapes, locations, tensors)
    blocks = batch * heads * splits
    nvrtc.launch(SOURCE, constants, kernel, value.device, blocks, warps * _WARP_SIZE, arguments, shared_bytes)
