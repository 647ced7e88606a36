"""SWC trees, with the columns `id type x y z radius parent`. A row's radius is that of the edge to its parent.

Types become the node attribute `type`. A root has no such edge, so its radius becomes the node attribute
`root_radius`, which is NaN elsewhere. A soma becomes one node, whose edges have the attribute `soma_link`.
"""

import re
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from graphdet.errors import InputError, format_option, is_command_line
from graphdet.graph import Graph, Rule
from graphdet.graph.topology import compute_betti_numbers, label_components
from graphdet.graph.units import find_unit
from graphdet.io.graphs.columns import FILE_RADIUS
from graphdet.io.graphs.metadata import METADATA_KEY, GraphFileMetadata
from graphdet.io.graphs.options import GraphReadOptions
from graphdet.io.graphs.world import from_world, is_pixel_unit, reinterpret_as_voxels, resolve_node_ids, to_world_points
from graphdet.utils.atomic import atomic_path

_COLUMNS = "id type x y z radius parent"
_METADATA_PREFIX = f"# {METADATA_KEY} "
_NO_RADII_COMMENT = "# the radii are placeholders"
# As in "# unit: um", navis's '"units": "1 micrometer"' and SNT's "# All positions and radii in µm".
_UNIT_COMMENT = re.compile(
    r"""(?:\bunits?["']?\s*[:=\s]|\b(?:positions|coordinates)(?: and radii)?(?: are)? in )"""
    r"""\s*["']?(?P<scale>\d+(?:\.\d*)?)?\s*(?P<unit>[^\s"',;.()]+)""",
    re.IGNORECASE,
)
_OFFSET_COMMENT = re.compile(r"#\s*OFFSET((?:\s+[-+\d.eE]+){3})\s*")  # Janelia's Horta
_TYPE, _ROOT_RADIUS, _SOMA_LINK = "type", "root_radius", "soma_link"
_SOMA_TYPE = 1


def read_file(path: Path, options: GraphReadOptions) -> Graph:
    """Read an SWC file, in the unit that its header declares. A radius of 0 means unknown."""
    # SWC prescribes no encoding for comments, and the data rows are ASCII.
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    table = _parse_rows(lines)
    comments = [" ".join(line.strip("\0").split()) for line in lines if line.lstrip().startswith("#")]
    encoded = next((line.removeprefix(_METADATA_PREFIX) for line in lines if line.startswith(_METADATA_PREFIX)), None)
    metadata = GraphFileMetadata.from_json(encoded)
    unit, scale = (None, 1.0) if metadata else _parse_unit_comment(comments)
    offset = next((match[1].split() for match in map(_OFFSET_COMMENT.fullmatch, comments) if match), [0, 0, 0])

    ids, types, parent_ids = table[:, 0], table[:, 1].astype(int), table[:, 6]
    points = (table[:, 2:5] + np.array(offset, float)) * scale
    radius = np.where(table[:, 5] > 0, table[:, 5] * scale, np.nan)
    # Some tools number nodes from 1, and give a root the parent 0 and not -1.
    has_parent = (parent_ids > 0) | ((parent_ids == 0) & (ids == 0).any())
    parents = resolve_node_ids(ids.tolist(), parent_ids[has_parent].tolist(), "a parent")
    graph = from_world(points, np.stack([parents, np.flatnonzero(has_parent)], 1), metadata, find_unit(unit))

    attributes = {_TYPE: types, _ROOT_RADIUS: np.where(has_parent, np.nan, np.nan_to_num(radius))}
    if metadata is not None:
        stored = {*metadata.node_columns, *([_TYPE] if types.any() else [])}  # another tool may have set the types
        attributes = {name: values for name, values in attributes.items() if name in stored}
    graph = graph.with_attributes(attributes, rules={_ROOT_RADIUS: Rule.LENGTH} if _ROOT_RADIUS in attributes else {})
    if metadata is None:
        graph = _collapse_somata(graph, radius)
    elif _NO_RADII_COMMENT not in comments:
        is_complete = FILE_RADIUS not in metadata.edge_columns
        graph = _with_radius(graph, table[has_parent, 5] if is_complete else radius[has_parent])
    if metadata is not None and _SOMA_LINK in metadata.edge_columns:
        graph = graph.with_attributes(edges={_SOMA_LINK: (types[graph.edges] == _SOMA_TYPE).any(1)})
    return reinterpret_as_voxels(graph, options.grid) if is_pixel_unit(unit) else graph


def _parse_rows(lines: list[str]) -> np.ndarray:
    """Return the (N, 7) numbers of the lines that are not comments."""
    if not any(map(str.strip, lines)):
        raise InputError("the file is empty; export it again.")
    rows = []
    for line_number, line in enumerate(lines, 1):
        if cells := line.split("#")[0].split():
            try:
                rows.append(np.array(cells[:7], float).reshape(7))
            except ValueError:
                raise InputError(
                    f"line {line_number} must be 7 numbers separated by spaces ({_COLUMNS}), got {line[:60]!r}."
                ) from None
    return np.reshape(rows, (-1, 7))


def _parse_unit_comment(comments: list[str]) -> tuple[str | None, float]:
    """Return the unit that the header declares, or None, and the size of one coordinate step in that unit."""
    for match in filter(None, map(_UNIT_COMMENT.search, comments)):
        unit = match["unit"].replace("\ufffdm", "um")  # the micro sign in Latin-1
        if unit.lower() != "in" and (find_unit(unit) or is_pixel_unit(unit)):
            return unit, float(match["scale"] or 1)
    return None, 1.0


def _with_radius(graph: Graph, radius: np.ndarray) -> Graph:
    """Set the (E,) `radius`, or store it as an attribute if only some values are known."""
    is_known = np.isfinite(radius)
    if is_known.all():
        return graph.replace(radius=radius)
    return (
        graph.with_attributes(edges={FILE_RADIUS: radius}, rules={FILE_RADIUS: Rule.RADIUS})
        if is_known.any()
        else graph
    )


def _collapse_somata(graph: Graph, node_radius: np.ndarray) -> Graph:
    """Replace each connected set of soma points by one node, mark its links, and set the edges' radii.

    Args:
        graph: A file's tree, whose edges point from parent to child.
        node_radius: (N,) the file's radii, with NaN for unknown values.
    """
    parents, children = graph.edges.T
    is_soma = graph.node_attributes[_TYPE] == _SOMA_TYPE
    is_inner = is_soma[parents] & is_soma[children]
    is_link = is_soma[parents] != is_soma[children]
    groups = label_components(len(graph.nodes), graph.edges[is_inner])
    sizes = np.bincount(groups)

    # Tracers also give this type to a plain root, which is no thicker than its children, or to a whole tree.
    soma_ends = np.where(is_soma[parents], parents, children)[is_link]
    neurite_ends = np.where(is_soma[parents], children, parents)[is_link]
    is_cell_body = (sizes[groups[soma_ends]] > 1) | (node_radius[soma_ends] > node_radius[neurite_ends])
    is_soma &= np.isin(groups, groups[soma_ends[is_cell_body]])
    if not is_soma.any():
        return _with_radius(graph, node_radius[children])

    is_inner &= is_soma[parents]
    groups = label_components(len(graph.nodes), graph.edges[is_inner])
    sizes = np.bincount(groups)
    centres = np.stack([np.bincount(groups, axis) / sizes for axis in graph.nodes.T], 1)
    # The points of a contour lie on the soma's surface, and those of the other conventions carry its radius.
    group_radius = np.bincount(groups, np.linalg.norm(graph.nodes - centres[groups], axis=1)) / sizes
    np.fmax.at(group_radius, groups, node_radius)
    is_root = np.bincount(groups, np.isfinite(graph.node_attributes[_ROOT_RADIUS])) > 0

    edge_radius = node_radius[np.where(is_soma[children], parents, children)]
    collapsed = graph.take_nodes(np.unique(groups, return_index=True)[1], groups[graph.edges]).replace(nodes=centres)
    collapsed = collapsed.with_attributes(
        {_ROOT_RADIUS: np.where(is_root, group_radius, np.nan)}, {_SOMA_LINK: is_soma[parents] | is_soma[children]}
    )
    return _with_radius(collapsed.select_edges(~is_inner), edge_radius[~is_inner])


def write_file(graph: Graph, path: Path) -> None:
    """Write a graph that has no cycles, with parents before their children."""
    if cycle_count := compute_betti_numbers(graph)[1]:
        fix = f"add {format_option('forest')}" if is_command_line() else "call `compute_spanning_forest`"
        raise InputError(
            f"SWC holds only trees, but this graph has {cycle_count} cycle{'s' * (cycle_count > 1)}; "
            f"use another format, or {fix} to drop the weakest edge of each."
        )
    node_attributes, edge_attributes = _select_stored_attributes(graph)
    node_count = len(graph.nodes)
    types = node_attributes.get(_TYPE, np.zeros(node_count))
    root_radius = node_attributes.get(_ROOT_RADIUS, np.full(node_count, np.nan))
    known_radius = edge_attributes.get(FILE_RADIUS, graph.radius)
    edge_radius = np.ones(len(graph.edges)) if known_radius is None else np.nan_to_num(known_radius)
    max_radius = np.zeros(node_count)
    np.maximum.at(max_radius, graph.edges, edge_radius[:, None])

    # A tree keeps its original root. Otherwise it is rooted at a soma, or else at its thickest endpoint.
    root_candidates = np.lexsort([-max_radius, graph.degrees != 1, types != _SOMA_TYPE, np.isnan(root_radius)])
    order, parents = _traverse_forest(graph, root_candidates)
    radius = np.where(np.isnan(root_radius), max_radius, root_radius)
    first, second = graph.edges.T
    radius[np.where(parents[first] == second, first, second)] = edge_radius
    ids = np.full(node_count + 1, -1)  # the last entry is the parent id of roots
    ids[order] = np.arange(1, node_count + 1)
    table = np.column_stack([ids[:node_count], types, to_world_points(graph), radius, ids[parents]])[order]

    metadata = GraphFileMetadata.from_graph(
        graph.without_attributes().with_attributes(node_attributes, edge_attributes)
    )
    header = [_METADATA_PREFIX + metadata.to_json(), f"# unit: {graph.length_unit or 'unknown'}"]
    if known_radius is None:
        header.append(_NO_RADII_COMMENT)
    header.append(f"# {_COLUMNS}")
    with atomic_path(path) as temporary_path:
        np.savetxt(temporary_path, table, "%d %d %.15g %.15g %.15g %.15g %d", header="\n".join(header), comments="")


def list_omitted_values(graph: Graph) -> list[str]:
    """Return the names of the scores and attributes for which SWC has no column."""
    node_attributes, edge_attributes = _select_stored_attributes(graph)
    node_names = [name for name in graph.node_values if name not in node_attributes]
    return node_names + [name for name in graph.edge_values if name not in ("radius", *edge_attributes)]


def _select_stored_attributes(graph: Graph) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Return the node and edge attributes that SWC's columns can represent."""
    node_kinds = {_TYPE: "i", _ROOT_RADIUS: "f"}
    edge_kinds = {_SOMA_LINK: "b", FILE_RADIUS: "f" if graph.radius is None else None}
    return (
        {name: values for name, values in graph.node_attributes.items() if values.dtype.kind == node_kinds.get(name)},
        {name: values for name, values in graph.edge_attributes.items() if values.dtype.kind == edge_kinds.get(name)},
    )


def _traverse_forest(graph: Graph, root_candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Root each tree at its first node in `root_candidates`.

    Returns:
        The nodes in breadth-first order, and the parent of each node, which is N for a root.
    """
    node_count = len(graph.nodes)
    trees = label_components(node_count, graph.edges)
    roots = root_candidates[np.unique(trees[root_candidates], return_index=True)[1]]
    # A virtual node connects all roots, so that one search orders every tree.
    edges = np.concatenate([graph.edges, np.stack([roots, np.full(len(roots), node_count)], 1)])
    adjacency = sparse.coo_array((np.ones(len(edges)), edges.T), (node_count + 1, node_count + 1))
    order, parents = csgraph.breadth_first_order(adjacency, node_count, directed=False)
    return order[1:], parents[:node_count]
