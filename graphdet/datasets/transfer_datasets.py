"""Datasets for pre-training. Each takes a `GraphDataset`'s options, so it replaces one by its `type` alone."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from graphdet.datasets.graph_dataset import GraphDataset, build_pipeline
from graphdet.io import open_image
from graphdet.layouts import find_cases
from graphdet.registry import DATASETS, ConfigType, get_parameter_names
from graphdet.synthetic import write_dataset
from graphdet.utils.cache import get_cache_path, hash_source_code, hash_values

_NO_LIMITS = dict.fromkeys(["max_images", "max_slices", "max_side"])
_WHOLE_DATASET = dict(labelled=True, prefix="", metainfo=None, channel=None, label=None, **_NO_LIMITS)


@DATASETS.register_module()
class SourceDataset(GraphDataset):
    """All labelled images of the source, with the target's pipeline, channels and patch size.

    Args:
        source_root: The source's dataset directory. Without one, the source is generated, and kept in the cache.
        generated: The type of scene that is then generated, as for `graphdet synth`.
        generated_images: The number of generated images.
        projection: Options of the `Project2DTo3D` step that follows the crop where a 2D source meets a 3D model.
        flat_patch_size: The size of the 2D patches that it projects.
        **options: The arguments of `GraphDataset`. Those that select the target's files do not apply to the source.
    """

    def __init__(
        self,
        source_root: str | None = None,
        projection: ConfigType | None = None,
        flat_patch_size: Sequence[int] = (128, 128),
        generated: str = "vessels-2d",
        generated_images: int = 300,
        **options: Any,
    ) -> None:
        root = (
            _generate_source_dataset(generated, generated_images)
            if source_root is None
            else Path(source_root).expanduser()
        )
        options |= {"data_root": root, **_WHOLE_DATASET}
        first = find_cases(root, options["split"])[0]
        if len(open_image(first.image_source).shape) < len(options["patch_size"]):
            crop, *other_steps = options["pipeline"]
            project = {"type": "Project2DTo3D", "size": options["patch_size"], **(projection or {})}
            options |= dict(patch_size=flat_patch_size, pipeline=[crop, project, *other_steps])
        super().__init__(**options)
        self.summary = replace(self.summary, grids=())  # the model is not meant for images of the source's spacing

    def __getitem__(self, index: int | tuple[int, int]) -> Any:
        item = super().__getitem__(index)
        item["data_samples"].set_metainfo({"is_target": False})
        return item


def _generate_source_dataset(scene_type: str, image_count: int) -> Path:
    """Return a generated dataset's directory in the cache. Of several processes, the first writes it."""
    root = get_cache_path("sources", hash_values(scene_type, image_count, hash_source_code("synthetic")))
    root.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(root.with_suffix(".lock")):
        if not root.exists():
            write_dataset(scene_type, root, {"train": image_count})
    return root


@DATASETS.register_module()
class TwoDomainDataset(SourceDataset):
    """The source's patches, and then the target's.

    Args:
        unlabelled_split: A split of the target whose images, all of them and whole, join in without labels.
        **options: The arguments of `SourceDataset`. `labelled`, `max_images`, `max_slices` and `max_side` describe the
            target.

    Attributes:
        datasets: The target's labelled images, and its unlabelled ones if there are any.
        sizes: The number of patches of the source, and of each of those.
    """

    def __init__(self, unlabelled_split: str | None = None, **options: Any) -> None:
        super().__init__(**options)
        target_options = {key: options[key] for key in options.keys() & get_parameter_names(GraphDataset)}
        self.datasets = [target := GraphDataset(**target_options)]
        if unlabelled_split is not None:
            target_options.update(_NO_LIMITS, split=unlabelled_split, labelled=False)
            self.datasets.append(GraphDataset(**target_options))
        self.sizes = [len(self.patches), *map(len, self.datasets)]
        labels = target.summary if target.summary.node_count else self.summary
        self.summary = replace(labels, grids=target.summary.grids, channel=target.summary.channel)

    def __len__(self) -> int:
        return sum(self.sizes)

    def __getitem__(self, index: int | tuple[int, int]) -> Any:
        position, *seed = index if isinstance(index, tuple) else (index,)
        part = int(np.searchsorted(np.cumsum(self.sizes), position, "right"))
        if part == 0:
            return super().__getitem__(index)
        position -= sum(self.sizes[:part])
        return self.datasets[part - 1][(position, seed[0]) if seed else position]


@DATASETS.register_module()
class TwoViewDataset(GraphDataset):
    """Unlabelled patches, each as two differently altered views, side by side as channels.

    Args:
        views: Two pipelines, which run just before the last, packing step.
        **options: The arguments of `GraphDataset`.
    """

    def __init__(self, views: Sequence[Sequence[ConfigType]], **options: Any) -> None:
        self.views = [build_pipeline(view) for view in views]
        *steps, pack = options["pipeline"]
        options.update(labelled=False, pipeline=[*steps, self._stack_views, pack])
        super().__init__(**options)

    def _stack_views(self, results: dict) -> dict:
        views = [view(dict(results))["img"] for view in self.views]
        return {**results, "img": np.concatenate(views, -1)}
