"""Opening segmentation masks in the forms in which users save them."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from graphdet.errors import InputError, format_shape, wrap_read_errors
from graphdet.graph import Grid
from graphdet.graph.ragged import choose_even_indices
from graphdet.io.alignment import align_image_to_grid
from graphdet.io.channels import ChannelChoice
from graphdet.io.image import Image
from graphdet.io.images import MAX_EAGER_VALUES, ImageSource, open_image, to_image_source
from graphdet.io.images.raw_array import CHANNEL, SPACE, TIME
from graphdet.io.masks.mask import Mask
from graphdet.io.masks.polarity import PolarityError
from graphdet.io.masks.rules import LabelChoice, MaskOptions
from graphdet.io.masks.values import MAX_ONE_HOT_CLASSES, is_one_hot
from graphdet.io.pixels import LazyPixels, sample_pixels
from graphdet.io.segments import merge_segments
from graphdet.utils.atomic import PathLike

READING_OPTIONS = ("threshold", "invert", "label", "channel")  # the keys of `mask_options` that `open_mask` takes
MAX_POLARITY_VOTES = 32  # masks that are read to decide the polarity of a directory or dataset

_UNANIMOUS_VOTES = 3  # the vote ends early if this many masks agree and none differs
_ONE_HOT_SAMPLE_PIXELS = 1 << 14
_MAX_CLASSES_AS_SLICES = 8
_BITMAP_SUFFIXES = (".png", ".bmp", ".gif", ".tif", ".tiff")  # one bit per pixel means black and white in these


def open_mask(
    mask: PathLike | ImageSource | Image,
    threshold: float | None = None,
    invert: bool | None = None,
    label: LabelChoice = None,
    channel: ChannelChoice = None,
    *,
    infer_background: bool = True,
    group_invert: bool | None = None,
    grid: Grid | None = None,
    lazy_above: float = MAX_EAGER_VALUES,
) -> Mask:
    """Open a mask and determine its foreground by the rules in docs/masks.md.

    Args:
        mask: A file, a directory of slices, a source from `graphdet.io.inputs.find_images`, or an image.
        threshold: The foreground is above this value.
        invert: Whether the foreground is darker than the background. None infers it, except in a 0/1 mask.
        label: The labels to keep, by number or by the name of a colour, channel or segment.
        channel: The channel to read, if the file has several masks as channels.
        infer_background: False for regions of interest and class maps, in which 0 is always the background.
        group_invert: The result of `infer_polarity` for the mask's directory or dataset.
        grid: The grid of the mask file's image. A cropped or reoriented mask is aligned with it by its affine.
        lazy_above: A mask with more values than this stays on disk, and is read region by region.

    Raises:
        InputError: If the file is unreadable, is not a mask, does not fit `grid`, or has an ambiguous foreground.
    """
    options = MaskOptions(threshold, invert, label, infer_background, group_invert)
    if isinstance(mask, Image):
        return _create_mask(mask, options, "the mask", lazy_above=0)
    source = to_image_source(mask, channel)
    image = open_one_hot(source) or open_image(source)
    with wrap_read_errors(source.path, "mask"):
        if grid is not None and (image.segments or _is_displaced_crop(image, grid)):
            image = align_image_to_grid(image, grid)
        if grid is not None and image.shape != grid.shape:
            raise InputError(
                f"{source} is {format_shape(image.shape)} but its image is {format_shape(grid.shape or ())}; "
                "they must share one grid."
            )
        if source.path.suffix.lower() in _BITMAP_SUFFIXES:
            image = _convert_bits_to_grey(image)
        return _create_mask(image, options, str(source), lazy_above)


def read_mask(
    path: PathLike | ImageSource,
    threshold: float | None = None,
    invert: bool | None = None,
    label: LabelChoice = None,
    channel: ChannelChoice = None,
) -> tuple[np.ndarray, Grid]:
    """Read the whole foreground of a mask, and its grid. The arguments are those of `open_mask`."""
    mask = open_mask(path, threshold, invert, label, channel, lazy_above=math.inf)
    return mask.foreground(), mask.grid


def infer_polarity(sources: Sequence[ImageSource], options: Mapping[str, Any]) -> bool | None:
    """Decide once for the masks of a directory or dataset whether their foreground is dark.

    Args:
        sources: The masks. An evenly spaced sample of them votes, each by the rule for a single mask.
        options: The user's `READING_OPTIONS`.

    Returns:
        The `group_invert` of `open_mask`; None if the vote is inconclusive, or `options` make it unnecessary.
    """
    if len(sources) < 2 or any(options.get(name) is not None for name in ("threshold", "invert", "label")):
        return None
    votes: Counter[bool | None] = Counter()  # None counts the ambiguous masks
    for index in choose_even_indices(len(sources), MAX_POLARITY_VOTES):
        with suppress(InputError):  # an unreadable mask is reported when it is traced
            try:
                votes[bool(open_mask(sources[index], channel=options.get("channel")).inferred_invert)] += 1
            except PolarityError:
                votes[None] += 1
        if max(votes[True], votes[False]) == votes.total() == _UNANIMOUS_VOTES:
            break
    if votes[True] > votes[False]:
        return True
    # Dense crops are ambiguous, but so are most small or 3D masks with dark vessels.
    return False if votes[False] > votes[True] and 3 * votes[False] >= votes.total() else None


def open_one_hot(source: ImageSource) -> Image | None:
    """Open a one-hot mask whose class axis is stored as time or depth, as in 4D NIfTI files and bare arrays.

    Returns:
        The image with the classes as its channels, or None if the file is not such a mask.
    """
    has_explicit_axes = source.time is not None or source.axes is not None or source.tiles
    if has_explicit_axes or source.path.suffix.lower() in (".png", ".jpg", ".jpeg"):
        return None
    with wrap_read_errors(source.path, "mask"):
        stored = source.open_raw_array()
        spatial_axes = [axis for axis, axis_type in enumerate(stored.axes) if axis_type == SPACE]
        shortest = min(spatial_axes, key=stored.shape.__getitem__, default=0)
        is_volume = stored.time_point_count == 1 and len(spatial_axes) == 3
        if 1 < stored.time_point_count <= MAX_ONE_HOT_CLASSES:
            classes = stored._replace(axes=stored.axes.replace(TIME, CHANNEL))
        elif is_volume and 1 < stored.shape[shortest] <= _MAX_CLASSES_AS_SLICES:
            axes = stored.axes[:shortest] + CHANNEL + stored.axes[shortest + 1 :]
            classes = stored._replace(axes=axes, grid=stored.grid.without_axis(spatial_axes.index(shortest)))
        else:
            return None
        if not is_one_hot(sample_pixels(classes.to_image(source.path).pixels, _ONE_HOT_SAMPLE_PIXELS)):
            return None
        return classes.with_channel(source.channel).to_image(source.path)


def _create_mask(image: Image, options: MaskOptions, name: str, lazy_above: float) -> Mask:
    segment_names = None
    if image.segments:  # such a file declares 0 as its background
        image, segment_names = merge_segments(image, options.label)
        options = options._replace(label=None, infer_background=False)
    if math.prod(image.pixels.shape) <= lazy_above:
        image = replace(image, pixels=image.array())
    return Mask(image, options, name, segment_names)


def _is_displaced_crop(image: Image, grid: Grid) -> bool:
    """A mask of another shape but with its image's affine is more probably the wrong file than a crop."""
    has_same_affine = grid.affine is not None and np.array_equal(image.grid.get_affine(len(image.shape)), grid.affine)
    return image.shape != grid.shape and not has_same_affine


def _convert_bits_to_grey(image: Image) -> Image:
    """Read boolean pixels as 0 and 255, so that a black-and-white bitmap is not taken for a 0/1 mask."""

    def read_region(region: tuple[slice, ...]) -> np.ndarray:
        pixels = image.pixels[region]
        return pixels * np.uint8(255) if pixels.dtype == bool else pixels

    return replace(image, pixels=LazyPixels(image.pixels.shape, read_region))
