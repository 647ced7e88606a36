"""graphdet's own dataset layout."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import override

from graphdet.io.cases import Case, SeriesSelector
from graphdet.io.directories import list_graphs_by_name, list_images_by_name
from graphdet.io.graphs import is_map_layer
from graphdet.io.images.formats import is_plain_directory
from graphdet.io.inputs import find_images
from graphdet.io.names import match_items
from graphdet.io.suffixes import get_base_name
from graphdet.layouts.base import Layout, Splits
from graphdet.registry import LAYOUTS

_SINGLE_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg")  # need not be opened to count their images
_WHOLE_FILE = SeriesSelector()


@LAYOUTS.register_module()
class SplitFolders(Layout):
    """`SPLIT/images` with `SPLIT/graphs` or `SPLIT/masks`, and optionally `SPLIT/classes`.

    Any directory that contains `images` is a split. Each series and time point of a file is a case, with the name that
    `graphdet predict` gives it. A single GIS layer in `SPLIT/graphs` or `ROOT/graphs` labels all tiles.
    """

    priority = 100

    @override
    def splits(self, root: Path) -> Splits:
        return {directory.name: _list_cases(directory) for directory in sorted(root.iterdir())}

    @override
    def unpaired(self, root: Path, split: str, cases: Sequence[Case]) -> list[str]:
        directory = root / split
        # It is sufficient to label some time points of a movie.
        labelled_files = {case.image for case in cases if case.label is not None}
        unlabelled = {case.image: case for case in reversed(cases) if case.image not in labelled_files}
        problems = [_describe_missing_label(case) for case in reversed(unlabelled.values())]
        if class_files := list_images_by_name(directory / "classes"):
            problems += [
                f"{case.image} has no file in {directory / 'classes'}; add one named {case.name}, "
                "with 0 where the class is unknown."
                for case in cases
                if case.label is not None and case.classes is None
            ]
        used_files = {path for case in cases for path in (case.label, case.classes)}
        label_files = list_graphs_by_name(directory / "graphs") or list_images_by_name(directory / "masks")
        return problems + [
            f"{path} has no image; add it to {directory / 'images'} or remove the label."
            for path in (*label_files.values(), *class_files.values())
            if path not in used_files
        ]


def _list_cases(directory: Path) -> list[Case]:
    images = _list_single_images(directory / "images", are_masks=False)
    if not images:
        return []
    graph_files = list_graphs_by_name(directory / "graphs")
    masks = match_items(images, _list_single_images(directory / "masks", are_masks=True))
    graphs = match_items(images, graph_files)
    if not graphs and (layer := _find_shared_layer(graph_files or list_graphs_by_name(directory.parent / "graphs"))):
        graphs = dict.fromkeys(images, layer)
    class_maps = match_items(images, _list_single_images(directory / "classes", are_masks=True))
    cases = []
    for name, (image, image_part) in images.items():
        mask, mask_part = masks.get(name, (None, _WHOLE_FILE))
        classes, classes_part = class_maps.get(name, (None, _WHOLE_FILE))
        # A mask does not replace a single missing graph, which would silently mix two types of ground truth.
        label = graphs.get(name) if graph_files or graphs else mask
        parts: dict = dict(image_part=image_part, mask_part=mask_part, classes_part=classes_part)
        cases.append(Case(name, image, label, mask=mask, classes=classes)._replace(**parts))
    return cases


def _find_shared_layer(graph_files: Mapping[str, Path]) -> Path | None:
    """Return the GIS layer that labels all tiles, if it is the only graph file."""
    paths = list(graph_files.values())
    return paths[0] if len(paths) == 1 and is_map_layer(paths[0]) else None


def _list_single_images(directory: Path, are_masks: bool) -> dict[str, tuple[Path, SeriesSelector]]:
    """Return each series and time point of each file in `directory`, by name."""
    return {
        name + suffix: (path, selector)
        for name, path in list_images_by_name(directory).items()
        for suffix, selector in _list_selectors(path, are_masks, path.stat().st_mtime_ns).items()
    }


@functools.lru_cache(maxsize=1 << 16)  # a run lists its dataset several times
def _list_selectors(path: Path, is_mask: bool, modification_time: int) -> dict[str, SeriesSelector]:
    """Return the images of a file by name suffix."""
    if is_plain_directory(path) or path.suffix.lower() in _SINGLE_IMAGE_SUFFIXES:
        return {"": _WHOLE_FILE}
    sources = find_images([path], masks=is_mask).items()
    return {
        name.removeprefix(get_base_name(path)): SeriesSelector(source.series, source.time) for name, source in sources
    }


def _describe_missing_label(case: Case) -> str:
    if case.image_part == _WHOLE_FILE:
        return f"{case.image} has no label; add one of the same name, or remove the image."
    return (
        f"{case.image} has no label for any of its series or time points; add one named like {case.name}, "
        "or a mask with as many of them."
    )
