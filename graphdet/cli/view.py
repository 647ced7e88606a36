"""`graphdet view`."""

import argparse
from pathlib import Path

from graphdet.cli.arguments import (
    add_axes_argument,
    add_channel_argument,
    add_overwrite_argument,
    add_time_and_series_arguments,
)
from graphdet.errors import InputError
from graphdet.graph.grid import SPACES
from graphdet.io import read_graph, read_image
from graphdet.io.images import MAX_EAGER_VALUES, ImageSource
from graphdet.io.outputs import OutputGuard
from graphdet.study.spacing import align_to_image

_OUTPUT_SUFFIXES = (".png", ".svg", ".pdf", ".html")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument("graph", type=Path, help="the graph file to draw")
    parser.add_argument("--image", type=Path, help="the image to draw the graph over")
    parser.add_argument("--truth", type=Path, metavar="GRAPH", help="a ground-truth graph to compare with")
    parser.add_argument(
        "--out", required=True, type=Path, metavar="FILE", help="a .png, .svg or .pdf figure, or an interactive .html"
    )
    parser.add_argument(
        "--colour-by",
        choices=("label", "radius"),
        help="the edge value that sets the colour (default: label if any edge has a class, otherwise radius)",
    )
    parser.add_argument(
        "--space",
        type=str.upper,
        choices=SPACES,
        help="the coordinate frame of a graph file that declares none (default: the image's)",
    )
    parser.add_argument("--unit", help="the unit of a graph file that declares none, such as um (default: the image's)")
    add_axes_argument(parser)
    add_channel_argument(parser)
    add_time_and_series_arguments(parser)
    add_overwrite_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    """Write the graph as a figure or as an interactive page."""
    suffix = arguments.out.suffix.lower()
    if suffix not in _OUTPUT_SUFFIXES:
        raise InputError(f"--out must end in .png, .svg, .pdf or .html; got {arguments.out}.")
    outputs = OutputGuard([arguments.graph, arguments.image, arguments.truth], arguments.overwrite)
    reservation = outputs.reserve(arguments.out, made_from=arguments.graph)

    if arguments.image:
        source = ImageSource(arguments.image, arguments.series, arguments.time, arguments.channel, arguments.axes)
        image = read_image(source, lazy_above=MAX_EAGER_VALUES)
        graph = align_to_image(arguments.graph, source, arguments.space, arguments.unit)
    else:
        image = None
        graph = read_graph(arguments.graph, space=arguments.space, unit=arguments.unit)
    graphs = {arguments.graph.name: graph}
    if arguments.truth:
        truth = read_graph(arguments.truth, graph.grid)
        if len(graph.nodes) and len(truth.nodes) and graph.spatial_dims != truth.spatial_dims:
            raise InputError(
                f"{arguments.graph} is {graph.spatial_dims}D but {arguments.truth} is {truth.spatial_dims}D; "
                "give --truth a graph of the same image."
            )
        graphs = {f"truth: {arguments.truth.name}": truth, **graphs}
    if suffix == ".html":
        from graphdet.visualization.page import save_page as save_output
    else:
        from graphdet.visualization.overlay import save_overlay as save_output
    with reservation:
        save_output(image, graphs, arguments.out, arguments.colour_by)
    print(arguments.out)
