"""Rasterization of graphs as tubes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from graphdet.graph.graph import Graph, compute_pixel_size

_HALF_PIXEL = 0.5


class TubeRaster(NamedTuple):
    """For each pixel, the tube in which it lies deepest."""

    depth: np.ndarray  # pixels below that tube's surface; -0.5 where no tube touches the pixel
    edge: np.ndarray  # the index of that tube's edge, or -1

    @property
    def cover(self) -> np.ndarray:
        """The fraction of each pixel that lies inside a tube, from 0 to 1."""
        return (self.depth + np.float32(_HALF_PIXEL)).clip(0, 1)


def rasterize(graph: Graph, shape: Sequence[int], brightness: ArrayLike = 1.0) -> np.ndarray:
    """Draw a graph's edges as tubes with round caps.

    Args:
        graph: The graph to draw. Without radii, its edges are one pixel wide.
        shape: The shape of the output image.
        brightness: One factor for all edges, or one per edge.

    Returns:
        The fraction of each pixel that the tubes cover, times their `brightness`. `> 0.5` gives their mask.
    """
    tubes = draw_tubes(graph, shape)
    factors = np.zeros(len(graph.edges) + 1, np.float32)  # the last is for pixels without an edge
    factors[:-1] = brightness
    return tubes.cover * factors[tubes.edge]


def draw_tubes(graph: Graph, shape: Sequence[int]) -> TubeRaster:
    """Find the tube that contains each pixel of an image of `shape`. Tubes are circular in the unit of the spacing."""
    from graphdet.graph.rasterize_kernels import draw_edges  # Numba is slow to import

    radii = np.full(len(graph.edges), _HALF_PIXEL) if graph.pixel_radius is None else np.array(graph.pixel_radius)
    spacing = np.divide(graph.spacing or np.ones(len(shape)), compute_pixel_size(graph.spacing))
    tubes = TubeRaster(np.full(shape, -_HALF_PIXEL, np.float32), np.full(shape, -1, np.int32))

    # A 2D image is drawn as a volume of one slice.
    missing_axis_count = 3 - len(shape)
    ends = np.pad(graph.nodes[graph.edges] * spacing, ((0, 0), (0, 0), (missing_axis_count, 0)))
    spacing = np.pad(spacing, (missing_axis_count, 0), constant_values=1)
    volume_shape = (1,) * missing_axis_count + tuple(shape)
    draw_edges(ends, radii, spacing, tubes.depth.reshape(volume_shape), tubes.edge.reshape(volume_shape))
    return tubes
