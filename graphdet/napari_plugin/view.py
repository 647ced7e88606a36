"""Drawing and hit testing of one graph in napari's canvas."""

from typing import Any

import numpy as np

from graphdet.editing import Document, Spot
from graphdet.editing.paths import find_peak_along_ray
from graphdet.editing.spots import snap_to_branch_end
from graphdet.graph.graph import compute_pixel_size
from graphdet.io import Image
from graphdet.napari_plugin import drawing
from graphdet.napari_plugin.drawing import DOCUMENT_KEY, SlicePlane, VisibleSegments
from graphdet.napari_plugin.images import get_layer_image, get_layer_source

_TRANSFORM_NAMES = ("scale", "translate", "rotate", "shear", "affine")
_HIGHLIGHT_STYLE = drawing.LINE_STYLE | {"edge_color": "magenta", "edge_width": 1.5}
_MIN_CENTRING_ZOOM = 5  # screen pixels per image pixel
# In screen pixels.
_PICK_RADIUS = 10
_LINE_WIDTH = 2.2
_CROSSHAIR_HALF_LENGTH = 8


class GraphLayerView:
    """Draws a document in its layer and highlights in a second layer, and finds what is under the mouse.

    Args:
        viewer: The napari viewer.
        layer: A layer from `build_graph_layer`.

    Attributes:
        colour_by: A key of the graph's `edge_values`.
        image_layer: The layer that the graph is attached to, or None.
    """

    def __init__(self, viewer: Any, layer: Any) -> None:
        self.viewer = viewer
        self.layer = layer
        self.document: Document = layer.metadata[DOCUMENT_KEY]
        self.colour_by = drawing.get_default_colour_attribute(self.document.graph)
        self.image_layer: Any = None
        self._image: Image | None = None
        name = f"{self.document.name} highlights"
        self.highlight_layer = viewer.add_vectors(ndim=layer.ndim, name=name, **_HIGHLIGHT_STYLE)
        layer._max_vectors_thumbnail = 16  # napari draws them one by one, which would be the slowest part of an edit
        self._width_factor = 1.0
        self._highlights = (np.zeros(0, int), np.zeros((0, layer.ndim)), np.zeros((0, 2, layer.ndim)))
        self._align_layers()
        self.redraw()
        self._dims_events = [getattr(viewer.dims.events, name) for name in ("point", "ndisplay", "order")]
        for event in self._dims_events:
            event.connect(self._on_slice_changed)
        viewer.scene.camera.events.zoom.connect(self._update_line_width)
        self._update_line_width()

    def close(self) -> None:
        """Disconnect from the viewer, and remove the highlight layer."""
        for event in self._dims_events:
            event.disconnect(self._on_slice_changed)
        self.viewer.scene.camera.events.zoom.disconnect(self._update_line_width)
        self.detach_image()
        if self.highlight_layer in self.viewer.layers:
            self.viewer.layers.remove(self.highlight_layer)

    def attach_image(self, image_layer: Any) -> None:
        """Keep the graph aligned with `image_layer`, also when its transform changes."""
        self.detach_image()
        self.image_layer = image_layer
        self.document.image_source = get_layer_source(image_layer)
        for name in (*_TRANSFORM_NAMES, "data"):
            getattr(image_layer.events, name).connect(self._align_layers)
        self._align_layers()
        self._update_line_width()
        self.redraw()

    def detach_image(self) -> None:
        """Detach the graph from its image layer, if it has one."""
        if self.image_layer is not None:
            for name in (*_TRANSFORM_NAMES, "data"):
                getattr(self.image_layer.events, name).disconnect(self._align_layers)
        self.image_layer = self._image = None

    @property
    def image(self) -> Image | None:
        """The graph's image, if it has one."""
        if self._image is None and self.image_layer is not None:
            self._image = get_layer_image(self.image_layer)
        return self._image

    @property
    def displayed_axes(self) -> list[int]:
        """The graph's axes that are on screen."""
        extra_axis_count = self.viewer.dims.ndim - self.layer.ndim
        return [axis - extra_axis_count for axis in self.viewer.dims.displayed if axis >= extra_axis_count]

    @property
    def plane(self) -> SlicePlane | None:
        """The displayed slice; None in the 3D view, and for a 2D graph."""
        hidden_axes = set(range(self.layer.ndim)) - set(self.displayed_axes)
        if not hidden_axes:
            return None
        axis = min(hidden_axes)
        return SlicePlane(axis, round(self.layer.world_to_data(self.viewer.dims.point)[axis]))

    def redraw(self) -> None:
        """Draw the current version of the graph."""
        self._edge_colours = drawing.compute_edge_colours(self.document.graph, self.colour_by)
        self._draw_segments()

    def set_highlights(self, edges: np.ndarray, points: np.ndarray, lines: np.ndarray) -> None:
        """Highlight `edges`, and draw crosshairs at (K, D) `points` and `lines` between (L, 2, D) ends."""
        self._highlights = (edges, points, lines)
        self._draw_highlights()

    def centre_on_point(self, point: np.ndarray) -> None:
        """Go to the slice of `point`, centre the canvas on it, and zoom in if necessary."""
        world_point = np.array(self.layer.data_to_world(point))
        dims = self.viewer.dims
        dims.point = (*dims.point[: dims.ndim - len(world_point)], *world_point)
        camera = self.viewer.scene.camera
        camera.center = tuple(world_point[self.displayed_axes])
        camera.zoom = max(camera.zoom, _MIN_CENTRING_ZOOM / abs(self.layer.scale).min())

    def pick_spot(self, event: Any, snap: bool = False) -> Spot | None:
        """Return the spot under the mouse. With `snap`, a nearby endpoint or junction takes precedence."""
        point, direction = self.compute_pointer_ray(event)
        world_radius = _PICK_RADIUS / self.viewer.scene.camera.zoom
        spot = self._segments.find_spot(point, direction, self.layer.scale, world_radius)
        if spot is None or not snap:
            return spot
        graph = self.document.graph
        max_distance = world_radius * compute_pixel_size(graph.spacing) / compute_pixel_size(abs(self.layer.scale))
        return snap_to_branch_end(graph, spot, max_distance)

    def pick_image_point(self, event: Any, dark: bool) -> np.ndarray | None:
        """Return the point under the mouse. In the 3D view, it is the brightest (or darkest) voxel on the view ray."""
        point, direction = self.compute_pointer_ray(event)
        if direction is None:
            return point
        if self.image is None:
            return None
        near, far = self.image_layer.get_ray_intersections(event.position, event.view_direction, event.dims_displayed)
        return None if near is None or far is None else find_peak_along_ray(self.image, near, far, dark)

    def compute_pointer_ray(self, event: Any) -> tuple[np.ndarray, np.ndarray | None]:
        """Return a point under the mouse and, in the 3D view only, the view direction, both in array indices."""
        point = np.array(self.layer.world_to_data(event.position), float)
        if len(self.displayed_axes) < 3:
            return drawing.project_to_slice(point, self.plane), None
        return point, self.layer.world_to_data(np.add(event.position, event.view_direction)) - point

    def _align_layers(self) -> None:
        self._image = None
        reference_layer = self.layer if self.image_layer is None else self.image_layer
        for layer in (self.layer, self.highlight_layer):
            if layer is not reference_layer:
                for name in _TRANSFORM_NAMES:
                    setattr(layer, name, getattr(reference_layer, name))

    def _on_slice_changed(self) -> None:
        if self.layer in self.viewer.layers and self.plane != self._drawn_plane:
            self._draw_segments()
            self._draw_highlights()

    def _update_line_width(self) -> None:
        """Keep the on-screen width about constant. Each change rebuilds a mesh, so the factor is a power of 2."""
        exact_factor = _LINE_WIDTH / self.viewer.scene.camera.zoom / abs(self.layer.scale).min()
        factor = 2.0 ** np.round(np.log2(exact_factor))
        if factor != self._width_factor:
            for layer in (self.layer, self.highlight_layer):
                layer.edge_width *= factor / self._width_factor  # relative, to keep a width that the user has set
            self._width_factor = factor
            self._draw_highlights()

    def _draw_segments(self) -> None:
        graph = self.document.graph
        self._drawn_plane = self.plane
        self._segments = VisibleSegments.from_graph(graph, self._drawn_plane)
        vectors, colours = drawing.build_layer_arrays(graph, self._segments, self._edge_colours)
        with self.layer.events.set_data.blocker():  # setting the colours rebuilds the mesh anyway
            self.layer.data = vectors
        self.layer.edge_color = colours

    def _draw_highlights(self) -> None:
        edges, points, lines = self._highlights
        half_lengths = _CROSSHAIR_HALF_LENGTH / self.viewer.scene.camera.zoom / abs(self.layer.scale)
        lines = np.concatenate([lines, drawing.build_crosshairs(points, half_lengths)])
        segments = VisibleSegments.from_graph(self.document.graph.select_edges(edges), self._drawn_plane)
        ends = np.concatenate([segments.ends, drawing.project_to_slice(lines, self._drawn_plane)])
        self.highlight_layer.data = drawing.to_vectors(ends)
