"""What OpenMMLab expects of a model."""

import pytest
import torch
from mmengine.dataset import default_collate, pseudo_collate

from graphdet.datasets import collate_graphs
from graphdet.errors import InputError
from helpers import build_tiny_detector, build_tiny_tracer, make_graph_batch, make_random_graph

SIZE = (32, 48)


def make_items(size=SIZE):
    batch = make_graph_batch([make_random_graph(0, size), make_random_graph(1, size, 5, 3)], size, masks=True)
    return [dict(inputs=patch, data_samples=sample) for patch, sample in zip(batch["inputs"], batch["data_samples"])]


@pytest.mark.parametrize("build", [build_tiny_detector, build_tiny_tracer])
@pytest.mark.parametrize("collate", [pseudo_collate, default_collate, collate_graphs])
def test_every_collation_gives_the_loss_of_plain_data_samples(build, collate):
    model, plain = build(2).eval(), default_collate(make_items())
    torch.manual_seed(1)
    expected = model.loss(plain["inputs"], plain["data_samples"])
    torch.manual_seed(1)
    torch.testing.assert_close(model(**model.data_preprocessor(collate(make_items()), True), mode="loss"), expected)
    assert [sample.pred_graph.shape for sample in model.test_step(collate(make_items()))] == [SIZE, SIZE]


def test_patches_of_two_sizes_are_refused():
    with pytest.raises(InputError, match="1 x 16 x 16 and 1 x 32 x 48"):
        build_tiny_detector(2).data_preprocessor(pseudo_collate([*make_items(), *make_items((16, 16))]))


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_dense_detector_keeps_the_type_of_the_callers_autocast(monkeypatch, is_training, dtype):
    monkeypatch.setattr("graphdet.models.detectors.dense.has_fast_bfloat16", lambda device: True)
    tracer, batch = build_tiny_tracer(2).train(is_training), collate_graphs(make_items())
    with torch.autocast("cpu", dtype):
        assert tracer(batch["inputs"]).dense.features.dtype == dtype
        assert all(loss.isfinite() for loss in tracer(**batch, mode="loss").values())
