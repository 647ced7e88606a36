"""A detector's `test_cfg`: where it comes from, and that every command uses the same."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock, Mock, create_autospec

import numpy as np
import pytest
import torch

from graphdet.apis import GraphInferencer
from graphdet.checkpoints import load_detector, publish, read_checkpoint
from graphdet.datasets.summary import DataSummary
from graphdet.engine.tuning import ThresholdTuningHook, tune_thresholds
from graphdet.errors import InputError
from graphdet.evaluation import GraphMetric
from graphdet.graph import Graph, Grid, rasterize
from graphdet.io import Image, read_graph, write_graph
from graphdet.models.detectors.tracer import TracerSettings
from graphdet.synthetic import generate_scene, write_dataset
from helpers import (
    TINY_CONFIGS,
    TINY_TRACER_CONFIGS,
    build_tiny_detector,
    build_tiny_tracer,
    list_segments,
    make_graph_batch,
    make_random_graph,
)

NO_VAL = [f"val_{part}=None" for part in ("dataloader", "cfg", "evaluator")]


@pytest.mark.parametrize("build", [build_tiny_detector, build_tiny_tracer])
def test_a_loss_call_changes_neither_settings_nor_state(build):
    model = build(2).eval()
    settings, state = model.test_cfg, {name: value.clone() for name, value in model.state_dict().items()}
    star_without_radii = Graph([[16, 24], [2, 2], [30, 2], [16, 46]], [[0, 1], [0, 2], [0, 3]])
    model(**make_graph_batch([star_without_radii] * 2, (32, 48), masks=True), mode="loss")
    assert model.test_cfg == settings
    torch.testing.assert_close(dict(model.state_dict()), state, atol=0, rtol=0)


@pytest.mark.parametrize(("dims", "radius", "levels"), [(2, 19, None), (2, 40, 2), (3, 8, None), (3, 19, 2)])
def test_only_very_thick_labels_suggest_coarse_levels(dims, radius, levels):
    label = Graph([[0] * dims, [90] * dims], [[0, 1]], [radius])
    assert DataSummary.from_image(Grid((100,) * dims), label).derive_settings().get("coarse_levels") == levels


@pytest.mark.parametrize(("is_harmful", "levels"), [(False, 1), (True, 0)])
@pytest.mark.slow
def test_validation_keeps_coarse_levels_unless_they_lower_the_score(monkeypatch, is_harmful, levels):
    truth = Graph([[150, 0], [160, 299]], [[0, 1]], [12 if is_harmful else 45], shape=(300, 300))
    pixels = np.random.default_rng(0).normal(150 * rasterize(truth, truth.shape), 12)
    dataset = SimpleNamespace(cases=[None], load=lambda _: (Image(pixels[..., None]), truth))
    if is_harmful:
        monkeypatch.setattr(
            "graphdet.models.detectors.dense.fuse_pyramid_level", lambda fine, *_: fine.apply(torch.neg)
        )
    detector = load_detector("vessels-2d")
    detector.fixed_settings = {"mask": 0.5}
    tune_thresholds(detector, dataset)
    assert detector.test_cfg.coarse_levels == levels


def test_each_validation_tries_the_coarse_levels_that_the_labels_suggest(monkeypatch):
    tune = create_autospec(tune_thresholds, return_value=0)
    monkeypatch.setattr("graphdet.engine.tuning.tune_thresholds", tune)
    runner = Mock(
        detector=build_tiny_tracer(2),
        hooks=[],
        epoch=0,
        iter=4,
        max_iters=5,
        val_interval=1,
        train_dataloader=MagicMock(),
    )
    runner.train_dataloader.dataset.summary = DataSummary(has_thick_vessels=True)
    assert runner.detector.test_cfg.coarse_levels == 0
    ThresholdTuningHook().after_train_iter(runner, 4)
    tune.assert_called_once_with(runner.detector, runner.val_dataloader.dataset, suggested_levels=2)


@pytest.mark.parametrize(("candidates", "node_mar"), [(True, 1), (False, 2 / 3)])
def test_map_ranks_the_candidates_or_the_graph_alone(candidates, node_mar):
    truth = Graph([[10, 10], [10, 100], [100, 100]], [[0, 1], [1, 2]], shape=(128, 128))
    graph = Graph(truth.nodes[:2], [[0, 1]], shape=truth.shape)
    metric = GraphMetric(["detection"], candidates=candidates)
    metric.process(None, [dict(gt_graph=truth, pred_graph=graph, candidates=truth, spacing=None)])
    assert metric.compute_metrics(metric.results)["node_mar"] == pytest.approx(node_mar)


def test_a_call_overrides_settings_for_itself_alone():
    inferencer, (image, _) = GraphInferencer("vessels-2d"), generate_scene("vessels-2d", 0, (70, 100))
    default_graph = inferencer(image)
    changed = inferencer(image, test_cfg=dict(tolerance=np.inf, radii=False))
    assert changed.radius is None
    assert len(changed.edges) < len(default_graph.edges)
    assert np.array_equal(inferencer(image).radius, default_graph.radius)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (dict(maks=0.3), "Did you mean 'mask'"),
        (dict(mask=1.5), "from 0 to 1"),
        (dict(tolerance=-1), ">= 0"),
        (dict(link=float("nan")), "from 0 to 1"),
        (dict(radii="no"), "True or False"),
    ],
)
def test_a_bad_setting_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        GraphInferencer(build_tiny_tracer(2), test_cfg=changes)


@pytest.mark.parametrize("tiny", [TINY_CONFIGS, TINY_TRACER_CONFIGS])
@pytest.mark.slow
def test_labels_without_bends_or_radii_give_graphs_without_them(cli, datasets, tmp_path, tiny):
    root = shutil.copytree(datasets["vessels-2d"], tmp_path / "data")
    for path in root.glob("train/graphs/*"):
        write_graph(Graph([[30, 50], [2, 2], [60, 2], [30, 90]], [[0, 1], [0, 2], [0, 3]]), path)
    cli("train", tiny[2][0], "--data-root", root, "--work-dir", tmp_path / "run", "--cfg-options", *tiny[2][1], *NO_VAL)
    publish(tmp_path / "run", tmp_path / "model.safetensors")
    detector = load_detector(tmp_path / "model.safetensors")
    assert getattr(detector.test_cfg, "tolerance", np.inf) == np.inf
    batch = make_graph_batch([make_random_graph(0, (32, 48))], (32, 48))
    assert detector(**batch, mode="predict")[0].candidates.radius is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("test_options", "predict_options"),
    [([], []), (["model.tolerance=6"], ["--tolerance", 6]), (["model.test_cfg.mask=0.8"], ["--mask-threshold", 0.8])],
)
@pytest.mark.filterwarnings("ignore:.*is loaded with its own")
def test_test_and_predict_give_one_graph(cli, tmp_path, monkeypatch, test_options, predict_options):
    """The config differs from the bundled model in its tolerance, its thresholds and its contrast step."""
    write_dataset("vessels-3d", tmp_path / "data", {"test": 1}, (32, 32, 32))
    tested, process = [], GraphMetric.process
    monkeypatch.setattr(
        GraphMetric, "process", lambda self, batch, samples: tested.extend(samples) or process(self, batch, samples)
    )
    options = ["model.patch_size=32,32,32", *test_options]
    directories = ["--data-root", tmp_path / "data", "--work-dir", tmp_path / "run"]
    cli("test", "tracer_unet_1xb2-10e_3d", "vessels-3d", *directories, "--cfg-options", *options)
    (sample,) = tested

    cli(
        "predict",
        tmp_path / "data/test/images",
        "--model",
        "vessels-3d",
        "--out",
        tmp_path,
        "--no-overlay",
        *predict_options,
    )
    predicted = read_graph(tmp_path / "test_000.json")
    assert len(predicted.edges) > 0
    assert list_segments(sample["pred_graph"]) == list_segments(predicted)


@pytest.mark.parametrize(
    "loop_options",
    [[], ["train_cfg._delete_=True", "train_cfg.type=IterBasedTrainLoop", "train_cfg.max_iters=3"]],
    ids=["epoch loop", "iteration loop"],
)
@pytest.mark.slow
def test_a_checkpoint_saved_by_iteration_holds_the_tuned_thresholds(cli, datasets, tmp_path, monkeypatch, loop_options):
    monkeypatch.setattr(
        "graphdet.engine.tuning.run_coordinate_search", lambda start, *_: (dict(start, mask=0.123), 0.5)
    )
    config, options = TINY_TRACER_CONFIGS[2]
    by_iteration = ["default_hooks.checkpoint.by_epoch=False", "default_hooks.checkpoint.interval=2", *loop_options]
    if loop_options:
        options = [option for option in options if not option.startswith("train_cfg.")]
    directories = ["--data-root", datasets["vessels-2d"], "--work-dir", tmp_path]
    cli("train", config, *directories, "--cfg-options", *options, *by_iteration)
    assert load_detector(tmp_path / "iter_3.pth").test_cfg.mask == 0.123


def test_a_run_without_a_field_of_view_output_resumes_under_a_config_with_one(cli, datasets, tmp_path):
    config, options = TINY_TRACER_CONFIGS[2]
    command = ["train", config, "--data-root", datasets["vessels-2d"], "--work-dir", tmp_path]
    cli(*command, "--cfg-options", *options, *NO_VAL, "model.field_of_view_loss=None")
    cli(*command, "--resume", "--cfg-options", *options, *NO_VAL, "train_cfg.max_epochs=2")
    assert read_checkpoint(tmp_path)["meta"]["epoch"] == 2
    assert not load_detector(tmp_path / "epoch_2.pth").predicts_field_of_view


@pytest.mark.parametrize("method", ["tracer", "skeletonizer"])
def test_flips_obey_a_dense_detectors_settings(method):
    thresholds = dict(spur=0) if method == "tracer" else {}
    detector, inputs = build_tiny_tracer(2, method, thresholds=thresholds).eval(), torch.randn(1, 1, 32, 48)
    (averaged,) = detector.forward_windows(inputs, replace(detector.test_cfg, flips=True))
    mirror_images = [
        detector(inputs.flip(axes)).dense.mask.flip([axis - 1 for axis in axes]) for axes in ([], [2], [3], [2, 3])
    ]
    torch.testing.assert_close(averaged.mask, torch.cat(mirror_images).mean(0), atol=0.05, rtol=0.05)
    median = averaged.mask.median().sigmoid().item()
    graphs = [detector.predict(inputs, test_cfg=dict(flips=True, mask=mask))[0].candidates for mask in (median, 0.9999)]
    assert [len(graph.edges) > 0 for graph in graphs] == [True, False]


def test_options_that_would_be_ignored_are_refused(cli, cli_error, datasets, tmp_path):
    config, options = TINY_TRACER_CONFIGS[2][0].replace("tracer", "skeletonizer"), [*TINY_TRACER_CONFIGS[2][1], *NO_VAL]
    cli("train", config, "--data-root", datasets["vessels-2d"], "--work-dir", tmp_path, "--cfg-options", *options)
    predict = ["predict", datasets["vessels-2d"] / "test/images", "--model", tmp_path, "--out", tmp_path / "out"]
    assert "--threshold is for models that score their edges" in cli_error(*predict, "--threshold", 0.3)
    assert "--overlap is for the seamless" in cli_error(*predict, "--stitcher", "vesselmerger", "--overlap", 0.3)


def write_version_1_checkpoint(tmp_path, prefix, **buffers):
    """Write the stored tracer of version 1 as a training checkpoint, with other values in its buffers."""
    from safetensors import safe_open

    with safe_open(Path(__file__).parents[1] / "data/tracer_v1.safetensors", "pt") as file:
        weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        description = json.loads(file.metadata()["graphdet"])
    weights |= {name: torch.tensor(value, dtype=weights[name].dtype) for name, value in buffers.items()}
    description["model"] |= dict(tolerance=1.5, graph_threshold=0.1, spacing=[2.0, 0.5])
    state = {prefix + name: weight for name, weight in weights.items()}
    torch.save({"meta": {"graphdet": description}, "state_dict": state}, tmp_path / "old.pth")
    return tmp_path / "old.pth"


@pytest.mark.parametrize("prefix", ["", "detector."])
@pytest.mark.parametrize(
    ("buffers", "expected"),
    [
        ({"thresholds.mask": 0.35, "thresholds.speck": 10}, dict(mask=0.35, speck=10)),
        ({"bends_seen": 3, "saw_radii": False}, dict(tolerance=np.inf, radii=False)),
        ({"bends_seen": 0, "nodes_seen": 0, "saw_radii": False}, {}),
    ],
)
def test_version_1_buffers_become_settings(tmp_path, prefix, buffers, expected):
    path = write_version_1_checkpoint(tmp_path, prefix, **buffers)
    stored = TracerSettings(tolerance=1.5, graph_threshold=0.1, spacing=(2, 0.5))
    assert load_detector(path).test_cfg == replace(stored, **expected)
    assert all(weight.dtype != torch.float64 for weight in read_checkpoint(path)["state_dict"].values())


PREDICTION_SCRIPT = """
import sys, numpy, torch, graphdet.utils.memory
from graphdet.cli import main

def refuse():
    raise SystemExit("the allocator's settings were changed")

original, graphdet.utils.memory.keep_freed_memory = graphdet.utils.memory.keep_freed_memory, refuse
from graphdet.apis import GraphInferencer
from mmengine.registry import DefaultScope

def get_state():
    return torch.get_rng_state().tolist(), torch.get_num_threads(), DefaultScope.get_current_instance()

before = get_state()
GraphInferencer("vessels-2d")(numpy.eye(40))
assert get_state() == before
graphdet.utils.memory.keep_freed_memory = original
numpy.save("image.npy", numpy.eye(40))
assert main(["predict", "image.npy", "--model", "vessels-2d", "--out", "out", "--no-overlay"]) == 0
training = {"graphdet.engine", "graphdet.datasets", "graphdet.evaluation", "mmengine.runner", "mmcv"}
assert not training & sys.modules.keys(), training & sys.modules.keys()
"""


@pytest.mark.slow
def test_prediction_imports_no_training_code_and_leaves_the_process_as_it_was(tmp_path):
    result = subprocess.run([sys.executable, "-c", PREDICTION_SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
def test_a_command_that_has_loaded_the_compiler_ends_quietly():
    code = "import torch._dynamo; from graphdet.cli import main; main()"
    assert subprocess.run([sys.executable, "-c", code, "--version"], capture_output=True, text=True).stderr == ""
