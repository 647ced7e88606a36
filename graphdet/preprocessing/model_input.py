"""An image in a model's pixels, read one window at a time. Training and inference both read through it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from graphdet.io import Image
from graphdet.io.pixels import Region, find_no_data, get_slices_shape
from graphdet.preprocessing.normalization import IntensityScale, build_normalization
from graphdet.preprocessing.resampling import RegionFilter, Resampling
from graphdet.registry import ConfigType

type Corner = np.ndarray | Sequence[int]

_CPU_SLAB_VALUES = 1 << 19  # so many stay in a cache from normalization to resampling


class RawWindow(NamedTuple):
    """The stored pixels under one window, and how to turn them into a model's input.

    Attributes:
        pixels: (*source_shape, channels) in the file's dtype.
        is_missing: (*source_shape) mask of the declared no-data, or None if there is none.
        intensity_scale: That of the whole image.
        region_filter: Resamples `pixels` to the part of the window that lies inside the image.
        padding: (D, 2) pixels of the window before and after the image, along each axis.
    """

    pixels: np.ndarray
    is_missing: np.ndarray | None
    intensity_scale: IntensityScale
    region_filter: RegionFilter
    padding: np.ndarray

    def to_tensor(self, device: torch.device | str = "cpu") -> Tensor:
        """Normalize and resample on `device`. Returns (channels, *size) float32, with 0 where there is no data."""
        is_cpu = torch.device(device).type == "cpu"
        slab_rows = _CPU_SLAB_VALUES // max(math.prod(self.pixels.shape[1:]), 1) if is_cpu else len(self.pixels)
        slabs = [
            slab.apply(self._normalize(slab.source_region, device)) for slab in self.region_filter.split(slab_rows)
        ]
        return self._pad((torch.cat(slabs) if len(slabs) > 1 else slabs[0]).movedim(-1, 0))

    def resample_missing(self) -> np.ndarray | None:
        """Return the (*size) mask of the window's pixels that have no data, or None if there are none."""
        if self.is_missing is None:
            return None
        fraction = self.region_filter.apply(torch.from_numpy(self.is_missing[..., None]).float())[..., 0]
        return self._pad(fraction).numpy() > 0.5

    def _normalize(self, region: Region, device: torch.device | str) -> Tensor:
        pixels = self.pixels[region]
        stored = torch.from_numpy(_copy_in_native_byte_order(pixels))
        if np.result_type(pixels.dtype, np.float32) == np.float32:
            values = self.intensity_scale.normalize_(stored.to(device).float())
        else:  # float32 would round these values, and not every device has float64
            values = self.intensity_scale.normalize_(stored.double()).float().to(device)
        if self.is_missing is not None:
            values.masked_fill_(torch.from_numpy(self.is_missing[region][..., None]).to(device), 0)
        return values

    def _pad(self, values: Tensor) -> Tensor:
        return F.pad(values, self.padding[::-1].ravel().tolist()) if self.padding.any() else values


def _copy_in_native_byte_order(pixels: np.ndarray) -> np.ndarray:
    dtype = pixels.dtype.newbyteorder("=")
    is_mirrored = pixels.strides[-2] < 0  # copying by channel is then several times faster than by pixel
    return np.stack(np.unstack(pixels, axis=-1), -1, dtype=dtype) if is_mirrored else pixels.astype(dtype, order="C")


@dataclass(frozen=True)
class ModelInput:
    """An image with the normalization and resampling that a model applies to it.

    Attributes:
        image: The image, which may stay on disk.
        intensity_scale: Its normalization.
        resampling: From its pixels to the model's. Windows are given in the latter.
    """

    image: Image
    intensity_scale: IntensityScale
    resampling: Resampling

    @classmethod
    def from_image(cls, image: Image, preprocessing: ConfigType | None = None) -> Self:
        """Fit the normalization that `preprocessing` names to `image`, and keep its resolution."""
        return cls(image, build_normalization(preprocessing).fit(image), Resampling(image.shape, image.shape))

    @property
    def shape(self) -> tuple[int, ...]:
        """The image's size in the model's pixels."""
        return self.resampling.target

    @property
    def spacing(self) -> tuple[float, ...] | None:
        """The size of one of the model's pixels, if the image has a spacing."""
        return self.resampling.resample_spacing(self.image.spacing)

    def read_window(self, start: Corner, size: Sequence[int]) -> RawWindow:
        """Read the stored pixels under the window of `size` at `start`, which may extend beyond the image."""
        low = np.clip(start, 0, self.shape)
        high = np.add(start, size).clip(0, self.shape)
        if (low >= high).any():  # wholly outside, so all of the window is padding
            high = low
        inside = tuple(map(slice, low.tolist(), high.tolist()))
        before = (low - start).clip(0, size)
        padding = np.stack([before, size - before - get_slices_shape(inside)], 1)

        region_filter = self.resampling.make_filter(inside)
        pixels = self.image.pixels[region_filter.source_region]
        is_missing = find_no_data(pixels, self.image.nodata)
        return RawWindow(pixels, is_missing if is_missing.any() else None, self.intensity_scale, region_filter, padding)

    def read_patch(self, start: Corner, size: Sequence[int]) -> np.ndarray:
        """Return a window as the model sees it: (*size, channels) float32. Windows agree where they overlap."""
        return np.ascontiguousarray(self.read_window(start, size).to_tensor().movedim(0, -1).numpy())
