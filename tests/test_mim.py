"""OpenMMLab's `mim` runs the tools in `graphdet/.mim`, under the directory of the installed package."""

import os
import runpy
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCES = ["setup.py", "README.md", "requirements.txt", "model-index.yml", "configs", "tools", "graphdet/__init__.py"]
SOURCES += ["graphdet/weights", "graphdet/utils"]


@pytest.mark.slow
@pytest.mark.parametrize("build", ["build_wheel", "build_editable"])
def test_an_installation_has_the_tools_and_configs_where_mim_looks(tmp_path, build):
    checkout, site_packages = tmp_path / "checkout", tmp_path / "site-packages"
    (checkout / "graphdet").mkdir(parents=True)
    for name in SOURCES:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, checkout / name)
    code = f"from setuptools import build_meta; build_meta.{build}({str(tmp_path)!r})"
    result = subprocess.run([sys.executable, "-c", code], cwd=checkout, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site_packages)

    # As `mim.utils.get_installed_path` and `mim train` do.
    package = site_packages / next(site_packages.glob("*.dist-info/top_level.txt")).read_text().split("\n")[0]
    file_names = [name for _, _, names in os.walk(package, followlinks=True) for name in names]
    assert file_names.count("tracer_unet_1xb8-10e_2d.py") == 1
    for tool in ("train.py", "test.py", "dist_train.sh"):
        assert (package / ".mim/tools" / tool).read_text() == (ROOT / "tools" / tool).read_text()

    model_index = runpy.run_path(str(package / "utils/model_index.py"))
    assert model_index["list_bundled_models"]() == {path.stem: path for path in package.glob("weights/*.safetensors")}
    assert "vessels-2d" in model_index["list_bundled_models"]()
