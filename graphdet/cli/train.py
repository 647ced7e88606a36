"""`graphdet train`."""

import argparse

from graphdet.cli import run_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    run_options.add_arguments(parser)
    add = parser.add_argument
    add("--resume", nargs="?", const=True, metavar="PATH", help="continue from PATH, or the latest checkpoint")
    add("--load-from", metavar="PATH", help="fine-tune from this checkpoint, work directory or bundled model")
    add("--source-root", help="for pre-training, the source dataset (default: the config's, or generated)")
    fine_tune_help = (
        "with a pretrain-* config: fine-tune after the pre-training, or after the finished one in PRETRAINED"
    )
    add("--fine-tune", nargs="?", const=True, metavar="PRETRAINED", help=fine_tune_help)
    add("--amp", action="store_true", help="train in mixed precision")
    add("--compile", action="store_true", help="compile the network; on a GPU, into CUDA graphs")
    add("--auto-scale-lr", action="store_true", help="scale the learning rate with the batch size")


def run(arguments: argparse.Namespace) -> None:
    """Train a model, and leave its checkpoints and logs in the work directory."""
    from graphdet.engine import GraphRunner, load_config, training
    from graphdet.engine.config import drop_validation
    from graphdet.utils.distributed import leave_group

    cfg = run_options.start_run(arguments)
    for setting in ("load_from", "source_root"):
        if getattr(arguments, setting) is not None:
            cfg[setting] = getattr(arguments, setting)
    if cfg.get("val_dataloader") and not training.has_val_split(cfg):
        print("There is no val split, so nothing is scored during training.")
        drop_validation(cfg)
    if arguments.amp:
        training.enable_mixed_precision(cfg)
    if arguments.compile:
        cfg.compile = cfg.get("compile") or True
    if arguments.auto_scale_lr:
        base_batch_size = load_config(arguments.config).train_dataloader.batch_size
        cfg.auto_scale_lr = {"base_batch_size": base_batch_size, **cfg.get("auto_scale_lr", {}), "enable": True}
    resume_from = _get_path(arguments.resume)
    if arguments.fine_tune:
        cfg = training.run_pretraining(cfg, _get_path(arguments.fine_tune), bool(arguments.resume), resume_from)
    elif arguments.resume:
        training.enable_resume(cfg, resume_from)
    GraphRunner.from_cfg(cfg, ["train", "val"]).train()
    leave_group()


def _get_path(value: str | bool | None) -> str | None:
    """Return the path given to a flag whose value is optional, and which is True without one."""
    return value if isinstance(value, str) else None
