"""Transferring the classes of pixels to the `label` of edges."""

import numpy as np

from graphdet.graph import Graph
from graphdet.io.masks import Mask

_POINTS_PER_EDGE = 9


def decode_class_map(class_map: Mask, numbers: np.ndarray) -> np.ndarray:
    """Convert `numbers` from `class_map.labels` to edge labels. In a palette image, the index is the class."""
    return class_map.decode_labels(numbers, use_names=class_map.image.palette is None)


def sample_edge_labels(graph: Graph, class_map: np.ndarray) -> np.ndarray:
    """Return the (E,) most frequent non-zero value of `class_map` along each edge, or 0 if there is none."""
    starts, ends = graph.nodes[graph.edges.T]
    positions = (np.arange(_POINTS_PER_EDGE) + 0.5) / _POINTS_PER_EDGE
    points = starts[:, None] + positions[:, None] * (ends - starts)[:, None]
    pixels = np.rint(points).astype(int).clip(0, np.subtract(class_map.shape, 1))
    values = class_map[tuple(np.moveaxis(pixels, -1, 0))]
    votes = (values[:, :, None] == values[:, None]).sum(-1) * (values != 0)
    return values[np.arange(len(values)), votes.argmax(1)]
