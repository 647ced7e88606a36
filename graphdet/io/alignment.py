"""Aligning a cropped or reoriented mask with its image, by their affines."""

from dataclasses import replace

import numpy as np

from graphdet.errors import InputError, format_shape
from graphdet.graph import Grid
from graphdet.io.image import Image
from graphdet.io.pixels import LazyPixels, Region, flip_pixels, to_ranges, to_slice

_MAX_MISALIGNMENT = 0.1  # pixels, at any corner of the mask


def align_image_to_grid(image: Image, grid: Grid) -> Image:
    """Pad with zeros, crop, flip and transpose `image` onto `grid`, without interpolating or reading pixels.

    Returns:
        An image with the shape and geometry of `grid`, or `image` itself if either has no affine.

    Raises:
        InputError: If the pixel centres of `image` do not coincide with those of `grid`.
    """
    if image.affine is None or grid.affine is None or grid.shape is None:
        return image
    shape = grid.shape
    linear, offset = _compute_index_transform(image, grid)
    target_axes = abs(linear).argmax(0).tolist()
    pixels = flip_pixels(image.pixels, np.flatnonzero(linear.sum(0) < 0).tolist())
    # The first index and the size of the flipped image along each axis of the grid. A 2D image is one slice.
    starts = offset + linear.clip(max=0) @ np.subtract(image.shape, 1)
    sizes = abs(linear) @ np.subtract(image.shape, 1) + 1
    if (starts >= shape).any() or (starts + sizes <= 0).any():
        raise InputError("the mask lies outside its image in world coordinates; check that they belong together.")

    def read(region: Region) -> np.ndarray:
        indices = to_ranges(region, shape)
        overlap = [
            slice(*np.searchsorted(along_axis, [start, start + size]))
            for along_axis, start, size in zip(indices, starts, sizes)
        ]
        inside = [along_axis[span] for along_axis, span in zip(indices, overlap)]
        shifted = [range(span.start - start, span.stop - start, span.step) for span, start in zip(inside, starts)]
        block = pixels[tuple(to_slice(shifted[axis]) for axis in target_axes)]
        padded = np.zeros([*map(len, indices), image.channels], block.dtype)
        if all(inside):
            transposed = block.transpose(*np.argsort(target_axes), -1)
            padded[tuple(overlap)] = transposed.reshape(*map(len, inside), image.channels)
        return padded

    geometry: dict = dict(spacing=grid.spacing, affine=grid.affine, crs=grid.crs, unit=grid.unit or image.unit)
    return replace(image, pixels=LazyPixels((*shape, image.channels), read), space=grid.space, **geometry)


def _compute_index_transform(image: Image, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Return the integer matrix and offset that map the indices of `image` to those of `grid`."""
    source = image.grid.in_unit(grid.unit) if image.unit and grid.unit and grid.crs is None else image.grid
    source_affine = source.get_affine(len(image.shape)).copy()
    target_affine = grid.get_affine(len(grid.shape or ()))
    if {source.space, grid.space} == {"LPS", "RAS"}:
        source_affine[:2] *= -1
    if len(source_affine) == len(target_affine) and source.crs == grid.crs:
        origin_shift = source_affine[:-1, -1] - target_affine[:-1, -1]
        inverse = np.linalg.pinv(target_affine[:-1, :-1])
        linear = (inverse @ source_affine[:-1, :-1]).round().astype(int)
        offset = (inverse @ origin_shift).round().astype(int)
        linear_error = target_affine[:-1, :-1] @ linear - source_affine[:-1, :-1]
        offset_error = target_affine[:-1, :-1] @ offset - origin_shift
        error = np.linalg.norm(abs(linear_error) @ image.shape + abs(offset_error))
        is_permutation = (abs(linear).sum(0) == 1).all() and (abs(linear).sum(1) <= 1).all()
        if is_permutation and error <= _MAX_MISALIGNMENT * np.linalg.norm(target_affine[:-1, :-1], axis=0).min():
            return linear, offset
    raise InputError(
        f"the mask ({format_shape(image.shape)}, spacing {image.spacing}) and its image "
        f"({format_shape(grid.shape or ())}, spacing {grid.spacing}) have different pixel centres; "
        "resample the mask so that they share one grid."
    )
