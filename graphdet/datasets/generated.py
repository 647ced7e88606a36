"""Patches of scenes that are generated while training runs."""

from collections.abc import Callable, Sequence
from typing import Any

import cachetools
import numpy as np
from torch.utils.data import Dataset, get_worker_info

from graphdet.datasets.graph_dataset import apply_sample_seed, build_pipeline
from graphdet.preprocessing import ModelInput
from graphdet.registry import DATASETS, ConfigType
from graphdet.synthetic import GeneratedScene, make_scene


@DATASETS.register_module()
class GeneratedDataset(Dataset):
    """One item for each scene. Each epoch of a `PatchSampler` draws from new ones, and nothing is written to disk.

    The workers of a data loader divide an epoch's scenes, so which patches are drawn depends on their number.

    Args:
        kind: The type of scene, as for `graphdet synth`.
        patch_size: As for `GraphDataset`.
        in_channels: As for `GraphDataset`.
        pipeline: As for `GraphDataset`; it must start with a random crop.
        masks: As for `GraphDataset`.
        scenes_an_epoch: The number of scenes per epoch, which are held in memory. With about ten patches from each,
            generating costs little.
        preprocessing: As for `GraphDataset`.
    """

    def __init__(
        self,
        kind: str,
        patch_size: Sequence[int],
        in_channels: int = 1,
        pipeline: Sequence[ConfigType | Callable] = (),
        masks: bool = False,
        scenes_an_epoch: int = 200,
        preprocessing: ConfigType | None = None,
    ) -> None:
        self.kind = kind
        self.patch_size = tuple(patch_size)
        self.in_channels = in_channels
        self.pipeline = build_pipeline(pipeline)
        self.masks = masks
        self.scenes_an_epoch = scenes_an_epoch
        self.preprocessing = preprocessing
        self._scenes: cachetools.LRUCache = cachetools.LRUCache(scenes_an_epoch)

    def __len__(self) -> int:
        return self.scenes_an_epoch

    def draw(self, generator: np.random.Generator, count: int, epoch: int) -> np.ndarray:
        """Choose `count` items from the scenes of an epoch."""
        return epoch * len(self) + generator.integers(len(self), size=count)

    def __getitem__(self, index: int | tuple[int, int]) -> Any:
        index = _assign_to_worker(apply_sample_seed(index))
        scene, image = self._generate_scene(index)
        start = (0,) * len(image.shape)
        results = dict(name=f"{self.kind}_{index}", start=start, patch_size=self.patch_size, labelled=True)
        if self.masks:
            results |= dict(mask=scene.mask, field_of_view=scene.field_of_view)
        return self.pipeline(dict(results, image=image, graph=scene.graph, spacing=None))

    @cachetools.cachedmethod(lambda self: self._scenes)
    def _generate_scene(self, seed: int) -> tuple[GeneratedScene, ModelInput]:
        scene = make_scene(self.kind, seed)
        return scene, ModelInput.from_image(scene.image.with_channels(self.in_channels), self.preprocessing)


def _assign_to_worker(scene_index: int) -> int:
    """Return the nearby scene index that belongs to the calling worker, so that no scene is generated twice."""
    worker = get_worker_info()
    return scene_index if worker is None else scene_index - scene_index % worker.num_workers + worker.id
