"""Preparing a config for training: validation, precision, resuming and two-stage runs."""

from pathlib import Path

from mmengine import Config
from mmengine.dist import barrier

from graphdet.checkpoints import find_latest_checkpoint
from graphdet.engine.config import split_stages, with_strategy
from graphdet.engine.config_checks import check_config
from graphdet.engine.runner import GraphRunner, select_training_device
from graphdet.layouts import find_splits
from graphdet.ops.precision import has_fast_bfloat16


def has_val_split(cfg: Config) -> bool:
    """Return whether the validation split of `cfg` exists. For a type other than `GraphDataset`, assume it does."""
    dataset = cfg.val_dataloader.dataset
    root = Path(dataset.get("data_root", cfg.get("data_root", ""))).expanduser()
    return dataset.type != "GraphDataset" or not root.is_dir() or dataset.split in find_splits(root)


def enable_mixed_precision(cfg: Config) -> None:
    """Make `cfg` train in bfloat16, or in float16 with loss scaling on a GPU without bfloat16."""
    cfg.optim_wrapper.pop("enabled", None)
    if select_training_device(cfg.launcher).type == "cuda" and not has_fast_bfloat16("cuda"):
        cfg.optim_wrapper.update(type="AmpOptimWrapper")
    else:
        cfg.optim_wrapper.update(type="AutocastOptimWrapper", enabled=True)


def enable_resume(cfg: Config, checkpoint: str | None = None) -> None:
    """Make `cfg` resume from `checkpoint`, or from its work directory's latest. With neither, it starts as usual."""
    checkpoint = checkpoint or find_latest_checkpoint(cfg.work_dir)
    cfg.resume = checkpoint is not None
    cfg.load_from = checkpoint or cfg.get("load_from")


def run_pretraining(
    cfg: Config, pretrained: str | None = None, resume: bool = False, resume_from: str | None = None
) -> Config:
    """Run the pre-training stage of a two-stage config, unless there are weights to fine-tune already.

    Args:
        cfg: A config with `pretraining` and `fine_tuning`.
        pretrained: The checkpoint or work directory of a finished pre-training.
        resume: Whether each stage resumes from its latest checkpoint.
        resume_from: With `resume`, the checkpoint from which the fine-tuning resumes instead.

    Returns:
        The config of the fine-tuning stage.
    """
    pretraining, fine_tuning = split_stages(cfg)
    fine_tuning.load_from = pretrained
    if resume:
        enable_resume(pretraining)
        enable_resume(fine_tuning, resume_from)
    if fine_tuning.load_from is None:
        check_config(with_strategy(fine_tuning), ["train", "val"])  # fail before the pre-training, not after it
        GraphRunner.from_cfg(pretraining, ["train"]).train()
        barrier()  # until rank 0 has written the checkpoint
        fine_tuning.load_from = pretraining.work_dir
    return fine_tuning
