"""Minimal-path search for a vessel between two points of an image.

The region around the points is resampled to a small isotropic grid. The cost of a cell falls with its multi-scale
ridge response (a Laplacian of Gaussian), and Dijkstra's algorithm finds the path of least cost.
"""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage, sparse

from graphdet.editing.cross_sections import measure_cross_sections
from graphdet.errors import InputError, format_shape
from graphdet.graph import Graph, simplify_curves
from graphdet.io import Image
from graphdet.io.pixels import Region, find_no_data

MIN_PATH_LENGTH = 1.0  # pixels

_MAX_CELLS = 50_000  # per search, which keeps it interactive
_MAX_REGION_PIXELS = 1 << 30
_MIN_MARGIN = {2: 40, 3: 18}  # pixels around the points, to include the background of a thick vessel
_MARGIN_FRACTION = 0.5  # of the distance between the points
_MAX_CELL_SIZE = 2.5  # pixels; with larger cells, each half of the path is searched again
_MAX_HALF_SPAN_FRACTION = 0.9  # each half must span less than this fraction of the whole, so that recursion ends
_SIGMAS = np.array([1.2, 2.2, 4.0, 8.0])  # cells
_SIGMA_EXPONENT = 0.75  # responses are divided by this power of sigma, or paths drift to thick vessels nearby
_GRADIENT_PENALTY = 1.0  # distinguishes the wall of a thick vessel from a thin vessel
_BACKGROUND_RESPONSE = 0.4  # relative to the response at the two points; sets the cost of crossing a gap
_MAX_RESPONSE = 1.5  # on the same scale, so that a brighter vessel nearby does not attract the path
_SMOOTHING_SIGMA = 1.5  # cells along the path
_SIMPLIFICATION_TOLERANCE = 0.7  # pixels
_RADIUS_TOLERANCE = 0.2
_RAY_SAMPLES_PER_READ = 32  # the bounding box of a whole ray could be the whole volume


class _SearchRegion(NamedTuple):
    """The image around two points. Positions are physical: array indices times the spacing."""

    intensity: np.ndarray
    origin: np.ndarray  # the position of the first pixel of `intensity`
    spacing: np.ndarray  # of `intensity`, which may be strided
    cell_size: float

    def to_cell_indices(self, positions: np.ndarray) -> np.ndarray:
        """Return the (K, D) indices of the cells at `positions`. They may be out of bounds."""
        return ((positions - self.origin) / self.cell_size).round().astype(int)


def vessel_path(
    image: Image, start: ArrayLike, end: ArrayLike, dark: bool | None = None, vessel_points: np.ndarray | None = None
) -> Graph:
    """Trace a vessel from one point to another. Only the pixels around them are read.

    Args:
        image: A 2D or 3D image. Its channels are averaged.
        start: The first point, in array indices.
        end: The last point, in array indices.
        dark: Whether vessels are darker than their background. By default, this is estimated at the two points.
        vessel_points: (K, D) further points on vessels, such as a graph's nodes, that improve that estimate.

    Returns:
        A chain of edges, with nodes in order from `start` to `end`, and radii in the unit of the image's spacing.

    Raises:
        InputError: If a point is outside the image, or the points coincide or are too far apart.
    """
    endpoints = np.array([start, end], float)
    description = f"start={endpoints[0].round(1).tolist()}, end={endpoints[1].round(1).tolist()}"
    # A predicted node may lie half a pixel beyond the border.
    if endpoints.shape != (2, len(image.shape)) or not ((endpoints >= -1) & (endpoints <= image.shape)).all():
        raise InputError(f"both points must lie in the image of {format_shape(image.shape)}; got {description}.")
    if np.linalg.norm(endpoints[1] - endpoints[0]) < MIN_PATH_LENGTH:
        raise InputError(f"the two points must be at least {MIN_PATH_LENGTH:g} pixel apart; got {description}.")
    spacing = np.array(image.spacing or (1.0,) * len(image.shape))
    vessel_positions = (endpoints[:0] if vessel_points is None else vessel_points) * spacing
    positions, radii = _trace_vessel(image, spacing, endpoints * spacing, dark, vessel_positions)

    nodes = (positions / spacing).clip(-0.5, np.subtract(image.shape, 0.5))
    nodes[[0, -1]] = endpoints
    chain = Graph(nodes, _make_chain_edges(len(nodes)), (radii[:-1] + radii[1:]) / 2, spacing=image.spacing)
    tolerance = _SIMPLIFICATION_TOLERANCE * _get_in_plane_pixel_size(spacing)
    branch = simplify_curves(chain, tolerance, radius_tolerance=_RADIUS_TOLERANCE).branches[0]
    return Graph(branch.points, _make_chain_edges(len(branch.points)), branch.radius, **image.grid._asdict())


def find_peak_along_ray(image: Image, near: ArrayLike, far: ArrayLike, dark: bool = False) -> np.ndarray:
    """Return the indices of the voxel that a maximum-intensity projection shows along a view ray.

    Args:
        image: A volume.
        near: The point at which the ray enters the volume, in array indices.
        far: The point at which it leaves.
        dark: Find the minimum instead.
    """
    sample_count = int(np.abs(np.subtract(far, near)).max()) + 2
    samples = np.linspace(np.asarray(near), np.asarray(far), sample_count).round().astype(int)
    samples = samples.clip(0, np.subtract(image.shape, 1))
    values = []
    for chunk in np.array_split(samples, sample_count // _RAY_SAMPLES_PER_READ + 1):
        low = chunk.min(0)
        intensity = _read_intensity(image, tuple(map(slice, low.tolist(), (chunk.max(0) + 1).tolist())))
        values.append(intensity[tuple((chunk - low).T)])
    profile = ndimage.gaussian_filter1d(np.concatenate(values), 1)
    return samples[profile.argmin() if dark else profile.argmax()].astype(float)


def _make_chain_edges(node_count: int) -> np.ndarray:
    return np.arange(node_count - 1)[:, None] + np.arange(2)


def _get_in_plane_pixel_size(spacing: np.ndarray) -> float:
    return float(np.sort(spacing)[(len(spacing) - 1) // 2])


def _trace_vessel(
    image: Image, spacing: np.ndarray, endpoints: np.ndarray, dark: bool | None, vessel_positions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (K, D) physical positions and (K,) radii along the vessel between two physical `endpoints`."""
    pixel_size = _get_in_plane_pixel_size(spacing)
    region = _read_search_region(image, spacing, endpoints, pixel_size)
    responses = _compute_ridge_responses(_resample_to_cells(region))
    end_cells = region.to_cell_indices(endpoints).clip(0, np.subtract(responses.shape[1:], 1))
    if dark is None:
        dark = _has_dark_vessels(responses, np.concatenate([end_cells, region.to_cell_indices(vessel_positions)]))
    sign = -1 if dark else 1
    responses *= sign * _SIGMAS.reshape(-1, *[1] * len(spacing)) ** -_SIGMA_EXPONENT

    cells = _find_minimal_path(_compute_costs(responses.max(0), end_cells), end_cells)
    positions = np.concatenate([endpoints[:1], region.origin + cells[1:-1] * region.cell_size, endpoints[1:]])
    if region.cell_size > _MAX_CELL_SIZE * pixel_size and len(cells) > 2 and _can_bisect(positions):
        middle = positions[len(positions) // 2]
        first = _trace_vessel(image, spacing, np.stack([endpoints[0], middle]), dark, vessel_positions)
        second = _trace_vessel(image, spacing, np.stack([middle, endpoints[1]]), dark, vessel_positions)
        return np.concatenate([first[0], second[0][1:]]), np.concatenate([first[1], second[1][1:]])

    scale = float(np.median(np.take(_SIGMAS, responses[:, *cells.T].argmax(0)))) * region.cell_size
    centreline = _smooth_path(positions) - region.origin
    centres, radii = measure_cross_sections(sign * region.intensity, region.spacing, centreline, scale, pixel_size)
    positions[1:-1] = centres[1:-1] + region.origin
    return _smooth_path(positions), radii


def _has_dark_vessels(responses: np.ndarray, vessel_cells: np.ndarray) -> bool:
    vessel_cells = vessel_cells[((vessel_cells >= 0) & (vessel_cells < responses.shape[1:])).all(1)]
    votes = responses[:, *vessel_cells.T].sum(0)
    # A majority vote, because the border of an image has a strong response.
    return bool((np.sign(votes).sum() or votes.sum()) < 0)


def _can_bisect(positions: np.ndarray) -> bool:
    half_spans = np.linalg.norm(positions[[0, -1]] - positions[len(positions) // 2], axis=1)
    return bool(half_spans.max() < _MAX_HALF_SPAN_FRACTION * np.linalg.norm(positions[-1] - positions[0]))


def _read_search_region(image: Image, spacing: np.ndarray, endpoints: np.ndarray, pixel_size: float) -> _SearchRegion:
    distance = float(np.linalg.norm(endpoints[1] - endpoints[0]))
    margin = max(_MARGIN_FRACTION * distance, _MIN_MARGIN[len(spacing)] * pixel_size)
    low = np.floor((endpoints.min(0) - margin) / spacing).astype(int).clip(0)
    high = np.minimum(np.ceil((endpoints.max(0) + margin) / spacing).astype(int) + 1, image.shape)
    if np.prod(high - low, dtype=float) > _MAX_REGION_PIXELS:
        raise InputError(
            f"the two points are too far apart ({distance / pixel_size:.0f} pixels); trace the vessel in shorter steps."
        )
    cell_size = max(float(np.prod((high - low) * spacing) / _MAX_CELLS) ** (1 / len(spacing)), pixel_size)
    strides = (cell_size / spacing / 2).astype(int).clip(1)
    intensity = _read_intensity(image, tuple(map(slice, low.tolist(), high.tolist(), strides.tolist())))
    return _SearchRegion(intensity, low * spacing, strides * spacing, cell_size)


def _read_intensity(image: Image, region: Region) -> np.ndarray:
    """Return the mean of the channels, with no-data pixels set to the median of the others."""
    values = image.pixels[region]
    is_missing = find_no_data(values, image.nodata)
    with np.errstate(over="ignore", invalid="ignore"):
        intensity = values.mean(-1, dtype=np.float32)
    if is_missing.any():
        intensity[is_missing] = 0 if is_missing.all() else np.median(intensity[~is_missing])
    return intensity


def _resample_to_cells(region: _SearchRegion) -> np.ndarray:
    pixels_per_cell = region.cell_size / region.spacing
    shape = (np.subtract(region.intensity.shape, 1) / pixels_per_cell).astype(int) + 1
    smoothed = ndimage.gaussian_filter(region.intensity, (pixels_per_cell - 1).clip(0) / 2, truncate=2)
    return ndimage.affine_transform(smoothed, pixels_per_cell, output_shape=tuple(shape), order=1, mode="nearest")


def _compute_ridge_responses(cells: np.ndarray) -> np.ndarray:
    """Return (sigmas, *shape) scale-normalized responses, which are positive on bright ridges."""
    responses = []
    for sigma in _SIGMAS:
        blurred = ndimage.gaussian_filter(cells, sigma, truncate=3, mode="nearest")
        ridge = -ndimage.laplace(blurred) * sigma**2
        gradient = [ndimage.correlate1d(blurred, [-0.5, 0, 0.5], axis) for axis in range(cells.ndim)]
        penalty = _GRADIENT_PENALTY * sigma * np.sqrt(sum(component**2 for component in gradient))
        responses.append(np.sign(ridge) * (abs(ridge) - penalty).clip(0))
    return np.stack(responses)


def _compute_costs(response: np.ndarray, end_cells: np.ndarray) -> np.ndarray:
    reference_response = max(response[*end_cells.T].mean(), response.std()) or 1.0
    return 1 / (_BACKGROUND_RESPONSE + (response / reference_response).clip(0, _MAX_RESPONSE)) ** 2


def _find_minimal_path(costs: np.ndarray, end_cells: np.ndarray) -> np.ndarray:
    """Return the (K, D) cells of the least-cost path between `end_cells`, with diagonal steps allowed."""
    padded = np.pad(costs.astype(float), 1, constant_values=np.inf)
    offsets = np.array([offset for offset in itertools.product((-1, 0, 1), repeat=costs.ndim) if any(offset)])
    flat_offsets = offsets @ np.cumprod([1, *padded.shape[:0:-1]])[::-1]
    is_interior = np.isfinite(padded).ravel()
    neighbours = np.flatnonzero(is_interior).astype(np.int32)[:, None] + flat_offsets.astype(np.int32)
    weights = padded.take(neighbours) * np.linalg.norm(offsets, axis=1)
    row_starts = np.append(0, np.cumsum(is_interior) * len(offsets)).astype(np.int32)
    lattice = sparse.csr_array((weights.ravel(), neighbours.ravel(), row_starts), (padded.size, padded.size))

    start, end = np.ravel_multi_index(tuple(end_cells.T + 1), padded.shape)
    # The cost of the straight line bounds the search; each of its steps is at most a diagonal.
    straight_line = np.linspace(end_cells[0], end_cells[1], np.ptp(end_cells, axis=0).max() + 1).round().astype(int)
    max_cost = costs[*straight_line.T].sum() * costs.ndim
    _, predecessors = sparse.csgraph.dijkstra(lattice, indices=start, return_predecessors=True, limit=max_cost)
    path = [end]
    while path[-1] != start:
        path.append(predecessors[path[-1]])
    return np.stack(np.unravel_index(path[::-1], padded.shape), 1) - 1


def _smooth_path(positions: np.ndarray) -> np.ndarray:
    """Remove the lattice's quantization. Odd reflection at both ends keeps the endpoints fixed."""
    padding = int(4 * _SMOOTHING_SIGMA) + 1
    padded = np.pad(positions, [(padding, padding), (0, 0)], "reflect", reflect_type="odd")
    return ndimage.gaussian_filter1d(padded, _SMOOTHING_SIGMA, axis=0)[padding:-padding]
