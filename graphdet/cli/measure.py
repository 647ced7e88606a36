"""`graphdet measure`."""

import argparse
import json
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from graphdet.cli.arguments import add_channel_argument, add_overwrite_argument, add_spacing_arguments
from graphdet.cli.batch import add_jobs_argument, run_batch
from graphdet.errors import InputError
from graphdet.graph.grid import SPACES
from graphdet.io.outputs import OutputGuard, OutputReservation
from graphdet.study.cases import Study, StudyCase, find_graphs, plan_study
from graphdet.study.measuring import CaseResult
from graphdet.study.pooling import StudyResult
from graphdet.study.runner import CaseFunction, measure_study
from graphdet.study.settings import StudySettings
from graphdet.study.spacing import SpacingOverride
from graphdet.study.tables import format_overview, format_single_summary, list_summary_records, write_measurements

_TABLE_TYPE_BY_OPTION = dict(out="branch", vessels="vessel", summary="image", junctions="junction", profiles="profile")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument("graphs", nargs="+", type=Path, metavar="GRAPH", help="graph files, or directories of them")
    add = parser.add_argument_group("results").add_argument
    add("--out", type=Path, metavar="FILE.csv", help="write a row for each branch")
    add("--vessels", type=Path, metavar="FILE.csv", help="write a row for each vessel, followed through its junctions")
    add("--summary", type=Path, metavar="FILE.csv", help="write a row for each image, or for each of its regions")
    add("--junctions", type=Path, metavar="FILE.csv", help="write a row for each junction")
    add("--profiles", type=Path, metavar="FILE.csv", help="write the radius along each branch")
    add("--report", type=Path, metavar="FILE.html", help="write a page of figures, overlays and methods")
    add("--json", action="store_true", help="print the summary as a JSON object, or as a list if it has several rows")
    add("--to-unit", metavar="UNIT", help="the unit of the results (default: the most common unit of the graphs)")
    add("--calibres", nargs="+", type=float, metavar="D", help="diameters that bound the bins (default: powers of 2)")
    add = parser.add_argument_group("what to measure; lengths are in the unit of the results").add_argument
    add("--roi", type=Path, help="a mask or label image of regions, or a directory with one for each graph")
    add("--min-component", type=float, metavar="LENGTH", help="exclude connected components of a smaller total length")
    add("--min-radius", type=float, metavar="R", help="exclude branches of a smaller mean radius")
    add("--max-radius", type=float, metavar="R", help="exclude branches of a larger mean radius")
    add("--split-crossings", action="store_true", help="in 2D, disconnect the two vessels at each crossing")
    add = parser.add_argument
    add("--groups", type=Path, metavar="TABLE", help="a CSV or .xlsx table of images, their groups and their spacings")
    add("--image", type=Path, help="the graph's image, or a directory of images, for shape, spacing and overlays")
    add("--space", type=str.upper, choices=SPACES, help="the frame of a file that names none (default: the image's)")
    add_channel_argument(parser)
    add_spacing_arguments(parser)
    add_jobs_argument(parser)
    add_overwrite_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    """Measure the graphs, write the tables and the report, and print the summary."""
    settings = StudySettings(
        spacing=SpacingOverride(tuple(arguments.spacing or ()), arguments.unit),
        to_unit=arguments.to_unit,
        min_component=arguments.min_component,
        min_radius=arguments.min_radius,
        max_radius=arguments.max_radius,
        split_crossings=arguments.split_crossings,
        calibres=arguments.calibres,
        space=arguments.space,
    )
    graphs = find_graphs(arguments.graphs)
    study = plan_study(graphs, arguments.image, arguments.roi, arguments.groups, arguments.channel)
    reservations = _reserve_outputs(arguments, study)
    if study.unmatched:
        _print_warning(f"{arguments.groups} lists images with no graph: {', '.join(study.unmatched)}")

    result = _measure(study, settings, arguments)
    for message in result.warnings:
        _print_warning(message)
    if result.cases:
        for option, reservation in reservations.items():
            with reservation as path:
                if option == "report":
                    from graphdet.study.report import write_report

                    write_report(path, study, result, settings, _format_command_line(arguments))
                else:
                    write_measurements(result.pool_tables(_TABLE_TYPE_BY_OPTION[option]), path)
        print(_format_summary(result, arguments))
    return int(bool(result.errors))


def _reserve_outputs(arguments: argparse.Namespace, study: Study) -> dict[str, OutputReservation]:
    outputs = OutputGuard([*study.files, arguments.groups], arguments.overwrite)
    graph_paths = [case.path for case in study.cases.values()]
    reservations = {}
    for option in (*_TABLE_TYPE_BY_OPTION, "report"):
        if (path := getattr(arguments, option)) is not None:
            reservations[option] = outputs.reserve(path, made_from=graph_paths)
            if option == "report" and path.suffix.lower() not in (".html", ".htm"):
                raise InputError(f"--report must end in .html; got {path}.")
            if option != "report" and path.suffix.lower() in (".xlsx", ".xls", ".json", ".html"):
                raise InputError(f"--{option} writes a CSV table, so it must end in .csv; got {path}.")
    return reservations


def _measure(study: Study, settings: StudySettings, arguments: argparse.Namespace) -> StudyResult:
    def run_cases(function: CaseFunction, cases: Mapping[str, StudyCase]) -> tuple[dict[str, CaseResult], dict]:
        outcome = run_batch(function, cases, arguments.jobs)
        return outcome.results, outcome.errors

    table_types = {"image", *(name for option, name in _TABLE_TYPE_BY_OPTION.items() if getattr(arguments, option))}
    if not arguments.report:
        return measure_study(study, settings, table_types, run_cases)
    from graphdet.study.overlays import choose_overlay_size

    return measure_study(study, settings, table_types | {"branch"}, run_cases, choose_overlay_size(len(study.cases)))


def _format_summary(result: StudyResult, arguments: argparse.Namespace) -> str:
    row_count = sum(len(case.tables["image"]) for case in result.cases.values())
    is_single = row_count == 1 and len(arguments.graphs) == 1 and arguments.graphs[0].is_file()
    if arguments.json:
        records = list_summary_records(result)
        return json.dumps(records[0] if is_single else records)
    return format_single_summary(result) if is_single else format_overview(result)


def _format_command_line(arguments: argparse.Namespace) -> str:
    words = ["graphdet", "measure", *arguments.graphs]
    for name, value in vars(arguments).items():
        if name in ("command", "run", "graphs") or value is None or value is False:
            continue
        words.append(f"--{name.replace('_', '-')}")
        if value is not True:
            words += value if isinstance(value, list) else [value]
    return shlex.join(map(str, words))


def _print_warning(message: str) -> None:
    print(f"graphdet: {message}", file=sys.stderr)
