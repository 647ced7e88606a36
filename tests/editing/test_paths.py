import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import KDTree

from graphdet.editing import vessel_path
from graphdet.editing.paths import find_peak_along_ray
from graphdet.errors import InputError
from graphdet.io import Image
from graphdet.io.pixels import LazyPixels


def make_bent_tube(shape, spacing, radius, dark=False):
    """Return a noisy image of a bent tube on an intensity gradient, and its centreline in physical units."""
    size = np.multiply(shape, spacing)
    fractions = np.linspace(0, 1, 600)
    line = np.stack([0.3 + 0.35 * np.sin(np.pi * fractions), 0.15 + 0.7 * fractions], 1)
    line = size * (line if len(shape) == 2 else np.column_stack([0.4 + 0.2 * fractions, line]))
    positions = np.moveaxis(np.indices(shape), 0, -1) * spacing
    distances = KDTree(line).query(positions, distance_upper_bound=2 * radius + 2)[0]
    tube = ndimage.gaussian_filter((0.5 + (radius - distances) / min(spacing)).clip(0, 1), 0.5)
    noise = np.random.default_rng(0).normal(0, 0.1, shape)
    pixels = 5 + (-tube if dark else tube) + noise + positions[..., -1] / size[-1]
    return Image(pixels[..., None], spacing), line


@pytest.mark.parametrize(
    ("shape", "spacing", "radius", "dark"),
    [
        ((70, 100), (1.0, 1.0), 1.5, False),
        ((70, 100), (1.0, 1.0), 4.0, True),
        ((200, 260), (0.5, 0.5), 6.0, True),
        ((600, 900), (1.0, 1.0), 3.0, False),
        ((30, 50, 64), (1.0, 1.0, 1.0), 2.0, False),
        ((16, 50, 64), (0.003, 0.001, 0.001), 0.004, True),
    ],
)
def test_path_follows_a_bent_tube_and_measures_it(shape, spacing, radius, dark):
    image, line = make_bent_tube(shape, spacing, radius, dark)
    start, end = line[[20, -20]] / spacing
    path = vessel_path(image, start, end)
    assert np.array_equal(path.nodes[[0, -1]], [start, end])
    samples = np.linspace(path.nodes[:-1], path.nodes[1:], 5).reshape(-1, len(shape)) * spacing
    assert KDTree(line).query(samples)[0].max() < max(radius / 2, 1.5 * min(spacing))
    assert np.average(path.radius, weights=path.lengths) == pytest.approx(radius, rel=0.15)


def test_vessel_points_set_the_polarity_when_both_clicks_miss():
    image, line = make_bent_tube((70, 100), (1.0, 1.0), 2.0, dark=True)
    clicks = line[[20, -20]] + [[-1.5, 4], [-1.5, -4]]
    assert vessel_path(image, *clicks, vessel_points=line[::50]).nodes[:, 0].max() > line[:, 0].max() - 2


def test_blank_image_gives_a_nearly_straight_path_and_is_read_only_near_it():
    def read_region(region):
        shape = [len(range(part.start, part.stop, part.step)) for part in region]
        assert max(shape) < 100
        return np.full((*shape, 1), np.nan)

    path = vessel_path(Image(LazyPixels((9000, 9000, 9000, 1), read_region)), [500, 500, 500], [510, 520, 505])
    assert path.lengths.sum() < 1.15 * np.linalg.norm([10, 20, 5])


def test_invalid_endpoints_are_rejected():
    image = Image(LazyPixels((9000, 9000, 9000, 1), None))
    for end, message in (
        ([1, 1, 1], "at least 1 pixel apart"),
        ([1, 1, -7], "lie in the image"),
        ([8000] * 3, "too far"),
    ):
        with pytest.raises(InputError, match=message):
            vessel_path(image, [1, 1, 1], end)


def test_peak_along_ray_is_the_brightest_voxel():
    pixels = np.zeros((90, 20, 20, 1))
    pixels[70, 5, 6] = 1
    assert find_peak_along_ray(Image(pixels), [0, 5, 6], [89, 5, 6]).tolist() == [70, 5, 6]
