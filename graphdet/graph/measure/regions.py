"""Regions of interest, and the intersections of a graph with their boundaries."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping

import numpy as np

from graphdet.errors import InputError, format_shape
from graphdet.graph.graph import Graph
from graphdet.graph.grid import Grid
from graphdet.graph.measure.coverage import sample_quasirandom_points
from graphdet.graph.ragged import expand_counts

OUTSIDE = 0

_TOLERANCE_PIXELS = 1e-6  # a smaller distance from a boundary is a rounding error
_EXTENT_TOLERANCE_PIXELS = 0.01
_PIXELS_PER_CHUNK = 1 << 24
_SIZE_SAMPLE_COUNT = 1 << 20


class Regions:
    """A label image registered to the image of a graph. Regions are indexed from 1 in the order of their labels.

    The two images may differ in resolution if they cover the same extent or share a world frame. A 2D label image
    applies to every slice of a volume.

    Args:
        labels: A binary mask, or integers with 0 for the pixels that are not measured.
        image_grid: The grid of the graph's image. If it has no shape, that of `labels` is assumed.
        label_grid: The grid of the label image, if known.
        names: The name of each label in tables. By default, it is the label's value.

    Attributes:
        values: (R,) label value of each region.
        names: (R,) name of each region in tables.
        sizes: (R,) area or volume of each region within the image, in the unit of `image_grid`.
    """

    def __init__(
        self,
        labels: np.ndarray,
        image_grid: Grid,
        label_grid: Grid | None = None,
        names: Mapping[int, str] | None = None,
    ) -> None:
        if labels.dtype.kind == "f" and len(invalid := labels[labels != labels.round()]):
            raise InputError(f"region labels must be integers; got {invalid[0]:g}. Save a mask or a label image.")
        self.shape = image_grid.shape or labels.shape
        label_grid = (label_grid or Grid())._replace(shape=labels.shape)
        self._labels = labels[None] if self.shape[1:] == labels.shape else labels
        self._matrix = _compute_index_transform(image_grid._replace(shape=self.shape), label_grid)

        pixel_counts = _count_labels(self._labels)
        self.values = np.array(sorted(pixel_counts.keys() - {OUTSIDE}), np.int64)
        if _has_same_extent(self._matrix, self.shape, self._labels.shape):
            fractions = np.array([pixel_counts[value] for value in self.values.tolist()]) / self._labels.size
        else:
            sample_regions = self.locate_points(sample_quasirandom_points(self.shape, _SIZE_SAMPLE_COUNT))
            fractions = np.bincount(sample_regions, minlength=len(self.values) + 1)[1:] / _SIZE_SAMPLE_COUNT
            self.values = self.values[fractions > 0]
            fractions = fractions[fractions > 0]
        if not len(self.values):
            raise InputError("no region lies in the image; mark regions with labels above 0, on the image's grid.")
        self.names = np.array([names.get(value, value) for value in self.values.tolist()]) if names else self.values
        self.sizes = fractions * math.prod(self.shape) * image_grid.pixel_volume

    def locate_points(self, points: np.ndarray) -> np.ndarray:
        """Return the (K,) region index, or `OUTSIDE`, of (K, D) array indices of the graph's image."""
        positions = _transform_points(self._matrix, points) + 0.5
        shape = np.array(self._labels.shape)
        is_inside = ((positions > -_TOLERANCE_PIXELS) & (positions < shape + _TOLERANCE_PIXELS)).all(1)
        label = self._labels[tuple(positions.clip(0, shape - 1).astype(int).T)].astype(np.int64)
        index = np.searchsorted(self.values, label)
        is_listed = np.append(self.values, OUTSIDE)[index] == label
        return np.where(is_inside & is_listed & (label != OUTSIDE), index + 1, OUTSIDE)

    def intersect_boundaries(self, graph: Graph) -> tuple[np.ndarray, np.ndarray]:
        """Find where edges pass from one region into another.

        Returns:
            (K,) edge indices in ascending order, and (K,) the fraction of each edge that precedes the boundary.
        """
        edge, fraction = self._intersect_pixel_boundaries(graph)
        # Between two consecutive intersections, an edge lies in one pixel.
        is_segment = (edge[1:] == edge[:-1]) & (np.diff(fraction) > _TOLERANCE_PIXELS)
        middle = (fraction[:-1] + fraction[1:])[is_segment] / 2
        edge = edge[:-1][is_segment]
        start = fraction[:-1][is_segment]
        tail, head = graph.nodes[graph.edges[edge].T]
        region = self.locate_points(tail + middle[:, None] * (head - tail))
        changes = np.flatnonzero((edge[1:] == edge[:-1]) & (region[1:] != region[:-1])) + 1
        return edge[changes], start[changes]

    def _intersect_pixel_boundaries(self, graph: Graph) -> tuple[np.ndarray, np.ndarray]:
        """Return the sorted edge indices and fractions at which edges leave a pixel, with 0 and 1 for those edges."""
        tails, heads = (_transform_points(self._matrix, graph.nodes) + 0.5)[graph.edges.T]
        edges, fractions = [], []
        for start, stop, size in zip(tails.T, heads.T, self._labels.shape):
            first_plane = np.ceil(np.minimum(start, stop)).clip(0, size + 1)
            last_plane = np.floor(np.maximum(start, stop)).clip(-1, size)
            edge, plane_offset = expand_counts(np.where(start == stop, 0, last_plane - first_plane + 1).astype(int))
            edges.append(edge)
            fractions.append((first_plane[edge] + plane_offset - start[edge]) / (stop - start)[edge])
        intersected = np.flatnonzero(np.bincount(np.concatenate(edges)))
        edge = np.concatenate([*edges, intersected, intersected])
        fraction = np.concatenate([*fractions, np.zeros(len(intersected)), np.ones(len(intersected))])
        order = np.argsort(2 * edge + fraction, kind="stable")
        return edge[order], fraction[order]


def _compute_index_transform(image: Grid, labels: Grid) -> np.ndarray:
    """Return the matrix from the array indices of an image to those of its label image."""
    source = image.shape or ()
    target = labels.shape or ()
    if source[1:] == target:
        return _make_resize_matrix(source, (1, *target))
    if image.unit and labels.unit:
        labels = labels.in_unit(image.unit)
    world_matrix = _compose_affines(image, labels)
    # Tools often save a mask without its image's affine, so for equal shapes the affine must give the same extent.
    if world_matrix is not None and (source != target or _has_same_extent(world_matrix, source, target)):
        return world_matrix
    if source == target:
        return _make_resize_matrix(source, target)
    if len(source) == len(target) and image.spacing and labels.spacing:
        difference = np.multiply(source, image.spacing) - np.multiply(target, labels.spacing)
        if (abs(difference) <= np.maximum(image.spacing, labels.spacing)).all():
            return _make_resize_matrix(source, target)
    raise InputError(
        f"the regions are {format_shape(target)} but the graph's image is {format_shape(source)}; "
        "draw them on that image, or save them with a spacing at which they cover the same extent."
    )


def _compose_affines(image: Grid, labels: Grid) -> np.ndarray | None:
    if image.affine is None or labels.affine is None or image.affine.shape != labels.affine.shape:
        return None
    return np.linalg.pinv(labels.affine) @ image.affine if image.crs == labels.crs else None


def _make_resize_matrix(source: tuple[int, ...], target: tuple[int, ...]) -> np.ndarray:
    """Return the matrix between the array indices of two shapes that cover the same extent."""
    scale = np.divide(target, source)
    matrix = np.diag([*scale, 1])
    matrix[:-1, -1] = (scale - 1) / 2
    return matrix


def _has_same_extent(matrix: np.ndarray, source: tuple[int, ...], target: tuple[int, ...]) -> bool:
    corners = np.array(list(itertools.product(*((-0.5, size - 0.5) for size in source))))
    positions = _transform_points(matrix, corners) + 0.5
    return bool((np.minimum(abs(positions), abs(positions - target)) < _EXTENT_TOLERANCE_PIXELS).all())


def _transform_points(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ matrix[:-1, :-1].T + matrix[:-1, -1]


def _count_labels(labels: np.ndarray) -> Counter[int]:
    """Count the pixels of each label. Run-length encoding comes first, because it leaves far fewer values to sort."""
    pixel_counts: Counter[int] = Counter()
    for chunk in np.array_split(labels, min(len(labels), labels.size // _PIXELS_PER_CHUNK + 1)):
        pixels = chunk.ravel()
        run_starts = np.concatenate([[0], np.flatnonzero(pixels[1:] != pixels[:-1]) + 1])
        values, run_label = np.unique(pixels[run_starts].astype(np.int64), return_inverse=True)
        counts = np.bincount(run_label, np.diff(run_starts, append=len(pixels))).astype(np.int64)
        pixel_counts.update(dict(zip(values.tolist(), counts.tolist())))
    return pixel_counts
