"""`graphdet predict`."""

import argparse
import os
import shutil
import sys
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from graphdet.cli import report_error
from graphdet.cli.arguments import (
    add_axes_argument,
    add_channel_argument,
    add_overwrite_argument,
    add_spacing_arguments,
    format_graph_summary,
)
from graphdet.cli.batch import print_warning, reserve_graph_in_directory
from graphdet.errors import InputError, import_user_module
from graphdet.io import write_graph
from graphdet.io.graphs import WRITTEN_SUFFIXES
from graphdet.io.images import ImageSource, choose_mask_suffix, read_grid
from graphdet.io.inputs import describe_skipped_files, find_images, find_mosaic, list_alternative_names
from graphdet.io.outputs import OutputGuard, OutputReservation
from graphdet.utils.distributed import gather_objects, is_main_process, is_under_torchrun, join_torchrun_group
from graphdet.utils.memory import keep_freed_memory
from graphdet.utils.model_index import list_bundled_models

if TYPE_CHECKING:
    from graphdet.apis.inferencer import Request
    from graphdet.inference.prediction import ImagePrediction
    from graphdet.models.detectors import GraphDetector

_OVERLAY_SUFFIX = ".overlay.png"
# For each option, the setting that it replaces and a description of the models that have that setting.
_SETTING_OPTIONS = {
    "--threshold": ("graph_threshold", "score their edges"),
    "--mask-threshold": ("mask", "predict a mask"),
    "--tolerance": ("tolerance", "predict a mask"),
}


class _PredictionTask(NamedTuple):
    """One image, and the reservations of the files that its prediction writes."""

    name: str
    source: ImageSource
    graph: OutputReservation
    overlay: OutputReservation | None
    mask: OutputReservation | None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="INPUT", help="images, or directories of them")
    add("--model", required=True, help=f"{', '.join(list_bundled_models())}, a checkpoint, or a training's work dir")
    add("--out", required=True, type=Path, metavar="DIR", help=f"directory for NAME.json and NAME{_OVERLAY_SUFFIX}")
    add("--format", default="json", choices=[suffix[1:] for suffix in WRITTEN_SUFFIXES], help="graph file format")
    add("--mosaic", action="store_true", help="treat georeferenced tiles as one image, and write one graph")
    add("--save-mask", action="store_true", help="also write NAME.mask.*, the predicted segmentation")
    add("--no-overlay", action="store_true", help=f"write no NAME{_OVERLAY_SUFFIX}")
    add_overwrite_argument(parser)
    add_channel_argument(parser)
    add_axes_argument(parser)
    add_spacing_arguments(parser)
    add("--scale", nargs="+", type=float, help="resize the image by this factor (default: to suit the model)")
    add("--window", nargs=2, type=float, metavar=("LOW", "HIGH"), help="fixed intensity window, as for CT")
    add(
        "--stitcher",
        default="seamless",
        choices=["seamless", "vesselmerger"],
        help="how windows are joined (default: %(default)s)",
    )
    add("--overlap", type=float, help="window overlap of the seamless stitcher (default: 0.25; less for large windows)")
    add("--threshold", type=float, help="minimum score of an edge (default: the checkpoint's)")
    add("--mask-threshold", type=float, help="minimum probability of a vessel pixel, for a tracer; lower finds more")
    add("--tolerance", type=float, help="maximum deviation of a tracer's edge in pixels; inf keeps only branch points")
    add("--flips", action="store_true", help="test-time augmentation with flips: slower, slightly more accurate")
    add("--forest", action="store_true", help="open every loop at its weakest edge, for trees and SWC")
    add("--device", help="cpu, cuda, cuda:1, mps, ... (default: a GPU if there is one)")
    add("--import", nargs="+", default=[], dest="modules", metavar="MODULE", help="modules that register model parts")


def run(arguments: argparse.Namespace) -> int:
    """Predict each image. One that fails is reported and the others are finished; the exit code is then 1."""
    stitcher = _make_stitcher_config(arguments)
    import torch

    from graphdet.apis import GraphInferencer
    from graphdet.checkpoints import load_detector
    from graphdet.utils.devices import count_workers

    for module in arguments.modules:
        import_user_module(module)
    keep_freed_memory()
    detector = load_detector(arguments.model)
    settings = _collect_settings(detector, arguments)
    sources = _find_sources(arguments, detector.spatial_dims)
    image_paths = [path for source in sources.values() for path in source.tiles or [source.path]]
    outputs = OutputGuard([Path(arguments.model), *image_paths], arguments.overwrite)
    if is_under_torchrun() and torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    inferencer = GraphInferencer(
        detector, arguments.device, stitcher, arguments.flips, arguments.forest, progress=True, test_cfg=settings
    )

    with join_torchrun_group():
        for warning in describe_skipped_files(arguments.inputs, sources.values()):
            print_warning(warning)
        tasks = _plan_tasks(outputs, sources, arguments)
        failure_count = len(sources) - len(tasks)
        worker_count = count_workers(inferencer.device)
        overlays: deque[Future[bool]] = deque()
        with ThreadPoolExecutor(worker_count, "graphdet-overlay") as pool:
            for index, outcome in inferencer.predict_each([_make_request(task, arguments) for task in tasks]):
                if _report_failure(_write_results, tasks[index], outcome, arguments):
                    failure_count += 1
                else:
                    overlays.append(pool.submit(_report_failure, _write_overlay, tasks[index], outcome))
                del outcome  # it holds the image, while the next ones are read
                while len(overlays) > worker_count:  # so does each overlay that waits
                    failure_count += overlays.popleft().result()
            failure_count += sum(overlay.result() for overlay in overlays)
    return int(failure_count > 0)


def _report_failure(write: Callable[..., None], *arguments: Any) -> bool:
    """Call `write(*arguments)`. Report any `InputError`, and return whether there was one."""
    try:
        write(*arguments)
    except InputError as error:
        report_error(error)
        return True
    return False


def _find_sources(arguments: argparse.Namespace, spatial_dims: int) -> dict[str, ImageSource]:
    if not arguments.mosaic:
        return find_images(arguments.inputs, arguments.channel, spatial_dims=spatial_dims, axes=arguments.axes)
    if arguments.axes is not None:
        raise InputError(f"--axes {arguments.axes} cannot be used with --mosaic, whose tiles are 2D; omit it.")
    return find_mosaic(arguments.inputs, arguments.channel)


def _make_stitcher_config(arguments: argparse.Namespace) -> dict[str, Any]:
    if arguments.stitcher == "seamless":
        return dict(type="SeamlessStitcher", overlap=arguments.overlap)
    if arguments.overlap is not None:
        raise InputError("--overlap is for the seamless stitcher; Vesselmerger's tiles do not overlap.")
    return dict(type="Vesselmerger")


def _collect_settings(detector: GraphDetector, arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the settings that options replace. An option that this model would ignore is refused."""
    model_type = type(detector).__name__
    if arguments.save_mask and "mask" not in detector.test_cfg.names():
        raise InputError(f"--save-mask is for models that predict a mask, which a {model_type} does not.")
    settings: dict[str, Any] = {}
    if arguments.window is not None:
        settings["preprocessing"] = dict(type="FixedWindow", low=arguments.window[0], high=arguments.window[1])
    for option, (name, models) in _SETTING_OPTIONS.items():
        value = getattr(arguments, option.removeprefix("--").replace("-", "_"))
        if value is None:
            continue
        if name not in detector.test_cfg.names():
            raise InputError(f"{option} is for models that {models}, which a {model_type} does not.")
        settings[name] = value
    return settings


def _plan_tasks(
    outputs: OutputGuard, sources: dict[str, ImageSource], arguments: argparse.Namespace
) -> list[_PredictionTask]:
    """Return a task for each image whose results may be written, and report the others. All ranks get the same."""
    tasks, errors = {}, {}
    for name, source in sources.items():
        try:
            tasks[name] = _reserve_outputs(outputs, source, name, arguments)
        except InputError as error:
            errors[name] = error
    # This also keeps any rank from writing before all have checked the existing files.
    errors = {name: error for rank_errors in gather_objects(errors) for name, error in rank_errors.items()}
    if is_main_process():
        for message in errors.values():
            report_error(message)
    return [task for name, task in tasks.items() if name not in errors]


def _reserve_outputs(
    outputs: OutputGuard, source: ImageSource, name: str, arguments: argparse.Namespace
) -> _PredictionTask:
    def reserve_file(suffix: str) -> OutputReservation:
        earlier_paths = [arguments.out / f"{other}{suffix}" for other in list_alternative_names(name, source)]
        made_from = source.tiles or source.path
        return outputs.reserve(arguments.out / f"{name}{suffix}", made_from, named=False, supersedes=earlier_paths)

    return _PredictionTask(
        name,
        source,
        graph=reserve_graph_in_directory(outputs, arguments.out, name, source, arguments.format),
        overlay=None if arguments.no_overlay else reserve_file(_OVERLAY_SUFFIX),
        mask=reserve_file(_choose_mask_suffix(source, arguments)) if arguments.save_mask else None,
    )


def _choose_mask_suffix(source: ImageSource, arguments: argparse.Namespace) -> str:
    grid = read_grid(source)
    return f".mask{choose_mask_suffix(source.path, grid._replace(spacing=arguments.spacing or grid.spacing))}"


def _get_resume_directory(task: _PredictionTask, arguments: argparse.Namespace) -> Path:
    return arguments.out / f".{task.name}.windows"


def _make_request(task: _PredictionTask, arguments: argparse.Namespace) -> Request:
    from graphdet.apis.inferencer import Request

    resume_directory = _get_resume_directory(task, arguments)
    return Request(
        task.source, arguments.spacing, arguments.scale, resume_directory, arguments.unit, save_mask=arguments.save_mask
    )


def _write_results(task: _PredictionTask, outcome: ImagePrediction | Exception, arguments: argparse.Namespace) -> None:
    """Write the graph and mask of one image, or raise the exception that its prediction raised."""
    import torch

    if isinstance(outcome, MemoryError | torch.OutOfMemoryError):
        raise InputError(
            f"the model ran out of memory on {task.source}; free some, or give another --device or a smaller --scale."
        )
    if isinstance(outcome, Exception):
        raise outcome
    if task.mask is not None:
        with task.mask as path:
            outcome.write_mask(path)
    with task.graph as path:
        write_graph(outcome.graph, path)
    shutil.rmtree(_get_resume_directory(task, arguments), ignore_errors=True)
    print(format_graph_summary(outcome.graph, task.graph.path), flush=True)
    if outcome.graph.provenance.get("low_confidence"):
        _warn_low_confidence(task.source, outcome.graph.provenance.get("confidence"))


def _write_overlay(task: _PredictionTask, prediction: ImagePrediction) -> None:
    if task.overlay is not None:
        from graphdet.visualization import save_overlay

        with task.overlay as path:
            save_overlay(prediction.job.image, {task.name: prediction.graph}, path)


def _warn_low_confidence(source: ImageSource, confidence: float | None) -> None:
    """Print on this rank, which alone has the image's result."""
    value = "" if confidence is None else f" ({confidence:.2f})"
    print(
        f"graphdet: warning: {source}: the model's confidence is low{value}, so the graph may be unreliable; "
        "check the overlay, --channel and --scale, or fine-tune the model on such images.",
        file=sys.stderr,
    )
