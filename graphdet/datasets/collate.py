"""Samples to a batch."""

from collections.abc import Sequence
from typing import Any

import torch

from graphdet.registry import FUNCTIONS
from graphdet.structures import GraphBatch


@FUNCTIONS.register_module()
def collate_graphs(samples: Sequence[dict[str, Any]], _scope_: str | None = None) -> dict[str, Any]:
    """Do the work of `GraphDataPreprocessor` early, in the loader's workers. No config needs this.

    Args:
        samples: items of a dataset, with `inputs` and `data_samples`.
        _scope_: ignored. MMEngine adds it to a config that is inherited with `graphdet::`.

    Returns:
        A detector's arguments `inputs`, `data_samples` and `targets`.
    """
    inputs = torch.stack([sample["inputs"] for sample in samples])
    data_samples = [sample["data_samples"] for sample in samples]
    targets = GraphBatch.from_samples(data_samples, inputs.shape[2:])
    if targets.masks is not None and targets.field_of_view is not None:
        # Views, since each block of memory that leaves a worker takes time.
        for sample, mask, field_of_view in zip(data_samples, targets.masks, targets.field_of_view):
            sample.gt_mask = mask
            sample.gt_field_of_view = field_of_view
    return {"inputs": inputs, "data_samples": data_samples, "targets": targets}
