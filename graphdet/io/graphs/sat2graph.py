"""Sat2Graph's pickles: `{(row, column): [(row, column), ...]}`, with each edge listed at both of its nodes."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from graphdet.errors import InputError
from graphdet.graph import Graph
from graphdet.io.graphs.options import GraphReadOptions
from graphdet.utils.atomic import atomic_path


class _NumericDtype:
    """Replaces `numpy.dtype` during unpickling, and accepts only numeric types."""

    def __init__(self, code: str, *_: object) -> None:
        if code[0] not in "iuf":
            raise InputError(f"the coordinates must be numbers, got the NumPy type {code!r}.")
        self.code = code

    def __setstate__(self, state: tuple) -> None:
        self.code = state[1] + self.code  # the byte order


def _decode_scalar(dtype: _NumericDtype, raw: bytes | str) -> float:
    return np.frombuffer(raw.encode("latin1") if isinstance(raw, str) else raw, dtype.code).item()


class _RestrictedUnpickler(pickle.Unpickler):
    """Builds only containers and numbers, and never imports or calls a function that the file names."""

    def find_class(self, module: str, name: str) -> Any:
        replacements = {
            "numpy.dtype": _NumericDtype,
            "numpy.core.multiarray.scalar": _decode_scalar,
            "numpy._core.multiarray.scalar": _decode_scalar,
            "_codecs.encode": lambda text, _: text,
        }
        if f"{module}.{name}" not in replacements:
            raise InputError(f"the pickle asks to run {module}.{name}, but a Sat2Graph file holds only coordinates.")
        return replacements[f"{module}.{name}"]


def read_file(path: Path, options: GraphReadOptions) -> Graph:
    """Read a pickled adjacency dictionary, without running any code that it names."""
    with path.open("rb") as file:
        adjacency = _RestrictedUnpickler(file, encoding="latin1").load()
    if not isinstance(adjacency, dict):
        raise InputError(
            f"a Sat2Graph file must hold a dict of each point's neighbours, got {type(adjacency).__name__}."
        )
    indices = {point: index for index, point in enumerate(adjacency)}
    pairs = [
        (indices[point], indices.setdefault(tuple(neighbour), len(indices)))
        for point, neighbours in adjacency.items()
        for neighbour in neighbours
    ]
    edges = dict.fromkeys((min(pair), max(pair)) for pair in pairs if pair[0] != pair[1])
    return Graph(np.array(list(indices)), np.array(list(edges)))


def write_file(graph: Graph, path: Path) -> None:
    """Write a 2D graph's nodes and edges, in pixels."""
    if graph.spatial_dims != 2:
        raise InputError("Sat2Graph's format is 2D, but the graph is 3D; use .vtp or .graphml.")
    points = [tuple(int(value) if value.is_integer() else value for value in point) for point in graph.nodes.tolist()]
    adjacency: dict[tuple, list] = {point: [] for point in points}
    for start, end in graph.edges.tolist():
        adjacency[points[start]].append(points[end])
        adjacency[points[end]].append(points[start])
    with atomic_path(path) as temporary_path:
        temporary_path.write_bytes(pickle.dumps(adjacency, protocol=2))  # Sat2Graph's own tools run on Python 2


def list_omitted_values(graph: Graph) -> list[str]:
    """Return the names of everything that the graph has besides its nodes and edges."""
    fields = {
        "the spacing": graph.spacing,
        "the field of view": graph.field_of_view,
        "the provenance": graph.provenance or None,
    }
    return [*graph.node_values, *graph.edge_values, *(name for name, value in fields.items() if value is not None)]
