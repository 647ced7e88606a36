"""Masks packed to one bit per voxel, which the kernels modify. They take an eighth of the memory of a boolean copy.

A bitmap is the flattened mask, padded with one background voxel on each side so that neighbours need no bounds check.
"""

import numpy as np

from graphdet.graph.from_mask.voxels import to_volume
from graphdet.utils.jit import compile_function, inline_function


def compute_padded_strides(shape: tuple[int, ...]) -> np.ndarray:
    """Return the (D,) strides of the bitmap of a mask of `shape`. The bit of `index` is `(index + 1) @ strides`."""
    return np.cumprod([1, *np.add(shape[:0:-1], 2)])[::-1].copy()


def pack_mask(mask: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the bitmap of a boolean `mask` as an array of bytes, and the number of foreground voxels."""
    rows = np.packbits(to_volume(mask), axis=-1, bitorder="little")
    strides = compute_padded_strides(mask.shape)
    word_count = np.add(mask.shape, 2).prod() // 64 + 2  # whole 64-bit words, and room to read past the last voxel
    bitmap = np.zeros(8 * word_count, np.uint8)
    _copy_rows(rows, strides.sum(), strides[0], strides[-2], bitmap)
    return bitmap, int(np.bitwise_count(bitmap.view(np.uint64)).sum())


def list_set_bits(bitmap: np.ndarray) -> np.ndarray:
    """Return the indices of the set bits of `bitmap`, in ascending order."""
    words = bitmap.view(np.uint64)
    nonzero = np.flatnonzero(words != 0)
    bits = np.flatnonzero(np.unpackbits(words[nonzero].view(np.uint8), bitorder="little").view(bool))
    return 64 * nonzero[bits >> 6] + (bits & 63)


def to_byte_pairs(bitmap: np.ndarray) -> np.ndarray:
    """Return a view of `bitmap` in which item i holds bytes i and i + 1, so that one load reads 3 adjacent bits."""
    return np.ndarray(len(bitmap) - 1, "<u2", bitmap.data, strides=(1,))


@inline_function
def get_bit(bitmap: np.ndarray, index: int) -> int:
    """Return the bit at `index`, as 0 or 1."""
    byte = np.int64(bitmap[np.uint64(index >> 3)])  # an unsigned index skips the check of its sign
    return int(byte >> (index & 7) & 1)


@inline_function
def clear_bit(bitmap: np.ndarray, index: int) -> None:
    """Set the bit at `index` to 0."""
    bitmap[np.uint64(index >> 3)] &= ~(1 << (index & 7))


@compile_function
def _copy_rows(rows: np.ndarray, origin: int, slice_stride: int, row_stride: int, bitmap: np.ndarray) -> None:
    for z in range(rows.shape[0]):
        for y in range(rows.shape[1]):
            start = origin + z * slice_stride + y * row_stride
            for byte in range(rows.shape[2]):
                if rows[z, y, byte]:
                    shifted = np.int64(rows[z, y, byte]) << (start & 7)
                    bitmap[(start >> 3) + byte] |= shifted & 0xFF
                    bitmap[(start >> 3) + byte + 1] |= shifted >> 8
