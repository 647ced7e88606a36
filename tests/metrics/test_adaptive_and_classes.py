import numpy as np
import pytest

from graphdet.errors import InputError
from graphdet.evaluation import GraphMetric
from graphdet.graph import Graph
from graphdet.metrics import Settings, compute_fold_statistics, evaluate, score_image

ADAPTIVE = Settings(["adaptive"], check_frame=False)
CLASSES = Settings(["class"])


def make_rows(rows, length=300, labels=None, **fields):
    """Return a graph with one horizontal edge at each of `rows`."""
    nodes = [(row, column) for row in rows for column in (0, length)]
    attributes = {} if labels is None else {"label": labels}
    return Graph(nodes, np.arange(len(nodes)).reshape(-1, 2), edge_attributes=attributes, **fields)


@pytest.mark.parametrize(
    ("radius", "offset", "expected"), [(1, 2.4, 1), (1, 2.6, 0), (10, 14.5, 1), (10, 15.5, 0), (None, 2.4, 1)]
)
def test_the_tolerance_follows_the_true_radius(radius, offset, expected):
    truth = make_rows([0], radius=radius and [radius])
    assert evaluate([(truth, make_rows([offset]))], ADAPTIVE)["adaptive_f1"] == expected


def test_each_vessel_has_its_own_tolerance():
    truth = make_rows([0, 50, 100], radius=[1, 1, 8])
    assert evaluate([(truth, make_rows([5, 55, 105]))], ADAPTIVE)["adaptive_recall"] == pytest.approx(1 / 3)


def test_a_duplicate_inside_a_vessel_halves_the_precision():
    scores = evaluate([(make_rows([0], radius=[2]), make_rows([-1, 1], radius=[1, 1]))], ADAPTIVE)
    assert [scores["adaptive_precision"], scores["adaptive_recall"]] == pytest.approx([0.5, 1])
    errors = [scores[name] for name in ("length_error", "junction_error", "radius_error")]
    assert errors == pytest.approx([np.log(2), 0, np.log(2)])


def test_a_gap_breaks_the_routes_that_cross_it():
    halves = Graph([[0, 0], [0, 299], [0, 301], [0, 600]], [[0, 1], [2, 3]])
    first, second = np.triu_indices(600)
    is_compared = (second - first >= 20) & (second - first <= 200)
    intact = ((second < 300) | (first > 300))[is_compared].mean()
    scores = evaluate([(make_rows([0], 600), halves)], ADAPTIVE)
    assert scores["adaptive_f1"] == pytest.approx(1, abs=0.002)
    assert scores["adaptive_route"] == pytest.approx(2 * intact / (1 + intact), abs=0.01)


def test_adaptive_scores_do_not_depend_on_the_resolution():
    pair = make_rows([0, 40, 80], radius=[3, 4, 5]), make_rows([2, 50, 84], 250, radius=[3, 3, 3])
    enlarged = [graph.replace(nodes=4 * graph.nodes, radius=4 * graph.radius) for graph in pair]
    assert evaluate([enlarged], ADAPTIVE) == pytest.approx(evaluate([pair], ADAPTIVE))


@pytest.mark.parametrize(
    ("labels", "accuracy", "artery_f1", "vein_f1"),
    [
        (["artery", "artery", "vein", "vein"], 1, 1, 1),  # the last edge is unlabelled in the ground truth
        (["vein", "vein", "artery", ""], 0, 0, 0),
        (["artery", "vein", "vein", ""], 2 / 3, 2 / 3, 2 / 3),
        (None, 0, 0, 0),
    ],
)
def test_classes_are_scored_by_length(labels, accuracy, artery_f1, vein_f1):
    truth = make_rows([0, 20, 40, 60], labels=["artery", "artery", "vein", ""])
    scores = evaluate([(truth, make_rows([1, 21, 41, 61], labels=labels))], CLASSES)
    actual = [scores[f"class_{name}"] for name in ("accuracy", "artery_f1", "vein_f1")]
    assert actual == pytest.approx([accuracy, artery_f1, vein_f1])


def test_missed_and_false_vessels_lower_recall_and_precision_but_not_accuracy():
    scores = evaluate([(make_rows([0, 20], labels=[1, 1]), make_rows([0, 40, 60], labels=[1.0] * 3))], CLASSES)
    expected = {"class_accuracy": 1, "class_1_precision": 1 / 3, "class_1_recall": 1 / 2, "class_1_f1": 0.4}
    assert scores == pytest.approx(expected)


def test_numbered_and_named_classes_are_compared_only_through_class_names():
    pair = make_rows([0, 20], labels=[1, 2]), make_rows([0, 20], labels=["artery", "vein"])
    with pytest.warns(UserWarning, match="class_names"):
        assert evaluate([pair], CLASSES) == {}
    for names, expected in ((["artery", "vein"], 1), (["vein", "artery"], 0)):
        assert evaluate([pair], Settings(["class"], class_names=names))["class_accuracy"] == expected


def test_images_may_differ_in_their_classes():
    graphs = [make_rows([0], labels=labels) for labels in (None, ["a"], ["b"], ["a"], None)]
    assert set(evaluate([(graph, graph) for graph in graphs], CLASSES).values()) == {1}
    statistics = compute_fold_statistics([score_image(graph, graph, CLASSES) for graph in graphs], CLASSES)
    assert (statistics["class_b_f1_fold_mean"], statistics["class_b_f1_fold_std"]) == (1, None)


def test_a_class_image_of_another_shape_is_rejected():
    graph = make_rows([5], shape=(10, 301))
    with pytest.raises(InputError, match="class image is 10 x 20"):
        score_image(graph, graph, CLASSES, class_map=np.ones((10, 20), int))


def test_the_mmengine_metric_names_classes_as_the_dataset_does():
    metric = GraphMetric(["class"])
    metric.dataset_meta = {"classes": ("artery", "vein")}
    truth, prediction = make_rows([0, 20], labels=[1, 2]), make_rows([0, 20], labels=["artery", "artery"])
    metric.process(None, [dict(gt_graph=truth, pred_graph=prediction, spacing=None)])
    scores = metric.compute_metrics(metric.results)
    assert [scores["class_accuracy"], scores["class_artery_recall"], scores["class_vein_f1"]] == [0.5, 1, 0]
