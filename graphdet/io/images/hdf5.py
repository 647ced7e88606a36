"""HDF5 datasets, through h5py, with the axes and spacing that Fiji and ilastik store in their attributes."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from graphdet.errors import InputError, suggest_close_match
from graphdet.io.extras import import_optional
from graphdet.io.file_sets import split_container_path
from graphdet.io.images.calibration import Calibration
from graphdet.io.images.decoding import check_fits_in_memory
from graphdet.io.images.raw_array import RawImageArray, classify_axes, infer_axes
from graphdet.io.pixels import Region


def open_series(path: Path) -> list[RawImageArray]:
    """Open one series for each numeric dataset with two or more axes, or the one that `scan.h5/name` selects."""
    h5py = import_optional("h5py")
    file_path, key = split_container_path(path)
    datasets = {}

    def collect_dataset(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and node.dtype.kind in "buif" and sum(np.greater(node.shape or (), 1)) >= 2:
            datasets[name] = node

    with h5py.File(file_path, "r") as file:
        file.visititems(collect_dataset)
        if key and key not in datasets:
            raise InputError(f"the file has no image dataset '{key}'. {suggest_close_match(key, datasets)}")
        return [_open_dataset(file_path, name, datasets[name]) for name in ([key] if key else datasets)]


def check_decodable(dataset: Any) -> None:
    """Raise an `InputError` if a chunk of `dataset` exceeds memory, or is compressed by a filter that h5py lacks."""
    check_fits_in_memory(dataset.chunks or (1,), dataset.dtype.itemsize)
    properties = dataset.id.get_create_plist()
    for code, _, _, name in map(properties.get_filter, range(properties.get_nfilters())):
        if not import_optional("h5py").h5z.filter_avail(code):
            raise InputError(
                f"the dataset {dataset.name} needs the HDF5 filter {code} ({name.decode(errors='replace')}); "
                "save it with gzip compression, or install that filter and set HDF5_PLUGIN_PATH."
            )


def decode_text(value: Any) -> str:
    """Return an attribute as text. It may be a string, bytes, or an array of single characters."""
    data = b"".join(value.flat) if isinstance(value, np.ndarray) and value.dtype.kind == "S" else value
    return (data.decode(errors="replace") if isinstance(data, bytes) else str(data)).strip("\0 ")


def _open_dataset(path: Path, name: str, dataset: Any) -> RawImageArray:
    check_decodable(dataset)

    def read(region: Region) -> np.ndarray:
        with import_optional("h5py").File(path, "r") as file:
            return file[name][region]

    steps = dataset.attrs.get("element_size_um", dataset.file.attrs.get("element_size_um", ()))
    calibration = Calibration.from_steps(np.ravel(steps).tolist(), "um")
    return RawImageArray(dataset.shape, read, _read_axes(dataset), name=name, calibration=calibration)


def _read_axes(dataset: Any) -> str:
    if "axistags" in dataset.attrs:
        letters = [axis["key"] for axis in json.loads(decode_text(dataset.attrs["axistags"]))["axes"]]
    else:
        letters = [dimension.label for dimension in dataset.dims]
    letters = [letter.upper() for letter in letters]
    is_declared = len(letters) == dataset.ndim and set("XY") <= set(letters) <= set("TCZYX")
    return classify_axes(letters) if is_declared else infer_axes(dataset.shape)
