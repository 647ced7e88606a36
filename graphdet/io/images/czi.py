"""Zeiss CZI, through czifile."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from graphdet.io.extras import import_optional
from graphdet.io.images.calibration import Calibration
from graphdet.io.images.decoding import read_strips, suppress_logs
from graphdet.io.images.raw_array import RawImageArray, classify_axes
from graphdet.io.pixels import Region, to_ranges

_LOGGER = logging.getLogger("czifile")


def open_series(path: Path) -> list[RawImageArray]:
    """Open one series for each scene, with its tiles stitched at their stage positions. Pixels are read by window."""
    with suppress_logs(_LOGGER), import_optional("czifile").CziFile(path) as file:
        return [_open_scene(path, key, scene) for key, scene in file.scenes.items()]


def _open_scene(path: Path, key: int, scene: Any) -> RawImageArray:
    letters, shape, starts, dtype = scene.dims, scene.shape, scene.start, scene.dtype
    row_axis = letters.index("Y")

    def read(region: Region) -> np.ndarray:
        with suppress_logs(_LOGGER), import_optional("czifile").CziFile(path) as file:
            return read_strips(to_ranges(region, shape), row_axis, lambda indices: read_dense(file, indices))

    def read_dense(file: Any, indices: list[range]) -> np.ndarray:
        # The library counts from the origin of the file, not from that of the scene.
        coordinates = {letter: np.add(span, start).tolist() for letter, span, start in zip(letters, indices, starts)}
        rows, columns = coordinates["Y"], coordinates["X"]
        window = (columns[0], rows[0], len(columns), len(rows))
        block = np.zeros([*map(len, indices[: row_axis + 2]), *shape[row_axis + 2 :]], dtype)
        for index in np.ndindex(block.shape[:row_axis]):
            selection = {letter: coordinates[letter][position] for letter, position in zip(letters, index)}
            try:
                plane = file.scenes[key](roi=window, **selection)
            except ValueError as error:
                if "roi matches no subblocks" not in str(error):  # a gap between the tiles stays zero
                    raise
            else:
                block[index] = plane.asarray().reshape(block.shape[row_axis:])
        return block[..., indices[-1]] if "S" in letters else block

    calibration = Calibration.from_metres([scene.coord_scales.get(letter) for letter in "ZYX"])
    names = list(map(str, scene.coords.get("C", ())))
    array = RawImageArray(
        shape, read, classify_axes(letters), channel_names=names, name=scene.name, calibration=calibration
    )
    return array.select_indices(len(shape) - 1, range(3)) if "S" in letters else array  # without alpha
