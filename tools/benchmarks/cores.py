"""A training step of the tracer and of the compact model, on one core and on several. Needs an idle machine."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.inputs import CPU_CONFIGS, SMALL_SHAPES, write_scene
from benchmarks.timing import ProcessStats, format_ratio, print_header, print_row, run_python


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the stage's options."""
    parser.add_argument("--configs", nargs="+", choices=CPU_CONFIGS, default=list(CPU_CONFIGS), metavar="CONFIG")
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--steps", type=int, default=40, help="the second half of them is timed")
    parser.add_argument("--cfg-options", nargs="+", default=[], metavar="KEY=VALUE", help="as for graphdet train")


def run(arguments: argparse.Namespace) -> None:
    """Print a row for each config. Each rank takes a whole batch, so their gain is in patches per second."""
    cores = arguments.cores
    print_header("Config", "One core, ms", f"{cores} threads, ms", "Faster by", f"{cores} ranks, ms", "Faster by")
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", cores]
    for config in arguments.configs:
        with tempfile.TemporaryDirectory() as directory:
            kind = CPU_CONFIGS[config]
            scene = write_scene(kind, SMALL_SHAPES[kind], Path(directory))
            steps = _make_steps_command(config, scene.root, arguments)
            on_one_core = _parse_step_seconds(run_python(*steps, cores=1))
            on_threads = _parse_step_seconds(run_python(*steps, cores=cores))
            on_ranks = _parse_step_seconds(run_python(*torchrun, *steps, cores=cores, threads=1))
        gains = on_one_core / on_threads, cores * on_one_core / on_ranks
        print_row(
            config,
            1000 * on_one_core,
            1000 * on_threads,
            format_ratio(gains[0]),
            1000 * on_ranks,
            format_ratio(gains[1]),
        )


def _make_steps_command(config: str, root: Path, arguments: argparse.Namespace) -> list:
    """Return the command of a subprocess, which is needed because libraries fix their thread counts on import."""
    benchmark = Path(__file__).parents[1] / "benchmark.py"
    overrides = ["--cfg-options", *arguments.cfg_options] if arguments.cfg_options else []
    return [benchmark, "steps", "--config", config, "--data-root", root, "--steps", arguments.steps, *overrides]


def _parse_step_seconds(process: ProcessStats) -> float:
    return float(process.stdout.split()[-1])
