"""`graphdet test`."""

import argparse
import json
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from graphdet.cli import run_options
from graphdet.cli.arguments import add_overwrite_argument
from graphdet.io.outputs import OutputGuard

if TYPE_CHECKING:
    from graphdet.engine import GraphRunner


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    run_options.add_arguments(parser)
    parser.add_argument("checkpoint", help="a checkpoint, a work directory, or a bundled model")
    parser.add_argument("--out", metavar="FILE", help="write every patch's predicted graph to this JSON file")
    parser.add_argument("--show-dir", metavar="DIR", help="draw every patch, ground truth beside prediction")
    add_overwrite_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    """Score a checkpoint, and print the scores as one line of JSON."""
    from graphdet.engine import GraphRunner
    from graphdet.engine.stored_model import merge_stored_model
    from graphdet.utils.distributed import leave_group

    cfg = run_options.start_run(arguments)
    cfg.model = merge_stored_model(cfg.model, arguments.checkpoint, arguments.cfg_options or {})
    cfg.merge_from_dict(dict(load_from=arguments.checkpoint, resume=False, pretraining=None))
    if arguments.out:
        metrics = cfg.test_evaluator if isinstance(cfg.test_evaluator, list) else [cfg.test_evaluator]
        cfg.test_evaluator = [*metrics, dict(type="DumpPatches", path=arguments.out)]
    if arguments.show_dir:
        hook = dict(type="VisualizationHook", out_dir=arguments.show_dir, overwrite=arguments.overwrite)
        cfg.merge_from_dict({"default_hooks.visualization": hook})
    runner = GraphRunner.from_cfg(cfg, ["test"])
    with _reserve_output(runner, arguments):
        scores = runner.test()
    leave_group()
    if runner.rank == 0:
        print(json.dumps({name: round(score, 4) for name, score in scores.items()}))


def _reserve_output(runner: GraphRunner, arguments: argparse.Namespace) -> AbstractContextManager:
    from graphdet.checkpoints import resolve_checkpoint_path
    from graphdet.datasets.fingerprints import list_case_files, list_cases

    if not arguments.out or runner.rank > 0:
        return nullcontext()
    cases = list_cases(runner.test_dataloader.dataset)
    inputs = [runner.cfg.filename, resolve_checkpoint_path(arguments.checkpoint), *list_case_files(cases)]
    return OutputGuard(inputs, arguments.overwrite).reserve(arguments.out, made_from=[case.image for case in cases])
