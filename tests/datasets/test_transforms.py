import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from graphdet.datasets import transforms as T
from graphdet.graph import Graph, rasterize
from graphdet.io import Image
from graphdet.preprocessing import IntensityScale, ModelInput, Resampling
from helpers import compute_distances_to, dimensions, make_random_graph, sample_points_along, seeds


def make_ramp_sample(seed, dims):
    """An image whose channels are its own coordinates, so a pixel tells where it came from."""
    np.random.seed(seed)
    shape = (70, 90, 80)[:dims]
    pixels = np.moveaxis(np.indices(shape, np.float32), 0, -1)
    image = ModelInput(Image(pixels), IntensityScale(0, 1, np.inf), Resampling(shape, shape))
    graph = make_random_graph(seed, shape, nodes=40, edges=120)
    return dict(image=image, graph=graph, patch_size=(24, 24, 30)[:dims], start=(3, 40, 11)[:dims])


@pytest.mark.parametrize("cut", [T.CropPatch(), T.RandomCropPatch(), T.RandomAffineCrop()])
@given(seeds, dimensions)
@pytest.mark.slow
def test_image_and_graph_move_together(cut, seed, dims):
    sample = make_ramp_sample(seed, dims)
    image, original = sample["image"], sample["graph"]
    result = T.RandomOrientation()(cut(sample))
    points = sample_points_along(result["graph"]).reshape(-1, dims)
    points = points[((points >= 0) & (points <= np.subtract(sample["patch_size"], 1))).all(1)]
    read = np.stack([ndimage.map_coordinates(result["img"][..., axis], points.T, order=1) for axis in range(dims)], 1)
    assert result["img"].shape[:-1] == sample["patch_size"]
    positions = read
    if isinstance(cut, T.RandomAffineCrop):  # it interpolates, so the image's rim blends with the padding
        border_distances = np.minimum(abs(positions), abs(positions - np.subtract(image.shape, 1))).min(1)
        positions = positions[~(border_distances < 2)]
    assert compute_distances_to(original, positions).max(initial=0) < 1e-3


@pytest.mark.parametrize("cut", [T.CropPatch(), T.RandomCropPatch(), T.RandomAffineCrop()])
@pytest.mark.parametrize("key", ["mask", "field_of_view"])
@given(seeds, dimensions)
def test_a_label_map_moves_with_its_image(cut, key, seed, dims):
    sample = make_ramp_sample(seed, dims)
    result = T.RandomOrientation()(cut(sample | {key: sample["image"].image.pixels[..., 1]}))
    inner = (slice(1, -1),) * dims
    np.testing.assert_allclose(result[key][inner], result["img"][..., 1][inner], atol=0.01)


def test_zoom_scales_radii():
    sample = make_ramp_sample(0, 2)
    sample["graph"] = sample["graph"].replace(radius=np.full(120, 2.0))
    assert T.RandomAffineCrop((1.5, 1.5), on_graph=1)(sample)["graph"].radius == pytest.approx(3)


@pytest.mark.parametrize("cut", [T.RandomCropPatch(), T.RandomAffineCrop()])
def test_an_image_smaller_than_the_patch(cut):
    graph = Graph([[1, 1], [8, 5]], [[0, 1]])
    result = cut(dict(image=ModelInput.from_image(Image(np.ones((10, 7, 1)))), graph=graph, patch_size=(32, 32)))
    assert result["img"].shape == (32, 32, 1)
    assert len(result["graph"].edges) == 1


@pytest.mark.parametrize(("mirror", "spacing", "count"), [(True, None, 48), (False, None, 24), (True, (5, 1, 1), 16)])
def test_orientations(mirror, spacing, count):
    np.random.seed(0)
    cube = np.arange(8.0).reshape(2, 2, 2, 1)
    sample = dict(image=Image(cube, spacing), img=cube, graph=Graph.empty(3))
    assert len({T.RandomOrientation(mirror)(dict(sample))["img"].tobytes() for _ in range(600)}) == count


@pytest.mark.parametrize(
    "step", [T.RandomIntensity(gamma=2, noise=0.1), T.RandomBlur(), T.RandomColour(), T.Solarize()]
)
def test_appearance_changes_keep_shape_and_type(step):
    pixels = np.random.default_rng(0).standard_normal((9, 7, 3), np.float32)
    changed = step(dict(img=pixels.copy()))["img"]
    assert (changed.shape, changed.dtype) == (pixels.shape, np.float32)
    assert not np.allclose(changed, pixels)
    assert np.isfinite(step(dict(img=np.zeros_like(pixels)))["img"]).all()


@given(seeds, st.booleans(), st.sampled_from([1, 5]))
def test_projected_edges_stay_on_the_projected_structure(seed, right_angles, thickness):
    np.random.seed(seed)
    graph = make_random_graph(seed, (96, 64), nodes=6, edges=5).replace(radius=np.full(5, 6.0))
    project = T.Project2DTo3D((40, 32, 36), thickness, right_angles)
    result = project(dict(img=rasterize(graph, (96, 64))[..., None], graph=graph))
    volume, points = result["img"][..., 0], sample_points_along(result["graph"]).reshape(-1, 3)
    assert (result["graph"].nodes >= -0.5).all()
    assert (result["graph"].nodes <= np.subtract(volume.shape, 0.5)).all()
    assert ndimage.map_coordinates(volume, points.T, order=1, mode="nearest").min(initial=1) > 0.2 * min(thickness, 1.5)
    assert (volume > 0).mean() < 0.04 * thickness


@given(seeds)
def test_each_of_several_noisy_slabs_lies_under_its_edges(seed):
    np.random.seed(seed)
    graph = Graph([[8, 32], [56, 32]], [[0, 1]], [5.0])
    sample = dict(img=rasterize(graph, (64, 64))[..., None], graph=graph, mask=np.ones((64, 64)))
    result = T.Project2DTo3D((32, 32, 32), thickness=5, slabs=3, noise=0.05)(sample)
    volume, points = result["img"][..., 0], sample_points_along(result["graph"]).reshape(-1, 3)
    assert len(result["graph"].edges) == 3
    assert result["mask"] is None  # so that one is drawn from the graph
    assert (volume.mean(), volume.std()) == pytest.approx((0, 1), abs=1e-4)
    assert ndimage.map_coordinates(volume, points.T, order=1, mode="nearest").min() > 1.5


@given(seeds)
def test_projection_puts_a_spot_at_its_node(seed):
    np.random.seed(seed)
    graph = Graph([[40.3, 21.7], [32, 32]], [[0, 1]])
    spot = np.exp(-((np.moveaxis(np.indices((64, 64)), 0, -1) - graph.nodes[0]) ** 2).sum(-1, keepdims=True) / 18)
    result = T.Project2DTo3D((32, 32, 32), thickness=3)(dict(img=spot.astype(np.float32), graph=graph))
    assert ndimage.center_of_mass(result["img"][..., 0]) == pytest.approx(result["graph"].nodes[0], abs=0.1)


@given(seeds, st.sampled_from([0.5, 1, 1.5]))
def test_a_zoomed_slab_is_larger_in_every_way(seed, zoom):
    np.random.seed(seed)
    graph = Graph([[24, 22], [24, 34]], [[0, 1]], [3.0])
    pixels = rasterize(graph, (48, 56))[..., None].astype(np.float32)
    result = T.Project2DTo3D((40, 40, 40), thickness=6, zoom=(zoom, zoom))(dict(img=pixels, graph=graph))
    volume, (start, end) = result["img"][..., 0], result["graph"].nodes
    assert (np.linalg.norm(end - start), *result["graph"].radius) == pytest.approx((12 * zoom, 3 * zoom))
    assert volume.sum() == pytest.approx(pixels.sum() * 6 * zoom**3, rel=0.05)
    assert ndimage.center_of_mass(volume) == pytest.approx((start + end) / 2, abs=0.2)


@pytest.mark.slow
def test_projection_turns_uniformly():
    np.random.seed(0)
    sample = dict(img=np.zeros((8, 8, 1), np.float32), graph=Graph([[3.5, 3.5], [4.5, 3.5]], [[0, 1]]))
    steps = np.array([np.diff(T.Project2DTo3D((8, 8, 8))(sample)["graph"].nodes, axis=0)[0] for _ in range(1000)])
    # Each coordinate of a uniform direction is itself uniform.
    assert abs(np.sort(steps, 0) - np.linspace(-1, 1, 1000)[:, None]).max() < 0.12


@pytest.mark.parametrize(("noise", "expected"), [(0, [1, 0]), (0.3, [1, np.nan])])
def test_padding_is_not_scored_as_outside_once_it_is_noisy(noise, expected):
    results = dict(img=np.zeros((1, 2, 1), np.float32), field_of_view=np.array([[1, 0]], np.float16))
    np.testing.assert_array_equal(T.RandomIntensity(noise=noise)(results)["field_of_view"], [expected])
