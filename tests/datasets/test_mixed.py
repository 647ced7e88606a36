from collections import Counter

import pytest
import torch
from torch.utils.data import DataLoader

from graphdet.datasets import GeneratedDataset, MixedDataset, PatchSampler, collate_graphs
from graphdet.errors import InputError

PIPELINE = [dict(type="RandomCropPatch"), dict(type="RandomCamera"), dict(type="PackGraphInputs")]


@pytest.fixture
def mixed_dataset(datasets):
    root = datasets["vessels-2d"]
    parts = [
        dict(type="GraphDataset", data_root=root.name, split="train", pipeline=PIPELINE),
        dict(type="GeneratedDataset", kind="varied-2d", scenes_an_epoch=2, pipeline=PIPELINE),
    ]
    return MixedDataset(parts, [3, 1], str(root.parent), (32, 48), in_channels=3, masks=True)


def list_patch_names(dataset, epoch):
    sampler = PatchSampler(dataset, 160, seed=0)
    sampler.set_epoch(epoch)
    return Counter(dataset[index]["data_samples"].name for index in sampler)


@pytest.mark.slow
def test_the_proportions_hold_and_each_epoch_has_new_scenes(mixed_dataset):
    first, second = (
        {name: n for name, n in list_patch_names(mixed_dataset, epoch).items() if "varied" in name} for epoch in (0, 1)
    )
    assert sum(first.values()) + sum(second.values()) == pytest.approx(80, abs=20)
    assert len(first) == len(second) == 2
    assert not first.keys() & second.keys()


def test_workers_partition_the_scenes_of_an_epoch():
    dataset = GeneratedDataset("vessels-2d", (32, 48), pipeline=PIPELINE, masks=True, scenes_an_epoch=4)
    batches = list(
        DataLoader(dataset, 16, sampler=PatchSampler(dataset, 32, 0), num_workers=2, collate_fn=collate_graphs)
    )
    first, second = ({sample.name for sample in batch["data_samples"]} for batch in batches)
    assert len(first) == len(second) == 2
    assert not first & second
    assert torch.equal(batches[0]["data_samples"][3].gt_mask, batches[0]["targets"].masks[3])


@pytest.mark.parametrize("index", [0, 1])
def test_a_patch_follows_from_its_index_and_seed(mixed_dataset, index):
    first, again, other = (mixed_dataset[index, seed] for seed in (5, 5, 6))
    assert first["inputs"].shape == (3, 32, 48)
    assert first["data_samples"].gt_mask.shape == (32, 48)
    assert torch.equal(first["inputs"], again["inputs"])
    assert not torch.equal(first["inputs"], other["inputs"])


def test_a_share_is_needed_for_each_dataset():
    with pytest.raises(InputError, match="positive value for each"):
        MixedDataset([dict(type="GeneratedDataset", kind="roads")], [1, 1], ".", (32, 32))
