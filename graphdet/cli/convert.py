"""`graphdet convert`."""

import argparse
import sys
import warnings
from pathlib import Path

from graphdet.cli.arguments import add_overwrite_argument, format_graph_summary
from graphdet.graph.grid import SPACES
from graphdet.graph.topology import compute_spanning_forest
from graphdet.io.graphs import GraphFileWarning, read_graph, write_graph
from graphdet.io.graphs.world import is_bare
from graphdet.io.outputs import OutputGuard


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("source", type=Path, metavar="IN", help="the graph file or GIS layer to read")
    parser.add_argument("out", type=Path, metavar="OUT", help="the output file; its extension selects the format")
    parser.add_argument(
        "--image",
        type=Path,
        metavar="REFERENCE",
        help="the image whose grid maps world coordinates to array indices; a map layer is clipped to it",
    )
    parser.add_argument(
        "--space", type=str.upper, choices=SPACES, help="the space of IN, if it declares none (default: the image's)"
    )
    parser.add_argument(
        "--unit", help="the unit of IN, if it declares none: um, mm, m, or px for voxels (default: the image's)"
    )
    parser.add_argument("--layer", metavar="NAME", help="the layer to read, if IN has several line layers")
    parser.add_argument(
        "--where", metavar="SQL", help="select features of a Shapefile, GeoPackage or OSM file: \"highway = 'primary'\""
    )
    parser.add_argument("--forest", action="store_true", help="break each cycle at its weakest edge, as SWC requires")
    parser.add_argument(
        "--branches", action="store_true", help="write a .csv pair with one row for each branch, in Voreen's layout"
    )
    add_overwrite_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    """Read a graph, write it in another format, and report what was assumed or omitted."""
    outputs = OutputGuard([arguments.source, arguments.image], arguments.overwrite)
    reservation = outputs.reserve_graph(arguments.out, made_from=arguments.source)
    read_options = {name: getattr(arguments, name) for name in ("space", "unit", "layer", "where")}
    with warnings.catch_warnings(record=True, action="always", category=GraphFileWarning) as caught_warnings:
        graph = read_graph(arguments.source, arguments.image, **read_options)
        if arguments.forest:
            graph = compute_spanning_forest(graph)
        with reservation:
            write_graph(graph, arguments.out, branches=arguments.branches)

    print(f"{format_graph_summary(graph, arguments.out)}, in {graph.length_unit or 'an unknown unit'}")
    for warning in caught_warnings:
        print(warning.message, file=sys.stderr)
    if is_bare(graph.grid) and graph.unit is None:
        print("No --image or --unit was given, so x is the last array axis, in an unknown unit.", file=sys.stderr)
