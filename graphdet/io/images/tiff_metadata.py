"""The spacing, channel names and no-data value that ImageJ, OME, LSM, ScanImage and GDAL add to a TIFF."""

from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

import cachetools
import numpy as np
import tifffile

from graphdet.graph.units import get_unit_factor
from graphdet.io.images.calibration import Calibration

_MIN_LSM_STEP = 1e-12  # metres; a file with one slice has a smaller placeholder
_MAX_STEP_VARIATION = 0.01  # relative


def read_calibration(file: Any, series: int) -> Calibration:
    """Read the pixel sizes of one `series` of an open `tifffile.TiffFile`.

    The resolution tags alone describe a printed page, so they count only with the metadata of a microscopy format.
    """
    if file.is_ome:
        return _read_ome_calibration(_get_ome_pixels(file, series))
    if file.is_lsm:
        steps = [file.lsm_metadata[f"VoxelSize{axis}"] for axis in "ZYX"]
        return Calibration.from_metres([step * (step > _MIN_LSM_STEP) for step in steps])
    page = file.series[0].keyframe
    plane_steps = [1 / resolution if resolution else None for resolution in page.resolution[::-1]]
    if file.is_scanimage:
        is_calibrated = page.resolutionunit == tifffile.RESUNIT.CENTIMETER
        plane_steps = [step * get_unit_factor("cm", "um") if step and is_calibrated else None for step in plane_steps]
        return Calibration.from_steps([_read_scanimage_z_step(file), *plane_steps], "um")
    entries = file.imagej_metadata or {}
    if not {"unit", "spacing"} & entries.keys():
        return Calibration()
    # ImageJ omits the z step of a stack if it is 1.
    z_step = entries.get("spacing", 1.0 if set("ZIQ") & set(file.series[0].axes) else None)
    return Calibration.from_steps([z_step, *plane_steps], [entries.get(key) for key in ("zunit", "yunit", "unit")])


def read_channel_names(file: Any, series: int, letters: str) -> list[str]:
    """Read the channel names of one `series`, whose axes have tifffile's `letters`. The list is empty without any."""
    if file.is_ome:
        channels = _get_ome_pixels(file, series).findall("{*}Channel")
        names = [channel.get("Name") or channel.get("Fluor", "") for channel in channels]
        return names if any(names) else []
    if file.is_lsm:
        return (file.lsm_metadata.get("ChannelColors") or {}).get("ColorNames", [])
    if file.is_imagej and "C" in letters:
        # ImageJ has a label for each plane, and the channels vary fastest.
        labels = file.imagej_metadata.get("Labels", [])
        channel_count = file.series[series].shape[letters.index("C")]
        return [str(label).partition("\n")[0] for label in labels[:channel_count]]
    if file.gdal_metadata:
        items = ElementTree.fromstring(file.gdal_metadata).findall("Item[@role='description']")
        return [item.text or "" for item in items]
    return []


def read_nodata(page: Any) -> float | None:
    """Read the no-data value in GDAL's tag, if the `page` has one."""
    with suppress(ValueError):
        return float(page.tags.valueof("GDAL_NODATA", "").replace(",", "."))
    return None


def get_scanimage_setting(file: Any, *names: str) -> Any:
    """Return the first of the ScanImage settings with these `names` that the file has, or None."""
    settings = (file.scanimage_metadata or {}).get("FrameData", {})
    return next((settings[f"SI.{name}"] for name in names if settings.get(f"SI.{name}") not in (None, [])), None)


def _read_scanimage_z_step(file: Any) -> float | None:
    """Return the distance between slices in micrometres, or None if it varies."""
    depths = np.ravel(get_scanimage_setting(file, "hStackManager.zs") or [])
    steps = np.diff(depths)
    steps = steps[steps != 0]  # a depth is repeated for each of its frames
    if len(steps):
        return steps.mean() if np.ptp(steps) <= _MAX_STEP_VARIATION * abs(steps).max() else None
    if get_scanimage_setting(file, "hStackManager.enable") is False:
        return None
    return get_scanimage_setting(file, "hStackManager.actualStackZStepSize", "hStackManager.stackZStepSize")


def _get_ome_pixels(file: Any, series: int) -> ElementTree.Element:
    elements = _parse_ome(file.ome_metadata)
    return elements[series] if series < len(elements) else ElementTree.Element("Pixels")


@cachetools.cached(cachetools.LRUCache(1))  # a plate has hundreds of series
def _parse_ome(description: str) -> list[ElementTree.Element]:
    return ElementTree.fromstring(description).findall("{*}Image/{*}Pixels")


def _read_ome_calibration(pixels: ElementTree.Element) -> Calibration:
    axes = "ZYX" if pixels.get("PhysicalSizeY") else "ZXX"  # writers give one size for square pixels
    steps = [float(pixels.get(f"PhysicalSize{axis}") or 0) for axis in axes]
    return Calibration.from_steps(steps, [pixels.get(f"PhysicalSize{axis}Unit", "um") for axis in axes])
