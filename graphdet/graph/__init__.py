"""The immutable `Graph` type and its algorithms."""

from graphdet.graph.attributes import Rule
from graphdet.graph.crop import clip, crop, crop_array, split_edges
from graphdet.graph.graph import Graph
from graphdet.graph.grid import Grid
from graphdet.graph.polylines import Branch
from graphdet.graph.rasterize import rasterize
from graphdet.graph.simplify import merge_nodes, prune_straight_nodes, simplify_curves
from graphdet.graph.windows import Tiling, list_patch_starts

__all__ = [
    "Branch",
    "Graph",
    "Grid",
    "Rule",
    "Tiling",
    "clip",
    "crop",
    "crop_array",
    "list_patch_starts",
    "merge_nodes",
    "prune_straight_nodes",
    "rasterize",
    "simplify_curves",
    "split_edges",
]
