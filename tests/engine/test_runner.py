"""Work directories, resuming, console output, classes, and MMEngine's own hooks."""

import shutil

import numpy as np
import PIL.Image
import pytest
import torch

from graphdet.checkpoints import load_detector, read_checkpoint
from graphdet.datasets import GraphDataset
from graphdet.datasets.summary import DataSummary
from graphdet.engine import GraphRunner, load_config
from graphdet.errors import InputError
from graphdet.graph import Grid
from graphdet.io import read_graph, write_graph
from graphdet.models.layers import convert_kernels_to_channels_last
from graphdet.registry import DATASETS, VISUALIZERS
from graphdet.structures import GraphDataSample
from helpers import TINY_CONFIGS, TINY_TRACER_CONFIGS, make_random_graph, parse_options

NO_VAL = dict.fromkeys(["val_dataloader", "val_cfg", "val_evaluator"])


def make_config(root, work_dir, tiny=TINY_CONFIGS, **changes):
    name, options = tiny[2]
    return load_config(name, parse_options(options) | dict(data_root=str(root), work_dir=str(work_dir)) | changes)


def make_train_command(root, work_dir, *options):
    directories = ["--data-root", root, "--work-dir", work_dir]
    return ["train", TINY_CONFIGS[2][0], *directories, "--resume", "--cfg-options", *TINY_CONFIGS[2][1], *options]


@pytest.mark.slow
def test_an_ema_hook_is_tuned_on_saved_tested_and_resumed_exactly(datasets, tmp_path, monkeypatch):
    tuned_weights = []

    def tune(detector, dataset, levels):
        tuned_weights.append(detector.backbone.conv1.weight.clone())
        return 0

    monkeypatch.setattr("graphdet.engine.tuning.tune_thresholds", tune)
    hooks = [dict(type="EMAHook", momentum=0.3), dict(type="ThresholdTuningHook")]

    def build_runner(work_dir, **changes):
        changes |= {"custom_hooks": hooks, "train_cfg.max_epochs": 2}
        return GraphRunner.from_cfg(
            make_config(datasets["vessels-2d"], tmp_path / work_dir, TINY_TRACER_CONFIGS, **changes)
        )

    last_weight = build_runner("uninterrupted").train().backbone.conv1.weight
    averaged = load_detector(tmp_path / "uninterrupted").backbone.conv1.weight
    assert torch.equal(averaged, tuned_weights[-1])
    assert not torch.equal(averaged, last_weight)

    (tmp_path / "resumed").mkdir()
    shutil.copy(tmp_path / "uninterrupted/epoch_1.pth", tmp_path / "resumed")
    build_runner("resumed", resume=True).train()
    uninterrupted, resumed = (read_checkpoint(tmp_path / name) for name in ("uninterrupted", "resumed"))
    for part in ("state_dict", "ema_state_dict"):
        torch.testing.assert_close(resumed[part], uninterrupted[part], atol=0, rtol=0)

    tester = build_runner("test", load_from=str(tmp_path / "uninterrupted"))
    tested_weights = []
    tester.detector.backbone.register_forward_pre_hook(
        lambda backbone, _: tested_weights.append(backbone.conv1.weight.clone())
    )
    tester.test()
    assert torch.equal(tested_weights[0], averaged)


def test_plain_fused_adamw_resumes_in_another_layout(datasets, tmp_path, monkeypatch):
    """As when a training moves from a CPU to a GPU, where kernels are channels-last."""
    changes = {"optim_wrapper.optimizer.type": "AdamW", **NO_VAL}
    GraphRunner.from_cfg(make_config(datasets["vessels-2d"], tmp_path, **changes)).train()
    runner = GraphRunner.from_cfg(make_config(datasets["vessels-2d"], tmp_path, resume=True, **changes))
    convert_kernels_to_channels_last(runner.model)
    runner.train()
    optimizer, stored = runner.optim_wrapper.optimizer, read_checkpoint(tmp_path)["optimizer"]["state"]
    weights = optimizer.param_groups[0]["params"]
    assert any(not weight.is_contiguous() for weight in weights)
    for index, weight in enumerate(weights):
        moment = optimizer.state[weight]["exp_avg"]
        assert moment.stride() == weight.stride()
        assert torch.equal(moment, stored[index]["exp_avg"])


@pytest.mark.slow
def test_a_work_dir_takes_one_training_at_a_time(cli, cli_error, datasets, tmp_path):
    first = GraphRunner.from_cfg(make_config(datasets["vessels-2d"], tmp_path, **NO_VAL), ["train"])
    before = sorted(tmp_path.rglob("*"))
    assert "another training is running" in cli_error(*make_train_command(datasets["vessels-2d"], tmp_path))
    assert sorted(tmp_path.rglob("*")) == before
    with pytest.raises(InputError, match="another training is running"):
        GraphRunner.from_cfg(make_config(datasets["vessels-2d"], tmp_path)).train()
    first.train()
    cli(*make_train_command(datasets["vessels-2d"], tmp_path))


def test_two_runs_in_the_same_second_have_separate_logs(datasets, tmp_path, monkeypatch):
    monkeypatch.setattr("mmengine.runner.runner.time.time", lambda: 1e9)
    for name in "ab":
        GraphRunner.from_cfg(make_config(datasets["vessels-2d"], tmp_path / name))
        assert list(tmp_path.glob(f"{name}/*/vis_data/config.py"))


ROUTINE_PHRASES = ["System environment", "Config:", "Hooks will be executed", "paramwise_options", "SyncBN"]


@pytest.mark.parametrize("is_verbose", [False, True])
@pytest.mark.slow
def test_routine_messages_are_always_logged_and_printed_only_on_request(cli, datasets, tmp_path, is_verbose):
    options = ["log_level=INFO", "optim_wrapper.paramwise_cfg.norm_decay_mult=0", *["--verbose"] * is_verbose]
    printed = cli(*make_train_command(datasets["vessels-2d"], tmp_path, *options))
    (log,) = tmp_path.glob("*/*.log")
    assert [phrase for phrase in ROUTINE_PHRASES if phrase in log.read_text()] == ROUTINE_PHRASES
    assert [phrase for phrase in ROUTINE_PHRASES if phrase in printed] == ROUTINE_PHRASES * is_verbose
    assert "Epoch(train)" in printed
    assert is_verbose or "WARNING" not in printed


@pytest.fixture
def dataset_with_classes(datasets, tmp_path):
    root = shutil.copytree(datasets["vessels-2d"], tmp_path / "data", ignore=shutil.ignore_patterns("masks"))
    for path in root.glob("*/graphs/*"):
        graph = read_graph(path)
        labels = np.resize(["vein", "artery"], len(graph.edges))
        write_graph(graph.replace(edge_attributes={"label": labels}), path)
    return root


@pytest.mark.slow
@pytest.mark.parametrize("tiny", [TINY_CONFIGS, TINY_TRACER_CONFIGS], ids=["relationformer", "tracer"])
def test_classes_come_from_the_training_data_and_then_from_the_checkpoint(
    datasets, dataset_with_classes, tmp_path, tiny
):
    def build_runner(root, splits, **changes):
        return GraphRunner.from_cfg(make_config(root, tmp_path / "run", tiny, **NO_VAL, **changes), splits)

    assert build_runner(dataset_with_classes, []).detector.classes == ("artery", "vein")
    build_runner(dataset_with_classes, ["train"]).train()
    assert load_detector(tmp_path / "run").classes == ("artery", "vein")

    assert build_runner(dataset_with_classes, [], resume=True).detector.classes == ("artery", "vein")
    tester = build_runner(datasets["vessels-2d"], ["test"], load_from=str(tmp_path / "run"))
    tester.load_or_resume()
    assert tester.test_dataloader.dataset.metainfo["classes"] == ("artery", "vein")
    assert build_runner(datasets["vessels-2d"], [], load_from=str(tmp_path / "run")).detector.classes == ()


def test_classes_that_no_training_edge_has_are_refused(cli_error, datasets, tmp_path):
    message = cli_error(*make_train_command(datasets["vessels-2d"], tmp_path / "run", "model.classes=artery,vein"))
    assert "classes artery, vein, but no edge" in message
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_datasets_that_take_a_spacing_get_the_models(datasets, tmp_path):
    received = {}

    @DATASETS.register_module(force=True)
    class RecordingDataset(GraphDataset):
        def __init__(self, spacing=None, unit=None, **options):
            super().__init__(**options)
            received[self.split] = spacing and tuple(spacing), unit
            self.summary = DataSummary(grids=(Grid((70, 100), spacing=(3, 3), unit="um"),))

    def build_runner(name, **changes):
        changes |= {f"{split}_dataloader.dataset.type": RecordingDataset.__name__ for split in ("train", "val", "test")}
        return GraphRunner.from_cfg(make_config(datasets["vessels-2d"], tmp_path / name, **changes))

    build_runner("first").train()
    build_runner("test", load_from=str(tmp_path / "first")).test()
    assert received == dict(train=(None, None), val=((3, 3), "um"), test=((3, 3), "um"))
    assert build_runner("fine-tuning", load_from=str(tmp_path / "first")).train_dataloader
    assert received["train"] == (None, None)
    assert build_runner("fixed", **{"model.spacing": (2, 2)}).train_dataloader
    assert received["train"] == ((2, 2), None)


def swap_files(first, second):
    content = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(content)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda split: swap_files(*sorted(split.glob("images/*"))[1:]), [], "train_001 has changed"),
        (lambda split: swap_files(*sorted(split.glob("graphs/*"))[1:]), [], "train_001 has changed"),
        (lambda split: [path.unlink() for path in split.glob("*/train_002.*")], [], "train_002 is missing"),
        (lambda split: None, ["train_dataloader.dataset.max_slices=60"], "max_slices has changed"),
    ],
)
@pytest.mark.slow
def test_resuming_refuses_other_data(cli_error, datasets, checkpoints, tmp_path, change, options, message):
    root = shutil.copytree(datasets["vessels-2d"], tmp_path / "data")
    run = shutil.copytree(checkpoints[2].parent, tmp_path / "run")
    change(root / "train")
    assert message in cli_error(*make_train_command(root, run, "train_cfg.max_epochs=2", *options))
    assert [path.name for path in run.glob("*.pth")] == ["epoch_1.pth"]
    assert str(root) not in next(run.glob("*.py")).read_text()


@pytest.mark.slow
def test_resuming_takes_a_moved_dataset_and_keeps_the_users_config(cli, datasets, checkpoints, tmp_path):
    root = shutil.copytree(datasets["vessels-2d"], tmp_path / "data", copy_function=shutil.copyfile)
    run = shutil.copytree(checkpoints[2].parent, tmp_path / "run")
    (run / "mine.py").write_text(text := f"_base_ = 'graphdet::compact/{TINY_CONFIGS[2][0]}.py'  # my own\n")
    command = make_train_command(root, run, "train_cfg.max_epochs=2")
    cli("train", run / "mine.py", *command[2:])
    assert (run / "epoch_2.pth").exists()
    assert (run / "mine.py").read_text() == text


@pytest.mark.slow
def test_results_replace_neither_inputs_nor_other_files(cli, cli_error, datasets, checkpoints, tmp_path):
    root = shutil.copytree(datasets["vessels-2d"], tmp_path / "data")
    options = ["--data-root", root, "--work-dir", tmp_path, "--cfg-options", *TINY_CONFIGS[2][1]]
    test = ["test", TINY_CONFIGS[2][0], checkpoints[2], *options]
    assert "is an input" in cli_error(*test, "--out", root / "test/graphs/test_000.json", "--overwrite")
    commands = {
        "notes.json": [*test, "--out", tmp_path / "notes.json"],
        "test_000_0_0.png": [*test, "--show-dir", tmp_path],
        "train_000.png": ["browse", TINY_CONFIGS[2][0], *options, "--count", 1, "--out", tmp_path],
        "model.safetensors": ["publish", checkpoints[2], tmp_path / "model.safetensors"],
        "curves.png": ["logs", checkpoints[2].parent, "--out", tmp_path / "curves.png"],
    }
    for name, command in commands.items():
        (tmp_path / name).write_text("mine")
        assert "--overwrite" in cli_error(*command)
        assert (tmp_path / name).read_text() == "mine"
    for command in (commands["notes.json"], commands["model.safetensors"]):
        cli(*command, "--overwrite")
        cli(*command)


def test_a_variable_is_refused_or_reported_only_if_it_was_meant_as_a_setting(tmp_path, recwarn):
    def load_variables(text):
        (tmp_path / "mine.py").write_text(f"_base_ = 'graphdet::compact/{TINY_CONFIGS[2][0]}.py'\n{text}")
        return load_config(tmp_path / "mine.py")

    helpers = "half = 3\ntrain_loader = dict(batch_size=2 * half)\ntrain_dataloader = dict(train_loader, num_workers=1)"
    assert load_variables(helpers).train_dataloader.batch_size == 6
    assert not recwarn.list
    with pytest.raises(InputError, match="Did you mean 'load_from'"):
        load_variables("loadfrom = None")
    with pytest.warns(UserWarning, match="'max_epochs' does not set the option"):
        load_variables("max_epochs = 77")


@pytest.mark.parametrize("shape", [(30, 40), (10, 20, 30)])
def test_the_visualizer_draws_the_graphs_that_are_asked_for(tmp_path, shape):
    backends = [dict(type="LocalVisBackend")]
    cfg = dict(type="GraphVisualizer", name=f"sample{len(shape)}", vis_backends=backends, save_dir=str(tmp_path))
    visualizer = VISUALIZERS.build(cfg)
    sample = GraphDataSample(gt_graph=make_random_graph(0, shape), pred_graph=make_random_graph(1, shape))
    visualizer.add_datasample("both", np.zeros(shape), sample, step=3)
    visualizer.add_datasample("one", np.zeros((*shape, 1)), sample, draw_gt=False, out_file=str(tmp_path / "one.png"))
    both, one = (PIL.Image.open(tmp_path / name).size for name in ("vis_data/vis_image/both_3.png", "one.png"))
    assert np.prod(both) > 1.5 * np.prod(one)
