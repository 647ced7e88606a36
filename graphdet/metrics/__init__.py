"""Metrics, as plain functions of ground-truth and predicted graphs."""

from graphdet.metrics.evaluation import compute_fold_statistics, evaluate, score_image, summarize_scores
from graphdet.metrics.settings import METRICS, Settings

__all__ = ["METRICS", "Settings", "compute_fold_statistics", "evaluate", "score_image", "summarize_scores"]
