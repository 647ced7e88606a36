"""Filling of the holes that a segmentation leaves inside vessels, each of which would become a false loop."""

import numpy as np

from graphdet.graph.from_mask.run_length import RunLengthComponents, find_components
from graphdet.graph.from_mask.voxels import to_3d, to_volume
from graphdet.utils.jit import compile_function

_MAX_PINHOLE_FRACTION = 0.25  # a 2D hole is filled if its diameter is below this fraction of the surrounding vessel's
_MIN_LUMEN_ASPECT_RATIO = 4.0  # length over width of a tunnel between two borders that is filled as a lumen
_PINHOLE_ITERATIONS = 3  # filling one pinhole thickens the walls of its neighbours, which may then qualify


def fill_holes(mask: np.ndarray, spacing: np.ndarray | None = None, min_size: float = 0) -> np.ndarray:
    """Fill every cavity of a 3D mask, or the holes of a 2D mask that are small relative to the surrounding vessel.

    Args:
        mask: A boolean array with 2 or 3 axes. It is not modified.
        spacing: The pixel size along each axis; by default, 1.
        min_size: 2D holes with fewer pixels are filled regardless of the thickness of their walls.

    Returns:
        The filled mask, which may be a view of `mask`.
    """
    volume = to_volume(mask)
    spacing = np.ones(3) if spacing is None else to_3d(np.asarray(spacing, float), 1.0)
    axis_count = sum(size > 1 for size in volume.shape)
    if axis_count == 3:
        volume = _fill_cavities(volume, spacing)
    elif axis_count == 2:
        volume = _fill_pinholes(volume, spacing, min_size)
    return volume.reshape(mask.shape)


def _fill_cavities(volume: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Fill the enclosed background, and the lumen of each hollow vessel that the border cuts open."""
    background = find_components(volume, False)
    border, contacts = _count_border_contacts(background, volume.shape)
    volumes = background.sizes * spacing.prod()
    touches_box_edge = np.bincount(border, np.count_nonzero(contacts, axis=1) > 1, len(volumes)) > 0
    opening_areas = np.bincount(border, contacts @ (spacing.prod() / spacing), len(volumes))
    is_hole = ~touches_box_edge & (volumes > _MIN_LUMEN_ASPECT_RATIO * (opening_areas / 2) ** 1.5)
    if is_hole.any():
        volume = volume.copy()
        background.fill_components(volume, is_hole)
    return volume


def _fill_pinholes(volume: np.ndarray, spacing: np.ndarray, min_size: float) -> np.ndarray:
    """Fill the small holes of a volume that has size 1 along one axis."""
    background = find_components(volume, False)
    plane_axes = np.flatnonzero(np.array(volume.shape) > 1)
    sizes = background.sizes
    border, _ = _count_border_contacts(background, volume.shape)
    is_hole = np.bincount(border, minlength=len(sizes)) == 0
    centroids = np.ascontiguousarray(np.rint(background.centroids[:, plane_axes]), np.int64)
    diameters = np.sqrt(4 / np.pi * sizes * spacing[plane_axes].prod())
    filled = volume
    for _ in range(_PINHOLE_ITERATIONS):
        wall_thickness = np.zeros(len(sizes))
        wall_thickness[is_hole] = _measure_wall_thickness(filled.squeeze(), centroids[is_hole], spacing[plane_axes])
        is_pinhole = is_hole & ((diameters < _MAX_PINHOLE_FRACTION * wall_thickness) | (sizes < min_size))
        if not is_pinhole.any():
            break
        filled = filled.copy() if filled is volume else filled
        background.fill_components(filled, is_pinhole)
        is_hole &= ~is_pinhole
    return filled


def _count_border_contacts(components: RunLengthComponents, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Find the K runs that touch the border, which an axis of size 1 does not have.

    Returns:
        Their (K,) components, and their (K, 3) numbers of voxels on the two faces that are normal to each axis.
    """
    slices, rows, starts, stops = components.runs.T
    slice_contacts = (stops - starts) * ((slices == 0) | (slices == shape[0] - 1))
    row_contacts = (stops - starts) * ((rows == 0) | (rows == shape[1] - 1))
    column_contacts = (starts == 0).astype(np.int32) + (stops == shape[2])
    contacts = np.stack([slice_contacts, row_contacts, column_contacts]) * np.greater(shape, 1)[:, None]
    touching = np.flatnonzero(contacts.any(0))
    return components.labels[touching], contacts[:, touching].T


@compile_function
def _measure_wall_thickness(mask: np.ndarray, centroids: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Return, for each hole of a 2D mask, the minimum over four lines through it of the thickness of its two walls."""
    thickness = np.full(len(centroids), np.inf)
    for hole in range(len(centroids)):
        for row_step, column_step in ((0, 1), (1, 0), (1, 1), (1, -1)):
            pixel_count = 0
            for sign in (1, -1):
                row = centroids[hole, 0]
                column = centroids[hole, 1]
                in_wall = False
                while 0 <= row < mask.shape[0] and 0 <= column < mask.shape[1] and (mask[row, column] or not in_wall):
                    in_wall = mask[row, column]
                    pixel_count += in_wall
                    row += sign * row_step
                    column += sign * column_step
            step_length = np.hypot(row_step * spacing[0], column_step * spacing[1])
            thickness[hole] = min(thickness[hole], pixel_count * step_length)
    return thickness
