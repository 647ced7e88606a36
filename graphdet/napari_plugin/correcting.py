"""The panel's section for the current graph: tools, legend, totals and branch table."""

import functools
import html
from collections.abc import Callable
from typing import Any

from qtpy.QtCore import QModelIndex, Qt
from qtpy.QtOpenGLWidgets import QOpenGLWidget
from qtpy.QtWidgets import QAbstractItemView, QGroupBox, QHeaderView, QTableView, QVBoxLayout

from graphdet.graph import Rule
from graphdet.graph.attributes import LABEL
from graphdet.napari_plugin.drawing import build_legend
from graphdet.napari_plugin.editor import TOOL_HINTS, Editor, Tool
from graphdet.napari_plugin.table import BranchTableModel, format_totals
from graphdet.napari_plugin.widgets import make_button, make_combo_box, make_plain_label, make_row, replace_items
from graphdet.napari_plugin.workspace import Workspace
from graphdet.visualization.colours import CONVENTIONAL_CLASSES, PALETTE, assign_class_colours
from graphdet.visualization.scene import get_labels

_DARK_BY_POLARITY = {"bright or dark": None, "bright": False, "dark": True}
_MAX_LISTED_CLASSES = 50


class CorrectSection(QGroupBox):
    """Shows the workspace's current graph, and forwards each button to its editor.

    Attributes:
        buttons: The buttons by their text.
    """

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        actions: dict[str, tuple[Callable[[Editor], object], str]] = {
            "Next doubt": (Editor.show_next_doubt, "Go to the next likely error (N)"),
            "Delete": (Editor.delete_branch, "Delete the selected branch (Delete)"),
            "Undo": (Editor.undo, "Ctrl+Z"),
            "Redo": (Editor.redo, "Ctrl+Shift+Z"),
            "Set": (Editor.set_class, "Assign this class to the selected branch (C)"),
            "Save": (lambda editor: workspace.save_document(editor.document), ""),
            "Save as": (lambda editor: workspace.save_document(editor.document, ask_for_path=True), ""),
        }
        for number, tool in enumerate(Tool, 1):
            actions[tool] = (functools.partial(Editor.select_tool, tool=tool), f"{TOOL_HINTS[tool]} ({number})")
        self.buttons = {
            text: make_button(text, functools.partial(self._run_action, action), tooltip)
            for text, (action, tooltip) in actions.items()
        }
        for tool in Tool:
            self.buttons[tool].setCheckable(True)

        self.attribute_box = make_combo_box([LABEL], editable=True)
        self.class_box = make_combo_box(CONVENTIONAL_CLASSES, editable=True)
        self.polarity_box = make_combo_box(list(_DARK_BY_POLARITY))
        self.colour_box = make_combo_box()
        self.legend = make_plain_label()
        self.legend.setTextFormat(Qt.TextFormat.RichText)  # its captions are escaped
        self.legend.setMinimumWidth(1)
        self.totals = make_plain_label()
        self.model = BranchTableModel()
        self.table = self._make_table()
        self._build_layout()

        for box in (self.attribute_box, self.class_box, self.polarity_box):
            box.currentTextChanged.connect(self._apply_options)
        self.colour_box.textActivated.connect(self._set_colour_attribute)
        workspace.changed.connect(self._refresh)
        self._refresh()

    def _make_table(self) -> QTableView:
        table: Any = QTableView()  # Qt's stubs declare the headers as optional
        table.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        table.setMinimumHeight(100)
        table.clicked.connect(self._select_row)
        table.setModel(self.model)
        table.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        table.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        table.verticalHeader().hide()
        table.verticalHeader().setDefaultSectionSize(table.fontMetrics().height() + 6)
        table.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        table.horizontalHeader().setSortIndicator(0, Qt.SortOrder.AscendingOrder)
        table.setSortingEnabled(True)
        return table

    def _build_layout(self) -> None:
        buttons = self.buttons
        layout = QVBoxLayout(self)
        layout.addLayout(make_row(*(buttons[tool] for tool in Tool)))
        layout.addLayout(make_row(*(buttons[text] for text in ("Next doubt", "Delete", "Undo", "Redo"))))
        layout.addLayout(make_row(self.attribute_box, self.class_box, buttons["Set"]))
        layout.addLayout(make_row("Colour", self.colour_box, "Vessels", self.polarity_box))
        layout.addWidget(self.legend)
        layout.addWidget(self.totals)
        layout.addWidget(self.table, stretch=1)
        layout.addLayout(make_row(buttons["Save"], buttons["Save as"]))

    def _run_action(self, action: Callable[[Editor], object]) -> None:
        if editor := self.workspace.current_editor:
            # A layer receives clicks and keys only while it is active and the canvas has the keyboard focus.
            self.workspace.viewer.layers.selection.active = editor.view.layer
            self.workspace.window.findChild(QOpenGLWidget).setFocus()
            action(editor)

    def _select_row(self, index: QModelIndex) -> None:
        self._run_action(lambda editor: editor.select_branch(self.model.get_branch(index.row()), centre=True))

    def _set_colour_attribute(self, name: str) -> None:
        def recolour(editor: Editor) -> None:
            editor.view.colour_by = name
            editor.view.redraw()
            self._show_legend(editor)

        self._run_action(recolour)

    def _apply_options(self) -> None:
        if editor := self.workspace.current_editor:
            editor.dark = _DARK_BY_POLARITY[self.polarity_box.currentText()]
            editor.class_attribute = self.attribute_box.currentText().strip() or LABEL
            editor.class_value = self.class_box.currentText().strip()

    def _refresh(self) -> None:
        editor = self.workspace.current_editor
        self.setEnabled(editor is not None)
        if editor is None:
            self.setTitle("Correct")
            self.model.set_branches(None)
            self.totals.clear()
            self.legend.hide()
            return
        document = editor.document
        self.setTitle(f"Correct {document.name}" + ("" if document.is_saved else " (unsaved)"))
        self.buttons["Undo"].setEnabled(document.history.can_undo)
        self.buttons["Redo"].setEnabled(document.history.can_redo)
        for tool in Tool:
            self.buttons[tool].setChecked(tool == editor.tool)
        if self.model.branches is not editor.branches:
            self._show_graph(editor)
        self._apply_options()
        if editor.selected_branch is None:
            self.table.clearSelection()
        else:
            self.table.setCurrentIndex(self.model.index(self.model.find_row(editor.selected_branch), 0))

    def _show_graph(self, editor: Editor) -> None:
        graph = editor.document.graph
        self.model.set_branches(editor.branches)
        self.totals.setText(format_totals(editor.branches))
        replace_items(self.colour_box, ["plain", *graph.edge_values], editor.view.colour_by)
        names = [name for name, values in graph.edge_attributes.items() if graph.rule_of(name, values) == Rule.CLASS]
        replace_items(self.attribute_box, list(dict.fromkeys([LABEL, *names])), self.attribute_box.currentText())
        classes = [*map(str, assign_class_colours([get_labels(graph)]))][:_MAX_LISTED_CLASSES]
        items = list(dict.fromkeys([*classes, *CONVENTIONAL_CLASSES]))
        replace_items(self.class_box, items, self.class_box.currentText())
        self._show_legend(editor)

    def _show_legend(self, editor: Editor) -> None:
        entries = [
            f'<span style="color: rgb{PALETTE[colour_index]}">■</span>&nbsp;{html.escape(caption)}'
            for caption, colour_index in build_legend(editor.document.graph, editor.view.colour_by)
        ]
        self.legend.setText("&nbsp; ".join(entries))
        self.legend.setVisible(bool(entries))
