"""Reducing the channels of a mask to one value per pixel: a grey level, a colour or a class index."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from graphdet.errors import InputError, format_option
from graphdet.io.channels import format_channels, suggest_axes
from graphdet.io.image import Image

BLACK = 0x000000
WHITE = 0xFFFFFF
MAX_ONE_HOT_CLASSES = 64
PROBABILITY_TOLERANCE = 0.02  # rounding error of a probability, and of the sum over classes

_COLOUR_NAMES = {
    BLACK: "black",
    0x0000FF: "blue",
    0x00FF00: "green",
    0x00FFFF: "cyan",
    0xFF0000: "red",
    0xFF00FF: "magenta",
    0xFFFF00: "yellow",
    WHITE: "white",
}


class ChannelDecoder(NamedTuple):
    """The interpretation of a mask's channels.

    Attributes:
        decode: Maps (..., channels) pixels to (...) values.
        encoding: "grey", "colour" for 0xRRGGBB values, or "class" for channel indices.
        first_class: The value of the first channel; 1 if no channel holds the background.
    """

    decode: Callable[[np.ndarray], np.ndarray]
    encoding: Literal["grey", "colour", "class"]
    first_class: int = 0


def choose_decoder(sample: np.ndarray, image: Image) -> ChannelDecoder:
    """Choose the decoder for the mask `image` from a channels-last `sample` of it without missing pixels.

    Raises:
        InputError: If the channels are separate images, of which the user must choose one.
    """
    if image.stains is None and all((sample[..., 0] == plane).all() for plane in np.moveaxis(sample, -1, 0)[1:3]):
        return ChannelDecoder(lambda pixels: pixels[..., 0], "grey")
    if (image.stains is not None or sample.max() <= 1 + PROBABILITY_TOLERANCE) and is_one_hot(sample):
        return ChannelDecoder(lambda pixels: pixels.argmax(-1).astype(np.uint8), "class")
    if image.stains is None and image.channels >= 3:
        max_value = 1 if sample.max() <= 1 else 255 if sample.max() <= 255 else 65535
        return ChannelDecoder(lambda pixels: pack_colours(pixels, max_value), "colour")
    is_set = sample != 0
    is_binary = (sample[is_set] == sample.max()).all()
    if is_binary and (image.stains is None or is_set.sum(-1).max() <= 1):
        return ChannelDecoder(lambda pixels: (pixels.argmax(-1) + 1).astype(np.uint8) * pixels.any(-1), "class", 1)
    names = image.stains or [""] * image.channels
    raise InputError(
        f"the file has {format_channels(names)}, which are not the classes of one mask; "
        f"choose one with {format_option('channel')}.{suggest_axes(names)}"
    )


def is_one_hot(sample: np.ndarray) -> bool:
    """Return whether the last axis holds one-hot classes or their probabilities, whose sum is constant."""
    if not 1 < sample.shape[-1] <= MAX_ONE_HOT_CLASSES or sample.min() < -PROBABILITY_TOLERANCE:
        return False
    total = sample.sum(-1, dtype=np.float32)
    has_confident_pixels = sample.max() > 0.9 * total.max()
    return bool(has_confident_pixels and np.ptp(total) <= PROBABILITY_TOLERANCE * total.max())


def pack_colours(pixels: np.ndarray, max_value: int = 255) -> np.ndarray:
    """Convert channels-last RGB `pixels`, whose channels range up to `max_value`, to 0xRRGGBB."""
    is_8_bit = pixels.dtype == np.uint8 and max_value == 255
    levels = pixels[..., :3] if is_8_bit else pixels[..., :3] * (255 / max_value) + 0.5
    red, green, blue = np.moveaxis(levels, -1, 0).astype(np.int32)
    return red << 16 | green << 8 | blue


def unpack_colours(colours: np.ndarray | int) -> np.ndarray:
    """Convert 0xRRGGBB `colours` to (..., 3) red, green and blue."""
    return np.stack([colours >> 16, colours >> 8 & 255, colours & 255], -1).astype(np.int16)


def name_colours(colours: list[int]) -> dict[float, str]:
    """Name each 0xRRGGBB colour after the nearest pure colour, or as `#rrggbb` if that name would not be unique."""
    pure_colours, names = unpack_colours(np.array(list(_COLOUR_NAMES))), list(_COLOUR_NAMES.values())
    nearest = [int(abs(pure_colours - unpack_colours(colour)).sum(-1).argmin()) for colour in colours]
    counts = np.bincount(nearest, minlength=1)
    return {colour: names[index] if counts[index] == 1 else f"#{colour:06x}" for colour, index in zip(colours, nearest)}
