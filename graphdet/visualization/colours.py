"""The edge palette, chosen for contrast on both grey micrographs and red fundus photographs."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

Colour = tuple[int, int, int]

BLACK: Colour = (0, 0, 0)
RAMP_LEVELS = 16
CONVENTIONAL_CLASSES = ("artery", "vein", "capillary")  # always red, blue and green

# From blue to yellow with rising lightness, so that the order is also visible without colour vision.
_RAMP_STOPS = np.array([(60, 135, 255), (0, 205, 255), (70, 255, 140), (255, 255, 40)])
_DEFAULT_COLOUR: Colour = (255, 230, 0)
_CLASS_COLOURS: list[Colour] = [
    (255, 20, 20),
    (40, 110, 255),
    (75, 255, 100),
    (255, 150, 0),
    (170, 100, 255),
    (0, 230, 230),
    (255, 160, 200),
    (0, 150, 110),
]
_OUTLIER_FRACTION = 0.02
_MIN_COUNT_TO_TRIM = 5


def _interpolate_ramp() -> list[Colour]:
    positions = np.linspace(0, len(_RAMP_STOPS) - 1, RAMP_LEVELS)
    channels = [np.interp(positions, range(len(_RAMP_STOPS)), channel) for channel in _RAMP_STOPS.T]
    return list(zip(*np.round(channels).astype(int).tolist()))


PALETTE = [*_interpolate_ramp(), _DEFAULT_COLOUR, *_CLASS_COLOURS]
DEFAULT_COLOUR_INDEX = RAMP_LEVELS  # for an edge without a radius or class


def compute_colour_range(values: np.ndarray) -> tuple[float, float] | None:
    """Return the values at the two ends of the colour ramp, or None if `values` is empty.

    The lowest and highest 2 %, and at least one value at each end, are excluded so that no outlier sets the range.
    """
    if not len(values):
        return None
    trim_count = math.ceil(_OUTLIER_FRACTION * len(values)) if len(values) >= _MIN_COUNT_TO_TRIM else 0
    ranks = [trim_count, len(values) - 1 - trim_count]
    low, high = np.partition(values, ranks)[ranks].tolist()
    if math.isclose(low, high):  # a constant gets the middle colour
        half_width = abs(low) / 2 or 1.0
        return low - half_width, high + half_width
    return low, high


def map_values_to_palette(values: np.ndarray, value_range: tuple[float, float]) -> np.ndarray:
    """Return the `PALETTE` index of each number, on a ramp that spans `value_range`."""
    low, high = value_range
    return (RAMP_LEVELS * (values - low) / (high - low)).clip(0, RAMP_LEVELS - 1).astype(np.uint8)


def assign_class_colours(label_arrays: Iterable[np.ndarray]) -> dict[Any, int]:
    """Return the `PALETTE` index of each class that occurs in `label_arrays`, in legend order.

    Arteries, veins, capillaries and numbered classes have the same colour in every graph. Other names take the
    remaining colours in alphabetical order. "", 0 and NaN are not classes.
    """
    classes = {label for labels in label_arrays for label in np.unique(np.nan_to_num(labels)).tolist() if label}
    names = sorted(label for label in classes if isinstance(label, str))
    offsets: dict[Any, int] = {number: int(number) - 1 for number in sorted(classes - set(names))}
    has_conventional_name = any(name.casefold() in CONVENTIONAL_CLASSES for name in names)
    free_offsets = itertools.cycle(range(has_conventional_name * len(CONVENTIONAL_CLASSES), len(_CLASS_COLOURS)))
    for name in names:
        is_conventional = name.casefold() in CONVENTIONAL_CLASSES
        offsets[name] = CONVENTIONAL_CLASSES.index(name.casefold()) if is_conventional else next(free_offsets)
    return {label: DEFAULT_COLOUR_INDEX + 1 + offset % len(_CLASS_COLOURS) for label, offset in offsets.items()}


def map_classes_to_palette(labels: np.ndarray, class_colours: Mapping[Any, int]) -> np.ndarray:
    """Return the `PALETTE` index of each label, given the result of `assign_class_colours`."""
    classes, inverse = np.unique(labels, return_inverse=True)
    return np.array([class_colours.get(label, DEFAULT_COLOUR_INDEX) for label in classes.tolist()], np.uint8)[inverse]


def build_class_legend(label_arrays: Sequence[np.ndarray]) -> list[tuple[str, int]]:
    """Return a caption and a `PALETTE` index for each class colour; an empty list if there is no class."""
    class_colours = assign_class_colours(label_arrays)
    names_by_colour: dict[int, list[str]] = {}
    for label, colour_index in class_colours.items():
        names_by_colour.setdefault(colour_index, []).append(str(label))
    if class_colours and not all(np.nan_to_num(labels).astype(bool).all() for labels in label_arrays):
        names_by_colour[DEFAULT_COLOUR_INDEX] = ["no class"]
    return [(", ".join(names[:2]) + ", …" * (len(names) > 2), index) for index, names in names_by_colour.items()]
