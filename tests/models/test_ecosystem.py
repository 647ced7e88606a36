"""Backbones that are not graphdet's own."""

import numpy as np
import pytest
import torch
from torch import nn

from graphdet.apis import GraphInferencer
from graphdet.errors import InputError
from graphdet.models.backbones import TimmBackbone
from graphdet.models.heads.dense_head import DenseHead
from helpers import build_tiny_detector, build_tiny_tracer, make_graph_batch, make_random_graph

CONVNEXT = dict(_delete_=True, type="TimmBackbone", model_name="convnext_atto")
SIZE = (32, 48)


class PlainBackbone(nn.Module):
    """Like those of other OpenMMLab packages, it returns a tuple and has no `out_channels`."""

    def __init__(self, in_channels):
        super().__init__()
        self.first = nn.Conv2d(in_channels, 8, 3, 4, 1)
        self.second = nn.Conv2d(8, 12, 3, 2, 1)

    def forward(self, images):
        fine = self.first(images)
        return fine, self.second(fine)


@pytest.mark.parametrize("build", [build_tiny_tracer, build_tiny_detector])
@pytest.mark.parametrize("backbone", ["convnext", "plain"])
@pytest.mark.slow
def test_a_foreign_backbone_trains_and_predicts(build, backbone):
    if backbone == "convnext":
        pytest.importorskip("timm")
        model = build(2, backbone=CONVNEXT)
    else:
        model = build(2, backbone=dict(_delete_=True, type=PlainBackbone), **{"neck.in_channels": (8, 12)})
    batch = make_graph_batch([make_random_graph(0, SIZE), make_random_graph(1, SIZE)], SIZE, masks=True)
    model.parse_losses(model(**batch, mode="loss"))[0].backward()
    assert next(model.backbone.parameters()).grad.abs().sum() > 0
    assert GraphInferencer(model)(np.random.default_rng(0).random((21, 71))).shape == (21, 71)


def test_a_backbone_without_widths_asks_for_those_of_the_neck():
    with pytest.raises(InputError, match=r"PlainBackbone has no out_channels.*model\.neck\.in_channels"):
        build_tiny_tracer(2, backbone=dict(_delete_=True, type=PlainBackbone))


@pytest.mark.parametrize("size", [(40, 64), (41, 67), (42, 66)])
def test_a_map_of_stride_4_stays_aligned_with_its_pixels(size):
    features = torch.zeros(1, 1, *(-(-length // 4) for length in size))
    features[..., 8, 14] = 1  # covers rows 32 to 35 and columns 56 to 59
    head = DenseHead(2, 1, convolutions=0)
    nn.init.ones_(head.output.weight)
    nn.init.zeros_(head.output.bias)
    mask = head(features, torch.Size(size)).mask[0].detach().numpy()
    assert mask.shape == size
    assert [np.average(indices, weights=mask) for indices in np.indices(size)] == pytest.approx([33.5, 57.5])


@pytest.mark.parametrize("name", ["hf-hub:timm/resnet18.a1_in1k", "local-dir:/", "convnext_tinny"])
def test_timm_is_given_only_the_names_of_its_own_architectures(name):
    pytest.importorskip("timm")
    with pytest.raises(InputError, match="one of timm's architectures"):
        TimmBackbone(2, 3, name)
