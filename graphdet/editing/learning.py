"""Saving corrected graphs as training examples, and fine-tuning a model on them."""

import hashlib
import itertools
import math
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from graphdet.errors import InputError, format_shape
from graphdet.graph import Graph, Grid, crop
from graphdet.io import Image, PathLike, atomic_path, write_graph
from graphdet.io.outputs import OutputGuard
from graphdet.io.pixels import Region, find_no_data, get_slices_shape, make_full_slices
from graphdet.progress import Cancel, Progress, StepCounter

_MAX_EXAMPLE_VALUES = 1 << 30  # an example is read into memory
_MIN_EXAMPLE_SIZE = 5  # pixels; a shorter axis could be read as channels
_POLL_INTERVAL = 0.25  # seconds
_OME_UNITS = {"um": "µm", None: "pixel"}


def add_to_dataset(root: PathLike, name: str, image: Image, graph: Graph, region: Region | None = None) -> Path:
    """Save an image and its corrected graph, with its edge classes, as a training example.

    The file names include a hash of the pixels. Adding the same pixels again replaces their graph, unless that file
    was modified since; other examples are never changed.

    Args:
        root: The dataset directory, which is created if necessary.
        name: The prefix of the two file names.
        image: The image.
        graph: Its graph, in the image's array indices.
        region: A slice for each axis, if only that part has been checked.

    Returns:
        The path of the graph, in `root/train/graphs`.
    """
    region = tuple(
        slice(*part.indices(size)[:2]) for part, size in zip(region or make_full_slices(image.shape), image.shape)
    )
    shape = get_slices_shape(region)
    if len(shape) != len(image.shape) or min(shape) < _MIN_EXAMPLE_SIZE:
        raise InputError(
            f"the region is {format_shape(shape)}; select at least {_MIN_EXAMPLE_SIZE} pixels along each axis."
        )
    if math.prod(shape) * image.channels > _MAX_EXAMPLE_VALUES:
        raise InputError(f"an example of {format_shape(shape)} is too large; select the region that you have checked.")
    if graph.shape not in (None, image.shape):
        raise InputError(
            f"the graph's shape is {format_shape(graph.shape or ())} but the image's is {format_shape(image.shape)}; "
            "use the image that the graph was traced on."
        )
    pixels = np.ascontiguousarray(image.pixels[region])
    if image.nodata is not None:
        pixels = np.where(find_no_data(pixels, image.nodata)[..., None], np.nan, pixels).astype(np.float32)
    graph = graph if graph.spacing else graph.on_grid(image.grid)
    graph = crop(graph, [part.start for part in region], shape).replace(affine=None, crs=None, space=None)

    safe_name = re.sub(r"[^\w-]+", "_", name)
    stem = f"{safe_name}_{hashlib.sha256(pixels.data).hexdigest()[:8]}"
    image_path = Path(root, "train", "images", f"{stem}.tif")
    graph_path = Path(root, "train", "graphs", f"{stem}.json")
    if Path(root, "train", "masks").is_dir() and not graph_path.parent.is_dir():
        raise InputError(f"{root} is labelled by masks, which graphs would override; choose another directory.")
    reservation = OutputGuard(None).reserve_graph(graph_path, made_from=image_path)
    _write_ome_tiff(pixels, graph.grid, image.stains, image_path)
    with reservation:
        write_graph(graph, graph_path)
    return graph_path


def learn(
    root: PathLike,
    model: PathLike,
    minutes: float = 5.0,
    progress: Progress | None = None,
    cancel: Cancel | None = None,
) -> Path:
    """Fine-tune a model on a dataset for a fixed time, in a subprocess. Edge classes (`label`) are learned too.

    Args:
        root: The dataset directory. The new model and its log are written to `root/models`, under a new number.
        model: The tracer or skeletonizer to start from: a bundled model's name, a checkpoint or a work directory.
        minutes: Wall-clock time from this call to the last training step.
        progress: Called with the elapsed and the total number of seconds.
        cancel: Polled during training. When it returns True, training stops and `Cancelled` is raised.

    Returns:
        The path of the new model.

    Raises:
        InputError: If training fails.
    """
    if not 0 < minutes < math.inf:
        raise InputError(f"minutes must be a positive number; got {minutes}.")
    start_time = time.time()
    steps = StepCounter(math.ceil(60 * minutes), progress, cancel)
    log_path = _create_numbered_log(Path(root, "models"))
    model_path = log_path.with_suffix(".safetensors")
    arguments = map(str, (model, root, model_path, start_time + 60 * minutes))
    command = [sys.executable, "-P", "-m", "graphdet.editing.fine_tuning", *arguments]
    with log_path.open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            while process.poll() is None:
                time.sleep(_POLL_INTERVAL)
                steps.advance(min(int(time.time() - start_time), steps.total) - steps.done)
        finally:
            process.kill()
    if process.returncode:
        last_line = log_path.read_text(errors="replace").strip().rpartition("\n")[2]
        raise InputError(f"fine-tuning failed: {last_line} (see {log_path})")
    return model_path


def _create_numbered_log(directory: Path) -> Path:
    """Reserve the first unused model number by creating its log file."""
    directory.mkdir(parents=True, exist_ok=True)
    names = (f"model_{number}" for number in itertools.count(1))
    log_path = directory / f"{next(name for name in names if not any(directory.glob(f'{name}.*')))}.log"
    log_path.touch(exist_ok=False)
    return log_path


def _write_ome_tiff(pixels: np.ndarray, grid: Grid, stains: tuple[str, ...] | None, path: Path) -> None:
    """Write an OME-TIFF, which stores the spacing and distinguishes RGB from separate stains."""
    import tifffile

    axes = "ZYX"[1 - pixels.ndim :]
    metadata: dict[str, object] = {f"PhysicalSize{axis}": step for axis, step in zip(axes, grid.spacing or ())}
    metadata |= {f"PhysicalSize{axis}Unit": _OME_UNITS.get(grid.unit, grid.unit) for axis in "ZYX"}
    if pixels.dtype == bool or pixels.dtype.name in ("int64", "uint64", "float16"):  # OME has no such pixel type
        pixels = pixels.astype(np.float32)
    is_rgb = pixels.shape[-1] == 3 and stains is None
    metadata["axes"] = f"{axes}S" if is_rgb else f"C{axes}"
    array = pixels if is_rgb else np.moveaxis(pixels, -1, 0)
    photometric = "rgb" if is_rgb else "minisblack"
    with atomic_path(path) as temporary_path:
        tifffile.imwrite(
            temporary_path, array, ome=True, photometric=photometric, metadata=metadata, compression="zlib"
        )
