"""Imaging artifacts that are added to a training batch on the model's device, so that the model learns to ignore them.

A config lists them in `model.batch_augments`. Each serves 2D and 3D.
"""

from graphdet.models.batch_augments.aerial import RandomCanopy, RandomCastShadows, RandomHaze, RandomSeason
from graphdet.models.batch_augments.base import BatchAugment, IntensityAugment
from graphdet.models.batch_augments.exposure import RandomBands, RandomBiasField, RandomSaturation, RandomShadow
from graphdet.models.batch_augments.noise import RandomHotPixels, RandomJpeg, RandomNoise, RandomSpeckle
from graphdet.models.batch_augments.occlusion import RandomMark, RandomPadding
from graphdet.models.batch_augments.tissue import RandomSecondStain, RandomTissue

__all__ = [
    "BatchAugment",
    "IntensityAugment",
    "RandomBands",
    "RandomBiasField",
    "RandomCanopy",
    "RandomCastShadows",
    "RandomHaze",
    "RandomHotPixels",
    "RandomJpeg",
    "RandomMark",
    "RandomNoise",
    "RandomPadding",
    "RandomSaturation",
    "RandomSeason",
    "RandomSecondStain",
    "RandomShadow",
    "RandomSpeckle",
    "RandomTissue",
]
