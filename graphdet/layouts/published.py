"""The layouts in which the papers' datasets are published.

Splits follow tiles, patients or volumes, in sorted order, so no two splits have pixels in common.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import override

import numpy as np

from graphdet.graph import Graph
from graphdet.io.cases import Case
from graphdet.io.directories import list_graphs_by_name, list_images_by_name
from graphdet.io.suffixes import get_base_name, list_files
from graphdet.layouts.base import SPLITS, Layout, Splits
from graphdet.registry import LAYOUTS

_TRAIN_VAL_FRACTION = 0.8  # of a dataset without a published split; a tenth of that is for `val`


class PublishedLayout(Layout):
    """A layout that is tried after graphdet's own."""

    priority = 200


@LAYOUTS.register_module()
class Cities(PublishedLayout):
    """`[CITY_]region_K_sat.png` with `..._refine_gt_graph.p`: the 20 US cities, Agadez and Munich."""

    BANDS = ((0, 0.55), (0.55, 0.7), (0.7, 1))  # each split's part of a tile, if a city has too few tiles

    @override
    def splits(self, root: Path) -> Splits:
        tiles_by_city: dict[str, dict[int, Case]] = defaultdict(dict)
        for name, image in list_images_by_name(root).items():
            if match := re.fullmatch(r"(?P<tile>(?P<city>.*)region_(?P<number>\d+))_sat", name):
                label = _keep_if_exists(root / f"{match['tile']}_refine_gt_graph.p")
                tiles_by_city[match["city"]][int(match["number"])] = Case(
                    match["tile"], image, label, _keep_coordinates
                )
        splits: Splits = {split: [] for split in SPLITS}
        for city, tiles in tiles_by_city.items():
            for split, cases in self._split_city(city, dict(sorted(tiles.items()))).items():
                splits[split] += cases
        return splits

    def _split_city(self, city: str, tiles: dict[int, Case]) -> Splits:
        if not city:
            return {
                split: [case for number, case in tiles.items() if _get_us_tile_split(number) == split]
                for split in SPLITS
            }
        if len(tiles) >= len(SPLITS):
            return _split_groups([[case] for case in tiles.values()])
        return {split: [case._replace(band=band) for case in tiles.values()] for split, band in zip(SPLITS, self.BANDS)}


@LAYOUTS.register_module()
class PatchFolders(PublishedLayout):
    """Relationformer's `raw/NAME_data.*` with `vtp/NAME_graph.vtp`, or OCTA-500's `graphs/NAME_seg_nodes.csv`."""

    @override
    def splits(self, root: Path) -> Splits:
        splits = {split: self._list_cases(root / split) or self._list_cases(root / f"{split}_data") for split in SPLITS}
        splits["train"] = splits["train"] or self._list_cases(root)
        cases_by_patient: dict[str, list[Case]] = defaultdict(list)
        for case in splits["train"]:
            cases_by_patient[case.name.split("_")[0]].append(case)
        # Patches that only have a running number may overlap, and so cannot be split.
        if splits["val"] or not len(SPLITS) <= len(cases_by_patient) < len(splits["train"]):
            return splits
        resplit = _split_groups(list(cases_by_patient.values()), len(cases_by_patient) if splits["test"] else None)
        return {split: resplit[split] or splits[split] for split in SPLITS}

    def _list_cases(self, directory: Path) -> list[Case]:
        graphs = list_graphs_by_name(directory / "graphs") | list_graphs_by_name(directory / "vtp")
        labels = {re.sub(r"_?(graph|seg)$", "", name): path for name, path in graphs.items()}
        cases = []
        for name, image in list_images_by_name(directory / "raw").items():
            if name.endswith("data"):
                patch = name.removesuffix("data").rstrip("_")
                cases.append(Case(patch, image, labels.get(patch), _convert_patch_coordinates))
        return cases


@LAYOUTS.register_module()
class DeepVesselNet(PublishedLayout):
    """`raw/K.nii.gz` with `vtk/K.vtk`: the first 40 volumes for training and validation, the next 10 for testing."""

    TRAIN_VAL_COUNT = 40
    TEST_COUNT = 10

    @override
    def splits(self, root: Path) -> Splits:
        images = list_images_by_name(root / "raw") if (root / "vtk").is_dir() else {}
        cases = [
            Case(name, image, _keep_if_exists(root / "vtk" / f"{name}.vtk"), _convert_simulation_coordinates)
            for name, image in images.items()
        ]
        used = sorted(cases, key=_make_natural_sort_key)[: self.TRAIN_VAL_COUNT + self.TEST_COUNT]
        return _split_groups(
            [[case] for case in used], self.TRAIN_VAL_COUNT if len(cases) > self.TRAIN_VAL_COUNT else None
        )


@LAYOUTS.register_module()
class Microscopy(PublishedLayout):
    """Directories with `*C00*.nii[.gz]` and Voreen's CSV pair: the first 21 for training and validation."""

    TRAIN_VAL_COUNT = 21

    @override
    def splits(self, root: Path) -> Splits:
        cases = self._list_cases(root, prefix="")
        for directory in _list_subdirectories(root):
            cases += self._list_cases(directory, prefix=f"{directory.name}_")
        groups = [[case] for case in sorted(cases, key=_make_natural_sort_key)]
        return _split_groups(groups, self.TRAIN_VAL_COUNT if len(cases) > self.TRAIN_VAL_COUNT else None)

    def _list_cases(self, directory: Path, prefix: str) -> list[Case]:
        volumes = list_files(directory, (".nii", ".nii.gz"))
        images = [path for path in volumes if "C00" in path.name and "label" not in path.name]
        labels: list = [path for path in list_files(directory, (".csv",)) if "nodes" in path.name]
        if len(labels) != len(images):  # pairing is by order, which is unreliable if a file is missing
            labels = [None] * len(images)
        return [Case(prefix + get_base_name(image), image, label) for image, label in zip(images, labels)]


@LAYOUTS.register_module()
class OctaScans(PublishedLayout):
    """Whole simulated OCTA scans: `G_NAME.png` with the segments in `NAME.csv`, in the root or a subdirectory."""

    @override
    def splits(self, root: Path) -> Splits:
        directories = [root, *_list_subdirectories(root)]
        tables = {path.stem: path for directory in directories for path in list_files(directory, (".csv",))}
        images = [
            path for directory in directories for path in list_files(directory, (".png",)) if path.name.startswith("G_")
        ]
        names = [image.stem.removeprefix("G_") for image in images]
        return _split_groups([[Case(name, image, tables.get(name))] for name, image in zip(names, images)])


def _split_groups(groups: Sequence[Sequence[Case]], train_val_count: int | None = None) -> Splits:
    """Use the first `train_val_count` groups for `train`, but their last tenth for `val`, and the rest for `test`."""
    train_val_count = train_val_count or max(int(_TRAIN_VAL_FRACTION * len(groups)), 1)
    val_count = max(train_val_count // 10, 1) if train_val_count > 1 else 0
    train_count = train_val_count - val_count
    parts = groups[:train_count], groups[train_count:train_val_count], groups[train_val_count:]
    return {split: [case for group in part for case in group] for split, part in zip(SPLITS, parts)}


def _get_us_tile_split(number: int) -> str:
    if number % 10 == 9 or number % 20 == 8:
        return "test"
    return "val" if number % 20 == 18 else "train"


def _list_subdirectories(root: Path) -> list[Path]:
    return sorted(path for path in root.iterdir() if path.is_dir() and not path.name.startswith("."))


def _keep_if_exists(path: Path) -> Path | None:
    return path if path.exists() else None


def _make_natural_sort_key(case: Case) -> list:
    """Return a key that sorts `2` before `10`."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", case.name)]


def _keep_coordinates(graph: Graph, shape: tuple[int, ...]) -> Graph:
    return graph


def _convert_patch_coordinates(graph: Graph, shape: tuple[int, ...]) -> Graph:
    """Most datasets store fractions of the patch size; the microscopy and OCTA-500 patches store pixels."""
    is_normalized = graph.nodes.max(initial=0) <= 1.001
    return graph.replace(nodes=graph.nodes * shape) if is_normalized else graph


def _convert_simulation_coordinates(graph: Graph, shape: tuple[int, ...]) -> Graph:
    """The files' coordinates have another scale and origin than the volumes'."""
    units_per_voxel = 3
    offset = np.array([shape[0] / 2 - 1.8, shape[1] / 2 + 8.3, 4])
    radius = None if graph.radius is None else graph.radius / units_per_voxel
    return graph.replace(nodes=graph.nodes / units_per_voxel + offset, radius=radius)
