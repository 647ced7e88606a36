import numpy as np
import pytest
from hypothesis import given, settings

from graphdet.graph import Graph, rasterize
from helpers import compute_distances_to, dimensions, make_random_graph, seeds


@settings(max_examples=20)
@given(seeds, dimensions)
@pytest.mark.slow
def test_coverage_equals_brute_force(seed, dims):
    shape = (14, 31, 9)[:dims]
    graph = make_random_graph(seed, shape, 5, 4)
    graph = graph.replace(nodes=1.4 * graph.nodes - 3, shape=None)  # partly outside
    pixels = np.indices(shape).reshape(dims, -1).T
    coverages = [
        radius + 0.5 - compute_distances_to(Graph(graph.nodes, [edge]), pixels)
        for edge, radius in zip(graph.edges, graph.radius)
    ]
    np.testing.assert_allclose(rasterize(graph, shape).ravel(), np.max(coverages, 0).clip(0, 1), atol=1e-3)


def test_a_tube_is_circular_in_the_unit_of_the_spacing():
    tube = Graph([[10, 20, -5], [10, 20, 15]], [[0, 1]], [8.5], spacing=(2, 1, 1))
    section = rasterize(tube, (21, 41, 10))[..., 5] > 0.5
    assert (section[:, 20].sum(), section[10].sum()) == (9, 17)
