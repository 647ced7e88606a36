"""Translation of mouse and keyboard events into edits."""

import functools
import math
from collections.abc import Callable, Iterator
from enum import StrEnum
from typing import Any

import numpy as np
from psygnal import Signal

from graphdet import editing
from graphdet.editing import Spot
from graphdet.errors import InputError
from graphdet.graph.attributes import LABEL
from graphdet.io.pixels import Region
from graphdet.napari_plugin.drawing import build_box_outline
from graphdet.napari_plugin.view import GraphLayerView

_CLICK_TOLERANCE = 4  # screen pixels that the mouse may move during a click
_LEFT_BUTTON = 1


class Tool(StrEnum):
    """The effect of a click. The shortcut of each tool is its position, counted from 1."""

    SELECT = "Select"
    CONNECT = "Connect"
    MOVE = "Move"
    SPLIT = "Split"
    REGION = "Region"


TOOL_HINTS = {
    Tool.SELECT: "Click a branch to select it.",
    Tool.CONNECT: "Click two points, on the graph or on a missed vessel.",
    Tool.MOVE: "Drag a node.",
    Tool.SPLIT: "Click a branch at a junction to detach it, or elsewhere to cut it.",
    Tool.REGION: "Click two opposite corners of the region that you have checked.",
}


def _report_input_errors(action: Callable[..., None]) -> Callable[..., None]:
    """Show an `InputError` from an `Editor` method as a status message, not as a traceback."""

    @functools.wraps(action)
    def run_action(editor: Editor, *arguments: Any) -> None:
        try:
            action(editor, *arguments)
        except InputError as error:
            editor.message_posted.emit(str(error))

    return run_action


class Editor:
    """Applies the clicks and keys in the layer of `view` to its document.

    Attributes:
        changed: Emitted after the graph, the tool or the selection changes.
        message_posted: Emitted with a status message.
        branches: The branches of the current graph.
        selected_branch: An index into `branches`, or None.
        dark: Whether vessels are dark; None estimates this from the image.
        class_attribute: The edge attribute that `set_class` writes.
        class_value: The value that it writes.
        region: The part of the image that the user has checked; None for the whole image.
    """

    changed = Signal()
    message_posted = Signal(str)

    def __init__(self, view: GraphLayerView) -> None:
        self.view = view
        self.document = view.document
        self.branches = self.document.graph.branches
        self.tool = Tool.SELECT
        self.selected_branch: int | None = None
        self.dark: bool | None = None
        self.class_attribute = LABEL
        self.class_value = "artery"
        self.region: Region | None = None
        self._first_click: Spot | np.ndarray | None = None
        self._gap_points: list[np.ndarray] = []

        self.document.listeners.append(self.refresh)
        view.layer.mouse_drag_callbacks.append(self._on_press)
        shortcuts: dict[str, Callable[[], object]] = {
            **{str(number): functools.partial(self.select_tool, tool) for number, tool in enumerate(Tool, 1)},
            **dict.fromkeys(("Delete", "Backspace"), self.delete_branch),
            **dict.fromkeys(("Control-Shift-Z", "Control-Y"), self.redo),
            "Control-Z": self.undo,
            "C": self.set_class,
            "N": self.show_next_doubt,
            "Escape": self.clear_selection,
        }
        for key, action in shortcuts.items():
            view.layer.bind_key(key, lambda _, action=action: action(), overwrite=True)

    def close(self) -> None:
        """Disconnect from the document and the layer."""
        self.document.listeners.remove(self.refresh)
        self.view.layer.mouse_drag_callbacks.remove(self._on_press)
        self.view.close()

    def refresh(self) -> None:
        """Redraw the document's graph if it has changed, and update the highlights."""
        if self.branches.graph is not self.document.graph:
            self.branches = self.document.graph.branches
            self.selected_branch = None
            self._first_click = None
            self._gap_points = []
            self.view.redraw()
        self._update_highlights()

    def select_tool(self, tool: Tool) -> None:
        """Activate `tool`. Activating the region tool clears the region."""
        self.tool = tool
        self._first_click = None
        if tool == Tool.REGION:
            self.region = None
        self._update_highlights()
        self.message_posted.emit(TOOL_HINTS[tool])

    def select_branch(self, branch: int | None, centre: bool = False) -> None:
        """Select a branch by its index, and optionally centre the view on it."""
        self.selected_branch = branch
        self._gap_points = []
        if centre and branch is not None:
            points = self.branches[branch].points
            self.view.centre_on_point(points[(len(points) - 1) // 2 : len(points) // 2 + 1].mean(0))
        self._update_highlights()

    def clear_selection(self) -> None:
        """Clear the selection, and cancel a two-click action."""
        self._first_click = None
        self.select_branch(None)

    @_report_input_errors
    def delete_branch(self) -> None:
        """Delete the selected branch."""
        self.document.apply(editing.delete_branch(self.document.graph, self._get_selected_edge()))

    @_report_input_errors
    def set_class(self) -> None:
        """Assign `class_value` to the selected branch, and colour the graph by `class_attribute`."""
        graph = editing.set_class(
            self.document.graph, self._get_selected_edge(), self.class_value, self.class_attribute
        )
        self.view.colour_by = self.class_attribute
        self.document.apply(graph)

    @_report_input_errors
    def undo(self) -> None:
        """Undo the last edit."""
        self.document.undo()

    @_report_input_errors
    def redo(self) -> None:
        """Redo the last undone edit."""
        self.document.redo()

    def show_next_doubt(self) -> None:
        """Centre the view on the next doubt, and select its branch."""
        if (doubt := self.document.pop_doubt()) is None:
            self.clear_selection()
            self.message_posted.emit("No more doubts. Press again to start from the first.")
            return
        self.view.centre_on_point(doubt.point)
        self.selected_branch = self._find_branch(doubt.edge)
        self._gap_points = [doubt.point, doubt.target] if doubt.is_gap else []
        self._update_highlights()
        question = "Should the two crosshairs be connected?" if doubt.is_gap else "Is the magenta branch a vessel?"
        self.message_posted.emit(question)

    def _find_branch(self, edge: int) -> int:
        return int(self.branches.order.edge_branch[edge])

    def _get_selected_edge(self) -> int:
        if self.selected_branch is None:
            raise InputError("Select a branch first.")
        return int(self.branches[self.selected_branch].edges[0])

    def _on_press(self, layer: Any, event: Any) -> Iterator[None]:
        """napari resumes this generator at each mouse move and at the release. A drag pans or rotates the view."""
        if event.button != _LEFT_BUTTON:
            return
        if self.tool == Tool.MOVE and (spot := self.view.pick_spot(event)):
            yield from self._drag_node(spot.get_nearest_node(self.document.graph), event)
            return
        press_position = np.array(event.pos)
        is_click = True
        yield
        while event.type == "mouse_move":
            is_click &= math.dist(event.pos, press_position) <= _CLICK_TOLERANCE
            yield
        if is_click:
            self._on_click(event)

    def _drag_node(self, node: int, event: Any) -> Iterator[None]:
        graph = self.document.graph
        incident_edges, end_indices = np.nonzero(graph.edges == node)
        neighbours = graph.nodes[graph.edges[incident_edges, 1 - end_indices]]
        drag_origin = self.view.compute_pointer_ray(event)[0]
        point = graph.nodes[node]
        self.view.layer.mouse_pan = False
        try:
            yield
            while event.type == "mouse_move":
                point = graph.nodes[node] + self.view.compute_pointer_ray(event)[0] - drag_origin
                preview_lines = np.stack(np.broadcast_arrays(point, neighbours), 1)
                self.view.set_highlights(incident_edges[:0], point[None], preview_lines)
                yield
        finally:
            self.view.layer.mouse_pan = True
        if graph is self.document.graph and (point != graph.nodes[node]).any():
            self._move_node(node, point)
        else:
            self._update_highlights()

    @_report_input_errors
    def _move_node(self, node: int, point: np.ndarray) -> None:
        self.document.apply(editing.move_node(self.document.graph, node, point))

    @_report_input_errors
    def _on_click(self, event: Any) -> None:
        if self.tool == Tool.REGION:
            self._add_region_corner(event)
            return
        spot = self.view.pick_spot(event, snap=self.tool != Tool.SELECT)
        if self.tool == Tool.CONNECT:
            self._add_connection_end(spot or self.view.pick_image_point(event, bool(self.dark)))
        elif self.tool == Tool.SPLIT and spot:
            self.document.apply(editing.cut_branch(self.document.graph, spot))
            graph = self.document.graph
            detached_edge = np.nonzero(graph.edges == len(graph.nodes) - 1)[0][0]
            self.select_branch(self._find_branch(detached_edge))
        else:
            self.select_branch(None if spot is None else self._find_branch(spot.edge))

    def _add_connection_end(self, position: Spot | np.ndarray | None) -> None:
        if position is None:
            raise InputError("Click on the graph, or inside its image.")
        start = self._first_click
        self._first_click = position if start is None else None
        self._update_highlights()
        if start is not None:
            self.document.apply(editing.connect(self.document.graph, self.view.image, start, position, self.dark))

    def _add_region_corner(self, event: Any) -> None:
        corner, direction = self.view.compute_pointer_ray(event)
        if direction is not None or self.view.image is None:
            raise InputError("Select a region in the 2D view of the graph's image.")
        first_corner = self._first_click
        self._first_click = corner if first_corner is None else None
        if first_corner is not None:
            corners = np.sort([first_corner, corner], 0).round().astype(int)
            low, high = corners.clip(0, np.subtract(self.view.image.shape, 1))
            self.region = tuple(map(slice, low.tolist(), (high + 1).tolist()))
        self._update_highlights()

    def _update_highlights(self) -> None:
        graph = self.document.graph
        points = list(self._gap_points)
        if (first_click := self._first_click) is not None:
            points.append(first_click.get_point(graph) if isinstance(first_click, Spot) else first_click)
        edges = np.zeros(0, int) if self.selected_branch is None else self.branches[self.selected_branch].edges
        lines = np.zeros((0, 2, graph.spatial_dims))
        if self.region is not None:
            lines = build_box_outline(np.transpose([(part.start, part.stop - 1) for part in self.region]))
        self.view.set_highlights(edges, np.reshape(points, (-1, graph.spatial_dims)), lines)
        self.changed.emit()
