"""The order of docs/architecture.md: a package imports from no later layer."""

import ast
import functools
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import graphdet

PACKAGE = Path(graphdet.__file__).parent
LAYERS = [
    {"errors", "progress", "utils"},
    {"graph", "io"},
    {"metrics", "synthetic", "visualization", "study"},
    {"registry", "structures", "ops", "layouts", "preprocessing"},
    {"datasets", "models", "checkpoints"},
    {"inference", "apis"},
    {"engine", "evaluation", "editing"},
    {"cli", "napari_plugin", "__main__"},
]
LAYER_OF = {name: index for index, names in enumerate(LAYERS) for name in names}
FIRST_FRAMEWORK_LAYER = LAYER_OF["registry"]


def list_imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@functools.cache
def find_dependencies(package):
    """Return the names of graphdet's other packages, and those of the libraries, that a package imports."""
    paths = [*PACKAGE.glob(f"{package}.py"), *PACKAGE.glob(f"{package}/**/*.py")]
    names = [f"{name}.".split(".") for path in paths for name in list_imports(path)]
    return {name[1] for name in names if name[0] == "graphdet"} - {package, "__version__"}, {name[0] for name in names}


@pytest.mark.parametrize("package", sorted(LAYER_OF))
def test_no_package_imports_from_a_later_layer(package):
    packages, libraries = find_dependencies(package)
    assert not {name for name in packages if LAYER_OF[name] > LAYER_OF[package]}
    # Only the commands and parts that need them import the modules of `utils` that use these.
    if LAYER_OF[package] < FIRST_FRAMEWORK_LAYER and package != "utils":
        assert not libraries & {"torch", "mmengine", "mmcv"}


def test_packages_import_each_other_without_cycles():
    dependencies = {package: find_dependencies(package)[0] for package in LAYER_OF}
    assert set(graphlib.TopologicalSorter(dependencies).static_order()) == LAYER_OF.keys()


def test_every_package_has_a_layer():
    packages = {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")}
    assert packages - {"__init__", ".mim"} == LAYER_OF.keys()


LIGHT_COMMANDS = ["convert", "evaluate", "measure", "mask2graph", "view", "synth", "logs"]


@pytest.mark.parametrize(
    ("modules", "heavy_libraries"),
    [
        ([*(f"cli.{command}" for command in LIGHT_COMMANDS), "utils.model_index"], {"torch", "mmengine"}),
        (["cli.inspect", "cli.config"], {"torch"}),  # layouts are in one of MMEngine's registries
    ],
)
def test_light_commands_start_without_torch(modules, heavy_libraries):
    imports = ", ".join(f"graphdet.{module}" for module in modules)
    code = f"import sys, {imports}; print(*{heavy_libraries} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
