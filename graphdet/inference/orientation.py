"""A canonical orientation, which makes a prediction independent of the direction of an image's axes.

Neither a strided network nor thinning is exactly symmetric, so an image and its mirror image would get slightly
different graphs. Both are mirrored to the same array first, and their graphs are mirrored back.
"""

import math

import numpy as np

from graphdet.io import Image
from graphdet.io.images import MAX_EAGER_VALUES
from graphdet.io.pixels import compute_sample_steps, find_no_data

_SAMPLE_SIZE = 1 << 18  # pixels
_LARGE_IMAGE_SAMPLE_SIZE = 1 << 12  # each sampled pixel of an image on disk may cost a chunk


def find_canonical_flips(image: Image) -> tuple[int, ...]:
    """Return the axes to reverse so that the centre of mass of `image` lies in the first half along each."""
    sample_size = _SAMPLE_SIZE if math.prod(image.shape) <= MAX_EAGER_VALUES else _LARGE_IMAGE_SAMPLE_SIZE
    sample = image.pixels[
        tuple(map(_make_symmetric_slice, image.shape, compute_sample_steps(image.shape, sample_size)))
    ]
    mass = np.where(find_no_data(sample, image.nodata), 0, np.einsum("...c->...", sample.astype(np.float64)))
    flipped_axes = []
    for axis, size in enumerate(mass.shape):
        profile = np.moveaxis(mass, axis, 0).reshape(size, -1).sum(1)
        if (profile - profile[::-1]) @ np.arange(size) > 0:
            flipped_axes.append(axis)
    return tuple(flipped_axes)


def _make_symmetric_slice(size: int, max_step: int) -> slice:
    """Return a slice that picks the same pixels from either end of an axis."""
    step = next(step for step in range(max_step, 0, -1) if (size - 1) % step % 2 == 0)
    return slice((size - 1) % step // 2, size, step)
