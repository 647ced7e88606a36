"""The compiled kernels of `draw_tubes`."""

import math

import numpy as np

from graphdet.utils.jit import compile_function

_SEGMENT_LENGTH = 8.0  # pixels; a long edge is drawn in segments, whose bounding boxes fit the tube more tightly


@compile_function
def draw_edges(
    ends: np.ndarray, radii: np.ndarray, spacing: np.ndarray, depth: np.ndarray, edge_indices: np.ndarray
) -> None:
    """Record each edge's tube in the voxels that lie deeper in it than in any previous tube.

    Args:
        ends: (E, 2, 3) positions of the edges' ends, in the unit of `spacing`.
        radii: (E,) radii in the same unit.
        spacing: (3,) the voxel size.
        depth: The volume of depths, modified in place.
        edge_indices: The volume of edge indices, modified in place.
    """
    start, offset = np.empty(3), np.empty(3)
    for edge in range(len(radii)):
        length = 0.0
        for axis in range(3):
            length = math.hypot(length, ends[edge, 1, axis] - ends[edge, 0, axis])
        segment_count = int(length / max(2 * radii[edge], _SEGMENT_LENGTH)) + 1
        for segment in range(segment_count):
            for axis in range(3):
                offset[axis] = (ends[edge, 1, axis] - ends[edge, 0, axis]) / segment_count
                start[axis] = ends[edge, 0, axis] + segment * offset[axis]
            _draw_segment(start, offset, radii[edge], edge, spacing, depth, edge_indices)


@compile_function(fastmath=True)
def _draw_segment(
    start: np.ndarray,
    offset: np.ndarray,
    radius: float,
    edge: int,
    spacing: np.ndarray,
    depth: np.ndarray,
    edge_indices: np.ndarray,
) -> None:
    margin = radius + 0.5  # a voxel is partly covered up to half a pixel outside the surface
    first_z, stop_z = _compute_index_range(start[0], offset[0], margin, spacing[0], depth.shape[0])
    first_y, stop_y = _compute_index_range(start[1], offset[1], margin, spacing[1], depth.shape[1])
    first_x, stop_x = _compute_index_range(start[2], offset[2], margin, spacing[2], depth.shape[2])
    squared_length = max(offset[0] ** 2 + offset[1] ** 2 + offset[2] ** 2, 1e-12)
    for z in range(first_z, stop_z):
        dz = z * spacing[0] - start[0]
        for y in range(first_y, stop_y):
            dy = y * spacing[1] - start[1]
            for x in range(first_x, stop_x):
                dx = x * spacing[2] - start[2]
                fraction = (dz * offset[0] + dy * offset[1] + dx * offset[2]) / squared_length
                fraction = min(max(fraction, 0.0), 1.0)
                radial = (dz - fraction * offset[0], dy - fraction * offset[1], dx - fraction * offset[2])
                voxel_depth = radius - math.sqrt(radial[0] ** 2 + radial[1] ** 2 + radial[2] ** 2)
                if voxel_depth > depth[z, y, x]:
                    depth[z, y, x] = voxel_depth
                    edge_indices[z, y, x] = edge


@compile_function
def _compute_index_range(start: float, offset: float, margin: float, spacing: float, size: int) -> tuple[int, int]:
    """Return the first and the stop index, along one axis, of the voxels within `margin` of a segment."""
    first = math.ceil((min(start, start + offset) - margin) / spacing)
    last = math.floor((max(start, start + offset) + margin) / spacing)
    return max(first, 0), min(last + 1, size)
