"""Measurements of a whole image or of each of its regions, in total and for each class."""

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from graphdet.graph.arms import encode_classes
from graphdet.graph.attributes import MAX_CLASS_COUNT
from graphdet.graph.graph import Graph, compute_pixel_size
from graphdet.graph.measure.branches import compute_shape_columns, compute_size_columns
from graphdet.graph.measure.columns import CALIBRE_PREFIX, format_class_column
from graphdet.graph.measure.coverage import (
    compute_fractal_dimension,
    compute_wall_distances,
    is_in_field_of_view,
    sample_quasirandom_points,
)
from graphdet.graph.measure.junctions import compute_branching_angles
from graphdet.graph.measure.measured_graph import Columns, MeasuredGraph
from graphdet.graph.measure.regions import OUTSIDE
from graphdet.graph.topology import label_components
from graphdet.graph.vectors import divide_or_default
from graphdet.graph.vessels import separate_crossings

if TYPE_CHECKING:
    import pandas


_TISSUE_POINTS_PER_REGION = 8192  # gives the mean distance to about 1 %
_MAX_TISSUE_POINTS = 1 << 17  # over all regions of an atlas
_MAX_CANDIDATE_POINTS = 1 << 21
_MIN_BOX_PIXELS = 2


def measure_image(graph: Graph | MeasuredGraph, calibres: Sequence[float] | None = None) -> pandas.DataFrame:
    """Summarize a graph. Densities and tissue distances need the shape of its image.

    If the edges have up to `MAX_CLASS_COUNT` labels, each measurement is repeated on the subgraph of each class, in
    columns such as `density[artery]`.

    Args:
        graph: A graph, or a `MeasuredGraph` with regions.
        calibres: The diameters that bound the bins of the length by calibre. By default, powers of two.

    Returns:
        One row, or one for each region, with NaN for unknown values. docs/measurements.md defines the columns.
    """
    network = MeasuredGraph.from_graph(graph)
    columns = _compute_columns(network, calibres)
    if 0 < len(encode_classes(network.graph)[0]) <= MAX_CLASS_COUNT:
        # Otherwise, one vessel of a crossing would have a gap where the two share a segment.
        separated = separate_crossings(network.graph, different_labels_only=True)
        labels, edge_class = encode_classes(separated)
        for class_index, label in enumerate(labels, 1):
            subgraph = separated.select_edges(edge_class == class_index).without_isolated_nodes()
            for name, values in _compute_columns(MeasuredGraph(subgraph, network.regions), calibres).items():
                if not name.startswith("measured_"):
                    columns[format_class_column(name, label)] = values
    return network.make_table(columns, np.arange(network.region_count) + 1)


def _compute_columns(network: MeasuredGraph, calibres: Sequence[float] | None) -> Columns:
    columns = _compute_sizes(network) | _compute_counts(network)
    columns |= _compute_densities(network, columns) | _compute_shapes(network) | _compute_tissue_distances(network)
    return columns | _compute_length_by_calibre(network, calibres)


def _count_by_region(network: MeasuredGraph, region: np.ndarray) -> np.ndarray:
    return np.bincount(region, minlength=network.region_count + 1)[1:]


def _sum_by_region(network: MeasuredGraph, region: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.bincount(region, values, network.region_count + 1)[1:].astype(float)


def _average_by_region(network: MeasuredGraph, region: np.ndarray, values: np.ndarray) -> np.ndarray:
    return divide_or_default(_sum_by_region(network, region, values), _count_by_region(network, region))


def _group_by_region(network: MeasuredGraph, region: np.ndarray) -> list[np.ndarray]:
    """Return the indices of the items in each region, in ascending order."""
    order = np.argsort(region, kind="stable")
    return np.split(order, np.searchsorted(region[order], np.arange(network.region_count) + 1))[1:]


def _compute_sizes(network: MeasuredGraph) -> Columns:
    region = network.branch_region
    branches = compute_size_columns(network.geometry)
    length = _sum_by_region(network, region, branches["length"])
    weighted_radii = np.where(branches["length"] > 0, branches["radius"] * branches["length"], 0)
    mean_radius = divide_or_default(_sum_by_region(network, region, weighted_radii), length)
    columns = {"total_length": length, "mean_radius": mean_radius}
    for name, reduction in (("min_radius", np.fmin), ("max_radius", np.fmax)):
        values = np.full(network.region_count + 1, np.nan)
        reduction.at(values, region, branches[name])
        columns[name] = values[1:]
    for name in ("area", "surface", "volume"):
        if name in branches:
            columns[f"total_{name}"] = _sum_by_region(network, region, branches[name])
    return columns


def _compute_counts(network: MeasuredGraph) -> Columns:
    graph = network.graph
    degrees = graph.degrees
    border_counts = _count_by_region(network, network.node_region[network.is_border_endpoint])
    columns = {
        "branches": _count_by_region(network, network.branch_region),
        "vessels": _count_by_region(network, network.vessel_region),
        "junctions": _count_by_region(network, network.node_region[degrees > 2]),
        "end_points": _count_by_region(network, network.node_region[(degrees == 1) & ~network.is_on_soma]),
        "border_end_points": np.full(network.region_count, np.nan) if graph.shape is None else border_counts,
    }
    if graph.spatial_dims == 2:
        crossing_nodes = network.arms.node[network.crossings.arms].min((1, 2))
        columns["crossings"] = _count_by_region(network, network.node_region[crossing_nodes])

    # A node on a boundary counts once in each region that it touches.
    link_region = np.concatenate([network.branch_region, network.node_region[network.soma_links[:, 1]]])
    link_nodes = np.concatenate([network.geometry.branches.ends, network.soma_links])
    keys, links = np.unique(link_region[:, None] * len(graph.nodes) + link_nodes, return_inverse=True)
    key_region = keys // max(len(graph.nodes), 1)
    representatives = np.unique(label_components(len(keys), links.reshape(-1, 2)), return_index=True)[1]
    component_counts = _count_by_region(network, key_region[representatives])
    is_isolated = (degrees == 0) & ~network.is_on_soma
    columns["components"] = component_counts + _count_by_region(network, network.node_region[is_isolated])
    columns["loops"] = _count_by_region(network, link_region) - _count_by_region(network, key_region) + component_counts
    return columns


def _compute_densities(network: MeasuredGraph, totals: Columns) -> Columns:
    graph = network.graph
    if network.regions is not None:
        size = network.regions.sizes
    else:
        imaged_fraction = 1.0 if graph.field_of_view is None else graph.field_of_view.mean()
        size = np.array([imaged_fraction * math.prod(graph.shape or [math.nan]) * graph.grid.pixel_volume])
    quantity = "area" if graph.spatial_dims == 2 else "volume"
    return {
        f"measured_{quantity}": size,
        f"{quantity}_fraction": totals[f"total_{quantity}"] / size,
        "density": totals["total_length"] / size,
        "branch_density": totals["branches"] / size,
        "junction_density": totals["junctions"] / size,
    }


def _compute_shapes(network: MeasuredGraph) -> Columns:
    graph, geometry, region = network.graph, network.geometry, network.branch_region
    branches = compute_shape_columns(geometry)
    total_curvature = _sum_by_region(network, region, branches["curvature"] * geometry.lengths)
    vessel_lengths = network.vessel_geometry.lengths
    vessel_chords = compute_shape_columns(network.vessel_geometry)["chord"]

    junctions = np.flatnonzero(graph.degrees == 3)
    angles = compute_branching_angles(network, junctions)
    has_angle = np.isfinite(angles)

    min_box_size = 0 if graph.shape is None else _MIN_BOX_PIXELS * compute_pixel_size(graph.spacing)
    dimensions = [
        compute_fractal_dimension(geometry.points[graph.edges[edges]], min_box_size)
        for edges in _group_by_region(network, network.edge_region)
    ]
    return {
        "mean_branch_length": _average_by_region(network, region, geometry.lengths),
        "mean_tortuosity": _compute_mean_tortuosity(network, region, geometry.lengths, branches["chord"]),
        "mean_vessel_length": _average_by_region(network, network.vessel_region, vessel_lengths),
        "mean_vessel_tortuosity": _compute_mean_tortuosity(
            network, network.vessel_region, vessel_lengths, vessel_chords
        ),
        "mean_curvature": divide_or_default(total_curvature, _sum_by_region(network, region, geometry.lengths)),
        "mean_branching_angle": _average_by_region(
            network, network.node_region[junctions[has_angle]], angles[has_angle]
        ),
        "fractal_dimension": np.array(dimensions),
    }


def _compute_mean_tortuosity(
    network: MeasuredGraph, region: np.ndarray, lengths: np.ndarray, chords: np.ndarray
) -> np.ndarray:
    """Divide the total length by the total chord length in each region, excluding closed curves."""
    open_length = _sum_by_region(network, region, lengths * (chords > 0))
    return divide_or_default(open_length, _sum_by_region(network, region, chords))


def _compute_tissue_distances(network: MeasuredGraph) -> Columns:
    """Measure the distance to the nearest wall, in any region, from the extravascular points of each region."""
    mean, percentile_95 = np.full((2, network.region_count), np.nan)
    if len(network.graph.edges) and (network.graph.shape or network.regions):
        points, region = _sample_tissue_points(network)
        distances = compute_wall_distances(network.graph, points)
        for index, members in enumerate(_group_by_region(network, np.where(distances > 0, region, OUTSIDE))):
            if len(members):
                mean[index] = distances[members].mean()
                percentile_95[index] = np.percentile(distances[members], 95)
    return {"mean_tissue_distance": mean, "p95_tissue_distance": percentile_95}


def _sample_tissue_points(network: MeasuredGraph) -> tuple[np.ndarray, np.ndarray]:
    """Sample points evenly in each region, or in the field of view. Returns the points and their region indices."""
    graph, regions = network.graph, network.regions
    if regions is None:
        imaged_fraction = 1.0 if graph.field_of_view is None else graph.field_of_view.mean()
        candidate_count = min(math.ceil(_TISSUE_POINTS_PER_REGION / imaged_fraction), _MAX_CANDIDATE_POINTS)
        points = sample_quasirandom_points(graph.shape or (), candidate_count)
        points = points[is_in_field_of_view(graph, points)]
        return points, np.ones(len(points), int)
    points_per_region = max(1, min(_TISSUE_POINTS_PER_REGION, _MAX_TISSUE_POINTS // network.region_count))
    image_size = math.prod(regions.shape) * graph.grid.pixel_volume
    candidate_count = min(math.ceil(points_per_region * image_size / regions.sizes.min()), _MAX_CANDIDATE_POINTS)
    points = sample_quasirandom_points(regions.shape, candidate_count)
    region = regions.locate_points(points)
    selected = np.concatenate([members[:points_per_region] for members in _group_by_region(network, region)])
    return points[selected], region[selected]


def _compute_length_by_calibre(network: MeasuredGraph, calibres: Sequence[float] | None) -> Columns:
    if network.graph.radius is None and len(network.graph.edges):
        return {}
    geometry = network.geometry
    diameters = 2 * geometry.step_radii
    region = network.branch_region[geometry.step_branch]
    bounds = _choose_calibre_bounds(diameters) if calibres is None else sorted({0.0, *calibres, math.inf})
    step_bin = np.searchsorted(bounds, diameters, side="right") - 1
    columns = {}
    for index, (low, high) in enumerate(itertools.pairwise(bounds)):
        length = _sum_by_region(network, region[step_bin == index], geometry.step_lengths[step_bin == index])
        if calibres is not None or length.any():
            columns[f"{CALIBRE_PREFIX}{low:g}_to_{high:g}"] = length
    return columns


def _choose_calibre_bounds(diameters: np.ndarray) -> list[float]:
    """Return 0 and the consecutive powers of two that enclose all positive `diameters`."""
    positive = diameters[diameters > 0]
    if not len(positive):
        return []
    min_exponent, max_exponent = np.floor(np.log2([positive.min(), positive.max()])).astype(int).tolist()
    return [0.0, *(2.0**exponent for exponent in range(min_exponent, max_exponent + 2))]
