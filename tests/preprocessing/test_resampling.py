import numpy as np
import pytest
from hypothesis import given, settings
from scipy import ndimage

from graphdet.datasets import GraphDataset
from graphdet.errors import InputError
from graphdet.graph import Graph, Grid, crop_array, rasterize
from graphdet.io import Image, write_graph, write_image
from graphdet.preprocessing import IntensityScale, ModelInput, Resampling
from helpers import dimensions, make_random_graph, seeds


@pytest.mark.parametrize("factors", [(0.4, 1), (1.7, 0.6)])
def test_regions_agree_with_the_whole_and_a_ramp_moves_with_the_graph(factors):
    image = Image(np.moveaxis(np.indices((50, 70), np.float32), 0, -1))
    resampling = Resampling.from_factors(image.shape, factors)
    model_input = ModelInput(image, IntensityScale(0, 1, np.inf), resampling)
    whole = model_input.read_patch((0, 0), model_input.shape)
    np.testing.assert_allclose(model_input.read_patch((3, 9), (14, 21)), whole[3:17, 9:30], atol=1e-5)
    np.testing.assert_allclose(
        resampling.resample_pixels(image.pixels.__getitem__, 2)[::3, ::3], whole[::3, ::3], atol=1e-5
    )
    read = whole[10, 20]
    assert resampling.inverse.resample_graph(Graph([[10, 20]], [])).nodes[0] == pytest.approx(read, abs=0.1)


@settings(max_examples=20)
@given(seeds, dimensions)
def test_a_graph_comes_back_as_it_was(seed, dims):
    shape = (31, 44, 12)[:dims]
    graph = make_random_graph(seed, shape, 6, 5)
    resampling = Resampling.from_factors(shape, np.random.default_rng(seed).uniform(0.2, 5, dims))
    back = resampling.inverse.resample_graph(resampling.resample_graph(graph))
    assert np.allclose(back.nodes, graph.nodes)
    assert np.allclose(back.radius, graph.radius)


@pytest.mark.parametrize(
    ("own", "model", "scale", "target"),
    [
        (None, None, None, (20, 80, 80)),
        ((1, 1, 1), (2, 2, 2), None, (20, 80, 80)),  # what formats write for no spacing
        ((8, 1, 1), None, None, (80, 40, 40)),
        ((8, 1, 1), None, 0.5, (40, 20, 20)),
        ((8, 1, 1), None, (1, 1, 2), (20, 80, 160)),
        ((1, 10, 10), None, None, (10, 400, 400)),
        ((8, 1.05, 2), (4, 1, 4), None, (40, 80, 40)),
    ],
)
def test_the_pixels_that_a_model_sees(own, model, scale, target):
    assert Resampling.for_model(Grid((20, 80, 80), own), model, scale).target == target


@pytest.mark.parametrize("scale", [0, -1, 20, (1, 1), float("nan")])
def test_a_bad_scale_is_refused(scale):
    with pytest.raises(InputError, match="one for each axis"):
        Resampling.for_model(Grid((20, 80, 80)), None, scale)


def test_training_sees_a_round_tube_in_a_stack_of_thick_slices(tmp_path):
    tube = Graph([[3.5, 31.5, -9], [3.5, 31.5, 80]], [[0, 1]], [16.0], shape=(8, 64, 64), spacing=(8, 1, 1))
    mask = rasterize(tube, tube.shape)[..., None] > 0.5
    write_image(Image(mask * np.uint8(200), tube.spacing), tmp_path / "train/images/a.nii.gz")
    write_image(Image(mask * np.uint8(255), tube.spacing), tmp_path / "train/masks/a.nii.gz")
    write_graph(tube, tmp_path / "train/graphs/a.json")
    pipeline = [dict(type="CropPatch"), dict(type="PackGraphInputs")]
    dataset = GraphDataset(tmp_path, "train", (32, 32, 32), pipeline=pipeline, masks=True)
    (item,) = (dataset[index] for index in range(len(dataset)))
    sample = item["data_samples"]
    assert dataset.summary.derive_settings()["spacing"] == pytest.approx([2, 2, 2]) == list(sample.spacing)
    assert sample.gt_graph.radius == pytest.approx([8])
    assert sample.gt_graph.nodes[:, :2] == pytest.approx(15.5)
    for volume in (sample.gt_mask, item["inputs"][0]):
        section = volume[..., 10] > (volume.min() + volume.max()) / 2
        assert [section[:, 15].sum(), section[15].sum()] == pytest.approx([16, 16], abs=2)


@settings(max_examples=20)
@given(seeds, dimensions)
def test_enlargement_matches_scipy(seed, dims):
    generator = np.random.default_rng(seed)
    pixels = generator.random((7, 10, 5)[:dims], np.float32)
    resampling = Resampling.from_factors(pixels.shape, generator.uniform(1, 3, dims))
    model_input = ModelInput(Image(pixels[..., None]), IntensityScale(0, 1), resampling)
    expected = ndimage.zoom(pixels, resampling.factors, order=1, mode="nearest", grid_mode=True)
    np.testing.assert_allclose(model_input.read_patch([0] * dims, model_input.shape)[..., 0], expected, atol=1e-5)


@settings(max_examples=30)
@given(seeds, dimensions)
def test_a_window_is_zero_beyond_the_image(seed, dims):
    generator = np.random.default_rng(seed)
    pixels = generator.random((*(7, 10, 5)[:dims], 2), np.float32)
    model_input = ModelInput(Image(pixels), IntensityScale(0, 1), Resampling(pixels.shape[:-1], pixels.shape[:-1]))
    start, size = generator.integers(-12, 14, dims), generator.integers(1, 15, dims).tolist()
    np.testing.assert_array_equal(model_input.read_patch(start, size), crop_array(pixels, start, size))
