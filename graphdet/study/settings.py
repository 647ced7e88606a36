"""The options of a study."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from graphdet.errors import InputError, format_option
from graphdet.graph.units import parse_unit
from graphdet.study.spacing import SpacingOverride


@dataclass(frozen=True)
class StudySettings:
    """How every graph of a study is measured. Lengths are in the unit of the results.

    Attributes:
        spacing: The spacing of graphs for which the groups table gives none.
        to_unit: The unit to which results are converted.
        min_component: The minimum total length of a connected component.
        min_radius: The minimum mean radius of a branch.
        max_radius: The maximum mean radius of a branch.
        split_crossings: Whether to disconnect the two vessels at each crossing of a 2D graph.
        calibres: The diameters that bound the bins of the length by calibre. By default, powers of two.
        space: "LPS" or "RAS", for files in scanner coordinates that name neither.
    """

    spacing: SpacingOverride = field(default_factory=SpacingOverride)
    to_unit: str | None = None
    min_component: float | None = None
    min_radius: float | None = None
    max_radius: float | None = None
    split_crossings: bool = False
    calibres: Sequence[float] | None = None
    space: str | None = None

    def __post_init__(self) -> None:
        parse_unit(self.spacing.unit)
        if self.to_unit is not None and parse_unit(self.to_unit) is None:
            raise InputError(f"{format_option('to_unit')} must be a unit of length, such as um; got '{self.to_unit}'.")
        limits = [(name, getattr(self, name)) for name in ("min_component", "min_radius", "max_radius")]
        for name, value in limits + [("calibres", calibre) for calibre in self.calibres or ()]:
            if value is not None and not value >= 0:  # also true of NaN
                raise InputError(f"{format_option(name)} must be >= 0; got {value:g}.")
        if self.max_radius is not None and self.max_radius < (self.min_radius or 0):
            maximum, minimum = (
                format_option("max_radius", self.max_radius),
                format_option("min_radius", self.min_radius),
            )
            raise InputError(f"{maximum} is below {minimum}; swap them.")

    @property
    def modifies_graphs(self) -> bool:
        """Whether a measured graph may differ from the saved one."""
        filters = (self.min_component, self.min_radius, self.max_radius, self.split_crossings)
        return bool(self.spacing.sizes) or any(filters)
