"""`mask_to_graph` beside scikit-image, edt and skan, warm and on one thread; and the whole `mask2graph` command."""

import argparse
import importlib.util
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.timing import format_ratio, measure_cpu_time, print_header, print_row, run_python
from graphdet.errors import format_shape
from graphdet.graph.from_mask import mask_to_graph
from graphdet.io.masks import read_mask

_PEER_PACKAGES = ("skimage", "edt", "skan")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the benchmark's options."""
    parser.add_argument("masks", nargs="+", type=Path)
    parser.add_argument("--spacing", nargs="+", type=float, help="the pixel size of all masks (default: each file's)")
    parser.add_argument("--repeats", type=int, default=5, help="the fastest counts (default: 5)")


def run(arguments: argparse.Namespace) -> None:
    """Print a row of CPU seconds for each mask."""
    has_peer = all(map(importlib.util.find_spec, _PEER_PACKAGES))
    print_header("Mask", "Size", "Seconds", "Peer's seconds", "Faster by", "Command's seconds", "Command's peak MB")
    for path in arguments.masks:
        mask, grid = read_mask(path)
        mask = np.ascontiguousarray(mask)
        spacing = arguments.spacing or grid.spacing or (1.0,) * mask.ndim
        implementations = [mask_to_graph, _run_peer] if has_peer else [mask_to_graph]
        # The two alternate, so that both run under the same load. The first round, which compiles, does not count.
        rounds = [
            [measure_cpu_time(1, function, mask, spacing) for function in implementations]
            for _ in range(arguments.repeats + 1)
        ]
        seconds, *peer_seconds = np.min(rounds[1:], 0).tolist()
        comparison = (
            (peer_seconds[0], format_ratio(peer_seconds[0] / seconds))
            if has_peer
            else ("needs scikit-image, edt and skan", "-")
        )
        print_row(path.name, format_shape(mask.shape), seconds, *comparison, *_measure_command(path, spacing))


def _run_peer(mask: np.ndarray, spacing: tuple[float, ...]) -> object:
    """Return a table of branches with their mean depth. Unlike `mask_to_graph`, it neither prunes nor smooths."""
    import edt
    import skan
    from skimage.morphology import skeletonize

    depths = edt.edt(mask, anisotropy=tuple(spacing)) * skeletonize(mask)
    return skan.summarize(skan.Skeleton(depths, spacing=spacing), separator="_")


def _measure_command(path: Path, spacing: tuple[float, ...]) -> tuple[float, float]:
    """Return the CPU seconds and peak megabytes of the whole command, with its start-up, reading and writing."""
    with tempfile.TemporaryDirectory() as directory:
        process = run_python("-m", "graphdet", "mask2graph", path, "--spacing", *spacing, "--out", directory)
    return process.cpu_seconds, process.megabytes
