"""Vessel trees, straight tubes and capillary meshes, as graphs with short edges. Vessels may cross and touch."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.random import Generator

from graphdet.graph import Graph
from graphdet.graph.ragged import expand_counts
from graphdet.synthetic.networks import build_relative_neighbourhood_graph, sample_poisson_disk
from graphdet.synthetic.randomness import normalize_vectors, sample_bernoulli, sample_log_uniform

MIN_RADIUS = 0.5  # pixels
_STEP_LENGTH = 3.0  # pixels
_MARGIN = 10  # pixels outside the image, within which a vessel keeps growing
_TRUNK_TERMINATION_FACTOR = 0.3  # scales the termination rate of vessels above the minimum radius
_MAX_TUBE_COUNT = 3
_AXIS_ALIGNED_PROBABILITY = 0.4  # a model must distinguish such tubes from frames and scale bars


@dataclass(frozen=True)
class _GrowthParameters:
    """The growth parameters of the trees of one scene. Lengths are in pixels."""

    min_radius: float
    tortuosity: float  # standard deviation of the curvature
    curvature_correlation: float  # between consecutive steps
    branch_interval: float  # mean length between bifurcations
    mean_length: float  # mean length until a vessel terminates
    branch_angle: float  # radians
    axis_weights: np.ndarray  # (D,) relative mobility along each axis

    @classmethod
    def from_generator(cls, generator: Generator, radius: float, axis_weights: np.ndarray) -> Self:
        return cls(
            min_radius=max(radius / sample_log_uniform(generator, 1.3, 7), MIN_RADIUS),
            tortuosity=sample_log_uniform(generator, 0.02, 0.35),
            curvature_correlation=generator.uniform(0.5, 0.9),
            branch_interval=sample_log_uniform(generator, 25, 130),
            mean_length=sample_log_uniform(generator, 40, 500),
            branch_angle=generator.uniform(0.6, 1.5),
            axis_weights=axis_weights,
        )


@dataclass
class _GrowthFront:
    """The growing endpoints of the vessels, one per row."""

    position: np.ndarray
    direction: np.ndarray
    curvature: np.ndarray
    radius: np.ndarray
    node: np.ndarray  # index of the most recent node

    def select_rows(self, is_kept: np.ndarray) -> _GrowthFront:
        return _GrowthFront(*(getattr(self, field.name)[is_kept] for field in fields(self)))

    def concatenate_rows(self, other: _GrowthFront) -> _GrowthFront:
        columns = ([getattr(self, field.name), getattr(other, field.name)] for field in fields(self))
        return _GrowthFront(*map(np.concatenate, columns))


def grow_trees(
    generator: Generator, shape: Sequence[float], radius: float, length: float, axial_weight: float = 1.0
) -> Graph:
    """Grow trees as random walks with autocorrelated curvature, which bifurcate by Murray's law.

    Args:
        generator: Random number generator.
        shape: Extent of the region in which the trees start, in pixels.
        radius: Radius of the thickest trunk, in pixels.
        length: Approximate total vessel length, in pixels.
        axial_weight: Relative mobility along axis 0. Below 1, vessels run in planes, as on an organ's surface.
    """
    parameters = _GrowthParameters.from_generator(generator, radius, np.array([axial_weight, *[1] * (len(shape) - 1)]))
    length = max(length, 2 * _STEP_LENGTH)  # at least one edge grows
    tree_count = max(int(length / sample_log_uniform(generator, 200, 900)), 1)
    nodes, edges, radii = [], [], []
    node_count = 0
    while node_count * _STEP_LENGTH < length:
        front = _seed_trees(generator, shape, parameters, radius, node_count + np.arange(tree_count))
        nodes.append(front.position[:tree_count])
        node_count += tree_count
        while len(front.node) and node_count * _STEP_LENGTH < length:
            _advance_front(generator, front, parameters)
            new_nodes = node_count + np.arange(len(front.node))
            nodes.append(front.position)
            edges.append(np.stack([front.node, new_nodes], 1))
            radii.append(front.radius.copy())
            front.node = new_nodes
            node_count += len(new_nodes)
            front = _drop_terminated(generator, _bifurcate(generator, front, parameters), parameters, shape)
    return Graph(np.concatenate(nodes), np.concatenate(edges), np.concatenate(radii))


def _seed_trees(
    generator: Generator, shape: Sequence[float], parameters: _GrowthParameters, radius: float, nodes: np.ndarray
) -> _GrowthFront:
    """Start two endpoints in opposite directions at each of the new `nodes`."""
    position = generator.uniform(0, shape, (len(nodes), len(shape)))
    direction = normalize_vectors(generator.normal(size=position.shape) * parameters.axis_weights)
    radii = np.maximum(radius * generator.uniform(0.5, 1, len(nodes)), parameters.min_radius)
    curvature = np.zeros_like(position)
    forward = _GrowthFront(position, direction, curvature, radii, nodes)
    return forward.concatenate_rows(_GrowthFront(position, -direction, curvature, radii, nodes))


def _advance_front(generator: Generator, front: _GrowthFront, parameters: _GrowthParameters) -> None:
    impulse = generator.normal(0, parameters.tortuosity, front.curvature.shape) * parameters.axis_weights
    correlation = parameters.curvature_correlation
    front.curvature = correlation * front.curvature + np.sqrt(1 - correlation**2) * impulse
    stiffness = np.sqrt(np.maximum(front.radius, 2) / 2)
    front.direction = normalize_vectors(front.direction + front.curvature / stiffness[:, None])
    front.position = front.position + _STEP_LENGTH * front.direction


def _bifurcate(generator: Generator, front: _GrowthFront, parameters: _GrowthParameters) -> _GrowthFront:
    """Split random endpoints. The flow, proportional to the cube of the radius, is divided with the child."""
    is_branching = generator.random(len(front.node)) < _STEP_LENGTH / parameters.branch_interval
    if not is_branching.any():
        return front
    children = front.select_rows(is_branching)
    flow_fraction = generator.uniform(0.2, 0.8, len(children.node)) ** 3
    angle = parameters.branch_angle * generator.uniform(0.6, 1.3, (len(flow_fraction), 1))
    normal = generator.normal(size=children.direction.shape) * parameters.axis_weights
    normal = normalize_vectors(normal - children.direction * (normal * children.direction).sum(1, keepdims=True))

    front.direction[is_branching] = normalize_vectors(children.direction - flow_fraction[:, None] * angle * normal)
    front.radius[is_branching] = np.maximum(children.radius * np.cbrt(1 - flow_fraction), parameters.min_radius)
    children.direction = np.cos(angle) * children.direction + np.sin(angle) * normal
    children.radius = np.maximum(children.radius * np.cbrt(flow_fraction), parameters.min_radius)
    return front.concatenate_rows(children)


def _drop_terminated(
    generator: Generator, front: _GrowthFront, parameters: _GrowthParameters, shape: Sequence[float]
) -> _GrowthFront:
    is_in_bounds = ((front.position > -_MARGIN) & (front.position < np.add(shape, _MARGIN))).all(1)
    # The thinnest vessels terminate at least as often as they bifurcate, so that they do not dominate.
    min_radius_rate = 1 / min(parameters.branch_interval, parameters.mean_length)
    trunk_rate = _TRUNK_TERMINATION_FACTOR / parameters.mean_length
    termination_rate = np.where(front.radius <= parameters.min_radius, min_radius_rate, trunk_rate)
    return front.select_rows(is_in_bounds & (generator.random(len(front.node)) > _STEP_LENGTH * termination_rate))


def make_straight_tubes(generator: Generator, shape: Sequence[float], radius: float) -> Graph:
    """Make a few straight tubes, as in a phantom or a microfluidic chip. Many are axis-aligned.

    Args:
        generator: Random number generator.
        shape: Image extent, in pixels.
        radius: Radius of the thickest tube, in pixels.
    """
    tubes = []
    for index in range(generator.integers(1, _MAX_TUBE_COUNT + 1)):
        direction = generator.normal(size=len(shape))
        if sample_bernoulli(generator, _AXIS_ALIGNED_PROBABILITY):
            direction = generator.permutation(np.eye(len(shape)))[0] + generator.choice([0, 0.03]) * direction
        backward_length, forward_length = max(shape) * generator.uniform(0.15, 0.9, 2) + radius
        steps = np.arange(-backward_length, forward_length, _STEP_LENGTH)
        nodes = generator.uniform(0.1, 0.9, len(shape)) * shape + steps[:, None] * normalize_vectors(direction)
        edges = np.add.outer(np.arange(len(steps) - 1), [0, 1])
        tube_radius = max(radius * (sample_log_uniform(generator, 0.15, 1) if index else 1), MIN_RADIUS)
        tubes.append(Graph(nodes, edges, np.full(len(edges), tube_radius)))
    return Graph.concatenate(tubes)


def make_capillary_mesh(generator: Generator, shape: Sequence[float], radius: float, min_distance: float) -> Graph:
    """Make a capillary bed, from closed meshes to scattered fragments.

    Args:
        generator: Random number generator.
        shape: Extent of the region to fill, in pixels.
        radius: Radius of a typical capillary, in pixels.
        min_distance: Minimum distance between junctions, in pixels.
    """
    junctions = sample_poisson_disk(generator, np.add(shape, 3 * min_distance), min_distance) - 1.5 * min_distance
    pairs = build_relative_neighbourhood_graph(junctions)
    kept_fraction = generator.uniform(0.55, 1) / (len(shape) - 1) ** 0.6  # 3D has many more candidate pairs
    pairs = pairs[generator.random(len(pairs)) < kept_fraction]
    starts, ends = junctions[pairs.T]

    node_counts = np.ceil(np.linalg.norm(ends - starts, axis=1) / _STEP_LENGTH).astype(int) + 1
    pair_index, node_rank = expand_counts(node_counts)
    fraction = (node_rank / (node_counts[pair_index] - 1))[:, None]
    nodes = starts[pair_index] + fraction * (ends - starts)[pair_index]
    tortuosity = min_distance * sample_log_uniform(generator, 0.04, 0.22)
    for half_waves in (1, 2, 3):
        amplitude = generator.normal(0, tortuosity / half_waves**1.5, starts.shape)
        nodes += np.sin(half_waves * np.pi * fraction) * amplitude[pair_index]

    radii = radius * generator.lognormal(0, generator.uniform(0, 0.3), len(pairs))
    target_nodes = np.flatnonzero(node_rank > 0)
    return Graph(nodes, np.stack([target_nodes - 1, target_nodes], 1), radii.clip(MIN_RADIUS)[pair_index[target_nodes]])
