"""`graphdet.measure`."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from graphdet.errors import InputError, suggest_close_match
from graphdet.graph import Graph
from graphdet.io import PathLike
from graphdet.progress import Cancel, Progress, StepCounter
from graphdet.study.cases import StudyCase, find_graphs, plan_study
from graphdet.study.measuring import TABLE_TYPES, CaseResult
from graphdet.study.runner import CaseFunction, measure_study
from graphdet.study.settings import StudySettings
from graphdet.study.spacing import SpacingOverride

if TYPE_CHECKING:
    import pandas

GraphSource = Graph | PathLike


def measure(
    graphs: GraphSource | Sequence[GraphSource] | Mapping[str, GraphSource],
    per: Literal["branch", "vessel", "junction", "profile", "image"] = "branch",
    *,
    image: PathLike | None = None,
    roi: PathLike | np.ndarray | None = None,
    groups: PathLike | None = None,
    spacing: float | Sequence[float] | None = None,
    unit: str | None = None,
    to_unit: str | None = None,
    min_component: float | None = None,
    min_radius: float | None = None,
    max_radius: float | None = None,
    split_crossings: bool = False,
    calibres: Sequence[float] | None = None,
    progress: Progress | None = None,
    cancel: Cancel | None = None,
) -> pandas.DataFrame:
    """Measure one graph or many. docs/measurements.md defines the columns.

    Args:
        graphs: A graph, a graph file or a directory of graph files; a list of those; or graphs and files by name.
        per: What a row represents: a "branch", a whole "vessel", a "junction", an edge of a branch's "profile", or an
            "image" (with `roi`, one of its regions).
        image: The image that gives the graphs their shape and spacing, or a directory with an image for each graph.
        roi: The regions to measure: a mask or label image, its file, or a directory with a file for each graph.
        groups: A CSV or .xlsx table of images and their groups, which may also give each image's spacing.
        spacing: The pixel size, for all axes or for each array axis. It replaces the graphs' own spacing.
        unit: The unit of the spacing, such as "um".
        to_unit: The unit of the results. By default, graphs in different units are converted to the most common one.
        min_component: Connected components whose total length is below this are removed.
        min_radius: Branches whose mean radius is below this are removed.
        max_radius: Branches whose mean radius is above this are removed.
        split_crossings: Whether to disconnect the two vessels at each crossing of a 2D graph.
        calibres: The diameters that bound the bins of the length by calibre. By default, powers of two.
        progress: A callback that receives the number of finished graphs and the total number.
        cancel: A callback that stops the call by returning True.

    Returns:
        One table for all graphs. The column `image` names the graph of each row, and `unit` is the unit of length.

    Raises:
        InputError: If a file cannot be read, or the graphs cannot be converted to one unit.
    """
    if per not in TABLE_TYPES:
        raise InputError(f"`per` must name a table; got {per!r}. {suggest_close_match(per, TABLE_TYPES)}")
    settings = StudySettings(
        spacing=SpacingOverride(() if spacing is None else tuple(np.atleast_1d(spacing).tolist()), unit),
        to_unit=to_unit,
        min_component=min_component,
        min_radius=min_radius,
        max_radius=max_radius,
        split_crossings=split_crossings,
        calibres=None if calibres is None else list(calibres),
    )
    regions = roi if isinstance(roi, np.ndarray) else _to_path(roi)
    study = plan_study(_name_graphs(graphs), _to_path(image), regions, _to_path(groups))
    steps = StepCounter(len(study.cases), progress, cancel)
    unfinished = set(study.cases)  # a graph that is converted to another unit is measured twice, but counts once

    def run_serially(function: CaseFunction, cases: Mapping[str, StudyCase]) -> tuple[dict[str, CaseResult], dict]:
        results = {}
        for name, case in cases.items():
            results[name] = function(name, case)
            if name in unfinished:
                unfinished.remove(name)
                steps.advance()
        return results, {}

    result = measure_study(study, settings, [per], run_serially)
    for message in result.warnings:
        warnings.warn(message, stacklevel=2)
    return result.pool_tables(per)


def _name_graphs(graphs: GraphSource | Sequence[GraphSource] | Mapping[str, GraphSource]) -> dict[str, Graph | Path]:
    if isinstance(graphs, Graph):
        return {"graph": graphs}
    if not isinstance(graphs, Mapping):
        sources = [graphs] if isinstance(graphs, str | os.PathLike) else list(graphs)
        files = find_graphs(Path(source) for source in sources if not isinstance(source, Graph))
        graphs = {f"graph {index}": graph for index, graph in enumerate(sources) if isinstance(graph, Graph)} | files
    if not graphs:
        raise InputError("`graphs` is empty; give at least one graph.")
    return {str(name): source if isinstance(source, Graph) else Path(source) for name, source in graphs.items()}


def _to_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)
