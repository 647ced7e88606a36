"""`config`, `logs` and `publish`."""

import json

import pytest
import torch

from graphdet.checkpoints import load_detector
from graphdet.engine import load_config
from graphdet.utils.training_logs import read_curves


def test_a_printed_config_is_the_same_config(cli, tmp_path):
    name = "tracer_unet_1xb2-10e_3d"
    assert name in cli("config").split()
    (tmp_path / "flat.py").write_text(cli("config", name, "--cfg-options", "model.gap=9"))
    assert load_config(tmp_path / "flat.py").to_dict() == load_config(name, {"model.gap": 9}).to_dict()


@pytest.fixture
def resumed_run(tmp_path):
    records_by_run = {
        "20270101": [dict(iter=1, loss=9), dict(iter=2, loss=8), dict(node_map=0.1, step=1), dict(iter=3, loss=99)],
        "20270102": [dict(iter=3, loss=7), dict(iter=4, loss=7.5)],
    }
    for name, records in records_by_run.items():
        (directory := tmp_path / name / "vis_data").mkdir(parents=True)
        (directory / "scalars.json").write_text(
            "".join(f"{json.dumps(record)}\n" for record in records) + '{"iter": 5, "l'
        )
    return tmp_path


def test_curves_join_across_a_kill(resumed_run):
    assert read_curves(resumed_run) == {"loss": {1: 9, 2: 8, 3: 7, 4: 7.5}, "node_map": {2: 0.1}}


def test_logs_summarizes_plots_and_hints(cli, cli_error, resumed_run):
    assert "last 7.5, lowest 7, highest 9" in cli("logs", resumed_run, "--out", resumed_run / "curves.svg")
    assert "<svg" in (resumed_run / "curves.svg").read_text()
    assert "Did you mean 'node_map'" in cli_error("logs", resumed_run, "--keys", "node_mAP")


@pytest.mark.parametrize(("flags", "tolerance"), [([], 0), (["--half"], 1e-3)])
def test_a_published_model_keeps_the_weights_and_no_paths(cli, checkpoints, tmp_path, flags, tolerance):
    cli("publish", checkpoints[3].parent, out := tmp_path / "model.safetensors", *flags)
    weights = (dict(load_detector(path).state_dict()) for path in (out, checkpoints[3]))
    torch.testing.assert_close(*weights, atol=tolerance, rtol=tolerance)
    assert str(checkpoints[3].parent.parent).encode() not in out.read_bytes()
