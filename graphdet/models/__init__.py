"""Detectors and their parts. Importing this registers them."""

from graphdet.models import (
    backbones,
    batch_augments,
    contrast,
    data_preprocessor,
    detectors,
    heads,
    losses,
    matchers,
    necks,
    pretraining,
    tracing,
    transformers,
)
from graphdet.utils.mmengine_patches import restore_find_loader

__all__ = [
    "backbones",
    "batch_augments",
    "contrast",
    "data_preprocessor",
    "detectors",
    "heads",
    "losses",
    "matchers",
    "necks",
    "pretraining",
    "tracing",
    "transformers",
]

restore_find_loader()  # here, since any runner may train these models
