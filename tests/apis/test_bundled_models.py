"""The bundled models with no options, on images whose vessels are known."""

import functools
import io

import numpy as np
import PIL.Image
import pytest
from scipy import ndimage

import graphdet
from graphdet.apis import GraphInferencer
from graphdet.errors import InputError
from graphdet.graph import Graph, rasterize
from graphdet.graph.topology import compute_betti_numbers
from graphdet.io import Image, read_graph, read_image, write_image
from graphdet.metrics import Settings, evaluate
from graphdet.synthetic import generate_scene
from graphdet.utils.model_index import list_bundled_models

SHAPES = {"vessels-2d": (150, 230), "vessels-3d": (50, 64, 90)}
load_model = functools.cache(GraphInferencer)


def compute_scores(truth, graph):
    return evaluate([(truth, graph)], Settings(["centreline", "junction", "betti"]))


def compute_mean_radius(graph):
    return np.average(graph.radius, weights=graph.lengths)


def add_blur_and_noise(cover):
    """Blurred and noisy, at a contrast of twelve times the noise."""
    return 150 * ndimage.gaussian_filter(cover, 1) + np.random.default_rng(1).normal(50, 12.5, cover.shape)


def render_tubes(tubes, shape):
    return add_blur_and_noise(rasterize(tubes, shape))


def assert_one_vessel(graph, length, radius):
    assert len(graph.branches) == 1
    assert compute_betti_numbers(graph) == (1, 0)
    assert graph.lengths.sum() == pytest.approx(length, rel=0.1)
    assert compute_mean_radius(graph) == pytest.approx(radius, rel=0.2)


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("is_dark", [False, True])
def test_bright_and_dark_vessels_of_an_unseen_scene_type_are_traced(name, is_dark):
    image, truth = generate_scene(name, 0, SHAPES[name])
    graph = load_model(name)(Image(255 - image.pixels) if is_dark else image)
    assert compute_scores(truth, graph)["centreline_f1"] > 0.88
    assert compute_mean_radius(graph) == pytest.approx(compute_mean_radius(truth), rel=0.25)


@pytest.mark.parametrize("name", SHAPES)
def test_noise_alone_has_no_vessels(name):
    assert not len(load_model(name)(np.random.default_rng(0).normal(100, 5, SHAPES[name])).edges)


@pytest.mark.parametrize(("level", "noise", "quality"), [(25, 2, 75), (140, 3, 50)])
def test_a_blank_jpeg_has_no_vessels(level, noise, quality):
    file = io.BytesIO()
    pixels = np.random.default_rng(2).normal(level, noise, (240, 280)).astype(np.uint8)
    PIL.Image.fromarray(pixels).save(file, "JPEG", quality=quality)
    assert not len(load_model("vessels-2d")(np.asarray(PIL.Image.open(file))).edges)


@pytest.mark.parametrize(
    "ends", [[(18, 16, 12), (68, 48, 84)], [(12, 32, 44), (80, 32, 44)]], ids=["tilted", "upright"]
)
@pytest.mark.parametrize(("step", "axis"), [(3, 0), (5, 0), (5, 2)])
def test_a_radius_depends_neither_on_direction_nor_on_thick_slices(ends, step, axis):
    tube = Graph(ends, [[0, 1]], [4.0])
    stack = np.moveaxis(render_tubes(tube, (90, 64, 96))[::step], 0, axis)
    assert_one_vessel(load_model("vessels-3d")(stack, np.insert([1, 1], axis, step)), tube.lengths[0], 4)


@pytest.mark.parametrize(
    ("shape", "ends", "radius"),
    [((380, 500), [(60, 55), (330, 440)], 25.0), ((84, 90, 124), [(20, 22, 20), (64, 70, 104)], 10.0)],
)
def test_a_thick_vessel_is_one_branch(shape, ends, radius):
    tube = Graph(ends, [[0, 1]], [radius])
    assert_one_vessel(graphdet.predict(render_tubes(tube, shape)), tube.lengths[0], radius)


@pytest.mark.parametrize("radius", [35, 50])
@pytest.mark.parametrize("is_dark", [False, True])
def test_a_very_thick_vessel_may_cross_the_whole_image(radius, is_dark):
    pixels = render_tubes(Graph([(170, -80), (195, 560)], [[0, 1]], [radius]), (380, 480))
    assert_one_vessel(load_model("vessels-2d")(255 - pixels if is_dark else pixels), 480, radius)


def test_every_calibre_in_one_image():
    radii = [50, 20, 6, 2, 0.8]
    ends = [(row + drop, column) for row in (170, 400, 530, 620, 690) for drop, column in ((0, -80), (20, 600))]
    graph = load_model("vessels-2d")(render_tubes(Graph(ends, np.arange(10).reshape(5, 2), radii), (760, 520)))
    assert sorted(graph.branches.values["radius"], reverse=True) == pytest.approx(radii, rel=0.12, abs=1)
    assert graph.branches.lengths == pytest.approx(520, rel=0.05)


@pytest.mark.parametrize(("wall", "widest_reading"), [("stepped", 2.7), ("smooth", 3.0)])
def test_the_radius_follows_a_stenosis(wall, widest_reading):
    def radius(column):
        return 6 - 4 * np.exp(-(((column - 60) / 8) ** 2))

    rows, columns = np.indices((120, 130))
    along = np.arange(-20.0, 150)
    tube = Graph(np.column_stack([np.full(170, 60.3), along]), np.add.outer(np.arange(169), [0, 1]), radius(along[1:]))
    cover = rasterize(tube, rows.shape) if wall == "smooth" else 1.0 * (abs(rows - 60.3) <= radius(columns))
    graph = load_model("vessels-2d")(add_blur_and_noise(cover))
    assert_one_vessel(graph, 130, 5.6)
    assert 1.5 < graph.radius.min() < widest_reading  # the blur widens its 2 pixels
    assert graph.radius.max() == pytest.approx(6, rel=0.15)


@pytest.mark.slow
def test_the_rim_of_a_glowing_specimen_is_no_vessel_but_one_that_leaves_it_is():
    scene = np.pad(generate_scene("vessels-3d", 4, (128,) * 3)[0].pixels[40:, 40:, 40:, 0], (0, 88), "symmetric")
    is_specimen = np.linalg.norm(np.indices(scene.shape) - 87.5, axis=0) < 74
    stray = rasterize(Graph([[140, 135, 88], [170, 160, 88]], [[0, 1]], [3]), scene.shape)
    dark = np.random.default_rng(0).normal(10, 6, scene.shape) + 120 * ndimage.gaussian_filter(stray, 1)
    graph = load_model("vessels-3d")(np.where(is_specimen, scene, dark.clip(0)).astype(np.uint8))
    padded = load_model("vessels-3d")(scene * is_specimen)
    is_stray = np.linalg.norm(graph.nodes[graph.edges].mean(1) - 87.5, axis=1) > 76
    assert graph.lengths[~is_stray].sum() == pytest.approx(padded.lengths.sum(), rel=0.15)
    assert graph.lengths[is_stray].sum() == pytest.approx(36, rel=0.3)
    assert np.average(graph.radius[is_stray], weights=graph.lengths[is_stray]) == pytest.approx(3, rel=0.25)


@pytest.mark.parametrize("interpolation", [PIL.Image.Resampling.NEAREST, PIL.Image.Resampling.BICUBIC])
@pytest.mark.slow
def test_an_image_enlarged_fivefold_gives_the_same_graph(interpolation):
    pixels = PIL.Image.fromarray(generate_scene("vessels-2d", 0, (300, 340))[0].pixels[..., 0])
    plain = load_model("vessels-2d")(np.asarray(pixels))
    enlarged = load_model("vessels-2d")(np.asarray(pixels.resize((1700, 1500), interpolation)))
    back = Graph((enlarged.nodes + 0.5) / 5 - 0.5, enlarged.edges, enlarged.radius / 5, shape=plain.shape)

    scores = compute_scores(plain, back)
    assert scores["centreline_f1"] > 0.98
    assert scores["junction_f1"] > 0.9
    assert compute_mean_radius(back) == pytest.approx(compute_mean_radius(plain), rel=0.1)


@pytest.mark.slow
def test_windows_give_the_graph_and_the_mask_of_one_pass(monkeypatch, tmp_path):
    image, _ = generate_scene("vessels-2d", 0, (300, 900))
    single_pass = load_model("vessels-2d")(image, save_mask=tmp_path / "whole.png")
    monkeypatch.setattr("graphdet.models.detectors.dense._WINDOW_PIXELS", {2: 300 * 350})

    scores = compute_scores(single_pass, load_model("vessels-2d")(image, save_mask=tmp_path / "windows.png"))
    assert scores["centreline_f1"] > 0.995
    assert scores["junction_f1"] > 0.98
    assert scores["betti0_error"] + scores["betti1_error"] <= 2
    first, second = (read_image(tmp_path / name).array() > 0 for name in ("whole.png", "windows.png"))
    assert (first != second).sum() < 0.02 * first.sum()


def test_the_saved_mask_lies_on_the_grid_of_a_padded_stack_of_thick_slices(cli, tmp_path):
    tube = Graph([(18, 16, 12), (68, 48, 84)], [[0, 1]], [6.0])
    padding = ((0, 0), (9, 0), (0, 14))
    stack = np.pad(render_tubes(tube, (90, 64, 96))[::3] + 100, padding).astype(np.uint16)
    write_image(Image(stack[..., None], (3, 1, 1)), tmp_path / "a.nii.gz")
    cli("predict", tmp_path / "a.nii.gz", "--model", "vessels-3d", "--out", tmp_path / "out", "--save-mask")
    saved = read_image(tmp_path / "out/a.mask.nii.gz")
    mask, true_mask = saved.array()[..., 0] > 0, np.pad(rasterize(tube, (90, 64, 96))[::3] > 0.5, padding)
    assert saved.spacing == (3, 1, 1)
    assert 2 * (mask & true_mask).sum() / (mask.sum() + true_mask.sum()) > 0.85
    assert mask[tuple(read_graph(tmp_path / "out/a.json").nodes.round().astype(int).T)].all()


def test_each_model_is_at_most_12_megabytes():
    sizes = [path.stat().st_size for path in list_bundled_models().values()]
    assert len(sizes) >= 2
    assert max(sizes) <= 12e6


def test_a_mistyped_name_gets_a_hint():
    with pytest.raises(InputError, match="Did you mean 'vessels-2d'"):
        GraphInferencer("vessel-2d")


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("shape", [(1, 1), (2, 300), (1, 120_000), (1, 40, 40)])
@pytest.mark.slow
def test_an_image_without_room_for_a_vessel_has_an_empty_graph(shape):
    ramp = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    assert not len(load_model(f"vessels-{len(shape)}d")(ramp).edges)
