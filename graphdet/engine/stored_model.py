"""Building a run's model from the config that its checkpoint stores, as `graphdet predict` does."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from mmengine import Config, ConfigDict
from torch import nn

from graphdet.checkpoints import read_checkpoint_header
from graphdet.checkpoints.reading import check_registered
from graphdet.errors import wrap_read_errors
from graphdet.io import PathLike
from graphdet.models.detectors import DenseDetector
from graphdet.registry import MODELS, ConfigType, find_component

# Constructor arguments that only initialize a `test_cfg` value, which the checkpoint's value would then replace.
_INITIAL_VALUE_KEYS = ("graph_threshold", "tolerance", "thresholds")
# Keys that do not change a prediction.
_IGNORED_DIFFERENCES = ("loss", "batch_augments", "init_cfg", "pretrained", "_scope_")


def merge_stored_model(configured: ConfigType, source: PathLike, options: Mapping[str, Any]) -> ConfigType:
    """Return the config of a checkpoint's model with the user's overrides, and warn of other differences.

    Args:
        configured: The config's model. Its `test_cfg` is applied, and so is the `patch_size` of a dense detector.
        source: The checkpoint.
        options: Config overrides by dotted key. Those that begin with `model.` are applied.

    Returns:
        The merged config, or `configured` if the checkpoint describes no model or a detector of another type.
    """
    stored = read_checkpoint_header(source).model
    if stored is None:
        return configured
    with wrap_read_errors(source, "checkpoint"):
        check_registered(stored)
    detector_class = find_component(MODELS, stored)
    if detector_class is not find_component(MODELS, configured):
        return configured

    overrides = {key: value for key, value in _flatten_config(configured) if key.startswith("test_cfg.")}
    if issubclass(detector_class, DenseDetector):
        overrides["patch_size"] = configured["patch_size"]
    stored_values = dict(_flatten_config(stored))
    for option, value in options.items():
        if option.startswith("model."):
            key = option.removeprefix("model.")
            overrides[key] = value
            if key.split(".")[0] in _INITIAL_VALUE_KEYS and value != stored_values.get(key):
                overrides.setdefault(f"test_cfg.{key.split('.')[-1]}", value)

    cfg = Config({"model": stored})
    cfg.merge_from_dict({f"model.{key}": value for key, value in overrides.items()})
    _warn_of_differences(configured, cfg.model, source)
    return cfg.model


def select_loadable_model(configured: ConfigType, detector: nn.Module, source: PathLike) -> ConfigType:
    """Return the model config with which a run can load the whole checkpoint `source`.

    That is `configured`, from which `detector` was built, unless it has weights that the checkpoint lacks, as when a
    shipped config has gained an output since the checkpoint was written. The stored config is then returned.
    """
    if detector.state_dict().keys() <= read_checkpoint_header(source).weight_names:
        return configured
    return merge_stored_model(configured, source, {})


def _flatten_config(cfg: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each leaf of a nested config with its dotted key. Tuples become lists, as they do in JSON."""
    for key, value in cfg.items():
        if isinstance(value, Mapping):
            yield from _flatten_config(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", list(value) if isinstance(value, tuple) else value


def _warn_of_differences(configured: ConfigType, merged: ConfigDict, source: PathLike) -> None:
    merged_values = dict(_flatten_config(merged))
    differing_keys = [
        f"model.{key}"
        for key, value in _flatten_config(configured)
        if merged_values.get(key) != value and not any(word in key for word in _IGNORED_DIFFERENCES)
    ]
    if differing_keys:
        warnings.warn(f"{source} is loaded with its own {', '.join(differing_keys)}, not the config's.", stacklevel=2)
