"""The rule for which files a command may replace.

An input is never replaced. Any other existing file is replaced only if `overwrite` is set, or if graphdet wrote it,
nobody has edited it, and either it was made from the same input or it is a table, page or drawing that the user named.
"""

import os
import re
import shutil
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from graphdet.errors import InputError, format_option
from graphdet.io.file_sets import get_csv_table_paths, list_constituent_files
from graphdet.io.output_records import OutputRecord, hash_content, read_records, write_record
from graphdet.utils.atomic import BEFORE_RENAME, PathLike

InputPaths = PathLike | Iterable[PathLike | None] | None

_REPORT_SUFFIXES = (".csv", ".tsv", ".html", ".svg", ".pdf")
_GRAPH_COLUMN = re.compile(rb"""(?im)(^|[,;\t\xbf])[ "']*(pos[ _]?x|node[ _]?1([ _]?id)?|wkt_pix)[ "']*([,;\t\r]|$)""")
_HEADER_BYTES = 1 << 14


class OutputReservation:
    """The permission to write an output. Write it inside a `with` block of this object, in any process.

    Attributes:
        path: The path that was reserved.
        files: The files that are written for that path.
    """

    def __init__(
        self,
        path: Path,
        files: Sequence[Path],
        inputs: Sequence[Path],
        named: bool,
        overwrite: bool,
        superseded_files: Sequence[Path],
    ) -> None:
        self.path = path
        self.files = files
        self._inputs = inputs
        self._named = named
        self._overwrite = overwrite
        self._superseded_files = superseded_files
        self._unrecorded_states: dict[Path, tuple[int, ...] | None] = {}

    def check(self) -> None:
        """Raise an `InputError` if writing would destroy a file that must be kept."""
        for file in () if self._overwrite else (*self.files, *self._find_superseded_files()):
            if reason := self._find_reason_to_keep(file):
                raise InputError(f"{file} {reason}; choose another path, or give {format_option('overwrite', True)}.")

    def __enter__(self) -> Path:
        self.check()  # hours may have passed since the reservation
        self._unrecorded_states = {file.resolve(): _get_file_state(file) for file in self.files}
        self._token = BEFORE_RENAME.set(self._record_before_rename)
        return self.path

    def __exit__(self, error_type: object, *details: object) -> None:
        BEFORE_RENAME.reset(self._token)
        del self._token  # it cannot be pickled
        for file, state in self._unrecorded_states.items():
            if _get_file_state(file) not in (state, None):
                write_record(file, self._inputs, file)
        for file in self._find_superseded_files() if error_type is None else ():
            if file.is_dir():
                shutil.rmtree(file)
            else:
                file.unlink()

    def _record_before_rename(self, temporary_path: Path, file: Path) -> None:
        """Record a file before it appears, so that no kill can leave an output whose content is unknown."""
        if file in self._unrecorded_states:
            write_record(file, self._inputs, temporary_path)
            del self._unrecorded_states[file]

    def _find_superseded_files(self) -> list[Path]:
        """Find the outputs of the same inputs that an earlier run wrote under another name."""
        return [
            file
            for file in self._superseded_files
            if file.exists() and self._has_same_inputs(file, self._read_current_records(file))
        ]

    def _read_current_records(self, file: Path) -> list[OutputRecord]:
        """Read the records of the current content of `file`, or else those from before it was edited."""
        content = hash_content(file)
        records = read_records(file, content)
        return [record for record in records if record.content == content] or records

    def _has_same_inputs(self, file: Path, records: Iterable[OutputRecord]) -> bool:
        planned = OutputRecord.from_paths(file, self._inputs, "")
        return any(record.has_inputs_within(planned) for record in records)

    def _find_reason_to_keep(self, file: Path) -> str | None:
        if not file.exists() or _is_empty(file):
            return None
        content = hash_content(file)
        records = read_records(file, content)
        if not records:
            return "exists, and is not known as a result of this input"
        if not (current := [record for record in records if record.content == content]):
            return "has been changed since graphdet wrote it"
        if self._has_same_inputs(file, current) or (self._named and file == self.path and _is_report(file)):
            return None
        return "is the result of another input"


class OutputGuard:
    """The files that one command will write. Reserve them all before the work starts.

    Args:
        inputs: Every path that the command reads, including those given as options. None is skipped.
        overwrite: The value of `--overwrite`.

    Example:
        >>> reservation = Outputs([mask], overwrite).claim_graph(path, made_from=mask)
        >>> graph = mask_to_graph(mask)
        >>> with reservation:
        ...     write_graph(graph, path)
    """

    def __init__(self, inputs: InputPaths, overwrite: bool = False) -> None:
        self._inputs = _list_paths(inputs)
        self._overwrite = overwrite
        self._reserved: dict[str, Path] = {}
        self._input_directories = {_identify_file(path): path for path in self._inputs if path.is_dir()}
        files = [part for path in self._inputs if not path.is_dir() for part in list_constituent_files(path)]
        self._input_files = {_identify_file(file) for file in files}

    def reserve(
        self, path: PathLike, made_from: InputPaths = None, named: bool = True, supersedes: Sequence[Path] = ()
    ) -> OutputReservation:
        """Reserve the path of a mask, image, table or page.

        Args:
            path: The file, or the directory of a Zarr store.
            made_from: The inputs of this output; by default, all inputs of the command.
            named: Whether the user gave this exact path, and not only its directory.
            supersedes: Other paths that an earlier run may have given to the same output. A file there that was made
                from the same inputs is deleted once `path` is written, under the same rule as a replaced file.

        Raises:
            InputError: If the rule forbids writing `path`, or the command has already reserved it.
        """
        return self._reserve(Path(path), [Path(path)], made_from, named, supersedes)

    def reserve_graph(
        self, path: PathLike, made_from: InputPaths = None, supersedes: Sequence[Path] = ()
    ) -> OutputReservation:
        """Like `reserve`, for all files that `write_graph` writes for `path`: a CSV graph has two."""
        superseded_files = [file for other in supersedes for file in _list_graph_files(other)]
        return self._reserve(Path(path), _list_graph_files(Path(path)), made_from, False, superseded_files)

    def _reserve(
        self, path: Path, files: Sequence[Path], made_from: InputPaths, named: bool, superseded_files: Sequence[Path]
    ) -> OutputReservation:
        for file in files:
            _check_writable(file)
            if self._is_input(file):
                raise InputError(f"{file} is an input of this command, which is never replaced; choose another path.")
            # Names that differ only in case or in Unicode normalization are one file on macOS and Windows.
            key = unicodedata.normalize("NFC", str(file.resolve())).casefold()
            if key in self._reserved:
                raise InputError(f"two results would be written to {self._reserved[key]}; give each its own name.")
            self._reserved[key] = file
        inputs = self._inputs if made_from is None else _list_paths(made_from)
        superseded_files = [file for file in superseded_files if file.exists() and not self._is_input(file)]
        reservation = OutputReservation(path, files, inputs, named, self._overwrite, superseded_files)
        reservation.check()
        return reservation

    def _is_input(self, file: Path) -> bool:
        file = file.resolve()
        keys = map(_identify_file, file.parents)
        directories = [self._input_directories[key] for key in keys if key in self._input_directories]
        if any(part.lower().endswith(".zarr") for directory in directories for part in directory.parts):
            return True
        if not file.exists():
            return False
        if file.is_dir() and any(path.resolve().is_relative_to(file) for path in self._inputs):
            return True
        if _identify_file(file) in self._input_files:
            return True
        # A directory of slices may also hold the results of an earlier run.
        return bool(directories) and not read_records(file, hash_content(file))


def _list_paths(paths: InputPaths) -> list[Path]:
    if paths is None or isinstance(paths, str | os.PathLike):
        paths = [paths]
    return [Path(path) for path in paths if path is not None]


def _list_graph_files(path: Path) -> Sequence[Path]:
    return get_csv_table_paths(path) if path.suffix.lower() == ".csv" else [path]


def _identify_file(path: Path) -> tuple[int, int] | Path:
    """Return a key that is equal for all names of one file, through links or in another letter case."""
    if path.exists() and (status := path.stat()).st_ino:
        return status.st_dev, status.st_ino
    return path.resolve()


def _get_file_state(file: Path) -> tuple[int, ...] | None:
    if not file.exists():
        return None
    status = file.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _check_writable(file: Path) -> None:
    if file.exists() and not file.is_file() and file.suffix.lower() != ".zarr":
        description = "a directory" if file.is_dir() else "not a regular file"
        raise InputError(f"cannot write {file}, which is {description}; choose another path.")
    directory = next(parent for parent in file.resolve().parents if parent.exists())
    if not directory.is_dir() or not os.access(directory, os.W_OK):
        raise InputError(f"cannot write {file} ({directory} is not a writable directory); choose another path.")


def _is_empty(file: Path) -> bool:
    """Scripts reserve a name by creating an empty file."""
    return not any(file.iterdir()) if file.is_dir() else file.stat().st_size == 0


def _is_report(file: Path) -> bool:
    """Return whether an existing file is a table, page or drawing, and not an image or a graph."""
    if file.suffix.lower() != ".csv":
        return file.suffix.lower() in _REPORT_SUFFIXES
    with file.open("rb") as table:
        return not _GRAPH_COLUMN.search(table.read(_HEADER_BYTES))
