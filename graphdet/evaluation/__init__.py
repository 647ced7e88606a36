"""MMEngine metrics over `graphdet.metrics`."""

from graphdet.evaluation.graph_metric import DumpPatches, GraphMetric

__all__ = ["DumpPatches", "GraphMetric"]
