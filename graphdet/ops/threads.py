"""Running Numba's kernels on as many threads as PyTorch uses, without changing PyTorch's thread count."""

import functools
import os
import threading
from collections.abc import Callable
from contextlib import nullcontext

import numba
import torch

_THREAD_SAFE_LAYERS = ("omp", "tbb")  # Numba's fallback pool aborts the process if two threads use it at once
_pool_lock = threading.Lock()  # held while that fallback works
# On Linux, Numba's OpenMP pool kills a forked process that uses it.
_is_forked = threading.Event()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_is_forked.set)


def run_in_parts(serial_kernel: Callable, parallel_kernel: Callable, arguments: tuple, part_count: int) -> None:
    """Run all parts of a job, on a thread each, or sequentially in a forked process.

    Args:
        serial_kernel: A kernel that takes `arguments`, the index of a part, and `part_count`.
        parallel_kernel: A kernel that takes `arguments` and `part_count`, and calls `serial_kernel` in a parallel loop.
        arguments: The inputs and outputs of the job.
        part_count: The number of parts, at most PyTorch's thread count.
    """
    if part_count > 1 and not _is_forked.is_set():
        with nullcontext() if _start_pool() in _THREAD_SAFE_LAYERS else _pool_lock:
            _run_on_pool(parallel_kernel, arguments, part_count)
        return
    for part in range(part_count):
        serial_kernel(*arguments, part, part_count)


def _run_on_pool(parallel_kernel: Callable, arguments: tuple, part_count: int) -> None:
    threads_before = numba.get_num_threads()
    numba.set_num_threads(min(part_count, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    try:
        parallel_kernel(*arguments, part_count)
    finally:
        numba.set_num_threads(threads_before)


@functools.cache
def _start_pool() -> str:
    """Start Numba's pool and return its type. That overwrites PyTorch's thread count if the two share a library."""
    torch_threads = torch.get_num_threads()
    numba.get_num_threads()
    if torch.get_num_threads() != torch_threads:
        torch.set_num_threads(torch_threads)
    return numba.threading_layer()
