"""Merge overlapping paths into one tree. vmtk writes a complete path from the inlet to each outlet."""

import numpy as np
from scipy.spatial import KDTree

from graphdet.graph import Graph, split_edges
from graphdet.graph.topology import label_components
from graphdet.io.graphs.world import find_unique_rows

_OVERLAP_TOLERANCE = 0.1  # fraction of the radius; paths that are closer than this coincide
_FLOAT_TOLERANCE = 1e-6  # relative to the largest coordinate; about the precision of 32-bit floats
_NEIGHBOUR_COUNT = 8  # nodes whose edges are searched for the one nearest to a point


def join_paths(graph: Graph, path: np.ndarray) -> Graph:
    """Keep overlapping sections of paths once, and join paths where they diverge or have a point in common.

    Args:
        graph: The paths. The edges of each path are consecutive, and point in its direction.
        path: (E,) the path of each edge, in ascending order.
    """
    if np.bincount(path).max(initial=0) > 1:
        for _ in ("starts", "ends"):
            graph, path = _remove_common_prefixes(graph, path)
            graph = graph.select_edges(np.arange(len(path))[::-1])
            graph = graph.replace(edges=graph.edges[:, ::-1])
            path = path.max() - path[::-1]
    unique_indices, node_indices = find_unique_rows(graph.nodes)
    joined = graph.take_nodes(unique_indices, node_indices[graph.edges])
    return joined.select_edges(joined.edges[:, 0] != joined.edges[:, 1])


def _remove_common_prefixes(graph: Graph, path: np.ndarray) -> tuple[Graph, np.ndarray]:
    """Remove each path's prefix that overlaps an earlier path. Returns the updated `graph` and `path`."""
    tolerance = np.full(len(path), _FLOAT_TOLERANCE * abs(graph.nodes).max())
    if graph.radius is not None:
        tolerance = np.maximum(tolerance, _OVERLAP_TOLERANCE * graph.radius)
    is_kept = np.ones(len(path), bool)
    forks: list[tuple[int, int, float]] = []  # a path's first unique edge; the edge and fraction where it diverges

    for group in _group_by_prefix(graph, path, tolerance):
        tree = group[0]
        for edges in group[1:]:
            overlap_count, edge, fraction = _measure_overlap(graph, edges, tree, tolerance[edges])
            is_kept[edges[:overlap_count]] = False
            if 0 < overlap_count < len(edges):
                forks.append((edges[overlap_count], edge, fraction))
            tree = np.concatenate([tree, edges[overlap_count:]])
    if is_kept.all():
        return graph, path

    had_edge = graph.degrees > 0
    graph, source = _attach_forks(graph, forks)
    graph = graph.select_edges(is_kept[source])
    is_orphan = np.pad(had_edge, (0, len(graph.nodes) - len(had_edge))) & (graph.degrees == 0)
    return graph.select_nodes(~is_orphan), path[source][is_kept[source]]


def _group_by_prefix(graph: Graph, path: np.ndarray, tolerance: np.ndarray) -> list[list[np.ndarray]]:
    """Return the groups of two or more paths that have a common prefix, each path as its edge indices."""
    first_edges = np.flatnonzero(np.diff(path, prepend=-1))
    stops = np.append(first_edges[1:], len(path))
    starts = graph.nodes[graph.edges[first_edges, 0]]
    pairs = KDTree(starts).query_pairs(tolerance[first_edges].max(), output_type="ndarray")
    # Two single edges between the same nodes are a cycle, not a trunk.
    pairs = pairs[(stops - first_edges)[pairs].max(1, initial=0) > 1]
    max_distance = tolerance[first_edges][pairs].min(1, initial=np.inf)

    # Any two branches of a junction are within the tolerance near it, so also compare them one radius further on.
    arc_lengths = np.append(0, np.cumsum(graph.lengths))
    min_length = (arc_lengths[stops] - arc_lengths[first_edges])[pairs].min(1, initial=np.inf)
    probe_distance = np.minimum(max_distance / _OVERLAP_TOLERANCE, min_length)
    is_overlapping = np.ones(len(pairs), bool)
    for distance in (0, probe_distance):
        first_points, second_points = (
            _interpolate_points(graph, arc_lengths, arc_lengths[first_edges[paths]] + distance, stops[paths])
            for paths in pairs.T
        )
        is_overlapping &= np.linalg.norm(first_points - second_points, axis=1) <= max_distance
    pairs = pairs[is_overlapping]

    groups: dict[int, list[np.ndarray]] = {}
    labels = label_components(len(first_edges), pairs)
    for member in np.unique(pairs).tolist():
        groups.setdefault(labels[member], []).append(np.arange(first_edges[member], stops[member]))
    return list(groups.values())


def _interpolate_points(graph: Graph, arc_lengths: np.ndarray, distances: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Return the points at arc lengths `distances`, on edges before `stops`. Edge i begins at `arc_lengths[i]`."""
    edge = np.minimum(np.searchsorted(arc_lengths, distances, "right"), stops) - 1
    fraction = (distances - arc_lengths[edge]) / (arc_lengths[edge + 1] - arc_lengths[edge]).clip(np.finfo(float).tiny)
    tails, heads = graph.nodes[graph.edges[edge].T]
    return tails + fraction.clip(0, 1)[:, None] * (heads - tails)


def _measure_overlap(
    graph: Graph, edges: np.ndarray, tree: np.ndarray, tolerance: np.ndarray
) -> tuple[int, int, float]:
    """Return how many leading `edges` overlap `tree`, and the tree's edge and fraction where the overlap ends."""
    tails, heads = graph.nodes[graph.edges[edges].T]
    distance, edge, fraction = _project_onto_edges(graph, tree, np.concatenate([heads, (tails + heads) / 2]))
    is_overlapping = (distance.reshape(2, -1) <= tolerance).all(0)
    overlap_count = len(edges) if is_overlapping.all() else int(is_overlapping.argmin())
    return overlap_count, edge[overlap_count - 1], fraction[overlap_count - 1]


def _project_onto_edges(
    graph: Graph, tree: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each point, return the distance to the nearest edge of `tree`, that edge, and the fraction along it."""
    ends = graph.nodes[graph.edges[tree]].reshape(-1, graph.spatial_dims)
    ranks = range(1, min(2 * _NEIGHBOUR_COUNT, len(ends)) + 1)
    candidates = tree[KDTree(ends).query(points, ranks)[1] // 2]
    tails, heads = np.moveaxis(graph.nodes[graph.edges[candidates]], 2, 0)
    offsets = points[:, None] - tails
    steps = heads - tails
    fractions = ((offsets * steps).sum(2) / (steps * steps).sum(2).clip(np.finfo(float).tiny)).clip(0, 1)
    distances = np.linalg.norm(offsets - fractions[..., None] * steps, axis=2)
    best = np.arange(len(points)), distances.argmin(1)
    return distances[best], candidates[best], fractions[best]


def _attach_forks(graph: Graph, forks: list[tuple[int, int, float]]) -> tuple[Graph, np.ndarray]:
    """Connect each fork's edge to the edge from which it diverges. Returns the graph and each edge's old index."""
    table = np.reshape(forks, (-1, 3))
    fork_edge, edge = table[:, :2].astype(int).T
    fraction = table[:, 2]
    is_between_nodes = (fraction > _FLOAT_TOLERANCE) & (fraction < 1 - _FLOAT_TOLERANCE)
    split, source = split_edges(graph, edge[is_between_nodes], fraction[is_between_nodes])

    junction = graph.edges[edge, fraction.round().astype(int)]
    junction[is_between_nodes] = np.arange(len(graph.nodes), len(split.nodes))
    edges = split.edges.copy()
    # Sequential, because a path may diverge at the node where an earlier path has just been attached.
    for fork in range(len(forks)):
        fork_segment, segment = np.searchsorted(source, [fork_edge[fork], edge[fork]])
        edges[fork_segment, 0] = edges[segment, 0] if fraction[fork] <= _FLOAT_TOLERANCE else junction[fork]
    return split.replace(edges=edges), source
