"""Pooling the tables of all cases."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from graphdet.errors import InputError, format_option
from graphdet.graph.measure.columns import CALIBRE_PREFIX, is_additive, parse_class_column
from graphdet.graph.units import PIXELS
from graphdet.study.measuring import CaseResult

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class StudyResult:
    """The measurements of a study.

    Attributes:
        cases: The result of each case that was measured, by name.
        errors: The error message of each other case, by name.
        warnings: Messages about the inputs that the user should check.
        unit: The `length_unit` of all results.
    """

    cases: dict[str, CaseResult]
    errors: dict[str, str]
    warnings: list[str]
    unit: str | None

    @property
    def spatial_dims(self) -> int:
        """The number of axes of the graphs."""
        return max(result.spatial_dims or 2 for result in self.cases.values())

    def pool_tables(self, table_type: str) -> pandas.DataFrame:
        """Concatenate the tables of one type from all cases."""
        import pandas

        tables = [result.tables[table_type] for result in self.cases.values()]
        table = pandas.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True)
        if "region" in table and table["region"].dtype == object:  # numbers in one image, and colours in another
            table["region"] = table["region"].astype(str)
        # A blank graph is measured as 2D, but must not add area columns to a study of volumes.
        results = [result for result in self.cases.values() if result.spatial_dims] or self.cases.values()
        expected = {name for result in results for name in result.tables[table_type]}
        table = table[[name for name in table if name in expected and name != "unit"]]
        if table_type == "image":
            table = _complete_summary(table)
        return table.copy().assign(unit=self.unit)


def choose_common_unit(results: Mapping[str, CaseResult]) -> str | None:
    """Return the most common `length_unit` of `results`, or the first one on a tie.

    Raises:
        InputError: If 2D and 3D graphs are mixed, or their units cannot be converted into each other.
    """
    known = {name: result for name, result in results.items() if result.spatial_dims}
    name_by_dims = {result.spatial_dims: name for name, result in known.items()}
    if len(name_by_dims) > 1:
        raise InputError(f"'{name_by_dims[2]}' is 2D and '{name_by_dims[3]}' is 3D; measure them separately.")
    name_by_unit = {result.grid.length_unit: name for name, result in known.items()}
    if len(name_by_unit) > 1 and name_by_unit.keys() & {None, PIXELS}:
        examples = " and ".join(f"'{name}' is in {describe_unit(unit)}" for unit, name in name_by_unit.items())
        raise InputError(
            f"{examples}, which cannot be pooled; give each image's spacing and unit in the table of "
            f"{format_option('groups')}, or one for all with {format_option('spacing')} and {format_option('unit')}."
        )
    unit_counts = Counter(result.grid.length_unit for result in (known or results).values())
    return unit_counts.most_common(1)[0][0] if unit_counts else None


def describe_unit(unit: str | None) -> str:
    """Format a `length_unit` to follow the word "in"."""
    if unit is None:
        return "the unnamed unit of its spacing"
    return "pixels" if unit == PIXELS else unit


def list_class_labels(summary: pandas.DataFrame) -> list[str]:
    """Return the sorted labels of the classes that have columns in `summary`."""
    labels = {parse_class_column(name)[1] for name in summary.select_dtypes("number")}
    return sorted(filter(None, labels), key=lambda label: (int(label) if label.isdecimal() else math.inf, label))


def _complete_summary(summary: pandas.DataFrame) -> pandas.DataFrame:
    """Sort the columns by class and calibre, and put 0 for a class or calibre that only other images have."""
    import pandas

    labels = list_class_labels(summary)
    measurements = list(summary.select_dtypes("number"))
    has_radii = summary["total_volume"].notna()
    class_lengths = [name for name in measurements if name.startswith("total_length[")]
    has_labels = summary[class_lengths].notna().any(axis=1)

    filled = {}
    for name in measurements:
        measurement, label = parse_class_column(name)
        is_calibre = measurement.startswith(CALIBRE_PREFIX)
        if is_calibre or (label is not None and is_additive(measurement)):
            is_known = has_radii if is_calibre else summary[measurement].notna()
            filled[name] = summary[name].mask(summary[name].isna() & is_known & (has_labels | (label is None)), 0)
    names = sorted(summary, key=lambda name: _rank_column(name, measurements, labels))
    return pandas.DataFrame({name: filled.get(name, summary[name]) for name in names})


def _rank_column(name: str, measurements: Sequence[str], labels: Sequence[str]) -> tuple[int, float]:
    measurement, label = parse_class_column(name) if name in measurements else ("", None)
    upper_bound = float(measurement.rpartition("_")[2]) if measurement.startswith(CALIBRE_PREFIX) else -math.inf
    return -1 if label is None else labels.index(label), upper_bound
