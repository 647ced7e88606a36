"""Fit a model's `confidence_weights` and `min_confidence` to the F1 of clean and degraded validation images."""

import argparse
import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage, optimize, stats
from scipy.special import expit

from graphdet.checkpoints import load_detector
from graphdet.graph import Graph
from graphdet.inference.confidence import FEATURE_NAMES, compute_confidence_features
from graphdet.inference.prediction import PredictionJob
from graphdet.inference.scheduler import Callbacks, run_job
from graphdet.io import Image, read_image
from graphdet.io.cases import read_case
from graphdet.layouts import find_cases
from graphdet.metrics import Settings, evaluate
from graphdet.models.detectors import GraphDetector

_BLUR_SIGMAS = (1.0, 5.0)  # in the model's pixels
_NOISE_LEVELS = (0.2, 2.0)  # standard deviations of the image
_L2_PENALTY = 0.02
_MAX_FLAGGED_FRACTION = 0.05  # of the clean images
_UNRELATED = "unrelated"


class Observation(NamedTuple):
    """The statistics and the true F1 of one prediction."""

    dataset: str
    is_clean: bool
    features: np.ndarray
    f1: float


def predict_and_score(
    detector: GraphDetector, image: Image, truth: Graph | None
) -> tuple[np.ndarray | None, float, np.ndarray]:
    """Predict `image`, and return its features (None for an empty graph), its F1 and the model's scale factors."""
    job = PredictionJob.plan(image, detector, detector.test_cfg.updated({"split_crossings": False}))
    graph = run_job(lambda: job, 1, Callbacks()).graph
    factors = job.model_input.resampling.factors
    if not len(graph.edges):
        return None, 0.0, factors
    f1 = 0.0 if truth is None else evaluate([(truth, graph)], Settings(["adaptive"]))["adaptive_f1"]
    return compute_confidence_features(job.map_to_model(graph)), f1 or 0.0, factors


def degrade_image(image: Image, factors: np.ndarray, generator: np.random.Generator) -> Iterator[Image]:
    """Yield a blurred and a noisy copy of `image`, at random strengths."""
    pixels = image.array().astype(np.float32)
    sigma, noise_level = (np.exp(generator.uniform(*np.log(limits))) for limits in (_BLUR_SIGMAS, _NOISE_LEVELS))
    yield replace(image, pixels=ndimage.gaussian_filter(pixels, (*(sigma / factors), 0)))
    noise = generator.standard_normal((*image.shape, 1), np.float32)
    yield replace(image, pixels=pixels + np.float32(noise_level * pixels.std()) * noise)


def collect_observations(arguments: argparse.Namespace) -> Iterator[Observation]:
    """Yield an observation for each image and degraded copy whose graph is not empty."""
    detector = load_detector(arguments.model)
    generator = np.random.default_rng(0)
    for root in arguments.roots:
        for case in find_cases(root, "val"):
            image, truth = read_case(case)
            clean = predict_and_score(detector, image, truth)
            copies = (copy for _ in range(arguments.copies) for copy in degrade_image(image, clean[2], generator))
            degraded = (predict_and_score(detector, copy, truth) for copy in copies)
            for index, (features, f1, _) in enumerate(itertools.chain([clean], degraded)):
                if features is not None:
                    yield Observation(root.name, index == 0, features, f1)
    for path in arguments.unrelated:
        if (features := predict_and_score(detector, read_image(path), None)[0]) is not None:
            yield Observation(_UNRELATED, False, features, 0.0)


def fit_weights(features: np.ndarray, f1: np.ndarray) -> np.ndarray:
    """Return the coefficients of a logistic regression from (N, F) `features` to the (N,) soft targets `f1`."""

    def compute_loss(weights: np.ndarray) -> float:
        logits = features @ weights
        return float((np.logaddexp(0, logits) - f1 * logits).sum() + _L2_PENALTY * weights[1:] @ weights[1:])

    return optimize.minimize(compute_loss, np.zeros(len(FEATURE_NAMES))).x


def main() -> None:
    """Print the two settings, and how well the confidence ranks the images of a dataset that it was not fitted on."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a checkpoint, a work directory or a bundled model")
    parser.add_argument("roots", nargs="+", type=Path, help="two or more dataset directories with a val split")
    parser.add_argument("--unrelated", nargs="*", type=Path, default=[], help="images with nothing to trace")
    parser.add_argument("--copies", type=int, default=1, help="blurred and noisy copies of each image (default: 1)")
    datasets, is_clean, features, f1 = map(np.array, zip(*collect_observations(parser.parse_args())))

    weights = fit_weights(features, f1)
    confidence = expit(features @ weights)
    min_confidence = np.floor(100 * np.quantile(confidence[is_clean], _MAX_FLAGGED_FRACTION, method="lower")) / 100
    print(f"confidence_weights={tuple(weights.round(3).tolist())}, min_confidence={min_confidence}")

    held_out = confidence.copy()
    is_labelled = datasets != _UNRELATED
    for dataset in set(datasets[is_labelled]):
        is_held_out = datasets == dataset
        held_out[is_held_out] = expit(features[is_held_out] @ fit_weights(features[~is_held_out], f1[~is_held_out]))
    for name, values in (("fitted", confidence), ("held out by dataset", held_out)):
        correlation = stats.spearmanr(values[is_labelled], f1[is_labelled]).statistic
        is_flagged = values < min_confidence
        print(
            f"{name}: Spearman {correlation:.2f} over {is_labelled.sum()} images; flagged "
            f"{is_flagged[is_clean].sum()} of {is_clean.sum()} clean, "
            f"{is_flagged[is_labelled & (f1 < 0.5)].sum()} of {(is_labelled & (f1 < 0.5)).sum()} with F1 < 0.5, "
            f"{is_flagged[~is_labelled].sum()} of {(~is_labelled).sum()} unrelated"
        )


if __name__ == "__main__":
    main()
