"""Topological classification of a voxel from its 8 or 26 neighbours.

A set of neighbours is an integer with one bit per neighbour, in the order of `make_neighbour_offsets`.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from graphdet.utils.jit import compile_without_allocation, inline_function

# Removing a simple voxel preserves the topology. An isthmus is the only connection between parts of its neighbourhood.
SIMPLE, ISTHMUS, OTHER = range(3)
_BITS_PER_SLICE = 9


class NeighbourTables(NamedTuple):
    """Lookup tables for the adjacency among a voxel's neighbours.

    A table has one row per slice of the neighbourhood, and maps any set within that slice to the adjacent set.
    """

    corner_adjacent: np.ndarray  # (3, 512) for 26-connectivity
    face_adjacent: np.ndarray  # (3, 512) for 6-connectivity within the 18-neighbourhood
    face_neighbours: int  # the set of the neighbours that share a face with the centre


def make_neighbour_offsets(spatial_dims: int) -> np.ndarray:
    """Return the (9 or 27, D) offsets from a voxel to its neighbours. The middle row is the voxel itself."""
    return np.array(list(itertools.product((-1, 0, 1), repeat=spatial_dims)))


def to_bitset(is_member: np.ndarray) -> int:
    """Convert a boolean mask of neighbours to a set."""
    return int(is_member @ (1 << np.arange(len(is_member))))


@functools.cache
def build_neighbour_tables(spatial_dims: int) -> NeighbourTables:
    """Build the adjacency tables for the neighbours of a pixel or a voxel."""
    offsets = make_neighbour_offsets(spatial_dims)
    differences = abs(offsets[:, None] - offsets)
    nonzero_counts = abs(offsets).sum(1)
    corner_adjacent = [to_bitset(row) for row in differences.max(2) == 1]
    face_adjacent = [to_bitset(row & np.isin(nonzero_counts, (1, 2))) for row in differences.sum(2) == 1]
    return NeighbourTables(_build_table(corner_adjacent), _build_table(face_adjacent), to_bitset(nonzero_counts == 1))


def _build_table(adjacent_sets: list[int]) -> np.ndarray:
    """Build a table of `NeighbourTables` from the set that is adjacent to each single neighbour."""
    by_slice = np.pad(adjacent_sets, (0, 27 - len(adjacent_sets))).reshape(3, 1, _BITS_PER_SLICE)
    is_member = np.arange(1 << _BITS_PER_SLICE)[:, None] >> np.arange(_BITS_PER_SLICE) & 1
    return np.bitwise_or.reduce(by_slice * is_member, axis=2)


@inline_function
def read_neighbourhood(byte_pairs: np.ndarray, voxel: int, row_offsets: tuple) -> int:
    """Return the set of the foreground neighbours of `voxel`.

    Args:
        byte_pairs: A bitmap, from `to_byte_pairs`.
        voxel: An index into the bitmap.
        row_offsets: The offset of the first of each three neighbours. Numba unrolls the loop over a tuple.
    """
    foreground = 0
    for row in range(len(row_offsets)):
        index = voxel + row_offsets[row]
        foreground |= (np.int64(byte_pairs[np.uint64(index >> 3)]) >> (index & 7) & 0b111) << 3 * row
    return foreground & ~(1 << 3 * len(row_offsets) // 2)


@compile_without_allocation
def classify_topology(foreground: int, tables: NeighbourTables) -> int:
    """Classify a voxel with this set of `foreground` neighbours as `SIMPLE`, `ISTHMUS` or `OTHER`.

    A simple voxel's neighbourhood has one foreground and one background component (Bertrand and Malandain 1994).
    """
    component_count = _count_components(foreground, foreground, tables.corner_adjacent)
    if component_count > 1:
        return ISTHMUS
    if component_count == 1 and _count_components(~foreground, tables.face_neighbours, tables.face_adjacent) == 1:
        return SIMPLE
    return OTHER


@inline_function
def _count_components(members: int, seeds: int, table: np.ndarray) -> int:
    """Count the connected components of the set `members` that contain one of `seeds`."""
    component_count = 0
    while members & seeds:
        component_count += 1
        frontier = members & seeds & -(members & seeds)  # the lowest bit
        while frontier:
            members &= ~frontier
            adjacent = 0
            for row in range(3):
                adjacent |= table[row, np.uint64(frontier >> row * _BITS_PER_SLICE) % np.uint64(1 << _BITS_PER_SLICE)]
            frontier = adjacent & members
    return component_count
