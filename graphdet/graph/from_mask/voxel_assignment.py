"""Assignment of a mask's voxels to the points of its centrelines, by seeded region growing."""

import math
from typing import NamedTuple

import numpy as np
import scipy  # loads `spatial` at first use

from graphdet.graph.from_mask.bitmaps import clear_bit, compute_padded_strides, get_bit, pack_mask
from graphdet.graph.from_mask.paths import BranchPaths
from graphdet.graph.from_mask.voxels import get_spacing, to_3d, to_volume
from graphdet.graph.from_mask.widths import BREADTH, DEPTH
from graphdet.graph.graph import Graph
from graphdet.utils.jit import compile_without_allocation, inline_function

FULL_COVER = 255  # a partial-volume fraction of 1, as uint8
_MAX_DISTANCE_BREADTHS = 4.0  # between a point and its foreground voxels; for voxels outside the mask it is 1
_DISTANCE_MARGIN = 2.5  # pixels that are added to both limits

# A voxel itself and its face neighbours. The first five are those of a 2D mask.
_OFFSETS = np.array([(0, 0, 0), (0, 0, -1), (0, 0, 1), (0, -1, 0), (0, 1, 0), (-1, 0, 0), (1, 0, 0)])
_LOWEST_SET_BIT = np.array([(bits & -bits).bit_length() - 1 for bits in range(1 << len(_OFFSETS))])
_SEED, _NEXT = 3, 4  # the columns of the queue that follow a voxel's three indices


class GrowthSeeds(NamedTuple):
    """The centreline points from which regions grow."""

    voxels: np.ndarray  # (P, 3) the voxel that contains each point
    points: np.ndarray  # (P, 3) physical positions
    branch: np.ndarray  # (P,)
    depth: np.ndarray  # (P,)
    max_distances: np.ndarray  # (P, 2) to an assigned voxel outside the mask, and to one inside


class BucketQueue(NamedTuple):
    """A priority queue of voxels, with one linked list for each level."""

    entries: np.ndarray  # (K, 5) a voxel's three indices, its seed, and the next entry of its list or -1
    heads: np.ndarray  # (L,) the first entry of each level, or -1
    level_step: float  # the distance between levels
    max_depth: float  # the seed depth that corresponds to level 0


def assign_voxels(
    graph: Graph, paths: BranchPaths, mask: np.ndarray, cover: np.ndarray | None, dropped: Graph | None
) -> tuple[np.ndarray, np.ndarray]:
    """Assign each voxel to the branch whose surface is nearest, and within that branch to the nearest point.

    Regions grow from the centrelines through the mask, so none crosses the background into another vessel.

    Args:
        graph: A graph with about one node per pixel, and the attributes of `measure_widths`.
        paths: The branches of `graph`.
        mask: A boolean array with 2 or 3 axes.
        cover: The partial-volume fractions; see `fit_tubes`.
        dropped: Rejected nodes with the same attributes. They compete for voxels, which are then discarded.

    Returns:
        The (P,) volumes assigned to the points, and the (P, D) offsets from the points to those volumes' centroids.
    """
    foreground, voxel_count = pack_mask(mask)
    unassigned = foreground  # without `cover`, a voxel's foreground bit is not read after it is assigned
    fractions, full_cover = to_volume(np.zeros((0, 0)), np.uint8), 1
    if cover is not None:
        dtype, full_cover = (np.uint8, FULL_COVER) if cover.dtype == np.uint8 else (np.float32, 1)
        fractions = to_volume(cover, dtype)
        partial, partial_count = pack_mask(cover > 0)
        unassigned = foreground | partial
        voxel_count += partial_count

    spacing = get_spacing(graph)
    competitors = graph.select_nodes(np.zeros(0, int)) if dropped is None else _select_distant_nodes(dropped, graph)
    positions = np.concatenate([graph.nodes.take(paths.nodes, 0), competitors.nodes])
    depth, breadth = (
        np.concatenate([graph.node_attributes[name][paths.nodes], competitors.node_attributes[name]])
        for name in (DEPTH, BREADTH)
    )
    seeds = GrowthSeeds(
        voxels=to_3d(np.rint(positions).clip(0, np.subtract(mask.shape, 1))).astype(np.int32),
        points=to_3d(positions * spacing),
        branch=np.concatenate([paths.branch, -1 - np.arange(len(competitors.nodes))]),
        depth=depth,
        max_distances=np.outer(breadth, [1, _MAX_DISTANCE_BREADTHS]) + _DISTANCE_MARGIN * spacing.max(),
    )
    level_step, max_depth = float(spacing.min()), float(depth.max())
    heads = np.full(int((max_depth + seeds.max_distances.max()) / level_step) + 1, -1)
    queue = BucketQueue(np.empty((len(positions) + voxel_count, 5), np.int32), heads, level_step, max_depth)
    strides = to_3d(compute_padded_strides(mask.shape)).astype(np.int64)
    bit_offsets = tuple((_OFFSETS[: 2 * mask.ndim + 1] @ strides).tolist())
    sums = np.zeros((len(positions), 4))
    _grow_regions(unassigned, foreground, fractions, strides, bit_offsets, to_3d(spacing), seeds, queue, sums)
    sums = sums[: len(paths.nodes)] / full_cover
    voxel_counts = sums[:, 3]
    return voxel_counts * spacing.prod(), sums[:, 3 - mask.ndim : 3] / voxel_counts[:, None].clip(1e-9)


def _select_distant_nodes(dropped: Graph, graph: Graph) -> Graph:
    """Select the nodes of `dropped` whose inscribed balls do not overlap that of the nearest node of `graph`."""
    spacing = get_spacing(graph)
    tree = scipy.spatial.KDTree(graph.nodes * spacing, balanced_tree=False, compact_nodes=False)  # quick to build
    distances, nearest = tree.query(dropped.nodes * spacing)
    return dropped.select_nodes(distances > graph.node_attributes[DEPTH][nearest] + dropped.node_attributes[DEPTH])


@inline_function
def _find_nearest_point(points: np.ndarray, branch: np.ndarray, point: int, position: tuple) -> tuple[int, float]:
    """Descend along a branch from `point` to the point locally nearest to `position`; return it and its distance."""
    min_squared_distance = _compute_squared_distance(points, point, position)
    start = point
    for direction in range(1, -2, -2):
        other = start + direction
        while 0 <= other < len(points) and branch[np.uint64(other)] == branch[np.uint64(start)]:
            squared_distance = _compute_squared_distance(points, other, position)
            if squared_distance >= min_squared_distance:
                break
            min_squared_distance = squared_distance
            point = other
            other += direction
    return point, math.sqrt(min_squared_distance)


@compile_without_allocation
def _compute_squared_distance(points: np.ndarray, point: int, position: tuple) -> float:
    row = np.uint64(point)
    return (
        (points[row, 0] - position[0]) ** 2 + (points[row, 1] - position[1]) ** 2 + (points[row, 2] - position[2]) ** 2
    )


@inline_function
def _enqueue_voxel(queue: BucketQueue, level: int, entry: int, z: int, y: int, x: int, seed: int) -> None:
    row = np.uint64(entry)
    queue.entries[row, 0] = z
    queue.entries[row, 1] = y
    queue.entries[row, 2] = x
    queue.entries[row, _SEED] = seed
    queue.entries[row, _NEXT] = queue.heads[np.uint64(level)]
    queue.heads[np.uint64(level)] = entry


@compile_without_allocation
def _grow_regions(
    unassigned: np.ndarray,
    foreground: np.ndarray,
    fractions: np.ndarray,
    strides: np.ndarray,
    bit_offsets: tuple,
    spacing: np.ndarray,
    seeds: GrowthSeeds,
    queue: BucketQueue,
    sums: np.ndarray,
) -> None:
    """Assign the voxels of the bitmap `unassigned`, and add their offsets and fractions to each seed's (P, 4) `sums`.

    A voxel's level in `queue` is its distance from its seed minus the seed's depth. All vessels therefore reach their
    own surface at the same level, and a capillary takes no voxels from an adjacent thick vessel. Processed entries are
    reused, so that the memory in use stays as small as the growth front.
    """
    voxels, points, branch, depth, max_distances = seeds
    entries, heads, level_step, max_depth = queue
    for point in range(len(points)):
        z, y, x = voxels[point, 0], voxels[point, 1], voxels[point, 2]
        _enqueue_voxel(queue, int((max_depth - depth[point]) / level_step), point, z, y, x, point)

    entry_count = len(points)
    level = 0
    entry = free_entry = -1
    while level < len(heads):
        if entry < 0:
            entry = heads[level]
            heads[level] = -1
            level += entry < 0
            continue
        row = np.uint64(entry)
        centre_z, centre_y, centre_x = entries[row, 0], entries[row, 1], entries[row, 2]
        centre_seed, next_entry = np.int64(entries[row, _SEED]), entries[row, _NEXT]
        entries[row, _NEXT] = free_entry
        free_entry, entry = entry, next_entry

        centre = (centre_z + 1) * strides[0] + (centre_y + 1) * strides[1] + centre_x + 1
        candidates = 0  # a bit for each of `_OFFSETS`; collecting them first avoids unpredictable branches
        for index in range(len(bit_offsets)):
            candidates |= get_bit(unassigned, centre + bit_offsets[index]) << index
        while candidates:
            offset = _OFFSETS[np.uint64(_LOWEST_SET_BIT[np.uint64(candidates)])]
            candidates &= candidates - 1
            z, y, x = centre_z + offset[0], centre_y + offset[1], centre_x + offset[2]
            voxel = centre + offset[0] * strides[0] + offset[1] * strides[1] + offset[2]
            position = (z * spacing[0], y * spacing[1], x * spacing[2])
            seed, distance = _find_nearest_point(points, branch, centre_seed, position)
            row = np.uint64(seed)
            if distance > max_distances[row, np.uint64(get_bit(foreground, voxel))]:
                continue
            clear_bit(unassigned, voxel)
            fraction = fractions[z, y, x] if fractions.size else 1.0
            for axis in range(3):
                sums[row, axis] += fraction * (position[axis] - points[row, axis])
            sums[row, 3] += fraction
            if free_entry < 0:
                new_entry = entry_count
                entry_count += 1
            else:
                new_entry = free_entry
                free_entry = entries[np.uint64(free_entry), _NEXT]
            voxel_level = int((max_depth - depth[row] + distance) / level_step)
            _enqueue_voxel(queue, max(voxel_level, level), new_entry, z, y, x, seed)
