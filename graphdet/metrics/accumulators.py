"""One image's contribution to each score. `METRIC_FUNCTIONS` lists one function per metric."""

from collections.abc import Callable
from typing import NamedTuple

from graphdet.graph.graph import compute_pixel_size
from graphdet.graph.topology import compute_betti_numbers
from graphdet.metrics.adaptive import compute_log_errors, compute_route_similarities
from graphdet.metrics.apls import compute_apls
from graphdet.metrics.centreline import compute_overlap, count_matched_points
from graphdet.metrics.classes import compare_classes
from graphdet.metrics.edge_radius import compute_edge_radius_error
from graphdet.metrics.pair import GraphPair
from graphdet.metrics.settings import Settings
from graphdet.metrics.street_mover import compute_street_mover_distance
from graphdet.metrics.topo import compute_topo

_SMD_POINTS_PER_PATCH = 100
_MAX_SMD_POINTS = 1000
# The published lengths of TOPO, in metres. The papers apply them to patches of 128 pixels.
_TOPO_STEP = 5.556
_TOPO_PATCH_SIZE = 128
_TOPO_TOLERANCE_STEPS = 2
_TOPO_RADIUS_STEPS = 30


class MetricAccumulator(NamedTuple):
    """A score over many images is the sum of their `total` divided by the sum of their `weight`."""

    total: float = 0.0
    weight: float = 0.0


type Accumulators = dict[str, MetricAccumulator]


def compute_harmonic_mean(first: float, second: float) -> float:
    """Return the harmonic mean of two scores, or 0 if both are 0."""
    return 2 * first * second / (first + second) if first + second else 0.0


def _score_smd(pair: GraphPair, settings: Settings) -> Accumulators:
    true, predicted = pair.curves
    if true.total_length and predicted.total_length:
        count = min(_SMD_POINTS_PER_PATCH * pair.patch_count, _MAX_SMD_POINTS)
        distance = compute_street_mover_distance(true, predicted, pair.spacing * pair.patch_size, count)
    else:  # every point counts as crossing the whole image, which no real prediction exceeds
        distance = float(((pair.image_size / pair.patch_size).clip(1) ** 2).sum())
    return _weight_per_image(pair, smd=distance)


def _score_topo(pair: GraphPair, settings: Settings) -> Accumulators:
    default_step = _TOPO_STEP
    if not pair.is_map:
        default_step *= compute_pixel_size(pair.patch_size) * pair.pixel_size / _TOPO_PATCH_SIZE
    scores = compute_topo(
        *pair.curves,
        step=settings.topo_step or default_step,
        tolerance=settings.topo_tolerance or _TOPO_TOLERANCE_STEPS * default_step,
        radius=settings.topo_radius or _TOPO_RADIUS_STEPS * default_step,
    )
    return _weight_per_image(
        pair,
        topo_precision=scores.precision,
        topo_recall=scores.recall,
        topo_f1=compute_harmonic_mean(scores.precision, scores.recall),
        topo_matched_recall=scores.matched_recall,
    )


def _score_apls(pair: GraphPair, settings: Settings) -> Accumulators:
    similarities = compute_apls(*pair.curves, settings.apls_metre or pair.pixel_size)
    return _weight_per_image(pair, apls=compute_harmonic_mean(*similarities), apls_arithmetic=sum(similarities) / 2)


def _score_centreline(pair: GraphPair, settings: Settings) -> Accumulators:
    truth, prediction = pair.canonical
    true = compute_overlap(truth, prediction, pair.centreline_tolerance)
    predicted = compute_overlap(prediction, truth, pair.centreline_tolerance)
    return {
        "centreline_precision": MetricAccumulator(predicted.matched_length, predicted.length),
        "centreline_recall": MetricAccumulator(true.matched_length, true.length),
        "radius_mae": MetricAccumulator(float(true.radius_errors.sum()), len(true.radius_errors)),
    }


def _score_edge_radius(pair: GraphPair, settings: Settings) -> Accumulators:
    error = compute_edge_radius_error(pair.truth, pair.prediction, pair.patch_size)
    return {"edge_radius_mae": MetricAccumulator() if error is None else MetricAccumulator(error, 1)}


def _score_junctions(pair: GraphPair, settings: Settings) -> Accumulators:
    true = pair.truth.nodes[pair.truth.degrees > 2]
    predicted = pair.prediction.nodes[pair.prediction.degrees > 2]
    match_count = count_matched_points(true, predicted, pair.junction_tolerance)
    return {"junction_f1": MetricAccumulator(2 * match_count, len(true) + len(predicted))}


def _score_betti_numbers(pair: GraphPair, settings: Settings) -> Accumulators:
    accumulators = {}
    for order, (true, predicted) in enumerate(
        zip(compute_betti_numbers(pair.truth), compute_betti_numbers(pair.prediction))
    ):
        error = abs(true - predicted)
        accumulators[f"betti{order}_error"] = MetricAccumulator(error, 1)
        accumulators[f"betti{order}_relative_error"] = MetricAccumulator(2 * error / max(true + predicted, 1), 1)
    return accumulators


def _score_adaptively(pair: GraphPair, settings: Settings) -> Accumulators:
    precision, recall = pair.adaptive_match.compute_precision_and_recall()
    similarities = compute_route_similarities(*pair.curves, pair.adaptive_match.unit_length)
    accumulators = _weight_per_image(
        pair,
        adaptive_precision=precision,
        adaptive_recall=recall,
        adaptive_f1=compute_harmonic_mean(precision, recall),
        adaptive_route=compute_harmonic_mean(*similarities),
    )
    accumulators |= dict.fromkeys(("length_error", "junction_error", "radius_error"), MetricAccumulator())
    return accumulators | _weight_per_image(pair, **compute_log_errors(*pair.canonical))


def _score_classes(pair: GraphPair, settings: Settings) -> Accumulators:
    lengths = compare_classes(pair, settings.class_names)
    if lengths is None:
        return {}
    matched_length = lengths.matched.sum()
    accuracy = float(lengths.recalled.sum() / matched_length) if matched_length else 0.0
    accumulators = _weight_per_image(pair, class_accuracy=accuracy)
    for index, name in enumerate(lengths.names):
        accumulators[f"class_{name}_precision"] = MetricAccumulator(lengths.correct[index], lengths.predicted[index])
        accumulators[f"class_{name}_recall"] = MetricAccumulator(lengths.recalled[index], lengths.true[index])
    return accumulators


def _weight_per_image(pair: GraphPair, **scores: float) -> Accumulators:
    """Give `scores` a weight of 1, or of 0 if neither graph of `pair` has any length."""
    weight = float(any(curves.total_length for curves in pair.curves))
    return {name: MetricAccumulator(score * weight, weight) for name, score in scores.items()}


# In the order in which scores are reported. mAP is absent, because it is not a weighted mean over images.
METRIC_FUNCTIONS: dict[str, Callable[[GraphPair, Settings], Accumulators]] = {
    "smd": _score_smd,
    "topo": _score_topo,
    "apls": _score_apls,
    "centreline": _score_centreline,
    "edge_radius": _score_edge_radius,
    "junction": _score_junctions,
    "betti": _score_betti_numbers,
    "adaptive": _score_adaptively,
    "class": _score_classes,
}
