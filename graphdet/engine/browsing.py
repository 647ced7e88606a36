"""Drawing a config's patches as its data pipeline passes them to the model."""

from pathlib import Path

from mmengine import Config

from graphdet.datasets.fingerprints import list_case_files, list_cases
from graphdet.engine.config import complete_loader_cfg, with_strategy
from graphdet.engine.config_checks import check_config
from graphdet.errors import InputError
from graphdet.io import Image
from graphdet.io.outputs import OutputGuard
from graphdet.registry import DATASETS, wrap_build_errors
from graphdet.visualization import save_overlay


def draw_patches(cfg: Config, split: str, count: int, output_directory: Path, overwrite: bool = False) -> None:
    """Write overlays of `count` evenly spaced patches of `split`, after augmentation, as `SPLIT_INDEX.png`."""
    cfg = with_strategy(cfg)
    check_config(cfg, splits=[])
    if not (loader := cfg.get(f"{split}_dataloader")):
        raise InputError(f"{cfg.filename} has no {split}_dataloader; choose another split.")
    with wrap_build_errors(f"{cfg.filename}: {split}_dataloader"):
        dataset = DATASETS.build(complete_loader_cfg(cfg, loader)["dataset"])

    outputs = OutputGuard(list_case_files(list_cases(dataset)), overwrite)
    paths = [output_directory / f"{split}_{index:03d}.png" for index in range(count)]
    reservations = [outputs.reserve(path, made_from=cfg.filename, named=False) for path in paths]
    for seed, reservation in enumerate(reservations):
        item = dataset[seed * len(dataset) // count, seed]
        sample = item["data_samples"]
        with reservation as path:
            save_overlay(Image(item["inputs"].movedim(0, -1).numpy()), {sample.name: sample.gt_graph}, path)
