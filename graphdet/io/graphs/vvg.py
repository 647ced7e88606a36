"""Voreen's `.vvg`: JSON, usually gzipped, whose edges keep their centreline voxels."""

import gzip
import itertools
import json
import math
from pathlib import Path

import numpy as np

from graphdet.graph import Graph
from graphdet.io.graphs.options import GraphReadOptions
from graphdet.io.graphs.world import from_world, resolve_node_ids


def read_file(path: Path, options: GraphReadOptions) -> Graph:
    """Read a `.vvg` or `.vvg.gz` file, with a node for each centreline voxel."""
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        content = json.load(file)["graph"]
    points = [node["pos"] if "pos" in node else np.mean(node["voxels_"], 0) for node in content["nodes"]]
    node_radius = [node.get("radius", np.nan) for node in content["nodes"]]
    end_ids = [edge[end] for edge in content["edges"] for end in ("node1", "node2")]
    ends = resolve_node_ids([node["id"] for node in content["nodes"]], end_ids).reshape(-1, 2).tolist()

    edges: list[tuple[int, int]] = []
    radii: list[float] = []
    for edge, (first, last) in zip(content["edges"], ends):
        voxels = edge.get("skeletonVoxels") or []
        centreline = [voxel["pos"] for voxel in voxels]
        if centreline and _is_reversed(centreline, points[first], points[last]):
            first, last = last, first
        edges += itertools.pairwise([first, *range(len(points), len(points) + len(centreline)), last])
        radii += _compute_edge_radii(voxels, min(node_radius[first], node_radius[last]))
        points += centreline
    return from_world(points, edges).replace(radius=radii if np.isfinite(radii).all() else None)


def _is_reversed(centreline: list, start: list, end: list) -> bool:
    forward_distance = math.dist(start, centreline[0]) + math.dist(centreline[-1], end)
    backward_distance = math.dist(start, centreline[-1]) + math.dist(centreline[0], end)
    return backward_distance < forward_distance


def _compute_edge_radii(voxels: list[dict], fallback: float) -> list[float]:
    """Return the radius of each edge along `voxels`, from node to node, or `fallback` if no voxel has a radius."""
    # A voxel without surface voxels has no radius.
    radius = np.array(
        [voxel.get("avgDistToSurface") if voxel.get("numSurfaceVoxels", 1) else None for voxel in voxels], float
    )
    is_known = radius > 0
    if not is_known.any():
        return [fallback] * (len(voxels) + 1)
    point_radius = np.pad(np.where(is_known, radius, radius[is_known].mean()), 1, "edge")
    return ((point_radius[:-1] + point_radius[1:]) / 2).tolist()
