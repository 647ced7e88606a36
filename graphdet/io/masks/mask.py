"""An image interpreted as a segmentation mask."""

import math
from collections.abc import Mapping

import numpy as np

from graphdet.errors import InputError, format_option
from graphdet.graph import Grid
from graphdet.io.image import Image
from graphdet.io.masks.rules import MaskOptions, PixelFunction, RuleBuilder
from graphdet.io.pixels import (
    Region,
    compute_sample_steps,
    estimate_mode,
    find_no_data,
    make_full_slices,
    make_strided_slices,
)

_SAMPLE_PIXELS = 1 << 22
_LARGE_MASK_SAMPLE_PIXELS = 1 << 24
_MAX_FULL_SAMPLE_PIXELS = 1 << 27  # a larger mask is never read completely to find its labels


class Mask:
    """The foreground and the labels of an image. The rule is derived from a sample, and applies to every region.

    Args:
        image: The pixels, in memory or on disk.
        options: The options that select the foreground.
        name: The name in warnings and errors.
        segment_names: The names that the file declares for its label values.

    Attributes:
        names: The name of each label, by its number in `labels`. A large mask lists those in the sample.
        stored_values: The number that the file stores for each key of `names`; they differ if there is one label.
        inferred_invert: Whether the foreground was inferred to be dark; None if no inference was needed.
        is_soft: Whether the mask has blurred edges or probabilities, and was therefore thresholded.
        doubts: A message for each decision that the user should check.
    """

    def __init__(
        self, image: Image, options: MaskOptions, name: str = "the mask", segment_names: Mapping[int, str] | None = None
    ) -> None:
        if options.label is not None and (options.threshold is not None or options.invert):
            raise InputError(
                f"{format_option('label', options.label)} selects the foreground by itself; "
                f"omit {format_option('threshold')} and {format_option('invert')}."
            )
        self.image = image
        sample = _read_sample(image, needs_all_labels=options.label is not None or not options.infer_background)
        self._nodata = image.nodata or None  # 0 is the background in any case
        self._fill_value = _choose_fill_value(sample, self._nodata)
        filled_sample, is_missing = self._fill_missing(sample)
        builder = RuleBuilder(filled_sample, image, options, name)
        self._rule = builder.build()
        self.stored_values = self._rule.stored_values
        self.names = {
            number: (segment_names or {}).get(self.stored_values[number], label_name)
            for number, label_name in self._rule.names.items()
        }
        self.inferred_invert = builder.inferred_invert
        self.is_soft = builder.is_soft
        is_hidden = is_missing is not None and not filled_sample.any() and not options.invert
        if is_hidden and math.isfinite(self._nodata or math.nan):
            builder.warnings.append(
                f"the mask is empty, because the file declares {self._nodata:g} as no data and all other pixels are 0; "
                f"if those are the vessels, give {format_option('invert', True)}."
            )
        self.doubts = [f"{name}: {warning}" for warning in builder.warnings]

    @property
    def shape(self) -> tuple[int, ...]:
        """The size in pixels along each axis."""
        return self.image.shape

    @property
    def grid(self) -> Grid:
        """The position of the pixels in the world."""
        return self.image.grid

    def foreground(self, region: Region | None = None) -> np.ndarray:
        """Read a `region`, by default the whole mask, as booleans. `mask[region]` does the same."""
        return self._read_region(self._rule.foreground, region)

    def labels(self, region: Region | None = None) -> np.ndarray:
        """Read a `region`, by default the whole mask, as integers: 0 for background, otherwise a key of `names`."""
        return self._read_region(self._rule.labels, region)

    def __getitem__(self, region: Region) -> np.ndarray:
        return self.foreground(region)

    def decode_labels(self, numbers: np.ndarray, use_names: bool = True) -> np.ndarray:
        """Convert `numbers` from `labels` to the file's own: its names if `use_names`, or else its values."""
        distinct, inverse = np.unique(numbers, return_inverse=True)
        if use_names and not all(name.lstrip("-").isdecimal() for name in self.names.values()):
            return np.array([self.names.get(number, str(number or "")) for number in distinct.tolist()], str)[inverse]
        return np.array([self.stored_values.get(number, number) for number in distinct.tolist()], int)[inverse]

    def _read_region(self, rule: PixelFunction, region: Region | None) -> np.ndarray:
        region = tuple(
            slice(*part.indices(size)) for part, size in zip(region or make_full_slices(self.shape), self.shape)
        )
        pixels, is_missing = self._fill_missing(self.image.pixels[region])
        return rule(pixels) if is_missing is None else rule(pixels) * ~is_missing

    def _fill_missing(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Return `pixels` with the fill value in place of no-data, and the no-data mask, or None if it is empty."""
        if self._nodata is None and pixels.dtype.kind != "f":
            return (pixels.astype(np.uint8) if pixels.dtype == bool else pixels), None
        is_missing = find_no_data(pixels, self._nodata)
        if not is_missing.any():
            return pixels, None
        return np.where(is_missing[..., None], self._fill_value, pixels), is_missing


def _read_sample(image: Image, needs_all_labels: bool) -> np.ndarray:
    """Read complete rows, because labels and blurred edges differ in how one pixel follows another."""
    pixel_count = math.prod(image.shape)
    if pixel_count > _MAX_FULL_SAMPLE_PIXELS:
        sample_sizes = [_LARGE_MASK_SAMPLE_PIXELS]
    else:
        sample_sizes = [pixel_count] if needs_all_labels else [_SAMPLE_PIXELS, pixel_count]
    for sample_size in sample_sizes:
        steps = (*compute_sample_steps(image.shape[:-1], max(sample_size // image.shape[-1], 1)), 1)
        sample = image.pixels[make_strided_slices(make_full_slices(image.shape), steps)]
        if max(steps) == 1 or (sample != sample[(0,) * len(steps)]).any():  # a uniform one may have missed a vessel
            break
    return sample


def _choose_fill_value(sample: np.ndarray, nodata: float | None) -> np.ndarray:
    """Return the most frequent pixel, or zero if no-data is more frequent and therefore is the background."""
    zero = np.zeros(sample.shape[-1], sample.dtype)
    is_missing = find_no_data(sample, nodata)
    if is_missing.all() or not is_missing.any():
        return zero
    mode, fraction = estimate_mode(sample[~is_missing])
    return mode if fraction * (~is_missing).mean() > is_missing.mean() else zero
