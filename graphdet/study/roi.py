"""Reading regions of interest."""

from typing import NamedTuple

import numpy as np

from graphdet.graph import Grid
from graphdet.io.images import ImageSource
from graphdet.io.masks import open_mask

_BINARY_MASK_VALUES = (254, 255, 65535)  # foreground values that mark a binary mask, and are not labels


class RoiImage(NamedTuple):
    """A label image, before it is registered to the image of a graph."""

    description: str  # for messages
    labels: np.ndarray
    grid: Grid
    names: dict[int, str]  # of the labels, if they are colours, channels or named segments
    warnings: list[str]


def open_roi(source: np.ndarray | ImageSource) -> RoiImage:
    """Read a mask or label image in which 0 is outside all regions, however few pixels have that value."""
    if isinstance(source, np.ndarray):
        return RoiImage("the array of regions", source, Grid(source.shape), {}, [])
    mask = open_mask(source, infer_background=False)
    labels = mask.labels()
    are_numbers = all(name.isdecimal() for name in mask.names.values())
    if len(mask.names) != 1:
        return RoiImage(str(source), labels, mask.grid, {} if are_numbers else dict(mask.names), mask.doubts)
    # A binary mask is region 1. The only visible region of an atlas keeps its label, as in the other images.
    (value,) = mask.stored_values.values()
    value = value if are_numbers and value >= 1 and value not in _BINARY_MASK_VALUES else 1
    return RoiImage(str(source), labels * np.min_scalar_type(value).type(value), mask.grid, {}, mask.doubts)
