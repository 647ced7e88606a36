"""`Graph`, the spatial graph that all other packages read and write."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from graphdet.errors import InputError, format_option
from graphdet.graph.attributes import BUILT_IN_RULES, Rule, concatenate_attributes, get_default_rule
from graphdet.graph.checks import EDGE_FIELDS, NODE_FIELDS, convert_field, make_read_only, validate_fields
from graphdet.graph.grid import Grid
from graphdet.graph.units import get_unit_factor
from graphdet.graph.vectors import compute_norms

if TYPE_CHECKING:
    import networkx

    from graphdet.graph.polylines import BranchView

Values = Mapping[str, np.ndarray]


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Undirected straight edges between points of a 2D or 3D image.

    A graph is immutable: it copies the arrays that it is given, and its own are read-only. Methods such as `replace`
    return a new graph that shares the unchanged arrays.

    Attributes:
        nodes: (N, 2 or 3) positions in array-index order, with pixel centres at integer coordinates.
        edges: (E, 2) indices into `nodes`.
        radius: (E,) radii in the unit of `spacing`, or in pixels if there is no spacing.
        node_score: (N,) confidences of a prediction.
        edge_score: (E,) confidences of a prediction.
        shape: The image size in pixels along each axis.
        spacing: The pixel size along each axis.
        affine: The matrix from array indices to world coordinates; see `Grid`.
        crs: The coordinate reference system of a map.
        unit: The unit of `spacing`, radii and lengths, such as "um", "mm" or "m"; None if unknown. If it is given
            without `spacing`, the spacing is 1.
        space: The anatomical orientation of a scanner's coordinates, "RAS" or "LPS"; see `Grid`.
        node_attributes: (N,) arrays by name, of floats (NaN if unknown), integers, booleans or text.
        edge_attributes: (E,) arrays by name, of the same types. "label" is an edge's class, and "label_probability"
            the predicted probability of that class.
        rules: The `Rule` of each attribute, by name, that differs from the default for its dtype.
        field_of_view: A coarse mask of the imaged tissue, whose cells cover the image evenly; None if it is the whole
            image or unknown. Densities are computed over it. Edges may lie outside it.
        provenance: A read-only JSON object that records how the graph was made. Its lists are stored as tuples.
    """

    nodes: np.ndarray
    edges: np.ndarray
    radius: np.ndarray | None = None
    node_score: np.ndarray | None = None
    edge_score: np.ndarray | None = None
    shape: tuple[int, ...] | None = None
    spacing: tuple[float, ...] | None = None
    affine: np.ndarray | None = None
    crs: str | None = None
    unit: str | None = None
    space: str | None = None
    node_attributes: Values = field(default_factory=dict)
    edge_attributes: Values = field(default_factory=dict)
    rules: Mapping[str, Rule | str] = field(default_factory=dict)
    field_of_view: np.ndarray | None = None
    provenance: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._assign_fields(dict(vars(self)))

    def __reduce__(self) -> tuple:
        # The constructor makes the arrays of an unpickled graph read-only again.
        return type(self), tuple(dict(value) if isinstance(value, Mapping) else value for value in vars(self).values())

    def __deepcopy__(self, memo: dict) -> Graph:
        return self

    def __repr__(self) -> str:
        parts = [f"{self.spatial_dims}D", f"{len(self.nodes)} nodes", f"{len(self.edges)} edges"]
        parts += [f"{name}={value!r}" for name in ("shape", "spacing", "unit") if (value := getattr(self, name))]
        if names := [*self.node_values, *self.edge_values]:
            parts.append(f"with {', '.join(names)}")
        return f"<Graph: {', '.join(parts)}>"

    def _repr_svg_(self) -> str:
        from graphdet.graph.preview import render_preview_svg

        return render_preview_svg(self)

    @classmethod
    def empty(cls, spatial_dims: int) -> Graph:
        """Return a graph without nodes, for an image of 2 or 3 axes."""
        return cls(np.zeros((0, spatial_dims)), np.zeros((0, 2), int))

    @classmethod
    def concatenate(cls, graphs: Sequence[Graph]) -> Graph:
        """Return the disjoint union of `graphs`, with the grid and provenance of the first that has nodes.

        A radius or score is kept if all graphs have it. An attribute is always kept, and is NaN, "" or 0 in the
        graphs that lack it.
        """
        graphs = [graph for graph in graphs if len(graph.nodes)] or graphs  # empty graphs do not constrain the fields
        node_counts = [len(graph.nodes) for graph in graphs]
        edge_counts = [len(graph.edges) for graph in graphs]
        offsets = np.cumsum([0, *node_counts])
        joined: dict[str, Any] = {}
        for name in ("nodes", *NODE_FIELDS, *EDGE_FIELDS):
            parts = [getattr(graph, name) for graph in graphs]
            joined[name] = None if any(part is None for part in parts) else np.concatenate(parts)
        return graphs[0].replace(
            edges=np.concatenate([graph.edges + offset for graph, offset in zip(graphs, offsets)]),
            node_attributes=concatenate_attributes([graph.node_attributes for graph in graphs], node_counts),
            edge_attributes=concatenate_attributes([graph.edge_attributes for graph in graphs], edge_counts),
            rules={name: rule for graph in graphs for name, rule in graph.rules.items()},
            **joined,
        )

    @property
    def spatial_dims(self) -> int:
        """The number of axes, 2 or 3."""
        return self.nodes.shape[1]

    @property
    def degrees(self) -> np.ndarray:
        """(N,) the number of edges at each node."""
        return np.bincount(self.edges.ravel(), minlength=len(self.nodes))

    @property
    def lengths(self) -> np.ndarray:
        """(E,) the length of each edge, in `length_unit`."""
        ends = self.nodes.T.take(self.edges.T, 1)  # (D, 2, E), because NumPy is slow along a short last axis
        return compute_norms(self.grid.to_physical((ends[:, 1] - ends[:, 0]).T))

    @property
    def length_unit(self) -> str | None:
        """The unit of lengths and radii: `unit`, "px" if there is no spacing, or None if the spacing has no unit."""
        return self.grid.length_unit

    @property
    def pixel_radius(self) -> np.ndarray | None:
        """(E,) radii in pixels; for anisotropic pixels, in units of the geometric mean of `spacing`."""
        return None if self.radius is None else self.radius / compute_pixel_size(self.spacing)

    @property
    def branches(self) -> BranchView:
        """The polylines between junctions and endpoints, as a sequence of `Branch`. It is recomputed on each access."""
        from graphdet.graph.polylines import BranchView

        return BranchView(self)

    @property
    def grid(self) -> Grid:
        """The geometry that the graph has in common with its image."""
        return Grid(self.shape, self.spacing, self.affine, self.crs, self.unit, self.space)

    @property
    def node_values(self) -> dict[str, np.ndarray]:
        """All (N,) arrays by name: `node_score`, if present, and `node_attributes`."""
        return self._get_present_fields(NODE_FIELDS) | dict(self.node_attributes)

    @property
    def edge_values(self) -> dict[str, np.ndarray]:
        """All (E,) arrays by name: `radius` and `edge_score`, if present, and `edge_attributes`."""
        return self._get_present_fields(EDGE_FIELDS) | dict(self.edge_attributes)

    def rule_of(self, name: str, values: np.ndarray) -> Rule:
        """Return the `Rule` of the item of `node_values` or `edge_values` that has this `name` and these `values`."""
        if values.dtype.kind == "U":
            return Rule.CLASS
        return Rule(BUILT_IN_RULES.get(name) or self.rules.get(name) or get_default_rule(values))

    def replace(self, **changes: Any) -> Graph:
        """Return a graph with new values for the fields in `changes`. Only those values are copied.

        Setting `spacing` to None also clears `unit`, and changing `shape` clears `field_of_view`.
        """
        if (
            self.field_of_view is not None
            and "shape" in changes
            and convert_field("shape", changes["shape"]) != self.shape
        ):
            changes.setdefault("field_of_view", None)
        if "spacing" in changes and changes["spacing"] is None:
            changes.setdefault("unit", None)
        graph = self._replace_unchecked()
        graph._assign_fields(changes)
        return graph

    def with_attributes(
        self,
        nodes: Mapping[str, ArrayLike] | None = None,
        edges: Mapping[str, ArrayLike] | None = None,
        rules: Mapping[str, Rule | str] | None = None,
    ) -> Graph:
        """Return a graph with attributes added or replaced.

        Args:
            nodes: (N,) values by attribute name.
            edges: (E,) values by attribute name.
            rules: The rules of those attributes whose rule is not the default.
        """
        return self.replace(
            node_attributes={**self.node_attributes, **(nodes or {})},
            edge_attributes={**self.edge_attributes, **(edges or {})},
            rules={**self.rules, **(rules or {})},
        )

    def without_attributes(self) -> Graph:
        """Return the graph with its radii and scores, but without attributes, whose classes prevent joining edges."""
        return self._replace_unchecked(
            **dict.fromkeys(("node_attributes", "edge_attributes", "rules"), MappingProxyType({}))
        )

    def with_values(
        self, node_values: Values | None = None, edge_values: Values | None = None, **changes: Any
    ) -> Graph:
        """Like `replace`, for code that treats radii, scores and attributes alike.

        Args:
            node_values: The complete new `node_values`, or None to keep the current ones.
            edge_values: The complete new `edge_values`, or None to keep the current ones.
            **changes: Other fields, usually `nodes` and `edges`.
        """
        for item, built_in, values in (("node", NODE_FIELDS, node_values), ("edge", EDGE_FIELDS, edge_values)):
            if values is not None:
                changes |= {name: values.get(name) for name in built_in}
                changes[f"{item}_attributes"] = {name: values[name] for name in values if name not in built_in}
        return self.replace(**changes)

    def with_lengths_scaled(self, factor: float) -> Graph:
        """Return a graph whose radii and length attributes are multiplied by `factor`. Nodes are not moved."""

        def scale_values(values: Values) -> Values:
            return {
                name: array * factor if self.rule_of(name, array).is_length else array for name, array in values.items()
            }

        return self if factor == 1 else self.with_values(scale_values(self.node_values), scale_values(self.edge_values))

    def with_spacing(self, spacing: Sequence[float] | float | None, unit: str | None = None) -> Graph:
        """Return the graph with another spacing. Radii are rescaled so that they are unchanged in pixels.

        Args:
            spacing: The new pixel size along each axis, or one size for all. None gives radii in pixels.
            unit: The unit of `spacing`. By default it is unknown, unless the spacing is unchanged.
        """
        if spacing is not None and np.size(spacing) == 1:
            spacing = np.ravel(spacing).tolist() * self.spatial_dims
        graph = self.replace(spacing=spacing, unit=None if spacing is None else unit)
        if unit is None and graph.spacing == self.spacing:
            return self
        return graph.with_lengths_scaled(compute_pixel_size(graph.spacing) / compute_pixel_size(self.spacing))

    def in_unit(self, unit: str) -> Graph:
        """Return the graph with its spacing, radii and other lengths converted to `unit`."""
        if self.unit is None:
            options = f"{format_option('spacing')} and {format_option('unit')}"
            raise InputError(f"the graph has no unit, so it cannot be converted to {unit}; give its {options}.")
        return self.with_lengths_scaled(get_unit_factor(self.unit, unit)).replace(**self.grid.in_unit(unit)._asdict())

    def on_grid(self, grid: Grid) -> Graph:
        """Return the graph with the same array indices on `grid`, and with radii in the unit of that grid."""
        if not len(self.nodes) and grid.shape is not None:
            field_of_view = self.field_of_view if grid.shape == self.shape else None
            empty = Graph.empty(len(grid.shape))
            return empty.replace(**grid._asdict(), field_of_view=field_of_view, provenance=self.provenance)
        return self.with_spacing(grid.spacing).replace(**grid._asdict())

    def select_edges(self, keep: np.ndarray) -> Graph:
        """Return the graph with all its nodes, and the edges that `keep` selects as a mask or as indices."""
        rows = _to_indices(keep, len(self.edges))
        return self._replace_unchecked(**self._take_rows(("edges", *EDGE_FIELDS), "edge_attributes", rows))

    def select_nodes(self, keep: np.ndarray) -> Graph:
        """Return the subgraph induced by the nodes that `keep` selects as a mask or as distinct indices."""
        rows = _to_indices(keep, len(self.nodes))
        new_index = np.full(len(self.nodes), -1)
        new_index[rows] = np.arange(len(rows))
        edges = new_index[self.edges]
        graph = self._replace_unchecked(
            edges=edges, **self._take_rows(("nodes", *NODE_FIELDS), "node_attributes", rows)
        )
        return graph.select_edges((edges[:, 0] >= 0) & (edges[:, 1] >= 0))

    def take_nodes(self, rows: np.ndarray, edges: np.ndarray) -> Graph:
        """Return the graph with its nodes reordered, repeated or omitted. The edges keep their values.

        Args:
            rows: The old index of each new node. A repeated index makes a copy of its node.
            edges: (E, 2) the ends of each edge, as indices into `rows`.
        """
        return self._replace_unchecked(**self._take_rows(("nodes", *NODE_FIELDS), "node_attributes", rows)).replace(
            edges=edges
        )

    def without_isolated_nodes(self) -> Graph:
        """Return the graph without the nodes that have no edge."""
        has_edge = self.degrees > 0
        return self if has_edge.all() else self.select_nodes(has_edge)

    def to_networkx(self) -> networkx.MultiGraph:
        """Convert the graph to NetworkX. The result is a multigraph, because two vessels may join the same two points.

        Nodes carry `position` (array indices), and edges `length` (in `length_unit`, which the graph holds as `unit`).
        Both also carry their radii, scores and attributes.
        """
        import networkx

        result = networkx.MultiGraph(shape=self.shape, spacing=self.spacing, unit=self.length_unit, crs=self.crs)
        result.add_nodes_from(enumerate(to_rows(self.node_values | {"position": self.nodes})))
        edge_rows = to_rows(self.edge_values | {"length": self.lengths})
        result.add_edges_from((*ends, row) for ends, row in zip(self.edges.tolist(), edge_rows))
        return result

    def _assign_fields(self, changes: dict[str, Any]) -> None:
        """Set fields from a caller's values, during construction."""
        fields = vars(self)
        fields.update({name: convert_field(name, value) for name, value in changes.items()})
        if fields["nodes"].shape == (0,):  # an empty list does not determine the number of axes
            fields["nodes"] = fields["nodes"].reshape(0, 3 if len(self.shape or self.spacing or ()) == 3 else 2)
        if self.unit is not None and self.spacing is None:
            fields["spacing"] = (1.0,) * self.spatial_dims
        validate_fields(fields)

    def _replace_unchecked(self, **changes: Any) -> Graph:
        """Like `replace`, for `changes` that are already converted and known to be consistent."""
        graph = object.__new__(type(self))
        vars(graph).update(vars(self), **changes)
        return graph

    def _get_present_fields(self, names: Sequence[str]) -> dict[str, np.ndarray]:
        return {name: values for name in names if (values := getattr(self, name)) is not None}

    def _take_rows(self, fields: Sequence[str], attributes: str, rows: np.ndarray) -> dict[str, Any]:
        def take_values(values: Values) -> dict[str, Any]:
            return {name: make_read_only(array.take(rows, 0)) for name, array in values.items()}

        return take_values(self._get_present_fields(fields)) | {
            attributes: MappingProxyType(take_values(getattr(self, attributes)))
        }


def compute_pixel_size(spacing: Sequence[float] | None) -> float:
    """Return the geometric mean of `spacing`, or 1 for None: the factor from radii in pixels to radii in its unit."""
    return 1.0 if spacing is None else float(math.prod(spacing) ** (1 / len(spacing)))


def to_rows(columns: Values) -> list[dict[str, Any]]:
    """Convert `columns` of equal length to one dictionary of Python scalars per row."""
    return [dict(zip(columns, row)) for row in zip(*(values.tolist() for values in columns.values()))]


def _to_indices(keep: np.ndarray, count: int) -> np.ndarray:
    if isinstance(keep, slice):
        return np.arange(count)[keep]
    keep = np.asarray(keep)
    if keep.dtype != bool:
        return keep.reshape(-1) if keep.size else np.zeros(0, int)
    if keep.shape != (count,):
        raise IndexError(f"The mask `keep` must have {count} values; got shape {keep.shape}.")
    return keep.nonzero()[0]
