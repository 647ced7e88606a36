"""The runner, with its hooks, loops and optimizers."""

from graphdet.engine.config import load_config
from graphdet.engine.hooks import (
    AlphaScheduleHook,
    CheckpointHook,
    DomainSimilarityHook,
    FiniteLossHook,
    ProgressHook,
    SettingsHook,
    VisualizationHook,
)
from graphdet.engine.image_loops import ImageTestLoop, ImageValLoop
from graphdet.engine.muon import MuonAdamW
from graphdet.engine.optimization import AutocastOptimWrapper, MergedGroupsConstructor, WarmupDecayLR
from graphdet.engine.runner import GraphRunner
from graphdet.engine.tuning import ThresholdTuningHook
from graphdet.engine.visualizer import GraphVisualizer

__all__ = [
    "AlphaScheduleHook",
    "AutocastOptimWrapper",
    "CheckpointHook",
    "DomainSimilarityHook",
    "FiniteLossHook",
    "GraphRunner",
    "GraphVisualizer",
    "ImageTestLoop",
    "ImageValLoop",
    "MergedGroupsConstructor",
    "MuonAdamW",
    "ProgressHook",
    "SettingsHook",
    "ThresholdTuningHook",
    "VisualizationHook",
    "WarmupDecayLR",
    "load_config",
]
