"""The refinement head: a small graph network over a `Sketch`.

It works on half-edges: each of the E edges is read once from its first node, and then once from its second.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor, nn
from torch.nn import functional as F

from graphdet.graph import Graph
from graphdet.models.heads.dense_head import NODE_TYPE_COUNT, STRIDE, DenseMaps
from graphdet.models.layers import make_mlp
from graphdet.models.tracing.sketches import EDGE_FEATURES, NODE_FEATURES, PATH_SAMPLES, Sketch
from graphdet.registry import MODELS

_HEATMAP_COUNT = NODE_TYPE_COUNT + 1  # with the centreline's
_OFFSET_SCALE = 3  # pixels; dividing by these scales brings the inputs to about 1
_FEATURE_SCALE = 2
_LOGIT_SCALE = 3
_HEATMAP_SHIFT = 2  # a heatmap's logits are low even at a node
_EDGE_SHIFT_SCALE = 2  # pixels by which an output of 1 moves a node along an edge
_MAX_LOG_RADIUS_SCALE = 3


class Judged(NamedTuple):
    """The output of a refinement head.

    Attributes:
        sketch: Its input.
        node_logits: (N,) logits that each node is a true one.
        shifts: (N, D) displacements of the nodes, in pixels.
        edge_logits: (E,) logits that each edge is a true one.
        radius: (E,) corrected radii, in pixels.
    """

    sketch: Sketch
    node_logits: Tensor
    shifts: Tensor
    edge_logits: Tensor
    radius: Tensor

    def to_graph(self) -> Graph:
        """Return the sketch's graph with the corrected positions, radii and scores, and without attributes."""
        graph = self.sketch.graph
        nodes = (graph.nodes + _to_array(self.shifts)).clip(-0.5, np.subtract(graph.shape or (), 0.5))
        node_score = expit(_to_array(self.node_logits))
        return Graph(
            nodes, graph.edges, _to_array(self.radius), node_score, self.compute_edge_probabilities(), graph.shape
        )

    def compute_edge_probabilities(self) -> np.ndarray:
        """Return the (E,) probabilities that each edge is a true one."""
        return expit(_to_array(self.edge_logits))


@MODELS.register_module()
class GraphJudge(nn.Module):
    """Scores and corrects nodes and edges from the dense maps under them, their geometry and their neighbours.

    Nodes move along their own edges and along the predicted offset to a true node, so what is learned holds in every
    orientation.

    Args:
        in_channels: The number of channels of the dense features.
        width: The width of the tokens of nodes and half-edges.
        path_width: The width of the token of each point along an edge.
    """

    def __init__(self, in_channels: int, width: int = 64, path_width: int = 8) -> None:
        super().__init__()
        point_width = in_channels + _HEATMAP_COUNT + 1  # with the mask
        self.read_node = make_mlp(point_width + NODE_FEATURES + 1, width, width)
        self.read_path = nn.Linear(point_width, path_width)
        self.read_edge = make_mlp(PATH_SAMPLES * path_width + EDGE_FEATURES + 2 + width, width, width)
        self.update_node = make_mlp(2 * width, width, width)
        self.update_edge = make_mlp(4 * width, width, width)
        self.node_output = nn.Linear(width, 2)
        self.edge_output = nn.Linear(width, 3)
        for output in (self.node_output, self.edge_output):  # an untrained head changes nothing
            nn.init.zeros_(output.weight)
            nn.init.zeros_(output.bias)

    def forward(self, sketch: Sketch, dense: DenseMaps) -> Judged:
        """Refine a `sketch` by the `dense` maps of its image, which have no batch axis."""
        with torch.autocast(dense.mask.device.type, enabled=False):
            return self._refine(sketch, dense)

    def _refine(self, sketch: Sketch, dense: DenseMaps) -> Judged:
        def to_tensor(values: np.ndarray | None) -> Tensor:
            return torch.tensor(values, dtype=torch.float32, device=dense.mask.device)

        positions = to_tensor(sketch.graph.nodes)
        node_samples, offsets = _sample_maps(dense, positions)
        distance = offsets.norm(dim=1, keepdim=True) / _OFFSET_SCALE
        nodes = self.read_node(torch.cat([node_samples, to_tensor(sketch.node_features), distance], 1))

        paths = to_tensor(sketch.paths)
        source_nodes = torch.tensor(sketch.graph.edges.T.ravel(), device=positions.device)
        directions = F.normalize(torch.cat([paths[:, 1], paths[:, -2]]) - positions[source_nodes], dim=1)
        other_directions = (
            torch.zeros_like(positions).index_add_(0, source_nodes, directions)[source_nodes] - directions
        )
        direction_alignment = (directions * other_directions).sum(1, keepdim=True)
        offset_alignment = (directions * offsets[source_nodes]).sum(1, keepdim=True) / _OFFSET_SCALE
        path_tokens = self.read_path(_sample_maps(dense, paths)[0])
        half_edge_paths = torch.cat([path_tokens, path_tokens.flip(1)]).flatten(1)
        geometry = to_tensor(sketch.edge_features).repeat(2, 1)
        half_edges = self.read_edge(
            torch.cat([half_edge_paths, geometry, direction_alignment, offset_alignment, nodes[source_nodes]], 1)
        )

        nodes, half_edges = self._pass_messages(nodes, half_edges, source_nodes)
        node_logits, offset_gate = self.node_output(nodes).unbind(1)
        half_logits, log_radius_scale, edge_shift = self.edge_output(half_edges).unbind(1)
        shifts = (offset_gate[:, None] * offsets).index_add(
            0, source_nodes, _EDGE_SHIFT_SCALE * edge_shift[:, None] * directions
        )
        radius = (
            to_tensor(sketch.graph.radius)
            * _average_half_edges(log_radius_scale).clamp(-_MAX_LOG_RADIUS_SCALE, _MAX_LOG_RADIUS_SCALE).exp()
        )
        return Judged(sketch, node_logits, shifts, _average_half_edges(half_logits), radius)

    def _pass_messages(self, nodes: Tensor, half_edges: Tensor, source_nodes: Tensor) -> tuple[Tensor, Tensor]:
        """Sum half-edge features into `nodes`, then update each half-edge from its source node and its reverse."""
        messages = torch.zeros_like(nodes).index_add(0, source_nodes, half_edges) / 2  # most nodes have about two
        nodes = nodes + self.update_node(torch.cat([nodes, messages], 1))
        source_features = torch.cat([half_edges, nodes[source_nodes]], 1)
        reverse_features = source_features.roll(len(half_edges) // 2, 0)
        return nodes, half_edges + self.update_edge(torch.cat([source_features, reverse_features], 1))


def _average_half_edges(values: Tensor) -> Tensor:
    return values.view(2, len(values) // 2).mean(0)


def _to_array(values: Tensor) -> np.ndarray:
    return values.detach().nan_to_num().cpu().numpy()


def _sample_maps(dense: DenseMaps, points: Tensor) -> tuple[Tensor, Tensor]:
    """Return (..., C) features and logits at (..., D) `points`, and the predicted offset to the nearest node."""
    last_pixel = torch.tensor(dense.mask.shape, device=points.device) - 1
    pixels = points.round().long().clamp(min=0).minimum(last_pixel)
    cells = pixels // STRIDE
    features = dense.features.movedim(0, -1)[cells.unbind(-1)].float()
    heatmaps = dense.heatmaps.movedim(0, -1)[cells.unbind(-1)].float()
    mask = dense.mask[pixels.unbind(-1)][..., None].float()
    logits = torch.cat([heatmaps[..., :_HEATMAP_COUNT] + _HEATMAP_SHIFT, mask], -1)
    bounded_logits = 2 * (logits / _LOGIT_SCALE).tanh()
    nearest_node = (cells + 0.5 + heatmaps[..., _HEATMAP_COUNT:]) * STRIDE - 0.5
    return torch.cat([features / _FEATURE_SCALE, bounded_logits], -1), nearest_node - points
