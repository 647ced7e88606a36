"""Morphometry of one graph, in the unit of its spacing. docs/measurements.md defines each column."""

from graphdet.graph.measure.branches import make_branch_graph, measure_branches, measure_profiles, measure_vessels
from graphdet.graph.measure.columns import get_column_unit
from graphdet.graph.measure.filters import drop_small_components, filter_by_radius
from graphdet.graph.measure.junctions import measure_junctions
from graphdet.graph.measure.measured_graph import MeasuredGraph
from graphdet.graph.measure.regions import Regions
from graphdet.graph.measure.summary import measure_image

__all__ = [
    "MeasuredGraph",
    "Regions",
    "drop_small_components",
    "filter_by_radius",
    "get_column_unit",
    "make_branch_graph",
    "measure_branches",
    "measure_image",
    "measure_junctions",
    "measure_profiles",
    "measure_vessels",
]
