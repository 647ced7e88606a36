"""Sine encoding of positions."""

import math

import torch
from torch import Tensor


def encode_positions(points: Tensor, width: int, temperature: float = 10000.0) -> Tensor:
    """Encode points by sines and cosines at falling frequencies, in one block of channels for each axis.

    The papers' code orders the same channels differently in 3D, which a learned layer cannot tell.

    Args:
        points: (..., D) from 0 to 1.
        width: The number of channels.
        temperature: About the longest wavelength, in patch sizes.

    Returns:
        (..., width).
    """
    count = math.ceil(width / (2 * points.shape[-1]))
    frequencies = temperature ** -(torch.arange(count, device=points.device) / count)
    angles = 2 * math.pi * points[..., None] * frequencies
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(-3)[..., :width]
