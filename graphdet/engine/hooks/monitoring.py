"""Hooks that monitor a training."""

from collections.abc import Collection
from typing import Any, override

import torch
from mmengine import hooks
from mmengine.hooks import Hook
from mmengine.runner import Runner
from tqdm import tqdm

from graphdet.errors import InputError
from graphdet.registry import HOOKS
from graphdet.utils.mmengine_patches import limit_log_history

_DEFAULT_LOG_INTERVAL = 50  # steps


@HOOKS.register_module()
class RuntimeInfoHook(hooks.RuntimeInfoHook):
    """MMEngine's hook, but losses stay on the device until they are logged, since each read synchronizes the GPU."""

    @override
    def before_train(self, runner: Runner) -> None:
        super().before_train(runner)
        self.pending_scalars: list[dict[str, torch.Tensor]] = []
        intervals = [hook.interval for hook in runner.hooks if isinstance(hook, hooks.LoggerHook)]
        self.log_intervals = intervals or [_DEFAULT_LOG_INTERVAL]

    @override
    def after_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        scalars = {**(outputs or {}), **getattr(runner.optim_wrapper, "scalars", {})}
        self.pending_scalars.append({name: torch.as_tensor(value).detach().float() for name, value in scalars.items()})
        is_logged = any(self.every_n_inner_iters(batch_idx, interval) for interval in self.log_intervals)
        if is_logged or self.end_of_epoch(runner.train_dataloader, batch_idx):
            self._flush_scalars(runner)

    def _flush_scalars(self, runner: Runner) -> None:
        for name in self.pending_scalars[-1]:
            values = torch.stack([step[name] for step in self.pending_scalars if name in step])
            for value in values.tolist():
                runner.message_hub.update_scalar(f"train/{name}", value)
        self.pending_scalars.clear()


@HOOKS.register_module()
class LogHistoryHook(Hook):
    """Truncates the logged scalars' histories, which otherwise slow down every step of a long training.

    Args:
        length: The number of values of each scalar that stay in memory. The log files keep all that were printed.
    """

    def __init__(self, length: int = 1000) -> None:
        self.length = length

    @override
    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        if self.every_n_train_iters(runner, self.length):
            limit_log_history(runner.message_hub, self.length)


@HOOKS.register_module()
class FiniteLossHook(Hook):
    """Stops a diverged training before it can write a checkpoint.

    Args:
        interval: The maximum number of steps between two checks, each of which synchronizes the GPU.
    """

    priority = "HIGH"

    def __init__(self, interval: int = 50) -> None:
        self.interval = interval
        self.losses: list[torch.Tensor] = []

    @override
    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        self.losses.append(outputs["loss"].detach())
        if self.every_n_train_iters(runner, self.interval):
            self._check_finite(runner, "loss", self.losses)
            self.losses.clear()

    @override
    def after_train_epoch(self, runner: Runner) -> None:
        self._check_finite(runner, "loss", self.losses)
        self._check_finite(runner, "model", runner.model.state_dict().values())

    @override
    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        self.after_train_epoch(runner)

    def _check_finite(self, runner: Runner, name: str, tensors: Collection[torch.Tensor]) -> None:
        if tensors and not torch.stack([tensor.isfinite().all() for tensor in tensors]).all():
            raise InputError(
                f"the {name} is no longer finite by step {runner.iter + 1}; earlier checkpoints in {runner.work_dir} "
                "are untouched. Lower optim_wrapper.optimizer.lr."
            )


@HOOKS.register_module()
class ProgressHook(Hook):
    """Shows one progress bar for the whole training, for runs that keep the log quiet."""

    @override
    def before_train(self, runner: Runner) -> None:
        is_hidden = runner.rank > 0
        self.bar = tqdm(total=runner.max_iters, initial=runner.iter, unit="step", mininterval=1, disable=is_hidden)

    @override
    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        has_drawn = self.bar.update()
        if has_drawn:
            self.bar.set_postfix(loss=f"{outputs['loss'].item():.2f}", refresh=False)

    @override
    def after_train(self, runner: Runner) -> None:
        self.bar.close()
