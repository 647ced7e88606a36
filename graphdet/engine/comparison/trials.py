"""One strategy on one target: a few `graphdet train` and `graphdet test` commands, each in a subprocess."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from graphdet.datasets.fingerprints import compute_case_fingerprints
from graphdet.engine.comparison.strategies import STRATEGIES, LabelBudget, ModelConfigs, Strategy
from graphdet.errors import InputError
from graphdet.io import write_json
from graphdet.layouts import find_cases
from graphdet.utils.cache import hash_values

_NO_VALIDATION = ("val_dataloader=None", "val_cfg=None", "val_evaluator=None")
_DATASET = "train_dataloader.dataset"
_STAGES = ("pretraining", "fine_tuning")  # the settings of a config that hold one stage's own options


@dataclass(frozen=True)
class Trial:
    """One pre-training, fine-tuning and scoring. Running it again continues where it stopped.

    Attributes:
        target: The dataset directory that is fine-tuned on and scored.
        configs: The model's configs.
        strategy_name: A key of `STRATEGIES`.
        budget: The limit on the target's labels. If it leaves none, fine-tuning is skipped.
        seed: The random seed of every training.
        pretrain_epochs: The number of pre-training epochs.
        epochs: The number of fine-tuning epochs.
        source: The dataset directory for pre-training, or None for generated data.
        options: `--cfg-options` for every command. Those under `pretraining` or `fine_tuning` apply to that stage only.
        alpha: The maximum strength of the gradient reversal in adaptation, or None for the config's.
    """

    target: Path
    configs: ModelConfigs
    strategy_name: str
    budget: LabelBudget
    seed: int
    pretrain_epochs: int
    epochs: int
    source: Path | None = None
    options: tuple[str, ...] = ()
    alpha: float | None = None

    @property
    def strategy(self) -> Strategy:
        """The strategy that `strategy_name` names."""
        return STRATEGIES[self.strategy_name]

    @property
    def label(self) -> str:
        """The name of its row in the table."""
        return self.strategy_name if self.alpha is None else f"{self.strategy_name}, alpha {self.alpha:g}"

    def run(self, work_dir: Path, split: str, threads: int) -> dict[str, float]:
        """Run the commands of the trial that have not finished yet, and return its scores.

        Args:
            work_dir: The directory that gets a subdirectory for each command.
            split: The target's split to score.
            threads: The thread count of each command.
        """
        commands = _CommandCache(work_dir, threads)
        name = f"{self.strategy_name}-seed{self.seed}"
        model: Path | str | None = self.configs.bundled
        if self.strategy.pretraining is not None:
            data = [self.source and _fingerprint_split(self.source, "train")]
            if self.strategy.pretraining != "source_only":
                data.append(_fingerprint_split(self.target, "train", self.budget.has_labels))
            # Not named by the strategy, so that strategies with the same pre-training share it.
            directory = f"pretraining/{self.strategy.pretraining}-seed{self.seed}"
            model = commands.train(directory, self._make_pretraining_arguments(), data)
        if self.budget.has_labels:
            model = commands.train(
                f"{self.target.name}/{name}",
                self._make_training_arguments(model),
                _fingerprint_split(self.target, "train"),
            )
        return commands.test(
            f"{self.target.name}/{split}-{name}",
            self._make_test_arguments(model, split),
            _fingerprint_split(self.target, split),
        )

    def _make_pretraining_arguments(self) -> list:
        assert self.strategy.pretraining is not None
        options = [f"train_cfg.max_epochs={self.pretrain_epochs}"]
        directories: list = ["--source-root", self.source] if self.source else []
        # Without the target in its command, one pre-training on the source serves every target and budget.
        if self.strategy.pretraining != "source_only":
            directories += ["--data-root", self.target]
        if self.strategy.pretraining == "adaptation":
            options += self._get_adaptation_options()
        config = getattr(self.configs, self.strategy.pretraining)
        return [config, *directories, *self._make_training_options(options, "pretraining")]

    def _get_adaptation_options(self) -> list[str]:
        options = [] if self.alpha is None else [f"pretraining.default_hooks.alpha.maximum={self.alpha}"]
        if not self.budget.has_labels:
            return [*options, f"{_DATASET}.labelled=False"]
        if self.strategy.is_unlabelled:
            options.append(f"pretraining.{_DATASET}.unlabelled_split=train")
        return [*options, *self._get_limit_options()]

    def _make_training_arguments(self, start: Path | str | None) -> list:
        stage = None
        if self.strategy.pretraining is not None:
            stage = "fine_tuning"
            command = [self.configs.source_only, "--fine-tune", start]
            options = [f"fine_tuning.train_cfg.max_epochs={self.epochs}"]
        else:
            command = [self.configs.detector]
            epochs = self.epochs + (self.pretrain_epochs if self.strategy.is_longer else 0)
            options = [f"train_cfg.max_epochs={epochs}", f"load_from={start if self.strategy.is_bundled else None}"]
        return [
            *command,
            "--data-root",
            self.target,
            *self._make_training_options([*options, *self._get_limit_options()], stage),
        ]

    def _get_limit_options(self) -> list[str]:
        return [f"{_DATASET}.{name}={limit}" for name, limit in self.budget.limits.items()]

    def _make_training_options(self, options: Sequence[str], stage: str | None) -> list[str]:
        return [
            "--cfg-options",
            f"randomness.seed={self.seed}",
            *_NO_VALIDATION,
            *options,
            *self._select_user_options(stage),
        ]

    def _select_user_options(self, stage: str | None) -> list[str]:
        """Return the user's options without those of other stages, which would also affect the controls."""
        other_prefixes = tuple(f"{other}{separator}" for other in _STAGES if other != stage for separator in ".=")
        return [option for option in self.options if not option.startswith(other_prefixes)]

    def _make_test_arguments(self, model: Path | str | None, split: str) -> list:
        options = [f"test_dataloader.dataset.split={split}", "test_evaluator.metric=[detection,centreline]"]
        options += self._select_user_options(stage=None)
        return [self.configs.detector, model, "--data-root", self.target, "--cfg-options", *options]


def _fingerprint_split(root: Path, split: str, labelled: bool = True) -> dict[str, str]:
    return compute_case_fingerprints(find_cases(root, split, labelled))


@dataclass(frozen=True)
class _CommandCache:
    """Runs each command once, in a directory named by a hash of its arguments and `data`."""

    work_dir: Path
    threads: int

    def train(self, name: str, arguments: list, data: object) -> Path:
        """Run or resume a training, and return its work directory."""
        directory = self._make_directory(name, arguments, data)
        with FileLock(directory / "trial.lock"):  # several trials may share a pre-training
            if not (finished := directory / "finished").exists():
                _run_graphdet(
                    ["train", *arguments, "--work-dir", directory, "--resume"], directory / "log.txt", self.threads
                )
                finished.touch()
        return directory

    def test(self, name: str, arguments: list, data: object) -> dict[str, float]:
        """Return the scores that `graphdet test` prints."""
        directory = self._make_directory(name, arguments, data)
        with FileLock(directory / "trial.lock"):
            if not (scores := directory / "scores.json").exists():
                stdout = _run_graphdet(
                    ["test", *arguments, "--work-dir", directory], directory / "log.txt", self.threads
                )
                write_json(json.loads(stdout.splitlines()[-1]), scores)
        return json.loads(scores.read_text())

    def _make_directory(self, name: str, arguments: list, data: object) -> Path:
        directory = self.work_dir.resolve() / f"{name}-{hash_values(*map(str, arguments), data)[:8]}"
        directory.mkdir(parents=True, exist_ok=True)
        return directory


def _run_graphdet(arguments: Sequence[object], log: Path, threads: int) -> str:
    """Run a graphdet command in a subprocess, append its output to `log`, and return its stdout."""
    command = [sys.executable, "-m", "graphdet", *map(str, arguments)]
    process = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"OMP_NUM_THREADS": str(threads)}
    )
    with log.open("a") as file:
        file.write(process.stdout + process.stderr)
    if process.returncode:
        cause = (process.stderr.strip().splitlines() or ["the process was killed."])[-1].removeprefix(
            "graphdet: error: "
        )
        raise InputError(f"`graphdet {arguments[0]}` failed (see {log}): {cause}")
    return process.stdout
