"""A ground truth and its prediction, converted to a common grid."""

from functools import cached_property

import numpy as np

from graphdet.errors import InputError, format_option, format_shape
from graphdet.graph import Graph
from graphdet.graph.graph import compute_pixel_size
from graphdet.graph.units import PIXELS, get_standard_unit, get_unit_factor
from graphdet.graph.vectors import compute_norms
from graphdet.io.graphs.world import is_bare
from graphdet.metrics.adaptive import AdaptiveMatch, match_adaptively
from graphdet.metrics.arc_length import ArcLengthGraph, canonicalize_graph
from graphdet.metrics.settings import DEFAULT_CENTRELINE_TOLERANCE, DEFAULT_JUNCTION_TOLERANCE, Settings

MAX_LENGTH = 1e8  # pixels of centreline in one graph
_DEFAULT_PATCH_SIZE = {2: (128, 128), 3: (64, 64, 64)}
_MIN_MAP_SPACING = 0.01  # metres; some microscopes also state their spacing in metres


class GraphPair:
    """Two graphs on one grid, with the derived data that several metrics use.

    A map is resampled to one metre per pixel, as in the benchmarks that define its metrics, so that every tolerance in
    pixels is one in metres. World coordinates without an image are resampled to the pixel size that
    `Settings.centreline_tolerance` implies.

    Attributes:
        truth: The ground truth.
        prediction: The prediction, with its radii in the unit of `truth`.
        candidates: The nodes and edges that mAP ranks instead of `prediction`, if a model provides them.
        class_map: An image of class numbers that replaces the labels of `truth`, if there is one.
        is_map: Whether the graphs have a known ground resolution.
        tolerance_unit: The unit of the tolerances in `Settings`, or None for world coordinates of unknown unit.
        centreline_tolerance: The tolerance of `Settings`, in the pixels of these graphs.
        junction_tolerance: The same for junctions.
        patch_size: (D,) the patch size in the pixels of these graphs.
        scale: The factor, or (D,) factors, by which the original array indices were multiplied.
        spacing: (D,) the pixel size, or 1.
        pixel_size: The geometric mean of `spacing`.
    """

    def __init__(
        self,
        truth: Graph,
        prediction: Graph,
        settings: Settings,
        candidates: Graph | None = None,
        class_map: np.ndarray | None = None,
    ) -> None:
        self.truth, self.prediction = _convert_to_common_grid(truth, prediction)
        self.candidates = candidates
        self.class_map = class_map
        self.patch_size = _resolve_patch_size(settings, self.truth.spatial_dims)
        self.tolerance_unit: str | None = PIXELS
        self.centreline_tolerance = settings.centreline_tolerance or DEFAULT_CENTRELINE_TOLERANCE
        self.junction_tolerance = settings.junction_tolerance or DEFAULT_JUNCTION_TOLERANCE
        self.scale: np.ndarray | float = 1.0

        ground_spacing = _get_ground_spacing(self.truth)
        self.is_map = ground_spacing is not None
        if ground_spacing is not None:
            self._resample_to_metres(ground_spacing, settings)
        elif is_bare(self.truth.grid) and self.prediction.shape is None:
            self._resample_to_tolerance(settings)
        _validate_length(self.truth, "ground truth")
        _validate_length(self.prediction, "prediction")
        self.spacing = np.array(self.truth.spacing or 1.0)
        self.pixel_size = compute_pixel_size(self.truth.spacing)

    def _resample_to_metres(self, ground_spacing: np.ndarray, settings: Settings) -> None:
        def resample_graph(graph: Graph) -> Graph:
            return _resample_graph(graph.with_spacing(tuple(ground_spacing), "m"), ground_spacing, 1.0)

        self.truth = resample_graph(self.truth)
        self.prediction = resample_graph(self.prediction)
        self.candidates = self.candidates and resample_graph(self.candidates)
        self.scale = ground_spacing
        self.tolerance_unit = "m"
        if settings.patch_size is not None:
            self.patch_size = tuple(ground_spacing * self.patch_size)

    def _resample_to_tolerance(self, settings: Settings) -> None:
        self.tolerance_unit = self.truth.unit
        if settings.centreline_tolerance is not None:
            spacing = settings.centreline_tolerance / DEFAULT_CENTRELINE_TOLERANCE
        elif settings.junction_tolerance is not None:
            spacing = settings.junction_tolerance / DEFAULT_JUNCTION_TOLERANCE
        elif settings.needs_pixel_size:
            raise InputError(
                f"the graphs are in world coordinates ({self.truth.unit or 'of unknown unit'}) and state no pixel "
                f"size, so tolerances in pixels do not apply; give {format_option('centreline_tolerance')} in the "
                f"unit of the coordinates (about 3 pixels), or give their image with {format_option('image')}."
            )
        else:
            return
        self.scale = 1 / spacing
        self.truth = _resample_graph(self.truth, self.scale, spacing)
        self.prediction = _resample_graph(self.prediction, self.scale, spacing)
        self.candidates = self.candidates and _resample_graph(self.candidates, self.scale, spacing)
        self.centreline_tolerance = DEFAULT_CENTRELINE_TOLERANCE
        if settings.junction_tolerance is not None:
            self.junction_tolerance = settings.junction_tolerance / spacing

    @cached_property
    def canonical(self) -> tuple[Graph, Graph]:
        """The ground truth and the prediction in canonical form."""
        return canonicalize_graph(self.truth), canonicalize_graph(self.prediction)

    @cached_property
    def curves(self) -> tuple[ArcLengthGraph, ArcLengthGraph]:
        """The ground truth and the prediction, parametrized by arc length."""
        truth, prediction = self.canonical
        return ArcLengthGraph(truth), ArcLengthGraph(prediction)

    @cached_property
    def adaptive_match(self) -> AdaptiveMatch:
        """The correspondence between the two centrelines, with tolerances that follow the true radii."""
        return match_adaptively(*self.canonical)

    @cached_property
    def extent(self) -> np.ndarray:
        """(D,) the size of the bounding box of the ground truth or, if that is empty, of the prediction."""
        graph = self.truth if len(self.truth.nodes) else self.prediction
        return np.ptp(graph.nodes, axis=0) if len(graph.nodes) else np.zeros(graph.spatial_dims)

    @property
    def image_size(self) -> np.ndarray:
        """(D,) the shape of the image or, if the ground truth has none, `extent`."""
        return self.extent if self.truth.shape is None else np.array(self.truth.shape)

    @property
    def patch_count(self) -> int:
        """The number of patches that `extent` covers."""
        return int(np.round(self.extent / self.patch_size).clip(1).prod())


def _resolve_patch_size(settings: Settings, spatial_dims: int) -> tuple[float, ...]:
    size = tuple(settings.patch_size or _DEFAULT_PATCH_SIZE[spatial_dims])
    if len(size) == 1:
        return size * spatial_dims
    if len(size) != spatial_dims:
        raise InputError(f"the graphs are {spatial_dims}D, but {format_option('patch_size')} is {format_shape(size)}.")
    return size


def _convert_to_common_grid(truth: Graph, prediction: Graph) -> tuple[Graph, Graph]:
    """Give both graphs the spacing of `truth`, or that of `prediction` if only that is a map."""
    truth, prediction = _match_spatial_dims(truth, prediction)
    if truth.crs is not None and prediction.crs is not None:
        prediction = _move_to_map_grid(prediction, truth)
    if truth.shape and prediction.shape and truth.shape != prediction.shape:
        raise InputError(
            f"the ground truth is for an image of {format_shape(truth.shape)} but the prediction for one of "
            f"{format_shape(prediction.shape)}; they must share one grid."
        )
    if truth.spacing is None and _get_ground_spacing(prediction) is not None:
        return truth.on_grid(prediction.grid), prediction
    return truth, prediction.with_spacing(truth.spacing, truth.unit)


def _match_spatial_dims(truth: Graph, prediction: Graph) -> tuple[Graph, Graph]:
    """Give a graph without nodes, whose file does not state its number of axes, that of the other graph."""
    if truth.spatial_dims == prediction.spatial_dims:
        return truth, prediction
    if not len(prediction.nodes):
        return truth, Graph.empty(truth.spatial_dims)
    if not len(truth.nodes):
        return Graph.empty(prediction.spatial_dims), prediction
    raise InputError(f"the ground truth is {truth.spatial_dims}D but the prediction {prediction.spatial_dims}D.")


def _move_to_map_grid(prediction: Graph, truth: Graph) -> Graph:
    """Convert `prediction` to the array indices of `truth`, preserving its world coordinates."""
    if truth.crs != prediction.crs:
        raise InputError(
            "the ground truth and the prediction have different coordinate reference systems; read the prediction onto "
            "the ground truth's grid with read_graph(path, truth.grid)."
        )
    if np.array_equal(truth.grid.get_affine(2), prediction.grid.get_affine(2)):
        return prediction
    if truth.unit and prediction.unit:
        prediction = prediction.in_unit(truth.unit)
    nodes = truth.grid.to_index(prediction.grid.to_world(prediction.nodes))
    return prediction.replace(nodes=nodes, **truth.grid._asdict())


def _get_ground_spacing(graph: Graph) -> np.ndarray | None:
    """Return the (2,) pixel size in metres if `graph` is a map, and otherwise None."""
    if graph.spacing is None or graph.spatial_dims != 2:
        return None
    metres = np.multiply(graph.spacing, get_unit_factor(graph.unit or "m", "m"))
    is_in_metres = graph.unit is not None and get_standard_unit(graph.unit) == "m" and metres.min() >= _MIN_MAP_SPACING
    return metres if graph.crs is not None or is_in_metres else None


def _resample_graph(graph: Graph, scale: np.ndarray | float, spacing: float) -> Graph:
    """Multiply the array indices of `graph` by `scale`, and set an isotropic `spacing`. Radii are unchanged."""
    shape = None if graph.shape is None else np.ceil(np.multiply(graph.shape, scale))
    return graph.replace(
        nodes=graph.nodes * scale, shape=shape, spacing=(spacing,) * graph.spatial_dims, affine=None, crs=None
    )


def _validate_length(graph: Graph, description: str) -> None:
    starts, ends = graph.nodes[graph.edges.T]
    if not (length := compute_norms(ends - starts).sum()) <= MAX_LENGTH:
        raise InputError(
            f"the {description} is {length:.3g} pixels long, which is longer than the limit of {MAX_LENGTH:,.0f}; "
            "it is probably in another unit or frame, so give its nodes as array indices."
        )
