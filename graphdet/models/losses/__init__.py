"""Losses over padded batches."""

from graphdet.models.losses.class_loss import ClassLoss
from graphdet.models.losses.cover_loss import CoverLoss
from graphdet.models.losses.edge_loss import FixedCountEdgeLoss, RegularizedEdgeLoss
from graphdet.models.losses.field_of_view_loss import FieldOfViewLoss
from graphdet.models.losses.heatmap_loss import HeatmapLoss
from graphdet.models.losses.judge_loss import JudgeLoss
from graphdet.models.losses.mask_loss import MaskLoss
from graphdet.models.losses.node_loss import NodeLoss
from graphdet.models.losses.radius_loss import RadiusLoss

__all__ = [
    "ClassLoss",
    "CoverLoss",
    "FieldOfViewLoss",
    "FixedCountEdgeLoss",
    "HeatmapLoss",
    "JudgeLoss",
    "MaskLoss",
    "NodeLoss",
    "RadiusLoss",
    "RegularizedEdgeLoss",
]
