"""Artifacts that replace part of a patch, and so remove its labels there."""

from typing import override

import torch
from torch import Tensor

from graphdet.models.batch_augments.base import BatchAugment
from graphdet.models.batch_augments.boundaries import (
    DistanceFunction,
    compute_distance_map,
    sample_frame_interior,
    sample_half_space,
    sample_small_box,
)
from graphdet.models.batch_augments.sampling import (
    blur,
    compute_deviation,
    compute_minimum,
    sample_bernoulli,
    sample_log_uniform,
    sample_uniform,
)
from graphdet.preprocessing.normalization import MAX_NORMALIZED_VALUE
from graphdet.registry import MODELS
from graphdet.structures import GraphBatch, gather_rows

_FRAME_PROBABILITY = 0.45
_BRIGHT_PROBABILITY = 0.35
_NO_DATA_PROBABILITY = 0.12
_NOISY_PROBABILITY = 0.3
_SOFT_RIM_PROBABILITY = 0.3
_MIN_IMAGE_DEVIATION = 0.3  # padding is set against the whole image, which varies more than a quiet patch
_MAX_PADDING_NOISE = 0.15  # standard deviations
_MIN_DISTINCT_EXCESS = 1.0  # noisy padding that is nearer to the patch's range looks like empty tissue


@MODELS.register_module()
class RandomPadding(BatchAugment):
    """Replaces one side of a patch by padding: a frame, the corner of a rotated image, or a camera's aperture.

    The padding is darker or brighter than the patch, or has the value that fills no-data. It lies outside the field
    of view.
    """

    @override
    def augment(self, images: Tensor, targets: GraphBatch) -> tuple[Tensor, GraphBatch]:
        is_frame = sample_bernoulli(images, _FRAME_PROBABILITY).view(-1, 1)
        frame, half_space = sample_frame_interior(images), sample_half_space(images)

        def compute_distance(points: Tensor) -> Tensor:
            return torch.where(is_frame, frame(points), half_space(points))

        deviation = compute_deviation(images).clamp(min=_MIN_IMAGE_DEVIATION)
        # In standard deviations beyond the range of the patch; most often near it.
        excess = MAX_NORMALIZED_VALUE * sample_uniform(images, 0, 1) ** 3
        is_bright = sample_bernoulli(images, _BRIGHT_PROBABILITY)
        level = torch.where(
            is_bright, excess * deviation - compute_minimum(-images), compute_minimum(images) - excess * deviation
        )
        is_no_data = sample_bernoulli(images, _NO_DATA_PROBABILITY)
        is_noisy = sample_bernoulli(images, _NOISY_PROBABILITY) & ~is_no_data
        noise = torch.randn_like(images)
        noise = torch.where(sample_bernoulli(images, 0.5), noise, blur(noise))
        padding = level * ~is_no_data + noise * deviation * is_noisy * sample_uniform(images, 0, _MAX_PADDING_NOISE)

        distance = compute_distance_map(compute_distance, images)
        is_padding = distance < 0
        is_soft = sample_bernoulli(images, _SOFT_RIM_PROBABILITY)
        opacity = torch.where(is_soft, (-distance / sample_log_uniform(images, 0.2, 1.5)).sigmoid(), is_padding)
        targets = remove_labels_outside(compute_distance, is_padding[:, 0], targets)
        if targets.field_of_view is not None:
            label = torch.where(is_noisy & (excess < _MIN_DISTINCT_EXCESS), torch.nan, 0).half()
            targets = targets._replace(
                field_of_view=torch.where(is_padding, label, targets.field_of_view[:, None])[:, 0]
            )
        return images.lerp(padding, opacity), targets


@MODELS.register_module()
class RandomMark(BatchAugment):
    """Burns a saturated or black box into a patch, as a scale bar, a marker or a bead does."""

    @override
    def augment(self, images: Tensor, targets: GraphBatch) -> tuple[Tensor, GraphBatch]:
        box = sample_small_box(images)
        is_mark = compute_distance_map(box, images) > 0
        excess = sample_log_uniform(images, 0.3, MAX_NORMALIZED_VALUE)
        is_black = sample_bernoulli(images, _BRIGHT_PROBABILITY)
        level = torch.where(is_black, compute_minimum(images) - excess / 4, excess - compute_minimum(-images))
        targets = remove_labels_outside(lambda points: -box(points), is_mark[:, 0], targets)
        return torch.where(is_mark, level, images), targets


def remove_labels_outside(distance_function: DistanceFunction, is_outside: Tensor, targets: GraphBatch) -> GraphBatch:
    """Keep only the labels inside a region. An edge that leaves the region is shortened to end at its boundary.

    Args:
        distance_function: Of the region.
        is_outside: (B, *size) mask of the pixels at which that function is negative.
        targets: The labels of the whole patches.
    """
    distances = distance_function(targets.nodes * targets.nodes.new_tensor(is_outside.shape[1:]) - 0.5)
    end_distances = gather_rows(distances, targets.edges)
    is_kept = targets.edge_mask & (end_distances >= 0).any(-1)
    is_moved = is_kept[..., None] & (end_distances < 0)

    ends = gather_rows(targets.nodes, targets.edges)
    fractions = (end_distances / (end_distances - end_distances.flip(-1))).nan_to_num().clamp(0, 1)
    crossings = ends.lerp(ends.flip(2), fractions[..., None])
    # Ends that stay are written to a spare row. A node that several edges leave by takes the mean of their crossings.
    node_count = targets.nodes.shape[1]
    rows = targets.edges.where(is_moved, node_count).flatten(1)
    nodes = torch.cat([targets.nodes, targets.nodes[:, :1]], 1)
    nodes.scatter_reduce_(
        1, rows[..., None].expand(-1, -1, nodes.shape[-1]), crossings.flatten(1, 2), "mean", include_self=False
    )
    has_moved = torch.zeros_like(nodes[..., 0], dtype=torch.bool).scatter_(1, rows, True)[:, :node_count]
    return targets._replace(
        nodes=nodes[:, :node_count],
        node_mask=targets.node_mask & ((distances >= 0) | has_moved),
        edge_mask=is_kept,
        radius_mask=targets.radius_mask & is_kept,
        masks=None if targets.masks is None else targets.masks * ~is_outside,
    )
