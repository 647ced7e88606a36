"""File names and their extensions."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from graphdet.errors import InputError

_EXTENSION = re.compile(r"(?i)(\.ome|\.seg(?=\.n(rrd|hdr)$))?(\.zarr\.zip|\.[^.]*(\.gz)?)$")


def get_base_name(path: Path) -> str:
    """Return the file name without its extension: `scan` for `scan.nii.gz`, `scan.ome.tif` and `scan.seg.nrrd`.

    A directory keeps its whole name, unless that ends in `.zarr`.
    """
    name = path.name
    if path.suffix.lower() == ".zarr" or not path.is_dir():
        name = _EXTENSION.sub("", name)
    return unicodedata.normalize("NFC", name)  # macOS stores accents decomposed


def list_files(directory: Path, suffixes: Sequence[str]) -> list[Path]:
    """List the visible entries of `directory` that end in one of the `suffixes`, in any letter case.

    The result is sorted, and empty if the directory does not exist.
    """
    entries = directory.iterdir() if directory.is_dir() else ()
    visible = (path for path in entries if not path.name.startswith((".", "~$")))
    return sorted(path for path in visible if path.name.lower().endswith(tuple(suffixes)))


def match_suffix(path: Path, suffixes: Iterable[str], action: str) -> str:
    """Return the longest of the `suffixes` that `path` ends in, in any letter case.

    Raises:
        InputError: If there is none. Its message says that graphdet cannot do `action`, such as "read images".
    """
    matches = [suffix for suffix in suffixes if path.name.lower().endswith(suffix)]
    if not matches:
        raise InputError(f"graphdet cannot {action} of this type ('{path.suffix}'); use {', '.join(suffixes)}.")
    return max(matches, key=len)
