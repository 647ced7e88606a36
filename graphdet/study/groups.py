"""The groups table, which gives each image a group, and optionally a spacing and the user's own columns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from graphdet.errors import InputError, wrap_read_errors
from graphdet.io.names import match_names
from graphdet.io.tables import TextTable, normalize_header, read_table, unescape_formula
from graphdet.study.spacing import SpacingOverride
from graphdet.study.spacing_columns import SpacingColumns

# These match whole headers, after `normalize_header`.
_IMAGE_HEADER = re.compile(
    r"(image|file|graph|mask|scan|stack|sample|subject|patient|case|animal|mouse|name|path|id)s?(name|id|file|filename|path)?"
)
_GROUP_HEADERS = [  # in order of preference
    re.compile(rf"({name})s?(name|id)?")
    for name in (
        "group",
        "(treatment|study|experimental)group",
        *("condition", "treatment", "genotype", "cohort", "class", "category", "diagnosis", "label"),
    )
]


@dataclass(frozen=True)
class GroupRow:
    """The row of one image in the groups table.

    Attributes:
        group: The exact text of the group's cell; None if the table only gives spacings.
        spacing: The image's spacing, which has no sizes if the table gives none.
        user_columns: The other cells by header, such as the animal.
    """

    group: str | None = None
    spacing: SpacingOverride = field(default_factory=SpacingOverride)
    user_columns: Mapping[str, str] = field(default_factory=dict)


class GroupTable(NamedTuple):
    """A groups table, matched with the graphs of a study."""

    rows: dict[str, GroupRow]  # by the name of the graph, in the order of the table
    unmatched: list[str]  # images of the table that have no graph
    warnings: list[str]


def read_groups(path: Path, graphs: Mapping[str, Path | None]) -> GroupTable:
    """Read a groups table.

    Args:
        path: A CSV or .xlsx table with a header such as `image,group`. A table of just those columns needs no header.
        graphs: The paths of the study's graphs, by name.
    """
    with wrap_read_errors(path, "groups table"):
        table = _read_cells(path, graphs)
        spacing_columns = SpacingColumns(table)
        image_column = _find_image_column(table, graphs)
        reserved = {image_column, *spacing_columns.indices}
        other_columns = [index for index, header in enumerate(table.header) if header and index not in reserved]
        group_column = _find_group_column(table.header, other_columns, is_required=not spacing_columns.indices)
        user_columns = _name_user_columns(table.header, [index for index in other_columns if index != group_column])

        rows: dict[str, GroupRow] = {}
        for cells in table.rows:
            if not (image := cells[image_column]):
                continue
            group = None if group_column is None else cells[group_column]
            if group == "":
                raise InputError(f"'{image}' has no group; fill in the group on every row.")
            try:
                spacing = spacing_columns.parse_row(cells)
            except InputError as error:
                raise InputError(f"in the row of '{image}', {error}") from None
            row = GroupRow(group, spacing, {name: cells[index] for name, index in user_columns.items()})
            if rows.setdefault(image, row) != row:
                raise InputError(f"there are two different rows for '{image}'; keep one.")

    images = list(rows)
    graph_names = {index: name for name, index in match_names(graphs, images).items()}
    warnings = [*spacing_columns.warnings, *_list_similar_groups([row.group for row in rows.values() if row.group])]
    return GroupTable(
        rows={graph_names[index]: rows[images[index]] for index in sorted(graph_names)},
        unmatched=[image for index, image in enumerate(images) if index not in graph_names],
        warnings=[f"{path}: {message}" for message in warnings],
    )


def _read_cells(path: Path, graphs: Mapping[str, Path | None]) -> TextTable:
    def is_header(cells: Sequence[str]) -> bool:
        return sum(map(bool, cells)) > 1 and any(_IMAGE_HEADER.fullmatch(normalize_header(cell)) for cell in cells)

    def is_first_data_row(cells: Sequence[str]) -> bool:
        return len(cells) == 2 and bool(match_names(graphs, cells[:1]))

    if (table := read_table(path, is_header)) is None:
        if (table := read_table(path, is_first_data_row)) is None:
            raise InputError("no header names the column of images; begin the table with the line 'image,group'.")
        table = replace(table, header=["image", "group"], rows=[table.header, *table.rows])
    header, *rows = ([unescape_formula(cell) for cell in cells] for cells in (table.header, *table.rows))
    return replace(table, header=header, rows=rows)


def _find_image_column(table: TextTable, graphs: Mapping[str, Path | None]) -> int:
    """Among the columns whose header may name the image, return the one that matches the most graphs."""
    candidates = [
        index for index, header in enumerate(table.header) if _IMAGE_HEADER.fullmatch(normalize_header(header))
    ]
    return max(candidates, key=lambda index: len(match_names(graphs, list({row[index] for row in table.rows}))))


def _find_group_column(header: Sequence[str], candidates: Sequence[int], is_required: bool) -> int | None:
    for pattern in _GROUP_HEADERS:
        matches = [index for index in candidates if pattern.fullmatch(normalize_header(header[index]))]
        if len(matches) > 1:
            first, second = (header[index] for index in matches[:2])
            raise InputError(f"the columns '{first}' and '{second}' both name the group; rename one of them.")
        if matches:
            return matches[0]
    if is_required and len(candidates) != 1:
        raise InputError(f"none of the columns ({', '.join(header)}) is called 'group'; rename the right one.")
    return candidates[0] if is_required else None


def _name_user_columns(header: Sequence[str], indices: Sequence[int]) -> dict[str, int]:
    """Map headers to column indices. A repeated header gets the number of its column as a suffix."""
    columns: dict[str, int] = {}
    for index in indices:
        columns[f"{header[index]}_{index + 1}" if header[index] in columns else header[index]] = index
    return columns


def _list_similar_groups(groups: Sequence[str]) -> list[str]:
    """Warn of groups that may be one group with a typing error. They are not merged, as `AA` and `aa` are not."""
    spellings: dict[str, list[str]] = {}
    for group in dict.fromkeys(groups):
        spellings.setdefault("".join(group.casefold().split()), []).append(group)
    return [
        f"the groups {', '.join(map(repr, names))} differ only in letter case or spaces, and are kept separate."
        for names in spellings.values()
        if len(names) > 1
    ]
