"""The hook that draws a model's predictions."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, override

import numpy as np
from mmengine.hooks import Hook
from mmengine.runner import Runner

from graphdet.datasets.fingerprints import list_case_files, list_cases
from graphdet.graph import crop_array
from graphdet.graph.ragged import choose_even_indices
from graphdet.io.outputs import OutputGuard
from graphdet.registry import HOOKS
from graphdet.structures import GraphDataSample


@HOOKS.register_module()
class VisualizationHook(Hook):
    """Draws the ground truth beside the prediction with the runner's visualizer.

    Args:
        count: The number of patches that each validation sends to the visualizer's backends, such as TensorBoard.
        out_dir: The directory to which a test writes every patch, as `NAME_START.png`.
        overwrite: Whether to replace files in `out_dir` that are not overlays of the same images.
    """

    def __init__(self, count: int = 2, out_dir: str | None = None, overwrite: bool = False) -> None:
        self.count = count
        self.out_dir = out_dir
        self.overwrite = overwrite

    @override
    def after_val_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        if runner.rank == 0 and batch_idx in choose_even_indices(len(runner.val_dataloader), self.count):
            name, pixels, sample = next(_iterate_patches(data_batch, outputs))
            runner.visualizer.add_datasample(name, pixels, sample, step=runner.epoch)

    @override
    def before_test(self, runner: Runner) -> None:
        if self.out_dir is not None:
            cases = list_cases(runner.test_dataloader.dataset)
            self._outputs = OutputGuard(list_case_files(cases), self.overwrite)
            self._image_files = {case.name: case.image for case in cases}

    @override
    def after_test_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        if self.out_dir is None:
            return
        for name, pixels, sample in _iterate_patches(data_batch, outputs):
            source_image = self._image_files.get(sample.name)
            with self._outputs.reserve(Path(self.out_dir, f"{name}.png"), source_image, named=False) as path:
                runner.visualizer.add_datasample(name, pixels, sample, out_file=str(path))


def _iterate_patches(
    data_batch: Any, samples: list[GraphDataSample]
) -> Iterator[tuple[str, np.ndarray, GraphDataSample]]:
    """Yield each patch's name, its channels-last pixels without the context margin, and its sample."""
    for inputs, sample in zip(data_batch["inputs"], samples):
        inset = sample.get("inset", [0] * len(sample.start))
        pixels = crop_array(inputs.movedim(0, -1).numpy(), inset, sample.gt_graph.shape or ())
        yield "_".join(map(str, (sample.name, *sample.start))), pixels, sample
