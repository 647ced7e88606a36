"""Leica LIF, through liffile."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from graphdet.io.extras import import_optional
from graphdet.io.images.calibration import Calibration
from graphdet.io.images.decoding import check_fits_in_memory, read_planes, suppress_logs
from graphdet.io.images.raw_array import SPACE, RawImageArray, classify_axes
from graphdet.io.pixels import Region, to_ranges

_TILE_LETTER = "M"
_LOGGER = logging.getLogger("liffile")


def open_series(path: Path) -> list[RawImageArray]:
    """Open one series for each image, or for each tile of a scan that is not merged. Pixels are read by frame."""
    with suppress_logs(_LOGGER), import_optional("liffile").LifFile(path) as file:
        return [
            series
            for index, image in enumerate(file.images)
            if not image.is_flim and classify_axes(image.dims).count(SPACE) >= 2
            for series in _open_image(path, index, image)
        ]


def _open_image(path: Path, image_index: int, image: Any) -> list[RawImageArray]:
    letters, shape = image.dims, image.shape
    outer_dims = len(shape) - len(image.frames.frame_sizes)
    check_fits_in_memory(shape[outer_dims:], image.itemsize)

    def read(region: Region) -> np.ndarray:
        with suppress_logs(_LOGGER), import_optional("liffile").LifFile(path) as file:
            read_frame = file.images[image_index].frame
            indices = to_ranges(region, shape[:outer_dims])
            return read_planes(indices, region[outer_dims:], lambda index: read_frame(**dict(zip(letters, index))))

    coordinates = image.coords
    # Positions are in metres. A scan may run along z before y, or have no y.
    steps = [np.diff(coordinates.get(letter, [0, 0]))[0] for letter in letters if classify_axes([letter]) == SPACE]
    calibration = Calibration.from_metres(steps)
    wavelengths = [f"{wavelength * 1e9:.0f} nm" for letter in "λΛ" for wavelength in coordinates.get(letter, ())]
    names = [*map(str, coordinates.get("C", ())), *wavelengths]
    array = RawImageArray(
        shape, read, classify_axes(letters), channel_names=names, name=image.name, calibration=calibration
    )
    return array.split_series([axis for axis, letter in enumerate(letters) if letter == _TILE_LETTER])
