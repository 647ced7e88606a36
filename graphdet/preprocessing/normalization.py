"""Intensity normalization: one linear map for a whole image. It never decides which pixels are part of the image."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from graphdet.errors import InputError, suggest_close_match
from graphdet.io import Image
from graphdet.io.pixels import drop_extreme_values, find_no_data, sample_pixels
from graphdet.registry import TASK_UTILS, ConfigType, build_component, is_registered

DEFAULT_NORMALIZATION = {"type": "RobustZScore"}
MAX_NORMALIZED_VALUE = 30.0  # standard deviations; bounds the effect of a hot pixel on its surroundings

_SAMPLE_SIZE = 1 << 19  # pixels
_CLIP_PERCENTILES = (0.1, 99.9)
_WINDOW_LIMIT = 2.0  # a fixed window maps to [-2, 2], the range of most z-scores


class IntensityScale(NamedTuple):
    """The map `(value - center) / width`, clipped to `[-limit, limit]`."""

    center: float
    width: float
    limit: float = MAX_NORMALIZED_VALUE

    def normalize_(self, values: Tensor) -> Tensor:
        """Apply the map to floating-point `values` in place, and return them."""
        return values.sub_(self.center).div_(self.width).clamp_(-self.limit, self.limit)


class Normalization(Protocol):
    """The interface of a part that a model's `preprocessing` setting can name."""

    def fit(self, image: Image) -> IntensityScale:
        """Compute the intensity scale of `image`, which all its channels and windows share."""


@TASK_UTILS.register_module()
@dataclass(frozen=True)
class RobustZScore:
    """Scales an image to mean 0 and standard deviation 1, as estimated from a regular sample of its pixels.

    The estimate omits no-data, and the lowest and highest value, which padding and saturation take. It also clips
    the outer 0.1 % at each end. Those pixels are normalized and shown to the model like all others.
    """

    def fit(self, image: Image) -> IntensityScale:
        """Compute the intensity scale of `image`."""
        sample = sample_pixels(image.pixels, _SAMPLE_SIZE)
        is_missing = find_no_data(sample, image.nodata)
        values = sample[~is_missing] if is_missing.any() else sample
        values = values.astype(np.result_type(values.dtype, np.float32)).ravel()
        if not values.size:
            return IntensityScale(0.0, 1.0)

        values = drop_extreme_values(values)
        low, high = np.percentile(values, _CLIP_PERCENTILES)
        if low < high:
            values = values.clip(low, high)
        values = values.astype(np.float64)
        return IntensityScale(float(values.mean()), float(values.std()) or 1.0)


@TASK_UTILS.register_module()
@dataclass(frozen=True)
class FixedWindow:
    """Clips every image to one range of calibrated values, such as Hounsfield units, and maps it to [-2, 2].

    Attributes:
        low: The lower end of the window, in the image's values.
        high: The upper end.
    """

    low: float
    high: float

    def __post_init__(self) -> None:
        if not -math.inf < self.low < self.high < math.inf:
            raise InputError(f"an intensity window needs finite low < high; got low={self.low}, high={self.high}.")

    def fit(self, image: Image) -> IntensityScale:
        """Return the window's intensity scale, which does not depend on `image`."""
        return IntensityScale((self.low + self.high) / 2, (self.high - self.low) / (2 * _WINDOW_LIMIT), _WINDOW_LIMIT)


def build_normalization(cfg: ConfigType | None) -> Normalization:
    """Build the registered normalization that `cfg` names, or the default one for None.

    Raises:
        InputError: If `cfg` names no registered normalization. A checkpoint stores it, so it must not import anything.
    """
    cfg = DEFAULT_NORMALIZATION if cfg is None else cfg
    if not isinstance(cfg, Mapping) or not isinstance(cfg.get("type"), str):
        raise InputError(f"preprocessing must be a config such as dict(type='RobustZScore'); got {cfg!r}.")
    if not is_registered(cfg["type"], cfg.get("_scope_")):
        names = [name for name, part in TASK_UTILS.module_dict.items() if hasattr(part, "fit")]
        raise InputError(
            f"preprocessing.type is '{cfg['type']}', which is not registered; import the module that defines it. "
            f"{suggest_close_match(cfg['type'], names)}"
        )
    return build_component(TASK_UTILS, cfg)
