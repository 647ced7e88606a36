"""Dataset directory layouts: graphdet's own, and those in which the papers' datasets are published."""

from graphdet.layouts import published
from graphdet.layouts.base import SPLITS, Layout, Splits, find_cases, find_layout, find_splits
from graphdet.layouts.split_directories import SplitFolders

__all__ = ["SPLITS", "Layout", "SplitFolders", "Splits", "find_cases", "find_layout", "find_splits", "published"]
