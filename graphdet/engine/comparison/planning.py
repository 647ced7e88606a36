"""Listing the trials of a comparison, and running them concurrently."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from graphdet.engine.comparison.strategies import CONFIGS, STRATEGIES, LabelBudget
from graphdet.engine.comparison.trials import Trial
from graphdet.errors import InputError, format_option
from graphdet.io import open_image
from graphdet.layouts import find_cases


def plan_trials(
    target: Path,
    model: str,
    split: str,
    strategies: Sequence[str],
    seed_counts: Mapping[LabelBudget, int],
    alphas: Sequence[float | None],
    **trial_options: Any,
) -> list[Trial]:
    """List a trial for each label budget, applicable strategy, alpha and seed.

    Args:
        target: The dataset directory.
        model: A key of `CONFIGS`.
        split: The split to score, whose first image determines the dimensionality.
        strategies: Keys of `STRATEGIES`.
        seed_counts: The number of seeds for each label budget.
        alphas: The gradient reversal strengths that adaptation strategies try.
        **trial_options: The other fields of `Trial`.
    """
    spatial_dims = len(open_image(find_cases(target, split)[0].image_source).shape)
    configs = CONFIGS[model][spatial_dims]
    if spatial_dims == 2:
        seed_counts = {replace(budget, max_slices=None): count for budget, count in seed_counts.items()}
    trials = [
        Trial(target, configs, name, budget, seed, alpha=alpha, **trial_options)
        for budget, seed_count in seed_counts.items()
        for name in dict.fromkeys(strategies)
        if STRATEGIES[name].is_applicable(configs, spatial_dims, budget)
        for alpha in (dict.fromkeys(alphas) if STRATEGIES[name].pretraining == "adaptation" else [None])
        for seed in range(seed_count)
    ]
    if not trials:
        raise InputError(
            f"none of these strategies applies to {target}: 'supervised' is for 2D and 'projection' for 3D, 'bundled' "
            f"for the tracer and 'moco' for the compact model, and most need labels. "
            f"Leave out {format_option('strategies')}."
        )
    return trials


def run_trials(trials: Sequence[Trial], work_dir: Path, split: str, jobs: int) -> dict[Trial, dict[str, float]]:
    """Run `jobs` trials at a time in the order of their seeds, and return the scores of each on `split`."""
    queue = sorted(trials, key=lambda trial: trial.seed)
    core_count = int(os.environ.get("OMP_NUM_THREADS") or os.process_cpu_count() or 1)
    thread_count = max(core_count // jobs, 1)
    pool = ThreadPoolExecutor(jobs)
    try:
        scores = pool.map(lambda trial: trial.run(work_dir, split, thread_count), queue)
        return dict(zip(queue, tqdm(scores, total=len(queue), unit="trial", disable=None)))
    finally:
        pool.shutdown(cancel_futures=True)
