"""Detection of predictions that are in the wrong unit or coordinate frame.

An inaccurate prediction must still be scored. A prediction is therefore rejected only if it lies where no prediction
for the image can, or if inverting a common mistake makes many of its landmarks (junctions and endpoints) match those of
the ground truth. Lengths are in pixels, or in metres on a map.
"""

import itertools
from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from graphdet.errors import InputError, format_option, format_shape
from graphdet.graph import Graph

_LANDMARK_TOLERANCE = 5.0
# A mistake explains a prediction if the matches after its inversion reach all three of these limits.
_MIN_MATCH_COUNT = 12
_MIN_MATCH_FRACTION = 0.5  # of all landmarks
_MIN_MATCH_GAIN = 3  # over the matches before the inversion
_MIN_SCALE_RATIO = 1.5  # graphs whose sizes differ by less may both be in pixels
_BORDER_TOLERANCE = 0.25  # as a fraction of the image size: nodes no farther outside the image count as inside
# A graph that was traced on pixels has a mean edge length within this range.
_MIN_MEAN_EDGE_LENGTH = 0.3
_MAX_MEAN_EDGE_LENGTH = 2000.0
_MAX_SIZE_RATIO = 20
_LARGE_IMAGE_SIZE = 2048.0  # two small graphs that are this far apart may still belong to one image


def check_same_frame(truth: Graph, prediction: Graph, is_map: bool = False) -> None:
    """Reject a prediction that is evidently not in the coordinates of its ground truth.

    Args:
        truth: The ground truth, with its image's shape and spacing if they are known.
        prediction: A graph with the same number of axes.
        is_map: Whether both are on a grid of one metre per pixel.

    Raises:
        InputError: The message names the likely cause.
    """
    if not len(truth.edges) or not len(prediction.edges):
        return
    if is_map and _are_disjoint(truth, prediction):
        kilometres = np.linalg.norm(prediction.nodes.mean(0) - truth.nodes.mean(0)) / 1000
        raise InputError(
            f"the prediction lies {kilometres:,.1f} km from the truth, so it probably is of another tile, has latitude "
            "and longitude swapped, or is in a coordinate system that its file does not name; check its coordinates."
        )
    true_landmarks = KDTree(_get_landmarks(truth))
    landmarks = _get_landmarks(prediction)
    mean_count = (true_landmarks.n + len(landmarks)) / 2
    match_count = _count_matches(true_landmarks, landmarks)
    if _MIN_MATCH_GAIN * match_count > mean_count:
        return

    if not _describe_displacement(truth.nodes, prediction.nodes):
        # A small offset is the prediction's own error, even on a street grid that would also match when mirrored.
        fitted = _fit_to_bounds(landmarks, prediction.nodes, truth.nodes)
        match_count = max(match_count, _count_matches(true_landmarks, fitted))
    required_count = max(_MIN_MATCH_COUNT, _MIN_MATCH_FRACTION * mean_count, _MIN_MATCH_GAIN * match_count)
    if required_count <= min(true_landmarks.n, len(landmarks)):
        for mistake, corrected in _invert_common_mistakes(truth, prediction, landmarks):
            if _count_matches(true_landmarks, corrected) >= required_count:
                raise _make_frame_error(f"the prediction would fit the truth, but {mistake}")
    if problem := _describe_size_mismatch(truth, prediction) or _describe_position_mismatch(truth, prediction):
        raise _make_frame_error(problem)


def _make_frame_error(problem: str) -> InputError:
    return InputError(
        f"{problem}; give both as array indices of one image, or give that with {format_option('image')}."
    )


def _get_landmarks(graph: Graph) -> np.ndarray:
    degrees = graph.degrees
    return graph.nodes[(degrees == 1) | (degrees > 2)]


def _count_matches(true_landmarks: KDTree, landmarks: np.ndarray) -> int:
    distances, nearest = true_landmarks.query(landmarks, distance_upper_bound=_LANDMARK_TOLERANCE)
    return len(np.unique(nearest[np.isfinite(distances)]))


def _invert_common_mistakes(truth: Graph, prediction: Graph, landmarks: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the description of each common mistake, and the prediction's `landmarks` with that mistake inverted."""
    if truth.spacing is not None:
        yield "it is in the unit of the spacing", landmarks / truth.spacing
    image_centre = _compute_bounds(truth.nodes).mean(0) if truth.shape is None else np.subtract(truth.shape, 1) / 2
    for order, signs in _list_orientations(truth.spatial_dims):
        orientation = _describe_orientation(order, signs)
        if orientation:
            yield orientation, image_centre + (landmarks[:, order] - image_centre) * signs
        if displacement := _describe_displacement(truth.nodes, prediction.nodes[:, order]):
            fitted = _fit_to_bounds(landmarks[:, order] * signs, prediction.nodes[:, order] * signs, truth.nodes)
            yield f"{orientation}, and {displacement}" if orientation else displacement, fitted


def _fit_to_bounds(points: np.ndarray, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Apply to `points` the scaling and translation that map the bounding box of `source` to that of `target`."""
    return target.min(0) + (points - source.min(0)) * _compute_extent(target) / _compute_extent(source)


def _list_orientations(spatial_dims: int) -> Iterator[tuple[list[int], np.ndarray]]:
    """Yield the original and the reversed axis order with each combination of signs, starting with the identity."""
    for signs in itertools.product((1, -1), repeat=spatial_dims):
        yield list(range(spatial_dims)), np.array(signs)
        yield list(reversed(range(spatial_dims))), np.array(signs)


def _describe_orientation(order: list[int], signs: np.ndarray) -> str:
    descriptions = []
    if order != sorted(order):
        descriptions.append("its axes are swapped, as (x, y) for (row, column)")
    if len(mirrored := np.flatnonzero(signs < 0)):
        example = "between LPS and RAS" if len(mirrored) == 2 and len(signs) == 3 else "when y points up"
        descriptions.append(f"it is mirrored along axis {' and '.join(map(str, mirrored))}, as {example}")
    return ", and ".join(descriptions)


def _describe_displacement(true_nodes: np.ndarray, nodes: np.ndarray) -> str:
    """Describe the change of scale or position, or return "" if it is small enough to be the prediction's own error."""
    true_extent = _compute_extent(true_nodes)
    scales = _compute_extent(nodes) / true_extent
    if max(scales.max(), 1 / scales.min()) >= _MIN_SCALE_RATIO:
        factors = format_shape(f"{scale:.3g}" for scale in scales)
        return f"it is {factors} times as large, as in another unit or resolution"
    if np.linalg.norm(_compute_bounds(nodes).mean(0) - _compute_bounds(true_nodes).mean(0)) > true_extent.max() / 2:
        return "it is shifted, as in a world frame or another crop"
    return ""


def _describe_size_mismatch(truth: Graph, prediction: Graph) -> str:
    ratio = _compute_extent(prediction.nodes).max() / _compute_extent(truth.nodes).max()
    smaller, larger = (prediction, truth) if ratio < 1 else (truth, prediction)
    has_short_edges = 0 < _compute_mean_edge_length(smaller) < _MIN_MEAN_EDGE_LENGTH
    has_long_edges = _compute_mean_edge_length(larger) > _MAX_MEAN_EDGE_LENGTH
    if (has_short_edges or has_long_edges) and max(ratio, 1 / ratio) > _MAX_SIZE_RATIO:
        return (
            f"the prediction is {ratio:.3g} times as large as the truth, so one of them is probably in another unit, "
            "in degrees, or in fractions of the image"
        )
    return ""


def _describe_position_mismatch(truth: Graph, prediction: Graph) -> str:
    is_truth_inside = _compute_outside_fraction(truth.nodes, truth) <= 0.5
    is_shape_known = is_truth_inside and truth.shape is not None
    if is_truth_inside and _compute_outside_fraction(prediction.nodes, truth) > 0.5:
        symptom = "most of the prediction lies outside the truth's image"
    elif not is_shape_known and _are_disjoint(truth, prediction):
        symptom = "the prediction lies far from the truth"
    else:
        return ""
    causes = "is of another image, is in another unit or frame (such as LPS for RAS), or has x and y swapped"
    return f"{symptom}, so it probably {causes}"


def _compute_outside_fraction(nodes: np.ndarray, truth: Graph) -> float:
    """Return the fraction of `nodes` that lie outside the image of `truth`."""
    if truth.shape is not None:
        tolerance = _BORDER_TOLERANCE * max(truth.shape) + _LANDMARK_TOLERANCE
        return float(((nodes < -tolerance) | (nodes > np.add(truth.shape, tolerance))).any(1).mean())
    if truth.spacing is None and truth.nodes.min() >= -1:  # array indices, so the image begins at 0
        tolerance = _BORDER_TOLERANCE * truth.nodes.max() + _LANDMARK_TOLERANCE
        return float((nodes < -tolerance).any(1).mean())
    return 0.0


def _are_disjoint(truth: Graph, prediction: Graph) -> bool:
    """Return whether the graphs are too far apart to belong to the same image."""
    true_low, true_high = _compute_bounds(truth.nodes)
    low, high = _compute_bounds(prediction.nodes)
    distance = np.linalg.norm(np.maximum(low - true_high, true_low - high).clip(0))
    max_diagonal = max(np.linalg.norm(true_high - true_low), np.linalg.norm(high - low))
    are_networks = min(len(_get_landmarks(truth)), len(_get_landmarks(prediction))) >= _MIN_MATCH_COUNT
    return bool(distance > max_diagonal and (are_networks or distance > _LARGE_IMAGE_SIZE))


def _compute_bounds(points: np.ndarray) -> np.ndarray:
    """Return the (2, D) lower and upper corner of the bounding box of `points`."""
    return np.array([points.min(0), points.max(0)])


def _compute_extent(points: np.ndarray) -> np.ndarray:
    """Return the (D,) size of the bounding box of `points`, clipped above 0 so that it can be a divisor."""
    return np.ptp(points, axis=0).clip(1e-12)


def _compute_mean_edge_length(graph: Graph) -> float:
    starts, ends = graph.nodes[graph.edges.T]
    return float(np.linalg.norm(ends - starts, axis=1).mean())
