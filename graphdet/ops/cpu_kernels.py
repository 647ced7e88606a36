"""The loops of deformable attention on the CPU, for any number of axes, compiled by Numba.

A *map* is the values of one head in one sample. Its queries are taken a chunk at a time, in two stages. First the
*corners*, the 4 or 8 cells around each sampling point, are found, in loops over points that the compiler vectorizes.
Then each corner's row of channels is read, or added to, in explicit vectors.

Arrays of channels arrive flat, with a width that is a multiple of `LANES`.
"""

from typing import Any, NamedTuple

import numba
import numpy as np

from graphdet.ops.simd import LANES, broadcast, load, prefetch, store, sum_lanes
from graphdet.utils.jit import compile_function

# Without "nnan" among the flags, a NaN location still gives a NaN result.
_kernel = compile_function(fastmath={"contract"})
_CORNERS_PER_GROUP = 4  # a constant, so that their loop is unrolled
_CHANNELS_PER_CACHE_LINE = 16
_MAX_READS_FOR_PREFETCH = 8  # with fewer reads of each cell, most of them miss the cache


class KernelInputs(NamedTuple):
    """The inputs of the op, for N points per query and head, and for chunks of up to K points.

    Attributes:
        value: (B, S, H, width), flat.
        locations: (B, Q, H, N, axes).
        weights: (B, Q, H, N).
        cells: S.
        width: The number of channels of a head.
        sizes: (axes, K) the size of the level that each point of a chunk samples.
        strides: (axes, K) the step in cells along each axis of that level.
        level_starts: (K,) its first cell.
        splits: The number of tasks into which the queries of one map are divided.
    """

    value: np.ndarray
    locations: np.ndarray
    weights: np.ndarray
    cells: int
    width: int
    sizes: np.ndarray
    strides: np.ndarray
    level_starts: np.ndarray
    splits: int


class Gradients(NamedTuple):
    """What the backward pass reads and writes.

    Attributes:
        output: (B, Q, H, width), flat. This is the input.
        value: (splits, B, S, H, width), flat and zeroed. Each split adds to its own copy, so threads need no locks.
        locations: (B, Q, H, N, axes).
        weights: (B, Q, H, N).
        needs_point_gradients: Whether to compute `locations` and `weights`.
    """

    output: np.ndarray
    value: np.ndarray
    locations: np.ndarray
    weights: np.ndarray
    needs_point_gradients: bool


class _Chunk(NamedTuple):
    """Some consecutive queries of one map."""

    sample: int
    head: int
    split: int
    first_query: int
    queries: int


class _Corners(NamedTuple):
    """Working arrays for the K points of a chunk. Bit `axis` of a corner's index selects the upper neighbour."""

    locations: np.ndarray  # (axes, K)
    weights: np.ndarray  # (K,)
    steps: np.ndarray  # (axes, 2, K) cells from the level's start to the lower and upper neighbour
    fractions: np.ndarray  # (axes, 2, K) their interpolation weights; zero outside the level
    slopes: np.ndarray  # (axes, 2, K) the derivatives of those by the location
    cells: np.ndarray  # (corners, K)
    factors: np.ndarray  # (corners, K) the point's weight times the corner's interpolation weight


@_kernel
def forward(inputs: KernelInputs, output: np.ndarray, part: int, part_count: int) -> None:
    """Compute part `part` of `part_count` of the forward pass into the flat, zeroed (B, Q, H, width) `output`."""
    corners = _allocate_corners(inputs)
    for chunk in _list_chunks(inputs, part, part_count):
        _find_corners(inputs, chunk, corners)
        _prefetch_rows(inputs, chunk, corners, inputs.value)
        _gather(inputs, chunk, corners, output)


@_kernel
def backward(inputs: KernelInputs, gradients: Gradients, part: int, part_count: int) -> None:
    """Compute part `part` of `part_count` of the backward pass into `gradients`."""
    corners = _allocate_corners(inputs)
    grad_factors = np.empty_like(corners.factors)
    for chunk in _list_chunks(inputs, part, part_count):
        _find_corners(inputs, chunk, corners)
        grad_value = gradients.value[chunk.split * len(inputs.value) :]
        _prefetch_rows(inputs, chunk, corners, inputs.value)
        _prefetch_rows(inputs, chunk, corners, grad_value)
        _scatter(inputs, chunk, corners, gradients.output, grad_value, grad_factors)
        if gradients.needs_point_gradients:
            _differentiate_points(inputs, chunk, corners, gradients, grad_factors)


@compile_function(parallel=True)
def forward_in_parallel(inputs: KernelInputs, output: np.ndarray, part_count: int) -> None:
    """Run all parts of `forward`, each on a thread."""
    for part in numba.prange(part_count):
        forward(inputs, output, np.int64(part), part_count)


@compile_function(parallel=True)
def backward_in_parallel(inputs: KernelInputs, gradients: Gradients, part_count: int) -> None:
    """Run all parts of `backward`, each on a thread."""
    for part in numba.prange(part_count):
        backward(inputs, gradients, np.int64(part), part_count)


@_kernel
def _list_chunks(inputs: KernelInputs, part: int, part_count: int) -> list[_Chunk]:
    """List one thread's chunks. A task is one split of one map, and each thread takes consecutive whole tasks."""
    samples, queries, heads, points = inputs.weights.shape
    max_queries = len(inputs.level_starts) // points
    tasks = samples * heads * inputs.splits
    chunks = []
    for task in range(tasks * part // part_count, tasks * (part + 1) // part_count):
        map_index, split = divmod(task, inputs.splits)
        sample, head = divmod(map_index, heads)
        stop = queries * (split + 1) // inputs.splits
        for first in range(queries * split // inputs.splits, stop, max_queries):
            chunks.append(_Chunk(sample, head, split, first, min(max_queries, stop - first)))
    return chunks


@_kernel
def _allocate_corners(inputs: KernelInputs) -> _Corners:
    axes, capacity = inputs.sizes.shape
    float_type = inputs.weights.dtype
    return _Corners(
        np.empty((axes, capacity), float_type),
        np.empty(capacity, float_type),
        np.empty((axes, 2, capacity), np.int32),
        np.empty((axes, 2, capacity), float_type),
        np.empty((axes, 2, capacity), float_type),
        np.empty((1 << axes, capacity), np.int32),
        np.empty((1 << axes, capacity), float_type),
    )


@_kernel
def _find_corners(inputs: KernelInputs, chunk: _Chunk, corners: _Corners) -> None:
    points, axes = inputs.locations.shape[3:]
    count = chunk.queries * points
    _copy_in(inputs.weights[chunk.sample, chunk.first_query :, chunk.head], corners.weights[:count])
    for axis in range(axes):
        _copy_in(
            inputs.locations[chunk.sample, chunk.first_query :, chunk.head, :, axis], corners.locations[axis, :count]
        )
        _find_neighbours(inputs, corners, axis, count)

    cells = corners.cells
    factors = corners.factors
    for point in range(count):
        cells[0, point] = inputs.level_starts[point]
        factors[0, point] = corners.weights[point]
    for axis in range(axes):  # each axis doubles the corners
        for lower in range(1 << axis):
            upper = lower + (1 << axis)
            for point in range(count):
                cells[upper, point] = cells[lower, point] + corners.steps[axis, 1, point]
                cells[lower, point] += corners.steps[axis, 0, point]
            for point in range(count):
                factors[upper, point] = factors[lower, point] * corners.fractions[axis, 1, point]
                factors[lower, point] *= corners.fractions[axis, 0, point]


@_kernel
def _find_neighbours(inputs: KernelInputs, corners: _Corners, axis: int, count: int) -> None:
    """Find the neighbours along `axis`. One outside the level gets a cell inside and weight 0, to avoid branches."""
    float_type = corners.weights.dtype.type  # plain numbers would make everything float64
    for upper in range(2):
        direction = float_type(2 * upper - 1)
        for point in range(count):
            size = inputs.sizes[axis, point]
            position = corners.locations[axis, point] * float_type(size) - float_type(0.5)
            neighbour = np.floor(position) + float_type(upper)
            is_inside = (neighbour >= float_type(0)) & (neighbour < float_type(size))
            index = np.int32(neighbour if is_inside else float_type(0))
            fraction = float_type(1) - abs(position - neighbour)
            corners.steps[axis, upper, point] = index * inputs.strides[axis, point]
            corners.fractions[axis, upper, point] = fraction if is_inside | np.isnan(position) else float_type(0)
            corners.slopes[axis, upper, point] = direction * float_type(size) if is_inside else float_type(0)


@_kernel
def _prefetch_rows(inputs: KernelInputs, chunk: _Chunk, corners: _Corners, channels: np.ndarray) -> None:
    """Prefetch all rows of a chunk if few queries read a large map, as in a decoder."""
    queries, heads, points = inputs.weights.shape[1:]
    if queries * points * len(corners.cells) > _MAX_READS_FOR_PREFETCH * inputs.cells:
        return
    map_offset = _get_map_offset(inputs, chunk)
    for corner in range(len(corners.cells)):
        for point in range(chunk.queries * points):
            row = map_offset + corners.cells[corner, point] * heads * inputs.width
            for channel in range(0, inputs.width, _CHANNELS_PER_CACHE_LINE):
                prefetch(channels, row + channel)


@_kernel
def _gather(inputs: KernelInputs, chunk: _Chunk, corners: _Corners, output: np.ndarray) -> None:
    """Add each corner's channels, times its factor, to its query's output."""
    heads, points = inputs.weights.shape[2:]
    cell_stride = heads * inputs.width
    map_offset = _get_map_offset(inputs, chunk)
    for query in range(chunk.queries):
        target = _get_query_offset(inputs, chunk, query)
        for group in range(len(corners.cells) // _CORNERS_PER_GROUP):
            for point_index in range(points):
                point = np.uint64(query * points + point_index)  # unsigned indices skip the test for negative ones
                for block in range(inputs.width // LANES):
                    channel = block * LANES
                    sums = load(output, target + channel)
                    for member in range(_CORNERS_PER_GROUP):
                        corner = group * _CORNERS_PER_GROUP + member
                        values = load(inputs.value, map_offset + corners.cells[corner, point] * cell_stride + channel)
                        sums = corners.factors[corner, point] * values + sums
                    store(output, target + channel, sums)


@_kernel
def _scatter(
    inputs: KernelInputs,
    chunk: _Chunk,
    corners: _Corners,
    grad_output: np.ndarray,
    grad_value: np.ndarray,
    grad_factors: np.ndarray,
) -> None:
    """Differentiate `_gather`: add to the gradient of each corner's channels, and store that of its factor."""
    heads, points = inputs.weights.shape[2:]
    cell_stride = heads * inputs.width
    map_offset = _get_map_offset(inputs, chunk)
    value = inputs.value
    zeros = broadcast(value.dtype.type(0))

    def scatter_corner(corner: int, point: np.uint64, channel: int, grad_channels: Any, products: Any) -> Any:
        offset = map_offset + corners.cells[corner, point] * cell_stride + channel
        store(grad_value, offset, corners.factors[corner, point] * grad_channels + load(grad_value, offset))
        return grad_channels * load(value, offset) + products

    for query in range(chunk.queries):
        source = _get_query_offset(inputs, chunk, query)
        for group in range(len(corners.cells) // _CORNERS_PER_GROUP):
            corner = group * _CORNERS_PER_GROUP
            for point_index in range(points):
                point = np.uint64(query * points + point_index)
                first = second = third = fourth = zeros  # four names, because registers cannot be indexed
                for block in range(inputs.width // LANES):
                    channel = block * LANES
                    grad_channels = load(grad_output, source + channel)
                    first = scatter_corner(corner, point, channel, grad_channels, first)
                    second = scatter_corner(corner + 1, point, channel, grad_channels, second)
                    third = scatter_corner(corner + 2, point, channel, grad_channels, third)
                    fourth = scatter_corner(corner + 3, point, channel, grad_channels, fourth)
                grad_factors[corner, point] = sum_lanes(first)
                grad_factors[corner + 1, point] = sum_lanes(second)
                grad_factors[corner + 2, point] = sum_lanes(third)
                grad_factors[corner + 3, point] = sum_lanes(fourth)


@_kernel
def _differentiate_points(
    inputs: KernelInputs, chunk: _Chunk, corners: _Corners, gradients: Gradients, grad_factors: np.ndarray
) -> None:
    """Pass the gradient of the factors on to the weights and locations."""
    points, axes = inputs.locations.shape[3:]
    count = chunk.queries * points
    grad_weights = _interpolate(corners, grad_factors, count, -1)
    _copy_out(grad_weights, gradients.weights[chunk.sample, chunk.first_query :, chunk.head])
    for axis in range(axes):
        grad_locations = _interpolate(corners, grad_factors, count, axis)
        for point in range(count):
            grad_locations[point] *= corners.weights[point]
        _copy_out(grad_locations, gradients.locations[chunk.sample, chunk.first_query :, chunk.head, :, axis])


@_kernel
def _interpolate(corners: _Corners, corner_values: np.ndarray, count: int, derived_axis: int) -> np.ndarray:
    """Interpolate (corners, K) numbers at the points. Unless `derived_axis` is -1, differentiate along it."""
    for axis in range(len(corners.fractions)):  # each axis halves the corners
        table = corners.slopes[axis] if axis == derived_axis else corners.fractions[axis]
        blended = np.empty((len(corner_values) // 2, count), corner_values.dtype)
        for pair in range(len(blended)):
            for point in range(count):
                from_lower = corner_values[2 * pair, point] * table[0, point]
                blended[pair, point] = from_lower + corner_values[2 * pair + 1, point] * table[1, point]
        corner_values = blended
    return corner_values[0]


@_kernel
def _get_map_offset(inputs: KernelInputs, chunk: _Chunk) -> int:
    """Return the offset of the map's first cell in the flat values."""
    heads = inputs.weights.shape[2]
    return (chunk.sample * inputs.cells * heads + chunk.head) * inputs.width


@_kernel
def _get_query_offset(inputs: KernelInputs, chunk: _Chunk, query: int) -> int:
    """Return the offset of one of the chunk's queries in the flat output."""
    queries, heads = inputs.weights.shape[1:3]
    return ((chunk.sample * queries + chunk.first_query + query) * heads + chunk.head) * inputs.width


@_kernel
def _copy_in(by_query: np.ndarray, flat: np.ndarray) -> None:
    """Fill a flat array from the first rows of a (queries, N) view."""
    points = by_query.shape[1]
    for query in range(len(flat) // points):
        for point in range(points):
            flat[np.uint64(query * points + point)] = by_query[query, point]


@_kernel
def _copy_out(flat: np.ndarray, by_query: np.ndarray) -> None:
    """Copy a flat array to the first rows of a (queries, N) view."""
    points = by_query.shape[1]
    for query in range(len(flat) // points):
        for point in range(points):
            by_query[query, point] = flat[np.uint64(query * points + point)]
