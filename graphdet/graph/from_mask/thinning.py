"""Topology-preserving thinning of a mask to curves that are one voxel wide.

Surface layers are removed from each direction in turn, at the same physical rate along every axis, so that the curves
are centred in flattened vessels too. A voxel is preserved once it is an isthmus (Palágyi 2014), which produces fewer
spurs than preserving endpoints. Only surface voxels are visited.
"""

import functools

import numpy as np

from graphdet.graph.from_mask.bitmaps import (
    clear_bit,
    compute_padded_strides,
    get_bit,
    list_set_bits,
    pack_mask,
    to_byte_pairs,
)
from graphdet.graph.from_mask.border_anchors import find_border_anchors
from graphdet.graph.from_mask.neighbourhood import (
    ISTHMUS,
    SIMPLE,
    NeighbourTables,
    build_neighbour_tables,
    classify_topology,
    make_neighbour_offsets,
    read_neighbourhood,
    to_bitset,
)
from graphdet.graph.from_mask.run_length import union_sets
from graphdet.graph.graph import Graph
from graphdet.utils.jit import compile_function, compile_without_allocation, inline_function

_COARSE_AXIS_RATIO = 1.4  # an axis is coarser than another if its spacing is larger by this factor

# The actions on an exposed voxel. `_RECHECK` means that it is removed only if it is still simple at its turn.
_KEEP, _PRESERVE, _RECHECK, _REMOVE = range(4)
_IN_PLANE, _INWARD, _OUTWARD = range(3)  # the neighbour sets of a direction; see `_build_direction_sets`
_SETTLED = -1  # replaces a voxel in the surface list once it is removed or preserved
# Few distinct neighbourhoods occur in vessels, so actions are kept in a direct-mapped cache with a multiplicative hash.
_CACHE_BITS = 16
_HASH_MULTIPLIER = 0x9E3779B1
_ACTION_BITS = 2


def thin_mask(mask: np.ndarray, spacing: np.ndarray) -> Graph:
    """Thin a mask to its skeleton.

    Args:
        mask: A boolean array with 2 or 3 axes.
        spacing: The pixel size along each axis.

    Returns:
        A graph with one node per skeleton pixel, and edges between adjacent pixels. Where a vessel crosses the border
        of the image, the skeleton extends to the border.
    """
    bitmap, voxel_count = pack_mask(mask)
    byte_pairs = to_byte_pairs(bitmap)
    strides = compute_padded_strides(mask.shape)
    neighbours = make_neighbour_offsets(mask.ndim)
    offsets = neighbours @ strides
    row_offsets = tuple(offsets[::3].tolist())
    tables = build_neighbour_tables(mask.ndim)

    anchors = (find_border_anchors(mask, spacing) + 1) @ strides
    direction_sets = _build_direction_sets(neighbours, spacing)
    caches = _get_action_caches(direction_sets.tobytes())
    spacing = np.array(spacing, float)
    _erode_layers(
        bitmap, byte_pairs, voxel_count, anchors, strides, row_offsets, spacing, direction_sets, tables, caches
    )
    voxels = _remove_corners(bitmap, byte_pairs, list_set_bits(bitmap), row_offsets, tables)

    shortest_first = offsets[np.argsort(np.linalg.norm(neighbours * spacing, axis=1), kind="stable")]
    edges = _link_voxels(voxels, shortest_first[shortest_first > 0])
    nodes = np.stack(np.unravel_index(voxels, np.add(mask.shape, 2)), 1) - 1
    return Graph(nodes, edges, shape=mask.shape, spacing=tuple(spacing))


def _build_direction_sets(neighbours: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Return (D, 2, 3) sets of a voxel's neighbours: three for erosion from each of the two directions of each axis.

    `_IN_PLANE` excludes the neighbours in other slices of a coarser axis. Erosion also preserves the topology within
    this set; otherwise it would penetrate thick slices as fast as thin ones. `_INWARD` is the part of that set behind
    the voxel. It must hold foreground, or a ribbon could be eroded from its flat side. `_OUTWARD` is the set in front.
    """
    sets = np.zeros((len(spacing), 2, 3), np.int64)
    for axis, axis_spacing in enumerate(spacing):
        is_in_plane = np.count_nonzero(neighbours[:, spacing > _COARSE_AXIS_RATIO * axis_spacing], axis=1) == 0
        for direction, sign in enumerate((-1, 1)):
            sets[axis, direction, _IN_PLANE] = to_bitset(is_in_plane)
            sets[axis, direction, _INWARD] = to_bitset(is_in_plane & (neighbours[:, axis] == -sign))
            sets[axis, direction, _OUTWARD] = to_bitset(neighbours[:, axis] == sign)
    return sets


@functools.lru_cache(maxsize=4)
def _get_action_caches(direction_sets: bytes) -> np.ndarray:
    """Return one cache per direction, for all masks that have these `direction_sets`.

    An entry holds a neighbourhood and its action in one word, so threads can share a cache without a lock. The initial
    entry, 0, is correct: an isolated voxel is kept.
    """
    return np.zeros((3, 2, 1 << _CACHE_BITS), np.uint32)


@compile_function
def _erode_layers(
    bitmap: np.ndarray,
    byte_pairs: np.ndarray,
    voxel_count: int,
    anchors: np.ndarray,
    strides: np.ndarray,
    row_offsets: tuple,
    spacing: np.ndarray,
    direction_sets: np.ndarray,
    tables: NeighbourTables,
    caches: np.ndarray,
) -> None:
    """Remove surface layers from `bitmap` until no voxel can be removed. `anchors` are preserved."""
    unlisted = bitmap.copy()  # the voxels that have yet to enter the surface list
    for anchor in anchors:
        clear_bit(unlisted, anchor)
    surface = np.empty(voxel_count, np.int64)
    layer = np.empty(voxel_count, np.int64)
    pending = np.empty((2, voxel_count), np.int32)
    surface_count = _find_surface(bitmap, unlisted, strides, surface)
    next_depths = spacing / 2  # the erosion depth at which the next layer along each axis is removed
    is_converged = np.zeros(len(spacing), np.bool_)
    depth = 0.0
    while not is_converged.all():
        axis = -1
        for other in range(len(spacing)):
            if not is_converged[other] and (axis < 0 or next_depths[other] < next_depths[axis]):
                axis = other
        depth = max(depth, next_depths[axis])  # an axis that was idle does not catch up later
        next_depths[axis] = depth + spacing[axis]
        is_converged[axis] = True
        for direction in range(2):
            outward = (2 * direction - 1) * strides[axis]
            surface_count, exposed_count = _find_exposed(bitmap, surface, surface_count, outward, layer)
            sets, cache = direction_sets[axis, direction], caches[axis, direction]
            removed_count = _remove_layer(
                bitmap,
                byte_pairs,
                surface,
                layer[:exposed_count],
                pending,
                strides[axis],
                row_offsets,
                sets,
                tables,
                cache,
            )
            surface_count = _extend_surface(unlisted, layer[:removed_count], strides, surface, surface_count)
            if removed_count:
                is_converged[:] = False


@compile_without_allocation
def _find_surface(bitmap: np.ndarray, unlisted: np.ndarray, strides: np.ndarray, surface: np.ndarray) -> int:
    """Move the voxels that are adjacent to the background from `unlisted` to `surface`, and return their number."""
    count = 0
    for byte in range(len(unlisted)):
        if not unlisted[byte]:
            continue
        for voxel in range(8 * byte, 8 * byte + 8):
            if not get_bit(unlisted, voxel):
                continue
            is_interior = 1
            for axis in range(len(strides)):
                is_interior &= get_bit(bitmap, voxel - strides[axis]) & get_bit(bitmap, voxel + strides[axis])
            if not is_interior:
                clear_bit(unlisted, voxel)
                surface[count] = voxel
                count += 1
    return count


@compile_without_allocation
def _find_exposed(
    bitmap: np.ndarray, surface: np.ndarray, surface_count: int, outward: int, layer: np.ndarray
) -> tuple[int, int]:
    """Compact `surface`, and list in `layer` its indices of the voxels that have background at the offset `outward`.

    Returns the new number of voxels in `surface`, and the number in `layer`.
    """
    kept_count = 0
    for index in range(surface_count):  # both loops are free of branches, which would be unpredictable
        voxel = surface[index]
        surface[np.uint64(kept_count)] = voxel
        kept_count += voxel != _SETTLED
    exposed_count = 0
    for index in range(kept_count):
        layer[np.uint64(exposed_count)] = index
        exposed_count += 1 - get_bit(bitmap, surface[index] + outward)
    return kept_count, exposed_count


@compile_without_allocation
def _remove_layer(
    bitmap: np.ndarray,
    byte_pairs: np.ndarray,
    surface: np.ndarray,
    layer: np.ndarray,
    pending: np.ndarray,
    stride: int,
    row_offsets: tuple,
    sets: np.ndarray,
    tables: NeighbourTables,
    cache: np.ndarray,
) -> int:
    """Remove the removable voxels of `surface[layer]`, write them to the start of `layer`, and return their number.

    Each removal can make the next voxel simple, which could split a sheet or erode a whole ribbon. A first pass
    therefore only classifies, and a voxel must be simple both then and at its turn. Even slices are processed first.
    """
    even_count = odd_count = removed_count = 0
    for position in range(len(layer)):
        index = np.uint64(layer[position])
        voxel = surface[index]
        action = _look_up_action(read_neighbourhood(byte_pairs, voxel, row_offsets), sets, tables, cache)
        layer[np.uint64(removed_count)] = voxel
        removed_count += action == _REMOVE
        surface[index] = _SETTLED if (action == _REMOVE) | (action == _PRESERVE) else voxel
        if action == _RECHECK:
            parity = int(voxel / stride) & 1  # faster than an integer division, and exact below 2^52 voxels
            pending[parity, odd_count if parity else even_count] = index
            even_count += 1 - parity
            odd_count += parity
    for position in range(removed_count):
        clear_bit(bitmap, layer[position])

    for parity in range(2):
        for position in range(odd_count if parity else even_count):
            index = np.uint64(pending[parity, position])
            voxel = surface[index]
            action = _look_up_action(read_neighbourhood(byte_pairs, voxel, row_offsets), sets, tables, cache)
            if action != _KEEP:
                surface[index] = _SETTLED
            if action >= _RECHECK:
                clear_bit(bitmap, voxel)
                layer[removed_count] = voxel
                removed_count += 1
    return removed_count


@inline_function
def _look_up_action(foreground: int, sets: np.ndarray, tables: NeighbourTables, cache: np.ndarray) -> int:
    """Return the result of `_choose_action`, from `cache` if it is there."""
    slot = np.uint64((foreground * _HASH_MULTIPLIER & 0xFFFFFFFF) >> 32 - _CACHE_BITS)
    entry = np.int64(cache[slot])
    if entry >> _ACTION_BITS != foreground:
        cache[slot] = entry = foreground << _ACTION_BITS | _choose_action(foreground, sets, tables)
    return int(entry % (1 << _ACTION_BITS))


@compile_without_allocation
def _choose_action(foreground: int, sets: np.ndarray, tables: NeighbourTables) -> int:
    """Choose the action on a voxel with these `foreground` neighbours, for the direction that has these `sets`."""
    if foreground & sets[_INWARD] & tables.face_neighbours and not foreground & sets[_OUTWARD]:
        return _REMOVE  # all its neighbours touch the voxel directly behind it, which is not removed in this pass
    topology = classify_topology(foreground, tables)
    if topology == ISTHMUS:
        return _PRESERVE
    if topology != SIMPLE or not foreground & sets[_INWARD]:
        return _KEEP
    in_plane = foreground & sets[_IN_PLANE]
    return _RECHECK if in_plane == foreground or classify_topology(in_plane, tables) == SIMPLE else _KEEP


@compile_without_allocation
def _extend_surface(
    unlisted: np.ndarray, removed: np.ndarray, strides: np.ndarray, surface: np.ndarray, count: int
) -> int:
    """Move the neighbours of the `removed` voxels from `unlisted` to the end of `surface`, and return its new count."""
    for index in range(len(removed)):
        for axis in range(len(strides)):
            for neighbour in (removed[index] - strides[axis], removed[index] + strides[axis]):
                if get_bit(unlisted, neighbour):
                    clear_bit(unlisted, neighbour)
                    surface[np.uint64(count)] = neighbour
                    count += 1
    return count


@compile_function
def _remove_corners(
    bitmap: np.ndarray, byte_pairs: np.ndarray, voxels: np.ndarray, row_offsets: tuple, tables: NeighbourTables
) -> np.ndarray:
    """Remove the `voxels` that are simple and are not endpoints from `bitmap`, and return the others."""
    is_kept = np.ones(len(voxels), np.bool_)
    checked = np.zeros(len(voxels), np.int64)  # the neighbourhood with which each voxel was last classified
    has_changed = True
    while has_changed:
        has_changed = False
        for index in range(len(voxels)):
            foreground = read_neighbourhood(byte_pairs, voxels[index], row_offsets)
            is_endpoint = foreground & (foreground - 1) == 0
            if not is_kept[index] or is_endpoint or foreground == checked[index]:
                continue
            checked[index] = foreground
            if classify_topology(foreground, tables) == SIMPLE:
                clear_bit(bitmap, voxels[index])
                is_kept[index] = False
                has_changed = True
    return voxels[is_kept]


@compile_function
def _link_voxels(voxels: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the (E, 2) pairs of the sorted `voxels` that differ by one of `offsets`, in the order of `offsets`.

    At a junction, adjacent voxels form triangles that are not loops of the mask. The last pair of each is omitted.
    """
    pairs = np.empty((len(voxels) * len(offsets), 2), np.int64)
    degrees = np.zeros(len(voxels), np.int64)
    pair_count = 0
    for offset in offsets:
        second = 0
        for first in range(len(voxels)):
            while second < len(voxels) - 1 and voxels[second] < voxels[first] + offset:
                second += 1
            if voxels[second] == voxels[first] + offset:
                pairs[pair_count, 0] = first
                pairs[pair_count, 1] = second
                degrees[first] += 1
                degrees[second] += 1
                pair_count += 1

    junction_parents = np.arange(len(voxels))
    kept_count = 0
    for pair in range(pair_count):
        first = pairs[pair, 0]
        second = pairs[pair, 1]
        if min(degrees[first], degrees[second]) <= 2 or union_sets(junction_parents, first, second):
            pairs[kept_count, 0] = first
            pairs[kept_count, 1] = second
            kept_count += 1
    return pairs[:kept_count]
