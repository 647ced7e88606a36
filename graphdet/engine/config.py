"""Finding, reading and completing configs."""

import copy
import difflib
import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.device import get_device
from mmengine.registry import init_default_scope
from mmengine.runner import Runner
from torch import nn

from graphdet.errors import (
    InputError,
    describe_import_error,
    format_option,
    get_first_line,
    import_user_module,
    name_file_in_errors,
    suggest_close_match,
)
from graphdet.io import PathLike
from graphdet.registry import DATASETS, MODELS, get_parameter_names, with_defaults
from graphdet.utils.model_index import list_shipped_configs

# The top-level keys of a config: the runner's arguments, the keys that it reads itself, and graphdet's.
SETTINGS = {
    *get_parameter_names(Runner),
    "activation_checkpointing",
    "compile",
    "custom_imports",
    "efficient_conv_bn_eval",
    "find_unused_parameters",
    "model_wrapper_cfg",
    "sync_bn",
    "channel",
    "data_root",
    "fine_tuning",
    "label",
    "pretraining",
    "source_root",
    "verbose",
}
_NEVER_SUGGESTED = {"channel", "label", "verbose"}  # variables named `channels` or `labels` are not misspellings
_MIN_MISSPELLING_SIMILARITY = 0.8  # difflib's ratio between a misspelt key and the correct one


def load_config(source: PathLike, options: Mapping[str, Any] | None = None) -> Config:
    """Read a config with all its bases, and import its `custom_imports`.

    Args:
        source: A file, or the name of a shipped config.
        options: Values that override the config's, by dotted key, as `--cfg-options` gives them.

    Returns:
        The settings, without the helper variables that the files define.
    """
    path = _resolve_config_path(source)
    with name_file_in_errors(path):
        cfg = _execute_config(path)
        variables = {name: cfg.pop(name) for name in list(cfg) if name not in SETTINGS}
        _check_variables(variables, cfg, path)
        _apply_overrides(cfg, options or {})
        _import_custom_modules(cfg.get("custom_imports") or {})
    return cfg


def with_strategy(cfg: Config) -> Config:
    """Return a copy of `cfg` in which each key of `pretraining` except `method` is merged into the top-level setting.

    A strategy is thus one base file that fits any config, although MMEngine forbids two bases with the same key.
    """
    cfg = copy.deepcopy(cfg)
    init_default_scope(cfg.get("default_scope", "graphdet"))
    strategy = cfg.get("pretraining") or {}
    cfg.merge_from_dict({key: value for key, value in strategy.items() if key != "method"})
    return cfg


def split_stages(cfg: Config) -> tuple[Config, Config]:
    """Split a config into a pre-training without validation, and the fine-tuning that follows it.

    The fine-tuning has no `pretraining`, and the keys of `fine_tuning` are merged into its settings. It keeps the work
    directory, of which the pre-training uses a subdirectory. The caller sets its `load_from`.
    """
    if not cfg.get("pretraining") or cfg.get("fine_tuning") is None:
        raise InputError(
            f"{cfg.filename} lacks the setting `pretraining` or `fine_tuning`; use one of the compact or the tracer's "
            f"pretrain-* configs, or fine-tune in a second run with {format_option('load_from')}."
        )
    pretraining = copy.deepcopy(cfg)
    pretraining.work_dir = os.path.join(cfg.work_dir, "pretraining")
    drop_validation(pretraining)
    fine_tuning = copy.deepcopy(cfg)
    fine_tuning.merge_from_dict(dict(cfg.fine_tuning, pretraining=None, fine_tuning=None, load_from=None))
    return pretraining, fine_tuning


def drop_validation(cfg: Config) -> None:
    """Disable validation in `cfg`, in place."""
    cfg.merge_from_dict(dict.fromkeys(["val_dataloader", "val_cfg", "val_evaluator"]))


def complete_loader_cfg(
    cfg: Config, loader: Mapping[str, Any], settings: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Pass the config's dataset directories, `channel` and `label`, and the model's sizes and classes, to a dataset.

    These values are not written into `cfg`, so that the config that a run saves still follows `data_root`.

    Args:
        cfg: The whole config.
        loader: The config of one data loader.
        settings: The detector's `test_cfg` values that are known so far, by which the dataset preprocesses its images.

    Returns:
        A completed copy of `loader`.
    """
    settings = {"preprocessing": cfg.model.get("preprocessing"), **(settings or {})}
    defaults = {name: settings.get(name) for name in ("spacing", "unit", "preprocessing")}
    defaults["default_channel"] = settings.get("channel")
    defaults |= {key: cfg.model[key] for key in ("patch_size", "in_channels") if key in cfg.model}
    defaults |= {key: str(cfg[key]) for key in ("data_root", "source_root") if cfg.get(key) is not None}
    if classes := cfg.model.get("classes"):
        defaults["metainfo"] = {"classes": classes}
    selection = {key: cfg[key] for key in ("channel", "label") if cfg.get(key) is not None}
    dataset = with_defaults(DATASETS, loader["dataset"], **defaults, **selection)
    if unsupported := selection.keys() - dataset.keys():
        key = min(unsupported)
        raise InputError(f"a {dataset['type']} has no option '{key}'; leave out {format_option(key)}.")
    return {"pin_memory": get_device() == "cuda", **loader, "dataset": dataset}


def with_pretraining(detector: nn.Module, cfg: Config) -> nn.Module:
    """Return `detector` wrapped in the pre-training method of `cfg`, or unchanged if there is none."""
    method = (cfg.get("pretraining") or {}).get("method")
    return detector if method is None else MODELS.build(method, default_args={"detector": detector})


def _resolve_config_path(source: PathLike) -> Path:
    if Path(source).is_file():
        return Path(source)
    shipped = list_shipped_configs()
    name = os.fspath(source).removesuffix(".py")
    if name not in shipped:
        raise InputError(
            f"{source} is neither a file nor a shipped config. {suggest_close_match(Path(source).stem, shipped)}"
        )
    return shipped[name]


def _execute_config(path: Path) -> Config:
    try:
        # MMEngine's own import of `custom_imports` would hide the cause of a failure.
        return Config.fromfile(path, import_custom_modules=False)
    except InputError:
        raise
    except ImportError as error:
        raise InputError(f"the config could not be executed, because {describe_import_error(error)}") from error
    except Exception as error:  # a config is Python code
        raise InputError(f"executing the config raised {type(error).__name__}: {get_first_line(error)}.") from error


def _apply_overrides(cfg: Config, options: Mapping[str, Any]) -> None:
    for key in options:
        name = key.split(".")[0]
        if name not in SETTINGS:  # the variables have been evaluated, so overriding one would have no effect
            raise InputError(f"'{name}' is not a setting. {suggest_close_match(name, SETTINGS)}")
    try:
        cfg.merge_from_dict(dict(options))
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(
            f"the options {', '.join(options)} do not fit the config ({get_first_line(error)})."
        ) from error


def _import_custom_modules(custom_imports: Mapping[str, Any]) -> None:
    names = custom_imports.get("imports") or []
    for name in [names] if isinstance(names, str) else names:
        try:
            import_user_module(name)
        except InputError as error:
            if not custom_imports.get("allow_failed_imports"):
                raise
            warnings.warn(str(error), stacklevel=3)


def _check_variables(variables: Mapping[str, Any], cfg: Config, path: Path) -> None:
    """Report each variable that is named like a setting or an option, and whose value no setting uses."""
    items = list(_iterate_nested_items(cfg.to_dict()))
    for name, value in variables.items():
        if name.startswith("_"):
            continue
        is_used = any(_contains_value(item, value) for _, item in items)
        matches = difflib.get_close_matches(name, SETTINGS - _NEVER_SUGGESTED, n=1, cutoff=_MIN_MISSPELLING_SIMILARITY)
        if matches:
            # A number or None may appear among the settings by chance.
            if not (is_used and isinstance(value, Mapping | list | str)):
                raise InputError(f"'{name}' is not a setting. Did you mean '{matches[0]}'?")
        elif isinstance(value, int | float) and not is_used and any(key == name for key, _ in items):
            # Only a warning, since the number may be used in a calculation, or by a base that was overridden.
            warnings.warn(f"{path}: the variable '{name}' does not set the option of that name.", stacklevel=3)


def _iterate_nested_items(value: Any) -> Iterator[tuple[Any, Any]]:
    """Yield (key or index, item) for every item in `value`, at any depth."""
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield key, item
            yield from _iterate_nested_items(item)


def _contains_value(item: Any, value: Any) -> bool:
    """Return whether `item` equals `value`, apart from keys that it may have inherited from a base."""
    if isinstance(item, Mapping) and isinstance(value, Mapping):
        return all(key in item and _contains_value(item[key], value[key]) for key in value if key != "_delete_")
    return item == value
