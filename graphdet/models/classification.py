"""From a network's local evidence for each class to one label for each edge. All lengths are in pixels."""

import numpy as np
from scipy.special import log_softmax, softmax

from graphdet.graph import Graph
from graphdet.graph.attributes import LABEL, LABEL_PROBABILITY
from graphdet.graph.ragged import compute_group_means
from graphdet.graph.vessels import extract_vessels, separate_classes, separate_crossings
from graphdet.models.settings import DetectorSettings
from graphdet.structures.classes import Classes, decode_labels

_LOGIT_PREFIX = "class_logit_"  # of edge attributes, which stitching keeps
# The log-odds that two adjacent edges have the same class, chosen on the val splits of `artery-vein`.
_VESSEL_COUPLING = 9.0  # along a vessel
_BRANCH_COUPLING = 0.8  # between a side branch and its parent; some are crossings whose far side was missed
# The network's errors are correlated, so the distance `class_smoothing` counts as this many independent observations.
_OBSERVATIONS_PER_SMOOTHING = 2.0
_PROPAGATION_STEPS = 80  # evidence travels one edge in each
_BALANCE_PRIOR_LENGTH = 1000.0  # a graph of this length is balanced halfway; a few vessels may all have one class


def attach_class_logits(graph: Graph, logits: np.ndarray) -> Graph:
    """Return `graph` with its (E, K) class `logits` as edge attributes, for `assign_classes`."""
    centred = logits - logits.mean(1, keepdims=True)
    return graph.with_attributes(edges={f"{_LOGIT_PREFIX}{index}": values for index, values in enumerate(centred.T)})


def assign_classes(graph: Graph, classes: Classes, settings: DetectorSettings) -> Graph:
    """Replace the logits of `attach_class_logits` by each edge's `label` and `label_probability`.

    Args:
        graph: A whole image's graph. Without logits it is returned as it is, unless it has no edges.
        classes: The label of each class.
        settings: Supplies `class_smoothing`, `balance_classes`, `split_crossings` and `crossing_penalty`.
    """
    attributes = dict(graph.edge_attributes)
    names = [f"{_LOGIT_PREFIX}{index}" for index in range(len(classes))]
    if len(graph.edges) and names[0] not in attributes:  # a downstream detector may set the labels itself
        return graph
    logits = np.nan_to_num(np.column_stack([attributes.pop(name, np.zeros(0)) for name in names]))
    graph = graph.replace(edge_attributes=attributes)
    if not len(graph.edges):
        return graph.with_attributes(edges={LABEL: decode_labels(np.zeros(0, int), classes), LABEL_PROBABILITY: []})

    if settings.balance_classes:
        logits = logits - graph.lengths @ logits / (graph.lengths.sum() + _BALANCE_PRIOR_LENGTH)
    if settings.class_smoothing:
        logits = infer_along_vessels(graph, logits, settings)
    probabilities = softmax(logits, axis=1)
    labels = decode_labels(probabilities.argmax(1), classes)
    graph = graph.with_attributes(edges={LABEL: labels, LABEL_PROBABILITY: probabilities.max(1)})
    if settings.split_crossings and graph.spatial_dims == 2:
        return separate_classes(separate_crossings(graph, different_labels_only=True))
    return graph


def infer_along_vessels(graph: Graph, logits: np.ndarray, settings: DetectorSettings) -> np.ndarray:
    """Combine the edges' evidence in a conditional random field, in which a vessel rarely changes its class.

    Args:
        graph: A graph with edges.
        logits: (E, K) local class logits of its edges.
        settings: As for `assign_classes`.

    Returns:
        (E, K) logits of each edge's marginal distribution.
    """
    vessel_graph, source_edges, edge_vessel = extract_vessels(graph)
    observation_counts = _OBSERVATIONS_PER_SMOOTHING * vessel_graph.lengths / settings.class_smoothing
    evidence = observation_counts[:, None] * logits[source_edges]
    marginals = propagate_beliefs(evidence, *_couple_edges(vessel_graph, settings))

    # The segment that two vessels share at a crossing is not in `vessel_graph`, and takes its vessel's mean.
    result = compute_group_means(edge_vessel[source_edges], marginals, np.ones(len(marginals)))[edge_vessel]
    result[source_edges] = marginals
    return result


def propagate_beliefs(evidence: np.ndarray, pairs: np.ndarray, couplings: np.ndarray) -> np.ndarray:
    """Run sum-product belief propagation on a Potts model. The result is exact on a tree of limited diameter.

    Args:
        evidence: (V, K) logits of each variable's class.
        pairs: (P, 2) indices of the variables that are coupled.
        couplings: (P,) what is added to the logit of a labelling if a pair has the same class.

    Returns:
        (V, K) logits of each variable's marginal distribution.
    """
    senders, receivers = np.concatenate([pairs, pairs[:, ::-1]]).T
    gains = np.expm1(np.tile(couplings, 2))
    beliefs = evidence = evidence.T.copy()  # NumPy reduces over a leading axis far faster
    messages = np.zeros((len(evidence), len(senders)))
    for _ in range(_PROPAGATION_STEPS):
        reverse_messages = np.roll(messages, len(pairs), axis=1)
        messages = np.log1p(gains * softmax(beliefs.take(senders, 1) - reverse_messages, axis=0))
        beliefs = evidence + [np.bincount(receivers, row, evidence.shape[1]) for row in messages]
    return log_softmax(beliefs.T, axis=1)


def _couple_edges(vessel_graph: Graph, settings: DetectorSettings) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs of edges that share a node or whose nodes coincide, and their couplings."""
    half_edges = np.argsort(vessel_graph.edges.ravel(), kind="stable")
    nodes = vessel_graph.edges.ravel()[half_edges]
    consecutive_edges = _pair_neighbours(half_edges // 2)[nodes[:-1] == nodes[1:]]

    node_pairs = _pair_neighbours(np.lexsort(vessel_graph.nodes.T))
    node_pairs = node_pairs[np.equal(*vessel_graph.nodes[node_pairs.T]).all(1)]
    touching_edges = half_edges[np.searchsorted(nodes, node_pairs)] // 2
    is_side_branch = (vessel_graph.degrees[node_pairs] == 1).any(1)  # at a crossing, neither vessel ends
    # Only where different classes never join does a side branch have the class of its parent.
    branch_coupling = _BRANCH_COUPLING if settings.split_crossings else 0
    touch_couplings = np.where(is_side_branch, branch_coupling, -settings.crossing_penalty)
    couplings = np.concatenate([np.full(len(consecutive_edges), _VESSEL_COUPLING), touch_couplings])
    return np.concatenate([consecutive_edges, touching_edges]), couplings


def _pair_neighbours(values: np.ndarray) -> np.ndarray:
    return np.column_stack([values[:-1], values[1:]])
