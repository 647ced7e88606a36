import json

import numpy as np
import pytest
from hypothesis import given, settings
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from graphdet.graph import Graph
from graphdet.io import graph_from_record
from graphdet.metrics import Settings, evaluate
from graphdet.metrics.boxes import compute_boxes
from helpers import make_random_graph, seeds

SIZE = (100, 100)


def score_detections(pairs, size=SIZE, **options):
    return evaluate(pairs, Settings(["detection"], size, **options))


def test_a_shifted_node_passes_the_thresholds_below_its_iou():
    # 20-pixel boxes 3 apart have an IoU of 17 / 23 = 0.74, which passes 0.5 to 0.7; 10-pixel boxes, 7 / 13 = 0.54.
    pair = Graph([[50, 50]], []), Graph([[53, 50]], [])
    assert [score_detections([pair], size)["node_map"] for size in (SIZE, (50,))] == pytest.approx([0.5, 0.1])


def test_scores_determine_the_ranking():
    truth, prediction = Graph([[50, 50]], []), Graph([[10, 10], [50, 50]], [])
    maps = [
        score_detections([(truth, prediction.replace(node_score=ranks))])["node_map"]
        for ranks in ([0.9, 0.1], [0.1, 0.9])
    ]
    assert maps == pytest.approx([0.5, 1])


@pytest.mark.parametrize("per_image", [False, True])
def test_an_empty_prediction_is_a_miss_and_an_empty_pair_is_ignored(per_image):
    graph, empty = make_random_graph(0, SIZE), Graph.empty(2)
    assert score_detections([(graph, graph), (graph, empty), (empty, empty)], per_image_ap=per_image)["edge_mar"] == 0.5


def test_a_whole_image_is_not_limited_to_one_patchs_detections():
    graph = make_random_graph(0, (500, 700), nodes=300, edges=300)
    assert set(score_detections([(graph, graph)]).values()) == {1}
    assert score_detections([(graph, graph)], max_detections=2)["node_mar"] == pytest.approx(70 / 300)


@settings(max_examples=10)
@given(seeds)
def test_matching_equals_pycocotools(seed):
    generator = np.random.default_rng(seed)
    truths = [make_random_graph(seed + index, (30, 40), nodes=20, edges=30) for index in range(2)]
    predictions = [
        truth.replace(nodes=truth.nodes + generator.normal(0, 2, (20, 2)), edge_score=generator.random(30))
        for truth in truths
    ]

    def build_coco(graphs):
        records = [
            dict(image_id=image, category_id=1, bbox=[*low, *(high - low)], score=score, area=1, iscrowd=0)
            for image, graph in enumerate(graphs)
            for (low, high), score in zip(compute_boxes(graph, "edge", SIZE), graph.edge_score)
        ]
        result = COCO()
        annotations = [dict(item, id=index) for index, item in enumerate(records, 1)]
        result.dataset = dict(images=[{"id": 0}, {"id": 1}], categories=[{"id": 1}], annotations=annotations)
        result.createIndex()
        return result

    reference = COCOeval(build_coco(truths), build_coco(predictions), "bbox")
    reference.evaluate()
    reference.accumulate()
    reference.summarize()
    actual = score_detections(list(zip(truths, predictions)))
    assert [actual["edge_map"], actual["edge_mar"]] == pytest.approx(reference.stats[[0, 8]])


@pytest.mark.parametrize("name", ["metrics-2d.json", "metrics-3d.json"])
def test_scores_equal_those_of_the_papers_code(real_data, name):
    reference = json.loads((real_data / "metric-cases" / name).read_text())
    size, cases = reference["patch_size"], reference["cases"]
    pairs = [(graph_from_record(case["truth"]), graph_from_record(case["prediction"])) for case in cases]
    assert score_detections(pairs, size) == pytest.approx(reference["expected"]["pooled"], abs=0.002)
    assert score_detections(pairs, size, per_image_ap=True) == pytest.approx(
        reference["expected"]["per_image"], abs=0.002
    )
    if len(size) == 2:
        actual = evaluate(pairs, Settings(["topo"]))
        expected = np.mean([[case["topo_matched_seeds"][key] for key in ("precision", "recall")] for case in cases], 0)
        assert [actual["topo_precision"], actual["topo_matched_recall"]] == pytest.approx(expected, abs=0.03)
