"""Arguments and messages that several commands share."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from graphdet.graph import Graph


def make_integer_parser(minimum: int) -> Callable[[str], int]:
    """Return an argparse type that accepts integers >= `minimum`."""

    def parse_integer(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(f"'{text}' is not a whole number of {minimum} or more")
        return int(text)

    return parse_integer


def add_spacing_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--spacing` and `--unit`, the arguments of `with_spacing` of an image or graph."""
    parser.add_argument(
        "--spacing",
        nargs="+",
        type=float,
        help="pixel size along each array axis, or one for all (default: the file's)",
    )
    parser.add_argument("--unit", help="unit of the spacing, such as um, mm or m (default: the file's, or none)")


def add_channel_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--channel`, an argument of `graphdet.io.inputs.find_images` and `read_image`."""
    parser.add_argument("--channel", help="channel of a multichannel image: an index from 0, or a name")


def add_axes_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--axes`, an argument of `ImageSource` and `read_image`."""
    parser.add_argument(
        "--axes", metavar="LETTERS", help="axes in the file's order, such as ZYX, if its header is wrong"
    )


def add_time_and_series_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--time` and `--series`, arguments of `read_image`, to a command that takes one image."""
    parser.add_argument("--time", type=make_integer_parser(0), metavar="N", help="index of the time point, from 0")
    parser.add_argument("--series", type=make_integer_parser(0), metavar="N", help="index of the series, from 0")


def add_mask_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that define a mask's foreground, which are arguments of `graphdet.io.masks.open_mask`."""
    add = parser.add_argument
    add("--label", help="labels to keep: numbers, colours or segment names, separated by commas (default: all)")
    add("--threshold", type=float, help="the foreground is above this value (default: inferred)")
    add("--invert", action=argparse.BooleanOptionalAction, help="whether the vessels are dark (default: inferred)")
    add_channel_argument(parser)


def add_overwrite_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--overwrite`, an argument of `graphdet.io.outputs.OutputGuard`."""
    parser.add_argument(
        "--overwrite", action="store_true", help="replace files that are not results of the same input (never an input)"
    )


def format_graph_summary(graph: Graph, path: Path) -> str:
    """Return the line that a command prints after writing `graph` to `path`."""
    from graphdet.io.file_sets import get_csv_table_paths

    files = " and ".join(map(str, get_csv_table_paths(path))) if path.suffix.lower() == ".csv" else path
    return f"{files}: {len(graph.nodes)} nodes, {len(graph.edges)} edges"
