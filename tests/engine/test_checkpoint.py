import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from graphdet.apis import GraphInferencer
from graphdet.checkpoints import load_detector, read_checkpoint, read_checkpoint_header
from graphdet.engine.transfer import transfer_weights
from graphdet.errors import InputError
from graphdet.graph import Graph, rasterize
from graphdet.registry import MODELS
from helpers import TINY_CONFIGS, build_tiny_detector


class Payload:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def write_altered_checkpoint(checkpoint, tmp_path, change):
    content = torch.load(checkpoint, weights_only=True)
    change(content)
    torch.save(content, tmp_path / "altered.pth")
    return tmp_path / "altered.pth"


@pytest.mark.slow
def test_a_checkpoint_alone_rebuilds_its_model(checkpoints):
    detector, stored = load_detector(checkpoints[3]), torch.load(checkpoints[3], weights_only=True)
    assert detector.patch_size == (16, 24, 32)
    assert stored["meta"]["graphdet"]["format_version"] == 3
    torch.testing.assert_close(dict(detector.state_dict()), stored["state_dict"], atol=0, rtol=0)


def test_a_pickle_that_runs_code_is_refused(tmp_path):
    torch.save({"state_dict": Payload(tmp_path / "ran")}, tmp_path / "bad.pth")
    with pytest.raises(InputError, match=r"bad\.pth.*plain data"):
        read_checkpoint(tmp_path / "bad.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("part", [dict(type="os.makedirs"), dict(type="ResNet", _scope_="this")])
def test_a_stored_config_cannot_call_what_is_not_registered(checkpoints, tmp_path, part):
    def change(content):
        content["meta"]["graphdet"]["model"]["backbone"] = dict(part, name=str(tmp_path / "ran"))

    with pytest.raises(InputError, match="not registered"):
        load_detector(write_altered_checkpoint(checkpoints[2], tmp_path, change))
    assert not (tmp_path / "ran").exists()


def test_a_cached_header_follows_its_file_and_not_its_readers(checkpoints, tmp_path):
    path = shutil.copy(checkpoints[2], tmp_path / "model.pth")
    read_checkpoint_header(path).model.clear()
    assert read_checkpoint_header(path).model["patch_size"] == [32, 48]
    shutil.copy(checkpoints[3], path)
    assert read_checkpoint_header(path).model["patch_size"] == [16, 24, 32]


def test_config_text_that_mmengine_would_run_is_dropped(checkpoints, tmp_path):
    path = write_altered_checkpoint(
        checkpoints[2], tmp_path, lambda content: content["meta"].update(config="raise SystemExit")
    )
    assert "config" not in read_checkpoint(path)["meta"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content["meta"]["graphdet"].update(format_version=99), "upgrade graphdet"),
        (lambda content: content["state_dict"].pop("backbone.conv1.weight"), "no weight 'backbone.conv1.weight'"),
        (lambda content: content["state_dict"]["backbone.conv1.weight"].fill_(np.nan), "NaN or infinite"),
        (lambda content: content["meta"].pop("graphdet"), "does not describe its model"),
    ],
)
def test_an_unusable_checkpoint_is_refused(checkpoints, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        load_detector(write_altered_checkpoint(checkpoints[2], tmp_path, change))


def test_a_changed_byte_in_the_weights_is_detected(checkpoints, tmp_path):
    data, weight = checkpoints[2].read_bytes(), load_detector(checkpoints[2]).backbone.bn1.running_var.numpy().tobytes()
    (tmp_path / "changed.pth").write_bytes(data.replace(weight, bytes([weight[0] ^ 1]) + weight[1:]))
    with pytest.raises(InputError, match=r"changed\.pth.*checksums"):
        load_detector(tmp_path / "changed.pth")


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (ModuleNotFoundError("No module named 'absent'"), r"an import failed \(No module named 'absent'\)"),
        (ZeroDivisionError("no width"), r"FailingBackbone.__init__ raised ZeroDivisionError: no width \(.*, line"),
    ],
)
def test_a_failing_constructor_is_not_reported_as_a_damaged_checkpoint(checkpoints, tmp_path, error, message):
    @MODELS.register_module(force=True)
    class FailingBackbone:
        def __init__(self):
            raise error

    def change(content):
        content["meta"]["graphdet"]["model"]["backbone"] = dict(type="FailingBackbone")

    with pytest.raises(InputError, match=rf"altered\.pth: the stored model could not be built.*{message}"):
        load_detector(write_altered_checkpoint(checkpoints[2], tmp_path, change))


def test_transfer_reports_loaded_and_dropped_weights(checkpoints):
    model = build_tiny_detector(2, radius_head=None, **{"backbone.stem_kernel": 3})
    report = transfer_weights(model, checkpoints[2])
    assert "of another shape: backbone (1)" in report
    assert "not in this model: radius_head" in report
    assert torch.equal(model.node_head.classify.weight, load_detector(checkpoints[2]).node_head.classify.weight)


def test_transfer_fails_if_nothing_fits(tmp_path):
    torch.save({"other.weight": torch.ones(3)}, tmp_path / "other.pth")
    with pytest.raises(InputError, match="none of the weights"):
        transfer_weights(build_tiny_detector(2), tmp_path / "other.pth")


def test_version_1_still_opens_and_predicts_the_same():
    stored = Path(__file__).parents[1] / "data/checkpoint_v1.pth"
    example = torch.load(stored, weights_only=True)["example"]
    (sample,) = load_detector(stored)(example["patch"][None], mode="predict")
    actual = sample.candidates.select_edges(sample.candidates.edge_score > 0.3)
    for name in ("radius", "edge_score"):
        np.testing.assert_allclose(getattr(actual, name), example[name], atol=1e-3)
    np.testing.assert_allclose(actual.nodes[actual.edges], example["ends"], atol=1e-2)


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_published_tracer_gives_the_same_logits_and_finds_a_bifurcation(monkeypatch, version):
    monkeypatch.setattr("graphdet.models.detectors.dense.has_fast_bfloat16", lambda device: False)
    detector = load_detector(Path(__file__).parents[1] / f"data/tracer_v{version}.safetensors")
    stripe = torch.zeros(1, 1, 16, 24)
    stripe[..., 6:10, :] = 3
    expected_logits = [-7.314, -5.176, -4.092, 1.51, 6.29, 7.039]
    assert detector(stripe).dense.mask[0, 3:9, 12].tolist() == pytest.approx(expected_logits, abs=2e-3)

    # The steps from a mask to a graph may improve between releases, so the graph is compared with the truth.
    fork = Graph([[6, 52], [20, 6], [20, 30], [34, 52]], [[0, 2], [1, 2], [2, 3]], [2.5] * 3)
    graph = GraphInferencer(detector)(rasterize(fork, (40, 60)))
    assert graph.edges.tolist() == fork.edges.tolist()
    np.testing.assert_allclose(graph.nodes, fork.nodes, atol=3)
    assert graph.radius == pytest.approx(2.5, abs=0.75)


def test_a_full_disk_leaves_no_checkpoint(cli_error, datasets, tmp_path, monkeypatch):
    def fail_partway(self, content, path):
        Path(path).write_bytes(content[:100])
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("mmengine.fileio.backends.LocalBackend.put", fail_partway)
    directories = ["--data-root", datasets["vessels-2d"], "--work-dir", tmp_path]
    assert "epoch_1.pth (No space left" in cli_error(
        "train", TINY_CONFIGS[2][0], *directories, "--cfg-options", *TINY_CONFIGS[2][1]
    )
    assert not list(tmp_path.rglob("*.pth"))
