"""Changes of appearance, which leave the graph alone."""

from typing import override

import numpy as np
from mmcv.transforms import BaseTransform
from scipy import ndimage
from scipy.spatial.transform import Rotation

from graphdet.registry import TRANSFORMS

_GREY_MIX = (0.6, 2.5, 0.5)  # the Dirichlet weights of red, green and blue


def sample_gaussian_noise(shape: tuple[int, ...], deviation: float) -> np.ndarray:
    """Draw float32 noise, which follows from NumPy's global seed but is several times faster than its generator."""
    return deviation * np.random.default_rng(np.random.randint(2**31)).standard_normal(shape, np.float32)


@TRANSFORMS.register_module()
class RandomIntensity(BaseTransform):
    """Random contrast, brightness, gamma and noise. Amounts are in standard deviations of the image.

    Args:
        contrast, gamma: The factor and the exponent lie between the reciprocal of this and this.
        brightness, noise: The largest shift, and the largest standard deviation of the noise.
    """

    def __init__(self, contrast: float = 1.3, brightness: float = 0.2, gamma: float = 1.0, noise: float = 0.0) -> None:
        self.contrast = contrast
        self.brightness = brightness
        self.gamma = gamma
        self.noise = noise

    @override
    def transform(self, results: dict) -> dict:
        pixels = results["img"]
        if self.gamma != 1 and (deviation := pixels.std()) > 1e-6:
            exponent = self.gamma ** np.random.uniform(-1, 1)
            curved = (pixels - pixels.min()) ** exponent
            pixels = (curved - curved.mean()) * (deviation / curved.std()) + pixels.mean()
        factor = self.contrast ** np.random.uniform(-1, 1)
        pixels = pixels * factor + self.brightness * np.random.uniform(-1, 1)
        if self.noise:
            pixels += sample_gaussian_noise(pixels.shape, np.random.uniform(0, self.noise))
            if (labels := results.get("field_of_view")) is not None:  # noisy padding looks like empty tissue
                results["field_of_view"] = np.where(labels == 0, np.float16("nan"), labels)
        results["img"] = pixels
        return results


@TRANSFORMS.register_module()
class RandomBlur(BaseTransform):
    """A Gaussian blur whose standard deviation, in pixels, is drawn from `sigma`."""

    def __init__(self, sigma: tuple[float, float] = (0.1, 2.0)) -> None:
        self.sigma = sigma

    @override
    def transform(self, results: dict) -> dict:
        spatial_axes = tuple(range(results["img"].ndim - 1))
        results["img"] = ndimage.gaussian_filter(results["img"], np.random.uniform(*self.sigma), axes=spatial_axes)
        return results


@TRANSFORMS.register_module()
class RandomColour(BaseTransform):
    """Change saturation and hue, or with probability `grey` remove them. Only RGB patches change.

    Args:
        hue: The maximum rotation about the grey axis, as a fraction of the full circle.
    """

    def __init__(self, saturation: float = 0.2, hue: float = 0.1, grey: float = 0.2) -> None:
        self.saturation = saturation
        self.hue = hue
        self.grey = grey

    @override
    def transform(self, results: dict) -> dict:
        pixels = results["img"]
        if pixels.shape[-1] == 3:
            grey_axis = np.ones(3) / np.sqrt(3)
            rotation = Rotation.from_rotvec(2 * np.pi * self.hue * np.random.uniform(-1, 1) * grey_axis)
            strength = 0 if np.random.random() < self.grey else 1 + self.saturation * np.random.uniform(-1, 1)
            luminance = pixels.mean(-1, keepdims=True)
            results["img"] = luminance + (pixels - luminance) @ np.float32(strength * rotation.as_matrix())
        return results


@TRANSFORMS.register_module()
class RandomCamera(BaseTransform):
    """Show an RGB patch as another camera or stain might: with other channel gains, grey, in one channel or inverted.

    Args:
        gain: Each channel's factor lies between the reciprocal of this and this.
        shift: The largest offset of each channel, in standard deviations of the image.
        grey: The probability that all channels show one mix of them, mostly of green.
        single: The probability that this mix is shown in one or two channels only, as fluorescence often is.
        invert: The probability that dark and bright are swapped.
    """

    def __init__(
        self, gain: float = 2.0, shift: float = 0.8, grey: float = 0.2, single: float = 0.05, invert: float = 0.0
    ) -> None:
        self.gain = gain
        self.shift = shift
        self.grey = grey
        self.single = single
        self.invert = invert

    @override
    def transform(self, results: dict) -> dict:
        pixels = results["img"]
        if pixels.shape[-1] != 3:
            return results
        mixing = np.diag(self.gain ** np.random.uniform(-1, 1, 3))
        offsets = self.shift * np.random.uniform(-1, 1, 3)
        to_grey = np.random.dirichlet(_GREY_MIX)[:, None]
        choice = np.random.random()
        if choice < self.grey:
            mixing = to_grey.repeat(3, 1)
            offsets = np.zeros(3)
        elif choice < self.grey + self.single:
            is_shown = np.random.permutation([True, False, np.random.random() < 0.3])
            mixing = to_grey @ (is_shown @ mixing)[None]
        sign = -1 if np.random.random() < self.invert else 1
        results["img"] = pixels @ np.float32(sign * mixing) + np.float32(offsets)
        return results


@TRANSFORMS.register_module()
class RandomSharpness(BaseTransform):
    """Blur or sharpen, by taking away or adding the difference from a blurred copy.

    Args:
        amount: The range of that difference's factor: -1 gives the blurred copy, and 0 changes nothing.
        sigma: The range of the blur's standard deviation, in pixels.
    """

    def __init__(self, amount: tuple[float, float] = (-1.0, 1.2), sigma: tuple[float, float] = (0.6, 1.6)) -> None:
        self.amount = amount
        self.blur = RandomBlur(sigma)

    @override
    def transform(self, results: dict) -> dict:
        pixels = results["img"]
        detail = pixels - self.blur({"img": pixels})["img"]
        results["img"] = pixels + np.random.uniform(*self.amount) * detail
        return results


@TRANSFORMS.register_module()
class Solarize(BaseTransform):
    """Mirror the upper half of the patch's range onto the lower."""

    @override
    def transform(self, results: dict) -> dict:
        pixels = results["img"]
        results["img"] = np.minimum(pixels, pixels.min() + pixels.max() - pixels)
        return results
