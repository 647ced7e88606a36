"""Describing a model in a checkpoint, and publishing a checkpoint."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch

from graphdet.checkpoints.migrations import FORMAT_VERSION
from graphdet.checkpoints.reading import get_detector_weights, get_stored_description, read_checkpoint
from graphdet.errors import InputError
from graphdet.io import PathLike, atomic_path
from graphdet.models.detectors import GraphDetector
from graphdet.registry import ConfigType


def describe_detector(detector: GraphDetector, cfg: ConfigType) -> dict[str, Any]:
    """Describe a detector, and the `cfg` that built it, for a checkpoint's `meta["graphdet"]`."""
    return {"format_version": FORMAT_VERSION, "model": _strip_init_cfg(cfg), "test_cfg": detector.test_cfg.to_record()}


def to_builtin_types(value: Any) -> Any:
    """Convert nested containers and NumPy values to the types that `torch.load(weights_only=True)` accepts."""
    if isinstance(value, Mapping):
        return {key: to_builtin_types(item) for key, item in value.items()}
    if isinstance(value, list):
        return [to_builtin_types(item) for item in value]
    if isinstance(value, tuple):
        return tuple(to_builtin_types(item) for item in value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return value.__name__ if isinstance(value, type) else value


def publish(source: PathLike, out: PathLike, half: bool = False) -> None:
    """Write a checkpoint's detector weights and description, without optimizer state, paths or pre-training heads.

    Args:
        source: A checkpoint or a work directory.
        out: The output path, which must end in `.safetensors`.
        half: Whether to store matrices and convolution kernels in float16.
    """
    if Path(out).suffix != ".safetensors":
        raise InputError(f"{out} must end in .safetensors.")
    checkpoint = read_checkpoint(source)
    weights = {
        name: (weight.half() if half and weight.ndim > 1 else weight).contiguous()
        for name, weight in get_detector_weights(checkpoint).items()
    }
    metadata = {"graphdet": json.dumps(get_stored_description(checkpoint, source))}
    with atomic_path(out) as temporary_path:
        temporary_path.write_bytes(safetensors.torch.save(weights, metadata))


def _strip_init_cfg(cfg: Any) -> Any:
    """Return `cfg` without `init_cfg` keys, which stored weights make irrelevant."""
    if not isinstance(cfg, Mapping):
        return cfg
    return {key: _strip_init_cfg(value) for key, value in cfg.items() if key != "init_cfg"}
