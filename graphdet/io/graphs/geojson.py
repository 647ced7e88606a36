"""GeoJSON: one line feature for each road or vessel, in longitude and latitude if the graph is on a map."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from graphdet.errors import InputError, format_option
from graphdet.graph import Graph, Grid
from graphdet.io.crs import LON_LAT, reproject_points
from graphdet.io.graphs.columns import Columns
from graphdet.io.graphs.features import NODE_LIST_SUFFIX, RESERVED_COLUMNS, LineFeatures, build_graph, iterate_features
from graphdet.io.graphs.metadata import METADATA_KEY, GraphFileMetadata
from graphdet.io.graphs.options import GraphReadOptions
from graphdet.io.graphs.world import (
    count_world_axes,
    is_in_lon_lat_range,
    is_probably_lon_lat,
    pad_to_3d,
    to_world_points,
)
from graphdet.utils.atomic import write_json


def read_file(path: Path, options: GraphReadOptions) -> Graph:
    """Read the lines and points of a GeoJSON file."""
    content = json.loads(path.read_bytes())
    metadata = GraphFileMetadata.from_json(content.get(METADATA_KEY))
    features = content["features"] if content["type"] == "FeatureCollection" else [content]
    parts = [(row, line) for row, feature in enumerate(features) for line in _iterate_lines(feature) if line]
    points = pad_to_3d([[*point, 0][:3] for _, line in parts for point in line])
    columns = Columns.from_rows([feature.get("properties") or {} for feature in features])
    if "node_scores" in columns.cells:  # the name in release 0.2.0
        columns.cells["node_score" + NODE_LIST_SUFFIX] = columns.cells.pop("node_scores")

    declared_crs = (content.get("crs") or {}).get("properties", {}).get("name")
    if metadata is not None:
        crs = metadata.grid.crs and (declared_crs or LON_LAT)
    else:
        crs = declared_crs or _infer_crs(points, options.grid)
        if crs is None and len(options.grid.shape or ()) == 2:
            points[:, 2] = 0  # elevation
    offsets = np.cumsum([0, *(len(line) for _, line in parts)])
    return build_graph(LineFeatures(points, offsets, np.array([row for row, _ in parts], int), columns), metadata, crs)


def _iterate_lines(item: dict | None) -> Iterator[list]:
    """Yield the coordinates of each line, and of each point as a line of one point."""
    if item is None:
        return
    item_type = item["type"]
    if item_type == "Feature":
        yield from _iterate_lines(item["geometry"])
    elif item_type == "GeometryCollection":
        for geometry in item["geometries"]:
            yield from _iterate_lines(geometry)
    elif item_type.removeprefix("Multi") in ("Point", "LineString"):
        for part in item["coordinates"] if item_type.startswith("Multi") else [item["coordinates"]]:
            yield [part] if item_type.endswith("Point") else part
    else:
        raise InputError(f"the file holds a {item_type}, but a graph is made of lines; export only the centrelines.")


def _infer_crs(points: np.ndarray, grid: Grid) -> str | None:
    """Return the CRS of a file that declares none. The standard requires degrees, but pixels are common too."""
    if not len(points) or not is_in_lon_lat_range(points):
        return None
    if grid.crs or is_probably_lon_lat(points):
        return LON_LAT
    if grid.shape is None and not grid.has_world_coordinates:
        raise InputError(f"the coordinates may be degrees or pixels; give their image with {format_option('image')}.")
    return None


def write_file(graph: Graph, path: Path) -> None:
    """Write a line for each branch, and a point for each isolated node."""
    metadata = GraphFileMetadata.from_graph(graph, RESERVED_COLUMNS)
    points = to_world_points(graph)
    if graph.crs is not None:
        points = reproject_points(points, graph.crs, LON_LAT)
    coordinates = points[:, : count_world_axes(graph, points)].tolist()
    features = []
    for nodes, properties in iterate_features(graph, metadata):
        if len(nodes) > 1:
            geometry = {"type": "LineString", "coordinates": [coordinates[node] for node in nodes]}
        else:
            geometry = {"type": "Point", "coordinates": coordinates[nodes[0]]}
        features.append({"type": "Feature", "geometry": geometry, "properties": properties})
    write_json({"type": "FeatureCollection", METADATA_KEY: metadata.to_json(), "features": features}, path)
