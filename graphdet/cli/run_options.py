"""The options that the commands with a config share."""

import argparse
import os
from pathlib import Path

from mmengine import Config, DictAction

from graphdet.cli.arguments import add_channel_argument
from graphdet.utils.memory import keep_freed_memory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the config, its input and output directories, its overrides and the launcher."""
    parser.add_argument("config", help="a config file, or the name of a shipped config")
    parser.add_argument("--data-root", help="the dataset directory, with train/, val/ and test/ in it")
    parser.add_argument("--work-dir", help="the directory for logs and checkpoints (default: work_dirs/CONFIG)")
    add_channel_and_label(parser)
    add_overrides(parser)
    parser.add_argument("--verbose", action="store_true", help="also print the environment, the config and the hooks")
    parser.add_argument(
        "--launcher",
        choices=["none", "pytorch", "slurm", "mpi"],
        default="none",
        help="what started the processes of a distributed run (default: %(default)s)",
    )
    parser.add_argument("--local-rank", "--local_rank", type=int, default=0, help=argparse.SUPPRESS)


def add_channel_and_label(parser: argparse.ArgumentParser) -> None:
    """Add `--channel` and `--label`, which select what is read from a dataset's files."""
    add_channel_argument(parser)
    parser.add_argument("--label", help="the foreground label of multi-label masks: numbers or colours, with commas")


def add_overrides(parser: argparse.ArgumentParser) -> None:
    """Add `--cfg-options`."""
    parser.add_argument(
        "--cfg-options", nargs="+", action=DictAction, metavar="KEY=VALUE", help="override settings of the config"
    )


def start_run(arguments: argparse.Namespace) -> Config:
    """Set the process up for a run, and read its config with the options of `add_arguments` applied."""
    from graphdet.engine import load_config

    keep_freed_memory()
    os.environ.setdefault("LOCAL_RANK", str(arguments.local_rank))
    cfg = load_config(arguments.config, arguments.cfg_options)
    cfg.launcher = arguments.launcher
    if arguments.verbose:
        cfg.verbose = True
    cfg.work_dir = arguments.work_dir or cfg.get("work_dir") or f"work_dirs/{Path(cfg.filename).stem}"
    for setting in ("data_root", "channel", "label"):
        if getattr(arguments, setting) is not None:
            cfg[setting] = getattr(arguments, setting)
    return cfg
