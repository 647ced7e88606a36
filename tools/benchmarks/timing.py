"""Timers and Markdown tables. Measuring a whole process needs Linux."""

import json
import os
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

# A child inherits its parent's peak memory, so this small launcher starts the measured process.
_LAUNCHER_SCRIPT = """
import json, os, resource, subprocess, sys, time
os.sched_setaffinity(0, json.loads(sys.argv[1]))
start = time.perf_counter()
output = subprocess.run(sys.argv[2:], check=True, stdout=subprocess.PIPE, text=True).stdout
seconds = time.perf_counter() - start
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps([seconds, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024, output]))
"""
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")


class ProcessStats(NamedTuple):
    """The time and memory that a finished process used, including start-up, and its stdout."""

    seconds: float
    cpu_seconds: float
    megabytes: float
    stdout: str


def measure_wall_time(repeats: int, action: Callable[..., Any], *arguments: Any) -> float:
    """Return the seconds of the fastest of several calls of `action(*arguments)`."""
    return min(timeit.repeat(lambda: action(*arguments), repeat=repeats, number=1))


def measure_cpu_time(repeats: int, action: Callable[..., Any], *arguments: Any) -> float:
    """Return the CPU seconds of the fastest call, for single-threaded work. Other processes barely affect them."""
    return min(timeit.repeat(lambda: action(*arguments), timer=time.process_time, repeat=repeats, number=1))


def run_python(
    *arguments: object, cores: int | None = None, threads: int | None = None, package: Path | None = None
) -> ProcessStats:
    """Run Python in a subprocess.

    Args:
        *arguments: Python's command line.
        cores: The number of cores that it may use; by default, all.
        threads: The thread count of each library, in it and in its children; by default, `cores`.
        package: A directory from which it imports graphdet, instead of the installed package.
    """
    environment = dict(os.environ)
    allowed = sorted(os.sched_getaffinity(0))
    if cores is not None:
        if cores > len(allowed):
            raise SystemExit(f"this needs {cores} cores, but there are {len(allowed)}")
        environment |= dict.fromkeys(_THREAD_VARIABLES, str(threads or cores))
    if package is not None:
        environment |= {"PYTHONPATH": str(package.resolve()), "PYTHONSAFEPATH": "1"}  # nor from the current directory
    command = [sys.executable, "-S", "-c", _LAUNCHER_SCRIPT, json.dumps(allowed[:cores]), sys.executable]
    report = subprocess.check_output([*command, *map(str, arguments)], env=environment)
    return ProcessStats(*json.loads(report))


def print_header(*titles: object) -> None:
    """Begin a Markdown table."""
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def print_row(*cells: object) -> None:
    """Print a row of a Markdown table."""
    print(f"| {' | '.join(map(_format_cell, cells))} |", flush=True)


def format_ratio(ratio: float) -> str:
    """Format a ratio for a table, such as `1.50x`."""
    return f"{ratio:.2f}x" if ratio < 2 else f"{ratio:.1f}x"


def _format_cell(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell)
    return f"{cell:.3g}" if cell < 100 else f"{cell:.0f}"
