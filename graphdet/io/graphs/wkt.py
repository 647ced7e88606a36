"""Lines as well-known text (WKT), and SpaceNet's `ImageId,WKT_Pix` tables, which hold the roads of many images."""

import re
from pathlib import Path

import numpy as np

from graphdet.errors import InputError, format_option, wrap_read_errors
from graphdet.graph import Graph
from graphdet.io.graphs.columns import Columns, with_columns
from graphdet.io.graphs.world import find_unique_rows, split_polylines
from graphdet.io.tables import find_header, normalize_header, read_table

_IMAGE_COLUMN, _LINE_COLUMN = "imageid", "wktpix"
_LINE_TYPE = re.compile(r"\s*(MULTI)?LINESTRING\b|.*\bEMPTY\s*$", re.IGNORECASE)
_POINT_LIST = re.compile(r"\(([^()]*)\)")


def parse_lines(text: str) -> list[np.ndarray]:
    """Return the (K, 2) x and y of each line in a `LINESTRING` or `MULTILINESTRING`, which may be `EMPTY`."""
    point_lists = _POINT_LIST.findall(text)
    if _LINE_TYPE.match(text) and (point_lists or text.strip().upper().endswith("EMPTY")):
        lines = [[point.split()[:2] for point in point_list.split(",")] for point_list in point_lists]
        if all(len(point) == 2 for line in lines for point in line):
            return [np.array(line, float) for line in lines]
    raise InputError(f"'{text[:60]}' is not a line such as \"LINESTRING (0 0, 10 5)\"; correct or remove it.")


def is_wkt_table(path: Path) -> bool:
    """Return whether a file is a SpaceNet table. Reads only its first lines."""
    return path.suffix.lower() == ".csv" and path.is_file() and find_header(path, _is_header) is not None


def read_wkt_table(path: Path) -> dict[str, Graph]:
    """Read a SpaceNet table. Returns a graph in pixels for each image id; lines join at their common points."""
    with wrap_read_errors(path, "table of roads"):
        return {image_id: _build_graph(columns) for image_id, columns in _read_columns_by_image(path).items()}


def read_image_roads(path: Path, image_name: str | None) -> Graph:
    """Read the table's only image, or the one whose id is in `image_name`, such as `RGB_AOI_2_Vegas_img1`."""
    from graphdet.io.names import match_items  # imports this package

    columns = _read_columns_by_image(path)
    if image_name and (matched := match_items([image_name], columns)):
        return _build_graph(matched[image_name])
    matches = [key for key in columns if re.search(rf"{re.escape(key)}(?!\d)", image_name or "", re.IGNORECASE)]
    if not matches and len(columns) > 1:
        fix = f"none is part of the name '{image_name}'" if image_name else f"give one with {format_option('image')}"
        raise InputError(f"the table holds the roads of {len(columns)} images, such as {next(iter(columns))}; {fix}.")
    return _build_graph(columns[max(matches or columns, key=len)]) if columns else Graph.empty(2)


def _read_columns_by_image(path: Path) -> dict[str, Columns]:
    if (table := read_table(path, _is_header)) is None:
        raise InputError("the table lacks the columns ImageId and WKT_Pix; add them.")
    columns = Columns.from_table(table)
    rows_by_image: dict[str, list[int]] = {}
    for row, image_id in enumerate(columns.pop_cells(_IMAGE_COLUMN) or []):
        rows_by_image.setdefault(image_id, []).append(row)
    return {image_id: columns.select_rows(np.array(rows)) for image_id, rows in rows_by_image.items()}


def _is_header(cells: list[str]) -> bool:
    return {_IMAGE_COLUMN, _LINE_COLUMN} <= set(map(normalize_header, cells))


def _build_graph(columns: Columns) -> Graph:
    parts = [
        (row, line) for row, text in enumerate(columns.pop_cells(_LINE_COLUMN) or []) for line in parse_lines(text)
    ]
    if not parts:
        return Graph.empty(2)
    rows, lines = zip(*parts)
    # SpaceNet measures (x, y) from the image's corner, as GDAL does, so the first pixel's centre is at 0.5.
    points = np.concatenate(lines)[:, ::-1] - 0.5
    unique_indices, node_indices = find_unique_rows(points)
    segments, segment_lines = split_polylines(np.cumsum([0, *map(len, lines)]))
    edges = node_indices[segments]
    has_length = edges[:, 0] != edges[:, 1]
    graph = Graph(points[unique_indices], edges[has_length])
    return with_columns(graph, None, None, columns, np.array(rows)[segment_lines[has_length]])
