"""Export of the branch graph, as Voreen's tables and as arrays for PyTorch Geometric."""

import json

import numpy as np
import pandas
import pytest

from graphdet.graph import Graph
from graphdet.io import read_graph, write_graph

# A trunk from the image's border, whose radius halves, and two arms of length 20. One arm has a right angle.
Y_GRAPH = Graph(
    [[0, 20], [10, 20], [20, 20], [20, 25], [25, 25], [28, 14]],
    [[0, 1], [1, 2], [2, 3], [3, 4], [2, 5]],
    radius=[2, 1, 1, 1, 1],
    shape=(60, 50),
    spacing=(2, 2),
    unit="um",
    edge_attributes={"label": ["artery"] * 4 + [""], "label_probability": [0.9, 0.9, 0.7, 0.7, 0.5]},
    provenance={"model": "artery-vein"},
)
RESISTANCES = 8 / np.pi * np.array([20 / 16 + 20, 20, 20])


def test_voreen_tables(tmp_path, cli):
    write_graph(Y_GRAPH, tmp_path / "y.json")
    cli("convert", tmp_path / "y.json", tmp_path / "y.csv", "--branches")
    nodes, edges = (pandas.read_csv(tmp_path / f"y_{name}.csv", sep=";") for name in ("nodes", "edges"))
    assert list(nodes) == ["id", "pos_x", "pos_y", "pos_z", "degree", "isAtSampleBorder"]
    assert nodes.to_numpy().tolist() == [
        [0, 40, 0, 0, 1, 1],
        [1, 40, 40, 0, 3, 0],
        [2, 50, 50, 0, 1, 0],
        [3, 28, 56, 0, 1, 0],
    ]
    expected = {
        "node2id": [1, 2, 3],
        "length": [40, 20, 20],
        "curveness": [1, 2**0.5, 1],
        "avgCrossSection": np.pi * np.array([2.5, 1, 1]),
        "avgRadiusAvg": [1.5, 1, 1],
        "avgRadiusStd": [0.5, 0, 0],
        "node1_degree": [1, 3, 3],
        "num_voxels": [20, 10, 8],
        "hasNodeAtSampleBorder": [1, 0, 0],
        "resistance": RESISTANCES,
        "label_probability": [0.9, 0.7, 0.5],
    }
    for name, values in expected.items():
        assert edges[name].to_numpy() == pytest.approx(values), name
    assert read_graph(tmp_path / "y.csv").edge_attributes["label"].tolist() == ["artery", "artery", ""]


def test_voreen_columns_match_a_real_file(tmp_path, real_data):
    write_graph(Y_GRAPH, tmp_path / "y.csv", branches=True)
    expected = list(pandas.read_csv(real_data / "bench/vessels3d/source/edges.csv", sep=";", nrows=0))
    assert list(pandas.read_csv(tmp_path / "y_edges.csv", sep=";"))[: len(expected)] == expected


def test_pytorch_geometric_arrays(tmp_path):
    write_graph(Y_GRAPH, tmp_path / "y.NPZ")
    with np.load(tmp_path / "y.NPZ", allow_pickle=False) as arrays:
        assert arrays["edge_index"].tolist() == [[0, 1, 1, 1, 2, 3], [1, 2, 3, 0, 1, 1]]
        assert arrays["pos"].tolist() == [[40, 0], [40, 40], [50, 50], [28, 56]]
        assert arrays["x"].tolist() == [[1, 1], [3, 0], [1, 0], [1, 0]]
        features = dict(zip(arrays["edge_attr_names"], arrays["edge_attr"].T))
        assert features["resistance"] == pytest.approx(np.tile(RESISTANCES, 2))
        assert arrays["label_names"][arrays["edge_label"]].tolist() == ["artery", "artery", ""] * 2
        assert json.loads(str(arrays["metadata"])) == {
            "unit": "um",
            "crs": None,
            "provenance": {"model": "artery-vein"},
        }


@pytest.mark.parametrize(
    ("graph", "node_count", "branch_count"),
    [
        (Graph.empty(3), 0, 0),
        (Graph([[1, 2]], []), 1, 0),
        (Graph([[0, 0], [0, 5], [5, 0]], [[0, 1], [1, 2], [2, 0]]), 1, 1),
    ],
    ids=["empty", "isolated node", "ring"],
)
def test_degenerate_graphs_without_radii(tmp_path, graph, node_count, branch_count):
    write_graph(graph, tmp_path / "g.csv", branches=True)
    assert len(pandas.read_csv(tmp_path / "g_edges.csv", sep=";")) == branch_count
    write_graph(graph, tmp_path / "g.npz")
    with np.load(tmp_path / "g.npz") as arrays:
        assert arrays["x"].shape == (node_count, 2)
        assert arrays["edge_index"].shape == (2, 2 * branch_count)
        assert np.isfinite(arrays["edge_attr"]).all()


def test_branches_option_needs_a_supported_format(tmp_path, cli_error):
    write_graph(Y_GRAPH, tmp_path / "y.json")
    assert "--branches needs a .csv" in cli_error("convert", tmp_path / "y.json", tmp_path / "y.vtp", "--branches")
