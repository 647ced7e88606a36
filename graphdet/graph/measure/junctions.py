"""Measurements of each junction."""

import itertools
from typing import TYPE_CHECKING

import numpy as np

from graphdet.graph.graph import Graph
from graphdet.graph.measure.measured_graph import Columns, MeasuredGraph
from graphdet.graph.vectors import compute_angles

if TYPE_CHECKING:
    import pandas

_LISTED_ARM_COUNT = 4


def measure_junctions(graph: Graph | MeasuredGraph) -> pandas.DataFrame:
    """Measure each junction, which is a node where three or more branches meet.

    Args:
        graph: A graph, or a `MeasuredGraph` with regions.

    Returns:
        One row for each junction, with its four thickest branches numbered from 1. docs/measurements.md defines the
        columns.
    """
    network = MeasuredGraph.from_graph(graph)
    graph, arms = network.graph, network.arms
    degrees = graph.degrees
    nodes = np.flatnonzero(degrees > 2)
    columns = {"node": nodes, "component": network.node_component[nodes], "degree": degrees[nodes]}
    if graph.spatial_dims == 2:
        columns["crossing"] = _is_in_crossing(network, nodes)
    columns["branching_angle"] = compute_branching_angles(network, nodes)

    arm_rows = arms.get_rows(nodes, _LISTED_ARM_COUNT)
    columns |= _compute_angle_columns(np.where(arm_rows[..., None] >= 0, arms.direction[arm_rows], np.nan))
    for name, values in (("radius", arms.radius), ("branch", network.geometry.edge_branch[arms.half_edge // 2])):
        for number, rows in enumerate(arm_rows.T, 1):
            columns[f"{name}_{number}"] = np.where(rows >= 0, values[rows], np.nan)
    columns |= network.compute_position_columns(graph.nodes[nodes])
    attributes = {name: values[nodes] for name, values in graph.node_values.items()}
    dtypes = {name: "Int64" for name in columns if name.startswith("branch_")}
    return network.make_table(columns, network.node_region[nodes], attributes, dtypes)


def compute_branching_angles(network: MeasuredGraph, nodes: np.ndarray) -> np.ndarray:
    """Return the angle in degrees between the two daughters at each of `nodes`; NaN unless it is a bifurcation.

    The parent is the thickest branch. On a tie, the daughters are the two branches at the smallest angle.
    """
    arms = network.arms
    rows = arms.get_rows(nodes, 3)
    directions = arms.direction[rows]
    # Column k is the angle between the other two arms, which are the daughters if arm k is the parent.
    angles = np.degrees(compute_angles(directions[:, [1, 0, 0]], directions[:, [2, 2, 1]]))
    radii = arms.radius[rows]
    is_thickest = np.isclose(radii, radii[:, :1], rtol=1e-6, atol=0, equal_nan=True)
    is_bifurcation = (network.graph.degrees[nodes] == 3) & ~_is_in_crossing(network, nodes)
    return np.where(is_bifurcation, np.where(is_thickest, angles, np.inf).min(1), np.nan)


def _is_in_crossing(network: MeasuredGraph, nodes: np.ndarray) -> np.ndarray:
    return np.isin(nodes, network.arms.node[network.crossings.arms])


def _compute_angle_columns(directions: np.ndarray) -> Columns:
    return {
        f"angle_{first + 1}_{second + 1}": np.degrees(compute_angles(directions[:, first], directions[:, second]))
        for first, second in itertools.combinations(range(_LISTED_ARM_COUNT), 2)
    }
