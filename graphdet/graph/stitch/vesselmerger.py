"""Vesselmerger (Prabhakar et al., 2023), computed from coordinates instead of label volumes.

The paper dilates all nodes of a tile simultaneously, so a voxel belongs to the node that reaches it first, or on a tie
to the later node. A node's region is therefore that of an isolated node, minus one part for each competitor (a nearby
node of the same tile) that depends only on their offset. A region is stored as bits, with one integer for each row of
voxels in the cube around its node.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial import KDTree

from graphdet.errors import InputError
from graphdet.graph.graph import Graph
from graphdet.graph.ragged import expand_counts
from graphdet.graph.simplify import merge_nodes
from graphdet.graph.stitch.window_graphs import WindowGraphs
from graphdet.graph.topology import label_components

_PAIRS_PER_BATCH = 8192  # bounds the memory for their regions
_BITS_PER_ROW = 32
_MAX_DILATIONS = (_BITS_PER_ROW - 1) // 2  # so that a row of a region fits in one integer
_EPSILON = 1e-6


def vesselmerge(window_graphs: WindowGraphs, dilations: int = 8, min_iou: float = 0.4) -> Graph:
    """Merge the nodes of different tiles whose dilated regions overlap, at their mean position.

    Args:
        window_graphs: The tiles' graphs, in the image's coordinates.
        dilations: The number of dilation steps that produce a node's region.
        min_iou: The intersection over union of two regions above which their nodes are merged.
    """
    if not 0 <= dilations <= _MAX_DILATIONS:
        raise InputError(f"`dilations` must be from 0 to {_MAX_DILATIONS}; got {dilations}.")
    graph, window = window_graphs
    voxels = np.floor(graph.nodes + 0.5).astype(int)
    pairs = KDTree(voxels, balanced_tree=False).query_pairs(2 * dilations, p=np.inf, output_type="ndarray")
    is_same_tile = window[pairs[:, 0]] == window[pairs[:, 1]]
    regions = _DilatedRegions(voxels, pairs[is_same_tile], dilations)
    candidates = pairs[~is_same_tile]
    # The tree lists pairs in spatial order, so the pairs of a batch share most of their nodes.
    batches = np.split(candidates, range(_PAIRS_PER_BATCH, len(candidates), _PAIRS_PER_BATCH))
    links = np.concatenate([batch[regions.find_overlapping_pairs(batch, min_iou)] for batch in batches])
    return merge_nodes(graph, label_components(len(voxels), links))


class _DilatedRegions:
    """The regions of all nodes, computed on demand.

    Args:
        voxels: (N, D) the voxel of each node.
        competing_pairs: (P, 2) the pairs of nodes of one tile that are near enough to compete for voxels.
        dilations: The number of dilation steps.
    """

    def __init__(self, voxels: np.ndarray, competing_pairs: np.ndarray, dilations: int) -> None:
        self.voxels = voxels
        spatial_dims = voxels.shape[1]
        arrivals = _compute_arrival_steps(dilations, spatial_dims)
        own_arrival = arrivals[(2 * dilations,) * spatial_dims]
        self.isolated_region = _pack_rows(own_arrival <= dilations)
        self.max_intersections = _compute_autocorrelation(own_arrival <= dilations)

        # A case is a competitor's offset and the winner of ties. There are far fewer cases than pairs.
        directed_pairs = np.concatenate([competing_pairs, competing_pairs[:, ::-1]])
        node, competitor = directed_pairs[np.argsort(directed_pairs[:, 0], kind="stable")].T
        self.competitor_starts = np.searchsorted(node, np.arange(len(voxels) + 1))
        case_shape = (2, *arrivals.shape[:spatial_dims])
        offsets = voxels[node] - voxels[competitor] + 2 * dilations
        case_keys = np.ravel_multi_index((node > competitor, *offsets.T), case_shape)
        cases, self.case_indices = np.unique(case_keys, return_inverse=True)

        self.retained_voxels = np.empty((len(cases), *self.isolated_region.shape), np.uint32)
        for first in range(0, len(cases), _PAIRS_PER_BATCH):
            batch = slice(first, first + _PAIRS_PER_BATCH)
            wins_ties, *offset = np.unravel_index(cases[batch], case_shape)
            competitor_arrival = arrivals[tuple(offset)] + wins_ties.astype(np.int8).reshape(-1, *[1] * spatial_dims)
            self.retained_voxels[batch] = _pack_rows(own_arrival < competitor_arrival)

    def compute_regions(self, nodes: np.ndarray) -> np.ndarray:
        """Return the regions of `nodes`: the voxels that each retains against all its competitors."""
        regions = np.repeat(self.isolated_region[None], len(nodes), 0)
        row, competitor_rank = expand_counts(self.competitor_starts[nodes + 1] - self.competitor_starts[nodes])
        for rank in range(competitor_rank.max(initial=-1) + 1):
            rows = row[competitor_rank == rank]
            regions[rows] &= self.retained_voxels[self.case_indices[self.competitor_starts[nodes[rows]] + rank]]
        return regions

    def find_overlapping_pairs(self, pairs: np.ndarray, min_iou: float) -> np.ndarray:
        """Return a mask of the `pairs` of nodes whose regions have an intersection over union above `min_iou`."""
        nodes, indices = np.unique(pairs, return_inverse=True)
        indices = indices.reshape(-1, 2)
        regions = self.compute_regions(nodes)
        offsets = self.voxels[pairs[:, 1]] - self.voxels[pairs[:, 0]]
        min_intersections = _count_voxels(regions)[indices].sum(1) * min_iou / (1 + min_iou) + _EPSILON
        # Most pairs are too far apart even for the regions of two isolated nodes.
        feasible = np.flatnonzero(self.max_intersections[tuple(abs(offsets).T)] > min_intersections)

        first, second = indices[feasible].T
        intersections = _count_voxels(regions[first] & _shift_regions(regions[second], offsets[feasible]))
        is_overlapping = np.zeros(len(pairs), bool)
        is_overlapping[feasible] = intersections > min_intersections[feasible]
        return is_overlapping


def _compute_arrival_steps(dilations: int, spatial_dims: int) -> np.ndarray:
    """Return the step at which a competitor reaches each voxel of a node's cube, indexed by offset and then by voxel.

    The offset is the node's voxel minus the competitor's, plus twice `dilations`.
    """
    distances = abs(np.indices((6 * dilations + 1,) * spatial_dims) - 3 * dilations)
    # A dilation with the 18-neighbourhood advances along at most two axes per step.
    arrival = np.maximum(distances.max(0), (distances.sum(0) + 1) // 2).astype(np.int8)
    return sliding_window_view(arrival, (2 * dilations + 1,) * spatial_dims)


def _compute_autocorrelation(mask: np.ndarray) -> np.ndarray:
    """Return the size of the intersection of `mask` with a shifted copy, indexed by the shift."""
    padded_shape = [2 * size for size in mask.shape]
    axes = range(mask.ndim)
    return np.fft.irfftn(abs(np.fft.rfftn(mask, padded_shape, axes)) ** 2, padded_shape, axes).round()


def _shift_regions(regions: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Shift each region by its (D,) offset: by whole rows along the leading axes, and by bits along the last."""
    row_axes = tuple(range(1, regions.ndim))
    margin = regions.shape[1] - 1
    padded = np.pad(regions, [(0, 0)] + [(margin, margin)] * len(row_axes))
    windows = sliding_window_view(padded, regions.shape[1:], row_axes)
    shifted = windows[(np.arange(len(regions)), *(margin - offsets[:, :-1]).T)]
    bits = offsets[:, -1].reshape(-1, *[1] * len(row_axes))
    return shifted << bits.clip(0).astype(np.uint32) >> (-bits).clip(0).astype(np.uint32)


def _pack_rows(masks: np.ndarray) -> np.ndarray:
    """Pack the last axis of `masks` into the bits of one integer."""
    padded = np.zeros((*masks.shape[:-1], _BITS_PER_ROW), bool)
    padded[..., : masks.shape[-1]] = masks
    return np.packbits(padded, bitorder="little").view("<u4").reshape(masks.shape[:-1])


def _count_voxels(regions: np.ndarray) -> np.ndarray:
    return np.bitwise_count(regions).sum(tuple(range(1, regions.ndim)), np.int32)
