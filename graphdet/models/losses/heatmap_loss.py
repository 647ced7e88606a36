"""The loss of node and centreline heatmaps."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from graphdet.models.layers import compute_cell_centres, flatten_cells, get_constant_tensor
from graphdet.models.losses.reduction import sum_over_ranks, weighted_mean
from graphdet.registry import MODELS
from graphdet.structures import GraphBatch, gather_rows

_POINTS_PER_CELL = 16  # samples of a patch's true edges, per cell along its longest axis
_MIN_TARGET_SUM = 10  # a batch with few positive cells must not outweigh one with many
_GAUSSIAN_RADIUS = 2.5  # standard deviations


@MODELS.register_module()
class HeatmapLoss(nn.Module):
    """Quality focal loss against Gaussians drawn on the true nodes and along the true edges; no mask is needed.

    Cells near a node also learn the offset to it.

    Args:
        weight: The factor of the heatmaps' loss.
        offset_weight: The factor of the offsets' absolute error.
        node_sigma: The standard deviation of a node's Gaussian, in cells of the heatmap.
        centreline_sigma: The standard deviation of the Gaussian across an edge.
    """

    def __init__(
        self, weight: float = 4.0, offset_weight: float = 0.5, node_sigma: float = 0.8, centreline_sigma: float = 0.6
    ) -> None:
        super().__init__()
        self.weight = weight
        self.offset_weight = offset_weight
        self.node_sigma = node_sigma
        self.centreline_sigma = centreline_sigma

    def forward(self, heatmaps: Tensor, targets: GraphBatch) -> dict[str, Tensor]:
        """Compare (B, T + 1 + D, *shape) `heatmaps` with `targets`: logits of nodes and centreline, then offsets.

        With T = 3 node types, nodes of degree 1, 2 and more each have their own map.
        """
        shape = heatmaps.shape[2:]
        type_count = heatmaps.shape[1] - 1 - len(shape)
        predicted = flatten_cells(heatmaps)
        node_cells, node_heat = render_gaussians(targets.nodes, targets.node_mask, shape, self.node_sigma)
        expected = self._render_target_heatmaps(targets, node_cells, node_heat, shape, type_count)

        logits = predicted[..., : type_count + 1].mT.contiguous()
        focal_weight = (logits.sigmoid() - expected) ** 2
        error = focal_weight * F.binary_cross_entropy_with_logits(logits, expected, reduction="none")
        error_by_map = (error.sum(2) * targets.labelled[:, None]).sum(0)
        error_by_map, heat_by_map = sum_over_ranks(torch.stack([error_by_map, expected.sum((0, 2))]))

        centres = compute_cell_centres(shape, heatmaps.device)[node_cells]
        true_offsets = (targets.nodes[:, None] - centres) * get_constant_tensor(tuple(shape), heatmaps.device)
        offset_errors = (gather_rows(predicted, node_cells)[..., type_count + 1 :] - true_offsets).abs().sum(-1)
        # A cell between two nodes points to the closer one.
        is_nearest = node_heat >= gather_rows(expected[:, :type_count].amax(1), node_cells)
        return {
            "loss_heatmap": self.weight * (error_by_map / heat_by_map.clamp(min=_MIN_TARGET_SUM)).sum(),
            "loss_offset": self.offset_weight * weighted_mean(offset_errors, node_heat * is_nearest),
        }

    def _render_target_heatmaps(
        self, targets: GraphBatch, node_cells: Tensor, node_heat: Tensor, shape: Sequence[int], type_count: int
    ) -> Tensor:
        """Return (B, type_count + 1, cells) target heatmaps, with the centreline's last."""
        cell_count = math.prod(shape)
        points, is_real, _ = sample_edge_points(targets, _POINTS_PER_CELL * max(shape))
        edge_cells, edge_heat = render_gaussians(points, is_real, shape, self.centreline_sigma)
        node_type = (targets.degrees().clamp(1, type_count) - 1)[:, None]
        expected = node_heat.new_zeros(len(node_heat), (type_count + 1) * cell_count)
        expected.scatter_reduce_(1, (node_type * cell_count + node_cells).flatten(1), node_heat.flatten(1), "amax")
        expected.scatter_reduce_(1, type_count * cell_count + edge_cells.flatten(1), edge_heat.flatten(1), "amax")
        return expected.view(-1, type_count + 1, cell_count)


def sample_edge_points(targets: GraphBatch, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Sample `count` evenly spaced points along each graph of `targets`.

    Returns:
        The (B, count, D) points, a (B, count) mask that is false for graphs without edges, and each point's edge.
    """
    first, second = gather_rows(targets.nodes, targets.edges).unbind(2)
    lengths = (second - first).norm(dim=-1) * targets.edge_mask
    edge_ends = lengths.cumsum(1)  # as if the edges lay one after another
    distances = (torch.arange(count, device=lengths.device) + 0.5) / count * edge_ends[:, -1:]
    edge = torch.searchsorted(edge_ends, distances).clamp(max=edge_ends.shape[1] - 1)
    remaining_fraction = (edge_ends.gather(1, edge) - distances) / lengths.gather(1, edge).clamp(min=1e-9)
    return gather_rows(second, edge).lerp(gather_rows(first, edge), remaining_fraction[..., None]), distances > 0, edge


def gather_at_points(values: Tensor, points: Tensor) -> Tensor:
    """Read a (B, *shape) map of `values` in the cells that contain (B, M, D) `points`. Returns (B, M)."""
    return values.flatten(1).gather(1, find_cells(points, values.shape[1:]))


def find_cells(points: Tensor, shape: Sequence[int]) -> Tensor:
    """Return the flat index, in a map of `shape`, of the cell that contains each of (..., D) `points` from 0 to 1."""
    cells = torch.zeros_like(points[..., 0], dtype=torch.long)
    for coordinates, size in zip(points.unbind(-1), shape):
        cells = cells * size + (coordinates * size).long().clamp(0, size - 1)
    return cells


def render_gaussians(points: Tensor, mask: Tensor, shape: Sequence[int], sigma: float) -> tuple[Tensor, Tensor]:
    """Draw a Gaussian of height 1 around each point.

    Args:
        points: (B, M, D) from 0 to 1.
        mask: (B, M), false for padding.
        shape: The shape of the map.
        sigma: The standard deviation, in cells.

    Returns:
        The flat indices of the K cells around each point, and the Gaussian's value there; both (B, K, M).
    """
    radius = math.floor(_GAUSSIAN_RADIUS * sigma)
    steps = torch.arange(-radius, radius + 1, device=points.device)[:, None]
    heat = mask[:, None].float()
    cells = torch.zeros_like(mask, dtype=torch.long)[:, None]
    for coordinates, size in zip(points.unbind(-1), shape):
        position = coordinates[:, None] * size - 0.5
        neighbours = (position.round() + steps).clamp(0, size - 1)
        falloff = torch.exp(-0.5 * ((neighbours - position) / sigma) ** 2)
        heat = (heat[:, :, None] * falloff[:, None]).flatten(1, 2)
        cells = (cells[:, :, None] * size + neighbours.long()[:, None]).flatten(1, 2)
    return cells, heat
