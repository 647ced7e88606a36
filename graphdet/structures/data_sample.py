"""One patch's label and prediction."""

from mmengine.structures import BaseDataElement
from torch import Tensor

from graphdet.graph import Graph


class GraphDataSample(BaseDataElement):
    """The ground truth and prediction of one patch. Its graphs are in its own pixels; any field may be absent.

    Its meta information is `name` (of its image), `start` (its first pixel there), `spacing` and `unit` (of the label
    file), `labelled`, `is_target` (the domain, in transfer learning), `inset` (where it begins in a larger input)
    and `is_window` (whether its graph will be stitched with others).

    Attributes:
        gt_graph: The ground truth.
        gt_mask: (*patch_size), if the dataset has `masks=True`.
        gt_field_of_view: (*patch_size) 1 in imaged tissue, 0 outside it and NaN where that is unknown.
        pred_graph: The prediction.
        candidates: The prediction with its low-scoring nodes and edges, which mAP ranks.
    """

    gt_graph: Graph
    gt_mask: Tensor
    gt_field_of_view: Tensor
    pred_graph: Graph
    candidates: Graph
