"""Ordering numbered files as the slices, time points and channels of one image."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphdet.errors import InputError
from graphdet.io.images.raw_array import CHANNEL, SPACE, TIME
from graphdet.io.suffixes import get_base_name

_NUMBER = re.compile(r"(\d+)")
_AXIS_TYPE_BY_PREFIX = {
    **dict.fromkeys(["z", "slice", "plane"], SPACE),
    **dict.fromkeys(["t", "time", "frame"], TIME),
    **dict.fromkeys(["c", "ch", "channel", "w"], CHANNEL),
}


class NumberedFiles(NamedTuple):
    """Files whose names differ only in their numbers.

    Attributes:
        paths: An object array of the files, with an axis for each number that varies.
        axes: The type of each of those axes.
    """

    paths: np.ndarray
    axes: str


def group_numbered_files(paths: Sequence[Path]) -> list[list[Path]]:
    """Group `paths` by their names without the numbers. A file alone in its group, such as a preview, is omitted."""
    groups = defaultdict(list)
    for path in paths:
        groups[_NUMBER.sub("0", get_base_name(path).casefold()), path.suffix.lower()].append(path)
    return [group for group in groups.values() if len(group) > 1]


def arrange_numbered_files(paths: Sequence[Path]) -> NumberedFiles:
    """Order the `paths` of one of the `group_numbered_files`.

    A number after z, t or c, as in `a_z012_c1.tif`, counts slices, time points or channels. Any other counts slices.

    Raises:
        InputError: If a number is missing, or the names do not determine the order.
    """
    numbers = np.array([list(map(int, _NUMBER.findall(get_base_name(path)))) for path in paths])
    varying_fields = [field for field in range(numbers.shape[1]) if np.ptp(numbers[:, field])]
    prefixes = [re.split(r"[^a-z]+", text.rstrip("_-= "))[-1] for text in _NUMBER.split(paths[0].name.lower())[::2]]
    axes = "".join(_AXIS_TYPE_BY_PREFIX.get(prefixes[field], SPACE) for field in varying_fields)
    if not varying_fields or len(set(axes)) < len(axes):
        raise InputError(
            f"the names {paths[0].name} to {paths[-1].name} do not determine an order; "
            "number the slices with one counter."
        )
    counters, indices = zip(*(np.unique(numbers[:, field], return_inverse=True) for field in varying_fields))
    for counter, axis_type in zip(counters, axes):
        steps = np.diff(counter)
        if axis_type == SPACE and np.ptp(steps):
            before_gap = counter[np.argmax(steps > steps.min())]
            raise InputError(f"the slice after number {before_gap} is missing; add it, or renumber the slices.")
    shape = list(map(len, counters))
    if not len(paths) == math.prod(shape) == len(set(zip(*indices))):
        raise InputError(
            f"the directory has {len(paths)} files, but their numbers imply {math.prod(shape)}; add the missing ones."
        )
    arranged = np.empty(shape, object)
    arranged[indices] = paths
    return NumberedFiles(arranged, axes)
