"""Nikon ND2, through the nd2 package."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from graphdet.io.extras import import_optional
from graphdet.io.images.calibration import Calibration
from graphdet.io.images.decoding import check_fits_in_memory, read_planes
from graphdet.io.images.raw_array import RawImageArray, classify_axes
from graphdet.io.pixels import Region, to_ranges

_FRAME_LETTERS = "CYXS"  # the trailing axes, which one frame of the file spans
_POSITION_LETTER = "P"


def open_series(path: Path) -> list[RawImageArray]:
    """Open one series for each stage position. Pixels are read frame by frame."""
    nd2 = import_optional("nd2")
    with nd2.ND2File(path) as file:
        letters, shape = list(file.sizes), file.shape
        outer_dims = len("".join(letters).rstrip(_FRAME_LETTERS))
        check_fits_in_memory(shape[outer_dims:], file.dtype.itemsize)
        channels = file.metadata.channels or []
        names = [channel.channel.name for channel in channels]
        calibration = _read_calibration(channels[0].volume, file.experiment) if channels else Calibration()

    def read(region: Region) -> np.ndarray:
        with nd2.ND2File(path) as file:

            def read_frame(index: tuple[int, ...]) -> np.ndarray:
                frame_index = int(np.ravel_multi_index(index, shape[:outer_dims])) if index else 0
                if frame_index >= file.attributes.sequenceCount:  # the library would return zeros
                    raise ValueError(f"frame {frame_index} of {math.prod(shape[:outer_dims])} was never acquired")
                return file.read_frame(frame_index).reshape(shape[outer_dims:])

            return read_planes(to_ranges(region, shape[:outer_dims]), region[outer_dims:], read_frame)

    array = RawImageArray(shape, read, classify_axes(letters), channel_names=names, calibration=calibration)
    return array.split_series([axis for axis, letter in enumerate(letters) if letter == _POSITION_LETTER])


def _read_calibration(volume: Any, loops: list[Any]) -> Calibration:
    """The library reports 1 for an axis that is not calibrated, and for z in a legacy file."""
    x_step, y_step, _ = np.multiply(volume.axesCalibration, volume.axesCalibrated)
    z_step = next((loop.parameters.stepUm for loop in loops if loop.type == "ZStackLoop"), None)
    return Calibration.from_steps([z_step, y_step, x_step], "um")
