"""MetaImage and NRRD, through SimpleITK, as (z, y, x) arrays in ITK's LPS world coordinates."""

import functools
import itertools
import os
import re
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from graphdet.errors import STDERR_LOCK
from graphdet.graph import Grid
from graphdet.io.extras import import_optional
from graphdet.io.image import NamedSegment
from graphdet.io.images.calibration import compute_unit_factors, make_affine_grid
from graphdet.io.images.decoding import check_fits_in_memory
from graphdet.io.images.raw_array import CHANNEL, COLOR, SPACE, TIME, RawImageArray

_MAX_HEADER_LENGTH = 1 << 16
_MAX_DIRECTION_COSINE = 1e6
_COPIES_WHILE_DECODING = 2  # ITK's buffer and the array
_NRRD_COLOR_KINDS = {"rgb-color", "rgba-color", "3-color", "4-color"}


def open_series(path: Path) -> list[RawImageArray]:
    """Open the file's array. All its pixels are decoded on the first read."""
    with path.open(encoding="utf-8", errors="replace") as file:
        header = file.read(_MAX_HEADER_LENGTH)
    is_nrrd = path.suffix.lower() in (".nrrd", ".nhdr")
    if not is_nrrd:
        _check_directions(header)
    sitk = import_optional("SimpleITK")
    reader = sitk.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if is_nrrd else "MetaImageIO")
    reader.SetFileName(str(path))
    with _capture_stderr():
        reader.ReadImageInformation()
    shape = (*reader.GetSize()[::-1], reader.GetNumberOfComponents())
    check_fits_in_memory(
        shape, _COPIES_WHILE_DECODING * sitk.Image(1, 1, reader.GetPixelID()).GetSizeOfPixelComponent()
    )

    @functools.cache
    def decode() -> np.ndarray:
        with _capture_stderr():
            return sitk.GetArrayFromImage(reader.Execute()).reshape(shape)

    segments = _read_segments(reader)
    kinds = _read_nrrd_field(header, "kinds")
    spatial_dims = min(reader.GetDimension() - kinds.count("time"), 3)
    is_color = bool(_NRRD_COLOR_KINDS.intersection(kinds)) or (not kinds and shape[-1] in (3, 4))
    axes = TIME * (reader.GetDimension() - spatial_dims) + SPACE * spatial_dims + (COLOR if is_color else CHANNEL)
    # ITK reports a spacing of 1 for a file that declares none.
    has_spacing = not is_nrrd or _read_nrrd_field(header, "spacings") or _read_nrrd_field(header, "space directions")
    grid = _read_grid(reader, header, spatial_dims) if has_spacing else Grid()
    array = RawImageArray(shape, lambda region: decode()[region], axes, grid, segments=segments)
    return [array._replace(default_channels=range(3)) if is_color and shape[-1] > 3 else array]


def _read_grid(reader: Any, header: str, spatial_dims: int) -> Grid:
    """NRRD gives units either to the world axes or to the array axes. MetaImage has none."""
    dims = reader.GetDimension()
    steps = np.reshape(reader.GetDirection(), (dims, dims)) * reader.GetSpacing()
    affine = np.eye(spatial_dims + 1)
    affine[:-1, :-1] = steps[:spatial_dims, :spatial_dims][:, ::-1]
    affine[:-1, -1] = reader.GetOrigin()[:spatial_dims]
    world_units = _read_nrrd_field(header, "space units")
    axis_units = [unit for unit in _read_nrrd_field(header, "units") if unit]
    unit = None
    if len(world_units) == spatial_dims:
        factors, unit = compute_unit_factors(world_units[::-1])
        affine[:-1] *= factors[::-1, None]
    elif len(axis_units) >= spatial_dims:
        factors, unit = compute_unit_factors(axis_units[:spatial_dims][::-1])
        affine[:, :-1] *= factors
    return make_affine_grid(affine, unit, "LPS")


def _read_segments(reader: Any) -> tuple[NamedSegment, ...]:
    """Read the segments of 3D Slicer. Before version 4.11, each had a layer of its own and the value 1."""

    def get_field(index: int, name: str, default: object) -> str:
        key = f"Segment{index}_{name}"
        return reader.GetMetaData(key) if reader.HasMetaDataKey(key) else str(default)

    indices = itertools.takewhile(
        lambda index: get_field(index, "ID", "") or get_field(index, "Name", ""), range(1 << 16)
    )
    segments = tuple(
        NamedSegment(
            get_field(index, "Name", get_field(index, "ID", "")),
            int(get_field(index, "Layer", index)),
            int(get_field(index, "LabelValue", 1)),
        )
        for index in indices
    )
    if not all(0 <= segment.layer < reader.GetNumberOfComponents() and segment.value > 0 for segment in segments):
        raise ValueError("a segment has an invalid layer or label value")
    return segments


@contextmanager
def _capture_stderr() -> Iterator[None]:
    """Capture what ITK prints to standard error from C++, which is the cause of a failure that its exception omits."""
    with STDERR_LOCK, tempfile.TemporaryFile() as captured:
        original_stderr = os.dup(2)
        os.dup2(captured.fileno(), 2)
        try:
            yield
        except RuntimeError as error:
            captured.seek(0)
            cause = captured.readline().decode(errors="replace") or str(error).strip().split("\n")[-1]
            raise ValueError(cause) from None
        finally:
            os.dup2(original_stderr, 2)
            os.close(original_stderr)


def _check_directions(header: str) -> None:
    """ITK does not return from inverting a matrix whose products overflow."""
    fields = header.split("ElementDataFile")[0]
    for values in re.findall(r"^\s*(?:TransformMatrix|Rotation|Orientation)\s*=(.*)", fields, re.MULTILINE):
        if not (abs(np.array(values.split(), float)) < _MAX_DIRECTION_COSINE).all():
            raise ValueError(f"TransformMatrix ={values} holds no direction cosines")


def _read_nrrd_field(header: str, name: str) -> list[str]:
    """Return the words of a field of an NRRD header, which ends at the first blank line. ITK drops `space units`."""
    fields = header.partition("\n\n")[0] if header.startswith("NRRD") else ""
    match = re.search(rf"(?im)^{name}: (.*)", fields)
    return shlex.split(match[1].lower()) if match else []
