"""Convert the named columns of a file to a graph's radii, scores and attributes."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from graphdet.errors import InputError
from graphdet.graph import Graph, Rule
from graphdet.graph.attributes import LABEL
from graphdet.graph.checks import EDGE_FIELDS, NODE_FIELDS
from graphdet.io.graphs.metadata import GraphFileMetadata
from graphdet.io.tables import MISSING_VALUES, TextTable, normalize_header, parse_numbers, unescape_formula

Cells = Sequence[Any] | np.ndarray

RADIUS_NAMES = ("avgRadiusAvg", "radius", "radii", "MaximumInscribedSphereRadius")  # Voreen's, graphdet's and vmtk's
FILE_RADIUS = "file_radius"
_FILE_LENGTH = "file_length"
_ADDITIVE_COLUMNS = (_FILE_LENGTH, "length_m", "travel_time", "travel_time_s", "volume")  # OSMnx, SpaceNet, Voreen
_LENGTH_TOLERANCE = 0.01  # relative; tools measure one line on a sphere or on an ellipsoid
_INTEGER = re.compile(r"[-+]?\d{1,18}")
_DIGIT_CODE = re.compile(r"0\d+|\d{19,}")  # digits that a conversion to a number would change


@dataclass
class Columns:
    """The values that a file stores for its nodes, or for its edges. None and "" are missing values.

    Attributes:
        cells: The values of each column, by name.
        is_text: Whether the format stores numbers as text, so that types must be inferred.
        decimal_mark: The table's decimal mark, if it is known.
    """

    cells: dict[str, Cells] = field(default_factory=dict)
    is_text: bool = False
    decimal_mark: str | None = None

    @classmethod
    def from_rows(cls, rows: Sequence[Mapping[str, Any]], is_text: bool = False) -> Self:
        """Collect one mapping for each node or edge. The mappings may have different keys."""
        names = dict.fromkeys(name for row in rows for name in row)
        return cls({name: [row.get(name) for row in rows] for name in names}, is_text)

    @classmethod
    def from_table(cls, table: TextTable) -> Self:
        """Collect the named columns of a text table."""
        if duplicate := next((name for name in table.header if name and table.header.count(name) > 1), None):
            raise InputError(f"two columns are named '{duplicate}'; rename or remove one.")
        names = map(unescape_formula, table.header)
        cells: dict[str, Cells] = {name: [row[index] for row in table.rows] for index, name in enumerate(names)}
        return cls(cells, is_text=True, decimal_mark=table.detect_decimal_mark())

    def select_rows(self, rows: np.ndarray) -> Self:
        """Return a copy that has only the rows with these indices."""
        indices = rows.tolist()
        cells = {
            name: column[rows] if isinstance(column, np.ndarray) else [column[index] for index in indices]
            for name, column in self.cells.items()
        }
        return replace(self, cells=cells)

    def find_name(self, *names: str) -> str | None:
        """Return the file's spelling of the first of `names` that it has, ignoring case, punctuation and units."""
        spellings = {normalize_header(column): column for column in reversed(self.cells)}
        return next((spellings[name] for name in map(normalize_header, names) if name in spellings), None)

    def pop_cells(self, *names: str) -> Cells | None:
        """Remove and return the column that `find_name` selects, or return None."""
        column = self.find_name(*names)
        return None if column is None else self.cells.pop(column)

    def pop_numbers(self, *names: str) -> np.ndarray | None:
        """Like `pop_cells`, but returns floats, with NaN for missing values."""
        column = self.find_name(*names)
        return None if column is None else parse_numbers(column, self.cells.pop(column), self.decimal_mark)

    def pop_constant(self, name: str) -> str | None:
        """Like `pop_cells`, for a column that holds one value for the whole graph, in one cell or in all."""
        cells = self.pop_cells(name)
        values = sorted(set() if cells is None else set(cells) - {"", None})
        if len(values) > 1:
            raise InputError(
                f"column '{name}' must be the same in every row, got '{values[0][:40]}' and '{values[1][:40]}'; "
                "keep each graph in its own files, or rename the column."
            )
        return next(iter(values), None)

    def pop_typed(self, column: str, dtype_kind: str | None = None) -> np.ndarray:
        """Remove `column`, and return it with `dtype_kind`, or with an inferred type if that is None or invalid."""
        cells = self.cells.pop(column)
        if isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf":
            array = cells.astype(bool) if dtype_kind == "b" else cells
        else:
            items = cells.tolist() if isinstance(cells, np.ndarray) else cells
            parsed = None if dtype_kind == "U" else self._parse_non_text(column, items)
            if parsed is None:
                return self._to_text(items)
            array = parsed
        return np.where(np.isfinite(array), array, np.nan) if "f" in (dtype_kind, array.dtype.kind) else array

    def _parse_non_text(self, column: str, cells: Sequence[Any]) -> np.ndarray | None:
        """Return booleans, integers or floats, whichever first represents every cell; None if the cells are text."""
        if any(isinstance(cell, list | dict) or (isinstance(cell, str) and not self.is_text) for cell in cells):
            return None
        texts = ["" if cell is None else str(cell).lower() for cell in cells]
        distinct = set(texts)
        if texts and distinct <= {"true", "false"}:
            return np.array(texts) == "true"
        if any(map(_DIGIT_CODE.fullmatch, distinct)) or (distinct <= set(MISSING_VALUES) and distinct - {"", "nan"}):
            return None
        if all(map(_INTEGER.fullmatch, distinct)):
            return np.array(texts, np.int64)
        with suppress(InputError):
            return parse_numbers(column, texts, self.decimal_mark)
        return None

    def _to_text(self, cells: Sequence[Any]) -> np.ndarray:
        texts = [
            cell if isinstance(cell, str) else "" if cell is None else json.dumps(cell, default=str) for cell in cells
        ]
        return np.array(list(map(unescape_formula, texts)) if self.is_text else texts, str)


def with_columns(
    graph: Graph,
    metadata: GraphFileMetadata | None,
    nodes: Columns | None,
    edges: Columns | None,
    edge_rows: np.ndarray | None = None,
) -> Graph:
    """Return `graph` with the values of a file's columns. Columns other than radii and scores become attributes.

    Args:
        graph: The file's nodes and edges.
        metadata: The attributes' types and rules. If None, they are inferred from the values.
        nodes: One row for each node.
        edges: One row for each edge, or for each polyline.
        edge_rows: (E,) the row of each edge, if the rows are polylines.
    """
    nodes = nodes or Columns()
    edges = edges or Columns()
    rows = np.arange(len(graph.edges)) if edge_rows is None else edge_rows
    nodes.pop_cells("degree")
    length_column = edges.find_name("length")
    file_lengths = None if length_column is None else edges.pop_typed(length_column)

    node_values = _pop_values(nodes, NODE_FIELDS, metadata.node_columns if metadata else {})
    row_values = _pop_values(edges, EDGE_FIELDS, metadata.edge_columns if metadata else {})
    if metadata is None and file_lengths is not None and not _are_measured_lengths(graph, file_lengths, rows):
        row_values[_FILE_LENGTH] = file_lengths
    if metadata is None and LABEL in row_values and _has_integer_values(row_values[LABEL]):
        row_values[LABEL] = np.nan_to_num(row_values[LABEL]).astype(int)  # an empty cell means no class
    rules = dict(metadata.rules if metadata else _infer_rules(row_values, edge_rows is not None))

    edge_values = {name: values[rows] for name, values in row_values.items()}
    additive_names = [name for name in edge_values if rules.get(name) == Rule.SUM]
    if edge_rows is not None and additive_names:
        weights = graph.lengths + np.finfo(float).tiny
        edge_values |= {name: edge_values[name] * weights / np.bincount(rows, weights)[rows] for name in additive_names}
    if metadata is None and "radius" not in graph.edge_values | edge_values:
        edge_values |= _move_radius_to_edges(graph, node_values)
    return graph.with_values(
        graph.node_values | node_values, graph.edge_values | edge_values, rules=rules | dict(graph.rules)
    )


def _pop_values(
    columns: Columns, fields: Iterable[str], declared: Mapping[str, Sequence[str]]
) -> dict[str, np.ndarray]:
    values = {
        name: columns.pop_typed(column, dtype_kind)
        for column, (name, dtype_kind) in declared.items()
        if column in columns.cells
    }
    for name in fields:
        numbers = columns.pop_numbers(*(RADIUS_NAMES if name == "radius" else [name]))
        # A radius or score that only some rows have is kept as an attribute.
        if numbers is not None and np.isfinite(numbers).all():
            values[name] = numbers
        elif numbers is not None and np.isfinite(numbers).any():
            values[f"file_{name}"] = np.where(np.isfinite(numbers), numbers, np.nan)
    for column in list(columns.cells):
        if column and column not in fields:
            values.setdefault(column, columns.pop_typed(column))
    return values


def _are_measured_lengths(graph: Graph, lengths: np.ndarray, edge_rows: np.ndarray) -> bool:
    """Whether a file's `lengths` are those of its polylines. Voreen's follow curves that its edges do not."""
    measured = np.bincount(edge_rows, graph.lengths, len(lengths))
    return lengths.dtype.kind != "U" and np.allclose(lengths[edge_rows], measured[edge_rows], rtol=_LENGTH_TOLERANCE)


def _move_radius_to_edges(graph: Graph, node_values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Remove a complete radius column from `node_values`, and return the mean of each edge's two nodes."""
    column = Columns(dict(node_values)).find_name(*RADIUS_NAMES)
    if column is None or not np.isfinite(radius := parse_numbers(column, node_values[column])).all():
        return {}
    del node_values[column]
    return {"radius": radius[graph.edges].mean(1)}


def _infer_rules(values: Mapping[str, np.ndarray], are_polylines: bool) -> dict[str, Rule]:
    """Return the rules of those edge attributes in another tool's file for which the default is wrong."""
    rules = {}
    for name, array in values.items():
        if array.dtype.kind not in "if" or name in EDGE_FIELDS:
            continue
        if name in _ADDITIVE_COLUMNS:
            rules[name] = Rule.SUM
        elif name == FILE_RADIUS:
            rules[name] = Rule.RADIUS
        elif are_polylines and _has_integer_values(array):
            rules[name] = Rule.CLASS  # GIS files often store ids and codes as floats
    return rules


def _has_integer_values(array: np.ndarray) -> bool:
    return array.dtype.kind == "f" and not np.nan_to_num(array % 1).any()
