"""From an image's stored pixels to a model's input: channel selection, normalization and resampling."""

from graphdet.preprocessing.model_input import ModelInput, RawWindow
from graphdet.preprocessing.normalization import FixedWindow, IntensityScale, RobustZScore, build_normalization
from graphdet.preprocessing.resampling import Resampling

__all__ = [
    "FixedWindow",
    "IntensityScale",
    "ModelInput",
    "RawWindow",
    "Resampling",
    "RobustZScore",
    "build_normalization",
]
