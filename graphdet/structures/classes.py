"""From the `label` of edges to a model's class indices."""

from collections.abc import Sequence

import numpy as np

from graphdet.errors import InputError
from graphdet.graph import Graph
from graphdet.graph.arms import encode_classes
from graphdet.graph.attributes import FIRST_CLASS_LABEL, LABEL

type Classes = tuple[str, ...] | tuple[int, ...]

UNSCORED = -1  # the class index of an edge that takes no part in the class loss


def parse_classes(classes: Sequence[str] | Sequence[int] | None) -> Classes:
    """Return `classes` as a tuple, which is empty for None.

    Raises:
        InputError: Unless they are at least two distinct names, or at least two distinct numbers other than 0.
    """
    if not classes:
        return ()
    has_one_type = isinstance(classes, list | tuple) and set(map(type, classes)) in ({str}, {int})
    if not has_one_type or not all(classes) or len(set(classes)) < max(len(classes), 2):
        raise InputError(
            f"classes must be two or more distinct names, or label values other than 0, such as ('artery', 'vein'); "
            f"got {classes!r}."
        )
    return tuple(classes)  # type: ignore[return-value]


def encode_labels(graph: Graph, classes: Classes) -> np.ndarray:
    """Return the (E,) index in `classes` of each edge's `label`, or `UNSCORED` if it is none of them.

    If the classes are names and the labels are numbers, label 1 is the first class.
    """
    indices = np.full(len(graph.edges), UNSCORED)
    labels = graph.edge_attributes.get(LABEL)
    if labels is None:
        return indices
    is_text = labels.dtype.kind == "U"
    for index, name in enumerate(classes):
        number = FIRST_CLASS_LABEL + index if isinstance(name, str) else name
        indices[labels == (str(name) if is_text else number)] = index
    return indices


def decode_labels(indices: np.ndarray, classes: Classes) -> np.ndarray:
    """Return the labels for class `indices`. `UNSCORED` gives "" or 0."""
    no_label = "" if isinstance(classes[0], str) else 0
    return np.array([*classes, no_label])[indices]


def list_labels(graph: Graph) -> frozenset:
    """Return the distinct values of the edges' `label`, other than "", 0 and NaN."""
    return frozenset(encode_classes(graph)[0])
