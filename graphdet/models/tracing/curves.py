"""The centrelines of a predicted mask, with bridges across its gaps. All lengths are in pixels."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphdet.graph import Graph
from graphdet.graph.from_mask import extract_centrelines, fit_tubes, prune_spurs, remove_small_components
from graphdet.graph.from_mask.widths import DEPTH
from graphdet.graph.gaps import propose_bridges
from graphdet.graph.ragged import expand_counts
from graphdet.graph.topology import label_components

_DEPTH_OFFSET = 0.2  # a centreline pixel lies a little beside the axis, and so is less deep than the radius
_MIN_RADIUS = 0.3  # a visible vessel is at least this thick, whatever its partial-volume fraction
_MAX_ISLAND_LENGTH = 100  # a longer component is not caused by texture
_BRIDGED = "bridged"  # an edge attribute: 1 on a bridge, else 0


class Curves(NamedTuple):
    """A graph with a node for each pixel.

    Attributes:
        graph: The skeleton, with the node attributes of `extract_centrelines`. Its `edge_score` is the mask's
            probability.
        is_bridge: (E,) marks the edges that were drawn across a gap.
    """

    graph: Graph
    is_bridge: np.ndarray


def trace_curves(mask: np.ndarray, logits: Tensor, gap: float) -> Curves:
    """Skeletonize a mask, and add a straight bridge from each endpoint that has a suitable target.

    Args:
        mask: The boolean segmentation.
        logits: Its logits, on any device.
        gap: The maximum length of a bridge.
    """
    skeleton = extract_centrelines(mask).without_isolated_nodes()
    graph = _add_bridges(skeleton, propose_bridges(skeleton, gap))
    pixels = torch.from_numpy(np.rint(graph.nodes).astype(int)).to(logits.device)
    probability = logits[pixels.unbind(1)].sigmoid().cpu().numpy()
    is_bridge = np.arange(len(graph.edges)) >= len(skeleton.edges)
    graph = graph.with_attributes(edges={_BRIDGED: is_bridge.astype(float)})
    return Curves(graph.replace(edge_score=probability[graph.edges].mean(1)), is_bridge)


def finish_curves(
    graph: Graph, is_kept: np.ndarray, mask: np.ndarray, cover: np.ndarray | None, min_spur: float, speck: float
) -> Graph:
    """Prune, smooth and measure the curves that were kept, as `mask_to_graph` does.

    Args:
        graph: The graph of a `Curves`.
        is_kept: Marks the edges that are vessels.
        mask: The segmentation in which they were traced.
        cover: The partial-volume fraction of each pixel. Without it, a radius is the depth in the mask.
        min_spur: The minimum length by which a side branch protrudes from its parent.
        speck: The minimum length of a connected component.

    Returns:
        The curves with their radii.
    """
    kept = graph.select_edges(is_kept)
    on_bridge = np.isin(np.arange(len(graph.nodes)), graph.edges[graph.edge_attributes[_BRIDGED] > 0])
    dropped = graph.select_nodes((kept.degrees == 0) & ~on_bridge)
    graph = remove_small_components(prune_spurs(kept.without_isolated_nodes(), mask, min_spur), speck)
    graph = fit_tubes(graph, mask, cover, dropped)
    assert graph.radius is not None
    depth_radius = graph.node_attributes[DEPTH][graph.edges].mean(1) + _DEPTH_OFFSET
    is_bridge = graph.edge_attributes[_BRIDGED] > 0  # it holds no volume, and so is as wide as its ends
    radius = (
        depth_radius if cover is None else np.where(is_bridge, np.maximum(depth_radius, graph.radius), graph.radius)
    )
    return graph.replace(radius=radius.clip(_MIN_RADIUS), edge_attributes={})


def remove_unlikely_components(graph: Graph, min_probability: float) -> Graph:
    """Remove the short connected components whose mean `edge_score` is below `min_probability`."""
    assert graph.edge_score is not None
    if not min_probability:
        return graph
    components = label_components(len(graph.nodes), graph.edges)[graph.edges[:, 0]]
    lengths = np.bincount(components, graph.lengths)
    is_likely = np.bincount(components, graph.lengths * graph.edge_score) >= min_probability * lengths
    is_kept = is_likely | (lengths > _MAX_ISLAND_LENGTH)
    return graph.select_edges(is_kept[components]).without_isolated_nodes()


def _add_bridges(skeleton: Graph, ends: np.ndarray) -> Graph:
    """Join each of (K, 2) pairs of nodes by a chain of new ones, about a pixel apart."""
    first, second = skeleton.nodes[ends.T]
    step_counts = np.ceil(np.linalg.norm(second - first, axis=1)).astype(int).clip(2)
    bridge_indices, position = expand_counts(step_counts - 1)  # a row for each new node
    fractions = (position + 1) / step_counts[bridge_indices]
    points = first[bridge_indices] + fractions[:, None] * (second - first)[bridge_indices]

    new_nodes = len(skeleton.nodes) + np.arange(len(bridge_indices))
    previous = np.where(position == 0, ends[bridge_indices, 0], new_nodes - 1)
    is_last = position == step_counts[bridge_indices] - 2
    edges = [skeleton.edges, np.stack([previous, new_nodes], 1), np.stack([new_nodes[is_last], ends[:, 1]], 1)]

    # A bridge from a thin vessel may end in the middle of a thick one.
    widths = {
        name: np.concatenate([values, values[ends].min(1)[bridge_indices]])
        for name, values in skeleton.node_attributes.items()
    }
    return skeleton.replace(
        nodes=np.concatenate([skeleton.nodes, points]), edges=np.concatenate(edges), node_attributes=widths
    )
