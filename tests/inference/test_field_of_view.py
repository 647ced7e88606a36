import json

import numpy as np
import pytest
from hypothesis import given, settings

import graphdet
from graphdet.errors import InputError
from graphdet.graph import Graph, Tiling, crop
from graphdet.inference.field_of_view import FieldOfViewGrid
from graphdet.io import graph_to_record, read_graph, write_graph
from helpers import dimensions, seeds

LEFT_HALF = np.array([[True, False]])
GRAPH = Graph([[10, 5], [10, 75]], [[0, 1]], [2.0], shape=(40, 100), spacing=(2, 2), unit="um", field_of_view=LEFT_HALF)


@settings(max_examples=15)
@given(seeds, dimensions)
def test_windows_assemble_to_the_mask_that_they_were_cut_from(seed, dims):
    generator = np.random.default_rng(seed)
    is_inside = generator.random(generator.integers(20, 50, dims)) < 0.5
    tiling = Tiling.with_overlap(is_inside.shape, generator.integers(8, 20, dims).tolist(), None)
    grid = FieldOfViewGrid(tiling)
    starts = tiling.get_starts(np.arange(np.prod(tiling.counts)))
    windows = [is_inside[tuple(map(slice, start, start + tiling.size))] for start in starts]
    outside_cells = np.concatenate([grid.find_cells(index, ~window) for index, window in enumerate(windows)])
    np.testing.assert_array_equal(grid.make_mask(outside_cells), is_inside)


def test_densities_are_taken_over_the_field_of_view_and_every_edge_counts(cli, tmp_path):
    write_graph(GRAPH, tmp_path / "a.json")
    summary = json.loads(cli("measure", tmp_path / "a.json", "--json"))
    assert summary["measured_area"] == 80 * 100
    assert summary["total_length"] == 140
    assert summary["density"] == pytest.approx(140 / 8000)


def test_a_region_of_interest_replaces_the_field_of_view():
    summary = graphdet.measure(GRAPH, per="image", roi=np.ones(GRAPH.shape, bool))
    assert summary["measured_area"].tolist() == [80 * 200]


def test_tissue_distances_are_taken_in_the_field_of_view():
    padded = GRAPH.replace(shape=(400, 100), field_of_view=np.arange(10)[:, None] == 0)
    tight = GRAPH.replace(field_of_view=None)
    actual, expected = (graphdet.measure(graph, per="image")["mean_tissue_distance"][0] for graph in (padded, tight))
    assert actual == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("name", ["a.json", "a.vtp", "a.graphml", "a_nodes.csv", "a.swc", "a.geojson"])
def test_graph_files_keep_the_field_of_view(name, tmp_path):
    field_of_view = np.random.default_rng(0).random((7, 9)) < 0.5
    write_graph(GRAPH.replace(field_of_view=field_of_view), tmp_path / name)
    np.testing.assert_array_equal(read_graph(tmp_path / name).field_of_view, field_of_view)


def test_a_part_of_the_image_does_not_inherit_the_field_of_view():
    assert crop(GRAPH, (0, 50), GRAPH.shape).field_of_view is None
    assert GRAPH.replace(shape=(40, 80)).field_of_view is None
    assert GRAPH.select_edges([]).field_of_view is not None


@pytest.mark.parametrize("encoded", [dict(shape=[2, 2], runs=[1, 1]), dict(shape=[10**6] * 2, runs=[0, 10**12])])
def test_runs_that_do_not_fit_are_refused(encoded, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(graph_to_record(GRAPH) | {"field_of_view": encoded}))
    with pytest.raises(InputError, match=r"a\.json.*field_of_view"):
        read_graph(tmp_path / "a.json")
