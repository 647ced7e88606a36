"""MRC and CCP4 maps, through mrcfile."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from graphdet.io.extras import import_optional
from graphdet.io.images.calibration import Calibration, make_affine_grid, round_lengths
from graphdet.io.images.decoding import check_fits_in_memory, make_raw_reader
from graphdet.io.images.raw_array import SPACE, TIME, RawImageArray

_FLOAT32_DIGITS = 7
_IMAGE_STACK_SPACE_GROUP = 0


def open_series(path: Path) -> list[RawImageArray]:
    """Open the file's array, as (sections, rows, columns). An uncompressed file is read by window."""
    mrcfile = import_optional("mrcfile")
    with mrcfile.open(path, header_only=True) as file:
        header = file.header
    shape = mrcfile.utils.data_shape_from_header(header)
    dtype = mrcfile.utils.data_dtype_from_header(header)
    if path.suffix.lower() == ".gz":
        check_fits_in_memory(shape, dtype.itemsize)
        decode = functools.cache(lambda: mrcfile.read(path))
        array = RawImageArray(shape, lambda region: decode()[region], "")
    else:
        array = RawImageArray(shape, make_raw_reader(path, shape, dtype, header.nbytes + int(header.nsymbt)), "")

    # Tomography programs also give a volume the space group 0, but then sample the cell more than once along z.
    is_image_stack = header.ispg == _IMAGE_STACK_SPACE_GROUP and header.mz <= 1
    spatial_dims = 2 if is_image_stack else min(len(shape), 3)
    array = array._replace(axes=TIME * (len(shape) - spatial_dims) + SPACE * spatial_dims)
    return [_add_geometry(array, header, spatial_dims)]


def _add_geometry(array: RawImageArray, header: Any, spatial_dims: int) -> RawImageArray:
    if not set(header.cellb.item()) <= {0, 90}:  # an oblique crystallographic cell
        return array
    world_axes = [int(header.maps) - 1, int(header.mapr) - 1, int(header.mapc) - 1]
    if sorted(world_axes) != [0, 1, 2]:  # older writers leave these fields zero
        world_axes = [2, 1, 0]
    intervals = np.maximum([header.mx, header.my, header.mz], 1)
    world_steps = np.array(round_lengths(header.cella.item() / intervals, _FLOAT32_DIGITS))
    if spatial_dims == 2 or not (world_steps > 0).all():
        return array._replace(calibration=Calibration.from_steps(world_steps[world_axes].tolist(), "angstrom"))
    affine = np.eye(4)
    affine[:3, :3] = np.diag(world_steps)[:, world_axes]
    start = affine[:3, :3] @ [header.nzstart, header.nystart, header.nxstart]
    affine[:3, 3] = header.origin.item() if any(header.origin.item()) else start
    return array._replace(grid=make_affine_grid(affine, "angstrom"))
