"""Graphs as padded tensors.

Shapes throughout the model: B samples, N nodes, E edges, Q object tokens, P pairs, C channels, D spatial axes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphdet.graph import Graph
from graphdet.structures.classes import UNSCORED, Classes, encode_labels
from graphdet.structures.data_sample import GraphDataSample


def to_unit(nodes: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Turn `nodes` from array indices into the model's coordinates, in which a patch of `size` spans 0 to 1."""
    return (nodes + 0.5) / size


def to_pixels(nodes: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Undo `to_unit`."""
    return nodes * size - 0.5


def gather_rows(table: Tensor, index: Tensor) -> Tensor:
    """Look up each sample's own rows: `table[b, index[b, ...]]`.

    Args:
        table: (B, N, *rest) rows of each sample.
        index: (B, *any) row indices.

    Returns:
        (B, *any, *rest).
    """
    batch, rows = table.shape[:2]
    first_rows = torch.arange(batch, device=index.device).view(-1, *[1] * (index.ndim - 1)) * rows
    selected = table.flatten(0, 1).index_select(0, (index + first_rows).flatten())
    return selected.view(*index.shape, *table.shape[2:])


class GraphBatch(NamedTuple):
    """The targets of a batch. There is always room for two nodes and one edge, so that no axis is empty.

    Attributes:
        nodes: (B, N, D) from 0 to 1, in array order.
        node_mask: (B, N), false for padding.
        edges: (B, E, 2) indices into `nodes`.
        edge_mask: (B, E), false for padding.
        radius: (B, E) in pixels.
        radius_mask: (B, E), false also for an edge without a radius.
        labelled: (B,), false for a sample that takes no part in the graph losses.
        is_target: (B,) the domain, in transfer learning.
        masks: (B, *size) from 0 to 1, if the dataset gives them.
        field_of_view: (B, *size) 1 in imaged tissue, 0 outside it and NaN where that is unknown. It comes with `masks`.
        edge_classes: (B, E) indices into the detector's `classes`, or `UNSCORED`; None if it has no classes.
    """

    nodes: Tensor
    node_mask: Tensor
    edges: Tensor
    edge_mask: Tensor
    radius: Tensor
    radius_mask: Tensor
    labelled: Tensor
    is_target: Tensor
    masks: Tensor | None = None
    field_of_view: Tensor | None = None
    edge_classes: Tensor | None = None

    @classmethod
    def from_samples(cls, samples: Sequence[GraphDataSample], size: Sequence[int]) -> GraphBatch:
        """Pad the labels of `samples`, whose patches have that `size`, to one length."""
        graphs = [sample.gt_graph for sample in samples]
        node_count = max(2, *(len(graph.nodes) for graph in graphs))
        edge_count = max(1, *(len(graph.edges) for graph in graphs))
        radii = [np.zeros(0) if graph.radius is None else graph.radius for graph in graphs]
        has_masks = "gt_mask" in samples[0]
        return cls(
            *_pad_arrays([to_unit(graph.nodes, size) for graph in graphs], node_count, np.float32),
            *_pad_arrays([graph.edges for graph in graphs], edge_count, np.int64),
            *_pad_arrays(radii, edge_count, np.float32),
            labelled=torch.tensor([sample.get("labelled", True) for sample in samples]),
            is_target=torch.tensor([sample.get("is_target", True) for sample in samples]),
            masks=torch.stack([sample.gt_mask for sample in samples]) if has_masks else None,
            field_of_view=torch.stack(list(map(_get_field_of_view, samples))) if has_masks else None,
        )

    def with_classes(self, samples: Sequence[GraphDataSample], classes: Classes) -> GraphBatch:
        """Return the batch with `edge_classes`, from the labels of the `samples` that it was built from."""
        if not classes:
            return self
        indices = [encode_labels(sample.gt_graph, classes) for sample in samples]
        padded, is_edge = _pad_arrays(indices, self.edges.shape[1], np.int64)
        return self._replace(edge_classes=padded.where(is_edge, UNSCORED))

    def to(self, device: torch.device) -> GraphBatch:
        """Move every tensor to a device."""
        moved: list[Any] = [None if tensor is None else tensor.to(device) for tensor in self]
        return GraphBatch(*moved)

    def only(self, is_chosen: Tensor) -> GraphBatch:
        """Return the same batch, in which only the samples of a (B,) mask have labels."""
        return self._replace(
            node_mask=self.node_mask & is_chosen[:, None],
            edge_mask=self.edge_mask & is_chosen[:, None],
            radius_mask=self.radius_mask & is_chosen[:, None],
            labelled=self.labelled & is_chosen,
        )

    def graph(self, index: int, size: Sequence[int]) -> Graph:
        """Return the graph of the sample at `index` again, in the pixels of a patch of that `size`."""
        nodes = to_pixels(self.nodes[index].cpu().numpy(), size)
        edges = self.edges[index][self.edge_mask[index]].cpu().numpy()
        radius = self.radius[index][self.radius_mask[index]].cpu().numpy()
        graph = Graph(nodes, edges, radius if len(radius) else None, shape=tuple(size))
        return graph.select_nodes(self.node_mask[index].cpu().numpy())

    def degrees(self) -> Tensor:
        """Return the (B, N) number of edges at each node."""
        is_real_end = self.edge_mask.long().repeat_interleave(2, 1)
        return torch.zeros_like(self.node_mask, dtype=torch.long).scatter_add_(1, self.edges.flatten(1), is_real_end)

    def adjacency(self) -> Tensor:
        """Return the symmetric (B, N, N) mask of the pairs of nodes that an edge joins."""
        batch, count = self.node_mask.shape
        pair_indices = self.edges[..., 0] * count + self.edges[..., 1]
        edge_counts = self.nodes.new_zeros(batch, count * count).scatter_add_(1, pair_indices, self.edge_mask.float())
        directed = edge_counts.view(batch, count, count) > 0
        return directed | directed.mT


def _get_field_of_view(sample: GraphDataSample) -> Tensor:
    """Return the sample's field of view, which is the whole patch if the dataset gives none."""
    if "gt_field_of_view" in sample:
        return sample.gt_field_of_view
    return torch.ones_like(sample.gt_mask, dtype=torch.half)


def _pad_arrays(arrays: Sequence[np.ndarray], length: int, dtype: type) -> tuple[Tensor, Tensor]:
    """Stack `arrays`, padded with zeros to `length` rows, and return that with the mask of the unpadded rows."""
    mask = np.arange(length) < np.array([len(array) for array in arrays])[:, None]
    values = np.zeros((*mask.shape, *arrays[0].shape[1:]), dtype)
    values[mask] = np.concatenate(arrays)
    return torch.from_numpy(values), torch.from_numpy(mask)
