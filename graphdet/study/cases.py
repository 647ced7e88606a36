"""The graphs of a study, each with its image, regions and group."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphdet.errors import InputError, suggest_close_match
from graphdet.graph import Graph
from graphdet.io.channels import ChannelChoice
from graphdet.io.graphs import GRAPH_SUFFIXES, get_graph_name
from graphdet.io.images import ImageSource
from graphdet.io.inputs import find_images, name_inputs
from graphdet.io.names import match_items, match_names
from graphdet.io.suffixes import list_files
from graphdet.io.tables import find_header, normalize_header
from graphdet.study.groups import GroupRow, GroupTable, read_groups

_GRAPH_COLUMNS = frozenset(["posx", "node1", "wktpix"])  # in tables of nodes, of segments, and of SpaceNet roads


@dataclass(frozen=True)
class StudyCase:
    """One graph and the inputs that belong to it.

    Attributes:
        name: The value of the column `image`.
        graph: The graph or its file.
        image: The image from which the graph was made.
        roi: A mask or label image of the regions to measure, or its file.
        group_row: The graph's row in the groups table.
        error: Why the graph cannot be measured, if that is known before it is read.
    """

    name: str
    graph: Graph | Path
    image: ImageSource | None = None
    roi: np.ndarray | ImageSource | None = None
    group_row: GroupRow = field(default_factory=GroupRow)
    error: str | None = None

    @property
    def path(self) -> Path:
        """The graph's file, or else its name, for messages."""
        return self.graph if isinstance(self.graph, Path) else Path(self.name)


class Study(NamedTuple):
    """The result of `plan_study`."""

    cases: dict[str, StudyCase]
    groups: list[str]  # in the order of the groups table
    unmatched: list[str]  # images of the groups table that have no graph
    warnings: list[str]  # about the groups table

    @property
    def files(self) -> list[Path]:
        """Every graph file, image and label image that is read."""
        graphs = [case.graph for case in self.cases.values() if isinstance(case.graph, Path)]
        images = [source for case in self.cases.values() for source in (case.image, case.roi)]
        return list(dict.fromkeys(graphs + [source.path for source in images if isinstance(source, ImageSource)]))


def find_graphs(paths: Iterable[Path]) -> dict[str, Path]:
    """Return the graph files among files and directories, each under a unique name."""
    return name_inputs(paths, _list_graph_files, "graphs", get_graph_name)


def plan_study(
    graphs: Mapping[str, Graph | Path],
    image: Path | None = None,
    roi: np.ndarray | Path | None = None,
    groups: Path | None = None,
    channel: ChannelChoice = None,
) -> Study:
    """Match each graph with its image, regions and group. A graph that lacks one of them gets an `error`.

    Args:
        graphs: Graphs or their files, by name.
        image: One image for all graphs, or a directory with an image named after each graph.
        roi: One label image for all graphs, or a directory with one named after each graph.
        groups: The groups table.
        channel: The channel of the images that overlays show.
    """
    paths = {name: graph.absolute() if isinstance(graph, Path) else None for name, graph in graphs.items()}
    images = _match_images(paths, image, channel)
    rois = dict.fromkeys(graphs, roi) if isinstance(roi, np.ndarray) else _match_images(paths, roi, masks=True)
    table = read_groups(groups, paths) if groups else GroupTable(dict.fromkeys(graphs, GroupRow()), [], [])
    cases = {}
    for name, graph in graphs.items():
        error = None
        if name not in table.rows:
            hint = f" {suggest_close_match(name, table.unmatched)}" if table.unmatched else ""
            error = f"{groups} has no row for '{name}'; add one, or omit the graph.{hint}"
        elif name not in images or name not in rois:
            directory = roi if name in images else image
            error = f"{directory} has no image named '{name}', or has several; give each graph one of its name."
        cases[name] = StudyCase(name, graph, images.get(name), rois.get(name), table.rows.get(name, GroupRow()), error)
    group_names = list(dict.fromkeys(row.group for row in table.rows.values() if row.group))
    return Study(cases, group_names, table.unmatched, table.warnings)


def _match_images(
    graphs: Mapping[str, Path | None], path: Path | None, channel: ChannelChoice = None, masks: bool = False
) -> dict[str, ImageSource | None]:
    """Return the image of each graph that has one in the file or directory `path`."""
    if path is None:
        return dict.fromkeys(graphs)
    if not path.exists():
        raise InputError(f"{path} does not exist; check the path.")
    # Numbered 2D files are separate images, unless none matches a graph; then they are the slices of a volume.
    for spatial_dims in (None, 3):
        with suppress(InputError):  # raised for a directory without images
            sources = find_images([path], channel, spatial_dims=spatial_dims, masks=masks)
            if [source.path for source in sources.values()] == [path]:
                return dict.fromkeys(graphs, *sources.values())
            if matches := _match_sources(graphs, sources):
                return dict(matches)
    return {}


def _match_sources(graphs: Mapping[str, Path | None], sources: Mapping[str, ImageSource]) -> dict[str, ImageSource]:
    """Match by name. An image without a time axis also matches every time point of the graphs of its name."""
    stems = {name: re.sub(r"_t\d+$", "", name) for name in graphs}
    stem_sources = match_items(stems.values(), sources)
    matches = {name: stem_sources[stem] for name, stem in stems.items() if stem != name and stem in stem_sources}
    source_names = list(sources)
    return matches | {name: sources[source_names[index]] for name, index in match_names(graphs, source_names).items()}


def _list_graph_files(directory: Path) -> Sequence[Path]:
    """List one file for each graph in `directory`, preferring JSON if a graph is stored in several formats."""
    files = [path for path in list_files(directory, GRAPH_SUFFIXES) if not _is_other_table(path)]
    selected: dict[str, Path] = {}
    for path in sorted(files, key=lambda path: path.suffix.lower() != ".json"):
        selected.setdefault(get_graph_name(path), path)
    return sorted(selected.values())


def _is_other_table(path: Path) -> bool:
    """Whether `path` is the edge table of a CSV pair, or a table that is not a graph, such as one of measurements."""
    if path.suffix.lower() != ".csv" or path.stem.lower().endswith(("nodes", "vertices")):
        return False
    return find_header(path, lambda cells: not _GRAPH_COLUMNS.isdisjoint(map(normalize_header, cells))) is None
