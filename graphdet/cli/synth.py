"""`graphdet synth`."""

import argparse

from graphdet.cli.arguments import make_integer_parser
from graphdet.synthetic import SCENE_KINDS, write_dataset

_DEFAULT_IMAGE_COUNTS = {"train": 40, "val": 5, "test": 10}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to its `parser`."""
    parser.add_argument("kind", choices=SCENE_KINDS, help="the type of scene")
    parser.add_argument("--out", required=True, metavar="ROOT", help="a new or empty directory")
    for split, count in _DEFAULT_IMAGE_COUNTS.items():
        parser.add_argument(
            f"--{split}",
            type=make_integer_parser(0),
            default=count,
            metavar="N",
            help=f"the number of {split} images (default: {count})",
        )
    parser.add_argument("--shape", nargs="+", type=int, metavar="SIZE", help="the size of each image along each axis")
    parser.add_argument("--seed", type=make_integer_parser(0), default=0, help="the random seed (default: %(default)s)")


def run(arguments: argparse.Namespace) -> None:
    """Write the dataset."""
    counts = {split: getattr(arguments, split) for split in _DEFAULT_IMAGE_COUNTS}
    write_dataset(arguments.kind, arguments.out, counts, arguments.shape, arguments.seed)
    print(f"{arguments.out}: " + ", ".join(f"{count} {split}" for split, count in counts.items()))
