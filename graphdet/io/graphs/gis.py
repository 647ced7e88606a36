"""Shapefiles and GeoPackages, through pyogrio. graphdet's GeoPackages have the layers `edges` and `nodes`."""

import json
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from graphdet.errors import InputError, format_option, suggest_close_match
from graphdet.graph import Graph
from graphdet.graph.graph import to_rows
from graphdet.io.crs import normalize_crs
from graphdet.io.extras import import_optional
from graphdet.io.graphs.columns import Columns
from graphdet.io.graphs.features import (
    EDGE_LIST_SUFFIX,
    END_COLUMNS,
    NODE_LIST_SUFFIX,
    RESERVED_COLUMNS,
    LineFeatures,
    build_graph,
    iterate_features,
)
from graphdet.io.graphs.metadata import METADATA_KEY, GraphFileMetadata
from graphdet.io.graphs.options import GraphFileWarning, GraphReadOptions
from graphdet.io.graphs.world import count_world_axes, to_world_points
from graphdet.utils.atomic import atomic_path

_EDGE_LAYER, _NODE_LAYER = "edges", "nodes"
_LIST_SUFFIXES = (EDGE_LIST_SUFFIX, NODE_LIST_SUFFIX)
_GEOPACKAGE_VERSION = "1.2"  # GDAL before 3.7, and so many QGIS installations, warns about version 1.4
_SIGNATURES = {".shp": b"\x00\x00\x27\x0a", ".gpkg": b"SQLite format 3\x00"}
_SHAPEFILE_LENGTH_BYTES = slice(24, 28)  # the header's file length, in 16-bit words
_UNDEFINED_CRS_NAMES = ("Undefined Cartesian SRS", "Undefined geographic SRS", "Undefined SRS")


def read_file(path: Path, options: GraphReadOptions) -> Graph:
    """Read one line layer of a Shapefile or GeoPackage."""
    _check_content(path)
    layers = dict(import_optional("pyogrio").list_layers(path.absolute()).tolist())
    layer = _select_layer(layers, options.layer)
    tags = import_optional("pyogrio").read_info(path.absolute(), layer)["layer_metadata"] or {}
    metadata = GraphFileMetadata.from_json(tags.get(METADATA_KEY))
    geometries, fields, crs = read_layer(path, layer, options.where)

    columns = Columns(dict(fields))
    if metadata is not None:
        rows = [_decode_lists(row) for row in to_rows(fields)]
        if _NODE_LAYER in layers and not options.where:
            points, node_fields, _ = read_layer(path, _NODE_LAYER, "degree = 0")
            geometries = np.concatenate([geometries, points])
            rows += map(_to_point_properties, to_rows(node_fields))
        columns = Columns.from_rows(rows)
        crs = metadata.grid.crs and crs
    lines = to_line_features(geometries, columns)
    if metadata is None and crs is None:
        message = "A GIS layer names no CRS, so its coordinates are not reprojected; a Shapefile needs its .prj file."
        warnings.warn(message, GraphFileWarning, stacklevel=2)
        if options.grid.crs or len(options.grid.shape or ()) == 2:
            lines.points[:, 2] = 0  # elevation
    return build_graph(lines, metadata, crs)


def _check_content(path: Path) -> None:
    """Check that the content matches the extension. GDAL selects a driver by content, and some drivers open URLs."""
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            if not {".shp", ".shx"} <= {Path(name).suffix.lower() for name in archive.namelist()}:
                raise ValueError("the archive lacks a .shp or .shx file")
        return
    with path.open("rb") as file:
        header = file.read(_SHAPEFILE_LENGTH_BYTES.stop)
    if not header.startswith(_SIGNATURES[suffix]):
        raise ValueError(f"the content is not that of a {suffix} file")
    # GDAL would return the features beyond the end of a truncated Shapefile without their geometry.
    expected_size = 2 * int.from_bytes(header[_SHAPEFILE_LENGTH_BYTES])
    if suffix == ".shp" and (size := path.stat().st_size) < expected_size:
        raise ValueError(f"the file has {size} of its {expected_size} bytes")


def _select_layer(geometry_types: dict[str, str | None], requested: str | None) -> str:
    line_layers = [name for name, text in geometry_types.items() if "Line" in str(text) or "Curve" in str(text)]
    candidates = line_layers or [name for name, text in geometry_types.items() if text == "Unknown"]
    if requested in geometry_types:
        return str(requested)
    if not candidates:
        contents = ", ".join(f"{name} ({text})" for name, text in geometry_types.items())
        raise InputError(f"the file has no layer of lines, only {contents}; export the centrelines.")
    if requested is not None and len(geometry_types) > 1:
        raise InputError(f"the file has no layer '{requested}'. {suggest_close_match(requested, candidates)}")
    if len(candidates) > 1:
        raise InputError(
            f"the file has {len(candidates)} line layers ({', '.join(candidates)}); select one with "
            f"{format_option('layer')}, or extract it with: graphdet convert IN roads.gpkg --layer NAME"
        )
    return candidates[0]


def read_layer(
    path: Path, layer: str, where: str | None, **open_options: str
) -> tuple[np.ndarray, dict[str, np.ndarray], str | None]:
    """Read the features of `layer` that satisfy the SQL condition `where`.

    Returns:
        The Shapely geometries, the fields by name, and the CRS if the layer has one.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Measured")  # M values are dropped, and not needed
        try:
            info, _, geometries, arrays = import_optional("pyogrio.raw").read(
                path.absolute(), layer, where=where, datetime_as_string=True, **open_options
            )
        except (ValueError, RuntimeError) as error:
            if not where or "SQL" not in str(error):
                raise
            raise InputError(f"{format_option('where')} is not a valid SQL condition on its fields: {where}") from None
    is_undefined = any(name in (info["crs"] or "") for name in _UNDEFINED_CRS_NAMES)
    shapes = import_optional("shapely").from_wkb(geometries, on_invalid="ignore")  # a line of one point has no segment
    return shapes, dict(zip(info["fields"], arrays)), None if is_undefined else info["crs"]


def to_line_features(geometries: np.ndarray, columns: Columns) -> LineFeatures:
    """Split Shapely `geometries`, one for each row of `columns`, into polylines."""
    shapely = import_optional("shapely")
    members, member_rows = shapely.get_parts(geometries, return_index=True)
    parts, part_members = shapely.get_parts(members, return_index=True)  # a collection may hold multi-part lines
    if (shapely.get_dimensions(parts) == 2).any():
        raise InputError("the layer holds polygons, but a graph is made of lines; export only the centrelines.")
    is_kept = ~shapely.is_empty(parts)
    points = shapely.get_coordinates(parts[is_kept], include_z=True)
    points[:, 2] = np.nan_to_num(points[:, 2])
    offsets = np.append(0, np.cumsum(shapely.get_num_coordinates(parts[is_kept])))
    return LineFeatures(points, offsets, member_rows[part_members[is_kept]], columns)


def _decode_lists(row: dict[str, Any]) -> dict[str, Any]:
    is_encoded = {name: name.endswith(_LIST_SUFFIXES) and str(value).startswith("[") for name, value in row.items()}
    return {name: json.loads(value) if is_encoded[name] else value for name, value in row.items()}


def _to_point_properties(row: dict[str, Any]) -> dict[str, Any]:
    """Convert a row of the node layer to the properties that `iterate_features` gives an isolated node."""
    ends = dict.fromkeys(END_COLUMNS, row.pop("node"))
    return ends | {name + NODE_LIST_SUFFIX: [value] for name, value in row.items() if name != "degree"}


def write_file(graph: Graph, path: Path) -> None:
    """Write a GeoPackage in the graph's own CRS, with a line for each branch and a point for each of their ends."""
    shapely = import_optional("shapely")
    metadata = GraphFileMetadata.from_graph(graph, [*RESERVED_COLUMNS, "node", "fid", "geom"])
    points = to_world_points(graph)
    points = points[:, : count_world_axes(graph, points)]
    features = list(iterate_features(graph, metadata))
    branches = [(nodes, properties) for nodes, properties in features if len(nodes) > 1]

    lines = [shapely.LineString(points[nodes]) for nodes, _ in branches]
    cells = Columns.from_rows([properties for _, properties in branches]).cells
    edge_fields = {name: _to_field(values) for name, values in cells.items()}
    end_nodes = np.unique([properties[name] for _, properties in features for name in END_COLUMNS]).astype(int)
    node_values = {"node": np.arange(len(points)), "degree": graph.degrees} | metadata.to_node_columns(
        graph.node_values
    )
    node_fields = {name: values[end_nodes] for name, values in node_values.items()}

    layers = [
        (_EDGE_LAYER, "LineString", lines, edge_fields, {METADATA_KEY: metadata.to_json()}),
        (_NODE_LAYER, "Point", shapely.points(points[end_nodes]), node_fields, None),
    ]
    with atomic_path(path) as temporary_path, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided")
        for name, geometry_type, geometries, fields, tags in layers:
            try:
                import_optional("pyogrio.raw").write(
                    temporary_path,
                    shapely.to_wkb(np.array(geometries, object)),
                    [values.astype(object) if values.dtype.kind == "U" else values for values in fields.values()],
                    list(fields),
                    layer=name,
                    driver="GPKG",
                    geometry_type=geometry_type + (" Z" if points.shape[1] == 3 else ""),
                    crs=graph.crs and normalize_crs(graph.crs),
                    layer_metadata=tags,
                    dataset_options={"VERSION": _GEOPACKAGE_VERSION},
                )
            except RuntimeError as error:  # the base class of pyogrio's errors
                raise OSError(str(error)) from error


def _to_field(values: Any) -> np.ndarray:
    """Convert a column to an array that pyogrio can write: lists become JSON text, and None becomes NULL."""
    types = set(map(type, values))
    if types & {list, str}:
        return np.array([json.dumps(value) if isinstance(value, list) else value for value in values], object)
    return np.array(values, float if type(None) in types else None)
