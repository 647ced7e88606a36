"""Factories for the panel's Qt widgets."""

from collections.abc import Callable, Sequence

from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtWidgets import QComboBox, QHBoxLayout, QLabel, QPushButton, QWidget


def make_button(text: str, action: Callable[[], object], tooltip: str = "") -> QPushButton:
    """Return a button that calls `action`, and leaves the keyboard focus on the canvas."""
    button = QPushButton(text)
    button.setToolTip(tooltip)
    button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    button.clicked.connect(lambda: action())
    return button


def make_plain_label() -> QLabel:
    """Return a label that never interprets its text, such as a file name, as markup."""
    label = QLabel()
    label.setWordWrap(True)
    label.setTextFormat(Qt.TextFormat.PlainText)
    return label


def make_combo_box(items: Sequence[str] = (), editable: bool = False) -> QComboBox:
    """Return a combo box whose width does not depend on its items."""
    box = QComboBox()
    box.setEditable(editable)
    box.setMinimumContentsLength(6)
    box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    box.addItems(items)
    return box


def replace_items(box: QComboBox, items: Sequence[str], current_text: str) -> None:
    """Replace the items of `box` without emitting a signal, and select `current_text` if possible."""
    with QSignalBlocker(box):
        box.clear()
        box.addItems(items)
        box.setCurrentText(current_text)


def make_row(*items: QWidget | str) -> QHBoxLayout:
    """Return a horizontal layout of `items`. Strings become labels, and combo boxes take the spare width."""
    layout = QHBoxLayout()
    for item in items:
        widget = QLabel(item) if isinstance(item, str) else item
        layout.addWidget(widget, stretch=int(isinstance(widget, QComboBox)))
    return layout
