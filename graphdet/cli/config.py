"""`graphdet config`."""

import argparse

from graphdet.cli import run_options
from graphdet.utils.model_index import list_shipped_configs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    parser.add_argument("config", nargs="?", help="a file, or the name of a shipped config (default: list the names)")
    run_options.add_overrides(parser)


def run(arguments: argparse.Namespace) -> None:
    """Print the names of the shipped configs, or one config with all its bases."""
    if arguments.config is None:
        print(*list_shipped_configs(), sep="\n")
    else:
        from graphdet.engine import load_config

        print(load_config(arguments.config, arguments.cfg_options).pretty_text)
