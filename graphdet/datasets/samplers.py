"""Which patches make up an epoch."""

import math
from collections.abc import Iterator, Sized
from typing import override

import numpy as np
from mmengine.dist import get_dist_info, sync_random_seed
from torch.utils.data import Sampler

from graphdet.datasets.transfer_datasets import TwoDomainDataset
from graphdet.registry import DATA_SAMPLERS


@DATA_SAMPLERS.register_module()
class PatchSampler(Sampler):
    """Draws an (index, seed) pair for each patch of an epoch, and distributes them over the ranks.

    A patch then depends on the run's seed and the epoch alone, whatever the number of workers, and a resumed training
    sees the same patches as an unbroken one.

    Args:
        dataset: A dataset that takes such a pair as its index.
        num_samples: The number of patches per epoch, over all ranks.
        seed: The run's seed, which the runner fills in.
    """

    def __init__(self, dataset: Sized, num_samples: int, seed: int | None = None) -> None:
        self.dataset = dataset
        self.epoch = 0
        self.rank, self.world_size = get_dist_info()
        self.samples_per_rank = math.ceil(num_samples / self.world_size)
        self.seed = sync_random_seed() if seed is None else seed

    def set_epoch(self, epoch: int) -> None:
        """Set the `epoch` of the next iteration."""
        self.epoch = epoch

    def __len__(self) -> int:
        return self.samples_per_rank

    def __iter__(self) -> Iterator[tuple[int, int]]:
        generator = np.random.default_rng([self.seed, self.epoch])
        count = self.samples_per_rank * self.world_size
        indices = self.draw(generator, count).tolist()
        seeds = generator.integers(2**32, size=count).tolist()
        draws = list(zip(indices, seeds))
        return iter(draws[self.rank :: self.world_size])

    def draw(self, generator: np.random.Generator, count: int) -> np.ndarray:
        """Choose `count` indices for all ranks; rank r takes every `world_size`-th from the r-th on."""
        return draw_items(self.dataset, generator, count, self.epoch)


@DATA_SAMPLERS.register_module()
class TwoDomainSampler(PatchSampler):
    """Source and target patches alternate on every rank, so each batch has both, however unequal the domains.

    The target's patches alternate between its labelled and its unlabelled images.
    """

    dataset: TwoDomainDataset

    @override
    def draw(self, generator: np.random.Generator, count: int) -> np.ndarray:
        sizes = self.dataset.sizes
        step = np.arange(count) // self.world_size
        parts = np.where(step % 2 == 0, 0, 1 + step // 2 % (len(sizes) - 1))
        indices = np.empty(count, int)
        for part, size in enumerate(sizes):
            indices[parts == part] = sum(sizes[:part]) + draw_shuffled_indices(
                generator, size, int((parts == part).sum())
            )
        return indices


def draw_items(dataset: Sized, generator: np.random.Generator, count: int, epoch: int) -> np.ndarray:
    """Choose the items of an epoch: by the dataset's own method `draw`, if it has one, or else all in turn.

    Args:
        dataset: The dataset to draw from.
        generator: The only source of randomness.
        count: The number of items.
        epoch: The epoch, counted from 0.
    """
    if hasattr(dataset, "draw"):
        return dataset.draw(generator, count, epoch)
    return draw_shuffled_indices(generator, len(dataset), count)


def draw_shuffled_indices(generator: np.random.Generator, size: int, count: int) -> np.ndarray:
    """Draw `count` indices below `size`, in which none repeats before all have come."""
    return np.concatenate([generator.permutation(size) for _ in range(count // size + 1)])[:count]
