import re
from contextlib import suppress
from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py
from setuptools.command.editable_wheel import editable_wheel

ROOT = Path(__file__).parent
FORMATS = {
    "vtk": ["vtk>=9.2"],
    "geo": ["rasterio>=1.5", "affine>=3", "pyogrio>=0.13", "shapely>=2"],
    "zarr": ["zarr>=3"],
    "itk": ["SimpleITK>=2.3"],
    "microscopy": ["nd2>=0.12", "czifile>=2026.12.12", "liffile>=2026.10.14", "h5py>=3.16", "mrcfile>=1.5"],
}
ALL_FORMATS = [package for packages in FORMATS.values() for package in packages]
NAPARI = ["napari[pyqt6]>=0.10"]
TIMM = ["timm>=1.0"]
TEST = [
    "pytest",
    "pytest-xdist",
    "hypothesis",
    "playwright",
    "tensorboard",
    "osmnx",
    "osmium",
    "mmpretrain>=1.2",
    *TIMM,
    *ALL_FORMATS,
]
DOCS = ["mkdocs>=1.6,<2", "mkdocs-material>=9.5"]
CHECKOUT_TOOLS = ("api_reference", "benchmark", "gpu_checks")  # these work only in a clone


class BuildForMim(build_py):
    """Puts the configs, their index and the tools in `graphdet/.mim`, where OpenMMLab's `mim` looks for them."""

    def run(self):
        super().run()
        mim = Path(self.build_lib) / "graphdet" / ".mim"
        self.copy_tree(str(ROOT / "configs"), str(mim / "configs"))
        self.copy_file(str(ROOT / "model-index.yml"), str(mim))
        self.mkpath(str(mim / "tools"))
        for tool in (ROOT / "tools").iterdir():
            if tool.is_file() and tool.stem not in CHECKOUT_TOOLS:
                self.copy_file(str(tool), str(mim / "tools"))


class EditableForMim(editable_wheel):
    """Does the same for `pip install -e`, with links into the checkout."""

    def _ensure_dist_info(self):
        super()._ensure_dist_info()
        package = ROOT.resolve() / "graphdet"
        (package / ".mim").mkdir(exist_ok=True)
        for name in ("configs", "tools", "model-index.yml"):
            with suppress(OSError):  # it is there already, or Windows allows no links
                (package / ".mim" / name).symlink_to(Path("..", "..", name), (ROOT / name).is_dir())
        # mim joins site-packages with the first line of this file, so an absolute path leads it to the checkout.
        Path(self.dist_info_dir, "top_level.txt").write_text(f"{package}\ngraphdet\n", encoding="utf-8")


setup(
    name="graphdet",
    version=re.search(r'__version__ = "(.+)"', (ROOT / "graphdet" / "__init__.py").read_text())[1],
    description="Turn 2D and 3D images into spatial graphs of roads and vessels",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.14",
    packages=find_packages(include=["graphdet", "graphdet.*"]),
    package_data={
        "graphdet": [
            "py.typed",
            "ops/csrc/*.cu",
            "weights/*",
            "visualization/*.js",
            "visualization/*.html",
            "study/*.html",
        ],
        "graphdet.napari_plugin": ["napari.yaml"],
    },
    install_requires=[line.split("#")[0].strip() for line in (ROOT / "requirements.txt").read_text().splitlines()],
    extras_require={
        "cuda": ["cuda-bindings>=12.8"],
        **FORMATS,
        "formats": ALL_FORMATS,
        "napari": NAPARI,
        "timm": TIMM,
        "test": TEST,
        "dev": [*TEST, *NAPARI, *DOCS, "ruff", "mypy", "build", "cuda-bindings>=13,<14", "nvidia-cuda-nvrtc>=13,<14"],
    },
    entry_points={
        "console_scripts": ["graphdet = graphdet.cli:main"],
        "napari.manifest": ["graphdet = graphdet.napari_plugin:napari.yaml"],
    },
    cmdclass={"build_py": BuildForMim, "editable_wheel": EditableForMim},
)
