"""A graph with the intermediate results that its measurement tables share."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from graphdet.graph.arms import Arms, find_arms
from graphdet.graph.branch_geometry import BranchGeometry
from graphdet.graph.crop import split_edges
from graphdet.graph.crossings import Crossings, find_crossings
from graphdet.graph.graph import Graph
from graphdet.graph.measure.coverage import find_border_endpoints
from graphdet.graph.measure.regions import OUTSIDE, Regions
from graphdet.graph.topology import label_components
from graphdet.graph.vessels import Vessels, extract_vessels

if TYPE_CHECKING:
    import pandas

Columns = dict[str, np.ndarray]

_RESERVED_COLUMNS = ("image", "group", "region", "unit")  # a study adds these to every table


class MeasuredGraph:
    """A graph, split at the boundaries of regions if there are any, with cached intermediate results.

    Args:
        graph: The graph to measure.
        regions: The regions of interest. By default, the whole graph is one region.
        drop_soma_links: Whether to remove the edges marked `soma_link`, which join a neuron's soma to its neurites.
            They then have no length, but still connect components.

    Attributes:
        graph: The input graph, with a new node wherever an edge crosses the boundary of a region.
        node_region: (N,) region index of each node: from 1, or `OUTSIDE`.
        edge_region: (E,) region index of each edge.
        soma_links: (K, 2) nodes of the removed edges.
        geometry: The branches, which also end at the boundaries of regions.
    """

    def __init__(self, graph: Graph, regions: Regions | None = None, drop_soma_links: bool = False) -> None:
        self.regions = regions
        self.soma_links = graph.edges[:0]
        if drop_soma_links and "soma_link" in graph.edge_attributes:
            is_soma_link = graph.edge_attributes["soma_link"].astype(bool)
            self.soma_links = graph.edges[is_soma_link]
            graph = graph.select_edges(~is_soma_link)
        if regions is None:
            self.graph = graph
            self.node_region = np.ones(len(graph.nodes), int)
            self.edge_region = np.ones(len(graph.edges), int)
        else:
            self.graph, _ = split_edges(graph, *regions.intersect_boundaries(graph))
            self.node_region = regions.locate_points(self.graph.nodes)
            self.edge_region = regions.locate_points(self.graph.nodes[self.graph.edges].mean(1))
        self.geometry = self._split_branches(self.graph, self.edge_region)

    @classmethod
    def from_graph(cls, graph: Graph | MeasuredGraph) -> MeasuredGraph:
        """Wrap a graph. A `MeasuredGraph` is returned unchanged."""
        return graph if isinstance(graph, MeasuredGraph) else cls(graph)

    @property
    def region_count(self) -> int:
        """The number of regions, R."""
        return 1 if self.regions is None else len(self.regions.names)

    @cached_property
    def unsplit_geometry(self) -> BranchGeometry:
        """The branches from junction to junction, regardless of regions."""
        return self.geometry if self.regions is None else BranchGeometry(self.graph)

    @cached_property
    def arms(self) -> Arms:
        """The arms of `unsplit_geometry`."""
        return find_arms(self.unsplit_geometry)

    @cached_property
    def crossings(self) -> Crossings:
        """The crossings among `arms`."""
        return find_crossings(self.unsplit_geometry, self.arms)

    @cached_property
    def vessels(self) -> Vessels:
        """The whole vessels, regardless of regions."""
        return extract_vessels(self.graph)

    @cached_property
    def vessel_geometry(self) -> BranchGeometry:
        """The vessels as the branches of `vessels.graph`, split at the boundaries of regions."""
        return self._split_branches(self.vessels.graph, self.edge_region[self.vessels.source_edges])

    @cached_property
    def vessel_region(self) -> np.ndarray:
        """The region index of each branch of `vessel_geometry`."""
        return self.edge_region[self.vessels.source_edges[self.vessel_geometry.first_edges]]

    @cached_property
    def branch_region(self) -> np.ndarray:
        """(B,) region index of each branch of `geometry`."""
        return self.edge_region[self.geometry.first_edges]

    @cached_property
    def node_component(self) -> np.ndarray:
        """(N,) index of the connected component of each node, regardless of regions."""
        return label_components(len(self.graph.nodes), np.concatenate([self.graph.edges, self.soma_links]))

    @cached_property
    def is_on_soma(self) -> np.ndarray:
        """(N,) mask of the nodes of `soma_links`."""
        return np.isin(np.arange(len(self.graph.nodes)), self.soma_links)

    @cached_property
    def is_border_endpoint(self) -> np.ndarray:
        """(N,) mask of the endpoints at which a vessel leaves the image."""
        return find_border_endpoints(self.graph) & ~self.is_on_soma

    def compute_position_columns(self, indices: np.ndarray, prefix: str = "") -> Columns:
        """Return (K, D) array `indices` as the world coordinates `x`, `y`, `z` and as `axis0`, ..., after `prefix`."""
        world = self.graph.grid.to_world(indices)
        columns = {f"{prefix}{name}": values for name, values in zip("xyz", world.T)}
        return columns | {f"{prefix}axis{axis}": values for axis, values in enumerate(indices.T)}

    def make_table(
        self,
        columns: Columns,
        region: np.ndarray,
        attributes: Columns | None = None,
        dtypes: Mapping[str, str] | None = None,
    ) -> pandas.DataFrame:
        """Make a table of the rows that lie inside a region, and add the columns `region` and `unit`.

        Args:
            columns: The measurements by name.
            region: The region index of each row.
            attributes: Further columns. A name that is already in use gets the prefix `attribute_`.
            dtypes: Nullable pandas dtypes for float columns that hold integers or booleans, with NaN for unknown.
        """
        import pandas

        for name, values in (attributes or {}).items():
            is_in_use = name in columns or name in _RESERVED_COLUMNS
            columns = columns | {f"attribute_{name}" if is_in_use else name: values}
        table = pandas.DataFrame(columns)
        for name, dtype in (dtypes or {}).items():
            table[name] = table[name].astype(dtype)
        if self.regions is not None:
            table.insert(0, "region", self.regions.names[region - 1])
            table = table[region != OUTSIDE].reset_index(drop=True)
        return table.assign(unit=self.graph.length_unit)

    def _split_branches(self, graph: Graph, edge_region: np.ndarray) -> BranchGeometry:
        """Return the branches of `graph`, ending also at the nodes whose edges lie in different regions."""
        if self.regions is None:
            return BranchGeometry(graph)
        half_edge_nodes = graph.edges.ravel()
        half_edge_region = edge_region.repeat(2)
        node_region = np.zeros(len(graph.nodes), int)
        node_region[half_edge_nodes] = half_edge_region  # of any one of its edges
        is_boundary = np.zeros(len(graph.nodes), bool)
        is_boundary[half_edge_nodes[half_edge_region != node_region[half_edge_nodes]]] = True
        return BranchGeometry(graph, pinned=is_boundary)
