import json

import pytest
import torch
from torch.overrides import TorchFunctionMode

from graphdet.engine import GraphRunner, load_config
from graphdet.ops import precision
from helpers import SHORT_RUN_OPTIONS, parse_options

DATASET_BY_CONFIG = {
    "relationformer_r18_1xb32-100e_us-cities": "roads",
    "vesselformer_seresnet_1xb48-150e_synth-mri": "vessels-3d",
}
SMALL_MODEL_OPTIONS = [
    *SHORT_RUN_OPTIONS,
    "model.backbone.pretrained=None",
    "model.backbone.widths=4,4,8,8",
    "model.backbone.blocks=1,1,1,1",
]
SMALL_MODEL_OPTIONS += ["model.embed_dims=96", "model.encoder.layers=1", "model.decoder.layers=1"]
SMALL_MODEL_OPTIONS += ["train_dataloader.num_workers=0", "train_dataloader.persistent_workers=False"]


def build_runner(name, datasets, tmp_path, *options):
    directories = dict(data_root=str(datasets[DATASET_BY_CONFIG[name]]), work_dir=str(tmp_path))
    patch_size = {"model.patch_size": (64, 64) if DATASET_BY_CONFIG[name] == "roads" else (34, 34, 34)}
    no_val = dict.fromkeys(["val_dataloader", "val_cfg", "val_evaluator"])
    return GraphRunner.from_cfg(
        load_config(name, parse_options([*SMALL_MODEL_OPTIONS, *options]) | directories | patch_size | no_val)
    )


class SynchronizationRecorder(TorchFunctionMode):
    """Records the calls that would synchronize the host with a GPU."""

    NAMES = frozenset({"cpu", "item", "tolist", "__bool__", "__int__", "__float__", "nonzero", "unique", "equal"})

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        is_masked = name == "__getitem__" and getattr(args[1], "dtype", None) == torch.bool
        self.calls += [name] * (name in self.NAMES or is_masked)
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("name", DATASET_BY_CONFIG)
def test_a_step_of_the_papers_models_reads_from_the_device_once(name, datasets, tmp_path):
    runner = build_runner(name, datasets, tmp_path)
    optimizer, batch = runner.build_optim_wrapper(runner.optim_wrapper), next(iter(runner.train_dataloader))
    with SynchronizationRecorder() as recorder:
        runner.model.train_step(batch, optimizer)
    assert recorder.calls == ["cpu"]
    assert len(optimizer.param_groups) <= 3


@pytest.mark.slow
@pytest.mark.parametrize("name", DATASET_BY_CONFIG)
def test_the_network_compiles_whole_and_has_the_same_gradients(name, datasets, tmp_path):
    runner = build_runner(
        name, datasets, tmp_path, "compile.backend=eager", "compile.fullgraph=True", "compile.dynamic=False"
    )
    batch = runner.model.data_preprocessor(next(iter(runner.train_dataloader)), True)

    def compute_gradients():
        torch.manual_seed(0)
        loss = runner.model.parse_losses(runner.model(**batch, mode="loss"))[0]
        weights = [weight for weight in runner.model.parameters() if weight.requires_grad]
        return torch.cat(
            [gradient.flatten() for gradient in torch.autograd.grad(loss, weights, materialize_grads=True)]
        )

    expected, eager_forward = compute_gradients(), runner.detector._forward
    runner._maybe_compile("train_step")
    assert runner.detector._forward != eager_forward
    assert (compute_gradients() - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize(("bfloat16_seconds", "is_chosen"), [(0.4, True), (2.5, False)])
def test_a_cpu_gets_the_type_that_it_measures_as_faster(monkeypatch, bfloat16_seconds, is_chosen):
    assert 0 < precision.time_convolution(torch.float32) < 60
    monkeypatch.setattr(precision, "_has_bfloat16_kernels", lambda: True)
    monkeypatch.setattr(precision, "time_convolution", {torch.float32: 1, torch.bfloat16: bfloat16_seconds}.get)
    assert precision.has_fast_bfloat16.__wrapped__("cpu") == is_chosen


@pytest.mark.gpu
def test_mixed_precision_and_cuda_graphs_learn_as_well_as_float32(cli, tmp_path):
    cli("synth", "vessels-2d", "--out", tmp_path / "data")
    edge_maps = []
    for flags in (["optim_wrapper.enabled=False"], ["--amp"], ["--amp", "--compile"]):
        config, run = "compact_unet_1xb8-20e_2d", tmp_path / str(len(edge_maps))
        directories = ["--data-root", tmp_path / "data", "--work-dir", run]
        cli("train", config, *directories, "--cfg-options", "train_cfg.max_epochs=4", *flags)
        edge_maps.append(json.loads(cli("test", config, run, *directories).splitlines()[-1])["edge_map"])
    assert edge_maps[0] > 0.3
    assert min(edge_maps) > edge_maps[0] - 0.03
