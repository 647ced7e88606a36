import json

import numpy as np
import pytest
from hypothesis import given

from graphdet.errors import InputError
from graphdet.graph import Graph
from graphdet.io import atomic_path, graph_from_record, graph_to_record, read_graph, write_graph
from helpers import dimensions, make_random_graph, seeds


@given(seeds, dimensions)
def test_records_round_trip_exactly(seed, dims):
    graph = make_random_graph(seed, (9, 7, 5)[:dims]).replace(spacing=(0.3, 2, 1)[:dims])
    restored = graph_from_record(json.loads(json.dumps(graph_to_record(graph))))
    for name, value in vars(graph).items():
        assert np.array_equal(value, vars(restored)[name]), name


def test_version_1_stays_readable(tmp_path):
    (tmp_path / "g.json").write_text(
        '{"format_version": 1, "nodes": [[12.5, 40.0], [30.0, 41.5]], "edges": [[0, 1]], "radius": [2.1], '
        '"node_score": [0.98, 0.91], "edge_score": [0.95], "shape": [256, 200], "spacing": [1.0, 2.0]}'
    )
    graph = read_graph(tmp_path / "g.json")
    assert graph.nodes.tolist() == [[12.5, 40], [30, 41.5]]
    assert graph.edges.tolist() == [[0, 1]]
    assert [*graph.radius, *graph.node_score, *graph.edge_score] == [2.1, 0.98, 0.91, 0.95]
    assert (graph.shape, graph.spacing) == ((256, 200), (1, 2))
    assert graph.provenance == {}


def test_an_empty_volume_graph_keeps_its_axes(tmp_path):
    write_graph(Graph.empty(3).replace(shape=(4, 5, 6)), tmp_path / "g.json")
    assert read_graph(tmp_path / "g.json").nodes.shape == (0, 3)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_from_windows_editors(tmp_path, encoding):
    (tmp_path / "g.json").write_text('{"nodes": [[1, 2], [3, 4]],\r\n"edges": [[0.0, 1.0]]}', encoding)
    assert read_graph(tmp_path / "g.json").edges.tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a readable graph"),
        ("[]", "'nodes' and 'edges'"),
        ('{"nodes": [[0, NaN]], "edges": []}', "NaN"),
        ('{"nodes": [[0, null]], "edges": []}', "null"),
        ('{"nodes": [], "edges": [], "format_version": 99}', "upgrade graphdet"),
    ],
)
def test_errors_name_the_file(tmp_path, text, message):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(InputError, match=f"bad.json.*{message}"):
        read_graph(tmp_path / "bad.json")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(InputError, match="No space"), atomic_path(tmp_path / "file") as temporary_path:
        temporary_path.write_text("half")
        raise OSError(28, "No space left on device")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]


@given(seeds, dimensions)
def test_fast_parser_agrees_with_the_json_module(tmp_path_factory, seed, dims):
    generator = np.random.default_rng(seed)
    graph = make_random_graph(seed, (9, 7, 5)[:dims], 4, 3)
    scaled = graph.replace(nodes=graph.nodes * generator.choice([1, -1e-9, 1e22, 0], graph.nodes.shape))
    write_graph(scaled, path := tmp_path_factory.mktemp("json") / "g.json")
    assert np.array_equal(read_graph(path).nodes, scaled.nodes)

    def read_record(text):
        path.write_text(text)
        try:
            return graph_to_record(read_graph(path))
        except InputError:
            return None

    text = path.read_text()
    index = generator.choice([index for index, character in enumerate(text) if character in "[], "])
    text = text[:index] + generator.choice(["", ",", "]", "[", " ", ", 1"]) + text[index + 1 :]
    assert read_record(text) == read_record(" " + text)  # the leading space disables the fast parser
