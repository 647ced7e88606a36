"""Array layouts and coordinates for the compiled kernels, which treat a 2D mask as a volume of one slice."""

import numpy as np

from graphdet.graph.graph import Graph


def to_volume(image: np.ndarray, dtype: type = bool) -> np.ndarray:
    """Return `image` with three axes, in the one memory layout for which the kernels are compiled."""
    return np.require(image, dtype, ["C", "W", "E"]).reshape((1,) * (3 - image.ndim) + image.shape)


def to_3d(vectors: np.ndarray, fill_value: float = 0.0) -> np.ndarray:
    """Pad (..., 2 or 3) image coordinates to the (..., 3) coordinates of `to_volume`'s result."""
    padded = np.empty((*vectors.shape[:-1], 3))
    padded[..., 0] = fill_value
    padded[..., 3 - vectors.shape[-1] :] = vectors
    return padded


def get_spacing(graph: Graph) -> np.ndarray:
    """Return the (D,) spacing of `graph`, or ones if it has none."""
    return np.array(graph.spacing or [1.0] * graph.spatial_dims)


def find_border_nodes(graph: Graph) -> np.ndarray:
    """Return an (N,) mask of the nodes in the image's outermost pixels. An axis of size 1 has no border."""
    assert graph.shape is not None
    is_on_border = np.zeros(len(graph.nodes), bool)
    for coordinates, size in zip(graph.nodes.T, graph.shape):
        if size > 1:
            is_on_border |= (coordinates < 0.5) | (coordinates > size - 1.5)
    return is_on_border
