import re
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from scipy import ndimage

from graphdet.graph import Graph
from graphdet.graph.from_mask import mask_to_graph
from graphdet.graph.measure import (
    MeasuredGraph,
    Regions,
    make_branch_graph,
    measure_branches,
    measure_image,
    measure_vessels,
)
from graphdet.graph.topology import compute_betti_numbers
from graphdet.graph.vessels import extract_vessels, separate_classes, separate_crossings, trace_vessels
from helpers import dimensions, make_random_graph, seeds


def add_labels(graph, labels):
    return graph.with_attributes(edges={"label": labels})


def make_bridged_crossing(bridge_length=6):
    """Return two straight vessels, with edges 0, 1 and 2, 3, that cross at 40 degrees and share edge 4."""
    direction = 60 * np.array([[np.sin(angle), np.cos(angle)] for angle in np.radians([20, -20])])
    nodes = [-direction[0], direction[0], -direction[1], direction[1], [0, -bridge_length / 2], [0, bridge_length / 2]]
    return Graph(nodes, [[0, 4], [5, 1], [2, 4], [5, 3], [4, 5]], [3, 3, 2, 2, 3])


@pytest.mark.parametrize("spatial_dims", [2, 3])
@pytest.mark.parametrize("has_radii", [True, False])
def test_twigs_do_not_change_the_tortuosity_of_a_vessel(spatial_dims, has_radii):
    phase = np.linspace(0, 4 * np.pi, 221)
    trunk = np.column_stack([40 * np.sin(phase), 35 * phase])
    bases = np.arange(20, 220, 20)
    normals = np.gradient(trunk, axis=0)[bases, ::-1] * [1, -1] * (-1) ** np.arange(10)[:, None]
    nodes = np.pad(np.concatenate([trunk, trunk[bases] + 8 * normals]), [(0, 0), (spatial_dims - 2, 0)])
    edges = np.concatenate([np.arange(220)[:, None] + [0, 1], np.column_stack([bases, 221 + np.arange(10)])])
    graph = Graph(nodes, edges, [3] * 220 + [1] * 10 if has_radii else None)
    expected = graph.lengths[:220].sum() / (35 * 4 * np.pi)

    vessels = measure_vessels(graph).sort_values("length")
    assert list(vessels["branches"]) == [1] * 10 + [11]
    assert vessels["tortuosity"].iloc[-1] == pytest.approx(expected)
    branches = measure_branches(graph)
    assert branches["tortuosity"].max() < 1.15 < expected
    assert list(branches.groupby("vessel")["length"].sum()) == pytest.approx(list(vessels.sort_index()["length"]))


def test_a_vessel_continues_by_radius_and_class_where_directions_are_equal():
    fork = Graph([[0, 0], [0, -50], [20, 50], [-20, 50]], [[0, 1], [0, 2], [0, 3]], [4, 1.5, 3.8])
    parent, thin, thick = trace_vessels(fork)
    assert parent == thick != thin
    parent, first, second = trace_vessels(add_labels(fork.replace(radius=[4, 3, 4]), ["artery", "artery", "vein"]))
    assert parent == first != second


def test_no_vessel_continues_around_a_corner():
    corner = Graph(np.concatenate([np.zeros((1, 3)), 50 * np.eye(3)]), [[0, 1], [0, 2], [0, 3]], [2, 2, 2])
    assert sorted(trace_vessels(corner)) == [0, 1, 2]


def test_a_vessel_ends_where_its_class_changes_but_passes_an_unlabelled_branch():
    nodes = [[0, 0], [0, 50], [0, 100], [0, 150], [50, 50], [50, 100]]
    comb = Graph(nodes, [[0, 1], [1, 2], [2, 3], [1, 4], [2, 5]], [2] * 5)
    assert len(set(trace_vessels(add_labels(comb, [1, 0, 1, 0, 0]))[:3])) == 1
    assert len(set(trace_vessels(add_labels(comb, [1, 0, 2, 0, 0]))[[0, 2]])) == 2
    path = add_labels(comb, ["artery", "", "vein", "", ""]).select_edges(np.arange(3))
    assert measure_vessels(path)[["label", "length"]].to_numpy().tolist() == [["artery", 100], ["vein", 50]]


def test_vessels_pass_through_a_crossing_with_a_shared_segment():
    graph = make_bridged_crossing()
    thick, thin = trace_vessels(graph)[[0, 2]]
    assert trace_vessels(graph).tolist() == [thick, thick, thin, thin, thick]
    assert thick != thin
    assert list(measure_vessels(graph)["length"]) == pytest.approx([120, 120])
    first, _, second, _, shared = trace_vessels(add_labels(graph, [1, 1, 2, 2, 2]))
    assert shared == second != first


@pytest.mark.parametrize(
    ("labels", "bridge_length", "different_labels_only", "expected_components"),
    [
        ([0, 0, 0, 0, 0], 6, False, 2),
        ([0, 0, 0, 0, 0], 6, True, 1),
        ([1, 1, 1, 1, 1], 6, True, 1),
        ([1, 1, 2, 2, 0], 6, True, 2),
        ([0, 0, 0, 0, 0], 30, False, 1),  # too long for the geometry alone
        ([1, 1, 2, 2, 1], 30, True, 2),
        ([1, 2, 1, 2, 1], 6, False, 1),  # both arms on each side have one class
    ],
)
def test_labels_decide_which_crossings_are_separated(labels, bridge_length, different_labels_only, expected_components):
    graph = add_labels(make_bridged_crossing(bridge_length), labels)
    assert compute_betti_numbers(separate_crossings(graph, different_labels_only))[0] == expected_components


def test_each_class_is_summarized_without_a_gap_at_crossings():
    graph = add_labels(make_bridged_crossing(), ["artery", "artery", "vein", "vein", "artery"])
    row = measure_image(graph).iloc[0]
    for label, radius in (("artery", 3), ("vein", 2)):
        expected = dict(total_length=120, mean_radius=radius, components=1, junctions=0, mean_vessel_tortuosity=1)
        assert {name: row[f"{name}[{label}]"] for name in expected} == pytest.approx(expected)


def test_strahler_orders_ignore_crossings_and_are_undefined_only_up_to_a_loop():
    # Two Y-shaped trees, with edges 0 to 4 and 5 to 9, whose daughters cross twice and so enclose a loop.
    nodes = [[0, -50], [0, 0], [50, 50], [100, 100], [-50, 50], [-100, 100], [0, 150], [0, 100], [100, 0], [-100, 0]]
    edges = [[0, 1], [1, 2], [2, 3], [1, 4], [4, 5], [6, 7], [7, 2], [2, 8], [7, 4], [4, 9]]
    table = measure_branches(Graph(nodes, edges, [4, 2, 2, 2, 2] * 2))
    assert table["strahler"].tolist() == [2 if radius == 4 else 1 for radius in table["radius"]]

    # A root, a loop of two parallel branches, and beyond it a stem with two twigs.
    nodes = np.random.default_rng(0).uniform(0, 100, (6, 3))
    table = measure_branches(Graph(nodes, [[0, 1], [1, 2], [1, 2], [2, 3], [3, 4], [3, 5]], [9, 1, 1, 1, 1, 1]))
    assert table["strahler"].fillna(0).tolist() == [0, 0, 0, 2, 1, 1]


def test_a_vessel_has_a_row_in_each_region():
    graph = Graph([[5, 0], [5, 15], [5, 39], [25, 15]], [[0, 1], [1, 2], [1, 3]], [2, 2, 1], shape=(30, 40))
    table = measure_vessels(MeasuredGraph(graph, Regions(1 + (np.indices(graph.shape)[1] >= 20), graph.grid)))
    assert table[["vessel", "region", "length"]].to_numpy().tolist() == [[0, 1, 19.5], [0, 2, 19.5], [1, 1, 20]]


@given(seeds, dimensions)
def test_vessels_partition_a_random_graph_into_paths_of_one_class(seed, spatial_dims):
    graph = make_random_graph(seed, (300,) * spatial_dims, nodes=12, edges=18)
    vessel_graph, source_edges, edge_vessel = extract_vessels(graph)
    assert vessel_graph.degrees.max() <= 2
    assert set(edge_vessel) == set(edge_vessel[source_edges]) == set(range(compute_betti_numbers(vessel_graph)[0]))
    labelled = add_labels(graph.replace(radius=graph.radius / 1000), np.random.default_rng(seed).integers(0, 3, 18))
    vessel, label = trace_vessels(labelled), labelled.edge_attributes["label"]
    assert not set(vessel[label == 1]) & set(vessel[label == 2])

    separated = separate_classes(labelled)
    assert not set(separated.edges[label == 1].ravel()) & set(separated.edges[label == 2].ravel())
    np.testing.assert_array_equal(separated.nodes[separated.edges], labelled.nodes[labelled.edges])


@pytest.mark.slow
def test_unlabelled_vessels_of_a_real_retina_have_one_class(real_data):
    classes = np.asarray(PIL.Image.open(real_data / "wild/hrf/val/classes/01_dr.png"))[::2, ::2]
    graph = mask_to_graph(classes > 0)
    edge_class = ndimage.map_coordinates(classes, graph.nodes[graph.edges].mean(1).T, order=0)
    vessel = trace_vessels(graph)
    class_lengths = np.array([np.bincount(vessel, graph.lengths * (edge_class == value)) for value in (1, 2)])
    assert class_lengths.max(0).sum() > 0.97 * class_lengths.sum()
    assert vessel.max() < 0.55 * len(graph.branches)


@pytest.mark.parametrize("spacing", [(1, 1), (4, 1, 0.5)])
def test_only_endpoints_near_the_border_are_marked(spacing):
    centre = np.full(len(spacing), 20.0)
    last_axis = np.eye(len(spacing))[-1]
    nodes = [centre, centre + 17 * last_axis, centre - 10 * last_axis, np.roll(centre - 20 * last_axis, 1)]
    graph = Graph(nodes, [[0, 1], [0, 2], [0, 3]], [2, 2, 0.1], shape=(40,) * len(spacing), spacing=spacing)
    table = measure_branches(graph)
    assert table["end_at_border"].tolist() == [True, False, True]
    assert not table["start_at_border"].any()
    assert measure_image(graph)["border_end_points"].item() == 2
    assert measure_branches(graph.replace(shape=None))["end_at_border"].isna().all()
    field_of_view = np.indices((20,) * len(spacing))[-1] >= 4
    assert measure_branches(graph.replace(field_of_view=field_of_view))["end_at_border"].all()


def test_the_branch_graph_carries_the_measurements_of_the_branch_table():
    graph = add_labels(make_random_graph(3, (20, 30, 40), nodes=20, edges=18), ["vein"] * 18)
    table, contracted = measure_branches(graph), make_branch_graph(graph)
    for name in ("length", "radius", "resistance", "tortuosity", "vessel"):
        np.testing.assert_allclose(contracted.edge_values[name], table[name])
    np.testing.assert_allclose(contracted.lengths, table["chord"])
    np.testing.assert_array_equal(contracted.degrees, contracted.node_attributes["degree"])
    np.testing.assert_array_equal(
        contracted.node_attributes["at_border"][contracted.edges[:, 1]], table["end_at_border"]
    )
    assert contracted.edge_attributes["edge_count"].sum() == 18
    assert set(contracted.edge_attributes["label"]) == {"vein"}


def compute_resistance(length, radius):
    return 8 * length / (np.pi * radius**4)


def test_resistance_is_summed_along_the_radius_profile():
    stenosis = Graph([[0, 0], [0, 45], [0, 55], [0, 100]], [[0, 1], [1, 2], [2, 3]], [3, 1, 3])
    expected = compute_resistance(90, 3) + compute_resistance(10, 1)
    assert measure_branches(stenosis)["resistance"].item() == pytest.approx(expected)
    assert measure_branches(stenosis.replace(radius=[3, 0, 3]))["resistance"].item() == np.inf


@pytest.fixture(scope="module")
def solve_flow():
    """The function of that name in the manual."""
    page = (Path(__file__).parents[2] / "docs/measurements.md").read_text(encoding="utf-8")
    (code,) = (block for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "def solve_flow" in block)
    namespace = {}
    exec(code, namespace)
    return namespace["solve_flow"]


def test_the_flow_example_matches_the_analytic_solution_for_a_y(solve_flow):
    nodes = [[0, 0], [0, 100], [30, 140], [-60, 180], [500, 0], [500, 9]]  # the last two are not connected to the Y
    branches = measure_branches(Graph(nodes, [[0, 1], [1, 2], [1, 3], [4, 5]], [4, 2, 3, 1]))
    pressure, flow = solve_flow(branches, {0: 100, 2: 0, 3: 0}, viscosity=3)
    parent, first, second = 3 * compute_resistance(np.array([100, 50, 100]), np.array([4, 2, 3]))
    total_flow = 100 / (parent + first * second / (first + second))
    junction_pressure = 100 - total_flow * parent
    assert pressure[1] == pytest.approx(junction_pressure)
    assert flow == pytest.approx(
        [total_flow, junction_pressure / first, junction_pressure / second, np.nan], nan_ok=True
    )


def test_the_flow_example_matches_the_analytic_solution_for_a_ladder(solve_flow):
    rung_count = 4
    nodes = [[10 * side, 10 * index] for index in range(rung_count + 1) for side in (0, 1)]
    rails = [[node, node + 2] for node in range(2 * rung_count)]
    rungs = [[node, node + 1] for node in range(2, 2 * rung_count + 1, 2)]
    branches = measure_branches(Graph(nodes, rails + rungs, [2] * len(rails) + [1] * rung_count))
    _, flow = solve_flow(branches, {0: 1, 1: 0}, viscosity=1)
    expected_resistance = np.inf
    for _ in range(rung_count):
        expected_resistance = 2 * compute_resistance(10, 2) + 1 / (
            1 / compute_resistance(10, 1) + 1 / expected_resistance
        )
    assert flow[:2] == pytest.approx(np.array([1, -1]) / expected_resistance)
