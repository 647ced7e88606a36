"""Application of each value's `Rule` when nodes and edges are split, joined or merged.

The functions take the graph before the change, and return the new `node_values` or `edge_values`. A `group` maps each
node or edge to the index of the one that replaces it. Those indices are consecutive from 0.
"""

from collections.abc import Callable

import numpy as np

from graphdet.graph.attributes import LABEL, LABEL_PROBABILITY, Rule
from graphdet.graph.graph import Graph, Values

_MIN_WEIGHT = 1e-12  # so that a group of zero-length edges still has a mean


def split_edge_values(graph: Graph, edge: np.ndarray, fraction: np.ndarray) -> dict[str, np.ndarray]:
    """Return the values of segments of edges.

    Args:
        graph: The graph of the whole edges.
        edge: (K,) the edge of each segment.
        fraction: (K,) the length of each segment as a fraction of its edge's.
    """
    return {
        name: values[edge] * fraction if graph.rule_of(name, values) == Rule.SUM else values[edge]
        for name, values in graph.edge_values.items()
    }


def interpolate_node_values(graph: Graph, edge: np.ndarray, fraction: np.ndarray) -> dict[str, np.ndarray]:
    """Return the values of new nodes on edges: the nearer end's class, the edge's score, and the rest interpolated.

    Args:
        graph: The graph without the new nodes.
        edge: (K,) the edge of each new node.
        fraction: (K,) its position, from 0 at the edge's first node to 1 at the second.
    """
    result = {}
    for name, values in graph.node_values.items():
        first, second = values[graph.edges[edge].T]
        rule = graph.rule_of(name, values)
        if name == "node_score" and graph.edge_score is not None:
            result[name] = graph.edge_score[edge]
        elif rule == Rule.SCORE:
            result[name] = np.minimum(first, second)
        elif rule == Rule.CLASS:
            result[name] = np.where(fraction <= 0.5, first, second)
        elif rule == Rule.SUM:
            result[name] = np.zeros_like(first)
        else:
            result[name] = (1 - fraction) * first + fraction * second
    return result


def join_edge_values(graph: Graph, group: np.ndarray, lengths: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """Return the values of edges that each replace a chain of edges. The class with the greatest length wins.

    Args:
        graph: The graph of the original edges.
        group: (E,) the chain of each edge.
        lengths: `graph.lengths`, if the caller has already computed them.
    """
    weights = (graph.lengths if lengths is None else lengths) + _MIN_WEIGHT
    return _combine_values(graph, graph.edge_values, group, weights, np.fmin)


def merge_node_values(graph: Graph, group: np.ndarray) -> dict[str, np.ndarray]:
    """Return the values of nodes that each replace a `group` of the nodes of `graph`. The most frequent class wins."""
    return _combine_values(graph, graph.node_values, group, np.ones(len(group)), np.fmax)


def average_duplicates(graph: Graph, values: Values, group: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
    """Combine several predictions of the same nodes or edges: classes by a weighted vote, and the rest by their mean.

    Args:
        graph: The concatenated predictions.
        values: `graph.node_values` or `graph.edge_values`.
        group: The node or edge that each prediction represents.
        weights: The weight of each prediction.
    """
    averaged = {
        name: (_vote_on_class if graph.rule_of(name, array) == Rule.CLASS else _compute_mean)(array, group, weights)
        for name, array in values.items()
    }
    return averaged | _average_label_probability(values, averaged, group, weights)


def find_class_boundaries(graph: Graph) -> np.ndarray:
    """Return an (N,) mask of the nodes at which edges of different classes meet."""
    is_boundary = np.zeros(len(graph.nodes), bool)
    ends = graph.edges.ravel()
    for name, values in graph.edge_attributes.items():
        if graph.rule_of(name, values) == Rule.CLASS:
            classes = _encode_classes(values).repeat(2)
            is_boundary[ends[classes != _pick_group_member(classes, ends)[ends]]] = True
    return is_boundary


def find_informative_nodes(graph: Graph) -> np.ndarray:
    """Return an (N,) mask of the nodes whose class differs from a neighbour's, or that hold a non-zero `Rule.SUM`."""
    is_informative = np.zeros(len(graph.nodes), bool)
    for name, values in graph.node_attributes.items():
        rule = graph.rule_of(name, values)
        if rule == Rule.CLASS:
            first, second = _encode_classes(values)[graph.edges.T]
            is_informative[graph.edges[first != second]] = True
        elif rule == Rule.SUM:
            is_informative |= np.nan_to_num(values) != 0
    return is_informative


def _combine_values(
    graph: Graph, values: Values, group: np.ndarray, weights: np.ndarray, score_reduction: np.ufunc
) -> dict[str, np.ndarray]:
    exponent = graph.spatial_dims - 1  # a tube's cross-section grows with this power of its radius
    reductions: dict[Rule, Callable[[np.ndarray], np.ndarray]] = {
        Rule.CLASS: lambda array: _vote_on_class(array, group, weights),
        Rule.MEAN: lambda array: _compute_mean(array, group, weights),
        Rule.LENGTH: lambda array: _compute_mean(array, group, weights),
        Rule.RADIUS: lambda array: _compute_mean(array**exponent, group, weights) ** (1 / exponent),
        Rule.SUM: lambda array: np.bincount(group, array),
        Rule.SCORE: lambda array: _reduce_groups(array, group, score_reduction),
    }
    combined = {name: reductions[graph.rule_of(name, array)](array) for name, array in values.items()}
    return combined | _average_label_probability(values, combined, group, weights)


def _average_label_probability(
    values: Values, combined: Values, group: np.ndarray, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """Average "label_probability" over the members that have their group's label. The others' is of another class."""
    if LABEL not in values or LABEL_PROBABILITY not in values or values[LABEL_PROBABILITY].dtype.kind != "f":
        return {}
    has_group_label = values[LABEL] == combined[LABEL][group]
    return {LABEL_PROBABILITY: _compute_mean(values[LABEL_PROBABILITY], group, weights * has_group_label)}


def _compute_mean(values: np.ndarray, group: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted mean of each group, ignoring NaN. It is NaN for a group without other values."""
    is_nan = np.isnan(values)
    if is_nan.any():
        values = np.where(is_nan, 0, values)
        weights = np.where(is_nan, 0, weights)
    with np.errstate(invalid="ignore"):
        return np.bincount(group, values * weights) / np.bincount(group, weights)


def _reduce_groups(values: np.ndarray, group: np.ndarray, reduction: np.ufunc) -> np.ndarray:
    result = _pick_group_member(values, group)
    reduction.at(result, group, values)
    return result


def _vote_on_class(values: np.ndarray, group: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the class with the greatest total weight in each group, and the lowest class on a tie."""
    result = _pick_group_member(values, group)
    is_mixed = np.zeros(len(result), bool)
    is_mixed[group[values != result[group]]] = True
    voters = np.flatnonzero(is_mixed[group])
    classes, class_indices = np.unique(values[voters], return_inverse=True)
    if len(classes):
        candidates, votes = np.unique(group[voters] * len(classes) + class_indices, return_inverse=True)
        candidate_group, candidate_class = np.divmod(candidates, len(classes))
        ranked = np.lexsort([-np.bincount(votes, weights[voters]), candidate_group])
        winners = ranked[np.unique(candidate_group[ranked], return_index=True)[1]]
        result[candidate_group[winners]] = classes[candidate_class[winners]]
    return result


def _pick_group_member(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    result = np.zeros(group.max(initial=-1) + 1, values.dtype)
    result[group] = values
    return result


def _encode_classes(values: np.ndarray) -> np.ndarray:
    """Encode classes as integers, so that NaN compares equal to itself."""
    return values if values.dtype.kind in "ib" else np.unique(values, return_inverse=True)[1]
