"""Hooks that make a resumed training identical to an uninterrupted one."""

from typing import Any, override

import numpy as np
import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner, set_random_seed

from graphdet.datasets.fingerprints import compute_case_fingerprints, list_cases
from graphdet.errors import InputError, format_option
from graphdet.registry import HOOKS, ConfigType

# Options of a dataset that change what is read from the same files.
_READING_OPTIONS = ("max_slices", "max_side", "mask_options")


@HOOKS.register_module()
class EpochSeedHook(Hook):
    """Seeds each epoch of each rank separately, so that checkpoints need not store a random state."""

    priority = "HIGHEST"

    @override
    def before_train_epoch(self, runner: Runner) -> None:
        seeds = np.random.SeedSequence([runner.seed, runner.epoch, runner.rank])
        set_random_seed(int(seeds.generate_state(1)[0]))
        runner.train_dataloader.generator = torch.Generator()  # starting workers must not advance the global one


@HOOKS.register_module()
class SameDataHook(Hook):
    """Stores a fingerprint of the training data in each checkpoint, and refuses to resume with other data.

    The fingerprint covers the files' contents, so the dataset may be moved or copied.
    """

    def __init__(self) -> None:
        self._fingerprints: dict[str, str] | None = None

    def _get_fingerprints(self, runner: Runner) -> dict[str, str]:
        if self._fingerprints is None:
            dataset_cfg = runner.cfg.get("train_dataloader", {}).get("dataset", {})
            self._fingerprints = compute_case_fingerprints(
                list_cases(runner.train_dataloader.dataset)
            ) | _format_reading_options(dataset_cfg)
        return self._fingerprints

    @override
    def before_train(self, runner: Runner) -> None:
        if runner.rank == 0:
            self._get_fingerprints(runner)  # now, as the files may be changed while the training runs

    @override
    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        checkpoint["meta"]["training_data"] = self._get_fingerprints(runner)

    @override
    def after_load_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        stored = checkpoint["meta"].get("training_data")
        if not runner.is_resuming or stored is None:
            return
        stored = _format_reading_options({}) | stored  # an option that the checkpoint does not record was unset
        current = self._get_fingerprints(runner)
        if differing := [name for name in stored | current if stored.get(name) != current.get(name)]:
            name = differing[0]
            change = "is new" if name not in stored else "is missing" if name not in current else "has changed"
            raise InputError(
                f"the training to resume had other data: {name} {change}. "
                f"Give its {format_option('data_root')} and options, or fine-tune from it with "
                f"{format_option('load_from')} and another {format_option('work_dir')}."
            )


def _format_reading_options(dataset_cfg: ConfigType) -> dict[str, str]:
    return {f"the option {name}": str(dataset_cfg.get(name)) for name in _READING_OPTIONS}
