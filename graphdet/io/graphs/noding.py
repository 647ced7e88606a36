"""Noding: decide where the lines of a road layer form junctions, and where one passes over another."""

import numpy as np
import scipy  # imports its subpackages on first use

from graphdet.graph import Graph, split_edges
from graphdet.graph.topology import label_components
from graphdet.io.graphs.columns import Cells, Columns
from graphdet.io.graphs.world import find_unique_rows

_FALSE_VALUES = ("", "no", "n", "f", "false", "0", "0.0", "nan", "none", "building_passage")
_LAYER_VALUES = {spelling: level for level in range(-5, 6) for spelling in (f"{level}", f"{level}.0")}  # OSM's range
_LEVEL_HEIGHT = 5.0  # metres
_MIN_CLEARANCE = 2.5  # metres; lines that are vertically closer are on the same level
_MAX_THROUGH_IMBALANCE = 0.5  # norm of the mean unit direction; for two segments, a turn of 60 degrees
_SNAP_DISTANCE = 0.1  # metres; the rounding error of degrees with six decimals


def compute_levels(columns: Columns, rows: np.ndarray) -> np.ndarray:
    """Return the vertical level of the features `rows`, from OSM's `bridge`, `tunnel` and `layer` columns.

    The ground is level 0. If there is a `bridge` or `tunnel` column, `layer` applies only to bridges and tunnels.
    """
    names = (columns.find_name(name) for name in ("bridge", "tunnel", "layer"))
    bridges, tunnels, layers = ([] if name is None else _to_lower_case(columns.cells[name]) for name in names)
    levels = np.array([_LAYER_VALUES.get(text, 0) for text in layers])[rows] if layers else np.zeros(len(rows), int)
    if not bridges and not tunnels:
        return levels
    signs = np.zeros(len(rows), int)
    for texts, sign in ((bridges, 1), (tunnels, -1)):
        if texts:
            signs[~np.isin(texts, _FALSE_VALUES)[rows]] = sign
    return np.where((signs != 0) & (levels != 0), levels, signs)


def _to_lower_case(cells: Cells) -> list[str]:
    return [str(cell).strip().lower() for cell in cells]


def separate_levels(points: np.ndarray, levels: np.ndarray, segments: np.ndarray) -> np.ndarray:
    """Assign the vertices of polylines to nodes, so that a road that passes over another does not join it.

    Vertices with equal x and y are one node, unless roads pass through that point on several levels. A road that
    ends there, as a bridge does at its abutment, joins whatever the level.

    Args:
        points: (P, 3) x, y and elevation.
        levels: (P,) the level of each vertex's line.
        segments: (S, 2) indices into `points`.

    Returns:
        (P,) a key that is equal for the vertices of one node.
    """
    positions = find_unique_rows(points[:, :2])[1]
    heights = points[:, 2] + _LEVEL_HEIGHT * levels
    order = np.lexsort([heights, positions])
    begins_position = np.diff(positions[order], prepend=-1) > 0
    begins_group = begins_position | (np.diff(heights[order], prepend=0) > _MIN_CLEARANCE)
    groups = np.empty(len(points), int)  # the vertices at one position and level
    groups[order] = np.cumsum(begins_group) - 1

    is_through = _find_through_groups(points, groups, segments[np.diff(positions[segments])[:, 0] != 0])
    is_lowest = begins_position[begins_group]
    through_before = np.cumsum(is_through) - is_through
    through_below = through_before - through_before[is_lowest][np.cumsum(is_lowest) - 1]
    begins_node = is_lowest | (is_through & (through_below > 0))
    return np.cumsum(begins_node)[groups]


def _find_through_groups(points: np.ndarray, groups: np.ndarray, segments: np.ndarray) -> np.ndarray:
    """Return for each group of vertices whether a road continues through it: as one line, or as aligned lines."""
    group_count = groups.max(initial=-1) + 1
    offsets = points[segments[:, 1], :2] - points[segments[:, 0], :2]
    directions = offsets / np.linalg.norm(offsets, axis=1, keepdims=True)
    ends = groups[segments.T].ravel()
    direction_sums = [np.bincount(ends, np.concatenate([axis, -axis]), group_count) for axis in directions.T]
    is_through = np.hypot(*direction_sums) < _MAX_THROUGH_IMBALANCE * np.bincount(ends, minlength=group_count)
    is_through[groups[np.bincount(segments.ravel(), minlength=len(points)) == 2]] = True
    return is_through


def snap_dangling_ends(graph: Graph, edge_lines: np.ndarray) -> Graph:
    """Join each endpoint that lies on another line, to within rounding, to that line.

    Args:
        graph: A graph on a map.
        edge_lines: (E,) the polyline of each edge.
    """
    edge_indices, columns = np.nonzero(graph.degrees[graph.edges] == 1)
    if not len(edge_indices):
        return graph
    endpoints = graph.edges[edge_indices, columns]
    positions = graph.nodes * (graph.spacing or 1)
    starts, stops = positions[graph.edges.T]
    lengths = graph.lengths

    tree = scipy.spatial.KDTree(positions[endpoints])
    centres, radii = (starts + stops) / 2, lengths / 2 + _SNAP_DISTANCE
    counts = tree.query_ball_point(centres, radii, return_length=True)
    nearby = np.concatenate(tree.query_ball_point(centres[counts > 0], radii[counts > 0]))
    targets = np.repeat(np.arange(len(counts)), counts)
    offsets, steps = positions[endpoints[nearby]] - starts[targets], stops[targets] - starts[targets]
    fractions = ((offsets * steps).sum(1) / (lengths[targets] ** 2).clip(np.finfo(float).tiny)).clip(0, 1)
    is_match = np.linalg.norm(offsets - fractions[:, None] * steps, axis=1) <= _SNAP_DISTANCE
    is_match &= edge_lines[targets] != edge_lines[edge_indices[nearby]]
    if not is_match.any():
        return graph
    return _join_to_edges(graph, endpoints[nearby[is_match]], targets[is_match], fractions[is_match])


def _join_to_edges(graph: Graph, nodes: np.ndarray, edges: np.ndarray, fractions: np.ndarray) -> Graph:
    """Merge each of `nodes` with the point at a fraction of an edge, which is split unless a node is that near."""
    junctions = graph.edges[edges, fractions.round().astype(int)]
    needs_split = np.minimum(fractions, 1 - fractions) * graph.lengths[edges] > _SNAP_DISTANCE
    split = split_edges(graph, edges[needs_split], fractions[needs_split])[0]
    junctions[needs_split] = np.arange(len(graph.nodes), len(split.nodes))
    labels = label_components(len(split.nodes), np.stack([nodes, junctions], 1))
    order = np.argsort(split.degrees == 1, kind="stable")  # move the endpoint, not the line that it joins
    merged = split.take_nodes(order[np.unique(labels[order], return_index=True)[1]], labels[split.edges])
    return merged.select_edges(merged.edges[:, 0] != merged.edges[:, 1])
