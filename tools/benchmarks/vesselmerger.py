"""Vesselmerger's speed, and its tolerance of noise (the paper's table 3)."""

import argparse

import numpy as np

from benchmarks.timing import measure_cpu_time, print_header, print_row
from graphdet.graph import Graph, Tiling, crop
from graphdet.graph.stitch import WindowGraphs, vesselmerge
from graphdet.io import read_graph
from graphdet.metrics import Settings, evaluate

_TILE_SIZE = 54  # the paper's, before padding
_LARGE_NODE_COUNT = 1_000_000
_NOISE_LEVELS = (0.001, 0.002, 0.005)  # of the tile's size


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the stage's options."""
    parser.add_argument("graph", help="a volume's ground-truth graph")
    parser.add_argument("--image", required=True, help="that volume")


def run(arguments: argparse.Namespace) -> None:
    """Cut the graph into tiles, and print how fast and how well they merge again."""
    graph = read_graph(arguments.graph, arguments.image)
    shape = np.array(graph.shape)
    tiling = Tiling.without_overlap(shape.tolist(), (_TILE_SIZE,) * 3)
    windows = np.arange(np.prod(tiling.counts))
    starts = tiling.get_starts(windows)
    tiles = [crop(Graph(graph.nodes, graph.edges, graph.radius), start, tiling.size) for start in starts]
    views = WindowGraphs.from_graphs(tiles, windows, starts)

    print_header("Tiles", "Nodes", "CPU seconds")
    print_row(
        len(tiles),
        len(views.window),
        measure_cpu_time(3, lambda: vesselmerge(WindowGraphs.from_graphs(tiles, windows, starts))),
    )
    copies = _LARGE_NODE_COUNT // len(views.window) + 1
    repeated = _repeat_views(views, copies, distance=shape[0] + _TILE_SIZE, windows=len(tiles))
    print_row(len(tiles) * copies, len(repeated.window), measure_cpu_time(1, vesselmerge, repeated))
    _print_noise_study(views, starts)


def _repeat_views(views: WindowGraphs, copies: int, distance: int, windows: int) -> WindowGraphs:
    """Repeat `views` along the first axis, with new window indices for each copy."""
    step = np.array([distance, 0, 0])
    graphs = [views.graph.replace(nodes=views.graph.nodes + copy * step) for copy in range(copies)]
    return WindowGraphs.concatenate(
        [WindowGraphs(graph, views.window + copy * windows) for copy, graph in enumerate(graphs)]
    )


def _print_noise_study(views: WindowGraphs, starts: np.ndarray) -> None:
    # As in the authors' study, the reference has the nodes at which edges cross seams.
    reference = vesselmerge(views, dilations=0)
    from_centre = views.graph.nodes - starts[views.window] - (_TILE_SIZE - 1) / 2
    is_on_border = (abs(from_centre) > _TILE_SIZE / 2 - 1e-6).any(1, keepdims=True)
    noise = is_on_border * np.random.default_rng(0).normal(size=from_centre.shape)
    print_header("Noise, of the tile's size", "Node mAP", "Node mAR", "Edge mAP", "Edge mAR")
    for level in _NOISE_LEVELS:
        noisy = views._replace(graph=views.graph.replace(nodes=views.graph.nodes + level * _TILE_SIZE * noise))
        scores = evaluate([(reference, vesselmerge(noisy))], Settings(["detection"]))
        print_row(f"{level:.1%}", *scores.values())
