"""`graphdet compare`."""

import argparse
from collections.abc import Callable
from pathlib import Path

from graphdet.cli.arguments import make_integer_parser
from graphdet.engine.comparison.planning import plan_trials, run_trials
from graphdet.engine.comparison.report import format_markdown_table, plot_learning_curves, write_scores
from graphdet.engine.comparison.strategies import CONFIGS, STRATEGIES, LabelBudget
from graphdet.errors import InputError
from graphdet.layouts import find_cases


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    add = parser.add_argument
    count = make_integer_parser(1)
    add("targets", nargs="+", type=Path, metavar="TARGET", help="dataset directories, 2D or 3D")
    add("--model", choices=CONFIGS, default="compact", help="the type of detector (default: %(default)s)")
    add("--source-root", type=Path, help="a dataset directory with many labels (default: a generated one)")
    add(
        "--work-dir",
        type=Path,
        default=Path("work_dirs/compare"),
        help="the output directory, from which the same command resumes",
    )
    add(
        "--strategies",
        nargs="+",
        choices=STRATEGIES,
        default=list(STRATEGIES),
        help="the strategies to compare (default: all that apply)",
    )
    add("--alpha", nargs="+", type=float, default=[None], help="strengths of the gradient reversal to try")
    add("--split", choices=["val", "test"], default="test", help="the split to score; choose alpha on val")
    add("--pretrain-epochs", type=count, default=5, help="pre-training epochs (default: %(default)s)")
    add("--epochs", type=count, default=2, help="fine-tuning epochs (default: %(default)s)")
    add("--jobs", type=count, default=2, help="trainings at a time (default: %(default)s)")
    options_help = "config overrides for every run; keys under `pretraining` or `fine_tuning` apply to that stage only"
    add("--cfg-options", nargs="+", default=[], metavar="KEY=VALUE", help=options_help)

    description = "Several numbers with commas, such as 0,1,4, are the points of a curve. A limit of 0 means no labels."
    add = parser.add_argument_group("label budgets", description).add_argument
    limits: dict = dict(type=_make_list_parser(make_integer_parser(0)), default=[None], metavar="N,...")
    add("--max-images", **limits, help="use the labels of only N target images")
    add("--max-slices", **limits, help="use the labels of only N slices of a target volume")
    add("--max-side", **limits, help="use the labels of only a square or cube of size N at each image's centre")
    add(
        "--seeds", type=_make_list_parser(count), default=[3], metavar="N,...", help="trials at each point (default: 3)"
    )


def _make_list_parser(convert: Callable[[str], int]) -> Callable[[str], list[int]]:
    return lambda text: [convert(word) for word in text.split(",")]


def run(arguments: argparse.Namespace) -> None:
    """Run a trial for each target, label budget, strategy and seed. Print, save and draw each target's scores."""
    if arguments.source_root is not None:
        find_cases(arguments.source_root, "train")  # a bad source is reported before any training
    targets = list(dict.fromkeys(target.resolve() for target in arguments.targets))
    if len({target.name for target in targets}) < len(targets):
        raise InputError("results are named after the targets' directories, and two have the same name; rename one.")
    seed_counts = _get_seed_counts(arguments)
    trial_options = dict(
        source=arguments.source_root and arguments.source_root.resolve(),
        pretrain_epochs=arguments.pretrain_epochs,
        epochs=arguments.epochs,
        options=tuple(arguments.cfg_options),
    )
    trials = []
    for target in targets:
        trials += plan_trials(
            target,
            arguments.model,
            arguments.split,
            arguments.strategies,
            seed_counts,
            arguments.alpha,
            **trial_options,
        )
    results = run_trials(trials, arguments.work_dir, arguments.split, arguments.jobs)
    for target in targets:
        target_results = {trial: results[trial] for trial in trials if trial.target == target}
        title = f"{target.name}, {arguments.split} split, {arguments.model} model"
        name = f"{target.name}-{arguments.model}-{arguments.split}"
        write_scores(target_results, arguments.work_dir / f"{name}.csv")
        plot_learning_curves(target_results, title, arguments.work_dir / f"{name}.png")
        print(
            f"\n{title} (also in {arguments.work_dir / name}.csv and .png)\n\n{format_markdown_table(target_results)}"
        )


def _get_seed_counts(arguments: argparse.Namespace) -> dict[LabelBudget, int]:
    """Return the number of seeds at each point of the curve. A flag with a single number applies to all points."""
    columns = [arguments.max_images, arguments.max_slices, arguments.max_side, arguments.seeds]
    point_count = max(map(len, columns))
    if any(len(column) not in (1, point_count) for column in columns):
        raise InputError(
            f"give each of --max-images, --max-slices, --max-side and --seeds one number, or {point_count}."
        )
    points = zip(*(column * (point_count // len(column)) for column in columns))
    return {LabelBudget(*limits): seed_count for *limits, seed_count in points}
