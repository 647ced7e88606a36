import pickle

import networkx
import numpy as np
import pytest
from hypothesis import given

from graphdet.errors import InputError
from graphdet.graph import Graph, crop, crop_array, merge_nodes, prune_straight_nodes, rasterize
from graphdet.graph.simplify import simplify_at_tolerances, simplify_curves
from graphdet.graph.units import find_unit
from helpers import compute_total_length, dimensions, list_segments, make_random_graph, sample_points_along, seeds


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (dict(edges=[[0, 2]]), r"edges\[0\] names node 2"),
        (dict(edges=[[-1, 0]]), "names node -1"),
        (dict(edges=[[0, 0.5]]), "pairs of node indices"),
        (dict(nodes=[[0, 0], [1, np.nan]]), r"nodes\[1\] is NaN"),
        (dict(nodes=[[0, 0], [1]]), "equal length"),
        (dict(nodes=[[0], [1]]), "2 or 3 coordinates"),
        (dict(radius=[1, 2]), "one for each edge"),
        (dict(radius=[-1]), "negative"),
        (dict(spacing=[1, 0]), "positive"),
        (dict(shape=[4, 4, 4]), "one for each axis"),
    ],
)
def test_invalid_graphs_are_rejected(fields, message):
    with pytest.raises(InputError, match=message):
        Graph(**{"nodes": [[0, 0], [1, 1]], "edges": [[0, 1]], **fields})


@pytest.mark.parametrize("nodes", [[], [[1, 2, 3]], [[1, 2, 3], [4, 5, 6]]])
def test_graphs_without_edges_are_valid_input(nodes):
    graph = Graph(nodes, [], shape=(8, 8, 8))
    assert graph.spatial_dims == 3
    assert len(graph.to_networkx()) == len(prune_straight_nodes(graph).nodes) == len(nodes)
    assert crop(graph, (0, 0, 0), (4, 4, 4)).nodes.shape == (0, 3)
    assert not rasterize(graph, (8, 8, 8)).any()


def test_networkx_keeps_parallel_edges_and_attributes():
    result = Graph([[0, 1], [2, 3]], [[0, 1], [1, 0]], radius=[1, 2]).to_networkx()
    assert result.nodes[1]["position"] == [2, 3]
    assert sorted(radius for *_, radius in result.edges(data="radius")) == [1, 2]


def test_radii_follow_the_spacing():
    graph = Graph([[0, 0], [1, 1]], [[0, 1]], radius=[6], spacing=(1, 4))
    assert graph.with_spacing(None).radius == [3]
    assert graph.with_spacing((0.5, 0.5)).radius == [1.5]


def test_lengths_follow_a_sheared_affine():
    affine = np.eye(4)
    affine[1, 0] = 1  # a step along axis 0 also moves by 1 along axis 1
    graph = Graph([[0, 2, 0], [2, 0, 0]], [[0, 1]], spacing=(2**0.5, 1, 1), affine=affine)
    assert graph.lengths == pytest.approx([2])


def test_crop_cuts_at_the_pixel_border():
    graph = Graph([[5, 0], [5, 30], [40, 40]], [[0, 1], [0, 1], [1, 2]], radius=[1, 2, 3])
    patch = crop(graph, (2, 10), (8, 4))
    assert patch.nodes.tolist() == [[3, -0.5], [3, 3.5]]
    assert patch.radius.tolist() == [1, 2]


@given(seeds, dimensions)
def test_crop_keeps_exactly_the_length_inside(seed, dims):
    graph, start, size = make_random_graph(seed, (40, 60, 50)[:dims]), np.array((5, 10, 8)[:dims]), (25, 30, 36)[:dims]
    points = sample_points_along(graph, 4000) - start
    inside_fraction = ((points > -0.5) & (points < np.subtract(size, 0.5))).all(-1).mean(1)
    lengths = np.linalg.norm(np.diff(graph.nodes[graph.edges], axis=1)[:, 0], axis=1)
    patch = crop(graph, start, size)
    assert compute_total_length(patch) == pytest.approx(inside_fraction @ lengths, abs=0.1)
    assert ((patch.nodes >= -0.5) & (patch.nodes <= np.subtract(size, 0.5))).all()
    assert list_segments(crop(patch, [0] * dims, size)) == list_segments(patch)


@pytest.mark.parametrize("start", [(-2, 1), (3, 4), (9, 0), (-9, -9)])
def test_crop_array_pads_with_zeros(start):
    pixels = np.arange(1, 61).reshape(5, 6, 2)
    padded = np.pad(pixels, [(10, 10), (10, 10), (0, 0)])[start[0] + 10 :, start[1] + 10 :]
    assert np.array_equal(crop_array(pixels, start, (4, 3)), padded[:4, :3])


@pytest.mark.parametrize(("angle", "node_count"), [(159, 3), (161, 2)])
def test_pruning_threshold(angle, node_count):
    radians = np.radians(angle)
    pruned = prune_straight_nodes(
        Graph([[5, 0], [0, 0], [np.cos(radians), np.sin(radians)]], [[0, 1], [1, 2]], radius=[3, 2])
    )
    assert len(pruned.nodes) == node_count
    assert pruned.radius == pytest.approx([3, 2] if node_count == 3 else [(5 * 3 + 1 * 2) / 6])


@given(seeds)
def test_pruning_equals_a_naive_implementation(seed):
    generator = np.random.default_rng(seed)
    nodes = np.stack([np.arange(14.0), generator.normal(0, 0.15, 14)], 1)
    order = generator.permutation(14)
    graph = Graph(nodes[order], np.argsort(order)[np.stack([np.arange(13), np.arange(1, 14)], 1)])
    reference = networkx.Graph(graph.edges.tolist())

    def is_straight(node):
        a, b = graph.nodes[list(reference[node])] - graph.nodes[node]
        return np.degrees(np.arccos(a @ b / np.linalg.norm(a) / np.linalg.norm(b))) > 160

    while straight := [node for node in sorted(reference) if reference.degree[node] == 2 and is_straight(node)]:
        reference.add_edge(*reference[straight[0]])
        reference.remove_node(straight[0])
    assert list_segments(prune_straight_nodes(graph)) == list_segments(Graph(graph.nodes, list(reference.edges)))


def test_pruning_preserves_a_ring():
    angles = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    ring = Graph(np.stack([np.cos(angles), np.sin(angles)], 1), [[i, (i + 1) % 60] for i in range(60)])
    pruned = prune_straight_nodes(ring, min_angle=1)
    assert (len(pruned.nodes), len(pruned.edges)) == (3, 3)


def test_merging_creates_no_self_loop_or_parallel_edge():
    graph = Graph([[0, 0], [0, 2], [9, 9]], [[0, 1], [0, 2], [2, 1]], radius=[1, 2, 3], node_score=[0.2, 0.7, 0.5])
    merged = merge_nodes(graph, np.array([0, 0, 1]))
    assert list_segments(merged) == [[(0, 1), (9, 9)]]
    assert (merged.radius.tolist(), merged.node_score.tolist()) == ([2], [0.7, 0.5])


@pytest.mark.parametrize(("dims", "volume"), [(2, 2 * 4 * 30 + np.pi * 16), (3, np.pi * 16 * 30 + 4 / 3 * np.pi * 64)])
def test_a_drawn_tube_has_the_volume_of_a_capsule(dims, volume):
    graph = Graph([(10, 9, 8)[:dims], (28, 33, 8)[:dims]], [[0, 1]], radius=[4])
    assert rasterize(graph, (40, 44, 16)[:dims]).sum() == pytest.approx(volume, rel=0.02)


@given(seeds, dimensions)
def test_simplifying_at_several_tolerances_equals_simplifying_at_each(seed, dims):
    generator = np.random.default_rng(seed)
    path = np.add.outer(np.arange(59), [0, 1])
    links = np.unique(np.sort([[0, 30], [59, 40], *path], 1), axis=0)  # with a ring at each end
    graph = Graph(generator.normal(size=(60, dims)).cumsum(0), links, generator.uniform(1, 2, len(links)))
    tolerances = [1.5, 0.5, np.inf]
    for tolerance, actual in zip(tolerances, simplify_at_tolerances(graph, tolerances)):
        expected = simplify_curves(graph, tolerance, radius_tolerance=None)
        assert list_segments(actual) == list_segments(expected)
        assert actual.radius == pytest.approx(expected.radius)


def test_arrays_are_read_only_copies():
    nodes, edges, flow = np.zeros((2, 2)), np.array([[0, 1]]), np.array([1.5])
    graph = Graph(nodes, edges, edge_attributes={"flow": flow}).replace(radius=flow)
    nodes[0], edges[0], flow[0] = 7, 1, 9
    for variant in (graph, pickle.loads(pickle.dumps(graph)), graph.select_nodes([0, 1]), graph.select_edges([0])):
        arrays = [variant.nodes, variant.edges, *variant.edge_values.values()]
        assert [array.tolist() for array in arrays] == [[[0, 0], [0, 0]], [[0, 1]], [1.5], [1.5]]
        assert not any(array.flags.writeable for array in arrays)
        with pytest.raises(TypeError):
            variant.edge_attributes["flow"] = flow


def test_attributes_follow_selection_and_concatenation():
    graph = Graph(np.eye(3), [[0, 1], [1, 2]], node_attributes={"type": [1, 2, 3]})
    graph = graph.with_attributes(edges={"kind": ["artery", None], "flow": [None, 2]})
    part = graph.select_nodes(np.array([False, True, True]))
    assert part.node_attributes["type"].tolist() == [2, 3]
    assert (part.edge_attributes["kind"].tolist(), part.edge_attributes["flow"].tolist()) == ([""], [2])
    joined = Graph.concatenate([Graph(np.eye(3), [[0, 2]]), graph])
    assert joined.node_attributes["type"].tolist() == [0, 0, 0, 1, 2, 3]
    assert joined.edge_attributes["kind"].tolist() == ["", "artery", ""]


def test_lengths_follow_the_unit():
    graph = Graph([[0, 0], [3, 4]], [[0, 1]], [2], spacing=(2, 2), unit="Microns")
    graph = graph.with_attributes(edges={"wall": [0.5], "flow": [0.5]}, rules={"wall": "length"})
    in_mm = graph.in_unit("mm")
    values = [in_mm.lengths, *in_mm.edge_values.values()]
    assert np.concatenate(values) == pytest.approx([0.01, 0.002, 0.0005, 0.5])
    units = [variant.length_unit for variant in (graph, in_mm, graph.with_spacing(None), graph.with_spacing((1, 1)))]
    assert units == ["um", "mm", "px", None]
    assert graph.with_spacing(None).edge_attributes["wall"] == [0.25]


@pytest.mark.parametrize(
    ("text", "unit"),
    [("µm", "um"), ("μm", "um"), ("\\u00B5m", "um"), ("Millimetres", "mm"), ("metre", "m"), ("ms", None), ("", None)],
)
def test_unit_spellings(text, unit):
    assert find_unit(text) == unit
