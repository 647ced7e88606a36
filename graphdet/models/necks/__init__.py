"""From a backbone's maps to maps of one width."""

from graphdet.models.necks.channel_mapper import ChannelMapper
from graphdet.models.necks.feature_pyramid import FeaturePyramid

__all__ = ["ChannelMapper", "FeaturePyramid"]
