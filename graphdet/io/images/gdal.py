"""Georeferenced rasters, through rasterio: GeoTIFF, JPEG 2000, VRT, and images with world files."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphdet.errors import InputError
from graphdet.graph import Grid
from graphdet.io.channels import RGB_NAMES
from graphdet.io.crs import compute_metres_per_unit
from graphdet.io.extras import import_optional
from graphdet.io.file_sets import find_sidecars, find_world_files, list_vrt_sources
from graphdet.io.images.calibration import round_lengths
from graphdet.io.images.decoding import RegionReader, check_fits_in_memory, read_strips
from graphdet.io.images.raw_array import CHANNEL, COLOR, SPACE, RawImageArray
from graphdet.io.pixels import Region, find_no_data, to_ranges

# GDAL would otherwise choose among all its drivers by a file's content, and some of those are network clients.
DRIVER_BY_SUFFIX = {
    **dict.fromkeys([".tif", ".tiff", ".btf", ".tf2", ".tf8"], "GTiff"),
    **dict.fromkeys([".jp2", ".j2k"], "JP2OpenJPEG"),
    **dict.fromkeys([".jpg", ".jpeg"], "JPEG"),
    ".png": "PNG",
    ".vrt": "VRT",
}
# From the (row, column) of a pixel's centre to GDAL's (column, row), which counts from the image's corner.
INDEX_TO_GDAL = np.array([[0, 1, 0.5], [1, 0, 0.5], [0, 0, 1]])

_MIN_AUTHORITY_CONFIDENCE = 100  # percent; a lower one accepts a CRS with another datum, which may be 150 m off
_BILEVEL_PALETTE = [[0, 0, 0], [255, 255, 255]]  # GDAL reports this for any 1-bit image
_NON_VISIBLE_WORDS = {"edge", "infra", "near", "far", "coastal", "deep"}  # as in "red edge"


class BandLayout(NamedTuple):
    """The bands of a raster, indexed from 0.

    Attributes:
        names: The name of each band, or "".
        visible: Red, green and blue if the raster declares them, and otherwise all bands except alpha.
        alpha: The band that is 0 where there is no data, if any.
    """

    names: list[str]
    visible: list[int]
    alpha: int | None

    @classmethod
    def from_dataset(cls, dataset: Any) -> BandLayout:
        """Read the layout of a rasterio dataset. Band descriptions take precedence over colour interpretations."""
        descriptions = [description or "" for description in dataset.descriptions]
        roles = [interpretation.name for interpretation in dataset.colorinterp]
        # GDAL marks any four 8-bit bands as RGBA by default, so a described band is not alpha.
        is_alpha = [role == "alpha" and name.casefold() in ("", "alpha") for role, name in zip(roles, descriptions)]
        alpha = is_alpha.index(True) if any(is_alpha) else None
        others = [band for band in range(dataset.count) if band != alpha]
        names = [
            name or (role if role in (*RGB_NAMES, "alpha", "nir") else "") for name, role in zip(descriptions, roles)
        ]
        return cls(names, _find_rgb_bands(descriptions) or _find_rgb_bands(roles) or others, alpha)

    def make_array(
        self, shape: Sequence[int], read: RegionReader, grid: Grid, nodata: float | None = None
    ) -> RawImageArray:
        """Describe a (bands, rows, columns) array that has this layout."""
        is_one_image = len(self.visible) in (1, len(RGB_NAMES))
        array = RawImageArray(shape, read, (COLOR if is_one_image else CHANNEL) + 2 * SPACE, grid, self.names, nodata)
        needs_selection = is_one_image and self.visible != list(range(len(self.names)))
        return array._replace(default_channels=self.visible) if needs_selection else array


def _find_rgb_bands(names: Sequence[str]) -> list[int] | None:
    words = [set(re.findall("[a-z]+", name.casefold())) for name in names]
    matches = [
        [band for band, name in enumerate(names) if name.casefold() == color[0] or _names_color(words[band], color)]
        for color in RGB_NAMES
    ]
    return [bands[0] for bands in matches] if all(len(bands) == 1 for bands in matches) else None


def _names_color(words: set[str], color: str) -> bool:
    return color in words and not words & _NON_VISIBLE_WORDS


def open_series(path: Path) -> list[RawImageArray]:
    """Open a JPEG 2000 or VRT file."""
    return [open_raster(path, DRIVER_BY_SUFFIX[path.suffix.lower()])]


def open_raster(path: Path, driver: str) -> RawImageArray:
    """Open a raster with a GDAL `driver`. With an alpha or mask band, the values are float32 and NaN for no data."""
    check_sources_are_local(path, driver)
    with open_dataset(path, driver) as dataset:
        shape = (dataset.count, dataset.height, dataset.width)
        check_fits_in_memory((dataset.count, *dataset.block_shapes[0]), np.dtype(dataset.dtypes[0]).itemsize)
        layout = BandLayout.from_dataset(dataset)
        grid = make_map_grid(shape[1:], *read_georeference(dataset, path))
        palette = read_palette(dataset)
        is_masked = palette is None and (layout.alpha is not None or has_mask_band(dataset))
        nodata = dataset.nodata

    def read_dense(indices: list[range]) -> np.ndarray:
        # Closing the dataset releases GDAL's block cache, and leaves no handle for threads or forks to contend for.
        with open_dataset(path, driver) as dataset:
            if is_masked:
                return read_masked_window(dataset, indices, layout.alpha)
            return dataset.read([band + 1 for band in indices[0]], window=to_window(*indices[1:]))

    def read(region: Region) -> np.ndarray:
        return read_strips(to_ranges(region, shape), 1, read_dense)

    array = layout.make_array(shape, read, grid, None if is_masked else nodata)
    return array if palette is None else array.with_palette(palette)


def read_map_grid(path: Path, driver: str) -> Grid:
    """Read the georeference of an image whose pixels another library decodes."""
    with open_dataset(path, driver) as dataset:
        return make_map_grid(dataset.shape, *read_georeference(dataset, path))


@contextmanager
def open_dataset(path: Path, driver: str) -> Iterator[Any]:
    """Open a local file with rasterio, without running the Python code that a VRT may contain."""
    rasterio = import_optional("rasterio")
    # Unlike `catch_warnings`, a permanent filter is thread-safe.
    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
    with rasterio.Env(GDAL_VRT_ENABLE_PYTHON="NO"), rasterio.open(path.absolute(), driver=driver) as dataset:
        yield dataset


def check_sources_are_local(path: Path, driver: str) -> None:
    """Raise an `InputError` if a VRT refers to a URL or to a missing file, which GDAL would fetch or leave blank."""
    for source in list_vrt_sources(path) if driver == "VRT" else ():
        if not source.is_file():
            raise InputError(f"the source raster {source} is not a local file; restore it, or rebuild the VRT.")


def has_georeference_sidecar(path: Path) -> bool:
    """Return whether the image at `path` has a world file, or a GDAL `.aux.xml` file with a geotransform."""
    auxiliary_files = find_sidecars(path, [f"{path.suffix}.aux.xml"])
    return bool(find_world_files(path)) or any(b"<GeoTransform" in file.read_bytes() for file in auxiliary_files)


def read_georeference(dataset: Any, path: Path) -> tuple[Any, str | None]:
    """Return the geotransform of a `dataset`, or None without one; and its CRS as "EPSG:n" or WKT, or None."""
    if dataset.transform.is_identity:
        if world_files := find_world_files(path):
            raise InputError(f"the world file {world_files[0].name} is not six numbers; repair or remove it.")
        return None, None
    crs = dataset.crs
    if not crs and (projection_files := find_sidecars(path, [".prj"])):
        crs = import_optional("rasterio.crs").CRS.from_user_input(
            projection_files[0].read_text(errors="replace").strip()
        )
    if not crs:
        return dataset.transform, None
    code = crs.to_epsg(confidence_threshold=_MIN_AUTHORITY_CONFIDENCE)
    return dataset.transform, crs.to_wkt() if code is None else f"EPSG:{code}"


def make_map_grid(shape: Sequence[int], transform: Any, crs: str | None) -> Grid:
    """Return the grid of a geotransform. With a `crs`, the spacing is in metres on the ground at the image's centre."""
    if transform is None:
        return Grid()
    affine = np.reshape(transform, (3, 3)) @ INDEX_TO_GDAL
    center = affine[:2] @ [shape[0] / 2, shape[1] / 2, 1]
    steps = affine[:2, :2] if crs is None else compute_metres_per_unit(crs, *center) @ affine[:2, :2]
    return Grid(spacing=round_lengths(np.linalg.norm(steps, axis=0)), affine=affine, crs=crs, unit="m" if crs else None)


def read_palette(dataset: Any) -> np.ndarray | None:
    """Return the (N, 3) colours of a `dataset` that stores indices, and None for any other."""
    if dataset.count > 1 or dataset.colorinterp[0].name != "palette":
        return None
    palette = np.array(list(dataset.colormap(1).values()), np.uint8)[:, :3]
    return None if palette.tolist() == _BILEVEL_PALETTE else palette


def has_mask_band(dataset: Any) -> bool:
    """Return whether a `dataset` marks missing data in a mask band other than alpha."""
    return [flag.name for flag in dataset.mask_flag_enums[0]] == ["per_dataset"]


def to_window(rows: range, columns: range) -> tuple[tuple[int, int], tuple[int, int]]:
    """Return rasterio's window for adjacent `rows` and `columns`."""
    return (rows.start, rows.stop), (columns.start, columns.stop)


def read_masked_window(dataset: Any, indices: Sequence[range], alpha: int | None) -> np.ndarray:
    """Read the (bands, rows, columns) at `indices` as float32, with NaN where the `dataset` declares no data."""
    window = to_window(*indices[1:])
    stored = dataset.read([band + 1 for band in indices[0]], window=window)
    is_missing = find_no_data(np.moveaxis(stored, 0, -1), dataset.nodata)
    if alpha is not None:
        is_missing |= dataset.read(alpha + 1, window=window) == 0
    if has_mask_band(dataset):
        is_missing |= dataset.read_masks(1, window=window) == 0
    return np.where(is_missing, np.float32(np.nan), stored.astype(np.float32))
