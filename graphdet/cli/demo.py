"""`graphdet demo`."""

import argparse
import tempfile
from pathlib import Path

from graphdet.cli.arguments import add_overwrite_argument, make_integer_parser
from graphdet.io import write_graph, write_image
from graphdet.io.outputs import OutputGuard
from graphdet.utils.memory import keep_freed_memory

_OUTPUT_NAMES = ("demo-model.pth", "demo-image.png", "demo-truth.json", "prediction.json", "prediction.png")
_PRINTED_METRICS = ("node_map", "edge_map", "centreline_f1")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to its `parser`."""
    parser.add_argument(
        "--out", type=Path, default=Path("demo"), metavar="DIR", help="the output directory (default: %(default)s)"
    )
    parser.add_argument(
        "--steps", type=make_integer_parser(1), default=150, help="training steps (default: %(default)s)"
    )
    add_overwrite_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    """Generate images, fine-tune a model, test it, and predict a whole image."""
    outputs = OutputGuard([], arguments.overwrite)
    reservations = [outputs.reserve(arguments.out / name, named=False) for name in _OUTPUT_NAMES]
    model_file, image_file, truth_file, prediction_file, overlay_file = reservations
    arguments.out.mkdir(parents=True, exist_ok=True)
    print("1/4 Generating images of vessels", flush=True)
    from graphdet.apis import GraphInferencer
    from graphdet.synthetic import generate_scene
    from graphdet.visualization import save_overlay

    keep_freed_memory()
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=arguments.out) as directory:
        checkpoint = _fine_tune_and_test(Path(directory), arguments.steps)
        with model_file:
            checkpoint.replace(model_file.path)

    print("4/4 Predicting a whole unseen image", flush=True)
    image, truth = generate_scene("vessels-2d", seed=1, shape=(320, 384))
    prediction = GraphInferencer(model_file.path)(image)
    with image_file:
        write_image(image, image_file.path)
    with truth_file:
        write_graph(truth, truth_file.path)
    with prediction_file:
        write_graph(prediction, prediction_file.path)
    with overlay_file:
        save_overlay(image, {"truth": truth, "prediction": prediction}, overlay_file.path)
    print(f"    {len(prediction.edges)} edges (truth: {len(truth.edges)}). Open {overlay_file.path}")


def _fine_tune_and_test(directory: Path, steps: int) -> Path:
    from graphdet.engine import GraphRunner, load_config
    from graphdet.engine.config import drop_validation
    from graphdet.synthetic import write_dataset

    write_dataset("vessels-2d", directory / "data", {"train": 24, "test": 4})
    options = {"data_root": str(directory / "data"), "work_dir": str(directory), "log_level": "ERROR"}
    cfg = load_config("tracer_unet_1xb4-1e_demo", options)
    cfg.train_dataloader.sampler.num_samples = steps * cfg.train_dataloader.batch_size
    drop_validation(cfg)
    print("2/4 Fine-tuning vessels-2d on them", flush=True)
    runner = GraphRunner.from_cfg(cfg)
    runner.train()

    print("3/4 Testing on unseen patches", flush=True)
    scores = runner.test()
    print("    " + "  ".join(f"{name} {scores.get(name, 0):.2f}" for name in _PRINTED_METRICS))
    return directory / "epoch_1.pth"
