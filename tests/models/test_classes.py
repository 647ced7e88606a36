"""Classes on edges: their encoding, their averaging along vessels, and that every detector learns them."""

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax
from torch.nn import functional as F

from graphdet.engine import MuonAdamW
from graphdet.errors import InputError
from graphdet.graph import Graph, rasterize
from graphdet.graph.topology import compute_betti_numbers
from graphdet.models.classification import assign_classes, attach_class_logits, propagate_beliefs
from graphdet.models.losses import ClassLoss
from graphdet.models.settings import DetectorSettings
from graphdet.structures.classes import UNSCORED, encode_labels, parse_classes
from helpers import build_tiny_detector, build_tiny_tracer, make_graph_batch

CLASSES = ("artery", "vein")


def make_path(points):
    return Graph(points, np.add.outer(np.arange(len(points) - 1), [0, 1]), np.full(len(points) - 1, 2.0))


def make_crossing():
    """Return a horizontal and a vertical vessel of four edges each, which share their middle node."""
    nodes = [(40, 0), (40, 20), (40, 40), (40, 60), (40, 80), (0, 40), (20, 40), (60, 40), (80, 40)]
    return Graph(nodes, [(0, 1), (1, 2), (2, 3), (3, 4), (5, 6), (6, 2), (2, 7), (7, 8)], [2.0] * 8)


@pytest.mark.parametrize(
    ("labels", "classes", "expected"),
    [
        ([2, 1, 3, 0], CLASSES, [1, 0, UNSCORED, UNSCORED]),
        (["vein", "artery", "Vein", ""], CLASSES, [1, 0, UNSCORED, UNSCORED]),
        ([7.0, 4.0, 1.0, np.nan], (4, 7), [1, 0, UNSCORED, UNSCORED]),
    ],
)
def test_labels_outside_the_classes_are_not_scored(labels, classes, expected):
    graph = make_path(np.arange(10).reshape(5, 2)).with_attributes(edges={"label": labels})
    assert encode_labels(graph, classes).tolist() == expected


@pytest.mark.parametrize("classes", ["artery", ["vein"], ["vein", "vein"], ["vein", 2], [0, 1], ["", "vein"]])
def test_invalid_classes_are_refused(classes):
    with pytest.raises(InputError, match="classes must be"):
        parse_classes(classes)


def test_unscored_edges_add_nothing_to_the_class_loss():
    logits = torch.tensor([[[0.0, 0.0], [9.0, -9.0], [9.0, -9.0]]])
    loss = ClassLoss()(logits, torch.tensor([[1, UNSCORED, 1]]), torch.tensor([[True, True, False]]))
    assert loss.item() == pytest.approx(np.log(2))


@pytest.mark.parametrize("seed", range(4))
def test_belief_propagation_on_a_tree_matches_enumeration(seed):
    random = np.random.default_rng(seed)
    evidence, couplings = random.normal(size=(6, 3)), 3 * random.normal(size=5)
    pairs = np.array([(random.integers(child), child) for child in range(1, 6)])
    labellings = np.indices([3] * 6).reshape(6, -1).T
    scores = evidence[np.arange(6), labellings].sum(1) + np.equal(*labellings.T[pairs.T]).T @ couplings
    expected = np.array([np.bincount(labels, softmax(scores)) for labels in labellings.T])
    np.testing.assert_allclose(softmax(propagate_beliefs(evidence, pairs, couplings), axis=1), expected)


@pytest.mark.parametrize(("run_length", "expected_vein_count"), [(30, 0), (400, 40)])
def test_only_a_long_part_of_a_vessel_gets_its_own_class(run_length, expected_vein_count):
    path = make_path(np.column_stack([np.zeros(121), 10 * np.arange(121)]))
    is_vein = (np.arange(120) >= 40) & (np.arange(120) < 40 + run_length // 10)
    graph = attach_class_logits(path, 5 * np.column_stack([~is_vein, is_vein]))
    labels = assign_classes(graph, CLASSES, DetectorSettings()).edge_attributes["label"]
    assert np.flatnonzero(labels == "vein").tolist() == list(range(40, 40 + expected_vein_count))


@pytest.mark.parametrize(("penalty", "expected"), [(0, "artery"), (2.5, "vein")])
def test_a_crossing_penalty_gives_an_uncertain_vessel_the_other_class(penalty, expected):
    graph = attach_class_logits(make_crossing(), np.array([[5, 0]] * 4 + [[0.2, 0]] * 4))
    labelled = assign_classes(graph, CLASSES, DetectorSettings(crossing_penalty=penalty))
    assert labelled.edge_attributes["label"].tolist() == ["artery"] * 4 + [expected] * 4


@pytest.mark.parametrize(("split_crossings", "component_count"), [(True, 2), (False, 1)])
def test_a_vessel_outvotes_its_weak_part_through_a_crossing(split_crossings, component_count):
    artery_evidence = np.array([3, 3, -1, -1, -3, -3, -3, 1.0])
    graph = attach_class_logits(make_crossing(), np.column_stack([artery_evidence, np.zeros(8)]))
    labelled = assign_classes(graph, CLASSES, DetectorSettings(class_smoothing=500, split_crossings=split_crossings))
    assert labelled.edge_attributes.keys() == {"label", "label_probability"}
    assert labelled.edge_attributes["label"].tolist() == ["artery"] * 4 + ["vein"] * 4
    observation_counts = 2 * graph.lengths / 500
    expected = expit(abs((observation_counts * artery_evidence).reshape(2, 4).sum(1))).repeat(4)
    assert labelled.edge_attributes["label_probability"] == pytest.approx(expected, abs=0.005)
    assert compute_betti_numbers(labelled) == (component_count, 0)


@pytest.mark.parametrize(("split_crossings", "expected"), [(True, "artery"), (False, "vein")])
def test_a_side_branch_follows_its_parent_only_if_classes_never_join(split_crossings, expected):
    graph = attach_class_logits(make_crossing().select_edges(np.arange(6)), np.array([[3, 0]] * 4 + [[0, 0.2]] * 2))
    labelled = assign_classes(graph, CLASSES, DetectorSettings(split_crossings=split_crossings))
    assert labelled.edge_attributes["label"].tolist() == ["artery"] * 4 + [expected] * 2


@pytest.mark.parametrize(("length", "expected"), [(5000, ["artery", "vein"]), (50, ["artery", "artery"])])
def test_balancing_removes_a_common_bias_from_a_long_graph_only(length, expected):
    graph = Graph([(0, 0), (0, length), (50, 0), (50, length)], [(0, 1), (2, 3)])
    graph = attach_class_logits(graph, np.array([[4, 0], [2, 0]]))
    labelled = assign_classes(graph, CLASSES, DetectorSettings(balance_classes=True))
    assert labelled.edge_attributes["label"].tolist() == expected


def test_the_coarse_level_contributes_its_weight_to_the_class_map():
    model = build_tiny_tracer(2, classes=CLASSES).eval()
    images = torch.randn(2, 1, 40, 48)

    def predict_class_maps(inputs, **changes):
        with torch.no_grad():
            return torch.stack(
                [maps.classes for maps in model.forward_windows(inputs, model.test_cfg.updated(changes))]
            )

    coarse = F.interpolate(predict_class_maps(F.avg_pool2d(images, 2)), scale_factor=2, mode="bilinear")
    expected = 0.75 * predict_class_maps(images) + 0.25 * coarse
    actual = predict_class_maps(images, coarse_levels=1, coarse_start=2, coarse_classes=0.25)
    torch.testing.assert_close(actual, expected, atol=0.01 * expected.std().item(), rtol=0)


def test_an_empty_graph_has_empty_labels():
    assert assign_classes(Graph.empty(3), CLASSES, DetectorSettings()).edge_attributes["label"].shape == (0,)


def test_only_arteries_and_veins_are_disconnected_by_default():
    assert build_tiny_tracer(2, classes=CLASSES).test_cfg.split_crossings
    assert not build_tiny_tracer(2, classes=("motorway", "street")).test_cfg.split_crossings


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "dims", "step_count"),
    [
        (build_tiny_tracer, 3, 40),
        (lambda dims, **options: build_tiny_tracer(dims, "skeletonizer", **options), 2, 40),
        (build_tiny_detector, 2, 100),
    ],
    ids=["tracer", "skeletonizer", "relationformer"],
)
def test_a_detector_learns_to_tell_a_bright_vessel_from_a_dim_one(build, dims, step_count):
    model = build(dims, classes=CLASSES)
    size = model.patch_size
    fractions = np.array([[0.25, 0.1, 0.5], [0.25, 0.9, 0.5], [0.75, 0.1, 0.5], [0.75, 0.9, 0.5]])[:, :dims]
    truth = Graph(fractions * size, [[0, 1], [2, 3]], [2, 2], shape=size, edge_attributes={"label": [2, 1]})
    batch = make_graph_batch([truth], size, masks=True)
    inputs = batch["inputs"] + torch.from_numpy(rasterize(truth.select_edges([0]), size))
    batch["inputs"] = (inputs + torch.randn_like(inputs) / 10).expand(-1, model.in_channels, *size)
    optimizer = MuonAdamW(model.parameters(), lr=0.007)
    model.data_preprocessor.batch_augments = torch.nn.ModuleList()
    for _ in range(step_count):
        optimizer.zero_grad()
        model.parse_losses(model(**model.data_preprocessor(batch, True), mode="loss"))[0].backward()
        optimizer.step()

    graph = model.eval().predict(batch["inputs"])[0].pred_graph
    is_bright = graph.nodes[graph.edges, 0].mean(1) < size[0] / 2
    assert set(graph.edge_attributes["label"][is_bright]) == {"vein"}
    assert set(graph.edge_attributes["label"][~is_bright]) == {"artery"}
