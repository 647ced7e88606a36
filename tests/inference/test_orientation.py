import numpy as np
from hypothesis import given

from graphdet.inference.orientation import find_canonical_flips
from graphdet.io import Image
from graphdet.io.pixels import LazyPixels, flip_pixels
from graphdet.models.detectors.base import list_flip_axes
from helpers import dimensions, seeds


@given(seeds, dimensions)
def test_all_mirror_images_have_one_canonical_form(seed, dims):
    generator = np.random.default_rng(seed)
    # Large enough that only a sample is read.
    shape = generator.integers(520, 900, 2) if dims == 2 else generator.integers(66, 90, 3)
    pixels = generator.integers(256, size=(*shape, 1), dtype=np.uint8)
    mirror_images = [np.flip(pixels, axes) for axes in list_flip_axes(dims)]
    first, *others = (np.flip(pixels, find_canonical_flips(Image(pixels))) for pixels in mirror_images)
    for other in others:
        assert np.array_equal(other, first)


@given(seeds, dimensions)
def test_lazy_pixels_flip_as_arrays_do(seed, dims):
    generator = np.random.default_rng(seed)
    pixels = generator.random((*generator.integers(1, 12, dims), 2))
    axes = np.flatnonzero(generator.random(dims) < 0.5).tolist()
    region = tuple(slice(*generator.integers([0, 0, 1], [8, 14, 4]).tolist()) for _ in range(dims))
    lazy = flip_pixels(LazyPixels(pixels.shape, pixels.__getitem__), axes)
    np.testing.assert_array_equal(lazy[region], np.flip(pixels, axes)[region])
