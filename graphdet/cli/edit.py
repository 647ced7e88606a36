"""`graphdet edit`."""

import argparse
import importlib.util
import os
import sys
from pathlib import Path

from graphdet.cli.arguments import (
    add_axes_argument,
    add_channel_argument,
    add_spacing_arguments,
    add_time_and_series_arguments,
)
from graphdet.errors import InputError

_QT_BINDINGS = ("PyQt6", "PySide6", "PyQt5")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument("image", type=Path, help="an image or a mask")
    parser.add_argument("graph", type=Path, nargs="?", help="the image's graph (default: trace it in the window)")
    add_spacing_arguments(parser)
    add_axes_argument(parser)
    add_channel_argument(parser)
    add_time_and_series_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    """Open the image and its graph in napari, and wait until its window is closed."""
    if not importlib.util.find_spec("napari") or not any(map(importlib.util.find_spec, _QT_BINDINGS)):
        raise InputError("editing needs napari and Qt; run: pip install 'graphdet[napari]'")
    from graphdet.editing import Document
    from graphdet.io.graphs import get_graph_name
    from graphdet.io.images import ImageSource
    from graphdet.napari_plugin.images import read_image_layers
    from graphdet.study.spacing import align_to_image

    source = ImageSource(arguments.image, arguments.series, arguments.time, arguments.channel, arguments.axes)
    image_layers = read_image_layers(source, arguments.spacing, arguments.unit)
    document = None
    if arguments.graph:
        graph = align_to_image(arguments.graph, source)
        if arguments.spacing or arguments.unit:
            graph = graph.with_spacing(arguments.spacing or graph.spacing, arguments.unit)
        document = Document(graph, get_graph_name(arguments.graph), arguments.graph)
    if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"} & os.environ.keys():
        raise InputError("napari needs a display, but DISPLAY is not set; use a desktop session, or `graphdet view`.")

    import napari

    from graphdet.napari_plugin.panel import open_viewer

    open_viewer(image_layers, document)
    napari.run()
