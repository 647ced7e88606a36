"""A subclass of MMEngine's runner with safe checkpoints, exact resuming and distributed training on CPUs."""

import logging
import multiprocessing
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar, Self, override

import torch
from mmengine import Config
from mmengine.device import get_device
from mmengine.dist import is_distributed, master_only
from mmengine.logging import MMLogger
from mmengine.model import MMDistributedDataParallel, is_model_wrapper
from mmengine.runner import BaseLoop, Runner
from torch import nn
from torch.utils.data import DataLoader

from graphdet.checkpoints import (
    find_latest_checkpoint,
    get_detector_weights,
    load_state_dict_strict,
    read_checkpoint,
    read_checkpoint_header,
)
from graphdet.engine import hooks
from graphdet.engine.classes import adopt_available_classes, adopt_dataset_classes, adopt_stored_classes
from graphdet.engine.config import complete_loader_cfg, with_pretraining, with_strategy
from graphdet.engine.config_checks import check_config
from graphdet.engine.console import add_console_filter
from graphdet.engine.optimization import match_state_layout
from graphdet.engine.stored_model import select_loadable_model
from graphdet.engine.transfer import transfer_weights
from graphdet.engine.work_dir import check_work_dir, lock_work_dir, remove_temporary_files
from graphdet.errors import InputError, format_option
from graphdet.io import atomic_path
from graphdet.models.layers import convert_kernels_to_channels_last
from graphdet.models.pretraining import MoCoV3, Pretraining
from graphdet.registry import RUNNERS
from graphdet.utils.devices import choose_device
from graphdet.utils.distributed import get_launcher_rank, join_cpu_group
from graphdet.utils.mmengine_patches import cache_config_formatting, set_device_type

# PyTorch's warning about a single-channel kernel, whose layouts differ only in the stride of an axis of length 1.
_SINGLE_CHANNEL_STRIDE_WARNING = r"Grad strides do not match.*\ngrad.sizes\(\) = \[\d+, 1, "
_DEFAULT_VISUALIZER = dict(type="graphdet.GraphVisualizer", vis_backends=[dict(type="LocalVisBackend")])
# Every run has these hooks, whatever its config lists, since checkpoints would be wrong or unreadable without them.
_ESSENTIAL_HOOKS = (
    hooks.EpochSeedHook,
    hooks.SettingsHook,
    hooks.SameDataHook,
    hooks.SaveConfigHook,
    hooks.LogHistoryHook,
    hooks.PortableCheckpointHook,
)

cache_config_formatting()


def select_training_device(launcher: str) -> torch.device:
    """Select this rank's GPU if it works, or else the CPU, for both PyTorch and MMEngine. Return that device."""
    if launcher != "none" and torch.cuda.is_available():
        torch.cuda.set_device(get_launcher_rank(launcher, local=True) % torch.cuda.device_count())
    device = choose_device()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    set_device_type(device.type)
    return device


def _check_and_complete_model(cfg: Config, splits: Sequence[str]) -> None:
    """Run `check_config`, and adapt `cfg.model` to the checkpoint that is loaded whole, or else to the data."""
    checkpoint = None
    if cfg.get("resume"):
        checkpoint = cfg.get("load_from") or find_latest_checkpoint(cfg.work_dir)
    elif splits and "train" not in splits:
        checkpoint = cfg.get("load_from")

    if checkpoint is not None:
        adopt_stored_classes(cfg, checkpoint)
    detector, datasets = check_config(cfg, splits)
    if checkpoint is not None:
        cfg.model = select_loadable_model(cfg.model, detector, checkpoint)
    elif "train" in datasets:
        adopt_dataset_classes(cfg, datasets["train"])
    elif not splits:
        adopt_available_classes(cfg)


@RUNNERS.register_module()
class GraphRunner(Runner):
    """A runner whose checkpoints are written atomically and open without running code, and that resumes exactly."""

    _resume: bool
    _load_from: str | None
    _timestamp: str
    _run_counts_by_timestamp: ClassVar[Counter[str]] = Counter()
    _work_dir_lock: ExitStack | None = None

    @classmethod
    def from_cfg(cls, cfg: Config, splits: Sequence[str] = ()) -> Self:
        """Check a config, and build its runner. Nothing is written unless the checks pass.

        Args:
            cfg: A config from `load_config`, with a `work_dir`.
            splits: Those of "train", "val" and "test" whose data is checked too.
        """
        cfg = with_strategy(cfg)
        _check_and_complete_model(cfg, splits)
        with ExitStack() as lock:
            # Before the runner opens its log, which another training may have given the same name.
            is_locking = "train" in splits and get_launcher_rank(cfg.get("launcher", "none")) == 0
            if is_locking:
                lock.callback(lock_work_dir(cfg.work_dir).release)
            runner = super().from_cfg(cfg)
            runner._work_dir_lock = lock.pop_all() if is_locking else None
        return runner

    @property
    def unwrapped(self) -> nn.Module:
        """The model without its distributed wrapper."""
        return self.model.module if is_model_wrapper(self.model) else self.model

    @property
    def detector(self) -> Any:
        """The detector, without a distributed wrapper or a pre-training method."""
        return hooks.unwrap_detector(self.model)

    @property
    def is_resuming(self) -> bool:
        """Whether the run continues a training from its checkpoint."""
        return self._resume

    @override
    def train(self) -> nn.Module:
        with self._work_dir_lock or ExitStack() as lock:
            if self._work_dir_lock is None and self.rank == 0:
                lock.callback(lock_work_dir(self.work_dir).release)
            self._work_dir_lock = None
            check_work_dir(self.work_dir, self._resume, self._load_from)
            if self.rank == 0:
                remove_temporary_files(self.work_dir)
            return super().train()

    @override
    def setup_env(self, env_cfg: dict) -> None:
        device = select_training_device("none" if is_distributed() else self.launcher)
        if self.distributed and not is_distributed() and device.type == "cpu":
            join_cpu_group(self.launcher)
        # Creating a progress bar fixes Python's default, and MMEngine would warn that it replaces the user's choice.
        if multiprocessing.get_start_method(allow_none=True) == "forkserver":
            multiprocessing.set_start_method(None, force=True)
        super().setup_env(env_cfg)
        # MMEngine finds a run's logger and visualizer by its name, which includes the time in seconds.
        self._run_counts_by_timestamp[self._timestamp] += 1
        if (run_count := self._run_counts_by_timestamp[self._timestamp]) > 1:
            self._timestamp += f"_{run_count}"

    @override
    def build_logger(self, *arguments: Any, **options: Any) -> MMLogger:
        logger = super().build_logger(*arguments, **options)
        is_debugging = any(handler.level <= logging.DEBUG for handler in logger.handlers)
        if not (self.cfg.get("verbose") or is_debugging):
            add_console_filter(logger)
            logger.info(f"The environment and the full config are logged in {logger.log_file}")
        return logger

    @override
    def dump_config(self) -> None:
        """Do nothing. `SaveConfigHook` saves the config, so that a test or a refused training does not replace it."""

    @override
    def register_hooks(self, *arguments: Any, **options: Any) -> None:
        super().register_hooks(*arguments, **options)
        for hook_class in _ESSENTIAL_HOOKS:
            if not any(isinstance(hook, hook_class) for hook in self.hooks):
                self.register_hook(hook_class())

    @override
    def build_visualizer(self, visualizer: Any = None) -> Any:
        return super().build_visualizer(Config(_DEFAULT_VISUALIZER).to_dict() if visualizer is None else visualizer)

    @override
    def build_dataloader(self, dataloader: Any, *arguments: Any, **options: Any) -> DataLoader:
        if isinstance(dataloader, dict) and isinstance(dataloader["dataset"], dict):
            settings = self._get_expected_settings(is_for_training=dataloader is self._train_dataloader)
            dataloader = complete_loader_cfg(self.cfg, dataloader, settings)
        return super().build_dataloader(dataloader, *arguments, **options)

    def _get_expected_settings(self, is_for_training: bool) -> dict[str, Any]:
        """Return the settings that the detector will have once the run begins. Loaders are built before that."""
        settings: dict[str, Any] = {}
        if isinstance(self._train_loop, BaseLoop):
            settings = hooks.get_training_summary(self).derive_settings()
        elif self._load_from is not None and not is_for_training:
            settings = read_checkpoint_header(self._load_from).test_cfg
        return settings | self.detector.fixed_settings

    @override
    def build_model(self, model: nn.Module | dict) -> nn.Module:
        model = with_pretraining(super().build_model(model), self.cfg)
        return (
            convert_kernels_to_channels_last(model) if get_device() == "cuda" else model
        )  # cuDNN would convert at every step

    @override
    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        if self.distributed:
            warnings.filterwarnings("ignore", _SINGLE_CHANNEL_STRIDE_WARNING)
        if self.distributed and get_device() == "cpu" and model_wrapper_cfg is None:  # MMEngine would pass a GPU index
            find_unused = self.cfg.get("find_unused_parameters", False)
            return MMDistributedDataParallel(
                module=model, forward_sync_buffers=False, find_unused_parameters=find_unused
            )
        return super().wrap_model(model_wrapper_cfg, model)

    def _maybe_compile(self, target: str) -> None:
        """Compile only the network, and only for training: its shapes are static, unlike those of the losses."""
        options = self.cfg.get("compile")
        if not options or target != "train_step":
            return
        if options is True:
            options = {"dynamic": False, "mode": "reduce-overhead" if get_device() == "cuda" else None}
        detector = self.detector
        eager = detector._forward
        compiled = torch.compile(eager, **options)
        detector._forward = lambda inputs: (compiled if detector.training else eager)(inputs)

    def _init_model_weights(self) -> None:
        """Start from random or pretrained weights and then from `load_from`, unless there is a run to resume."""
        if self._resume and self._load_from is None:
            self._load_from = find_latest_checkpoint(self.work_dir)
        self._resume = self._resume and self._load_from is not None
        if self._resume:
            return  # avoids a download of weights that would be replaced
        super()._init_model_weights()
        if self._load_from is not None:
            self.logger.info(transfer_weights(self.detector, self._load_from))
            if isinstance(self.unwrapped, MoCoV3):
                self.unwrapped.copy_detector_to_online()
            self._has_loaded = True

    @override
    def resume(self, filename: str, *arguments: Any, **options: Any) -> None:
        self._resume = True
        super().resume(filename, *arguments, **options)
        if hasattr(self.train_dataloader.sampler, "seed"):
            self.train_dataloader.sampler.seed = self.seed  # it was built before the checkpoint's seed was known
        wrapper: Any = self.optim_wrapper
        for single_wrapper in wrapper.values() if hasattr(wrapper, "values") else [wrapper]:
            match_state_layout(single_wrapper.optimizer)

    @override
    def load_checkpoint(self, filename: str, *arguments: Any, **options: Any) -> dict[str, Any]:
        checkpoint = read_checkpoint(filename)
        if self._resume and "optimizer" not in checkpoint:
            raise InputError(
                f"{filename} has no optimizer state to resume from; fine-tune with {format_option('load_from')}."
            )
        if not self._resume:  # keep only the detector's weights, under the names that hooks expect in this model
            prefix = "detector." if isinstance(self.unwrapped, Pretraining) else ""
            checkpoint["state_dict"] = {
                prefix + name: weight for name, weight in get_detector_weights(checkpoint).items()
            }
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        if self._resume:
            load_state_dict_strict(self.unwrapped, checkpoint["state_dict"], filename)
        else:
            load_state_dict_strict(self.detector, get_detector_weights(checkpoint), filename)
        self._has_loaded = True
        self.logger.info(f"Loaded {filename}")
        return checkpoint

    @override
    @master_only
    def save_checkpoint(self, out_dir: str, filename: str, *arguments: Any, **options: Any) -> None:
        with atomic_path(Path(out_dir, filename)) as temporary_path:
            super().save_checkpoint(str(temporary_path.parent), temporary_path.name, *arguments, **options)
