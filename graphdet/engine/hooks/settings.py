"""Deriving and loading a detector's `test_cfg` in a run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, override

from mmengine.hooks import EMAHook, Hook
from mmengine.model import is_model_wrapper
from torch import nn

from graphdet.datasets.summary import DataSummary
from graphdet.graph.attributes import MAX_CLASS_COUNT
from graphdet.models.pretraining import Pretraining
from graphdet.registry import HOOKS


def unwrap_detector(model: nn.Module) -> Any:
    """Return the detector without its distributed wrapper and pre-training method."""
    inner = model.module if is_model_wrapper(model) else model
    return inner.detector if isinstance(inner, Pretraining) else inner


def get_training_summary(runner: Any) -> DataSummary:
    """Return the summary of the training dataset, from which settings are derived, or an empty one."""
    return getattr(runner.train_dataloader.dataset, "summary", DataSummary())


@contextmanager
def use_averaged_weights(runner: Any) -> Iterator[None]:
    """Swap in the moving average of the weights inside the block, if the run has an `EMAHook`."""
    ema_hooks = [hook for hook in runner.hooks if isinstance(hook, EMAHook)]
    for hook in ema_hooks:
        hook.before_val_epoch(runner)
    try:
        yield
    finally:
        for hook in ema_hooks:
            hook.after_val_epoch(runner)


@HOOKS.register_module()
class SettingsHook(Hook):
    """Derives the detector's settings from the training data, once, or adopts those of a loaded checkpoint.

    `GraphRunner` always has this hook. Fine-tuning loads only a checkpoint's weights, and so derives its own settings.
    """

    priority = "VERY_HIGH"

    @override
    def after_load_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        if description := checkpoint["meta"].get("graphdet"):
            unwrap_detector(runner.model).adopt_settings(description["test_cfg"])

    @override
    def before_train(self, runner: Any) -> None:
        detector = unwrap_detector(runner.model)
        if runner.iter == 0:  # a resumed training has its settings from the checkpoint
            derived = get_training_summary(runner).derive_settings()
            detector.adopt_settings({name: derived[name] for name in derived.keys() & detector.test_cfg.names()})
        runner.logger.info(f"Decoding with {detector.test_cfg}")
        label_count = len(get_training_summary(runner).labels)
        if detector.classes:
            runner.logger.info(f"Learning the edge classes {', '.join(map(str, detector.classes))}")
        elif label_count > MAX_CLASS_COUNT:
            runner.logger.info(
                f"The edges have {label_count} distinct labels, more than {MAX_CLASS_COUNT}, so these are taken for "
                "instance IDs and are not learned."
            )
