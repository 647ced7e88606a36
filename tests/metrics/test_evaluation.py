import itertools

import networkx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from scipy import stats
from scipy.sparse import csgraph

from graphdet.errors import InputError
from graphdet.graph import Graph
from graphdet.graph.topology import compute_betti_numbers, find_branches
from graphdet.metrics import METRICS, Settings, compute_fold_statistics, evaluate, score_image, summarize_scores
from graphdet.metrics.arc_length import ArcLengthGraph, canonicalize_graph
from graphdet.metrics.street_mover import compute_street_mover_distance, sample_uniformly
from graphdet.synthetic.networks import make_vessel_network
from helpers import dimensions, make_random_graph, seeds

SHAPES = {2: (128, 128), 3: (64, 64, 64)}
GEOMETRIC = Settings([name for name in METRICS if name not in ("detection", "edge_radius")])


def is_error(name):
    return name == "smd" or name.endswith(("error", "mae"))


def make_perfect_scores(scores):
    return {name: score if score is None else float(not is_error(name)) for name, score in scores.items()}


def shuffle_graph(graph, seed):
    generator = np.random.default_rng(seed)
    order = generator.permutation(len(graph.nodes))
    edges = generator.permuted(np.argsort(order)[graph.edges], axis=1)
    return Graph(graph.nodes[order], edges, graph.radius).select_edges(generator.permutation(len(edges)))


def subdivide_edges(graph, seed):
    first, second = graph.nodes[graph.edges.T]
    cut_points = first + np.random.default_rng(seed).uniform(0.1, 0.9, (len(first), 1)) * (second - first)
    new = len(graph.nodes) + np.arange(len(first))
    edges = np.concatenate([np.stack([end, new], 1) for end in graph.edges.T])
    return Graph(np.concatenate([graph.nodes, cut_points]), edges, np.tile(graph.radius, 2), shape=graph.shape)


def degrade_graph(graph, seed, amount=1.0):
    generator = np.random.default_rng(seed)
    noisy = graph.replace(
        nodes=graph.nodes + generator.normal(0, amount, graph.nodes.shape),
        radius=graph.radius + amount * generator.random(len(graph.edges)),
    )
    return noisy.select_edges(generator.random(len(graph.edges)) > 0.1 * amount)


def make_lines(*paths, **fields):
    return Graph.concatenate([Graph(path, list(itertools.pairwise(range(len(path))))) for path in paths]).replace(
        **fields
    )


@given(seeds, dimensions, st.integers(0, 20), st.booleans())
def test_a_renumbered_and_reversed_copy_is_perfect(seed, dims, edges, on_a_lattice):
    graph = make_random_graph(seed, SHAPES[dims], edges=edges)
    if on_a_lattice:  # ties everywhere, crossings without a node, and two parallel edges
        cells = np.random.default_rng(seed).permutation(4**dims)[:12]
        graph = graph.replace(nodes=16.0 * np.stack(np.unravel_index(cells, (4,) * dims), 1))
        graph = graph.select_edges(np.r_[:edges, : min(edges, 1)]).replace(radius=None)
    scores = evaluate([(graph, shuffle_graph(graph, seed))])
    assert scores == pytest.approx(make_perfect_scores(scores), abs=1e-9)


@hypothesis_settings(max_examples=10)
@given(seeds, dimensions)
def test_scores_are_invariant_to_numbering_translation_and_subdivision(seed, dims):
    truth = make_random_graph(seed, SHAPES[dims]).replace(shape=None).without_isolated_nodes()
    prediction = degrade_graph(truth, seed)
    expected = pytest.approx(evaluate([(truth, prediction)], GEOMETRIC), abs=1e-6)
    assert evaluate([(shuffle_graph(truth, 1), shuffle_graph(prediction, 2))], GEOMETRIC) == expected
    assert evaluate([[graph.replace(nodes=graph.nodes - 77.7) for graph in (truth, prediction)]], GEOMETRIC) == expected
    assert evaluate([(subdivide_edges(truth, 1), subdivide_edges(prediction, 2))], GEOMETRIC) == expected


@pytest.mark.parametrize("dims", [2, 3])
def test_stronger_degradation_scores_worse(dims):
    truths = [make_vessel_network(np.random.default_rng(seed), SHAPES[dims]) for seed in range(8)]
    levels = [
        [(truth, degrade_graph(truth, seed, amount)) for seed, truth in enumerate(truths)]
        for amount in (0, 0.5, 1.5, 4)
    ]
    results = [evaluate(pairs) for pairs in levels]
    for name in results[0]:
        values = [scores[name] * (1 if is_error(name) else -1) for scores in results]
        assert values == sorted(values), name
        assert values[0] < values[-1] or name.startswith("betti1"), name


@pytest.mark.parametrize("dims", [2, 3])
def test_an_empty_prediction_misses_everything(dims):
    truth = make_random_graph(0, SHAPES[dims])
    scores = evaluate([(truth, Graph([], []))])
    assert {score for name, score in scores.items() if not is_error(name)} == {0}
    assert scores["smd"] == dims
    assert scores["edge_radius_mae"] == truth.radius.mean()
    assert scores["radius_mae"] is None
    assert evaluate([(truth, truth), (truth, Graph([], []))])["topo_recall"] == 0.5
    assert evaluate([(Graph([], []), truth)])["centreline_f1"] == 0


def test_smd_of_a_shift_is_its_square():
    graph = make_random_graph(0, (128, 128))
    assert evaluate([(graph, graph.replace(nodes=graph.nodes + np.array([12.8, 0])))])["smd"] == pytest.approx(0.01)


def test_smd_is_the_minimum_over_all_matchings():
    a, b = (ArcLengthGraph(canonicalize_graph(make_random_graph(seed, (50, 50)))) for seed in (0, 1))
    costs = [
        ((sample_uniformly(a, 6) - order) ** 2).sum(1).mean()
        for order in itertools.permutations(sample_uniformly(b, 6))
    ]
    assert compute_street_mover_distance(a, b, np.ones(2), 6) == pytest.approx(min(costs))


@pytest.mark.parametrize("depth", [(), (9,)])
def test_topo_counts_missed_roads(depth):
    roads = [[(row, 0, *depth), (row, 100, *depth)] for row in (10, 50, 90)]
    scores = evaluate([(make_lines(*roads), make_lines(roads[0]))])
    assert [scores[f"topo_{name}"] for name in ("precision", "recall", "f1", "matched_recall")] == pytest.approx(
        [1, 1 / 3, 0.5, 1]
    )


def test_topo_detects_a_gap_and_a_duplicated_road():
    road = make_lines([(0, 0), (0, 120)])
    assert evaluate([(road, make_lines([(0, 0), (0, 59)], [(0, 61), (0, 120)]))])["topo_recall"] == pytest.approx(
        0.5, abs=0.03
    )
    assert evaluate([(road, make_lines([(0, 0), (0, 120), (2, 0)]))])["topo_precision"] < 0.7


def test_rings_and_short_roads_are_scored():
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    ring = Graph(30 * np.stack([np.cos(angles), np.sin(angles)], 1), [[i, (i + 1) % 12] for i in range(12)])
    for graph in (ring, make_lines([(0, 0), (0, 9)])):
        assert evaluate([(graph, graph.replace(nodes=graph.nodes + 0.5))])["topo_f1"] == 1
    opened = evaluate([(ring, ring.select_edges(np.arange(11)))])
    assert opened["betti1_error"] == 1
    assert opened["betti1_relative_error"] == 2
    assert opened["apls"] < 0.9


def test_topo_parameters_are_physical():
    def compute_recall(spacing):
        pair = [make_lines([(row, 0), (row, 100)], spacing=spacing) for row in (0, 4)]
        return evaluate([pair], Settings(topo_step=2, topo_tolerance=5))["topo_recall"]

    assert [compute_recall((1, 2)), compute_recall((2, 1))] == [1, 0]


def test_apls_of_a_detour():
    # Both ends are the only control points of the truth; the detour is 50 long, the road 40.
    truth, detour = make_lines([(0, 0), (0, 40)]), make_lines([(0, 0), (15, 20), (0, 40)])
    # The other way, the detour's middle is a third control point without a match: 2 of 6 ordered pairs score 0.8.
    scores, directions = evaluate([(truth, detour)]), [0.75, 0.8 / 3]
    assert [scores["apls"], scores["apls_arithmetic"]] == pytest.approx([stats.hmean(directions), np.mean(directions)])


def make_street_grid(count=11, block=50.0, **fields):
    """Return a square grid with one edge for each side of a block."""
    index = np.arange(count**2).reshape(count, count)
    edges = [np.stack([rows[:-1].ravel(), rows[1:].ravel()], 1) for rows in (index, index.T)]
    return Graph(block * np.indices(index.shape).reshape(2, -1).T, np.concatenate(edges), **fields)


def test_one_street_of_a_city_has_an_apls_near_zero():
    city = make_street_grid()
    scores = evaluate([(city, city.select_edges([60]).without_isolated_nodes())], Settings(["apls"]))
    assert scores["apls"] < 0.001
    assert scores["apls_arithmetic"] == pytest.approx(0.5, abs=0.001)


def test_no_score_depends_on_whether_the_truth_states_its_shape():
    truth = make_street_grid(6, radius=np.ones(60))
    prediction = degrade_graph(truth, 0, amount=2)
    assert evaluate([(truth.replace(shape=(1500, 1500)), prediction)]) == evaluate([(truth, prediction)])


def test_apls_counts_false_roads_beyond_the_truth():
    truth = make_street_grid(7)
    prediction = Graph.concatenate([truth, truth.replace(nodes=truth.nodes + np.array([0, 400]))])
    assert evaluate([(truth, prediction)], Settings(["apls"]))["apls"] < 0.5


def test_a_copy_of_a_dense_mesh_has_perfect_map():
    mesh, settings = make_street_grid(30, block=4), Settings(["detection"])
    assert set(evaluate([(mesh, mesh)], settings).values()) == {1}
    assert set(summarize_scores([score_image(mesh, mesh, settings, candidates=mesh)], settings).values()) == {1}


@given(seeds, dimensions)
def test_branches_betti_numbers_and_routes_agree_with_networkx(seed, dims):
    graph = canonicalize_graph(make_random_graph(seed, SHAPES[dims], nodes=14, edges=15))
    reference, branches = networkx.Graph(), find_branches(graph)
    reference.add_weighted_edges_from(zip(*graph.edges.T, graph.lengths))
    assert compute_betti_numbers(graph) == (
        networkx.number_connected_components(reference),
        len(networkx.cycle_basis(reference)),
    )
    assert sorted(branches.edges) == list(range(15))
    assert (graph.degrees[np.delete(branches.steps[:, 0], branches.bounds[:-1])] == 2).all()
    curves, vertices = ArcLengthGraph(graph), np.unique(branches.ends)
    expected = networkx.floyd_warshall_numpy(reference, range(len(graph.nodes)))[np.ix_(vertices, vertices)]
    for samples in (curves.sample_segments(7)[0], curves.sample_segments(7)[0].select_points(slice(0))):
        actual = csgraph.dijkstra(curves.build_adjacency(samples))[-len(vertices) :, -len(vertices) :]
        np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_centreline_junction_and_radius_scores_match_known_values():
    truth = Graph([[0, 0], [0, 50], [0, 100], [40, 50]], [[0, 1], [1, 2], [1, 3]], radius=[2, 2, 1])
    scores = evaluate([(truth, Graph([[0, 0], [0, 100]], [[0, 1]], radius=[2.5]))])
    assert [scores["centreline_precision"], scores["centreline_recall"]] == pytest.approx([1, 103 / 140])
    assert scores["radius_mae"] == pytest.approx((100 * 0.5 + 3 * 1.5) / 103)
    assert (scores["edge_radius_mae"], scores["junction_f1"]) == (0.5, 0)
    shifts = [evaluate([(truth, truth.replace(nodes=truth.nodes + shift))])["junction_f1"] for shift in (3, 4)]
    assert shifts == [1, 0]


def test_radii_are_compared_in_the_truths_units():
    truth = make_lines([(0, 0), (0, 50)], radius=[1.0], spacing=(0.5, 0.5))
    assert evaluate([(truth, truth.replace(spacing=None, radius=[3]))])["radius_mae"] == 0.5


@pytest.mark.slow
def test_a_large_graph_is_scored_in_blocks():
    graph = make_vessel_network(np.random.default_rng(0), (900, 1100))
    scores = evaluate([(graph, shuffle_graph(graph, 0).replace(radius=None)), (graph, shuffle_graph(graph, 1))])
    assert len(graph.edges) > 1000
    assert scores == pytest.approx(make_perfect_scores(scores), abs=1e-9)


def test_folds_are_consecutive_blocks_of_all_images():
    settings, one = Settings(["betti"]), Graph([[0, 0]], [])
    images = [score_image(one, Graph(np.zeros((1 + extra, 2)), []), settings) for extra in (0, 2, 2, 3, 4, 5)]
    statistics = compute_fold_statistics(images, settings)
    assert statistics["betti0_error_fold_mean"] == 3
    assert statistics["betti0_error_fold_std"] == pytest.approx(2.5**0.5)
    assert compute_fold_statistics(images[:4], settings) == {}


@pytest.mark.parametrize(
    ("prediction", "message"),
    [
        (make_random_graph(0, (9, 9, 9)), "2D but the prediction 3D"),
        (make_random_graph(0, (9, 8)), "share one grid"),
        (make_lines([(0, 0), (0, 1e12)]), "longer than the limit"),
    ],
)
def test_incompatible_graphs_are_rejected(prediction, message):
    with pytest.raises(InputError, match=message):
        evaluate([(make_random_graph(0, (9, 9)), prediction)])
