"""Checks and a lock that reserve a work directory for one training."""

import shutil
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from graphdet.checkpoints import find_latest_checkpoint
from graphdet.errors import InputError, format_option
from graphdet.io import PathLike
from graphdet.utils.atomic import TEMPORARY_PREFIX

_LOCK_NAME = "training.lock"


def check_work_dir(work_dir: PathLike, resume: bool, load_from: PathLike | None) -> None:
    """Raise an `InputError` if `work_dir` has checkpoints, unless the training resumes from the latest of them.

    Args:
        work_dir: The training's output directory.
        resume: Whether the training continues an earlier one.
        load_from: The checkpoint that the training starts or resumes from.
    """
    if not any(Path(work_dir).glob("*.pth")):
        return
    if not resume:
        raise InputError(
            f"{work_dir} has checkpoints of an earlier run; add {format_option('resume', True)}, "
            f"or choose another {format_option('work_dir')}."
        )
    latest = find_latest_checkpoint(work_dir)
    if latest is None or load_from is None:
        return
    if Path(load_from).resolve() not in (Path(latest).resolve(), Path(work_dir).resolve()):
        raise InputError(
            f"resuming from {load_from} would overwrite {latest}; choose another {format_option('work_dir')}."
        )


def lock_work_dir(work_dir: PathLike) -> BaseFileLock:
    """Acquire and return the lock of `work_dir`. The operating system releases it if the process ends.

    Raises:
        InputError: If another training is running there.
    """
    Path(work_dir).mkdir(parents=True, exist_ok=True)
    lock = FileLock(Path(work_dir, _LOCK_NAME), thread_local=False)
    try:
        with suppress(NotImplementedError):  # some cluster file systems have no locks
            lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"another training is running in {work_dir}; choose another {format_option('work_dir')}."
        ) from None
    return lock


def remove_temporary_files(work_dir: PathLike) -> None:
    """Delete the half-written files of a training that was killed."""
    for directory in Path(work_dir).glob(f"{TEMPORARY_PREFIX}*"):
        shutil.rmtree(directory, ignore_errors=True)
