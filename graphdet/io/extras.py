"""Importing the optional libraries that only some formats and backbones need."""

import importlib
from typing import Any

from graphdet.errors import InputError

_REQUIREMENT_BY_MODULE = {"vtkmodules": "vtk", "zarr": "'zarr>=3'"}  # where it is not the module's name


def import_optional(module: str) -> Any:
    """Import and return an optional `module`, or raise an `InputError` with the command that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        requirement = _REQUIREMENT_BY_MODULE.get(package, package)
        raise InputError(
            f"the optional library {package} is not installed or cannot be imported ({error}); "
            f"run: pip install {requirement}"
        ) from None
