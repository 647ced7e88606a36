"""The vessels of a varied scene before image formation: layers of thick and thin vessels, and their staining."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from graphdet.graph import Graph
from graphdet.graph.rasterize import draw_tubes
from graphdet.synthetic.growth import MIN_RADIUS, grow_trees, make_capillary_mesh, make_straight_tubes
from graphdet.synthetic.randomness import sample_bernoulli, sample_log_uniform, sample_smooth_noise
from graphdet.synthetic.style import SceneStyle

_EMPTY_PROBABILITY = 0.04
_STRAIGHT_TRUNK_PROBABILITY = 0.12
_STRAIGHT_PHANTOM_PROBABILITY = 0.4  # per layer

# Cross-sectional intensity profiles, sampled at these relative depths (0 at the wall, 1 on the axis).
_PROFILE_DEPTHS = (0, 0.3, 0.7, 1)
_UNIFORM = (1, 1, 1, 1)
_CYLINDRICAL = (0.3, 0.72, 0.95, 1)  # light passes through the whole tube
_STAINED_WALL = (1, 0.85, 0.4, 0.3)
_CENTRAL_REFLEX = (0.45, 0.9, 1, 0.45)  # the specular reflection along a retinal artery
_PROFILES = np.array([_UNIFORM, _CYLINDRICAL, _STAINED_WALL, _CENTRAL_REFLEX])
_DARK_PROFILE_PROBABILITIES = (0.15, 0.55, 0, 0.3)
_BRIGHT_PROFILE_PROBABILITIES = (0.45, 0.33, 0.22, 0)


class VesselMaps(NamedTuple):
    """The vessel contrast `signal` and the boolean vessel `mask`, both of the image shape."""

    signal: np.ndarray
    mask: np.ndarray


def draw_vessels(generator: Generator, style: SceneStyle) -> VesselMaps:
    """Generate and render the vessels of a scene in `style`. A small fraction of the scenes is empty."""
    signal = np.zeros(style.shape, np.float32)
    mask = np.zeros(style.shape, bool)
    if sample_bernoulli(generator, _EMPTY_PROBABILITY):
        return VesselMaps(signal, mask)
    is_projection = style.spatial_dims == 2 and not style.is_phantom and sample_bernoulli(generator, 0.5)
    combine = np.add if is_projection else np.maximum
    for index, layer in enumerate(_generate_layers(generator, style)):
        rendered = _render_layer(generator, style, _vary_radius(generator, style, layer))
        contrast = sample_log_uniform(generator, 0.25, 1) if index and not style.is_phantom else 1.0
        signal = combine(signal, contrast * rendered.signal)
        mask |= rendered.mask
    return VesselMaps(signal, mask)


def _generate_layers(generator: Generator, style: SceneStyle) -> Iterator[Graph]:
    """Yield independent vessel networks, the thickest first."""
    # Vessels are often flattened, or appear elongated along the optical axis.
    spacing = np.ones(style.spatial_dims)
    if style.spatial_dims == 3 and not style.is_phantom and sample_bernoulli(generator, 0.5):
        spacing[0] = sample_log_uniform(generator, 0.55, 1.5)
    extent = tuple((style.shape * spacing).tolist())

    def to_pixel_coordinates(vessels: Graph) -> Graph:
        return vessels.replace(nodes=vessels.nodes / spacing, spacing=tuple(spacing))

    if style.trunk_radius:
        yield to_pixel_coordinates(_generate_trunks(generator, style, extent))
    layer_count = generator.choice(4, p=(0.25, 0.55, 0.2, 0) if style.trunk_radius else (0, 0.45, 0.4, 0.15))
    is_perfused = sample_smooth_noise(generator, style.shape, 70) > generator.uniform(-4, 0)
    for _ in range(layer_count):
        network = to_pixel_coordinates(_generate_network(generator, style, extent, layer_count))
        yield _select_edges_in_region(network, is_perfused, 2 * style.typical_radius)
    resembles_octa = style.spatial_dims == 2 and not style.is_dark and style.typical_radius < 1.5
    if layer_count and resembles_octa and sample_bernoulli(generator, 0.25):
        capillaries = make_capillary_mesh(generator, extent, generator.uniform(0.6, 1), generator.uniform(4, 8))
        yield _select_edges_in_region(capillaries, is_perfused, np.inf)


def _generate_trunks(generator: Generator, style: SceneStyle, extent: tuple[float, ...]) -> Graph:
    """Generate a few thick vessels: straight tubes, or magnified trees."""
    if sample_bernoulli(generator, _STRAIGHT_PHANTOM_PROBABILITY if style.is_phantom else _STRAIGHT_TRUNK_PROBABILITY):
        return make_straight_tubes(generator, extent, style.trunk_radius)
    radius = generator.uniform(3, 4.5)
    magnification = style.trunk_radius / radius
    reduced_extent = np.divide(extent, magnification)
    length = reduced_extent.max() * sample_log_uniform(generator, 1.2, 4) * (style.spatial_dims - 1) ** 1.5
    axial_weight = float(generator.choice([0.25, 1])) if style.spatial_dims == 3 else 1.0
    trees = grow_trees(generator, reduced_extent.tolist(), radius, max(length, 30), axial_weight)
    assert trees.radius is not None

    # Subdivide the magnified edges; otherwise radius and brightness would change in visible steps.
    segment_count = math.ceil(magnification)
    starts, ends = trees.nodes[trees.edges.T] * magnification
    points = np.linspace(starts, ends, segment_count + 1, axis=1)
    source_nodes = np.arange(points[..., 0].size).reshape(-1, segment_count + 1)[:, :-1].ravel()
    radii = np.repeat(trees.radius * magnification, segment_count)
    return Graph(points.reshape(-1, style.spatial_dims), np.stack([source_nodes, source_nodes + 1], 1), radii)


def _generate_network(generator: Generator, style: SceneStyle, extent: tuple[float, ...], layer_count: int) -> Graph:
    typical_radius = style.typical_radius * generator.uniform(0.7, 1.3)
    if style.is_phantom and sample_bernoulli(generator, _STRAIGHT_PHANTOM_PROBABILITY):
        return make_straight_tubes(generator, extent, typical_radius * sample_log_uniform(generator, 1, 3))
    sparsity = sample_log_uniform(generator, 1.2, 6 if style.spatial_dims == 2 else 3) * (2 if style.is_phantom else 1)
    total_layer_count = layer_count + bool(style.trunk_radius)
    vessel_spacing = (2.2 * typical_radius + 4) * sparsity * total_layer_count ** (1 / style.spatial_dims)
    if sample_bernoulli(generator, 0.1 if style.is_dark or style.is_phantom else 0.4):
        return make_capillary_mesh(generator, extent, typical_radius, vessel_spacing)
    trunk_radius = typical_radius * sample_log_uniform(generator, 1, 4 if style.spatial_dims == 2 else 3)
    length = math.prod(extent) / (vessel_spacing + 2 * trunk_radius) ** (style.spatial_dims - 1)
    return grow_trees(generator, extent, trunk_radius, max(length, 40))


def _select_edges_in_region(vessels: Graph, region: np.ndarray, exempt_radius: float) -> Graph:
    """Keep the edges whose midpoint is inside the mask `region`, and those thicker than `exempt_radius`."""
    assert vessels.radius is not None
    midpoints = vessels.nodes[vessels.edges].mean(1).clip(0, np.subtract(region.shape, 1)).astype(int)
    return vessels.select_edges(region[tuple(midpoints.T)] | (vessels.radius > exempt_radius))


def _vary_radius(generator: Generator, style: SceneStyle, vessels: Graph) -> Graph:
    """Vary the radius smoothly along `vessels`, and add stenoses and aneurysms to some scenes."""
    assert vessels.radius is not None
    if not len(vessels.edges):
        return vessels
    log_std = generator.uniform(0, 0.45 if sample_bernoulli(generator, 0.1) else 0.15)
    wavelength = sample_log_uniform(generator, 3, 10) * max(vessels.radius.mean(), 2)
    radius = vessels.radius * _sample_smooth_factors(generator, vessels, log_std, wavelength)
    if sample_bernoulli(generator, 0.6 if style.is_phantom else 0.2):
        radius = radius * _sample_lesion_factors(generator, vessels.nodes[vessels.edges].mean(1), radius)
    return vessels.replace(radius=radius.clip(MIN_RADIUS))


def _sample_lesion_factors(generator: Generator, midpoints: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """Sample (E,) radius factors: below 1 at a few stenoses, and above 1 at fewer aneurysms."""
    factors = np.ones(len(radius))
    for edge in generator.integers(len(radius), size=generator.integers(2, 9)):
        length = radius[edge] * generator.uniform(1, 3) + 2
        weights = np.exp(-((midpoints - midpoints[edge]) ** 2).sum(1) / length**2)
        peak_factor = generator.uniform(0.25, 0.7) if sample_bernoulli(generator, 0.75) else generator.uniform(1.3, 2.2)
        factors *= 1 + (peak_factor - 1) * weights
    return factors.clip(0.2, 2.5)


def _sample_smooth_factors(generator: Generator, vessels: Graph, log_std: float, scale: float) -> np.ndarray:
    """Sample (E,) factors that vary over `scale` pixels, and whose logarithm has the standard deviation `log_std`."""
    wave_count = 8
    wave_vectors = generator.normal(0, 2 / scale, (vessels.spatial_dims, wave_count))
    phases = vessels.nodes[vessels.edges[:, 0]] @ wave_vectors + generator.uniform(0, 2 * np.pi, wave_count)
    return np.exp(log_std * np.sin(phases).sum(1) / math.sqrt(wave_count / 2))


def _render_layer(generator: Generator, style: SceneStyle, vessels: Graph) -> VesselMaps:
    assert vessels.radius is not None
    assert vessels.pixel_radius is not None
    # A tube thinner than a pixel is drawn wider and fainter, so that it stays connected.
    radius = vessels.pixel_radius.clip(0.42 * math.sqrt(style.spatial_dims))
    tubes = draw_tubes(vessels.replace(radius=vessels.radius * radius / vessels.pixel_radius), style.shape)
    signal = tubes.cover
    is_vessel = tubes.edge >= 0
    if not style.is_phantom and is_vessel.any():
        edge = tubes.edge[is_vessel]
        brightness = _sample_brightness(generator, style, vessels) * vessels.pixel_radius / radius
        relative_depth = tubes.depth[is_vessel] / radius[edge]
        cross_section = np.interp(relative_depth, _PROFILE_DEPTHS, _sample_profile(generator, style))
        signal[is_vessel] *= brightness[edge] * cross_section * _sample_texture(generator, style)[is_vessel]
    return VesselMaps(signal, tubes.depth > 0)


def _sample_brightness(generator: Generator, style: SceneStyle, vessels: Graph) -> np.ndarray:
    """Sample (E,) intensities that increase with the radius, with uneven staining at two spatial scales."""
    assert vessels.radius is not None
    exponent = generator.uniform(0, 1 if style.spatial_dims == 2 else 0.6)
    radius_factors = (vessels.radius / np.median(vessels.radius)) ** exponent
    coarse_factors = _sample_smooth_factors(generator, vessels, generator.uniform(0, 0.6), 70)
    fine_scale = generator.uniform(3, 12) * max(np.median(vessels.radius), 2)
    fine_log_std = generator.uniform(0, 0.25 if style.is_dark else 0.5)
    fine_factors = _sample_smooth_factors(generator, vessels, fine_log_std, fine_scale)
    return radius_factors * coarse_factors * fine_factors


def _sample_profile(generator: Generator, style: SceneStyle) -> np.ndarray:
    probabilities = _DARK_PROFILE_PROBABILITIES if style.is_dark else _BRIGHT_PROFILE_PROBABILITIES
    return generator.choice(_PROFILES, p=probabilities) ** generator.uniform(0.3, 1.3)


def _sample_texture(generator: Generator, style: SceneStyle) -> np.ndarray:
    """Sample a factor per pixel for unstained blood cells, which appear as grains or as stripes along scan lines."""
    if style.is_dark or sample_bernoulli(generator, 0.35):
        return np.ones(style.shape, np.float32)
    grain_size = np.full(style.spatial_dims, sample_log_uniform(generator, 1, 4))
    if sample_bernoulli(generator, 0.3):
        grain_size[-1] *= generator.uniform(2, 6)
    return np.exp(generator.uniform(0, 0.4) * sample_smooth_noise(generator, style.shape, grain_size))
