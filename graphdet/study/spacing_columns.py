"""The columns of the groups table that give each image's spacing."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from graphdet.errors import InputError
from graphdet.graph.units import find_unit, get_unit_factor, parse_unit
from graphdet.io.tables import MISSING_VALUES, TextTable, normalize_header, parse_numbers
from graphdet.study.spacing import SpacingOverride

_ALL_AXES = ""
# The names of a spacing, without separators, and the world axes that each implies.
_SPACING_NAMES = {
    **dict.fromkeys(["spacing", "voxelsize", "voxelspacing", "physicalsize"], _ALL_AXES),
    **dict.fromkeys(["pixelsize", "pixelspacing"], "xy"),
    **dict.fromkeys(["pixelwidth", "voxelwidth"], "x"),
    **dict.fromkeys(["pixelheight", "voxelheight"], "y"),
    **dict.fromkeys(["pixeldepth", "voxeldepth", "slicethickness", "slicespacing", "zstep", "zstepsize"], "z"),
}
_STEP_NAMES = ("step", "stepsize")  # a spacing only with an axis or a unit of length
_RATE_NAMES = ("", "scale", "resolution", "calibration")  # a spacing only with a unit such as um/px or px/um
_UNIT_HEADER = re.compile(r"(spacing|length|(pixel|voxel)(size)?)?units?")
_AXIS_WORD = re.compile(r"[xyz]{1,3}")
_DELTA_WORD = re.compile(r"d[xyz]")
_PIXEL = r"(?:px|pix|pixels?|vox|voxels?)"
_SCALE = re.compile(rf"(?:in )?(?:{_PIXEL} per (?P<divisor>\w+)|(?P<unit>\w+)(?P<per_pixel> per {_PIXEL})?)")
_MOLAR_UNIT = re.compile("[pnu\N{MICRO SIGN}\N{GREEK SMALL LETTER MU}m]?M")
_NUMBER = r"(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?"
_NUMBER_SEPARATOR = r"[\s,;*x\N{MULTIPLICATION SIGN}]+"
_SPACING_CELL = re.compile(rf"(?P<numbers>(?:(?>{_NUMBER})(?:{_NUMBER_SEPARATOR}|(?![\d.,])))+)(?P<unit>\D*)")
_EMPTY_CELLS = (*MISSING_VALUES, "-")


class _Scale(NamedTuple):
    """How the numbers of a spacing are read."""

    unit: str
    is_reciprocal: bool  # the numbers are pixels per unit
    is_rate: bool  # the text says "per pixel" or "pixels per"


class _SpacingHeader(NamedTuple):
    axes: str  # the world axes that the header lists, in its order
    implied_axes: str  # the world axes of a single number if the header lists none, or `_ALL_AXES`
    scale: _Scale | None


class SpacingColumns:
    """Finds the columns of a table whose whole header names a spacing or its unit, and parses their cells.

    Attributes:
        indices: The indices of those columns.
        warnings: A message for each other column whose header contains the name of a spacing.
    """

    def __init__(self, table: TextTable) -> None:
        self._table = table
        self._decimal_mark = table.detect_decimal_mark()
        # On its own, "Dx" abbreviates diagnosis.
        has_deltas = sum(bool(_DELTA_WORD.fullmatch("".join(_split_words(name)[:1]))) for name in table.header) > 1
        headers = {index: _parse_header(name, has_deltas) for index, name in enumerate(table.header)}
        self._headers = {index: header for index, header in headers.items() if header}
        self._unit_column = self._find_unit_column()
        self.indices = [*self._headers, *([] if self._unit_column is None else [self._unit_column])]
        self.warnings = [
            f"the column '{name}' is not read as the spacing; if it is that, call it 'spacing'."
            for index, name in enumerate(table.header)
            if index not in self.indices and any(word in normalize_header(name) for word in _SPACING_NAMES)
        ]

    def parse_row(self, cells: Sequence[str]) -> SpacingOverride:
        """Return the spacing that a row gives, which has no sizes if its cells are empty."""
        sizes: dict[str, list[float]] = {}  # by world axes
        unit = None
        for index, header in self._headers.items():
            if cells[index].casefold() in _EMPTY_CELLS:
                continue
            numbers, scale = self._parse_cell(index, cells[index])
            if scale := scale or self._resolve_scale(index, cells):
                unit = unit or scale.unit
                factor = get_unit_factor(scale.unit, unit)
                numbers = [factor / number if scale.is_reciprocal else factor * number for number in numbers]
            for axes, values in _assign_axes(header, numbers).items():
                if sizes.setdefault(axes, values) != values:
                    raise InputError(f"two columns give different spacings, {sizes[axes]} and {values}; keep one.")
        if sizes.keys() <= {_ALL_AXES}:
            return SpacingOverride(tuple(sizes.get(_ALL_AXES, ())), unit)
        if len(sizes.get(_ALL_AXES, ())) > 1:
            raise InputError("the spacing is given twice; use one column for all axes, or one for each.")
        general_first = sorted(sizes, key=lambda axes: -len(axes or "xyz"))
        return SpacingOverride({axis: sizes[axes][0] for axes in general_first for axis in axes or "xyz"}, unit)

    def _find_unit_column(self) -> int | None:
        """Return the column of the spacing's unit. One that no spacing needs is the user's, unless it holds lengths."""
        table = self._table
        indices = [index for index, name in enumerate(table.header) if _UNIT_HEADER.fullmatch(normalize_header(name))]
        if any(header.scale is None for header in self._headers.values()):
            if len(indices) > 1:
                names = " and ".join(repr(table.header[index]) for index in indices)
                raise InputError(f"the columns {names} may each be the unit of the spacing; rename all but one.")
            return next(iter(indices), None)
        return next((index for index in indices if self._headers and self._holds_lengths(index)), None)

    def _holds_lengths(self, index: int) -> bool:
        cells = [row[index] for row in self._table.rows]
        return any(_parse_scale(_split_words(cell)) for cell in cells) and not any(map(_MOLAR_UNIT.fullmatch, cells))

    def _resolve_scale(self, index: int, cells: Sequence[str]) -> _Scale | None:
        """Return the scale of a cell that states no unit, from its header or from the unit column."""
        header_scale = self._headers[index].scale
        if self._unit_column is None or (text := cells[self._unit_column]).casefold() in _EMPTY_CELLS:
            return header_scale
        if _MOLAR_UNIT.fullmatch(text):
            raise InputError(f"the unit '{text}' is a concentration; write a unit of length, or rename its column.")
        row_scale = _require_scale(text)
        if header_scale and row_scale and header_scale.unit != row_scale.unit:
            raise InputError(f"the unit '{text}' contradicts the header '{self._table.header[index]}'; keep one.")
        return header_scale if header_scale and (header_scale.is_rate or not row_scale) else row_scale

    def _parse_cell(self, index: int, cell: str) -> tuple[list[float], _Scale | None]:
        """Parse a cell such as `0.5`, `0,5 um`, `2 px/um`, `5 x 1 x 1` or `(5, 1, 1)`."""
        text = cell.strip("()[] ").lower()
        if "." in text or re.fullmatch(r"\d+,\d+,\d+\D*", text):
            text = text.replace(",", " ")  # these commas separate numbers; any others are decimal commas
        if re.fullmatch(r"([1-9]\d*),\1\D*", text):
            raise InputError(f"the spacing '{cell}' may be one number or two; write it with a point or with 'x'.")
        match = _SPACING_CELL.fullmatch(text)
        tokens = [token.rstrip(",") for token in re.findall(_NUMBER, match["numbers"])] if match else []
        decimal_mark = self._decimal_mark if "," in text else None
        numbers = parse_numbers(self._table.header[index], tokens, decimal_mark).tolist()
        if match is None or len(numbers) > 3 or min(numbers) <= 0:
            raise InputError(f"the spacing '{cell}' is not 1 to 3 positive numbers; write it like '5 x 1 x 1 um'.")
        return numbers, _require_scale(match["unit"])


def _parse_header(name: str, has_deltas: bool) -> _SpacingHeader | None:
    """Parse a header that consists of the name of a spacing, its axes and its unit. Returns None for any other."""
    words = _split_words(name)
    if is_delta := has_deltas and bool(words) and bool(_DELTA_WORD.fullmatch(words[0])):
        words = [words[0][1], *words[1:]]
    axes = "".join(filter(_AXIS_WORD.fullmatch, words))
    words = [word for word in words if not _AXIS_WORD.fullmatch(word)]
    for word_count in range(len(words) + 1):
        quantity = "".join(words[:word_count])
        scale = _parse_scale(words[word_count:])
        if scale is None and word_count < len(words):
            continue
        if quantity in _SPACING_NAMES:
            return _SpacingHeader(axes, _SPACING_NAMES[quantity], scale)
        if quantity in _STEP_NAMES and (axes or scale):
            return _SpacingHeader(axes, "z", scale)
        if (is_delta and not quantity) or (quantity in _RATE_NAMES and scale and scale.is_rate):
            return _SpacingHeader(axes, "xy", scale)
    if normalize_header(name) in _SPACING_NAMES:
        raise InputError(f"the header '{name}' has an unknown unit; write one such as (um), (um/px) or (px/um).")
    return None


def _parse_scale(words: Sequence[str]) -> _Scale | None:
    """Parse a unit such as "um", "in um", "um per px" or "px per um". Returns None for any other words."""
    match = _SCALE.fullmatch(" ".join(words))
    if match is None or (unit := find_unit(match["divisor"] or match["unit"])) is None:
        return None
    return _Scale(unit, is_reciprocal=bool(match["divisor"]), is_rate=bool(match["divisor"] or match["per_pixel"]))


def _require_scale(text: str) -> _Scale | None:
    """Parse the unit in a cell. Returns None if it is empty or says "pixels", and raises for an unknown unit."""
    text = text.strip("()[] ")
    scale = _parse_scale(_split_words(text.lower()))
    if scale is None:
        parse_unit(text)
    return scale


def _assign_axes(header: _SpacingHeader, numbers: list[float]) -> dict[str, list[float]]:
    """Map world axes to the numbers of a cell. Several numbers follow the array axes, unless the header lists axes."""
    if len(numbers) == 1:
        return {"".join(sorted(header.axes or header.implied_axes)): numbers}
    if len(set(header.axes)) == len(header.axes) == len(numbers):
        return {axis: [number] for axis, number in zip(header.axes, numbers)}
    return {_ALL_AXES: numbers}


def _split_words(text: str) -> list[str]:
    """Split text at separators and at camel case into lower-case words. A slash becomes the word "per"."""
    # A damaged micro sign stays part of its word, so that "?m" is not read as metres.
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", text).replace("/", " per ")
    return re.findall(r"(?:[^\W_]|[?\N{REPLACEMENT CHARACTER}])+", spaced.casefold())
