"""The pipeline's stages for a detector. They work alike for every class of detector."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from graphdet.errors import InputError, format_shape
from graphdet.graph import Graph, Tiling
from graphdet.graph.attributes import FIRST_CLASS_LABEL
from graphdet.graph.crop import flip_graph
from graphdet.graph.provenance import add_provenance
from graphdet.graph.stitch import WindowGraphs
from graphdet.graph.topology import compute_spanning_forest
from graphdet.inference.auto_scale import choose_scale
from graphdet.inference.confidence import estimate_confidence
from graphdet.inference.field_of_view import FieldOfViewGrid
from graphdet.inference.job import BlockResult
from graphdet.inference.orientation import find_canonical_flips
from graphdet.inference.saved_mask import WindowMasks, label_mask
from graphdet.inference.stitchers import SeamlessStitcher, Stitcher
from graphdet.io import Image, PathLike
from graphdet.io.images import write_mask
from graphdet.io.pixels import Pixels, flip_pixels
from graphdet.models.detectors import GraphDetector
from graphdet.models.detectors.base import WindowPrediction
from graphdet.preprocessing import ModelInput, RawWindow, Resampling
from graphdet.structures.classes import encode_labels

_PIXELS_PER_BATCH = {"cpu": 1 << 18, "cuda": 1 << 22}
_MAX_FORWARD_PIXELS = {2: 1 << 24, 3: 1 << 26}  # four of a tracer's largest windows, which take about 5 GB
_MAX_PENDING_BYTES = 6 << 30  # of the network's outputs, on a CPU; a GPU gives them a third of its memory
_OUTPUT_BYTES_PER_PIXEL = {2: 50, 3: 20}  # of a bundled model
_ROUNDING_ERROR = 1e-4  # standard deviations of the image
_PROVENANCE_DECIMALS = 2


class BlockPixels(NamedTuple):
    """What the read stage passes on.

    Attributes:
        raw: The stored pixels under all windows of a block.
        offsets: (W, D) the first pixel of each window within the block.
        size: The size of a window.
    """

    raw: RawWindow
    offsets: np.ndarray
    size: tuple[int, ...]


class _WindowInput(NamedTuple):
    pixels: torch.Tensor | None  # (C, *size), or None if all have one value
    is_missing: np.ndarray | None


class WindowOutput(NamedTuple):
    """What the forward stage passes on for one window.

    Attributes:
        output: The detector's output, or None if all pixels have one value and the network was not run.
        is_missing: (*size) mask of the declared no-data, if the block has any.
    """

    output: Any
    is_missing: np.ndarray | None


class ImagePrediction(NamedTuple):
    """What the stitch stage returns.

    Attributes:
        graph: The graph on the image's grid, with radii in the unit of its spacing.
        candidates: The same with its low-scoring edges, if the job keeps those.
        job: The job that produced them.
    """

    graph: Graph
    candidates: Graph | None
    job: PredictionJob

    def write_mask(self, path: PathLike) -> None:
        """Write the segmentation to `path`. A model with classes gives each pixel its class's number, from 1."""
        mask = self.job.read_mask()
        if classes := self.job.detector.classes:
            mask = label_mask(mask, self.graph, encode_labels(self.graph, classes) + FIRST_CLASS_LABEL)
        write_mask(mask, self.graph.grid, path, keep_labels=bool(classes))


@dataclass(frozen=True)
class PredictionJob:
    """The plan for one image, and the stages that carry it out.

    Attributes:
        image: The image as it was given.
        flipped_axes: Its axes that are reversed for the model.
        model_input: The image as the model sees it. Windows are given in its pixels.
        detector: The detector, in eval mode.
        settings: An instance of the detector's `SETTINGS`.
        stitcher: Lays out the windows, and joins their graphs.
        forest: Open every loop at its weakest edge.
        keep_candidates: Also stitch the low-scoring edges, which mAP ranks.
        cache_directory: See `Job`.
        mask_directory: Where the windows' segmentations are kept for `read_mask`, if anywhere.
        provenance: Entries for the graph's provenance that only the caller knows, such as the model's name.
    """

    image: Image
    flipped_axes: tuple[int, ...]
    model_input: ModelInput
    detector: GraphDetector
    settings: Any
    stitcher: Stitcher = field(default_factory=SeamlessStitcher)
    forest: bool = False
    keep_candidates: bool = False
    cache_directory: Path | None = None
    mask_directory: Path | None = None
    provenance: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def plan(
        cls,
        image: Image,
        detector: GraphDetector,
        settings: Any,
        scale: float | Sequence[float] | None = None,
        **options: Any,
    ) -> Self:
        """Choose an image's orientation, intensity scale and resolution.

        Args:
            image: An image with any channels that can be converted to the detector's.
            detector: The detector, in eval mode.
            settings: Usually the detector's `test_cfg`.
            scale: See `Resampling.for_model`. By default it follows from the spacings, or from `auto_scale`.
            **options: Other attributes of the job.
        """
        if len(image.shape) != detector.spatial_dims:
            raise InputError(
                f"the image is {format_shape(image.shape)}, but the model is for {detector.spatial_dims}D images; "
                "use another model."
            )
        # A single channel is repeated on the device, which is cheaper.
        oriented = image if image.channels == 1 else image.with_channels(detector.in_channels)
        flipped_axes = find_canonical_flips(oriented) if settings.canonical_orientation else ()
        oriented = replace(oriented, pixels=flip_pixels(oriented.pixels, flipped_axes))
        native_input = ModelInput.from_image(oriented, settings.preprocessing)
        spacing = settings.spacing_in(image.unit)

        def resample(scale: float | Sequence[float] | None) -> ModelInput:
            return replace(native_input, resampling=Resampling.for_model(image.grid, spacing, scale))

        def probe(model_input: ModelInput, starts: np.ndarray, size: Sequence[int]) -> list[Graph]:
            job = cls(image, flipped_axes, model_input, detector, settings.updated({"radii": True, "flips": False}))
            return [job.postprocess_window(output, size).graph for output in job.forward_windows(starts, size)]

        if scale is None and spacing is None and getattr(settings, "auto_scale", False):
            scale = choose_scale(native_input, resample, probe)
        return cls(image, flipped_axes, resample(scale), detector, settings, **options)

    @cached_property
    def tiling(self) -> Tiling:
        """The windows, in the model's pixels."""
        return self.stitcher.tiling(self.model_input.shape, self.detector.window_size(self.model_input.shape))

    @property
    def max_forward_pixels(self) -> int:
        """See `Job`. One block at a time fills a GPU."""
        is_concurrent = self.detector.is_thread_safe and self._device.type == "cpu"
        return _MAX_FORWARD_PIXELS[self.detector.spatial_dims] if is_concurrent else 0

    @property
    def max_pending_pixels(self) -> int:
        """See `Job`."""
        is_cuda = self._device.type == "cuda"
        max_bytes = torch.cuda.get_device_properties(self._device).total_memory // 3 if is_cuda else _MAX_PENDING_BYTES
        return max_bytes // _OUTPUT_BYTES_PER_PIXEL[self.detector.spatial_dims]

    def read(self, windows: np.ndarray) -> BlockPixels:
        """Read the stored pixels under `windows`, given by their indices, as one array."""
        starts = self.tiling.get_starts(windows)
        low = starts.min(0)
        raw = self.model_input.read_window(low, (starts.max(0) + self.tiling.size - low).tolist())
        return BlockPixels(raw, starts - low, self.tiling.size)

    def forward(self, pixels: BlockPixels) -> list[WindowOutput]:
        """Normalize and resample a block's `pixels` on the model's device, and run the network on each window."""
        return self._run_network(self._cut_windows(pixels), pixels.size)

    def postprocess(self, windows: np.ndarray, outputs: Sequence[WindowOutput]) -> BlockResult:
        """Turn the `outputs` for `windows` into graphs, and record their fields of view and masks."""
        predictions = [self.postprocess_window(output, self.tiling.size) for output in outputs]
        outside_cells = [np.zeros(0, int)]
        for window, prediction, (_, is_missing) in zip(windows.tolist(), predictions, outputs):
            if prediction.field_of_view is not None:
                outside_cells.append(self._field_of_view_grid.find_cells(window, ~prediction.field_of_view))
            if is_missing is not None:
                outside_cells.append(self._field_of_view_grid.find_cells(window, is_missing))
            if self.mask_directory is not None and prediction.mask_logits is not None:
                self._masks.put(window, prediction.mask_logits, self.settings.mask, is_missing)

        starts = self.tiling.get_starts(windows)
        graphs = WindowGraphs.from_graphs([prediction.graph for prediction in predictions], windows, starts)
        if not self.keep_candidates:
            return BlockResult(graphs, np.concatenate(outside_cells))
        candidates = WindowGraphs.from_graphs([prediction.candidates for prediction in predictions], windows, starts)
        return BlockResult(graphs, np.concatenate(outside_cells), candidates)

    def stitch(self, blocks: BlockResult) -> ImagePrediction:
        """Join the graphs of all `blocks`, on the grid of the image as it was given."""
        graph = self.stitcher(blocks.graphs, self.tiling)
        provenance = self._describe_prediction(graph)
        graph = self.detector.postprocess_graph(graph, self.settings)
        graph = add_provenance(
            self._map_to_image(compute_spanning_forest(graph) if self.forest else graph), **provenance
        )
        if (field_of_view := self._field_of_view_grid.make_mask(blocks.outside_cells)) is not None:
            graph = graph.replace(field_of_view=np.flip(field_of_view, self.flipped_axes))
        if blocks.candidates is None:
            return ImagePrediction(graph, None, self)
        candidates = self.detector.postprocess_graph(self.stitcher(blocks.candidates, self.tiling), self.settings)
        return ImagePrediction(graph, self._map_to_image(candidates), self)

    def forward_windows(self, starts: np.ndarray, size: Sequence[int]) -> list[WindowOutput]:
        """Run the read and forward stages on windows of any `size` at the (W, D) `starts`, which may be far apart."""
        offsets = np.zeros((1, len(size)), int)
        blocks = [BlockPixels(self.model_input.read_window(start, size), offsets, tuple(size)) for start in starts]
        return self._run_network([window for block in blocks for window in self._cut_windows(block)], size)

    @torch.inference_mode()
    def postprocess_window(self, window: WindowOutput, size: Sequence[int]) -> WindowPrediction:
        """Find the graph of one `window` of that `size`, in its pixels, without the edges that lie in no-data."""
        if window.output is None:
            empty = Graph.empty(len(size)).replace(shape=tuple(size))
            no_tissue = np.zeros([1] * len(size), bool) if self.detector.predicts_field_of_view else None
            return WindowPrediction(empty, empty, field_of_view=no_tissue)
        prediction = self.detector.postprocess_window(window.output, self.settings)
        if window.is_missing is None:
            return prediction
        candidates, graph = (_drop_edges_in(window.is_missing, graph) for graph in prediction[:2])
        return prediction._replace(candidates=candidates, graph=graph)

    def map_to_model(self, graph: Graph) -> Graph:
        """Move a `graph` from the image's grid to the model's pixels."""
        return self.model_input.resampling.resample_graph(flip_graph(graph, self.flipped_axes, self.image.shape))

    def read_mask(self) -> Pixels:
        """Return the boolean segmentation on the image's grid, once all windows are finished. It is read lazily."""
        return flip_pixels(self._masks.resample(self.model_input.resampling.inverse), self.flipped_axes)

    @torch.inference_mode()
    def _cut_windows(self, pixels: BlockPixels) -> list[_WindowInput]:
        block = pixels.raw.to_tensor(self._device)
        inside = block[:, *map(slice, block.shape[1:] - pixels.raw.padding[:, 1])]
        block = block.expand(self.detector.in_channels, *block.shape[1:])
        is_missing = pixels.raw.resample_missing()
        boxes = [tuple(map(slice, offset, offset + pixels.size)) for offset in pixels.offsets]
        return [
            _WindowInput(
                None if _is_constant(inside[:, *box]) else block[:, *box],
                None if is_missing is None else is_missing[box],
            )
            for box in boxes
        ]

    @torch.inference_mode()
    def _run_network(self, windows: Sequence[_WindowInput], size: Sequence[int]) -> list[WindowOutput]:
        max_pixels = _PIXELS_PER_BATCH.get(self._device.type, _PIXELS_PER_BATCH["cpu"])
        pending = [(index, window.pixels) for index, window in enumerate(windows) if window.pixels is not None]
        outputs: dict[int, Any] = {}
        for batch in itertools.batched(pending, max(max_pixels // math.prod(size), 1), strict=False):
            indices, pixels = zip(*batch)
            inputs = torch.stack(pixels) if len(pixels) > 1 else pixels[0][None]  # spares copying a large window
            outputs |= dict(zip(indices, self.detector.forward_windows(inputs, self.settings)))
        return [WindowOutput(outputs.get(index), window.is_missing) for index, window in enumerate(windows)]

    def _describe_prediction(self, graph: Graph) -> dict[str, Any]:
        """Return the provenance entries of the stitched `graph`, which is in the model's pixels."""
        settings = self.settings.to_record() | {"forest": self.forest, "stitcher": type(self.stitcher).__name__}
        weights = settings.pop("confidence_weights")
        scale = self.model_input.resampling.factors.round(_PROVENANCE_DECIMALS).tolist()
        entries = {**self.provenance, "settings": settings, "scale": scale[0] if len(set(scale)) == 1 else scale}
        if weights is not None:
            confidence = round(estimate_confidence(graph, weights), _PROVENANCE_DECIMALS)
            entries |= {"confidence": confidence, "low_confidence": confidence < self.settings.min_confidence}
        return entries

    def _map_to_image(self, graph: Graph) -> Graph:
        oriented = self.model_input.resampling.inverse.resample_graph(graph)
        return flip_graph(oriented, self.flipped_axes, self.image.shape).on_grid(self.image.grid)

    @property
    def _device(self) -> torch.device:
        return self.detector.data_preprocessor.device

    @cached_property
    def _field_of_view_grid(self) -> FieldOfViewGrid:
        return FieldOfViewGrid(self.tiling)

    @cached_property
    def _masks(self) -> WindowMasks:
        assert self.mask_directory is not None
        return WindowMasks(self.mask_directory, self.tiling)


def _is_constant(window: torch.Tensor) -> bool:
    """Whether each channel of a (C, *size) window has one value, but for the rounding errors of resampling."""
    first_row = window[:, *[slice(1)] * (window.ndim - 2)]  # nearly always enough to tell
    first_pixel = first_row[..., :1]
    return all((part - first_pixel).abs().max() < _ROUNDING_ERROR for part in (first_row, window))


def _drop_edges_in(is_missing: np.ndarray, graph: Graph) -> Graph:
    """Drop the edges whose ends and middle all lie in no-data. An edge may cross a small gap in the data."""
    ends = graph.nodes[graph.edges]
    points = np.concatenate([ends, ends.mean(1, keepdims=True)], 1)
    pixels = np.rint(points).astype(int).clip(0, np.subtract(is_missing.shape, 1))
    is_kept = ~is_missing[tuple(np.moveaxis(pixels, -1, 0))].all(1)
    return graph if is_kept.all() else graph.select_edges(is_kept).without_isolated_nodes()
