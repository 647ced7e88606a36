"""graphdet's checkpoints: MMEngine's layout, restricted to tensors and built-in types.

`meta["graphdet"]` describes the model by its `format_version`, its config (`model`) and its settings (`test_cfg`),
which is all that prediction needs. A published checkpoint is a safetensors file with the weights, and that description
as JSON in its metadata.
"""

from graphdet.checkpoints.migrations import FORMAT_VERSION
from graphdet.checkpoints.reading import (
    find_latest_checkpoint,
    get_detector_weights,
    get_stored_description,
    load_detector,
    load_state_dict_strict,
    read_checkpoint,
    read_checkpoint_header,
    resolve_checkpoint_path,
)
from graphdet.checkpoints.writing import describe_detector, publish, to_builtin_types

__all__ = [
    "FORMAT_VERSION",
    "describe_detector",
    "find_latest_checkpoint",
    "get_detector_weights",
    "get_stored_description",
    "load_detector",
    "load_state_dict_strict",
    "publish",
    "read_checkpoint",
    "read_checkpoint_header",
    "resolve_checkpoint_path",
    "to_builtin_types",
]
