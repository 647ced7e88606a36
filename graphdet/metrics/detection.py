"""Mean average precision (mAP) and recall (mAR) of nodes and edges, by the rules of COCO.

Detections are matched here with a spatial index, because pycocotools compares all pairs in Python. pycocotools then
computes precision and recall from the matches.
"""

import contextlib
import io
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from pycocotools.cocoeval import COCOeval
from scipy.spatial import KDTree

from graphdet.graph import Graph
from graphdet.metrics.boxes import NODE_BOX_SIZE, BoxType, compute_box_iou, compute_boxes

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_BOXES_PER_BATCH = 2048  # bounds the memory for their neighbours


class Detections(NamedTuple):
    """The matched nodes or edges of one prediction.

    Attributes:
        scores: (K,) the detections' scores, in descending order.
        is_matched: (thresholds, K) whether each detection matches a true box.
        true_count: The number of true boxes.
    """

    scores: np.ndarray
    is_matched: np.ndarray
    true_count: int


def match_boxes(
    truth: Graph, prediction: Graph, box_type: BoxType, patch_size: Sequence[float], max_count: int | None
) -> Detections:
    """Match each detection, in descending order of score, with the unmatched true box of highest IoU.

    Args:
        truth: The ground truth.
        prediction: A graph on the same grid. Without scores, all its detections have the same rank.
        box_type: Whether to match nodes or edges.
        patch_size: The patch size, which scales the boxes.
        max_count: The maximum number of detections, or None for all.

    Returns:
        The detections, with their matches at each of `IOU_THRESHOLDS`.
    """
    true_boxes = compute_boxes(truth, box_type, patch_size)
    predicted_boxes = compute_boxes(prediction, box_type, patch_size)
    scores = prediction.node_score if box_type == "node" else prediction.edge_score
    if scores is None:
        scores = np.ones(len(predicted_boxes))
    ranking = np.argsort(-scores, kind="stable")[:max_count]

    overlaps = list(_find_overlaps(predicted_boxes[ranking], true_boxes, box_type))
    is_matched = np.zeros((len(IOU_THRESHOLDS), len(ranking)), bool)
    for row, threshold in zip(is_matched, IOU_THRESHOLDS.tolist()):
        row[_match_greedily(overlaps, threshold)] = True
    return Detections(scores[ranking], is_matched, len(true_boxes))


def _find_overlaps(predicted: np.ndarray, true: np.ndarray, box_type: BoxType) -> Iterator[tuple[int, int, float]]:
    """Yield each (detection, true box, IoU) that reaches the lowest threshold, by detection and by descending IoU."""
    coordinate_count = 2 * true.shape[2]
    tree = KDTree(true.reshape(-1, coordinate_count))
    for first in range(0, len(predicted), _BOXES_PER_BATCH):
        batch = predicted[first : first + _BOXES_PER_BATCH]
        # At an IoU of 0.5, no coordinate differs from the true box's by more than the detection's longest extent, or by
        # more than a third of it if both boxes have the same size.
        max_distance = NODE_BOX_SIZE / 3 if box_type == "node" else (batch[:, 1] - batch[:, 0]).max(1)
        neighbours = tree.query_ball_point(batch.reshape(-1, coordinate_count), max_distance + 1e-9, p=np.inf)
        detection = first + np.repeat(np.arange(len(batch)), list(map(len, neighbours)))
        target = np.fromiter(itertools.chain.from_iterable(neighbours), int, len(detection))

        iou = compute_box_iou(predicted[detection], true[target])
        kept = np.flatnonzero(iou >= IOU_THRESHOLDS[0])
        ranked = kept[np.lexsort([-target[kept], -iou[kept], detection[kept]])]  # COCO breaks ties by the last index
        yield from zip(detection[ranked].tolist(), target[ranked].tolist(), iou[ranked].tolist())


def _match_greedily(overlaps: list[tuple[int, int, float]], threshold: float) -> list[int]:
    """Return the detections that match a true box at one IoU `threshold`."""
    detection_by_target: dict[int, int] = {}
    last_matched = -1
    for detection, target, iou in overlaps:
        if iou >= threshold and detection != last_matched and target not in detection_by_target:
            detection_by_target[target] = detection
            last_matched = detection
    return list(detection_by_target.values())


def compute_map_and_mar(images: Sequence[Detections]) -> tuple[float, float]:
    """Return the mAP and mAR of the pooled detections. Without true boxes, both are 1 if there are no detections."""
    max_detection_count = max(len(image.scores) for image in images)
    if not any(image.true_count for image in images):
        return (0.0, 0.0) if max_detection_count else (1.0, 1.0)

    coco = COCOeval(iouType="bbox")
    coco.params.imgIds = list(range(len(images)))
    coco.params.catIds = [0]
    coco.params.areaRng = [[0, np.inf]]
    coco.params.maxDets = [max_detection_count]
    # `COCOeval.evaluate` would set these two attributes.
    coco._paramsEval = coco.params
    coco.evalImgs = [
        dict(dtScores=scores, dtMatches=is_matched, dtIgnore=np.zeros_like(is_matched), gtIgnore=np.zeros(true_count))
        for scores, is_matched, true_count in images
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        coco.accumulate()
    precision = coco.eval["precision"].mean().round(12)  # COCO's epsilon would keep a perfect score below 1
    return float(precision), float(coco.eval["recall"].mean())
