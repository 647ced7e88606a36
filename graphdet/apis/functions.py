"""Prediction in one call."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphdet.apis.inferencer import GraphInferencer
from graphdet.graph import Graph
from graphdet.io import Image, PathLike, open_image
from graphdet.io.channels import ChannelChoice
from graphdet.io.image import MAX_ARRAY_CHANNELS
from graphdet.models.detectors import GraphDetector
from graphdet.utils.model_index import get_default_model


def predict(
    image: PathLike | np.ndarray | Image,
    model: PathLike | GraphDetector | None = None,
    spacing: Sequence[float] | None = None,
    *,
    channel: ChannelChoice = None,
    device: str | None = None,
    flips: bool = False,
    forest: bool = False,
    **options: Any,
) -> Graph:
    """Predict the graph of an image. For many images, a `GraphInferencer` avoids loading the model each time.

    Args:
        image: A file, an `Image`, or an array with any channels last.
        model: A checkpoint, a work directory, a bundled model's name, or a detector. By default "vessels-2d" for a 2D
            image and "vessels-3d" for a volume.
        spacing: The pixel size along each axis, which replaces the file's.
        channel: The channel of an image with several: an index from 0, or a name. By default, the one that was trained
            on.
        device: The device to run on; by default a GPU if there is one.
        flips: Test-time augmentation: average over mirror images, which is slower and a little more accurate.
        forest: Open every loop at its weakest edge.
        options: The other arguments of a `GraphInferencer`'s call: `unit`, `scale`, `test_cfg`, `save_mask`,
            `progress` and `cancel`.

    Returns:
        The graph in the image's array indices, with radii in the unit of its spacing.
    """
    if model is None:
        model = get_default_model(_count_spatial_dims(image, channel))
    return GraphInferencer(model, device, flips=flips, forest=forest)(image, spacing, channel=channel, **options)


def _count_spatial_dims(image: PathLike | np.ndarray | Image, channel: ChannelChoice) -> int:
    """Return 2 or 3. The last axis of an array holds channels if it is short, or if a `channel` is chosen."""
    if isinstance(image, np.ndarray):
        has_channels = image.ndim > 2 and (image.shape[-1] <= MAX_ARRAY_CHANNELS or channel is not None)
        return 2 if image.ndim - has_channels <= 2 else 3
    return len((image if isinstance(image, Image) else open_image(image)).shape)
