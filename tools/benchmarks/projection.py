"""`Project2DTo3D`, beside rotating the whole volume with SciPy."""

import argparse

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from benchmarks.timing import format_ratio, measure_cpu_time, print_header, print_row
from graphdet.datasets.transforms import Project2DTo3D
from graphdet.preprocessing import ModelInput
from graphdet.synthetic import generate_scene

_PATCH_COUNT = 30  # each gets another random rotation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the stage's options."""
    parser.add_argument("--side", type=int, default=64)


def run(arguments: argparse.Namespace) -> None:
    """Print a row for a thin slab and for a thick one."""
    image, graph = generate_scene("vessels-2d", 0, (128, 128))
    sample = dict(img=ModelInput.from_image(image).read_patch((0, 0), image.shape), graph=graph)
    size = (arguments.side,) * 3
    peer_seconds = measure_cpu_time(20, _rotate_whole_volume, np.zeros(size, np.float32))
    print_header("Slab thickness", "ms per patch", "Rotating the whole volume takes")
    for thickness in (1, 5):
        seconds = measure_cpu_time(3, _project_patches, Project2DTo3D(size, thickness), sample) / _PATCH_COUNT
        print_row(thickness, 1000 * seconds, format_ratio(peer_seconds / seconds))


def _project_patches(project: Project2DTo3D, sample: dict) -> None:
    for _ in range(_PATCH_COUNT):
        project(sample)


def _rotate_whole_volume(volume: np.ndarray) -> None:
    rotation = Rotation.from_rotvec([0.5, 0.7, 0.2]).as_matrix()
    centre = np.divide(volume.shape, 2)
    ndimage.affine_transform(volume, rotation, offset=centre - rotation @ centre, order=1)
