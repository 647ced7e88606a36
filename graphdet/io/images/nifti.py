"""NIfTI, through nibabel. The array axes are as stored: three of space, then time, then channels."""

import functools
import gzip
import math
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from graphdet.graph import Grid
from graphdet.io.images.calibration import Calibration, round_lengths
from graphdet.io.images.decoding import suppress_logs
from graphdet.io.images.raw_array import CHANNEL, COLOR, SPACE, TIME, RawImageArray
from graphdet.io.pixels import Region, to_ranges

_UNIT_BY_CODE = {1: "m", 2: "mm", 3: "um"}  # the lowest three bits of `xyzt_units`
_FLOAT32_DIGITS = 7
_SPACING_TOLERANCE = 1e-5  # relative; the affine is stored in single precision


def open_series(path: Path) -> list[RawImageArray]:
    """Open the file's array."""
    with suppress_logs(nibabel.imageglobals.logger):
        file: Any = nibabel.load(path, mmap=False)
    shape = file.shape
    is_rgb = bool(file.get_data_dtype().names)

    @functools.cache
    def decompress(process_id: int) -> Any:
        """Decompress the file once, since gzip cannot seek. Each forked worker needs its own file position."""
        copy = tempfile.TemporaryFile()  # noqa: SIM115 (it is closed with the image)
        with gzip.open(path) as compressed:
            shutil.copyfileobj(compressed, copy)
        with suppress_logs(nibabel.imageglobals.logger):
            return type(file).from_file_map({"image": nibabel.FileHolder(fileobj=copy)}, mmap=False).dataobj

    def read(region: Region) -> np.ndarray:
        indices = to_ranges(region, shape)
        is_first_voxel = all(along_axis == range(1) for along_axis in indices[:3])
        is_partial = math.prod(map(len, indices)) < math.prod(shape) and not is_first_voxel
        proxy = decompress(os.getpid()) if is_partial and path.suffix.lower() == ".gz" else file.dataobj
        block = proxy[region[: len(shape)]]
        return structured_to_unstructured(block)[..., :3][..., region[-1]] if is_rgb else block

    axes = (3 * SPACE + TIME + 3 * CHANNEL)[: len(shape)]
    array = RawImageArray((*shape, 3), read, axes + COLOR) if is_rgb else RawImageArray(shape, read, axes)
    return [_add_geometry(array, path, file.header)]


def _add_geometry(array: RawImageArray, path: Path, header: Any) -> RawImageArray:
    """Take the geometry from the sform, or else the qform, or else `pixdim`, as the standard orders them."""
    spatial_dims = array.axes.count(SPACE)
    columns = [*range(spatial_dims), 3]
    unit = _UNIT_BY_CODE.get(int(header["xyzt_units"]) % 8)
    pixdim = tuple(float(str(step)) for step in header.get_zooms()[:spatial_dims])  # 0.994, not 0.99400001

    sform = header.get_sform()[:, columns]
    steps = np.linalg.norm(sform[:3, :-1], axis=0)
    if header["sform_code"] and ((steps > 0) | np.equal(array.shape[:spatial_dims], 1)).all():
        is_consistent = np.isclose(steps, pixdim, _SPACING_TOLERANCE, 0)
        spacing = np.where(is_consistent, pixdim, round_lengths(steps, _FLOAT32_DIGITS))
        return array._replace(grid=Grid(None, tuple(spacing.tolist()), sform, unit=unit, space="RAS"))

    # nibabel replaces a `pixdim` of 0 with 1 unless `check` is off.
    with nibabel.openers.ImageOpener(str(path)) as file:
        declared = type(header).from_fileobj(file, check=False)["pixdim"][1 : spatial_dims + 1]
    if ((declared == 0) & np.greater(array.shape[:spatial_dims], 1)).any():
        return array._replace(calibration=Calibration.from_steps(np.where(declared, pixdim, 0).tolist(), unit))
    if header["qform_code"]:
        return array._replace(grid=Grid(None, pixdim, header.get_qform()[:, columns], unit=unit, space="RAS"))
    # Without a form code the standard only scales the indices; nibabel would also mirror and centre them.
    scaling = np.diag(pixdim + (1.0,) * (4 - spatial_dims))
    return array._replace(grid=Grid(None, pixdim, scaling[:, columns], unit=unit))
