"""`graphdet mask2graph`."""

import argparse
import functools
import shutil
from collections import defaultdict
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from graphdet.cli import report_error
from graphdet.cli.arguments import (
    add_axes_argument,
    add_mask_options,
    add_overwrite_argument,
    add_spacing_arguments,
    format_graph_summary,
)
from graphdet.cli.batch import add_jobs_argument, print_warning, reserve_graph_in_directory, run_batch
from graphdet.errors import InputError, name_file_in_errors
from graphdet.inference.mask_to_graph import mask_to_graph
from graphdet.io import write_graph
from graphdet.io.graphs import WRITTEN_SUFFIXES
from graphdet.io.images import ImageSource
from graphdet.io.inputs import describe_skipped_files, find_images
from graphdet.io.masks import infer_polarity
from graphdet.io.outputs import OutputGuard, OutputReservation
from graphdet.io.suffixes import match_suffix
from graphdet.progress import show_progress_bar
from graphdet.utils.distributed import gather_objects, is_main_process, is_under_torchrun, join_torchrun_group


class _MaskTask(NamedTuple):
    """One mask, the polarity of its directory, and the reservation of its graph file."""

    source: ImageSource
    group_invert: bool | None
    output: OutputReservation

    @property
    def path(self) -> Path:
        return self.source.path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add = parser.add_argument
    formats = [suffix[1:] for suffix in WRITTEN_SUFFIXES]
    add("masks", nargs="+", type=Path, metavar="MASK", help="segmentation masks, or directories of them")
    add("--out", required=True, type=Path, help="a graph file, whose extension selects the format, or a directory")
    add("--format", choices=formats, help="format of the files in an output directory (default: json)")
    add_spacing_arguments(parser)
    add_mask_options(parser)
    add_axes_argument(parser)
    add_curve = parser.add_mutually_exclusive_group().add_argument
    add_curve("--tolerance", type=float, default=1.0, help="maximum deviation of an edge, in pixels (default: 1)")
    add_curve(
        "--branch-points-only",
        action="store_const",
        const=None,
        dest="tolerance",
        help="keep only junctions and endpoints",
    )
    add("--min-spur", type=float, default=6.0, help="minimum length of a side branch, in pixels (default: 6)")
    add("--forest", action="store_true", help="open every loop at its thinnest edge")
    add_jobs_argument(parser)
    add_overwrite_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    """Write a graph for each mask, and return 1 if any failed."""
    is_single_output = _is_graph_file(arguments)
    spatial_dims = 3 if is_single_output or len(arguments.spacing or ()) == 3 else None
    sources = find_images(
        arguments.masks, arguments.channel, spatial_dims=spatial_dims, masks=True, axes=arguments.axes
    )
    if is_single_output and len(sources) > 1:
        raise InputError(f"there are {len(sources)} masks, but {arguments.out} is one file; give a directory as --out.")

    with join_torchrun_group():
        for warning in describe_skipped_files(arguments.masks, sources.values()):
            print_warning(warning)
        tasks = gather_objects(_plan_tasks(sources, arguments, is_single_output) if is_main_process() else {})[0]
        convert = functools.partial(_convert_mask, arguments, len(tasks) == 1 or is_under_torchrun())
        jobs = 1 if is_under_torchrun() else arguments.jobs
        outcome = run_batch(convert, tasks, jobs, str if is_main_process() else None)
    return outcome.exit_code or int(len(tasks) < len(sources))


def _is_graph_file(arguments: argparse.Namespace) -> bool:
    """Return whether `--out` names one graph file, and not a directory."""
    path = arguments.out
    if path.is_dir() or not path.suffix:
        return False
    is_single_mask = len(arguments.masks) == 1 and arguments.masks[0].is_file() and arguments.format is None
    if path.suffix.lower() not in WRITTEN_SUFFIXES and not is_single_mask:
        return False  # a directory such as results.v2
    with name_file_in_errors(path):
        suffix = match_suffix(path, WRITTEN_SUFFIXES, "write graphs")
    if arguments.format not in (None, suffix[1:]):
        raise InputError(f"{path} is not a .{arguments.format} file; omit --format, or give a directory as --out.")
    return True


def _plan_tasks(
    sources: Mapping[str, ImageSource], arguments: argparse.Namespace, is_single_output: bool
) -> dict[str, _MaskTask]:
    """Return a task for each mask whose graph may be written, and report the others."""
    groups = defaultdict(list)
    for source in sources.values():
        groups[source.path.absolute().parent].append(source)
    polarities = {directory: infer_polarity(group, vars(arguments)) for directory, group in groups.items()}
    outputs = OutputGuard([source.path for source in sources.values()], arguments.overwrite)
    tasks = {}
    for name, source in sources.items():
        try:
            if is_single_output:
                output = outputs.reserve_graph(arguments.out, made_from=source.path)
            else:
                output = reserve_graph_in_directory(outputs, arguments.out, name, source, arguments.format or "json")
            tasks[name] = _MaskTask(source, polarities[source.path.absolute().parent], output)
        except InputError as error:
            report_error(error)
    return tasks


def _convert_mask(arguments: argparse.Namespace, shows_windows: bool, name: str, task: _MaskTask) -> str:
    """Write the graph of one mask, and return a line that describes it."""
    path = task.output.path
    resume_directory = path.with_name(f".{path.name}.windows")
    with show_progress_bar(name, "window") if shows_windows and is_main_process() else nullcontext() as progress:
        graph = mask_to_graph(
            task.source,
            arguments.spacing,
            arguments.tolerance,
            arguments.min_spur,
            unit=arguments.unit,
            label=arguments.label,
            threshold=arguments.threshold,
            invert=arguments.invert,
            group_invert=task.group_invert,
            forest=arguments.forest,
            resume_dir=resume_directory,
            progress=progress,
            notify=print_warning,
            main_rank_only=True,
        )
    if is_main_process():
        with task.output:
            write_graph(graph, path)
        shutil.rmtree(resume_directory, ignore_errors=True)
    return format_graph_summary(graph, path)
