"""Vesselformer's radius error over matched edges."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree

from graphdet.graph import Graph
from graphdet.metrics.boxes import compute_box_iou, compute_boxes

# An assignment takes cubic time, so a large graph is assigned in blocks.
_TRUE_EDGES_PER_BLOCK = 256
_MAX_PREDICTED_EDGES_PER_BLOCK = 4096
_RADIUS_COST_WEIGHT = 1e-9  # breaks ties between edges that have the same box, such as parallel vessels


def compute_edge_radius_error(truth: Graph, prediction: Graph, patch_size: Sequence[float]) -> float | None:
    """Assign predicted edges to true edges by the generalized IoU of their boxes, and compare their radii.

    Args:
        truth: The ground truth.
        prediction: A graph on the same grid.
        patch_size: The patch size, which scales the boxes.

    Returns:
        The mean absolute difference, or None if there are no radii to compare. A prediction without edges scores the
        mean true radius.
    """
    if truth.radius is None or not len(truth.edges):
        return None
    if not len(prediction.edges):
        return float(truth.radius.mean())
    if prediction.radius is None:
        return None
    true_boxes = compute_boxes(truth, "edge", patch_size)
    predicted_boxes = compute_boxes(prediction, "edge", patch_size)
    errors = []
    for true, predicted in _split_into_blocks(true_boxes, predicted_boxes):
        differences = abs(truth.radius[true, None] - prediction.radius[predicted])
        overlaps = compute_box_iou(true_boxes[true, None], predicted_boxes[predicted], generalized=True)
        assignment = linear_sum_assignment(_RADIUS_COST_WEIGHT * differences - overlaps)
        errors.append(differences[assignment])
    return float(np.concatenate(errors).mean())


def _split_into_blocks(true_boxes: np.ndarray, predicted_boxes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the indices of a block of adjacent true boxes, and of the predicted boxes that are nearest to them."""
    tree = KDTree(true_boxes.reshape(len(true_boxes), -1))
    block_starts = np.arange(_TRUE_EDGES_PER_BLOCK, len(true_boxes), _TRUE_EDGES_PER_BLOCK)
    true_blocks = np.split(tree.indices, block_starts)  # the tree's order keeps neighbours together

    distances, nearest = tree.query(predicted_boxes.reshape(len(predicted_boxes), -1))
    block_indices = np.argsort(tree.indices)[nearest] // _TRUE_EDGES_PER_BLOCK
    by_block = np.lexsort([distances, block_indices])
    predicted_blocks = np.split(by_block, np.searchsorted(block_indices[by_block], np.arange(1, len(true_blocks))))
    for true, predicted in zip(true_blocks, predicted_blocks):
        yield true, predicted[:_MAX_PREDICTED_EDGES_PER_BLOCK]
