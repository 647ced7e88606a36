"""ResNet and SE-ResNet in 2D and 3D, with timm's parameter names."""

from collections.abc import Sequence
from typing import Any, Self, override

from mmengine.model import BaseModule
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from graphdet.errors import InputError, suggest_close_match
from graphdet.models.layers import make_batch_norm, make_conv
from graphdet.models.weights import read_weights
from graphdet.registry import MODELS

_BLOCKS_BY_DEPTH = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3)}  # in each stage
_BOTTLENECK_DEPTHS = (50, 101)
_EXPANSION = 4  # of a bottleneck's output over its width


class SqueezeExcitation(nn.Module):
    """Scales each channel by a gate that it computes from the means of all channels (Hu et al., 2018)."""

    def __init__(self, channels: int, reduction: int) -> None:
        super().__init__()
        self.fc1 = nn.Linear(channels, max(channels // reduction, 1))
        self.fc2 = nn.Linear(self.fc1.out_features, channels)

    def forward(self, features: Tensor) -> Tensor:
        """Gate a (B, C, *shape) map."""
        spatial_axes = tuple(range(2, features.ndim))
        gate = self.fc2(self.fc1(features.mean(spatial_axes)).relu()).sigmoid()
        return features * gate.view(*gate.shape, *[1] * len(spatial_axes))


class ResidualBlock(nn.Module):
    """A basic block of two convolutions, or a bottleneck of three that widens its output.

    Args:
        spatial_dims: 2 or 3.
        in_channels: The number of input channels.
        width: The number of channels of its first convolution.
        stride: The stride of the whole block.
        bottleneck: Whether it is a bottleneck block.
        stride_first: Put a bottleneck's stride on its first, 1-wide convolution.
        se_reduction: Adds squeeze-and-excitation, whose hidden layer is narrower by this factor.
    """

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int,
        width: int,
        stride: int,
        bottleneck: bool,
        stride_first: bool,
        se_reduction: int | None,
    ) -> None:
        super().__init__()
        widths = (width, width, _EXPANSION * width) if bottleneck else (width, width)
        kernels = (1, 3, 1) if bottleneck else (3, 3)
        strided_number = 2 if bottleneck and not stride_first else 1
        self.convolutions = len(kernels)
        self.out_channels = widths[-1]

        channels = in_channels
        for number, (out_channels, kernel) in enumerate(zip(widths, kernels), 1):
            conv_stride = stride if number == strided_number else 1
            self.add_module(
                f"conv{number}", make_conv(spatial_dims, channels, out_channels, kernel, stride=conv_stride, bias=False)
            )
            self.add_module(f"bn{number}", make_batch_norm(spatial_dims, out_channels))
            channels = out_channels
        self.se = None if se_reduction is None else SqueezeExcitation(channels, se_reduction)
        self.downsample: Any = None
        if stride != 1 or in_channels != channels:
            shortcut = make_conv(spatial_dims, in_channels, channels, stride=stride, bias=False)
            self.downsample = nn.Sequential(shortcut, make_batch_norm(spatial_dims, channels))

    def forward(self, features: Tensor) -> Tensor:
        """Transform a (B, C, *shape) map."""
        shortcut = features
        if self.downsample is not None:
            conv, norm = self.downsample
            shortcut = conv.forward_with_norm(norm, features)
        for number in range(1, self.convolutions):
            conv, norm = self._get_layers(number)
            features = conv.forward_with_norm_and_relu(norm, features)
        conv, norm = self._get_layers(self.convolutions)
        if self.se is None:
            return conv.forward_with_norm_and_relu(norm, features, shortcut)
        return self.se(conv.forward_with_norm(norm, features)).add_(shortcut).relu_()

    def _get_layers(self, number: int) -> tuple[Any, Any]:
        return getattr(self, f"conv{number}"), getattr(self, f"bn{number}")


@MODELS.register_module()
class ResNet(BaseModule):
    """A residual network (He et al., 2016): a stem, and then stages that each halve the map but the first.

    Args:
        spatial_dims: 2 or 3.
        in_channels: The number of input channels.
        depth: 18, 34, 50 or 101.
        blocks: The number of blocks in each stage, which overrides `depth`.
        widths: The width of each stage.
        out_indices: The stages whose maps it returns, by default all; -1 is the stem, before its pooling.
        stem_kernel: The kernel size of the first convolution.
        stem_pool: "padded" (ImageNet models), "ceil" (unpadded, rounding up) or None, which halves every stride.
        stride_first: Put a bottleneck's stride on its first, 1-wide convolution.
        se_reduction: Adds squeeze-and-excitation to each block, with a hidden layer narrower by this factor.
        frozen_stages: -1 trains all; 0 freezes the stem; n also the first n stages.
        frozen_norm: Batch norm keeps its statistics and parameters.
        pretrained: A Hugging Face model such as "timm/resnet50.a1_in1k", or a file.

    Attributes:
        out_channels: The widths of the maps that it returns.
    """

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int,
        depth: int = 18,
        blocks: Sequence[int] | None = None,
        widths: Sequence[int] = (64, 128, 256, 512),
        out_indices: Sequence[int] | None = None,
        stem_kernel: int = 7,
        stem_pool: str | None = "padded",
        stride_first: bool = False,
        se_reduction: int | None = None,
        frozen_stages: int = -1,
        frozen_norm: bool = False,
        pretrained: str | None = None,
    ) -> None:
        super().__init__()
        if depth not in _BLOCKS_BY_DEPTH:
            hint = suggest_close_match(str(depth), map(str, _BLOCKS_BY_DEPTH))
            raise InputError(f"ResNet has no depth={depth}. {hint}")
        self.pretrained = pretrained
        self.conv1 = make_conv(spatial_dims, in_channels, widths[0], stem_kernel, stride=2, bias=False)
        self.bn1 = make_batch_norm(spatial_dims, widths[0])
        self.maxpool = _make_stem_pooling(spatial_dims, stem_pool)

        bottleneck = depth in _BOTTLENECK_DEPTHS
        self.stages: list[nn.Module] = []
        channels = widths[0]
        map_channels = [channels]  # of the stem, and then of each stage
        for index, (count, width) in enumerate(zip(blocks or _BLOCKS_BY_DEPTH[depth], widths)):
            stage = nn.Sequential()
            for position in range(count):
                stride = 2 if index > 0 and position == 0 else 1
                block = ResidualBlock(spatial_dims, channels, width, stride, bottleneck, stride_first, se_reduction)
                stage.append(block)
                channels = block.out_channels
            self.add_module(f"layer{index + 1}", stage)
            self.stages.append(stage)
            map_channels.append(channels)
        self.out_indices = tuple(range(len(self.stages)) if out_indices is None else out_indices)
        self.out_channels = [map_channels[index + 1] for index in self.out_indices]

        for module in self.modules():
            if isinstance(module, nn.Conv2d | nn.Conv3d):
                nn.init.kaiming_normal_(module.weight)
        self._freeze(frozen_stages, frozen_norm)

    def _freeze(self, stages: int, norm: bool) -> None:
        self.frozen: list[nn.Module] = []
        if norm:
            self.frozen += [module for module in self.modules() if isinstance(module, _BatchNorm)]
        if stages >= 0:
            self.frozen += [self.conv1, self.bn1, *self.stages[:stages]]
        for module in self.frozen:
            module.requires_grad_(False).eval()

    @override
    def init_weights(self) -> None:
        if self.pretrained is None:
            return
        dropped_stages = range(len(self.stages) + 1, 5)
        unused = ("fc.", *(f"layer{number}." for number in dropped_stages))
        stored = read_weights(self.pretrained)
        weights = {name: weight for name, weight in stored.items() if not name.startswith(unused)}
        if "conv1.weight" in weights and self.conv1.in_channels == 1:
            weights["conv1.weight"] = weights["conv1.weight"].sum(1, keepdim=True)  # as if grey were fed three times
        expected = {name: weight for name, weight in self.state_dict().items() if weight.ndim}  # all but the counters
        for name, weight in expected.items():
            if name not in weights or weights[name].shape != weight.shape:
                cause = f"it has no '{name}' of shape {tuple(weight.shape)}"
                raise InputError(f"{self.pretrained} does not fit this ResNet ({cause}); check its depth.")
        if extra := self.load_state_dict(weights, strict=False).unexpected_keys:
            raise InputError(f"{self.pretrained} does not fit this ResNet (it also has '{extra[0]}'); check its depth.")

    @override
    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.frozen:
            module.eval()
        return self

    def forward(self, images: Tensor) -> list[Tensor]:
        """Turn (B, C, *size) images into the maps of `out_indices`, finest first."""
        maps = [self.conv1.forward_with_norm_and_relu(self.bn1, images)]
        features = self.maxpool(maps[0])
        for stage in self.stages:
            features = stage(features)
            maps.append(features)
        return [maps[index + 1] for index in self.out_indices]


@MODELS.register_module()
class SEResNet(ResNet):
    """The squeeze-and-excitation network of the 3D papers. It takes the arguments of `ResNet`."""

    def __init__(self, spatial_dims: int, in_channels: int, **options: Any) -> None:
        paper_options: dict = dict(depth=50, blocks=(4, 4, 16, 4), stem_pool="ceil", stride_first=True, se_reduction=16)
        super().__init__(spatial_dims, in_channels, **paper_options | options)


def _make_stem_pooling(spatial_dims: int, pooling_type: str | None) -> nn.Module:
    if pooling_type is None:
        return nn.Identity()
    if pooling_type not in ("padded", "ceil"):
        raise InputError(f"stem_pool must be 'padded', 'ceil' or None; got {pooling_type!r}.")
    pooling = {2: nn.MaxPool2d, 3: nn.MaxPool3d}[spatial_dims]
    return pooling(3, stride=2, padding=1) if pooling_type == "padded" else pooling(3, stride=2, ceil_mode=True)
