"""Trained models compared on the whole images of one split."""

import argparse
from pathlib import Path

from benchmarks.inputs import WHOLE_IMAGE_METRICS, WHOLE_IMAGE_SCORES
from benchmarks.timing import measure_wall_time, print_header, print_row
from graphdet.apis import GraphInferencer
from graphdet.io.cases import read_case
from graphdet.layouts import find_cases
from graphdet.metrics import Settings, evaluate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the stage's options."""
    parser.add_argument("root", type=Path)
    parser.add_argument("models", nargs="+", help="checkpoints, work directories or bundled models")
    parser.add_argument("--split", default="test")


def run(arguments: argparse.Namespace) -> None:
    """Print a row for each model."""
    cases = [read_case(case) for case in find_cases(arguments.root, arguments.split)]
    print_header("Model", *WHOLE_IMAGE_SCORES, "Seconds per image")
    for model in arguments.models:
        inferencer = GraphInferencer(model)
        scores = evaluate([(truth, inferencer(image)) for image, truth in cases], Settings(WHOLE_IMAGE_METRICS))
        seconds = sum(measure_wall_time(2, inferencer, image) for image, _ in cases) / len(cases)
        print_row(model, *(scores[name] for name in WHOLE_IMAGE_SCORES), seconds)
