"""Running commands in processes of their own, under limits, without paying for the imports each time."""

import multiprocessing
import os
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from graphdet.cli import main

_CONTEXT = multiprocessing.get_context("forkserver")
_PROJECT_MODULES = [
    "graphdet.apis",
    "graphdet.engine",
    "graphdet.visualization",
    "graphdet.datasets",
    "graphdet.metrics",
]
_LIBRARY_MODULES = [
    "torch._dynamo",
    "nibabel",
    "networkx",
    "zarr",
    "matplotlib.figure",
    "SimpleITK",
    "vtkmodules.vtkIOXML",
]
_CONTEXT.set_forkserver_preload([*_PROJECT_MODULES, *_LIBRARY_MODULES, "pytest", "isolation"])
_MEMORY_LIMIT = 3 << 30  # bytes of address space, beyond what the imports take


class ProcessResult(NamedTuple):
    code: int | None  # None after a timeout
    errors: str
    seconds: float


def run_in_subprocess(*arguments, seconds=60.0, file_size=None):
    """Run `graphdet ARGUMENTS`, and SIGKILL it after `seconds`. A write past `file_size` fails as on a full disk."""
    with tempfile.TemporaryDirectory() as cache:
        reader, writer = _CONTEXT.Pipe(duplex=False)
        process = _CONTEXT.Process(target=_run_command, args=(list(map(str, arguments)), cache, file_size, writer))
        process.start()
        writer.close()
        start, errors = time.monotonic(), b""
        while reader.poll(max(start + seconds - time.monotonic(), 0)) and (chunk := os.read(reader.fileno(), 1 << 16)):
            errors += chunk
        process.join(max(start + seconds - time.monotonic(), 0))
        code = process.exitcode
        process.kill()
        process.join()
    return ProcessResult(code, errors.decode(errors="replace"), time.monotonic() - start)


def _run_command(arguments, cache, file_size, errors):
    import torch

    torch.set_num_threads(1)
    multiprocessing.set_start_method(None, force=True)  # as in a fresh process
    os.environ |= {"GRAPHDET_CACHE": cache, "CUDA_VISIBLE_DEVICES": ""}
    os.dup2(errors.fileno(), 2)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + _MEMORY_LIMIT,) * 2)
    if file_size is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_size,) * 2)
    sys.exit(main(arguments))


def assert_clear_error(outcome, naming):
    lines = outcome.errors.strip().splitlines()
    assert outcome.code == 1, outcome
    assert len(lines) == 1, outcome
    assert lines[0].startswith("graphdet: error: "), outcome
    assert naming in lines[0], outcome
