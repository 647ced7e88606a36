"""`graphdet publish`."""

import argparse
from pathlib import Path

from graphdet.cli.arguments import add_overwrite_argument
from graphdet.io.outputs import OutputGuard


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    parser.add_argument("checkpoint", help="a checkpoint or a work directory")
    parser.add_argument("out", type=Path, help="a .safetensors file")
    parser.add_argument("--half", action="store_true", help="store matrices and kernels in float16")
    add_overwrite_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    """Write a checkpoint's detector as a safetensors file."""
    from graphdet.checkpoints import publish, resolve_checkpoint_path

    outputs = OutputGuard([resolve_checkpoint_path(arguments.checkpoint)], arguments.overwrite)
    with outputs.reserve(arguments.out, made_from=arguments.checkpoint):
        publish(arguments.checkpoint, arguments.out, arguments.half)
    print(f"{arguments.out}: {arguments.out.stat().st_size / 1e6:.1f} MB")
