"""Read and write users' tables: delimited text in UTF-8, and Excel workbooks."""

import csv
import io
import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from graphdet.errors import InputError
from graphdet.utils.atomic import PathLike, atomic_path

HeaderPredicate = Callable[[list[str]], bool]

MISSING_VALUES = ("", "na", "n/a", "#n/a", "nan", "null", "none")  # in lower case
_MAX_TITLE_ROWS = 50
_MAX_CELL_LENGTH = 1 << 30  # the csv module's default is too small for a long WKT line
_DELIMITERS = ",;\t|"
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_UNSUPPORTED_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")
_FORMULA_PREFIXES = tuple("=+-@\t\r")
_TOTAL_LABELS = ("total", "totals", "grandtotal", "sum")
_TRAILING_BRACKETS = re.compile(r"[(\[]([^()\[\]]*)[)\]]\s*$")
_GROUPED_NUMBER = {  # numbers with a thousands separator, by decimal mark
    ".": re.compile(r"[-+]?[1-9]\d{0,2}((?P<separator>[, '])\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}((?P<separator>[. '])\d{3})+(,\d*)?"),
}
_AMBIGUOUS_NUMBER = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"  # 1,400 and 1.400 may both be 1400 or 1.4
_DECIMAL_MARK_EVIDENCE = {  # lines that are a number with this decimal mark, and with no other
    mark: re.compile(
        rf"^(?!{_AMBIGUOUS_NUMBER}$)[-+]?([\d{other} ']*[{mark}]\d+([eE][-+]?\d+)?|\d{{1,3}}([{other}]\d{{3}}){{2,}})$",
        re.MULTILINE,
    )
    for mark, other in (".,", ",.")
}

csv.field_size_limit(_MAX_CELL_LENGTH)


@dataclass(frozen=True)
class TextTable:
    """The cells of a table as exact text, in Unicode form NFC and without surrounding whitespace.

    Attributes:
        header: The column names.
        rows: The data rows, each as long as `header`.
        row_numbers: The line or sheet row of each data row, counted from 1, for error messages.
    """

    header: list[str]
    rows: list[list[str]]
    row_numbers: list[int]

    def find_column(self, *names: str) -> int | None:
        """Return the index of the first of `names` that equals a whole header after `normalize_header`, or None."""
        for name in map(normalize_header, names):
            matches = [index for index, header in enumerate(self.header) if normalize_header(header) == name]
            if len(matches) > 1:
                first, second = (self.header[index] for index in matches[:2])
                raise InputError(f"the columns '{first}' and '{second}' have the same name; rename or remove one.")
            if matches:
                return matches[0]
        return None

    def detect_decimal_mark(self) -> str | None:
        """Return "." or "," if the table's unambiguous numbers all use that decimal mark, and otherwise None."""
        return _detect_decimal_mark(itertools.chain.from_iterable(self.rows))


def read_table(path: Path, is_header: HeaderPredicate, pad: bool = True) -> TextTable | None:
    """Read a table, without its title, its blank rows and a final "Total" row.

    Args:
        path: An .xlsx workbook, or UTF-8 text delimited by commas, semicolons, tabs or vertical bars.
        is_header: Returns whether a row's cells are the header. The first such row is used.
        pad: Whether a row shorter than the header is padded with empty cells. If False, such a row is an error.

    Returns:
        The table, or None if no row is a header.
    """
    suffix = path.suffix.lower()
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise InputError(f"{suffix} workbooks are not supported; save the sheet as .xlsx or as CSV UTF-8.")
    if suffix in _WORKBOOK_SUFFIXES:
        return _read_workbook(path, is_header)
    lines = list(io.StringIO(_decode(path.read_bytes()), newline=""))
    if (location := _locate_header(lines, is_header)) is None:
        return None
    header, header_number, delimiter = location
    return _build_table(header, _split_rows(lines, header_number, delimiter), pad)


def find_header(path: Path, is_header: HeaderPredicate) -> list[str] | None:
    """Return the first row of a delimited text file that satisfies `is_header`, or None. Reads only the first lines."""
    # This only classifies the file; `read_table` reports an invalid encoding.
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        location = _locate_header(file, is_header)
    return None if location is None else location[0]


def _decode(content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = len(error.object[: error.end].splitlines())
        raise InputError(
            f"line {line_number} is not valid UTF-8 (byte 0x{error.object[error.start]:02x}); "
            "save the file as 'CSV UTF-8'."
        ) from None


def _locate_header(lines: Iterable[str], is_header: HeaderPredicate) -> tuple[list[str], int, str] | None:
    """Return the header's cells, its line number and the delimiter."""
    for line_number, line in enumerate(itertools.islice(lines, _MAX_TITLE_ROWS), 1):
        for delimiter in _DELIMITERS:
            header = _clean_header(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
            if header and is_header(header):
                return header, line_number, delimiter
    return None


def _split_rows(lines: list[str], header_number: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and cells of each row below the header."""
    # An unclosed quote absorbs all later lines, and so also this empty one.
    reader = csv.reader([*lines[header_number:], "\n"], delimiter=delimiter, skipinitialspace=True)
    line_number = header_number + 1
    for cells in reader:
        if cells and header_number + reader.line_num > len(lines):
            raise InputError(f"row {line_number} opens a quotation mark that is never closed; close or remove it.")
        yield line_number, cells
        line_number = header_number + reader.line_num + 1


def _read_workbook(path: Path, is_header: HeaderPredicate) -> TextTable | None:
    import pandas  # slow to import

    sheets = pandas.read_excel(path, sheet_name=None, header=None, dtype=str, na_filter=False, engine="openpyxl")
    tables = {}
    for name, sheet in sheets.items():
        numbered_rows = enumerate(sheet.fillna("#N/A").to_numpy().tolist(), 1)  # pandas reads error cells as NaN
        headers = (_clean_header(cells) for _, cells in itertools.islice(numbered_rows, _MAX_TITLE_ROWS))
        if header := next((cells for cells in headers if cells and is_header(cells)), None):
            tables[name] = _build_table(header, numbered_rows, pad=True)
    if len(tables) > 1:
        raise InputError(f"the sheets {', '.join(map(repr, tables))} each hold such a table; keep only one of them.")
    return next(iter(tables.values()), None)


def _build_table(header: list[str], numbered_rows: Iterable[tuple[int, list[str]]], pad: bool) -> TextTable:
    width = len(header)
    rows, row_numbers = [], []
    for row_number, cells in numbered_rows:
        row = _clean_cells(cells)
        if not any(row):
            continue
        if any(row[width:]) or (len(row) < width and not pad):
            raise InputError(
                f"row {row_number} has {len(row)} cells, but the header has {width}: {str(row)[:80]}; "
                "correct the row, or name every column."
            )
        rows.append(row if len(row) == width else (row + [""] * width)[:width])
        row_numbers.append(row_number)
    if _ends_with_total(rows):
        del rows[-1], row_numbers[-1]
    return TextTable(header, rows, row_numbers)


def _ends_with_total(rows: list[list[str]]) -> bool:
    """Whether the last row has one label such as "Total", which no other row has, and no other text."""
    labels = [cell for cell in rows[-1] if any(map(str.isalpha, cell))] if len(rows) > 1 else []
    if len(labels) != 1 or normalize_header(labels[0]) not in _TOTAL_LABELS:
        return False
    index = rows[-1].index(labels[0])
    return not any(rows[-1][:index]) and all(row[index] != labels[0] for row in rows[:-1])


def _clean_cells(cells: Iterable[str]) -> list[str]:
    return [unicodedata.normalize("NFC", cell.strip()) for cell in cells]


def _clean_header(cells: Iterable[str]) -> list[str]:
    header = _clean_cells(cells)
    while header and not header[-1]:
        header.pop()
    return header


def normalize_header(name: str) -> str:
    """Normalize a column name to lower-case letters and digits, without its unit: "posx" for "Pos X (µm)"."""
    return re.sub(r"[\W_]", "", _TRAILING_BRACKETS.sub("", name).lower())


def get_bracketed_text(name: str) -> str | None:
    """Return the text in brackets at the end of a column name, such as "µm" for "Pos X (µm)", or None."""
    match = _TRAILING_BRACKETS.search(name)
    return match and match[1].strip()


def parse_numbers(column: str, cells: Sequence[Any] | np.ndarray, decimal_mark: str | None = None) -> np.ndarray:
    """Convert a column to floats, with NaN for missing values. Decimal commas and thousands separators are accepted.

    Args:
        column: The column's name, for error messages.
        cells: Text or numbers.
        decimal_mark: The table's decimal mark, which applies if the column has only ambiguous numbers such as 1,400.
    """
    if decimal_mark != ",":
        with suppress(TypeError, ValueError):
            return np.array(cells, float).reshape(len(cells))
    texts = [unicodedata.normalize("NFKC", str(cell)).lower().replace("\N{MINUS SIGN}", "-") for cell in cells]
    decimal_mark = _detect_decimal_mark(texts) or decimal_mark
    return np.array([_parse_number(column, text, decimal_mark) for text in texts], float)


def _detect_decimal_mark(cells: Iterable[str]) -> str | None:
    text = "\n".join(cells)
    marks = [mark for mark, evidence in _DECIMAL_MARK_EVIDENCE.items() if evidence.search(text)]
    return marks[0] if len(marks) == 1 else None


def _parse_number(column: str, text: str, decimal_mark: str | None) -> float:
    if text in MISSING_VALUES:
        return math.nan
    if decimal_mark is None and "," in text and re.fullmatch(_AMBIGUOUS_NUMBER, text):
        raise InputError(
            f"'{text}' in column '{column}' may be {text.replace(',', '')} or {text.replace(',', '.')}; "
            "write numbers with a decimal point and no thousands separator."
        )
    grouped = _GROUPED_NUMBER[decimal_mark or "."].fullmatch(text)
    digits = text.replace(grouped["separator"], "") if grouped else text
    try:
        return float(digits.replace(",", "."))
    except ValueError:
        raise InputError(f"column '{column}' must hold numbers, got '{text[:40]}'; correct or remove it.") from None


def write_table(header: Sequence[str], rows: Iterable[Sequence], path: PathLike, delimiter: str = ",") -> None:
    """Write a CSV file in UTF-8. Text that a spreadsheet would evaluate as a formula gets a leading apostrophe.

    Args:
        header: The column names.
        rows: The cells of each row. None becomes an empty cell.
        path: The output file.
        delimiter: The character between cells.
    """
    with atomic_path(path) as temporary_path, open(temporary_path, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerows(map(_escape_formula, row) for row in itertools.chain([header], rows))


def _escape_formula(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_PREFIXES) else value


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe that `write_table` puts before text that looks like a formula."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_PREFIXES) else cell
