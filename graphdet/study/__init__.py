"""Morphometry of many graphs: their regions and groups, pooled tables, statistics and the report."""

from graphdet.study.api import measure
from graphdet.study.statistics import compare_groups

__all__ = ["compare_groups", "measure"]
