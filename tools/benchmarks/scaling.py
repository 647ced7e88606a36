"""Prediction on all cores over that on one: the command on a directory, and the pipeline without its network."""

import argparse
import os
import tempfile
from pathlib import Path
from typing import Any

import torch

from benchmarks.inputs import read_mirrored_volume
from benchmarks.timing import format_ratio, measure_wall_time, print_header, print_row, run_python
from graphdet.apis import GraphInferencer
from graphdet.errors import format_shape
from graphdet.utils.memory import keep_freed_memory

_REPLAY_SHAPE = (240, 432, 1200)  # several windows for each core


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the stage's options."""
    parser.add_argument("--directory", type=Path, help="2D images for `graphdet predict`")
    parser.add_argument("--stack", type=Path, help="a volume, whose network outputs are stored and replayed")
    parser.add_argument("--repeats", type=int, default=2, help="the fastest counts (default: 2)")


def run(arguments: argparse.Namespace) -> None:
    """Print a row of wall-clock seconds for each input. The machine must be idle."""
    core_counts = (1, len(os.sched_getaffinity(0)))
    print_header("Work", *(f"Seconds on {count}" for count in core_counts), "Speed-up")
    timers = {}
    if arguments.directory is not None:
        timers["A directory"] = lambda count: _time_command(arguments.directory, count)
    if arguments.stack is not None:
        timers[f"Replay of {format_shape(_REPLAY_SHAPE)}"] = _Replay(arguments.stack).measure_seconds
    for name, timer in timers.items():
        rounds = [[timer(count) for count in core_counts] for _ in range(arguments.repeats)]
        serial, parallel = map(min, zip(*rounds))
        print_row(name, serial, parallel, format_ratio(serial / parallel))


def _time_command(directory: Path, core_count: int) -> float:
    with tempfile.TemporaryDirectory() as output_directory:
        command = ["predict", directory, "--model", "vessels-2d", "--device", "cpu", "--out", output_directory]
        return run_python("-m", "graphdet", *command, cores=core_count).seconds


class _Replay:
    """Predicts a volume with the network's stored outputs, which leaves the work of a GPU's host."""

    def __init__(self, stack: Path) -> None:
        keep_freed_memory()
        self._volume = read_mirrored_volume(stack, _REPLAY_SHAPE)
        self._inferencer = GraphInferencer("vessels-3d", device="cpu")
        detector: Any = self._inferencer.detector
        forward_windows = detector.forward_windows
        stored_outputs = {}

        def replay_windows(inputs: torch.Tensor, settings: Any) -> Any:
            key = inputs[..., ::16, ::16, ::16].numpy().tobytes()
            if key not in stored_outputs:
                stored_outputs[key] = forward_windows(inputs, settings)
            return stored_outputs[key]

        detector.forward_windows = replay_windows
        self._predict()

    def measure_seconds(self, core_count: int) -> float:
        """Time one prediction on `core_count` cores."""
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, sorted(allowed)[:core_count])  # the pipeline's threads inherit it
        torch.set_num_threads(core_count)
        seconds = measure_wall_time(1, self._predict)
        os.sched_setaffinity(0, allowed)
        return seconds

    def _predict(self) -> None:
        self._inferencer(self._volume, spacing=(1, 1, 1), scale=1)
