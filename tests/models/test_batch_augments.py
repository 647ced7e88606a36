import copy
import io

import numpy as np
import PIL.Image
import pytest
import torch
from hypothesis import given, settings

from graphdet.graph import Graph, clip
from graphdet.models import batch_augments
from graphdet.models.batch_augments import IntensityAugment, RandomJpeg, RandomMark, RandomPadding, RandomSaturation
from graphdet.models.batch_augments.boundaries import compute_distance_map
from graphdet.models.batch_augments.occlusion import remove_labels_outside
from graphdet.registry import MODELS
from helpers import dimensions, list_segments, make_graph_batch, make_random_graph, seeds

SIZES = {2: (36, 50), 3: (12, 18, 22)}
NAMES = [name for name in batch_augments.__all__ if name.startswith("Random")]


def make_batch(dims, seed=0):
    graphs = [make_random_graph(seed + index, SIZES[dims], 6, 4) for index in range(5)] + [Graph.empty(dims)]
    batch = make_graph_batch(graphs, SIZES[dims], masks=True)
    inputs = batch["inputs"].repeat_interleave(3, 1)
    return 3 * inputs + 0.1 * torch.randn_like(inputs), batch["targets"]


@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize("name", NAMES)
def test_an_augmentation_changes_a_copy_and_stays_finite(name, dims):
    inputs, targets = make_batch(dims)
    originals = copy.deepcopy([inputs, *targets])
    augment = MODELS.build(dict(type=name, prob=1))
    images, new_targets = augment(inputs, targets)
    assert images.shape == inputs.shape
    assert images.isfinite().all()
    assert not torch.allclose(images, inputs)
    torch.testing.assert_close([inputs, *targets], originals, atol=0, rtol=0)
    if isinstance(augment, IntensityAugment):
        torch.testing.assert_close(new_targets, targets, atol=0, rtol=0)
    assert augment(torch.zeros_like(inputs), targets)[0].isfinite().all()


def test_prob_is_the_fraction_of_samples_that_change():
    inputs, targets = make_batch(2)
    augment = MODELS.build(dict(type="RandomNoise", prob=0.3))
    is_changed = torch.cat([(augment(inputs, targets)[0] != inputs).flatten(1).any(1) for _ in range(100)])
    assert is_changed.float().mean() == pytest.approx(0.3, abs=0.06)


@settings(max_examples=20)
@given(seeds, dimensions)
def test_edges_are_cut_as_clipping_cuts_them(seed, dims):
    size = SIZES[dims]
    graph = make_random_graph(seed, size, 12, 0).replace(
        edges=np.arange(12).reshape(6, 2), radius=np.ones(6), edge_score=None
    )
    batch = make_graph_batch([graph], size, masks=True)

    def compute_distance(points):
        return points[..., 1] - 8.25

    is_outside = compute_distance_map(compute_distance, batch["inputs"])[:, 0] < 0
    targets = remove_labels_outside(compute_distance, is_outside, batch["targets"])
    expected = clip(graph, [-1, 8.25, -1][:dims], size)
    np.testing.assert_allclose(list_segments(targets.graph(0, size)), list_segments(expected), atol=1e-3)
    assert not targets.masks[:, :, :9].any()
    assert torch.equal(targets.masks[:, :, 9:], batch["targets"].masks[:, :, 9:])


@pytest.mark.parametrize("dims", [2, 3])
def test_padding_lies_outside_the_field_of_view_and_a_mark_inside(dims):
    inputs, targets = make_batch(dims)
    images, padded = RandomPadding(prob=1)(inputs, targets)
    is_padding = padded.field_of_view != 1
    assert is_padding.any()
    assert (images != inputs).all(1)[is_padding].all()
    assert torch.equal(padded.masks, targets.masks * ~is_padding)

    images, marked = RandomMark(prob=1)(inputs, targets)
    assert (marked.field_of_view == 1).all()
    assert torch.equal(marked.masks, targets.masks * (images == inputs).all(1))


def test_saturation_flattens_bright_vessels_and_spares_dark_ones(monkeypatch):
    monkeypatch.setattr("graphdet.models.batch_augments.exposure._CLIP_LEVELS", (0.4, 0.4))
    inputs, targets = make_batch(2)
    bright, _ = RandomSaturation(prob=1)(inputs, targets)
    assert bright[0, 0][targets.masks[0] > 0].std() < 0.1 * inputs[0, 0][targets.masks[0] > 0].std()
    torch.testing.assert_close(RandomSaturation(prob=1)(-inputs, targets)[0], -inputs)


def test_jpeg_matches_libjpeg_with_the_same_table(monkeypatch):
    steps = np.rint(5 * (1 + 0.6 * np.add.outer(np.arange(8), np.arange(8)))).astype(int)
    pixels = np.random.default_rng(0).integers(90, 166, (32, 48), np.uint8)
    file = io.BytesIO()
    PIL.Image.fromarray(pixels).save(file, "JPEG", qtables=[steps.ravel().tolist()])
    monkeypatch.setattr("graphdet.models.batch_augments.noise._JPEG_STEPS", (5, 5))
    monkeypatch.setattr("graphdet.models.batch_augments.noise.compute_fine_contrast", lambda images: 1)
    actual = RandomJpeg().augment_images(torch.tensor(pixels - 128.0).float()[None, None], None)[0, 0].numpy() + 128
    expected = np.asarray(PIL.Image.open(file))
    assert abs(actual - expected).mean() < 0.2 * abs(actual - pixels).mean()


@pytest.mark.parametrize("dims", [2, 3])
def test_a_canopy_hides_roads_and_never_copies_one(dims):
    inputs, targets = make_batch(dims)
    roads = targets.masks[:, None].expand_as(inputs).clone()
    covered, _ = MODELS.build(dict(type="RandomCanopy", prob=1))(roads, targets)
    assert (covered <= roads + 1e-6).all()
    assert covered.sum() < 0.99 * roads.sum()
