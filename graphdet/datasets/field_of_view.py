"""Field-of-view labels for datasets that have none."""

import cachetools
import numpy as np
from scipy.spatial import ConvexHull, QhullError

from graphdet.graph import Graph
from graphdet.io.pixels import LazyPixels, Region
from graphdet.preprocessing import Resampling

_GRID_SIZE = {2: 128, 3: 24}  # cells along each axis, by the number of axes
_CACHED_IMAGES = 4096


def derive_field_of_view(graph: Graph, resampling: Resampling) -> LazyPixels:
    """Label the convex hull of an image's ground truth as imaged tissue, and the rest as unknown.

    What lies between labelled structures was imaged. Beyond them, no label tells empty tissue from a camera's
    aperture, so the examples of what is outside come from `RandomPadding` and from generated scenes.

    Args:
        graph: The ground truth, in the image's pixels.
        resampling: From those pixels to the model's.

    Returns:
        A map in the model's pixels, without a channel axis: 1 inside the hull and NaN elsewhere.
    """
    cells = _rasterize_hull(graph, resampling.source)

    def read(region: Region) -> np.ndarray:
        values = cells
        for axis, (part, size) in enumerate(zip(region, resampling.target)):
            values = values.take(np.arange(size)[part] * cells.shape[axis] // size, axis)
        return values

    return LazyPixels(resampling.target, read)


@cachetools.cached(cachetools.LRUCache(_CACHED_IMAGES), lambda graph, shape: (hash(graph.nodes.tobytes()), shape))
def _rasterize_hull(graph: Graph, shape: tuple[int, ...]) -> np.ndarray:
    grid_shape = (_GRID_SIZE[len(shape)],) * len(shape)
    cells = np.full(grid_shape, np.nan, np.float16)
    if len(graph.nodes) <= len(shape):
        return cells
    try:
        facets = ConvexHull((graph.nodes + 0.5) / shape).equations
    except QhullError:  # the nodes lie on one line or plane
        return cells
    centres = (np.moveaxis(np.indices(grid_shape), 0, -1) + 0.5) / grid_shape
    cells[(centres @ facets[:, :-1].T + facets[:, -1] <= 0).all(-1)] = 1
    return cells
