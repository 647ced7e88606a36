"""Tables of measurements as CSV, JSON records and text."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from graphdet.errors import format_shape
from graphdet.graph.measure import get_column_unit
from graphdet.io.tables import write_table
from graphdet.study.pooling import StudyResult, describe_unit

if TYPE_CHECKING:
    import pandas

_SIGNIFICANT_DIGITS = 10
_MAX_EXACT_POWER_OF_TEN = 22
_ROWS_PER_CHUNK = 50_000
_OVERVIEW_COLUMNS = ("image", "group", "region", "total_length", "mean_radius", "density", "branches", "junctions")
_MAX_OVERVIEW_ROWS = 40


def write_measurements(table: pandas.DataFrame, path: Path) -> None:
    """Write a table as CSV, or with tabs if `path` ends in `.tsv`. An unknown value becomes an empty cell."""
    delimiter = "\t" if path.suffix.lower() == ".tsv" else ","
    write_table(list(table), _iterate_rows(table, _SIGNIFICANT_DIGITS), path, delimiter)


def list_summary_records(result: StudyResult) -> list[dict[str, Any]]:
    """Return the rows of the summary as JSON objects, each with the `spacing` of its image."""
    summary = result.pool_tables("image")
    records = [dict(zip(summary, row)) for row in _iterate_rows(summary)]
    return [record | {"spacing": result.cases[record["image"]].grid.spacing} for record in records]


def format_single_summary(result: StudyResult) -> str:
    """Format a summary of one row as text, with a line for each measurement."""
    summary = result.pool_tables("image").select_dtypes("number")
    (case,) = result.cases.values()
    spacing = case.grid.spacing if case.grid.shape else None
    spacing_clause = f", with a spacing of {format_shape(f'{size:g}' for size in spacing)}" if spacing else ""
    lines = [f"In {describe_unit(result.unit)}{spacing_clause}:"]
    name_width = max(map(len, summary.columns))
    for name, value in summary.iloc[0].items():
        text = (
            f"{'-':>14}"
            if math.isnan(value)
            else f"{value:14.7g} {get_column_unit(name, result.unit, result.spatial_dims)}"
        )
        lines.append(f"{name:{name_width}} {text}".rstrip())
    return "\n".join(lines)


def format_overview(result: StudyResult) -> str:
    """Format the main columns of the summary as text, with a line for each row."""
    summary = result.pool_tables("image")
    names = [name for name in _OVERVIEW_COLUMNS if name in summary]
    names += ["confidence"] if summary["confidence"].notna().any() else []
    units = {name: get_column_unit(name, result.unit, result.spatial_dims) for name in names}
    overview = summary[names].rename(columns={name: f"{name} ({unit})" for name, unit in units.items() if unit})
    text = overview.to_string(index=False, float_format="{:.6g}".format, na_rep="-", max_rows=_MAX_OVERVIEW_ROWS)
    return f"In {describe_unit(result.unit)}:\n{text}"


def _iterate_rows(table: pandas.DataFrame, digits: int | None = None) -> Iterator[tuple[Any, ...]]:
    """Yield rows of built-in types, with None for unknown values, and floats rounded to `digits` significant digits."""
    for start in range(0, len(table), _ROWS_PER_CHUNK):
        columns = []
        for _, column in table.iloc[start : start + _ROWS_PER_CHUNK].items():
            if digits is not None and column.dtype.kind == "f":
                column = _round_significant(column, digits)
            columns.append(column.to_numpy(object, na_value=None).tolist())
        yield from zip(*columns)


def _round_significant(column: pandas.Series, digits: int) -> pandas.Series:
    magnitude = np.floor(np.log10(np.where(column.abs() > 0, column.abs(), 1)))
    scale = 10.0 ** (digits - 1 - magnitude).clip(0, _MAX_EXACT_POWER_OF_TEN)
    return (column * scale).round() / scale
