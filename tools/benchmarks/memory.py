"""Time and peak memory of `graphdet predict` on generated Zarr volumes of growing size."""

import argparse
import itertools
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.timing import print_header, print_row, run_python
from graphdet.io import read_graph
from graphdet.io.extras import import_optional
from graphdet.synthetic import generate_scene

_CHUNK_SIZE = 128


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the stage's options."""
    parser.add_argument("model", help="a 3D checkpoint")
    parser.add_argument("--sides", nargs="+", type=int, default=[476, 1024], help="the default is 1x and 10x")


def run(arguments: argparse.Namespace) -> None:
    """Print a row for each size."""
    image, _ = generate_scene("vessels-3d", 0, (_CHUNK_SIZE,) * 3)
    print_header("Size", "Nodes", "Seconds", "Million voxels per second", "Peak MB")
    for size in arguments.sides:
        with tempfile.TemporaryDirectory() as directory:
            volume = Path(directory, "volume.zarr")
            _write_tiled_volume(image.array()[..., 0], size, volume)
            process = run_python("-m", "graphdet", "predict", volume, "--model", arguments.model, "--out", directory)
            graph = read_graph(Path(directory, "volume.json"))
        print_row(size, len(graph.nodes), process.seconds, size**3 / process.seconds / 1e6, process.megabytes)


def _write_tiled_volume(chunk: np.ndarray, size: int, path: Path) -> None:
    volume = import_optional("zarr").create_array(path, shape=(size,) * 3, chunks=chunk.shape, dtype=chunk.dtype)
    for corner in itertools.product(range(0, size, _CHUNK_SIZE), repeat=3):
        region = tuple(slice(start, start + _CHUNK_SIZE) for start in corner)
        chunk_region = tuple(slice(size - start) for start in corner)
        volume[region] = chunk[chunk_region]
