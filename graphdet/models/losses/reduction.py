"""Means over padded tensors, taken over the batches of all ranks."""

import torch
from mmengine.dist import all_reduce, get_world_size
from torch import Tensor

_MIN_TOTAL_WEIGHT = 1e-6


def sum_over_ranks(local: Tensor) -> Tensor:
    """Sum a tensor over all ranks.

    Once the ranks' gradients are averaged, they are those of one process with the whole batch.
    """
    if (world_size := get_world_size()) == 1:
        return local
    total = local.detach().clone()
    all_reduce(total)
    return total + (local - local.detach()) * world_size  # the second term is zero, and carries the gradient


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Average over the batches of all ranks.

    Args:
        values: A tensor of any shape.
        weights: A tensor or mask of the same shape.

    Returns:
        A scalar. Where nothing has weight it is zero, and still part of the autograd graph.
    """
    local_sums = torch.stack([(values * weights).sum().float(), weights.sum().float()])
    total, total_weight = sum_over_ranks(local_sums)
    return total / total_weight.clamp(min=_MIN_TOTAL_WEIGHT)
