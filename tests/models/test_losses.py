import itertools
import math

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from graphdet.graph import Graph
from graphdet.models.boxes import compute_box_overlap
from graphdet.models.heads.node_head import Nodes
from graphdet.models.losses import FixedCountEdgeLoss, NodeLoss, RegularizedEdgeLoss
from graphdet.models.losses.heatmap_loss import render_gaussians, sample_edge_points
from graphdet.models.matchers import HungarianMatcher
from graphdet.structures import GraphBatch, GraphDataSample


def test_box_overlap_of_known_boxes():
    sizes = torch.full((2, 2), 2.0)
    iou, giou = compute_box_overlap(torch.zeros(2, 2), sizes, torch.tensor([[1.0, 1], [4, 0]]), sizes)
    assert iou.tolist() == pytest.approx([1 / 7, 0])
    assert giou.tolist() == pytest.approx([1 / 7 - 2 / 9, -1 / 3])


@pytest.mark.parametrize(("count", "tokens"), [(0, 3), (3, 5), (5, 3)])
def test_matching_is_the_cheapest_of_all(count, tokens):
    predicted, nodes = Nodes(torch.randn(1, tokens, 2), torch.rand(1, tokens, 3), None), torch.rand(1, 6, 3)
    assigned = HungarianMatcher(5, 2)(predicted, nodes, torch.arange(6)[None] < count)[0]
    cost = 5 * torch.cdist(nodes[0], predicted.centres[0], p=1) - 2 * predicted.scores
    size = min(count, tokens)
    options = itertools.product(itertools.combinations(range(count), size), itertools.permutations(range(tokens), size))
    assert (assigned >= 0).sum() == size
    assert (assigned[count:] == -1).all()
    assert cost[assigned >= 0, assigned[assigned >= 0]].sum() == pytest.approx(
        min(cost[list(rows), list(columns)].sum() for rows, columns in options)
    )


def test_node_losses_against_their_definitions():
    predicted, nodes = Nodes(torch.randn(3, 4, 2), torch.rand(3, 4, 2), torch.rand(3, 4, 2)), torch.rand(3, 2, 2)
    tokens, labelled = torch.tensor([[3, 0], [2, -1], [-1, -1]]), torch.tensor([True, True, False])
    losses = NodeLoss(class_weight=3, l1_weight=5, node_share=0.8)(predicted, nodes, tokens, labelled)
    labels = torch.tensor([1, 0, 0, 1, 0, 0, 1, 0])
    entropy = F.cross_entropy(predicted.logits[:2].flatten(0, 1), labels, torch.tensor([0.2, 0.8]))
    distance = (predicted.centres[[0, 0, 1], [3, 0, 2]] - nodes[[0, 0, 1], [0, 1, 0]]).abs().sum() / 3
    assert [losses["loss_class"], losses["loss_l1"]] == pytest.approx([3 * entropy.item(), 5 * distance.item()])


def make_pairs(edges, background):
    """Two samples, with edges and background shuffled among them and some padding."""
    pair_type = torch.tensor([1] * edges + [0] * background + [-1] * (4 - (edges + background) % 2))
    pair_type = pair_type[torch.randperm(len(pair_type))].view(2, -1)
    return torch.randn(*pair_type.shape, 2, dtype=torch.float64), pair_type == 1, pair_type >= 0


def compute_multiset_loss(logits, linked, valid, ratio):
    """Equations 5 to 7, literally, as a mean."""
    active, background = list(logits[linked & valid]), list(logits[~linked & valid])
    more_active = [active[i % len(active)] for i in range(len(active), math.ceil(len(background) * ratio - 1e-9))]
    more = [background[i % len(background)] for i in range(len(background), math.ceil(len(active) / ratio - 1e-9))]
    labels = [1] * len(active + more_active) + [0] * len(background + more)
    return F.cross_entropy(torch.stack(active + more_active + background + more), torch.tensor(labels)).item()


@pytest.mark.parametrize(("edges", "background", "ratio"), [(3, 100, 0.15), (6, 10, 0.15), (3, 20, 0.15), (4, 24, 0.5)])
def test_regularized_loss_equals_the_multisets_at_whole_multiples(edges, background, ratio):
    batch = make_pairs(edges, background)
    assert RegularizedEdgeLoss(ratio, weight=1)(*batch) == pytest.approx(compute_multiset_loss(*batch, ratio), rel=1e-6)


@pytest.mark.parametrize(("edges", "background"), [(23, 1001), (90, 77)])
def test_regularized_loss_is_close_to_the_multisets_otherwise(edges, background):
    batch = make_pairs(edges, background)
    assert RegularizedEdgeLoss(weight=1)(*batch) == pytest.approx(compute_multiset_loss(*batch, 0.15), rel=0.03)


@pytest.mark.parametrize(("edges", "background", "kept"), [(3, 100, (3, 20)), (30, 40, (6, 40)), (0, 9, (0, 9))])
def test_subsampling_reaches_the_ratio_from_all_samples(edges, background, kept):
    _, linked, valid = make_pairs(edges, background)
    counts = RegularizedEdgeLoss(mode="subsample").compute_pair_weights(linked, valid & ~linked)
    assert (counts[linked].sum(), counts[~linked].sum()) == kept
    assert counts.any(1).all()


def test_a_varying_ratio_spans_its_range():
    _, linked, valid = make_pairs(5, 50)
    draws = [RegularizedEdgeLoss(mode="varying").compute_pair_weights(linked, valid & ~linked) for _ in range(300)]
    ratios = np.array([counts[linked].sum() / counts[~linked].sum() for counts in draws])
    assert 0.15 <= ratios.min() < 0.2
    assert 0.95 < ratios.max() <= 1


def test_fixed_count_caps_each_sample():
    linked = torch.arange(200) < torch.tensor([[60], [5]])
    counts = FixedCountEdgeLoss(max_pairs=80, max_edges=40).compute_pair_weights(linked, ~linked)
    assert counts.sum(1).tolist() == [80, 80]
    assert (counts & linked).sum(1).tolist() == [40, 5]


@pytest.mark.parametrize(
    "loss", [FixedCountEdgeLoss(), *(RegularizedEdgeLoss(mode=m) for m in RegularizedEdgeLoss.MODES)]
)
@pytest.mark.parametrize(("edges", "background"), [(0, 0), (0, 5), (5, 0)])
def test_edge_losses_with_a_class_missing(loss, edges, background):
    logits, linked, valid = make_pairs(edges, background)
    expected = F.cross_entropy(logits[valid], linked[valid].long()) if valid.any() else 0
    assert loss(logits, linked, valid) == pytest.approx(loss.weight * expected)


def test_heatmap_targets_lie_where_the_graph_does():
    graph = Graph([[4.5, 2.5], [4.5, 18.5], [8.5, 18.5]], [[0, 1], [2, 1]])
    targets = GraphBatch.from_samples([GraphDataSample(gt_graph=graph)], (16, 32))
    cells, heat = render_gaussians(targets.nodes, targets.node_mask, (8, 16), sigma=0.8)
    assert sorted(cells[heat > 0.999].tolist()) == [2 * 16 + 1, 2 * 16 + 9, 4 * 16 + 9]
    points = sample_edge_points(targets, 3)[0][0] * torch.tensor([16, 32]) - 0.5
    torch.testing.assert_close(points, torch.tensor([[4.5, 6.5], [4.5, 14.5], [6.5, 18.5]]))
