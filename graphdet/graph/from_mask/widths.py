"""The local width of a mask, measured by casting rays to its surface."""

import functools
import math

import numpy as np

from graphdet.graph.attributes import Rule
from graphdet.graph.from_mask.neighbourhood import make_neighbour_offsets
from graphdet.graph.from_mask.voxels import get_spacing, to_3d, to_volume
from graphdet.graph.graph import Graph
from graphdet.utils.jit import compile_function, compile_without_allocation, inline_function

DEPTH = "depth"
BREADTH = "breadth"
_COARSE_RAY_COUNT = 8  # in 2D; as many again are cast between these
_MIN_FINE_DEPTH = 4.0  # pixels: at a lower depth the coarse rays suffice
_CHORD_COUNT = 12  # across a vessel in 3D


def measure_widths(graph: Graph, mask: np.ndarray) -> Graph:
    """Measure the width of `mask` at each node of `graph`.

    Args:
        graph: A graph whose nodes lie in the foreground of `mask`.
        mask: A boolean array with 2 or 3 axes.

    Returns:
        `graph` with two node attributes. "depth" is the radius of the largest inscribed ball at the node, and "breadth"
        that of the largest inscribed disc. In a flattened vessel, they are half its thickness and half its width.
    """
    spacing = get_spacing(graph)
    directions, discs = _make_ray_directions(mask.ndim)
    depth, breadth = np.full(len(graph.nodes), np.inf), np.zeros(len(graph.nodes))
    distances = np.zeros(len(directions))
    _measure_points(to_volume(mask), to_3d(graph.nodes), to_3d(directions / spacing), discs, distances, depth, breadth)
    max_depth = float(np.linalg.norm(mask.shape * spacing)) / 2  # applies to a mask without background
    depth = depth.clip(None, max_depth)
    widths = {DEPTH: depth, BREADTH: np.maximum(depth, breadth)}
    return graph.with_attributes(nodes=widths, rules=dict.fromkeys(widths, Rule.LENGTH))


@functools.cache
def _make_ray_directions(spatial_dims: int) -> tuple[np.ndarray, np.ndarray]:
    """Return (R, D) unit vectors, and the (K, 8) indices of those in each of K planes. K is 0 in 2D."""
    if spatial_dims == 2:
        angles = np.linspace(0, 2 * np.pi, 2 * _COARSE_RAY_COUNT, endpoint=False)
        angles = np.concatenate([angles[::2], angles[1::2]])
        return np.stack([np.sin(angles), np.cos(angles)], 1), np.zeros((0, 8), np.int64)
    offsets = make_neighbour_offsets(3)
    offsets = offsets[offsets.any(1)]
    normals = [offset for offset in offsets[len(offsets) // 2 :] if not offset.all()]
    discs = np.array([np.flatnonzero(offsets @ normal == 0) for normal in normals])
    return offsets / np.linalg.norm(offsets, axis=1, keepdims=True), discs


def cast_rays(mask: np.ndarray, origins: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Follow rays until they leave the foreground.

    Args:
        mask: A boolean array with 2 or 3 axes.
        origins: (K, D) array indices.
        directions: (K, D) non-zero vectors, in pixels.

    Returns:
        The (K,) lengths of the rays as multiples of `directions`, and a (K,) mask of the rays that exit the image.
    """
    return _cast_rays(to_volume(mask), to_3d(origins), to_3d(directions))


@inline_function
def cast_ray(volume: np.ndarray, origin: tuple, direction: tuple, max_distance: float) -> tuple[float, bool]:
    """Cast one ray of `cast_rays` in a volume, no farther than `max_distance`."""
    stride = 1 / max(abs(direction[0]), abs(direction[1]), abs(direction[2]))  # one voxel along the dominant axis
    z, y, x = origin[0] + 0.5, origin[1] + 0.5, origin[2] + 0.5
    distance = stride / 2
    while distance <= max_distance:
        z += stride * direction[0]
        y += stride * direction[1]
        x += stride * direction[2]
        if not (0 <= z < volume.shape[0] and 0 <= y < volume.shape[1] and 0 <= x < volume.shape[2]):
            return distance, True
        if not volume[np.uint32(z), np.uint32(y), np.uint32(x)]:
            break
        distance += stride
    return distance, False


@inline_function
def _get_vector(vectors: np.ndarray, row: int) -> tuple[float, float, float]:
    return vectors[row, 0], vectors[row, 1], vectors[row, 2]


@compile_without_allocation
def is_narrow(
    volume: np.ndarray, spacing: np.ndarray, points: np.ndarray, node: int, previous: int, max_width: float
) -> bool:
    """Return whether no chord at `points[node]`, perpendicular to the line from `previous`, exceeds `max_width`."""
    distance = math.hypot(points[node, 1] - points[previous, 1], points[node, 2] - points[previous, 2])
    azimuth = math.atan2(points[node, 1] - points[previous, 1], points[node, 2] - points[previous, 2])
    elevation = math.atan2(points[node, 0] - points[previous, 0], distance)
    origin = (points[node, 0] / spacing[0], points[node, 1] / spacing[1], points[node, 2] / spacing[2])
    for chord in range(_CHORD_COUNT if len(volume) > 1 else 1):
        horizontal = math.cos(math.pi * chord / _CHORD_COUNT)
        vertical = math.sin(math.pi * chord / _CHORD_COUNT)
        dz = vertical * math.cos(elevation) / spacing[0]
        dy = (horizontal * math.cos(azimuth) - vertical * math.sin(elevation) * math.sin(azimuth)) / spacing[1]
        dx = (-horizontal * math.sin(azimuth) - vertical * math.sin(elevation) * math.cos(azimuth)) / spacing[2]
        forward = cast_ray(volume, origin, (dz, dy, dx), max_width)[0]
        backward = cast_ray(volume, origin, (-dz, -dy, -dx), max_width)[0]
        if forward + backward > max_width:
            return False
    return True


@compile_function
def _cast_rays(volume: np.ndarray, origins: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distances = np.zeros(len(origins))
    exits_image = np.zeros(len(origins), np.bool_)
    for ray in range(len(origins)):
        origin, direction = _get_vector(origins, ray), _get_vector(directions, ray)
        distances[ray], exits_image[ray] = cast_ray(volume, origin, direction, np.inf)
    return distances, exits_image


@compile_without_allocation
def _measure_points(
    volume: np.ndarray,
    origins: np.ndarray,
    directions: np.ndarray,
    discs: np.ndarray,
    distances: np.ndarray,
    depth: np.ndarray,
    breadth: np.ndarray,
) -> None:
    """Lower `depth` to each origin's shortest ray to the background; raise `breadth` to each disc's shortest ray.

    `distances` is a buffer for the rays of one origin.
    """
    for point in range(len(origins)):
        origin = _get_vector(origins, point)
        for ray in range(len(directions)):
            if ray == _COARSE_RAY_COUNT and not len(discs) and depth[point] < _MIN_FINE_DEPTH:
                break
            max_distance = np.inf if len(discs) else depth[point]
            distances[ray], exits_image = cast_ray(volume, origin, _get_vector(directions, ray), max_distance)
            if not exits_image:
                depth[point] = min(depth[point], distances[ray])
        for disc in range(len(discs)):
            radius = np.inf
            for index in range(discs.shape[1]):
                radius = min(radius, distances[discs[disc, index]])
            breadth[point] = max(breadth[point], radius)
