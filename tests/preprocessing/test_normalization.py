import json

import numpy as np
import pytest
import safetensors.torch
import tifffile

from graphdet.apis import GraphInferencer
from graphdet.checkpoints import load_detector, publish, read_checkpoint
from graphdet.errors import InputError
from graphdet.io import Image, graph_to_record, read_graph, read_image, write_image
from graphdet.preprocessing import FixedWindow, ModelInput, RobustZScore
from graphdet.synthetic import write_dataset
from helpers import TINY_TRACER_CONFIGS

TISSUE = np.random.default_rng(0).normal(1000, 50, (200, 240))
NO_VAL = [f"val_{part}=None" for part in ("dataloader", "cfg", "evaluator")]


def normalize(pixels, preprocessing=None, **options):
    model_input = ModelInput.from_image(Image(pixels[..., None], **options), preprocessing)
    return model_input.read_patch([0] * pixels.ndim, pixels.shape)[..., 0]


def overwrite(region, value):
    pixels = TISSUE.copy()
    pixels[region] = value
    return pixels


@pytest.mark.parametrize(
    "pixels",
    [
        TISSUE,
        np.pad(TISSUE, 150),
        overwrite(np.s_[:40, :40], 65535),
        overwrite(np.s_[::50, ::50], np.linspace(3e4, 6e4, 20).reshape(4, 5)),
        overwrite(np.s_[:90], np.nan),
    ],
    ids=["clean", "padding", "mark", "hot pixels", "NaN"],
)
def test_artifacts_do_not_move_the_intensity_scale(pixels):
    scale = RobustZScore().fit(Image(pixels[..., None]))
    assert (scale.center, scale.width) == pytest.approx((1000, 50), abs=1)


def test_normalization_is_one_linear_map_for_padding_and_tissue():
    pixels = np.pad(TISSUE, 20, constant_values=700)
    actual = normalize(pixels)
    slope, intercept = np.polyfit(pixels.ravel(), actual.ravel(), 1)
    np.testing.assert_allclose(actual, slope * pixels + intercept, atol=1e-4)


@pytest.mark.parametrize(("dtype", "offset"), [(">u2", 0), ("i2", -2000), ("u4", 2**31), ("i8", 2**40), ("f8", 1e12)])
def test_neither_dtype_nor_offset_matters(dtype, offset):
    expected = normalize(TISSUE.round())
    np.testing.assert_allclose(normalize((TISSUE.round() + offset).astype(dtype)), expected, atol=1e-3)


@pytest.mark.parametrize("value", [-9999, np.nan, np.inf])
def test_no_data_takes_the_mean(value):
    actual = normalize(overwrite(np.s_[:90], value), nodata=-9999)
    assert not actual[:90].any()
    assert actual[90:].std() == pytest.approx(1, abs=0.02)


def test_a_fixed_window_clips_and_ignores_the_rest_of_the_image():
    actual = normalize(np.array([[-1000, -100, 150], [275, 400, 3000]]), dict(type="FixedWindow", low=-100, high=400))
    assert actual.ravel().tolist() == [-2, -2, 0, 1, 2, 2]
    with pytest.raises(InputError, match="low=5, high=5"):
        FixedWindow(5, 5)


def test_a_stored_normalization_cannot_call_what_is_not_registered(tmp_path):
    checkpoint = read_checkpoint("vessels-2d")
    description = checkpoint["meta"]["graphdet"]
    description["test_cfg"]["preprocessing"] = dict(type="os.makedirs", name=str(tmp_path / "ran"))
    safetensors.torch.save_file(
        checkpoint["state_dict"], tmp_path / "a.safetensors", {"graphdet": json.dumps(description)}
    )
    with pytest.raises(InputError, match="not registered"):
        load_detector(tmp_path / "a.safetensors")
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_a_checkpoint_keeps_its_normalization_and_channel(cli, tmp_path, monkeypatch):
    write_dataset("vessels-2d", tmp_path / "data", {"train": 1, "test": 1}, (70, 100))
    for path in list(tmp_path.glob("data/*/images/*.png")):
        vessels = read_image(path).pixels[..., 0]
        stains = np.stack([vessels[::-1], vessels])
        tifffile.imwrite(path.with_suffix(".tif"), stains, imagej=True, metadata={"axes": "CYX"})
        path.unlink()
    write_image(Image(vessels[..., None]), tmp_path / "single.png")
    tifffile.imwrite(tmp_path / "both.tif", stains, imagej=True, metadata={"axes": "CYX"})

    fitted, fit = [], FixedWindow.fit
    monkeypatch.setattr(FixedWindow, "fit", lambda self, image: fitted.append(image.array()) or fit(self, image))
    window = [f"model.preprocessing.{option}" for option in ("type=FixedWindow", "low=0", "high=200")]
    config, options = (
        "tracer_unet_1xb8-10e_2d",
        [option for option in TINY_TRACER_CONFIGS[2][1] if "model." not in option],
    )
    options = [*options, *window, *NO_VAL, "load_from=vessels-2d", "model.patch_size=32,48"]
    directories = ["--data-root", tmp_path / "data", "--work-dir", tmp_path / "run"]
    cli("train", config, *directories, "--channel", 1, "--cfg-options", *options)
    assert len(fitted) == 1
    model = tmp_path / "model.safetensors"
    publish(tmp_path / "run", model)
    assert load_detector(model).test_cfg.preprocessing == dict(type="FixedWindow", low=0, high=200)

    fitted.clear()
    cli("predict", tmp_path / "both.tif", tmp_path / "single.png", "--model", model, "--out", tmp_path / "out")
    from_array = GraphInferencer(model)(np.moveaxis(stains, 0, -1))
    assert [np.array_equal(pixels[..., 0], vessels) for pixels in fitted] == [True] * 3
    assert len(from_array.edges)
    for name in ("both", "single"):
        assert graph_to_record(read_graph(tmp_path / f"out/{name}.json"))["edges"] == from_array.edges.tolist()

    GraphInferencer(model)(tmp_path / "both.tif", channel=0)
    assert np.array_equal(fitted[-1][..., 0], stains[0])
    cli("test", config, model, *directories, "--cfg-options", "log_level=ERROR")  # two stains would be refused
