"""The names and units of the measurement columns."""

CALIBRE_PREFIX = "length_diameter_"

# The keys and items below are the last word of a column's name.
_LENGTH_EXPONENTS = {"length": 1, "radius": 1, "sd": 1, "chord": 1, "distance": 1, "area": 2, "surface": 2, "volume": 3}
_ANGLES = ("angle", "orientation", "elevation")
_COUNTS = ("branches", "vessels", "junctions", "end_points", "border_end_points", "crossings", "components", "loops")


def format_class_column(measurement: str, label: object) -> str:
    """Return the name of the summary column that holds `measurement` for one class, such as "density[artery]"."""
    return f"{measurement}[{label}]"


def parse_class_column(column: str) -> tuple[str, str | None]:
    """Split the name of a summary column into its measurement and its class label, which is None for all classes."""
    measurement, bracket, label = column.partition("[")
    return (measurement, label[:-1]) if bracket and label.endswith("]") else (column, None)


def is_additive(measurement: str) -> bool:
    """Return whether a measurement of the summary is 0, and not undefined, for a graph without edges."""
    return measurement in _COUNTS or measurement.startswith("total_") or measurement.endswith(("density", "fraction"))


def get_column_unit(column: str, unit: str | None, spatial_dims: int) -> str:
    """Return the unit of a column of the branch table, vessel table or summary.

    Args:
        column: The name of the column.
        unit: The `length_unit` of the graph.
        spatial_dims: The number of axes of the graph.

    Returns:
        Text such as "um^3" or "1/mm^2"; empty for a count or a ratio.
    """
    unit = unit or "unit"
    measurement, _ = parse_class_column(column)
    quantity = "length" if measurement.startswith(CALIBRE_PREFIX) else measurement.rpartition("_")[2]
    if exponent := _LENGTH_EXPONENTS.get(quantity):
        return unit if exponent == 1 else f"{unit}^{exponent}"
    if quantity == "density":
        return f"{unit if measurement == 'density' else 1}/{unit}^{spatial_dims}"
    if quantity in _ANGLES:
        return "degrees"
    return {"curvature": f"1/{unit}", "resistance": f"1/{unit}^3"}.get(quantity, "")
