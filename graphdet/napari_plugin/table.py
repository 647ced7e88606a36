"""The branch table and its totals."""

from typing import Any, override

import numpy as np
from qtpy.QtCore import QAbstractTableModel, QModelIndex, Qt

from graphdet.graph.polylines import BranchView

_NO_PARENT = QModelIndex()


class BranchTableModel(QAbstractTableModel):
    """One row for each branch. Only visible cells are formatted."""

    def __init__(self) -> None:
        super().__init__()
        self.branches: BranchView | None = None
        self._columns: dict[str, np.ndarray] = {}
        self._row_branches = np.zeros(0, int)
        self._sort_arguments = (0, Qt.SortOrder.AscendingOrder)

    def set_branches(self, branches: BranchView | None) -> None:
        """Replace the rows, and keep the sort column and order."""
        self.branches = branches
        self.sort(*self._sort_arguments)

    def get_branch(self, row: int) -> int:
        """Return the index of the branch in `row`."""
        return int(self._row_branches[row])

    def find_row(self, branch: int) -> int:
        """Return the row that shows `branch`."""
        return int(np.argmax(self._row_branches == branch))

    @override
    def sort(self, column: int, order: Qt.SortOrder = Qt.SortOrder.AscendingOrder) -> None:
        self.beginResetModel()
        self._sort_arguments = (column, order)
        self._columns = {"branch": np.zeros(0, int)}
        if self.branches is not None:
            built_in = {"branch": np.arange(len(self.branches)), "length": self.branches.lengths}
            self._columns = built_in | {
                f"attribute_{name}" if name in built_in else name: values
                for name, values in self.branches.values.items()
            }
        columns = list(self._columns.values())
        ascending = np.argsort(columns[column if column < len(columns) else 0], kind="stable")
        self._row_branches = ascending if order == Qt.SortOrder.AscendingOrder else ascending[::-1]
        self.endResetModel()

    @override
    def rowCount(self, parent: QModelIndex = _NO_PARENT) -> int:
        return len(self._row_branches)

    @override
    def columnCount(self, parent: QModelIndex = _NO_PARENT) -> int:
        return len(self._columns)

    @override
    def data(self, index: QModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if role != Qt.ItemDataRole.DisplayRole:
            return None
        value = list(self._columns.values())[index.column()][self._row_branches[index.row()]].item()
        if isinstance(value, float):
            return "" if np.isnan(value) else _format_number(value)
        return str(value)

    @override
    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        is_title = role == Qt.ItemDataRole.DisplayRole and orientation == Qt.Orientation.Horizontal
        return list(self._columns)[section] if is_title and section < len(self._columns) else None


def format_totals(branches: BranchView) -> str:
    """Format a graph's counts, length and mean radius, as `graphdet measure` defines them."""
    graph = branches.graph
    degrees = graph.degrees
    unit = f" {graph.length_unit}" if graph.length_unit else ""
    length = branches.lengths.sum()
    counts = f"{len(branches)} branches, {(degrees > 2).sum()} junctions, {(degrees == 1).sum()} endpoints"
    sizes = f"length {_format_number(length)}{unit}"
    if graph.radius is not None and length > 0:
        sizes += f", mean radius {_format_number(graph.radius @ graph.lengths / length)}{unit}"
    return f"{counts}\n{sizes}"


def _format_number(value: float) -> str:
    return f"{value:.3g}" if abs(value) < 100 else f"{value:,.0f}"
