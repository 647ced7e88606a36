"""Reading, summarizing and plotting the scalars that a training logs. This module does not import PyTorch."""

import json
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

from graphdet.errors import InputError, wrap_read_errors
from graphdet.utils.atomic import atomic_path

Curves = dict[str, dict[int, float]]  # for each logged key, its value at each step
_COUNTER_KEYS = {"step", "iter", "epoch"}
_TIME_KEYS = ("time", "data_time")  # the duration of a step, and of its data loading
_PANEL_INCHES = (5, 3.5)


def find_log_files(run: Path) -> list[Path]:
    """Return the `scalars.json` files of a work directory in chronological order, or `run` itself if it is a file."""
    paths = sorted(run.glob("*/vis_data/scalars.json")) if run.is_dir() else [run]
    if not paths:
        raise InputError(f"{run} has no logs; give the work directory of a training.")
    return paths


def read_curves(run: Path) -> Curves:
    """Read a training's scalars from its work directory or from one `scalars.json`.

    Validation scores are assigned to the preceding training step. After a resume, a step's later value is kept.
    """
    curves: Curves = {}
    step = 0
    for path in find_log_files(run):
        with wrap_read_errors(path, "log"):
            complete_lines = path.read_text(encoding="utf-8").split("\n")[:-1]  # a kill may have truncated the last
            for record in map(json.loads, complete_lines):
                step = int(record.get("iter", step))
                is_validation = "iter" not in record
                excluded_keys = {*_COUNTER_KEYS, *_TIME_KEYS} if is_validation else _COUNTER_KEYS
                for key in record.keys() - excluded_keys:
                    curves.setdefault(key, {})[step] = float(record[key])
    return {key: dict(sorted(curve.items())) for key, curve in curves.items()}


def summarize_curves(curves: Curves, keys: Sequence[str]) -> list[str]:
    """Return a line with the median step time, and a line with the last, lowest and highest value of each key."""
    lines = []
    if curves.keys() >= set(_TIME_KEYS):
        step_seconds, data_seconds = (statistics.median(curves[key].values()) for key in _TIME_KEYS)
        lines.append(f"a step takes {step_seconds:.3g} s, of which {data_seconds:.3g} s wait for data")
    for key in keys:
        if values := list(curves.get(key, {}).values()):
            lines.append(f"{key}: last {values[-1]:.4g}, lowest {min(values):.4g}, highest {max(values):.4g}")
    return lines


def plot_curves(runs: Mapping[Path, Curves], keys: Sequence[str], path: Path) -> None:
    """Write a figure with a panel for each key and a line for each run to a PNG, SVG or PDF file."""
    from matplotlib.figure import Figure

    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"{path} must end in .png, .svg or .pdf.")
    width, height = _PANEL_INCHES
    figure = Figure(figsize=(width * len(keys), height), layout="constrained")
    for axes, key in zip(figure.subplots(1, len(keys), squeeze=False)[0], keys):
        curve_by_run = {run: curves[key] for run, curves in runs.items() if key in curves}
        lines = [axes.plot(list(curve), list(curve.values()), marker=".")[0] for curve in curve_by_run.values()]
        axes.set(xlabel="step", ylabel=key)
        axes.legend(lines, [str(run).replace("$", r"\$") for run in curve_by_run])  # a $ would begin a formula
    with atomic_path(path) as temporary_path:
        figure.savefig(temporary_path)
