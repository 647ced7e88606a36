"""Random road maps and vessel networks, as exact graphs."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial import Delaunay, KDTree

from graphdet.graph import Graph, crop, prune_straight_nodes

_STRAIGHT_ANGLE = 155  # degrees: a node at a straighter bend is not visible in an image
_MAIN_ROAD_PROBABILITY = 0.2
_CANDIDATES_PER_CELL = 8  # per cell of size `min_distance`; enough to leave no large holes
_NEIGHBOUR_COUNT = 12  # points around an edge's midpoint that are tested for being nearer to both of its nodes


def make_vessel_network(generator: Generator, shape: Sequence[int]) -> Graph:
    """Make a tree with a few loops for an image of `shape`. Radii decrease towards the endpoints; no edges cross."""
    min_distance = generator.uniform(17, 26) * (1 if len(shape) == 2 else 1.3)  # a volume has a larger border
    points = sample_poisson_disk(generator, np.array(shape) + 2 * min_distance, min_distance) - min_distance
    edges = build_relative_neighbourhood_graph(points)
    flow = _compute_spanning_tree_flow(generator, edges, len(points))
    closes_loop = generator.random(len(edges)) < generator.uniform(0, 0.3)
    radius = generator.uniform(0.9, 1.6) * flow.clip(1) ** generator.uniform(0.12, 0.25)
    network = Graph(points, edges, radius.clip(None, min_distance / 5))
    return _crop_and_simplify(network.select_edges((flow > 0) | closes_loop), shape)


def _compute_spanning_tree_flow(generator: Generator, edges: np.ndarray, point_count: int) -> np.ndarray:
    """Count the points downstream of each edge in a random spanning tree rooted at point 0; 0 outside the tree."""
    costs = sparse.coo_array((generator.uniform(1, 2, len(edges)), edges.T), (point_count, point_count))
    order, parent = csgraph.breadth_first_order(csgraph.minimum_spanning_tree(costs), 0, directed=False)
    downstream = np.ones(point_count)
    for point in reversed(order[1:]):
        downstream[parent[point]] += downstream[point]
    first, second = edges.T
    return np.select([parent[first] == second, parent[second] == first], [downstream[first], downstream[second]])


def make_road_network(generator: Generator, shape: Sequence[int]) -> Graph:
    """Make a rotated and warped street grid for an image of `shape`, with gaps, dead ends and a few wide roads."""
    block_size = generator.uniform(35, 70)
    street_count = int(np.linalg.norm(shape) / block_size) + 3  # per direction; fills the image at any angle
    lines = (
        np.arange(street_count) - (street_count - 1) / 2 + generator.uniform(-0.25, 0.25, (2, street_count))
    ) * block_size
    crossings = np.stack(np.meshgrid(*lines, indexing="ij"), -1).reshape(-1, 2)
    crossings += generator.normal(0, generator.uniform(0, 0.1) * block_size, crossings.shape)
    angle = generator.uniform(0, np.pi)
    rotation = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    crossings = crossings @ rotation + np.divide(shape, 2)

    index = np.arange(street_count * street_count).reshape(street_count, street_count)
    streets = np.concatenate([index, index.T])
    edges = np.stack([streets[:, :-1], streets[:, 1:]], -1).reshape(-1, 2)
    is_main = np.repeat(generator.random(len(streets)) < _MAIN_ROAD_PROBABILITY, street_count - 1)
    radius = np.where(is_main, generator.uniform(3.5, 5), generator.uniform(1.8, 3))
    is_kept = is_main | (generator.random(len(edges)) > generator.uniform(0.1, 0.4))
    return _crop_and_simplify(Graph(crossings, edges, radius).select_edges(is_kept), shape)


def _crop_and_simplify(graph: Graph, shape: Sequence[int]) -> Graph:
    """Crop `graph` to `shape`, and remove the nodes that an image would not show."""
    return prune_straight_nodes(crop(graph, [0] * len(shape), shape), _STRAIGHT_ANGLE)


def sample_poisson_disk(generator: Generator, extent: np.ndarray, min_distance: float) -> np.ndarray:
    """Sample (N, D) points in the box from 0 to `extent`, no two of them closer than `min_distance`."""
    points = generator.uniform(0, extent, (int(_CANDIDATES_PER_CELL * np.prod(extent / min_distance)), len(extent)))
    is_kept = np.ones(len(points), bool)
    tree = KDTree(points)
    for index, point in enumerate(points):
        if is_kept[index]:  # few points are kept, so few queries are needed
            is_kept[tree.query_ball_point(point, min_distance)] = False
            is_kept[index] = True
    return points[is_kept]


def build_relative_neighbourhood_graph(points: np.ndarray) -> np.ndarray:
    """Return the (E, 2) pairs of `points` with no third point nearer to both. Edges meet at 60 degrees or more."""
    starts, neighbours = Delaunay(points).vertex_neighbor_vertices
    edges = np.stack([np.repeat(np.arange(len(points)), np.diff(starts)), neighbours], 1)
    edges = edges[edges[:, 0] < edges[:, 1]]
    ends = points[edges]
    nearby_points = points[KDTree(points).query(ends.mean(1), min(_NEIGHBOUR_COUNT, len(points)))[1]]
    max_distances = np.linalg.norm(nearby_points[:, :, None] - ends[:, None], axis=-1).max(-1)
    lengths = np.linalg.norm(ends[:, 0] - ends[:, 1], axis=1)
    return edges[max_distances.min(-1) >= lengths - 1e-9]
