import gc
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from mmengine.registry import init_default_scope

from graphdet.cli import main
from graphdet.synthetic import write_dataset
from helpers import TINY_CONFIGS

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=1000)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run the campaigns at full length")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # PyTorch's threads crawl where other workers use their cores


@pytest.fixture
def full(request):
    return request.config.getoption("--full")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def isolate_test(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHDET_CACHE", str(tmp_path / "cache"))
    init_default_scope("graphdet")
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("GRAPHDET_DATA"):
        pytest.skip("GRAPHDET_DATA is not set")
    return Path(os.environ["GRAPHDET_DATA"])


@pytest.fixture(scope="session")
def datasets(tmp_path_factory):
    """Small generated dataset directories by scene type. Their axes differ in size, so that swapped axes show."""
    root = tmp_path_factory.mktemp("datasets")
    for scene_type, shape in {"vessels-2d": (70, 100), "roads": (130, 160), "vessels-3d": (34, 40, 66)}.items():
        write_dataset(scene_type, root / scene_type, {"train": 3, "val": 1, "test": 1}, shape)
    return {path.name: path for path in root.iterdir()}


@pytest.fixture(scope="session")
def checkpoints(datasets, tmp_path_factory):
    """Tiny models, by number of axes, after a few steps of training."""
    paths = {}
    for dims, (config, options) in TINY_CONFIGS.items():
        work_dir = tmp_path_factory.mktemp("trained")
        command = ["train", config, "--data-root", datasets[f"vessels-{dims}d"], "--work-dir", work_dir]
        assert main([*map(str, command), "--cfg-options", *options]) == 0
        paths[dims] = work_dir / "epoch_1.pth"
    return paths


@pytest.fixture
def cli(capsys):
    """Runs a command that must succeed, and returns what it printed."""

    def run(*arguments):
        capsys.readouterr()
        code = main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert code == 0, printed.err
        return printed.out

    return run


@pytest.fixture
def cli_error(capsys):
    """Runs a command that must fail with one line, and returns that line."""

    def run(*arguments):
        capsys.readouterr()
        assert main(list(map(str, arguments))) == 1
        (line,) = capsys.readouterr().err.strip().splitlines()
        return line

    return run


@pytest.fixture
def recwarn(recwarn):
    """Without the warnings about files that earlier tests left open, which come whenever those are collected."""
    gc.collect()
    recwarn.clear()
    return recwarn
