"""Finding ground truths and predictions, pairing them by name, and reading each pair onto one grid."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphdet.errors import InputError, format_option, wrap_read_errors
from graphdet.graph import Graph, Grid
from graphdet.io.class_maps import decode_class_map
from graphdet.io.directories import list_graphs_by_name, list_images_by_name
from graphdet.io.graphs import GRAPH_SUFFIXES, get_graph_name, is_map_layer, read_graph
from graphdet.io.graphs.alignment import align_to_grid, transform_to_grid
from graphdet.io.graphs.wkt import is_wkt_table, read_wkt_table
from graphdet.io.images import get_image_suffixes, read_grid
from graphdet.io.images.formats import is_plain_directory
from graphdet.io.inputs import find_images
from graphdet.io.masks import infer_polarity, open_mask
from graphdet.io.names import match_items

_MAX_LISTED_NAMES = 5


class GraphSource(ABC):
    """The file, or the part of a file, that holds the graph of one image."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __str__(self) -> str:
        return str(self.path)

    @abstractmethod
    def read(self) -> Graph:
        """Read the graph on the grid that the file declares."""

    def read_onto(self, grid: Grid, must_fit: bool = False, graph: Graph | None = None) -> Graph:
        """Read the graph in the array indices of `grid`.

        Args:
            grid: The grid of an image or of another graph.
            must_fit: Whether to refuse a graph that lies outside the image.
            graph: The result of `read`, if the caller already has it.
        """
        graph = graph or self.read()
        with wrap_read_errors(str(self), "graph"):
            return align_to_grid(graph, grid, is_in_world=False, must_fit=must_fit)


class _GraphFile(GraphSource):
    """A graph file. `frame` holds the user's "space" and "unit" for world coordinates that declare none."""

    def __init__(self, path: Path, frame: Mapping[str, str], layer_options: Mapping[str, Any]) -> None:
        super().__init__(path)
        self._frame = frame
        self._read_graph: Callable[..., Graph] = partial(read_graph, path, **layer_options)

    def read(self) -> Graph:
        return self._read_graph(**self._undeclared_frame)

    def read_onto(self, grid: Grid, must_fit: bool = False, graph: Graph | None = None) -> Graph:
        return self._read_graph(grid, must_fit=must_fit, **self._undeclared_frame)

    @cached_property
    def _undeclared_frame(self) -> dict[str, Any]:
        if not self._frame:
            return {}
        graph = self._read_graph()
        is_in_world = graph.grid.has_world_coordinates and graph.shape is None and graph.crs is None
        return {name: value for name, value in self._frame.items() if is_in_world and getattr(graph, name) is None}


class _TableEntry(GraphSource):
    """The roads of one image in a SpaceNet table."""

    def __init__(self, path: Path, image_id: str, graph: Graph) -> None:
        super().__init__(path)
        self._image_id = image_id
        self._graph = graph

    def __str__(self) -> str:
        return f"{self.path} ({self._image_id})"

    def read(self) -> Graph:
        return self._graph


class _MaskFile(GraphSource):
    """A segmentation mask, whose graph `trace` extracts."""

    def __init__(self, path: Path, trace: Callable[[], Graph]) -> None:
        super().__init__(path)
        self._trace = trace

    def read(self) -> Graph:
        return self._trace()


class FilePair(NamedTuple):
    """The ground truth and the prediction of one image.

    Attributes:
        name: The name of the image.
        truth: The ground truth.
        prediction: The prediction.
        image: The image file, if the user gave one.
        classes: An image of the true classes, if there is one.
        is_truth_shared: Whether `truth` is a GIS layer that covers the images of several pairs.
    """

    name: str
    truth: GraphSource
    prediction: GraphSource
    image: Path | None
    classes: Path | None = None
    is_truth_shared: bool = False

    def read(self, must_fit: bool) -> tuple[Graph, Graph]:
        """Read both graphs onto the grid of `image`, or else onto the more complete of their own grids.

        Args:
            must_fit: Whether to refuse a graph that lies outside `image`.
        """
        if self.image is not None:
            grid = read_grid(self.image)
            return self.truth.read_onto(grid, must_fit), self.prediction.read_onto(grid, must_fit)
        prediction = None
        if is_map_layer(self.truth.path):
            prediction = self.prediction.read()
            if prediction.crs is not None and prediction.shape is not None:
                return self.truth.read_onto(prediction.grid, must_fit), prediction  # clips the layer to the image
            if self.is_truth_shared:
                raise InputError(
                    f"{self.prediction} does not state the extent of a georeferenced image, so {self.truth} cannot be "
                    f"clipped to it; give the directory of images with {format_option('image')}."
                )
        truth = self.truth.read()
        is_geojson = self.prediction.path.suffix.lower() == ".geojson"
        if truth.shape is not None and truth.crs is None and not is_geojson:
            return truth, self.prediction.read_onto(truth.grid)

        prediction = prediction or self.prediction.read()
        if not len(truth.nodes) or not len(prediction.nodes):
            return truth, prediction
        if truth.crs is not None and prediction.crs is not None:
            return truth, transform_to_grid(prediction, truth.grid)
        if any(graph.crs is not None and graph.shape is None for graph in (truth, prediction)):
            raise InputError(
                f"one of {self.truth} and {self.prediction} is in map coordinates and the other is in pixels; "
                f"give the georeferenced image with {format_option('image')}."
            )
        if truth.shape is None and prediction.shape is not None and prediction.grid.has_world_coordinates:
            return self.truth.read_onto(prediction.grid, graph=truth), prediction
        return truth, self.prediction.read_onto(truth.grid, graph=prediction)

    def read_class_map(self) -> np.ndarray | None:
        """Read `classes` as an array of edge labels, or return None if there is no such file."""
        if self.classes is None:
            return None
        class_map = open_mask(self.classes, infer_background=False, lazy_above=math.inf)
        numbers = class_map.labels()
        distinct = np.unique_values(numbers)
        labels = np.zeros(distinct.max() + 1, object)  # objects, because an image of fixed-width text would be large
        labels[distinct] = decode_class_map(class_map, distinct).astype(str)
        return labels[numbers]


def find_pairs(
    truth: Path,
    prediction: Path,
    image: Path | None,
    mask_options: Mapping[str, Any],
    frame: Mapping[str, str],
    trace_mask: Callable[..., Graph],
    notify: Callable[[str], object] = warnings.warn,
    *,
    classes: Path | None = None,
    layer_options: Mapping[str, str] | None = None,
) -> list[FilePair]:
    """Pair each ground truth with its prediction. Two single files are a pair regardless of their names.

    A GIS layer is the ground truth of every prediction in a directory, unless one of them has the layer's name.

    Args:
        truth: A graph, a mask, a SpaceNet table, a directory of graphs or masks, or a split of a dataset.
        prediction: A path of any of the same types.
        image: The image of all pairs, or a directory with the image of each.
        mask_options: Keyword arguments of `trace_mask`.
        frame: The "space" and "unit", if given, of world coordinates in files that declare none.
        trace_mask: `graphdet.mask_to_graph`, which this layer cannot import.
        notify: Receives warnings about masks, and about predictions without a ground truth.
        classes: An image of the true classes, or a directory of them. The default is a split's `classes` directory.
        layer_options: The `layer` and `where` of `read_graph`, for the ground truth.

    Returns:
        The pairs, in the order of the ground truths.
    """
    trace_mask = partial(trace_mask, notify=notify)
    truths = _find_sources(_resolve_label_path(truth), mask_options, frame, trace_mask, layer_options or {})
    predictions = _find_sources(_resolve_label_path(prediction), mask_options, frame, trace_mask, {})
    has_single_file = not _is_collection(truth) or not _is_collection(prediction)
    has_directory = is_plain_directory(truth) or is_plain_directory(prediction)
    is_truth_shared = is_map_layer(truth) and is_plain_directory(prediction) and not match_items(truths, predictions)
    if is_truth_shared:
        truths, matches = dict.fromkeys(predictions, *truths.values()), predictions
    elif has_single_file and not has_directory and len(truths) == len(predictions) == 1:
        matches = dict(zip(truths, predictions.values()))
    else:
        matches = match_items(truths, predictions)
        if matches and _is_collection(truth) and not _is_collection(prediction):
            truths = {name: truths[name] for name in matches}  # a single prediction is scored by itself
        fix = "name each prediction as its ground truth, and write an empty graph for an image without detections"
        _check_all_matched(truths, matches, f"{prediction} has no prediction", fix)
        scored = set(matches.values())
        if unscored := [source for source in predictions.values() if source not in scored]:
            notify(f"{len(unscored)} predictions have no ground truth and are not scored, such as {unscored[0]}.")

    if classes is None and (truth / "classes").is_dir():
        classes = truth / "classes"
    is_by_name = _is_collection(truth) or is_truth_shared or len(truths) > 1
    images = _match_images(truths, image, is_by_name, f"add it, or omit {format_option('image')}")
    class_maps = _match_images(truths, classes, True, "add it, with 0 for pixels that have no class")
    return [
        FilePair(name, source, matches[name], images[name], class_maps[name], is_truth_shared)
        for name, source in truths.items()
    ]


def _match_images(
    truths: Mapping[str, GraphSource], path: Path | None, is_by_name: bool, fix: str
) -> Mapping[str, Path | None]:
    """Return the image of each ground truth: `path` itself, unless it is a directory that is matched by name."""
    if path is None or not is_by_name or not is_plain_directory(path):
        return dict.fromkeys(truths, path)
    images = match_items(truths, list_images_by_name(path))
    _check_all_matched(truths, images, f"{path} has no image", fix)
    return images


def _resolve_label_path(path: Path) -> Path:
    """Return the label directory if `path` is a split of a dataset, and otherwise `path`."""
    return next((path / name for name in ("graphs", "masks") if (path / name).is_dir()), path)


def _is_collection(path: Path) -> bool:
    """Return whether `path` holds the graphs of several images by name."""
    return is_plain_directory(path) or is_wkt_table(path)


def _find_sources(
    path: Path,
    mask_options: Mapping[str, Any],
    frame: Mapping[str, str],
    trace_mask: Callable[..., Graph],
    layer_options: Mapping[str, str],
) -> dict[str, GraphSource]:
    """Find the graph sources in `path`, by image name. Images in a directory that also has graphs are ignored."""
    if not path.exists():
        raise InputError(f"{path} does not exist; check the path.")
    if is_wkt_table(path):
        entries = {name: _TableEntry(path, name, graph) for name, graph in read_wkt_table(path).items()}
        if not entries:
            raise InputError(f"{path} has no rows; give an image without roads the row `ID,LINESTRING EMPTY`.")
        return dict(sorted(entries.items()))
    if not _is_collection(path):
        if not path.is_dir() and not path.name.lower().endswith(get_image_suffixes()):
            return {get_graph_name(path): _GraphFile(path, frame, layer_options)}
    elif graphs := list_graphs_by_name(path):
        return {name: _GraphFile(file, frame, layer_options) for name, file in graphs.items()}
    elif not list_images_by_name(path):
        raise InputError(f"{path} has no graphs or masks; add images, or {', '.join(GRAPH_SUFFIXES)} files.")
    masks = find_images([path], mask_options.get("channel"), masks=True)
    trace = partial(trace_mask, **mask_options, group_invert=infer_polarity(list(masks.values()), mask_options))
    return {name.removesuffix(".mask"): _MaskFile(mask.path, partial(trace, mask)) for name, mask in masks.items()}


def _check_all_matched(
    truths: Mapping[str, GraphSource], matches: Mapping[str, object], problem: str, fix: str
) -> None:
    missing = [name for name in truths if name not in matches]
    if missing:
        names = [file if (file := truths[name].path.name).startswith(name) else name for name in missing]
        listed = ", ".join(names[:_MAX_LISTED_NAMES]) + (", ..." if len(names) > _MAX_LISTED_NAMES else "")
        raise InputError(f"{problem} for {listed}; {fix}.")
