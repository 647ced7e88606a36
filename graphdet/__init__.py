"""graphdet turns 2D and 3D images into spatial graphs.

The main functions are here, and each is loaded when it is first used, so that importing graphdet costs nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.11.0"

if TYPE_CHECKING:
    from graphdet.apis import predict
    from graphdet.graph import Graph
    from graphdet.inference.mask_to_graph import mask_to_graph
    from graphdet.io import read_graph, read_image, write_graph
    from graphdet.study import measure

__all__ = ["Graph", "mask_to_graph", "measure", "predict", "read_graph", "read_image", "write_graph"]

_MODULES = {
    "Graph": "graphdet.graph",
    "mask_to_graph": "graphdet.inference.mask_to_graph",
    "measure": "graphdet.study",
    "predict": "graphdet.apis",
    "read_graph": "graphdet.io",
    "read_image": "graphdet.io",
    "write_graph": "graphdet.io",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'graphdet' has no attribute '{name}'")
    return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES})
