"""Small building blocks that serve 2D and 3D alike."""

import functools
import itertools
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from graphdet.ops import ms_deform_attn, winograd
from graphdet.registry import MODELS

type BatchNorm = nn.modules.batchnorm._BatchNorm


class _SafeOnCpu(nn.modules.conv._ConvNd):
    """Avoids PyTorch's faulty and slow convolution paths on a CPU.

    In two cases oneDNN's backward pass returns garbage or corrupts the heap (seen with PyTorch 2.13). A 1-wide kernel
    with a stride, which fails with few channels, gets a sliced map. A map with a side no longer than the kernel is
    padded by hand, and convolved in float32.
    """

    def forward(self, features: Tensor) -> Tensor:
        return self._convolve(features, self.weight, self.bias)

    def forward_with_norm(self, norm: BatchNorm, features: Tensor) -> Tensor:
        """Return `norm(self(features))`. In inference the norm is folded into the weights, to save memory."""
        if norm.training or torch.is_grad_enabled():
            return norm(self(features))
        return self._convolve(features, *self._fold_norm(norm))

    def forward_with_norm_and_relu(self, norm: BatchNorm, features: Tensor, residual: Tensor | None = None) -> Tensor:
        """Return `relu(norm(self(features)) + residual)`. In CPU inference, one kernel does all of it."""
        if not norm.training and _is_float32_cpu_inference(features) and self._suits_winograd(features):
            return winograd.convolve_with_relu(features, *self._fold_norm(norm), residual)
        output = self.forward_with_norm(norm, features)
        return (output if residual is None else output.add_(residual)).relu_()

    def _suits_winograd(self, features: Tensor) -> bool:
        has_unit_steps = {*self.stride, *self.dilation, *self.padding} == {1} and self.padding_mode == "zeros"
        return has_unit_steps and winograd.can_convolve(features, self.weight)

    def _fold_norm(self, norm: BatchNorm) -> tuple[Tensor, Tensor]:
        """Return the weight and the bias of one convolution that equals this one followed by `norm`."""
        assert norm.running_mean is not None
        assert norm.running_var is not None
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        offset = -norm.running_mean if self.bias is None else self.bias - norm.running_mean
        return self.weight * scale.view(-1, *[1] * (self.weight.ndim - 1)), norm.bias + scale * offset

    def _convolve(self, features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if features.is_cpu and max(self.kernel_size) == 1 and not any(self.padding):
            return self._convolve_each_cell(features, weight, bias)
        if features.is_cpu and self.kernel_size[0] > 1 and min(features.shape[2:]) <= self.kernel_size[0]:
            return self._convolve_small_map(features, weight, bias)
        is_volume = features.ndim == 5 and _is_float32_cpu_inference(features) and torch.backends.mkldnn.is_available()
        if is_volume and self.padding_mode == "zeros" and isinstance(self.padding, tuple):
            # PyTorch judges a volume's size without its last axis, and gives a thin one a path 4 times slower.
            return torch.mkldnn_convolution(
                features, weight, bias, self.padding, self.stride, self.dilation, self.groups
            )
        return self._conv_forward(features, weight, bias)

    def _convolve_each_cell(self, features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        # Sliced with its channels last, so that its gradient has them last too.
        cells = features.movedim(1, -1)[:, *(slice(None, None, step) for step in self.stride)]
        if self.groups == 1:
            # On one thread a convolution would put the channels first, and every later layer would pay for that.
            return F.linear(cells, weight.flatten(1), bias).movedim(-1, 1)
        return _get_convolution_function(features)(cells.movedim(-1, 1), weight, bias, groups=self.groups)

    def _convolve_small_map(self, features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padded = F.pad(features.to(weight.dtype), self._reversed_padding_repeated_twice)
        with torch.autocast("cpu", enabled=False):
            return _get_convolution_function(features)(padded, weight, bias, self.stride, 0, self.dilation, self.groups)


def _get_convolution_function(features: Tensor) -> Callable[..., Tensor]:
    return F.conv2d if features.ndim == 4 else F.conv3d


def _is_float32_cpu_inference(features: Tensor) -> bool:
    if not features.is_cpu or torch.compiler.is_compiling():
        return False
    is_float32 = features.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return is_float32 and torch.is_inference_mode_enabled()


@MODELS.register_module()
class SafeConv2d(_SafeOnCpu, nn.Conv2d):
    """`nn.Conv2d`, with gradients that are right on a CPU too."""


@MODELS.register_module()
class SafeConv3d(_SafeOnCpu, nn.Conv3d):
    """`nn.Conv3d`, with gradients that are right on a CPU too."""


def make_conv(
    spatial_dims: int, in_channels: int, out_channels: int, kernel_size: int = 1, **options: Any
) -> _SafeOnCpu:
    """Make a convolution that is padded so that only its stride changes a map's size.

    Args:
        spatial_dims: 2 or 3.
        in_channels: The number of input channels.
        out_channels: The number of output channels.
        kernel_size: The kernel size, an odd number.
        **options: Other arguments of `nn.Conv2d`, such as `stride`.
    """
    layer_type = {2: SafeConv2d, 3: SafeConv3d}[spatial_dims]
    return layer_type(in_channels, out_channels, kernel_size, padding=kernel_size // 2, **options)


def make_batch_norm(spatial_dims: int, channels: int) -> BatchNorm:
    """Make a batch norm layer for maps with `spatial_dims` axes and that many `channels`."""
    return {2: nn.BatchNorm2d, 3: nn.BatchNorm3d}[spatial_dims](channels)


class _ConvBlock(nn.Sequential):
    conv: _SafeOnCpu
    bn: BatchNorm

    def forward(self, features: Tensor) -> Tensor:
        return self.conv.forward_with_norm_and_relu(self.bn, features)


def conv_block(spatial_dims: int, in_channels: int, out_channels: int, kernel: int, **options: Any) -> nn.Sequential:
    """Make a convolution as `make_conv` does, followed by batch norm and a ReLU.

    Its names and initial weights are those of mmcv's `ConvModule`, importing which would import MMEngine's runner.
    """
    convolution = make_conv(spatial_dims, in_channels, out_channels, kernel, **{"bias": False, **options})
    nn.init.kaiming_normal_(convolution.weight, mode="fan_out", nonlinearity="relu")
    layers: OrderedDict[str, nn.Module] = OrderedDict(conv=convolution, bn=make_batch_norm(spatial_dims, out_channels))
    return _ConvBlock(layers)


def make_mlp(*widths: int, batch_norm: bool = False, bias: bool = True) -> nn.Sequential:
    """Make a multi-layer perceptron: linear layers with a ReLU between each two.

    Args:
        *widths: The widths of the input, of each hidden layer, and of the output.
        batch_norm: Put batch norm before each ReLU.
        bias: Whether the linear layers have a bias.
    """
    layers: list[nn.Module] = []
    for in_width, out_width in itertools.pairwise(widths):
        if layers:
            layers += [nn.BatchNorm1d(in_width), nn.ReLU()] if batch_norm else [nn.ReLU()]
        layers.append(nn.Linear(in_width, out_width, bias))
    return nn.Sequential(*layers)


def to_channels_last(tensor: Tensor) -> Tensor:
    """Return (B, C, *shape) values with the channels innermost in memory, also for C = 1, which `contiguous` skips."""
    cells = tensor.movedim(1, -1)
    return cells.contiguous().view(-1).view(cells.shape).movedim(-1, 1)


def convert_kernels_to_channels_last(model: nn.Module) -> nn.Module:
    """Lay out a model's convolution kernels as `to_channels_last` does, in place."""
    for weight in model.parameters():
        if weight.ndim > 3:
            weight.data = to_channels_last(weight.data)
    return model


@functools.lru_cache(maxsize=256)
def _make_cached_tensor(values: tuple, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=torch.float32, device=device)


def get_constant_tensor(values: tuple, device: torch.device) -> Tensor:
    """Return `values` as a float tensor that is copied to `device` only once, as each copy synchronizes a GPU."""
    if torch.compiler.is_compiling():
        return torch.tensor(values, dtype=torch.float32, device=device)
    return _make_cached_tensor(values, device)


def flatten_cells(feature_map: Tensor) -> Tensor:
    """Flatten a (B, C, *shape) map to (B, cells, C), row by row. This is free for a channels-last map."""
    return feature_map.movedim(1, -1).flatten(1, -2)


def compute_cell_centres(shape: Sequence[int], device: torch.device) -> Tensor:
    """Return the (cells, D) centres of a map of `shape`, from 0 to 1 in array order, on `device`."""
    return torch.cartesian_prod(*((torch.arange(size, device=device) + 0.5) / size for size in shape))


def sample_features(feature_map: Tensor, points: Tensor) -> Tensor:
    """Interpolate a map linearly.

    Args:
        feature_map: (B, C, *shape) features.
        points: (B, ..., D) from 0 to 1, in array order.

    Returns:
        (B, ..., C) features.
    """
    # This is deformable attention with one head, one level and one point for each query.
    locations = points.flip(-1).flatten(1, -2)[:, :, None, None, None]
    value = flatten_cells(feature_map)[:, :, None]
    sampled = ms_deform_attn(value, [feature_map.shape[2:]], locations, torch.ones_like(locations[..., 0]))
    return sampled.view(*points.shape[:-1], feature_map.shape[1])
