"""The generated inputs, and the shipped configs, that several stages share."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphdet.io import read_image
from graphdet.synthetic import write_dataset

TRACERS = {"vessels-2d": "tracer_unet_1xb8-10e_2d", "vessels-3d": "tracer_unet_1xb2-10e_3d"}
# The configs that train on a CPU, with the scene type that each takes.
CPU_CONFIGS = {
    **{config: kind for kind, config in TRACERS.items()},
    "compact_unet_1xb8-20e_2d": "vessels-2d",
    "compact_unet_1xb2-20e_3d": "vessels-3d",
}
LARGE_SHAPES = {"vessels-2d": (1900, 2210), "vessels-3d": (216, 258, 302)}
SMALL_SHAPES = {"vessels-2d": (600, 700), "vessels-3d": (100, 120, 140)}  # a tenth as many pixels
WHOLE_IMAGE_METRICS = ("centreline", "apls", "junction", "betti")
WHOLE_IMAGE_SCORES = ("centreline_f1", "apls", "junction_f1", "betti0_error", "betti1_error")


class SceneFiles(NamedTuple):
    """The files of a dataset directory that has one training image."""

    root: Path
    image: Path
    mask: Path
    graph: Path


def write_scene(kind: str, shape: tuple[int, ...], root: Path) -> SceneFiles:
    """Generate the same scene in every run, of a kind that `graphdet synth` knows."""
    write_dataset(kind, root, {"train": 1}, shape, seed=7)
    return SceneFiles(root, *(next(root.glob(f"train/{part}/*")) for part in ("images", "masks", "graphs")))


def read_mirrored_volume(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """Read the first channel of a volume, and mirror it as often as it takes to fill `shape`."""
    volume = read_image(path).array()[..., 0][tuple(map(slice, shape))]
    return np.pad(volume, [(0, size - own_size) for size, own_size in zip(shape, volume.shape)], "symmetric")
