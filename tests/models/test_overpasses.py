import math

import numpy as np
import pytest
import torch

import graphdet
from graphdet.errors import InputError
from graphdet.graph import Graph
from graphdet.graph.topology import compute_betti_numbers
from graphdet.io import read_image
from graphdet.models.tracing.overpass_examples import CROP_SIZE, make_overpass_examples, sample_crops
from graphdet.models.tracing.overpasses import OverpassHead, separate_overpasses
from graphdet.structures import GraphBatch
from helpers import build_tiny_tracer, make_graph_batch

# One road runs along row 50, and two others cross it at columns 50 and 150.
TWO_CROSSINGS = Graph(
    [(50, 0), (50, 50), (50, 150), (50, 199), (0, 50), (99, 50), (0, 150), (99, 150)],
    [(0, 1), (1, 2), (2, 3), (4, 1), (1, 5), (6, 2), (2, 7)],
    shape=(100, 200),
)


class BrightnessHead(OverpassHead):
    """Takes every crop with a bright centre for an overpass."""

    def forward(self, crops):
        return crops[:, 0, CROP_SIZE // 2, CROP_SIZE // 2]


def test_a_crop_is_centred_and_turned_as_requested():
    image = torch.randn(1, 2, 70, 90)
    centres = torch.tensor([[[30 / 70, 50 / 90]] * 2])
    upright, turned = sample_crops(image, centres, torch.tensor([[0, math.pi / 2]]))
    torch.testing.assert_close(upright, image[0, :, 6:54, 26:74], atol=1e-3, rtol=0)
    torch.testing.assert_close(turned, upright.rot90(1, (1, 2)), atol=1e-3, rtol=0)


def test_only_the_crossing_that_the_head_marks_is_disconnected():
    image = torch.full((1, 100, 200), -5.0)
    image[:, 40:60, 140:160] = 5
    scored = BrightnessHead(2, 1).score_crossings(TWO_CROSSINGS, image)
    graph = separate_overpasses(scored, 0.8)
    assert graph.nodes[graph.degrees == 4].tolist() == [[50, 50]]
    assert graph.nodes[graph.degrees == 2].tolist() == [[50, 150]] * 2
    assert sorted(graph.branches.lengths) == [49, 50, 50, 99, 149]
    assert (graph.radius, dict(graph.node_attributes)) == (None, {})
    assert compute_betti_numbers(separate_overpasses(scored, 1)) == (1, 0)


def test_a_generated_overpass_shows_two_roads_through_its_centre():
    torch.manual_seed(0)
    road = Graph([(-0.5, 20), (199.5, 170)], [(0, 1)], [3], shape=(200, 200))
    batch = make_graph_batch([road, Graph.empty(2)], road.shape, masks=True)
    images = torch.stack([sample.gt_mask[None] for sample in batch["data_samples"]])
    crops, labels, is_valid = make_overpass_examples(images, GraphBatch.from_samples(batch["data_samples"], road.shape))
    assert is_valid.sum() == len(crops) / 2
    assert 0.3 < labels[is_valid].mean() < 0.6
    centre = slice(CROP_SIZE // 2 - 1, CROP_SIZE // 2 + 1)
    assert (crops[is_valid & (labels == 1)][..., centre, centre] > 0.5).all()


def test_a_tracer_trains_its_overpass_head_and_leaves_no_attribute():
    tracer = build_tiny_tracer(2, overpass_head=dict(type="OverpassHead"))
    batch = make_graph_batch([TWO_CROSSINGS.replace(radius=[2] * 7), Graph.empty(2)], (100, 200), masks=True)
    tracer(**batch, mode="loss")["loss_overpass"].backward()
    assert all(weight.grad.isfinite().all() and weight.grad.any() for weight in tracer.overpass_head.parameters())
    assert not any(sample.pred_graph.node_attributes for sample in tracer.eval()(**batch, mode="predict"))


def test_a_volume_has_no_overpasses():
    with pytest.raises(InputError, match="is for 2D images"):
        OverpassHead(3, 1)


def test_the_bundled_model_disconnects_a_real_overpass(real_data):
    path = real_data / "wild/roads-massachusetts/train/images/26278705_15.jpg"
    graph = graphdet.predict(read_image(path).array()[:400, 300:800], model="roads", spacing=(1, 1), unit="m")
    positions, counts = np.unique(graph.nodes, axis=0, return_counts=True)
    np.testing.assert_allclose(positions[counts > 1], [(142, 223), (154, 184)], atol=4)
