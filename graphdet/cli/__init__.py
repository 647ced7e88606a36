"""The `graphdet` command. A command's module has `add_arguments` and `run`."""

import argparse
import atexit
import gc
import importlib
import sys
import warnings
from collections.abc import Sequence

from graphdet import __version__
from graphdet.errors import OPENCV_GUI_LIBRARIES, STDERR_LOCK, InputError, describe_import_error, use_command_line_names

COMMANDS = {
    "demo": "generate data, train, test, and predict a whole image",
    "train": "train a model from a config",
    "test": "score a checkpoint on the patches of the test split",
    "predict": "turn whole images into graphs",
    "evaluate": "score predicted graphs against the ground truth",
    "measure": "tabulate and summarize the branches of graphs",
    "view": "draw a graph as an image or an interactive page",
    "edit": "review and correct a graph in napari, and fine-tune a model on it",
    "compare": "compare pre-training strategies on your data",
    "mask2graph": "turn a segmentation mask into a graph with radii",
    "convert": "convert a graph to another file format",
    "inspect": "check a dataset, and suggest settings for it",
    "browse": "draw a config's patches after augmentation",
    "config": "list the shipped configs, or print one with all its bases",
    "logs": "summarize or plot training logs",
    "publish": "strip a checkpoint to a safetensors file for sharing",
    "synth": "generate a synthetic dataset of roads or vessels",
}
_GC_THRESHOLD = 100_000  # at Python's default, a short command spends a fifth of its time on garbage collection
_INTERRUPTED_EXIT_CODE = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, given by `argv` or else by the process's arguments, and return its exit code."""
    is_own_process = argv is None
    if is_own_process:
        gc.set_threshold(_GC_THRESHOLD)
        atexit.register(_skip_last_collection)
        warnings.formatwarning = lambda message, *_: f"graphdet: warning: {message}\n"
    argv = sys.argv[1:] if argv is None else list(argv)
    try:
        arguments = _build_parser(argv[:1]).parse_args(argv)
        with use_command_line_names():
            return arguments.run(arguments) or 0
    except (InputError, OSError) as error:
        report_error(error)
    except ImportError as error:
        if not any(library in str(error) for library in OPENCV_GUI_LIBRARIES):
            raise
        report_error(describe_import_error(error))
    except KeyboardInterrupt:
        return _INTERRUPTED_EXIT_CODE
    return 1


def _skip_last_collection() -> None:
    """Skip garbage collection at exit, unless Triton is loaded, whose bindings would then report leaks."""
    if "triton" not in sys.modules:
        gc.freeze()


def _build_parser(selected: Sequence[str]) -> argparse.ArgumentParser:
    """Build the parser. Only the commands in `selected` are imported and get their arguments."""
    parser = argparse.ArgumentParser(prog="graphdet", description="Turn 2D and 3D images into spatial graphs.")
    parser.add_argument("--version", action="version", version=f"graphdet {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if name in selected:
            module = importlib.import_module(f"graphdet.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


def report_error(error: Exception | str) -> None:
    """Print an error as one line."""
    with STDERR_LOCK:
        print(f"graphdet: error: {error}", file=sys.stderr, flush=True)
