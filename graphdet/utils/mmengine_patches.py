"""All patches to MMEngine's own objects, each with the defect of MMEngine 0.10.7 that it works around.

`tests/utils/test_mmengine_patches.py` reproduces each defect, and so shows which patches a new MMEngine makes obsolete.
Whatever a subclass can override is in `GraphRunner` instead. This module does not import PyTorch.
"""

import functools
import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from mmengine import Config, MessageHub
from mmengine.config import config as config_module

from graphdet.errors import InputError, suggest_close_match
from graphdet.utils.model_index import CONFIG_DIR

_BASE_PREFIX = "graphdet::"
_original_get_cfg_path = Config._get_cfg_path
_original_format_code = config_module.FormatCode


def allow_graphdet_bases() -> None:
    """Let a config anywhere inherit a shipped one, as `_base_ = "graphdet::tracer/NAME.py"`.

    MMEngine knows only a fixed list of packages, and finds them with `pkg_resources`, which setuptools has dropped.
    Bases that do not begin with `graphdet::` are found as before.
    """
    Config._get_cfg_path = staticmethod(_find_base)  # type: ignore[method-assign, assignment]


def _find_base(base: str, filename: str) -> tuple[str, str | None]:
    """Return the path of a base config, and the scope in which its types are looked up."""
    if not base.startswith(_BASE_PREFIX):
        return _original_get_cfg_path(base, filename)
    path = CONFIG_DIR / base.removeprefix(_BASE_PREFIX)
    if not path.is_file():
        shipped = (_BASE_PREFIX + file.relative_to(CONFIG_DIR).as_posix() for file in CONFIG_DIR.rglob("*.py"))
        raise InputError(f"there is no config '{base}'. {suggest_close_match(base, shipped)}")
    return str(path), "graphdet"


def cache_config_formatting() -> None:
    """Format a config's text once. MMEngine runs yapf on it four times in a run, and again for every checkpoint."""
    config_module.FormatCode = _format_code


def _format_code(text: str, style_config: dict[str, Any], **options: Any) -> tuple[str, bool]:
    return _format_code_cached(text, tuple(style_config.items()), **options)


@functools.lru_cache(maxsize=4)
def _format_code_cached(text: str, style_items: tuple, **options: Any) -> tuple[str, bool]:
    return _original_format_code(text, style_config=dict(style_items), **options)


def restore_find_loader() -> None:
    """Replace `pkgutil.find_loader`, which Python 3.14 removed and MMEngine calls to detect mmcv's compiled ops."""
    from mmengine.utils.dl_utils import misc

    misc.pkgutil = SimpleNamespace(find_loader=importlib.util.find_spec)  # type: ignore[assignment]


def set_device_type(device_type: str) -> None:
    """Make MMEngine train on "cpu" or "cuda". By default it selects any accelerator, usable or not."""
    import mmengine.device.utils

    mmengine.device.utils.DEVICE = device_type


def limit_log_history(message_hub: MessageHub, length: int) -> None:
    """Keep only the last `length` values of each logged scalar, as MMEngine copies all of them at every step."""
    for history in message_hub.log_scalars.values():
        history.max_length = length


@contextmanager
def defer_removals(file_backend: Any) -> Iterator[list[str]]:
    """Yield a list that collects the paths passed to `file_backend.remove`, which removes nothing inside the block.

    MMEngine's checkpoint hook deletes the old file before it writes the new one, so a kill in between loses both.
    """
    paths: list[str] = []
    file_backend.remove = paths.append
    try:
        yield paths
    finally:
        del file_backend.remove
