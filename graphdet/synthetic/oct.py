"""OCT angiograms: vessels with projection tails, in layered tissue, under speckle. The beam runs along axis 0."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from scipy import ndimage, special

from graphdet.graph import Graph
from graphdet.graph.rasterize import draw_tubes
from graphdet.io import Image
from graphdet.synthetic import optics
from graphdet.synthetic.growth import grow_trees
from graphdet.synthetic.randomness import sample_bernoulli, sample_log_uniform, sample_smooth_noise
from graphdet.synthetic.varied import RenderedScene

_AXIAL_OVERSAMPLING = (1.0, 11.0)  # ratio of axial to lateral sampling density
_TRUNK_RADII = (1.8, 5.0)  # lateral pixels
_MIN_RADIUS = 0.9
_VESSEL_SPACINGS = (2.0, 16.0)  # lateral pixels
_TAIL_LENGTHS = (3.0, 40.0)  # lateral pixels over which a tail fades to 1 / e
_TAIL_LABEL_THRESHOLD = 0.55  # relative to the vessel; a brighter tail is indistinguishable from it
_OVERVIEW_PROBABILITY = 0.25  # thin vessels and averaged speckle, as in a coarse pyramid level
_RAYLEIGH_MEAN = 1.25
_MARGIN_FRACTION = 0.5  # extra depth above the volume, whose vessels cast their tails into it


def render_oct_angiogram(generator: Generator, shape: Sequence[int]) -> RenderedScene:
    """Generate a volume of `shape`, with the mask of its vessels."""
    oversampling = generator.uniform(*_AXIAL_OVERSAMPLING)
    margin = int(_MARGIN_FRACTION * shape[0])
    full_shape = (shape[0] + margin, *shape[1:])
    is_overview = sample_bernoulli(generator, _OVERVIEW_PROBABILITY)
    trunk_radius = generator.uniform(1, 2) if is_overview else generator.uniform(*_TRUNK_RADII)
    vessels = _grow_plexus(generator, full_shape, oversampling, trunk_radius)
    assert vessels.radius is not None
    tubes = draw_tubes(vessels, full_shape)
    brightness = np.append((vessels.radius / vessels.radius.max()) ** generator.uniform(0.1, 0.6), 0)

    decay = np.exp(-1 / (oversampling * sample_log_uniform(generator, *_TAIL_LENGTHS)))
    tail_strength = generator.uniform(0.1, 1) ** 0.5
    # The flow signal varies along a vessel and down its tail, and the label follows what can be seen.
    flow_scales = np.array([2 * oversampling, 5, 5])
    flow = np.exp(generator.uniform(0.05, 0.25) * sample_smooth_noise(generator, shape, flow_scales))
    cover = flow * _cast_tails(tubes.cover, tail_strength, decay)[margin:]
    signal = flow * _cast_tails(tubes.cover * brightness[tubes.edge], tail_strength, decay)[margin:]
    mask = (cover > _TAIL_LABEL_THRESHOLD) | (tubes.depth[margin:] > 1)

    signal = ndimage.gaussian_filter(signal, (0.4 * oversampling, *[generator.uniform(0.4, 0.9)] * 2), truncate=3)
    vessel_level = np.median(signal[mask]) if mask.any() else 1.0
    scene = _add_speckle(generator, signal / vessel_level, oversampling, 0.35 if is_overview else 1.0)
    return RenderedScene(Image(optics.digitize(generator, scene)[..., None]), mask)


def _grow_plexus(generator: Generator, shape: Sequence[int], oversampling: float, trunk_radius: float) -> Graph:
    """Grow trees that run mostly across the beam. They are round in physical space, so elongated in voxels."""
    spacing = np.array([1 / oversampling, 1, 1])
    extent = shape * spacing
    vessel_spacing = sample_log_uniform(generator, *_VESSEL_SPACINGS) + 1.5 * trunk_radius
    plexus_count = max(extent[0] / generator.uniform(15, 40), 1)
    length = plexus_count * extent[1] * extent[2] / vessel_spacing
    trees = grow_trees(generator, extent.tolist(), trunk_radius, length, axial_weight=generator.uniform(0.05, 0.5))
    assert trees.radius is not None
    return trees.replace(nodes=trees.nodes / spacing, radius=trees.radius.clip(_MIN_RADIUS), spacing=tuple(spacing))


def _cast_tails(signal: np.ndarray, strength: float, decay: float) -> np.ndarray:
    """Extend `signal` down the beam, starting at `strength` and falling by the factor `decay` in each slice."""
    tails = strength * signal.astype(np.float32)
    for depth in range(1, len(tails)):
        np.maximum(tails[depth], decay * tails[depth - 1], out=tails[depth])
    return np.maximum(signal, tails, dtype=np.float32)


def _add_speckle(generator: Generator, signal: np.ndarray, oversampling: float, contrast: float) -> np.ndarray:
    """Add the Rayleigh speckle of static tissue, which varies by layer and by scan line, to a `signal` of about 1.

    A `contrast` below 1 weakens the speckle and keeps its mean, as averaging does.
    """
    shape = signal.shape
    layer_thickness = oversampling * sample_log_uniform(generator, 4, 20)
    layers = sample_smooth_noise(generator, shape, np.array([layer_thickness, 90, 90]))
    level = generator.uniform(0.12, 0.42) * np.exp(generator.uniform(0, 0.3) * layers)
    if sample_bernoulli(generator, 0.75):  # backscatter is weak above the tissue and deep inside it
        width = sample_log_uniform(generator, 30, 110)
        surface = sample_smooth_noise(generator, shape, np.array([20 * oversampling, width, width]))
        steepness = sample_log_uniform(generator, 2, 8)
        level *= 0.2 + 0.8 * special.expit(steepness * (surface + generator.uniform(-0.6, 1.2)))
    if sample_bernoulli(generator, 0.5):  # motion between repeated scans brightens whole cross-sections
        level *= np.exp(generator.uniform(0, 0.15) * generator.standard_normal(shape[-1]))

    grain_size = np.array([max(oversampling * generator.uniform(0.4, 1.2), 0.8), *[generator.uniform(0.7, 1.3)] * 2])
    real, imaginary, flicker = (sample_smooth_noise(generator, shape, grain_size) for _ in range(3))
    flow_signal = signal * np.exp(generator.uniform(0.08, 0.3) * flicker)
    speckled = np.hypot(flow_signal + level * real, level * imaginary)
    mean = np.hypot(signal, _RAYLEIGH_MEAN * level)
    return (mean + contrast * (speckled - mean)) ** generator.uniform(0.9, 1.3)
