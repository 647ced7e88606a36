"""graphdet's own JSON graph format."""

import dataclasses
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from graphdet.errors import InputError
from graphdet.graph import Graph
from graphdet.io.graphs.options import GraphReadOptions
from graphdet.utils.atomic import write_json

FORMAT_VERSION = 1
_NODES_PREFIX = b'{"format_version": %d, "nodes": ' % FORMAT_VERSION
_EDGES_PREFIX = b', "edges": '
_FIELDS = [field.name for field in dataclasses.fields(Graph)]
_MAX_FIELD_OF_VIEW_CELLS = 1 << 27


def graph_to_record(graph: Graph) -> dict[str, Any]:
    """Convert a graph to a JSON object, without its empty fields. `unit` is always present, and None if unknown."""
    record = {name: to_builtin(getattr(graph, name)) for name in _FIELDS if name not in ("field_of_view", "provenance")}
    if graph.field_of_view is not None:
        record["field_of_view"] = _encode_runs(graph.field_of_view)
    record["provenance"] = json.loads(json.dumps(graph.provenance))  # a mutable copy, with lists for tuples
    present = {name: value for name, value in record.items() if value is not None and value != {}}
    return present | {"unit": graph.length_unit}


def graph_from_record(record: Any) -> Graph:
    """Build the graph that a JSON object describes."""
    record = {key.lower(): value for key, value in record.items()} if isinstance(record, dict) else {}
    if not {"nodes", "edges"} <= record.keys():
        raise InputError(f"a graph must be a JSON object with the keys 'nodes' and 'edges', got {list(record)[:5]}.")
    if record.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise InputError(f"format_version is {record['format_version']}; upgrade graphdet to read this file.")
    if record.get("crs") and record.get("spacing"):
        record.setdefault("unit", "m")  # release 0.2.0 stored no units, and measured maps in metres
    if record.get("field_of_view") is not None:
        record["field_of_view"] = _decode_runs(record["field_of_view"])
    if not isinstance(record.get("provenance"), dict):  # another tool may use the key for free text
        record.pop("provenance", None)
    return Graph(**{name: record[name] for name in _FIELDS if name in record})


def to_builtin(value: Any) -> Any:
    """Convert an array, or a mapping of arrays, to built-in Python types, with None for NaN."""
    if isinstance(value, Mapping):
        return {name: to_builtin(item) for name, item in value.items()}
    array = np.asarray(value)
    if array.dtype.kind == "f" and (is_nan := np.isnan(array)).any():
        array = array.astype(object)
        array[is_nan] = None
    return array.tolist()


def read_file(path: Path, options: GraphReadOptions) -> Graph:
    """Read a `.json` graph, on the grid that it declares."""
    content = path.read_bytes()
    return graph_from_record(_parse_canonical_layout(content) or json.loads(content))


def write_file(graph: Graph, path: Path) -> None:
    """Write a `.json` graph."""
    write_json({"format_version": FORMAT_VERSION, **graph_to_record(graph)}, path)


def _encode_runs(mask: np.ndarray) -> dict[str, list[int]]:
    """Run-length encode a mask in row-major order. The first run is of False, and may be empty."""
    changes = np.flatnonzero(np.diff(mask.ravel(), prepend=False))
    return {"shape": list(mask.shape), "runs": np.diff(changes, prepend=0, append=mask.size).tolist()}


def _decode_runs(encoded: Mapping[str, list[int]]) -> np.ndarray:
    shape, runs = encoded["shape"], encoded["runs"]
    if not sum(runs) == math.prod(shape) <= _MAX_FIELD_OF_VIEW_CELLS:
        raise InputError(
            f"the runs of 'field_of_view' must add up to its {math.prod(shape)} cells, "
            f"which may be at most {_MAX_FIELD_OF_VIEW_CELLS}; got {sum(runs)}."
        )
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(shape)


def _parse_canonical_layout(content: bytes) -> dict[str, Any] | None:
    """Parse a file with exactly the layout of `write_file`; return None for any other.

    Nodes and edges are parsed directly into arrays, because millions of small lists would dominate time and memory.
    """
    if not content.startswith(_NODES_PREFIX):
        return None
    nodes, position = _parse_matrix(content, len(_NODES_PREFIX), float)
    if nodes is None or not content.startswith(_EDGES_PREFIX, position):
        return None
    edges, position = _parse_matrix(content, position + len(_EDGES_PREFIX), int)
    if edges is None or not content.startswith(b", ", position):
        return None
    return {"nodes": nodes, "edges": edges} | json.loads(b"{" + content[position + 1 :])


def _parse_matrix(content: bytes, start: int, dtype: type) -> tuple[np.ndarray | None, int]:
    """Parse a matrix such as `[[1, 2], [3, 4]]` at offset `start`. Returns it, or None, and the offset of its end."""
    stop = content.find(b"]]", start) + 2
    matrix = content[start:stop]
    punctuation = matrix.translate(None, b"0123456789" if dtype is int else b"0123456789.e+-")
    first_row = punctuation[1 : punctuation.find(b"]") + 1]
    row_count = punctuation.count(b"[") - 1
    is_regular = first_row in (b"[, ]", b"[, , ]") and punctuation == b"[%s]" % b", ".join([first_row] * row_count)
    if not is_regular or any(empty_cell in matrix for empty_cell in (b"[,", b" ,", b" ]")):
        return None, start
    return np.fromstring(matrix.translate(None, b"[]"), dtype, sep=",").reshape(row_count, -1), stop
