"""Which files a dataset reads, and telling whether two datasets hold the same."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from graphdet.io.cases import Case
from graphdet.io.file_sets import list_constituent_files
from graphdet.utils.cache import hash_values

# An image is hashed whole up to these limits, and beyond them by evenly spread samples.
_MAX_HASHED_FILES = 32
_MAX_HASHED_BLOCKS = 16
_BLOCK_BYTES = 1 << 18


def list_cases(dataset: Any) -> list[Case]:
    """List the cases of a `GraphDataset`, or of all those inside a dataset that wraps others."""
    wrapped = [*getattr(dataset, "datasets", ()), getattr(dataset, "dataset", None)]
    inner = [case for part in wrapped if part is not None for case in list_cases(part)]
    return [*getattr(dataset, "cases", ()), *inner]


def list_case_files(cases: Iterable[Case]) -> list[Path]:
    """List the images, labels and masks of some cases."""
    return [path for case in cases for path in (case.image, case.label, case.mask, case.classes) if path is not None]


def compute_case_fingerprints(cases: Iterable[Case]) -> dict[str, str]:
    """Map the name of each case to a hash of its files, which does not depend on where they lie."""
    fingerprints: dict[str, str] = {}
    for case in cases:
        contents = [_hash_content(path) for path in list_case_files([case])]
        choices = str(case.channel), str(case.chosen_label)
        # The datasets inside a mixed one may use one name twice.
        fingerprints[case.name] = hash_values(fingerprints.get(case.name), contents, case.band, choices)
    return fingerprints


def _hash_content(path: Path) -> str:
    parts = list_constituent_files(path)
    digest = hashlib.sha256(repr([part.stat().st_size for part in parts]).encode())
    for part in parts[:: len(parts) // _MAX_HASHED_FILES + 1]:
        size = part.stat().st_size
        with part.open("rb") as file:
            for offset in range(0, size, max(_BLOCK_BYTES, size // _MAX_HASHED_BLOCKS)):
                file.seek(offset)
                digest.update(file.read(_BLOCK_BYTES))
    return digest.hexdigest()
