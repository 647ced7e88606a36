"""Shapefiles, GeoPackages and OpenStreetMap extracts: CRS, noding, clipping and export."""

import bz2
import json
import sqlite3
from contextlib import closing

import numpy as np
import pyogrio
import pytest
import shapely
from hypothesis import given, settings
from rasterio.crs import CRS
from rasterio.warp import transform

from graphdet.errors import InputError
from graphdet.graph import Graph, Grid
from graphdet.graph.topology import compute_betti_numbers
from graphdet.io import read_graph, write_graph
from graphdet.io.graphs import GraphFileWarning, get_graph_name, gis
from helpers import list_segments, seeds

UTM = "EPSG:32611"
ORIGIN = np.array([500_000.0, 4_000_000.0])
CUSTOM_CRS = CRS.from_proj4("+proj=tmerc +lat_0=35.5 +lon_0=-116.7 +ellps=GRS80 +units=us-ft").to_wkt()
EAST, NORTH = [[0, 50], [50, 50], [100, 50]], [[50, 0], [50, 50], [50, 100]]
OSM = """<?xml version="1.0"?><osm version="0.6">
<node id="-1" lon="0" lat="0"/><node id="-2" lon="0.001" lat="0"/><node id="-3" lon="0.002" lat="0"/>
<node id="9" lon="0.001" lat="0.001"/><node id="5" lon="0.0015" lat="-0.001"/><node id="6" lon="0.0015" lat="0.001"/>
<way id="1"><nd ref="-1"/><nd ref="-2"/><nd ref="-3"/><tag k="highway" v="primary"/><tag k="name" v="Straße"/></way>
<way id="2"><nd ref="-2"/><nd ref="9"/><tag k="highway" v="service"/><tag k="oneway" v="-1"/></way>
<way id="3"><nd ref="5"/><nd ref="6"/><tag k="highway" v="footway"/><tag k="bridge" v="yes"/></way>
<way id="4"><nd ref="-1"/><nd ref="5"/><tag k="waterway" v="river"/></way>
</osm>"""


def write_layer(path, lines, crs=UTM, layer_name=None, **fields):
    """Write `lines`, which are in metres east and north of `ORIGIN`, in `crs`."""
    geometries = []
    for line in map(np.array, lines):
        x, y = transform(UTM, crs, *(line[:, :2] + ORIGIN).T)
        geometries.append(shapely.LineString(np.column_stack([x, y, line[:, 2:]])))
    arrays = [np.array(values, object if isinstance(values[0], str) else None) for values in fields.values()]
    geometry_type = "LineString Z" if geometries[0].has_z else "LineString"
    pyogrio.raw.write(
        path, shapely.to_wkb(geometries), arrays, list(fields), layer=layer_name, crs=crs, geometry_type=geometry_type
    )
    return path


def make_tile(east=0, north=0):
    """Return a grid of 20 x 30 pixels of 2 m, whose lower left corner is at an offset from `ORIGIN`."""
    left, top = ORIGIN + np.array([east, north + 40])
    return Grid((20, 30), (2, 2), np.array([[0, 2, left + 1], [-2, 0, top - 1], [0, 0, 1]]), UTM, "m")


def count_junctions_and_components(graph):
    return (graph.degrees > 2).sum(), compute_betti_numbers(graph)[0]


@pytest.mark.parametrize("suffix", [".shp", ".shp.zip", ".gpkg"])
@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857", "ESRI:102003", CUSTOM_CRS], ids=lambda crs: crs[:11])
@pytest.mark.slow
def test_layer_in_any_crs_is_clipped_to_the_image(tmp_path, suffix, crs):
    path = write_layer(tmp_path / f"roads{suffix}", [[[-20, 11], [21, 11], [90, 11]], [[21, 11], [21, 70]]], crs)
    graph = read_graph(path, make_tile())
    expected = [[14, -0.5], [14, 10], [14, 29.5], [-0.5, 10]]
    assert np.array(sorted(graph.nodes.round(2).tolist())) == pytest.approx(np.array(sorted(expected)), abs=0.01)
    assert graph.degrees.max() == 3
    assert read_graph(path).lengths.sum() == pytest.approx(169, rel=0.005)
    assert get_graph_name(path) == "roads"


@pytest.mark.parametrize("name", ["ESRI:102003", "urn:ogc:def:crs:ESRI::102003"])
@pytest.mark.parametrize("suffix", [".geojson", ".gpkg", ".graphml", ".csv"])
def test_crs_without_an_epsg_code_survives_export(tmp_path, name, suffix):
    line = np.transpose(transform(UTM, "ESRI:102003", *(ORIGIN + np.array([[11, 11], [41, 31]])).T)).tolist()
    content = {"type": "LineString", "coordinates": line, "crs": {"properties": {"name": name}}}
    (tmp_path / "roads.geojson").write_text(json.dumps(content))
    write_graph(read_graph(tmp_path / "roads.geojson"), tmp_path / f"copy{suffix}")
    nodes = read_graph(tmp_path / f"copy{suffix}", make_tile()).nodes
    assert nodes == pytest.approx(np.array([[14, 5], [4, 20]]), abs=0.01)


@pytest.mark.parametrize(
    ("lines", "fields", "expected"),
    [
        ([EAST, NORTH], {}, (1, 1)),
        ([EAST[::2], NORTH[::2]], {}, (0, 2)),
        ([EAST, NORTH], {"bridge": ["F", "T"]}, (0, 2)),
        ([EAST, NORTH], {"TUNNEL": ["yes", ""]}, (0, 2)),
        ([EAST, NORTH], {"layer": [0, 1]}, (0, 2)),
        ([EAST, NORTH], {"bridge": ["yes", "yes"], "layer": [1, 1]}, (1, 1)),
        ([EAST[:2], EAST[1:], NORTH[:2], NORTH[1:]], {"bridge": [0, 0, 1, 1]}, (0, 2)),
        ([EAST, NORTH[1:]], {"bridge": ["no", "yes"]}, (1, 1)),
        ([np.c_[EAST, [3] * 3], np.c_[NORTH, [9] * 3]], {}, (0, 2)),
        ([np.c_[EAST, [3] * 3], np.c_[NORTH, [3.1] * 3]], {}, (1, 1)),
        ([EAST[::2], [[50, 50.03], [50, 100]]], {}, (1, 1)),
        ([EAST[::2], [[50, 51], [50, 100]]], {}, (0, 2)),
        ([EAST[::2], NORTH[:2], NORTH[1:], [[20, 50], [20, 0]]], {}, (1, 2)),
    ],
)
def test_noding(tmp_path, lines, fields, expected):
    assert count_junctions_and_components(read_graph(write_layer(tmp_path / "a.shp", lines, **fields))) == expected


@settings(max_examples=10)
@given(seeds)
def test_tiles_partition_a_layer(tmp_path_factory, seed):
    lines = np.random.default_rng(seed).uniform([-30, -30], [150, 110], (6, 3, 2))
    path = write_layer(tmp_path_factory.mktemp("layers") / "roads.shp", lines, "EPSG:3857")
    for east, north in ((0, 0), (60, 0), (0, 40), (60, 40)):
        expected = shapely.intersection(shapely.linestrings(lines), shapely.box(east, north, east + 60, north + 40))
        actual = read_graph(path, make_tile(east, north), must_fit=False)
        assert actual.lengths.sum() == pytest.approx(shapely.length(expected).sum(), abs=0.2)


def test_layer_is_parsed_once_until_it_changes(tmp_path, monkeypatch):
    calls = []
    read_layer = gis.read_layer
    monkeypatch.setattr(gis, "read_layer", lambda *arguments: calls.append(arguments) or read_layer(*arguments))
    path = write_layer(tmp_path / "roads.shp", [[[0, 10], [150, 10]]])
    assert [read_graph(path, make_tile(east)).lengths.sum() for east in (0, 60, 120)] == pytest.approx([60, 60, 30])
    assert len(calls) == 1
    write_layer(path, [[[0, 10], [5, 10], [20, 10]]])
    assert read_graph(path, make_tile()).lengths.sum() == pytest.approx(20)


def test_tile_outside_the_layer(tmp_path):
    path = write_layer(tmp_path / "roads.shp", [EAST])
    with pytest.warns(GraphFileWarning, match="outside the extent"):
        graph = read_graph(path, make_tile(500))
    assert (len(graph.nodes), graph.shape, graph.crs) == (0, (20, 30), UTM)
    with pytest.raises(InputError, match="outside its image"):
        read_graph(path, make_tile(50_000))


def test_shapefile_without_a_crs_takes_the_images(tmp_path):
    path = write_layer(tmp_path / "roads.shp", [[[-9, 11], [21, 11]]])
    path.with_suffix(".prj").unlink()
    with pytest.warns(GraphFileWarning, match="names no CRS"):
        assert list_segments(read_graph(path, make_tile())) == [[(14, -0.5), (14, 10)]]


def test_truncated_shapefile_is_rejected(tmp_path):
    path = write_layer(tmp_path / "roads.shp", [EAST, NORTH])
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"roads\.shp is not a readable graph"):
        read_graph(path)


def test_layer_and_where_select_features(tmp_path, cli, cli_error):
    path = write_layer(tmp_path / "city.gpkg", [EAST, NORTH], layer_name="roads", lanes=[1, 2])
    write_layer(path, [EAST], layer_name="rivers")
    output_path = tmp_path / "roads.json"
    assert "(roads, rivers); select one with --layer" in cli_error("convert", path, output_path)
    assert "Did you mean 'roads'" in cli_error("convert", path, output_path, "--layer", "road")
    assert "--where" in cli_error("convert", path, output_path, "--layer", "roads", "--where", "width > 1")
    cli("convert", path, output_path, "--layer", "roads", "--where", "lanes > 1")
    assert read_graph(output_path).edge_attributes["lanes"].tolist() == [2, 2]


@pytest.mark.parametrize(("suffix", "compress"), [(".osm", bytes), (".osm.bz2", bz2.compress)])
def test_osm_roads(tmp_path, suffix, compress):
    (path := tmp_path / f"city{suffix}").write_bytes(compress(OSM.encode()))
    graph = read_graph(path)
    assert graph.lengths.sum() == pytest.approx(2 * 111.319 + 3 * 110.574, rel=1e-5)
    assert count_junctions_and_components(graph) == (1, 2)
    assert graph.edge_attributes["name"].tolist() == ["Straße", "Straße", "", ""]
    assert get_graph_name(path) == "city"
    assert len(read_graph(path, where="highway <> 'footway'").edges) == 3


def test_osm_topology_follows_node_ids(tmp_path):
    """The ways precede their nodes, as in Overpass results. Nodes 2 and 7 coincide, and node 4 is missing."""

    def format_way(ids, attributes=""):
        references = "".join(f'<nd ref="{node_id}"/>' for node_id in ids)
        return f'<way id="1" {attributes}>{references}<tag k="highway" v="primary"/></way>'

    positions = {1: (0, 0), 2: (1, 0), 3: (2, 0), 5: (4, 0), 6: (1, -1), 7: (1, 0), 8: (1, 1)}
    nodes = "".join(f'<node id="{key}" lon="{x / 1000}" lat="{y / 1000}"/>' for key, (x, y) in positions.items())
    ways = format_way([1, 2, 3, 4, 5]) + format_way([6, 7, 8]) + format_way([1, 8], 'action="delete"')
    (tmp_path / "city.osm").write_text(f"<osm>{ways}{nodes}</osm>")
    graph = read_graph(tmp_path / "city.osm")
    assert graph.lengths.sum() == pytest.approx(2 * 111.319 + 2 * 110.574, rel=1e-5)
    assert count_junctions_and_components(graph) == (0, 2)


def test_osm_pbf_equals_xml(tmp_path):
    import osmium

    (tmp_path / "city.osm").write_text(OSM.replace('id="-', 'id="1').replace('ref="-', 'ref="1'), "utf-8")
    with osmium.SimpleWriter(tmp_path / "city.osm.pbf") as writer:
        osmium.apply(str(tmp_path / "city.osm"), writer)
    expected, actual = (read_graph(tmp_path / name, where="osm_id < 3") for name in ("city.osm", "city.osm.pbf"))
    assert actual.nodes[actual.edges] == pytest.approx(expected.nodes[expected.edges], abs=1e-6)
    for name, values in expected.edge_attributes.items():
        assert actual.edge_attributes[name].tolist() == values.tolist(), name
    assert len(actual.edges) == 3


@pytest.mark.parametrize("suffix", [".json", ".gpkg", ".geojson", ".graphml"])
def test_oneway_road_keeps_its_direction(tmp_path, suffix):
    (tmp_path / "city.osm").write_text(OSM, "utf-8")
    write_graph(read_graph(tmp_path / "city.osm"), tmp_path / f"copy{suffix}")
    graph = read_graph(tmp_path / f"copy{suffix}")
    (edge,) = graph.edges[graph.edge_attributes["oneway"]]
    assert graph.grid.to_world(graph.nodes[edge]) == pytest.approx(np.array([[0.001, 0.001], [0.001, 0]]), abs=1e-9)


def test_geopackage_follows_the_standard(tmp_path):
    graph = Graph([[14, 0], [14, 5], [14, 10], [4, 10], [14, 20]], [[0, 1], [1, 2], [2, 3], [2, 4]], [1, 1, 2, 3])
    write_graph(graph.on_grid(make_tile()), tmp_path / "g.gpkg")
    with closing(sqlite3.connect(tmp_path / "g.gpkg")) as database:
        columns = database.execute(
            "SELECT table_name, geometry_type_name, srs_id FROM gpkg_geometry_columns"
        ).fetchall()
        assert sorted(columns) == [("edges", "LINESTRING", 32611), ("nodes", "POINT", 32611)]
        assert database.execute("SELECT length, radius FROM edges").fetchall() == [(20, 2), (20, 4), (20, 6)]
        assert database.execute("SELECT node, degree FROM nodes").fetchall() == [(0, 1), (2, 3), (3, 1), (4, 1)]
    line = shapely.from_wkb(pyogrio.raw.read(tmp_path / "g.gpkg", "edges")[2][0])
    assert (shapely.get_coordinates(line) - ORIGIN).tolist() == [[1, 11], [11, 11], [21, 11]]


@pytest.mark.parametrize(
    ("name", "layer", "length", "expected"),
    [
        ("streets.shp", None, 31_829, (104, 1)),
        ("tests.gpkg", "network", 11_227, (33, 1)),
        ("West-Oakland.osm.bz2", None, 8_786, (33, 3)),
    ],
)
def test_real_layers(real_data, name, layer, length, expected):
    graph = read_graph(real_data / "formats/vector" / name, layer=layer)
    assert graph.lengths.sum() == pytest.approx(length, rel=0.001)
    assert count_junctions_and_components(graph) == expected
