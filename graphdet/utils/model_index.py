"""The configs and models that ship with graphdet. This module imports neither PyTorch nor MMEngine.

A model is bundled if its entry in `configs/bundled/metafile.yml` has `Weights`; its name is the stem of that file.
"""

import functools
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType

import yaml

_PACKAGE_DIR = Path(__file__).parents[1]
_INSTALLED_CONFIG_DIR = _PACKAGE_DIR / ".mim" / "configs"
CONFIG_DIR = _INSTALLED_CONFIG_DIR.resolve() if _INSTALLED_CONFIG_DIR.is_dir() else _PACKAGE_DIR.parent / "configs"


def list_shipped_configs() -> dict[str, Path]:
    """Return the path of each shipped config, by name."""
    return {path.stem: path for path in sorted(CONFIG_DIR.glob("[!_]*/*.py"))}


@functools.cache
def list_bundled_models() -> Mapping[str, Path]:
    """Return the path of each bundled model's weights, by model name in alphabetical order."""
    metafile = yaml.safe_load((CONFIG_DIR / "bundled" / "metafile.yml").read_text(encoding="utf-8"))
    paths = sorted(_PACKAGE_DIR.parent / model["Weights"] for model in metafile["Models"] if "Weights" in model)
    return MappingProxyType({path.stem: path for path in paths})


def get_default_model(spatial_dims: int) -> str:
    """Return the name of the bundled model that is used for a 2D or 3D image when the caller names none."""
    return f"vessels-{spatial_dims}d"
