"""The effect of cropping, simplifying and stitching on radii, scores, attributes and provenance."""

import json
import pickle
import subprocess
import sys
from functools import partial
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given

from graphdet import __version__
from graphdet.errors import InputError
from graphdet.graph import Graph, Grid, Tiling, crop, merge_nodes, prune_straight_nodes, simplify_curves, split_edges
from graphdet.graph.provenance import add_provenance
from graphdet.graph.stitch import WindowGraphs, average_graphs, stitch_seamlessly, vesselmerge
from graphdet.utils.jit import LazyJitFunction
from helpers import dimensions, list_segments, make_random_graph, seeds

SIMPLIFIERS = [prune_straight_nodes, lambda graph: simplify_curves(graph, 1, radius_tolerance=None)]


def make_line(count, dims=3, **fields):
    nodes = np.zeros((count + 1, dims))
    nodes[:, -1] = np.arange(count + 1)
    return Graph(nodes, np.add.outer(np.arange(count), [0, 1]), **fields)


def compute_volume(graph):
    return graph.radius ** (graph.spatial_dims - 1) @ graph.lengths


@pytest.mark.parametrize("simplify", SIMPLIFIERS)
@pytest.mark.parametrize(("dims", "radius"), [(2, 4), (3, 5)])
def test_joined_edges_follow_their_rules(simplify, dims, radius):
    attributes = {"flow": [1, np.nan, 2, 6], "time": [1, 2, 3, 4], "kind": ["vein"] * 4}
    graph = make_line(4, dims, radius=[1, 7, 7, 1], edge_score=[1, 0.2, 1, 1], edge_attributes=attributes)
    joined = simplify(graph.replace(rules={"time": "sum"}))
    actual = {name: values.item() for name, values in joined.edge_values.items()}
    assert actual == pytest.approx({"radius": radius, "edge_score": 0.2, "flow": 3, "time": 10, "kind": "vein"})


@pytest.mark.parametrize("simplify", SIMPLIFIERS)
def test_no_edge_spans_a_change_of_class(simplify):
    joined = simplify(make_line(6, edge_attributes={"kind": list("aabbba")}))
    assert joined.nodes[:, -1].tolist() == [0, 2, 5, 6]
    assert joined.edge_attributes["kind"].tolist() == list("aba")
    assert simplify(make_line(6, node_attributes={"type": [1, 1, 1, 3, 3, 3, 3]})).nodes[:, -1].tolist() == [0, 2, 3, 6]


@pytest.mark.parametrize(("baseline", "extreme"), [(6, 2), (4, 10)])
def test_simplifying_keeps_a_stenosis_and_an_aneurysm(baseline, extreme):
    radius = baseline + (extreme - baseline) * np.exp(-(((np.arange(200) - 100) / 8) ** 2))
    graph = make_line(200, radius=radius)
    simple = simplify_curves(graph, 1)
    assert len(simple.edges) < 20
    assert compute_volume(simple) == pytest.approx(compute_volume(graph))
    edge = np.searchsorted(simple.nodes[:, -1], np.arange(200) + 0.5) - 1
    assert simple.radius[edge] == pytest.approx(radius, rel=0.11, abs=0.27)


@given(seeds, dimensions)
def test_splitting_preserves_lengths_and_sums(seed, dims):
    generator = np.random.default_rng(seed)
    graph = make_random_graph(seed, (40, 60, 50)[:dims])
    graph = graph.with_attributes({"height": graph.nodes[:, 0]}, {"time": 2 * graph.lengths}, {"time": "sum"})
    split, source = split_edges(graph, generator.integers(len(graph.edges), size=20), generator.random(20))
    assert np.bincount(source, split.lengths) == pytest.approx(graph.lengths)
    for part in (split, crop(graph, [0] * dims, [25] * dims)):
        assert part.edge_attributes["time"] == pytest.approx(2 * part.lengths)
        assert part.node_attributes["height"] == pytest.approx(part.nodes[:, 0])


def test_merged_nodes_vote_on_their_class():
    graph = make_line(4, node_attributes={"kind": list("abbca"), "depth": [1.0, 2, 6, 1, 1]})
    merged = merge_nodes(graph, np.array([0, 0, 0, 1, 2]))
    assert merged.node_attributes["kind"].tolist() == list("bca")
    assert merged.node_attributes["depth"].tolist() == [3, 1, 1]


def test_stitching_restores_attributes():
    graph = Graph([[9, 5], [20, 70], [8, 150]], [[0, 1], [1, 2]], [2, 3], node_attributes={"name": list("abc")})
    graph = graph.with_attributes(edges={"kind": ["vein", "artery"], "time": [5.0, 7]}, rules={"time": "sum"})
    tiling = Tiling.with_overlap((32, 160), (32, 48), 0.25)
    actual = stitch_windows(graph, partial(stitch_seamlessly, tiling=tiling), tiling)
    assert list_segments(actual) == list_segments(graph)
    assert actual.node_attributes["name"][actual.nodes[:, 1].argsort()].tolist() == list("abc")
    order = actual.radius.argsort()
    assert actual.edge_attributes["kind"][order].tolist() == ["vein", "artery"]
    assert actual.edge_attributes["time"][order] == pytest.approx([5, 7])


def test_branches_are_polylines_with_profiles():
    nodes = [[0, 0], [0, 6], [0, 2], [3, 6], [0, 7]]
    graph = Graph(nodes, [[1, 2], [0, 2], [1, 3], [4, 1]], [1, 4, 2, 3], spacing=(1, 2))
    trunk, *others = graph.with_attributes(edges={"kind": list("abcd")}).branches
    assert (trunk.nodes.tolist(), trunk.edges.tolist()) == ([0, 2, 1], [1, 0])
    assert trunk.points.tolist() == [[0, 0], [0, 2], [0, 6]]
    assert (trunk.distances.tolist(), trunk.radius.tolist()) == ([0, 4, 12], [4, 1])
    assert trunk.values == pytest.approx({"radius": 2, "kind": "a"})
    assert [branch.length for branch in others] == [3, 2]
    assert graph.branches.order.nodes.tolist() == [0, 2, 1, 1, 3, 1, 4]


@pytest.mark.parametrize("graph", [Graph.empty(3), Graph([[1, 1]], []), make_line(3, node_attributes={"<b>": [1] * 4})])
def test_a_graph_has_an_svg_preview(graph):
    svg = ElementTree.fromstring(graph._repr_svg_())
    assert "".join(path.get("d") for path in svg.findall(".//{*}path")).count("L") == len(graph.edges)


@given(seeds, dimensions)
def test_lazy_jit_functions_give_the_same_result_compiled_and_interpreted(seed, dims):
    generator = np.random.default_rng(seed)
    edges = [[0, 30], [59, 40], [5, 9], *np.add.outer(np.arange(59), [0, 1])]
    graph = Graph(generator.normal(size=(60, dims)).cumsum(0), edges, generator.uniform(1, 2, len(edges)))
    results = []
    for name in ("function", "compiled"):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(LazyJitFunction, "select_implementation", lambda lazy, _, name=name: getattr(lazy, name))
            results.append(list_segments(simplify_curves(graph, 1.5)))
    assert results[0] == results[1]


def test_simplifying_a_small_graph_does_not_import_numba():
    code = "from graphdet.graph import *; simplify_curves(Graph([[0, 0], [1, 1]], [[0, 1]]), 1); import sys; "
    assert subprocess.run([sys.executable, "-c", code + "sys.exit('numba' in sys.modules)"]).returncode == 0


def make_labelled_line():
    """Return a line of 120 pixels whose class changes at 50, with probabilities that average 0.9 and 0.6."""
    labels = np.repeat(["artery", "vein"], [50, 70])
    probabilities = np.where(labels == "artery", 0.9, 0.6) + np.tile([-0.05, 0.05], 60)
    graph = make_line(120, dims=2, edge_attributes={"label": labels, "label_probability": probabilities})
    return add_provenance(graph.replace(nodes=graph.nodes + 10), model="test")


def stitch_windows(graph, stitch, tiling):
    windows = np.arange(np.prod(tiling.counts))
    starts = tiling.get_starts(windows)
    return stitch(WindowGraphs.from_graphs([crop(graph, start, tiling.size) for start in starts], windows, starts))


SLIDING_WINDOWS = Tiling.with_overlap((64, 160), (32, 48), 0.25)
OPERATIONS = {
    "pickle": lambda graph: pickle.loads(pickle.dumps(graph)),
    "crop": lambda graph: crop(graph, (0, 0), (32, 160)),
    "split": lambda graph: split_edges(graph, [3, 70], [0.5, 0.5])[0],
    "simplify": lambda graph: simplify_curves(graph, 1),
    "prune": prune_straight_nodes,
    "stitch": lambda graph: stitch_windows(graph, partial(stitch_seamlessly, tiling=SLIDING_WINDOWS), SLIDING_WINDOWS),
    "vesselmerge": lambda graph: stitch_windows(graph, vesselmerge, Tiling.without_overlap((64, 160), (32, 48))),
    "average": lambda graph: average_graphs([graph, graph]),
    "change the spacing": lambda graph: graph.with_spacing(2, "um").in_unit("mm").with_spacing(None),
}


@pytest.mark.parametrize("operation", OPERATIONS)
def test_operations_preserve_labels_their_probabilities_and_provenance(operation):
    graph = make_labelled_line()
    result = OPERATIONS[operation](graph)
    assert result.provenance == {"model": "test", "version": __version__}
    for label, length, probability in (("artery", 50, 0.9), ("vein", 70, 0.6)):
        part = result.select_edges(result.edge_attributes["label"] == label)
        assert part.lengths.sum() == pytest.approx(length)
        assert np.average(part.edge_attributes["label_probability"], weights=part.lengths) == pytest.approx(probability)


def test_a_label_probability_is_not_averaged_with_that_of_another_class():
    graphs = [
        make_line(1, edge_attributes={"label": [label], "label_probability": [probability]})
        for label, probability in (("vein", 0.6), ("artery", 1.0), ("vein", 0.7))
    ]
    averaged = average_graphs(graphs).edge_attributes
    assert averaged["label"].tolist() == ["vein"]
    assert averaged["label_probability"] == pytest.approx([0.65])


def test_a_window_without_edges_does_not_turn_class_numbers_into_floats():
    without_edges = Graph([[5, 5, 5]], [], edge_attributes={"label": []})
    joined = Graph.concatenate([make_line(2, edge_attributes={"label": [1, 2]}), without_edges])
    assert joined.edge_attributes["label"].dtype == np.int64


def test_provenance_is_a_read_only_copy_that_holds_only_json():
    settings = {"thresholds": [np.float32(0.5)]}
    graph = add_provenance(Graph.empty(2), settings=settings)
    settings["thresholds"].clear()
    assert json.loads(json.dumps(graph.provenance))["settings"] == {"thresholds": [0.5]}
    assert graph.on_grid(Grid((4, 4, 4))).provenance == graph.provenance
    with pytest.raises(TypeError, match="read-only"):
        graph.provenance["settings"]["thresholds"] = None
    with pytest.raises(InputError, match=r"'provenance\.scale' must be a JSON value"):
        add_provenance(graph, scale=np.nan)
