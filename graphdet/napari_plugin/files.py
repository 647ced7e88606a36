"""The reader and writer functions that `napari.yaml` declares."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import napari

from graphdet.editing import Document
from graphdet.errors import InputError
from graphdet.io import read_graph
from graphdet.io.graphs import get_graph_name
from graphdet.io.images import ImageSource
from graphdet.napari_plugin.drawing import DOCUMENT_KEY, build_graph_layer
from graphdet.napari_plugin.images import LayerData, read_image_layers

LayerReader = Callable[[str], list[LayerData]]


def get_graph_reader(path: str | list[str]) -> LayerReader | None:
    """Return the function that reads a graph file, or None for a stack of files."""
    return _read_graph_layers if isinstance(path, str) else None


def get_image_reader(path: str | list[str]) -> LayerReader | None:
    """Return the function that reads an image, or None for a stack of files."""
    return (lambda path: read_image_layers(ImageSource(Path(path)))) if isinstance(path, str) else None


def write_layer(path: str, data: Any, options: dict[str, Any]) -> list[str]:
    """Save the whole graph of a layer, even if only a slice is drawn, and return the written paths."""
    if DOCUMENT_KEY not in options["metadata"]:
        raise InputError(f"the layer '{options['name']}' is not a graph; select a graph's layer.")
    options["metadata"][DOCUMENT_KEY].save(path)
    return [path]


def _read_graph_layers(path: str) -> list[LayerData]:
    document = Document(read_graph(path), get_graph_name(Path(path)), Path(path))
    if viewer := napari.current_viewer():
        from graphdet.napari_plugin.panel import open_panel

        open_panel(viewer)
    return [build_graph_layer(document)]
