"""Selecting the named structures of a segmentation file: Slicer's `.seg.nrrd`, DICOM SEG or OME-Zarr labels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from graphdet.errors import InputError, format_option
from graphdet.io.channels import split_choice
from graphdet.io.image import Image, NamedSegment
from graphdet.io.pixels import LazyPixels, Region, to_ranges, to_slice

_MAX_VALUES_PER_READ = 1 << 24  # a file may have a hundred layers, which must not all be in memory at full size


def merge_segments(image: Image, label: int | str | Sequence[int | str] | None = None) -> tuple[Image, dict[int, str]]:
    """Merge the layers of a segmentation into one label image, without reading pixels.

    Args:
        image: An image with `segments`.
        label: The segments to keep, by name or number, in a list or separated by commas. None keeps all.

    Returns:
        A one-channel image whose background is 0, and the name of each label value. Where the selected segments
        overlap, the one that the file lists first is kept.
    """
    segments = _number_segments(image.segments)
    if label is not None:
        items = split_choice(label, [segment.name for segment in image.segments])
        selected = {number for item in items for number in _find_numbers(item, segments)}
        segments = {number: segment for number, segment in segments.items() if number in selected}
    names = {number: segment.name for number, segment in segments.items()}
    if label is None and image.channels == 1:  # this keeps values that the file gives no name
        return replace(image, segments=()), names

    def read(region: Region) -> np.ndarray:
        first_axis, *other_axes = to_ranges(region, image.shape)
        labels = np.zeros([len(first_axis), *map(len, other_axes)], np.min_scalar_type(max(segments)))
        step = max(_MAX_VALUES_PER_READ // max(math.prod(labels.shape[1:]) * image.channels, 1), 1)
        for start in range(0, len(first_axis), step):
            layers = image.pixels[to_slice(first_axis[start : start + step]), *region[1:]]
            for number, segment in reversed(segments.items()):
                labels[start : start + step][layers[..., segment.layer] == segment.value] = number
        return labels[..., None]

    return replace(image, pixels=LazyPixels((*image.shape, 1), read), stains=None, segments=()), names


def _number_segments(segments: Sequence[NamedSegment]) -> dict[int, NamedSegment]:
    """Number each segment by its pixel value, or after all values if a segment in another layer has that number."""
    numbered: dict[int, NamedSegment] = {}
    last_number = max(segment.value for segment in segments)
    for segment in segments:
        last_number += segment.value in numbered
        numbered[last_number if segment.value in numbered else segment.value] = segment
    return numbered


def _find_numbers(item: str, segments: Mapping[int, NamedSegment]) -> list[int]:
    numbers = [number for number, segment in segments.items() if segment.name.strip().casefold() == item]
    if not numbers and item.isdecimal() and int(item) in segments:
        numbers = [int(item)]
    if not numbers:
        listing = ", ".join(f"{number}: {segment.name}" for number, segment in segments.items())
        raise InputError(f"the file has no segment '{item}'; set {format_option('label')} to one of {listing}.")
    return numbers
