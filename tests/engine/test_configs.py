import re

import pytest
import torch
import yaml

from graphdet.datasets import collate_graphs
from graphdet.engine import load_config
from graphdet.engine.config import complete_loader_cfg, with_pretraining, with_strategy
from graphdet.engine.config_checks import check_config, check_keys
from graphdet.errors import InputError
from graphdet.registry import DATASETS, MODELS, get_parameter_names
from graphdet.utils.model_index import CONFIG_DIR, list_bundled_models, list_shipped_configs
from helpers import parse_options


def run_training_step(cfg, datasets, dataset_name):
    cfg.data_root, cfg.source_root = str(datasets[dataset_name]), str(datasets["roads"])
    for part in cfg.train_dataloader.dataset.get("datasets", ()):  # of a mixed dataset
        part.update({"data_root": "."} if "data_root" in part else {})
    cfg = with_strategy(cfg)
    check_keys(cfg)
    model = with_pretraining(MODELS.build(cfg.model), cfg)
    dataset = DATASETS.build(complete_loader_cfg(cfg, cfg.train_dataloader)["dataset"])
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    before = trained[0].clone()
    loss, logged = model.parse_losses(
        model(**collate_graphs([dataset[0, 0], dataset[len(dataset) - 1, 1]]), mode="loss")
    )
    loss.backward()
    torch.optim.SGD(trained, lr=1).step()
    assert all(value.isfinite() for value in logged.values())
    assert not torch.equal(before, trained[0])
    assert all(weight.isfinite().all() for weight in trained)
    return model


def shrink_config(cfg):
    dims = len(cfg.model.patch_size)
    cfg.model.patch_size = (64, 64) if dims == 2 else (34, 34, 34)
    if "embed_dims" in cfg.model:
        cfg.model.embed_dims = 96
    cfg.model.backbone.update(widths=(4, 4, 8, 8), blocks=(1, 1, 1, 1))
    for part in {"encoder", "decoder"} & cfg.model.keys():
        cfg.model[part].update(layers=1, ffn_dims=16)
    if method := cfg.get("pretraining", {}).get("method"):
        method.hidden_dims = 16 if method.type == "MoCoV3" else (16,)
    return cfg


@pytest.mark.filterwarnings("error:.*does not set the option")
@pytest.mark.parametrize("name", list_shipped_configs())
@pytest.mark.slow
def test_a_small_copy_of_every_config_takes_a_step(name, datasets):
    cfg = shrink_config(load_config(name))
    run_training_step(cfg, datasets, f"vessels-{len(cfg.model.patch_size)}d")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "million_parameters"),
    [
        ("relationformer_r101_1xb32-100e_us-cities", 75),
        ("vesselformer_seresnet_1xb48-150e_synth-mri", 99),
        ("crossdomain_r101_1xb32-100e_agadez", 70),
        ("crossdomain_seresnet_1xb32-100e_microscopy", 112),
    ],
)
def test_the_papers_full_size_models_take_a_step(name, million_parameters, datasets):
    cfg = load_config(name)
    model = run_training_step(cfg, datasets, "roads" if len(cfg.model.patch_size) == 2 else "vessels-3d")
    assert sum(weight.numel() for weight in model.parameters()) / 1e6 == pytest.approx(million_parameters, abs=1.5)


ABLATIONS = re.findall(r"\| `(\S+=.*)` \|\n", (CONFIG_DIR / "cross_domain/README.md").read_text(encoding="utf-8"))


@pytest.mark.parametrize("options", ABLATIONS)
def test_each_documented_ablation_takes_a_step(options, datasets):
    cfg = load_config("pretrain-adaptation_seresnet_1xb32-100e_synth-mri", parse_options(options.split()))
    run_training_step(shrink_config(cfg), datasets, "vessels-3d")


def test_the_model_index_lists_every_config_and_real_weights():
    root = CONFIG_DIR.parent
    files = yaml.safe_load((root / "model-index.yml").read_text())["Import"]
    models = [model for file in files for model in yaml.safe_load((root / file).read_text())["Models"]]
    assert {model["Name"]: root / model["Config"] for model in models} == list_shipped_configs()
    assert all((root / model["Weights"]).is_file() for model in models if "Weights" in model)


def test_every_weights_file_in_the_package_is_a_bundled_model():
    paths = (CONFIG_DIR.parent / "graphdet/weights").glob("*.safetensors")
    assert dict(list_bundled_models()) == {path.stem: path for path in paths}


def test_a_component_may_be_annotated_with_types_that_are_not_imported():
    class Neck:
        def __init__(self, in_channels: OnlyForTypeCheckers, width: int = 8):  # noqa: F821
            pass

    assert get_parameter_names(Neck) == {"in_channels", "width"}


@pytest.mark.parametrize(
    "options",
    [
        {"model_wrapper_cfg": dict(type="MMDistributedDataParallel", find_unused_parameters=True)},
        {"test_evaluator": dict(_delete_=True, type="Evaluator", metrics=[dict(type="GraphMetric")])},
    ],
)
def test_mmengines_own_components_pass_the_check(options):
    check_keys(load_config("tracer_unet_1xb8-10e_2d", options))


BROKEN_MODULES = {
    "needs_absent": "import absent_dependency",
    "raises_on_import": "raise RuntimeError('no licence')",
    "has_bad_constructor": """
from graphdet.registry import MODELS

@MODELS.register_module(force=True)
class BadConstructor:
    def __init__(self):
        {}["width"]
""",
}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("custom_imports = dict(imports=['absent'])", r"import failed \(No module named 'absent'\).*PYTHONPATH"),
        ("custom_imports = dict(imports='needs_absent')", "'needs_absent'.*No module named 'absent_dependency'"),
        ("custom_imports = dict(imports='raises_on_import')", r"RuntimeError: no licence \(.*on_import.py, line 1"),
        ("model = dict(backbone=dict(type='absent.ResNet'))", "import failed.*No module named 'absent'"),
        ("model = dict(backbone=dict(type='needs_absent.Net'))", "No module named 'absent_dependency'"),
        ("model = dict(backbone=dict(type='ResNet', _scope_='absent'))", "No module named 'absent'"),
        (
            "custom_imports = dict(imports='has_bad_constructor')\n"
            "model = dict(backbone=dict(_delete_=True, type='BadConstructor'))",
            r"model could not be built: BadConstructor.__init__ raised KeyError: 'width' \(.*constructor.py, line 7",
        ),
        ("model = dict(gap=1 / 0)", "executing the config raised ZeroDivisionError"),
    ],
)
def test_a_failed_import_or_constructor_is_reported_with_its_cause(tmp_path, monkeypatch, text, message):
    for name, source in BROKEN_MODULES.items():
        (tmp_path / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "mine.py").write_text(f"_base_ = 'graphdet::tracer/tracer_unet_1xb8-10e_2d.py'\n{text}")
    with pytest.raises(InputError, match=rf"mine\.py: .*{message}"):
        check_config(with_strategy(load_config(tmp_path / "mine.py")), splits=[])
