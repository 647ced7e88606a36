"""From a batch of scored tokens to graphs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from graphdet.graph import Graph
from graphdet.models.boxes import compute_box_overlap
from graphdet.models.classification import attach_class_logits
from graphdet.models.heads.node_head import Nodes
from graphdet.models.heads.pairs import list_candidate_pairs, merge_relation_classes
from graphdet.registry import TASK_UTILS
from graphdet.structures import gather_rows, to_pixels

PairFunction = Callable[[Tensor], Tensor]  # (B, P, 2) token indices to (B, P, outputs)
_NMS_IOU = 0.5


class _TopEntries(NamedTuple):
    """The best entries of each sample by falling score, padded to the longest list. All three are (B, K)."""

    indices: Tensor
    scores: Tensor
    mask: Tensor


@TASK_UTILS.register_module()
class GraphDecoder:
    """Keeps the tokens and pairs that score above the thresholds, as the candidates of a prediction.

    Args:
        node_threshold: The score that a node must exceed.
        edge_threshold: The score that an edge must exceed.
        nms_side: The box size for non-maximum suppression, which drops a node whose IoU with a better one exceeds 0.5.
        node_power: An edge's score is multiplied by the scores of its nodes raised to this; 0 in the papers.
        max_pairs: The maximum number of pairs of near neighbours that are scored in a patch.
    """

    def __init__(
        self,
        node_threshold: float = 0.5,
        edge_threshold: float = 0.5,
        nms_side: float | None = None,
        node_power: float = 0.0,
        max_pairs: int | None = None,
    ) -> None:
        self.node_threshold = node_threshold
        self.edge_threshold = edge_threshold
        self.nms_side = nms_side
        self.node_power = node_power
        self.max_pairs = max_pairs

    def __call__(
        self, nodes: Nodes, edge_logits: PairFunction, predict_radius: PairFunction | None, size: Sequence[int]
    ) -> list[Graph]:
        """Decode a batch.

        Args:
            nodes: The predictions of the object tokens.
            edge_logits: Computes the logits of an `EdgeHead` for pairs of tokens.
            predict_radius: Computes their radii, if the model has a radius head.
            size: The size of the patches.

        Returns:
            A graph for each patch, in its pixels, with nodes and edges in order of falling score.
        """
        scores = nodes.scores
        tokens, node_scores, is_node = _select_top_entries(scores, scores > self.node_threshold, min_count=2)
        centres = gather_rows(nodes.centres, tokens)
        if self.nms_side is not None:
            is_node = suppress_overlaps(centres, is_node, self.nms_side)

        pairs, is_pair = list_candidate_pairs(centres, is_node, self.max_pairs)
        logits = edge_logits(gather_rows(tokens, pairs))
        scores = merge_relation_classes(logits).softmax(-1)[..., 1]
        scores = scores * gather_rows(node_scores, pairs).prod(-1) ** self.node_power
        pair_indices, edge_scores, is_edge = _select_top_entries(
            scores, is_pair & (scores > self.edge_threshold), min_count=1
        )
        pairs = gather_rows(pairs, pair_indices)
        node_indices = is_node.cumsum(1) - 1  # once the suppressed ones are gone

        node_values = {"nodes": centres, "node_score": node_scores}
        edge_values = {"edges": gather_rows(node_indices, pairs), "edge_score": edge_scores}
        edge_values["class_logits"] = gather_rows(logits[..., 1:], pair_indices)
        if predict_radius is not None:
            edge_values["radius"] = predict_radius(gather_rows(tokens, pairs))[..., 0]
        graphs = []
        for node_fields, edge_fields in zip(_split_padded(node_values, is_node), _split_padded(edge_values, is_edge)):
            node_fields["nodes"] = to_pixels(node_fields["nodes"], size)
            class_logits = edge_fields.pop("class_logits")
            graph = Graph(**node_fields, **edge_fields, shape=tuple(size))
            graphs.append(attach_class_logits(graph, class_logits) if class_logits.shape[1] > 1 else graph)
        return graphs


def suppress_overlaps(centres: Tensor, kept: Tensor, box_size: float) -> Tensor:
    """Apply greedy non-maximum suppression (NMS): a node survives if no better survivor overlaps it.

    Applying that rule to all nodes at once until nothing changes gives the greedy answer, in as many rounds as the
    longest chain of overlaps.

    Args:
        centres: (B, N, D) nodes, sorted by falling score.
        kept: (B, N) mask of the nodes to consider.
        box_size: The size of the box around each node.

    Returns:
        (B, N) mask of the survivors.
    """
    sizes = centres.new_full(centres.shape[-1:], box_size)
    iou, _ = compute_box_overlap(centres[:, :, None], sizes, centres[:, None], sizes)
    suppresses = (iou > _NMS_IOU).triu(1)
    survivors = kept
    while True:
        is_suppressed = (suppresses & survivors[..., None]).any(1)
        if torch.equal(survivors, kept & ~is_suppressed):
            return survivors
        survivors = kept & ~is_suppressed


def _select_top_entries(scores: Tensor, mask: Tensor, min_count: int) -> _TopEntries:
    count = max(int(mask.sum(1).max()), min_count)
    order = scores.masked_fill(~mask, -1).topk(count).indices
    return _TopEntries(order, scores.gather(1, order), mask.gather(1, order))


def _split_padded(padded: dict[str, Tensor], mask: Tensor) -> list[dict]:
    """Return for each sample the rows of each (B, K, ...) tensor that `mask` selects, as arrays."""
    arrays = {name: tensor.cpu().numpy() for name, tensor in padded.items()}
    masks = mask.cpu().numpy()
    return [{name: array[sample][rows] for name, array in arrays.items()} for sample, rows in enumerate(masks)]
