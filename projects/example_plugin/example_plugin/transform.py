"""A data augmentation transform."""

import numpy as np
from mmcv.transforms import BaseTransform

from graphdet.registry import TRANSFORMS


@TRANSFORMS.register_module()
class RandomStripes(BaseTransform):
    """Brighten or darken each row, as a line scanner may."""

    def __init__(self, strength: float = 0.1) -> None:
        self.strength = strength

    def transform(self, results: dict) -> dict:
        """Add the stripes to `img`, the channels-last patch."""
        pixels = results["img"]
        # NumPy's global generator is seeded for each patch, which keeps a resumed training exact.
        stripes = np.random.normal(0, self.strength, (len(pixels),) + (1,) * (pixels.ndim - 1))
        return {**results, "img": pixels + stripes.astype(np.float32)}
