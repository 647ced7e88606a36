"""What several test modules share."""

import socket

import numpy as np
import torch
from hypothesis import strategies as st
from mmengine import DictAction

from graphdet.datasets import collate_graphs
from graphdet.engine import load_config
from graphdet.graph import Graph, rasterize
from graphdet.registry import MODELS
from graphdet.structures import GraphDataSample

SHORT_RUN_OPTIONS = [
    "train_cfg.max_epochs=1",
    "train_dataloader.batch_size=2",
    "train_dataloader.sampler.num_samples=6",
    "log_level=WARNING",
    "default_hooks.visualization.count=0",
]
_SMALL_MODEL_OPTIONS = [
    "model.embed_dims=24",
    "model.object_tokens=24",
    "model.backbone.widths=8,16,16",
    "model.backbone.blocks=0,1,1",
    "model.neck.channels=12",
    "model.decoder.layers=2",
    "model.decoder.ffn_dims=16",
    *SHORT_RUN_OPTIONS,
]
# A shipped config and the options that shrink it, by number of axes.
TINY_CONFIGS = {
    2: ("compact_unet_1xb8-20e_2d", [*_SMALL_MODEL_OPTIONS, "model.patch_size=32,48"]),
    3: ("compact_unet_1xb2-20e_3d", [*_SMALL_MODEL_OPTIONS, "model.patch_size=16,24,32"]),
}
_SMALL_TRACER_OPTIONS = [
    "load_from=None",
    "model.backbone.widths=8,16,16",
    "model.backbone.blocks=0,1,1",
    "model.neck.channels=8",
]
TINY_TRACER_CONFIGS = {
    2: ("tracer_unet_1xb8-10e_2d", [*_SMALL_TRACER_OPTIONS, *SHORT_RUN_OPTIONS, "model.patch_size=32,48"]),
    3: ("tracer_unet_1xb2-10e_3d", [*_SMALL_TRACER_OPTIONS, *SHORT_RUN_OPTIONS, "model.patch_size=16,24,32"]),
}

seeds = st.integers(0, 2**32 - 1)
dimensions = st.sampled_from([2, 3])


def make_random_graph(seed, shape, nodes=12, edges=14):
    """A simple graph with radii and scores, whose nodes lie anywhere in an image of `shape`."""
    generator = np.random.default_rng(seed)
    pairs = generator.permutation(np.stack(np.triu_indices(nodes, 1), 1))[:edges]
    return Graph(
        generator.uniform(-0.5, np.subtract(shape, 0.5), (nodes, len(shape))),
        generator.permuted(pairs, axis=1),
        radius=generator.uniform(1, 3, len(pairs)),
        node_score=generator.random(nodes),
        edge_score=generator.random(len(pairs)),
        shape=shape,
    )


def compute_total_length(graph):
    return np.linalg.norm(np.diff(graph.nodes[graph.edges], axis=1), axis=-1).sum()


def sample_points_along(graph, count=9):
    """(edges, count, dims) points at the middles of equal parts of each edge."""
    first, second = graph.nodes[graph.edges.T]
    return first[:, None] + ((np.arange(count) + 0.5) / count)[:, None] * (second - first)[:, None]


def list_segments(graph):
    """The edges as a sorted list of end points, whatever the numbering."""
    return sorted(sorted(map(tuple, ends)) for ends in (graph.nodes[graph.edges].round(4) + 0.0).tolist())


def parse_options(options):
    return {key: DictAction._parse_iterable(value) for key, value in (option.split("=") for option in options)}


def build_tiny_detector(dims, **changes):
    config, options = TINY_CONFIGS[dims]
    changes = {f"model.{key}": value for key, value in changes.items()}
    return MODELS.build(load_config(config, parse_options(options) | changes).model)


def build_tiny_tracer(dims, method="tracer", **changes):
    config, options = TINY_TRACER_CONFIGS[dims][0].replace("tracer", method), TINY_TRACER_CONFIGS[dims][1]
    changes = {f"model.{key}": value for key, value in changes.items()}
    return MODELS.build(load_config(config, parse_options(options) | changes).model)


def make_graph_batch(graphs, size, masks=False, **metainfo):
    """A collated batch that shows the graphs; each keyword gives one value a sample."""
    samples = []
    for index, graph in enumerate(graphs):
        image = torch.from_numpy(rasterize(graph, size))
        sample = GraphDataSample(gt_graph=graph, metainfo={name: values[index] for name, values in metainfo.items()})
        if masks:
            sample.gt_mask = (image > 0.5).float()
        samples.append({"inputs": image[None], "data_samples": sample})
    return collate_graphs(samples)


def compute_distances_to(graph, points):
    first, second = graph.nodes[graph.edges.T]
    step, offsets = second - first, points[:, None] - first
    along = ((offsets * step).sum(-1) / (step**2).sum(-1)).clip(0, 1)
    return np.linalg.norm(offsets - along[..., None] * step, axis=-1).min(1)


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
