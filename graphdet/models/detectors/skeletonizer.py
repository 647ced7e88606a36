"""The baseline for the tracer."""

from dataclasses import dataclass
from typing import override

from graphdet.graph.from_mask import mask_to_graph
from graphdet.models.detectors.base import Prediction
from graphdet.models.detectors.dense import DenseDetector, DenseSettings
from graphdet.models.heads.dense_head import DenseMaps
from graphdet.models.settings import pixel_field
from graphdet.models.tracing.segmentation import Segmentation
from graphdet.registry import MODELS


@dataclass(frozen=True)
class SkeletonizerSettings(DenseSettings):
    """The settings of the `Skeletonizer`.

    Attributes:
        min_spur: Side branches shorter than so many pixels are removed.
    """

    min_spur: float = pixel_field(6, alternatives=(2, 4, 10, 16, 24))


@MODELS.register_module()
class Skeletonizer(DenseDetector):
    """Segments an image, and then converts the mask to a graph as `mask2graph` does."""

    SETTINGS = SkeletonizerSettings

    @override
    def _trace(self, dense: DenseMaps, settings: SkeletonizerSettings) -> Prediction:
        segmentation = Segmentation.from_maps(dense, settings.mask, settings.pinhole)
        graph = mask_to_graph(segmentation.mask, None, settings.tolerance, settings.min_spur, cover=segmentation.cover)
        return Prediction(graph, graph)
