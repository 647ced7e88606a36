"""A training step of the papers' models through the runner, and their inference on patches."""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine import Config
from mmengine.dist import is_main_process
from mmengine.hooks import Hook

from benchmarks.timing import measure_wall_time, print_header, print_row
from graphdet.cli.run_options import add_overrides
from graphdet.engine import GraphRunner, load_config
from graphdet.engine.config import drop_validation
from graphdet.graph import Graph
from graphdet.io import Image, write_graph, write_image
from graphdet.utils.distributed import is_under_torchrun, leave_group
from graphdet.utils.memory import keep_freed_memory

_ROADS = "relationformer_r101_1xb32-100e_us-cities"
_VESSELS = "vesselformer_seresnet_1xb48-150e_synth-mri"
_CASES = [(_ROADS, 7), (_ROADS, 33), (_VESSELS, 23)]  # with the node count of a patch
_PATCH_FILES = 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the stage's options."""
    parser.add_argument("--steps", type=int, default=100, help="the second half of them is timed")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--config", help="time this one instead, on --data-root, and print only a step's seconds")
    parser.add_argument("--data-root")
    add_overrides(parser)


class StepTimerHook(Hook):
    """Times the second half of a training as a whole, so that the GPU's queue stays full within it."""

    def __init__(self) -> None:
        self._timestamps: list[tuple[int, float]] = []
        self._data_times: list[float] = []

    def after_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        """Record the time in the middle and at the end, and between them how long each step waited for data."""
        if self._timestamps:
            self._data_times.append(runner.message_hub.get_scalar("train/data_time").current())
        if batch_idx + 1 in (runner.max_iters // 2, runner.max_iters):
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            self._timestamps.append((batch_idx, time.perf_counter()))

    @property
    def seconds(self) -> float:
        """The duration of one step."""
        steps, seconds = np.subtract(self._timestamps[1], self._timestamps[0])
        return float(seconds / steps)

    @property
    def data_fraction(self) -> float:
        """The fraction of a step that is spent waiting for data."""
        return statistics.mean(self._data_times) / self.seconds


def run(arguments: argparse.Namespace) -> None:
    """Print a row for each of the papers' cases, trained on patches of noise with random trees."""
    keep_freed_memory()
    if arguments.config:
        with tempfile.TemporaryDirectory() as directory:
            _, timer = _train(_make_short_config(arguments.config, arguments.data_root, directory, arguments))
        if is_main_process():
            print(timer.seconds)
        leave_group()
        return
    print_header(
        "Config", "Batch", "Nodes", "Step ms", "Waiting for data", "To graphs ms", "Network alone", "Peak GPU MB"
    )
    for name, nodes in _CASES:
        with tempfile.TemporaryDirectory() as directory:
            cfg = _make_short_config(name, directory, f"{directory}/run", arguments)
            cfg.model.backbone.pretrained = None
            _write_patches(Path(directory, "train"), cfg.model.patch_size, cfg.model.in_channels, nodes)
            if torch.cuda.is_available():
                torch.cuda.reset_peak_memory_stats()
            runner, timer = _train(cfg)
            peak = torch.cuda.max_memory_allocated() / 1e6 if torch.cuda.is_available() else "-"
            training = (1000 * timer.seconds, f"{timer.data_fraction:.1%}")
            print_row(name, cfg.train_dataloader.batch_size, nodes, *training, *_time_prediction(runner, nodes), peak)


def _make_short_config(name: str, data_root: str, work_dir: str, arguments: argparse.Namespace) -> Config:
    """Return the config of one silent epoch of `--steps`, which neither validates nor saves."""
    options = {
        "data_root": data_root,
        "work_dir": work_dir,
        "log_level": "ERROR",
        "train_cfg.max_epochs": 1,
        "compile": arguments.compile,
        "launcher": "pytorch" if is_under_torchrun() else "none",
    }
    cfg = load_config(name, options | (arguments.cfg_options or {}))
    cfg.default_hooks.checkpoint = None
    ranks = int(os.environ.get("WORLD_SIZE", 1))
    cfg.train_dataloader.sampler.num_samples = arguments.steps * ranks * cfg.train_dataloader.batch_size
    drop_validation(cfg)
    return cfg


def _train(cfg: Config) -> tuple[GraphRunner, StepTimerHook]:
    runner = GraphRunner.from_cfg(cfg)
    timer = StepTimerHook()
    runner.register_hook(timer)
    runner.train()
    return runner, timer


def _write_patches(split: Path, size: tuple[int, ...], channels: int, nodes: int) -> None:
    generator = np.random.default_rng(0)
    suffix = "png" if len(size) == 2 else "nii"
    for index in range(_PATCH_FILES):
        children = np.arange(1, nodes)
        parents = generator.integers(children)
        positions = generator.uniform(0, np.subtract(size, 1), (nodes, len(size)))
        tree = Graph(positions, np.stack([children, parents], 1), radius=np.ones(nodes - 1))
        write_graph(tree, split / f"graphs/{index}.json")
        noise = generator.integers(256, size=(*size, channels), dtype=np.uint8)
        write_image(Image(noise), split / f"images/{index}.{suffix}")


@torch.inference_mode()
def _time_prediction(runner: GraphRunner, nodes: int) -> tuple[float, float]:
    """Return the milliseconds with and without decoding, with a threshold that keeps `nodes` nodes per patch."""
    detector = runner.detector.eval()
    inputs = detector.data_preprocessor(next(iter(runner.train_dataloader)))["inputs"]
    scores = detector(inputs).nodes[-1].scores.float()
    detector.decoding.node_threshold = scores.quantile(1 - nodes / scores.shape[1]).item()
    to_graphs = measure_wall_time(3, lambda: detector(inputs, mode="predict"))
    network_alone = measure_wall_time(
        3, lambda: detector(inputs).tokens.sum().item()
    )  # reading a number waits for the GPU
    return 1000 * to_graphs, 1000 * network_alone
