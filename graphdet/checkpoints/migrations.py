"""Migration of checkpoints from earlier releases to the current format.

`_MIGRATIONS` lists, for each old format version, the functions that convert it to the next. Each modifies the
checkpoint in place, and defines the constants that it needs, so that it stays correct when the models' defaults change.
"""

from collections.abc import Callable
from typing import Any

from graphdet.errors import InputError

FORMAT_VERSION = 3
Checkpoint = dict[str, Any]

_V1_TOLERANCE = 2.5
_V1_MIN_BEND_FRACTION = 0.05  # of all nodes
_V1_COUNTERS = ("bends_seen", "nodes_seen", "saw_radii", "radius_head.has_learned")
# The prefixes that pre-training methods and weight averaging add to the names of a detector's weights.
_WRAPPER_PREFIXES = ("module.", "detector.", "online.")


def migrate(checkpoint: Checkpoint) -> None:
    """Update a checkpoint in place. One that does not describe its model is left as it is.

    Raises:
        InputError: If a later release of graphdet wrote it.
    """
    if (description := checkpoint["meta"].get("graphdet")) is None:
        return
    version = description["format_version"]
    if version > FORMAT_VERSION:
        raise InputError(
            f"format version {version} is newer than {FORMAT_VERSION}; upgrade graphdet to read this file."
        )
    for old_version in range(version, FORMAT_VERSION):
        for migration in _MIGRATIONS[old_version]:
            migration(checkpoint)
    description["format_version"] = FORMAT_VERSION


def _strip_wrapper_prefixes(name: str) -> str:
    for prefix in _WRAPPER_PREFIXES:
        name = name.removeprefix(prefix)
    return name


def _move_buffers_to_settings(checkpoint: Checkpoint) -> None:
    """Version 1 kept its thresholds, and counts of the labels that it had seen, as buffers among the weights."""
    description = checkpoint["meta"]["graphdet"]
    model = description["model"]
    buffers = _pop_v1_buffers(checkpoint["state_dict"])
    _pop_v1_buffers(checkpoint.get("ema_state_dict", {}))

    settings = {name.split(".")[1]: value for name, value in buffers.items() if name.startswith("thresholds.")}
    if "nodes_seen" in buffers:
        has_no_bends = buffers["bends_seen"] < _V1_MIN_BEND_FRACTION * buffers["nodes_seen"]
        settings["tolerance"] = "inf" if has_no_bends else model.get("tolerance", _V1_TOLERANCE)
        settings["radii"] = buffers["saw_radii"] or not buffers["nodes_seen"]
    if "radius_head.has_learned" in buffers:
        settings["radii"] = buffers["radius_head.has_learned"]
    if model["type"].removeprefix("graphdet.") == "Skeletonizer":
        model.pop("graph_threshold", None)  # it had no effect, and is now refused
    if "graph_threshold" in model:
        settings["graph_threshold"] = model["graph_threshold"]
    settings["spacing"] = model.pop("spacing", None)
    description["test_cfg"] = settings


def _pop_v1_buffers(weights: dict[str, Any]) -> dict[str, Any]:
    buffers: dict[str, Any] = {}
    for stored_name in list(weights):
        name = _strip_wrapper_prefixes(stored_name)
        if name in _V1_COUNTERS or name.startswith("thresholds."):
            buffers.setdefault(name, weights.pop(stored_name).item())
    return buffers


def _record_preprocessing(checkpoint: Checkpoint) -> None:
    """Version 2 always applied z-score normalization, and did not store the training channel."""
    checkpoint["meta"]["graphdet"]["test_cfg"] |= {"preprocessing": {"type": "RobustZScore"}, "channel": None}


_MIGRATIONS: dict[int, list[Callable[[Checkpoint], None]]] = {
    1: [_move_buffers_to_settings],
    2: [_record_preprocessing],
}
