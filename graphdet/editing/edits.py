"""Edit operations. Each returns a new graph that keeps all attributes, and counts itself in `provenance["edits"]`."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Concatenate

import numpy as np
from numpy.typing import ArrayLike

from graphdet import __version__
from graphdet.editing.paths import MIN_PATH_LENGTH, vessel_path
from graphdet.editing.spots import Spot, get_spacing
from graphdet.errors import InputError
from graphdet.graph import Graph, Rule, split_edges
from graphdet.graph.attributes import LABEL, LABEL_PROBABILITY, make_missing_values
from graphdet.graph.topology import find_branches
from graphdet.io import Image

_MANUAL_CONFIDENCE = 1.0  # the score or probability of what the user has set
_NODE_TOLERANCE = 0.25  # pixels; a spot within this distance of a node is that node
_MIN_CROSSING_DEGREE = 4

type Edit[**P] = Callable[Concatenate[Graph, P], Graph]


def _record_edit[**P](edit: Edit[P]) -> Edit[P]:
    """Count each call under the name of `edit`. Edits that it calls itself are not counted."""

    @functools.wraps(edit)
    def apply_edit(graph: Graph, *args: P.args, **kwargs: P.kwargs) -> Graph:
        counts = dict(graph.provenance.get("edits", {}))
        counts[edit.__name__] = counts.get(edit.__name__, 0) + 1
        # An existing version is kept, because it identifies the code that made the graph.
        provenance = {"version": __version__, **graph.provenance, "edits": counts}
        return edit(graph, *args, **kwargs).replace(provenance=provenance)

    return apply_edit


@_record_edit
def delete_branch(graph: Graph, edge: int) -> Graph:
    """Remove the branch that contains `edge`, and the nodes that only this branch used."""
    remainder = graph.select_edges(~_compute_branch_mask(graph, edge))
    return remainder.select_nodes((remainder.degrees > 0) | (graph.degrees == 0))


@_record_edit
def set_class(graph: Graph, edge: int, value: str | int, name: str = LABEL) -> Graph:
    """Assign a class, such as "artery", to a branch. Its `label_probability`, if the graph has one, becomes 1.

    Args:
        graph: The graph to edit.
        edge: Any edge of the branch.
        value: Text or an integer; "" or 0 removes the class. Text converts a numeric attribute to text.
        name: The edge attribute. If it is new, the other edges get "" or 0.
    """
    is_in_branch = _compute_branch_mask(graph, edge)
    values = graph.edge_values.get(name, make_missing_values(np.array(value), len(graph.edges)))
    if graph.rule_of(name, values) != Rule.CLASS:
        raise InputError(f"the edge attribute '{name}' is a measurement, not a class; choose another name.")
    if values.dtype.kind == "U":
        value = str(value or "")
    elif isinstance(value, str):
        if not value or value.removeprefix("-").isdecimal():
            value = int(value or 0)
        else:
            values = np.where(np.nan_to_num(values) == 0, "", np.array(values.tolist(), str))
    attributes = {name: np.where(is_in_branch, np.array(value), values)}  # the dtype grows to hold `value`
    if name == LABEL and LABEL_PROBABILITY in graph.edge_attributes:
        probability = _MANUAL_CONFIDENCE if value else np.nan
        attributes[LABEL_PROBABILITY] = np.where(is_in_branch, probability, graph.edge_attributes[LABEL_PROBABILITY])
    return graph.with_attributes(edges=attributes)


@_record_edit
def move_node(graph: Graph, node: int, point: ArrayLike) -> Graph:
    """Move `node` to `point`, in array indices. A point outside the graph's image is clipped to its border."""
    _check_index(node, len(graph.nodes), "node")
    nodes = graph.nodes.copy()
    nodes[node] = point if graph.shape is None else np.clip(np.asarray(point), -0.5, np.subtract(graph.shape, 0.5))
    return graph.replace(nodes=nodes)


@_record_edit
def split_junction(graph: Graph, node: int, edge: int) -> Graph:
    """Detach an edge from a node, onto a new node at the same position.

    At a node of degree 4 or more, the straightest continuation of the edge is detached with it. This separates two
    crossing vessels that were falsely joined.

    Args:
        graph: The graph to edit.
        node: A node of degree 2 or more.
        edge: An edge at that node.
    """
    _check_index(node, len(graph.nodes), "node")
    incident_edges, end_indices = np.nonzero(graph.edges == node)
    if edge not in incident_edges or len(incident_edges) < 2:
        raise InputError(f"edge {edge} meets no other edge at node {node}, so there is nothing to split.")
    detached = [int(np.argmax(incident_edges == edge))]
    if len(incident_edges) >= _MIN_CROSSING_DEGREE:
        neighbours = graph.edges[incident_edges, 1 - end_indices]
        directions = (graph.nodes[neighbours] - graph.nodes[node]) * get_spacing(graph)
        cosines = directions @ directions[detached[0]] / np.linalg.norm(directions, axis=1).clip(1e-9)
        cosines[detached] = np.inf
        detached.append(int(cosines.argmin()))

    new_node = len(graph.nodes)
    edges = graph.edges.copy()
    edges[incident_edges[detached], end_indices[detached]] = new_node
    result = graph.take_nodes(np.append(np.arange(new_node), node), edges)
    # Additive attributes stay on the original node, so that their total is unchanged.
    additive = {name for name, values in graph.node_attributes.items() if graph.rule_of(name, values) == Rule.SUM}
    return result.with_attributes(nodes={name: np.append(graph.node_attributes[name], 0) for name in additive})


@_record_edit
def cut_branch(graph: Graph, spot: Spot) -> Graph:
    """Cut a branch in two at `spot`, so that one part can be deleted. At a junction, this is `split_junction`."""
    graph, (node,) = _insert_nodes(graph, [spot])
    incident_edges = np.nonzero(graph.edges == node)[0]
    return split_junction(graph, node, spot.edge if spot.edge in incident_edges else int(incident_edges[0]))


@_record_edit
def connect(
    graph: Graph, image: Image | None, start: Spot | ArrayLike, end: Spot | ArrayLike, dark: bool | None = None
) -> Graph:
    """Add a vessel along the most vessel-like path between two positions, with radii measured in the image.

    Args:
        graph: The graph to edit.
        image: The graph's image. If None, the vessel is straight, with the radius of the edges that it joins.
        start: A `Spot` at which the vessel joins the graph, or a point in array indices for a free endpoint.
        end: The other end, in the same form.
        dark: Whether vessels are darker than their background. By default, this is estimated from the image.
    """
    spots = [position if isinstance(position, Spot) else None for position in (start, end)]
    points = [
        position.get_point(graph) if isinstance(position, Spot) else np.asarray(position, float)
        for position in (start, end)
    ]
    is_touching = None not in spots and np.linalg.norm(points[1] - points[0]) < MIN_PATH_LENGTH  # as after a cut
    if image is None or is_touching:
        return add_path(graph, points, None, *spots)
    path = vessel_path(replace(image, spacing=graph.spacing), points[0], points[1], dark, graph.nodes)
    return add_path(graph, path.nodes, path.radius, *spots)


@_record_edit
def add_path(
    graph: Graph, points: ArrayLike, radius: ArrayLike | None = None, start: Spot | None = None, end: Spot | None = None
) -> Graph:
    """Add a vessel along given points, and return the graph with the new edges last.

    The vessel has scores of 1. It inherits each class on which the edges that it joins agree, and with their `label`
    the lower of their `label_probability`. Its other attributes are unknown.

    Args:
        graph: The graph to edit.
        points: (K + 1, D) centreline points, in array indices.
        radius: (K,) edge radii in the graph's unit; by default, the median of the joined edges. Ignored if the graph's
            edges have no radii.
        start: The spot at which the vessel joins the graph. It replaces the first point.
        end: The spot that replaces the last point.
    """
    points = np.asarray(points, float)
    if points.ndim != 2 or len(points) < 2 or points.shape[1] != graph.spatial_dims:
        raise InputError(f"points must have shape (2 or more, {graph.spatial_dims}); got {points.shape}.")
    spots = {index: spot for index, spot in ((0, start), (len(points) - 1, end)) if spot is not None}
    edge_values = _make_new_edge_values(graph, [spot.edge for spot in spots.values()], len(points) - 1)
    if radius is not None and (graph.radius is not None or not len(graph.edges)):
        edge_values["radius"] = np.asarray(radius, float)
    graph, anchors = _insert_nodes(graph, list(spots.values()))

    is_new = ~np.isin(np.arange(len(points)), list(spots))
    path_nodes = len(graph.nodes) + np.cumsum(is_new) - 1
    path_nodes[list(spots)] = anchors
    if not is_new.any() and (anchors[0] == anchors[1] or np.isin(graph.edges, anchors).all(1).any()):
        raise InputError(f"the start and end (nodes {anchors[0]} and {anchors[1]}) are joined already.")
    node_values = _make_default_values(graph.node_values, int(is_new.sum()))
    return graph.with_values(
        {name: np.concatenate([graph.node_values[name], new]) for name, new in node_values.items()},
        {name: np.concatenate([graph.edge_values.get(name, new[:0]), new]) for name, new in edge_values.items()},
        nodes=np.concatenate([graph.nodes, points[is_new]]),
        edges=np.concatenate([graph.edges, np.stack([path_nodes[:-1], path_nodes[1:]], 1)]),
    )


def _compute_branch_mask(graph: Graph, edge: int) -> np.ndarray:
    """Return an (E,) mask of the branch that contains `edge`."""
    _check_index(edge, len(graph.edges), "edge")
    branch_indices = find_branches(graph).edge_branch
    return branch_indices == branch_indices[edge]


def _insert_nodes(graph: Graph, spots: Sequence[Spot]) -> tuple[Graph, list[int]]:
    """Return the graph with a node at each spot, and those nodes. A spot at the end of its edge adds no node."""
    nodes = []
    cuts: list[Spot] = []
    for spot in spots:
        _check_index(spot.edge, len(graph.edges), "edge")
        node = spot.get_nearest_node(graph)
        if np.linalg.norm(graph.nodes[node] - spot.get_point(graph)) > _NODE_TOLERANCE:
            if spot not in cuts:
                cuts.append(spot)
            node = len(graph.nodes) + cuts.index(spot)
        nodes.append(node)
    if cuts:
        graph, _ = split_edges(graph, [cut.edge for cut in cuts], [cut.fraction for cut in cuts])
    return graph, nodes


def _make_new_edge_values(graph: Graph, joined_edges: list[int], count: int) -> dict[str, np.ndarray]:
    """Return the radii, scores and attributes of `count` new edges that connect to `joined_edges`."""
    new_values = _make_default_values(graph.edge_values, count)
    for name, values in graph.edge_attributes.items():
        if graph.rule_of(name, values) == Rule.CLASS and len(set(values[joined_edges].tolist())) == 1:
            new_values[name] = values[joined_edges[:1]].repeat(count)
    if joined_edges and {LABEL, LABEL_PROBABILITY} <= new_values.keys() and new_values[LABEL][0]:
        new_values[LABEL_PROBABILITY] = np.full(count, graph.edge_attributes[LABEL_PROBABILITY][joined_edges].min())
    if graph.radius is not None:
        radii = graph.radius[joined_edges] if joined_edges else graph.radius
        new_values["radius"] = np.full(count, np.median(radii) if len(radii) else get_spacing(graph).min())
    return new_values


def _make_default_values(existing_values: dict[str, np.ndarray], count: int) -> dict[str, np.ndarray]:
    return {
        name: np.full(count, _MANUAL_CONFIDENCE)
        if name in ("node_score", "edge_score")
        else make_missing_values(values, count)
        for name, values in existing_values.items()
    }


def _check_index(index: int, count: int, item_name: str) -> None:
    if not 0 <= index < count:
        raise InputError(f"there is no {item_name} {index}; the graph has {count} {item_name}s, indexed from 0.")
