"""The interface of batch augmentations."""

from abc import abstractmethod
from typing import Any, override

import torch
from torch import Tensor, nn

from graphdet.errors import InputError
from graphdet.preprocessing.normalization import MAX_NORMALIZED_VALUE
from graphdet.structures import GraphBatch


class BatchAugment(nn.Module):
    """Changes a random subset of a batch. A subclass implements `augment`.

    Args:
        prob: The probability that a sample is changed.
    """

    def __init__(self, prob: float = 0.15) -> None:
        super().__init__()
        if not 0 <= prob <= 1:
            raise InputError(f"prob of {type(self).__name__} must be from 0 to 1; got {prob}.")
        self.prob = prob

    @torch.no_grad()
    def forward(self, inputs: Tensor, targets: GraphBatch) -> tuple[Tensor, GraphBatch]:
        """Return changed copies of the (B, C, *size) normalized `inputs` and their `targets`."""
        # Drawn on the host, since the size of a subset that is drawn on a GPU would have to be waited for.
        indices = (torch.rand(len(inputs)) < self.prob).nonzero()[:, 0].to(inputs.device, non_blocking=True)
        if not len(indices):
            return inputs, targets
        subset: list[Any] = [None if labels is None else labels[indices] for labels in targets]
        with torch.autocast(inputs.device.type, enabled=False):
            images, new_subset = self.augment(inputs[indices], GraphBatch(*subset))
        merged: list[Any] = [
            labels if new is old or labels is None or new is None else labels.index_copy(0, indices, new)
            for labels, old, new in zip(targets, subset, new_subset)
        ]
        images = images.clamp(-MAX_NORMALIZED_VALUE, MAX_NORMALIZED_VALUE)
        return inputs.index_copy(0, indices, images), GraphBatch(*merged)

    @abstractmethod
    def augment(self, images: Tensor, targets: GraphBatch) -> tuple[Tensor, GraphBatch]:
        """Change every sample of (B, C, *size) `images` and `targets`, keeping all shapes."""


class IntensityAugment(BatchAugment):
    """A batch augmentation that leaves the labels as they are. A subclass implements `augment_images`."""

    @override
    def augment(self, images: Tensor, targets: GraphBatch) -> tuple[Tensor, GraphBatch]:
        return self.augment_images(images, targets), targets

    @abstractmethod
    def augment_images(self, images: Tensor, targets: GraphBatch) -> Tensor:
        """Return changed (B, C, *size) `images`."""
