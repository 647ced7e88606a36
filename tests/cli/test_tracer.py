"""The recommended model and its baseline, through the commands."""

import itertools
import json
import shutil

import numpy as np
import pytest
import torch

from graphdet.checkpoints import load_detector
from graphdet.engine.tuning import run_coordinate_search
from graphdet.io import read_graph
from helpers import SHORT_RUN_OPTIONS, TINY_TRACER_CONFIGS


def make_train_command(config, root, work_dir, *options):
    return ["train", config, "--data-root", root, "--work-dir", work_dir, "--cfg-options", *options]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "dims", "without"), [("tracer", 2, "masks"), ("tracer", 3, "graphs"), ("skeletonizer", 2, "graphs")]
)
def test_graphs_or_masks_alone_are_enough(cli, datasets, tmp_path, method, dims, without):
    root = shutil.copytree(datasets[f"vessels-{dims}d"], tmp_path / "data", ignore=shutil.ignore_patterns(without))
    config, options = TINY_TRACER_CONFIGS[dims][0].replace("tracer", method), TINY_TRACER_CONFIGS[dims][1]
    cli(*make_train_command(config, root, tmp_path / "run", *options))
    directories = ["--data-root", root, "--work-dir", tmp_path / "test"]
    scores = json.loads(cli("test", config, tmp_path / "run", *directories, "--cfg-options", *options).splitlines()[-1])
    assert {"node_map", "apls"} <= scores.keys()
    cli("predict", root / "test/images", "--model", tmp_path / "run", "--out", tmp_path, "--flips", "--no-overlay")
    assert read_graph(tmp_path / "test_000.json").spatial_dims == dims


@pytest.mark.slow
def test_thresholds_are_tuned_on_val_and_stored(cli, datasets, tmp_path, monkeypatch):
    later_is_better = itertools.count()

    options = ["model.patch_size=32,48", "model.test_cfg.mask=0.4"]
    monkeypatch.setattr("graphdet.engine.tuning.compute_tuning_score", lambda pairs: next(later_is_better))
    cli(*make_train_command(TINY_TRACER_CONFIGS[2][0], datasets["vessels-2d"], tmp_path, *SHORT_RUN_OPTIONS, *options))
    detector = load_detector(tmp_path)
    assert detector.test_cfg != detector.initial_test_cfg
    assert detector.test_cfg.mask == 0.4


def test_the_search_keeps_a_default_unless_another_is_clearly_better():
    start, choices = dict(a=0, b=0, c=1), dict(a=(0, 1, 2), b=(0, 1), c=(0, 1))
    best, score = run_coordinate_search(
        start, choices, lambda values: 0.05 * (values["b"] - values["c"]) + 0.05 - abs(values["a"] - 2), 0.1
    )
    assert best == {"a": 2, "b": 0, "c": 1}
    assert score == 0


@pytest.mark.slow
def test_a_colour_model_starts_with_the_grayscale_models_stem_response(cli, datasets, tmp_path):
    frozen = [*SHORT_RUN_OPTIONS, "model.patch_size=32,48", "optim_wrapper.optimizer.lr=0"]
    cli(*make_train_command("tracer_unet_1xb8-10e_rgb", datasets["roads"], tmp_path, *frozen))
    grey, colour, image = load_detector("vessels-2d"), load_detector(tmp_path), torch.randn(1, 1, 20, 30)
    responses = [
        model.backbone.conv1(model.contrast(image.repeat(1, model.in_channels, 1, 1))) for model in (grey, colour)
    ]
    torch.testing.assert_close(*responses, atol=1e-4, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("strategy", "dims"), [("compact_adaptation", 3), ("source_only", 2)])
def test_the_pretraining_strategies_attach_to_the_tracer(cli, datasets, tmp_path, strategy, dims):
    config, options = TINY_TRACER_CONFIGS[dims]
    bases = [f"graphdet::tracer/{config}.py", f"graphdet::_base_/pretraining/{strategy}.py"]
    (tmp_path / "mine.py").write_text(f"_base_ = {bases}")
    source = f"source_root={datasets['roads']}"
    cli(*make_train_command(tmp_path / "mine.py", datasets[f"vessels-{dims}d"], tmp_path / "run", *options, source))
    assert np.isfinite(load_detector(tmp_path / "run").backbone.conv1.weight.sum().item())


def test_predict_can_follow_curves_closely_or_join_branch_points(cli, cli_error, datasets, checkpoints, tmp_path):
    command = ["predict", datasets["vessels-2d"] / "test/images", "--out", tmp_path, "--no-overlay", "--tolerance"]
    bends = []
    for tolerance in ("0.5", "1.5", "inf"):
        cli(*command, tolerance, "--model", "vessels-2d")
        bends.append((read_graph(tmp_path / "test_000.json").degrees == 2).sum())
    assert bends[0] > bends[1] > bends[2]
    assert "models that predict a mask" in cli_error(*command, 1, "--model", checkpoints[2])
