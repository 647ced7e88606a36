"""GraphML, for NetworkX, igraph, Gephi and OSMnx. Nodes have the attributes `x`, `y` and optionally `z`.

A graph on a map follows OSMnx's conventions: every value is text, and a two-way road is one edge in each direction.
"""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import networkx
import numpy as np

from graphdet.errors import InputError
from graphdet.graph import Graph
from graphdet.graph.graph import to_rows
from graphdet.graph.units import PIXELS, find_unit
from graphdet.io.graphs.columns import RADIUS_NAMES, Columns, with_columns
from graphdet.io.graphs.metadata import METADATA_KEY, GraphFileMetadata
from graphdet.io.graphs.options import GraphReadOptions
from graphdet.io.graphs.wkt import parse_lines
from graphdet.io.graphs.world import count_world_axes, from_world, split_polylines, to_world_points
from graphdet.utils.atomic import atomic_path

_Edge = tuple[Any, Any, dict[str, Any]]

_AXES = ("x", "y", "z")
# The attributes that OSMnx converts on loading, with the `dtype.kind`s that it accepts. Other types are renamed.
_OSMNX_DTYPE_KINDS = {
    **dict.fromkeys(("bearing", "elevation", "elevation_res", "grade", "grade_abs", "speed_kph", "travel_time"), "if"),
    **{"osmid": "i", "street_count": "i", "oneway": "b", "reversed": ""},
}
_OSMNX_DEFAULTS = {"oneway": False, "highway": "road"}  # "road" is OSM's tag for an unknown class
_XML_FORBIDDEN_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")


def read_file(path: Path, options: GraphReadOptions) -> Graph:
    """Read a GraphML file. Two edges in opposite directions become one, and an edge follows its `geometry`."""
    network = networkx.read_graphml(path, force_multigraph=True)
    metadata = GraphFileMetadata.from_json(network.graph.get(METADATA_KEY))
    node_rows = [network.graph.get("node_default", {}) | values for values in network.nodes.values()]
    edge_list = _list_undirected_edges(network)
    edge_rows = [network.graph.get("edge_default", {}) | values for *_, values in edge_list]

    node_indices = {node: index for index, node in enumerate(network)}
    lines = []
    for (start, end, _), values in zip(edge_list, edge_rows):
        interior = _parse_interior_points(values.pop("geometry", None), node_rows[node_indices[start]])
        lines.append([node_indices[start], *range(len(node_rows), len(node_rows) + len(interior)), node_indices[end]])
        node_rows += interior
    segments, segment_lines = split_polylines(np.cumsum([0, *map(len, lines)]))
    edges = np.array([node for line in lines for node in line], int)[segments]

    crs = network.graph.get("crs")
    node_columns = Columns.from_rows(node_rows, is_text=bool(crs))
    edge_columns = Columns.from_rows(edge_rows, is_text=bool(crs))
    edge_columns.pop_cells("id")
    if crs:
        _drop_osmnx_columns(node_columns, edge_columns, metadata)
    declared_unit = network.graph.get("unit")
    unit = PIXELS if declared_unit == PIXELS else find_unit(declared_unit)
    graph = from_world(_pop_positions(node_columns, len(node_rows)), edges, metadata, unit, crs)
    return with_columns(
        graph, metadata, node_columns, edge_columns, None if len(edges) == len(lines) else segment_lines
    )


def _list_undirected_edges(network: networkx.MultiGraph) -> list[_Edge]:
    """Return the edges without the reverse edge of each two-way road, sorted by id if the ids are unique integers."""
    keyed_edges = list(network.edges(keys=True, data=True))
    keys = {key for _, _, key, _ in keyed_edges}
    if len(keys) == len(keyed_edges) and all(isinstance(key, int) for key in keys):
        keyed_edges.sort(key=lambda edge: edge[2])
    edges = [(start, end, values) for start, end, _, values in keyed_edges]
    if not network.is_directed():
        return edges

    kept = []
    expected_reverses: Counter[tuple] = Counter()
    for start, end, values in sorted(edges, key=lambda edge: str(edge[2].get("reversed")) == "True"):
        points = tuple(point for line in _parse_geometry(values.get("geometry")) for point in map(tuple, line.tolist()))
        if expected_reverses[start, end, points] and str(values.get("oneway")) != "True":
            expected_reverses[start, end, points] -= 1
        else:
            expected_reverses[end, start, points[::-1]] += 1
            kept.append((start, end, values))
    return kept


def _parse_geometry(text: object) -> list[np.ndarray]:
    return parse_lines(str(text)) if text else []


def _parse_interior_points(geometry: object, start: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the points between the ends of an edge's geometry as node rows, in order from the node `start`."""
    lines = _parse_geometry(geometry)
    if not lines:
        return []
    points = np.concatenate(lines)
    first_distance, last_distance = np.linalg.norm(points[[0, -1]] - [float(start["x"]), float(start["y"])], axis=1)
    interior = points[1:-1] if first_distance <= last_distance else points[-2:0:-1]
    return [{"x": x, "y": y} for x, y in interior.tolist()]


def _pop_positions(nodes: Columns, node_count: int) -> np.ndarray:
    x, y, z = (nodes.pop_numbers(axis) for axis in _AXES)
    if not node_count:
        return np.zeros((0, 3))
    if x is None or y is None or np.isnan([x, y]).any():
        raise InputError("a node has no position; give every node the attributes x and y, and z in 3D.")
    return np.stack([x, y, np.zeros(node_count) if z is None else np.nan_to_num(z)], 1)


def _drop_osmnx_columns(nodes: Columns, edges: Columns, metadata: GraphFileMetadata | None) -> None:
    """Drop the columns that exist only because OSMnx requires them."""
    edges.pop_cells("reversed")
    nodes.pop_cells("street_count")  # the degree
    for name in ("osmid", *_OSMNX_DEFAULTS):
        if metadata is not None and name not in metadata.edge_columns:
            edges.cells.pop(name, None)


def write_file(graph: Graph, path: Path) -> None:
    """Write a GraphML file, whose edges also have their `length`."""
    attributes = [*graph.node_attributes.items(), *graph.edge_attributes.items()]
    for name, values in attributes:
        if _XML_FORBIDDEN_CHARACTER.search("".join([name, *(values.tolist() if values.dtype.kind == "U" else [])])):
            raise InputError(f"the attribute {name!r} has control characters, which XML forbids; use another format.")
    reserved = [*_AXES, *RADIUS_NAMES, "id", "geometry", "key"]
    if graph.crs:
        reserved += ["street_count"]
        reserved += [
            name for name, values in attributes if values.dtype.kind not in _OSMNX_DTYPE_KINDS.get(name, "bifU")
        ]
    metadata = GraphFileMetadata.from_graph(graph, reserved)

    points = to_world_points(graph)
    positions = dict(zip(_AXES[: count_world_axes(graph, points)], points.T))
    node_rows = to_rows(positions | metadata.to_node_columns(graph.node_values))
    edge_ids = np.arange(len(graph.edges))  # NetworkX would give every edge the id 0
    edge_rows = to_rows({"id": edge_ids, "length": graph.lengths} | metadata.to_edge_columns(graph.edge_values))
    edges = [(start, end, row) for (start, end), row in zip(graph.edges.tolist(), edge_rows)]
    graph_attributes = {METADATA_KEY: metadata.to_json(), "unit": graph.length_unit or "unknown"}
    if graph.crs is None:
        network = networkx.MultiGraph(**graph_attributes)
    else:
        network = networkx.MultiDiGraph(**graph_attributes, crs=graph.crs)
        node_rows = [row | {"street_count": degree} for row, degree in zip(node_rows, graph.degrees.tolist())]
        edges = _to_osmnx_edges(edges)

    def encode_row(row: dict[str, Any]) -> dict[str, Any]:
        known = {name: value for name, value in row.items() if value == value}  # omits NaN
        return known if graph.crs is None else {name: str(value) for name, value in known.items()}

    network.add_nodes_from(enumerate(map(encode_row, node_rows)))
    network.add_edges_from((start, end, encode_row(row)) for start, end, row in edges)
    with atomic_path(path) as temporary_path:
        networkx.write_graphml(network, temporary_path, edge_id_from_attribute="id")


def _to_osmnx_edges(edges: list[_Edge]) -> list[_Edge]:
    """Add the attributes that OSMnx requires, and a reverse edge for each road that is not one-way."""
    forward: list[_Edge] = [
        (start, end, {"osmid": row["id"]} | _OSMNX_DEFAULTS | row | {"reversed": False}) for start, end, row in edges
    ]
    reverse = [(end, start, row | {"id": row["id"] + len(edges), "reversed": True}) for start, end, row in forward]
    return forward + [edge for edge in reverse if not edge[2]["oneway"]]
