"""Scores whose tolerances follow the radii of the ground truth, so that they compare across resolutions.

Lengths in this module are multiples of a unit length: half the median radius of the true edges, but at least the
finest spacing and half the coarsest.
"""

from typing import NamedTuple

import numpy as np

from graphdet.graph import Graph
from graphdet.graph.ragged import choose_even_indices
from graphdet.metrics.arc_length import EPSILON, ArcLengthGraph
from graphdet.metrics.centreline import CentrelineSegments
from graphdet.metrics.routes import NO_MATCH, ResampledGraph, choose_route_sources, compare_route_lengths

MAX_LOG_ERROR = 3.0  # a factor of 20; also the error of an empty prediction
_RADIUS_MARGIN = 1.0  # the tolerance is the local true radius plus this
_MIN_TOLERANCE = 2.5
_CONTROL_POINT_SPACING = 15
_MAX_CONTROL_POINTS = 20_000
_MAX_ROUTE_SOURCES = 500
_MAX_SNAP_DISTANCE = 5.0
_MIN_ROUTE_LENGTH = 20.0
_MAX_ROUTE_LENGTH = 200.0


class AdaptiveMatch(NamedTuple):
    """The nearest segment of the other graph for each segment of two graphs.

    Attributes:
        unit_length: The unit of the segments' coordinates, in the unit of the graphs' spacing.
        true: The segments of the ground truth.
        predicted: The segments of the prediction.
        true_matches: For each true segment, the nearest predicted segment within the tolerance, or `NO_MATCH`.
        predicted_matches: For each predicted segment, the nearest true segment within the tolerance, or `NO_MATCH`.
    """

    unit_length: float
    true: CentrelineSegments
    predicted: CentrelineSegments
    true_matches: np.ndarray
    predicted_matches: np.ndarray

    def compute_precision_and_recall(self) -> tuple[float, float]:
        """Return the matched fractions of the predicted and of the true length.

        The matched predicted length is limited to the matched true length, so that a mesh or a duplicate inside one
        vessel lowers the precision.
        """
        recalled_length = self.true.lengths[self.true_matches != NO_MATCH].sum()
        if not recalled_length or not self.predicted.lengths.any():
            return 0.0, 0.0
        correct_length = min(self.predicted.lengths[self.predicted_matches != NO_MATCH].sum(), recalled_length)
        return float(correct_length / self.predicted.lengths.sum()), float(recalled_length / self.true.lengths.sum())


def match_adaptively(truth: Graph, prediction: Graph) -> AdaptiveMatch:
    """Match the centrelines of two graphs on one grid, within the true radius plus 1 but at least 2.5 unit lengths."""
    radius = np.zeros(len(truth.edges)) if truth.radius is None else truth.radius
    spacing = np.array(truth.spacing or 1.0)
    median_radius = np.median(radius) if len(radius) else 0.0
    unit_length = float(max(spacing.min(), spacing.max() / 2, median_radius / 2))
    true, predicted = (
        CentrelineSegments.from_graph(graph.replace(nodes=graph.nodes * spacing / unit_length))
        for graph in (truth, prediction)
    )

    tolerances = np.maximum(radius[true.edges] / unit_length + _RADIUS_MARGIN, _MIN_TOLERANCE) + EPSILON
    max_tolerance = tolerances.max(initial=0)
    distances, nearest = true.find_nearest_segments(predicted, max_tolerance)
    true_matches = np.where(distances <= tolerances, nearest, NO_MATCH)
    distances, nearest = predicted.find_nearest_segments(true, max_tolerance)
    # SciPy returns the index len(tolerances) where there is no neighbour.
    predicted_matches = np.where(distances <= np.append(tolerances, 0)[nearest], nearest, NO_MATCH)
    return AdaptiveMatch(unit_length, true, predicted, true_matches, predicted_matches)


def compute_route_similarities(
    truth: ArcLengthGraph, prediction: ArcLengthGraph, unit_length: float
) -> tuple[float, float]:
    """Return the mean similarity in length, from 0 to 1, over the routes of `truth` and over those of `prediction`.

    Routes are 20 to 200 times `unit_length` long, and join evenly spaced points. Unlike APLS, the score therefore
    measures local connectivity, and does not depend on the size of the image.
    """
    if not truth.total_length or not prediction.total_length:
        return 0.0, 0.0
    true = ResampledGraph(truth, unit_length, node_spacing=1.0)
    predicted = ResampledGraph(prediction, unit_length, node_spacing=1.0)
    return _compute_route_similarity(true, predicted), _compute_route_similarity(predicted, true)


def _compute_route_similarity(source: ResampledGraph, target: ResampledGraph) -> float:
    sample_count = len(source.samples.branch)
    controls = choose_even_indices(
        sample_count, min(max(sample_count // _CONTROL_POINT_SPACING, 2), _MAX_CONTROL_POINTS)
    )
    controls += (sample_count - 1 - controls[-1]) // 2  # centres them, so that the first is not always an endpoint
    matches = target.find_nearest_nodes(source, controls, _MAX_SNAP_DISTANCE)[:, 0]
    is_snapped = matches != NO_MATCH

    starts = choose_route_sources(source, target, len(controls))
    starts = starts[choose_even_indices(len(starts), _MAX_ROUTE_SOURCES)]
    source_lengths = source.compute_route_lengths(controls, starts, _MAX_ROUTE_LENGTH + EPSILON)
    # A route that is twice as long as the original already scores 0.
    target_lengths = target.compute_route_lengths(np.where(is_snapped, matches, 0), starts, 2 * _MAX_ROUTE_LENGTH)
    target_lengths[~is_snapped[starts]] = target_lengths[:, ~is_snapped] = np.inf
    similarities = compare_route_lengths(source_lengths, target_lengths, _MIN_ROUTE_LENGTH)
    return float(similarities.mean() if len(similarities) else is_snapped.mean())


def compute_log_errors(truth: Graph, prediction: Graph) -> dict[str, float]:
    """Return |log(predicted / true)|, up to `MAX_LOG_ERROR`, of the length, the junction count and the mean radius.

    The keys are "length_error", "junction_error" and, if the graphs have radii, "radius_error".
    """
    true, predicted = _summarize_morphometry(truth), _summarize_morphometry(prediction)
    if not true or not predicted:
        return dict.fromkeys(true or predicted, MAX_LOG_ERROR)
    return {
        name: min(abs(float(np.log(predicted[name] / true[name]))), MAX_LOG_ERROR) for name in true if name in predicted
    }


def _summarize_morphometry(graph: Graph) -> dict[str, float]:
    """Return the positive quantities of `compute_log_errors`, or nothing for a graph without length."""
    lengths = graph.lengths
    if not lengths.any():
        return {}
    quantities = {"length_error": lengths.sum(), "junction_error": np.count_nonzero(graph.degrees > 2) + 1}
    if graph.radius is not None and graph.radius @ lengths > 0:
        quantities["radius_error"] = np.average(graph.radius, weights=lengths)
    return quantities
