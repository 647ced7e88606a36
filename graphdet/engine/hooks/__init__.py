"""The runner's hooks."""

from graphdet.engine.hooks.adaptation import AlphaScheduleHook, DomainSimilarityHook
from graphdet.engine.hooks.monitoring import FiniteLossHook, LogHistoryHook, ProgressHook, RuntimeInfoHook
from graphdet.engine.hooks.resuming import EpochSeedHook, SameDataHook
from graphdet.engine.hooks.saving import CheckpointHook, PortableCheckpointHook, SaveConfigHook
from graphdet.engine.hooks.settings import SettingsHook, get_training_summary, unwrap_detector, use_averaged_weights
from graphdet.engine.hooks.visualization import VisualizationHook

__all__ = [
    "AlphaScheduleHook",
    "CheckpointHook",
    "DomainSimilarityHook",
    "EpochSeedHook",
    "FiniteLossHook",
    "LogHistoryHook",
    "PortableCheckpointHook",
    "ProgressHook",
    "RuntimeInfoHook",
    "SameDataHook",
    "SaveConfigHook",
    "SettingsHook",
    "VisualizationHook",
    "get_training_summary",
    "unwrap_detector",
    "use_averaged_weights",
]
