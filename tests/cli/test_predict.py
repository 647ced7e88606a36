import shutil
import subprocess
import sys

import numpy as np
import PIL.Image
import pytest
import rasterio

from graphdet.apis import GraphInferencer
from graphdet.cli import main
from graphdet.graph.provenance import add_provenance
from graphdet.io import Image, read_graph, read_image, write_image
from helpers import TINY_CONFIGS, find_free_port, list_segments


@pytest.mark.parametrize("spatial_dims", [2, 3])
def test_predict_writes_a_graph_and_an_overlay(cli, datasets, checkpoints, tmp_path, spatial_dims):
    images = datasets[f"vessels-{spatial_dims}d"] / "test/images"
    cli("predict", images, "--model", checkpoints[spatial_dims], "--out", tmp_path, "--threshold", 0.02)
    graph = read_graph(tmp_path / "test_000.json")
    assert graph.shape == read_image(next(images.iterdir())).shape
    assert len(graph.edges)
    assert graph.nodes.min() >= -0.5
    assert (graph.nodes <= np.subtract(graph.shape, 0.5)).all()
    assert min(PIL.Image.open(tmp_path / "test_000.overlay.png").size) > 300


def test_a_bad_file_is_named_and_the_rest_finish(cli_error, datasets, checkpoints, tmp_path):
    (tmp_path / "bad.png").write_text("")
    inputs = [tmp_path / "bad.png", datasets["roads"] / "test/images"]
    assert "bad.png" in cli_error(
        "predict", *inputs, "--model", checkpoints[2], "--out", tmp_path / "out", "--no-overlay"
    )
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["test_000.json"]


def test_two_inputs_of_one_name_each_get_their_own_output(cli, datasets, checkpoints, tmp_path):
    inputs = [datasets[name] / "test/images" for name in ("roads", "vessels-2d")]
    cli("predict", *inputs, "--model", checkpoints[2], "--out", tmp_path, "--no-overlay")
    assert sorted(read_graph(path).shape for path in tmp_path.glob("*.json")) == [(70, 100), (130, 160)]


@pytest.mark.parametrize("file_format", ["vtp", "graphml", "csv", "swc", "geojson"])
@pytest.mark.slow
def test_other_formats_hold_the_same_graph_in_world_coordinates(cli, datasets, checkpoints, tmp_path, file_format):
    command = ["predict", datasets["vessels-2d"] / "test/images/test_000.png", "--model", checkpoints[2]]
    options = ["--out", tmp_path, "--spacing", 2, 0.5, "--threshold", 0.02, "--forest", "--no-overlay"]
    for name in ("json", file_format):
        cli(*command, *options, "--format", name)
    graph = read_graph(tmp_path / "test_000.json")
    assert len(graph.edges)
    assert list_segments(read_graph(tmp_path / f"test_000.{file_format}", graph.grid)) == list_segments(graph)


@pytest.mark.slow
def test_a_model_stores_its_training_spacing(cli, datasets, tmp_path):
    root = shutil.copytree(datasets["vessels-3d"], tmp_path / "data")
    for path in root.glob("*/images/*"):
        write_image(Image(read_image(path).pixels, (2, 1, 1)), path)
    cli(
        "train",
        TINY_CONFIGS[3][0],
        "--data-root",
        root,
        "--work-dir",
        tmp_path / "run",
        "--cfg-options",
        *TINY_CONFIGS[3][1],
    )
    assert GraphInferencer(tmp_path / "run").detector.test_cfg.spacing == pytest.approx([2 ** (1 / 3)] * 3)


@pytest.mark.slow
def test_two_ranks_give_the_graph_of_one_process(cli, checkpoints, tmp_path):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).random((330, 90)))
    command = ["predict", tmp_path / "a.npy", "--model", checkpoints[2], "--threshold", 0.05, "--no-overlay", "--out"]
    launcher = [
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={find_free_port()}",
    ]
    process = subprocess.run(
        [sys.executable, "-m", *launcher, "-m", "graphdet", *map(str, command), tmp_path / "two"], capture_output=True
    )
    assert process.returncode == 0, process.stderr.decode()
    cli(*command, tmp_path / "one")
    one_rank, two_ranks = (read_graph(tmp_path / name / "a.json") for name in ("one", "two"))
    assert len(one_rank.edges)
    assert one_rank.edges.tolist() == two_ranks.edges.tolist()
    np.testing.assert_allclose(one_rank.nodes, two_ranks.nodes, atol=1e-3)
    assert [path.name for path in (tmp_path / "two").iterdir()] == ["a.json"]


def test_a_2d_model_refuses_a_volume(cli_error, datasets, checkpoints, tmp_path):
    message = cli_error("predict", datasets["vessels-3d"] / "test/images", "--model", checkpoints[2], "--out", tmp_path)
    assert "test_000.nii.gz" in message
    assert "for 2D images" in message


def test_synth_writes_a_dataset_but_never_over_another(cli, cli_error, tmp_path):
    command = ["synth", "roads", "--out", tmp_path / "data", "--train", 2, "--val", 0, "--test", 1, "--shape", 40, 50]
    cli(*command)
    assert len(list((tmp_path / "data").rglob("*.*"))) == 9
    assert read_image(tmp_path / "data/test/images/test_000.png").pixels.shape == (40, 50, 3)
    assert "already exists" in cli_error(*command)


@pytest.mark.slow
def test_the_demo_writes_its_files(cli, tmp_path):
    assert "edge_map" in cli("demo", "--out", tmp_path / "demo", "--steps", 3)
    assert {path.name for path in (tmp_path / "demo").iterdir()} == {
        "demo-image.png",
        "demo-model.pth",
        "prediction.json",
        "prediction.png",
        "demo-truth.json",
    }


@pytest.mark.parametrize("is_low", [False, True])
def test_low_confidence_and_skipped_files_get_a_warning(checkpoints, tmp_path, monkeypatch, capsys, is_low):
    predict_each = GraphInferencer.predict_each

    def predict_with_confidence(self, requests):
        for index, outcome in predict_each(self, requests):
            yield index, outcome._replace(graph=add_provenance(outcome.graph, confidence=0.25, low_confidence=is_low))

    monkeypatch.setattr(GraphInferencer, "predict_each", predict_with_confidence)
    np.save(tmp_path / "a.npy", np.random.default_rng(0).random((40, 50)))
    (tmp_path / "b.xyz").write_text("pixels")
    assert (
        main(list(map(str, ["predict", tmp_path, "--model", checkpoints[2], "--out", tmp_path, "--no-overlay"]))) == 0
    )
    errors = capsys.readouterr().err
    assert ("a.npy: the model's confidence is low (0.25)" in errors) == is_low
    assert "skipped 1 file of unknown format (b.xyz)" in errors


def test_a_mosaic_gives_the_graph_of_the_joined_image(cli, cli_error, checkpoints, tmp_path):
    def write_tile(path, start, stop):
        path.parent.mkdir(exist_ok=True)
        transform = rasterio.Affine(1, 0, 500_000 + start, 0, -1, 4_000_000)
        with rasterio.open(path, "w", "GTiff", stop - start, 50, 1, "EPSG:32611", transform, "uint8") as file:
            file.write(pixels[:, start:stop], 1)

    pixels = np.random.default_rng(0).integers(1, 255, (50, 120), np.uint8)
    write_tile(tmp_path / "joined.tif", 0, 120)
    write_tile(tmp_path / "tiles/east.tif", 50, 120)
    write_tile(tmp_path / "tiles/west.tif", 0, 50)
    options = ["--model", checkpoints[2], "--threshold", 0.02, "--no-overlay", "--out", tmp_path / "out"]
    cli("predict", tmp_path / "joined.tif", *options)
    cli("predict", tmp_path / "tiles", "--mosaic", *options)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["joined.json", "tiles.json"]
    expected, actual = (read_graph(tmp_path / "out" / name) for name in ("joined.json", "tiles.json"))
    assert len(expected.edges)
    assert list_segments(actual) == list_segments(expected)
    assert np.array_equal(actual.affine, expected.affine)
    assert "--mosaic" in cli_error("predict", tmp_path / "tiles", "--mosaic", "--axes", "ZYX", *options)
