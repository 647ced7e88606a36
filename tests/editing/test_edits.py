"""Edit operations. Each node and edge has a unique ID attribute, so that a value in the wrong row is detected."""

import networkx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphdet import __version__
from graphdet.editing import (
    History,
    Spot,
    add_path,
    connect,
    cut_branch,
    delete_branch,
    find_doubts,
    move_node,
    nearest_spot,
    set_class,
    split_junction,
)
from graphdet.editing.spots import snap_to_branch_end
from graphdet.errors import InputError
from graphdet.graph import Graph
from graphdet.graph.topology import compute_betti_numbers
from graphdet.io import graph_to_record
from helpers import dimensions, make_random_graph

seeds = st.integers(0, 10_000)
CROSS = Graph([[5, 5], [5, 0], [5, 10], [0, 4], [10, 6]], [[0, 1], [0, 2], [3, 0], [0, 4]], radius=[1, 2, 3, 4])


def make_graph_with_ids(seed, spatial_dims):
    graph = make_random_graph(seed, (30, 40, 50)[:spatial_dims]).with_spacing((2.0, 0.5, 1.0)[:spatial_dims], "um")
    nodes = {"id": np.arange(1, 13), "cells": np.arange(12.0)}
    edges = {"id": np.arange(1, 15), "type": [f"k{n % 2}" for n in range(14)], "transit": np.arange(14.0)}
    return graph.with_attributes(nodes, edges, {"transit": "sum", "cells": "sum"})


def apply_random_edit(graph, generator):
    if not len(graph.edges):
        return graph
    spots = [Spot(int(generator.integers(len(graph.edges))), generator.choice([0, 0.3, 0.6, 1])) for _ in "ab"]
    points = generator.uniform(0, 29, (3, graph.spatial_dims))
    edits = [
        lambda: delete_branch(graph, spots[0].edge),
        lambda: set_class(graph, spots[0].edge, "artery"),
        lambda: cut_branch(graph, spots[0]),
        lambda: add_path(graph, points, [1, 2], *spots),
        lambda: add_path(graph, points, None, spots[0]),
        lambda: connect(graph, None, points[0], points[1]),
    ]
    try:
        return edits[generator.integers(len(edits))]()
    except InputError as error:
        assert "nothing to split" in str(error)
        return graph


@given(seeds, dimensions)
def test_values_stay_with_their_edges_and_undo_restores_exactly(seed, spatial_dims):
    first = make_graph_with_ids(seed, spatial_dims)
    generator = np.random.default_rng(seed)
    history = History(first)
    records = [graph_to_record(first)]
    for _ in range(6):
        history.push(apply_random_edit(history.graph, generator))
        records.append(graph_to_record(history.graph))

    graph = history.graph
    assert (graph.shape, graph.spacing, graph.unit) == (first.shape, first.spacing, first.unit)
    for edge in np.flatnonzero(~np.isnan(graph.edge_attributes["transit"])):  # the parts of original edges
        old = graph.edge_attributes["id"][edge] - 1
        assert (graph.radius[edge], graph.edge_score[edge]) == (first.radius[old], first.edge_score[old])
        assert graph.edge_attributes["type"][edge] == first.edge_attributes["type"][old]
        assert graph.edge_attributes["transit"][edge] == pytest.approx(old * graph.lengths[edge] / first.lengths[old])
        assert all(nearest_spot(first.select_edges([old]), end, 1e-6) for end in graph.nodes[graph.edges[edge]])
    for node in np.flatnonzero(graph.node_attributes["cells"] > 0):
        old = graph.node_attributes["id"][node] - 1
        assert graph.node_attributes["cells"][node] == old
        assert (graph.nodes[node] == first.nodes[old]).all()

    for record in records[-2::-1]:
        history.undo()
        assert graph_to_record(history.graph) == record
    assert history.graph is first
    assert not history.can_undo
    for record in records[1:]:
        history.redo()
        assert graph_to_record(history.graph) == record


@given(seeds, dimensions, st.integers(0, 13))
def test_delete_branch_and_set_class_affect_exactly_one_branch(seed, spatial_dims, edge):
    graph = make_graph_with_ids(seed, spatial_dims)
    neighbours = networkx.empty_graph(14)
    neighbours.add_edges_from(np.nonzero(graph.edges == node)[0] for node in np.flatnonzero(graph.degrees == 2))
    branch = networkx.node_connected_component(neighbours, edge)
    remainder = delete_branch(graph, edge)
    assert set(remainder.edge_attributes["id"] - 1) == set(range(14)) - branch
    assert (remainder.degrees == 0).sum() == (graph.degrees == 0).sum()
    assert (
        set(np.flatnonzero(set_class(graph, edge, "a long name", "type").edge_values["type"] == "a long name"))
        == branch
    )


@given(seeds, dimensions, st.integers(0, 13), st.floats(0.2, 0.8))
def test_cut_opens_a_loop_or_splits_a_component_and_preserves_totals(seed, spatial_dims, edge, fraction):
    graph = make_graph_with_ids(seed, spatial_dims)
    cut = cut_branch(graph, Spot(edge, fraction))
    assert np.subtract(*compute_betti_numbers(cut)) == np.subtract(*compute_betti_numbers(graph)) + 1
    assert cut.lengths.sum() == pytest.approx(graph.lengths.sum())
    assert cut.edge_attributes["transit"].sum() == pytest.approx(graph.edge_attributes["transit"].sum())
    assert cut.node_attributes["cells"].sum() == graph.node_attributes["cells"].sum()


@given(seeds, dimensions)
def test_moving_changes_one_position_within_the_image(seed, spatial_dims):
    graph = make_graph_with_ids(seed, spatial_dims)
    moved = move_node(graph, 3, [-9, 7, 99][:spatial_dims])
    assert moved.nodes[3].tolist() == [-0.5, 7, 49.5][:spatial_dims]
    assert graph_to_record(move_node(moved, 3, graph.nodes[3]).replace(provenance={})) == graph_to_record(graph)


@given(seeds, dimensions)
def test_nearest_spot_matches_brute_force(seed, spatial_dims):
    graph = make_graph_with_ids(seed, spatial_dims)
    point = np.random.default_rng(seed).uniform(0, 30, spatial_dims)
    samples = np.linspace(*graph.nodes[graph.edges.T], 2000).reshape(-1, spatial_dims)
    for direction, axis_weights in ((None, 1), (np.eye(spatial_dims)[0], np.arange(spatial_dims) > 0)):
        nearest = nearest_spot(graph, point, direction=direction).get_point(graph)
        min_distance = np.linalg.norm((samples - point) * graph.spacing * axis_weights, axis=1).min()
        assert np.linalg.norm((nearest - point) * graph.spacing * axis_weights) == pytest.approx(min_distance, abs=0.03)


def test_split_separates_crossing_vessels_and_detaches_one_branch_of_a_bifurcation():
    assert sorted(sorted(branch.radius) for branch in split_junction(CROSS, 0, 2).branches) == [[1, 2], [3, 4]]
    bifurcation = CROSS.select_edges([0, 1, 2])
    assert sorted(sorted(branch.radius) for branch in split_junction(bifurcation, 0, 2).branches) == [[1, 2], [3]]
    assert snap_to_branch_end(CROSS, Spot(2, 0.9), 1) == Spot(2, 1)
    assert snap_to_branch_end(CROSS, Spot(2, 0.5), 1) == Spot(2, 0.5)


def test_new_vessel_connects_and_inherits_the_class_that_its_ends_agree_on():
    graph = CROSS.with_attributes(edges={"label": ["vein", "vein", "artery", ""]})
    joined = add_path(graph, [[5, 0], [9, 5], [5, 8]], [7, 8], Spot(0, 1), Spot(1, 0.6))
    assert compute_betti_numbers(joined) == (1, 1)
    assert joined.radius[-2:].tolist() == [7, 8]
    assert joined.edge_attributes["label"][-1] == "vein"
    assert connect(graph, None, Spot(0, 1), Spot(2, 0)).edge_attributes["label"][-1] == ""
    assert add_path(Graph.empty(2), [[0, 0], [3, 4]], [2]).radius.tolist() == [2]
    assert add_path(CROSS.replace(radius=None), [[0, 0], [3, 4]], [2]).radius is None


@pytest.mark.parametrize(
    ("labels", "value", "expected"),
    [
        ([1, 0, 2, 2], "3", [3, 0, 2, 2]),
        (np.uint8([1, 0, 2, 2]), 300, [300, 0, 2, 2]),
        ([1, 0, 2, 2], "", [0, 0, 2, 2]),
        ([1, 0, 2, 2], "vein", ["vein", "", "2", "2"]),
        (["a", "", "b", "b"], "artery", ["artery", "", "b", "b"]),
        (["a", "", "b", "b"], 0, ["", "", "b", "b"]),
    ],
)
def test_set_class_converts_labels_only_if_necessary_and_keeps_edges_unlabelled(labels, value, expected):
    graph = CROSS.with_attributes(edges={"label": labels})
    assert set_class(graph, 0, value).edge_attributes["label"].tolist() == expected


def test_label_probability_follows_the_label():
    attributes = {"label": ["vein", "vein", "artery", ""], "label_probability": [0.9, 0.7, 0.6, np.nan]}
    graph = CROSS.with_attributes(edges=attributes)
    unchanged = attributes["label_probability"]
    for edited, expected in [
        (set_class(graph, 1, "artery"), [0.9, 1, 0.6, np.nan]),
        (set_class(graph, 1, ""), [0.9, np.nan, 0.6, np.nan]),
        (set_class(graph, 1, "leaky", "state"), unchanged),
        (connect(graph, None, Spot(0, 1), Spot(1, 1)), [*unchanged, 0.7]),
        (connect(graph, None, Spot(0, 1), Spot(2, 0)), [*unchanged, np.nan]),
        (connect(graph, None, Spot(2, 0), [0, 0]), [*unchanged, 0.6]),
        (connect(graph, None, [9, 9], [0, 0]), [*unchanged, np.nan]),
    ]:
        np.testing.assert_array_equal(edited.edge_attributes["label_probability"], expected)
    assert "label_probability" not in set_class(CROSS, 0, "vein").edge_attributes


def test_provenance_counts_each_edit_once_and_keeps_the_original_entries():
    graph = CROSS.replace(provenance={"version": "0.1", "model": "m", "edits": {"move_node": 2}})
    graph = connect(cut_branch(graph, Spot(0, 0.5)), None, [0, 0], [1, 9])
    graph = move_node(delete_branch(delete_branch(graph, 0), 0), 0, [1, 1])
    edits = {"move_node": 3, "cut_branch": 1, "connect": 1, "delete_branch": 2}
    assert graph.provenance == {"version": "0.1", "model": "m", "edits": edits}
    assert set_class(CROSS, 0, "vein").provenance == {"version": __version__, "edits": {"set_class": 1}}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda: delete_branch(CROSS, -1), "no edge -1"),
        (lambda: move_node(CROSS, 5, [0, 0]), "no node 5"),
        (lambda: split_junction(CROSS, 1, 0), "nothing to split"),
        (lambda: set_class(CROSS, 0, "vein", "radius"), "not a class"),
        (lambda: connect(CROSS, None, Spot(0, 0), Spot(0, 1)), "joined already"),
        (lambda: connect(CROSS, None, Spot(0, 0.5), Spot(0, 0.5)), "joined already"),
    ],
)
def test_invalid_edits_raise_input_errors(edit, message):
    with pytest.raises(InputError, match=message):
        edit()


def test_new_edit_clears_redo_and_full_history_drops_the_oldest_version():
    history = History(CROSS, max_bytes=1)
    versions = [move_node(CROSS, 0, [row, 5]) for row in range(3)]
    history.push(versions[0])
    history.push(versions[1])
    history.undo()
    assert history.graph is versions[0]
    assert not history.can_undo
    history.push(versions[2])
    assert not history.can_redo


def test_doubts_are_low_scoring_branches_and_narrow_gaps():
    nodes = [[0, 0], [0, 50], [4, 25], [40, 25], [90, 0], [90, 50]]
    graph = Graph(nodes, [[0, 1], [2, 3], [4, 5]], edge_score=[1, 0.99, 0.2])
    low_score, gap, high_score = find_doubts(graph)
    assert (low_score.edge, low_score.is_gap, high_score.edge) == (2, False, 1)
    assert gap.is_gap
    assert gap.point.tolist() == [4, 25]
    assert gap.target == pytest.approx([0, 25], abs=1)
    anisotropic = Graph(np.pad(nodes, [(0, 0), (0, 1)]), graph.edges, spacing=(20, 1, 1))
    assert not any(doubt.is_gap for doubt in find_doubts(anisotropic))
    assert not list(find_doubts(Graph.empty(3)))
