"""Coordinate reference systems (CRS): parsing, reprojection, and distances on the ground."""

import functools
import math
import re
from typing import Any

import numpy as np

from graphdet.errors import InputError
from graphdet.io.extras import import_optional

LON_LAT = "EPSG:4326"
_WGS84_EQUATORIAL_RADIUS = 6378137.0  # metres
_WGS84_ECCENTRICITY_SQUARED = 0.00669437999014
_MAX_IGNORED_DISTORTION = 0.005  # below this, as in UTM, the projection's own metres are used, as surveyors do
_AUTHORITY_CODE = re.compile(
    r"(?:urn:(?:x-)?ogc:def:crs:|\+init=|https?://www\.opengis\.net/def/crs/)?([a-z_]+)[:/](?:[\d.]*[:/])?(\w+)",
    re.IGNORECASE,
)


def normalize_crs(crs: str) -> str:
    """Return a CRS as "AUTHORITY:code" if it is given by a code in any spelling, and otherwise as well-known text."""
    if crs.upper().endswith("CRS84"):
        return LON_LAT
    if match := _AUTHORITY_CODE.fullmatch(crs.strip()):
        return f"{match[1].upper()}:{match[2]}"
    return _parse_crs(crs).to_wkt()


def reproject_points(points: np.ndarray, source_crs: str, target_crs: str) -> np.ndarray:
    """Transform (N, 2 or 3) points from `source_crs` to `target_crs`. Returns (N, 3) points with z = 0."""
    x, y = points[:, :2].T
    if source_crs != target_crs and len(points) and normalize_crs(source_crs) != normalize_crs(target_crs):
        check_latitudes(points, source_crs)
        x, y = import_optional("rasterio.warp").transform(_parse_crs(source_crs), _parse_crs(target_crs), x, y)
    return np.column_stack([x, y, np.zeros(len(points))])


def check_latitudes(points: np.ndarray, crs: str) -> None:
    """Raise an `InputError` if `crs` is longitude and latitude, and the y of a point is not a latitude."""
    if normalize_crs(crs) == LON_LAT and (latitude := abs(points[:, 1]).max()) > 90:
        raise InputError(f"a point has a latitude of {latitude:g}, beyond 90 degrees; give the longitude first.")


def compute_metres_per_unit(crs: str, x: float, y: float) -> np.ndarray:
    """Return the (2, 2) matrix that converts a small (x, y) offset at the map position `x`, `y` in `crs` to metres."""
    if crs.upper() == LON_LAT:  # GeoJSON's CRS must work without GDAL
        return np.diag(_compute_metres_per_degree(y))
    system = _parse_crs(crs)
    if system.is_geographic:
        return np.diag(_compute_metres_per_degree(y))
    if not system.is_projected:
        return np.eye(2)
    nominal = np.eye(2) * system.linear_units_factor[1]
    try:
        longitudes, latitudes = import_optional("rasterio.warp").transform(
            system, LON_LAT, [x, x + 1, x], [y, y, y + 1]
        )
    except Exception:  # GDAL's errors have no public class; the position is outside the projection's domain
        return nominal
    degrees = np.array([longitudes[1:], latitudes[1:]]) - [longitudes[:1], latitudes[:1]]
    degrees[0] = (degrees[0] + 180) % 360 - 180
    actual = degrees * _compute_metres_per_degree(latitudes[0])[:, None]
    distortion = abs(np.linalg.norm(actual, axis=0) / nominal[0, 0] - 1).max()
    return actual if _MAX_IGNORED_DISTORTION < distortion < math.inf else nominal


@functools.lru_cache
def _parse_crs(crs: str) -> Any:
    # `CRS.from_user_input` would also open any file or URL that the text names.
    parser = import_optional("rasterio.crs").CRS
    text = LON_LAT if crs.upper().endswith("CRS84") else crs.strip()
    try:
        with import_optional("rasterio").Env():  # sends GDAL's messages to `logging`, not to standard error
            if match := _AUTHORITY_CODE.fullmatch(text):
                return parser.from_authority(match[1].upper(), match[2])
            return parser.from_proj4(text) if text.startswith("+proj=") else parser.from_wkt(text)
    except ValueError:
        raise InputError(f"the CRS '{crs[:60]}' is unknown; use a code such as EPSG:32633, or WKT.") from None


def _compute_metres_per_degree(latitude: float) -> np.ndarray:
    """Return the lengths of one degree of longitude and of latitude on the WGS 84 ellipsoid."""
    angle = math.radians(latitude)
    denominator = 1 - _WGS84_ECCENTRICITY_SQUARED * math.sin(angle) ** 2
    normal_radius = _WGS84_EQUATORIAL_RADIUS / math.sqrt(denominator)
    meridional_radius = normal_radius * (1 - _WGS84_ECCENTRICITY_SQUARED) / denominator
    return np.radians([normal_radius * math.cos(angle), meridional_radius])
