"""Telling an overpass from a junction, which a road mask shows alike."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from graphdet.errors import InputError
from graphdet.graph import Graph
from graphdet.graph.vessels import find_crossing_nodes, separate_crossings
from graphdet.models.batch_augments.sampling import compute_deviation
from graphdet.models.layers import conv_block
from graphdet.models.losses.reduction import weighted_mean
from graphdet.models.tracing.overpass_examples import CROP_SIZE, make_overpass_examples, sample_crops
from graphdet.registry import MODELS
from graphdet.structures import GraphBatch, to_unit

_PROBABILITY = "overpass_probability"  # a node attribute, which stitching keeps; NaN away from crossings
_NOMINAL_RADIUS = 4.0  # pixels; how far apart the two junctions of a crossing may be follows from a road's radius
_VIEW_COUNT = 4  # rotations of each crop, whose logits are averaged
_CROSSINGS_PER_BATCH = 256
_MIN_DEVIATION = 0.07  # standard deviations of the image; keeps the noise of a flat crop small


@MODELS.register_module()
class OverpassHead(nn.Module):
    """Classifies a crop around each crossing of two roads. It learns from `make_overpass_examples`.

    Args:
        spatial_dims: Must be 2.
        in_channels: The number of channels of the image.
        widths: The widths of the convolutions, each of which halves the crop.
        loss_weight: The factor of its cross-entropy.
    """

    def __init__(
        self, spatial_dims: int, in_channels: int, widths: Sequence[int] = (24, 32, 48, 64), loss_weight: float = 0.25
    ) -> None:
        super().__init__()
        if spatial_dims != 2:
            raise InputError("an OverpassHead is for 2D images, since crossings in a volume do not touch; remove it.")
        channel_pairs = itertools.pairwise([in_channels, *widths])
        self.blocks = nn.Sequential(*(conv_block(2, *channels, 3, stride=2) for channels in channel_pairs))
        self.output = nn.Linear(widths[-1] * math.ceil(CROP_SIZE / 2 ** len(widths)) ** 2, 1)
        self.loss_weight = loss_weight

    def forward(self, crops: Tensor) -> Tensor:
        """Return the (K,) logits that (K, C, CROP_SIZE, CROP_SIZE) `crops` show an overpass."""
        normalized = (crops - crops.mean((2, 3), keepdim=True)) / (compute_deviation(crops) + _MIN_DEVIATION)
        return self.output(self.blocks(normalized).flatten(1))[:, 0].float()

    def loss(self, images: Tensor, targets: GraphBatch) -> dict[str, Tensor]:
        """Compute the loss on examples that are composed from (B, C, *size) `images` and their `targets`."""
        with torch.autocast(images.device.type, enabled=False):
            crops, labels, is_valid = make_overpass_examples(images, targets)
        errors = F.binary_cross_entropy_with_logits(self(crops), labels, reduction="none")
        return {"loss_overpass": self.loss_weight * weighted_mean(errors, is_valid)}

    def score_crossings(self, graph: Graph, image: Tensor) -> Graph:
        """Return the `graph` of a (C, *size) `image` with a probability at each crossing, for `separate_overpasses`."""
        junctions = find_crossing_nodes(_fill_radii(graph))
        centres = image.new_tensor(to_unit(graph.nodes[junctions].mean(1), image.shape[1:]))
        probabilities = np.full(len(graph.nodes), np.nan)
        if len(junctions):
            logits = torch.cat([self._average_views(image, part) for part in centres.split(_CROSSINGS_PER_BATCH)])
            probabilities[junctions] = logits.detach().sigmoid().cpu().numpy()[:, None]
        return graph.with_attributes(nodes={_PROBABILITY: probabilities})

    def _average_views(self, image: Tensor, centres: Tensor) -> Tensor:
        angles = 2 * math.pi / _VIEW_COUNT * torch.arange(_VIEW_COUNT, device=image.device).repeat(len(centres))
        crops = sample_crops(image[None], centres.repeat_interleave(_VIEW_COUNT, 0)[None], angles[None])
        return self(crops).view(-1, _VIEW_COUNT).mean(1)


def separate_overpasses(graph: Graph, min_probability: float) -> Graph:
    """Disconnect the roads at each crossing that `score_crossings` gave more than `min_probability`."""
    attributes = dict(graph.node_attributes)
    if (probabilities := attributes.pop(_PROBABILITY, None)) is None:
        return graph
    graph = graph.replace(node_attributes=attributes)
    is_overpass = probabilities > min_probability
    if not is_overpass.any():
        return graph
    separated = separate_crossings(_fill_radii(graph), among=is_overpass)
    return separated.replace(radius=None) if graph.radius is None else separated


def _fill_radii(graph: Graph) -> Graph:
    return graph.replace(radius=np.full(len(graph.edges), _NOMINAL_RADIUS)) if graph.radius is None else graph
