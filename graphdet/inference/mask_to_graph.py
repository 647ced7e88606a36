"""`graphdet.mask_to_graph`."""

import math
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from graphdet.errors import InputError, format_shape, wrap_read_errors
from graphdet.graph import Graph
from graphdet.graph.provenance import add_provenance
from graphdet.graph.topology import compute_spanning_forest
from graphdet.io import Image, PathLike
from graphdet.io.channels import ChannelChoice, normalize_choice
from graphdet.io.images import ImageSource, to_image_source
from graphdet.io.masks import open_mask
from graphdet.io.masks.rules import LabelChoice
from graphdet.io.pixels import LazyPixels
from graphdet.progress import Cancel, Progress
from graphdet.utils.cache import hash_values

_CHANNEL_COUNTS = (1, 3, 4)  # a last axis of one of these lengths holds grey, RGB or RGBA


def mask_to_graph(
    mask: PathLike | ImageSource | Image | ArrayLike,
    spacing: Sequence[float] | None = None,
    tolerance: float | None = 1.0,
    min_spur: float = 6.0,
    *,
    unit: str | None = None,
    label: LabelChoice = None,
    threshold: float | None = None,
    invert: bool | None = None,
    group_invert: bool | None = None,
    channel: ChannelChoice = None,
    forest: bool = False,
    resume_dir: PathLike | None = None,
    progress: Progress | None = None,
    cancel: Cancel | None = None,
    notify: Callable[[str], object] | None = None,
    main_rank_only: bool = False,
) -> Graph:
    """Extract the centrelines and radii of the vessels in a 2D or 3D mask of any size. See docs/masks.md.

    Args:
        mask: A file, a directory of slices, or an array, which may be a Zarr array. True is always foreground.
        spacing: The size of a pixel along each axis, in place of the file's.
        tolerance: The maximum deviation of an edge from the centreline, in pixels. None keeps only junctions and
            endpoints, and the nodes that rings and parallel branches need to stay distinct.
        min_spur: A side branch must protrude from its parent by this many pixels, and by its own width.
        unit: The unit of `spacing`, such as "um".
        label: The labels to trace, by number or by the name of a colour, channel or segment.
        threshold: The foreground is above this value.
        invert: Whether the foreground is darker than the background. None infers it, except in a 0/1 mask.
        group_invert: The polarity of the mask's directory, from `graphdet.io.masks.infer_polarity`.
        channel: The channel to read, if the file has several masks as channels.
        forest: Whether to open every loop at its thinnest edge.
        resume_dir: A directory in which the finished windows of a large file are kept, for resuming a killed run.
        progress: Receives the numbers of finished and of all windows.
        cancel: Stops the call with `Cancelled` once it returns True.
        notify: Receives each warning about the mask; by default, they are Python warnings.
        main_rank_only: Under `torch.distributed`, whose ranks share the windows, give all but rank 0 an empty graph.

    Returns:
        A graph whose nodes are array indices, with radii in the unit of the spacing and the options in its
        `provenance`. If the mask has several labels, each edge has the attribute "label".

    Raises:
        InputError: If the mask is unreadable, its foreground is ambiguous, or an option does not fit it.
    """
    from graphdet.inference.mask_job import MaskJob  # imports Numba
    from graphdet.inference.scheduler import Callbacks, Sharing, run_job
    from graphdet.utils.parallel import count_cores

    source = to_image_source(mask, channel) if isinstance(mask, str | os.PathLike | ImageSource) else None
    image = source or (mask if isinstance(mask, Image) else _wrap_array(mask, spacing))
    is_boolean = getattr(mask, "dtype", None) == np.dtype(bool)
    opened = open_mask(image, threshold, invert, label, infer_background=not is_boolean, group_invert=group_invert)
    with nullcontext() if source is None else wrap_read_errors(source.path, "mask"):
        grid = opened.image.with_spacing(spacing, unit).grid
    messages = list(opened.doubts)
    if source is not None and spacing is None and (message := opened.image.describe_missing_spacing()):
        messages.append(f"{source}: {message}")
    for warning in messages:
        if notify is None:
            warnings.warn(warning, stacklevel=2)
        else:
            notify(warning)

    def report_resume(done: int, total: int) -> None:
        if notify is not None:
            notify(f"{source}: resuming with {done} of {total} windows finished.")

    is_inverted = bool(invert or opened.inferred_invert)
    channel = None if source is None else normalize_choice(source.channel)
    reading_options = dict(label=label, threshold=threshold, invert=is_inverted, channel=channel)
    directory = None
    if resume_dir is not None and source is not None:
        directory = Path(resume_dir, hash_values(source.compute_fingerprint(), reading_options))
    job = MaskJob(opened, str(source or "the array"), grid.spacing, tolerance, min_spur, directory)
    callbacks = Callbacks(progress, cancel, report_resume)
    sharing = Sharing.STITCH_ON_MAIN_RANK if main_rank_only else Sharing.STITCH_ON_ALL_RANKS
    graph = (run_job(lambda: job, count_cores(), callbacks, sharing) or Graph.empty(len(opened.shape))).on_grid(grid)
    options = dict(tolerance=tolerance, min_spur=min_spur, forest=forest, **reading_options)
    return add_provenance(compute_spanning_forest(graph) if forest else graph, mask2graph=_convert_to_json(options))


def _convert_to_json(options: Mapping[str, Any]) -> dict[str, Any]:
    """Convert NumPy values to built-in ones. JSON has no infinity, and an infinite tolerance equals None."""
    values = {name: np.asarray(value).tolist() for name, value in options.items()}
    return {
        name: None if isinstance(value, float) and not math.isfinite(value) else value for name, value in values.items()
    }


def _wrap_array(mask: Any, spacing: Sequence[float] | None) -> Image:
    """Wrap an array without reading it. A short last axis holds channels, unless `spacing` has an entry for it."""
    is_lazy = hasattr(mask, "chunks") and hasattr(mask, "shape")  # as Zarr, Dask and HDF5 arrays are
    array = mask if is_lazy else np.asarray(mask)
    axis_count = len(array.shape)
    if axis_count not in (2, 3, 4):
        raise InputError(f"mask must have 2 or 3 axes; got {format_shape(array.shape) or 'a scalar'}.")
    has_channels = (
        axis_count > 2 and array.shape[-1] in _CHANNEL_COUNTS and (spacing is None or len(spacing) < axis_count)
    )
    if is_lazy and has_channels:
        return Image(LazyPixels(array.shape, lambda region: np.asarray(array[region])))
    if is_lazy:
        return Image(LazyPixels((*array.shape, 1), lambda region: np.asarray(array[region])[..., None]))
    return Image(array if has_channels else array[..., None])
