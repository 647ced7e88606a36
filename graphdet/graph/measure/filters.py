"""Filters that remove parts of a graph before it is measured."""

import math

import numpy as np

from graphdet.errors import InputError, format_option
from graphdet.graph.branch_geometry import BranchGeometry
from graphdet.graph.graph import Graph
from graphdet.graph.topology import label_components

_RELATIVE_TOLERANCE = 1e-9  # keeps a value that equals a limit but for rounding


def drop_small_components(graph: Graph, min_length: float) -> Graph:
    """Remove the connected components whose total length is below `min_length`, in the unit of the graph."""
    component = label_components(len(graph.nodes), graph.edges)
    lengths = np.bincount(component[graph.edges[:, 0]], graph.lengths, minlength=len(graph.nodes))
    return graph.select_nodes(lengths[component] >= min_length * (1 - _RELATIVE_TOLERANCE))


def filter_by_radius(graph: Graph, min_radius: float = 0.0, max_radius: float = math.inf) -> Graph:
    """Keep the whole branches whose mean radius is from `min_radius` to `max_radius`, in the unit of the graph."""
    if graph.radius is None and len(graph.edges):
        options = f"{format_option('min_radius')} and {format_option('max_radius')}"
        raise InputError(f"the graph has no radii to filter by; omit {options}.")
    geometry = BranchGeometry(graph)
    radius = np.where(geometry.lengths > 0, geometry.mean_radii, geometry.step_radii[geometry.first_steps])
    is_kept = (radius >= min_radius * (1 - _RELATIVE_TOLERANCE)) & (radius <= max_radius * (1 + _RELATIVE_TOLERANCE))
    return graph.select_edges(is_kept[geometry.edge_branch]).without_isolated_nodes()
