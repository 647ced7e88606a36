"""Removal of thinning artifacts from a skeleton that has one node per pixel and the attributes of `measure_widths`."""

from typing import NamedTuple

import numpy as np

from graphdet.graph.from_mask.voxels import find_border_nodes, get_spacing, to_3d, to_volume
from graphdet.graph.from_mask.widths import BREADTH, cast_ray, is_narrow
from graphdet.graph.graph import Graph
from graphdet.graph.topology import label_components
from graphdet.utils.jit import compile_function, compile_without_allocation

_MIN_SLENDERNESS = 2.25  # the length of a tubular side branch over its half-width
_ENDPOINT_EROSION = 1.0  # pixels that thinning removes from the end of a branch
_BORDER_EXTENSION_BREADTHS = 1.0  # a vessel that meets the border is assumed to continue this far beyond it
# A branch with this fraction of its junction's breadth continues the parent, and may be wider by this factor.
_CONTINUATION_BREADTH_FRACTION = 0.6
_CONTINUATION_WIDTH_FACTOR = 1.5
_DIRECTION_PIXELS = 3.0  # the direction of a branch is estimated over its width plus this distance
_MAX_FORK_BREADTHS = 12.0  # the length of a false fork, in units of the breadth at its junction
# The sibling in a false fork has at least this fraction of the branch's length, and ends within this multiple of it.
_MIN_SIBLING_FRACTION = 0.7
_MAX_FORK_SPREAD = 1.2  # an angle of 75 degrees
_MIN_CAP_SLOPE = (
    0.5  # the breadth grows faster than this from the surface of a cap to its centre, and slower in a taper
)
_BREADTH_NOISE = 1.0  # pixels by which the breadth of a uniform tube varies


class SkeletonAdjacency(NamedTuple):
    """A skeleton as adjacency lists for compiled code. A node is removed by setting its degree to 0."""

    starts: np.ndarray  # (N + 1,) the index in `neighbours` at which each node's list begins
    neighbours: np.ndarray  # (2E,)
    degrees: np.ndarray  # (N,)
    points: np.ndarray  # (N, 3) physical positions
    breadth: np.ndarray  # (N,)
    is_on_border: np.ndarray  # (N,)

    @classmethod
    def from_graph(cls, graph: Graph) -> SkeletonAdjacency:
        """Build the adjacency lists of a graph that has the attributes of `measure_widths`."""
        degrees = graph.degrees
        starts = np.concatenate([[0], np.cumsum(degrees)])
        return cls(
            starts=starts,
            neighbours=_list_neighbours(graph.edges, starts),
            degrees=degrees,
            points=to_3d(graph.nodes * get_spacing(graph)),
            breadth=graph.node_attributes[BREADTH].copy(),
            is_on_border=find_border_nodes(graph),
        )


def prune_spurs(graph: Graph, mask: np.ndarray, min_spur: float, slenderness: float = _MIN_SLENDERNESS) -> Graph:
    """Remove the side branches that come from surface roughness or from a flattened cross-section of their parent.

    Each junction keeps its two longest branches, so that no vessel is shortened.

    Args:
        graph: The result of `centrelines`.
        mask: The mask from which `graph` was extracted.
        min_spur: The minimum protrusion of a side branch from its parent, in pixels. Half of it suffices at the border.
        slenderness: The minimum protrusion as a multiple of the branch's own half-width.

    Returns:
        `graph` without the nodes of the spurs, and without isolated nodes.
    """
    skeleton = SkeletonAdjacency.from_graph(graph)
    volume = to_volume(mask)
    spacing = to_3d(get_spacing(graph), 1.0)
    while True:
        endpoints, lengths = _find_spurs(skeleton, volume, spacing, float(min_spur), float(slenderness))
        if not _remove_spurs(skeleton, endpoints[np.argsort(lengths, kind="stable")]):
            return graph.select_nodes(skeleton.degrees > 0)


def retract_endpoints(graph: Graph) -> Graph:
    """Retract each endpoint that lies at the surface of a thick vessel's cap to the centre of the cap."""
    skeleton = SkeletonAdjacency.from_graph(graph)
    _retract_endpoints(skeleton)
    return graph.select_nodes(skeleton.degrees > 0)


def remove_small_components(graph: Graph, min_length: float) -> Graph:
    """Remove the connected components that are not tubular.

    Args:
        graph: The result of `centrelines`.
        min_length: The minimum length of a component, in pixels. A component must also be longer than its breadth.
            One that spans the image between two opposite borders is always kept.
    """
    assert graph.shape is not None
    labels = label_components(len(graph.nodes), graph.edges)
    max_breadths = np.zeros(labels.max(initial=-1) + 1)
    np.maximum.at(max_breadths, labels, graph.node_attributes[BREADTH])
    lengths = np.bincount(labels[graph.edges[:, 0]], graph.lengths, len(max_breadths))
    is_tubular = lengths >= np.maximum(max_breadths, min_length)
    for coordinates, size in zip(graph.nodes.T, graph.shape):
        if size > 1:
            is_tubular[np.intersect1d(labels[coordinates < 0.5], labels[coordinates > size - 1.5])] = True
    return graph.select_nodes(is_tubular[labels])


@compile_function
def _list_neighbours(edges: np.ndarray, starts: np.ndarray) -> np.ndarray:
    neighbours = np.empty(2 * len(edges), np.int64)
    positions = starts.copy()
    for edge in range(len(edges)):
        for end in range(2):
            neighbours[positions[edges[edge, end]]] = edges[edge, 1 - end]
            positions[edges[edge, end]] += 1
    return neighbours


@compile_without_allocation
def _trace_branch(skeleton: SkeletonAdjacency, start: int, previous: int, path: np.ndarray) -> int:
    """Write the nodes from `start` to the end of its branch into `path`, and return their number.

    The branch is followed away from the neighbour `previous`. If `start` is an endpoint, pass it as `previous` too.
    """
    starts, neighbours, degrees = skeleton.starts, skeleton.neighbours, skeleton.degrees
    path[0] = start
    node_count = 1
    while degrees[path[node_count - 1]] == 2 or path[node_count - 1] == previous:
        node = path[node_count - 1]
        for index in range(starts[node], starts[node + 1]):
            if neighbours[index] != previous and degrees[neighbours[index]] > 0:
                path[node_count] = neighbours[index]
        previous = node
        node_count += 1
    return node_count


@compile_without_allocation
def _compute_distance(points: np.ndarray, first: int, second: int) -> float:
    squared_distance = 0.0
    for axis in range(3):
        squared_distance += (points[first, axis] - points[second, axis]) ** 2
    return np.sqrt(squared_distance)


@compile_function
def _find_spurs(
    skeleton: SkeletonAdjacency, volume: np.ndarray, spacing: np.ndarray, min_spur: float, slenderness: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the endpoints of the spurs, and the distance from each spur's junction to the surface at its end."""
    node_count = len(skeleton.points)
    path = np.empty(node_count + 1, np.int64)
    endpoints = np.empty(node_count, np.int64)
    lengths = np.empty(node_count)
    spur_count = 0
    for endpoint in range(node_count):
        if skeleton.degrees[endpoint] != 1:
            continue
        branch = path[: _trace_branch(skeleton, endpoint, endpoint, path)]
        junction = branch[-1]
        if skeleton.degrees[junction] < 3:
            continue
        is_on_border = skeleton.is_on_border[endpoint]
        extension = skeleton.breadth[endpoint] * (1 + _BORDER_EXTENSION_BREADTHS * is_on_border)
        min_protrusion = min_spur / 2 if is_on_border else min_spur - _ENDPOINT_EROSION
        is_tubular = _is_tubular(skeleton, branch, volume, spacing, extension, min_protrusion, slenderness)
        if not is_tubular or _is_false_fork(skeleton, endpoint, junction, branch[-2], volume, spacing, path):
            endpoints[spur_count] = endpoint
            lengths[spur_count] = _compute_distance(skeleton.points, endpoint, junction) + extension
            spur_count += 1
    return endpoints[:spur_count], lengths[:spur_count]


@compile_without_allocation
def _is_tubular(
    skeleton: SkeletonAdjacency,
    branch: np.ndarray,
    volume: np.ndarray,
    spacing: np.ndarray,
    extension: float,
    min_protrusion: float,
    slenderness: float,
) -> bool:
    """Return whether `branch` has a cross-section that is narrow relative to its distance from the branch's end.

    The end lies `extension` beyond the endpoint. Inside the parent, or in a ridge along the parent's surface, the
    cross-section is as long as the parent.
    """
    points, breadth = skeleton.points, skeleton.breadth
    trailing = 0
    for node in branch[1:]:
        protrusion = _compute_distance(points, node, branch[0]) + extension
        max_half_width = protrusion / slenderness
        while _compute_distance(points, node, branch[trailing + 1]) > 2 * breadth[node] + _DIRECTION_PIXELS:
            trailing += 1
        if protrusion < min_protrusion or breadth[node] > max_half_width:
            continue
        if breadth[node] >= _CONTINUATION_BREADTH_FRACTION * breadth[branch[-1]]:
            max_half_width *= _CONTINUATION_WIDTH_FACTOR
        if is_narrow(volume, spacing, points, node, branch[trailing], 2 * max_half_width):
            return True
    return False


@compile_without_allocation
def _is_false_fork(
    skeleton: SkeletonAdjacency,
    endpoint: int,
    junction: int,
    penultimate: int,
    volume: np.ndarray,
    spacing: np.ndarray,
    path: np.ndarray,
) -> bool:
    """Return whether a side branch runs beside a sibling that is no thinner, with only foreground between their ends.

    The side branch runs from `endpoint` through `penultimate` to `junction`. `path` is a temporary buffer.
    """
    points = skeleton.points
    length = _compute_distance(points, endpoint, junction)
    if length > _MAX_FORK_BREADTHS * skeleton.breadth[junction]:
        return False
    for first in skeleton.neighbours[skeleton.starts[junction] : skeleton.starts[junction + 1]]:
        if first == penultimate or skeleton.degrees[first] == 0:
            continue
        sibling = first
        for node in path[: _trace_branch(skeleton, first, junction, path)]:
            sibling = node
            if _compute_distance(points, sibling, junction) >= length:
                break
        is_parallel = _compute_distance(points, sibling, junction) > _MIN_SIBLING_FRACTION * length
        is_parallel &= _compute_distance(points, sibling, endpoint) < _MAX_FORK_SPREAD * length
        if is_parallel and skeleton.breadth[sibling] + _BREADTH_NOISE > skeleton.breadth[endpoint]:
            origin = _get_voxel_position(points, endpoint, spacing)
            target = _get_voxel_position(points, sibling, spacing)
            direction = (target[0] - origin[0], target[1] - origin[1], target[2] - origin[2])
            if cast_ray(volume, origin, direction, 2.0)[0] >= 1:
                return True
    return False


@compile_without_allocation
def _get_voxel_position(points: np.ndarray, node: int, spacing: np.ndarray) -> tuple[float, float, float]:
    return points[node, 0] / spacing[0], points[node, 1] / spacing[1], points[node, 2] / spacing[2]


@compile_function
def _remove_spurs(skeleton: SkeletonAdjacency, endpoints: np.ndarray) -> int:
    """Remove the branches of `endpoints` in order, leaving two at each junction. Return the number removed."""
    path = np.empty(len(skeleton.points) + 1, np.int64)
    degrees = skeleton.degrees.copy()
    removed_count = 0
    for endpoint in endpoints:
        node_count = _trace_branch(skeleton, endpoint, endpoint, path)
        junction = path[node_count - 1]
        if degrees[junction] > 2:
            degrees[junction] -= 1
            for node in path[: node_count - 1]:
                degrees[node] = 0
            removed_count += 1
    for node in range(len(degrees)):
        skeleton.degrees[node] = degrees[node]
    return removed_count


@compile_function
def _retract_endpoints(skeleton: SkeletonAdjacency) -> None:
    points, breadth, degrees = skeleton.points, skeleton.breadth, skeleton.degrees
    path = np.empty(len(points) + 1, np.int64)
    for endpoint in range(len(points)):
        if degrees[endpoint] != 1 or skeleton.is_on_border[endpoint]:
            continue
        node_count = _trace_branch(skeleton, endpoint, endpoint, path)
        last = path[node_count - 1]
        centre_index = 0
        best_score = 0.0
        for index in range(1, node_count - 1):
            node = path[index]
            distance = _compute_distance(points, node, endpoint)
            is_in_parent = degrees[last] > 2 and _compute_distance(points, node, last) < breadth[last]
            if is_in_parent or distance > _MIN_SLENDERNESS * (breadth[node] + _BREADTH_NOISE):
                break
            breadth_gain = breadth[node] - breadth[endpoint]
            if breadth_gain > _BREADTH_NOISE and breadth_gain - _MIN_CAP_SLOPE * distance > best_score:
                centre_index = index
                best_score = breadth_gain - _MIN_CAP_SLOPE * distance
        for node in path[:centre_index]:
            degrees[node] = 0
        degrees[path[centre_index]] = 1
