"""`Grid`: the geometry of an image, from array indices to physical and world coordinates."""

import math
from typing import NamedTuple

import numpy as np

from graphdet.errors import InputError
from graphdet.graph.units import PIXELS, get_standard_unit, get_unit_factor, parse_unit

SPACES = ("LPS", "RAS")

# Headers store directions in single precision or with few decimals, so smaller cosines between axes are rounding.
_MIN_SHEAR_COSINE = 1e-4


class Grid(NamedTuple):
    """The geometry that an image and its graph have in common. Any field may be None, for unknown.

    Attributes:
        shape: The number of pixels along each axis.
        spacing: The distance between neighbouring pixel centres along each axis.
        affine: (3 or 4, D + 1) matrix from the array index of a pixel centre to world (x, y[, z]). Without one, x
            runs along the last axis, as other tools display a PNG or TIFF, in the unit of `spacing`.
        crs: The coordinate reference system of a map, as "EPSG:n" or WKT.
        unit: The unit of `spacing`, and of world coordinates unless `crs` defines its own.
        space: The anatomical directions of a scanner's x, y and z: "RAS" for right, anterior and superior (NIfTI),
            or "LPS" for left, posterior and superior (DICOM and ITK).
    """

    shape: tuple[int, ...] | None = None
    spacing: tuple[float, ...] | None = None
    affine: np.ndarray | None = None
    crs: str | None = None
    unit: str | None = None
    space: str | None = None

    @property
    def has_world_coordinates(self) -> bool:
        """Whether an affine or a spacing defines world coordinates."""
        return self.affine is not None or self.spacing is not None

    @property
    def length_unit(self) -> str | None:
        """The unit of lengths: `unit`, "px" without a spacing, or None if the spacing has no unit."""
        return PIXELS if self.spacing is None else self.unit

    @property
    def is_sheared(self) -> bool:
        """Whether the array axes are not perpendicular in physical space, as with a tilted gantry."""
        return self._compute_shear() is not None

    @property
    def pixel_volume(self) -> float:
        """The area or volume of one pixel, in powers of `length_unit`."""
        shear = self._compute_shear()
        return math.prod(self.spacing or [1.0]) * (1.0 if shear is None else float(np.linalg.det(shear)))

    def to_physical(self, points: np.ndarray) -> np.ndarray:
        """Map (..., D) array indices, or offsets between them, to orthonormal coordinates in `length_unit`.

        The map is linear. Unless the grid is sheared, it is the product with `spacing`.
        """
        scaled = points if self.spacing is None else points * np.array(self.spacing)
        shear = self._compute_shear()
        return scaled if shear is None else scaled @ shear

    def _compute_shear(self) -> np.ndarray | None:
        """Return the unit vectors of the array axes as the rows of a triangular matrix, or None if orthogonal."""
        # The affine of a map is in degrees or projected units, which need not preserve angles.
        if self.affine is None or self.spacing is None or self.crs is not None:
            return None
        linear = self.affine[:-1, :-1]
        if np.linalg.matrix_rank(linear) < len(self.spacing):
            return None
        directions = linear / np.linalg.norm(linear, axis=0)
        cosines = directions.T @ directions
        return np.linalg.cholesky(cosines) if abs(np.triu(cosines, 1)).max() > _MIN_SHEAR_COSINE else None

    def get_affine(self, spatial_dims: int) -> np.ndarray:
        """Return `affine`, or the default matrix for an image with `spatial_dims` axes."""
        if self.affine is not None:
            return self.affine
        scaling = np.diag([*(self.spacing or [1.0] * spatial_dims), 1.0])
        return scaling[[*reversed(range(spatial_dims)), -1]]

    def to_world(self, points: np.ndarray) -> np.ndarray:
        """Convert (N, D) array indices to (N, 2 or 3) world coordinates (x, y[, z])."""
        matrix = self.get_affine(points.shape[1])
        return points @ matrix[:-1, :-1].T + matrix[:-1, -1]

    def to_index(self, points: np.ndarray) -> np.ndarray:
        """Convert (N, 3) world coordinates to array indices. On an unknown grid, points that all have z = 0 are 2D."""
        matrix = self.get_affine(len(self.shape or self.spacing or ()) or (3 if points[:, 2].any() else 2))
        linear = matrix[:-1, :-1]
        world_dims, spatial_dims = linear.shape
        if world_dims == 2 and self.crs is None and len(points) and np.ptp(points[:, 2]) > 0:
            raise InputError("the points are 3D but the image is 2D; give the volume that the graph came from.")
        inverse = np.linalg.inv(linear) if world_dims == spatial_dims else np.linalg.pinv(linear)
        return (points[:, :world_dims] - matrix[:-1, -1]) @ inverse.T

    def without_axis(self, axis: int) -> Grid:
        """Return the grid of the first slice along `axis`."""
        return self._replace(
            shape=self.shape and self.shape[:axis] + self.shape[axis + 1 :],
            spacing=self.spacing and self.spacing[:axis] + self.spacing[axis + 1 :],
            affine=None if self.affine is None else np.delete(self.affine, axis, 1),
        )

    def with_spacing(self, spacing: tuple[float, ...], unit: str | None = None) -> Grid:
        """Return the grid with another spacing. A scanner's affine is scaled to match; that of a map is kept.

        Args:
            spacing: The new pixel size along each axis.
            unit: The unit of `spacing`. By default it is unknown, unless the spacing is unchanged.
        """
        unit = parse_unit(unit) or (self.unit if spacing == self.spacing else None)
        if self.affine is None or self.crs is not None:
            affine = self.affine
        elif self.spacing is None:  # world coordinates were in pixels
            affine = np.diag([*spacing[::-1], 1]) @ self.affine
        else:
            affine = self.affine * [*np.divide(spacing, self.spacing), 1]
        return self._replace(spacing=spacing, affine=affine, unit=unit)

    def in_unit(self, unit: str) -> Grid:
        """Return the grid with its spacing, and a scanner's affine, converted to `unit`."""
        factor = get_unit_factor(self.length_unit or PIXELS, unit)
        affine = self.affine
        if affine is not None and self.crs is None:
            affine = np.vstack([affine[:-1] * factor, affine[-1]])
        spacing = tuple(step * factor for step in self.spacing or ())
        return self._replace(spacing=spacing, affine=affine, unit=parse_unit(unit))

    def in_standard_unit(self) -> Grid:
        """Return the grid in the nearest of "um", "mm" and "m", or unchanged if it has no unit."""
        return self if self.unit is None or self.spacing is None else self.in_unit(get_standard_unit(self.unit))
