"""Units of length: their spellings and conversion factors."""

from graphdet.errors import InputError

PIXELS = "px"  # the unit of lengths where there is no spacing
STANDARD_UNITS = ("um", "mm", "m")  # files are converted to these, and results are reported in them

# For each unit: its size in micrometres, the nearest standard unit, and its other spellings.
_UNITS = {
    "pm": (1e-6, "um", "picometer"),
    "angstrom": (1e-4, "um", "å ångström"),
    "nm": (1e-3, "um", "nanometer"),
    "um": (1.0, "um", r"μm \u00b5m \xb5m micron micrometer"),  # ImageJ writes the micro sign as an escape sequence
    "mm": (1e3, "mm", "millimeter"),
    "cm": (1e4, "mm", "centimeter"),
    "in": (25_400.0, "mm", "inch inches"),
    "dm": (1e5, "mm", "decimeter"),
    "ft": (304_800.0, "m", "foot feet"),
    "yd": (914_400.0, "m", "yard"),
    "m": (1e6, "m", "meter"),
    "km": (1e9, "m", "kilometer"),
    "mi": (1.609344e9, "m", "mile"),
}
_UNIT_BY_SPELLING = {spelling: unit for unit, (*_, others) in _UNITS.items() for spelling in (unit, *others.split())}
_UNITLESS_SPELLINGS = ("", PIXELS, "pixel", "voxel", "unknown", "none")
_MAX_SYMBOL_LENGTH = 3  # a symbol has no plural: "ms" is a time


def find_unit(text: str | None) -> str | None:
    """Return the unit of length that a file's `text` names, such as "um" for "Microns", or None if it names none."""
    spelling = _normalize_spelling(text)
    singular = spelling.removesuffix("s") if len(spelling) > _MAX_SYMBOL_LENGTH else spelling
    return _UNIT_BY_SPELLING.get(spelling) or _UNIT_BY_SPELLING.get(singular)


def parse_unit(text: str | None) -> str | None:
    """Return the unit that a user's `text` names, or None for None, "" and "pixels".

    Raises:
        InputError: If `text` is not a known unit.
    """
    unit = find_unit(text)
    if unit is None and _normalize_spelling(text).removesuffix("s") not in _UNITLESS_SPELLINGS:
        raise InputError(f"'{text}' is not a unit of length; use one such as {', '.join(STANDARD_UNITS)}.")
    return unit


def get_standard_unit(unit: str) -> str:
    """Return the nearest of `STANDARD_UNITS`: "um" for "nm", "mm" for "cm", and "m" for "ft"."""
    return _UNITS[_parse_physical_unit(unit)][1]


def get_unit_factor(source: str, target: str) -> float:
    """Return the factor that converts a length from unit `source` to unit `target`: 1000 from "mm" to "um"."""
    return _UNITS[_parse_physical_unit(source)][0] / _UNITS[_parse_physical_unit(target)][0]


def _parse_physical_unit(text: str) -> str:
    unit = parse_unit(text)
    if unit is None:
        raise InputError("lengths in pixels, or in no known unit, cannot be converted; give a spacing and its unit.")
    return unit


def _normalize_spelling(text: str | None) -> str:
    # Case folding also turns the micro sign into the Greek letter.
    return str(text or "").strip().casefold().replace("metre", "meter")
