"""Hooks that write checkpoints and the config to the work directory."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, override

from mmengine import hooks
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner

from graphdet.checkpoints import describe_detector, to_builtin_types
from graphdet.engine.hooks.settings import unwrap_detector
from graphdet.errors import InputError
from graphdet.io import atomic_path
from graphdet.io.outputs import OutputGuard
from graphdet.registry import HOOKS
from graphdet.utils.mmengine_patches import defer_removals


@HOOKS.register_module()
class CheckpointHook(hooks.CheckpointHook):
    """MMEngine's hook, but an old checkpoint is deleted only after the new one is written."""

    def _save_checkpoint(self, runner: Any) -> None:
        with self._delete_after_saving():
            super()._save_checkpoint(runner)

    def _save_best_checkpoint(self, runner: Any, metrics: dict) -> None:
        with self._delete_after_saving():
            super()._save_best_checkpoint(runner, metrics)

    @contextmanager
    def _delete_after_saving(self) -> Iterator[None]:
        with defer_removals(self.file_backend) as outdated:
            yield
        # After a resume, the new best may have taken the old one's name.
        best = {getattr(self, "best_ckpt_path", None), *getattr(self, "best_ckpt_path_dict", {}).values()}
        for path in set(outdated) - best:
            self.file_backend.remove(path)


@HOOKS.register_module()
class PortableCheckpointHook(Hook):
    """Describes the model in each checkpoint, and converts it to built-in types, which load without running code."""

    priority = "LOWEST"  # after every other hook has added its entries

    @override
    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        checkpoint["message_hub"]["log_scalars"] = {}
        checkpoint["meta"]["graphdet"] = describe_detector(unwrap_detector(runner.model), runner.cfg.model)
        checkpoint.update(to_builtin_types(checkpoint))


@HOOKS.register_module()
class SaveConfigHook(Hook):
    """Writes the whole config to the work directory when training starts, but never over a file of the user."""

    @override
    @master_only
    def before_train(self, runner: Runner) -> None:
        source = runner.cfg.filename
        path = Path(runner.work_dir, Path(source or f"{runner.timestamp}.py").name)
        try:
            reservation = OutputGuard(source).reserve(path, named=False)
        except InputError:
            runner.logger.info(f"{path} is kept as it is. This run's config is in its log.")
            return
        with reservation, atomic_path(path) as temporary_path:
            runner.cfg.dump(temporary_path)
