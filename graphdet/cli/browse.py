"""`graphdet browse`."""

import argparse
from pathlib import Path

from graphdet.cli import run_options
from graphdet.cli.arguments import add_overwrite_argument, make_integer_parser


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    run_options.add_arguments(parser)
    parser.add_argument(
        "--split", choices=["train", "val", "test"], default="train", help="the split to draw (default: %(default)s)"
    )
    parser.add_argument(
        "--count", type=make_integer_parser(1), default=8, help="the number of patches (default: %(default)s)"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="the output directory (default: WORK_DIR/samples)")
    add_overwrite_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    """Draw patches of a split after augmentation."""
    from graphdet.engine.browsing import draw_patches

    cfg = run_options.start_run(arguments)
    output_directory = arguments.out or Path(cfg.work_dir, "samples")
    draw_patches(cfg, arguments.split, arguments.count, output_directory, arguments.overwrite)
    print(f"{arguments.count} patches, as the model sees them, are drawn in {output_directory}.")
