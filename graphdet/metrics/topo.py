"""TOPO (Biagioni and Eriksson, 2012) in 2D and 3D.

Both graphs are sampled at evenly spaced points, the paper's "marbles and holes". Some true samples are seeds, and a
seed's match is the nearest predicted sample of the same direction. The samples within a path length of the seed are
then matched, one to one, with those within that path length of its match.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from graphdet.graph.ragged import choose_even_indices, expand_counts
from graphdet.metrics.arc_length import DECIMALS, ArcLengthGraph, SamplePoints

MAX_SEEDS = 1000
_SAMPLES_PER_SEED = 10
_MIN_SEED_COSINE = 0.96  # the directions of a seed and its match differ by at most 16 degrees
_MIN_SAMPLE_COSINE = 0.71  # and those of other matches by at most 45
_SEEDS_PER_BATCH = 16  # bounds the memory of their searches
# For precision, the published protocol lets every true sample match twice. That tolerates a slightly longer route, but
# also a road that is predicted twice. Here, second matches add at most this fraction.
_MAX_SECOND_MATCH_FRACTION = 0.2


class TopoScores(NamedTuple):
    """The TOPO scores of one image.

    Attributes:
        precision: The fraction of predicted samples that are matched, over the seeds that have a match.
        matched_recall: The fraction of true samples that are matched, over the same seeds, as the papers report it.
        coverage: The fraction of the true length whose seeds have a match.
    """

    precision: float
    matched_recall: float
    coverage: float

    @property
    def recall(self) -> float:
        """The recall over all seeds, with 0 for a seed that has no match."""
        return self.matched_recall * self.coverage


class _OrientedSamples:
    """Evenly spaced points on a graph, with their directions and their adjacency."""

    def __init__(self, curves: ArcLengthGraph, step: float) -> None:
        self.samples, lengths = curves.sample_segments(step)
        self.points = curves.compute_positions(self.samples)
        self.adjacency = curves.build_adjacency(self.samples)

        branch, arc_length = self.samples
        starts = curves.compute_positions(SamplePoints(branch, arc_length - lengths / 2))
        ends = curves.compute_positions(SamplePoints(branch, arc_length + lengths / 2))
        chords = ends - starts
        chords[abs(chords).max(1) <= 1e-9] = 1.0  # rings of one sample have no direction, and all get the same one
        self.directions = chords / np.linalg.norm(chords, axis=1, keepdims=True)

    def find_reachable_samples(self, starts: np.ndarray, radius: float) -> np.ndarray:
        """Return a (starts, samples) mask of the samples within a path length of `radius` from each of `starts`."""
        distances = csgraph.dijkstra(self.adjacency, indices=starts, limit=radius)
        return np.isfinite(distances[:, : len(self.points)])


class _MatchCandidates(NamedTuple):
    """The predicted samples that true sample `i` may match are `predicted[starts[i] : starts[i + 1]]`."""

    starts: np.ndarray
    predicted: np.ndarray


def compute_topo(
    truth: ArcLengthGraph, prediction: ArcLengthGraph, step: float, tolerance: float, radius: float
) -> TopoScores:
    """Compare the subgraphs that are reachable from corresponding seeds. Lengths are in the unit of the graphs.

    Args:
        truth: The ground truth.
        prediction: The prediction.
        step: The distance between samples.
        tolerance: The maximum distance between two matched samples.
        radius: The maximum path length from a seed.

    Returns:
        Means over the seeds, each weighted by the length that it represents.
    """
    if not truth.total_length or not prediction.total_length:
        return TopoScores(0.0, 0.0, 0.0)
    true = _OrientedSamples(truth, step)
    predicted = _OrientedSamples(prediction, step)
    seed_candidates, sample_candidates = _find_candidates(true, predicted, tolerance)

    seeds, weights = _choose_seeds(truth, true.samples)
    has_match = np.diff(seed_candidates.starts)[seeds] > 0
    if not has_match.any():
        return TopoScores(0.0, 0.0, 0.0)
    seeds = seeds[has_match]
    matches = seed_candidates.predicted[seed_candidates.starts[seeds]]

    precisions = np.zeros(len(seeds))
    recalls = np.zeros(len(seeds))
    for first in range(0, len(seeds), _SEEDS_PER_BATCH):
        batch = slice(first, first + _SEEDS_PER_BATCH)
        true_reachable = true.find_reachable_samples(seeds[batch], radius)
        predicted_reachable = predicted.find_reachable_samples(matches[batch], radius)
        precisions[batch], recalls[batch] = _compare_subgraphs(true_reachable, predicted_reachable, sample_candidates)

    seed_weights = weights[has_match] + 1e-12  # so that seeds on zero-length branches still have a mean
    return TopoScores(
        precision=float(np.average(precisions, weights=seed_weights)),
        matched_recall=float(np.average(recalls, weights=seed_weights)),
        coverage=float(weights[has_match].sum() / weights.sum()),
    )


def _find_candidates(
    true: _OrientedSamples, predicted: _OrientedSamples, tolerance: float
) -> tuple[_MatchCandidates, _MatchCandidates]:
    """Return each true sample's candidates as a seed, and as an ordinary sample. Both list the nearest first."""
    pairs = KDTree(true.points).sparse_distance_matrix(KDTree(predicted.points), tolerance, output_type="ndarray")
    # Among coincident samples, the closest index comes first, so that a copy matches itself.
    order = np.lexsort([pairs["j"], abs(pairs["i"] - pairs["j"]), pairs["v"].round(DECIMALS), pairs["i"]])
    true_index = pairs["i"][order]
    predicted_index = pairs["j"][order]
    cosines = abs((true.directions[true_index] * predicted.directions[predicted_index]).sum(1))

    def select_aligned(min_cosine: float) -> _MatchCandidates:
        is_aligned = cosines > min_cosine
        starts = np.searchsorted(true_index[is_aligned], np.arange(len(true.points) + 1))
        return _MatchCandidates(starts, predicted_index[is_aligned])

    return select_aligned(_MIN_SEED_COSINE), select_aligned(_MIN_SAMPLE_COSINE)


def _choose_seeds(curves: ArcLengthGraph, samples: SamplePoints) -> tuple[np.ndarray, np.ndarray]:
    """Return samples on every branch, including short ones and rings, and the length that each represents."""
    counts = (np.bincount(samples.branch) // _SAMPLES_PER_SEED).clip(1)
    seeds = samples.choose_evenly(counts)
    seeds = seeds[choose_even_indices(len(seeds), MAX_SEEDS)]
    return seeds, (curves.lengths / counts)[samples.branch[seeds]]


def _compare_subgraphs(
    true_reachable: np.ndarray, predicted_reachable: np.ndarray, candidates: _MatchCandidates
) -> tuple[np.ndarray, np.ndarray]:
    """Return each seed's precision and recall, given (seeds, samples) masks of the samples reachable in each graph."""
    seed_count = len(true_reachable)
    row_seeds, biadjacency = _build_biadjacency(true_reachable, predicted_reachable, candidates)
    is_matched = csgraph.maximum_bipartite_matching(biadjacency, "column") >= 0
    match_counts = np.bincount(row_seeds, is_matched, seed_count)

    is_matched = csgraph.maximum_bipartite_matching(sparse.vstack([biadjacency, biadjacency], "csr"), "column") >= 0
    double_match_counts = np.bincount(np.tile(row_seeds, 2), is_matched, seed_count)
    true_positives = np.minimum(double_match_counts, (1 + _MAX_SECOND_MATCH_FRACTION) * match_counts)
    return true_positives / predicted_reachable.sum(1), match_counts / true_reachable.sum(1)


def _build_biadjacency(
    true_reachable: np.ndarray, predicted_reachable: np.ndarray, candidates: _MatchCandidates
) -> tuple[np.ndarray, sparse.csr_array]:
    """Combine the matching problems of several seeds into one bipartite graph.

    Returns:
        The seed of each row, and a matrix of the allowed matches. It has a row for each seed and reachable true sample,
        and a column for each seed and predicted sample.
    """
    seed, sample = np.nonzero(true_reachable)
    row, rank = expand_counts(candidates.starts[sample + 1] - candidates.starts[sample])
    predicted = candidates.predicted[candidates.starts[sample[row]] + rank]
    is_reachable = predicted_reachable[seed[row], predicted]

    columns = (seed[row] * predicted_reachable.shape[1] + predicted)[is_reachable]
    row_starts = np.searchsorted(row[is_reachable], np.arange(len(seed) + 1))
    entries = np.ones(len(columns), bool)
    return seed, sparse.csr_array((entries, columns, row_starts), (len(seed), predicted_reachable.size))
