"""The loops of Winograd's convolution F(4 x 4, 3 x 3) (Lavin and Gray, 2016), compiled by Numba.

Each *tile* of 4 x 4 outputs depends on 6 x 6 inputs. In a transformed basis, the convolution is one matrix product over
the channels for each of the tile's 36 *frequencies*, in place of 144. The tiles lie in the last two axes. A volume's
first axis is convolved directly, as three *taps*; an image is a volume with one slice and one tap.

A *group* of tiles passes through all three stages while it is in the cache. All arrays are flat.
"""

from typing import Any, NamedTuple

import numba
import numpy as np

from graphdet.ops.simd import WIDE_LANES, add_matrix_product, broadcast_wide, load_wide, relu, store
from graphdet.utils.jit import compile_function, compile_without_allocation, inline_function

_TILE_SIZE = 4
_INPUT_SIZE = _TILE_SIZE + 2
_FREQUENCY_COUNT = _INPUT_SIZE**2
_TILES_PER_GROUP = 12  # their sums fill the registers
_RING_SIZE = 3  # slices; an image uses the first alone
_CACHE_LINE_FLOATS = 16


class Convolution(NamedTuple):
    """The operands of one convolution. Channel counts are multiples of `WIDE_LANES`.

    Attributes:
        features: (batch, depth, height, width, in_channels).
        weights: (frequencies, out_channels / lanes, taps, in_channels, lanes).
        bias: (out_channels,).
        residual: Is added before the ReLU, unless it is empty.
        output: (batch, depth, height, width, out_channels).
    """

    features: np.ndarray
    weights: np.ndarray
    bias: np.ndarray
    residual: np.ndarray
    output: np.ndarray
    batch: int
    depth: int
    height: int
    width: int
    in_channels: int
    taps: int


@compile_function
def convolve(job: Convolution, part: int, part_count: int) -> None:
    """Compute part `part` of `part_count` of `job.output`."""
    slice_length = _FREQUENCY_COUNT * _get_frequency_stride(job.in_channels)
    transformed = _allocate_aligned(job.taps * slice_length)  # a ring buffer of slices
    products = _allocate_aligned(_FREQUENCY_COUNT * _get_frequency_stride(len(job.bias)))
    tile_buffer = _allocate_aligned(_FREQUENCY_COUNT * WIDE_LANES)
    tile_count = _count_tiles(job.height) * _count_tiles(job.width)
    group_count = -(-tile_count // _TILES_PER_GROUP)
    task_count = job.batch * group_count
    padding = job.taps // 2
    for task in range(part * task_count // part_count, (part + 1) * task_count // part_count):
        first_slice = task // group_count * job.depth
        first_tile = task % group_count * _TILES_PER_GROUP
        tiles = (first_tile, min(first_tile + _TILES_PER_GROUP, tile_count))
        for z in range(-padding, job.depth):
            newest = z + padding
            if newest < job.depth:
                slot = transformed[newest % _RING_SIZE * slice_length :]
                _transform_inputs(job, first_slice + newest, tiles, slot, tile_buffer)
            if z >= 0:
                _multiply(job, z, transformed, products)
                _transform_outputs(job, first_slice + z, tiles, products, tile_buffer)


@compile_function(parallel=True)
def convolve_in_parallel(job: Convolution, part_count: int) -> None:
    """Run all parts of `convolve`, each on a thread."""
    for part in numba.prange(part_count):
        convolve(job, np.int64(part), part_count)


@compile_without_allocation
def _transform_inputs(
    job: Convolution, slice_index: int, tiles: tuple[int, int], transformed: np.ndarray, buffer: np.ndarray
) -> None:
    """Write the (frequencies, channels / lanes, tiles, lanes) transforms of a range of `tiles` of one slice."""
    stride = _get_frequency_stride(job.in_channels)
    for tile in range(*tiles):
        top, left = _locate_tile(job, tile)
        for channel in range(0, job.in_channels, WIDE_LANES):
            for column in range(_INPUT_SIZE):
                x = left + column - 1
                cells = (
                    _load_cell(job, slice_index, top - 1, x, channel),
                    _load_cell(job, slice_index, top, x, channel),
                    _load_cell(job, slice_index, top + 1, x, channel),
                    _load_cell(job, slice_index, top + 2, x, channel),
                    _load_cell(job, slice_index, top + 3, x, channel),
                    _load_cell(job, slice_index, top + 4, x, channel),
                )
                values = _transform_input_line(cells)
                _store_line(buffer, column * WIDE_LANES, _INPUT_SIZE * WIDE_LANES, values)
            start = channel * _TILES_PER_GROUP + (tile - tiles[0]) * WIDE_LANES
            for row in range(_INPUT_SIZE):
                values = _transform_input_line(_load_line(buffer, row * _INPUT_SIZE * WIDE_LANES, WIDE_LANES))
                _store_line(transformed, start + row * _INPUT_SIZE * stride, stride, values)


@compile_without_allocation
def _multiply(job: Convolution, z: int, transformed: np.ndarray, products: np.ndarray) -> None:
    """For each frequency, multiply the transformed slices around slice `z` by the weights."""
    out_channels = len(job.bias)
    for frequency in range(_FREQUENCY_COUNT):
        for out_channel in range(0, out_channels, WIDE_LANES):
            start = frequency * _get_frequency_stride(out_channels) + out_channel * _TILES_PER_GROUP
            _store_line(products, start, WIDE_LANES, _sum_over_inputs(job, z, frequency, out_channel, transformed))


@inline_function
def _sum_over_inputs(job: Convolution, z: int, frequency: int, out_channel: int, transformed: np.ndarray) -> tuple:
    """Return a vector of output channels for each tile of a group, summed over taps and channels."""
    zero = broadcast_wide(np.float32(0))
    sums = (zero, zero, zero, zero, zero, zero, zero, zero, zero, zero, zero, zero)
    first_weight = (frequency * len(job.bias) + out_channel) * job.taps * job.in_channels
    for tap in range(job.taps):
        source = z + tap - job.taps // 2
        if 0 <= source < job.depth:
            first_input = (source % _RING_SIZE * _FREQUENCY_COUNT + frequency) * _get_frequency_stride(job.in_channels)
            for channel in range(0, job.in_channels, WIDE_LANES):
                input_start = first_input + channel * _TILES_PER_GROUP
                weight_start = first_weight + (tap * job.in_channels + channel) * WIDE_LANES
                sums = add_matrix_product(sums, transformed, input_start, job.weights, weight_start)
    return sums


@compile_without_allocation
def _transform_outputs(
    job: Convolution, slice_index: int, tiles: tuple[int, int], products: np.ndarray, buffer: np.ndarray
) -> None:
    """Transform the `products` of a range of `tiles` back, and write them to one slice of the output."""
    out_channels = len(job.bias)
    stride = _get_frequency_stride(out_channels)
    for tile in range(*tiles):
        top, left = _locate_tile(job, tile)
        for channel in range(0, out_channels, WIDE_LANES):
            start = channel * _TILES_PER_GROUP + (tile - tiles[0]) * WIDE_LANES
            for column in range(_INPUT_SIZE):
                values = _transform_output_line(_load_line(products, start + column * stride, _INPUT_SIZE * stride))
                _store_line(buffer, column * WIDE_LANES, _INPUT_SIZE * WIDE_LANES, values)
            for row in range(min(_TILE_SIZE, job.height - top)):
                values = _transform_output_line(_load_line(buffer, row * _INPUT_SIZE * WIDE_LANES, WIDE_LANES))
                first_cell = (slice_index * job.height + top + row) * job.width + left
                for column in range(_TILE_SIZE):
                    if left + column < job.width:
                        _store_cell(job, first_cell + column, channel, values[column])


@inline_function
def _transform_input_line(vectors: tuple) -> tuple:
    """Multiply six vectors by the paper's matrix B^T."""
    d0, d1, d2, d3, d4, d5 = vectors
    even_1, odd_1 = d4 - 4 * d2, d3 - 4 * d1
    even_2, odd_2 = d4 - d2, 2 * (d3 - d1)
    first, last = 4 * d0 + (d4 - 5 * d2), 4 * d1 + (d5 - 5 * d3)
    return first, even_1 + odd_1, even_1 - odd_1, even_2 + odd_2, even_2 - odd_2, last


@inline_function
def _transform_output_line(vectors: tuple) -> tuple:
    """Multiply six vectors by the paper's matrix A^T."""
    m0, m1, m2, m3, m4, m5 = vectors
    even_1, odd_1 = m1 + m2, m1 - m2
    even_2, odd_2 = m3 + m4, m3 - m4
    return m0 + even_1 + even_2, odd_1 + 2 * odd_2, even_1 + 4 * even_2, odd_1 + 8 * odd_2 + m5


@compile_without_allocation
def _load_cell(job: Convolution, slice_index: int, y: int, x: int, channel: int) -> Any:
    """Load a vector of one cell's channels. The padding is zero."""
    if (y >= 0) & (y < job.height) & (x >= 0) & (x < job.width):
        return load_wide(job.features, ((slice_index * job.height + y) * job.width + x) * job.in_channels + channel)
    return broadcast_wide(np.float32(0))


@compile_without_allocation
def _store_cell(job: Convolution, cell: int, channel: int, values: Any) -> None:
    index = cell * len(job.bias) + channel
    values = values + load_wide(job.bias, channel)
    if len(job.residual):
        values = values + load_wide(job.residual, index)
    store(job.output, index, relu(values))


@inline_function
def _load_line(array: np.ndarray, start: int, stride: int) -> tuple:
    return (
        load_wide(array, start),
        load_wide(array, start + stride),
        load_wide(array, start + 2 * stride),
        load_wide(array, start + 3 * stride),
        load_wide(array, start + 4 * stride),
        load_wide(array, start + 5 * stride),
    )


@inline_function
def _store_line(array: np.ndarray, start: int, stride: int, vectors: tuple) -> None:
    for index in range(len(vectors)):
        store(array, start + index * stride, vectors[index])


@inline_function
def _count_tiles(length: int) -> int:
    return -(-length // _TILE_SIZE)


@inline_function
def _locate_tile(job: Convolution, tile: int) -> tuple[int, int]:
    row, column = divmod(tile, _count_tiles(job.width))
    return row * _TILE_SIZE, column * _TILE_SIZE


@inline_function
def _get_frequency_stride(channels: int) -> int:
    """One spare cache line keeps a tile's frequencies out of the same cache set."""
    return channels * _TILES_PER_GROUP + _CACHE_LINE_FLOATS


@compile_function
def _allocate_aligned(length: int) -> np.ndarray:
    """Allocate zeros that start on a cache line, since a vector that spans two lines is slow."""
    array = np.zeros(length + _CACHE_LINE_FLOATS, np.float32)
    return array[-(np.int64(array.ctypes.data) // array.itemsize) % _CACHE_LINE_FLOATS :]
