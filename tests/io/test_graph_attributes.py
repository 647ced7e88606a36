"""Round trips of attributes, units and provenance through graph files."""

import json

import networkx
import numpy as np
import pytest

from graphdet.errors import InputError
from graphdet.graph import Graph, Grid
from graphdet.io import read_graph, write_graph
from graphdet.io.graphs import GraphFileWarning

FULL_FORMATS = [".json", ".vtp", ".vtk", ".graphml", ".csv", ".geojson", ".gpkg"]
PROVENANCE = {"version": "1.0", "model": "vessels-2d", "settings": {"size": [2, "µ", None]}, "low_confidence": False}
MAP = Grid((40, 60), (2, 2), np.array([[0, 2, 5e5], [-2, 0, 4e6], [0, 0, 1]]), "EPSG:32633", "m")


def make_attributed_graph(grid):
    """Return a graph with a bend, a change of class, two coincident nodes, and names that formats reserve."""
    nodes = [[1, 2], [5, 9], [9, 11], [20, 30], [20, 30], [35, 50], [30, 3]]
    return Graph(
        nodes,
        [[0, 1], [1, 2], [2, 3], [4, 5]],
        radius=[1, 2, 3, 4],
        node_attributes={
            "x": np.arange(7),
            "name": ["a", "", "=1+1", 'é; "q"', "007", "b\nc", "1"],
            "radius": [0.5] * 7,
        },
        edge_attributes={
            "vessel kind": ["vein", "vein", "artery", ""],
            "Flow (µl)": [0.1, np.nan, 3, 4],
            "label": ["artery", "artery", "", "vein"],
            "label_probability": [0.9, 0.8, np.nan, 0.6],
            "TIME": [1, 2, 3, 4],
            "time": [2.0, 2, 1, 0],
            "length": [9.0, 8, 7, 6],
            "code": ["1", "1", "2", "3"],
            "oneway": [False, False, True, False],
            "osmid": [2**53 + 1] * 4,
        },
        rules={"time": "sum"},
        provenance=PROVENANCE,
        **grid._asdict(),
    )


def summarize_values(graph):
    """Return all values in a form that does not depend on the order of nodes and edges."""
    nodes, edges = graph.node_attributes["x"].argsort(), graph.radius.argsort()
    arrays = {("node", name): values[nodes] for name, values in graph.node_values.items()}
    arrays |= {("edge", name): values[edges] for name, values in graph.edge_values.items()}
    arrays["ends"] = np.sort(graph.node_attributes["x"][graph.edges[edges]])
    arrays["positions"] = graph.nodes[nodes].round(4)
    return {key: (values.dtype.kind, str(values.tolist())) for key, values in arrays.items()}


@pytest.mark.parametrize("suffix", FULL_FORMATS)
@pytest.mark.parametrize("grid", [Grid(), Grid((40, 60), (0.5, 2), unit="um"), MAP], ids=["px", "um", "map"])
@pytest.mark.slow
def test_round_trip_preserves_all_values(tmp_path, suffix, grid, recwarn):
    graph = make_attributed_graph(grid)
    write_graph(graph, tmp_path / f"g{suffix}")
    restored = read_graph(tmp_path / f"g{suffix}")
    assert summarize_values(restored) == summarize_values(graph)
    assert (restored.length_unit, restored.spacing, restored.rules) == (graph.length_unit, graph.spacing, graph.rules)
    assert restored.provenance == graph.provenance
    assert not recwarn.list


@pytest.mark.parametrize("suffix", FULL_FORMATS)
def test_integer_labels_survive(tmp_path, suffix):
    graph = Graph([[0, 0], [0, 5], [5, 5], [9, 9]], [[0, 1], [1, 2], [2, 3]], edge_attributes={"label": [2, 0, 1]})
    write_graph(graph, tmp_path / f"g{suffix}")
    labels = read_graph(tmp_path / f"g{suffix}").edge_attributes["label"]
    assert (labels.dtype.kind, labels.tolist()) == ("i", [2, 0, 1])


@pytest.mark.parametrize("suffix", [*FULL_FORMATS, ".swc"])
def test_provenance_survives_convert(tmp_path, cli, suffix):
    graph = Graph([[1, 2], [3, 4]], [[0, 1]], spacing=(2, 2), provenance=PROVENANCE)
    write_graph(graph, tmp_path / "a.json")
    cli("convert", tmp_path / "a.json", tmp_path / f"b{suffix}")
    cli("convert", tmp_path / f"b{suffix}", tmp_path / "c.json")
    assert json.loads((tmp_path / "c.json").read_text())["provenance"] == PROVENANCE


@pytest.mark.parametrize("suffix", [".json", ".vtp", ".graphml", ".geojson", ".gpkg", ".swc"])
def test_empty_graph_keeps_its_provenance(tmp_path, suffix):
    write_graph(Graph.empty(2).replace(provenance={"model": "roads"}), tmp_path / f"g{suffix}")
    assert read_graph(tmp_path / f"g{suffix}").provenance == {"model": "roads"}


@pytest.mark.parametrize(
    ("suffix", "omitted"), [(".swc", "x, name, radius, vessel kind"), (".p", "osmid, the spacing")]
)
def test_lossy_format_warns_about_omitted_values(tmp_path, suffix, omitted):
    with pytest.warns(GraphFileWarning, match=omitted):
        write_graph(make_attributed_graph(MAP), tmp_path / f"g{suffix}")


@pytest.mark.parametrize("intermediate_suffix", FULL_FORMATS)
def test_swc_keeps_its_types_root_and_soma(tmp_path, intermediate_suffix):
    rows = [[1, 3, 0, 0, 1, 9, -1], [2, 3, 5, 0, 1, 1, 1], [3, 2, 0, 7, 1, 2, 1], [4, 7, 0, 9, 2, 12, 3]]
    np.savetxt(tmp_path / "a.swc", rows)
    write_graph(read_graph(tmp_path / "a.swc"), tmp_path / f"b{intermediate_suffix}")
    write_graph(read_graph(tmp_path / f"b{intermediate_suffix}"), tmp_path / "c.swc")

    def normalize_rows(table):
        positions = {row[0]: row[2:5] for row in table}
        return sorted((*row[1:6], *positions.get(row[6], [])) for row in table)

    assert normalize_rows(np.loadtxt(tmp_path / "c.swc").tolist()) == normalize_rows(rows)


def test_graphml_from_another_tool(tmp_path):
    network = networkx.Graph(edge_default={"kind": "vein"})
    network.add_nodes_from((name, {"X": x, "Y": 0.0, "radius": 1.0 + x}) for x, name in enumerate("abc"))
    network.add_edge("a", "b", kind="artery", order=1, length=1.0)
    network.add_edge("b", "c", length=1.0)
    networkx.write_graphml(network, tmp_path / "g.graphml")
    graph = read_graph(tmp_path / "g.graphml")
    assert str({name: values.tolist() for name, values in sorted(graph.edge_values.items())}) == str(
        {"kind": ["artery", "vein"], "order": [1.0, np.nan], "radius": [1.5, 2.5]}
    )
    assert graph.length_unit is None  # world coordinates are not pixels


def test_csv_pair_from_another_tool(tmp_path):
    (tmp_path / "nodes.csv").write_text("ID,pos_x (µm),pos_y (µm),Side\nA,0,0,left\nB,3,4,right\nC,3,9,\n", "utf-8")
    (tmp_path / "edges.csv").write_text('node1id,node2id,Radius [mm],length,code\nA,B,"0,002",7.5,01\nB,C,0.001,5,2\n')
    graph = read_graph(tmp_path / "nodes.csv")
    assert (graph.unit, graph.lengths.tolist(), graph.radius.tolist()) == ("um", [5, 5], [2, 1])
    assert graph.node_attributes["Side"].tolist() == ["left", "right", ""]
    arrays = {name: values.tolist() for name, values in graph.edge_attributes.items()}
    assert arrays == {"code": ["01", "2"], "file_length": [7.5, 5]}


def test_incomplete_radius_becomes_an_attribute(tmp_path):
    (tmp_path / "nodes.csv").write_text("pos_x,pos_y\n0,0\n3,4\n3,9\n")
    (tmp_path / "edges.csv").write_text("node1id,node2id,radius\n0,1,2\n1,2,\n")
    with pytest.warns(GraphFileWarning, match="lack a radius"):
        graph = read_graph(tmp_path / "nodes.csv")
    assert graph.radius is None
    assert graph.edge_attributes["file_radius"][0] == 2


def test_a_map_stored_by_release_0_2_is_in_metres(tmp_path):
    record = {"format_version": 1, "nodes": [], "edges": [], "spacing": [2, 2], "crs": MAP.crs}
    (tmp_path / "g.json").write_text(json.dumps(record | {"affine": MAP.affine.tolist()}))
    assert read_graph(tmp_path / "g.json").unit == "m"


def test_geojson_stored_by_release_0_2(tmp_path):
    def make_feature(line, radius, scores):
        geometry = {"type": "LineString", "coordinates": line}
        return {"type": "Feature", "geometry": geometry, "properties": {"radius": radius, "node_scores": scores}}

    features = [make_feature([[0, 0], [4, 2]], 1.5, [0.1, 0.2]), make_feature([[4, 2], [8, 2]], 2.5, [0.2, 0.3])]
    metadata = '{"axes": 2, "shape": [9, 9], "spacing": [2.0, 2.0]}'
    content = {"type": "FeatureCollection", "graphdet_grid": metadata, "features": features}
    (tmp_path / "g.geojson").write_text(json.dumps(content))
    graph = read_graph(tmp_path / "g.geojson")
    assert (graph.nodes.tolist(), graph.edges.tolist()) == ([[0, 0], [1, 2], [1, 4]], [[0, 1], [1, 2]])
    assert (graph.radius.tolist(), graph.node_score.tolist()) == ([1.5, 2.5], [0.1, 0.2, 0.3])


def test_unit_option_applies_only_if_the_file_declares_none(tmp_path):
    (tmp_path / "g.swc").write_text("1 0 0 0 0 1 -1\n2 0 3000 4000 0 500 1\n")
    graph = read_graph(tmp_path / "g.swc", Grid((10, 10), (0.5, 0.5), unit="mm"), unit="microns")
    assert graph.nodes[1] == pytest.approx([8, 6])
    assert graph.radius == pytest.approx([0.5])
    write_graph(graph, tmp_path / "g.swc")
    with pytest.raises(InputError, match="its unit is mm"):
        read_graph(tmp_path / "g.swc", unit="um")
