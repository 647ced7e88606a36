import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed.run
from forked import run_two_ranks

from graphdet.checkpoints import load_detector
from graphdet.io import Image, write_image
from helpers import TINY_CONFIGS

NO_VALIDATION = ["val_dataloader=None", "val_cfg=None", "val_evaluator=None"]
TOOLS = Path(__file__).parents[2] / "tools"


def make_train_command(root, work_dir, *options, config=None, dims=2, flags=()):
    default_config, tiny_options = TINY_CONFIGS[dims]
    directories = ["--data-root", root, "--work-dir", work_dir]
    return ["train", config or default_config, *directories, *flags, "--cfg-options", *tiny_options, *options]


def read_weights(path):
    return torch.load(path, weights_only=True)["state_dict"]


def read_log_records(work_dir):
    return [
        json.loads(line) for path in sorted(work_dir.rglob("scalars.json")) for line in path.read_text().splitlines()
    ]


@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.slow
def test_testing_writes_every_patch(cli, datasets, checkpoints, tmp_path, dims):
    config, options = TINY_CONFIGS[dims]
    flags = ["--data-root", datasets[f"vessels-{dims}d"], "--work-dir", tmp_path, "--out", tmp_path / "patches.json"]
    flags += ["--show-dir", tmp_path / "shown"] * (dims == 2)
    printed = cli("test", config, checkpoints[dims], *flags, "--cfg-options", *options)
    assert {"node_map", "node_mar", "edge_map", "edge_mar"} <= json.loads(printed.splitlines()[-1]).keys()
    patches = json.loads((tmp_path / "patches.json").read_text())
    starts = {2: [[0, 0], [0, 48], [32, 0], [32, 48]], 3: [[0, 0, 0], [0, 0, 32], [16, 0, 0], [16, 0, 32]]}[dims]
    assert [(patch["name"], patch["start"]) for patch in patches] == [("test_000", start) for start in starts]
    assert all(len(patch["radius"]) == len(patch["edge_score"]) == len(patch["edges"]) > 0 for patch in patches)
    assert len(list(tmp_path.glob("shown/*.png"))) == 4 * (dims == 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "options"),
    [
        (None, ["model.decoder.dropout=0.1", "randomness.seed=None"]),
        (None, ["train_dataloader.num_workers=1", "train_dataloader.persistent_workers=True"]),
        ("pretrain-adaptation_unet_1xb8-20e_2d", []),
        ("pretrain-moco_unet_1xb8-20e_2d", []),
    ],
)
def test_a_resumed_training_ends_like_an_uninterrupted_one(cli, datasets, tmp_path, config, options):
    options = [*options, *NO_VALIDATION, "train_cfg.max_epochs=2", f"source_root={datasets['roads']}"]
    cli(*make_train_command(datasets["vessels-2d"], tmp_path / "uninterrupted", *options, config=config))
    (tmp_path / "resumed").mkdir()
    shutil.copy(tmp_path / "uninterrupted/epoch_1.pth", tmp_path / "resumed")
    cli(*make_train_command(datasets["vessels-2d"], tmp_path / "resumed", *options, config=config, flags=["--resume"]))
    ends = [read_weights(tmp_path / run / "epoch_2.pth") for run in ("uninterrupted", "resumed")]
    torch.testing.assert_close(*ends, atol=0, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "dims"),
    [
        ("pretrain-adaptation_unet_1xb2-20e_3d", 3),
        ("pretrain-moco_unet_1xb8-20e_3d", 3),
        ("pretrain-moco_unet_1xb8-20e_2d", 2),
        ("pretrain-supervised_unet_1xb8-20e_2d", 2),
    ],
)
def test_pretrained_weights_are_loaded_into_the_fine_tuned_model(cli, datasets, tmp_path, config, dims):
    root = datasets[f"vessels-{dims}d"]
    source = ["--source-root", datasets["roads"]]
    cli(*make_train_command(root, tmp_path / "pre", *NO_VALIDATION, config=config, dims=dims, flags=source))
    # With another seed, no weight can match unless it has been loaded.
    options = ["optim_wrapper.optimizer.lr=0", "log_level=INFO", "randomness.seed=1", *NO_VALIDATION]
    printed = cli(
        *make_train_command(root, tmp_path / "fine", *options, dims=dims, flags=["--load-from", tmp_path / "pre"])
    )
    pretrained, fine_tuned = (dict(load_detector(tmp_path / run).named_parameters()) for run in ("pre", "fine"))
    torch.testing.assert_close(fine_tuned, pretrained, atol=0, rtol=0)
    assert "fills 100.0% of the model" in printed


@pytest.mark.slow
def test_one_command_pretrains_on_a_generated_source_and_fine_tunes(cli, datasets, tmp_path):
    options = ["pretraining.train_dataloader.dataset.generated_images=2", "fine_tuning.optim_wrapper.optimizer.lr=0"]
    setup = dict(config="pretrain-projection_unet_1xb2-20e_3d", dims=3, flags=["--fine-tune", "--resume"])
    command = make_train_command(
        datasets["vessels-3d"], tmp_path, *options, "fine_tuning.train_cfg.max_epochs=2", **setup
    )
    cli(*command)
    first, second = (dict(load_detector(run).named_parameters()) for run in (tmp_path / "pretraining", tmp_path))
    torch.testing.assert_close(second, first, atol=0, rtol=0)
    written = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.pth")}
    assert sorted(path.name for path in written) == ["epoch_1.pth", "epoch_1.pth", "epoch_2.pth"]
    cli(*command)
    assert written == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.pth")}


def test_fine_tuning_needs_a_config_that_describes_it(cli_error, datasets, tmp_path):
    assert "pretrain-* configs" in cli_error(
        *make_train_command(datasets["vessels-2d"], tmp_path, flags=["--fine-tune"])
    )


def test_adaptation_logs_alpha_and_similarity_without_target_labels(cli, datasets, tmp_path):
    shutil.copytree(datasets["vessels-2d"] / "train/images", tmp_path / "data/train/images")
    options = [
        "train_dataloader.dataset.labelled=False",
        "pretraining.default_hooks.alpha.maximum=0.5",
        "pretraining.default_hooks.similarity.interval=1",
        "default_hooks.logger.interval=1",
    ]
    config, flags = "pretrain-adaptation_unet_1xb8-20e_2d", ["--source-root", datasets["roads"]]
    cli(*make_train_command(tmp_path / "data", tmp_path / "run", *options, config=config, flags=flags))
    steps = read_log_records(tmp_path / "run")
    assert [step["alpha"] for step in steps] == pytest.approx(0.5 * (2 / (1 + np.exp(-10 * np.arange(3) / 3)) - 1))
    assert all(0 < step[name] <= 1 for step in steps for name in ("cka_image", "cka_graph"))


@pytest.mark.parametrize(("tool", "arguments"), [("train", ["CONFIG"]), ("test", ["CONFIG", "CHECKPOINT"])])
def test_the_distributed_scripts_pass_their_arguments_to_torchrun(tmp_path, tool, arguments):
    (tmp_path / "python").write_text('#!/bin/sh\nprintf "%s\\n" "$@"')
    (tmp_path / "python").chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", "PORT": "1234"}
    command = ["bash", TOOLS / f"dist_{tool}.sh", *arguments, "3", "--work-dir", "a b"]
    module_flag, module, *torchrun_arguments = subprocess.check_output(command, env=environment, text=True).splitlines()
    assert (module_flag, module) == ("-m", "torch.distributed.run")
    parsed = torch.distributed.run.parse_args(torchrun_arguments)
    assert (parsed.nproc_per_node, parsed.master_port) == ("3", 1234)
    assert parsed.training_script == str(TOOLS / f"{tool}.py")
    assert parsed.training_script_args == [*arguments, "--launcher", "pytorch", "--work-dir", "a b"]


@pytest.mark.slow
def test_two_ranks_train_and_count_each_test_patch_once(cli, datasets, tmp_path):
    root, config = datasets["vessels-2d"], "pretrain-adaptation_unet_1xb8-20e_2d"
    launcher = ["--launcher", "pytorch"]
    command = make_train_command(root, tmp_path, f"source_root={datasets['roads']}", config=config, flags=launcher)
    run_two_ranks(TOOLS / "train.py", *command[1:])
    options = [*TINY_CONFIGS[2][1], "model.patch_size=64,32"]  # three patches for two ranks
    common = ["--data-root", root, "--work-dir", tmp_path / "test", "--cfg-options", *options, "--out"]
    run_two_ranks(TOOLS / "test.py", config, tmp_path, *launcher, *common, tmp_path / "two.json")
    cli("test", config, tmp_path, *common, tmp_path / "one.json")
    one, two = (json.loads((tmp_path / name).read_text()) for name in ("one.json", "two.json"))
    assert [patch["start"] for patch in two] == [[0, 0], [0, 32], [0, 64]]
    np.testing.assert_allclose(one[2]["node_score"], two[2]["node_score"], atol=1e-4)


def test_an_earlier_run_is_not_overwritten(cli_error, datasets, checkpoints):
    assert "add --resume" in cli_error(*make_train_command(datasets["vessels-2d"], checkpoints[2].parent))


def test_a_diverged_training_stops_without_a_checkpoint(cli_error, datasets, tmp_path):
    assert "no longer finite" in cli_error(
        *make_train_command(datasets["vessels-2d"], tmp_path, "optim_wrapper.optimizer.lr=1e30")
    )
    assert not list(tmp_path.glob("*.pth"))


def make_writer(relative, text):
    return lambda split: (split / relative).write_text(text)


GRAPH, IMAGE = "graphs/train_001.json", "images/train_001.png"


@pytest.mark.parametrize(
    ("damage", "file", "cause"),
    [
        (make_writer(IMAGE, "not an image"), IMAGE, "not a readable image"),
        (make_writer(GRAPH, '{"nodes": [[1, 2]], "edges": [[0, 5]]}'), GRAPH, "names node 5"),
        (make_writer(GRAPH, '{"nodes": [[1, NaN]], "edges": []}'), GRAPH, "NaN"),
        (make_writer(GRAPH, '{"nodes": [[1, 2, 3]], "edges": []}'), GRAPH, "3D nodes"),
        (make_writer(GRAPH, '{"nodes": [[95, 10]], "edges": []}'), GRAPH, "(row, column)"),
        (lambda split: (split / GRAPH).unlink(), IMAGE, "has no label"),
        (lambda split: (split / IMAGE).unlink(), GRAPH, "has no image"),
        (lambda split: write_image(Image(np.ones((70, 90, 1), np.uint8)), split / IMAGE), GRAPH, "share one grid"),
    ],
)
def test_bad_data_gets_one_error_and_leaves_nothing(cli_error, datasets, tmp_path, damage, file, cause):
    shutil.copytree(datasets["vessels-2d"], tmp_path / "data")
    damage(tmp_path / "data/train")
    message = cli_error(*make_train_command(tmp_path / "data", tmp_path / "run"))
    assert file in message
    assert cause in message
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("option", "hint"),
    [
        ("model.object_token=5", "'object_tokens'"),
        ("model.decoder.layer=5", "'layers'"),
        ("model.neck.type=FeaturePyramide", "'FeaturePyramid'"),
        ("optim_wraper.optimizer.lr=1", "'optim_wrapper'"),
        ("optim_wrapper.optimizer.weight_decy=1", "'weight_decay'"),
        ("train_dataloader.batchsize=1", "'batch_size'"),
        ("train_dataloader.dataset.pipeline.2.gama=1", "'gamma'"),
        ("train_cfg.max_epoch=1", "'max_epochs'"),
        ("default_hooks.checkpoint.intervall=1", "'interval'"),
        ("default_hooks.checkpont.interval=1", "'checkpoint'"),
        ("train_dataloader.batch_size=0", "batch_size"),
        ("optim_wrapper.optimizer.lr=-1", "learning rate"),
        ("model.embed_dims=25", "multiple of heads"),
    ],
)
def test_a_mistyped_option_gets_a_hint(cli_error, datasets, tmp_path, option, hint):
    message = cli_error(*make_train_command(datasets["vessels-2d"], tmp_path / "run", option))
    assert TINY_CONFIGS[2][0] in message
    assert hint in message
    assert not (tmp_path / "run").exists()


def test_a_mistyped_setting_in_a_config_file(cli_error, tmp_path):
    base = TOOLS.parent / "configs/compact" / f"{TINY_CONFIGS[2][0]}.py"
    (tmp_path / "mine.py").write_text(f"_base_ = {str(base)!r}\nsize = 4\ntrain_dataloder = dict(batch_size=size)\n")
    assert "mine.py: 'train_dataloder' is not a setting. Did you mean 'train_dataloader'?" in cli_error(
        "train", tmp_path / "mine.py"
    )


def test_a_dataset_with_another_number_of_axes_is_refused(cli_error, datasets, tmp_path):
    assert "use a 3D config" in cli_error(*make_train_command(datasets["vessels-3d"], tmp_path / "run"))


def test_curves_and_validation_overlays_reach_files_and_tensorboard(cli, datasets, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    backends = '[dict(type="LocalVisBackend"), dict(type="TensorboardVisBackend")]'
    base = TOOLS.parent / "configs/compact" / f"{TINY_CONFIGS[2][0]}.py"
    (tmp_path / "mine.py").write_text(f"_base_ = {str(base)!r}\nvisualizer = dict(vis_backends={backends})\n")
    cli(
        *make_train_command(
            datasets["vessels-2d"], tmp_path / "run", "default_hooks.visualization.count=1", config=tmp_path / "mine.py"
        )
    )
    (directory,) = tmp_path.glob("run/*/vis_data")
    tags = EventAccumulator(str(directory)).Reload().Tags()
    assert {"loss", "edge_map"} <= set(tags["scalars"])
    assert tags["images"] == ["val_000_0_0"]
    assert (directory / "vis_image/val_000_0_0_1.png").exists()


def test_the_config_that_a_run_saves_tests_it_on_other_data(cli, datasets, checkpoints, tmp_path):
    (saved,) = checkpoints[2].parent.glob("*.py")
    directories = ["--data-root", datasets["roads"], "--work-dir", tmp_path, "--out", tmp_path / "patches.json"]
    cli("test", saved, checkpoints[2], *directories)
    assert len(json.loads((tmp_path / "patches.json").read_text())) == (130 // 32) * (160 // 48)


@pytest.mark.slow
def test_a_papers_config_runs_through_the_runner_in_mixed_precision(cli, datasets, tmp_path):
    options = [
        "model.backbone.pretrained=None",
        "model.backbone.widths=4,4,8,8",
        "model.embed_dims=32",
        "train_dataloader.batch_size=2",
        "train_dataloader.num_workers=1",
        "train_dataloader.sampler.num_samples=4",
        "train_cfg.max_epochs=1",
        "default_hooks.checkpoint.save_best=node_map",
    ]
    directories = ["--data-root", datasets["roads"], "--work-dir", tmp_path, "--amp", "--auto-scale-lr"]
    printed = cli("train", "relationformer_r18_1xb32-100e_us-cities", *directories, "--cfg-options", *options)
    assert "requires_grad" not in printed
    assert read_log_records(tmp_path)[0]["lr"] == pytest.approx(2e-4 * 2 / 32)
    assert load_detector(tmp_path / "best_node_map_epoch_1.pth").in_channels == 3
