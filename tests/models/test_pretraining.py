import math

import pytest
import torch
from torch.nn import functional as F

from graphdet.engine.hooks.adaptation import compute_linear_cka
from graphdet.errors import InputError
from graphdet.graph import Graph
from graphdet.models.pretraining import DomainAdaptation, MoCoV3
from graphdet.models.pretraining.domain_adaptation import scale_gradient
from helpers import build_tiny_detector, make_graph_batch, make_random_graph

SIZE = (32, 48)


def make_mixed_batch():
    return make_graph_batch([make_random_graph(seed, SIZE) for seed in range(4)], SIZE, is_target=[False, True] * 2)


def test_gradient_reversal():
    x = torch.tensor([1.0, -2.0], requires_grad=True)
    y = scale_gradient(x, -0.3)
    (y * torch.tensor([2.0, 5.0])).sum().backward()
    assert torch.equal(y, x)
    assert x.grad.tolist() == pytest.approx([-0.6, -1.5])


@pytest.mark.parametrize(
    ("switches", "expected"),
    [
        ((False, False, False), set()),
        ((True, False, False), {"loss_domain_image"}),
        ((False, True, False), {"loss_domain_graph"}),
        ((True, True, True), {"loss_domain_image", "loss_domain_graph", "loss_consistency"}),
    ],
)
def test_each_domain_loss_has_a_switch(switches, expected):
    model = DomainAdaptation(build_tiny_detector(2), *switches, hidden_dims=(8,))
    assert (
        model(**make_mixed_batch(), mode="loss").keys() - model.detector(**make_mixed_batch(), mode="loss").keys()
        == expected
    )


def test_consistency_needs_both_classifiers():
    with pytest.raises(InputError, match="consistency=False"):
        DomainAdaptation(build_tiny_detector(2), graph_level=False)


@pytest.mark.parametrize(
    ("name", "sign"), [("loss_domain_image", -1), ("loss_domain_graph", -1), ("loss_consistency", 1)]
)
def test_domain_losses_follow_the_equations_and_only_two_are_reversed(name, sign):
    model, batch = DomainAdaptation(build_tiny_detector(2), hidden_dims=(8,)), make_mixed_batch()
    model.alpha.fill_(0.4)
    outputs, domain = model.detector(batch["inputs"]), batch["targets"].is_target.float()
    cells = torch.cat([level.flatten(2).mT for level in outputs.maps], 1)
    image = model.classifiers["image"](cells).softmax(-1)
    graph = model.classifiers["graph"](outputs.tokens.flatten(1)).softmax(-1)
    literal = {
        "loss_domain_image": F.binary_cross_entropy(image[..., 1], domain[:, None].expand(cells.shape[:2])),
        "loss_domain_graph": F.binary_cross_entropy(graph[:, 1], domain),
        "loss_consistency": (image.mean(1) - graph).square().sum(1).sqrt().mean(),
    }[name]
    ours = model(**batch, mode="loss")[name]
    weights = [
        model.detector.backbone.conv1.weight,
        model.classifiers[name[12:] if sign < 0 else "graph"].layers[0].weight,
    ]
    (feature_gradient, classifier_gradient), plain = (torch.autograd.grad(loss, weights) for loss in (ours, literal))
    torch.testing.assert_close(ours, literal)
    torch.testing.assert_close(feature_gradient, sign * 0.4 * plain[0], atol=1e-5, rtol=1e-3)
    torch.testing.assert_close(classifier_gradient, plain[1], atol=1e-5, rtol=1e-3)


def test_an_unlabelled_target_adds_nothing_to_the_graph_losses():
    detector, source = build_tiny_detector(2).eval(), make_random_graph(0, SIZE)
    mixed = detector(**make_graph_batch([Graph.empty(2), source], SIZE, labelled=[False, True]), mode="loss")
    torch.testing.assert_close(mixed, detector(**make_graph_batch([source], SIZE), mode="loss"), atol=1e-4, rtol=1e-4)


def test_each_domain_weighs_as_its_share_says():
    detector, graphs = (
        build_tiny_detector(2).eval(),
        [make_random_graph(0, SIZE, 4, 3), make_random_graph(1, SIZE, 20, 24)],
    )
    source_loss, target_loss = (detector(**make_graph_batch([graph], SIZE), mode="loss") for graph in graphs)
    model = DomainAdaptation(detector, False, False, False, target_share=0.3).eval()
    expected = {name: 0.7 * source_loss[name] + 0.3 * target_loss[name] for name in source_loss}
    losses = model(**make_graph_batch(graphs, SIZE, is_target=[False, True]), mode="loss")
    torch.testing.assert_close(losses, expected, atol=1e-4, rtol=1e-4)


def test_cka_is_one_for_like_features_and_low_for_unlike():
    mixing = torch.randn(2, 3, 32)
    a, like, unlike = (
        torch.randn(4000, 3) @ mixing[0],
        5 * torch.randn(3000, 3) @ mixing[0],
        torch.randn(4000, 3) @ mixing[1],
    )
    assert compute_linear_cka(a, like) > 0.99
    assert compute_linear_cka(a, unlike) < 0.4
    centring = torch.eye(32) - 1 / 32
    k, m = (centring @ x.T @ x @ centring for x in (a, unlike))
    literal = (k @ m).trace() / ((k @ k).trace() * (m @ m).trace()).sqrt()
    assert compute_linear_cka(a, unlike) == pytest.approx(literal.item(), rel=1e-4)


def test_moco_contrast_of_perfect_pairs():
    model, vectors = MoCoV3(build_tiny_detector(2), 8, 4), torch.eye(4)
    assert model.compute_contrastive_loss(3 * vectors, vectors) == pytest.approx(
        0.4 * math.log(1 + 3 * math.exp(-5)), rel=1e-4
    )


def test_the_momentum_encoder_follows_and_gets_no_gradient():
    model, batch = MoCoV3(build_tiny_detector(2), 8, 4, momentum=0.9), make_mixed_batch()
    before = model.detector.backbone.conv1.weight.clone()
    model.online.backbone.conv1.weight.data += 1
    model(batch["inputs"].repeat(1, 2, 1, 1), batch["data_samples"], mode="loss")["loss_contrast"].backward()
    torch.testing.assert_close(model.detector.backbone.conv1.weight, before + 0.1)
    assert model.online.backbone.conv1.weight.grad.any()
    assert all(w.grad is None for w in model.detector.parameters())
