"""What a predicted graph records about how it was made, and its classes across windows."""

import json

import numpy as np
import pytest
import torch

import graphdet
from graphdet.apis import GraphInferencer
from graphdet.graph import Graph
from graphdet.io import Image, read_image, write_image
from graphdet.models.classification import attach_class_logits
from graphdet.models.detectors import GraphDetector
from graphdet.synthetic import generate_scene
from helpers import build_tiny_tracer


class RowFinder(GraphDetector):
    """Predicts an edge along row 4 of each window. Its evidence for the first class is the row's mean intensity."""

    def _forward(self, inputs):
        return inputs[:, 0, 4].mean(1).numpy()

    def loss_from(self, outputs, targets):
        raise NotImplementedError

    def decode(self, outputs, size):
        row = Graph([[4, -0.5], [4, size[1] - 0.5]], [[0, 1]], [2.0], shape=size)
        return [attach_class_logits(row, np.array([[mean, 0]])) for mean in outputs]


def test_a_prediction_records_its_model_and_settings_but_no_path(cli, tmp_path):
    pixels = generate_scene("vessels-2d", 0, (60, 80))[0].pixels
    write_image(Image(pixels.repeat(3, -1)), tmp_path / "patient.png")
    options = ["--scale", "0.5", "--channel", "1", "--mask-threshold", "0.4", "--no-overlay"]
    cli("predict", tmp_path / "patient.png", "--model", "vessels-2d", "--out", tmp_path / "out", *options)
    provenance = json.loads((tmp_path / "out/patient.json").read_text())["provenance"]
    assert provenance["version"] == graphdet.__version__
    assert provenance["model"] == "vessels-2d"
    assert provenance["scale"] == 0.5
    assert provenance["channel"] == 1
    assert provenance["settings"]["mask"] == 0.4
    assert "patient" not in json.dumps(provenance)


def test_the_hash_follows_the_weights():
    detector = build_tiny_tracer(2)
    inferencer = GraphInferencer(detector)
    image = np.eye(20)
    first, again = (inferencer(image).provenance["model_sha256"] for _ in range(2))
    with torch.no_grad():
        detector.head.output.bias += 1
    assert first == again
    assert inferencer(image).provenance["model_sha256"] != first


def test_a_model_with_a_spacing_says_what_it_assumes_of_an_image_without_one():
    inferencer = GraphInferencer(RowFinder((16, 24), test_cfg=dict(spacing=(0.8, 0.8), unit="m")))
    with pytest.warns(UserWarning, match="assumed to be 0.8 x 0.8 m; give `spacing`"):
        inferencer(np.eye(16))


@pytest.mark.parametrize(("smoothing", "expected"), [(1000, {"artery"}), (0, {"artery", "vein"})])
def test_a_class_is_decided_along_the_whole_vessel_and_not_per_window(smoothing, expected):
    image = np.random.default_rng(0).normal(size=(16, 200))
    image[4] += np.where(np.arange(200) < 140, 5, -3)
    detector = RowFinder((16, 24), classes=("artery", "vein"), test_cfg=dict(class_smoothing=smoothing))
    graph = GraphInferencer(detector, stitcher=dict(type="Vesselmerger"))(image)
    assert set(graph.edge_attributes["label"]) == expected


def test_the_saved_mask_has_the_class_of_each_vessel(tmp_path):
    dark_vessels = Image(255 - generate_scene("vessels-2d", 0, (200, 260))[0].pixels)
    graph = graphdet.predict(dark_vessels, "artery-vein", save_mask=tmp_path / "mask.png")
    mask = read_image(tmp_path / "mask.png").array()[..., 0]
    at_midpoints = mask[tuple(np.rint(graph.nodes[graph.edges].mean(1)).astype(int).T)]
    expected = np.where(graph.edge_attributes["label"] == "artery", 1, 2)
    assert set(np.unique(mask)) == {0, 1, 2}
    assert np.average(at_midpoints == expected, weights=graph.lengths) > 0.9
