"""The bundled models with no options, on real images with the artifacts that users' files have."""

import functools
import json
from unittest.mock import Mock

import numpy as np
import PIL.Image
import pytest
from scipy import ndimage

import graphdet
from graphdet.apis import GraphInferencer
from graphdet.graph import Graph, rasterize
from graphdet.graph.crop import flip_graph
from graphdet.io import Image, read_image
from graphdet.metrics import Settings, evaluate
from graphdet.synthetic import generate_scene
from helpers import list_segments

load_inferencer = functools.cache(GraphInferencer)


@pytest.fixture(params=["generated", "vessmap"])
def image(request):
    """A grey 8-bit image of bright vessels."""
    if request.param == "generated":
        return generate_scene("vessels-2d", 3)[0].pixels[..., 0]
    path = request.getfixturevalue("real_data") / "bench/vessmap/val/images/17584.png"
    return np.array(PIL.Image.open(path).convert("L"))


def predict(pixels):
    return load_inferencer("vessels-2d")(pixels)


def to_uint8(values):
    return values.clip(0, 255).astype(np.uint8)


def saturate(image, percentile):
    return to_uint8(image * 255.0 / np.percentile(image, percentile))


def dim_right_half(image):
    return to_uint8(image * np.where(np.arange(image.shape[1]) > image.shape[1] // 2, 0.3, 1))


def add_bright_mark(image):
    marked = image.astype(np.uint16) * 8
    marked[-31:-5, -31:-5] = 65535
    return marked


def add_nuclei_in_blue(image):
    generator = np.random.default_rng(3)
    centres = np.zeros(image.shape)
    centres[*generator.integers(image.shape, size=(120, 2)).T] = generator.uniform(120, 230, 120)
    nuclei = ndimage.grey_dilation(centres, footprint=np.hypot(*np.ogrid[-6:7, -4.5:5]) < 5.5)
    nuclei = ndimage.gaussian_filter(nuclei, 1) + generator.normal(10, 3, image.shape)
    return np.dstack([image, 0 * image, to_uint8(nuclei)])


def add_hot_pixels(image):
    pixels = image.astype(np.uint16) * 4 + 100
    pixels[*np.random.default_rng(0).integers(image.shape, size=(10, 2)).T] = 65535
    return pixels


ARTIFACTS = {
    "10 % saturated": functools.partial(saturate, percentile=90),
    "20 % saturated": functools.partial(saturate, percentile=80),
    "shadow": dim_right_half,
    "bright mark": add_bright_mark,
    "second stain": add_nuclei_in_blue,
    "hot pixels": add_hot_pixels,
}
BORDERS = {
    "zeros": lambda image: np.pad(image, 32),
    "zeros below an offset": lambda image: np.pad(image.astype(np.uint16) + 1000, 32),
    "white frame": lambda image: np.pad(image, 4, constant_values=255),
    "NaN": lambda image: np.pad(image.astype(np.float32), 32, constant_values=np.nan),
    "no-data": lambda image: Image(
        np.pad(image.astype(np.float32), 32, constant_values=-9999)[..., None], nodata=-9999
    ),
}


@pytest.mark.parametrize("artifact", ARTIFACTS)
@pytest.mark.slow
def test_an_artifact_does_not_change_the_length(image, artifact):
    assert predict(ARTIFACTS[artifact](image)).lengths.sum() == pytest.approx(predict(image).lengths.sum(), rel=0.15)


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.slow
def test_a_border_changes_neither_the_graph_nor_its_density(image, border):
    expected, actual = predict(image), predict(BORDERS[border](image))
    width = (actual.shape[0] - expected.shape[0]) // 2
    moved = Graph(actual.nodes - width, actual.edges, shape=expected.shape)
    assert evaluate([(expected, moved)], Settings(["centreline"]))["centreline_f1"] > 0.95
    expected_summary, actual_summary = (graphdet.measure(graph, per="image").iloc[0] for graph in (expected, actual))
    assert expected_summary["measured_area"] == pytest.approx(image.size, rel=0.02)
    assert actual_summary["density"] == pytest.approx(expected_summary["density"], rel=0.1)


@pytest.mark.parametrize("padding_value", [np.nan, 0])
def test_padding_does_not_change_a_volumes_density(cli, tmp_path, padding_value):
    volume = generate_scene("vessels-3d", 0, (50, 64, 90))[0].pixels[..., 0].astype(np.float32)
    densities = []
    for name, pixels in {
        "tight": volume,
        "padded": np.pad(volume, ((0, 20), (16, 16), (0, 30)), constant_values=padding_value),
    }.items():
        np.save(tmp_path / f"{name}.npy", pixels)
        cli("predict", tmp_path / f"{name}.npy", "--model", "vessels-3d", "--out", tmp_path / "out", "--no-overlay")
        densities.append(json.loads(cli("measure", tmp_path / f"out/{name}.json", "--json"))["density"])
    assert graphdet.read_graph(tmp_path / "out/tight.json").field_of_view is None
    assert densities[1] == pytest.approx(densities[0], rel=0.1)


def test_the_field_of_view_of_a_fundus_photograph_is_its_disc(real_data):
    photograph = read_image(min((real_data / "wild/chase/val/images").iterdir()))
    is_lit = photograph.pixels[..., 0] > 20
    assert is_lit.mean() < 0.75
    assert predict(photograph).field_of_view.mean() == pytest.approx(is_lit.mean(), rel=0.04)


def test_a_channel_of_an_array_can_be_chosen(image):
    stains = np.dstack([image[::-1], image, image.T, image.T, image.T])
    for array in (stains, stains[..., :3]):
        np.testing.assert_array_equal(graphdet.predict(array, channel=1).nodes, predict(image).nodes)


@pytest.mark.parametrize(("name", "shape"), [("vessels-2d", (151, 230)), ("vessels-3d", (41, 50, 60))])
def test_a_mirror_image_has_the_mirrored_graph(name, shape):
    pixels = generate_scene(name, 1, shape)[0].pixels[..., 0]
    expected = load_inferencer(name)(pixels)
    for axis in range(len(shape)):
        actual = flip_graph(load_inferencer(name)(np.flip(pixels, axis)), [axis], shape)
        np.testing.assert_allclose(actual.nodes, expected.nodes, atol=1e-6)
        np.testing.assert_array_equal(actual.edges, expected.edges)


@pytest.mark.parametrize("contrast", [4, 150])
@pytest.mark.slow
def test_skipping_constant_windows_changes_no_graph_of_a_dim_or_sparse_stack(monkeypatch, contrast):
    vessel = rasterize(Graph([[16, 14, 6], [22, 30, 70]], [[0, 1]], [2.5]), (40, 48, 80))
    stack = contrast * ndimage.gaussian_filter(vessel, 1) + np.random.default_rng(0).normal(20, 1, vessel.shape)
    stack = np.pad(stack.astype(np.uint8), ((0, 0), (0, 0), (0, 160)))
    inferencer = GraphInferencer("vessels-3d")
    monkeypatch.setattr(inferencer.detector, "window_size", lambda shape: (40, 48, 96))
    forward = Mock(wraps=inferencer.detector.forward_windows)
    monkeypatch.setattr(inferencer.detector, "forward_windows", forward)
    with_skipping, call_count = inferencer(stack, scale=1), forward.call_count
    monkeypatch.setattr("graphdet.inference.prediction._is_constant", lambda window: False)
    assert list_segments(inferencer(stack, scale=1)) == list_segments(with_skipping)
    assert forward.call_count > 2 * call_count
    assert with_skipping.lengths.sum() == pytest.approx(66, rel=0.15)
