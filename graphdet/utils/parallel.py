"""Dividing work among the cores: thread counts, and a pool of processes."""

import multiprocessing
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager

_SERIAL_SECONDS = 3.0  # starting workers takes about this long, so a shorter job runs without them


def count_cores() -> int:
    """Return this process's share of the cores, which `torchrun` and a process pool divide among their processes."""
    if thread_count := os.environ.get("NUMBA_NUM_THREADS"):
        return int(thread_count)
    return max((os.process_cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)


def set_thread_count(thread_count: int) -> None:
    """Make PyTorch's operators use `thread_count` threads when the current thread calls them, if it is imported."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.get_num_threads() != thread_count:
        torch.set_num_threads(thread_count)


@contextmanager
def preserve_thread_count() -> Iterator[None]:
    """Undo what `set_thread_count` does in other threads: PyTorch gives new threads the count that was set last."""
    try:
        yield
    finally:
        if (torch := sys.modules.get("torch")) is not None:
            torch.set_num_threads(torch.get_num_threads())


def map_unordered[Item, Result](
    function: Callable[[str, Item], Result], items: Mapping[str, Item], worker_count: int | None = None
) -> Iterator[tuple[str, Result]]:
    """Yield each name in `items` with `function(name, item)`, in the order of completion.

    Args:
        function: A picklable function.
        items: Picklable inputs, by name.
        worker_count: The number of processes. By default, one per core starts after a few seconds of serial work.
    """
    pending = dict(items)
    deadline = time.monotonic() + (0 if worker_count else _SERIAL_SECONDS)
    worker_count = worker_count or count_cores()
    while pending:
        if min(worker_count, len(pending)) > 1 and time.monotonic() >= deadline:
            for name, result in _map_in_pool(function, dict(pending), min(worker_count, len(pending))):
                del pending[name]
                yield name, result
            worker_count = 1  # any remaining items were lost with a worker
        else:
            name = next(iter(pending))
            yield name, function(name, pending.pop(name))


def start_process_pool(
    worker_count: int, initializer: Callable[..., None] | None = None, arguments: tuple = ()
) -> ProcessPoolExecutor:
    """Start workers that divide the cores among them, call `initializer(*arguments)`, and exit with this process."""
    context = multiprocessing.get_context("spawn")  # forking is unsafe once Numba or PyTorch has started threads
    thread_count = max(count_cores() // worker_count, 1)
    return ProcessPoolExecutor(worker_count, context, _initialize_worker, (thread_count, initializer, arguments))


def _map_in_pool[Item, Result](
    function: Callable[[str, Item], Result], items: Mapping[str, Item], worker_count: int
) -> Iterator[tuple[str, Result]]:
    with start_process_pool(worker_count) as pool:
        try:
            names = {pool.submit(function, name, item): name for name, item in items.items()}
            for future in as_completed(names):
                yield names[future], future.result()
        except BrokenProcessPool:
            warnings.warn("a worker was killed, perhaps for lack of memory; continuing in one process.", stacklevel=1)
        except BaseException:  # such as Ctrl+C, which must not wait for the running items
            pool.terminate_workers()
            raise


def _initialize_worker(thread_count: int, initializer: Callable[..., None] | None, arguments: tuple) -> None:
    os.environ.setdefault("NUMBA_NUM_THREADS", str(thread_count))
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    if initializer is not None:
        initializer(*arguments)


def _exit_with_parent() -> None:
    """The workers of a killed process would otherwise wait for work forever."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
