"""Renderers for the scene kinds whose ground truth is an exact graph."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from scipy import ndimage, special

from graphdet.graph import Graph, rasterize
from graphdet.io import Image
from graphdet.synthetic.randomness import sample_smooth_noise

_GRASS = (0.3, 0.4, 0.24)
_SOIL = (0.52, 0.47, 0.34)
_ROOFS = ((0.62, 0.36, 0.3), (0.75, 0.75, 0.72))
_TREES = (0.12, 0.24, 0.12)


def render_vessels(generator: Generator, graph: Graph, shape: Sequence[int]) -> Image:
    """Draw a graph as bright vessels of uneven contrast, blurred, on an uneven and noisy background of `shape`."""
    tubes = rasterize(graph, shape, generator.uniform(0.7, 1, len(graph.edges)))
    blurred = ndimage.gaussian_filter(tubes, generator.uniform(0.4, 1.1))
    signal = blurred * (0.55 + 0.45 * _sample_uniform_noise(generator, shape, 60))
    background = generator.uniform(0.05, 0.2) + generator.uniform(0, 0.15) * _sample_uniform_noise(generator, shape, 25)
    scene = background + generator.uniform(0.5, 0.8) * signal
    return _add_noise_and_quantize(generator, scene[..., None], max_noise_level=0.07)


def render_roads(generator: Generator, graph: Graph, shape: Sequence[int]) -> Image:
    """Draw a graph as an aerial view of `shape`: fields, roofs, the roads, and trees that hide parts of them."""
    scene = _blend_colour(generator, np.full((*shape, 3), _GRASS), _sample_uniform_noise(generator, shape, 40), _SOIL)
    for colour in _ROOFS:
        roofs = _draw_blobs(generator, shape, pixels_per_blob=generator.uniform(900, 4000), length=3, radii=(2.5, 4.5))
        scene = _blend_colour(generator, scene, roofs, colour)
    asphalt = [generator.uniform(0.5, 0.72)] * 3
    scene = _blend_colour(generator, scene, rasterize(graph, shape), asphalt)
    trees = _draw_blobs(generator, shape, pixels_per_blob=generator.uniform(400, 2000), length=1, radii=(1.5, 4))
    scene = _blend_colour(generator, scene, 0.9 * trees, _TREES)
    blurred = ndimage.gaussian_filter(scene, generator.uniform(0.3, 0.9), axes=(0, 1))
    return _add_noise_and_quantize(generator, blurred, max_noise_level=0.04)


def _blend_colour(generator: Generator, scene: np.ndarray, opacity: np.ndarray, colour: Sequence[float]) -> np.ndarray:
    jittered_colour = np.add(colour, generator.normal(0, 0.03, 3))
    return scene + opacity[..., None] * (jittered_colour - scene)


def _draw_blobs(
    generator: Generator, shape: Sequence[int], pixels_per_blob: float, length: float, radii: tuple[float, float]
) -> np.ndarray:
    """Return the partial-volume fraction of short, thick strokes, one per `pixels_per_blob` pixels."""
    count = int(np.prod(shape) / pixels_per_blob)
    starts = generator.uniform(0, shape, (count, 2))
    nodes = np.stack([starts, starts + generator.normal(0, length, starts.shape)], 1).reshape(-1, 2)
    return rasterize(Graph(nodes, np.arange(len(nodes)).reshape(-1, 2), generator.uniform(*radii, count)), shape)


def _sample_uniform_noise(generator: Generator, shape: Sequence[int], scale: float) -> np.ndarray:
    """Sample smooth noise from 0 to 1, with features about `scale` pixels wide."""
    return special.ndtr(0.7 * sample_smooth_noise(generator, shape, scale))


def _add_noise_and_quantize(generator: Generator, scene: np.ndarray, max_noise_level: float) -> Image:
    sensor_noise = generator.uniform(0.3, 1) * max_noise_level * generator.standard_normal(scene.shape, np.float32)
    return Image((255 * (scene + sensor_noise).clip(0, 1)).round().astype(np.uint8))
