"""From what a data loader yields to a detector's arguments."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmengine.model import BaseDataPreprocessor

from graphdet.errors import InputError, format_shape
from graphdet.registry import MODELS, ConfigType, build_component
from graphdet.structures import GraphBatch
from graphdet.structures.classes import Classes


@MODELS.register_module()
class GraphDataPreprocessor(BaseDataPreprocessor):
    """Stacks the patches of a batch, pads their graphs to one size, and moves both to the model's device.

    Args:
        non_blocking: Copy to a GPU without waiting for the copy to finish.
        batch_augments: Configs of augmentations that run in this order on each training batch, on that device.
        classes: The detector's classes.
    """

    def __init__(
        self, non_blocking: bool = True, batch_augments: Sequence[ConfigType] = (), classes: Classes = ()
    ) -> None:
        super().__init__(non_blocking)
        self.classes = classes
        self.batch_augments = torch.nn.ModuleList(build_component(MODELS, cfg) for cfg in batch_augments)

    def forward(self, data: Mapping[str, Any], training: bool = False) -> dict[str, Any]:
        """Prepare one batch.

        Args:
            data: `inputs`, a list of (C, *size) patches or one (B, C, *size) tensor, and `data_samples`, a list of
                `GraphDataSample`. It may also have `targets`, if `collate_graphs` has padded the graphs already.
            training: Whether losses will be computed.

        Returns:
            `inputs` as one tensor, `data_samples`, and for training `targets`, a `GraphBatch`.
        """
        inputs = self.cast_data(data["inputs"])
        if not isinstance(inputs, torch.Tensor):
            inputs = _stack_patches(inputs)
        batch = {"inputs": inputs, "data_samples": data.get("data_samples")}
        if training:
            targets = data.get("targets") or GraphBatch.from_samples(data["data_samples"], inputs.shape[2:])
            targets = self.cast_data(targets.with_classes(data["data_samples"], self.classes))
            for augment in self.batch_augments:
                inputs, targets = augment(inputs, targets)
            batch |= {"inputs": inputs, "targets": targets}
        return batch


def _stack_patches(patches: Any) -> torch.Tensor:
    if len(shapes := {patch.shape for patch in patches}) > 1:
        sizes = " and ".join(map(format_shape, sorted(shapes)[:2]))
        raise InputError(f"a batch has patches of {sizes}; crop them to one size, or set batch_size to 1.")
    return torch.stack(list(patches))
