"""Measurements of each branch, of each whole vessel, and of each edge along a branch."""

from typing import TYPE_CHECKING

import numpy as np

from graphdet.graph.arms import encode_classes, find_branch_classes
from graphdet.graph.attributes import LABEL, Rule
from graphdet.graph.branch_geometry import BranchGeometry
from graphdet.graph.combining import join_edge_values
from graphdet.graph.graph import Graph
from graphdet.graph.measure.measured_graph import Columns, MeasuredGraph
from graphdet.graph.measure.strahler import compute_strahler_orders
from graphdet.graph.vectors import compute_angles, compute_norms, divide_or_default

if TYPE_CHECKING:
    import pandas

_END_PREFIXES = ("start_", "end_")
_BORDER_DTYPES = {f"{prefix}at_border": "boolean" for prefix in _END_PREFIXES}
_LENGTH_COLUMNS = ("length", "chord", "min_radius", "max_radius", "radius_sd")


def measure_branches(graph: Graph | MeasuredGraph) -> pandas.DataFrame:
    """Measure each branch, which is a chain of edges between two nodes whose degree is not 2.

    Args:
        graph: A graph, or a `MeasuredGraph` with regions.

    Returns:
        One row for each branch, with NaN for unknown values. docs/measurements.md defines the columns.
    """
    network = MeasuredGraph.from_graph(graph)
    graph, geometry = network.graph, network.geometry
    ends = geometry.branches.ends
    columns = {"branch": np.arange(len(ends)), "component": network.node_component[ends[:, 0]]}
    columns |= compute_size_columns(geometry) | compute_shape_columns(geometry) | _compute_direction_columns(geometry)
    columns |= _compute_hierarchy_columns(network)
    attributes = _merge_edge_attributes(geometry)
    for prefix, nodes in zip(_END_PREFIXES, ends.T):
        columns |= {f"{prefix}degree": graph.degrees[nodes], f"{prefix}node": nodes}
        columns |= _compute_end_columns(network, graph, network.is_border_endpoint, nodes, prefix)
        attributes |= {prefix + name: values[nodes] for name, values in graph.node_attributes.items()}
    return network.make_table(columns, network.branch_region, attributes, {"strahler": "Int64"} | _BORDER_DTYPES)


def measure_vessels(graph: Graph | MeasuredGraph) -> pandas.DataFrame:
    """Measure each whole vessel, as `graphdet.graph.vessels.trace_vessels` follows it through its junctions.

    Args:
        graph: A graph, or a `MeasuredGraph` with regions.

    Returns:
        One row for each vessel, or for each of its segments within a region. docs/measurements.md defines the columns.
    """
    network = MeasuredGraph.from_graph(graph)
    geometry = network.vessel_geometry
    source_edges = network.vessels.source_edges
    first_edges = source_edges[geometry.first_edges]
    # Each pair of a row and a branch is counted once.
    branch_count = max(len(network.geometry.lengths), 1)
    row_branch_keys = np.unique(geometry.edge_branch * branch_count + network.geometry.edge_branch[source_edges])
    columns = {
        "vessel": network.vessels.edge_vessel[first_edges],
        "component": network.node_component[network.graph.edges[first_edges, 0]],
        "branches": np.bincount(row_branch_keys // branch_count, minlength=len(first_edges)),
    }
    columns |= compute_size_columns(geometry) | compute_shape_columns(geometry) | _compute_direction_columns(geometry)

    # A vessel that ends at a junction near the border does not leave the image there.
    is_true_endpoint = np.zeros(len(geometry.graph.nodes), bool)
    is_true_endpoint[geometry.graph.edges] = network.is_border_endpoint[network.graph.edges[source_edges]]
    for prefix, nodes in zip(_END_PREFIXES, geometry.branches.ends.T):
        columns |= _compute_end_columns(network, geometry.graph, is_true_endpoint, nodes, prefix)

    attributes = _merge_edge_attributes(geometry)
    if LABEL in attributes:  # unlabelled edges do not outvote labelled ones
        labels = np.array([attributes[LABEL].dtype.type(), *encode_classes(geometry.graph)[0]])
        attributes[LABEL] = labels[find_branch_classes(geometry)]
    table = network.make_table(columns, network.vessel_region, attributes, _BORDER_DTYPES)
    return table.sort_values("vessel", kind="stable", ignore_index=True)


def measure_profiles(graph: Graph | MeasuredGraph) -> pandas.DataFrame:
    """List the radius along each branch.

    Args:
        graph: A graph, or a `MeasuredGraph` with regions.

    Returns:
        One row for each edge, in order along its `branch`: the `distance` of its midpoint from the start of the
        branch, its `length` and `radius`, the position of its midpoint, and its attributes.
    """
    network = MeasuredGraph.from_graph(graph)
    graph, geometry = network.graph, network.geometry
    columns = {
        "branch": geometry.step_branch,
        "distance": geometry.step_offsets + geometry.step_lengths / 2,
        "length": geometry.step_lengths,
        "radius": geometry.step_radii,
    }
    columns |= network.compute_position_columns(graph.nodes[geometry.branches.steps].mean(1))
    edges = geometry.branches.edges
    attributes = {name: values[edges] for name, values in graph.edge_values.items() if name != "radius"}
    return network.make_table(columns, network.edge_region[edges], attributes)


def make_branch_graph(graph: Graph) -> Graph:
    """Contract each branch to one edge that carries its measurements, for flow simulation and graph learning.

    Returns:
        A graph of the junctions and endpoints, with one edge for each row of the branch table. Nodes gain the
        attributes `degree` and `at_border`. Edges have the mean radius, and gain `edge_count` and the table's columns
        from `length` to `curvature`, `strahler` and `vessel`. `Graph.lengths` of the result are the chords.
    """
    network = MeasuredGraph(graph)
    geometry = network.geometry
    columns = compute_size_columns(geometry) | compute_shape_columns(geometry) | _compute_hierarchy_columns(network)
    columns["edge_count"] = np.diff(geometry.branches.bounds)
    del columns["radius"]
    edge_values = _merge_edge_attributes(geometry) | columns
    if graph.radius is not None:
        first_radii = geometry.step_radii[geometry.first_steps]
        edge_values["radius"] = np.where(geometry.lengths > 0, geometry.mean_radii, first_radii)
    node_values = graph.node_values | {"degree": graph.degrees, "at_border": network.is_border_endpoint}
    rules = {**graph.rules, **dict.fromkeys(_LENGTH_COLUMNS, Rule.LENGTH)}
    contracted = graph.with_values(node_values, edge_values, edges=geometry.branches.ends, rules=rules)
    return contracted.select_nodes((contracted.degrees > 0) | (graph.degrees == 0))


def compute_size_columns(geometry: BranchGeometry) -> Columns:
    """Return the length, radii, surface, volume and resistance of each branch, treating each edge as a cylinder."""
    radii, lengths = geometry.step_radii, geometry.step_lengths
    area = geometry.sum_by_branch(2 * radii * lengths)
    with np.errstate(divide="ignore", invalid="ignore"):  # a radius of 0 has an infinite resistance
        step_resistances = np.where(lengths > 0, 8 * lengths / (np.pi * radii**4), 0 * radii)
    columns = {
        "length": geometry.lengths,
        "radius": geometry.mean_radii,
        "min_radius": np.minimum.reduceat(radii, geometry.first_steps),
        "max_radius": np.maximum.reduceat(radii, geometry.first_steps),
        "radius_sd": np.sqrt(geometry.average_by_branch((radii - geometry.mean_radii[geometry.step_branch]) ** 2)),
        "surface": np.pi * area,
        "volume": geometry.sum_by_branch(np.pi * radii**2 * lengths),
    }
    if geometry.graph.spatial_dims == 2:
        columns["area"] = area
    return columns | {"resistance": geometry.sum_by_branch(step_resistances)}


def compute_shape_columns(geometry: BranchGeometry) -> Columns:
    """Return the chord length, arc-to-chord ratio and mean curvature of each branch."""
    chord = compute_norms(_compute_chords(geometry))
    tortuosity = divide_or_default(geometry.lengths, chord)
    return {"chord": chord, "tortuosity": tortuosity, "curvature": _compute_mean_curvatures(geometry)}


def _compute_chords(geometry: BranchGeometry) -> np.ndarray:
    start, end = geometry.points[geometry.branches.ends.T]
    return end - start


def _compute_mean_curvatures(geometry: BranchGeometry) -> np.ndarray:
    """Divide the total turning angle of each branch by the length between the midpoints of its first and last edge."""
    steps = np.flatnonzero(geometry.step_lengths > 0)
    branch = geometry.step_branch[steps]
    lengths = geometry.step_lengths[steps]
    tails, heads = geometry.branches.steps[steps].T
    directions = (geometry.points.take(heads, 0) - geometry.points.take(tails, 0)) / lengths[:, None]
    is_same_branch = branch[1:] == branch[:-1]
    angles = compute_angles(directions[:-1], directions[1:])
    spans = (lengths[:-1] + lengths[1:]) / 2
    total_angle = np.bincount(branch[1:], angles * is_same_branch, len(geometry.lengths))
    total_span = np.bincount(branch[1:], spans * is_same_branch, len(geometry.lengths))
    return divide_or_default(total_angle, total_span, default=0)


def _compute_direction_columns(geometry: BranchGeometry) -> Columns:
    """Return the angle of each chord in the plane of the last two axes (anticlockwise on screen), and out of it."""
    chords = _compute_chords(geometry)
    in_plane_length = compute_norms(chords[:, -2:])
    orientation = np.degrees(np.arctan2(-chords[:, -2], chords[:, -1])).round(9) % 180
    columns = {"orientation": np.where(in_plane_length > 0, orientation, np.nan)}
    if geometry.graph.spatial_dims == 3:
        elevation = np.degrees(np.arctan2(abs(chords[:, 0]), in_plane_length))
        columns["elevation"] = np.where(chords.any(1), elevation, np.nan)
    return columns


def _compute_hierarchy_columns(network: MeasuredGraph) -> Columns:
    """Return the Strahler order of each branch, and the index of the vessel at its middle."""
    geometry = network.geometry
    orders = compute_strahler_orders(network)
    middle_edges = geometry.branches.edges[(geometry.first_steps + geometry.last_steps) // 2]
    return {
        "strahler": orders[network.unsplit_geometry.edge_branch[middle_edges]],
        "vessel": network.vessels.edge_vessel[middle_edges],
    }


def _compute_end_columns(
    network: MeasuredGraph, graph: Graph, is_border_endpoint: np.ndarray, nodes: np.ndarray, prefix: str
) -> Columns:
    at_border = np.full(len(nodes), np.nan) if graph.shape is None else is_border_endpoint[nodes]
    return {f"{prefix}at_border": at_border} | network.compute_position_columns(graph.nodes[nodes], prefix)


def _merge_edge_attributes(geometry: BranchGeometry) -> Columns:
    """Merge the score and attributes of the edges of each branch by their rules."""
    graph = geometry.graph.replace(radius=None)
    return join_edge_values(graph, geometry.edge_branch) if graph.edge_values else {}
