"""Turning the pixel sizes and units that a file declares into a `Grid`."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from graphdet.errors import format_shape
from graphdet.graph import Grid
from graphdet.graph.units import find_unit, get_standard_unit, get_unit_factor

_SIGNIFICANT_DIGITS = 12


class Calibration(NamedTuple):
    """The pixel sizes that a file declares, of which some may be missing.

    Attributes:
        steps: The size along (z, y, x) or (y, x), or None for an axis without one. The last step belongs to the last
            spatial axis, so a file may declare a z step without having a z axis.
        unit: The unit of all steps, or None if the file names none.
    """

    steps: tuple[float | None, ...] = ()
    unit: str | None = None

    @classmethod
    def from_steps(cls, steps: Sequence[float | None], units: Sequence[str | None] | str | None) -> Calibration:
        """Convert `steps`, which have one unit or a unit each, to a standard unit. Zero and NaN count as missing."""
        sizes = [abs(float(step)) if step and math.isfinite(step) else None for step in steps]
        unit_list = [units] * len(steps) if units is None or isinstance(units, str) else units
        factors, unit = compute_unit_factors([unit if size else None for size, unit in zip(sizes, unit_list)])
        return cls(tuple(size and round_lengths([size * factor])[0] for size, factor in zip(sizes, factors)), unit)

    @classmethod
    def from_metres(cls, steps: Sequence[float | None]) -> Calibration:
        """Convert the `steps` that a microscope stores in metres to micrometres."""
        return cls.from_steps([step and step * get_unit_factor("m", "um") for step in steps], "um")

    def get_steps(self, spatial_dims: int) -> list[float | None]:
        """Return the step along each of `spatial_dims` axes."""
        return [*[None] * spatial_dims, *self.steps][len(self.steps) :]

    def to_grid(self) -> Grid:
        """Return a grid with this spacing, or without one if a step is missing: no step is inferred from another."""
        spacing = tuple(filter(None, self.steps))
        return Grid(spacing=spacing, unit=self.unit) if spacing and len(spacing) == len(self.steps) else Grid()

    def describe_missing_steps(self) -> str | None:
        """Return a note if only some steps are declared, and otherwise None."""
        if all(self.steps) or not any(self.steps):
            return None
        sizes = format_shape("?" if step is None else f"{step:g}" for step in self.steps)
        return f"the file declares only part of its spacing ({sizes} {self.unit or 'units'}), so lengths are in pixels"


def compute_unit_factors(units: Sequence[str | None]) -> tuple[np.ndarray, str | None]:
    """Reconcile the units of a file's spatial axes, of which x is the last.

    Returns:
        For each axis, the factor that converts its lengths to one standard unit; and that unit, or None if the file
        names none. An axis without a unit has that of x.
    """
    known_units = [find_unit(unit) for unit in units]
    x_unit = next(filter(None, reversed(known_units)), None)
    if x_unit is None:
        return np.ones(len(units)), None
    return np.array(
        [get_unit_factor(unit or x_unit, get_standard_unit(x_unit)) for unit in known_units]
    ), get_standard_unit(x_unit)


def round_lengths(lengths: Iterable[float], digits: int = _SIGNIFICANT_DIGITS) -> tuple[float, ...]:
    """Round `lengths` to significant `digits`, which removes the rounding error of a unit conversion."""
    return tuple(float(f"{length:.{digits}g}") for length in lengths)


def make_affine_grid(affine: np.ndarray, unit: str | None, space: str | None = None) -> Grid:
    """Return the grid of an `affine`. Its spacing is the length of one step along each array axis."""
    return Grid(None, round_lengths(np.linalg.norm(affine[:-1, :-1], axis=0)), affine, unit=unit, space=space)
