"""graphdet from another repository, and from another MMEngine scope."""

import importlib.util
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from forked import run_script

from graphdet.checkpoints import read_checkpoint
from graphdet.engine import load_config
from graphdet.errors import InputError
from graphdet.io import read_graph
from helpers import SHORT_RUN_OPTIONS

ROOT = Path(__file__).parents[1]
PLUGIN = ROOT / "projects/example_plugin"


def run_graphdet(directory, *arguments, exit_code=0):
    """Run a command in a process that has imported no plugin, with `directory` on the module search path."""
    (result,) = run_script(ROOT / "graphdet/__main__.py", *arguments, directory=directory)
    assert result.returncode == exit_code, result.stderr
    return result


@pytest.mark.slow
def test_the_example_trains_tests_and_predicts_outside_the_checkout(datasets, tmp_path):
    directory = shutil.copytree(PLUGIN, tmp_path / "elsewhere")
    (directory / "flat").mkdir()
    for path in [*datasets["vessels-2d"].glob("*/images/*"), *datasets["vessels-2d"].glob("*/graphs/*")]:
        shutil.copy(path, directory / "flat")

    options = ["--data-root", "flat", "--cfg-options", *SHORT_RUN_OPTIONS, "model.patch_size=32,48"]
    run_graphdet(directory, "train", "configs/plain_tracer.py", "--work-dir", "run", *options)
    first_step = next(directory.glob("run/*/vis_data/scalars.json")).read_text().splitlines()[0]
    assert {"loss_balanced", "weight_norm", "loss_branch"} <= json.loads(first_step).keys()
    assert "junction_f1" in run_graphdet(directory, "test", "configs/plain_tracer.py", "run", *options).stdout
    predict = ["predict", "flat/test_000.png", "--model", "run", "--out", "out", "--no-overlay"]
    assert "'PlainBackbone', which is not registered" in run_graphdet(directory, *predict, exit_code=1).stderr
    run_graphdet(directory, *predict, "--import", "example_plugin")
    assert read_graph(directory / "out/test_000.json").shape == (70, 100)


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("mmpretrain"), reason="needs mmpretrain")
def test_a_backbone_from_mmpretrain_trains_and_predicts(datasets, tmp_path):
    config = ROOT / "projects/mmpretrain_backbone/tracer_mobilenet-v2_1xb8-10e_rgb.py"
    options = ["--data-root", datasets["roads"], "--cfg-options", *SHORT_RUN_OPTIONS, "model.patch_size=32,48"]
    run_graphdet(tmp_path, "train", config, "--work-dir", "run", *options)
    weights = read_checkpoint(tmp_path / "run")["state_dict"]
    assert weights["backbone.layer5.0.conv.0.bn.num_batches_tracked"] > 0
    image = datasets["roads"] / "test/images/test_000.png"
    predict = ["predict", image, "--model", "run", "--out", "out", "--no-overlay"]
    run_graphdet(tmp_path, *predict, "--import", "mmpretrain.models")
    assert read_graph(tmp_path / "out/test_000.json").shape == (130, 160)


FOREIGN_SCOPE_SCRIPT = """
import mmengine, torch
from mmengine.registry import Registry, init_default_scope
from mmengine.runner import Runner

MODELS = Registry("model", parent=mmengine.MODELS, scope="other")
MODELS.register_module("ResNet", module=torch.nn.Identity)  # must not shadow graphdet's
MODELS.register_module("MyNeck", module=type("MyNeck", (torch.nn.Identity,), dict(out_channels=[8])))
init_default_scope("other")

backbone = dict(type="ResNet", widths=(8, 8), blocks=(1, 1), stem_pool=None)
parts = dict(backbone=backbone, neck=dict(type="MyNeck"), head=dict(type="DenseHead"), mask_loss=dict(type="MaskLoss"))
model = dict(type="graphdet.Skeletonizer", patch_size=(32, 32), **parts)
pipeline = [dict(type="graphdet.CropPatch"), dict(type="PackGraphInputs")]
dataset = dict(type="graphdet.GraphDataset", data_root={root!r}, split="train", patch_size=(32, 32), masks=True)
loader = dict(
    dataset=dict(dataset, pipeline=pipeline),
    batch_size=4,
    sampler=dict(type="graphdet.PatchSampler", num_samples=8),
    collate_fn=dict(type="graphdet.collate_graphs"),
)
runner = Runner(
    model, "run", loader, loader, default_scope="other", cfg=dict(),
    train_cfg=dict(by_epoch=True, max_epochs=1), optim_wrapper=dict(optimizer=dict(type="graphdet.MuonAdamW")),
    val_cfg=dict(), val_evaluator=dict(type="graphdet.GraphMetric"),
)
runner.train()
"""


@pytest.mark.slow
def test_the_components_train_under_another_scopes_plain_runner(datasets, tmp_path):
    (tmp_path / "foreign.py").write_text(FOREIGN_SCOPE_SCRIPT.format(root=str(datasets["vessels-2d"])))
    result = subprocess.run([sys.executable, "foreign.py"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "centreline_f1" in result.stdout, result.stderr


def test_a_mistyped_base_gets_a_hint(tmp_path):
    (tmp_path / "mine.py").write_text('_base_ = "graphdet::tracer_unet_1xb8-10e_2d.py"')
    with pytest.raises(InputError, match="Did you mean 'graphdet::tracer/tracer_unet_1xb8-10e_2d"):
        load_config(tmp_path / "mine.py")
