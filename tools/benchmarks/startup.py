"""`graphdet predict` on one small image, as a whole process, beside a bare `import torch`."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.inputs import write_scene
from benchmarks.timing import format_ratio, print_header, print_row, run_python


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the stage's options."""
    parser.add_argument("--repeats", type=int, default=4, help="the fastest counts; the first also fills caches")
    parser.add_argument("--cores", type=int, help="default: all")


def run(arguments: argparse.Namespace) -> None:
    """Print the times, and their ratios to that of the import."""
    with tempfile.TemporaryDirectory() as directory:
        scene = write_scene("vessels-2d", (256, 256), Path(directory))
        predict = ["-m", "graphdet", "predict", scene.image, "--model", "vessels-2d", "--out", Path(directory, "out")]
        commands: dict[str, list] = {
            "import torch": ["-c", "import torch"],
            "predict": predict,
            "predict --no-overlay": [*predict, "--no-overlay"],
        }
        # The commands alternate, so that a change in load affects all alike.
        rounds = [
            {name: run_python(*command, cores=arguments.cores) for name, command in commands.items()}
            for _ in range(arguments.repeats)
        ]
    seconds = {name: min(results[name].seconds for results in rounds) for name in commands}
    cpu_seconds = {name: min(results[name].cpu_seconds for results in rounds) for name in commands}
    print_header("Process", "Seconds", "Over the import", "CPU seconds", "Over the import")
    for name in commands:
        ratio = seconds[name] / seconds["import torch"]
        cpu_ratio = cpu_seconds[name] / cpu_seconds["import torch"]
        print_row(name, seconds[name], format_ratio(ratio), cpu_seconds[name], format_ratio(cpu_ratio))
