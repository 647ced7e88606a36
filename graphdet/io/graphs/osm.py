"""OpenStreetMap extracts, as XML or PBF. The roads are the ways that have a `highway` tag.

XML is parsed here, because GDAL drops the nodes that follow their way, as they do in Overpass results, and draws a
straight line across nodes that an extract lacks.
"""

import bz2
import gzip
import itertools
import sqlite3
import tempfile
from array import array
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from graphdet.errors import InputError, format_option
from graphdet.graph import Graph
from graphdet.io.crs import LON_LAT
from graphdet.io.graphs.columns import Columns
from graphdet.io.graphs.features import ONEWAY, LineFeatures, build_graph
from graphdet.io.graphs.gis import read_layer, to_line_features
from graphdet.io.graphs.options import GraphReadOptions
from graphdet.io.graphs.world import pad_to_3d

_TAGS = ("highway", "name", "maxspeed", "lanes", "bridge", "tunnel", "layer", "junction", "area", ONEWAY)
_NON_ROAD_VALUES = ("", "no", "proposed", "planned", "abandoned", "razed", "platform", "services", "rest_area")
_OPENERS: dict[str, Callable] = {".bz2": bz2.open, ".gz": gzip.open}
_PBF_SIGNATURE = b"OSMHeader"
_PBF_HEADER_BYTES = 32
_PBF_DRIVER_CONFIG = f"[lines]\nosm_id=yes\nother_tags=no\nattributes={','.join(_TAGS)}\n"


def read_file(path: Path, options: GraphReadOptions) -> Graph:
    """Read the roads of an extract, with their tags as attributes. One-way roads point in the direction of travel."""
    lines = _read_pbf(path) if path.suffix.lower() == ".pbf" else _read_xml(path)
    if not len(lines.points):
        raise InputError("the extract has no ways with a 'highway' tag, or lacks their nodes; export it with both.")
    cells = lines.columns.cells
    tags = {name: np.array([value or "" for value in cells[name]], str) for name in _TAGS}
    is_selected = ~np.isin(tags["highway"], _NON_ROAD_VALUES) & (tags.pop("area") != "yes")
    if options.where:
        is_selected &= _evaluate_condition(lines.columns, options.where)

    oneway, junction = tags.pop(ONEWAY), tags.pop("junction")
    is_reversed = np.isin(oneway, ["-1", "reverse"])
    is_implied = (oneway == "") & ((junction == "roundabout") | (tags["highway"] == "motorway"))
    is_oneway = np.isin(oneway, ["yes", "true", "1"]) | is_reversed | is_implied
    flags = {ONEWAY: is_oneway, "is_reversed": is_reversed, "is_selected": is_selected}
    columns = Columns({"osmid": np.array(cells["osm_id"], np.int64), **tags, **flags})

    graph = build_graph(lines._replace(columns=columns), None, LON_LAT, snap=False)  # ways join only at nodes
    attributes = dict(graph.edge_attributes)
    edges = np.where(attributes.pop("is_reversed")[:, None], graph.edges[:, ::-1], graph.edges)
    is_kept = attributes.pop("is_selected")
    return graph.replace(edges=edges, edge_attributes=attributes).select_edges(is_kept).without_isolated_nodes()


def _read_pbf(path: Path) -> LineFeatures:
    with path.open("rb") as file:
        if _PBF_SIGNATURE not in file.read(_PBF_HEADER_BYTES):
            raise ValueError("the content is not OpenStreetMap data")
    with tempfile.TemporaryDirectory() as directory:
        config_path = Path(directory, "osmconf.ini")
        config_path.write_text(_PBF_DRIVER_CONFIG)
        # GDAL's custom index requires positive node ids in ascending order.
        open_options = {"CONFIG_FILE": str(config_path), "USE_CUSTOM_INDEXING": "NO"}
        geometries, fields, _ = read_layer(path, "lines", None, **open_options)
    is_highway = fields["highway"].astype(bool)
    return to_line_features(geometries[is_highway], Columns(dict(fields)).select_rows(np.flatnonzero(is_highway)))


def _read_xml(path: Path) -> LineFeatures:
    node_ids, coordinates = array("q"), array("d")
    ways, rows = [], []
    for element in _iterate_elements(path):
        for node in element.iter():  # Overpass may give the positions within the way, in its `nd` elements
            if node.tag in ("node", "nd") and "lat" in node.attrib:
                node_ids.append(int(node.get("id") or node.attrib["ref"]))
                coordinates.extend((float(node.attrib["lon"]), float(node.attrib["lat"])))
        tags = {tag.get("k"): tag.get("v") for tag in element.iterfind("tag")} if element.tag == "way" else {}
        if "highway" in tags:
            ways.append([int(node.attrib["ref"]) for node in element.iterfind("nd")])
            rows.append({"osm_id": element.get("id")} | {name: tags.get(name) for name in _TAGS})

    references = np.fromiter(itertools.chain.from_iterable(ways), np.int64)
    way_indices = np.repeat(np.arange(len(ways)), np.array(list(map(len, ways)), int))
    unique_ids, first_indices = np.unique(node_ids, return_index=True)
    present = np.flatnonzero(np.isin(references, unique_ids))
    points = np.reshape(coordinates, (-1, 2))[first_indices[np.searchsorted(unique_ids, references[present])]]
    # A way is split where the extract lacks one of its nodes.
    starts = np.flatnonzero((np.diff(present, prepend=-2) > 1) | (np.diff(way_indices[present], prepend=-1) > 0))
    offsets = np.append(starts, len(present))
    line_rows = way_indices[present[starts]]
    return LineFeatures(pad_to_3d(points), offsets, line_rows, Columns.from_rows(rows), references[present])


def _iterate_elements(path: Path) -> Iterator[ElementTree.Element]:
    """Stream the nodes and ways of an XML file, except those that an editor has marked as deleted."""
    with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
        events = ElementTree.iterparse(file, ["start", "end"])
        root = next(events)[1]
        if root.tag != "osm":
            raise ValueError("the content is not OpenStreetMap data")
        for event, element in events:
            if event == "end" and element.tag in ("node", "way", "relation"):
                if element.get("action") != "delete" and element.get("visible") != "false":
                    yield element
                root.clear()


def _evaluate_condition(columns: Columns, where: str) -> np.ndarray:
    """Return for each row whether it satisfies the SQL condition `where`."""
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE ways ({', '.join(f'{name} NUMERIC' for name in columns.cells)})")
        placeholders = ", ".join("?" * len(columns.cells))
        database.executemany(f"INSERT INTO ways VALUES ({placeholders})", zip(*columns.cells.values()))
        try:
            return np.array([bool(row[0]) for row in database.execute(f"SELECT ({where}) FROM ways ORDER BY rowid")])
        except sqlite3.Error as error:
            raise InputError(
                f"{format_option('where', where)} is invalid ({error}); use SQL on the tags {', '.join(_TAGS)}."
            ) from None
