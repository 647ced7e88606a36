"""Stitching of the graphs of windows into one graph."""

from graphdet.graph.stitch.seamless import stitch_seamlessly
from graphdet.graph.stitch.vesselmerger import vesselmerge
from graphdet.graph.stitch.window_graphs import WindowGraphs, average_graphs

__all__ = ["WindowGraphs", "average_graphs", "stitch_seamlessly", "vesselmerge"]
