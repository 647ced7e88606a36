"""Export the branch graph, which has one edge for each branch, for flow simulation and graph learning."""

import json
from pathlib import Path

import numpy as np

from graphdet.errors import InputError, format_option
from graphdet.graph import Graph
from graphdet.graph.attributes import LABEL, LABEL_PROBABILITY
from graphdet.graph.measure import make_branch_graph
from graphdet.io.graphs.native import to_builtin
from graphdet.io.graphs.tables import NODE_ID_COLUMNS, POSITION_COLUMNS, write_table_pair
from graphdet.io.graphs.world import count_world_axes, to_world_points
from graphdet.utils.atomic import atomic_path

_SHAPE_FEATURES = ("length", "chord", "straightness")
_RADIUS_FEATURES = ("radius", "min_radius", "max_radius", "radius_sd", "volume", "resistance")
_OPTIONAL_FEATURES = ("edge_score", LABEL_PROBABILITY)


def write_file(graph: Graph, path: Path) -> None:
    """Write the branch graph as `.npz` arrays in PyTorch Geometric's layout, or as Voreen's pair of `.csv` tables."""
    if path.suffix.lower() == ".npz":
        _write_arrays(graph, path)
    elif path.suffix.lower() == ".csv":
        _write_voreen_tables(graph, path)
    else:
        raise InputError(f"{format_option('branches', True)} needs a .csv or .npz file, got '{path.suffix}'.")


def _write_arrays(graph: Graph, path: Path) -> None:
    branches = make_branch_graph(graph)
    values = branches.edge_values
    # The inverse of tortuosity, which is undefined for a ring and would put NaN into a network's input.
    values["straightness"] = values["chord"] / values["length"].clip(np.finfo(float).tiny)
    points = to_world_points(branches)
    node_features = {"degree": branches.degrees, "at_border": branches.node_attributes["at_border"]}
    names = [*_SHAPE_FEATURES, *(_RADIUS_FEATURES if graph.radius is not None else ())]
    names += [name for name in _OPTIONAL_FEATURES if name in values]
    edge_features = np.stack([values[name] for name in names], 1)
    arrays = {
        "pos": points[:, : count_world_axes(branches, points)],
        "x": np.stack(list(node_features.values()), 1).astype(np.float32),
        # PyTorch Geometric stores an undirected edge once in each direction.
        "edge_index": np.concatenate([branches.edges, branches.edges[:, ::-1]]).T.astype(np.int64, order="C"),
        "edge_attr": np.tile(edge_features, (2, 1)).astype(np.float32),
        "x_names": np.array(list(node_features)),
        "edge_attr_names": np.array(names),
        "metadata": np.array(json.dumps({"unit": graph.length_unit, "crs": graph.crs, "provenance": graph.provenance})),
    }
    if (labels := values.get(LABEL)) is not None:
        no_class = np.zeros(1, labels.dtype)  # "" or 0
        arrays["label_names"], label_indices = np.unique(np.concatenate([no_class, labels]), return_inverse=True)
        arrays["edge_label"] = np.tile(label_indices[1:], 2).astype(np.int64)
    with atomic_path(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


def _write_voreen_tables(graph: Graph, path: Path) -> None:
    branches = make_branch_graph(graph)
    values = branches.edge_values
    at_border = branches.node_attributes["at_border"].astype(int)
    nodes = dict(zip(POSITION_COLUMNS, to_world_points(branches).T))
    nodes |= {"degree": branches.degrees, "isAtSampleBorder": at_border}

    lengths = values["length"]
    radius = values.get("radius", np.full(len(lengths), np.nan))
    edges = dict(zip(NODE_ID_COLUMNS, branches.edges.T))
    edges |= {"length": lengths, "distance": values["chord"], "curveness": values["tortuosity"]}
    edges |= {"volume": values["volume"], "avgCrossSection": values["volume"] / lengths.clip(np.finfo(float).tiny)}
    # Voreen measures the smallest, mean and largest radius within each cross-section. graphdet's are circular.
    for statistic in ("min", "avg", "max"):
        edges |= {f"{statistic}RadiusAvg": radius, f"{statistic}RadiusStd": values["radius_sd"]}
    edges |= {"roundnessAvg": np.where(np.isnan(radius), np.nan, 1), "roundnessStd": 0 * radius}
    edges |= dict(zip(("node1_degree", "node2_degree"), branches.degrees[branches.edges].T))
    edges |= {"num_voxels": _count_centreline_voxels(graph), "hasNodeAtSampleBorder": at_border[branches.edges].max(1)}
    edges |= {name: values[name] for name in ("resistance", LABEL, *_OPTIONAL_FEATURES) if name in values}
    write_table_pair(to_builtin(nodes), to_builtin(edges), path)


def _count_centreline_voxels(graph: Graph) -> np.ndarray:
    """Return for each branch the number of steps in its 26-connected digital centreline."""
    step_counts = abs(graph.nodes[graph.edges[:, 1]] - graph.nodes[graph.edges[:, 0]]).max(1)
    return graph.branches.order.sum_edge_values(step_counts).round().astype(int)
