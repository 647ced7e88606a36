"""How an image is cut into windows, and their graphs joined."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, override

from graphdet.errors import InputError
from graphdet.graph import Graph, Tiling, clip
from graphdet.graph.stitch import WindowGraphs, stitch_seamlessly, vesselmerge
from graphdet.registry import TASK_UTILS


class Stitcher(Protocol):
    """The interface of a stitcher."""

    def tiling(self, shape: Sequence[int], size: Sequence[int]) -> Tiling:
        """Lay windows of `size` over an image of `shape`."""

    def __call__(self, views: WindowGraphs, tiling: Tiling) -> Graph:
        """Join the graphs of those windows, given in the image's pixels, into one."""


@TASK_UTILS.register_module()
@dataclass
class SeamlessStitcher(Stitcher):
    """Overlapping windows, of which each gives the part that it sees best.

    Attributes:
        overlap: The minimum overlap of neighbouring windows, as a fraction of their size. By default a quarter, or less
            for large windows.
        tolerance: The maximum distance, in pixels, between two windows' positions of one node.
        shift: An offset of the window grid, which should hardly change the result.
    """

    overlap: float | None = None
    tolerance: float = 4.0
    shift: int = 0

    def __post_init__(self) -> None:
        if self.overlap is not None and not 0.1 <= self.overlap <= 0.9:
            raise InputError(f"overlap must be from 0.1 to 0.9 of a window's size; got {self.overlap}.")

    @override
    def tiling(self, shape: Sequence[int], size: Sequence[int]) -> Tiling:
        return Tiling.with_overlap(shape, size, self.overlap, self.shift)

    @override
    def __call__(self, views: WindowGraphs, tiling: Tiling) -> Graph:
        return stitch_seamlessly(views, tiling, self.tolerance)


@TASK_UTILS.register_module()
@dataclass
class Vesselmerger(Stitcher):
    """Vesselformer's stitcher: adjacent tiles, whose nearby nodes merge. A node stays where an edge crosses a seam.

    Attributes:
        dilations: The number of pixels by which each node is dilated to a region.
        min_iou: The minimum IoU of two such regions for their nodes to merge.
    """

    dilations: int = 8
    min_iou: float = 0.4

    @override
    def tiling(self, shape: Sequence[int], size: Sequence[int]) -> Tiling:
        return Tiling.without_overlap(shape, size)

    @override
    def __call__(self, views: WindowGraphs, tiling: Tiling) -> Graph:
        low = [-0.5] * len(tiling.shape)
        high = [size - 0.5 for size in tiling.shape]
        return clip(vesselmerge(views, self.dilations, self.min_iou), low, high)
