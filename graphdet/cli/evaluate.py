"""`graphdet evaluate`."""

import argparse
import dataclasses
import json
from pathlib import Path

from graphdet.cli.arguments import add_mask_options, add_overwrite_argument, make_integer_parser
from graphdet.cli.batch import print_warning
from graphdet.graph.grid import SPACES
from graphdet.inference.mask_to_graph import mask_to_graph
from graphdet.io.masks import READING_OPTIONS
from graphdet.io.outputs import OutputGuard
from graphdet.io.pairing import find_pairs
from graphdet.metrics import METRICS, Settings
from graphdet.metrics.report import build_score_record, format_score_table, score_files, write_image_scores
from graphdet.metrics.settings import DEFAULT_CENTRELINE_TOLERANCE, DEFAULT_JUNCTION_TOLERANCE
from graphdet.progress import show_progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments. Those that are fields of `Settings` have the same names."""
    add = parser.add_argument
    add("truth", type=Path, help="the ground truth: a graph, a mask, a directory, a GIS layer or a SpaceNet table")
    add("prediction", type=Path, help="the predictions, as a file or a directory; they are paired by name")
    add("--image", type=Path, help="the image, or directory of images, of both graphs (default: the grid they state)")
    add("--space", type=str.upper, choices=SPACES, help="the orientation of world coordinates whose file states none")
    add("--unit", help="the unit of world coordinates whose file states none, such as um, mm or px")
    add("--layer", metavar="NAME", help="the layer of a ground-truth GeoPackage that has several line layers")
    add("--where", metavar="SQL", help="a condition that selects the features of a ground-truth GIS file")
    add("--csv", type=Path, metavar="FILE", help="write each image's scores to this file")
    add("--json", action="store_true", help="print one JSON object instead of a table")
    add_overwrite_argument(parser)
    add("--metrics", nargs="+", choices=METRICS, help="the metrics to compute (default: all)")
    add(
        "--no-frame-check",
        dest="check_frame",
        action="store_false",
        help="score a prediction even if it appears to be in another unit or coordinate frame",
    )
    add_mask_options(parser)

    add = parser.add_argument_group("classes").add_argument
    add("--classes", type=Path, help="an image, or directory of images, of true classes (default: a split's classes/)")
    add("--class-names", nargs="+", metavar="NAME", help="the names of classes 1, 2, ...; other numbers are not scored")

    add = parser.add_argument_group("mAP").add_argument
    add(
        "--patch-size",
        nargs="+",
        type=make_integer_parser(1),
        metavar="N",
        help="scales mAP's boxes (default: 128, or 64 in 3D)",
    )
    add("--per-image-ap", action="store_true", help="average the images' APs instead of pooling their detections")
    add("--max-detections", type=make_integer_parser(1), metavar="N", help="mAP's limit per patch (default: no limit)")

    description = "On a map, all are in metres; for world coordinates without an image, all are in their unit."
    add = parser.add_argument_group("tolerances", description).add_argument
    for name, meaning in (
        ("--topo-step", "the distance between TOPO's samples"),
        ("--topo-tolerance", "the maximum distance between TOPO's matched samples"),
        ("--topo-radius", "TOPO's maximum path length from a seed"),
        ("--apls-metre", "the length that APLS treats as one metre"),
    ):
        add(name, type=float, metavar="LENGTH", help=f"{meaning}, in the unit of the spacing")
    for name, default in (("centreline", DEFAULT_CENTRELINE_TOLERANCE), ("junction", DEFAULT_JUNCTION_TOLERANCE)):
        meaning = f"the maximum distance between matched {name}s"
        add(f"--{name}-tolerance", type=float, metavar="LENGTH", help=f"{meaning} (default: {default:g} pixels)")


def run(arguments: argparse.Namespace) -> None:
    """Score each pair of files, and print the scores of the whole set."""

    def select_options(*names: str) -> dict:
        return {name: value for name in names if (value := getattr(arguments, name)) is not None}

    settings = Settings(**select_options(*(field.name for field in dataclasses.fields(Settings))))
    pairs = find_pairs(
        arguments.truth,
        arguments.prediction,
        arguments.image,
        {name: getattr(arguments, name) for name in READING_OPTIONS},
        select_options("space", "unit"),
        mask_to_graph,
        print_warning,
        classes=arguments.classes,
        layer_options=select_options("layer", "where"),
    )
    inputs = [path for pair in pairs for path in (pair.truth.path, pair.prediction.path, pair.image, pair.classes)]
    reservation = arguments.csv and OutputGuard(dict.fromkeys(inputs), arguments.overwrite).reserve(arguments.csv)

    with show_progress_bar("scoring", unit="image") as progress:
        images = score_files(pairs, settings, progress)
    if reservation:
        with reservation as path:
            write_image_scores(images, settings, path)
    record = build_score_record(list(images.values()), settings)
    print(json.dumps(record) if arguments.json else format_score_table(record))
