"""Relationformer's boxes around nodes and edges, on which mAP is computed.

A box is a (2, D) array of its lower and upper corner, in units of the patch size.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from graphdet.graph import Graph

BoxType = Literal["node", "edge"]

NODE_BOX_SIZE = 0.2
_EDGE_PADDING_3D = 0.1
# In 2D only a thin box is padded, so its size is discontinuous at the limit. This keeps mAP comparable with the papers.
_EDGE_PADDING_2D = 0.075
_MAX_PADDED_SIZE_2D = 0.2


def compute_boxes(graph: Graph, box_type: BoxType, patch_size: Sequence[float]) -> np.ndarray:
    """Compute the box around each node or each edge.

    Args:
        graph: A graph in pixels.
        box_type: "node" or "edge".
        patch_size: The number of pixels along each axis that counts as 1.

    Returns:
        (N or E, 2, D) lower and upper corners.
    """
    nodes = graph.nodes / patch_size
    if box_type == "node":
        return np.stack([nodes - NODE_BOX_SIZE / 2, nodes + NODE_BOX_SIZE / 2], axis=1)
    ends = nodes[graph.edges]
    low = ends.min(1)
    high = ends.max(1)
    padding = _EDGE_PADDING_3D if graph.spatial_dims == 3 else _EDGE_PADDING_2D * (high - low < _MAX_PADDED_SIZE_2D)
    return np.stack([low - padding, high + padding], axis=1)


def compute_box_iou(first: np.ndarray, second: np.ndarray, generalized: bool = False) -> np.ndarray:
    """Compute the intersection over union (IoU) of boxes.

    Args:
        first: (..., 2, D) boxes.
        second: Boxes that broadcast against `first`.
        generalized: Whether to subtract the empty fraction of the enclosing box, which also ranks disjoint boxes.

    Returns:
        (...) values of at most 1.
    """
    first_low, first_high = np.moveaxis(first, -2, 0)
    second_low, second_high = np.moveaxis(second, -2, 0)
    intersection = (np.minimum(first_high, second_high) - np.maximum(first_low, second_low)).clip(0).prod(-1)
    union = (first_high - first_low).prod(-1) + (second_high - second_low).prod(-1) - intersection
    if not generalized:
        return intersection / union
    enclosing = (np.maximum(first_high, second_high) - np.minimum(first_low, second_low)).prod(-1)
    return intersection / union - 1 + union / enclosing
