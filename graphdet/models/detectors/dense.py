"""The base class of the detectors that trace a predicted segmentation."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, override

import numpy as np
import torch
from torch import Tensor

from graphdet.errors import InputError
from graphdet.graph import Graph
from graphdet.graph.windows import choose_window_size
from graphdet.models.classification import attach_class_logits
from graphdet.models.detectors.base import (
    GraphDetector,
    Prediction,
    WindowPrediction,
    drop_unlearned_radii,
    get_backbone_widths,
    list_flip_axes,
)
from graphdet.models.heads.dense_head import STRIDE, DenseMaps
from graphdet.models.layers import flatten_cells, to_channels_last
from graphdet.models.losses.heatmap_loss import find_cells, sample_edge_points
from graphdet.models.pyramid import blend_class_maps, downsample, fuse_pyramid_level
from graphdet.models.settings import DetectorSettings, pixel_field, probability_field
from graphdet.ops.precision import has_fast_bfloat16
from graphdet.registry import MODELS, ConfigType, build_component
from graphdet.structures import GraphBatch, GraphDataSample, gather_rows

_WINDOW_PIXELS = {2: 1 << 22, 3: 1 << 24}
_MAX_WINDOW_SIZE = 4096  # the memory of `LocalContrast` grows with the square of a window's longest axis
_CLASS_POINTS_PER_CELL = 16  # samples of a patch's true edges, per cell along its longest axis
_EDGE_SAMPLE_FRACTIONS = np.linspace(0.1, 0.9, 5)
_AVERAGED_MAPS = ("mask", "cover", "classes")


@dataclass(frozen=True)
class DenseSettings(DetectorSettings):
    """The settings of a detector that predicts a segmentation.

    Attributes:
        tolerance: The maximum distance of an edge from the centreline, in pixels. Training makes it infinite if the
            ground truth has almost no degree-2 nodes.
        mask: The foreground probability threshold.
        pinhole: Holes of fewer pixels are filled.
        coarse_levels: The number of downsampled pyramid levels that are also segmented. Training turns this on if the
            ground truth has thick vessels.
        coarse_start: The downsampling factor of the first such level. Each further level is halved.
        thick: The minimum radius, in a coarse level's pixels, of a vessel that is taken from that level.
        coarse_classes: The weight of the first coarse level in the class logits. It sees further along each vessel.
        auto_scale: Choose each image's resolution from its vessels, unless a spacing or scale determines it.
        field_of_view: The probability threshold for imaged tissue, if the model predicts it.
    """

    tolerance: float = pixel_field(2.5)
    mask: float = probability_field(0.5, alternatives=(0.08, 0.15, 0.25, 0.35, 0.65, 0.8))
    pinhole: float = pixel_field(8, alternatives=(0, 4, 12, 20))
    coarse_levels: int = pixel_field(0)
    coarse_start: int = pixel_field(2)
    thick: float = pixel_field(4)
    coarse_classes: float = probability_field(0.0)
    auto_scale: bool = False
    field_of_view: float = probability_field(0.5)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tolerance == 0:
            raise InputError("the setting 'tolerance' must be > 0 pixels; got 0.")
        if self.mask in (0, 1):
            raise InputError(f"the setting 'mask' must be > 0 and < 1; got {self.mask:g}.")
        if self.coarse_levels not in range(5):
            raise InputError(f"the setting 'coarse_levels' must be an integer from 0 to 4; got {self.coarse_levels}.")
        if self.coarse_start not in (2, 4):
            raise InputError(f"the setting 'coarse_start' must be 2 or 4; got {self.coarse_start}.")


class DenseOutputs(NamedTuple):
    """The outputs of `DenseDetector._forward`."""

    maps: list[Tensor]
    tokens: Tensor  # the cells of the coarsest map
    dense: DenseMaps


class DenseDetector(GraphDetector):
    """A U-Net that runs on images of any size. A subclass turns one image's maps into a graph, in `_trace`.

    Args:
        backbone: The feature extractor, whose finest map has a stride of 2 or 4.
        neck: Merges the context of the coarser maps into the finest.
        head: Predicts `DenseMaps` from the finest map.
        mask_loss: The segmentation loss.
        contrast: An input layer before the backbone, such as `LocalContrast`.
        cover_loss: The loss of the partial-volume fraction (cover), which the head then predicts.
        heatmap_loss: The loss of the node and centreline heatmaps.
        field_of_view_loss: The loss of the field of view, which the head then predicts.
        field_of_view_head: A network that predicts it instead, from the image, such as `FieldOfViewHead`.
        class_loss: The loss of the class map, if the model has `classes`. By default a `ClassLoss`.
        tolerance: The initial value of that setting.
        thresholds: The initial values of other settings, which a `ThresholdTuningHook` may improve.
        options: The arguments of `GraphDetector`.
    """

    SETTINGS: ClassVar[type[DetectorSettings]] = DenseSettings
    is_thread_safe = True

    def __init__(
        self,
        backbone: ConfigType,
        neck: ConfigType,
        head: ConfigType,
        mask_loss: ConfigType,
        contrast: ConfigType | None = None,
        cover_loss: ConfigType | None = None,
        heatmap_loss: ConfigType | None = None,
        tolerance: float | None = None,
        thresholds: Mapping[str, float] | None = None,
        field_of_view_loss: ConfigType | None = None,
        class_loss: ConfigType | None = None,
        field_of_view_head: ConfigType | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.contrast = self.build_component(contrast, in_channels=self.in_channels)
        self.backbone = self.build_component(
            backbone, in_channels=self.contrast.out_channels if contrast else self.in_channels
        )
        self.neck = self.build_component(neck, in_channels=get_backbone_widths(self.backbone, neck))
        self.field_of_view_head = self.build_component(field_of_view_head)
        shares_head = field_of_view_loss is not None and field_of_view_head is None
        optional_outputs = dict(cover=cover_loss is not None, field_of_view=shares_head)
        self.head = self.build_component(
            head, in_channels=self.neck.out_channels[0], class_count=len(self.classes), **optional_outputs
        )
        self.mask_loss = self.build_component(mask_loss)
        self.cover_loss = self.build_component(cover_loss)
        self.heatmap_loss = self.build_component(heatmap_loss)
        self.field_of_view_loss = self.build_component(field_of_view_loss)
        self.class_loss = self.build_component(class_loss or dict(type="ClassLoss"))
        self.predicts_field_of_view = bool(field_of_view_head or getattr(self.head, "field_of_view_output", None))
        self._initialize_settings(**{"tolerance": tolerance, **(thresholds or {})})

    def build_component(self, cfg: ConfigType | None, **defaults: Any) -> Any:
        """Build a component from its `cfg`, with `spatial_dims` and those `defaults` that it accepts."""
        return build_component(MODELS, cfg, spatial_dims=self.spatial_dims, **defaults)

    @abstractmethod
    def _trace(self, dense: DenseMaps, settings: Any) -> Prediction:
        """Extract the graph from one image's `dense` maps, which have no batch axis."""

    @override
    @torch.no_grad()
    def predict(
        self, inputs: Tensor, data_samples: list[GraphDataSample] | None = None, test_cfg: ConfigType | None = None
    ) -> list[GraphDataSample]:
        settings = self.test_cfg.updated(test_cfg)
        predictions = [self._trace_with_classes(dense, settings) for dense in self.forward_windows(inputs, settings)]
        return self._fill_samples(data_samples, predictions, settings)

    @override
    def forward_windows(self, inputs: Tensor, settings: DenseSettings) -> list[DenseMaps]:
        windows = self._segment(inputs, settings.flips).unbind()
        factor = 1
        for level in range(int(settings.coarse_levels)):
            step = 2 if level else int(settings.coarse_start)
            factor *= step
            inputs = downsample(inputs, step)
            coarse_windows = self._segment(inputs, settings.flips).unbind()
            if level == 0 and self.classes and settings.coarse_classes:
                windows = [
                    blend_class_maps(*pair, factor, settings.coarse_classes) for pair in zip(windows, coarse_windows)
                ]
            windows = [
                fuse_pyramid_level(fine, coarse, factor, settings.thick)
                for fine, coarse in zip(windows, coarse_windows)
            ]
        return windows

    @override
    def postprocess_window(self, output: DenseMaps, settings: DenseSettings) -> WindowPrediction:
        candidates, graph = (
            drop_unlearned_radii(graph, settings) for graph in self._trace_with_classes(output, settings)
        )
        if output.field_of_view is None:
            return WindowPrediction(candidates, graph, output.mask)
        field_of_view = output.field_of_view.sigmoid() >= settings.field_of_view
        return WindowPrediction(candidates, graph, output.mask, field_of_view.cpu().numpy())

    @override
    def window_size(self, shape: Sequence[int]) -> tuple[int, ...]:
        return choose_window_size(shape, _WINDOW_PIXELS[self.spatial_dims], _MAX_WINDOW_SIZE)

    @override
    def loss_from(self, outputs: DenseOutputs, targets: GraphBatch) -> dict[str, Tensor]:
        losses = self.mask_loss(outputs.dense.mask, targets)
        if self.cover_loss is not None and outputs.dense.cover is not None:
            losses |= self.cover_loss(outputs.dense.cover, targets)
        if self.heatmap_loss is not None:
            losses |= self.heatmap_loss(outputs.dense.heatmaps, targets)
        if self.field_of_view_loss is not None and outputs.dense.field_of_view is not None:
            losses |= self.field_of_view_loss(outputs.dense.field_of_view, targets)
        if outputs.dense.classes is not None and targets.edge_classes is not None:
            losses["loss_label"] = self._compute_class_loss(outputs.dense.classes, targets, targets.edge_classes)
        return losses

    def _compute_class_loss(self, class_map: Tensor, targets: GraphBatch, edge_classes: Tensor) -> Tensor:
        """Compare `class_map` with the labels along the true centrelines, so that a vessel counts by its length."""
        shape = class_map.shape[2:]
        points, is_real, edges = sample_edge_points(targets, _CLASS_POINTS_PER_CELL * max(shape))
        logits = gather_rows(flatten_cells(class_map), find_cells(points, shape))
        return self.class_loss(logits, edge_classes.gather(1, edges), is_real)

    @override
    def decode(self, outputs: DenseOutputs, size: Sequence[int]) -> list[Graph]:
        return [prediction.candidates for prediction in self.predictions(outputs, size, self.test_cfg)]

    @override
    def predictions(self, outputs: DenseOutputs, size: Sequence[int], settings: Any) -> list[Prediction]:
        return [self._trace_with_classes(dense, settings) for dense in outputs.dense.unbind()]

    @override
    def _forward(self, inputs: Tensor) -> DenseOutputs:
        with self._select_autocast(inputs.device.type):
            maps = self.neck(self.backbone(inputs if self.contrast is None else self.contrast(inputs)))
            dense = self.head(maps[0], inputs.shape[2:])
            if self.field_of_view_head is not None:
                dense = dense._replace(field_of_view=self.field_of_view_head(inputs))
        return DenseOutputs(maps, flatten_cells(maps[-1]), dense)

    def _trace_with_classes(self, dense: DenseMaps, settings: DenseSettings) -> Prediction:
        prediction = self._trace(dense, settings)
        if (class_map := dense.classes) is None:
            return prediction
        return Prediction(*(attach_class_logits(graph, _sample_along_edges(class_map, graph)) for graph in prediction))

    def _select_autocast(self, device_type: str) -> AbstractContextManager:
        """Prediction runs in bfloat16 where that is faster, unless the caller's autocast has chosen a type."""
        if self.training or not has_fast_bfloat16(device_type) or torch.is_autocast_enabled(device_type):
            return nullcontext()
        return torch.autocast(device_type, torch.bfloat16)

    def _segment(self, images: Tensor, flips: bool = False) -> DenseMaps:
        """Predict the maps of a batch of `images`. With `flips`, average the `_AVERAGED_MAPS` over mirror images."""
        dense = self._forward(to_channels_last(images)).dense
        if not flips:
            return dense
        all_flips = list_flip_axes(self.spatial_dims)
        sums = {name: values for name in _AVERAGED_MAPS if (values := getattr(dense, name)) is not None}
        for axes in all_flips[1:]:
            axes_from_end = [axis - self.spatial_dims for axis in axes]
            mirrored = self._segment(images.flip(axes_from_end))
            sums = {name: total + getattr(mirrored, name).flip(axes_from_end) for name, total in sums.items()}
        return dense._replace(**{name: total / len(all_flips) for name, total in sums.items()})


def _sample_along_edges(cell_map: Tensor, graph: Graph) -> np.ndarray:
    """Average a (K, *cells) map along each edge of `graph`. Returns (E, K)."""
    starts, ends = graph.nodes[graph.edges.T]
    points = starts[:, None] + _EDGE_SAMPLE_FRACTIONS[:, None] * (ends - starts)[:, None]
    cells = ((points + 0.5) // STRIDE).astype(int).clip(0, np.subtract(cell_map.shape[1:], 1))
    indices = torch.from_numpy(cells).to(cell_map.device).unbind(-1)
    return cell_map.detach().movedim(0, -1)[indices].mean(1).cpu().numpy()
