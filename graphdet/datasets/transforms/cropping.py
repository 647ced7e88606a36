"""The first step of a pipeline: from a whole image to a normalized patch."""

import math
from collections.abc import Sequence
from typing import override

import cv2
import numpy as np
import scipy  # loads `stats`, which is slow to import, only when it is used
from mmcv.transforms import BaseTransform
from scipy import ndimage

from graphdet.graph import crop, crop_array
from graphdet.io.pixels import Pixels
from graphdet.registry import TRANSFORMS

_MAX_UNFILTERED_STEP = (
    1.3  # image pixels for each of a patch; a longer step would skip some, so the image is blurred first
)
_ANTIALIASING = 0.35  # that blur's standard deviation, in steps


def get_label_map_keys(results: dict) -> list[str]:
    """Return the keys of the per-pixel labels in `results`, which must move with the image."""
    return [key for key in ("mask", "field_of_view") if results.get(key) is not None]


def sample_zoom(limits: Sequence[float]) -> float:
    """Draw a zoom factor between `limits`, uniformly in its logarithm."""
    return float(np.exp(np.random.uniform(*np.log(limits))))


@TRANSFORMS.register_module()
class CropPatch(BaseTransform):
    """Cut the patch at `start`. Edges are clipped at its border.

    Args:
        context: For scoring a model that takes any size, in batches of one: include up to this many more pixels on each
            side, as in a whole image. The prediction is cropped back to the patch.
    """

    def __init__(self, context: int = 0) -> None:
        self.context = context

    @override
    def transform(self, results: dict) -> dict:
        start = results["start"]
        size = results["patch_size"]
        results["graph"] = crop(results["graph"], start, size)
        if self.context:
            low = np.subtract(start, self.context).clip(0)
            high = np.minimum(np.add(start, size) + self.context, results["image"].shape)
            results["inset"] = tuple((start - low).tolist())
            start = low
            size = tuple((high - low).tolist())
        results["img"] = results["image"].read_patch(start, size)
        for key in get_label_map_keys(results):
            results[key] = _crop_label_map(results[key], start, size)
        return results


@TRANSFORMS.register_module()
class RandomCropPatch(CropPatch):
    """Cut a patch anywhere in the image.

    Args:
        on_graph: The fraction of patches that are placed over an edge, which helps where most of an image is empty.
    """

    def __init__(self, on_graph: float = 0.5) -> None:
        super().__init__()
        self.on_graph = on_graph

    @override
    def transform(self, results: dict) -> dict:
        size = np.array(results["patch_size"])
        start = self.sample_start(results, size).round().clip(0).astype(int)
        return super().transform({**results, "start": tuple(start.tolist())})

    def sample_start(self, results: dict, extent: np.ndarray) -> np.ndarray:
        """Draw the first corner of a box of `extent` inside the image; centred along any axis that is too short."""
        graph = results["graph"]
        max_start = results["image"].shape - extent
        start = np.random.uniform(-0.5, max_start.clip(0) + 0.5)
        if len(graph.edges) and np.random.random() < self.on_graph:
            first, second = graph.nodes[graph.edges[np.random.randint(len(graph.edges))]]
            on_edge = first + np.random.random() * (second - first)
            start = on_edge - np.random.uniform(0, extent - 1)
        return np.where(max_start < 0, max_start / 2, start.clip(0, max_start))


@TRANSFORMS.register_module()
class RandomAffineCrop(RandomCropPatch):
    """Cut a patch under a uniformly random rotation and a random zoom, which scales the radii too.

    Args:
        zoom: The minimum and maximum magnification.
        on_graph: As for `RandomCropPatch`.
    """

    def __init__(self, zoom: tuple[float, float] = (0.85, 1.18), on_graph: float = 0.5) -> None:
        super().__init__(on_graph)
        self.zoom = zoom

    @override
    def transform(self, results: dict) -> dict:
        size = results["patch_size"]
        graph = results["graph"]
        zoom = sample_zoom(self.zoom)
        to_image = scipy.stats.special_ortho_group.rvs(len(size)) / zoom
        extent = abs(to_image) @ size  # of the upright box around the rotated patch
        corner = self.sample_start(results, extent)
        origin = corner + (extent - 1) / 2 - to_image @ ((np.array(size) - 1) / 2)

        start = np.floor(corner).astype(int) - 1
        region_size = tuple(np.ceil(extent).astype(int) + 3)
        region = results["image"].read_patch(start, region_size)
        pixels = _warp(region, to_image, origin - start, size)
        for key in get_label_map_keys(results):
            label_map = _crop_label_map(results[key], start, region_size)[..., None]
            results[key] = _warp(label_map, to_image, origin - start, size)[..., 0]
        moved = graph.replace(
            nodes=(graph.nodes - origin) @ np.linalg.inv(to_image).T,
            radius=None if graph.radius is None else graph.radius * zoom,
        )
        return {**results, "img": pixels, "graph": crop(moved, [0] * len(size), size)}


def _crop_label_map(label_map: Pixels, start: Sequence[int] | np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Cut a patch from a map without a channel axis, which may be lazy. It is 0 beyond the image."""
    low = np.clip(start, 0, label_map.shape)
    high = np.add(start, size).clip(0, label_map.shape)
    inside = label_map[tuple(map(slice, low.tolist(), high.tolist()))].astype(np.float32)
    return crop_array(inside[..., None], start - low, size)[..., 0]


def _warp(values: np.ndarray, to_image: np.ndarray, origin: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Sample channels-last `values` at `origin + to_image @ index`, for each index of a patch of `size`."""
    step = float(np.linalg.norm(to_image[0]))
    sigma = _ANTIALIASING * math.sqrt(step**2 - 1) if step > _MAX_UNFILTERED_STEP else 0.0
    channels = np.moveaxis(values, -1, 0)
    if len(size) == 3:
        blurred = (ndimage.gaussian_filter(channel, sigma, truncate=2) for channel in channels)
        return np.stack([ndimage.affine_transform(channel, to_image, origin, size, order=1) for channel in blurred], -1)

    # OpenCV is ten times faster, but has no 3D. Given several channels at once, it may round positions.
    blurred = (cv2.GaussianBlur(channel, (2 * math.ceil(2 * sigma) + 1,) * 2, sigma) for channel in channels)
    matrix_xy = np.column_stack([to_image[::-1, ::-1], origin[::-1]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.stack([cv2.warpAffine(channel, matrix_xy, size[::-1], flags=flags) for channel in blurred], -1)
