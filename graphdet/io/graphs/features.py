"""Convert between graphs and the line features of GeoJSON and GIS files.

graphdet writes one feature for each branch, with the properties of the whole branch. A value that varies along the
branch is also listed for each edge, as `NAME_of_edges`, and node values are listed for each point, as `NAME_of_nodes`.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from graphdet.graph import Graph, Rule
from graphdet.graph.combining import find_class_boundaries
from graphdet.graph.polylines import BranchView
from graphdet.io.graphs.columns import RADIUS_NAMES, Columns, with_columns
from graphdet.io.graphs.metadata import GraphFileMetadata
from graphdet.io.graphs.native import to_builtin
from graphdet.io.graphs.noding import compute_levels, separate_levels, snap_dangling_ends
from graphdet.io.graphs.world import find_unique_rows, from_world, split_polylines

EDGE_LIST_SUFFIX, NODE_LIST_SUFFIX = "_of_edges", "_of_nodes"
END_COLUMNS = ("start_node", "end_node")
RESERVED_COLUMNS = (*END_COLUMNS, "unit", "node_scores", *RADIUS_NAMES)
ONEWAY = "oneway"


class LineFeatures(NamedTuple):
    """The polylines of a file, and the properties of their features. A polyline of one point is an isolated node.

    Attributes:
        points: (P, 3) the world coordinates of all polylines, concatenated.
        offsets: (L + 1,) the index in `points` at which each polyline begins, and then P.
        rows: (L,) the feature of each polyline.
        columns: One row for each feature.
        node_ids: (P,) the node id of each point, if the file declares which points are one node.
    """

    points: np.ndarray
    offsets: np.ndarray
    rows: np.ndarray
    columns: Columns
    node_ids: np.ndarray | None = None


def build_graph(lines: LineFeatures, metadata: GraphFileMetadata | None, crs: str | None, snap: bool = True) -> Graph:
    """Join polylines at the points that they have in common, and make their properties attributes.

    Args:
        lines: The file's features.
        metadata: The file's metadata, if graphdet wrote the file.
        crs: The CRS of the points, if they are on a map.
        snap: Whether a line on a map that ends on another line joins it even where that has no vertex.
    """
    segments, segment_lines = split_polylines(lines.offsets)
    vertex_keys = _get_declared_node_keys(lines) if metadata else lines.node_ids
    infers_junctions = vertex_keys is None and crs is not None
    if infers_junctions:
        levels = compute_levels(lines.columns, lines.rows).repeat(np.diff(lines.offsets))
        vertex_keys = separate_levels(lines.points, levels, segments)
    positions = lines.points[:, :2] if crs else lines.points  # on a map, z is the elevation
    node_vertices, vertex_nodes = find_unique_rows(
        positions if vertex_keys is None else np.column_stack([positions, vertex_keys])
    )
    edges = vertex_nodes[segments]
    kept = np.flatnonzero(edges[:, 0] != edges[:, 1])
    graph = from_world(positions[node_vertices], edges[kept], metadata, crs=crs)

    node_columns = _pop_lists(lines, NODE_LIST_SUFFIX).select_rows(node_vertices)
    edge_columns = _pop_lists(lines, EDGE_LIST_SUFFIX).select_rows(kept)
    used_rows, edge_rows = np.unique(lines.rows[segment_lines[kept]], return_inverse=True)
    feature_columns = lines.columns.select_rows(used_rows)
    if feature_columns.find_name(END_COLUMNS[0]) and feature_columns.find_name("unit"):  # graphdet wrote these
        for name in (*END_COLUMNS, "unit"):
            feature_columns.pop_cells(name)
    graph = with_columns(graph, metadata, None, feature_columns, edge_rows)
    graph = with_columns(graph, metadata, node_columns, edge_columns)
    return snap_dangling_ends(graph, segment_lines[kept]) if infers_junctions and snap else graph


def _get_declared_node_keys(lines: LineFeatures) -> np.ndarray | None:
    """Return (P,) keys that are equal only for ends with the same node id, or None if a line lacks its ids."""
    if not set(END_COLUMNS) <= lines.columns.cells.keys():
        return None
    start_ids, end_ids = (np.array(lines.columns.cells[name], float)[lines.rows] for name in END_COLUMNS)
    keys = -1.0 - np.arange(len(lines.points))
    keys[lines.offsets[:-1]] = start_ids
    keys[lines.offsets[1:] - 1] = end_ids
    return None if np.isnan(keys).any() else keys


def _pop_lists(lines: LineFeatures, suffix: str) -> Columns:
    """Remove the list-valued columns whose names end in `suffix`, and expand them to one row a point or segment."""
    cells = lines.columns.cells
    is_per_edge = suffix == EDGE_LIST_SUFFIX
    keys = [key for key in cells if key.endswith(suffix) and any(isinstance(cell, list) for cell in cells[key])]
    columns = Columns()
    for key in keys:
        name = key.removesuffix(suffix)
        lists = cells.pop(key)
        defaults = cells.get(name) if is_per_edge else None
        values: list[Any] = []
        for row, count in zip(lines.rows.tolist(), (np.diff(lines.offsets) - is_per_edge).tolist()):
            is_complete = isinstance(lists[row], list) and len(lists[row]) == count  # false after an edit in a GIS
            values += lists[row] if is_complete else [None if defaults is None else defaults[row]] * count
        columns.cells[name] = values
    return columns


def iterate_features(graph: Graph, metadata: GraphFileMetadata) -> Iterator[tuple[list[int], dict[str, Any]]]:
    """Yield the node indices and the properties of each branch, split where a class changes, and each isolated node."""
    node_columns = to_builtin(metadata.to_node_columns(graph.node_values))
    isolated_nodes: list[tuple[list[int], dict]] = [
        ([node], {}) for node in np.flatnonzero(graph.degrees == 0).tolist()
    ]
    for nodes, properties in [*_iterate_branches(graph, metadata), *isolated_nodes]:
        ends = dict(zip(END_COLUMNS, (nodes[0], nodes[-1])))
        lists = {name + NODE_LIST_SUFFIX: [values[node] for node in nodes] for name, values in node_columns.items()}
        yield nodes, ends | properties | lists


def _iterate_branches(graph: Graph, metadata: GraphFileMetadata) -> Iterator[tuple[list[int], dict[str, Any]]]:
    oneway = graph.edge_attributes.get(ONEWAY)
    is_oneway = oneway if oneway is not None and oneway.dtype == bool else np.zeros(len(graph.edges), bool)
    outgoing, incoming = (np.bincount(ends, minlength=len(graph.nodes)) for ends in graph.edges[is_oneway].T)
    view = BranchView(graph, find_class_boundaries(graph) | (outgoing != incoming))
    order = view.order
    is_against_traffic = is_oneway[order.edges] & (order.steps[:, 0] != graph.edges[order.edges, 0])

    nodes = order.nodes.tolist()
    bounds = order.bounds.tolist()
    step_values = to_builtin(metadata.to_edge_columns(graph.select_edges(order.edges).edge_values))
    branch_values = to_builtin(metadata.to_edge_columns(view.values))
    additive = [column for column, (name, _) in metadata.edge_columns.items() if metadata.rules.get(name) == Rule.SUM]
    for index, length in enumerate(view.lengths.tolist()):
        start, stop = bounds[index : index + 2]
        direction = -1 if is_against_traffic[start] else 1
        properties = {"length": length, "unit": graph.length_unit}
        for name, values in step_values.items():
            if len(set(values[start:stop])) == 1 and name not in additive:
                properties[name] = values[start]
            else:
                properties[name] = branch_values[name][index]
                properties[name + EDGE_LIST_SUFFIX] = values[start:stop][::direction]
        yield nodes[start + index : stop + index + 1][::direction], properties
