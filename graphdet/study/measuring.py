"""Computing the tables of one case."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from graphdet.errors import InputError, wrap_read_errors
from graphdet.graph import Grid
from graphdet.graph.arms import encode_classes
from graphdet.graph.attributes import MAX_CLASS_COUNT
from graphdet.graph.measure import (
    MeasuredGraph,
    Regions,
    measure_branches,
    measure_image,
    measure_junctions,
    measure_profiles,
    measure_vessels,
)
from graphdet.graph.measure.columns import CALIBRE_PREFIX, parse_class_column
from graphdet.study.cases import StudyCase
from graphdet.study.methods import Provenance, get_confidence, has_low_confidence
from graphdet.study.preparing import prepare_graph
from graphdet.study.roi import open_roi
from graphdet.study.settings import StudySettings
from graphdet.study.spacing import is_blank

if TYPE_CHECKING:
    import pandas

    from graphdet.study.overlays import ReportOverlay

TABLE_TYPES = ("branch", "vessel", "junction", "profile", "image")

_RESERVED_COLUMNS = ("image", "group", "region", "spacing")


@dataclass(frozen=True)
class CaseResult:
    """The measurements of one case.

    Attributes:
        tables: The tables by their type, which is one of `TABLE_TYPES`.
        grid: The grid of the graph as it was measured.
        spatial_dims: The number of axes; None for a graph without nodes or shape, whose axes and unit are ignored.
        provenance: The record of how the graph was made.
        overlay: A rendering of what was measured, if one was requested.
        warnings: Messages about how the inputs were interpreted.
    """

    tables: dict[str, pandas.DataFrame]
    grid: Grid
    spatial_dims: int | None
    provenance: Provenance
    overlay: ReportOverlay | None
    warnings: list[str]


def measure_case(
    case: StudyCase, settings: StudySettings, table_types: Collection[str], overlay_size: int | None = None
) -> CaseResult:
    """Read, filter and measure one graph.

    Args:
        case: The graph and its other inputs.
        settings: The spacing, unit and filters.
        table_types: The items of `TABLE_TYPES` to compute.
        overlay_size: The maximum size of the overlay in pixels, or None for no overlay.
    """
    if case.error:
        raise InputError(case.error)
    roi = None if case.roi is None else open_roi(case.roi)
    graph, warnings = prepare_graph(case, roi, settings)
    regions = None
    if roi is not None:
        warnings += roi.warnings
        with wrap_read_errors(f"{case.path}, with {roi.description}", "label image"):
            regions = Regions(roi.labels, graph.grid, roi.grid, roi.names)
    network = MeasuredGraph(graph, regions, drop_soma_links=True)

    functions: dict[str, Callable] = {
        "branch": measure_branches,
        "vessel": measure_vessels,
        "junction": measure_junctions,
        "profile": measure_profiles,
        "image": partial(measure_image, calibres=settings.calibres),
    }
    tables = {table_type: functions[table_type](network) for table_type in table_types}
    if "image" in tables:
        tables["image"] = _prepend_image_columns(tables["image"], case, graph.provenance)
        if (class_count := len(encode_classes(graph)[0])) > MAX_CLASS_COUNT:
            warnings.append(
                f"{case.path} has {class_count} labels, more than {MAX_CLASS_COUNT}, so it is not summarized by class."
            )
    identifiers = {"image": case.name} | ({} if case.group_row.group is None else {"group": case.group_row.group})
    tables = {table_type: _prepend_columns(table, identifiers) for table_type, table in tables.items()}

    overlay = None
    if overlay_size is not None:
        from graphdet.study.overlays import render_overlay

        is_as_saved = roi is None and not settings.modifies_graphs and not case.group_row.spacing.sizes
        overlay = render_overlay(case, network, overlay_size, is_as_saved)
    spatial_dims = None if is_blank(graph) else graph.spatial_dims
    return CaseResult(tables, graph.grid, spatial_dims, graph.provenance, overlay, warnings)


def _prepend_image_columns(summary: pandas.DataFrame, case: StudyCase, provenance: Provenance) -> pandas.DataFrame:
    """Prepend the user's columns of the groups table and the model's confidence."""
    confidence = get_confidence(provenance)
    is_low = has_low_confidence(provenance)
    columns: dict[str, object] = {
        "confidence": confidence,
        "low_confidence": is_low if is_low or not math.isnan(confidence) else None,
    }
    reserved = {*summary, *columns, *_RESERVED_COLUMNS}
    user_columns = {}
    for name, value in case.group_row.user_columns.items():
        is_reserved = parse_class_column(name)[0] in reserved or name.startswith(CALIBRE_PREFIX)
        user_columns[f"listed_{name}" if is_reserved else name] = value
    return _prepend_columns(summary, user_columns | columns).astype({"low_confidence": "boolean"})


def _prepend_columns(table: pandas.DataFrame, constants: dict) -> pandas.DataFrame:
    import pandas

    return pandas.concat([pandas.DataFrame(constants, index=table.index), table], axis=1)
