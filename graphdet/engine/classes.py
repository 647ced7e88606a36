"""Setting `model.classes`, which determines the shape of a detector's head, before the detector is built."""

from contextlib import suppress
from typing import Any

from mmengine import Config

from graphdet.checkpoints import read_checkpoint_header
from graphdet.datasets.summary import DataSummary
from graphdet.engine.config import complete_loader_cfg
from graphdet.errors import InputError
from graphdet.io import PathLike
from graphdet.registry import DATASETS, MODELS, find_component, get_parameter_names, wrap_build_errors


def adopt_stored_classes(cfg: Config, checkpoint: PathLike) -> None:
    """Give `cfg.model` the classes of the model in `checkpoint`, unless it has its own."""
    stored_model = read_checkpoint_header(checkpoint).model or {}
    if cfg.model.get("classes") is None and stored_model.get("classes"):
        cfg.model.classes = stored_model["classes"]


def adopt_dataset_classes(cfg: Config, dataset: Any) -> None:
    """Give `cfg.model` the classes of the training `dataset`, unless it has its own.

    Raises:
        InputError: If the model has classes, and no edge of a labelled `dataset` has one of them.
    """
    summary = getattr(dataset, "summary", DataSummary())
    if _needs_classes(cfg) and summary.classes:
        cfg.model.classes = summary.classes
    classes = cfg.model.get("classes")
    if classes and summary.node_count and not summary.labels and not cfg.get("pretraining"):
        raise InputError(
            f"the model has the classes {', '.join(map(str, classes))}, but no edge of the training data has one of "
            "them as its 'label'; label the edges, or set model.classes=[]."
        )


def adopt_available_classes(cfg: Config) -> None:
    """Set the classes for a runner that may train or test: the training data's if it exists, else the checkpoint's."""
    dataset = None
    if cfg.get("train_dataloader") and (_needs_classes(cfg) or cfg.model.get("classes")):
        # A runner that only tests needs no training data, and one that trains reports this error itself.
        with suppress(InputError), wrap_build_errors("train_dataloader"):
            dataset = DATASETS.build(complete_loader_cfg(cfg, cfg.train_dataloader)["dataset"])
    if dataset is not None:
        adopt_dataset_classes(cfg, dataset)
    elif cfg.get("load_from") is not None and _needs_classes(cfg):
        adopt_stored_classes(cfg, cfg.load_from)


def _needs_classes(cfg: Config) -> bool:
    return cfg.model.get("classes") is None and "classes" in get_parameter_names(find_component(MODELS, cfg.model))
