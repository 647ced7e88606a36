"""Pipeline steps. After the crop, `img` is a float32 (*patch_size, channels) array and `graph` lies in its pixels."""

from graphdet.datasets.transforms.cropping import CropPatch, RandomAffineCrop, RandomCropPatch
from graphdet.datasets.transforms.formatting import PackGraphInputs, PruneStraightNodes
from graphdet.datasets.transforms.intensity import (
    RandomBlur,
    RandomCamera,
    RandomColour,
    RandomIntensity,
    RandomSharpness,
    Solarize,
)
from graphdet.datasets.transforms.orientation import RandomOrientation
from graphdet.datasets.transforms.projection import Project2DTo3D

__all__ = [
    "CropPatch",
    "PackGraphInputs",
    "Project2DTo3D",
    "PruneStraightNodes",
    "RandomAffineCrop",
    "RandomBlur",
    "RandomCamera",
    "RandomColour",
    "RandomCropPatch",
    "RandomIntensity",
    "RandomOrientation",
    "RandomSharpness",
    "Solarize",
]
