"""Selecting the pairs of nodes that a pair head scores."""

import torch
from torch import Tensor

from graphdet.structures import gather_rows

_HASH_MULTIPLIER = 99991  # the last digit of a position times this is pseudo-random


def list_candidate_pairs(
    centres: Tensor, mask: Tensor, limit: int | None, linked: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """List the unordered pairs of nodes in each sample.

    Args:
        centres: (B, N, D) nodes.
        mask: (B, N), false for padding.
        limit: The maximum number of pairs. Above it, each node keeps its nearest neighbours, so that sparse regions
            lose no more than dense ones.
        linked: (B, N, N) mask of pairs that come before all others.

    Returns:
        (B, P, 2) node indices with i < j, and a (B, P) mask of the real pairs.
    """
    node_count = mask.shape[1]
    first, second = torch.triu_indices(node_count, node_count, 1, device=mask.device)
    pairs = torch.stack([first, second], -1)
    valid = mask[:, first] & mask[:, second]
    if limit is None or len(pairs) <= limit:
        return pairs.expand(len(mask), -1, -1), valid

    distances = torch.cdist(centres, centres, compute_mode="donot_use_mm_for_euclid_dist")
    distances = distances.masked_fill(~mask[:, None], torch.inf)
    rank = _compute_ranks(distances)
    rank = rank.minimum(rank.mT)  # a pair is as near as it is for either of its nodes
    if linked is not None:
        rank = rank * ~linked
    cost = rank[:, first, second] + distances[:, first, second] / 2  # half a distance is under 1, and breaks ties
    pair_indices = cost.masked_fill(~valid, node_count + 1).topk(limit, largest=False, sorted=False).indices
    return pairs[pair_indices], gather_rows(valid, pair_indices)


def shuffle_pair_order(pairs: Tensor, nodes: Tensor) -> Tensor:
    """Swap the two ends of about half of the pairs.

    The choice follows from the nodes' positions, so a patch gives the same gradient on whichever rank it lands.

    Args:
        pairs: (B, P, 2) indices into `nodes`.
        nodes: (B, N, D) node positions.
    """
    digits = (nodes * _HASH_MULTIPLIER).long().sum(-1)
    is_swapped = gather_rows(digits, pairs).sum(-1, keepdim=True) % 2 == 1
    return torch.where(is_swapped, pairs.flip(-1), pairs)


def gather_pair_entries(table: Tensor, pairs: Tensor) -> Tensor:
    """Look up (B, P, 2) `pairs` in a (B, N, N) `table`, which gives (B, P) entries."""
    return table.flatten(1).gather(1, pairs[..., 0] * table.shape[2] + pairs[..., 1])


def merge_relation_classes(logits: Tensor) -> Tensor:
    """Reduce (..., 1 + K) `logits` of "no edge" and of each relation class to those of (no edge, edge)."""
    return torch.stack([logits[..., 0], logits[..., 1:].logsumexp(-1)], -1)


def _compute_ranks(values: Tensor) -> Tensor:
    """Return the rank of each value in ascending order along the last axis."""
    order = values.argsort(-1)
    positions = torch.arange(values.shape[-1], device=values.device).expand_as(order)
    return torch.empty_like(order).scatter_(-1, order, positions)
