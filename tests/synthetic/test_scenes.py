import numpy as np
import pytest
from scipy import ndimage

from graphdet.errors import InputError
from graphdet.graph import rasterize
from graphdet.synthetic import SCENE_KINDS, generate_scene, make_scene, write_dataset
from graphdet.synthetic.varied import render_varied_vessels
from helpers import sample_points_along

SHAPES = {
    "roads": (150, 200),
    "vessels-2d": (90, 130),
    "vessels-3d": (40, 50, 60),
    "varied-2d": (90, 130),
    "xray-2d": (90, 130),
    "varied-3d": (30, 40, 50),
    "oct-3d": (30, 40, 50),
    "tomography-3d": (30, 40, 50),
}
EXACT_GRAPH_KINDS = ["roads", "vessels-2d", "vessels-3d"]


@pytest.mark.parametrize("kind", SCENE_KINDS)
def test_the_seed_determines_the_scene(kind):
    scene, same_seed, other_seed = (make_scene(kind, seed, SHAPES[kind]) for seed in (1, 1, 2))
    assert scene.image.shape == SHAPES[kind]
    assert np.array_equal(scene.image.pixels, same_seed.image.pixels)
    assert np.array_equal(scene.graph.nodes, same_seed.graph.nodes)
    assert not np.array_equal(scene.mask, other_seed.mask)


@pytest.mark.parametrize("kind", EXACT_GRAPH_KINDS)
def test_pixels_on_the_graph_are_brighter_than_the_background(kind):
    image, graph = generate_scene(kind, 0, SHAPES[kind])
    brightness = image.pixels[..., -1].astype(float)
    on_graph = ndimage.map_coordinates(
        brightness, sample_points_along(graph).reshape(-1, graph.spatial_dims).T, order=1
    )
    assert np.median(on_graph) > np.percentile(brightness[rasterize(graph, image.shape) == 0], 90)


@pytest.mark.parametrize("kind", SCENE_KINDS)
def test_scenes_of_the_minimum_size(kind):
    shape = (16,) * len(SHAPES[kind])
    assert {generate_scene(kind, seed, shape)[0].shape for seed in range(20)} == {shape}


@pytest.mark.parametrize("shape", [(15, 40), (40, 40, 40), (20_000, 20_000)])
def test_an_invalid_shape_is_rejected_with_its_value(shape):
    with pytest.raises(InputError, match=f"got {' x '.join(map(str, shape))}"):
        make_scene("roads", 0, shape)


def test_write_dataset_rejects_a_non_empty_directory(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(InputError, match="not an empty directory"):
        write_dataset("roads", tmp_path, {"train": 1})
    assert (tmp_path / "notes.txt").exists()


@pytest.mark.parametrize("shape", [(90, 130), (24, 32, 40)])
@pytest.mark.slow
def test_varied_scenes_have_both_polarities_and_thick_beside_thin_vessels(shape):
    contrasts, max_radii = [], []
    for seed in range(50):
        image, mask, _ = render_varied_vessels(np.random.default_rng(seed), shape)
        if 0 < mask.mean() < 0.8:
            pixels = image.pixels[..., 0].astype(float)
            surround = ndimage.binary_dilation(mask, iterations=3) & ~mask
            contrasts.append((pixels[mask].mean() - pixels[surround].mean()) / pixels.std())
            thin_vessels = mask & ~ndimage.binary_dilation(ndimage.binary_opening(mask, iterations=2), iterations=3)
            max_radii.append(ndimage.distance_transform_cdt(mask).max() if thin_vessels.sum() > 50 else 0)
    assert min(contrasts) < -0.5
    assert max(contrasts) > 0.5
    assert np.median(np.abs(contrasts)) > 0.5
    assert max(max_radii) >= 6


@pytest.mark.parametrize("kind", ["oct-3d", "tomography-3d"])
def test_labelled_vessels_contrast_with_the_tissue(kind):
    contrasts = []
    for seed in range(10):
        scene = make_scene(kind, seed, (48, 48, 48))
        smoothed = ndimage.gaussian_filter(scene.image.pixels[..., 0].astype(float), 1)
        if scene.mask.any():
            vessels, tissue = smoothed[scene.mask], smoothed[~scene.mask]
            contrasts.append(abs(vessels.mean() - tissue.mean()) / tissue.std())
    assert len(contrasts) > 7
    assert min(contrasts) > 1
