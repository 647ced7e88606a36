"""Alignment of a file's graph with its image: scanner spaces, maps, and errors for a graph outside the image."""

import itertools
import json

import networkx
import nibabel
import numpy as np
import pytest
from hypothesis import given

from graphdet.cli import main
from graphdet.errors import InputError
from graphdet.graph import Graph, Grid
from graphdet.graph.topology import compute_betti_numbers
from graphdet.io import read_graph, write_graph
from graphdet.io.graphs import GraphFileWarning
from graphdet.io.graphs.trunks import join_paths
from graphdet.io.graphs.wkt import read_wkt_table
from helpers import list_segments, seeds

SCANNER = np.array([[2.0, 0, 0, 10], [0, 2, 0, 20], [0, 0, 2, 5], [0, 0, 0, 1]])
SCAN = Grid((20, 40, 30), (2, 2, 2), SCANNER, unit="mm", space="RAS")
INDICES = np.array([[1.0, 2, 3], [18, 35, 25]])
# At the equator, a thousandth of a degree is 111.32 m east and 110.57 m north.
ROADS = [[[0, 0], [0.001, 0], [0.002, 0]], [[0.001, 0], [0.001, 0.001], [0.001, 0.002]]]
ROADS_LENGTH = 2 * 111.319 + 2 * 110.574


def write_vtk(path, paths, title="paths"):
    points = " ".join(map(str, np.concatenate(paths).ravel()))
    starts = np.cumsum([0, *map(len, paths)])
    lines = "\n".join(" ".join(map(str, [b - a, *range(a, b)])) for a, b in itertools.pairwise(starts))
    header = f"# vtk DataFile Version 3.0\n{title}\nASCII\nDATASET POLYDATA\nPOINTS {starts[-1]} double"
    path.write_text(f"{header}\n{points}\nLINES {len(paths)} {starts[-1] + len(paths)}\n{lines}\n")
    return path


def write_roads(path, lines=ROADS):
    geometries = [{"type": "LineString", "coordinates": line} for line in lines]
    features = [{"type": "Feature", "geometry": line, "properties": {"highway": "path"}} for line in geometries]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def test_vtk_files_honour_their_space(tmp_path):
    in_lps = SCAN.to_world(INDICES) * [-1, -1, 1]
    declared = write_vtk(tmp_path / "declared.vtk", [in_lps], "3D Slicer output. SPACE=LPS")
    assert read_graph(declared, SCAN).nodes == pytest.approx(INDICES)
    undeclared = write_vtk(tmp_path / "undeclared.vtk", [in_lps])
    assert read_graph(undeclared, SCAN, space="LPS").nodes == pytest.approx(INDICES)
    with pytest.raises(InputError, match=r"undeclared\.vtk.*outside.*`space`"):
        read_graph(undeclared, SCAN)
    with pytest.warns(GraphFileWarning, match="names no space"):
        read_graph(write_vtk(tmp_path / "ras.vtk", [SCAN.to_world(INDICES)]), SCAN)


def test_vtk_files_declare_their_space_for_slicer(tmp_path):
    from vtkmodules.vtkIOXML import vtkXMLPolyDataReader

    graph = Graph(INDICES, [[0, 1]], **SCAN._asdict())
    for suffix in (".vtk", ".vtp"):
        write_graph(graph, tmp_path / f"g{suffix}")
    assert b"SPACE=RAS" in (tmp_path / "g.vtk").read_bytes().splitlines()[1]
    reader = vtkXMLPolyDataReader()
    reader.SetFileName(str(tmp_path / "g.vtp"))
    reader.Update()
    assert reader.GetOutput().GetFieldData().GetAbstractArray("SPACE").GetValue(0) == "RAS"
    same_scan_in_lps = SCAN._replace(affine=np.diag([-1, -1, 1, 1]) @ SCANNER, space="LPS")
    assert read_graph(tmp_path / "g.vtp", same_scan_in_lps).nodes == pytest.approx(INDICES)


@pytest.mark.parametrize(
    ("points", "grid", "cause"),
    [
        (SCAN.to_world(INDICES) * 1000, SCAN, "1000 times smaller"),
        (SCAN.to_world(INDICES) / 1000, SCAN, "1000 times larger"),
        (INDICES[:, ::-1] / 1000, Grid(SCAN.shape, (1, 1, 1)), "spans only.*1000 times"),
        (INDICES[:, ::-1], Grid(SCAN.shape, (0.1, 0.1, 0.1)), "probably pixels"),
        (INDICES * [1, 1, 2], Grid((20, 40, 60)), "axes reversed"),
        (INDICES + 500, SCAN, "another image"),
    ],
)
def test_a_graph_outside_its_image_gets_the_likely_cause(tmp_path, points, grid, cause):
    np.savetxt(tmp_path / "g.swc", np.column_stack([[1, 2], [0, 0], points, [1, 1], [-1, 1]]))
    with pytest.raises(InputError, match=rf"g\.swc.*{cause}"):
        read_graph(tmp_path / "g.swc", grid)


def test_graph_converted_without_an_image_aligns_later(tmp_path):
    source = write_vtk(tmp_path / "g.vtk", [SCAN.to_world(INDICES)], "SPACE=RAS")
    write_graph(read_graph(source), tmp_path / "g.json")
    assert read_graph(tmp_path / "g.json", SCAN).nodes == pytest.approx(INDICES)


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("trunk", [[[0, 0, 0], [0, 50, 0]], [[0, 0, 0], [0, 20, 0], [0, 50, 0]]])
def test_paths_that_share_a_trunk_become_one_tree(tmp_path, trunk, step):
    paths = [[[0, 0, 0], [0, 50, 0], [30, 90, 0]], [*trunk, [-30, 90, 0]]]
    graph = read_graph(write_vtk(tmp_path / "g.vtk", [path[::step] for path in paths]))
    assert graph.branches.lengths.tolist() == [50, 50, 50]
    assert graph.degrees.max() == 3


@given(seeds)
def test_independently_sampled_paths_become_one_tree(seed):
    generator = np.random.default_rng(seed)
    corners = np.array([[0, 0], [0, 40], [30, 80], [-30, 80], [60, 80], [30, 130], [-30, 120], [-70, 80]])
    paths = []
    for route in generator.permutation([[0, 1, 2, 4], [0, 1, 2, 5], [0, 1, 3, 6], [0, 1, 3, 7]]):
        arc_length = np.sort([0, 3, *(np.linspace(0.01, 2.99, 200) + generator.uniform(-0.005, 0.005, 200))])
        points = np.stack([np.interp(arc_length, range(4), axis) for axis in corners[route].T], 1)
        paths.append(Graph(points, np.add.outer(np.arange(201), [0, 1]), np.full(201, 4)))
    tree = join_paths(Graph.concatenate(paths), np.repeat(np.arange(4), 201))
    assert compute_betti_numbers(tree) == (1, 0)
    assert sorted(tree.branches.lengths) == pytest.approx([30, 40, 40, 40, 50, 50, 50], abs=1.5)


@pytest.mark.parametrize("suffix", [".json", ".csv", ".graphml", ".vtp", ".geojson", ".gpkg"])
def test_roads_measure_metres_without_an_image_in_any_format(tmp_path, suffix):
    write_graph(read_graph(write_roads(tmp_path / "roads.geojson")), tmp_path / f"g{suffix}")
    graph = read_graph(tmp_path / f"g{suffix}")
    assert graph.unit == "m"
    assert graph.lengths.sum() == pytest.approx(ROADS_LENGTH, rel=1e-5)
    assert set(graph.edge_attributes["highway"]) == {"path"}


def test_table_in_degrees_is_detected_from_its_lengths(tmp_path):
    (tmp_path / "nodes.csv").write_text("id;pos_x;pos_y\n0;2;0\n1;2.001;0\n")
    (tmp_path / "edges.csv").write_text("node1id;node2id;length\n0;1;111.3\n")
    assert read_graph(tmp_path / "nodes.csv").lengths == pytest.approx([111.32], abs=0.01)


def test_geojson_has_one_feature_a_road(tmp_path):
    graph = read_graph(write_roads(tmp_path / "roads.geojson"))
    write_graph(graph, tmp_path / "g.geojson")
    roads = [feature["properties"] for feature in json.loads((tmp_path / "g.geojson").read_text())["features"]]
    assert [(road["start_node"], road["end_node"]) for road in roads] == [(0, 1), (1, 2), (1, 4)]
    assert [road["length"] for road in roads] == pytest.approx([111.319, 111.319, 221.148], abs=0.01)


def test_longitudes_need_a_georeferenced_image(tmp_path):
    with pytest.raises(InputError, match="not georeferenced"):
        read_graph(write_roads(tmp_path / "roads.geojson", np.add(ROADS, [2, 48]).tolist()), Grid((64, 64)))
    in_pixels = read_graph(write_roads(tmp_path / "pixels.geojson", [[[5, 9], [50, 20]]]), Grid((64, 64)))
    assert list_segments(in_pixels) == [[(9, 5), (20, 50)]]
    assert in_pixels.length_unit == "px"


def test_roads_are_clipped_to_their_tile_and_must_be_near_it(tmp_path):
    tile = Grid((10, 10), (1.1, 1.1), np.array([[0, 1e-5, 0.0004], [-1e-5, 0, 5e-5], [0, 0, 1]]), "EPSG:4326", "m")
    assert list_segments(read_graph(write_roads(tmp_path / "roads.geojson"), tile)) == [[(5, -0.5), (5, 9.5)]]
    with pytest.raises(InputError, match="another image"):
        read_graph(write_roads(tmp_path / "roads.geojson", np.add(ROADS, 1).tolist()), tile)


def test_graphml_of_a_map_follows_osmnx_conventions(tmp_path):
    write_graph(read_graph(write_roads(tmp_path / "roads.geojson")), tmp_path / "g.graphml")
    network = networkx.read_graphml(tmp_path / "g.graphml", node_type=int, force_multigraph=True)
    rows = [*network.nodes.values(), *network.edges.values()]
    assert all(isinstance(value, str) for row in rows for value in row.values())
    assert network.is_directed()
    assert networkx.is_strongly_connected(network)
    assert network.graph["crs"] == "EPSG:4326"


@pytest.mark.slow
def test_osmnx_routes_on_exported_graphml(tmp_path):
    import osmnx

    graph = read_graph(write_roads(tmp_path / "roads.geojson")).without_attributes()
    write_graph(graph, tmp_path / "g.graphml")
    network = osmnx.load_graphml(tmp_path / "g.graphml")
    assert osmnx.basic_stats(network)["street_length_total"] == pytest.approx(ROADS_LENGTH, rel=1e-5)
    network = osmnx.add_edge_travel_times(osmnx.add_edge_speeds(network, fallback=36))
    route = osmnx.routing.route_to_gdf(network, osmnx.shortest_path(network, 4, 0, weight="travel_time"))
    assert route["travel_time"].sum() == pytest.approx((111.319 + 221.148) / 10, rel=1e-4)
    assert not read_graph(tmp_path / "g.graphml").edge_attributes


def test_osmnx_roads_are_read_once_and_along_their_geometry(tmp_path):
    network = networkx.MultiDiGraph(crs="epsg:4326")
    network.add_nodes_from([(7, {"x": "0", "y": "0"}), (8, {"x": "0.001", "y": "0.001"})])
    for ends, line in (((7, 8), "0 0, 0.001 0, 0.001 0.001"), ((8, 7), "0.001 0.001, 0.001 0, 0 0")):
        network.add_edge(*ends, geometry=f"LINESTRING ({line})", oneway="False", travel_time="10.0")
    networkx.write_graphml(network, tmp_path / "g.graphml")
    graph = read_graph(tmp_path / "g.graphml")
    assert graph.lengths == pytest.approx([111.319, 110.574], abs=0.01)
    assert graph.edge_attributes["travel_time"].sum() == pytest.approx(10)


def test_spacenet_tables(tmp_path):
    (path := tmp_path / "roads.csv").write_text(
        'ImageId,WKT_Pix\nimg1,"LINESTRING (0.5 0.5, 10.5 0.5)"\nimg10,LINESTRING EMPTY\n'
        'img1,"MULTILINESTRING Z ((10.5 0.5 0, 10.5 5.5 0))"\n'
    )
    graphs = read_wkt_table(path)
    assert list_segments(graphs["img1"]) == [[(0, 0), (0, 10)], [(0, 10), (5, 10)]]
    assert len(graphs["img1"].nodes) == 3
    assert not len(graphs["img10"].nodes)
    for name, count in (("RGB_img1.npy", 2), ("RGB_img10.npy", 0)):
        np.save(tmp_path / name, np.zeros((16, 16)))
        assert len(read_graph(path, tmp_path / name).edges) == count
    with pytest.raises(InputError, match="2 images"):
        read_graph(path)


def test_convert_applies_space_and_reports_omitted_values(tmp_path, capsys):
    nibabel.save(nibabel.Nifti1Image(np.zeros(SCAN.shape, np.uint8), SCANNER), tmp_path / "scan.nii")
    source = write_vtk(tmp_path / "g.vtk", [SCAN.to_world(INDICES) * [-1, -1, 1]])
    options = ["--image", str(tmp_path / "scan.nii"), "--space", "lps"]
    assert main(["convert", str(source), str(tmp_path / "g.json"), *options]) == 0
    graph = read_graph(tmp_path / "g.json")
    assert graph.nodes == pytest.approx(INDICES)
    write_graph(graph.with_attributes(edges={"flow": [1.0]}), tmp_path / "g.json")
    assert main(["convert", str(tmp_path / "g.json"), str(tmp_path / "g.swc")]) == 0
    assert "cannot hold flow" in capsys.readouterr().err


def test_convert_overwrites_neither_its_input_nor_an_unrelated_table(tmp_path):
    texts = {"vertices.csv": "pos_x,pos_y\n0,0\n3,4\n", "edges.csv": "node1id,node2id\n0,1\n"}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    roads = write_roads(tmp_path / "roads.geojson")
    for source, *options in ([tmp_path / "vertices.csv", "--overwrite"], [roads]):
        assert main(["convert", str(source), str(tmp_path / "nodes.csv"), *options]) == 1
    assert {path.name: path.read_text() for path in tmp_path.glob("*.csv")} == texts
    assert [main(["convert", str(roads), str(tmp_path / "g.csv")]) for _ in range(2)] == [0, 0]


def test_graphml_that_another_tool_has_projected_is_read_in_its_new_crs(tmp_path):
    write_graph(read_graph(write_roads(tmp_path / "roads.geojson")), tmp_path / "g.graphml")
    network = networkx.read_graphml(tmp_path / "g.graphml", force_multigraph=True)
    network.graph["crs"] = "EPSG:3857"
    for node in network.nodes.values():  # so near the equator, Web Mercator only scales
        node.update({axis: str(float(node[axis]) * 111_319.49) for axis in "xy"})
    networkx.write_graphml(network, tmp_path / "g.graphml")
    assert read_graph(tmp_path / "g.graphml").lengths.sum() == pytest.approx(ROADS_LENGTH, rel=1e-5)


def test_branches_that_only_meet_at_a_junction_are_not_merged():
    arc_length = np.linspace(0, 30, 301)[:, None]
    edges = np.add.outer(np.arange(300), [0, 1])
    branches = [Graph(arc_length * direction, edges, np.full(300, 4)) for direction in ([1, 0], [0.96, 0.28], [-1, 0])]
    joined = join_paths(Graph.concatenate(branches), np.repeat(np.arange(3), 300))
    assert joined.branches.lengths == pytest.approx([30] * 3)
    assert compute_betti_numbers(joined) == (1, 0)
