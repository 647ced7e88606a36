"""One image of a dataset with its ground truth."""

import functools
import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphdet.errors import InputError, format_option, format_shape
from graphdet.graph import Graph, Grid, crop
from graphdet.graph.attributes import LABEL
from graphdet.graph.ragged import choose_even_indices
from graphdet.io.class_maps import decode_class_map, sample_edge_labels
from graphdet.io.file_sets import compute_file_fingerprint
from graphdet.io.graphs import read_graph, write_graph
from graphdet.io.image import Image
from graphdet.io.images import MAX_EAGER_VALUES, ImageSource, get_image_suffixes, open_image, read_image
from graphdet.io.masks import READING_OPTIONS, Mask, PolarityError, infer_polarity, open_mask
from graphdet.io.masks.rules import parse_label_choice
from graphdet.io.pixels import Region, make_full_slices
from graphdet.utils.cache import get_cache_path, hash_source_code, hash_values

# A model learns a few well-defined bends better than every deviation of a curve.
TRAINING_MASK_OPTIONS = {"tolerance": 2.5}
_MAX_NODE_OVERSHOOT = 0.02  # distance outside the image, as a fraction of its longest axis
_MAX_CLASS_PROBES = 8  # masks that are read to learn whether a dataset's masks have classes

HashableChoice = int | str | tuple[int | str, ...] | None
WarningCallback = Callable[[str], object]


class SeriesSelector(NamedTuple):
    """Selects one image of a file. Each index counts from 0, and is None if the file has only one."""

    series: int | None = None
    time: int | None = None


class Case(NamedTuple):
    """An image and its ground truth.

    Attributes:
        name: A name that is unique within the split.
        image: A file, or a directory of slices.
        label: A graph file, a mask, or None.
        to_pixels: For a dataset with its own convention, maps the file's raw coordinates to array indices.
        band: The start and end of this split's part of the last axis, as fractions.
        mask: The segmentation mask, for models that learn from one. It may also be the label.
        image_part: The series and time point in the image file.
        mask_part: The series and time point in the mask file.
        channel: The image channels that are used; None for all.
        chosen_label: The labels of the mask, or values of the graph's edge attribute `label`, to keep; None for all.
        classes: An image with the class of each vessel pixel, and 0 elsewhere.
        classes_part: The series and time point in that file.
        peer_masks: A sample of the dataset's masks, which decides the polarity for all. `find_cases` sets it.
    """

    name: str
    image: Path
    label: Path | None
    to_pixels: Callable[[Graph, tuple[int, ...]], Graph] | None = None
    band: tuple[float, float] = (0.0, 1.0)
    mask: Path | None = None
    image_part: SeriesSelector = SeriesSelector()
    mask_part: SeriesSelector = SeriesSelector()
    channel: HashableChoice = None
    chosen_label: HashableChoice = None
    classes: Path | None = None
    classes_part: SeriesSelector = SeriesSelector()
    peer_masks: tuple[ImageSource, ...] = ()

    @property
    def image_source(self) -> ImageSource:
        """The image, as `read_image` takes it."""
        return ImageSource(self.image, *self.image_part, self.channel)

    @property
    def mask_source(self) -> ImageSource | None:
        """The mask, as `open_mask` takes it, if there is one."""
        path = self.mask or (self.label if self.is_labelled_by_mask else None)
        return None if path is None else ImageSource(path, *self.mask_part)

    @property
    def is_labelled_by_mask(self) -> bool:
        """Whether the graph is derived from a mask."""
        label = self.label
        return label is not None and (label.name.lower().endswith(get_image_suffixes()) or label.is_dir())


def with_choices(cases: Iterable[Case], channel: Any = None, label: Any = None) -> list[Case]:
    """Return `cases` with a choice of channel and label; None keeps the current choice.

    Args:
        cases: The cases that a layout has found.
        channel: The image channel: an index from 0, a name, or a list of them.
        label: The label of the masks and graphs: a number, a name, or a list of them.
    """
    choices = {"channel": channel, "chosen_label": label}
    changes = {name: _make_hashable(choice) for name, choice in choices.items() if choice is not None}
    return [case._replace(**changes) for case in cases]


def read_case(
    case: Case, mask_options: Mapping[str, Any] | None = None, report: WarningCallback = warnings.warn
) -> tuple[Image, Graph]:
    """Read an image and its graph, and check that they belong together.

    Args:
        case: The files to read.
        mask_options: Options of `open_mask` and `mask_to_graph`, for a graph that is derived from a mask.
        report: Receives the warnings about that mask.

    Returns:
        The image, left on disk if it is large, and the graph in its array indices, which is empty if there is no
        label. The graph's only attribute is the edges' `label`, if the case has classes.
    """
    image = read_image(case.image_source, lazy_above=MAX_EAGER_VALUES)
    graph = _read_ground_truth(case, image.grid, mask_options or {}, report)
    unit = graph.unit or (image.unit if graph.spacing == image.spacing else None)
    labels = {name: values for name, values in graph.edge_attributes.items() if name == LABEL}
    graph = graph.without_attributes().with_attributes(edges=labels)
    graph = graph.on_grid(Grid(image.shape, graph.spacing, unit=unit))
    return crop_image_and_graph(image, graph, _compute_band_region(case, image.shape))


def open_case_mask(case: Case, mask_options: Mapping[str, Any], report: WarningCallback = warnings.warn) -> Mask | None:
    """Open the mask of a labelled case on its image's grid, if it has one. The arguments are those of `read_case`."""
    if case.mask is None or case.label is None:
        return None
    return _open_mask(case, open_image(case.image_source).grid, mask_options, report)


def read_case_mask(case: Case, mask_options: Mapping[str, Any]) -> np.ndarray | None:
    """Read the foreground of `open_case_mask`, on the grid of the image that `read_case` returns."""
    mask = open_case_mask(case, mask_options)
    return None if mask is None else mask.foreground(_compute_band_region(case, mask.shape))


def open_case_classes(case: Case, grid: Grid) -> Mask | None:
    """Open `case.classes`, if there is such a file, and check that it fits the `grid` of the case's image."""
    if case.classes is None:
        return None
    source = ImageSource(case.classes, *case.classes_part)
    class_map = open_mask(source, infer_background=False, grid=grid, lazy_above=math.inf)
    if class_map.is_soft and len(class_map.names) == 1:
        raise InputError(
            f"{source} has blurred edges, so its values are not classes; "
            "save it in a lossless format such as PNG, and resize it only by nearest neighbour."
        )
    return class_map


def crop_image_and_graph(image: Image, graph: Graph, box: Region) -> tuple[Image, Graph]:
    """Crop an `image` and its `graph` to `box`. A proper crop loses its position in the world."""
    if box == make_full_slices(image.shape):
        return image, graph
    cropped = replace(image.crop(box), affine=None, crs=None, space=None)
    return cropped, crop(graph, [part.start for part in box], cropped.shape)


def _make_hashable(choice: Any) -> Any:
    return tuple(choice) if isinstance(choice, list) else choice


def _compute_band_region(case: Case, shape: Sequence[int]) -> Region:
    start, stop = (round(fraction * shape[-1]) for fraction in case.band)
    return (*make_full_slices(shape[:-1]), slice(start, stop))


def _read_ground_truth(case: Case, grid: Grid, mask_options: Mapping[str, Any], report: WarningCallback) -> Graph:
    if case.label is None:
        return Graph.empty(len(grid.shape or ()))
    if case.is_labelled_by_mask:
        return _derive_graph(case._replace(mask=case.label), grid, mask_options, report)
    graph = _select_edges(_read_graph_file(case, case.label, grid), case)
    if case.classes is None and LABEL in graph.edge_attributes:
        return graph
    if (class_map := _open_class_map(case, grid, mask_options)) is None:
        return graph
    labels = decode_class_map(class_map, sample_edge_labels(graph, class_map.labels()))
    return graph.with_attributes(edges={LABEL: labels})


def _read_graph_file(case: Case, path: Path, grid: Grid) -> Graph:
    assert grid.shape is not None
    if case.to_pixels is not None:
        identity = Grid(grid.shape, affine=np.eye(len(grid.shape) + 1))
        return case.to_pixels(read_graph(path, identity, must_fit=False), grid.shape)
    if path.suffix.lower() != ".json":
        return read_graph(path, grid)
    graph = read_graph(path, Grid(grid.shape), must_fit=False)  # graphdet's format keeps the unit that it declares
    # Roads continue beyond their tile, but only a graph that declares its shape is trusted to mean that.
    tolerance = 0.5 + _MAX_NODE_OVERSHOOT * max(grid.shape)
    is_outside = ((graph.nodes < -0.5 - tolerance) | (graph.nodes + 0.5 - tolerance > grid.shape)).any(1)
    if is_outside.any() and read_graph(path).shape is None:
        raise InputError(
            f"{path} has a node at {graph.nodes[is_outside][0].round(1).tolist()} but {case.image} is "
            f"{format_shape(grid.shape)}; they must share one grid. Nodes are (row, column) or (axis 0, 1, 2); "
            f'if the graph does extend past the image, add "shape": {list(grid.shape)}.'
        )
    return graph


def _select_edges(graph: Graph, case: Case) -> Graph:
    if case.chosen_label is None or not len(graph.edges):
        return graph
    if (labels := graph.edge_attributes.get(LABEL)) is None:
        raise InputError(
            f"{case.label} has no edge attribute 'label' for {format_option('label', case.chosen_label)} to select by; "
            "add it, or label the images with masks alone."
        )
    names = [f"{label:g}" if isinstance(label, float) else str(label).casefold() for label in labels.tolist()]
    return graph.select_edges(np.isin(names, parse_label_choice(case.chosen_label))).without_isolated_nodes()


def _derive_graph(case: Case, grid: Grid, mask_options: Mapping[str, Any], report: WarningCallback) -> Graph:
    """Extract the graph of `case.mask`, or read it from the cache if the files, options and code are unchanged."""
    mask = _open_mask(case, grid, mask_options, report)  # also for a cached graph, which would hide the warnings
    class_map = _open_class_map(case, grid, mask_options, mask)
    options = TRAINING_MASK_OPTIONS | dict(mask_options)
    key = hash_values(
        [compute_file_fingerprint(path) for path in (case.mask, case.classes) if path is not None],
        (case.mask_part, case.classes_part, case.chosen_label, mask.inferred_invert, class_map is None),
        (grid.shape, grid.spacing, grid.unit, None if grid.affine is None else grid.affine.tolist()),
        sorted(options.items()),
        hash_source_code("graph", "io"),
    )
    cache_path = get_cache_path("graphs", f"{key}.json")
    with suppress(InputError):
        return read_graph(cache_path)

    from graphdet.graph.from_mask import mask_to_graph  # imports Numba

    tracing_options: dict = {name: value for name, value in options.items() if name not in READING_OPTIONS}
    calibrated = grid if grid.spacing else mask.grid
    labels = None if class_map is None else class_map.labels()
    graph = mask_to_graph(mask.foreground(), calibrated.spacing, labels=labels, **tracing_options)
    graph = graph.replace(unit=calibrated.unit)
    if class_map is not None:
        graph = graph.with_attributes(edges={LABEL: decode_class_map(class_map, graph.edge_attributes[LABEL])})
    with suppress(InputError):  # an unwritable cache only costs time
        write_graph(graph, cache_path)
    return graph


def _open_mask(case: Case, grid: Grid, mask_options: Mapping[str, Any], report: WarningCallback) -> Mask:
    assert case.mask_source is not None
    options = _get_reading_options(case, mask_options)
    group_invert = _infer_peer_polarity(case.peer_masks, options, _get_modification_times(case.peer_masks))
    try:
        mask = open_mask(case.mask_source, **dict(options), group_invert=group_invert, grid=grid)
    except PolarityError as error:
        raise InputError(f"{error} In a config, set `mask_options=dict(invert=...)` in each dataset.") from None
    for warning in mask.doubts:
        report(warning)
    return mask


def _open_class_map(case: Case, grid: Grid, mask_options: Mapping[str, Any], mask: Mask | None = None) -> Mask | None:
    """Open `case.classes`, or else return the case's `mask` if it, or another mask of the dataset, has classes."""
    if case.classes is not None:
        return open_case_classes(case, grid)
    if case.mask_source is None:
        return None
    peers = case.peer_masks or (case.mask_source,)
    if mask is not None and len(mask.names) > 1:
        return mask
    if not _has_multi_label_mask(peers, _get_reading_options(case, mask_options), _get_modification_times(peers)):
        return None
    return mask or _open_mask(case, grid, mask_options, lambda warning: None)


def _get_reading_options(case: Case, mask_options: Mapping[str, Any]) -> tuple[tuple[str, Any], ...]:
    options = {name: _make_hashable(mask_options[name]) for name in READING_OPTIONS if name in mask_options}
    return tuple((options if case.chosen_label is None else options | {"label": case.chosen_label}).items())


def _get_modification_times(sources: Sequence[ImageSource]) -> tuple[int, ...]:
    """These invalidate the caches below when a file changes."""
    return tuple(source.path.stat().st_mtime_ns for source in sources if source.path.exists())


@functools.lru_cache
def _infer_peer_polarity(peers: tuple[ImageSource, ...], options: tuple, modification_times: tuple) -> bool | None:
    return infer_polarity(peers, dict(options))


@functools.lru_cache
def _has_multi_label_mask(peers: tuple[ImageSource, ...], options: tuple, modification_times: tuple) -> bool:
    group_invert = _infer_peer_polarity(peers, options, modification_times)
    for index in choose_even_indices(len(peers), _MAX_CLASS_PROBES):
        with suppress(InputError):  # an unreadable mask is reported with its own case
            if len(open_mask(peers[index], **dict(options), group_invert=group_invert).names) > 1:
                return True
    return False
