"""Several datasets in fixed proportions."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from graphdet.datasets.samplers import draw_items
from graphdet.datasets.summary import DataSummary
from graphdet.errors import InputError
from graphdet.registry import DATASETS, ConfigType, build_component


@DATASETS.register_module()
class MixedDataset(Dataset):
    """Patches from several datasets, each with its own pipeline, in proportions that do not depend on their sizes.

    Item `i` is item `i // len(datasets)` of dataset `i % len(datasets)`. Use it with a `PatchSampler`.

    Args:
        datasets: Their configs. A `data_root` in one is relative to this dataset's.
        shares: The sampling weight of each dataset.
        data_root: The directory that holds the datasets' directories.
        patch_size: Passed to each dataset.
        in_channels: Passed to each dataset.
        masks: Passed to each dataset.
        preprocessing: Passed to each dataset.
    """

    def __init__(
        self,
        datasets: Sequence[ConfigType],
        shares: Sequence[float],
        data_root: str,
        patch_size: Sequence[int],
        in_channels: int = 1,
        masks: bool = False,
        preprocessing: ConfigType | None = None,
    ) -> None:
        if len(shares) != len(datasets) or min(shares, default=0) <= 0:
            raise InputError(f"shares must have a positive value for each of {len(datasets)} datasets; got {shares}.")
        self.shares = np.divide(shares, sum(shares))
        shared_options = dict(patch_size=patch_size, in_channels=in_channels, masks=masks, preprocessing=preprocessing)
        self.datasets = []
        for cfg in map(dict, datasets):
            if "data_root" in cfg:
                cfg["data_root"] = str(Path(data_root, cfg["data_root"]))
            self.datasets.append(build_component(DATASETS, cfg, **shared_options))
        summaries = (getattr(dataset, "summary", DataSummary()) for dataset in self.datasets)
        self.summary = replace(DataSummary.combine(summaries), grids=())  # the parts have no spacing in common

    def __len__(self) -> int:
        return len(self.datasets) * min(map(len, self.datasets))

    def draw(self, generator: np.random.Generator, count: int, epoch: int) -> np.ndarray:
        """Choose `count` items for an epoch."""
        sources = generator.choice(len(self.datasets), count, p=self.shares)
        items = np.empty(count, int)
        for source_index, dataset in enumerate(self.datasets):
            items[sources == source_index] = draw_items(dataset, generator, int((sources == source_index).sum()), epoch)
        return items * len(self.datasets) + sources

    def __getitem__(self, index: int | tuple[int, int]) -> Any:
        position, *seed = index if isinstance(index, tuple) else (index,)
        item, source = divmod(position, len(self.datasets))
        return self.datasets[source][(item, *seed) if seed else item]
