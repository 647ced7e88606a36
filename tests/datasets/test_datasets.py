import numpy as np
import pytest
import torch

from graphdet.datasets import (
    GraphDataset,
    PatchSampler,
    SourceDataset,
    TwoDomainDataset,
    TwoDomainSampler,
    TwoViewDataset,
    collate_graphs,
)
from graphdet.graph import Graph
from graphdet.io import Image, write_graph, write_image
from helpers import compute_distances_to

GRID = [dict(type="CropPatch"), dict(type="PackGraphInputs")]
RANDOM = [dict(type="RandomCropPatch"), dict(type="RandomIntensity", noise=0.1), dict(type="PackGraphInputs")]


def test_the_grid_of_a_split(datasets):
    dataset = GraphDataset(datasets["vessels-2d"], "test", (32, 48), 3, GRID)
    batch = collate_graphs([dataset[index] for index in range(len(dataset))])
    assert [sample.start for sample in batch["data_samples"]] == [(0, 0), (0, 48), (32, 0), (32, 48)]
    assert batch["inputs"].shape == (4, 3, 32, 48)
    targets, graph = batch["targets"], batch["data_samples"][1].gt_graph
    np.testing.assert_allclose(targets.nodes[1, targets.node_mask[1]], (graph.nodes + 0.5) / (32, 48), atol=1e-6)
    assert targets.adjacency()[1].sum() == 2 * len(graph.edges)


def test_a_seed_fixes_the_patch(datasets):
    dataset = GraphDataset(datasets["vessels-2d"], "train", (32, 32), pipeline=RANDOM)
    first, other, again = (dataset[0, seed]["inputs"] for seed in (1, 2, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_names_as_users_have_them_and_radii_in_pixels(tmp_path):
    write_image(Image(np.eye(8, dtype=np.uint8)[..., None]), tmp_path / "train/images/sca\u0301n 1.v2.PNG")
    (tmp_path / "train/images/._junk.png").write_text("from macOS")
    graph = Graph([[0, 0], [7, 7]], [[0, 1]], radius=[1], spacing=(0.5, 0.5))
    write_graph(graph, tmp_path / "train/graphs/sc\u00e1n 1.v2.JSON")
    assert GraphDataset(tmp_path, "train", (8, 8), pipeline=GRID)[0]["data_samples"].gt_graph.radius == [2]


def test_smaller_target_sets(datasets):
    dataset = GraphDataset(datasets["vessels-3d"], "train", (32, 32, 32), max_images=2, max_slices=32)
    image, graph = dataset.load(dataset.cases[0])
    assert len(dataset) == 2
    assert image.shape == (34, 40, 32)
    assert len(graph.edges)
    assert graph.nodes[:, 2].max() <= 31.5


def draw_on_rank(monkeypatch, rank, world_size):
    monkeypatch.setattr("graphdet.datasets.samplers.get_dist_info", lambda: (rank, world_size))


def test_ranks_partition_one_epoch(monkeypatch):
    whole = PatchSampler(range(5), 10, seed=0)
    draw_on_rank(monkeypatch, 1, 2)
    assert list(PatchSampler(range(5), 10, seed=0)) == list(whole)[1::2]
    first = list(whole)
    whole.set_epoch(1)
    assert sorted(index for index, _ in first) == sorted([*range(5)] * 2)
    assert not set(first) & set(whole)


@pytest.mark.parametrize(("rank", "world_size"), [(0, 1), (0, 2), (1, 2), (2, 3)])
@pytest.mark.parametrize(("scene_type", "size"), [("vessels-2d", (32, 32)), ("vessels-3d", (32, 32, 32))])
def test_every_batch_has_both_domains_in_one_form(datasets, monkeypatch, rank, world_size, scene_type, size):
    draw_on_rank(monkeypatch, rank, world_size)
    options = dict(split="train", patch_size=size, pipeline=RANDOM, max_images=1, labelled=False)
    dataset = TwoDomainDataset(source_root=datasets["roads"], data_root=datasets[scene_type], **options)
    batch = collate_graphs([dataset[draw] for draw in TwoDomainSampler(dataset, 6 * world_size, seed=0)])
    assert batch["inputs"].shape == (6, 1, *size)
    assert batch["targets"].is_target.tolist() == [False, True] * 3
    assert batch["targets"].labelled.tolist() == [True, False] * 3
    assert not batch["targets"].node_mask[1::2].any()
    assert batch["targets"].node_mask[::2].any()


def test_two_views_show_one_patch(datasets):
    views = [[], [dict(type="RandomIntensity")]]
    dataset = TwoViewDataset(views, data_root=datasets["roads"], split="train", patch_size=(32, 32), pipeline=GRID)
    first, second = dataset[0, 0]["inputs"].flatten(1)
    assert not torch.allclose(first, second)
    assert np.corrcoef(first, second)[0, 1] > 0.9999


def test_a_central_cube_keeps_its_pixels_graph_and_mask(datasets):
    options = dict(data_root=datasets["vessels-3d"], split="train", patch_size=(16, 16, 16), masks=True)
    whole, cube = GraphDataset(**options), GraphDataset(**options, max_side=30)
    case, corner, box = whole.cases[0], np.array([2, 5, 18]), np.s_[2:32, 5:35, 18:48]
    (image, graph), (part, part_graph) = whole.load(case), cube.load(case)
    np.testing.assert_array_equal(part.array(), image.array()[box])
    np.testing.assert_array_equal(cube.load_mask(case), whole.load_mask(case)[box])
    assert len(part_graph.edges)
    assert compute_distances_to(graph, part_graph.nodes + corner).max() < 1e-4


def test_unlabelled_and_labelled_target_patches_alternate(datasets):
    options = dict(split="train", patch_size=(32, 32), pipeline=RANDOM, max_images=1, unlabelled_split="train")
    dataset = TwoDomainDataset(source_root=datasets["roads"], data_root=datasets["vessels-2d"], **options)
    batch = collate_graphs([dataset[draw] for draw in TwoDomainSampler(dataset, 80, seed=0)])
    assert batch["targets"].is_target.tolist() == [False, True] * 40
    assert batch["targets"].labelled.tolist() == [True, True, True, False] * 20
    names = [sample.name for sample in batch["data_samples"]]
    assert (len(set(names[1::4])), len(set(names[3::4]))) == (1, 3)


def test_without_a_source_root_the_source_is_generated_once(monkeypatch):
    options = dict(data_root="unused", split="train", patch_size=(32, 32), pipeline=RANDOM, generated_images=2)
    first = SourceDataset(**options)
    monkeypatch.setattr("graphdet.datasets.transfer_datasets.write_dataset", None)
    assert len(first.cases) == 2
    assert first.summary.node_count
    assert SourceDataset(**options).cases == first.cases
