"""Deformable attention on CUDA: selects the variant of the kernels and packs their arguments."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from graphdet.ops import nvrtc
from graphdet.ops.levels import Shapes, compute_level_starts

SOURCE = nvrtc.SOURCE_DIR / "ms_deform_attn.cu"
_FORMATS = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}  # the source's codes
_BLOCK_SIZE = 256  # threads
_WARP_SIZE = 32  # threads that can exchange numbers
LOAD_BYTES = 16  # the width of the widest load instruction


def forward(value: Tensor, shapes: Shapes, locations: Tensor, weights: Tensor) -> Tensor:
    """Compute `ms_deform_attn` on contiguous tensors, none of them empty."""
    output = value.new_empty(*weights.shape[:2], value.shape[2] * value.shape[3])
    _launch("forward", shapes, align(value), locations, weights, output)
    return output


def backward(
    value: Tensor, shapes: Shapes, locations: Tensor, weights: Tensor, grad_output: Tensor, needs_point_gradients: bool
) -> list[Tensor]:
    """Compute the gradient of `value` and, if `needs_point_gradients`, those of `locations` and `weights`."""
    grad_value = torch.zeros_like(value, dtype=torch.float32)
    grad_locations = torch.empty_like(locations)
    grad_weights = torch.empty_like(weights)
    gradients = (align(grad_output), grad_value, grad_locations, grad_weights)
    _launch("backward", shapes, align(value), locations, weights, *gradients)
    grad_value = grad_value.to(value.dtype)
    return [grad_value, grad_locations, grad_weights] if needs_point_gradients else [grad_value]


def choose_constants(
    dtype: torch.dtype, width: int, levels: int, points: int, dims: int, kernel: str = "forward", max_offset: int = 0
) -> dict[str, int]:
    """Choose the compile-time constants, which the head of the source explains.

    Args:
        dtype: The dtype of the values.
        width: The number of channels of a head.
        levels: The number of feature maps.
        points: The number of sampling points on each.
        dims: 2 or 3.
        kernel: "forward" or "backward".
        max_offset: The largest offset that the kernel must represent.

    Returns:
        Each macro's value, by name.
    """
    common_constants = get_common_constants(dtype, width, levels, points, dims)
    # Gradients are float32, and the atomic additions of neighbouring lanes should fall on neighbouring addresses.
    channel_bytes = torch.float32.itemsize if kernel == "backward" else dtype.itemsize
    pack = math.gcd(width, LOAD_BYTES // channel_bytes)
    lanes_for_all_packs = 2 ** math.ceil(math.log2(width // pack))
    return common_constants | {
        "PACK": pack,
        "LANES": min(lanes_for_all_packs, _WARP_SIZE),
        "BLOCK": _BLOCK_SIZE,
        "HUGE_SAMPLE": int(max_offset >= 2**31),
    }


def get_common_constants(dtype: torch.dtype, width: int, levels: int, points: int, dims: int) -> dict[str, int]:
    """Return the macros that give every kernel the dtype and sizes of a call."""
    if dtype not in _FORMATS:
        raise TypeError(f"on CUDA, value must be float32, float16 or bfloat16, not {dtype}")
    return {"DIMS": dims, "LEVELS": levels, "POINTS": points, "WIDTH": width, "FORMAT": _FORMATS[dtype]}


def pack_arguments(shapes: Shapes, locations: Tensor, tensors: Sequence[Tensor]) -> list[Any]:
    """Return a kernel's arguments as ctypes objects: the source's `struct Sizes`, and a pointer to each tensor."""
    batch, queries, heads = locations.shape[:3]
    cells = sum(map(math.prod, shapes))
    level_sizes = [size for shape in shapes for size in reversed(shape)]
    sizes = [batch * queries * heads, queries, heads, cells, *compute_level_starts(shapes), *level_sizes]
    return [(ctypes.c_int64 * len(sizes))(*sizes), *(ctypes.c_void_p(tensor.data_ptr()) for tensor in tensors)]


def align(tensor: Tensor) -> Tensor:
    """Return `tensor`, or a copy if it is a view whose address is not aligned for wide loads."""
    return tensor if tensor.data_ptr() % LOAD_BYTES == 0 else tensor.clone()


def _launch(kernel: str, shapes: Shapes, value: Tensor, locations: Tensor, *tensors: Tensor) -> None:
    batch, queries, heads, levels, points, dims = locations.shape
    items = batch * queries * heads
    _, cells, _, width = value.shape
    constants = choose_constants(
        value.dtype, width, levels, points, dims, kernel, max_offset=max(items, cells * heads * width)
    )
    arguments = pack_arguments(shapes, locations, (value, locations, *tensors))
    blocks = math.ceil(items * constants["LANES"] / _BLOCK_SIZE)
    nvrtc.launch(SOURCE, constants, kernel, value.device, blocks, _BLOCK_SIZE, arguments)
