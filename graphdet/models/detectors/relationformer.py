"""Relationformer and, with a radius head, Vesselformer."""

import functools
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple, override

import torch
from mmengine import print_log
from torch import Tensor

from graphdet.errors import InputError
from graphdet.graph import Graph
from graphdet.models.detectors.base import GraphDetector, get_backbone_widths
from graphdet.models.heads.node_head import Nodes
from graphdet.models.heads.pair_head import PairContext
from graphdet.models.heads.pairs import (
    gather_pair_entries,
    list_candidate_pairs,
    merge_relation_classes,
    shuffle_pair_order,
)
from graphdet.models.transformers.attention import Memory
from graphdet.registry import MODELS, TASK_UTILS, ConfigType, build_component
from graphdet.structures import GraphBatch, GraphDataSample, gather_rows

_TOKEN_EXHAUSTION_FRACTION = 0.9  # a prediction that uses more of the tokens has probably run out of them


class RelationformerOutputs(NamedTuple):
    """The network's outputs for a batch.

    Attributes:
        maps: (B, C, *shape) from the neck, finest first.
        tokens: (B, T, C) object, relation and radius tokens after the last layer.
        nodes: The predictions of each decoder layer that has a loss.
        heatmaps: The heatmaps from which the tokens were seeded, if any.
    """

    maps: list[Tensor]
    tokens: Tensor
    nodes: list[Nodes]
    heatmaps: Tensor | None


@MODELS.register_module()
class Relationformer(GraphDetector):
    """Object tokens become nodes, and pairs of them edges, in 2D or 3D.

    Components are given as configs, and receive the sizes that they need (`spatial_dims`, `embed_dims`, ...) from here.
    docs/extending.md describes their interfaces.

    Args:
        embed_dims: The width of a token.
        object_tokens: The maximum number of nodes in a patch.
        backbone: Turns the image into maps.
        neck: Brings the maps to one width.
        queries: Makes the tokens.
        decoder: Lets the tokens read the maps and each other.
        node_head: Turns each object token into a node.
        edge_head: Classifies a pair of object tokens as an edge or not, and predicts its relation class.
        matcher: Assigns a token to each true node.
        node_loss: The loss of the matched nodes.
        edge_loss: The loss of the pairs of matched nodes.
        decoding: Turns tokens into graphs; see `GraphDecoder`.
        encoder: Refines the maps before the decoder.
        radius_head: Predicts a pair's radius.
        radius_loss: The loss of the true edges' radii; by default a `RadiusLoss`.
        heatmap_loss: The loss of the heatmaps, for queries that are seeded from them.
        relation_tokens: How many tokens the edge head reads besides a pair's own.
        radius_tokens: The number of radius tokens. With 0, the radius head reads the relation tokens.
        refine: After each decoder layer, predict nodes, give them a loss, and move the reference points there.
        max_pairs: The maximum number of pairs per patch that train the edge head: true edges first, then near
            neighbours.
        class_loss: The loss of the true edges' classes, if the model has `classes`. By default a `ClassLoss`.
        **options: The arguments of `GraphDetector`.
    """

    def __init__(
        self,
        embed_dims: int,
        object_tokens: int,
        backbone: ConfigType,
        neck: ConfigType,
        queries: ConfigType,
        decoder: ConfigType,
        node_head: ConfigType,
        edge_head: ConfigType,
        matcher: ConfigType,
        node_loss: ConfigType,
        edge_loss: ConfigType,
        decoding: ConfigType,
        encoder: ConfigType | None = None,
        radius_head: ConfigType | None = None,
        radius_loss: ConfigType | None = None,
        heatmap_loss: ConfigType | None = None,
        relation_tokens: int = 1,
        radius_tokens: int = 0,
        refine: bool = False,
        max_pairs: int | None = None,
        class_loss: ConfigType | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if object_tokens < 2 or relation_tokens < 1:
            raise InputError(
                f"object_tokens must be >= 2 and relation_tokens >= 1; got {object_tokens} and {relation_tokens}."
            )
        self.object_tokens = object_tokens
        self.relation_tokens = relation_tokens
        self.radius_tokens = radius_tokens
        self.refine = refine
        self.max_pairs = max_pairs
        self._has_warned_of_tokens = False

        build = functools.partial(build_component, MODELS, spatial_dims=self.spatial_dims, embed_dims=embed_dims)
        self.backbone = build(backbone, in_channels=self.in_channels)
        self.neck = build(neck, in_channels=get_backbone_widths(self.backbone, neck))
        build = functools.partial(build, memory_dims=self.neck.out_channels[0], levels=len(self.neck.out_channels))
        self.encoder = build(encoder)
        self.queries = build(queries, object_tokens=object_tokens, shared_tokens=relation_tokens + radius_tokens)
        self.decoder = build(decoder)
        self.node_head = build(node_head)
        self.edge_head = build(edge_head, shared_tokens=relation_tokens, class_count=len(self.classes))
        self.radius_head = build(radius_head, shared_tokens=radius_tokens or relation_tokens)
        self.node_loss = build(node_loss)
        self.edge_loss = build(edge_loss)
        self.heatmap_loss = build(heatmap_loss)
        self.radius_loss = build(radius_loss or dict(type="RadiusLoss"))
        self.class_loss = build(class_loss or dict(type="ClassLoss"))
        self.matcher = build_component(TASK_UTILS, matcher)
        self.decoding = build_component(TASK_UTILS, decoding)

    def _forward(self, inputs: Tensor) -> RelationformerOutputs:
        maps = self.neck(self.backbone(inputs))
        memory = Memory.from_maps(maps)
        if self.encoder is not None:
            memory = self.encoder(memory)
        queries = self.queries(maps)
        objects = slice(self.object_tokens)
        shared = slice(self.object_tokens, None)
        nodes = []
        for layer_number, layer in enumerate(self.decoder, 1):
            queries = layer(queries, memory)
            if self.refine or layer_number == len(self.decoder):
                nodes.append(self.node_head(queries.content[:, objects], queries.reference[:, objects]))
                moved = torch.cat([nodes[-1].centres.detach(), queries.reference[:, shared]], 1)
                queries = queries._replace(reference=moved)
        return RelationformerOutputs(maps, queries.content, nodes, queries.heatmaps)

    @override
    def loss_from(self, outputs: RelationformerOutputs, targets: GraphBatch) -> dict[str, Tensor]:
        self._warn_if_out_of_tokens(targets.node_mask.shape[1])
        losses, tokens = self._compute_node_losses(outputs.nodes, targets)
        losses |= self._compute_pair_losses(outputs, targets, tokens)
        if outputs.heatmaps is not None and self.heatmap_loss is not None:
            losses |= self.heatmap_loss(outputs.heatmaps, targets)
        losses["nodes_without_token"] = (targets.node_mask & (tokens < 0)).sum().float()
        return losses

    def _compute_node_losses(self, layer_nodes: list[Nodes], targets: GraphBatch) -> tuple[dict[str, Tensor], Tensor]:
        """Return the losses of all layers, and the (B, N) tokens that the last layer matches to the true nodes."""
        layers = len(layer_nodes)
        predicted = Nodes(*map(torch.cat, zip(*layer_nodes)))
        nodes = targets.nodes.repeat(layers, 1, 1)
        tokens = self.matcher(predicted, nodes, targets.node_mask.repeat(layers, 1))
        losses = self.node_loss(predicted, nodes, tokens, targets.labelled.repeat(layers))
        return losses, tokens[-len(targets.nodes) :]

    def _compute_pair_losses(
        self, outputs: RelationformerOutputs, targets: GraphBatch, tokens: Tensor
    ) -> dict[str, Tensor]:
        """Return the losses of edges, radii and classes, among the `tokens` that were matched to true nodes."""
        is_matched = tokens >= 0
        tokens = tokens.clamp(min=0)
        edge_context, radius_context = self._make_pair_contexts(outputs)

        adjacency = targets.adjacency()
        pairs, is_pair = list_candidate_pairs(targets.nodes, is_matched, self.max_pairs, adjacency)
        logits = self.edge_head(edge_context, gather_rows(tokens, shuffle_pair_order(pairs, targets.nodes)))
        losses = {
            "loss_edge": self.edge_loss(merge_relation_classes(logits), gather_pair_entries(adjacency, pairs), is_pair)
        }

        edge_tokens = gather_rows(tokens, shuffle_pair_order(targets.edges, targets.nodes))
        has_tokens = gather_rows(is_matched, targets.edges).all(-1)
        if self.radius_head is not None:
            radius = self.radius_head(radius_context, edge_tokens)[..., 0]
            losses["loss_radius"] = self.radius_loss(radius, targets.radius, targets.radius_mask & has_tokens)
        if targets.edge_classes is not None:
            class_logits = self.edge_head(edge_context, edge_tokens)[..., 1:]
            losses["loss_label"] = self.class_loss(class_logits, targets.edge_classes, targets.edge_mask & has_tokens)
        return losses

    @override
    def decode(self, outputs: RelationformerOutputs, size: Sequence[int]) -> list[Graph]:
        edge_context, radius_context = self._make_pair_contexts(outputs)
        edge_logits = functools.partial(self.edge_head.forward_symmetric, edge_context)
        predict_radius = (
            None if self.radius_head is None else functools.partial(self.radius_head.forward_symmetric, radius_context)
        )
        return self.decoding(outputs.nodes[-1], edge_logits, predict_radius, size)

    @override
    def predict(
        self, inputs: Tensor, data_samples: list[GraphDataSample] | None = None, test_cfg: ConfigType | None = None
    ) -> list[GraphDataSample]:
        data_samples = super().predict(inputs, data_samples, test_cfg)
        for sample in data_samples:
            if "gt_graph" in sample:
                self._warn_if_out_of_tokens(len(sample.gt_graph.nodes))
            elif len(sample.pred_graph.nodes) > _TOKEN_EXHAUSTION_FRACTION * self.object_tokens:
                self._warn_if_out_of_tokens(None)
        return data_samples

    def _make_pair_contexts(self, outputs: RelationformerOutputs) -> tuple[PairContext, PairContext]:
        """Return the inputs of the edge head and of the radius head."""
        counts = [self.object_tokens, self.relation_tokens, self.radius_tokens]
        objects, relation, radius = outputs.tokens.split(counts, 1)
        edge_context = PairContext(objects, outputs.nodes[-1].centres.detach(), relation, outputs.maps[0])
        return edge_context, edge_context._replace(shared=radius if self.radius_tokens else relation)

    def _warn_if_out_of_tokens(self, node_count: int | None) -> None:
        """Warn, once, of a patch with more nodes than tokens; None stands for a prediction that used them all."""
        if not self._has_warned_of_tokens and (node_count is None or node_count > self.object_tokens):
            self._has_warned_of_tokens = True
            print_log(
                f"A patch has {node_count or 'probably more'} nodes, but the model has {self.object_tokens} object "
                "tokens, so the rest cannot be learned or found. Raise model.object_tokens or use smaller patches.",
                logger="current",
                level=logging.WARNING,
            )
