"""The inputs of the refinement heads: graphs from a predicted mask, with features. All lengths are in pixels."""

from typing import NamedTuple

import numpy as np

from graphdet.graph import Graph
from graphdet.graph.from_mask.radii import find_radius_extremes
from graphdet.graph.from_mask.widths import DEPTH
from graphdet.graph.simplify import simplify_at_tolerances
from graphdet.graph.topology import encode_pairs, find_branches
from graphdet.models.tracing.curves import Curves

PATH_SAMPLES = 8
NODE_FEATURES = 9
EDGE_FEATURES = 9
_SAMPLE_FRACTIONS = (np.arange(PATH_SAMPLES) + 0.5) / PATH_SAMPLES
_TOLERANCE_FACTORS = (1.0, 0.55, 1.7)  # the first gives the graph itself, and the others its alternatives
_RADIUS_TOLERANCE = 0.1  # a node stays where the radius changes by this fraction
_HALF_PIXEL = 0.5  # keeps the logarithm of a depth near 0 for the thinnest vessels
_MAX_DEGREE = 4  # nodes with more edges are described as having this many


class Sketch(NamedTuple):
    """The input of a refinement head.

    Attributes:
        graph: A graph with radii, and each node's depth in the mask. Its `edge_score` is the minimum probability along
            an edge.
        paths: (E, PATH_SAMPLES, D) points from each edge's first node to its second.
        node_features: (N, NODE_FEATURES) geometric features.
        edge_features: (E, EDGE_FEATURES) geometric features.
    """

    graph: Graph
    paths: np.ndarray
    node_features: np.ndarray
    edge_features: np.ndarray


class BranchSketch(NamedTuple):
    """Curves reduced to one edge per branch.

    Attributes:
        sketch: Has one edge for each branch and each bridge.
        branch_indices: For each edge of the curves, the sketch's edge that it is part of.
        is_bridge: Marks the sketch's edges that are bridges.
    """

    sketch: Sketch
    branch_indices: np.ndarray
    is_bridge: np.ndarray


class EdgeSketch(NamedTuple):
    """Curves cut into straight edges.

    Attributes:
        sketch: Also has the edges that a finer or coarser tolerance would draw, since a bend has no definite position.
        is_drawn: Marks the edges that make up the graph.
    """

    sketch: Sketch
    is_drawn: np.ndarray


def build_branch_sketch(curves: Curves) -> BranchSketch:
    """Describe each branch and each bridge of the curves as one edge."""
    graph = curves.graph
    assert graph.edge_score is not None
    is_bridge_end = np.zeros(len(graph.nodes), bool)
    is_bridge_end[np.intersect1d(graph.edges[curves.is_bridge], graph.edges[~curves.is_bridge])] = True
    branches = find_branches(graph, pinned=is_bridge_end)
    first_steps = branches.bounds[:-1]
    is_bridge = curves.is_bridge[branches.edges[first_steps]]

    step_lengths = graph.lengths
    lengths = branches.sum_edge_values(step_lengths).clip(1e-3)
    mean_depth = branches.sum_edge_values(graph.node_attributes[DEPTH][graph.edges].mean(1) * step_lengths) / lengths
    mean_probability = branches.sum_edge_values(graph.edge_score * step_lengths) / lengths
    min_probability = np.minimum.reduceat(graph.edge_score[branches.edges], first_steps)
    branch_graph = graph.replace(
        edges=branches.ends, radius=mean_depth, edge_score=min_probability, edge_attributes={}
    ).without_isolated_nodes()

    sampled_steps = first_steps[:, None] + (_SAMPLE_FRACTIONS * np.diff(branches.bounds)[:, None]).astype(int)
    paths = graph.nodes[branches.steps[sampled_steps]].mean(2)
    unused = np.zeros(len(lengths))  # the edge sketch has a third extra feature
    edge_features = _compute_edge_features(branch_graph, lengths, [mean_probability, is_bridge, unused])
    sketch = Sketch(branch_graph, paths, _compute_node_features(branch_graph, ~is_bridge), edge_features)
    return BranchSketch(sketch, branches.edge_branch, is_bridge)


def build_edge_sketch(curves: Graph, tolerance: float, follow_radius: bool = True) -> EdgeSketch:
    """Cut curves into straight edges, and describe those.

    Args:
        curves: The result of `finish_curves`.
        tolerance: The maximum distance of an edge from its curve.
        follow_radius: Also cut where the radius changes, and around a stenosis or aneurysm.
    """
    factors = _TOLERANCE_FACTORS[:1] if tolerance == np.inf else _TOLERANCE_FACTORS
    radius_tolerance = _RADIUS_TOLERANCE if follow_radius else None
    pinned = find_radius_extremes(curves, tolerance) if follow_radius else None
    # One call for all tolerances would follow the radius at the finest only.
    versions = [simplify_at_tolerances(curves, [tolerance * factor], pinned, radius_tolerance)[0] for factor in factors]
    joined = Graph.concatenate(versions)
    edges = joined.edges % max(len(curves.nodes), 1)  # each version has all the nodes of the curves
    version = np.repeat(np.arange(len(versions)), [len(version_graph.edges) for version_graph in versions])

    keys = encode_pairs(edges, len(curves.nodes))
    is_kept = (version == 0) | ~np.isin(keys, keys[version == 0])
    is_in_version = [np.isin(keys[is_kept], keys[version == number]) for number in range(len(_TOLERANCE_FACTORS))]
    graph = curves.replace(edges=edges, radius=joined.radius, edge_score=joined.edge_score)
    graph = graph.select_edges(is_kept).without_isolated_nodes()

    first, second = graph.nodes[graph.edges.T]
    paths = first[:, None] + _SAMPLE_FRACTIONS[:, None] * (second - first)[:, None]
    is_drawn = is_in_version[0]
    edge_features = _compute_edge_features(graph, graph.lengths, is_in_version)
    return EdgeSketch(Sketch(graph, paths, _compute_node_features(graph, is_drawn), edge_features), is_drawn)


def compute_border_distances(graph: Graph) -> np.ndarray:
    """Return the (N,) distances of the nodes from the nearest outermost pixel of their image."""
    assert graph.shape is not None
    return np.minimum(graph.nodes, np.subtract(graph.shape, 1) - graph.nodes).min(1)


def _compute_node_features(graph: Graph, counts_in_degree: np.ndarray) -> np.ndarray:
    """`counts_in_degree` marks the edges that count towards a node's degree; the others are bridges or alternatives."""
    degrees = np.bincount(graph.edges[counts_in_degree].ravel(), minlength=len(graph.nodes))
    one_hot_degree = degrees.clip(0, _MAX_DEGREE)[:, None] == np.arange(_MAX_DEGREE + 1)
    other_edges = graph.degrees - degrees
    log_depth = np.log(graph.node_attributes[DEPTH] + _HALF_PIXEL)
    border_distances = compute_border_distances(graph)
    at_border = np.exp(-border_distances / 2)
    near_border = np.exp(-border_distances / 8)
    return np.column_stack([one_hot_degree, other_edges, log_depth, at_border, near_border])


def _compute_edge_features(graph: Graph, lengths: np.ndarray, extra_features: list[np.ndarray]) -> np.ndarray:
    """`lengths` are along the edges' curves; `extra_features` are three that depend on the type of sketch."""
    assert graph.radius is not None
    assert graph.edge_score is not None
    log_length = np.log(lengths + 1) - 2  # about 0 for a usual edge
    shortness = np.exp(-lengths / 6)
    straightness = (graph.lengths + 0.1) / (lengths + 0.1)
    log_depth = np.log(graph.radius + _HALF_PIXEL)
    slenderness = np.log((lengths + 1) / (graph.node_attributes[DEPTH][graph.edges].max(1) + _HALF_PIXEL))
    return np.column_stack(
        [log_length, shortness, straightness, log_depth, slenderness, graph.edge_score, *extra_features]
    )
