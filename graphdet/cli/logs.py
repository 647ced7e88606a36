"""`graphdet logs`."""

import argparse
from pathlib import Path

from graphdet.cli.arguments import add_overwrite_argument
from graphdet.errors import InputError, suggest_close_match
from graphdet.io.outputs import OutputGuard
from graphdet.utils.training_logs import find_log_files, plot_curves, read_curves, summarize_curves


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    parser.add_argument(
        "runs", nargs="+", type=Path, metavar="RUN", help="work directories, or their scalars.json files"
    )
    parser.add_argument("--keys", nargs="+", default=["loss"], help="the logged scalars to show (default: loss)")
    parser.add_argument("--out", type=Path, metavar="FILE", help="draw the curves to this .png, .svg or .pdf")
    add_overwrite_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    """Print a summary of each training's curves, and draw them."""
    runs = {path: read_curves(path) for path in arguments.runs}
    logged_keys = {key for curves in runs.values() for key in curves}
    if unknown := set(arguments.keys) - logged_keys:
        raise InputError(f"'{min(unknown)}' was not logged. {suggest_close_match(min(unknown), logged_keys)}")
    if arguments.out is not None:
        outputs = OutputGuard([file for path in runs for file in find_log_files(path)], arguments.overwrite)
        with outputs.reserve(arguments.out, made_from=arguments.runs):
            plot_curves(runs, arguments.keys, arguments.out)
    for path, curves in runs.items():
        print(path, *summarize_curves(curves, arguments.keys), sep="\n  ")
