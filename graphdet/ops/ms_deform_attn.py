"""The entry point of the op: argument checks, and its registration with `torch.library`."""

import importlib
import math
import os
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from graphdet.ops import cuda, tensor_core
from graphdet.ops.levels import Shapes, compute_level_starts

TENSOR_CORE_VARIABLE = "GRAPHDET_TENSOR_CORE_ATTENTION"
_SPLIT_LEVELS = "coarse"  # the variable's value that also gives tensor cores the coarse levels of large maps


def ms_deform_attn(
    value: Tensor, spatial_shapes: Sequence[Sequence[int]], locations: Tensor, weights: Tensor
) -> Tensor:
    """Compute weighted sums of values interpolated at points of several feature maps.

    Sampling is that of `grid_sample` with `align_corners=False` and zeros outside. Positions and sums
    are kept in at least float32, whatever the type of `value`.

    Args:
        value: (B, S, H, D): the levels' cells, each level flattened row-major, for H heads of width D.
        spatial_shapes: The array shape of each of the L levels, (height, width) or (depth, height, width).
        locations: (B, Q, H, L, P, 2 or 3) in the reverse order, (x, y[, z]); a map spans 0 to 1.
        weights: (B, Q, H, L, P).

    Returns:
        (B, Q, H * D), of the type of `value`.
    """
    shapes = spatial_shapes.tolist() if isinstance(spatial_shapes, Tensor) else spatial_shapes
    _check_arguments(value, shapes, locations, weights)
    sum_dtype = torch.promote_types(value.dtype, torch.float32)
    locations, weights = locations.to(sum_dtype), weights.to(sum_dtype)
    if os.environ.get(TENSOR_CORE_VARIABLE) == _SPLIT_LEVELS:
        return _attend_by_level_group(value, shapes, locations, weights)
    return _attend(value, shapes, locations, weights)


def _attend(value: Tensor, shapes: Sequence[Sequence[int]], locations: Tensor, weights: Tensor) -> Tensor:
    sizes = [size for shape in shapes for size in shape]  # an op's schema has no nested lists
    return _forward(value, sizes, locations, weights)


def _attend_by_level_group(
    value: Tensor, shapes: Sequence[Sequence[int]], locations: Tensor, weights: Tensor
) -> Tensor:
    """Attend separately to the last levels that fit on tensor cores, and to the finer levels before them."""
    starts = compute_level_starts(tuple(map(tuple, shapes)))
    splits = ((level, start) for level, start in enumerate(starts) if _uses_tensor_cores(value[:, start:], locations))
    level, start = next(splits, (0, 0))
    if level == 0:
        return _attend(value, shapes, locations, weights)
    fine = _attend(value[:, :start], shapes[:level], locations[:, :, :, :level], weights[:, :, :, :level])
    return fine + _attend(value[:, start:], shapes[level:], locations[:, :, :, level:], weights[:, :, :, level:])


def _check_arguments(value: Tensor, shapes: Sequence[Sequence[int]], locations: Tensor, weights: Tensor) -> None:
    if value.ndim != 4 or locations.ndim != 6 or locations.shape[-1] not in (2, 3):
        raise ValueError(
            f"value must be (B, S, H, D) and locations (B, Q, H, L, P, 2 or 3), "
            f"not {tuple(value.shape)} and {tuple(locations.shape)}"
        )
    batch, _, heads, levels, _, dims = locations.shape
    if len(shapes) != levels or any(len(shape) != dims or min(shape) < 1 for shape in shapes):
        raise ValueError(f"locations are for {levels} levels of {dims} axes, but spatial_shapes is {shapes}")
    expected = (batch, sum(math.prod(shape) for shape in shapes), heads)
    if value.shape[:3] != expected or weights.shape != locations.shape[:-1]:
        raise ValueError(
            f"value must begin with {expected} and weights be {tuple(locations.shape[:-1])}, "
            f"but they are {tuple(value.shape)} and {tuple(weights.shape)}"
        )
    if not value.device == locations.device == weights.device or not value.is_floating_point():
        raise ValueError(
            "value, locations and weights must be floating-point tensors on one device; "
            f"got {value.dtype} on {value.device}, and {locations.device} and {weights.device}"
        )


def _select_backend(value: Tensor, locations: Tensor) -> ModuleType:
    if not value.is_cuda:
        return importlib.import_module("graphdet.ops.cpu")  # here, so that the op on a GPU does not need Numba
    return tensor_core if _uses_tensor_cores(value, locations) else cuda


def _uses_tensor_cores(value: Tensor, locations: Tensor) -> bool:
    is_requested = os.environ.get(TENSOR_CORE_VARIABLE) in ("1", _SPLIT_LEVELS)
    return is_requested and value.is_cuda and tensor_core.is_supported(value, locations)


def _unflatten_shapes(sizes: list[int], locations: Tensor) -> Shapes:
    dims = locations.shape[-1]
    return tuple(tuple(sizes[first : first + dims]) for first in range(0, len(sizes), dims))


def _make_zero_output(value: Tensor, sizes: list[int], locations: Tensor, weights: Tensor) -> Tensor:
    return value.new_zeros(*weights.shape[:2], value.shape[2] * value.shape[3])


def _make_zero_gradients(
    value: Tensor,
    sizes: list[int],
    locations: Tensor,
    weights: Tensor,
    grad_output: Tensor,
    needs_point_gradients: bool,
) -> list[Tensor]:
    inputs = [value, locations, weights] if needs_point_gradients else [value]
    return [tensor.new_zeros(tensor.shape) for tensor in inputs]


@torch.library.custom_op("graphdet::ms_deform_attn", mutates_args=(), device_types=("cpu", "cuda"))
def _forward(value: Tensor, sizes: list[int], locations: Tensor, weights: Tensor) -> Tensor:
    if not weights.numel() or not value.numel():
        return _make_zero_output(value, sizes, locations, weights)
    shapes = _unflatten_shapes(sizes, locations)
    return _select_backend(value, locations).forward(
        value.contiguous(), shapes, locations.contiguous(), weights.contiguous()
    )


@torch.library.custom_op("graphdet::ms_deform_attn_backward", mutates_args=(), device_types=("cpu", "cuda"))
def _backward(
    value: Tensor,
    sizes: list[int],
    locations: Tensor,
    weights: Tensor,
    grad_output: Tensor,
    needs_point_gradients: bool,
) -> list[Tensor]:
    """Compute the gradient of `value` and, if `needs_point_gradients`, those of `locations` and `weights`."""
    if not weights.numel() or not value.numel():
        return _make_zero_gradients(value, sizes, locations, weights, grad_output, needs_point_gradients)
    shapes = _unflatten_shapes(sizes, locations)
    return _select_backend(value, locations).backward(
        value.contiguous(),
        shapes,
        locations.contiguous(),
        weights.contiguous(),
        grad_output.contiguous(),
        needs_point_gradients,
    )


def _save_inputs(ctx: Any, inputs: tuple, output: Tensor) -> None:
    value, sizes, locations, weights = inputs
    ctx.sizes = sizes
    ctx.save_for_backward(value, locations, weights)


def _differentiate(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    value, locations, weights = ctx.saved_tensors
    needs_point_gradients = locations.requires_grad or weights.requires_grad
    grad_value, *grad_points = _backward(value, ctx.sizes, locations, weights, grad_output, needs_point_gradients)
    grad_locations, grad_weights = grad_points if needs_point_gradients else (None, None)
    return grad_value, None, grad_locations, grad_weights


_forward.register_fake(_make_zero_output)
_backward.register_fake(_make_zero_gradients)
_forward.register_autograd(_differentiate, setup_context=_save_inputs)
