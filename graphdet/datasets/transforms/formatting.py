"""The last steps of a pipeline."""

from typing import override

import numpy as np
import torch
from mmcv.transforms import BaseTransform

from graphdet.graph import Graph, prune_straight_nodes, rasterize
from graphdet.registry import TRANSFORMS
from graphdet.structures import GraphDataSample

_METAINFO = ("name", "start", "spacing", "unit", "labelled", "inset")


@TRANSFORMS.register_module()
class PruneStraightNodes(BaseTransform):
    """Remove degree-2 nodes whose edges enclose more than `min_angle` degrees, as the papers do."""

    def __init__(self, min_angle: float = 160.0) -> None:
        self.min_angle = min_angle

    @override
    def transform(self, results: dict) -> dict:
        results["graph"] = prune_straight_nodes(results["graph"], self.min_angle)
        return results


@TRANSFORMS.register_module()
class PackGraphInputs(BaseTransform):
    """Leave `inputs`, a channels-first tensor, and `data_samples`, a `GraphDataSample`.

    Args:
        radius: The radius, in pixels, with which a graph without radii is drawn where a mask is required but missing.
    """

    def __init__(self, radius: float = 2.5) -> None:
        self.radius = radius

    @override
    def transform(self, results: dict) -> dict:
        metainfo = {key: results[key] for key in _METAINFO if key in results}
        inputs = torch.from_numpy(np.moveaxis(results["img"], -1, 0).astype(np.float32, order="C"))
        sample = GraphDataSample(metainfo=metainfo, gt_graph=results["graph"])
        if "mask" in results:
            mask = (
                self._rasterize_graph(results["graph"], inputs.shape[1:])
                if results["mask"] is None
                else results["mask"]
            )
            sample.gt_mask = torch.from_numpy(mask.astype(np.float32, order="C"))
        field_of_view = results.get("field_of_view")
        # A downstream transform that resizes the patch may not know of this map.
        if field_of_view is not None and field_of_view.shape == inputs.shape[1:]:
            sample.gt_field_of_view = torch.from_numpy(field_of_view.astype(np.float32, order="C")).half()
        return {"inputs": inputs, "data_samples": sample}

    def _rasterize_graph(self, graph: Graph, size: torch.Size) -> np.ndarray:
        radius = np.full(len(graph.edges), self.radius) if graph.radius is None else graph.radius
        return rasterize(graph.replace(radius=radius.clip(1)), size)  # a thinner tube would fall apart into pixels
