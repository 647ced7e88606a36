"""The bundled tracers' prediction of a large image, beside their network alone, on a GPU if there is one."""

import argparse
import math

import torch

from benchmarks.inputs import LARGE_SHAPES, SMALL_SHAPES, TRACERS
from benchmarks.timing import measure_wall_time, print_header, print_row
from graphdet.apis import GraphInferencer
from graphdet.errors import format_shape
from graphdet.synthetic import generate_scene
from graphdet.utils.memory import keep_freed_memory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the stage's options."""
    parser.add_argument("--small", action="store_true", help="use images of a tenth the size")
    parser.add_argument("--repeats", type=int, default=3, help="the fastest counts; the first also compiles")


def run(arguments: argparse.Namespace) -> None:
    """Print a row for each model. The total minus the network's time is tracing that does not overlap with it."""
    keep_freed_memory()
    print_header("Model", "Device", "Image", "Seconds", "Million pixels per second", "Network alone, on as many pixels")
    for model in TRACERS:
        shape = (SMALL_SHAPES if arguments.small else LARGE_SHAPES)[model]
        image, _ = generate_scene(model, 7, shape)
        inferencer = GraphInferencer(model)
        seconds = measure_wall_time(arguments.repeats, inferencer, image)

        window = inferencer.detector.window_size(shape)
        pixels = torch.randn(1, inferencer.detector.in_channels, *window, device=inferencer.device)
        window_seconds = measure_wall_time(arguments.repeats, _run_network, inferencer.detector, pixels)
        network_seconds = window_seconds * math.prod(shape) / math.prod(window)
        print_row(
            model, inferencer.device, format_shape(shape), seconds, math.prod(shape) / seconds / 1e6, network_seconds
        )


@torch.inference_mode()
def _run_network(detector: torch.nn.Module, pixels: torch.Tensor) -> None:
    detector(pixels)
    if pixels.is_cuda:
        torch.cuda.synchronize()
