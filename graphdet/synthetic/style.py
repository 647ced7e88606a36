"""The random parameters that all stages of a `varied-2d` or `varied-3d` scene depend on."""

from dataclasses import dataclass
from typing import Self

from numpy.random import Generator

from graphdet.synthetic.randomness import sample_bernoulli, sample_log_uniform

# These tables are indexed by the number of spatial dimensions.
_DARK_PROBABILITY = {2: 0.4, 3: 0.07}
_TRUNK_PROBABILITY = {2: 0.42, 3: 0.5}
_TYPICAL_RADII = {2: (0.8, 4.5), 3: (0.8, 3.5)}  # pixels
_TRUNK_RADII = {2: (6, 26), 3: (4.5, 20)}
_PHANTOM_PROBABILITY = {2: 0.16, 3: 0.12}


@dataclass(frozen=True)
class SceneStyle:
    """The imaging modality and vessel sizes that a scene simulates.

    Attributes:
        shape: Image shape. Axis 0 of a volume is the optical axis.
        is_dark: Whether vessels absorb light, as in a fundus photograph or an X-ray, instead of emitting it.
        is_phantom: Whether tubes and background are uniform.
        typical_radius: Radius of a typical vessel, in pixels.
        trunk_radius: Maximum radius of an extra layer of thick vessels, or 0 if the scene has no such layer.
    """

    shape: tuple[int, ...]
    is_dark: bool
    is_phantom: bool
    typical_radius: float
    trunk_radius: float

    @classmethod
    def from_generator(cls, generator: Generator, shape: tuple[int, ...]) -> Self:
        """Sample a style for an image of `shape`."""
        spatial_dims = len(shape)
        return cls(
            shape=shape,
            is_dark=sample_bernoulli(generator, _DARK_PROBABILITY[spatial_dims]),
            is_phantom=sample_bernoulli(generator, _PHANTOM_PROBABILITY[spatial_dims]),
            typical_radius=sample_log_uniform(generator, *_TYPICAL_RADII[spatial_dims]),
            trunk_radius=sample_log_uniform(generator, *_TRUNK_RADII[spatial_dims])
            if sample_bernoulli(generator, _TRUNK_PROBABILITY[spatial_dims])
            else 0.0,
        )

    @property
    def spatial_dims(self) -> int:
        """The number of image axes, 2 or 3."""
        return len(self.shape)
