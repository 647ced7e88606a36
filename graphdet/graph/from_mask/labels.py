"""Transfer of class labels from a label image to the edges of its centrelines."""

import numpy as np

from graphdet.graph.attributes import LABEL
from graphdet.graph.from_mask.paths import BranchPaths
from graphdet.graph.from_mask.widths import BREADTH
from graphdet.graph.graph import Graph

# A run of one label is reliable if its length is at least this multiple of the vessel's breadth, plus these pixels.
_MIN_RUN_BREADTHS = 2.5
_MIN_RUN_PIXELS = 2.0


def assign_labels(graph: Graph, labels: np.ndarray) -> Graph:
    """Return `graph` with the edge attribute "label".

    A short run of one label, as where a branch starts inside its parent or passes under another vessel, takes the
    label of the nearest long run on its branch.

    Args:
        graph: The result of `centrelines`, which may have been pruned.
        labels: An integer array of the mask's shape. 0 means no class.
    """
    if not len(graph.edges):
        return graph.with_attributes(edges={LABEL: np.zeros(0, int)})
    paths = BranchPaths.from_graph(graph)
    points = np.flatnonzero(paths.edges >= 0)  # each represents the edge that follows it
    branch = paths.branch[points]
    point_labels = labels[tuple(np.rint(graph.nodes[paths.nodes[points]]).astype(int).T)].astype(np.int64)

    is_run_start = np.ones(len(points), bool)
    is_run_start[1:] = (np.diff(point_labels) != 0) | (np.diff(branch) != 0)
    run_starts = np.flatnonzero(is_run_start)
    run_lengths = np.add.reduceat(paths.compute_step_lengths(graph)[points], run_starts)
    run_lengths *= point_labels[run_starts] != 0
    run_breadths = np.maximum.reduceat(graph.node_attributes[BREADTH][paths.nodes[points]], run_starts)
    max_run_lengths = np.zeros(len(paths.first_points))
    np.maximum.at(max_run_lengths, branch[run_starts], run_lengths)
    min_lengths = np.minimum(_MIN_RUN_BREADTHS * run_breadths + _MIN_RUN_PIXELS, max_run_lengths[branch[run_starts]])

    sources = np.flatnonzero((run_lengths >= min_lengths)[np.cumsum(is_run_start) - 1])
    positions = np.arange(len(points)) + branch * len(points)  # the offset keeps the nearest source on the same branch
    nearest = np.rint(np.interp(positions, positions[sources], np.arange(len(sources)))).astype(int)
    edge_labels = np.empty(len(graph.edges), np.int64)
    edge_labels[paths.edges[points]] = point_labels[sources[nearest]]
    return graph.with_attributes(edges={LABEL: edge_labels})
