"""Conversion between `Image` objects and napari's layers."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from graphdet.errors import InputError, format_shape
from graphdet.graph import Grid
from graphdet.io import Image, open_image, read_image
from graphdet.io.images import MAX_EAGER_VALUES, ImageSource, read_grid
from graphdet.io.pixels import LazyPixels
from graphdet.io.suffixes import get_base_name

LayerData = tuple[Any, dict[str, Any], str]

_ORIGIN_KEY = "graphdet image"  # of the `_LayerOrigin` in a layer's metadata
_MAX_COARSEST_VALUES = 1 << 24  # of the coarsest pyramid level, which the 3D view shows
_MAX_COARSEST_SIZE = 2048  # that level must fit in a texture
_CONTRAST_SAMPLE_SIZE = {2: 1024, 3: 128}  # the central box that sets a large image's contrast
_STAIN_COLOURMAPS = ("green", "magenta", "cyan", "yellow", "red", "blue")


class LazyPyramidLevel:
    """An array-like view of every `stride`-th pixel of a grey or RGB image. It reads only the indexed region."""

    def __init__(self, image: Image, stride: int) -> None:
        self._pixels = image.pixels
        self._indices = [range(0, size, stride) for size in image.shape]
        self.shape = (*map(len, self._indices), *[image.channels] * (image.channels > 1))
        self.ndim = len(self.shape)
        self.size = math.prod(self.shape)
        self.dtype = image.pixels[(slice(0, 1),) * len(image.shape)].dtype

    def __getitem__(self, key: Any) -> np.ndarray:
        keys = [*(key if isinstance(key, tuple) else (key,))]
        keys += [slice(None)] * (self.ndim - len(keys))
        spans = [indices[axis_key] for indices, axis_key in zip(self._indices, keys)]
        region = [
            slice(span.start, span.stop, span.step) if isinstance(span, range) else slice(span, span + 1)
            for span in spans
        ]
        squeeze_keys = [slice(None) if isinstance(span, range) else 0 for span in spans]
        channel_key = keys[len(spans)] if len(keys) > len(spans) else 0
        return self._pixels[tuple(region)][*squeeze_keys, channel_key]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


@dataclass(frozen=True, eq=False)
class _LayerOrigin:
    """The image that a layer was created from, and the full-resolution array that the layer was given."""

    image: Image
    source: ImageSource
    array: Any

    def __deepcopy__(self, memo: dict) -> Self:
        return self  # napari deep-copies layer metadata, and this holds all pixels


def read_image_layers(
    source: ImageSource, spacing: list[float] | None = None, unit: str | None = None
) -> list[LayerData]:
    """Return one layer for a grey or RGB image, or one for each stain. A large image is read lazily.

    Args:
        source: The image.
        spacing: Overrides the file's pixel size.
        unit: The unit of the spacing.
    """
    name = get_base_name(source.path)
    image = open_image(source)
    if image.channels == 1 or (image.channels == 3 and image.stains is None):
        return [_read_layer(source, spacing, unit, name=name)]
    layers = []
    for index, stain in enumerate(image.stains or [""] * image.channels):
        style = {"colormap": _STAIN_COLOURMAPS[index % len(_STAIN_COLOURMAPS)], "blending": "additive"}
        channel = index if source.channel is None else stain  # after a selection, indices differ from the file's
        stain_source = replace(source, channel=channel)
        layers.append(_read_layer(stain_source, spacing, unit, name=f"{name} {stain or index}", **style))
    return layers


def get_layer_image(layer: Any) -> Image:
    """Return the full-resolution image of an image or labels layer, unread. A user-set scale becomes its spacing."""
    if layer.ndim not in (2, 3):
        raise InputError(f"the layer '{layer.name}' is {format_shape(layer.data.shape)}; choose one with 2 or 3 axes.")
    array = layer.data[0] if layer.multiscale else layer.data
    origin = layer.metadata.get(_ORIGIN_KEY)
    if origin is not None and array is origin.array:
        image = origin.image
    else:  # opened by another reader, or created or changed in napari
        image = _wrap_array(array, getattr(layer, "rgb", False))
        grid = _read_layer_grid(layer, image)
        image = Image(image.pixels, grid.spacing, grid.affine, grid.crs, grid.unit, grid.space)
    scale = abs(np.asarray(layer.scale, float))
    if (scale == 1).all() or (image.spacing is not None and np.allclose(scale, image.spacing, atol=0)):
        return image
    return image.with_spacing(scale.tolist())


def get_layer_source(layer: Any) -> ImageSource | None:
    """Return the source of a layer, or None if it was not read from a file."""
    if _ORIGIN_KEY in layer.metadata:
        return layer.metadata[_ORIGIN_KEY].source
    return ImageSource(Path(layer.source.path)) if layer.source.path else None


def _read_layer(source: ImageSource, spacing: list[float] | None, unit: str | None, **options: Any) -> LayerData:
    image = read_image(source, lazy_above=MAX_EAGER_VALUES).with_spacing(spacing, unit)
    options |= {"rgb": image.channels == 3, "scale": image.spacing}
    if isinstance(image.pixels, np.ndarray):
        array = image.pixels if options["rgb"] else image.pixels[..., 0]
        return array, options | {"metadata": {_ORIGIN_KEY: _LayerOrigin(image, source, array)}}, "image"

    levels = [LazyPyramidLevel(image, 1)]
    while levels[-1].size > _MAX_COARSEST_VALUES or max(levels[-1].shape) > _MAX_COARSEST_SIZE:
        levels.append(LazyPyramidLevel(image, 2 ** len(levels)))
    options |= {"multiscale": True, "contrast_limits": _estimate_contrast_limits(image)}
    return levels, options | {"metadata": {_ORIGIN_KEY: _LayerOrigin(image, source, levels[0])}}, "image"


def _estimate_contrast_limits(image: Image) -> tuple[float, float]:
    radius = _CONTRAST_SAMPLE_SIZE[len(image.shape)] // 2
    region = tuple(slice(max(size // 2 - radius, 0), min(size // 2 + radius, size)) for size in image.shape)
    sample = image.pixels[region]
    finite = sample[np.isfinite(sample)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    return low, high if high > low else low + 1


def _wrap_array(array: Any, is_rgb: bool) -> Image:
    channel_key = np.s_[..., :3] if is_rgb else np.s_[..., None]  # drops an alpha channel
    if isinstance(array, np.ndarray):
        return Image(array[channel_key])
    shape = (*array.shape[:-1], 3) if is_rgb else (*array.shape, 1)
    return Image(LazyPixels(shape, lambda region: np.asarray(array[region])[channel_key]))


def _read_layer_grid(layer: Any, image: Image) -> Grid:
    """Read the spacing and coordinate frame from the layer's file, because napari's own readers drop them."""
    source = get_layer_source(layer)
    try:
        grid = read_grid(source) if source else Grid()
    except InputError:  # a format that only another plug-in reads
        return Grid()
    return grid if grid.shape == image.shape else Grid()
