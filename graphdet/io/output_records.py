"""Records of the inputs from which each output was made, kept outside the output's content and directory.

A record holds only hashes. It is stored in the user's cache and, on Linux, in an extended attribute of the output,
which outlives the cache of a container.
"""

import hashlib
import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from graphdet.io.file_sets import list_constituent_files
from graphdet.utils.cache import get_cache_path, hash_values

_ATTRIBUTE = "user.graphdet.origin"
_MAX_HASHED_BYTES = 1 << 28  # a larger file is identified by its size and modification time


class OutputRecord(NamedTuple):
    """The content and the inputs of an output.

    Attributes:
        content: The hash of the output as it was written.
        absolute: The hash of each input's absolute path.
        relative: The hash of each input's path relative to the output, which survives moving a whole project.
    """

    content: str
    absolute: list[str]
    relative: list[str]

    @classmethod
    def from_paths(cls, output: Path, inputs: Sequence[Path], content: str) -> Self:
        """Create the record of an `output` that is made from `inputs` and has the hash `content`."""
        directory = output.resolve().parent
        paths = [path.resolve() for path in inputs]
        relative = [os.path.relpath(path, directory) if path.drive == directory.drive else str(path) for path in paths]
        return cls(content, [hash_values(str(path)) for path in paths], [hash_values(path) for path in relative])

    def has_inputs_within(self, other: OutputRecord) -> bool:
        """Return whether `other` has the same inputs and possibly more, like a study that has gained an image."""
        if not self.absolute:
            return not other.absolute
        return set(self.absolute) <= set(other.absolute) or set(self.relative) <= set(other.relative)


def hash_content(path: Path) -> str:
    """Return a hash that changes when a file, or a file in a directory, is edited."""
    if path.is_file() and path.stat().st_size <= _MAX_HASHED_BYTES:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return hash_values(
        [(part.name, part.stat().st_size, part.stat().st_mtime_ns) for part in list_constituent_files(path)]
    )


def read_records(output: Path, content: str) -> list[OutputRecord]:
    """Read all records of an existing `output` whose hash is `content`, including those from before an edit."""
    readers = [path.read_bytes for path in _list_record_paths(output, content)]
    if sys.platform == "linux":
        readers.append(lambda: os.getxattr(output, _ATTRIBUTE))
    records = []
    for read in readers:
        with suppress(OSError, ValueError, TypeError):  # missing or truncated
            records.append(OutputRecord(*json.loads(read())))
    return records


def write_record(output: Path, inputs: Sequence[Path], current_path: Path) -> None:
    """Record that `output` is made from `inputs`. Its content is at `current_path`, which may yet be renamed to it."""
    record = OutputRecord.from_paths(output, inputs, hash_content(current_path))
    text = json.dumps(record)
    for path in _list_record_paths(output, record.content):
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    if sys.platform == "linux":
        with suppress(OSError):
            os.setxattr(current_path, _ATTRIBUTE, text.encode())


def _list_record_paths(output: Path, content: str) -> list[Path]:
    """One record is found by path, even after an edit, and the other by content, even after a move."""
    keys = hash_values(str(output.resolve())), hash_values(output.name, content)
    return [get_cache_path("origins", key) for key in keys]
