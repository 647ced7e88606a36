"""Training targets for the refinement heads, from the ground truth. All lengths are in pixels."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from graphdet.graph import Graph
from graphdet.graph.from_mask.widths import DEPTH
from graphdet.metrics.arc_length import ArcLengthGraph
from graphdet.metrics.boxes import BoxType, compute_box_iou, compute_boxes
from graphdet.models.tracing.sketches import Sketch, compute_border_distances

_SAMPLE_SPACING = 1.5  # between the points at which the true graph is sampled
_MATCH_DISTANCE = 3.0
_MIN_MATCHED_FRACTION = 0.8  # the fraction of a true branch that lies on the true vessels
_SPUR_SLOPE = 0.35  # a branch whose endpoint is farther from the truth than this fraction of its length is a spur
_BORDER_DISTANCE = 2.0
_MIN_ASPECT_RATIO = 3.5  # length over depth; a more slender branch is no bump of the wall
_MAX_FALSE_LINK_LENGTH = 30.0  # a longer branch on the true vessels is no false link between them
_MAX_DETOUR_RATIO = 1.5  # a link is false if the true route between its ends is this many times as long
_MIN_IOU = 0.5  # mAP's thresholds run from here to 0.95


def label_branches(sketch: Sketch, truth: Graph, mask: np.ndarray) -> np.ndarray:
    """Mark the branches that lie on the true vessels, and are neither a spur nor a false link between two.

    Args:
        sketch: The sketch of `build_branch_sketch`.
        truth: The patch's graph.
        mask: The patch's true mask, from 0 to 1.
    """
    graph = sketch.graph
    if not len(truth.edges) or not len(graph.edges):
        return np.zeros(len(graph.edges), bool)
    tracks = ArcLengthGraph(truth)
    samples = tracks.sample_segments(_SAMPLE_SPACING)[0]
    true_points = KDTree(tracks.compute_positions(samples))
    is_inside = mask[tuple(np.moveaxis(np.rint(sketch.paths).astype(int), -1, 0))] > 0.5
    is_near = true_points.query(sketch.paths)[0] < _MATCH_DISTANCE
    is_true = (is_inside | is_near).mean(1) > _MIN_MATCHED_FRACTION

    # Where a straight true edge stands for a curved vessel, the two leave the patch at different points.
    truth_distances, nearest_sample = true_points.query(graph.nodes)
    chords = graph.lengths
    leaves_patch = (compute_border_distances(graph) < _BORDER_DISTANCE)[graph.edges].any(1)
    is_slender = chords > _MIN_ASPECT_RATIO * graph.node_attributes[DEPTH][graph.edges].max(1)
    endpoint_distances = np.where(graph.degrees == 1, truth_distances, 0)[graph.edges].max(1)
    is_spur = endpoint_distances > _SPUR_SLOPE * chords + 0.5
    is_true &= ~is_spur | (leaves_patch & is_slender)

    ends_on_truth = ~leaves_patch & (truth_distances[graph.edges] < _MATCH_DISTANCE).all(1)
    link_indices = np.flatnonzero(is_true & (chords < _MAX_FALSE_LINK_LENGTH) & (ends_on_truth | ~is_inside.all(1)))
    if len(link_indices):
        first, second = nearest_sample[graph.edges[link_indices].T]
        true_routes = dijkstra(tracks.build_adjacency(samples), indices=first, limit=3 * _MAX_FALSE_LINK_LENGTH)[
            np.arange(len(first)), second
        ]
        path_lengths = np.linalg.norm(np.diff(sketch.paths[link_indices], axis=1), axis=2).sum(1)
        is_true[link_indices] = (
            true_routes < _MAX_DETOUR_RATIO * np.maximum(chords[link_indices], path_lengths) + 2 * _MATCH_DISTANCE
        )
    return is_true


def match_to_truth(
    graph: Graph, truth: Graph, element_type: BoxType, patch_size: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Match nodes or edges to the true ones by the boxes of mAP.

    Args:
        graph: The prediction.
        truth: The patch's graph.
        element_type: "node" or "edge".
        patch_size: The patch size, which sets the size of the boxes.

    Returns:
        For each node or edge, the true one whose box it overlaps most, and the fraction of mAP's thresholds that it
        passes. Of several matched to one true box, all but the best get 0.
    """
    predicted_boxes = compute_boxes(graph, element_type, patch_size)
    true_boxes = compute_boxes(truth, element_type, patch_size)
    if not len(predicted_boxes) or not len(true_boxes):
        return np.zeros(len(predicted_boxes), int), np.zeros(len(predicted_boxes))
    iou = compute_box_iou(predicted_boxes[:, None], true_boxes)
    matches = iou.argmax(1)
    best_iou = iou.max(1)
    best_iou_by_truth = np.zeros(len(true_boxes))
    np.maximum.at(best_iou_by_truth, matches, best_iou)
    passed_fraction = (2 * (best_iou - _MIN_IOU) + 0.05).clip(0, 1)
    return matches, np.where((best_iou == best_iou_by_truth[matches]) & (best_iou >= _MIN_IOU), passed_fraction, 0)
