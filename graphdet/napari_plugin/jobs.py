"""Background jobs, with a progress bar and a cancel button."""

import threading
from collections.abc import Callable
from typing import Any

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QHBoxLayout, QProgressBar, QWidget

from graphdet.errors import InputError
from graphdet.napari_plugin.widgets import make_button
from graphdet.progress import Cancelled


class JobBar(QWidget):
    """Runs one job at a time in a thread, and is visible only while it runs.

    Args:
        post_message: Called with a status message if a job is cancelled, is rejected or fails.
    """

    _progressed = Signal(int, int)
    _finished = Signal(object, object)

    def __init__(self, post_message: Callable[[str], object]) -> None:
        super().__init__()
        self._post_message = post_message
        self._cancel_event = threading.Event()
        self._thread: threading.Thread | None = None
        self.progress_bar = QProgressBar()
        self.cancel_button = make_button("Cancel", self._cancel_event.set)
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.progress_bar)
        layout.addWidget(self.cancel_button)
        self._progressed.connect(self._show_progress)
        self._finished.connect(self._on_finished)
        self.destroyed.connect(self._cancel_event.set)
        self.hide()

    @property
    def is_busy(self) -> bool:
        """Whether a job is running."""
        return self._thread is not None

    def start_job(self, job: Callable[..., Any], on_result: Callable[[Any], object]) -> None:
        """Call `job(progress=..., cancel=...)` in a thread, and pass its result to `on_result` in the GUI thread."""
        if self.is_busy:
            self._post_message("Wait for the running job, or cancel it.")
            return
        self._cancel_event.clear()
        self._on_result = on_result
        self._show_progress(0, 0)
        self.show()
        self._thread = threading.Thread(target=self._run_job, args=(job,))
        self._thread.start()

    def cancel_job(self) -> None:
        """Stop the running job at its next step."""
        self._cancel_event.set()

    def _run_job(self, job: Callable[..., Any]) -> None:
        result = error = None
        try:
            result = job(progress=self._report_progress, cancel=self._cancel_event.is_set)
        except Exception as exception:
            error = exception
        try:
            self._finished.emit(result, error)
        except RuntimeError:  # the window has closed, and Qt has deleted this widget
            return

    def _report_progress(self, done: int, total: int) -> None:
        if not self._cancel_event.is_set():
            self._progressed.emit(done, total)

    def _show_progress(self, done: int, total: int) -> None:
        self.progress_bar.setRange(0, total if total > 1 else 0)  # an empty range shows a busy indicator
        self.progress_bar.setValue(done)

    def _on_finished(self, result: Any, error: Exception | None) -> None:
        self._thread = None
        self.hide()
        if error is None:
            self._on_result(result)
        elif isinstance(error, Cancelled):
            self._post_message("Cancelled.")
        elif isinstance(error, InputError | OSError):
            self._post_message(str(error))
        else:
            self._post_message(f"Failed: {error}")
            raise error
