"""Two training steps and a prediction of each type of model, through the commands, on a GPU if there is one."""

import argparse
import subprocess
import tempfile
from pathlib import Path

from benchmarks.inputs import CPU_CONFIGS, SceneFiles, write_scene
from benchmarks.timing import print_header, print_row, run_python
from graphdet.io import read_graph
from graphdet.metrics import Settings, evaluate

_SHAPES = {"vessels-2d": (200, 260), "vessels-3d": (70, 80, 90)}
_CONFIGS = {
    **CPU_CONFIGS,
    "skeletonizer_unet_1xb8-10e_2d": "vessels-2d",
    "relationformer_r18_1xb32-100e_us-cities": "vessels-2d",
    "vesselformer_seresnet_1xb48-150e_synth-mri": "vessels-3d",
}
_TWO_STEP_OPTIONS = [
    "train_cfg.max_epochs=1",
    "train_dataloader.batch_size=2",
    "train_dataloader.num_workers=0",
    "train_dataloader.persistent_workers=False",
    "train_dataloader.sampler.num_samples=4",
]
_MIN_AGREEMENT = 0.97  # centreline F1 between two devices, which round differently


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the stage's options."""
    parser.add_argument("--configs", nargs="+", choices=_CONFIGS, default=list(_CONFIGS), metavar="CONFIG")


def run(arguments: argparse.Namespace) -> None:
    """Print a row for each check, and fail at the end if any failed. Subprocesses isolate CUDA errors."""
    print_header("Check", "Result")
    passed = []
    with tempfile.TemporaryDirectory() as directory:
        scenes = {kind: write_scene(kind, shape, Path(directory, kind)) for kind, shape in _SHAPES.items()}
        checks: list[tuple] = [(_compare_with_cpu, kind, scene) for kind, scene in scenes.items()]
        checks += [(_train_and_predict, config, scenes[_CONFIGS[config]]) for config in arguments.configs]
        for check, name, scene in checks:
            try:
                has_passed, result = check(name, scene)
            except subprocess.CalledProcessError:
                has_passed, result = False, "its error is printed above"
            print_row(name, result if has_passed else f"FAILED: {result}")
            passed.append(has_passed)
    if not all(passed):
        raise SystemExit(f"{passed.count(False)} of {len(passed)} checks failed")


def _compare_with_cpu(model: str, scene: SceneFiles) -> tuple[bool, str]:
    on_cpu = _predict(model, scene, scene.root / "cpu", "--device", "cpu")
    on_default = _predict(model, scene, scene.root / "default")
    expected = read_graph(on_cpu)
    agreement = evaluate([(expected, read_graph(on_default))], Settings(["centreline"]))["centreline_f1"] or 0.0
    has_passed = len(expected.edges) > 0 and agreement >= _MIN_AGREEMENT
    return has_passed, f"centreline F1 {agreement:.3f} against the CPU's {len(expected.edges)} edges"


def _train_and_predict(config: str, scene: SceneFiles) -> tuple[bool, str]:
    work_dir = scene.root / config
    offline = ["model.backbone.pretrained=None"] if config.startswith("relationformer") else []
    directories = ["--data-root", scene.root, "--work-dir", work_dir]
    training = run_python(
        "-m", "graphdet", "train", config, *directories, "--cfg-options", *_TWO_STEP_OPTIONS, *offline
    )
    graph = read_graph(_predict(work_dir, scene, work_dir / "out"))
    return True, f"trained in {training.seconds:.0f} s, and predicted {len(graph.edges)} edges"


def _predict(model: str | Path, scene: SceneFiles, out: Path, *options: str) -> Path:
    run_python("-m", "graphdet", "predict", scene.image, "--model", model, "--out", out, "--no-overlay", *options)
    return next(out.glob("*.json"))
