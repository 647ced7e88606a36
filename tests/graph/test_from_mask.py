import itertools

import numpy as np
import pytest
from hypothesis import given
from scipy import ndimage

from graphdet.errors import InputError
from graphdet.graph import Graph, rasterize, simplify_curves
from graphdet.graph.from_mask import extract_centrelines, fit_tubes, mask_to_graph
from graphdet.graph.from_mask.neighbourhood import SIMPLE, build_neighbour_tables, classify_topology, to_bitset
from graphdet.graph.from_mask.thinning import thin_mask
from graphdet.graph.topology import compute_betti_numbers, compute_spanning_forest
from graphdet.metrics import Settings, evaluate
from graphdet.synthetic.networks import make_vessel_network
from helpers import compute_distances_to, dimensions, make_random_graph, seeds


def draw_mask(shape, ends, radius, spacing=None):
    """Return the mask of the pixels within `radius` of the segments between `ends`, which are in pixels."""
    spacing_array = np.array(spacing or np.ones(len(shape)))
    graph = Graph(np.reshape(ends, (-1, len(shape))) * spacing_array, np.arange(2 * len(ends)).reshape(-1, 2))
    return (compute_distances_to(graph, np.indices(shape).reshape(len(shape), -1).T * spacing_array) <= radius).reshape(
        shape
    )


def test_simple_points_agree_with_component_counts():
    cubes = np.random.default_rng(0).random((1500, 3, 3, 3)) < np.linspace(0.05, 0.95, 1500)[:, None, None, None]
    cubes[:, 1, 1, 1] = False
    faces, edge_neighbours = (ndimage.generate_binary_structure(3, rank) for rank in (1, 2))
    edge_neighbours[1, 1, 1] = False
    expected = [
        ndimage.label(cube, np.ones((3, 3, 3)))[1] == 1
        and len(set(ndimage.label(~cube & edge_neighbours)[0][faces]) - {0}) == 1
        for cube in cubes
    ]
    assert [
        classify_topology(to_bitset(cube.ravel()), build_neighbour_tables(3)) == SIMPLE for cube in cubes
    ] == expected


@given(seeds, dimensions)
def test_thinning_preserves_topology(seed, dims):
    generator = np.random.default_rng(seed)
    mask = ndimage.gaussian_filter(generator.normal(size=(24, 17, 12)[:dims]), 1.2) > 0.02
    spacing = generator.uniform(0.6, 2, dims)
    skeleton = np.zeros_like(mask)
    skeleton[tuple(thin_mask(mask, spacing).nodes.astype(int).T)] = True
    assert not (skeleton & ~mask).any()
    component_counts = [
        (ndimage.label(solid, np.ones((3,) * dims))[1], ndimage.label(~solid)[1])
        for solid in (np.pad(mask, 1), np.pad(skeleton, 1))
    ]
    assert component_counts[0] == component_counts[1]
    assert compute_betti_numbers(mask_to_graph(mask))[0] <= component_counts[0][0]


@pytest.mark.parametrize("dims", [2, 3])
def test_thinning_preserves_the_centre_of_a_thin_crossing(dims):
    is_on_axis = np.count_nonzero(np.indices((9,) * dims) != 4, axis=0) <= 1
    skeleton = thin_mask(is_on_axis, np.ones(dims))
    assert skeleton.nodes.tolist() == np.argwhere(is_on_axis).tolist()


@pytest.mark.parametrize("radius", [1.5, 2, 3.3, 5, 8])
@pytest.mark.parametrize(
    ("shape", "ends", "spacing"),
    [
        ((60, 90), [(12, 11), (45, 78)], None),
        ((60, 90), [(30.3, 11), (33, 78)], None),
        ((60, 130), [(12, 20), (45, 110)], (1, 0.5)),
        ((40, 50, 60), [(11, 12, 10), (28, 37, 49)], None),
        ((30, 50, 60), [(7, 12, 10), (21, 37, 49)], (2, 1, 1)),
    ],
)
def test_a_drawn_tube_is_one_edge_of_the_right_radius(shape, ends, spacing, radius):
    graph = mask_to_graph(draw_mask(shape, [ends], radius, spacing), spacing, tolerance=None)
    assert len(graph.edges) == 1
    assert graph.radius[0] == pytest.approx(radius, abs=0.25)
    assert np.linalg.norm(np.sort(graph.nodes, 0) - ends, axis=1).max() < max(3.5, 0.6 * radius)


@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize("width", range(1, 9))
def test_a_bar_of_any_width_spans_the_image(dims, width):
    mask = np.zeros((20, 20, 50)[-dims:], bool)
    mask[(slice(5, 5 + width),) * (dims - 1)] = True
    graph, middle = mask_to_graph(mask), [4.5 + width / 2] * (dims - 1)
    assert len(graph.edges) == 1
    np.testing.assert_allclose(
        sorted(graph.nodes.tolist(), key=lambda node: node[-1]), [[*middle, -0.5], [*middle, 49.5]], atol=0.75
    )


@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize("radius", [2, 6])
@pytest.mark.parametrize("angle", [90, 70])
def test_a_thick_crossing_is_one_node(dims, radius, angle):
    centre = np.array((50.3, 50, 10)[:dims])
    arms = [
        40 * np.array((np.cos(direction), np.sin(direction), 0)[:dims]) for direction in np.radians([10, 10 + angle])
    ]
    graph = mask_to_graph(
        draw_mask((100, 100, 20)[:dims], [(centre - arm, centre + arm) for arm in arms], radius), tolerance=None
    )
    assert sorted(graph.degrees) == [1, 1, 1, 1, 4]
    assert np.linalg.norm(graph.nodes[graph.degrees == 4] - centre) < 1.5


@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize("tolerance", [1, None])
def test_a_ring_is_preserved(dims, tolerance):
    offsets = np.indices((50, 60, 11)[:dims]) - np.reshape((25, 30, 5)[:dims], (-1, *[1] * dims))
    ring = (np.hypot(*offsets[:2]) - 16) ** 2 + (offsets[2:] ** 2).sum(0) <= 9
    graph = mask_to_graph(ring, tolerance=tolerance)
    assert compute_betti_numbers(graph) == (1, 1)
    assert set(graph.degrees) == {2}
    assert tolerance or len(graph.nodes) == 3
    assert graph.radius == pytest.approx(3, abs=0.25)


def test_a_bump_is_pruned_and_a_side_branch_is_kept():
    trunk = draw_mask((70, 120), [[(20, 10), (20, 110)]], 8)
    side_branches = draw_mask((70, 120), [[(20, 35), (30, 35)], [(20, 80), (50, 80)]], 2.5)
    graph = mask_to_graph(trunk | side_branches, tolerance=None)
    assert sorted(graph.degrees) == [1, 1, 1, 3]
    assert sorted(graph.radius) == pytest.approx([2.5, 8.5, 8.5], abs=0.25)


@pytest.mark.parametrize("shape", [(1, 1), (9, 7), (1, 30), (5, 6, 7)])
@pytest.mark.parametrize("pixels", [0, 1, 2, 10**6])
def test_empty_tiny_and_full_masks(shape, pixels):
    graph = mask_to_graph((np.arange(np.prod(shape)) < pixels).reshape(shape))
    assert graph.shape == shape
    assert pixels > 2 or graph.nodes.shape == (0, len(shape))


@pytest.mark.parametrize("shape", [(200, 260), (70, 80, 90)])
def test_a_rasterized_network_is_recovered(shape):
    truth = make_vessel_network(np.random.default_rng(1), shape)
    scores = evaluate([(truth, mask_to_graph(rasterize(truth, shape) > 0.5))], Settings(["centreline", "junction"]))
    assert scores["centreline_f1"] > 0.97
    assert scores["junction_f1"] > 0.88
    assert scores["radius_mae"] < 0.25


@given(seeds, dimensions)
def test_simplification_stays_within_the_tolerance_and_preserves_loops(seed, dims):
    graph = make_random_graph(seed, (20, 30, 25)[:dims], nodes=20, edges=20)
    for tolerance in (0, 6, np.inf):
        simplified = simplify_curves(graph, tolerance)
        assert compute_distances_to(simplified, graph.nodes[graph.degrees > 0]).max() <= tolerance + 1e-9
        assert compute_betti_numbers(simplified) == compute_betti_numbers(graph)
        assert len({frozenset(edge) for edge in simplified.edges.tolist()}) == len(simplified.edges)


@given(seeds)
def test_the_spanning_forest_has_the_maximum_score(seed):
    graph = make_random_graph(seed, (9, 9), nodes=5, edges=7)
    forest = compute_spanning_forest(graph)
    alternatives = (graph.select_edges(list(kept)) for kept in itertools.combinations(range(7), len(forest.edges)))
    assert compute_betti_numbers(forest) == (compute_betti_numbers(graph)[0], 0)
    assert forest.edge_score.sum() == max(
        alternative.edge_score.sum() for alternative in alternatives if not compute_betti_numbers(alternative)[1]
    )


@pytest.mark.parametrize(("shape", "spacing"), [((70, 160), (1, 1)), ((22, 70, 160), (3, 1, 1))])
def test_a_thick_rough_vessel_has_no_spurs(shape, spacing):
    offsets = (np.moveaxis(np.indices(shape), 0, -1) - np.divide(shape, 2)) * spacing
    roughness = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), np.divide(3, spacing))
    mask = np.linalg.norm(offsets[..., :-1], axis=-1) < 20 + 1.5 * roughness / roughness.std()
    graph = mask_to_graph(mask, spacing, tolerance=None)
    assert len(graph.edges) == 1
    assert graph.radius[0] == pytest.approx(20, abs=1)


@pytest.mark.parametrize("radius", [0.3, 0.8, 2.4])
@pytest.mark.parametrize("level", [0.3, 0.7])
def test_partial_volume_gives_subpixel_radii_at_any_threshold(radius, level):
    rows, columns = np.indices((60 * 8, 90 * 8)) / 8
    supersampled = abs((rows - 12) * np.cos(0.4) - columns * np.sin(0.4)) <= radius
    cover = ndimage.gaussian_filter(supersampled.reshape(60, 8, 90, 8).mean((1, 3)), 0.7)
    graph = mask_to_graph(cover > level * cover.max(), tolerance=None, cover=cover)
    assert graph.radius == pytest.approx([radius], rel=0.05)


def test_the_memory_layout_does_not_affect_the_graph():
    mask = draw_mask((30, 40, 20), [[(4, 5, 6), (25, 33, 12)]], 3)
    read_only = mask.copy()
    read_only.flags.writeable = False
    with_255_as_true = (mask * np.uint8(255)).view(bool)
    for variant in (np.asfortranarray(mask), read_only, with_255_as_true, np.repeat(mask, 2, 2)[..., ::2]):
        np.testing.assert_array_equal(mask_to_graph(variant).nodes, mask_to_graph(mask).nodes)


@given(seeds, dimensions)
def test_noise_at_any_spacing_gives_a_graph_inside_the_image(seed, dims):
    generator = np.random.default_rng(seed)
    shape = generator.choice([1, 2, 3, 9, 20], dims)
    mask = generator.random(shape) < generator.random()
    graph = mask_to_graph(mask, generator.choice([1, 1, 0.3, 7, 1e4], dims), min_spur=generator.choice([0, 6]))
    assert (graph.nodes >= -0.5).all()
    assert (graph.nodes <= shape - 0.5).all()
    assert (graph.radius > 0).all()
    assert compute_betti_numbers(graph)[0] <= ndimage.label(mask, np.ones((3,) * dims))[1]


def test_a_cover_of_another_shape_is_rejected():
    with pytest.raises(InputError, match="share one grid"):
        mask_to_graph(np.eye(20), cover=np.ones((1, 20)))


def test_a_dropped_branch_does_not_enlarge_its_parents_radius():
    mask = draw_mask((60, 90), [[(10, -9), (10, 99)]], 3.5) | draw_mask((60, 90), [[(10, 45), (50, 45)]], 3.5)
    graph = extract_centrelines(mask)
    is_side_branch = graph.nodes[:, 0] > 11.5
    trunk = fit_tubes(graph.select_nodes(~is_side_branch), mask, dropped=graph.select_nodes(is_side_branch))
    assert np.median(trunk.radius) == pytest.approx(3.5, abs=0.05)
    assert trunk.radius.max() < 4.5
    assert fit_tubes(graph.select_nodes(~is_side_branch), mask).radius.max() > 7
