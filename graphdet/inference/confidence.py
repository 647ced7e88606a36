"""An estimate, without ground truth, of how well a model has traced an image.

The estimate is a logistic function of a few statistics of the predicted graph. `tools/calibrate_confidence.py` fits
its coefficients to the F1 of clean and degraded validation images, and a model stores them as `confidence_weights`.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from graphdet.graph import Graph
from graphdet.graph.topology import label_components

FEATURE_NAMES = ("bias", "mean score", "log component length", "log thin radius")
_THIN_PERCENTILE = 10
_REFERENCE_LENGTH = 100.0  # pixels; brings the logarithms near 0
_TYPICAL_SCORE = 0.5
_SCORE_SPREAD = 0.1


def compute_confidence_features(graph: Graph) -> np.ndarray:
    """Return the statistics in `FEATURE_NAMES` of a `graph` with edges, which is given in the model's pixels."""
    lengths = graph.lengths / _REFERENCE_LENGTH
    components = label_components(len(graph.nodes), graph.edges)[graph.edges[:, 0]]
    # Texture gives many short components, and blur widens the thinnest vessels.
    component_length = np.average(np.bincount(components, lengths)[components], weights=lengths)
    mean_score = 1.0 if graph.edge_score is None else np.average(graph.edge_score, weights=lengths)
    thin_radius = 1.0
    if graph.radius is not None:
        thin_radius = np.percentile(graph.radius, _THIN_PERCENTILE, weights=lengths, method="inverted_cdf")
    return np.array([1, (mean_score - _TYPICAL_SCORE) / _SCORE_SPREAD, np.log(component_length), np.log(thin_radius)])


def estimate_confidence(graph: Graph, weights: Sequence[float]) -> float:
    """Estimate the F1 of a `graph` in the model's pixels, from 0 to 1. An empty graph has confidence 0."""
    if not graph.lengths.any():
        return 0.0
    return float(expit(compute_confidence_features(graph) @ weights))
