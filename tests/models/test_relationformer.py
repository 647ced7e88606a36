import pytest
import torch

from graphdet.graph import Graph
from helpers import build_tiny_detector, make_graph_batch, make_random_graph


def compute_total_loss(losses):
    return sum(value for name, value in losses.items() if "loss" in name)


@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize("nodes", [0, 1, 2])
@pytest.mark.parametrize("autocast", [False, True])
def test_a_batch_without_edges_trains_every_weight(dims, nodes, autocast):
    model = build_tiny_detector(dims)
    graph = Graph(torch.rand(nodes, dims).numpy() * 9, [])
    with torch.autocast("cpu", enabled=autocast):
        loss = compute_total_loss(model(**make_graph_batch([graph] * 2, model.patch_size), mode="loss"))
    loss.backward()
    assert loss.isfinite()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


def test_more_nodes_than_tokens_are_reported(monkeypatch):
    warnings = []
    monkeypatch.setattr("graphdet.models.detectors.relationformer.print_log", lambda text, **_: warnings.append(text))
    model = build_tiny_detector(2)
    batch = make_graph_batch([make_random_graph(seed, model.patch_size, 30, 40) for seed in range(2)], model.patch_size)
    losses = model(**batch, mode="loss")
    assert compute_total_loss(losses).isfinite()
    assert losses["nodes_without_token"] == 12
    assert len(model(**batch, mode="predict")[0].gt_graph.nodes) == 30
    assert len(warnings) == 1
    assert "30 nodes" in warnings[0]
    assert "24 object tokens" in warnings[0]
