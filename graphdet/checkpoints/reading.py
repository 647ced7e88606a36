"""Finding and opening checkpoints, without running code from them."""

import copy
import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from mmengine.registry import DefaultScope
from torch import nn

from graphdet.checkpoints.migrations import Checkpoint, migrate
from graphdet.errors import InputError, is_command_line, name_file_in_errors, suggest_close_match, wrap_read_errors
from graphdet.io import PathLike
from graphdet.models.detectors import GraphDetector
from graphdet.models.weights import read_tensors
from graphdet.registry import MODELS, is_registered, wrap_build_errors
from graphdet.utils.model_index import list_bundled_models


class CheckpointHeader(NamedTuple):
    """A checkpoint's `model` config (None if it has none), its `test_cfg`, and the names of its detector's weights."""

    model: dict[str, Any] | None
    test_cfg: dict[str, Any]
    weight_names: frozenset[str]


def find_latest_checkpoint(work_dir: PathLike) -> str | None:
    """Return the path of the checkpoint with the highest epoch or iteration in `work_dir`, or None if it has none.

    MMEngine's `last_checkpoint` file is not used, because it is stale after a kill or after the directory is moved.
    """
    paths = [path for path in Path(work_dir).glob("*.pth") if re.fullmatch(r"(epoch|iter)_\d+", path.stem)]
    return str(max(paths, key=lambda path: int(path.stem.split("_")[1]))) if paths else None


def read_checkpoint(source: PathLike) -> Checkpoint:
    """Read a checkpoint, and migrate it to the current format.

    Args:
        source: A checkpoint, any other weights file, a work directory, or a bundled model's name.

    Returns:
        The checkpoint, which has at least `state_dict` and `meta`.
    """
    path = resolve_checkpoint_path(source)
    content = read_tensors(path)
    checkpoint = content if "state_dict" in content else {"state_dict": content}
    with wrap_read_errors(path, "checkpoint"):
        checkpoint.setdefault("meta", {}).pop("config", None)  # MMEngine would run this text when it resumes
        migrate(checkpoint)
    return checkpoint


def read_checkpoint_header(source: PathLike) -> CheckpointHeader:
    """Return the header of the checkpoint that `read_checkpoint` would read. An unchanged file is read only once."""
    path = resolve_checkpoint_path(source)
    with wrap_read_errors(path, "checkpoint"):
        status = Path(path).stat()
    return copy.deepcopy(_read_header_cached(Path(path), (status.st_ino, status.st_size, status.st_mtime_ns)))


@functools.lru_cache(maxsize=4)
def _read_header_cached(path: PathLike, file_version: tuple[int, ...]) -> CheckpointHeader:
    checkpoint = read_checkpoint(path)
    description = checkpoint["meta"].get("graphdet", {})
    weight_names = frozenset(get_detector_weights(checkpoint))
    return CheckpointHeader(description.get("model"), description.get("test_cfg", {}), weight_names)


def get_stored_description(checkpoint: Mapping[str, Any], source: PathLike) -> dict[str, Any]:
    """Return the `model` config and `test_cfg` of a checkpoint read from `source`, or raise an `InputError`."""
    if "graphdet" not in checkpoint["meta"]:
        raise InputError(f"{source} does not describe its model; use a checkpoint written by `graphdet train`.")
    return checkpoint["meta"]["graphdet"]


def get_detector_weights(checkpoint: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    """Return the detector's state dict from a checkpoint, without the weights of a pre-training method."""
    weights = checkpoint["state_dict"]
    unwrapped = {name.removeprefix("detector."): weights[name] for name in weights if name.startswith("detector.")}
    return unwrapped or weights


def load_state_dict_strict(model: nn.Module, weights: Mapping[str, torch.Tensor], source: PathLike) -> None:
    """Load a state dict, or raise an `InputError` for the first missing, unexpected or non-finite weight.

    Args:
        model: The model, which is modified in place.
        weights: A state dict with exactly the model's names and shapes.
        source: The origin of `weights`, for error messages.
    """
    expected = model.state_dict()
    for name, weight in expected.items():
        if name not in weights or weights[name].shape != weight.shape:
            raise InputError(
                f"{source} has no weight '{name}' of shape {tuple(weight.shape)}; use the config it came from."
            )
        if not weights[name].isfinite().all():
            raise InputError(f"{source} has NaN or infinite values in '{name}'; use another copy or checkpoint.")
    if unexpected := weights.keys() - expected.keys():
        raise InputError(
            f"{source} has a weight '{min(unexpected)}' that the model lacks; use the config it came from."
        )
    model.load_state_dict(weights)


def load_detector(source: PathLike) -> GraphDetector:
    """Rebuild a trained detector from its checkpoint alone.

    Args:
        source: A checkpoint, a work directory, or a bundled model's name.

    Returns:
        The detector with its stored settings, on the CPU and in eval mode.
    """
    checkpoint = read_checkpoint(source)
    description = get_stored_description(checkpoint, source)
    with wrap_read_errors(source, "checkpoint"):
        cfg = description["model"]
        check_registered(cfg)
    # Initializing the new model must not advance the caller's random generator.
    with (
        name_file_in_errors(source),
        wrap_build_errors("the stored model"),
        DefaultScope.overwrite_default_scope("graphdet"),
        torch.random.fork_rng(devices=[]),
    ):
        detector = MODELS.build(cfg)
    if not isinstance(detector, GraphDetector):
        raise InputError(f"{source} holds a {cfg['type']}, which is not a GraphDetector.")
    with wrap_read_errors(source, "checkpoint"):
        detector.adopt_settings(description["test_cfg"])
    load_state_dict_strict(detector, get_detector_weights(checkpoint), source)
    detector.checkpoint_name = Path(source).resolve().name
    return detector.eval()


def check_registered(cfg: Any) -> None:
    """Raise an `InputError` if a stored config names a type that is not registered.

    MMEngine imports and calls whatever a dotted `type` or a `_scope_` names, which a file must not make it do.
    """
    if isinstance(cfg, Mapping):
        if "type" in cfg and not is_registered(cfg["type"], cfg.get("_scope_")):
            method = "with --import" if is_command_line() else "first"
            raise InputError(
                f"the model uses '{cfg['type']}', which is not registered; import the module that defines it {method}."
            )
        cfg = list(cfg.values())
    if isinstance(cfg, list | tuple):
        for item in cfg:
            check_registered(item)


def resolve_checkpoint_path(source: PathLike) -> PathLike:
    """Return the checkpoint file of a work directory or of a bundled model's name, or else `source` itself."""
    if Path(source).is_file():
        return source
    if (latest := find_latest_checkpoint(source)) is not None:
        return latest
    if isinstance(source, str) and source in list_bundled_models():
        return list_bundled_models()[source]
    if Path(source).is_dir():
        raise InputError(f"{source} has no checkpoint; give a .pth file, or the work directory of a training.")
    if isinstance(source, str) and re.fullmatch(r"[\w-]+", source):
        hint = suggest_close_match(source, list_bundled_models())
        raise InputError(f"{source} does not exist, and is no bundled model. {hint}")
    return source
