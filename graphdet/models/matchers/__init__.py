"""Which token answers for which true node."""

from graphdet.models.matchers.hungarian import HungarianMatcher

__all__ = ["HungarianMatcher"]
