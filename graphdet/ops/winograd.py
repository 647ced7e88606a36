"""3-wide convolutions for CPU inference, in 2D and 3D, with a quarter of the multiplications that oneDNN needs."""

import math

import numpy as np
import torch
from torch import Tensor

from graphdet.ops import winograd_kernels as kernels
from graphdet.ops.simd import CPU_FEATURES, WIDE_LANES
from graphdet.ops.threads import run_in_parts

_KERNEL_SIZE = 3
# The matrix G of Lavin and Gray, which transforms a kernel along one axis.
_AXIS_TRANSFORM = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_WEIGHT_TRANSFORM = np.kron(_AXIS_TRANSFORM, _AXIS_TRANSFORM).astype(np.float32)
_HAS_VECTOR_FMA = "+fma" in CPU_FEATURES  # an x86 feature; other processors have not been timed
# Outside these limits, reading the transformed weights takes longer than the direct convolution.
_MAX_CHANNELS = 128
_MIN_SLICE_CELLS_PER_CHANNEL = 12


def can_convolve(features: Tensor, weight: Tensor) -> bool:
    """Return whether `convolve_with_relu` accepts these float32 CPU operands, and is faster than oneDNN."""
    has_supported_kernel = set(weight.shape[2:]) == {_KERNEL_SIZE} and weight.shape[1] == features.shape[1]
    has_supported_widths = all(count % WIDE_LANES == 0 and count <= _MAX_CHANNELS for count in weight.shape[:2])
    is_large = math.prod(features.shape[-2:]) >= _MIN_SLICE_CELLS_PER_CHANNEL * len(weight)
    return _HAS_VECTOR_FMA and has_supported_kernel and has_supported_widths and is_large


def convolve_with_relu(features: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None = None) -> Tensor:
    """Return `relu(convolution + residual)` for a stride of 1 and a zero padding of 1, without gradients.

    Args:
        features: (B, C, *shape) float32 maps on the CPU, which are copied unless their channels are last in memory.
        weight: (K, C, 3, 3) or (K, C, 3, 3, 3), for which `can_convolve` is true.
        bias: (K,).
        residual: (B, K, *shape) maps, if any.

    Returns:
        (B, K, *shape) maps with their channels last in memory.
    """
    batch, in_channels, *shape = features.shape
    output = features.new_empty(batch, *shape, len(weight))
    job = kernels.Convolution(
        features=_flatten_channels_last(features),
        weights=_transform_weight(weight.detach()).numpy().ravel(),
        bias=bias.detach().contiguous().numpy(),
        residual=np.zeros(0, np.float32) if residual is None else _flatten_channels_last(residual),
        output=output.numpy().ravel(),
        batch=batch,
        depth=math.prod(shape[:-2]),
        height=shape[-2],
        width=shape[-1],
        in_channels=in_channels,
        taps=math.prod(weight.shape[2:-2]),
    )
    run_in_parts(kernels.convolve, kernels.convolve_in_parallel, (job,), torch.get_num_threads())
    return output.movedim(-1, 1)


def _flatten_channels_last(maps: Tensor) -> np.ndarray:
    return maps.detach().movedim(1, -1).contiguous().numpy().ravel()


def _transform_weight(weight: Tensor) -> Tensor:
    """Transform a convolution's `weight` to the layout of `Convolution.weights`."""
    out_channels, in_channels = weight.shape[:2]
    blocks = weight.reshape(out_channels // WIDE_LANES, WIDE_LANES, in_channels, -1, _KERNEL_SIZE**2)
    return torch.from_numpy(_WEIGHT_TRANSFORM) @ blocks.permute(4, 0, 3, 2, 1).flatten(1)
