"""The finest level of an Imaris 5.5 file, which is HDF5."""

from pathlib import Path
from typing import Any

import numpy as np

from graphdet.graph import Grid
from graphdet.graph.units import find_unit
from graphdet.io.extras import import_optional
from graphdet.io.images.calibration import make_affine_grid
from graphdet.io.images.hdf5 import check_decodable, decode_text
from graphdet.io.images.raw_array import CHANNEL, SPACE, TIME, RawImageArray
from graphdet.io.pixels import Region, to_ranges, to_slice


def open_series(path: Path) -> list[RawImageArray]:
    """Open one series for each data set of the file. Pixels are read by window."""
    with import_optional("h5py").File(path, "r") as file:
        # Further data sets are DataSet1 with DataSetInfo1, and so on.
        suffixes = [name.removeprefix("DataSetInfo") for name in file if name.startswith("DataSetInfo")]
        return [_open_data_set(path, file[f"DataSet{suffix}"], file[f"DataSetInfo{suffix}"]) for suffix in suffixes]


def _open_data_set(path: Path, data_set: Any, info: Any) -> RawImageArray:
    level = data_set["ResolutionLevel 0"]
    level_name = level.name
    first_channel = level["TimePoint 0/Channel 0"]
    check_decodable(first_channel["Data"])
    # The arrays are padded to whole chunks.
    volume_shape = [
        int(decode_text(first_channel.attrs.get(f"ImageSize{axis}", info["Image"].attrs.get(axis)))) for axis in "ZYX"
    ]
    shape = (len(level), len(level["TimePoint 0"]), *volume_shape)

    def read(region: Region) -> np.ndarray:
        times, channels, *indices = to_ranges(region, shape)
        window = tuple(map(to_slice, indices))
        with import_optional("h5py").File(path, "r") as file:
            volumes = [
                file[f"{level_name}/TimePoint {time}/Channel {channel}/Data"][window]
                for time in times
                for channel in channels
            ]
        return np.reshape(volumes, (len(times), len(channels), *map(len, indices)))

    channel_groups = [info.get(f"Channel {channel}") for channel in range(shape[1])]
    names = ["" if group is None else decode_text(group.attrs.get("Name", "")) for group in channel_groups]
    return RawImageArray(shape, read, TIME + CHANNEL + 3 * SPACE, _read_grid(info["Image"].attrs, volume_shape), names)


def _read_grid(attributes: Any, shape: list[int]) -> Grid:
    """The extents are the outer faces of the voxels along x, y and z."""
    keys = [f"Ext{bound}{axis}" for bound in ("Min", "Max") for axis in range(3)]
    if not all(key in attributes for key in keys):
        return Grid()
    lower, upper = np.reshape([float(decode_text(attributes[key])) for key in keys], (2, 3))
    steps = (upper - lower) / shape[::-1]
    affine = np.eye(4)
    affine[:3, :3] = np.diag(steps)[:, ::-1]
    affine[:3, 3] = lower + steps / 2
    return make_affine_grid(affine, find_unit(decode_text(attributes.get("Unit", "um"))))
