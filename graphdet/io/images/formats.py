"""The registry of image readers, and the choice of a reader for a file or directory."""

import functools
import importlib.metadata
import pkgutil
import re
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from graphdet.errors import InputError, format_shape, wrap_read_errors
from graphdet.graph import Grid
from graphdet.io.file_sets import split_container_path
from graphdet.io.image import Image
from graphdet.io.images.calibration import Calibration
from graphdet.io.images.decoding import make_plane_reader
from graphdet.io.images.raw_array import CHANNEL, COLOR, SPACE, RawImageArray
from graphdet.io.images.stacks import arrange_numbered_files, group_numbered_files
from graphdet.io.suffixes import list_files, match_suffix

ImageReader = Callable[[Path], list[RawImageArray]]

_ENTRY_POINT_GROUP = "graphdet.image_readers"
# Each module has a function `open_series`, and is imported only when a file needs it.
_SUFFIXES_BY_MODULE = {
    "bitmap": (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp"),
    "tiff": (".tif", ".tiff", ".btf", ".tf2", ".tf8", ".lsm"),
    "gdal": (".jp2", ".j2k", ".vrt"),
    "nifti": (".nii", ".nii.gz"),
    "itk": (".mha", ".mhd", ".nrrd", ".nhdr"),
    "dicom": (".dcm",),
    "npy": (".npy",),
    "ome_zarr": (".zarr", ".zarr.zip", ".ozx"),
    "nd2": (".nd2",),
    "czi": (".czi",),
    "lif": (".lif",),
    "imaris": (".ims",),
    "hdf5": (".h5", ".hdf5", ".hdf"),
    "mrc": (".mrc", ".mrc.gz", ".map", ".map.gz", ".rec"),
}
_ZARR_METADATA_FILES = ("zarr.json", ".zgroup", ".zarray")
_OVERLAY = re.compile(r"\.overlay\.png$")

_DICOM_PREAMBLE_BYTES = 128  # before "DICM"
_DICOM_META_BYTES = 256  # these contain the storage class
# The storage classes of waveforms, presentation states, raw data, registrations and meshes (but not segmentations),
# reports, documents, and radiotherapy contours and plans.
_DICOM_NON_IMAGE = re.compile(rb"1\.2\.840\.10008\.5\.1\.4\.1\.1\.(9|11|66(?!\.[47])|88|104|481\.[35])(?!\d)")


@functools.cache
def _get_readers() -> dict[str, ImageReader | str]:
    """Return the registry, which maps each suffix to a reader or to its import path."""
    readers: dict[str, ImageReader | str] = {
        suffix: f"{__package__}.{module}:open_series"
        for module, suffixes in _SUFFIXES_BY_MODULE.items()
        for suffix in suffixes
    }
    for entry_point in importlib.metadata.entry_points(group=_ENTRY_POINT_GROUP):
        readers[_normalize_suffix(entry_point.name)] = entry_point.value
    return readers


def _normalize_suffix(suffix: str) -> str:
    return "." + suffix.lower().removeprefix(".")


def register_image_reader(suffixes: str | Iterable[str], reader: ImageReader) -> None:
    """Register an image reader in this process. The entry point group `graphdet.image_readers` does so for all.

    Args:
        suffixes: One or more file extensions, such as ".oir". The reader replaces an earlier one for the same suffix.
        reader: Takes a path and returns a list with one `RawImageArray` for each series in the file.
    """
    for suffix in [suffixes] if isinstance(suffixes, str) else suffixes:
        _get_readers()[_normalize_suffix(suffix)] = reader


def get_image_suffixes() -> tuple[str, ...]:
    """Return the lower-case extensions that have a reader."""
    return tuple(_get_readers())


def is_zarr_directory(path: Path) -> bool:
    """Return whether `path` is a Zarr store, or a group or array inside one."""
    return path.is_dir() and (
        path.suffix.lower() == ".zarr" or any((path / name).is_file() for name in _ZARR_METADATA_FILES)
    )


def is_plain_directory(path: Path) -> bool:
    """Return whether `path` is a directory that does not belong to a Zarr store."""
    return path.is_dir() and not is_zarr_directory(path)


def list_image_files(directory: Path) -> list[Path]:
    """List the files in `directory` that have an image extension, except the overlays that graphdet draws."""
    return [path for path in list_files(directory, get_image_suffixes()) if not _OVERLAY.search(path.name)]


def list_dicom_files(directory: Path) -> list[Path]:
    """List the DICOM images in `directory`, whatever their extensions."""
    return list(filter(is_dicom_image, list_files(directory, [""])))


def is_dicom_image(path: Path) -> bool:
    """Return whether `path` is a DICOM image. Scanners often use no extension, or an identifier with dots."""
    has_dicom_suffix = path.suffix.lower() == ".dcm"
    is_other_format = not has_dicom_suffix and path.name.lower().endswith(get_image_suffixes())
    if is_other_format or not path.is_file() or path.name.upper() == "DICOMDIR":
        return False
    with path.open("rb") as file:
        header = file.read(_DICOM_META_BYTES)
    is_dicom = has_dicom_suffix or header.startswith(b"DICM", _DICOM_PREAMBLE_BYTES)
    return is_dicom and not _DICOM_NON_IMAGE.search(header)


def is_stack(directory: Path) -> bool:
    """Return whether the file names in `directory` suggest that it holds the slices of a volume."""
    return bool(group_numbered_files(list_image_files(directory)) or list_dicom_files(directory))


def open_series(path: Path) -> list[RawImageArray]:
    """Open each series of a file or a directory of slices, without reading pixels where the format allows."""
    file_path = split_container_path(path)[0]
    file_path.stat()
    every_series = _open_directory(path) if is_plain_directory(path) else _find_reader(file_path)(path)
    if not every_series:
        raise InputError("the file contains no 2D or 3D image; give an image file.")
    for array in every_series:
        array.validate()
    return every_series


def _find_reader(path: Path) -> ImageReader:
    if is_zarr_directory(path):
        suffix = ".zarr"
    else:
        suffix = ".dcm" if is_dicom_image(path) else match_suffix(path, get_image_suffixes(), "read images")
    reader = _get_readers()[suffix]
    if not isinstance(reader, str):
        return reader
    try:
        return pkgutil.resolve_name(reader)
    except (ImportError, AttributeError) as error:
        raise InputError(f"the reader {reader} cannot be imported ({error}); reinstall its package.") from error


def _open_directory(directory: Path) -> list[RawImageArray]:
    if files := list_dicom_files(directory):
        from graphdet.io.images import dicom

        return dicom.open_files(files)
    groups = group_numbered_files(list_image_files(directory))
    if not groups:
        raise InputError("the directory has no DICOM files or numbered slices; give an image file.")
    return [_open_slices(group) for group in groups]


def _open_slices(paths: list[Path]) -> RawImageArray:
    files = arrange_numbered_files(paths)
    first = _open_slice(paths[0])

    def read_slice(index: tuple[int, ...]) -> np.ndarray:
        path = files.paths[index]
        image = _open_slice(path)
        if image.pixels.shape != first.pixels.shape:
            sizes = f"{format_shape(image.pixels.shape)}, but {paths[0].name} is {format_shape(first.pixels.shape)}"
            raise InputError(f"{path.name} is {sizes}; slices must have one size.")
        return image.array()

    shape = (*files.paths.shape, *first.pixels.shape)
    axes = files.axes + SPACE * len(first.shape) + (CHANNEL if first.stains else COLOR)
    if axes.count(SPACE) > 3:
        raise InputError("the directory holds volumes, not the slices of one; give the files.")
    read = make_plane_reader(files.paths.shape, read_slice)
    array = RawImageArray(shape, read, axes, first.grid, first.stains or (), first.nodata, first.palette)
    if SPACE not in files.axes:
        return array
    # Slices do not declare the distance between them.
    return array._replace(grid=Grid(), calibration=Calibration(first.spacing or (), first.unit))


def _open_slice(path: Path) -> Image:
    with wrap_read_errors(path, "image"):
        first, *others = open_series(path)
        if others or first.time_point_count > 1:
            raise InputError(
                "the file holds several images, so it is not a slice; give the files, not their directory."
            )
        return first.to_image(path)
