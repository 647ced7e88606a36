"""Each metric on a patch, and `graphdet evaluate` on whole graphs, against perturbed copies."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.timing import measure_cpu_time, print_header, print_row, run_python
from graphdet.graph import Graph
from graphdet.io import read_graph, write_graph
from graphdet.metrics import METRICS, Settings, evaluate
from graphdet.synthetic.networks import make_road_network

_PATCH_COUNT = 100
_DROPPED_EDGE_FRACTION = 0.05
_LATTICE_SIZE = 33  # nodes
_LATTICE_STEP = 15  # pixels
_LATTICE_EDGES = 100_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the stage's options."""
    parser.add_argument("graphs", nargs="*", type=Path, help="whole graphs to time, besides a 3D lattice")


def run(arguments: argparse.Namespace) -> None:
    """Print both tables. Scoring uses one core, so they give CPU time."""
    generator = np.random.default_rng(0)
    patches = [make_road_network(generator, (128, 128)) for _ in range(_PATCH_COUNT)]
    pairs = [(graph, _perturb_graph(graph, generator)) for graph in patches]
    print_header("Metric", f"ms per patch of {np.mean([len(graph.edges) for graph in patches]):.0f} edges")
    for name in METRICS:
        print_row(name, 1000 * measure_cpu_time(3, evaluate, pairs, Settings([name], check_frame=False)) / len(pairs))

    print_header("All metrics on", "Edges", "CPU seconds", "Peak MB")
    graphs = {path.name: read_graph(path) for path in arguments.graphs} | {"3D lattice": _make_lattice(generator)}
    with tempfile.TemporaryDirectory() as directory:
        truth = Path(directory, "truth.json")
        prediction = Path(directory, "prediction.json")
        for name, graph in graphs.items():
            write_graph(graph, truth)
            write_graph(_perturb_graph(graph, generator), prediction)
            process = run_python("-m", "graphdet", "evaluate", truth, prediction, cores=1)
            print_row(name, len(graph.edges), process.cpu_seconds, process.megabytes)


def _perturb_graph(graph: Graph, generator: np.random.Generator) -> Graph:
    moved = graph.replace(nodes=graph.nodes + generator.normal(0, 1, graph.nodes.shape))
    return moved.select_edges(generator.random(len(graph.edges)) > _DROPPED_EDGE_FRACTION)


def _make_lattice(generator: np.random.Generator) -> Graph:
    """Return the worst case: a lattice with so many cycles that every traversal visits thousands of points."""
    index = np.arange(_LATTICE_SIZE**3).reshape((_LATTICE_SIZE,) * 3)
    layers_by_axis = [np.moveaxis(index, axis, 0) for axis in range(3)]
    edges = np.concatenate([np.stack([layers[:-1].ravel(), layers[1:].ravel()], 1) for layers in layers_by_axis])
    edges = edges[:_LATTICE_EDGES]
    nodes = _LATTICE_STEP * np.indices(index.shape).reshape(3, -1).T + generator.normal(0, 3, (index.size, 3))
    return Graph(nodes, edges, radius=generator.uniform(1, 3, len(edges)))
