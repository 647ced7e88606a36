import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from graphdet.graph import Graph, Tiling, crop, list_patch_starts
from graphdet.graph.stitch import WindowGraphs, average_graphs, stitch_seamlessly, vesselmerge
from graphdet.graph.topology import compute_betti_numbers, label_components
from graphdet.io import read_graph
from graphdet.synthetic.networks import make_vessel_network
from helpers import dimensions, list_segments, make_random_graph, seeds


def crop_windows(graph, tiling, transform=lambda patch: patch):
    windows = np.arange(np.prod(tiling.counts))
    starts = tiling.get_starts(windows)
    return WindowGraphs.from_graphs([transform(crop(graph, start, tiling.size)) for start in starts], windows, starts)


def stitch_two_windows(left, right):
    """Stitch two windows whose seam is at column 24, and which overlap in columns 17 to 31."""
    tiling = Tiling.with_overlap((32, 49), (32, 32), 0.25)
    return stitch_seamlessly(WindowGraphs.from_graphs([left, right], np.arange(2), np.zeros((2, 2))), tiling)


def make_path(*nodes):
    return Graph(nodes, list(itertools.pairwise(range(len(nodes)))))


def test_patch_grid_has_whole_patches_only():
    assert list_patch_starts((70, 130), (32, 64)) == [(0, 0), (0, 64), (32, 0), (32, 64)]
    assert list_patch_starts((10, 64), (32, 64)) == [(0, 0)]


@given(st.tuples(st.integers(1, 200), st.integers(1, 200)), st.floats(0.1, 0.9), st.integers(0, 60))
def test_cores_tile_the_image_and_blocks_contain_each_window_once(shape, overlap, shift):
    tiling = Tiling.with_overlap(shape, (32, 48), overlap, shift)
    windows = np.concatenate(tiling.group_into_blocks(3))
    start, (low, high) = tiling.get_starts(windows), tiling.get_cores(windows)
    assert sorted(windows) == list(range(np.prod(tiling.counts)))
    assert (high - low).prod(1).sum() == pytest.approx(np.prod(shape))
    assert (low >= start - 0.5).all()
    assert (high <= np.add(start, (31.5, 47.5))).all()


@settings(max_examples=30)
@given(seeds, dimensions, st.booleans(), st.sampled_from([0.2, 0.25, 0.5]))
@pytest.mark.slow
def test_exact_windows_restore_the_graph(seed, dims, on_a_lattice, overlap):
    shape = (90, 120, 70)[:dims]
    graph = make_random_graph(seed, shape, nodes=40, edges=50).without_isolated_nodes()
    graph = graph.replace(nodes=graph.nodes.round()) if on_a_lattice else graph
    tiling = Tiling.with_overlap(shape, (40, 48, 36)[:dims], overlap, shift=seed % 7)
    stitched = stitch_seamlessly(crop_windows(graph, tiling), tiling)
    assert list_segments(stitched) == list_segments(graph)
    assert compute_betti_numbers(stitched) == compute_betti_numbers(graph)
    assert sorted(stitched.radius) == pytest.approx(sorted(graph.radius))


def test_parallel_edges_keep_their_loops():
    graph = Graph([[5, 5], [5, 12], [20, 45]], [[0, 1], [0, 1], [1, 2], [1, 2]])
    tiling = Tiling.with_overlap((32, 49), (32, 32), 0.25)
    assert compute_betti_numbers(stitch_seamlessly(crop_windows(graph, tiling), tiling)) == (1, 2)


def test_a_real_graph_is_restored(real_data):
    source = real_data / "bench/vessels3d/source"
    graph = read_graph(source / "edges.csv", source / "label.nii.gz").replace(affine=None)
    graph = crop(graph, (0, 0, 0), graph.shape)
    tiling = Tiling.with_overlap(graph.shape, (64, 64, 64), 0.25)
    stitched = stitch_seamlessly(crop_windows(graph, tiling), tiling)
    assert list_segments(stitched) == list_segments(graph)
    assert compute_betti_numbers(stitched) == compute_betti_numbers(graph)


@pytest.mark.parametrize("shape", [(200, 260), (90, 100, 110)])
def test_small_errors_in_each_window_preserve_the_topology(shape):
    generator = np.random.default_rng(0)
    graph, tiling = make_vessel_network(generator, shape), Tiling.with_overlap(shape, (64,) * len(shape), 0.25)

    def jitter_nodes(patch):
        is_interior = (patch.nodes > -0.5) & (patch.nodes < 63.5)
        return patch.replace(
            nodes=(patch.nodes + is_interior * generator.normal(0, 0.5, is_interior.shape)).clip(-0.5, 63.5)
        )

    stitched = stitch_seamlessly(crop_windows(graph, tiling, jitter_nodes), tiling)
    assert compute_betti_numbers(stitched) == compute_betti_numbers(graph)
    assert np.bincount(stitched.degrees).tolist() == np.bincount(graph.degrees).tolist()


def test_a_junction_that_two_windows_put_on_opposite_sides_of_the_seam_is_merged():
    left = Graph([[16, 2], [16, 23], [2, 29], [30, 29]], [[0, 1], [1, 2], [1, 3]])
    right = left.replace(nodes=[[16, 16.5], [16, 25], [2, 29], [30, 29]])
    assert list_segments(stitch_two_windows(left, right)) == list_segments(
        left.replace(nodes=[[16, 2], [16, 24], [2, 29], [30, 29]])
    )


def test_a_cut_between_windows_that_disagree_leaves_no_node():
    assert list_segments(stitch_two_windows(make_path((10, 2), (10, 31.5)), make_path((13, 16.5), (13, 45)))) == [
        [(10, 2), (13, 45)]
    ]


def test_an_edge_that_one_window_misses_does_not_break_at_the_seam():
    assert list_segments(stitch_two_windows(make_path((5, 5), (9, 29)), make_path((9, 29), (25, 40)))) == list_segments(
        make_path((5, 5), (9, 29), (25, 40))
    )


@pytest.mark.parametrize(("score", "loops"), [(0.3, 0), (0.9, 1)])
def test_a_shortcut_in_only_one_window_needs_a_high_score(score, loops):
    both = make_path((5, 18), (15, 18), (25, 18), (25, 30), (15, 30), (5, 30)).replace(edge_score=[1] * 5)
    with_shortcut = both.replace(edges=[*both.edges, [1, 4]], edge_score=[*both.edge_score, score])
    assert compute_betti_numbers(stitch_two_windows(with_shortcut, both)) == (1, loops)


@settings(max_examples=25)
@given(seeds, dimensions)
def test_vesselmerger_equals_an_explicit_dilation(seed, dims):
    generator = np.random.default_rng(seed)
    nodes, tile = generator.uniform(9, 24, (9, dims)), generator.integers(0, 3, 9)
    labels, step = np.zeros((3, *(34,) * dims), int), ndimage.generate_binary_structure(dims, 2)
    for index, voxel in enumerate(np.rint(nodes).astype(int)):
        labels[(tile[index], *voxel)] = index + 1
    for _ in range(8):
        labels = np.where(labels, labels, ndimage.grey_dilation(labels, footprint=step[None]))
    regions = [labels[tile[index]] == index + 1 for index in range(9)]
    links = [
        (a, b)
        for a, b in itertools.combinations(range(9), 2)
        if (regions[a] & regions[b]).sum() > 0.4 * (regions[a] | regions[b]).sum()
    ]
    group = label_components(9, np.array(links, int).reshape(-1, 2))
    merged = vesselmerge(WindowGraphs(Graph(nodes, []), tile))
    np.testing.assert_allclose(merged.nodes, [nodes[group == label].mean(0) for label in range(group.max() + 1)])


@pytest.mark.parametrize(
    ("offset", "count"), [((6, 0, 0), 1), ((7, 0, 0), 2), ((0, 4, 4), 1), ((3, 3, 3), 1), ((4, 4, 4), 2)]
)
def test_vesselmerger_merges_isolated_nodes_up_to_a_distance(offset, count):
    assert len(vesselmerge(WindowGraphs(Graph([(0, 0, 0), offset], []), np.arange(2))).nodes) == count
    assert not len(vesselmerge(WindowGraphs(Graph.empty(3), np.arange(0))).nodes)


def test_vesselmerger_keeps_radii_and_the_seam_node():
    graph = Graph([[9, 9, 10], [9, 9, 110]], [[0, 1]], radius=[2.5])
    merged = vesselmerge(crop_windows(graph, Tiling.without_overlap((64, 64, 128), (64, 64, 64))))
    assert sorted(merged.nodes[:, 2]) == [10, 63.5, 110]
    assert merged.radius.tolist() == [2.5, 2.5]


def test_averaging_graphs_averages_positions_scores_and_radii():
    a = Graph([[0, 0], [0, 20], [30, 30]], [[0, 1], [1, 2]], [1, 5], node_score=[1, 1, 0.5], edge_score=[0.9, 0.4])
    b = Graph([[2, 20], [2, 0]], [[0, 1]], radius=[3], node_score=[1, 1], edge_score=[0.3])
    mean = average_graphs([a, b])
    assert list_segments(mean) == [[(1, 0), (1, 20)], [(1, 20), (30, 30)]]
    assert sorted(zip(mean.edge_score.round(6), mean.radius.round(6))) == [(0.2, 5), (0.6, 1.5)]
