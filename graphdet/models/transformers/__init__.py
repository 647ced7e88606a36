"""Queries, deformable attention, encoder and decoder."""

from graphdet.models.transformers.decoder import DeformableDecoder
from graphdet.models.transformers.encoder import DeformableEncoder
from graphdet.models.transformers.queries import HeatmapQueries, LearnedQueries

__all__ = ["DeformableDecoder", "DeformableEncoder", "HeatmapQueries", "LearnedQueries"]
