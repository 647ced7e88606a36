"""Conversion of a graph into the segments and colours of a napari vectors layer."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from graphdet.editing import Document, Spot, nearest_spot
from graphdet.editing.spots import get_spacing
from graphdet.graph import Graph, Rule
from graphdet.graph.attributes import LABEL
from graphdet.napari_plugin.images import LayerData
from graphdet.visualization import colours
from graphdet.visualization.scene import get_labels

DOCUMENT_KEY = "graphdet document"  # in a layer's metadata
LINE_STYLE: dict[str, Any] = {"vector_style": "line", "opacity": 1.0, "blending": "translucent_no_depth"}

_RGBA_PALETTE = np.array([(*colour, 255) for colour in colours.PALETTE], np.float32) / 255
_NAN_COLOUR = (0.5, 0.5, 0.5, 1.0)  # the default yellow would read as a high value
_MIN_HALF_DEPTH = 1.5  # slices on each side of its centreline in which even a thin vessel is drawn


class SlicePlane(NamedTuple):
    """The displayed slice of a volume: an axis, and the index along it."""

    axis: int
    position: int


class VisibleSegments(NamedTuple):
    """The drawn parts of a graph's edges.

    Attributes:
        edges: (K,) edge indices.
        spans: (K, 2) the fractions along each edge at which its segment starts and ends.
        ends: (K, 2, D) those two points, in array indices.
    """

    edges: np.ndarray
    spans: np.ndarray
    ends: np.ndarray

    @classmethod
    def from_graph(cls, graph: Graph, plane: SlicePlane | None) -> VisibleSegments:
        """Return all edges, or the parts whose tubes intersect `plane`, projected onto it."""
        edges = np.arange(len(graph.edges))
        if plane is None:
            return cls(edges, np.tile([0.0, 1.0], (len(edges), 1)), graph.nodes.take(graph.edges, 0))
        radii = np.zeros(len(edges)) if graph.radius is None else graph.radius / get_spacing(graph)[plane.axis]
        half_depths = radii.clip(_MIN_HALF_DEPTH)
        first, second = graph.nodes[:, plane.axis][graph.edges.T] - plane.position
        edges = edges[(np.minimum(first, second) < half_depths) & (np.maximum(first, second) > -half_depths)]

        slopes = second[edges] - first[edges]
        slopes[slopes == 0] = 1e-9
        spans = np.sort((np.outer(half_depths[edges], [-1, 1]) - first[edges, None]) / slopes[:, None], 1).clip(0, 1)
        edge_ends = graph.nodes.take(graph.edges[edges], 0)
        ends = edge_ends[:, :1] + spans[..., None] * (edge_ends[:, 1:] - edge_ends[:, :1])
        return cls(edges, spans, project_to_slice(ends, plane))

    def find_spot(
        self, point: np.ndarray, direction: np.ndarray | None, scale: np.ndarray, max_distance: float
    ) -> Spot | None:
        """Like `nearest_spot`, for the drawn segments only, in the world coordinates of a layer of `scale`."""
        points = self.ends.reshape(-1, len(point))
        drawn_graph = Graph(points, np.arange(len(points)).reshape(-1, 2), spacing=tuple(abs(scale)))
        if (spot := nearest_spot(drawn_graph, point, max_distance, direction)) is None:
            return None
        low, high = self.spans[spot.edge]
        return Spot(int(self.edges[spot.edge]), float(low + spot.fraction * (high - low)))


def get_default_colour_attribute(graph: Graph) -> str:
    """Return `LABEL` if any edge has a class, and otherwise "radius"."""
    return LABEL if colours.assign_class_colours([get_labels(graph)]) else "radius"


def build_graph_layer(document: Document) -> LayerData:
    """Return the layer of a document's graph, in its default colours."""
    graph = document.graph
    options = {"name": f"{document.name} graph", "scale": graph.spacing, "metadata": {DOCUMENT_KEY: document}}
    edge_colours = compute_edge_colours(graph, get_default_colour_attribute(graph))
    vectors, vector_colours = build_layer_arrays(graph, VisibleSegments.from_graph(graph, None), edge_colours)
    return vectors, options | LINE_STYLE | {"edge_color": vector_colours}, "vectors"


def build_layer_arrays(
    graph: Graph, segments: VisibleSegments, edge_colours: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the vectors and RGBA colours of `segments`, given the colours of all edges.

    Two transparent vectors at opposite corners keep napari's sliders spanning the graph while one slice is drawn.
    """
    if graph.shape is not None or not len(graph.nodes):
        corners = np.stack([np.zeros(graph.spatial_dims), np.subtract(graph.shape or [1] * graph.spatial_dims, 1)])
    else:
        corners = np.stack([graph.nodes.min(0), graph.nodes.max(0)])
    ends = np.concatenate([segments.ends, corners[:, None].repeat(2, 1)])
    return to_vectors(ends), np.concatenate([edge_colours.take(segments.edges, 0), np.zeros((2, 4), np.float32)])


def compute_edge_colours(graph: Graph, name: str) -> np.ndarray:
    """Return (E, 4) RGBA colours for the edge value `name`: one for each class, or a ramp for numbers."""
    values = graph.edge_values.get(name)
    if values is None:
        return _RGBA_PALETTE[np.full(len(graph.edges), colours.DEFAULT_COLOUR_INDEX)]
    if graph.rule_of(name, values) == Rule.CLASS:
        return _RGBA_PALETTE[colours.map_classes_to_palette(values, colours.assign_class_colours([values]))]
    is_known = np.isfinite(values)
    edge_colours = np.full((len(values), 4), _NAN_COLOUR, np.float32)
    if value_range := colours.compute_colour_range(values[is_known]):
        edge_colours[is_known] = _RGBA_PALETTE[colours.map_values_to_palette(values[is_known], value_range)]
    return edge_colours


def build_legend(graph: Graph, name: str) -> list[tuple[str, int]]:
    """Return the captions and palette indices for `compute_edge_colours`; none unless `name` holds classes."""
    values = graph.edge_values.get(name)
    if values is None or graph.rule_of(name, values) != Rule.CLASS:
        return []
    return colours.build_class_legend([values])


def to_vectors(ends: np.ndarray) -> np.ndarray:
    """Convert (K, 2, D) segment ends to napari's pairs of a start and an offset."""
    return np.stack([ends[:, 0], ends[:, 1] - ends[:, 0]], 1)


def project_to_slice(points: np.ndarray, plane: SlicePlane | None) -> np.ndarray:
    """Return `points` projected onto `plane`, or unchanged if it is None."""
    return points if plane is None else np.where(np.arange(points.shape[-1]) == plane.axis, plane.position, points)


def build_crosshairs(points: np.ndarray, half_lengths: np.ndarray) -> np.ndarray:
    """Return the (K, 2, D) segment ends of a crosshair at each point, of (D,) `half_lengths` along the axes."""
    offsets = np.diag(half_lengths)[:, None] * [[-1], [1]]
    return (points[:, None, None] + offsets).reshape(-1, 2, len(half_lengths))


def build_box_outline(corners: np.ndarray) -> np.ndarray:
    """Return the (K, 2, D) segment ends of the box with (2, D) opposite `corners`."""
    vertices = list(itertools.product((0, 1), repeat=corners.shape[1]))
    pairs = [pair for pair in itertools.combinations(vertices, 2) if np.not_equal(*pair).sum() == 1]
    return np.where(pairs, corners[1], corners[0])
