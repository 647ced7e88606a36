"""Whole-image scores of a trained model under each stitcher, and whether seams cause artifacts."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.inputs import WHOLE_IMAGE_METRICS, WHOLE_IMAGE_SCORES
from benchmarks.timing import print_header, print_row
from graphdet.apis import GraphInferencer
from graphdet.graph import Graph, Tiling
from graphdet.io.cases import read_case
from graphdet.layouts import find_cases
from graphdet.metrics import Settings, evaluate

_SEAM_DISTANCE = 4  # pixels from a seam
_BORDER_MARGIN = 2  # pixels; a vessel that leaves the image has no real endpoint there
_SAMPLES_PER_EDGE = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the stage's options."""
    parser.add_argument("model")
    parser.add_argument("root", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--shifts", nargs="+", type=int, default=[0, 20], help="offsets of the window grid, in pixels")


def run(arguments: argparse.Namespace) -> None:
    """Print a row for each stitcher. Without artifacts, seams have as many endpoints as in the ground truth."""
    images, truths = zip(*map(read_case, find_cases(arguments.root, arguments.split)))
    stitchers: dict[str, dict] = {
        f"seamless, shifted by {shift}": dict(type="SeamlessStitcher", shift=shift) for shift in arguments.shifts
    }
    stitchers["Vesselmerger"] = dict(type="Vesselmerger")
    print_header("Stitcher", *WHOLE_IMAGE_SCORES, "Endpoints near seams over elsewhere", "The same for the truth")
    for name, stitcher in stitchers.items():
        inferencer = GraphInferencer(arguments.model, stitcher=stitcher)
        predictions = [inferencer(image) for image in images]
        scores = evaluate(list(zip(truths, predictions)), Settings(WHOLE_IMAGE_METRICS))
        window_size = inferencer.detector.window_size
        tilings = [inferencer.stitcher.tiling(image.shape, window_size(image.shape)) for image in images]
        ratios = (_compute_endpoint_ratio(predictions, tilings), _compute_endpoint_ratio(truths, tilings))
        print_row(name, *(scores[score] for score in WHOLE_IMAGE_SCORES), *ratios)


def _compute_endpoint_ratio(graphs: Sequence[Graph], tilings: Sequence[Tiling]) -> float:
    """Return the endpoints per unit of centreline length near the seams, divided by the same elsewhere."""
    endpoint_counts = np.zeros(2)
    lengths = np.zeros(2)
    fractions = (np.arange(_SAMPLES_PER_EDGE) + 0.5) / _SAMPLES_PER_EDGE
    for graph, tiling in zip(graphs, tilings):
        endpoints = graph.nodes[graph.degrees == 1]
        endpoint_counts += _sum_by_seam_distance(endpoints, np.ones(len(endpoints)), tiling)
        starts, ends = graph.nodes[graph.edges.T]
        for fraction in fractions:
            lengths += _sum_by_seam_distance(starts + fraction * (ends - starts), graph.lengths, tiling)
    near, elsewhere = endpoint_counts / lengths
    return float(near / elsewhere)


def _sum_by_seam_distance(points: np.ndarray, weights: np.ndarray, tiling: Tiling) -> tuple[float, float]:
    """Return the total weight of the points near a seam, and of the others, excluding the image's border."""
    is_inner = ((points > _BORDER_MARGIN) & (points < np.subtract(tiling.shape, 1 + _BORDER_MARGIN))).all(1)
    is_near = np.zeros(len(points), bool)
    for coordinates, seams in zip(points.T, tiling.seams):
        is_near |= (abs(coordinates[:, None] - seams[1:-1]) < _SEAM_DISTANCE).any(1)
    return weights[is_inner & is_near].sum(), weights[is_inner & ~is_near].sum()
