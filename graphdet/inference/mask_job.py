"""Extracting the graph of an opened mask, whole or by sliding window."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from graphdet.errors import wrap_read_errors
from graphdet.graph import Graph, Tiling, crop, simplify_curves
from graphdet.graph.attributes import LABEL
from graphdet.graph.from_mask import mask_to_graph, normalize_spacing, validate_length_options
from graphdet.graph.stitch import WindowGraphs, stitch_seamlessly
from graphdet.graph.windows import WIDE_OVERLAP, choose_window_size
from graphdet.inference.job import BlockResult
from graphdet.io.masks import Mask
from graphdet.io.pixels import Region, make_full_slices
from graphdet.utils.cache import hash_source_code, hash_values

WINDOW_PIXELS = 1 << 26  # needs about 0.3 GB, or 1 GB if a third of it is foreground
_CONTEXT_RADII = 3.5  # a vessel's centreline depends on the mask within this many radii
_MAX_MARGIN_FACTOR = 2.0  # a window with thick vessels is read with a margin, up to this multiple of its pixels
_STITCH_TOLERANCE = 2.0  # pixels by which two windows may disagree on a node
_WINDOW_TOLERANCE = 1.0  # pixels; edges that deviate more could miss each other at a seam


@dataclass(frozen=True)
class MaskJob:
    """The pipeline's stages for a mask; see `graphdet.inference.job.Job`.

    Attributes:
        mask: The opened mask, which may be on disk.
        name: The mask's name, for errors.
        spacing: The size of its pixels, if known.
        tolerance: As for `mask_to_graph`.
        min_spur: As for `mask_to_graph`.
        resume_dir: The directory for finished windows. Its name must identify the mask and its reading options.
    """

    mask: Mask
    name: str
    spacing: tuple[float, ...] | None
    tolerance: float | None
    min_spur: float
    resume_dir: Path | None = None

    max_forward_pixels = 0
    max_pending_pixels = 3 * WINDOW_PIXELS

    def __post_init__(self) -> None:
        validate_length_options(self.tolerance, self.min_spur)

    @cached_property
    def tiling(self) -> Tiling:
        """One window, or overlapping ones for a large mask."""
        return Tiling.with_overlap(self.mask.shape, choose_window_size(self.mask.shape, WINDOW_PIXELS), None)

    @property
    def cache_directory(self) -> Path | None:
        """The directory for the finished windows of this mask and these options."""
        if self.resume_dir is None or self._is_one_window:
            return None
        options = (self.spacing, self.tolerance, self.min_spur, self.tiling)
        return self.resume_dir / hash_values(*options, hash_source_code("graph", "io"))

    def read(self, windows: np.ndarray) -> None:
        """Read nothing ahead, since the margin that a window needs is known only once it is traced."""

    def forward(self, pixels: None) -> None:
        """Do nothing, since a mask needs no network."""

    def postprocess(self, windows: np.ndarray, outputs: None) -> BlockResult:
        """Read and trace the `windows`, given by their indices."""
        starts = self.tiling.get_starts(windows)
        if self._is_one_window:
            graphs = [self._trace_region(make_full_slices(self.mask.shape), self.tolerance)]
        else:
            graphs = [self._trace_window(start, self.tiling.size) for start in starts]
        return BlockResult(WindowGraphs.from_graphs(graphs, windows, starts))

    def stitch(self, blocks: BlockResult) -> Graph:
        """Join all `blocks`. The graph has the spacing, and the edge attribute "label" if the mask has several."""
        shape = self.mask.shape
        if self._is_one_window:
            return self._decode_labels(blocks.graphs.graph.replace(shape=shape))
        graph = stitch_seamlessly(blocks.graphs, self.tiling, _STITCH_TOLERANCE).replace(shape=shape)
        if self.tolerance is None or self.tolerance > _WINDOW_TOLERANCE:
            graph = graph.replace(spacing=normalize_spacing(self.spacing, len(shape)))
            graph = simplify_curves(graph, self.tolerance or np.inf)
        return self._decode_labels(graph.with_spacing(self.spacing))

    @property
    def _is_one_window(self) -> bool:
        return math.prod(self.tiling.counts) == 1

    def _trace_window(self, start: np.ndarray, size: tuple[int, ...]) -> Graph:
        """Return the graph of a window in its own pixels, traced with the margin that its thickest vessel needs."""
        steps = normalize_spacing(self.spacing, len(size))
        tolerance = _WINDOW_TOLERANCE if self.tolerance is None else min(self.tolerance, _WINDOW_TOLERANCE)
        max_margin = np.multiply(size, (_MAX_MARGIN_FACTOR ** (1 / len(size)) - 1) / 2).astype(int)
        margin = np.zeros(len(size), int)
        while True:
            region_start = (start - margin).clip(0)
            region_stop = np.minimum(start + size + margin, self.mask.shape)
            region = tuple(map(slice, region_start.tolist(), region_stop.tolist()))
            graph = self._trace_region(region, tolerance).with_spacing(None)
            assert graph.radius is not None
            context = _CONTEXT_RADII * graph.radius.max(initial=0) / steps
            required_margin = np.minimum(np.ceil(context - WIDE_OVERLAP[len(size)] / 2).astype(int), max_margin)
            is_split = np.less(size, self.mask.shape)
            if not (is_split & (required_margin > margin)).any():
                return crop(graph, start - region_start, size)
            # Add 50 %, because a vessel that the window cut may prove to be thicker.
            margin = np.maximum(margin, np.minimum(required_margin * 3 // 2, max_margin))

    def _trace_region(self, region: Region, tolerance: float | None) -> Graph:
        with wrap_read_errors(self.name, "mask"):
            labels = self.mask.labels(region) if len(self.mask.names) > 1 else None
            foreground = self.mask.foreground(region) if labels is None else labels != 0
        return mask_to_graph(foreground, self.spacing, tolerance, self.min_spur, labels=labels)

    def _decode_labels(self, graph: Graph) -> Graph:
        if LABEL not in graph.edge_attributes:
            return graph
        return graph.with_attributes(edges={LABEL: self.mask.decode_labels(graph.edge_attributes[LABEL])})
