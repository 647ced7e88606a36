"""Every command as a whole process, on generated inputs and on ten times as much."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.inputs import LARGE_SHAPES, SMALL_SHAPES, TRACERS, SceneFiles, write_scene
from benchmarks.timing import format_ratio, print_header, print_row, run_python
from graphdet.errors import format_shape

_SHORT_TRAINING_OPTIONS = ["train_cfg.max_epochs=1", "train_dataloader.sampler.num_samples=16"]
_INFERENCER_SCRIPT = "import sys; from graphdet.apis import GraphInferencer; GraphInferencer(sys.argv[1])(sys.argv[2])"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the stage's options."""
    parser.add_argument("--kinds", nargs="+", choices=TRACERS, default=list(TRACERS))
    parser.add_argument("--only", nargs="+", metavar="COMMAND", help="such as predict or view")
    parser.add_argument("--cores", type=int, help="default: all")


def run(arguments: argparse.Namespace) -> None:
    """Print a table for each scene type. Run it twice, since the first run also compiles."""
    for kind in arguments.kinds:
        shapes = [SMALL_SHAPES[kind], LARGE_SHAPES[kind]]
        print_header(
            "Command",
            *(f"{format_shape(shape)}: {cost}" for shape in shapes for cost in ("seconds", "CPU seconds", "MB")),
        )
        with tempfile.TemporaryDirectory() as directory:
            small, large = (
                _list_commands(kind, write_scene(kind, shape, Path(directory, format_shape(shape)))) for shape in shapes
            )
            on_large = {}
            for name in small:
                if arguments.only is None or name.split()[0] in arguments.only:
                    on_small = run_python(*small[name], cores=arguments.cores)
                    on_large[name] = run_python(*large[name], cores=arguments.cores)
                    print_row(name, *on_small[:3], *on_large[name][:3])
        if {"test", "predict"} <= on_large.keys():
            ratio = on_large["test"].seconds / on_large["predict"].seconds
            cpu_ratio = on_large["test"].cpu_seconds / on_large["predict"].cpu_seconds
            ratios = f"{format_ratio(ratio)}, or {format_ratio(cpu_ratio)} by CPU time"
            print(f"\nOn the large image, `test` over `predict` is {ratios}.")


def _list_commands(kind: str, scene: SceneFiles) -> dict[str, list]:
    """Return Python's command line for each row."""
    out = scene.root / "out"
    data = ["--data-root", scene.root, "--work-dir"]
    on_train_split = "test_dataloader.dataset.split=train"
    report_options = ["--vessels", out / "vessels.csv", "--report", out / "report.html"]
    commands: dict[str, list] = {
        "--help": ["--help"],
        "convert": ["convert", scene.graph, out / "graph.graphml"],
        "convert (branches)": ["convert", scene.graph, out / "branches.npz"],
        "measure": ["measure", scene.graph, "--out", out / "branches.csv"],
        "measure (report)": ["measure", scene.graph, "--image", scene.image, *report_options],
        "inspect": ["inspect", scene.root],
        "evaluate": ["evaluate", scene.graph, scene.graph],
        "mask2graph": ["mask2graph", scene.mask, "--out", out / "graph.json"],
        "view (.png)": ["view", scene.graph, "--image", scene.image, "--out", out / "view.png"],
        "view (.html)": ["view", scene.graph, "--image", scene.image, "--out", out / "view.html"],
        "predict": ["predict", scene.image, "--model", kind, "--out", out],
        "train (16 patches)": ["train", TRACERS[kind], *data, out / "train", "--cfg-options", *_SHORT_TRAINING_OPTIONS],
        "test": ["test", TRACERS[kind], kind, *data, out / "test", "--cfg-options", on_train_split],
    }
    if kind == "vessels-2d":
        for model in ("artery-vein", "roads"):
            commands[f"predict ({model})"] = ["predict", scene.image, "--model", model, "--out", out / model]
    lines = {name: ["-m", "graphdet", *command] for name, command in commands.items()}
    return lines | {"GraphInferencer": ["-c", _INFERENCER_SCRIPT, kind, scene.image]}
