"""Kills and full disks. `pytest tests/campaigns --full` runs them at full length."""

import shutil
import sys

import numpy as np
import pytest
import torch

from graphdet.checkpoints import load_detector, read_checkpoint
from graphdet.io import write_graph, write_image
from graphdet.synthetic import generate_scene
from helpers import TINY_CONFIGS, TINY_TRACER_CONFIGS, make_random_graph
from isolation import assert_clear_error, run_in_subprocess

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits and signals")]


def make_train_command(datasets, work_dir, *overrides, model=TINY_TRACER_CONFIGS[2]):
    paths = ["--data-root", datasets["vessels-2d"], "--work-dir", work_dir, "--resume"]
    return ["train", model[0], *paths, "--cfg-options", *model[1], *overrides]


def sample_kill_times(full, seconds):
    return np.random.default_rng(0).uniform(0.05, 1, 20 if full else 2) * seconds


def test_a_killed_training_resumes_to_the_same_weights(datasets, tmp_path, full):
    options = ["train_cfg.max_epochs=6", "default_hooks.checkpoint.save_best=node_map"]
    uninterrupted = run_in_subprocess(*make_train_command(datasets, tmp_path / "uninterrupted", *options))
    assert uninterrupted.code == 0, uninterrupted
    kill_count = 0
    for number, kill_time in enumerate(sample_kill_times(full, uninterrupted.seconds)):
        run = tmp_path / str(number)
        kill_count += run_in_subprocess(*make_train_command(datasets, run, *options), seconds=kill_time).code is None
        for path in run.glob("*.pth"):
            load_detector(path)
        assert run_in_subprocess(*make_train_command(datasets, run, *options)).code == 0
        state_dicts = (
            read_checkpoint(directory / "epoch_6.pth")["state_dict"] for directory in (run, tmp_path / "uninterrupted")
        )
        torch.testing.assert_close(*state_dicts, atol=0, rtol=0)
        assert not list(run.glob(".*"))
    assert kill_count


def test_a_killed_prediction_resumes_to_the_same_graph(checkpoints, tmp_path, full):
    write_image(generate_scene("vessels-2d", 0, (90, 1800))[0], tmp_path / "wide.png")
    command = ["predict", tmp_path / "wide.png", "--model", checkpoints[2], "--no-overlay", "--out"]
    uninterrupted = run_in_subprocess(*command, tmp_path / "uninterrupted")
    expected, kill_count = (tmp_path / "uninterrupted/wide.json").read_text(), 0
    for number, kill_time in enumerate(sample_kill_times(full, uninterrupted.seconds)):
        graph = tmp_path / str(number) / "wide.json"
        kill_count += run_in_subprocess(*command, graph.parent, seconds=kill_time).code is None
        assert not graph.exists() or graph.read_text() == expected
        assert run_in_subprocess(*command, graph.parent).code == 0
        assert graph.read_text() == expected
    assert kill_count


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


WRITE_COMMANDS = {
    **{
        suffix: ["convert", "{graph}", f"{{out}}/graph.{suffix}", "--forest"]
        for suffix in ("json", "vtp", "vtk", "graphml", "swc", "geojson", "p", "csv")
    },
    "table": ["measure", "{graph}", "--out", "{out}/branches.csv"],
    "image_file": ["view", "{graph}", "--out", "{out}/view.png"],
    "page": ["view", "{graph}", "--out", "{out}/view.html"],
    "published": ["publish", "{checkpoint}", "{out}/model.safetensors"],
    "prediction": ["predict", "{image}", "--model", "{checkpoint}", "--out", "{out}", "--no-overlay"],
}


@pytest.mark.parametrize("write", WRITE_COMMANDS)
def test_a_full_disk_leaves_the_earlier_file_as_it_was(datasets, checkpoints, tmp_path, write, full):
    write_graph(make_random_graph(0, (60, 80), 300, 400), tmp_path / "graph.json")
    (out := tmp_path / "out").mkdir()
    image = next(datasets["vessels-2d"].glob("test/images/*"))
    names = dict(graph=tmp_path / "graph.json", out=out, checkpoint=checkpoints[2], image=image)
    command = [argument.format(**names) for argument in WRITE_COMMANDS[write]]
    assert run_in_subprocess(*command).code == 0
    before = read_all_files(out)
    write_graph(make_random_graph(1, (60, 80), 300, 400), tmp_path / "graph.json")
    for fraction in (0, 0.1, 0.5, 0.9) if full else (0.9,):
        assert_clear_error(
            run_in_subprocess(*command, file_size=int(fraction * max(map(len, before.values())))), str(out)
        )
        assert {path: data for path, data in read_all_files(out).items() if path.suffix != ".npz"} == before


def test_a_full_disk_leaves_no_dataset(tmp_path):
    assert_clear_error(run_in_subprocess("synth", "roads", "--out", tmp_path / "data", file_size=5000), "data")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("size", [100, 50_000])
def test_a_full_disk_loses_no_checkpoint(datasets, tmp_path, size):
    options = ["default_hooks.checkpoint.max_keep_ckpts=1", "default_hooks.checkpoint.save_best=node_map"]
    assert run_in_subprocess(*make_train_command(datasets, tmp_path, *options, model=TINY_CONFIGS[2])).code == 0
    before = {path: path.read_bytes() for path in [*tmp_path.glob("*.pth"), *tmp_path.glob("*.py")]}
    longer_command = make_train_command(datasets, tmp_path, *options, "train_cfg.max_epochs=2", model=TINY_CONFIGS[2])
    assert_clear_error(run_in_subprocess(*longer_command, file_size=size), "")
    assert len(before) == 3
    assert all(path.read_bytes() == data for path, data in before.items() if path.suffix == ".pth")
    assert all(path.read_text().rstrip().endswith("'") for path in tmp_path.glob("*.py"))  # ends with work_dir
    assert run_in_subprocess(*longer_command).code == 0
    assert [path.name for path in tmp_path.glob("epoch*")] == ["epoch_2.pth"]


def test_resuming_from_another_run_overwrites_nothing(cli_error, datasets, checkpoints, tmp_path):
    shutil.copy(checkpoints[2], tmp_path / "epoch_2.pth")
    command = make_train_command(datasets, tmp_path, model=TINY_CONFIGS[2])
    command.insert(command.index("--resume") + 1, checkpoints[2])
    assert "would overwrite" in cli_error(*command)
