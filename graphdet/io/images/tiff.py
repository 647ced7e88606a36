"""TIFF, through tifffile: plain, multi-page, ImageJ, OME, LSM and ScanImage. GDAL reads a georeferenced TIFF."""

import functools
import math
import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from graphdet.io.extras import import_optional
from graphdet.io.images import gdal, tiff_metadata
from graphdet.io.images.decoding import (
    MAX_EAGER_VALUES,
    RegionReader,
    check_fits_in_memory,
    make_raw_reader,
    suppress_logs,
)
from graphdet.io.images.raw_array import CHANNEL, COLOR, SPACE, TIME, RawImageArray, classify_axes, infer_axes
from graphdet.io.images.tiff_damage import check_complete
from graphdet.io.pixels import Region, to_ranges, to_slice

SeriesDecoder = Callable[[range], np.ndarray]  # returns one whole series, or several stacked

_ALPHA_SAMPLES = {tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA}
_UNNAMED_LETTERS = "QI"  # tifffile's letters for an axis without a declared type
_LSM_POSITION_LETTERS = "MP"  # mosaic tiles and stage positions
_PREVIEW_NAMES = ("thumbnail", "label", "macro", "label image", "macro image")
_GEOTRANSFORM_TAGS = ("ModelPixelScaleTag", "ModelTransformationTag")  # control points alone define no affine


def open_series(path: Path) -> list[RawImageArray]:
    """Open each series of the file, except previews and the coarser levels of a pyramid."""
    with suppress_logs(tifffile.logger()), tifffile.TiffFile(path) as file:
        check_complete(file)
        indices = [index for index, series in enumerate(file.series) if index == 0 or not _is_preview(series)]
        first = file.series[0]
        if len(indices) == 1 and first.shape == first.keyframe.shape and _is_georeferenced(path, file):
            return [gdal.open_raster(path, "GTiff")]

        decode = _make_series_decoder(file)
        are_single_pages = all(series.shape == first.shape == series.keyframe.shape for series in file.series)
        if len(file.series) > 1 and are_single_pages and not file.is_ome:
            # tifffile reports a stack that was written one page at a time as one series per page.
            pages = range(len(file.series))
            shape = (len(pages), *first.shape)
            check_fits_in_memory(shape, first.dtype.itemsize)
            return [_describe_series(file, 0, shape, "Z" + first.axes, lambda region: decode(pages)[region])]

        arrays = []
        for index in indices:
            series = file.series[index]
            array = _describe_series(file, index, series.shape, series.axes, _make_reader(path, file, index, decode))
            position_letters = _LSM_POSITION_LETTERS if file.is_lsm else ""
            arrays += array.split_series(
                [axis for axis, letter in enumerate(series.axes) if letter in position_letters]
            )
        return arrays


def _is_georeferenced(path: Path, file: Any) -> bool:
    return any(name in file.pages.first.tags for name in _GEOTRANSFORM_TAGS) or gdal.has_georeference_sidecar(path)


def _is_preview(series: Any) -> bool:
    has_preview_name = series.kind != "shaped" and str(series.name).lower() in _PREVIEW_NAMES
    return has_preview_name or series.keyframe.is_reduced or series.keyframe.is_mask


def _describe_series(file: Any, index: int, shape: Sequence[int], letters: str, read: RegionReader) -> RawImageArray:
    """Combine a series with its metadata. `letters` are tifffile's names for its axes."""
    series = file.series[index]
    page = series.keyframe
    alpha_count = sum(sample in _ALPHA_SAMPLES for sample in page.extrasamples) if "S" in letters else 0
    is_rgb = page.samplesperpixel - alpha_count == 3 or page.photometric == tifffile.PHOTOMETRIC.RGB
    array = RawImageArray(
        shape,
        read,
        _classify_axes(letters, shape, is_rgb),
        channel_names=tiff_metadata.read_channel_names(file, index, letters),
        nodata=tiff_metadata.read_nodata(page),
        name=series.name if file.is_ome else "",
        calibration=tiff_metadata.read_calibration(file, index),
    )
    if series.is_multifile or page.parent is not file:
        paths = {each.parent.filehandle.path for each in series if each is not None}
        array = array._replace(files=frozenset(Path(path).resolve() for path in paths))

    visible_samples = range(3 if is_rgb else page.samplesperpixel - alpha_count)
    if "S" in letters and len(visible_samples) < page.samplesperpixel:
        if "C" in letters or not is_rgb:
            array = array.select_indices(letters.index("S"), visible_samples)
        else:  # the other samples stay available: they may be infrared, or the fourth slice of a stack
            array = array._replace(default_channels=visible_samples)
    if file.is_scanimage and "Z" in letters:
        array = _split_scanimage_volumes(array, file)
    if not file.is_imagej and not file.is_lsm:  # their palettes only select how the values are displayed
        array = _apply_photometric_interpretation(array, page)
    return array.with_orientation(page.tags.valueof("Orientation"))


def _classify_axes(letters: str, shape: Sequence[int], is_rgb: bool) -> str:
    if len(letters) > 3 and set(letters) <= set(_UNNAMED_LETTERS + "YX") and COLOR not in infer_axes(shape):
        return infer_axes(shape)
    types = dict.fromkeys(_UNNAMED_LETTERS, TIME if "Z" in letters else SPACE) | {"S": COLOR if is_rgb else CHANNEL}
    return "".join(types.get(letter) or classify_axes(letter) for letter in letters)


def _split_scanimage_volumes(array: RawImageArray, file: Any) -> RawImageArray:
    """Split the first axis, in which tifffile joins all volumes of a recording, into time points and slices."""
    slice_count = tiff_metadata.get_scanimage_setting(file, "hStackManager.actualNumSlices", "hStackManager.numSlices")
    if tiff_metadata.get_scanimage_setting(file, "hStackManager.enable") is False:
        slice_count = 1
    if not slice_count or array.shape[0] <= slice_count:
        return array
    flyback_frames = 0
    if tiff_metadata.get_scanimage_setting(file, "hFastZ.enable"):
        flyback_frames = tiff_metadata.get_scanimage_setting(file, "hFastZ.numDiscardFlybackFrames") or 0
    starts = range(0, array.shape[0] - slice_count + 1, slice_count + flyback_frames)

    def read(region: Region) -> np.ndarray:
        volumes = [range(start, start + slice_count)[region[1]] for start in starts[region[0]]]
        return np.stack([array.read((to_slice(slices), *region[2:])) for slices in volumes])

    return array._replace(shape=(len(starts), slice_count, *array.shape[1:]), read=read, axes=TIME + array.axes)


def _apply_photometric_interpretation(array: RawImageArray, page: Any) -> RawImageArray:
    if page.photometric == tifffile.PHOTOMETRIC.PALETTE and page.colormap is not None:
        palette = page.colormap.T
        if palette.max() > 255:  # the standard has 16 bits, of which writers fill the upper 8
            palette = palette >> 8
        return array.with_palette(palette.astype(np.uint8))
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and page.dtype.kind in "bu":
        return array._replace(read=lambda region: ~array.read(region), nodata=None)
    return array


def _make_reader(path: Path, file: Any, index: int, decode: SeriesDecoder) -> RegionReader:
    series = file.series[index]
    shape = series.shape
    is_large = math.prod(shape) > MAX_EAGER_VALUES
    if is_large and series.dataoffset is not None:
        return make_raw_reader(path, shape, series.dtype.newbyteorder(file.byteorder), series.dataoffset)
    check_fits_in_memory(series.keyframe.chunks, series.dtype.itemsize)

    @functools.cache
    def open_as_zarr(process_id: int) -> Any:
        """Open the file once in each process, since forked workers would use one file position."""
        return import_optional("zarr").open(tifffile.imread(path, aszarr=True, series=index, level=0), mode="r")

    def read(region: Region) -> np.ndarray:
        if not is_large or tuple(map(len, to_ranges(region, shape))) == shape:
            return decode(range(index, index + 1))[region]
        with suppress_logs(tifffile.logger()):
            return open_as_zarr(os.getpid())[region]

    return read


def _make_series_decoder(file: Any) -> SeriesDecoder:
    """The decoder reuses the parsed header, which is slow to read for hundreds of series, and caches one result."""
    lock = threading.Lock()

    @functools.lru_cache(1)
    def decode(indices: range) -> np.ndarray:
        with lock, suppress_logs(tifffile.logger()):
            file.filehandle.open()
            try:
                arrays = [file.series[index].asarray().reshape(file.series[index].shape) for index in indices]
            finally:
                file.close()
        return arrays[0] if len(arrays) == 1 else np.stack(arrays)

    return decode
