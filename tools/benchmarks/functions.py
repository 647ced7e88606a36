"""The functions on graphs, warm, on a generated graph and on one with ten times as many edges."""

import argparse
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

import graphdet
from benchmarks.timing import format_ratio, measure_cpu_time, print_header, print_row
from graphdet.graph import Graph
from graphdet.graph.vessels import separate_crossings, trace_vessels
from graphdet.metrics import Settings, evaluate
from graphdet.synthetic import generate_scene

_FILE_NAMES = ("a.json", "a.graphml", "a.vtp", "a_nodes.csv", "a.geojson", "a.gpkg")
_METRICS = ("centreline", "adaptive", "class", "junction", "apls")
_CRS = "EPSG:32633"
_AFFINE = np.array([[0, 1, 500_000], [-1, 0, 5_000_000], [0, 0, 1]])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the stage's options."""
    parser.add_argument("--scenes", type=int, default=30, help="scenes in the smaller graph (default: 30)")


def run(arguments: argparse.Namespace) -> None:
    """Print a row of CPU seconds for each function. A growth far above 10x is a fault."""
    graphs = [_make_graph(count) for count in (1, arguments.scenes, 10 * arguments.scenes)]
    print_header("Function", *(f"{len(graph.edges):,} edges" for graph in graphs[1:]), "Growth")
    with tempfile.TemporaryDirectory() as directory:
        calls = [_list_calls(graph, Path(directory, str(len(graph.edges)))) for graph in graphs]
        for name in calls[0]:
            _, small, large = (measure_cpu_time(1, graph_calls[name]) for graph_calls in calls)  # the first warms up
            print_row(name, small, large, format_ratio(large / small))


def _make_graph(scene_count: int) -> Graph:
    """Return a row of copies of one scene's graph, as a map with two classes."""
    scene = generate_scene("vessels-2d", 11)[1]
    assert scene.shape is not None
    height, width = scene.shape
    scene = scene.with_attributes(edges={"label": 1 + trace_vessels(scene) % 2})
    graph = Graph.concatenate(
        [scene.replace(nodes=np.add(scene.nodes, [0, index * width])) for index in range(scene_count)]
    )
    return graph.replace(shape=(height, scene_count * width), affine=_AFFINE, crs=_CRS, spacing=(1, 1), unit="m")


def _list_calls(graph: Graph, directory: Path) -> dict[str, Callable[[], object]]:
    calls: dict[str, Callable[[], object]] = {}
    for name in _FILE_NAMES:
        calls[f"write_graph, {name}"] = functools.partial(graphdet.write_graph, graph, directory / name)
        calls[f"read_graph, {name}"] = functools.partial(graphdet.read_graph, directory / name)
    for table in ("branch", "vessel", "image"):
        calls[f"measure, per {table}"] = functools.partial(graphdet.measure, graph, per=table)
    calls["separate_crossings"] = functools.partial(separate_crossings, graph)
    shifted = graph.replace(nodes=graph.nodes + 0.4)
    for metric in _METRICS:
        calls[f"evaluate, {metric}"] = functools.partial(evaluate, [(graph, shifted)], Settings([metric]))
    return calls
