"""Each patch, beside the behaviour of MMEngine that makes it necessary."""

import pkgutil
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from mmengine import Config, MessageHub, hooks
from mmengine.device import get_device
from mmengine.logging import MMLogger
from mmengine.utils.dl_utils import mmcv_full_available

from graphdet.engine import CheckpointHook
from graphdet.utils import mmengine_patches as patches

BASE = "graphdet::tracer/tracer_unet_1xb8-10e_2d.py"


def test_only_the_patch_finds_a_graphdet_base(tmp_path):
    with pytest.raises((AssertionError, ModuleNotFoundError)):
        patches._original_get_cfg_path(BASE, "mine.py")
    (tmp_path / "local.py").write_text("data_root = 'here'")
    (tmp_path / "mine.py").write_text(f"_base_ = [{BASE!r}]")
    (tmp_path / "other.py").write_text("_base_ = 'local.py'")
    assert Config.fromfile(tmp_path / "mine.py").model.type == "Tracer"
    assert Config.fromfile(tmp_path / "other.py").data_root == "here"


def test_only_the_patch_lets_mmengine_look_for_compiled_ops(monkeypatch):
    monkeypatch.setattr("mmengine.utils.dl_utils.misc.pkgutil", pkgutil)
    with pytest.raises(AttributeError, match="find_loader"):
        mmcv_full_available()
    patches.restore_find_loader()
    assert mmcv_full_available() is False


def test_mmengine_follows_the_chosen_device(monkeypatch):
    monkeypatch.setattr("mmengine.device.utils.DEVICE", "mps")
    assert get_device() == "mps"
    patches.set_device_type("cpu")
    assert get_device() == "cpu"


def test_the_history_of_a_scalar_stops_growing():
    hub = MessageHub.get_instance("patches")
    for step in range(30):
        hub.update_scalar("loss", step)
    assert len(hub.get_scalar("loss").data[0]) == 30
    patches.limit_log_history(hub, 10)
    hub.update_scalar("loss", 30)
    assert hub.get_scalar("loss").data[0].tolist() == list(range(21, 31))


@pytest.mark.parametrize(("hook_class", "remaining"), [(hooks.CheckpointHook, []), (CheckpointHook, ["epoch_1.pth"])])
def test_a_failed_save_keeps_the_last_checkpoint(tmp_path, hook_class, remaining):
    def save_checkpoint(directory, name, *arguments, **options):
        if runner.epoch == 1:
            raise OSError("the disk is full")
        Path(directory, name).touch()

    hub, logger = MessageHub.get_instance(hook_class.__module__), MMLogger.get_instance("patches")
    runner = SimpleNamespace(work_dir=str(tmp_path), message_hub=hub, logger=logger, epoch=0, iter=0)
    runner.save_checkpoint = save_checkpoint
    hook = hook_class(interval=1, max_keep_ckpts=1)
    hook.before_train(runner)
    hook.after_train_epoch(runner)
    runner.epoch = 1
    with pytest.raises(OSError, match="full"):
        hook.after_train_epoch(runner)
    assert [path.name for path in tmp_path.glob("*.pth")] == remaining


def test_only_the_patch_formats_a_config_once(monkeypatch):
    format_code = Mock(wraps=patches._original_format_code)
    monkeypatch.setattr(patches, "_original_format_code", format_code)
    monkeypatch.setattr("mmengine.config.config.FormatCode", format_code)
    cfg = Config(dict(model=dict(type="Formatted", widths=(1, 2))))
    texts = {cfg.pretty_text, cfg.pretty_text}
    assert format_code.call_count == 2
    patches.cache_config_formatting()
    assert {cfg.pretty_text, cfg.pretty_text} == texts
    assert format_code.call_count == 3
