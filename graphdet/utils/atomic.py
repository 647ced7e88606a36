"""Atomic writes, which either complete or leave the destination unchanged."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from graphdet.errors import InputError

PathLike = str | os.PathLike[str]
TEMPORARY_PREFIX = ".partial-"

# If set, is called with the finished temporary path and its destination, just before the rename.
BEFORE_RENAME: ContextVar[Callable[[Path, Path], object] | None] = ContextVar("before_rename", default=None)


@contextmanager
def atomic_path(path: PathLike, replace_directory: bool = False) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and rename it to `path` if the block succeeds.

    Args:
        path: The destination. Missing parent directories are created.
        replace_directory: Whether to replace a non-empty directory at `path`, such as a Zarr store.
    """
    path = Path(path).resolve()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # In its own directory the temporary file keeps its name, from which writers choose the format.
        directory = tempfile.mkdtemp(prefix=TEMPORARY_PREFIX, dir=path.parent)
        try:
            temporary_path = Path(directory, path.name)
            yield temporary_path
            if temporary_path.is_file():
                with open(temporary_path, "rb+") as file:
                    os.fsync(file.fileno())
            if (callback := BEFORE_RENAME.get()) is not None:
                callback(temporary_path, path)
            if replace_directory and path.is_dir():
                path.rename(Path(directory, f"old-{path.name}"))
            os.replace(temporary_path, path)
        finally:
            shutil.rmtree(directory, ignore_errors=True)
    except OSError as error:
        raise InputError(f"cannot write {path} ({error.strerror or error}); choose another path.") from error


def write_json(content: object, path: PathLike) -> None:
    """Write `content` atomically as one line of JSON."""
    with atomic_path(path) as temporary_path:
        temporary_path.write_text(json.dumps(content, allow_nan=False) + "\n")
