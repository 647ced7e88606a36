"""The script's own logic, with a fake Python that fails or hangs in chosen stages."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "tools" / "gpu_checks.sh"
FAKE_PYTHON = """#!/bin/sh
case "$*" in
  *is_available*) exit "$NO_GPU" ;;
  *each_model*) echo "a model broke"; exit 1 ;;
  *attention*) sleep 30 ;;
esac
echo "ran $*"
"""

pytestmark = pytest.mark.skipif(not shutil.which("timeout"), reason="needs GNU coreutils")


@pytest.fixture
def run_checks(tmp_path):
    (tmp_path / "python").write_text(FAKE_PYTHON)
    (tmp_path / "python").chmod(0o755)

    def run(*stages, no_gpu=0):
        settings = dict(PATH=f"{tmp_path}:{os.environ['PATH']}", STAGE_TIMEOUT_SECONDS="2", NO_GPU=str(no_gpu))
        command = [SCRIPT, "--out", tmp_path / "out", *stages]
        return subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)

    return run


def test_stages_continue_after_a_failure_and_share_one_report(run_checks, tmp_path):
    assert run_checks("models", "attention", "tracer").returncode == 1
    assert run_checks("op").returncode == 0
    report = (tmp_path / "out" / "report.md").read_text()
    results = [line.split(" | ")[1] for line in report.splitlines()[4:9]]
    assert results == ["passed", "FAILED", "FAILED: stopped for time or memory", "not run", "passed"]
    assert report.index("ran -m pytest -q -m gpu tests/ops") < report.index("a model broke")


def test_nothing_passes_without_a_gpu(run_checks, tmp_path):
    assert "no CUDA device" in run_checks(no_gpu=1).stderr
    assert "not a stage" in run_checks("opp").stderr
    assert not (tmp_path / "out").exists()
