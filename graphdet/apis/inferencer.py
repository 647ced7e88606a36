"""One graph from each whole image or volume."""

import functools
import hashlib
import math
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphdet import __version__
from graphdet.checkpoints import load_detector
from graphdet.errors import InputError, format_option, format_shape, name_file_in_errors
from graphdet.graph import Graph
from graphdet.inference.prediction import ImagePrediction, PredictionJob
from graphdet.inference.scheduler import Callbacks, Sharing, distribute_jobs, run_job
from graphdet.inference.stitchers import Stitcher
from graphdet.io import Image, PathLike, read_image
from graphdet.io.channels import ChannelChoice, normalize_choice
from graphdet.io.images import MAX_EAGER_VALUES, ImageSource, to_image_source
from graphdet.models.detectors import GraphDetector
from graphdet.progress import Cancel, Progress, show_progress_bar
from graphdet.registry import TASK_UTILS, ConfigType, build_component
from graphdet.utils.cache import hash_values
from graphdet.utils.devices import choose_device, count_workers
from graphdet.utils.distributed import get_dist_info, is_main_process

ImageLike = PathLike | ImageSource | np.ndarray | Image


class Request(NamedTuple):
    """One image to predict. The attributes are the arguments of `GraphInferencer.__call__`."""

    image: ImageLike
    spacing: Sequence[float] | None = None
    scale: float | Sequence[float] | None = None
    resume_dir: PathLike | None = None
    unit: str | None = None
    channel: ChannelChoice = None
    save_mask: bool = False


class GraphInferencer:
    """Predicts an image by sliding-window inference, and stitches the windows' graphs.

    If `torch.distributed` is set up, the ranks share the windows, and each gets the whole graph.

    Args:
        model: The name of a bundled model, such as "vessels-2d", a checkpoint, a work directory, or a detector.
        device: The device to run on; by default a GPU if there is one.
        stitcher: The stitcher's config; by default `dict(type="SeamlessStitcher")`.
        flips: Test-time augmentation: average over all mirror images of each window, at 4 (2D) or 8 (3D) times the
            cost.
        forest: Open every loop at its weakest edge.
        progress: Show a progress bar on a terminal.
        test_cfg: Settings that replace the model's, such as `dict(mask=0.3)`. The detector itself keeps its own.
    """

    def __init__(
        self,
        model: PathLike | GraphDetector,
        device: str | None = None,
        stitcher: ConfigType | None = None,
        flips: bool = False,
        forest: bool = False,
        progress: bool = False,
        test_cfg: ConfigType | None = None,
    ) -> None:
        self.device = choose_device(device)
        self.stitcher: Stitcher = build_component(TASK_UTILS, stitcher or {"type": "SeamlessStitcher"})
        self.detector = (model if isinstance(model, GraphDetector) else load_detector(model)).to(self.device).eval()
        self._weights_hash = None if isinstance(model, GraphDetector) else _hash_weights(self.detector)
        self.forest = forest
        self.progress = progress
        self.test_cfg = {**({"flips": True} if flips else {}), **(test_cfg or {})}
        self.detector.test_cfg.updated(self.test_cfg)  # a bad setting is refused before any image is read

    def __call__(
        self,
        image: ImageLike,
        spacing: Sequence[float] | None = None,
        scale: float | Sequence[float] | None = None,
        resume_dir: PathLike | None = None,
        test_cfg: ConfigType | None = None,
        progress: Progress | None = None,
        cancel: Cancel | None = None,
        *,
        unit: str | None = None,
        channel: ChannelChoice = None,
        save_mask: PathLike | None = None,
    ) -> Graph:
        """Predict an image's graph.

        Args:
            image: A file, an `Image`, or an array with any channels last.
            spacing: The pixel size along each axis, which replaces the file's.
            scale: The factor by which the image is enlarged for the model, or one for each axis. By default it is
                resampled to the model's spacing, or to isotropic pixels that suit its vessels.
            resume_dir: Keep finished windows of a file here, and use those that a killed run left.
            test_cfg: Settings that replace the model's and the inferencer's for this call.
            progress: A callback for the numbers of finished and of all windows; see `graphdet.progress`.
            cancel: Stops the call with `Cancelled` once it returns True.
            unit: The unit of the spacing, such as "um".
            channel: The channel of an image with several: an index from 0, or a name. By default, the one that was
                trained on.
            save_mask: A file to which to write the mask that was traced, on the image's grid.

        Returns:
            The graph in the image's array indices, with radii in the unit of its spacing.
        """
        settings = self.detector.test_cfg.updated({**self.test_cfg, **(test_cfg or {})})
        request = Request(image, spacing, scale, resume_dir, unit, channel, save_mask is not None)
        with ExitStack() as stack:
            callbacks = self._make_callbacks(stack, progress, cancel)
            mask_root = _make_mask_root(stack, [request])
            planner = functools.partial(self._plan, request, settings, self._describe_model(), mask_root)
            prediction = run_job(planner, count_workers(self.device), callbacks, Sharing.STITCH_ON_ALL_RANKS)
            if save_mask is not None and is_main_process():
                prediction.write_mask(save_mask)
        return prediction.graph

    def predict_each(self, requests: Sequence[Request]) -> Iterator[tuple[int, ImagePrediction | Exception]]:
        """Predict many images, reading and postprocessing some while the network runs on others.

        Under `torch.distributed` the ranks share the `requests`, and all must make the same call.

        Yields:
            A request's index with its prediction or exception, on exactly one rank. The prediction's mask can be
            read until the iteration ends.
        """
        settings = self.detector.test_cfg.updated(self.test_cfg)
        with ExitStack() as stack:
            mask_root = _make_mask_root(stack, requests)
            model = self._describe_model()
            planners = [functools.partial(self._plan, request, settings, model, mask_root) for request in requests]
            yield from distribute_jobs(planners, count_workers(self.device), self._make_callbacks(stack))

    def _make_callbacks(
        self, stack: ExitStack, progress: Progress | None = None, cancel: Cancel | None = None
    ) -> Callbacks:
        if self.progress and progress is None and is_main_process():
            progress = stack.enter_context(show_progress_bar(unit="window"))
        return Callbacks(progress, cancel, _announce_resume if self.progress else None)

    def _describe_model(self) -> dict[str, str]:
        """Return the model's provenance entries. A caller's own detector is hashed anew, as it may go on training."""
        name = self.detector.checkpoint_name or type(self.detector).__name__
        return dict(model=name, model_sha256=self._weights_hash or _hash_weights(self.detector))

    def _plan(self, request: Request, settings: Any, model: dict[str, str], mask_root: Path | None) -> PredictionJob:
        """Open a request's image, and plan its prediction. `model` is from `_describe_model`."""
        if request.save_mask and "mask" not in settings.names():
            raise InputError(f"a {type(self.detector).__name__} predicts no mask that could be saved.")
        source = None
        if isinstance(request.image, str | os.PathLike | ImageSource):
            source = to_image_source(request.image, request.channel).with_default_channel(settings.channel)
        is_resumable = source is not None and request.resume_dir is not None
        if request.save_mask and get_dist_info()[1] > 1 and not is_resumable:
            raise InputError("save_mask on several ranks needs an image file, and a resume_dir that all can access.")

        with nullcontext() if source is None else name_file_in_errors(source.path):
            image = self._wrap_image(request, settings) if source is None else read_image(source, MAX_EAGER_VALUES)
            image = image.with_spacing(request.spacing, request.unit)
            if request.scale is None and (message := _describe_missing_spacing(image, settings)):
                warnings.warn(message if source is None else f"{source.path}: {message}", stacklevel=1)
            channel = request.channel if source is None else source.channel
            provenance = dict(model, channel=normalize_choice(channel))
            options = dict(stitcher=self.stitcher, forest=self.forest, provenance=provenance)
            job = PredictionJob.plan(image, self.detector, settings, request.scale, **options)
        if source is not None and request.resume_dir is not None and math.prod(job.tiling.counts) > 1:
            directory = Path(request.resume_dir, self._compute_fingerprint(source, job, request.save_mask))
            return replace(job, cache_directory=directory, mask_directory=directory if request.save_mask else None)
        return replace(job, mask_directory=Path(tempfile.mkdtemp(dir=mask_root))) if request.save_mask else job

    def _wrap_image(self, request: Request, settings: Any) -> Image:
        """Return a request's in-memory image with the chosen channels."""
        image = request.image
        if not isinstance(image, Image):
            array = np.asarray(image)
            has_channels = request.channel is not None and array.ndim == self.detector.spatial_dims + 1
            image = Image(array) if has_channels else Image.from_array(array, self.detector.spatial_dims)
        if request.channel is None and image.channels > 1:
            return image.select_channel(settings.channel)
        return image.select_channel(request.channel)

    def _compute_fingerprint(self, source: ImageSource, job: PredictionJob, saves_mask: bool) -> str:
        """Hash all that a window's result depends on."""
        weights = job.provenance["model_sha256"]
        return hash_values(source.compute_fingerprint(), job.tiling, job.settings, saves_mask, weights, __version__)


def _hash_weights(detector: GraphDetector) -> str:
    """Return the SHA-256 of the weights as float32, which does not depend on the format of their file."""
    digest = hashlib.sha256()
    for weight in detector.state_dict().values():
        digest.update(weight.float().cpu().numpy().tobytes())
    return digest.hexdigest()


def _describe_missing_spacing(image: Image, settings: Any) -> str | None:
    """Return a warning that says which pixel size is assumed, if the result depends on one that `image` lacks."""
    if image.spacing is not None or settings.spacing is None:
        return image.describe_missing_spacing()
    assumed = f"{format_shape(f'{size:g}' for size in settings.spacing)} {settings.unit or ''}".strip()
    return f"the image has no spacing, so its pixels are assumed to be {assumed}; give {format_option('spacing')}."


def _make_mask_root(stack: ExitStack, requests: Sequence[Request]) -> Path | None:
    """Create a temporary directory that lasts as long as `stack`, if any request's mask is to be saved."""
    is_needed = any(request.save_mask for request in requests)
    return Path(stack.enter_context(tempfile.TemporaryDirectory())) if is_needed else None


def _announce_resume(done: int, total: int) -> None:
    print(f"Resuming with {done} of {total} windows finished.", file=sys.stderr)
