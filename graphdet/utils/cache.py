"""The cache of results that can be recomputed: its location, keys and pruning."""

import functools
import hashlib
import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

import platformdirs

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_DAY = 24 * 3600
_MAX_IDLE_SECONDS = 30 * _DAY
_MAX_IDLE_SECONDS_BY_KIND = {"origins": 365 * _DAY}  # a lost record makes the user pass --overwrite
_MAX_BYTES_PER_KIND = 5 << 30
_ENTRY_NAME = re.compile(r"[0-9a-f]{32,64}(\.\w+)?")  # GRAPHDET_CACHE may point at a directory with other files


def get_cache_directory(kind: str) -> Path:
    """Return the directory for one `kind` of result, in `GRAPHDET_CACHE` or the user's cache. It may not exist."""
    return Path(os.environ.get("GRAPHDET_CACHE") or platformdirs.user_cache_dir("graphdet"), kind)


def get_cache_path(kind: str, key: str) -> Path:
    """Return the path of the entry whose name is the hash `key`, and mark it as used if it exists.

    The other entries of that `kind` are pruned at most once a day.
    """
    directory = get_cache_directory(kind)
    marker = directory.with_name(f".{kind}-pruned")
    with suppress(OSError):
        os.utime(directory / key)
    with suppress(OSError):
        if directory.is_dir() and (not marker.exists() or time.time() - marker.stat().st_mtime > _DAY):
            marker.touch()
            prune_cache(kind)
    return directory / key


def prune_cache(kind: str) -> None:
    """Delete the entries of a `kind` that have long been unused, and the least recently used beyond the size limit."""
    entries = [path for path in get_cache_directory(kind).iterdir() if _ENTRY_NAME.fullmatch(path.name)]
    idle_seconds = {path: time.time() - path.lstat().st_mtime for path in entries}
    max_idle_seconds = _MAX_IDLE_SECONDS_BY_KIND.get(kind, _MAX_IDLE_SECONDS)
    total_bytes = 0
    for path in sorted(entries, key=idle_seconds.__getitem__):
        total_bytes += sum(file.lstat().st_size for file in [path, *path.rglob("*")])
        # An entry that was used within a day may belong to a running process.
        if idle_seconds[path] > (max_idle_seconds if total_bytes <= _MAX_BYTES_PER_KIND else _DAY):
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)


def hash_values(*values: object) -> str:
    """Return a short hash of built-in `values`, usable as a file name."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]


@functools.cache
def hash_source_code(*packages: str) -> str:
    """Return a hash of the source code of some of graphdet's `packages`, such as "graph" and "io"."""
    files = [file for package in packages for file in sorted((_PACKAGE_DIRECTORY / package).rglob("*.py"))]
    return hash_values([hashlib.sha256(file.read_bytes()).digest() for file in files])
