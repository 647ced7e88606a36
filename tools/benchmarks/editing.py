"""Correcting graphs: the time of an edit, how often paths and doubts are correct, and the gain from learning.

Ground-truth graphs replace a user's corrections. All but `speed` need a dataset directory with a `val` split.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array, csgraph
from scipy.spatial import KDTree

from benchmarks.timing import format_ratio, measure_cpu_time, print_header, print_row
from graphdet import editing
from graphdet.editing import Document, Spot
from graphdet.editing.doubts import Doubt
from graphdet.editing.spots import get_spacing
from graphdet.graph import Graph
from graphdet.graph.crop import subdivide_edges
from graphdet.graph.ragged import choose_even_indices
from graphdet.io import Image
from graphdet.synthetic import generate_scene

_EDGE_COUNT = 100_000
_DOUBTS_PER_IMAGE = 20  # doubts of each image
_TOLERANCE = 3.0  # pixels beyond a true vessel's radius within which a point is on it
_PATH_LENGTHS = (20, 150)  # pixels, of the true branches that are drawn again
_PATHS_PER_IMAGE = 25
_SCORES = ("centreline_f1", "apls", "junction_f1")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the stage's options."""
    parser.add_argument("part", choices=["speed", "paths", "doubts", "learning"])
    parser.add_argument("root", nargs="?", type=Path, help="the dataset directory")
    parser.add_argument("--model", default="vessels-2d")
    parser.add_argument("--images", type=int, default=100, help="the maximum number of val images")
    parser.add_argument("--minutes", type=float, default=5, help="the duration of fine-tuning on two images of train")


def run(arguments: argparse.Namespace) -> None:
    """Print the table of the chosen part."""
    if arguments.part == "speed":
        _time_edits()
    elif arguments.root is None:
        raise SystemExit(f"'{arguments.part}' needs a dataset directory.")
    else:
        {"paths": _score_paths, "doubts": _score_doubts, "learning": _score_learning}[arguments.part](arguments)


def make_large_scene(kind: str) -> tuple[Image, Graph]:
    """Return a generated image, and its graph tiled to 100,000 edges."""
    image, tile = generate_scene(kind, 0)
    count = -(-_EDGE_COUNT // len(tile.edges))
    tiles_per_axis = int(np.ceil(count ** (1 / tile.spatial_dims)))
    tile_indices = np.stack(np.unravel_index(np.arange(count), [tiles_per_axis] * tile.spatial_dims), 1)
    graph = Graph.concatenate(
        [tile.replace(nodes=tile.nodes + tile_index * image.shape) for tile_index in tile_indices]
    )
    scores = np.random.default_rng(0).uniform(0.5, 1, len(graph.edges))
    return image, graph.replace(edge_score=scores, shape=np.multiply(image.shape, tiles_per_axis))


def _time_edits() -> None:
    print_header("Edit, with its recovery copy", "Graph", "CPU seconds")
    with tempfile.TemporaryDirectory() as directory:
        os.environ["GRAPHDET_RECOVERY"] = directory
        for kind in ("vessels-2d", "vessels-3d"):
            _time_graph_edits(*make_large_scene(kind))


def _time_graph_edits(image: Image, graph: Graph) -> None:
    document = Document(graph)
    start = Spot(0, 0.5)
    towards_middle = np.divide(image.shape, 2) - start.get_point(graph)
    end = start.get_point(graph) + 40 * towards_middle / np.linalg.norm(towards_middle)
    edits = {
        "delete a branch": lambda: editing.delete_branch(graph, 0),
        "connect, over 40 pixels": lambda: editing.connect(
            graph, image, start, end.clip(0, np.subtract(image.shape, 1))
        ),
        "move a node": lambda: editing.move_node(graph, 0, end),
        "split": lambda: editing.cut_branch(graph, start),
        "set a class": lambda: editing.set_class(graph, 0, "artery"),
    }
    size = f"{graph.spatial_dims}D, {len(graph.edges):,} edges"
    for name, edit in edits.items():
        print_row(name, size, measure_cpu_time(5, lambda edit: document.apply(edit()), edit))
    print_row("undo", size, measure_cpu_time(5, document.undo))
    print_row("find all doubts", size, measure_cpu_time(2, editing.find_doubts, graph))


def _read_examples(root: Path, split: str, max_count: int) -> list[tuple[str, Image, Graph]]:
    from graphdet.io.cases import read_case
    from graphdet.layouts import find_cases

    cases = find_cases(root, split)
    return [(cases[index].name, *read_case(cases[index])) for index in choose_even_indices(len(cases), max_count)]


def _score_paths(arguments: argparse.Namespace) -> None:
    """Delete true branches, and connect their ends again."""
    is_followed = []
    radius_ratios = []
    for _, image, truth in _read_examples(arguments.root, "val", arguments.images):
        spacing = get_spacing(truth)
        pixel = spacing.min()
        branches = [branch for branch in truth.branches if _PATH_LENGTHS[0] < branch.length / pixel < _PATH_LENGTHS[1]]
        branches = [branch for branch in branches if np.linalg.norm(branch.points[0] - branch.points[-1]) > _TOLERANCE]
        for index in choose_even_indices(len(branches), _PATHS_PER_IMAGE):
            branch = branches[index]
            rest = editing.delete_branch(truth, branch.edges[0])
            redrawn = editing.connect(rest, image, branch.points[0], branch.points[-1])
            path = redrawn.select_edges(np.arange(len(rest.edges), len(redrawn.edges)))
            true_points, points = (
                subdivide_edges(part.without_isolated_nodes(), pixel)[0].nodes * spacing
                for part in (truth.select_edges(branch.edges), path)
            )
            radius = branch.values["radius"]
            is_followed.append(KDTree(true_points).query(points)[0].max() <= radius + _TOLERANCE * pixel)
            radius_ratios.append(path.branches[0].values["radius"] / radius)
    print_header("Branches", "Followed all the way", "Radius over the true one: 10 %", "median", "90 %")
    print_row(len(is_followed), np.mean(is_followed), *np.quantile(radius_ratios, [0.1, 0.5, 0.9]))


def _score_doubts(arguments: argparse.Namespace) -> None:
    from graphdet.apis import GraphInferencer

    inferencer = GraphInferencer(arguments.model)
    print_header(
        "Image", "Branches", "Gaps among the doubts", "Errors among the doubts", "Among random branches", "Ratio"
    )
    error_fractions = []
    for name, image, true_graph in _read_examples(arguments.root, "val", arguments.images):
        graph = inferencer(image)
        doubts = list(editing.find_doubts(graph))[:_DOUBTS_PER_IMAGE]
        if not doubts:
            continue
        truth = ErrorOracle(true_graph)
        is_false = truth.find_false_branches(graph)
        branch_of = graph.branches.order.edge_branch
        is_error = [truth.is_true_gap(doubt) if doubt.is_gap else is_false[branch_of[doubt.edge]] for doubt in doubts]
        error_fractions.append(
            (np.mean(is_error), is_false.mean())
        )  # the second is what a random choice gives on average
        print_row(name, len(is_false), sum(doubt.is_gap for doubt in doubts), *error_fractions[-1], "")
    among_doubts, at_random = np.mean(error_fractions, 0)
    print_row("mean", "", "", among_doubts, at_random, format_ratio(among_doubts / at_random))


class ErrorOracle:
    """Distinguishes real errors from false positives. All lengths are in pixels.

    Args:
        graph: The ground truth.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph, _ = subdivide_edges(graph.with_spacing(None), 1)
        self._tree = KDTree(self._graph.nodes)
        self._max_distance = np.full(len(self._graph.nodes), _TOLERANCE)
        if self._graph.radius is not None:
            self._max_distance[self._graph.edges] = self._graph.radius[:, None] + _TOLERANCE

    def find_false_branches(self, graph: Graph) -> np.ndarray:
        """Return (B,) whether more than half of each branch of a prediction lies on no true vessel."""
        segments, edge = subdivide_edges(graph.with_spacing(None), 1)
        is_off = ~self._find_nearest(segments.nodes[segments.edges].mean(1))[1]
        branch = graph.branches.order.edge_branch[edge]
        return np.bincount(branch, segments.lengths * is_off) > np.bincount(branch, segments.lengths) / 2

    def is_true_gap(self, gap: Doubt) -> bool:
        """Return whether both ends of a gap lie on true vessels, which join them by at most twice its width."""
        (start, end), is_on = self._find_nearest(np.stack([gap.point, gap.target]))
        lengths = coo_array((self._graph.lengths + 1e-9, self._graph.edges.T), (len(self._graph.nodes),) * 2)
        distance = csgraph.dijkstra(lengths, directed=False, indices=start)[end]
        return bool(is_on.all() and distance <= 2 * np.linalg.norm(gap.target - gap.point) + _TOLERANCE)

    def _find_nearest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        distances, nodes = self._tree.query(points)
        return nodes, distances <= self._max_distance[nodes]


def _score_learning(arguments: argparse.Namespace) -> None:
    from graphdet.apis import GraphInferencer
    from graphdet.metrics import Settings, evaluate

    val = _read_examples(arguments.root, "val", arguments.images)
    print_header("Model", *_SCORES)

    def score(title: str, model: str | Path) -> None:
        inferencer = GraphInferencer(model)
        pairs = [(truth, inferencer(image)) for _, image, truth in val]
        scores = evaluate(pairs, Settings(("centreline", "apls", "junction")))
        print_row(title, *(scores[name] for name in _SCORES))

    score(arguments.model, arguments.model)
    with tempfile.TemporaryDirectory() as directory:
        for example in _read_examples(arguments.root, "train", 2):
            editing.add_to_dataset(directory, *example)
        model = editing.learn(directory, arguments.model, arguments.minutes)
        score(f"after {arguments.minutes:g} minutes", model)
        print(model.with_suffix(".log").read_text(errors="replace").strip().rpartition("\n")[2])
