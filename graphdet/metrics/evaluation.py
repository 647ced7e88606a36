"""Scoring of one image, and aggregation of the scores of many."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphdet.errors import InputError
from graphdet.graph import Graph
from graphdet.graph.units import PIXELS, get_unit_factor
from graphdet.metrics.accumulators import METRIC_FUNCTIONS, Accumulators, MetricAccumulator, compute_harmonic_mean
from graphdet.metrics.boxes import BoxType
from graphdet.metrics.detection import Detections, compute_map_and_mar, match_boxes
from graphdet.metrics.frames import check_same_frame
from graphdet.metrics.pair import GraphPair
from graphdet.metrics.settings import Settings

RADIUS_ERRORS = ("radius_mae", "edge_radius_mae")  # the scores that have a unit
_CANDIDATES_PER_PATCH = 200  # Vesselformer's limit; it is raised where the ground truth or the prediction has more

Scores = dict[str, float | None]


@dataclass
class ImageScores:
    """One image's contribution to the scores of a dataset.

    Attributes:
        accumulators: The accumulators, by score name.
        detections: The matched detections for mAP, under the keys "node" and "edge".
        unit: The unit of `RADIUS_ERRORS`, such as "um" or "px"; None for a spacing without a unit.
        tolerance_unit: "px", "m" for a map, or the unit of world coordinates without an image (None if unknown).
    """

    accumulators: Accumulators
    detections: dict[str, Detections]
    unit: str | None
    tolerance_unit: str | None


def evaluate(pairs: Sequence[tuple[Graph, Graph]], settings: Settings | None = None) -> Scores:
    """Score predictions against their ground truth.

    Args:
        pairs: The ground truth and the prediction of each image.
        settings: The metrics and their tolerances. By default, all metrics are computed.

    Returns:
        The scores of the whole set, by name. `radius_mae` and `edge_radius_mae` are in the unit of the first ground
        truth's spacing, or in pixels. They are None if there are no radii, or if the images' units are not convertible.
        The scores of classes are present only if the ground truth has the edge attribute "label".
    """
    settings = settings or Settings()
    if not pairs:
        raise InputError("there are no graphs to evaluate; `pairs` is empty.")
    return summarize_scores([score_image(truth, prediction, settings) for truth, prediction in pairs], settings)


def score_image(
    truth: Graph,
    prediction: Graph,
    settings: Settings,
    candidates: Graph | None = None,
    class_map: np.ndarray | None = None,
) -> ImageScores:
    """Score one prediction.

    Args:
        truth: The ground truth.
        prediction: The prediction.
        settings: The metrics and their tolerances.
        candidates: A model's nodes and edges of all scores, which mAP ranks instead of `prediction`.
        class_map: An image of class numbers, which gives the true classes instead of the labels of `truth`.

    Returns:
        The image's contribution to the scores, for `summarize_scores`.
    """
    pair = GraphPair(truth, prediction, settings, candidates, class_map)
    if settings.check_frame and candidates is None:
        check_same_frame(pair.truth, pair.prediction, pair.is_map)
    scores = ImageScores({}, {}, pair.truth.length_unit, pair.tolerance_unit)
    if "detection" in settings.metrics:
        scores.detections["node"] = _match_detections(pair, "node", settings)
        scores.detections["edge"] = _match_detections(pair, "edge", settings)
    for metric, score_pair in METRIC_FUNCTIONS.items():
        if metric in settings.metrics:
            scores.accumulators.update(score_pair(pair, settings))
    return scores


def _match_detections(pair: GraphPair, box_type: BoxType, settings: Settings) -> Detections:
    max_count = None
    if settings.max_detections is not None:
        max_count = settings.max_detections * pair.patch_count
    elif pair.candidates is not None:
        counts = [len(graph.nodes if box_type == "node" else graph.edges) for graph in (pair.truth, pair.prediction)]
        max_count = max(_CANDIDATES_PER_PATCH * pair.patch_count, *counts)
    return match_boxes(pair.truth, pair.candidates or pair.prediction, box_type, pair.patch_size, max_count)


def summarize_scores(images: Sequence[ImageScores], settings: Settings) -> Scores:
    """Combine one or more results of `score_image`, made with `settings`, into scores as `evaluate` returns them."""
    images = convert_to_common_unit(images)
    scores: Scores = {}
    for box_type in images[0].detections:
        detections = [image.detections[box_type] for image in images]
        scores[f"{box_type}_map"], scores[f"{box_type}_mar"] = _average_detections(detections, settings.per_image_ap)

    sums: Accumulators = {}
    for image in images:
        for name, (total, weight) in image.accumulators.items():
            previous = sums.get(name, MetricAccumulator())
            sums[name] = MetricAccumulator(previous.total + float(total), previous.weight + float(weight))
    for name, (total, weight) in sums.items():
        scores[name] = total / weight if weight else _get_vacuous_score(name)
        if name.startswith(("centreline_", "class_")) and name.endswith("_recall"):
            scores.update(_compute_pooled_f1(name.removesuffix("_recall"), sums))
    return scores


def _average_detections(images: list[Detections], per_image: bool) -> tuple[float, float]:
    with_truth = [image for image in images if image.true_count]
    if not per_image or not with_truth:
        return compute_map_and_mar(images)
    precision, recall = np.mean([compute_map_and_mar([image]) for image in with_truth], axis=0).tolist()
    return precision, recall


def convert_to_common_unit(images: Sequence[ImageScores]) -> list[ImageScores]:
    """Convert the radius errors of all `images` to the unit of the first that has any.

    If some are in pixels and others in a physical unit, their mean is undefined, and all are discarded.
    """
    units = [image.unit for image in images if _has_radius_errors(image)] or [images[0].unit]
    if len(set(units)) == 1:
        return [replace(image, unit=units[0]) for image in images]
    common_unit = None if None in units or PIXELS in units else units[0]
    return [_convert_radius_errors(image, common_unit) for image in images]


def _has_radius_errors(image: ImageScores) -> bool:
    return any(image.accumulators[name].weight for name in image.accumulators.keys() & RADIUS_ERRORS)


def _convert_radius_errors(image: ImageScores, unit: str | None) -> ImageScores:
    accumulators = dict(image.accumulators)
    for name in accumulators.keys() & RADIUS_ERRORS:
        total, weight = accumulators[name]
        if weight and unit is not None and image.unit is not None:
            accumulators[name] = MetricAccumulator(total * get_unit_factor(image.unit, unit), weight)
        else:
            accumulators[name] = MetricAccumulator()
    return replace(image, accumulators=accumulators, unit=unit)


def _get_vacuous_score(name: str) -> float | None:
    """Return the score for graphs that have nothing for it to compare, which counts as agreement."""
    if name in (*RADIUS_ERRORS, "radius_error"):
        return None
    return 0.0 if name == "smd" or name.endswith("_error") else 1.0


def _compute_pooled_f1(prefix: str, sums: Accumulators) -> Scores:
    """Return precision and F1. An empty prediction has a precision of 1 only if the ground truth is empty too."""
    predicted, true = sums[f"{prefix}_precision"], sums[f"{prefix}_recall"]
    recall = true.total / true.weight if true.weight else 1.0
    precision = predicted.total / predicted.weight if predicted.weight else float(not true.weight)
    return {f"{prefix}_precision": precision, f"{prefix}_f1": compute_harmonic_mean(precision, recall)}


def compute_fold_statistics(images: Sequence[ImageScores], settings: Settings, fold_count: int = 5) -> Scores:
    """Compute the mean and the standard deviation of each score over consecutive folds of the images.

    Args:
        images: The results of `score_image`.
        settings: The settings with which they were scored.
        fold_count: The number of folds.

    Returns:
        `NAME_fold_mean` and `NAME_fold_std` for each score, or nothing if there are fewer images than folds.
    """
    if len(images) < fold_count:
        return {}
    images = convert_to_common_unit(images)
    folds = np.array_split(np.arange(len(images)), fold_count)
    fold_scores = [summarize_scores([images[index] for index in fold], settings) for fold in folds]
    statistics: Scores = {}
    for name in dict.fromkeys(name for scores in fold_scores for name in scores):
        values = [value for scores in fold_scores if (value := scores.get(name)) is not None]
        statistics[f"{name}_fold_mean"] = float(np.mean(values)) if values else None
        statistics[f"{name}_fold_std"] = float(np.std(values, ddof=1)) if len(values) > 1 else None
    return statistics
