"""Every detector can learn: it overfits one scene, and each of its weights takes part."""

import functools

import numpy as np
import pytest
import torch

from graphdet.engine import MuonAdamW, load_config
from graphdet.graph import Graph
from graphdet.metrics import Settings, evaluate
from graphdet.registry import MODELS
from helpers import build_tiny_detector, build_tiny_tracer, make_graph_batch, make_random_graph

AS_PUBLISHED = {"refine": False, "node_head.step": None, "queries.type": "LearnedQueries", "edge_head.path_samples": 0}
DETECTORS = {
    "compact": functools.partial(build_tiny_detector, object_tokens=10),
    "relationformer": functools.partial(build_tiny_detector, object_tokens=10, **AS_PUBLISHED),
    "skeletonizer": functools.partial(build_tiny_tracer, method="skeletonizer"),
    "tracer": build_tiny_tracer,
}
UNUSED = {
    "skeletonizer": ("neck.projections.",),  # only pre-training reads the coarse maps
    "tracer": ("neck.projections.", "branch_judge.node_output."),  # the first judge moves and scores no node
    "vesselformer": ("decoder.0.self_attention.value.weight",),  # as published, its tokens start at zero
}


def build_narrow_vesselformer(dims):
    cfg = load_config("vesselformer_seresnet_1xb48-150e_synth-mri").model
    cfg.update(patch_size=(34, 34, 66), embed_dims=24)
    cfg.backbone.update(widths=(8, 8, 8, 8), blocks=(1, 1, 1, 1), se_reduction=2)
    for part in (cfg.encoder, cfg.decoder):
        part.update(layers=2, ffn_dims=16)
    return MODELS.build(cfg)


def make_scene(model):
    """A fork of three radii, in noise, beside a streak that is just as bright and is no vessel."""
    size = np.array(model.patch_size)
    positions = np.array([[0.5, 0.1, 0.5], [0.5, 0.45, 0.5], [0.15, 0.85, 0.25], [0.85, 0.85, 0.75]])[:, : len(size)]
    fork = Graph(positions * size - 0.5, [[0, 1], [1, 2], [1, 3]], [3, 2, 1.5], shape=model.patch_size)
    batch = make_graph_batch([fork], model.patch_size, masks=True)
    inputs = batch["inputs"] + torch.randn_like(batch["inputs"]) / 10
    inputs[..., -3:, 2:12] += 1
    return fork, batch | {"inputs": inputs.expand(-1, model.in_channels, *size)}


def train(model, batch, steps):
    optimizer = MuonAdamW(model.parameters(), lr=0.005 if hasattr(model, "decoder") else 0.01)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.01, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        model.parse_losses(model(**batch, mode="loss"))[0].backward()
        optimizer.step()
        schedule.step()


def compute_scores(model, truth, batch):
    (sample,) = model.eval()(**batch, mode="predict")
    model.train()
    return evaluate([(truth, sample.pred_graph)], Settings(["centreline", "junction", "betti"]))


@pytest.mark.parametrize(
    ("name", "dims", "steps"),
    [("compact", 2, 150), ("relationformer", 2, 200), ("skeletonizer", 2, 80), ("tracer", 2, 80), ("tracer", 3, 80)],
)
@pytest.mark.slow
def test_a_detector_overfits_one_scene(name, dims, steps):
    model = DETECTORS[name](dims)
    truth, batch = make_scene(model)
    before = compute_scores(model, truth, batch)
    train(model, batch, steps)
    after = compute_scores(model, truth, batch)
    assert before["junction_f1"] < 0.5
    assert after["centreline_f1"] > 0.9
    assert after["junction_f1"] == 1
    assert after["radius_mae"] < 0.75
    assert after["betti0_error"] == after["betti1_error"] == 0


@pytest.mark.slow
def test_the_compact_model_ranks_the_true_nodes_and_edges_of_two_volumes_first():
    model = build_tiny_detector(3)
    graphs = [make_random_graph(seed, model.patch_size, nodes=5, edges=4).without_isolated_nodes() for seed in range(2)]
    batch = make_graph_batch(graphs, model.patch_size)
    train(model, batch, 200)
    candidates = [sample.candidates for sample in model(**batch, mode="predict")]
    assert min(evaluate(list(zip(graphs, candidates)), Settings(["detection"], model.patch_size)).values()) > 0.7


@pytest.mark.parametrize("name", [*DETECTORS, "vesselformer"])
@pytest.mark.slow
def test_every_weight_gets_a_gradient(name):
    model = DETECTORS.get(name, build_narrow_vesselformer)(2)
    _, batch = make_scene(model)
    reached = set()
    for key, weight in model.named_parameters():
        weight.register_hook(lambda gradient, key=key: reached.update([key] if gradient.any() else []))
    # Layers that start at zero hold the gradient back at first, and a judge needs a mask to trace.
    train(model, batch, 25 if name == "tracer" else 3)
    assert {key for key, _ in model.named_parameters() if not key.startswith(UNUSED.get(name, ()))} <= reached
