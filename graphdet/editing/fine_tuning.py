"""The subprocess of `learn`: `python -m graphdet.editing.fine_tuning MODEL ROOT OUTPUT DEADLINE`."""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any, override

from mmengine import Config
from mmengine.hooks import Hook

from graphdet.checkpoints import get_stored_description, load_detector, publish, read_checkpoint
from graphdet.engine import GraphRunner, load_config
from graphdet.engine.config import drop_validation
from graphdet.errors import InputError
from graphdet.io.cases import read_case
from graphdet.layouts import find_cases
from graphdet.models.detectors import DenseDetector
from graphdet.structures.classes import Classes, list_labels
from graphdet.utils.memory import keep_freed_memory

_BASE_CONFIGS = {2: "tracer_unet_1xb8-10e_2d", 3: "tracer_unet_1xb2-10e_3d"}  # supply the data pipeline and optimizer
_MAX_STEPS = 20_000  # more would only overfit a few examples
_WARMUP_STEPS = 10


class DeadlineHook(Hook):
    """Decays the learning rate to 0 at a deadline, and then stops training. Each epoch must be a single step.

    Args:
        deadline: A Unix time, in seconds.
    """

    def __init__(self, deadline: float) -> None:
        self.deadline = deadline

    @override
    def before_train(self, runner: Any) -> None:
        self._duration = max(self.deadline - time.time(), 1e-3)
        self._base_rates = [group["lr"] for group in runner.optim_wrapper.optimizer.param_groups]

    @override
    def before_train_epoch(self, runner: Any) -> None:
        self._step_start_time = time.time()
        remaining_fraction = min((self.deadline - self._step_start_time) / self._duration, 1 - runner.iter / _MAX_STEPS)
        warmup_factor = min((runner.iter + 1) / _WARMUP_STEPS, 1)
        for group, base_rate in zip(runner.optim_wrapper.optimizer.param_groups, self._base_rates):
            group["lr"] = base_rate * warmup_factor * max(remaining_fraction, 0)

    @override
    def after_train_epoch(self, runner: Any) -> None:
        step_duration = time.time() - self._step_start_time
        runner.train_loop.stop_training = time.time() + step_duration > self.deadline


def fine_tune(model: str, root: str, output_path: str, deadline: float) -> None:
    """Train `model` on the dataset in `root` until the Unix time `deadline`, and publish it as `output_path`."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as work_dir:
        cfg = _build_config(model, root)
        cfg.merge_from_dict({"data_root": root, "work_dir": work_dir, "load_from": model})
        runner = GraphRunner.from_cfg(cfg, ["train"])
        runner.register_hook(DeadlineHook(deadline))
        runner.train()
        runner.save_checkpoint(work_dir, "last.pth", save_optimizer=False, save_param_scheduler=False)
        publish(Path(work_dir, "last.pth"), output_path)
        print(f"Trained for {runner.iter} steps.")


def _build_config(model: str, root: str) -> Config:
    """Return a shipped config with the network of `model`. Its decoding settings are derived from the data."""
    detector = load_detector(model)
    if not isinstance(detector, DenseDetector):
        raise InputError(f"{model} is not a tracer or skeletonizer; fine-tune it with `graphdet train --load-from`.")
    cfg = load_config(_BASE_CONFIGS[detector.spatial_dims])
    network = get_stored_description(read_checkpoint(model), model)["model"]
    cfg.model = {name: value for name, value in network.items() if name != "test_cfg"}
    cfg.model.test_cfg = {name: getattr(detector.test_cfg, name) for name in ("preprocessing", "channel")}
    # With None, the runner derives the classes from the dataset.
    cfg.model.classes = _extend_classes(detector.classes, root) if detector.classes else None
    cfg.train_cfg.max_epochs = _MAX_STEPS
    cfg.train_dataloader.sampler.num_samples = cfg.train_dataloader.batch_size
    drop_validation(cfg)
    cfg.merge_from_dict(dict.fromkeys(["param_scheduler", "custom_hooks", "default_hooks.checkpoint"]))
    del cfg.default_hooks["visualization"]
    return cfg


def _extend_classes(classes: Classes, root: str) -> list:
    """Return a model's `classes`, followed by the further labels of that type in the training split of `root`."""
    labels = {label for case in find_cases(Path(root), "train") for label in list_labels(read_case(case)[1])}
    return [*classes, *sorted(label for label in labels - set(classes) if isinstance(label, type(classes[0])))]


if __name__ == "__main__":
    keep_freed_memory()
    try:
        fine_tune(sys.argv[1], sys.argv[2], sys.argv[3], float(sys.argv[4]))
    except InputError as error:
        sys.exit(str(error))
