"""Georeferenced tiles as one image. A read opens only the tiles that it intersects, one at a time."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphdet.errors import InputError, wrap_read_errors
from graphdet.io.extras import import_optional
from graphdet.io.images import gdal
from graphdet.io.images.decoding import read_strips
from graphdet.io.images.raw_array import RawImageArray
from graphdet.io.pixels import Region, to_ranges
from graphdet.io.suffixes import match_suffix

_MAX_MISALIGNMENT = 0.05  # pixels; a tile that is this close to the mosaic's grid is copied, not interpolated
_MAX_AREA_RATIO = 200  # of the mosaic to its tiles; tiles from different cities would make an endless empty image
_POINTS_PER_EDGE = 21  # a straight edge is curved in another CRS
_WARP_MARGIN = 2  # pixels, beyond those that the interpolation of a window needs at the same resolution
_PLACEHOLDER_CRS = "EPSG:3857"  # GDAL needs a CRS to warp, even between grids in the same unnamed system


class _Tile(NamedTuple):
    path: Path
    driver: str
    shape: tuple[int, int]
    dtype: str
    transform: Any
    crs: str | None
    layout: gdal.BandLayout
    palette: np.ndarray | None


def open_mosaic(paths: Sequence[Path]) -> RawImageArray:
    """Open the tiles at `paths` as one (bands, rows, columns) float32 array; see `graphdet.io.read_mosaic`."""
    tiles = list(map(_read_tile_header, paths))
    for tile in tiles:
        _check_compatible(tile, tiles[0])
    crs = Counter(tile.crs for tile in tiles).most_common(1)[0][0]
    finest = _find_finest_tile([tile for tile in tiles if tile.crs == crs])

    # The mosaic extends the grid of the finest tile. Each box is ((top, left), (bottom, right)).
    boxes = np.array([_compute_box(tile, finest.transform, crs) for tile in tiles])
    top, left = boxes[:, 0].min(0).tolist()
    boxes -= [top, left]
    transform = finest.transform @ finest.transform.translation(left, top)
    layout = tiles[0].layout._replace(names=tiles[0].layout.names[: _count_data_bands(tiles[0])])
    shape = (len(layout.names), *boxes[:, 1].max(0).tolist())
    if math.prod(shape[1:]) > _MAX_AREA_RATIO * np.prod(boxes[:, 1] - boxes[:, 0], 1, float).sum():
        raise InputError(
            f"the tiles from {paths[0]} to {paths[-1]} cover less than 1/{_MAX_AREA_RATIO} of their bounding box; "
            "make one mosaic for each area."
        )

    def read(region: Region) -> np.ndarray:
        bands, rows, columns = to_ranges(region, shape)
        pixels = np.full((len(bands), len(rows), len(columns)), np.nan, np.float32)
        row_limits, column_limits = np.searchsorted(rows, boxes[..., 0]), np.searchsorted(columns, boxes[..., 1])
        is_intersected = (np.ptp(row_limits, 1) > 0) & (np.ptp(column_limits, 1) > 0)
        for index in np.flatnonzero(is_intersected):
            row_span, column_span = slice(*row_limits[index]), slice(*column_limits[index])
            target = pixels[:, row_span, column_span]
            if np.isnan(target).any():
                values = _read_tile(tiles[index], [bands, rows[row_span], columns[column_span]], transform, crs)
                np.copyto(target, values, where=np.isnan(target))
        return pixels

    array = layout.make_array(shape, read, gdal.make_map_grid(shape[1:], transform, crs))
    return array if tiles[0].palette is None else _apply_palette(array, tiles[0].palette)


def _read_tile_header(path: Path) -> _Tile:
    with wrap_read_errors(path, "image"):
        path.stat()
        driver = gdal.DRIVER_BY_SUFFIX[match_suffix(path, gdal.DRIVER_BY_SUFFIX, "make a mosaic from files")]
        gdal.check_sources_are_local(path, driver)
        with gdal.open_dataset(path, driver) as dataset:
            transform, crs = gdal.read_georeference(dataset, path)
            if transform is None:
                raise InputError(
                    "the tile has no georeference, so its position in a mosaic is unknown; "
                    "add a world file, save it as a GeoTIFF, or omit it."
                )
            layout, palette = gdal.BandLayout.from_dataset(dataset), gdal.read_palette(dataset)
            return _Tile(path, driver, dataset.shape, dataset.dtypes[0], transform, crs, layout, palette)


def _check_compatible(tile: _Tile, first: _Tile) -> None:
    if (tile.crs is None) != (first.crs is None):
        without, other = (tile, first) if tile.crs is None else (first, tile)
        raise InputError(f"{without.path} has no CRS, but {other.path} has one; add a .prj file, or omit the tile.")
    has_same_palette = np.array_equal(np.asarray(tile.palette), np.asarray(first.palette))
    if _describe_bands(tile) != _describe_bands(first) or not has_same_palette:
        raise InputError(
            f"{tile.path} has {_describe_bands(tile)}, but {first.path} has {_describe_bands(first)}; "
            "convert the tiles to the same bands, data type and palette."
        )


def _describe_bands(tile: _Tile) -> str:
    """Describe what must be equal in all tiles. An alpha band after the others may be present in only some."""
    return f"{_count_data_bands(tile)} bands of {tile.dtype} (displayed: {tile.layout.visible})"


def _count_data_bands(tile: _Tile) -> int:
    count = len(tile.layout.names)
    return count - (tile.layout.alpha == count - 1)


def _find_finest_tile(tiles: Sequence[_Tile]) -> _Tile:
    """Return the first tile whose pixel area is the smallest, apart from rounding."""
    areas = np.array([abs(tile.transform.determinant) for tile in tiles])
    return tiles[np.isclose(areas, areas.min(), atol=0).argmax()]


def _map_outline(shape: Sequence[int], source: tuple[Any, str | None], target: tuple[Any, str | None]) -> np.ndarray:
    """Map the outline of a raster of this `shape` between two (geotransform, CRS) grids, as (2, N) rows and columns."""
    along = np.linspace(0, 1, _POINTS_PER_EDGE)
    ends = np.repeat([0, 1], _POINTS_PER_EDGE)
    rows, columns = np.r_[along, along, ends] * shape[0], np.r_[ends, along, along] * shape[1]
    x, y = source[0] @ (columns, rows)
    if source[1] != target[1]:
        x, y = np.array(import_optional("rasterio.warp").transform(source[1], target[1], x, y))
    return np.array(~target[0] @ (x, y))[::-1]


def _compute_box(tile: _Tile, transform: Any, crs: str | None) -> np.ndarray:
    """Return the range of the pixels of a grid whose centres the `tile` may cover."""
    with wrap_read_errors(tile.path, "image"):
        outline = _map_outline(tile.shape, (tile.transform, tile.crs), (transform, crs))
        if not np.isfinite(outline).all():
            raise InputError("the tile lies outside the area of the mosaic's CRS; omit it.")
    return np.array([np.ceil(outline.min(1) - 0.5), np.floor(outline.max(1) + 0.5)], int)


def _find_offset(tile: _Tile, transform: Any, crs: str | None) -> np.ndarray | None:
    """Return the (row, column) of the tile's first pixel in a grid, or None if their pixels do not coincide."""
    if tile.crs != crs:
        return None
    corners = np.array([[0, 0, tile.shape[0]], [0, tile.shape[1], 0]])
    shifts = np.array((~transform @ tile.transform) @ tuple(corners[::-1]))[::-1] - corners
    offset = shifts[:, 0].round().astype(int)
    return offset if abs(shifts - offset[:, None]).max() <= _MAX_MISALIGNMENT else None


def _read_tile(tile: _Tile, indices: list[range], transform: Any, crs: str | None) -> np.ndarray:
    """Read the (bands, rows, columns) at `indices` of the mosaic from one `tile`, with NaN where it has no data."""
    offset = _find_offset(tile, transform, crs)

    def read_dense(dense_indices: list[range]) -> np.ndarray:
        bands, rows, columns = dense_indices
        with gdal.open_dataset(tile.path, tile.driver) as dataset:
            if offset is None:
                window_transform = transform @ transform.translation(columns.start, rows.start)
                return _warp_window(dataset, tile, bands, (len(rows), len(columns)), window_transform, crs)
            shifted = [range(span.start - start, span.stop - start) for span, start in zip([rows, columns], offset)]
            return gdal.read_masked_window(dataset, [bands, *shifted], tile.layout.alpha)

    with wrap_read_errors(tile.path, "image"):
        return read_strips(indices, 1, read_dense)


def _warp_window(
    dataset: Any, tile: _Tile, bands: range, shape: tuple[int, int], transform: Any, crs: str | None
) -> np.ndarray:
    """Resample a `tile` to a window with this `shape`, geotransform and CRS."""
    warp = import_optional("rasterio.warp")
    warped = np.full((len(bands), *shape), np.nan, np.float32)
    outline = _map_outline(shape, (transform, crs), (tile.transform, tile.crs))
    rows, columns = (
        range(max(math.floor(along.min()) - _WARP_MARGIN, 0), min(math.ceil(along.max()) + _WARP_MARGIN, size))
        for along, size in zip(outline, tile.shape)
    )
    if rows and columns:
        warp.reproject(
            gdal.read_masked_window(dataset, [bands, rows, columns], tile.layout.alpha),
            warped,
            src_transform=tile.transform @ tile.transform.translation(columns.start, rows.start),
            src_crs=tile.crs or _PLACEHOLDER_CRS,
            src_nodata=np.nan,
            dst_transform=transform,
            dst_crs=crs or _PLACEHOLDER_CRS,
            dst_nodata=np.nan,
            # One band may hold labels, which must not be interpolated.
            resampling=warp.Resampling.nearest if _count_data_bands(tile) == 1 else warp.Resampling.bilinear,
            # GDAL would derive these from each window, so that neighbouring windows would differ.
            XSCALE=1,
            YSCALE=1,
            tolerance=0,
        )
    return warped


def _apply_palette(array: RawImageArray, palette: np.ndarray) -> RawImageArray:
    """Convert indices to colours. The gaps get a last entry that is NaN."""
    indexed = array._replace(read=lambda region: np.nan_to_num(array.read(region), nan=len(palette)).astype(int))
    colors = np.vstack([palette, np.full(3, np.nan)]).astype(np.float32)
    return indexed.with_palette(colors)._replace(palette=palette)
