import itertools

import numpy as np
import pytest

from graphdet.errors import InputError
from graphdet.graph import Graph
from graphdet.metrics import Settings, evaluate
from graphdet.synthetic.networks import make_road_network, make_vessel_network

BETTI = Settings(["betti"])


def perturb_graph(graph, seed=0, noise=1.0):
    generator = np.random.default_rng(seed)
    moved = graph.replace(nodes=graph.nodes + generator.normal(0, noise, graph.nodes.shape), shape=None)
    return moved.select_edges(generator.random(len(graph.edges)) > 0.03)


def georeference_graph(graph, spacing, origin=(0, 0), **fields):
    """Convert a graph in metres to the array indices of a georeferenced image with this `spacing`."""
    affine = [[0, spacing[1], 5e5 + origin[1]], [-spacing[0], 0, 4e6 - origin[0]], [0, 0, 1]]
    grid = dict(spacing=spacing, affine=affine, crs="EPSG:32633", unit="m") | fields
    return Graph((graph.nodes - origin) / spacing, graph.edges, graph.radius, **grid)


@pytest.fixture(scope="module")
def roads():
    truth = make_road_network(np.random.default_rng(0), (400, 500)).replace(shape=None)
    truth = truth.replace(radius=np.full(len(truth.edges), 3.0))
    prediction = perturb_graph(truth, noise=2)
    return truth, prediction.replace(radius=prediction.radius + 1)


@pytest.mark.parametrize("spacing", [(0.3, 0.24), (2, 2)])
@pytest.mark.slow
def test_a_map_is_scored_in_metres_at_any_resolution(roads, spacing):
    expected = pytest.approx(evaluate([roads]), abs=1e-6)
    truth, prediction = (georeference_graph(graph, spacing) for graph in roads)
    assert evaluate([(truth, prediction)]) == expected
    assert evaluate([(truth.replace(crs=None, affine=None).in_unit("ft"), prediction)]) == expected
    assert evaluate([(truth, georeference_graph(roads[1], (0.5, 0.7), origin=(40, -90)))]) == expected
    in_pixels = truth.with_spacing(None).replace(affine=None, crs=None)
    assert evaluate([(in_pixels, prediction)]) == expected


def test_a_microscope_spacing_in_metres_is_not_a_map(roads):
    settings = Settings(["centreline"])
    tiny = [graph.with_spacing((1e-6, 1e-6), "m") for graph in roads]
    assert evaluate([tiny], settings)["centreline_f1"] == evaluate([roads], settings)["centreline_f1"] < 1


def test_radius_errors_in_several_units_are_converted_or_omitted():
    def make_pair(**grid):
        return [Graph([[0, 0], [0, 50]], [[0, 1]], radius=[radius], **grid) for radius in (1, 2)]

    in_um, in_mm = (make_pair(spacing=(1, 1), unit=unit) for unit in ("um", "mm"))
    assert evaluate([in_um, in_mm])["radius_mae"] == pytest.approx((1 + 1000) / 2)
    assert evaluate([in_um, make_pair()])["radius_mae"] is None


@pytest.mark.parametrize("has_shape", [False, True])
@pytest.mark.parametrize(
    ("shape", "mistake", "cause"),
    [
        ((300, 300), lambda nodes: nodes[:, ::-1], "axes are swapped"),
        ((300, 400), lambda nodes: nodes[:, ::-1], "axes are swapped"),
        ((300, 400), lambda nodes: nodes * [-1, 1] + [299, 0], "mirrored along axis 0"),
        ((300, 400), lambda nodes: nodes * 0.4, "unit of the spacing"),
        ((300, 400), lambda nodes: nodes / [300, 400], "another unit"),
        ((300, 400), lambda nodes: nodes * 2, "2.0. x 2.* times as large"),
        ((300, 400), lambda nodes: nodes + 700, "shifted"),
        ((150, 160, 170), lambda nodes: nodes * [-1, -1, 1], "LPS and RAS"),
    ],
)
def test_a_coordinate_frame_mistake_is_named(shape, mistake, cause, has_shape):
    truth = make_vessel_network(np.random.default_rng(1), shape).with_spacing((0.4,) * len(shape), "um")
    truth = truth.replace(shape=shape if has_shape else None)
    prediction = perturb_graph(truth, noise=0.5)
    pair = truth, prediction.replace(nodes=mistake(prediction.nodes))
    with pytest.raises(InputError, match=cause):
        evaluate([pair], BETTI)
    assert evaluate([pair], Settings(["junction"], check_frame=False))["junction_f1"] < 0.3


@pytest.mark.parametrize(
    ("scale", "shift", "shape", "cause"),
    [
        (1e-3, 0, None, "another unit"),
        (1e3, 0, None, "another unit"),
        (-1, 0, None, "LPS for RAS"),
        (1, 5e5, None, "far from the truth"),
        (1, 200, (100, 100), "outside the truth's image"),
    ],
)
def test_a_small_graph_at_an_impossible_position_is_rejected(scale, shift, shape, cause):
    truth = Graph([[0, 50], [50, 50], [90, 20], [90, 80]], [[0, 1], [1, 2], [1, 3]], shape=shape)
    with pytest.raises(InputError, match=cause):
        evaluate([(truth, truth.replace(nodes=truth.nodes * scale + shift))], BETTI)


@pytest.mark.parametrize("has_shape", [False, True])
@pytest.mark.parametrize(("network", "shape"), [(make_road_network, (128, 128)), (make_vessel_network, (64, 64, 64))])
def test_an_inaccurate_prediction_is_scored(network, shape, has_shape):
    graphs = [network(np.random.default_rng(seed), shape) for seed in range(40)]
    small_segment = Graph([[1] * len(shape), [2] * len(shape)], [[0, 1]])
    for truth, unrelated in itertools.pairwise(graphs):
        truth = truth.replace(shape=shape if has_shape else None)
        predictions = [unrelated, small_segment, perturb_graph(truth, noise=15), truth.replace(nodes=truth.nodes + 9)]
        assert evaluate([(truth, prediction) for prediction in predictions], Settings(["junction"]))["junction_f1"] < 1
