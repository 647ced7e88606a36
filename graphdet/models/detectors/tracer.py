"""The recommended detector."""

from dataclasses import dataclass
from typing import Any, override

import torch
from torch import Tensor

from graphdet.errors import InputError
from graphdet.graph import Graph
from graphdet.models.detectors.base import Prediction, drop_unlearned_radii
from graphdet.models.detectors.dense import DenseDetector, DenseOutputs, DenseSettings
from graphdet.models.heads.dense_head import DenseMaps
from graphdet.models.settings import pixel_field, probability_field
from graphdet.models.tracing.deferred import DeferredLosses
from graphdet.models.tracing.overpasses import separate_overpasses
from graphdet.models.tracing.refinement import RefinementExample, Refiner
from graphdet.registry import MODELS, ConfigType
from graphdet.structures import GraphBatch

_TRAINING_THRESHOLDS = (0.2, 0.7)  # range of the mask threshold, so that the refinement heads suit any tuned value


@dataclass(frozen=True)
class TracerSettings(DenseSettings):
    """The settings of the `Tracer`.

    Attributes:
        graph_threshold: The minimum score of an edge in a predicted graph.
        link: The minimum probability of a branch between two junctions.
        spur: The minimum probability of a branch with an endpoint.
        bridge: The minimum probability of a bridge across a gap.
        island: The minimum mean probability of a short connected component.
        min_spur: Side branches shorter than this many pixels are removed, whatever their probability. This helps where
            the ground truth follows the vessels only roughly.
        speck: The minimum length of a connected component, in pixels.
        judged_radii: Let the second refinement head correct the measured radii towards those of the training labels.
        overpass: With an `overpass_head`, two roads that cross are disconnected above this probability.
    """

    graph_threshold: float = probability_field(0.0)
    link: float = probability_field(0.3, alternatives=(0.05, 0.15, 0.5))
    spur: float = probability_field(0.5, alternatives=(0.15, 0.3, 0.65, 0.8))
    bridge: float = probability_field(0.5, alternatives=(0.15, 0.3, 0.7, 1))
    island: float = probability_field(0.0, alternatives=(0.8, 0.9))
    min_spur: float = pixel_field(0, alternatives=(3, 4, 6))
    speck: float = pixel_field(4, alternatives=(2, 10))
    judged_radii: bool = True
    overpass: float = probability_field(0.8)


@MODELS.register_module()
class Tracer(DenseDetector):
    """Takes geometry and connectivity from a predicted segmentation, and learns to correct its skeleton.

    The first refinement head (judge) keeps or drops each branch of the skeleton, and each bridge across a gap. The
    remaining curves are simplified to straight edges, for which the second predicts sub-pixel nodes, radii and scores.
    Both learn from the model's own tracing of some patches of each batch.

    Args:
        judge: The config of both refinement heads.
        judge_loss: Their loss.
        gap: The maximum length of a bridge, in pixels.
        traced_patches: The number of patches of each batch on which the refinement heads train.
        tracing_workers: The number of processes that trace those patches while the device goes on, as suits a GPU.
            The heads' gradients are then one step old. With 0, each step traces its own patches.
        overpass_head: The config of an `OverpassHead`, which tells overpasses from junctions in aerial images.
        options: The arguments of `DenseDetector`.
    """

    SETTINGS = TracerSettings

    def __init__(
        self,
        judge: ConfigType,
        judge_loss: ConfigType,
        gap: float = 24.0,
        traced_patches: int = 1,
        tracing_workers: int = 0,
        overpass_head: ConfigType | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.branch_judge = self.build_component(judge, in_channels=self.neck.out_channels[0])
        self.edge_judge = self.build_component(judge, in_channels=self.neck.out_channels[0])
        self.judge_loss = self.build_component(judge_loss)
        self.overpass_head = self.build_component(overpass_head, in_channels=self.in_channels)
        self.gap = gap
        if traced_patches < 1 or tracing_workers < 0:
            raise InputError(
                f"traced_patches must be >= 1 and tracing_workers >= 0; got {traced_patches} and {tracing_workers}."
            )
        self.traced_patches = traced_patches
        self._deferred_losses = DeferredLosses(tracing_workers) if tracing_workers else None

    @property
    def _refiner(self) -> Refiner:
        return Refiner(self.branch_judge, self.edge_judge, self.judge_loss, self.gap)

    @override
    def _forward(self, inputs: Tensor) -> DenseOutputs:
        outputs = super()._forward(inputs)
        return outputs if self.overpass_head is None else outputs._replace(dense=outputs.dense._replace(image=inputs))

    @override
    def postprocess_graph(self, graph: Graph, settings: TracerSettings) -> Graph:
        return super().postprocess_graph(separate_overpasses(graph, settings.overpass), settings)

    @override
    def loss_from(self, outputs: DenseOutputs, targets: GraphBatch) -> dict[str, Tensor]:
        losses = super().loss_from(outputs, targets)
        if self.overpass_head is not None:
            losses |= self.overpass_head.loss(outputs.dense.image, targets)
        indices = _select_patches_to_trace(targets, self.traced_patches)
        examples = [self._make_example(outputs.dense, targets, index) for index in indices]
        if self._deferred_losses is not None and self.training:
            host_examples = [example._replace(dense=example.dense.apply(_copy_to_host)) for example in examples]
            return losses | self._deferred_losses.exchange(self._refiner, host_examples)
        patch_losses = [self._refiner(example) for example in examples]
        return losses | {name: torch.stack([patch[name] for patch in patch_losses]).mean() for name in patch_losses[0]}

    def _make_example(self, dense: DenseMaps, targets: GraphBatch, index: int) -> RefinementExample:
        assert targets.masks is not None
        # The maps of a diverged step must reach the check of the loss, not break the tracing.
        dense = dense._replace(image=None).apply(lambda maps: maps[index].detach().nan_to_num())
        threshold = torch.empty(()).uniform_(*_TRAINING_THRESHOLDS).item()
        settings = TracerSettings(mask=threshold, tolerance=self.test_cfg.tolerance, radii=self.test_cfg.radii)
        truth = targets.graph(index, dense.mask.shape)
        return RefinementExample(
            dense, settings, truth, targets.masks[index].cpu().numpy(), bool(targets.labelled[index])
        )

    @override
    def _trace(self, dense: DenseMaps, settings: TracerSettings) -> Prediction:
        refinement = self._refiner.refine(dense, settings)
        candidates = refinement.edges.to_graph()
        if not settings.judged_radii:
            candidates = candidates.replace(radius=refinement.edges.sketch.graph.radius)
        branch_scores = refinement.edges.sketch.graph.edge_score
        assert candidates.edge_score is not None
        assert branch_scores is not None
        # The probability of an edge's branch matters more than the accuracy of its ends.
        scores = branch_scores * (1 + candidates.edge_score) / 2
        graph = candidates.replace(edge_score=scores).select_edges(
            refinement.is_drawn & (scores >= settings.graph_threshold)
        )
        graph = graph.without_isolated_nodes()
        if self.overpass_head is not None:
            graph = self.overpass_head.score_crossings(drop_unlearned_radii(graph, settings), dense.image)
        return Prediction(candidates, graph)


def _select_patches_to_trace(targets: GraphBatch, count: int) -> list[int]:
    """Select up to `count` random patches, preferring labelled ones, and then those with edges."""
    priority = 2 * targets.labelled + 0.5 * targets.edge_mask.any(1)
    return (priority.cpu() + torch.rand(len(priority))).argsort(descending=True)[:count].tolist()


def _copy_to_host(maps: Tensor) -> Any:
    """Return `maps` as an array, since a tensor would be sent to a worker through shared memory, which may be small."""
    return maps.float().cpu().numpy()
