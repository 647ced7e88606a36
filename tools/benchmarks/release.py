"""The bundled models' prediction on one core, beside that of an older release."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.inputs import LARGE_SHAPES, read_mirrored_volume, write_scene
from benchmarks.timing import format_ratio, print_header, print_row, run_python
from graphdet.errors import format_shape
from graphdet.io import open_image

# It uses only what every release offers. The first call, which loads and compiles, is not timed.
_PREDICTION_SCRIPT = """
import json, sys, time
from graphdet.apis import GraphInferencer
inferencer = GraphInferencer(sys.argv[1], device="cpu")
options = json.loads(sys.argv[3])
forward, network_seconds = inferencer.detector._forward, []
def time_forward(inputs):
    start = time.thread_time()
    outputs = forward(inputs)
    network_seconds.append(time.thread_time() - start)
    return outputs
inferencer.detector._forward = time_forward
inferencer(sys.argv[2], **options)
timings = []
for _ in range(3):
    network_seconds.clear()
    start = time.process_time()
    graph = inferencer(sys.argv[2], **options)
    seconds = time.process_time() - start
    timings.append((seconds, seconds - sum(network_seconds)))
print(json.dumps([*map(min, zip(*timings)), len(graph.edges)]))
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the stage's options."""
    parser.add_argument("older", type=Path, help="the source of that release: the directory that holds its graphdet/")
    parser.add_argument("images", nargs="*", type=Path, help="default: a generated volume full of vessels")
    parser.add_argument("--mirror", type=int, metavar="SIZE", help="mirror each volume to a cube, traced at scale 1")
    parser.add_argument("--repeats", type=int, default=2, help="processes; the fastest counts (default: 2)")


def run(arguments: argparse.Namespace) -> None:
    """Print a row for each image. On one core, CPU time is the time that a user waits on an idle machine."""
    if not (arguments.older / "graphdet" / "__init__.py").is_file():
        raise SystemExit(f"{arguments.older} holds no graphdet package")
    columns = ("CPU seconds", "Outside the network", "Edges", "MB")
    print_header("Image", "Size", *columns, *(f"Older: {column}" for column in columns), "Faster by", "Outside it by")
    with tempfile.TemporaryDirectory() as directory:
        for image in arguments.images or [write_scene("vessels-3d", LARGE_SHAPES["vessels-3d"], Path(directory)).image]:
            path, options = image, {}
            if arguments.mirror and len(open_image(image).shape) == 3:
                path, options = Path(directory, "mirrored.npy"), {"scale": 1}
                np.save(path, read_mirrored_volume(image, (arguments.mirror,) * 3))
            shape = open_image(path).shape
            # The releases alternate, so that a change in load affects both alike.
            rounds = [
                [_predict(f"vessels-{len(shape)}d", path, options, root) for root in (None, arguments.older)]
                for _ in range(arguments.repeats)
            ]
            current, older = ([*map(min, zip(*results))] for results in zip(*rounds))
            ratios = [format_ratio(older[column] / current[column]) for column in range(2)]
            print_row(image.name, format_shape(shape), *current, *older, *ratios)


def _predict(model: str, image: Path, options: dict[str, int], package: Path | None) -> list[float]:
    """Return the CPU seconds in all and outside the network, the edge count and the peak megabytes."""
    process = run_python("-c", _PREDICTION_SCRIPT, model, image, json.dumps(options), cores=1, package=package)
    return [*json.loads(process.stdout.splitlines()[-1]), process.megabytes]
