"""Validation of a config before a run writes anything."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from mmengine import Config, Registry
from mmengine.optim import build_optim_wrapper
from mmengine.registry import EVALUATOR, LOG_PROCESSORS, MODEL_WRAPPERS
from mmengine.runner import LogProcessor, Runner
from torch import nn
from torch.utils.data import DataLoader

import graphdet.registry
from graphdet.checkpoints import read_checkpoint_header
from graphdet.engine.config import SETTINGS, complete_loader_cfg, with_pretraining
from graphdet.engine.console import hide_routine_messages
from graphdet.engine.work_dir import check_work_dir
from graphdet.errors import InputError, import_user_module, name_file_in_errors, suggest_close_match
from graphdet.registry import MODELS, accepts_any_key, get_parameter_names, wrap_build_errors

_REGISTRIES = [value for value in vars(graphdet.registry).values() if isinstance(value, Registry)]
_REGISTRIES += [EVALUATOR, LOG_PROCESSORS, MODEL_WRAPPERS]  # graphdet adds nothing to these
_LOADER_KEYS = {*get_parameter_names(DataLoader), "disable_subprocess_warning"}
# Sections without a `type`, and the keys that MMEngine reads from them.
_SECTION_KEYS = {
    **{f"{split}_dataloader": _LOADER_KEYS for split in ("train", "val", "test")},
    "randomness": {"seed", "deterministic", "diff_rank_seed"},
    "auto_scale_lr": {"enable", "base_batch_size"},
    "env_cfg": {"cudnn_benchmark", "mp_cfg", "dist_cfg", "resource_limit"},
    "log_processor": get_parameter_names(LogProcessor),
    "pretraining": {*SETTINGS, "method"},
    "fine_tuning": SETTINGS,
}
# Keys that MMEngine removes from a component's config before it builds the component.
_EXTRA_KEYS = {"type", "_scope_", "_delete_", "priority", "constructor", "paramwise_cfg", "convert_to_iter_based"}


class CheckedComponents(NamedTuple):
    """The objects that `check_config` has built: the detector, and the dataset of each checked split."""

    detector: nn.Module
    datasets: dict[str, Any]


@hide_routine_messages()
def check_config(cfg: Config, splits: Sequence[str]) -> CheckedComponents:
    """Raise an `InputError` for an unknown key, a component that cannot be built, or a bad checkpoint or split.

    Args:
        cfg: A config to which `with_strategy` has been applied.
        splits: Those of "train", "val" and "test" that the run will use.
    """
    source = cfg.filename or "the config"
    if "train" in splits:
        check_work_dir(cfg.work_dir, cfg.get("resume", False), cfg.get("load_from"))
    with name_file_in_errors(source):
        with wrap_build_errors("the components"):  # looking up a type may import its package
            check_keys(cfg)
        with wrap_build_errors("model"):
            detector = MODELS.build(cfg.model)
            model = with_pretraining(detector, cfg)
        if "train" in splits:
            with wrap_build_errors("optim_wrapper"):
                build_optim_wrapper(model, cfg.optim_wrapper)
    settings = {}
    if cfg.get("load_from") is not None:
        stored_settings = read_checkpoint_header(cfg.load_from).test_cfg
        settings = {} if "train" in splits else {"channel": stored_settings.get("channel")}
    datasets = {}
    for split in splits:
        if loader := cfg.get(f"{split}_dataloader"):
            with wrap_build_errors(f"{source}: {split}_dataloader"):
                datasets[split] = Runner.build_dataloader(complete_loader_cfg(cfg, loader, settings), seed=0).dataset
    return CheckedComponents(detector, datasets)


def check_keys(cfg: Config) -> None:
    """Raise an `InputError` for a `type` that is not registered, or a key that its component does not accept."""
    for name in SETTINGS.intersection(cfg) - {"visualizer"}:
        for dotted_key, section in _iterate_sections(name, cfg[name]):
            _check_section(dotted_key, section)
    hooks = {name: hook for name, hook in (cfg.get("default_hooks") or {}).items() if hook is not None}
    if untyped := [name for name, hook in hooks.items() if "type" not in hook]:
        raise InputError(
            f"default_hooks.{untyped[0]} has no type. {suggest_close_match(untyped[0], hooks.keys() - untyped)}"
        )


def _iterate_sections(dotted_key: str, value: Any) -> Iterator[tuple[str, Mapping]]:
    """Yield every dict inside a setting, with its dotted key."""
    if isinstance(value, Mapping):
        yield dotted_key, value
        if _get_foreign_package(value) is not None:
            return  # the types inside another package's component are in that package's registries
    if isinstance(value, Mapping | list | tuple) and not dotted_key.endswith("init_cfg"):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _iterate_sections(f"{dotted_key}.{key}", item)


def _check_section(dotted_key: str, section: Mapping) -> None:
    accepted = _SECTION_KEYS.get(dotted_key) or _find_accepted_keys(dotted_key, section)
    if accepted is not None and (unknown := section.keys() - accepted - _EXTRA_KEYS):
        key = min(unknown)
        owner = section.get("type") or dotted_key
        raise InputError(f"{dotted_key}.{key} is not an option of {owner}. {suggest_close_match(key, accepted)}")


def _get_foreign_package(section: Mapping) -> str | None:
    """Return the other package or module that a section's `_scope_` or dotted `type` names, if any."""
    type_name = section.get("type")
    prefix = type_name.rpartition(".")[0] if isinstance(type_name, str) else ""
    package = prefix or section.get("_scope_")
    return None if package in ("graphdet", "mmengine") else package


def _list_type_names(registry: Registry) -> set[str]:
    registry.import_from_location()
    return {*registry.module_dict, *registry.root.module_dict}


def _find_accepted_keys(dotted_key: str, section: Mapping) -> set[str] | None:
    """Return the keys that a section's component accepts, or None if they cannot be determined."""
    type_name = section.get("type")
    if not isinstance(type_name, str) or dotted_key.endswith(("init_cfg", "clip_grad")):
        return None  # the types of these two are not in the registries
    if (package := _get_foreign_package(section)) is not None:
        # MMEngine would ignore a failed import, and report the type as unknown.
        if not any(package in registry.root.children for registry in _REGISTRIES):
            import_user_module(package)
        return None
    # `Registry.get` would try to import a name that it lacks, which is slow.
    names_by_registry = [(registry, _list_type_names(registry)) for registry in _REGISTRIES]
    bare_name = type_name.rpartition(".")[2]
    matches = [registry.get(type_name) for registry, names in names_by_registry if bare_name in names]
    components = [component for component in matches if component is not None]
    if not components:
        hint = suggest_close_match(type_name, {name for _, names in names_by_registry for name in names})
        raise InputError(f"{dotted_key}.type is '{type_name}', which is not registered. {hint}")
    # CheckpointHook accepts any key, and fails on it only after the first epoch.
    if type_name != "CheckpointHook" and any(map(accepts_any_key, components)):
        return None
    return {name for component in components for name in get_parameter_names(component)}
