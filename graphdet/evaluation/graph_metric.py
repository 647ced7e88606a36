"""MMEngine metrics that score and save the predictions of a validation or test run.

Each metric stores one result per sample, so that MMEngine can drop the duplicates that pad the ranks to equal length.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, override

from mmengine.evaluator import BaseMetric

from graphdet.io import graph_to_record, write_json
from graphdet.metrics import Settings, compute_fold_statistics, score_image, summarize_scores
from graphdet.registry import METRICS


@METRICS.register_module()
class GraphMetric(BaseMetric):
    """The scores of `graphdet evaluate`, over the samples of a dataset.

    Args:
        metric: The names from `graphdet.metrics.METRICS` to compute; by default, all.
        folds: Whether to also report each score's mean and standard deviation over five folds of the samples.
        settings: The other fields of `graphdet.metrics.Settings`. `class_names` defaults to the names in the dataset's
            `metainfo["classes"]`.
        candidates: Whether mAP ranks the model's candidates of all scores, instead of the predicted graph.
        **options: The arguments of MMEngine's `BaseMetric`.
    """

    default_prefix = ""

    def __init__(
        self,
        metric: Sequence[str] = Settings.metrics,
        folds: bool = False,
        settings: dict | None = None,
        candidates: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.folds = folds
        self.candidates = candidates
        self.settings = Settings(metric, **settings or {})

    @override
    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        classes = (self.dataset_meta or {}).get("classes") or ()
        class_names = self.settings.class_names or [name for name in classes if isinstance(name, str)] or None
        for sample in data_samples:
            truth = sample["gt_graph"].with_spacing(sample["spacing"], sample.get("unit"))
            patch_size = self.settings.patch_size or truth.shape
            settings = replace(self.settings, patch_size=patch_size, class_names=class_names)
            candidates = sample.get("candidates") if self.candidates else sample["pred_graph"]
            self.results.append(score_image(truth, sample["pred_graph"], settings, candidates))

    @override
    def compute_metrics(self, results: list) -> dict[str, float]:
        scores = summarize_scores(results, self.settings)
        if self.folds:
            scores |= compute_fold_statistics(results, self.settings)
        return {name: score for name, score in scores.items() if score is not None}


@METRICS.register_module()
class DumpPatches(BaseMetric):
    """Writes a JSON list with each patch's `name`, `start` and scored candidates, in the patch's coordinates.

    Args:
        path: The output file.
    """

    default_prefix = ""

    def __init__(self, path: str) -> None:
        super().__init__()
        self.path = path

    @override
    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            graph = sample.get("candidates", sample["pred_graph"]).with_spacing(sample["spacing"], sample.get("unit"))
            self.results.append((sample["name"], sample["start"], graph))

    @override
    def compute_metrics(self, results: list) -> dict[str, float]:
        records = [dict(name=name, start=start, **graph_to_record(graph)) for name, start, graph in results]
        write_json(records, self.path)
        return {}
