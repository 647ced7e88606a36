"""Graphs in CSV: Voreen's pair of node and edge tables, the segments of simulated OCTA scans, and SpaceNet's roads."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from graphdet.errors import InputError, format_option, wrap_read_errors
from graphdet.graph import Graph, Grid
from graphdet.graph.units import PIXELS, find_unit, get_unit_factor
from graphdet.io.crs import LON_LAT
from graphdet.io.file_sets import EDGE_ROLES, NODE_ROLES, find_paired_table, get_csv_table_paths, resolve_csv_table
from graphdet.io.graphs import wkt
from graphdet.io.graphs.columns import RADIUS_NAMES, Cells, Columns, with_columns
from graphdet.io.graphs.metadata import METADATA_KEY, GraphFileMetadata
from graphdet.io.graphs.native import to_builtin
from graphdet.io.graphs.options import GraphReadOptions
from graphdet.io.graphs.world import (
    find_unique_rows,
    from_world,
    is_pixel_unit,
    is_probably_lon_lat,
    pad_to_3d,
    reinterpret_as_voxels,
    resolve_node_ids,
    to_world_points,
)
from graphdet.io.tables import get_bracketed_text, normalize_header, parse_numbers, read_table, write_table
from graphdet.utils.atomic import atomic_path

POSITION_COLUMNS = ("pos_x", "pos_y", "pos_z")
NODE_ID_COLUMNS = ("node1id", "node2id")
_SEGMENT_COLUMNS = ("node1", "node2")
_FRAME_COLUMNS = ("unit", "crs", "space")  # constant columns of the node table
_METRES_PER_DEGREE_RANGE = (2e4, 2e5)  # of a road in any direction away from the poles, allowing for curves


def read_file(path: Path, options: GraphReadOptions) -> Graph:
    """Read the type of table that the header indicates. Either table of a pair selects both."""
    path = resolve_csv_table(path)
    columns = _read_columns(path, POSITION_COLUMNS[:2], NODE_ID_COLUMNS, _SEGMENT_COLUMNS)
    if columns is None and wkt.is_wkt_table(path):
        return wkt.read_image_roads(path, options.image_name)
    if columns is None:
        raise InputError(
            "the table has none of the headers 'id;pos_x;pos_y;pos_z', 'node1id;node2id', 'node1,node2,radius' and "
            "'ImageId,WKT_Pix'; add the correct one."
        )
    if columns.find_name(POSITION_COLUMNS[0]):
        return _build_from_pair(columns, _read_partner(path, EDGE_ROLES, NODE_ID_COLUMNS), options)
    if columns.find_name(NODE_ID_COLUMNS[0]):
        return _build_from_pair(_read_partner(path, NODE_ROLES, POSITION_COLUMNS[:2]), columns, options)
    return _build_from_segments(columns, options.grid)


def write_file(graph: Graph, path: Path) -> None:
    """Write a node table and an edge table with Voreen's column names, and a column for each attribute."""
    reserved = ["id", *POSITION_COLUMNS, *NODE_ID_COLUMNS, *_FRAME_COLUMNS, *RADIUS_NAMES]
    metadata = GraphFileMetadata.from_graph(graph, reserved)
    node_count = len(graph.nodes)
    nodes = to_builtin({**dict(zip(POSITION_COLUMNS, to_world_points(graph).T)), "degree": graph.degrees})
    nodes |= to_builtin(metadata.to_node_columns(graph.node_values))
    frame = {name: text for name, text in zip(_FRAME_COLUMNS, (graph.length_unit, graph.crs, graph.space)) if text}
    nodes |= {name: [text] * node_count for name, text in frame.items()}
    if frame or graph.node_attributes or graph.edge_attributes or graph.provenance:  # otherwise keep the table numeric
        nodes[METADATA_KEY] = [metadata.to_json()] + [None] * (node_count - 1)

    edges = to_builtin({**dict(zip(NODE_ID_COLUMNS, graph.edges.T)), "length": graph.lengths})
    for name, values in metadata.to_edge_columns(graph.edge_values).items():
        edges["avgRadiusAvg" if name == "radius" else name] = to_builtin(values)
    write_table_pair(nodes, edges, path)


def write_table_pair(nodes: Mapping[str, Sequence], edges: Mapping[str, Sequence], path: Path) -> None:
    """Write node and edge columns, each after an `id` column, to the files of `get_csv_table_paths(path)`."""
    node_path, edge_path = get_csv_table_paths(path)
    # Both tables are complete before either replaces an existing file.
    with atomic_path(node_path) as temporary_node_path, atomic_path(edge_path) as temporary_edge_path:
        for columns, temporary_path in ((nodes, temporary_node_path), (edges, temporary_edge_path)):
            rows = ((index, *row) for index, row in enumerate(zip(*columns.values())))
            write_table(["id", *columns], rows, temporary_path, ";")


def _read_columns(path: Path, *layouts: Sequence[str]) -> Columns | None:
    """Read the table whose header has all the columns of one of `layouts`, or return None."""

    def is_header(cells: list[str]) -> bool:
        names = set(map(normalize_header, cells))
        return any(names.issuperset(map(normalize_header, layout)) for layout in layouts)

    if (table := read_table(path, is_header, pad=False)) is None:
        return None
    for name in (*POSITION_COLUMNS, *NODE_ID_COLUMNS):
        table.find_column(name)  # rejects duplicates, such as pos_x (um) beside pos_x (px)
    return Columns.from_table(table)


def _read_partner(path: Path, roles: Sequence[str], layout: Sequence[str]) -> Columns:
    if (partner := find_paired_table(path, roles)) is None:
        raise InputError("this table is half of a graph; keep NAME_nodes.csv and NAME_edges.csv in one directory.")
    with wrap_read_errors(partner, "graph"):
        if (columns := _read_columns(partner, layout)) is None:
            raise InputError(f"the table lacks the columns {' and '.join(layout)}; add them.")
    return columns


def _build_from_pair(nodes: Columns, edges: Columns, options: GraphReadOptions) -> Graph:
    metadata = GraphFileMetadata.from_json(nodes.pop_constant(METADATA_KEY))
    unit, crs, space = (nodes.pop_constant(name) for name in _FRAME_COLUMNS)
    position_names = [name for name in map(nodes.find_name, POSITION_COLUMNS) if name]
    unit = unit or next(filter(None, map(_parse_header_unit, position_names)), None)
    coordinates = [_pop_lengths(nodes, name, unit) for name in position_names]
    points = pad_to_3d(np.stack(coordinates, 1))
    for columns in (edges, nodes):
        if (name := columns.find_name(*RADIUS_NAMES)) and _parse_header_unit(name):
            columns.cells[name] = _pop_lengths(columns, name, unit or options.unit or options.grid.unit)

    id_cells = nodes.pop_cells("id")
    ids = range(len(points)) if id_cells is None else _parse_ids(id_cells)
    ends = np.stack([resolve_node_ids(ids, _parse_ids(edges.pop_cells(name) or [])) for name in NODE_ID_COLUMNS], 1)
    _check_no_summary_row(ids, points, ends)
    edges.pop_cells("id")
    if metadata is None and not unit and _has_degrees_and_metres(points, ends, edges):
        crs = LON_LAT
    is_in_voxels = metadata is None and is_pixel_unit(unit)
    graph = from_world(points, ends, metadata, None if is_in_voxels else unit, crs, space)
    graph = with_columns(graph, metadata, nodes, edges)
    return reinterpret_as_voxels(graph, options.grid) if is_in_voxels else graph


def _parse_header_unit(name: str) -> str | None:
    text = get_bracketed_text(name)
    return PIXELS if is_pixel_unit(text) else find_unit(text)


def _pop_lengths(columns: Columns, name: str, unit: str | None) -> np.ndarray:
    """Remove a numeric column, and convert it from the unit in its header, if any, to `unit`."""
    values = parse_numbers(name, columns.cells.pop(name), columns.decimal_mark)
    source = _parse_header_unit(name)
    target = PIXELS if is_pixel_unit(unit) else find_unit(unit)
    if source in (None, target):
        return values
    if source is None or target is None or PIXELS in (source, target):
        raise InputError(
            f"column '{name}' is in {source}, but the positions are in {target or 'an unknown unit'}; "
            f"use one unit for both, and name it as in 'pos_x ({source})'."
        )
    return values * get_unit_factor(source, target)


def _parse_ids(cells: Cells) -> list[Hashable]:
    """Return node ids as numbers where possible, so that 7 equals 7.0, and otherwise as text."""
    return list(map(_parse_id, cells))


def _parse_id(cell: str) -> Hashable:
    for number_type in (int, float):  # integers first, because floats cannot distinguish 18-digit ids
        with suppress(ValueError):
            return number_type(cell.replace(",", "."))
    return cell


def _check_no_summary_row(ids: Sequence[Hashable], points: np.ndarray, edges: np.ndarray) -> None:
    """Reject a spreadsheet's summary row: an isolated node with an unusual id, or with the sums of the rows above."""
    is_connected = np.isin(np.arange(len(ids)), edges)
    has_text_ids = any(isinstance(ids[index], str) for index in np.flatnonzero(is_connected).tolist())
    for index in np.flatnonzero(~is_connected).tolist():
        has_unusual_id = ids[index] == "" or (isinstance(ids[index], str) and len(edges) and not has_text_ids)
        is_last = index == len(ids) - 1 >= 2
        if has_unusual_id or (is_last and points[index].any() and np.allclose(points[index], points[:index].sum(0))):
            raise InputError(f"the row with the id '{ids[index]}' is not a node, but a summary or note; remove it.")


def _has_degrees_and_metres(points: np.ndarray, ends: np.ndarray, edges: Columns) -> bool:
    """Whether a table without a CRS holds longitudes and latitudes, as shown by its lengths in metres."""
    column = edges.find_name("length")
    if column is None or not is_probably_lon_lat(points) or points[:, 2].any():
        return False
    degrees = np.linalg.norm(points[ends[:, 0]] - points[ends[:, 1]], axis=1).sum()
    metres = np.nansum(parse_numbers(column, edges.cells[column], edges.decimal_mark))
    minimum, maximum = _METRES_PER_DEGREE_RANGE
    return bool(minimum * degrees < metres < maximum * degrees)


def _build_from_segments(columns: Columns, grid: Grid) -> Graph:
    """Segment ends are `[row column depth]`. They and the radii are fractions of the scan's size."""
    if grid.shape is None:
        raise InputError(
            f"the coordinates are fractions of a scan's size; give the scan with {format_option('image')}."
        )
    starts, stops = (columns.pop_cells(name) or [] for name in _SEGMENT_COLUMNS)
    ends = [cell.strip("[]").replace(",", " ").split() for pair in zip(starts, stops) for cell in pair]
    if (invalid := next((end for end in ends if len(end) != 3), None)) is not None:
        raise InputError(f"node1 and node2 must each be three numbers, as in [0.1 0.2 0.003]; got {invalid}.")
    points = np.array(ends, float).reshape(-1, 3)
    unique_indices, node_indices = find_unique_rows(points)
    nodes = points[unique_indices] * [*grid.shape[:2], grid.shape[0]] - 0.5
    graph = with_columns(Graph(nodes[:, : len(grid.shape)], node_indices.reshape(-1, 2)), None, None, columns)
    return graph.with_lengths_scaled(grid.shape[0])
