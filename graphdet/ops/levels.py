"""The layout of several feature maps along one flattened axis of cells."""

import itertools
import math

Shapes = tuple[tuple[int, ...], ...]  # the array shape of each level


def compute_level_starts(shapes: Shapes) -> list[int]:
    """Return the index of the first cell of each level."""
    return list(itertools.accumulate(map(math.prod, shapes[:-1]), initial=0))
