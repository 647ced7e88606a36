"""Using a trained model from Python."""

from graphdet.apis.functions import predict
from graphdet.apis.inferencer import GraphInferencer

__all__ = ["GraphInferencer", "predict"]
