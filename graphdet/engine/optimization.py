"""Mixed precision, parameter groups, optimizer state and the learning-rate schedule."""

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, override

import torch
from mmengine.device import get_device
from mmengine.optim import DefaultOptimWrapperConstructor, OptimWrapper, _ParamScheduler
from torch import nn

from graphdet.errors import InputError
from graphdet.ops.precision import has_fast_bfloat16
from graphdet.registry import OPTIM_WRAPPER_CONSTRUCTORS, OPTIM_WRAPPERS, PARAM_SCHEDULERS


def match_state_layout(optimizer: torch.optim.Optimizer) -> None:
    """Give each loaded optimizer moment the memory layout of its weight.

    Kernels are channels-last on a GPU and not on a CPU, and PyTorch loads a moment with the strides that it was saved
    with. A fused optimizer iterates over both in memory order, and would pair the wrong elements.
    """
    for weight, state in optimizer.state.items():
        for name, moment in state.items():
            if torch.is_tensor(moment) and moment.shape == weight.shape and moment.stride() != weight.stride():
                state[name] = torch.empty_like(weight, dtype=moment.dtype).copy_(moment)


@OPTIM_WRAPPERS.register_module()
class AutocastOptimWrapper(OptimWrapper):
    """Runs the forward pass in bfloat16, on a CPU too. That type needs no loss scaling.

    Args:
        enabled: True, False, or "auto" for devices on which bfloat16 is faster.
        **options: The arguments of MMEngine's `OptimWrapper`.

    Attributes:
        scalars: The last gradient norm, for the log. It stays on the device until `RuntimeInfoHook` reads it.
    """

    def __init__(self, enabled: bool | str = "auto", **options: Any) -> None:
        super().__init__(**options)
        self.device_type = get_device()
        self.enabled = has_fast_bfloat16(self.device_type) if enabled == "auto" else bool(enabled)
        self.scalars: dict[str, torch.Tensor] = {}

    def _clip_grad(self) -> None:
        weights = [weight for group in self.optimizer.param_groups for weight in group["params"]]
        if (norm := self.clip_func(weights, **self.clip_grad_kwargs)) is not None:
            self.scalars[self.grad_name] = norm

    @override
    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        with super().optim_context(model), torch.autocast(self.device_type, torch.bfloat16, self.enabled):
            yield


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class MergedGroupsConstructor(DefaultOptimWrapperConstructor):
    """MMEngine's `paramwise_cfg`, with one group for each distinct setting instead of one for each tensor."""

    @override
    def add_params(self, params: list[dict], module: nn.Module, prefix: str = "", **options: Any) -> None:
        super().add_params(params, module, prefix, **options)
        if prefix:  # MMEngine calls this again for each submodule
            return
        merged = []
        for settings, groups in itertools.groupby(sorted(params, key=_get_group_settings), _get_group_settings):
            merged.append(dict(settings, params=[weight for group in groups for weight in group["params"]]))
        params[:] = merged


def _get_group_settings(group: dict) -> list[tuple[str, Any]]:
    return sorted((key, value) for key, value in group.items() if key != "params")


@PARAM_SCHEDULERS.register_module()
class WarmupDecayLR(_ParamScheduler):
    """Raises the learning rate linearly, and then lowers it to zero at the last step.

    It follows `max_epochs`, also when a training is resumed with more of them.

    Args:
        optimizer: The optimizer, which the runner passes.
        end: The number of steps, which the runner passes too.
        warmup: The fraction of all steps over which the learning rate rises.
        power: The exponent of the polynomial decay.
        cosine: Whether to use cosine decay instead.
        by_epoch: Must be written as `by_epoch=False` in the config, so that the runner counts `end` in steps.
    """

    def __init__(
        self,
        optimizer: Any,
        end: int,
        warmup: float = 0.03,
        power: float = 1.0,
        cosine: bool = False,
        by_epoch: bool = False,
    ) -> None:
        if not 0 <= warmup < 1:
            raise InputError(f"warmup of WarmupDecayLR must be a fraction of the training, >= 0 and < 1; got {warmup}.")
        self.warmup = warmup
        self.power = power
        self.cosine = cosine
        super().__init__(optimizer, "lr", end=end, by_epoch=by_epoch)

    def _get_value(self) -> list[float]:
        warmup_factor = (self.last_step + 1) / max(self.warmup * self.end, 1)
        decay_steps = self.end * (1 - self.warmup)
        remaining = min(max((self.end - self.last_step) / decay_steps, 0), 1)
        decay_factor = (1 - math.cos(math.pi * remaining)) / 2 if self.cosine else remaining**self.power
        return [base * min(warmup_factor, decay_factor) for base in self.base_values]

    @override
    def load_state_dict(self, state_dict: dict) -> None:
        super().load_state_dict({**state_dict, "end": self.end, "last_step": state_dict["_global_step"]})
        for group, learning_rate in zip(self.optimizer.param_groups, self._get_value()):
            group["lr"] = learning_rate
