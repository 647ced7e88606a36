"""Process groups under torchrun, Slurm or MPI. Without a `torch.distributed` group there is a single rank.

PyTorch is imported only to join a group, so that commands without a model start quickly.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NamedTuple

from graphdet.errors import InputError, format_option

_DEFAULT_PORT = "29500"
_PROCESS_GROUP_TIMEOUT = timedelta(days=7)  # how long a finished rank waits for the others


class _LauncherVariables(NamedTuple):
    """The names of a launcher's environment variables."""

    rank: str
    world_size: str
    local_rank: str


_LAUNCHER_VARIABLES = {
    "pytorch": _LauncherVariables("RANK", "WORLD_SIZE", "LOCAL_RANK"),
    "slurm": _LauncherVariables("SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"),
    "mpi": _LauncherVariables("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
}


def get_launcher_rank(launcher: str, local: bool = False) -> int:
    """Return this process's rank from the launcher's environment, also before it has joined its group.

    Args:
        launcher: "none", "pytorch", "slurm" or "mpi".
        local: Whether to return the rank among the processes of this machine.
    """
    if launcher not in _LAUNCHER_VARIABLES:
        return 0
    variables = _LAUNCHER_VARIABLES[launcher]
    return int(_get_required_variable(variables.local_rank if local else variables.rank, launcher))


def join_cpu_group(launcher: str) -> None:
    """Join the launcher's process group on the CPU. MMEngine's own initialization always selects a GPU."""
    import torch

    for torch_variable, launcher_variable in zip(_LAUNCHER_VARIABLES["pytorch"], _LAUNCHER_VARIABLES[launcher]):
        os.environ[torch_variable] = _get_required_variable(launcher_variable, launcher)
    if launcher == "slurm" and "MASTER_ADDR" not in os.environ:
        hosts = subprocess.check_output(["scontrol", "show", "hostname", os.environ["SLURM_NODELIST"]], text=True)
        os.environ["MASTER_ADDR"] = hosts.split()[0]
    if "MASTER_ADDR" not in os.environ:
        raise InputError(f"{format_option('launcher', launcher)} needs MASTER_ADDR; set it to the host of rank 0.")
    os.environ.setdefault("MASTER_PORT", _DEFAULT_PORT)
    torch.distributed.init_process_group("gloo")


def leave_group() -> None:
    """Wait for all ranks and destroy the group. A group thread that outlives the interpreter aborts the process."""
    if (group := _get_distributed_module()) is not None:
        group.barrier()
        group.destroy_process_group()


def is_under_torchrun() -> bool:
    """Return whether this process is one of several that `torchrun` has started."""
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and "MASTER_ADDR" in os.environ


@contextmanager
def join_torchrun_group() -> Iterator[None]:
    """Join the process group of `torchrun`, if there is one, and leave it with all ranks after the block."""
    if not is_under_torchrun():
        yield
        return
    import torch

    torch.distributed.init_process_group("gloo", timeout=_PROCESS_GROUP_TIMEOUT)
    yield
    leave_group()  # if a failed rank exited early, torchrun would kill the rank that is still writing


def get_dist_info() -> tuple[int, int]:
    """Return this process's rank and the world size."""
    group = _get_distributed_module()
    return (0, 1) if group is None else (group.get_rank(), group.get_world_size())


def is_main_process() -> bool:
    """Return whether this is the process that writes results and messages."""
    return get_dist_info()[0] == 0


def gather_objects[Item](item: Item) -> list[Item]:
    """Gather one item from every rank, and return them in rank order."""
    group = _get_distributed_module()
    if group is None:
        return [item]
    items = [item] * group.get_world_size()
    group.all_gather_object(items, item)
    return items


def gather_objects_on_main[Item](item: Item) -> list[Item]:
    """Gather one item from every rank. The main rank gets them in rank order, and the others an empty list."""
    group = _get_distributed_module()
    if group is None:
        return [item]
    items = [item] * group.get_world_size() if is_main_process() else None
    group.gather_object(item, items)
    return items or []


def _get_distributed_module() -> Any:
    """Return `torch.distributed` if a group is initialized, without importing PyTorch."""
    module = sys.modules.get("torch.distributed")
    return module if module is not None and module.is_available() and module.is_initialized() else None


def _get_required_variable(variable: str, launcher: str) -> str:
    if variable not in os.environ:
        raise InputError(
            f"{format_option('launcher', launcher)} needs {variable}; start the command with torchrun, srun or mpirun."
        )
    return os.environ[variable]
