"""Validation and testing that predict whole images, as `graphdet predict` does, and then score their patches."""

import functools
from typing import Any

from mmengine.runner import TestLoop, ValLoop

from graphdet.graph import Graph, crop
from graphdet.inference.prediction import PredictionJob
from graphdet.inference.scheduler import run_job
from graphdet.registry import LOOPS
from graphdet.structures import GraphDataSample
from graphdet.utils.devices import count_workers


class _ImagePredictions:
    """Predicts each image of a `GraphDataset` through the inference pipeline, and crops patches from its graph."""

    def __init__(self, dataset: Any, detector: Any) -> None:
        self._dataset = dataset
        self._detector = detector
        self._cases = {case.name: case for case in dataset.cases}
        self._predict = functools.lru_cache(maxsize=1)(self._predict_image)

    def add_predictions(self, sample: GraphDataSample) -> GraphDataSample:
        """Set the `candidates` and `pred_graph` of `sample`, and return it."""
        graphs = self._predict(sample.name)
        sample.candidates, sample.pred_graph = (crop(graph, sample.start, self._dataset.patch_size) for graph in graphs)
        return sample

    def _predict_image(self, name: str) -> list[Graph]:
        """Return an image's candidates and graph, in the pixel grid from which the dataset crops patches."""
        image, _ = self._dataset.load(self._cases[name])
        planner = functools.partial(
            PredictionJob.plan, image, self._detector, self._detector.test_cfg, keep_candidates=True
        )
        prediction = run_job(planner, count_workers(self._detector.data_preprocessor.device))
        resampling = self._dataset.resampling(self._cases[name], image.grid)
        return [resampling.resample_graph(graph) for graph in (prediction.candidates, prediction.graph)]


class _ImageLoopMixin:
    """A mixin that overrides `run_iter` of MMEngine's validation or test loop."""

    STAGE: str
    runner: Any
    dataloader: Any
    evaluator: Any

    def run_iter(self, idx: int, data_batch: Any) -> None:
        """Score the batch at index `idx`."""
        if idx == 0:
            self._predictions = _ImagePredictions(self.dataloader.dataset, self.runner.detector)
        self.runner.call_hook(f"before_{self.STAGE}_iter", batch_idx=idx, data_batch=data_batch)
        samples = [self._predictions.add_predictions(sample) for sample in data_batch["data_samples"]]
        self.evaluator.process(data_samples=samples, data_batch=data_batch)
        self.runner.call_hook(f"after_{self.STAGE}_iter", batch_idx=idx, data_batch=data_batch, outputs=samples)


@LOOPS.register_module()
class ImageValLoop(_ImageLoopMixin, ValLoop):
    """Validates any detector on whole images of a `GraphDataset`, whose pipeline only crops the ground truth."""

    STAGE = "val"


@LOOPS.register_module()
class ImageTestLoop(_ImageLoopMixin, TestLoop):
    """The same as `ImageValLoop`, for the test split."""

    STAGE = "test"
