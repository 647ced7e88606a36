"""Running Python scripts in separate processes that are forked after the slow imports."""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import isolation  # noqa: F401  # configures the modules that the fork server preloads
from helpers import find_free_port

_TIMEOUT_SECONDS = 400


def run_script(script, *arguments, directory=".", environments=({},)):
    """Run `script` once for each of `environments`, concurrently. Return a `CompletedProcess` for each."""
    argv = [str(script), *map(str, arguments)]
    context = multiprocessing.get_context("forkserver")
    with tempfile.TemporaryDirectory() as log_directory:
        processes = {}
        for index, environment in enumerate(environments):
            log = Path(log_directory, str(index))
            processes[log] = context.Process(target=_run, args=(argv, directory, os.environ | environment, log))
            processes[log].start()
        for process in processes.values():
            process.join(_TIMEOUT_SECONDS)
            process.kill()
            process.join()
        return [
            subprocess.CompletedProcess(argv, process.exitcode, *(_read_log(log, stream) for stream in (1, 2)))
            for log, process in processes.items()
        ]


def run_two_ranks(script, *arguments):
    """Run `script` as two ranks with the environment of `torchrun`, and assert that both succeed."""
    common = dict(WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", MASTER_PORT=str(find_free_port()))
    environments = [common | dict(RANK=rank, LOCAL_RANK=rank) for rank in "01"]
    for result in run_script(script, *arguments, environments=environments):
        assert result.returncode == 0, result.stderr


def _read_log(log, stream):
    return log.with_suffix(f".{stream}").read_text()


def _run(argv, directory, environment, log):
    import torch

    torch.set_num_threads(1)
    multiprocessing.set_start_method(None, force=True)  # as in a new interpreter
    os.environ |= environment | {"CUDA_VISIBLE_DEVICES": ""}
    for stream in (1, 2):
        os.dup2(os.open(log.with_suffix(f".{stream}"), os.O_WRONLY | os.O_CREAT), stream)
    os.chdir(directory)
    sys.path.insert(0, os.getcwd())
    sys.argv = argv
    runpy.run_path(argv[0], run_name="__main__")
