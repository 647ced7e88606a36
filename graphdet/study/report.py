"""The report of a study: one HTML page that works offline."""

import math
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
import pandas

from graphdet import __version__
from graphdet.errors import format_shape
from graphdet.graph.attributes import LABEL
from graphdet.graph.measure.columns import format_class_column, parse_class_column
from graphdet.io import PathLike, atomic_path
from graphdet.study.cases import Study
from graphdet.study.figures import Charts
from graphdet.study.measuring import CaseResult
from graphdet.study.methods import describe_provenance, get_confidence, has_low_confidence
from graphdet.study.pooling import StudyResult, list_class_labels
from graphdet.study.settings import StudySettings
from graphdet.study.statistics import compare_groups
from graphdet.visualization.scene import format_unit

_DEFAULT_GROUP = "all images"
_MAX_FIGURE_COUNT = 8  # of each type; further regions and classes get only tables
_IMAGE_COLUMNS = (
    "confidence",
    "total_length",
    "branches",
    "junctions",
    "loops",
    "mean_radius",
    "density",
    "area_fraction",
    "volume_fraction",
)
_IMAGE_CLASS_COLUMNS = ("total_length", "mean_radius")


def write_report(path: PathLike, study: Study, result: StudyResult, settings: StudySettings, command: str) -> None:
    """Write the comparison of groups, the distributions, each image's measurements and overlay, and the methods.

    Args:
        path: The output file.
        study: The cases.
        result: Their "image" and "branch" tables and their overlays.
        settings: The settings with which they were measured.
        command: The command line, which the methods quote.
    """
    summary = result.pool_tables("image")
    branches = result.pool_tables("branch")
    if not study.groups:
        summary["group"] = branches["group"] = _DEFAULT_GROUP
    groups = [group for group in study.groups or [_DEFAULT_GROUP] if (summary["group"] == group).any()]
    charts = Charts(groups, result.unit, result.spatial_dims)
    summary = charts.convert_densities(summary)
    labels = list_class_labels(summary)
    images = [_describe_image(name, case, study) for name, case in result.cases.items()]
    images.sort(key=lambda image: np.nan_to_num(image["confidence"]) if image["has_low_confidence"] else math.inf)
    rank = {image["name"]: index for index, image in enumerate(images)}

    loader = jinja2.FunctionLoader(lambda name: files(__package__).joinpath(name).read_text(encoding="utf-8"))
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["number"] = _format_number
    page = environment.get_template("report.html").render(
        format_title=charts.format_title,
        groups=groups,
        comparisons=_build_comparisons(summary, charts),
        distributions=_draw_distributions(branches, labels, charts),
        image_columns=_list_image_columns(summary, labels),
        rows=sorted(summary.to_dict("records"), key=lambda row: rank[row["image"]]),
        has_regions="region" in summary,
        has_classes=bool(labels),
        images=images,
        errors=result.errors,
        warnings=result.warnings,
        unmatched=study.unmatched,
        provenance_sentences=describe_provenance([case.provenance for case in result.cases.values()]),
        pixel_size=_describe_pixel_size(result),
        settings=settings,
        unit=format_unit(result.unit),
        spatial_dims=result.spatial_dims,
        command=command,
        version=__version__,
    )
    with atomic_path(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8", errors="replace")


def _build_comparisons(summary: pandas.DataFrame, charts: Charts) -> list[dict[str, Any]]:
    """Return a section, with a figure and table rows, for each class in each region, the largest region first."""
    summary = summary if "region" in summary else summary.assign(region=0)
    size_column = "measured_area" if charts.spatial_dims == 2 else "measured_volume"
    regions = summary.groupby("region")[size_column].sum().sort_values(ascending=False, kind="stable").index
    statistics = dict(iter(compare_groups(summary).groupby("region")))
    sections: list[dict[str, Any]] = []
    for region in (region for region in regions if region in statistics):
        rows_by_label: dict[str | None, dict[str, Any]] = {}
        for row in statistics[region].to_dict("records"):
            rows = rows_by_label.setdefault(parse_class_column(row["measurement"])[1], {})
            rows.setdefault(row["measurement"], dict(p=row["p"], q=row["q"], groups={}))["groups"][row["group"]] = row
        for label, rows in rows_by_label.items():
            is_drawn = len(sections) < _MAX_FIGURE_COUNT
            figure = charts.draw_comparison(summary[summary["region"] == region], list(rows)) if is_drawn else None
            sections.append(dict(region=region, label=label, figure=figure, rows=rows))
    return sections


def _draw_distributions(branches: pandas.DataFrame, labels: Sequence[str], charts: Charts) -> dict[str | None, str]:
    """Return the histograms of all branches under the key None, and those of each class under its label."""
    figures: dict[str | None, str | None] = {None: charts.draw_distributions(branches)}
    if labels:
        # Pooling with unlabelled graphs turns integer labels into floats.
        branch_labels = branches[LABEL].map(lambda label: f"{label:.0f}" if isinstance(label, float) else str(label))
        for label in labels[: _MAX_FIGURE_COUNT - 1]:
            figures[label] = charts.draw_distributions(branches[branch_labels == label])
    return {label: figure for label, figure in figures.items() if figure}


def _list_image_columns(summary: pandas.DataFrame, labels: Sequence[str]) -> dict[str, str | None]:
    """Return the columns of the table of images that have values, each with its class label or None."""
    columns = dict.fromkeys(_IMAGE_COLUMNS)
    columns |= {format_class_column(name, label): label for label in labels for name in _IMAGE_CLASS_COLUMNS}
    return {name: label for name, label in columns.items() if name in summary and summary[name].notna().any()}


def _describe_image(name: str, case: CaseResult, study: Study) -> dict[str, Any]:
    grid = case.grid
    details = [study.cases[name].group_row.group, f"{format_shape(grid.shape)} pixels" if grid.shape else None]
    if grid.spacing:
        details.append(f"spacing {_format_spacing(grid.spacing)} {format_unit(grid.unit or '')}".strip())
    return dict(
        name=name,
        overlay=case.overlay,
        details=", ".join(filter(None, details)),
        confidence=get_confidence(case.provenance),
        has_low_confidence=has_low_confidence(case.provenance),
    )


def _describe_pixel_size(result: StudyResult) -> str | None:
    """Format the spacing of the graphs, or its range along each axis. Returns None if they have none."""
    spacings = [case.grid.spacing for case in result.cases.values() if case.grid.spacing and case.grid.shape]
    if not spacings:
        return None
    extremes = dict.fromkeys(map(_format_spacing, (np.min(spacings, 0).tolist(), np.max(spacings, 0).tolist())))
    return f"{' to '.join(extremes)} {format_unit(result.unit)}"


def _format_spacing(spacing: Sequence[float]) -> str:
    return format_shape(f"{size:.4g}" for size in spacing)


def _format_number(value: float, digits: int = 3) -> str:
    if not math.isfinite(value):
        return "\N{EN DASH}"
    return f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) or isinstance(value, int) else f"{value:#.{digits}g}"
