"""Checking all files of a dataset, and collecting the statistics from which training settings follow."""

import hashlib
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from graphdet.errors import InputError, format_option, format_shape
from graphdet.graph import Graph, Grid, crop, list_patch_starts
from graphdet.graph.attributes import LABEL, MAX_CLASS_COUNT
from graphdet.graph.ragged import choose_even_indices
from graphdet.io.cases import Case, open_case_classes, open_case_mask, read_case, with_choices
from graphdet.io.channels import format_channels
from graphdet.io.class_maps import decode_class_map
from graphdet.io.image import Image
from graphdet.layouts.base import find_layout

type Label = int | str

_PATCH_SIZES = {2: (128, 96, 64, 48, 32), 3: (64, 48, 32)}
_MAX_PATCHES_PER_IMAGE = 200
_SAMPLE_PIXELS = 1 << 22
_SPACING_TOLERANCE = 0.02  # the relative difference that rounding in a file explains
_MIN_FILES_FOR_RARE_CLASS = 3  # with fewer files, a class that occurs in only one is not suspicious

# A Relationformer needs an object token for each node of nearly every patch, plus a margin.
_TOKEN_PERCENTILE = 99
_TOKEN_MARGIN = 1.2
_MIN_TOKENS = 32
_MAX_TOKENS = 160
_TOKEN_STEP = 16

# A graph is compared with its image at a few points along a sample of its edges.
_MAX_PROBED_EDGES = 5000
_PROBE_POSITIONS = np.linspace(0.1, 0.9, 5)
_MIN_PROBES = 50
# Another axis order is reported if its contrast is this many times higher, and this many standard deviations.
_MIN_CONTRAST_RATIO = 3
_MIN_CONTRAST = 0.75


@dataclass
class SplitStatistics:
    """The statistics of one split.

    Attributes:
        cases: The cases that could be read.
        grids: The grid of each case's image.
        channel_counts: The distinct numbers of channels.
        radius_graph_count: The number of graphs that have radii.
        patch_counts: For each patch size, the (nodes, edges) of the images' grid patches.
        class_lengths: The centreline length in pixels of each edge label; None stands for no class.
        class_files: The files in which each class occurs.
    """

    cases: list[Case] = field(default_factory=list)
    grids: list[Grid] = field(default_factory=list)
    channel_counts: set[int] = field(default_factory=set)
    radius_graph_count: int = 0
    patch_counts: dict[int, list[tuple[int, int]]] = field(default_factory=dict)
    class_lengths: dict[Label | None, float] = field(default_factory=lambda: defaultdict(float))
    class_files: dict[Label, list[Path]] = field(default_factory=lambda: defaultdict(list))

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """The shape of each image."""
        return [grid.shape or () for grid in self.grids]

    def add_case(self, case: Case, image: Image, graph: Graph, patch_sizes: Sequence[int]) -> None:
        """Add a `case` with its `image` and `graph`, counted in patches of each of the `patch_sizes`."""
        self._add_classes(case, image, graph)
        self.cases.append(case)
        self.grids.append(image.grid)
        self.channel_counts.add(image.channels)
        self.radius_graph_count += graph.radius is not None
        for patch_size in patch_sizes if case.label else ():
            shape = (patch_size,) * len(image.shape)
            starts = list_patch_starts(image.shape, shape)
            patches = (
                crop(graph, starts[index], shape) for index in choose_even_indices(len(starts), _MAX_PATCHES_PER_IMAGE)
            )
            counts = self.patch_counts.setdefault(patch_size, [])
            counts += [(len(patch.nodes), len(patch.edges)) for patch in patches]

    def suggest_patch_size(self) -> tuple[int, int]:
        """Return the largest patch size that fits the images and the token limit, and the tokens that it needs."""
        token_counts = {
            size: _TOKEN_MARGIN * np.percentile([node_count for node_count, _ in counts], _TOKEN_PERCENTILE)
            for size, counts in self.patch_counts.items()
        }
        image_size = np.median([sorted(shape)[-2] for shape in self.shapes])  # a volume may be thin along one axis
        fitting = [size for size, count in token_counts.items() if count <= _MAX_TOKENS and size <= image_size]
        size = max(fitting, default=min(token_counts))
        return size, max(_TOKEN_STEP * math.ceil(token_counts[size] / _TOKEN_STEP), _MIN_TOKENS)

    def _add_classes(self, case: Case, image: Image, graph: Graph) -> None:
        if case.label is None:
            return
        labels = graph.edge_attributes.get(LABEL, np.zeros(len(graph.edges), int))
        labels = np.nan_to_num(labels).astype(int) if labels.dtype.kind in "fb" else labels
        distinct, inverse = np.unique(labels, return_inverse=True)
        lengths = np.bincount(inverse, graph.with_spacing(None).lengths, len(distinct))
        for label, length in zip(distinct.tolist(), lengths):
            self.class_lengths[label or None] += length
        if (class_map := open_case_classes(case, image.grid)) is not None and case.band == (0, 1):
            has_pixels = len(class_map.names) > 1 or class_map.foreground().any()
            distinct = decode_class_map(class_map, np.array(list(class_map.names) if has_pixels else [], int))
        for label in filter(None, distinct.tolist()):
            self.class_files[label].append(case.classes or case.label)


@dataclass
class Inspection:
    """The result of `inspect_dataset`.

    Attributes:
        splits: The statistics of each split, by name.
        problems: A message for each fault that would stop a training or corrupt its results.
        warnings: A message for each finding that may be correct, but that the user should check.
    """

    splits: dict[str, SplitStatistics] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    _cases_by_content: dict[bytes, tuple[str, Case]] = field(default_factory=dict)
    _first_case: tuple[Case, Grid] | None = None

    def check_case(self, split: str, case: Case, patch_sizes: Sequence[int], mask_options: Mapping[str, Any]) -> None:
        """Read a `case`, record its problems and warnings, and add it to the statistics of `split`."""
        image, graph = read_case(case, mask_options, self.warnings.append)
        if case.mask != case.label:
            open_case_mask(case, mask_options, self.warnings.append)
        first_case, first_grid = self._first_case = self._first_case or (case, image.grid)
        if len(image.shape) != len(first_grid.shape or ()):
            raise InputError(
                f"{case.image} is {format_shape(image.shape)}, unlike {first_case.image}; do not mix 2D and 3D."
            )
        if image.stains is not None:
            fix = f"choose one with {format_option('channel')}"
            self.problems.append(f"{case.image} has {format_channels(image.stains)}; {fix}.")

        step = image.step_for(_SAMPLE_PIXELS)
        sample = _read_grey_sample(image, step)
        if np.ptp(sample):
            other_split, other = self._cases_by_content.setdefault(_hash_sample(sample), (split, case))
            if other_split != split:
                self.problems.append(f"{case.image} is the same image as {other.image}; keep it in one split only.")
        if problem := _describe_misalignment(sample, graph.replace(nodes=graph.nodes / step)):
            self.problems.append(f"{case.label} {problem}")
        if not _is_same_spacing(image.grid, graph.grid):
            self.warnings.append(
                f"{case.label} has the spacing {describe_spacing(graph.grid)} but its image "
                f"{describe_spacing(image.grid)}; its radii are read in its own spacing."
            )
        self.splits[split].add_case(case, image, graph, patch_sizes or _PATCH_SIZES[len(image.shape)])

    def check_classes(self) -> None:
        """Record the classes that cannot be learned, or that look like labelling mistakes."""
        files: dict[Label, list[Path]] = defaultdict(list)
        for split in self.splits.values():
            for label, paths in split.class_files.items():
                files[label] += paths
        if len(files) > MAX_CLASS_COUNT:
            self.warnings.append(
                f"the labels have {len(files)} distinct values, over the limit of {MAX_CLASS_COUNT} classes, "
                "so they are taken as instance ids and are not learned."
            )
            return
        if len(examples := {type(label): (label, paths[0]) for label, paths in files.items()}) > 1:
            listed = " but ".join(f"{path} has the class {label!r}" for label, path in examples.values())
            self.warnings.append(f"{listed}; use numbers or names throughout, or name the classes in `metainfo`.")
        trained = self.splits["train"].class_files if "train" in self.splits else files
        file_count = len({path for paths in files.values() for path in paths})
        for label, paths in files.items():
            if label not in trained:
                self.problems.append(
                    f"{paths[0]} has the unknown class {label!r}, which no training image has; "
                    "correct the value, or add training examples."
                )
            elif len(paths) == 1 and file_count >= _MIN_FILES_FOR_RARE_CLASS:
                self.warnings.append(f"{paths[0]} is the only file with the class {label!r}; check that value.")

    def check_units(self) -> None:
        """Record a warning if the images do not all declare their spacing in the same unit."""
        counts: Counter[str] = Counter()
        examples: dict[str, Path] = {}
        for split in self.splits.values():
            for case, grid in zip(split.cases, split.grids):
                description = "no spacing" if grid.spacing is None else f"a spacing in {grid.unit or 'no unit'}"
                counts[description] += 1
                examples.setdefault(description, case.image)
        if len(counts) > 1:
            listed = "; ".join(f"{count} with {name}, such as {examples[name]}" for name, count in counts.items())
            self.warnings.append(f"the images have mixed units ({listed}); check the pixel size in each file.")


def inspect_dataset(
    root: Path,
    patch_sizes: Sequence[int] = (),
    channel: Any = None,
    label: Any = None,
    mask_options: Mapping[str, Any] | None = None,
) -> Inspection:
    """Read every file of a dataset, and list all its problems.

    Args:
        root: A dataset directory in any layout.
        patch_sizes: The sizes of the patches whose nodes and edges are counted; by default, the usual ones.
        channel: The channel of multi-channel images.
        label: The label of multi-label masks and graphs.
        mask_options: As for `read_case`.
    """
    inspection = Inspection()
    layout, splits = find_layout(root)
    for name, cases in splits.items():
        inspection.splits[name] = SplitStatistics()
        inspection.problems += layout.unpaired(root, name, cases)
        for case in tqdm(with_choices(cases, channel, label), name, unit="image", leave=False, delay=1, disable=None):
            try:
                inspection.check_case(name, case, patch_sizes, mask_options or {})
            except InputError as error:
                inspection.problems.append(str(error))
    inspection.check_classes()
    inspection.check_units()
    inspection.problems = list(dict.fromkeys(inspection.problems))  # each time point of a movie repeats them
    return inspection


def describe_spacing(grid: Grid) -> str:
    """Format the spacing of `grid` with its unit, such as `2 x 0.5 um`."""
    return f"{format_shape(f'{step:.4g}' for step in grid.spacing or ())} {grid.unit or ''}".strip()


def _is_same_spacing(image_grid: Grid, label_grid: Grid) -> bool:
    if image_grid.spacing is None or label_grid.spacing is None:
        return True
    if image_grid.unit is not None and label_grid.unit is not None:
        label_grid = label_grid.in_unit(image_grid.unit)
    return np.allclose(label_grid.spacing or (), image_grid.spacing, rtol=_SPACING_TOLERANCE, atol=0)


def _read_grey_sample(image: Image, step: int) -> np.ndarray:
    """Read every `step`-th pixel, with the mean in place of non-finite values."""
    sample = image.array(step).mean(-1, np.float32)
    is_finite = np.isfinite(sample)
    return np.where(is_finite, sample, sample[is_finite].mean() if is_finite.any() else 0)


def _hash_sample(sample: np.ndarray) -> bytes:
    """Return a hash that is the same for a copy in another format or data type."""
    is_bright = sample > sample.mean(dtype=float)
    return hashlib.sha256(repr(sample.shape).encode() + np.packbits(is_bright).tobytes()).digest()


def _describe_misalignment(sample: np.ndarray, graph: Graph) -> str | None:
    """Return a message if `graph` lies outside the image, or fits it much better in another axis order."""
    if not len(graph.edges):
        return None
    starts, ends = graph.nodes[graph.edges[choose_even_indices(len(graph.edges), _MAX_PROBED_EDGES)].T]
    points = (starts + _PROBE_POSITIONS[:, None, None] * (ends - starts)).reshape(-1, sample.ndim)
    contrast, inside_fraction = _measure_alignment(sample, points)

    _, *other_orders = itertools.permutations(range(sample.ndim))
    scores = {order: math.prod(_measure_alignment(sample, points[:, order])) for order in other_orders}
    best_order = max(scores, key=scores.__getitem__)
    if len(points) >= _MIN_PROBES and scores[best_order] > max(_MIN_CONTRAST_RATIO * contrast, _MIN_CONTRAST):
        return (
            f"fits its image much better with its axes in the order {best_order}; nodes are rows first, as in arrays."
        )
    if inside_fraction < 0.5:
        return f"lies {1 - inside_fraction:.0%} outside its image; they must share one grid."
    return None


def _measure_alignment(sample: np.ndarray, points: np.ndarray) -> tuple[float, float]:
    """Return the image's contrast at `points` in standard deviations, and the fraction of them inside the image."""
    pixels = np.rint(points).astype(int)
    pixels = pixels[((pixels >= 0) & (pixels < sample.shape)).all(1)]
    if not len(pixels):
        return 0, 0
    contrast = abs(sample[tuple(pixels.T)].mean() - sample.mean()) / (sample.std() or 1)
    return contrast, len(pixels) / len(points)
