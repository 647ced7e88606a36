"""Topological corrections to a skeleton: junctions that thinning has split, and false loops inside one vessel."""

import heapq
from collections import defaultdict

import numpy as np

from graphdet.graph.from_mask.run_length import union_sets
from graphdet.graph.from_mask.voxels import get_spacing, to_volume
from graphdet.graph.from_mask.widths import BREADTH, DEPTH
from graphdet.graph.graph import Graph
from graphdet.graph.simplify import merge_nodes
from graphdet.graph.topology import Branches, find_branches, label_components
from graphdet.utils.jit import compile_function

_FUSION_MARGIN = 1.5  # pixels: junctions are fused if the branch between them is shorter than their depth plus this
_MAX_FUSED_SPAN = 1.5  # in units of that limit; it prevents a chain of junctions from collapsing into one node
# The opening of a true loop is wider than each of these three limits.
_MIN_OPENING_LOOP_FRACTION = 0.3  # of the loop's width
_MIN_OPENING_BREADTH_FRACTION = 0.5  # of the maximum breadth on the loop
_MIN_OPENING_PIXELS = 1.2  # along the coarsest axis
_MAX_FALSE_LOOP_BREADTHS = 20.0  # a loop that is longer than this multiple of its breadth is always kept
_CHORD_POSITIONS = np.linspace(0, 1, 26)[1:-1]  # of the lines across a loop, as fractions of its two halves
_CHORD_SAMPLES = np.linspace(0, 1, 16)  # the fractions of each line at which the mask is sampled

type _Adjacency = dict[int, list[tuple[int, int]]]  # for each node, its branches and the nodes at their other ends


def fuse_junctions(graph: Graph) -> Graph:
    """Merge junctions that are closer than the vessel's depth into one node. Loops between them are preserved."""
    branches = find_branches(graph)
    ends = branches.ends
    lengths = branches.sum_edge_values(graph.lengths)
    limits = graph.node_attributes[DEPTH][ends].max(1) + _FUSION_MARGIN
    candidates = np.flatnonzero((graph.degrees[ends] > 2).all(1) & (lengths < limits))
    if not len(candidates):
        return graph

    groups = {node: [node] for node in ends[candidates].ravel().tolist()}
    spans = dict.fromkeys(groups, 0.0)
    is_fused = np.zeros(branches.size, bool)
    for branch in candidates[np.argsort(lengths[candidates], kind="stable")].tolist():
        first, second = ends[branch].tolist()
        span = spans[first] + lengths[branch] + spans[second]
        if groups[first] is not groups[second] and span < _MAX_FUSED_SPAN * limits[branch]:
            is_fused[branch] = True
            group = groups[first] + groups[second]
            groups.update(dict.fromkeys(group, group))
            spans.update(dict.fromkeys(group, span))
    return merge_nodes(graph, label_components(len(graph.nodes), branches.steps[is_fused[branches.step_branch]]))


def open_false_loops(graph: Graph, mask: np.ndarray) -> Graph:
    """Open the loops around narrow tunnels through a vessel, which slice-by-slice labelling produces.

    Args:
        graph: The skeleton of `mask`, with the attributes of `measure_widths`.
        mask: A boolean array with 3 axes.

    Returns:
        `graph` without the branch of lowest mean depth in each false loop.
    """
    branches = find_branches(graph)
    edge_lengths = graph.lengths
    lengths = branches.sum_edge_values(edge_lengths)
    depths = branches.sum_edge_values(graph.node_attributes[DEPTH][graph.edges].mean(1) * edge_lengths) / lengths
    breadth = graph.node_attributes[BREADTH]
    spacing = get_spacing(graph)
    max_breadths = np.maximum.reduceat(breadth[branches.steps].max(1), branches.bounds[:-1])
    max_loop_lengths = _MAX_FALSE_LOOP_BREADTHS * max_breadths.clip(spacing.max())
    candidates = np.flatnonzero((graph.degrees[branches.ends] > 1).all(1) & (lengths < max_loop_lengths))

    volume = to_volume(mask)
    ends = branches.ends.tolist()
    branch_lengths = lengths.tolist()  # the search is faster on Python floats
    adjacency: _Adjacency = defaultdict(list)
    parents = np.arange(len(graph.nodes))
    is_kept = np.ones(branches.size, bool)
    for branch in candidates[np.argsort(-depths[candidates], kind="stable")].tolist():
        first, last = ends[branch]
        if not union_sets(parents, first, last):
            max_length = float(max_loop_lengths[branch] - lengths[branch])
            detour = _find_shortest_path(adjacency, branch_lengths, last, first, max_length)
            if detour is not None:
                loop = np.concatenate([_get_branch_nodes(branches, *entry) for entry in [(branch, first), *detour]])
                is_kept[branch] = _has_opening(graph.nodes[loop], breadth[loop].max(), spacing, volume)
        if is_kept[branch]:
            adjacency[first].append((branch, last))
            adjacency[last].append((branch, first))
    return graph.select_edges(branches.edges[is_kept[branches.step_branch]]).without_isolated_nodes()


def _find_shortest_path(
    adjacency: _Adjacency, lengths: list[float], source: int, target: int, max_length: float
) -> list | None:
    """Return the (branch, entry node) pairs from `source` to `target`, or None if the path exceeds `max_length`."""
    queue: list[tuple[float, int, list]] = [(0.0, source, [])]
    visited = set()
    while queue:
        distance, node, path = heapq.heappop(queue)
        if node == target:
            return path
        if node not in visited:
            visited.add(node)
            for branch, neighbour in adjacency[node]:
                if neighbour not in visited and distance + lengths[branch] < max_length:
                    heapq.heappush(queue, (distance + lengths[branch], neighbour, [*path, (branch, node)]))
    return None


def _get_branch_nodes(branches: Branches, branch: int, start_node: int) -> np.ndarray:
    """Return the nodes of `branch` in order from `start_node`, excluding the last."""
    steps = branches.steps[branches.bounds[branch] : branches.bounds[branch + 1]]
    return steps[:, 0] if steps[0, 0] == start_node else steps[::-1, 1]


@compile_function
def _has_opening(loop: np.ndarray, breadth: float, spacing: np.ndarray, volume: np.ndarray) -> bool:
    """Return whether the surface spanned by `loop`, (K, 3) array indices, has a wide enough gap in `volume`."""
    # The loop is split at its two most distant points, and chords join corresponding points of the halves.
    node_count = len(loop)
    points = loop * spacing
    first = _find_farthest_point(points, points.sum(0) / node_count, np.ones(3), 0)
    half_count = (_find_farthest_point(loop, loop[first], spacing, first) - first) % node_count

    max_chord_length = max_gap_width = 0.0
    for fraction in _CHORD_POSITIONS:
        start = loop[(first + int(np.rint(fraction * half_count))) % node_count]
        end = loop[(first - int(np.rint(fraction * (node_count - half_count)))) % node_count]
        dz, dy, dx = end[0] - start[0], end[1] - start[1], end[2] - start[2]
        background_count = 0
        for sample in _CHORD_SAMPLES:
            z, y, x = np.rint(start[0] + sample * dz), np.rint(start[1] + sample * dy), np.rint(start[2] + sample * dx)
            background_count += not volume[int(z), int(y), int(x)]
        chord_length = np.sqrt((dz * spacing[0]) ** 2 + (dy * spacing[1]) ** 2 + (dx * spacing[2]) ** 2)
        max_chord_length = max(max_chord_length, chord_length)
        max_gap_width = max(max_gap_width, chord_length * background_count / len(_CHORD_SAMPLES))
    return max_gap_width > max(
        _MIN_OPENING_LOOP_FRACTION * max_chord_length,
        _MIN_OPENING_BREADTH_FRACTION * breadth,
        _MIN_OPENING_PIXELS * max(spacing[0], spacing[1], spacing[2]),
    )


@compile_function
def _find_farthest_point(loop: np.ndarray, origin: np.ndarray, spacing: np.ndarray, first: int) -> int:
    """Return the point of `loop` that is farthest from `origin`; on a tie, the earliest from `first` onward."""
    farthest, max_distance = first, -1.0
    for offset in range(len(loop)):
        point = (first + offset) % len(loop)
        squared_distance = 0.0
        for axis in range(3):
            squared_distance += ((loop[point, axis] - origin[axis]) * spacing[axis]) ** 2
        if np.sqrt(squared_distance) > max_distance:
            farthest, max_distance = point, np.sqrt(squared_distance)
    return farthest
