"""graphdet's registries: children of MMEngine's, under the scope `graphdet`."""

import inspect
import itertools
import traceback
from annotationlib import Format
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import mmengine
from mmengine import Registry

from graphdet.errors import InputError, describe_exception, describe_import_error
from graphdet.utils.mmengine_patches import allow_graphdet_bases

ConfigType = Mapping[str, Any]
# Packages whose classes forward `**kwargs` to their base classes only.
_KNOWN_PACKAGES = ("graphdet", "mmengine", "mmcv", "torch")

allow_graphdet_bases()


def _make_child(parent: Registry, *packages: str) -> Registry:
    return Registry(parent.name, parent=parent, scope="graphdet", locations=[f"graphdet.{name}" for name in packages])


MODELS = _make_child(mmengine.MODELS, "models")
TASK_UTILS = _make_child(mmengine.TASK_UTILS, "models", "preprocessing", "inference.stitchers")
DATASETS = _make_child(mmengine.DATASETS, "datasets")
DATA_SAMPLERS = _make_child(mmengine.DATA_SAMPLERS, "datasets")
TRANSFORMS = _make_child(mmengine.TRANSFORMS, "datasets")
FUNCTIONS = _make_child(mmengine.FUNCTIONS, "datasets")
METRICS = _make_child(mmengine.METRICS, "evaluation")
RUNNERS = _make_child(mmengine.RUNNERS, "engine")
LOOPS = _make_child(mmengine.LOOPS, "engine")
HOOKS = _make_child(mmengine.HOOKS, "engine")
OPTIMIZERS = _make_child(mmengine.OPTIMIZERS, "engine")
OPTIM_WRAPPERS = _make_child(mmengine.OPTIM_WRAPPERS, "engine")
OPTIM_WRAPPER_CONSTRUCTORS = _make_child(mmengine.OPTIM_WRAPPER_CONSTRUCTORS, "engine")
PARAM_SCHEDULERS = _make_child(mmengine.PARAM_SCHEDULERS, "engine")
VISUALIZERS = _make_child(mmengine.VISUALIZERS, "engine")
VISBACKENDS = _make_child(mmengine.VISBACKENDS, "engine")
LAYOUTS = Registry("dataset layout", scope="graphdet", locations=["graphdet.layouts"])


def build_component(registry: Registry, cfg: ConfigType | None, **defaults: Any) -> Any:
    """Build a component of a model or dataset.

    Args:
        registry: The registry of the component's type.
        cfg: The component's config, or None for an optional component that is absent.
        **defaults: Values such as `spatial_dims`. Each is passed if the constructor has a parameter of that name.

    Returns:
        The component, or None.
    """
    if cfg is None:
        return None
    component = find_component(registry, cfg) or cfg["type"]
    return registry.build({**with_defaults(registry, cfg, **defaults), "type": component})


def with_defaults(registry: Registry, cfg: ConfigType, **defaults: Any) -> dict[str, Any]:
    """Return a copy of `cfg` with those `defaults` that its component accepts and `cfg` does not set.

    This is how one `spatial_dims` or `patch_size` is passed to every component that needs it.
    """
    component = find_component(registry, cfg)
    accepted = set() if component is None else get_parameter_names(component)
    return {**{name: value for name, value in defaults.items() if name in accepted}, **cfg}


def find_component(registry: Registry, cfg: ConfigType) -> Any:
    """Return the class that `cfg` names in `registry`, or None.

    A name without a scope is looked up in graphdet's registry first, whichever scope is the default.
    """
    type_name = cfg["type"]
    if not isinstance(type_name, str):
        return type_name
    registry.import_from_location()
    if type_name in registry.module_dict and cfg.get("_scope_", registry.scope) == registry.scope:
        return registry.module_dict[type_name]
    with registry.switch_scope_and_registry(cfg.get("_scope_")) as scoped_registry:
        return scoped_registry.get(type_name)


def is_registered(type_name: str, scope: str | None = None) -> bool:
    """Return whether a model component is registered, without importing a module that `type_name` or `scope` names."""
    qualified_names = set()
    for registry in (MODELS, TASK_UTILS):
        registry.import_from_location()
        for scoped_registry in (registry.root, *registry.root.children.values()):
            qualified_names |= {f"{scoped_registry.scope}.{name}" for name in scoped_registry.module_dict}
    scopes = {name.split(".")[0] for name in qualified_names}
    candidates = {type_name, f"{scope or 'graphdet'}.{type_name}", f"mmengine.{type_name}"}
    return scope in {None, *scopes} and bool(candidates & qualified_names)


@contextmanager
def wrap_build_errors(description: str) -> Iterator[None]:
    """Report an exception from building components as an `InputError` that names the failed import or constructor.

    Args:
        description: What the block builds, such as "my_config.py: train_dataloader".
    """
    try:
        yield
    except InputError:
        raise
    except ImportError as error:
        raise InputError(f"{description} could not be built, because {describe_import_error(error)}") from error
    except Exception as error:
        constructor = _find_failed_constructor(error)
        cause = f"{constructor} raised " if constructor else ""
        raise InputError(f"{description} could not be built: {cause}{describe_exception(error)}.") from error


def _find_failed_constructor(error: Exception) -> str | None:
    """Return the name of the innermost constructor in the traceback that MMEngine has called."""
    functions = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    callees = [callee for caller, callee in itertools.pairwise(functions) if caller.co_name == "build_from_cfg"]
    return callees[-1].co_qualname if callees and callees[-1].co_name == "__init__" else None


def get_parameter_names(component: Any) -> set[str]:
    """Return the parameter names of a function or class, including those that `**kwargs` forwards to a base class."""
    return {
        parameter.name
        for signature in _iterate_signatures(component)
        for parameter in signature
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) and parameter.name != "self"
    }


def accepts_any_key(component: Any) -> bool:
    """Return whether a component's `**kwargs` may accept keys that `get_parameter_names` does not list."""
    signatures = list(_iterate_signatures(component))
    if len(signatures) > 1 and component.__module__.split(".")[0] not in _KNOWN_PACKAGES:
        return True
    return bool(signatures) and _has_kwargs(signatures[-1])


def _iterate_signatures(component: Any) -> Iterator[list[inspect.Parameter]]:
    """Yield the parameters of a function, or of each constructor in a class's MRO up to one without `**kwargs`."""
    constructors = [component]
    if inspect.isclass(component):
        constructors = [vars(base)["__init__"] for base in component.__mro__[:-1] if "__init__" in vars(base)]
    for constructor in constructors:
        # An annotation may name a type that is imported only for type checkers.
        parameters = list(inspect.signature(constructor, annotation_format=Format.FORWARDREF).parameters.values())
        yield parameters
        if not _has_kwargs(parameters):
            return


def _has_kwargs(parameters: list[inspect.Parameter]) -> bool:
    return any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters)
