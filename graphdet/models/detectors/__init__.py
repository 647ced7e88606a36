"""The detectors."""

from graphdet.models.detectors.base import GraphDetector
from graphdet.models.detectors.dense import DenseDetector
from graphdet.models.detectors.relationformer import Relationformer
from graphdet.models.detectors.skeletonizer import Skeletonizer
from graphdet.models.detectors.tracer import Tracer

__all__ = ["DenseDetector", "GraphDetector", "Relationformer", "Skeletonizer", "Tracer"]
