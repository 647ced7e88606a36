"""The metadata that graphdet embeds in an exported file, for everything that the format has no field for."""

import json
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from graphdet.graph import Graph, Grid
from graphdet.graph.graph import Values
from graphdet.io.graphs.native import graph_from_record, graph_to_record
from graphdet.io.tables import normalize_header

METADATA_KEY = "graphdet_grid"
# A column with one of these names would be read as a field of the graph, or as a value computed from it.
_RESERVED_COLUMNS = ("radius", "node_score", "edge_score", "length", "degree", METADATA_KEY)

ColumnTypes = dict[str, tuple[str, str]]


class GraphFileMetadata(NamedTuple):
    """What is needed to read an exported graph back unchanged, without its image.

    Attributes:
        spatial_dims: The number of axes, 2 or 3.
        grid: The graph's grid.
        node_columns: For each column that stores a node attribute, the attribute's name and NumPy `dtype.kind`.
        edge_columns: The same for edge attributes.
        rules: The declared rules of the attributes.
        field_of_view: The graph's field of view, if it has one.
        provenance: The graph's provenance.
    """

    spatial_dims: int
    grid: Grid
    node_columns: ColumnTypes
    edge_columns: ColumnTypes
    rules: dict[str, str]
    field_of_view: np.ndarray | None
    provenance: Mapping[str, Any]

    @classmethod
    def from_graph(cls, graph: Graph, reserved_columns: Collection[str] = ()) -> Self:
        """Describe `graph` for a format that uses `reserved_columns` itself."""
        reserved = set(map(normalize_header, [*_RESERVED_COLUMNS, *reserved_columns]))
        columns = [
            _assign_columns(attributes, reserved) for attributes in (graph.node_attributes, graph.edge_attributes)
        ]
        return cls._from_parts(graph, *columns)

    @classmethod
    def from_json(cls, text: str | None) -> Self | None:
        """Parse the result of `to_json`. Returns None for empty `text`, as in a file from another tool."""
        if not text:
            return None
        record = json.loads(text)
        empty_graph = graph_from_record({**record, "nodes": np.zeros((0, record["axes"])), "edges": []})
        return cls._from_parts(empty_graph, record.get("node_columns", {}), record.get("edge_columns", {}))

    @classmethod
    def _from_parts(cls, graph: Graph, node_columns: ColumnTypes, edge_columns: ColumnTypes) -> Self:
        rules: dict[str, str] = dict(graph.rules)
        return cls(
            graph.spatial_dims, graph.grid, node_columns, edge_columns, rules, graph.field_of_view, graph.provenance
        )

    def to_json(self) -> str:
        """Return one line of ASCII JSON."""
        empty_graph = Graph.empty(self.spatial_dims).replace(
            **self.grid._asdict(), rules=self.rules, field_of_view=self.field_of_view, provenance=self.provenance
        )
        record = graph_to_record(empty_graph)
        del record["nodes"], record["edges"]
        columns = {name: getattr(self, name) for name in ("node_columns", "edge_columns") if getattr(self, name)}
        return json.dumps({"axes": self.spatial_dims, **record, **columns})

    def to_node_columns(self, values: Values) -> dict[str, np.ndarray]:
        """Key a graph's `node_values` by their column names."""
        return _rename_to_columns(values, self.node_columns)

    def to_edge_columns(self, values: Values) -> dict[str, np.ndarray]:
        """Key a graph's `edge_values` by their column names."""
        return _rename_to_columns(values, self.edge_columns)


def _assign_columns(attributes: Values, reserved: set[str]) -> ColumnTypes:
    columns: ColumnTypes = {}
    for name, values in attributes.items():
        column = name.strip()
        used = {other.lower() for other in columns}  # GeoPackage ignores letter case
        while (
            normalize_header(column) in reserved or column.lower() in used or (column != name and column in attributes)
        ):
            column = f"attribute_{column}"
        columns[column] = (name, values.dtype.kind)
    return columns


def _rename_to_columns(values: Values, columns: ColumnTypes) -> dict[str, np.ndarray]:
    column_by_name = {name: column for column, (name, _) in columns.items()}
    return {column_by_name.get(name, name): array for name, array in values.items()}
