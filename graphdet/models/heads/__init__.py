"""From tokens to nodes, edges, radii and graphs."""

from graphdet.models.heads.decoding import GraphDecoder
from graphdet.models.heads.dense_head import DenseHead
from graphdet.models.heads.field_of_view_head import FieldOfViewHead
from graphdet.models.heads.node_head import NodeHead
from graphdet.models.heads.pair_head import EdgeHead, RadiusHead

__all__ = ["DenseHead", "EdgeHead", "FieldOfViewHead", "GraphDecoder", "NodeHead", "RadiusHead"]
