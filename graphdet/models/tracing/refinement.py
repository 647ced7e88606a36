"""From one image's dense maps to its refined curves, and the loss of that."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from graphdet.graph import Graph
from graphdet.models.heads.dense_head import DenseMaps
from graphdet.models.tracing.curves import finish_curves, remove_unlikely_components, trace_curves
from graphdet.models.tracing.judge import Judged
from graphdet.models.tracing.segmentation import Segmentation
from graphdet.models.tracing.sketches import BranchSketch, build_branch_sketch, build_edge_sketch

if TYPE_CHECKING:
    from graphdet.models.detectors.tracer import TracerSettings


class RefinementOutputs(NamedTuple):
    """The outputs of the two refinement heads for one image."""

    branches: Judged
    edges: Judged
    is_drawn: np.ndarray  # marks the edges of the graph; the others are alternatives


class RefinementExample(NamedTuple):
    """One training patch for the refinement heads."""

    dense: DenseMaps  # without a batch axis; tensors, or arrays on their way to a worker
    settings: TracerSettings
    truth: Graph
    true_mask: np.ndarray
    is_labelled: bool


class Refiner(nn.Module):
    """The parts of a `Tracer` that follow its network. The arguments are its attributes of the same names."""

    def __init__(self, branch_judge: nn.Module, edge_judge: nn.Module, judge_loss: nn.Module, gap: float) -> None:
        super().__init__()
        self.branch_judge = branch_judge
        self.edge_judge = edge_judge
        self.judge_loss = judge_loss
        self.gap = gap

    def forward(self, example: RefinementExample) -> dict[str, Tensor]:
        """Trace one training `example`, and return the losses of the refinement heads."""
        refinement = self.refine(example.dense.apply(torch.as_tensor), example.settings)
        losses = self.judge_loss(refinement.branches, refinement.edges, example.truth, example.true_mask)
        return {name: loss * example.is_labelled for name, loss in losses.items()}

    def refine(self, dense: DenseMaps, settings: TracerSettings) -> RefinementOutputs:
        """Trace one image's `dense` maps as `settings` say, and run both refinement heads."""
        segmentation = Segmentation.from_maps(dense, settings.mask, settings.pinhole)
        curves = trace_curves(segmentation.mask, dense.mask, self.gap)
        branches = build_branch_sketch(curves)
        branch_output = self.branch_judge(branches.sketch, dense)

        probabilities = np.where(
            _is_from_coarse_level(branches, settings), 1, branch_output.compute_edge_probabilities()
        )
        is_kept = _select_branches(branches, probabilities, settings)
        scored = curves.graph.replace(edge_score=probabilities[branches.branch_indices])
        kept = finish_curves(
            scored,
            is_kept[branches.branch_indices],
            segmentation.mask,
            segmentation.cover,
            settings.min_spur,
            settings.speck,
        )
        kept = remove_unlikely_components(kept, settings.island)
        # The depths in a mask are too coarse for a radius profile.
        has_radius_profile = settings.radii and segmentation.cover is not None
        edges = build_edge_sketch(kept, settings.tolerance, has_radius_profile)
        return RefinementOutputs(branch_output, self.edge_judge(edges.sketch, dense), edges.is_drawn)


def _is_from_coarse_level(branches: BranchSketch, settings: TracerSettings) -> np.ndarray:
    """Mark the branches that are too thick for the fine maps, which the refinement head therefore cannot score."""
    assert branches.sketch.graph.radius is not None
    min_radius = settings.coarse_start * settings.thick if settings.coarse_levels else np.inf
    return (branches.sketch.graph.radius > min_radius) & ~branches.is_bridge


def _select_branches(branches: BranchSketch, probabilities: np.ndarray, settings: TracerSettings) -> np.ndarray:
    graph = branches.sketch.graph
    is_kept = probabilities > np.where(branches.is_bridge, settings.bridge, settings.link)
    has_endpoint = (graph.select_edges(is_kept).degrees[graph.edges] == 1).any(1)
    return is_kept & (~has_endpoint | (probabilities > settings.spur))
