"""Patches cropped on the fly from a directory of images and graphs."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import cachetools
import numpy as np
from mmengine.dataset import Compose
from torch.utils.data import Dataset
from tqdm import tqdm

from graphdet.datasets.field_of_view import derive_field_of_view
from graphdet.datasets.summary import DataSummary
from graphdet.errors import InputError, format_shape, suggest_close_match, wrap_read_errors
from graphdet.graph import Graph, Grid, list_patch_starts
from graphdet.graph.attributes import LABEL
from graphdet.graph.ragged import choose_even_indices
from graphdet.io import Image
from graphdet.io.cases import Case, crop_image_and_graph, read_case, read_case_mask, with_choices
from graphdet.io.channels import ChannelChoice
from graphdet.io.images import MAX_EAGER_VALUES
from graphdet.io.pixels import Region
from graphdet.layouts import find_cases
from graphdet.preprocessing import IntensityScale, ModelInput, Resampling, build_normalization
from graphdet.preprocessing.resampling import convert_spacing
from graphdet.registry import DATASETS, TRANSFORMS, ConfigType, build_component
from graphdet.structures.classes import decode_labels, encode_labels, parse_classes

_CACHE_BYTES = 2 << 30  # in each process
_MASK_OPTIONS = ("tolerance", "min_spur", "threshold", "invert", "channel")


def build_pipeline(steps: Sequence[ConfigType | Callable]) -> Callable[[dict], Any]:
    """Chain transforms, each given as a config or a function."""
    return Compose([step if callable(step) else build_component(TRANSFORMS, step) for step in steps])


def apply_sample_seed(index: int | tuple[int, int]) -> int:
    """Return the index of a `PatchSampler`'s (index, seed) pair, after seeding the generators that transforms use."""
    if not isinstance(index, tuple):
        return index
    index, seed = index
    np.random.seed(seed)
    random.seed(seed)
    return index


@DATASETS.register_module()
class GraphDataset(Dataset):
    """One item for each patch in the grid of each image, so that larger images are drawn more often.

    Every file is read and checked when the dataset is built. Images and labels are resampled to the model's pixels.

    Args:
        data_root: A directory in any of the layouts of `graphdet.layouts`.
        split: The name of the split, such as "train".
        patch_size: The model's patch size.
        in_channels: The model's number of input channels.
        pipeline: Receives the whole `image` (a `ModelInput`) and `graph` (radii in pixels), with `start` and
            `patch_size`. Its first step cuts the patch: `CropPatch` at `start`, or a random crop anywhere.
        labelled: False reads images alone.
        prefix: Use only the images whose names begin so, such as one city's.
        max_images: Use only this many, evenly spread over the sorted names.
        max_slices: Use only this many slices, from the start of each image's last axis.
        mask_options: For images labelled by a mask: `tolerance`, `min_spur`, `threshold`, `invert` and `channel`.
        masks: Give the pipeline a `mask` too: the image's own, or None to have one drawn from the graph.
        channel: The channel to read from images with several stains: an index from 0, or a name.
        label: The labels to use of masks and graphs that have several; by default, all.
        spacing: The size of the model's pixels; by default, the median spacing of the images, made isotropic.
        unit: The unit of `spacing`.
        max_side: Use only a square or cube of this size, from the centre of each image.
        preprocessing: The model's intensity normalization, as a config.
        default_channel: The model's `channel`, which is read from images that have several if `channel` is None.
        metainfo: `dict(classes=...)` names the classes of the edges; label 1 is the first. Other labels are not scored.
    """

    def __init__(
        self,
        data_root: str,
        split: str,
        patch_size: Sequence[int],
        in_channels: int = 1,
        pipeline: Sequence[ConfigType | Callable] = (),
        labelled: bool = True,
        prefix: str = "",
        max_images: int | None = None,
        max_slices: int | None = None,
        mask_options: Mapping[str, Any] | None = None,
        masks: bool = False,
        channel: int | str | Sequence[int | str] | None = None,
        label: int | str | Sequence[int | str] | None = None,
        spacing: Sequence[float] | None = None,
        unit: str | None = None,
        max_side: int | None = None,
        preprocessing: ConfigType | None = None,
        default_channel: ChannelChoice = None,
        metainfo: Mapping[str, Any] | None = None,
    ) -> None:
        if any(limit is not None and limit < 1 for limit in (max_images, max_slices, max_side)):
            raise InputError(
                "max_images, max_slices and max_side must be >= 1, or None for no limit; "
                f"got {max_images}, {max_slices} and {max_side}."
            )
        if unknown := set(mask_options or ()) - set(_MASK_OPTIONS):
            raise InputError(
                f"'{min(unknown)}' is not one of mask_options. {suggest_close_match(min(unknown), _MASK_OPTIONS)}"
            )
        self.data_root = Path(data_root).expanduser()
        self.split = split
        self.labelled = labelled
        self.prefix = prefix
        self.patch_size = tuple(patch_size)
        self.pipeline = build_pipeline(pipeline)
        self.masks = masks
        self.metainfo = dict(metainfo or {})
        self._classes = parse_classes(self.metainfo.get("classes"))
        self._normalization = build_normalization(preprocessing)
        self._intensity_scales: dict[str, IntensityScale] = {}
        self._read_options = _ReadOptions(
            in_channels, max_slices, max_side, tuple(sorted((mask_options or {}).items()))
        )

        cases = with_choices(self.find_cases(), channel, label)
        if channel is None and default_channel is not None:
            cases = [_with_default_channel(case, default_channel) for case in cases]
        self.cases = [cases[index] for index in choose_even_indices(len(cases), max_images or len(cases))]
        progress = tqdm(self.cases, f"checking {split}", unit="image", leave=False, delay=2, disable=None)
        summary = DataSummary.combine(
            DataSummary.from_image(image.grid, graph) for image, graph in map(self.load, progress)
        )
        self.summary = replace(summary, channel=channel, declared_classes=self._classes)
        if spacing is None or len(spacing) != len(self.patch_size):  # a 2D source may be meant for a 3D model
            derived_settings = self.summary.derive_settings()
            spacing = derived_settings.get("spacing")
            unit = derived_settings.get("unit")
        self._resolution = (spacing, unit)
        self.patches = []
        for case, grid in zip(self.cases, self.summary.grids):
            shape = self.resampling(case, grid).target
            self.patches += [(case, start) for start in list_patch_starts(shape, self.patch_size)]
            if masks:
                self.load_mask(case)

    def find_cases(self) -> list[Case]:
        """List the images with their labels. Override this, and perhaps `load`, for another layout."""
        return find_cases(self.data_root, self.split, self.labelled, self.prefix)

    def load(self, case: Case) -> tuple[Image, Graph]:
        """Read a case's image and graph, on the grid of its files."""
        image, graph = _load(case, self._read_options, _get_modification_times(case.image, case.label, case.classes))
        if len(image.shape) != len(self.patch_size):
            raise InputError(
                f"{case.image} is {format_shape(image.shape)}, but the config cuts patches of "
                f"{format_shape(self.patch_size)}; "
                f"use a {len(image.shape)}D config."
            )
        if self._classes and LABEL in graph.edge_attributes:
            labels = decode_labels(encode_labels(graph, self._classes), self._classes)
            graph = graph.with_attributes(edges={LABEL: labels})
        return image, graph

    def resampling(self, case: Case, grid: Grid) -> Resampling:
        """Return the resampling from a case's `grid` to the pixels that patches are cropped from."""
        with wrap_read_errors(case.image, "image"):
            return Resampling.for_model(grid, convert_spacing(*self._resolution, grid.unit))

    def __len__(self) -> int:
        return len(self.patches)

    def __getitem__(self, index: int | tuple[int, int]) -> Any:
        """Return a patch by its index, or by (index, seed) to fix the pipeline's random choices."""
        case, start = self.patches[apply_sample_seed(index)]
        image, graph = self.load(case)
        resampling = self.resampling(case, image.grid)
        if case.name not in self._intensity_scales:
            self._intensity_scales[case.name] = self._normalization.fit(image)
        results = dict(
            name=case.name,
            start=start,
            patch_size=self.patch_size,
            labelled=case.label is not None,
            image=ModelInput(image, self._intensity_scales[case.name], resampling),
            graph=resampling.resample_graph(graph),
            spacing=resampling.resample_spacing(graph.spacing),
            unit=graph.unit,
        )
        if self.masks:
            results["mask"] = self.load_mask(case)
            results["field_of_view"] = derive_field_of_view(graph, resampling)
        return self.pipeline(results)

    def load_mask(self, case: Case) -> np.ndarray | None:
        """Read a case's mask, if it has one, in the pixels that patches are cut from."""
        resampling = self.resampling(case, self.load(case)[0].grid)
        return _load_mask(case, self._read_options, resampling, _get_modification_times(case.mask))


class _ReadOptions(NamedTuple):
    """The options on which what is read from a case's files depends."""

    channels: int
    max_slices: int | None
    max_side: int | None
    mask_options: tuple

    def compute_region(self, shape: Sequence[int]) -> Region:
        """Return the region that is used of an image of `shape`."""
        allowed = np.array([*shape[:-1], min(shape[-1], self.max_slices or shape[-1])])
        sizes = np.minimum(allowed, self.max_side or allowed)
        start = (allowed - sizes) // 2
        return tuple(map(slice, start.tolist(), (start + sizes).tolist()))


def _with_default_channel(case: Case, channel: ChannelChoice) -> Case:
    return with_choices([case], case.image_source.with_default_channel(channel).channel)[0]


def _get_modification_times(*paths: Path | None) -> tuple[int, ...]:
    """Return values for the cache key, so that a changed file is read again."""
    return tuple(path.stat().st_mtime_ns for path in paths if path and path.exists())


def _estimate_cached_bytes(loaded: tuple[Image, Graph]) -> int:
    """An image that stays on disk still counts, since it may hold a file open."""
    image, graph = loaded
    values = math.prod(image.pixels.shape)
    return min((4 * values if values <= MAX_EAGER_VALUES else 1 << 24) + 3 * graph.nodes.nbytes, _CACHE_BYTES)


@cachetools.cached(cachetools.LRUCache(_CACHE_BYTES, _estimate_cached_bytes))
def _load(case: Case, options: _ReadOptions, modification_times: tuple) -> tuple[Image, Graph]:
    image, graph = read_case(case, dict(options.mask_options))
    image, graph = crop_image_and_graph(image, graph, options.compute_region(image.shape))
    with wrap_read_errors(case.image, "image"):
        return image.with_channels(options.channels), graph


@cachetools.cached(cachetools.LRUCache(_CACHE_BYTES, lambda mask: min(getattr(mask, "nbytes", 1), _CACHE_BYTES)))
def _load_mask(
    case: Case, options: _ReadOptions, resampling: Resampling, modification_times: tuple
) -> np.ndarray | None:
    mask = read_case_mask(case, dict(options.mask_options))
    return None if mask is None else resampling.resample_mask(mask[options.compute_region(mask.shape)])
