import os
import subprocess
import sys

import pytest

MODULE = """
from graphdet.utils.jit import compile_function

@compile_function
def double(value):
    return 2 * value
"""


@pytest.mark.skipif(sys.platform != "linux", reason="sets the user's cache directory through XDG_CACHE_HOME")
@pytest.mark.parametrize("is_cache_writable", [True, False])
@pytest.mark.slow
def test_machine_code_is_never_cached_beside_the_source(is_cache_writable, tmp_path):
    (tmp_path / "package").mkdir()
    (tmp_path / "package/kernel.py").write_text(MODULE)
    if not is_cache_writable:
        (tmp_path / "home").touch()  # no directory can be made in a file, even by root
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "home")}
    environment.pop("NUMBA_CACHE_DIR", None)
    code = "import kernel, numba; print(kernel.double(21), repr(numba.config.CACHE_DIR))"
    assert (
        subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path / "package", env=environment, text=True)
        == "42 ''\n"
    )
    cached_in = {path.relative_to(tmp_path).parts[0] for path in tmp_path.rglob("*.nbi")}
    assert cached_in == ({"home"} if is_cache_writable else set())
