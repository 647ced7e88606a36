"""Progress reporting and cancellation of long-running calls.

Such a call takes two optional keyword arguments:

    progress(done, total)   is called at the start and after each step, in the thread that does the work
    cancel()                is called at the same times; if it returns True, the call raises `Cancelled`

A `threading.Event` stops a call in another thread with `cancel=event.is_set`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Progress = Callable[[int, int], object]
Cancel = Callable[[], bool]


class Cancelled(Exception):
    """A call stopped because its `cancel` callback returned True."""


class StepCounter:
    """Counts the finished steps of a long-running call, and invokes its two callbacks.

    Args:
        total: The number of steps, in any unit.
        progress: The caller's progress callback, if any.
        cancel: The caller's cancel callback, if any.
        done: The number of steps that are already finished, as when a run is resumed.
    """

    def __init__(
        self, total: int, progress: Progress | None = None, cancel: Cancel | None = None, done: int = 0
    ) -> None:
        self.total = total
        self.done = done
        self._progress = progress
        self._cancel = cancel
        self.advance(0)

    def advance(self, count: int = 1) -> None:
        """Report that `count` more steps are finished.

        Raises:
            Cancelled: If the `cancel` callback returns True.
        """
        self.done += count
        if self._progress is not None:
            self._progress(self.done, self.total)
        if self._cancel is not None and self._cancel():
            raise Cancelled(f"cancelled after {self.done} of {self.total} steps")


@contextmanager
def show_progress_bar(description: str | None = None, unit: str = "step") -> Iterator[Progress]:
    """Yield a progress callback that draws a bar if stderr is a terminal, after a delay of one second.

    Args:
        description: The label in front of the bar.
        unit: The name of one step, such as "window".
    """
    from tqdm import tqdm

    with tqdm(desc=description, unit=unit, leave=False, delay=1, disable=None) as bar:

        def update_bar(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield update_bar
