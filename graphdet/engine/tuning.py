"""Tuning a detector's thresholds on the validation images."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, override

import numpy as np
import torch
from mmengine.hooks import Hook
from mmengine.runner import IterBasedTrainLoop

from graphdet.engine.hooks import get_training_summary, use_averaged_weights
from graphdet.graph import Graph, crop
from graphdet.graph.ragged import choose_even_indices
from graphdet.inference.prediction import PredictionJob, WindowOutput
from graphdet.metrics import Settings, evaluate
from graphdet.models.detectors import DenseDetector
from graphdet.registry import HOOKS

_MAX_IMAGES = 24
_MAX_PIXELS = {2: 1 << 22, 3: 1 << 24}
_MIN_GAIN = 0.03  # for one image, whose score a single edge can change by that much
_BETTI_WEIGHT = 0.04


class TuningExample(NamedTuple):
    """A validation window that has passed the forward stage, so that only postprocessing is repeated."""

    job: PredictionJob
    output: WindowOutput
    size: tuple[int, ...]
    truth: Graph


@HOOKS.register_module()
class ThresholdTuningHook(Hook):
    """Tunes the thresholds before each validation, and before the checkpoint that goes with it is saved.

    Training does not use the thresholds.
    """

    priority = "LOW"  # after the weights are averaged, before they are saved

    @override
    def after_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        # Not after the epoch, since a checkpoint that is saved by iteration has been written by then.
        if isinstance(runner.train_loop, IterBasedTrainLoop):
            precedes_validation = self.every_n_train_iters(runner, runner.val_interval)
        else:
            ends_epoch = self.end_of_epoch(runner.train_dataloader, batch_idx)
            precedes_validation = ends_epoch and self.every_n_epochs(runner, runner.val_interval)
        is_due = precedes_validation or self.is_last_train_iter(runner)
        if not is_due or runner.val_loop is None or not isinstance(runner.detector, DenseDetector):
            return
        if not all(weight.isfinite().all() for weight in runner.detector.state_dict().values()):
            return  # `FiniteLossHook` reports this
        levels = get_training_summary(runner).derive_settings().get("coarse_levels", 0)
        with use_averaged_weights(runner):
            score = tune_thresholds(runner.detector, runner.val_dataloader.dataset, levels)
        runner.logger.info(f"{runner.detector.test_cfg} scores {score:.3f} on val")


@torch.no_grad()
def tune_thresholds(detector: DenseDetector, dataset: Any, suggested_levels: int = 0) -> float:
    """Set the thresholds that give the best whole graphs.

    Args:
        detector: The detector, whose `test_cfg` is updated.
        dataset: The validation `GraphDataset`.
        suggested_levels: The `coarse_levels` derived from the labels, tried even if an earlier tuning dropped them.

    Returns:
        The result of `compute_tuning_score` for those graphs.
    """
    was_training = detector.training
    examples = _select_coarse_levels(detector.eval(), dataset, suggested_levels)
    detector.train(was_training)

    def score_thresholds(thresholds: Mapping[str, float]) -> float:
        return _score_examples(examples, detector.test_cfg.updated(thresholds))

    all_choices = detector.SETTINGS.choices()
    choices = {name: values for name, values in all_choices.items() if name not in detector.fixed_settings}
    initial = {name: getattr(detector.initial_test_cfg, name) for name in choices}
    if not examples:
        return math.nan
    best, best_score = run_coordinate_search(initial, choices, score_thresholds, _MIN_GAIN / math.sqrt(len(examples)))
    detector.adopt_settings(best)
    return best_score


def _select_coarse_levels(detector: DenseDetector, dataset: Any, suggested_levels: int) -> list[TuningExample]:
    """Segment the examples, with coarse levels unless those make the graphs worse, and adopt that choice."""
    settings = detector.test_cfg
    levels = suggested_levels or settings.coarse_levels
    if not levels or "coarse_levels" in detector.fixed_settings:
        return list(_segment_examples(detector, dataset, settings))
    examples = {
        count: list(_segment_examples(detector, dataset, settings.updated({"coarse_levels": count})))
        for count in (levels, 0)
    }

    def score_levels(count: int) -> float:
        return _score_examples(examples[count], settings.updated({"coarse_levels": count}))

    best = max(examples, key=score_levels) if all(examples.values()) else levels
    detector.adopt_settings({"coarse_levels": best})
    return examples[best]


def _score_examples(examples: Sequence[TuningExample], settings: Any) -> float:
    pairs = [
        (truth, replace(job, settings=settings).postprocess_window(output, size).graph)
        for job, output, size, truth in examples
    ]
    return compute_tuning_score(pairs)


def _segment_examples(detector: DenseDetector, dataset: Any, settings: Any) -> Iterator[TuningExample]:
    """Yield the network output and ground truth of the central window of some images, in the model's pixel grid."""
    remaining_pixels = _MAX_PIXELS[detector.spatial_dims]
    for index in choose_even_indices(len(dataset.cases), _MAX_IMAGES):
        image, truth = dataset.load(dataset.cases[index])
        job = PredictionJob.plan(image, detector, settings)
        size = job.tiling.size
        start = np.subtract(job.tiling.shape, size) // 2
        (output,) = job.forward_windows(start[None], size)
        if output.output is not None:
            yield TuningExample(job, output, size, crop(job.map_to_model(truth), start, size))
        remaining_pixels -= math.prod(size)
        if remaining_pixels <= 0:
            return


def compute_tuning_score(pairs: Sequence[tuple[Graph, Graph]]) -> float:
    """Score (truth, prediction) pairs by the mean of APLS, centreline F1 and junction F1, minus a Betti penalty."""
    scores: dict[str, Any] = evaluate(pairs, Settings(("apls", "centreline", "junction", "betti"), check_frame=False))
    betti = scores["betti0_relative_error"] + scores["betti1_relative_error"]
    return (scores["apls"] + scores["centreline_f1"] + scores["junction_f1"]) / 3 - _BETTI_WEIGHT * betti


def run_coordinate_search(
    start: Mapping[str, float],
    choices: Mapping[str, Sequence[float]],
    score: Callable[[Mapping[str, float]], float],
    min_gain: float,
) -> tuple[dict[str, float], float]:
    """Maximize `score` over one parameter at a time, and then over the first parameter again.

    Args:
        start: The initial value of each parameter.
        choices: The candidate values of each parameter.
        score: A function of all parameters; higher is better.
        min_gain: The increase in score that a change must exceed.

    Returns:
        The best values, and their score.
    """
    best = {name: start[name] for name in choices}

    @functools.cache  # the second pass over the first parameter is a repeat unless another has changed
    def score_values(*values: float) -> float:
        return score(dict(zip(choices, values)))

    best_score = score_values(*best.values())
    for name, values in [*choices.items(), *list(choices.items())[:1]]:
        scores = {value: score_values(*(best | {name: value}).values()) for value in values if value != best[name]}
        best_value = max(scores, key=scores.__getitem__)
        if scores[best_value] > best_score + min_gain:
            best[name], best_score = best_value, scores[best_value]
    return best, best_score
