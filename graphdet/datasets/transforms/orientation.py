"""Flips and right-angle rotations, which move every pixel exactly."""

import itertools
from typing import override

import numpy as np
from mmcv.transforms import BaseTransform

from graphdet.datasets.transforms.cropping import get_label_map_keys
from graphdet.graph.crop import flip_graph
from graphdet.registry import TRANSFORMS

_MAX_SPACING_RATIO = 1.25  # axes whose spacings differ by a smaller factor may be swapped


@TRANSFORMS.register_module()
class RandomOrientation(BaseTransform):
    """Flip axes at random, and swap those that have the same length and about the same spacing.

    Args:
        mirror: False leaves only the rotations by multiples of 90 degrees.
    """

    def __init__(self, mirror: bool = True) -> None:
        self.mirror = mirror

    @override
    def transform(self, results: dict) -> dict:
        size = np.array(results["img"].shape[:-1])
        order = _sample_axis_order(size, np.array(results["image"].spacing or np.ones(len(size))))
        is_flipped = np.random.random(len(size)) < 0.5
        handedness = np.linalg.det(np.eye(len(size))[order]) * (-1) ** is_flipped.sum()
        if not self.mirror and handedness < 0:
            is_flipped[0] = not is_flipped[0]

        flipped_axes = tuple(np.flatnonzero(is_flipped).tolist())
        results["img"] = np.flip(results["img"].transpose(*order, -1), flipped_axes)
        for key in get_label_map_keys(results):
            results[key] = np.flip(results[key].transpose(order), flipped_axes)
        nodes = results["graph"].nodes[:, order]
        results["graph"] = flip_graph(results["graph"].replace(nodes=nodes), flipped_axes, size.tolist())
        return results


def _sample_axis_order(size: np.ndarray, spacing: np.ndarray) -> list[int]:
    """Draw a permutation of the axes that swaps only those of equal size and similar spacing."""
    orders = [
        order
        for order in map(list, itertools.permutations(range(len(size))))
        if (size[order] == size).all() and (spacing[order] < _MAX_SPACING_RATIO * spacing).all()
    ]
    return orders[np.random.randint(len(orders))]
