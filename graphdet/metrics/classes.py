"""The agreement of the edges' classes, such as artery and vein, by length."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphdet.errors import InputError, format_option, format_shape
from graphdet.graph import Graph
from graphdet.graph.attributes import FIRST_CLASS_LABEL, LABEL, MAX_CLASS_COUNT
from graphdet.metrics.pair import GraphPair
from graphdet.metrics.routes import NO_MATCH

_NO_CLASS = 0  # the code of a segment without a label; classes are coded from 1


class ClassLengths(NamedTuple):
    """Lengths of centreline for each of C classes, in pixels.

    Attributes:
        names: The name of each class that either graph has.
        true: (C,) the true length.
        matched: (C,) the part of `true` that has a prediction of any class, or of none, within the tolerance.
        recalled: (C,) the part of `matched` whose nearest prediction has the same class.
        predicted: (C,) the predicted length, except where it matches ground truth without a class.
        correct: (C,) the part of `predicted` that matches ground truth of the same class.
    """

    names: list[str]
    true: np.ndarray
    matched: np.ndarray
    recalled: np.ndarray
    predicted: np.ndarray
    correct: np.ndarray


def compare_classes(pair: GraphPair, class_names: Sequence[str] | None) -> ClassLengths | None:
    """Compare the label of each segment of centreline with that of its match in `pair.adaptive_match`.

    Args:
        pair: The graphs. True labels are sampled from its `class_map` if it has one.
        class_names: The names of the class numbers 1, 2, and so on; see `Settings`.

    Returns:
        None if the ground truth has no classes, or more labels than `MAX_CLASS_COUNT`. Also None, with a warning, if
        one graph numbers its classes and the other names them, because the correspondence is then unknown.
    """
    truth, prediction = pair.canonical
    if pair.class_map is None and LABEL not in truth.edge_attributes:
        return None
    match = pair.adaptive_match
    true_labels = _get_labels(truth)[match.true.edges] if pair.class_map is None else _sample_class_map(pair)
    true_names, true_indices = _name_labels(true_labels, class_names)
    predicted_names, predicted_indices = _name_labels(_get_labels(prediction)[match.predicted.edges], class_names)
    if not 0 < sum(map(bool, true_names)) <= MAX_CLASS_COUNT or not _check_comparable(true_names, predicted_names):
        return None

    names = sorted({"", *true_names, *predicted_names})  # "" sorts first, and so gets the code `_NO_CLASS`
    true_codes = np.searchsorted(names, true_names)[true_indices]
    predicted_codes = np.searchsorted(names, np.array(predicted_names, str))[predicted_indices]
    # The appended code is selected by `NO_MATCH`, which is -1, and equals no class.
    codes_at_truth = np.append(predicted_codes, NO_MATCH)[match.true_matches]
    codes_at_prediction = np.append(true_codes, NO_MATCH)[match.predicted_matches]

    def sum_lengths(codes: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        return np.bincount(codes, lengths, len(names))[1:] * match.unit_length / pair.pixel_size

    return ClassLengths(
        names=names[1:],
        true=sum_lengths(true_codes, match.true.lengths),
        matched=sum_lengths(true_codes, match.true.lengths * (codes_at_truth != NO_MATCH)),
        recalled=sum_lengths(true_codes, match.true.lengths * (codes_at_truth == true_codes)),
        predicted=sum_lengths(predicted_codes, match.predicted.lengths * (codes_at_prediction != _NO_CLASS)),
        correct=sum_lengths(predicted_codes, match.predicted.lengths * (codes_at_prediction == predicted_codes)),
    )


def _get_labels(graph: Graph) -> np.ndarray:
    return graph.edge_attributes.get(LABEL, np.zeros(len(graph.edges), int))


def _sample_class_map(pair: GraphPair) -> np.ndarray:
    """Return the value of `pair.class_map` at the midpoint of each true segment."""
    assert pair.class_map is not None
    shape = pair.class_map.shape
    expected_shape = pair.truth.shape or pair.prediction.shape
    is_consistent = len(shape) == pair.truth.spatial_dims and (
        expected_shape is None or np.array_equal(np.ceil(np.multiply(shape, pair.scale)), expected_shape)
    )
    if not is_consistent:
        raise InputError(
            f"the class image is {format_shape(shape)}, unlike the graphs' image; they must share one grid."
        )
    match = pair.adaptive_match
    indices = np.rint(match.true.midpoints * match.unit_length / pair.spacing / pair.scale).astype(int)
    return pair.class_map[tuple(indices.clip(0, np.subtract(shape, 1)).T)]


def _name_labels(labels: np.ndarray, class_names: Sequence[str] | None) -> tuple[list[str], np.ndarray]:
    """Return the name of each distinct label, with "" for no class, and each label's index into those names."""
    distinct, indices = np.unique(labels, return_inverse=True)
    return [_name_label(label, class_names) for label in distinct.tolist()], indices


def _name_label(label: str | float, class_names: Sequence[str] | None) -> str:
    # Some file formats store class numbers as text or as floats.
    if isinstance(label, str) and not label.isdecimal():
        return label
    number = np.nan_to_num(float(label))
    if class_names is None:
        return np.format_float_positional(number, trim="-") if number else ""
    return next((str(name) for value, name in enumerate(class_names, FIRST_CLASS_LABEL) if value == number), "")


def _check_comparable(true_names: list[str], predicted_names: list[str]) -> bool:
    """Warn and return False if one list has only numbers and the other only names."""
    true_kinds, predicted_kinds = (
        {name.isdecimal() for name in names if name} for names in (true_names, predicted_names)
    )
    if not predicted_kinds or true_kinds & predicted_kinds:
        return True
    numbered, named = ("ground truth", "prediction") if True in true_kinds else ("prediction", "ground truth")
    warnings.warn(
        f"Classes are not scored, because the {numbered} numbers them and the {named} names them. "
        f"Give the names of 1, 2 and so on, such as {format_option('class_names', ['artery', 'vein'])}.",
        stacklevel=2,
    )
    return False
