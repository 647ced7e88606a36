"""Splitting of edges, and cropping of graphs and arrays to boxes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from graphdet.graph.combining import interpolate_node_values, split_edge_values
from graphdet.graph.graph import Graph
from graphdet.graph.ragged import expand_counts

_MIN_SEGMENT_LENGTH = 1e-3  # pixels: an edge that only touches the box is dropped
_POSITION_DECIMALS = 6  # cut points that are equal at this precision become one node


def split_edges(graph: Graph, edge: ArrayLike, fraction: ArrayLike) -> tuple[Graph, np.ndarray]:
    """Insert new nodes on edges.

    Args:
        graph: The graph whose edges are split.
        edge: (K,) the edge of each new node, in any order. An edge may occur several times.
        fraction: (K,) the position of each new node, from 0 at its edge's first node to 1 at the second.

    Returns:
        The graph with the new nodes appended and each edge replaced by its segments, and the index of the original
        edge of each segment.
    """
    edge = np.asarray(edge, int)
    fraction = np.asarray(fraction, float)
    source = np.repeat(np.arange(len(graph.edges)), np.bincount(edge, minlength=len(graph.edges)) + 1)
    segments = graph.edges[source]
    intervals = np.tile([0.0, 1.0], (len(source), 1))

    order = np.lexsort([fraction, edge])
    preceding = edge[order] + np.arange(len(edge))  # the segment before each cut; each earlier cut has added one
    segments[preceding, 1] = segments[preceding + 1, 0] = len(graph.nodes) + order
    intervals[preceding, 1] = intervals[preceding + 1, 0] = fraction[order]
    return _apply_cuts(graph, edge, fraction, segments, source, intervals), source


def subdivide_edges(graph: Graph, max_length: float) -> tuple[Graph, np.ndarray]:
    """Divide each edge evenly into edges of at most `max_length`, and return the result of `split_edges`."""
    cut_counts = (graph.lengths / max_length).astype(int)
    edges, cut_indices = expand_counts(cut_counts)
    return split_edges(graph, edges, (cut_indices + 1) / (cut_counts[edges] + 1))


def trim_edges(graph: Graph, intervals: np.ndarray) -> Graph:
    """Shorten each edge to a segment of it.

    Args:
        graph: The graph whose edges are shortened.
        intervals: (E, 2) the fractions of each edge at which its segment begins and ends.

    Returns:
        The graph with all its nodes, followed by one new node for each end that has moved, in edge order.
    """
    edge, end = np.nonzero(intervals != [0, 1])
    segments = graph.edges.copy()
    segments[edge, end] = len(graph.nodes) + np.arange(len(edge))
    return _apply_cuts(graph, edge, intervals[edge, end], segments, np.arange(len(segments)), intervals)


def _apply_cuts(
    graph: Graph,
    edge: np.ndarray,
    fraction: np.ndarray,
    segments: np.ndarray,
    source: np.ndarray,
    intervals: np.ndarray,
) -> Graph:
    """Append a node at each `fraction` of an `edge`, and use `segments`, which are `intervals` of `source` edges."""
    first, second = graph.nodes[graph.edges[edge].T]
    points = first + fraction[:, None] * (second - first)
    new_values = interpolate_node_values(graph, edge, fraction)
    return graph.with_values(
        {name: np.concatenate([values, new_values[name]]) for name, values in graph.node_values.items()},
        split_edge_values(graph, source, intervals[:, 1] - intervals[:, 0]),
        nodes=np.concatenate([graph.nodes, points]),
        edges=segments,
    )


def intersect_edges_with_box(graph: Graph, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find where the edges of `graph` pass through a box.

    Args:
        graph: Any graph.
        low: The lower corner of the box, (D,), or (E, D) for one box per edge.
        high: The upper corner.

    Returns:
        An (E,) mask of the edges that intersect the box, and the (E, 2) fractions at which each enters and exits it.
    """
    first, second = graph.nodes[graph.edges.T]
    offsets = second - first
    # Along an axis on which an edge has no extent, it is either entirely inside or entirely outside.
    is_between = (first >= low) & (first <= high)
    at_low = np.divide(low - first, offsets, out=np.where(is_between, -np.inf, np.inf), where=offsets != 0)
    at_high = np.divide(high - first, offsets, out=np.full_like(offsets, np.inf), where=offsets != 0)
    entries = np.minimum(at_low, at_high).max(1).clip(0, 1)
    exits = np.maximum(at_low, at_high).min(1).clip(0, 1)
    is_inside = (exits - entries) * np.linalg.norm(offsets, axis=1) > _MIN_SEGMENT_LENGTH
    return is_inside, np.stack([entries, exits], 1)


def clip(graph: Graph, low: ArrayLike, high: ArrayLike) -> Graph:
    """Return the part of a graph inside a box, with a new node wherever an edge is cut, and without isolated nodes.

    Args:
        graph: The graph to clip.
        low: The lower corner of the box, in array indices.
        high: The upper corner.
    """
    low = np.asarray(low, float)
    high = np.asarray(high, float)
    graph = graph.select_edges(_find_candidate_edges(graph, low, high)).without_isolated_nodes()
    is_inside, intervals = intersect_edges_with_box(graph, low, high)
    trimmed = trim_edges(graph.select_edges(is_inside), intervals[is_inside])

    # Parallel edges exit the box at the same point, which becomes one node.
    old_nodes = np.arange(len(graph.nodes))
    cuts = trimmed.nodes[len(old_nodes) :].clip(low, high)
    _, distinct, inverse = np.unique(cuts.round(_POSITION_DECIMALS), axis=0, return_index=True, return_inverse=True)
    new_index = np.concatenate([old_nodes, len(old_nodes) + inverse.ravel()])
    kept = np.concatenate([old_nodes, len(old_nodes) + distinct])
    trimmed = trimmed.replace(nodes=np.concatenate([graph.nodes, cuts]))
    return trimmed.take_nodes(kept, new_index[trimmed.edges]).without_isolated_nodes()


def _find_candidate_edges(graph: Graph, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return an (E,) mask of the edges whose ends are not both beyond one face of a box (Cohen-Sutherland test)."""
    outcodes = np.zeros(len(graph.nodes), np.uint8)  # one bit per face
    for axis, coordinates in enumerate(graph.nodes.T):
        outcodes |= (coordinates < low[axis]).view(np.uint8) << 2 * axis
        outcodes |= (coordinates > high[axis]).view(np.uint8) << 2 * axis + 1
    return (outcodes[graph.edges[:, 0]] & outcodes[graph.edges[:, 1]]) == 0


def crop(graph: Graph, start: ArrayLike, size: Sequence[int]) -> Graph:
    """Return the graph of a patch, in the patch's coordinates.

    Args:
        graph: The graph of the whole image.
        start: The index of the patch's first pixel.
        size: The patch size in pixels along each axis.
    """
    low = np.asarray(start) - 0.5
    clipped = clip(graph, low, low + size)
    affine = None
    if graph.affine is not None:
        affine = np.column_stack([graph.affine[:, :-1], graph.affine @ np.append(start, 1)])
    return clipped.replace(nodes=clipped.nodes - start, shape=size, affine=affine, field_of_view=None)


def flip_graph(graph: Graph, axes: Sequence[int], shape: Sequence[int]) -> Graph:
    """Mirror `graph` along `axes`, as `numpy.flip` mirrors an image of this `shape`."""
    is_flipped = np.isin(np.arange(len(shape)), axes)
    return graph.replace(nodes=np.where(is_flipped, np.subtract(shape, 1) - graph.nodes, graph.nodes))


def crop_array(pixels: np.ndarray, start: ArrayLike, size: Sequence[int]) -> np.ndarray:
    """Return a patch of an array, padded with zeros where it extends beyond the array.

    Args:
        pixels: (*shape, channels).
        start: The index of the patch's first pixel.
        size: The patch size in pixels along each axis.
    """
    first = np.asarray(start)
    low = first.clip(0, pixels.shape[:-1])
    high = (first + size).clip(0, pixels.shape[:-1])
    patch = np.zeros((*size, pixels.shape[-1]), pixels.dtype)
    if (low < high).all():
        patch[tuple(map(slice, low - first, high - first))] = pixels[tuple(map(slice, low, high))]
    return patch
