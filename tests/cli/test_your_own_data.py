import json
import shutil

import numpy as np
import PIL.Image
import pytest
import tifffile

from graphdet.cli import main
from graphdet.datasets import GraphDataset
from graphdet.graph import Graph, rasterize
from graphdet.io import Image, read_graph, read_image, write_graph, write_image
from graphdet.io.pixels import LazyPixels
from helpers import TINY_CONFIGS, list_segments

SOFT = rasterize(
    Graph([[10, 8], [30, 50], [8, 70], [50, 60]], [[0, 1], [1, 2], [1, 3]], radius=[3.1, 2.2, 4.1]), (60, 80)
)
MASK = SOFT > 0.5


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("a.png", MASK),
        ("a.png", MASK.astype(np.uint8)),
        ("a.png", MASK + np.uint8(1)),
        ("a.png", MASK[..., None] * np.uint8([200, 0, 30])),
        ("a.png", MASK[..., None] * np.uint8([0, 0, 0, 255])),
        ("a.png", (SOFT * 255).round().astype(np.uint8)),
        ("a.jpg", MASK * np.uint8(255)),
        ("a.tif", MASK * np.uint16(254)),
        ("a.tif", MASK * np.float32(255)),
        ("a.tif", SOFT),
        ("a.tif", 9 * (SOFT - 0.5)),
        ("a.npy", MASK[..., None]),
    ],
)
def test_every_mask_encoding_gives_the_same_graph(cli, tmp_path, name, pixels):
    PIL.Image.fromarray(MASK * np.uint8(255)).save(tmp_path / "clean.png")
    save = {".npy": np.save, ".tif": tifffile.imwrite}.get(
        name[1:], lambda path, array: PIL.Image.fromarray(array).save(path)
    )
    save(tmp_path / name, pixels)
    for mask in ("clean.png", name):
        cli("mask2graph", tmp_path / mask, "--out", tmp_path / f"{mask}.json")
    graph = read_graph(tmp_path / f"{name}.json")
    assert list_segments(graph) == list_segments(read_graph(tmp_path / "clean.png.json"))
    assert graph.degrees.max() == 3


def test_every_export_keeps_the_world_coordinates_of_a_mask(cli, tmp_path):
    mask = np.zeros((11, 30, 13, 1), np.uint8)
    mask[3:8, :, 4:9] = 1
    write_image(Image(mask, (2, 1, 2), np.diag([-2.0, 1, 2, 1])), tmp_path / "a.nii.gz")
    cli("mask2graph", tmp_path / "a.nii.gz", "--out", tmp_path / "a.json")
    cli("convert", tmp_path / "a.json", tmp_path / "a.swc")
    assert sorted(np.loadtxt(tmp_path / "a.swc")[:, 2:5].tolist()) == [[-10, -0.5, 12], [-10, 29.5, 12]]
    assert "a_nodes.csv and" in cli("convert", tmp_path / "a.swc", tmp_path / "a.csv")
    cli("convert", tmp_path / "a.csv", tmp_path / "b.json", "--image", tmp_path / "a.nii.gz")
    assert list_segments(read_graph(tmp_path / "b.json")) == [[(5, -0.5, 6), (5, 29.5, 6)]]
    scores = json.loads(cli("evaluate", tmp_path / "a.json", tmp_path / "a_edges.csv", "--json"))
    assert scores["centreline_f1"] == 1
    assert scores["radius_mae"] == pytest.approx(0)


@pytest.fixture
def dataset_root(datasets, tmp_path):
    return shutil.copytree(datasets["vessels-2d"], tmp_path / "data")


@pytest.mark.slow
def test_masks_alone_train_and_their_graphs_are_cached(cli, cli_error, dataset_root, tmp_path, monkeypatch):
    for graphs in list(dataset_root.glob("*/graphs")):
        shutil.rmtree(graphs)
    command = [
        "train",
        TINY_CONFIGS[2][0],
        "--data-root",
        dataset_root,
        "--cfg-options",
        *TINY_CONFIGS[2][1],
        "--work-dir",
    ]
    cli(*command, tmp_path / "run")
    assert len(list((tmp_path / "cache/graphs").iterdir())) == 4
    monkeypatch.setattr("graphdet.graph.from_mask.mask_to_graph", None)
    dataset = GraphDataset(dataset_root, "train", (32, 32), in_channels=3)
    assert len(dataset.load(dataset.cases[0])[1].edges) > 5
    write_image(Image(np.zeros((70, 90, 1), np.uint8)), dataset_root / "train/masks/train_001.png")
    assert "masks/train_001.png is 70 x 90 but its image is 70 x 100" in cli_error(*command, tmp_path / "again")


def test_a_large_image_is_never_loaded_whole(datasets, tmp_path, monkeypatch):
    root = shutil.copytree(datasets["vessels-3d"], tmp_path / "data")
    steps = [dict(type="CropPatch"), dict(type="PackGraphInputs")]
    expected = GraphDataset(datasets["vessels-3d"], "test", (16, 16, 16), pipeline=steps)[5]["inputs"]
    monkeypatch.setattr("graphdet.io.cases.MAX_EAGER_VALUES", 1000)
    dataset = GraphDataset(root, "test", (16, 16, 16), pipeline=steps)
    assert isinstance(dataset.load(dataset.cases[0])[0].pixels, LazyPixels)
    np.testing.assert_allclose(dataset[5]["inputs"], expected, atol=1e-6)


def test_inspect_accepts_a_valid_dataset(cli, dataset_root, tmp_path):
    output = cli("inspect", dataset_root, "--out", tmp_path / "overlays", "--samples", 1)
    assert "train: 3 of 70 x 100" in output
    assert "model.patch_size=64,64" in output
    assert "No problems." in output
    assert len(list((tmp_path / "overlays").iterdir())) == 3


def test_inspect_counts_edges_and_their_ratio(cli, tmp_path):
    write_image(Image(MASK[:32, :64, None] * np.uint8(9)), tmp_path / "train/images/a.png")
    write_graph(Graph([[2, 2], [9, 9], [20, 9], [25, 25]], [[0, 1], [1, 2], [2, 3]]), tmp_path / "train/graphs/a.json")
    output = cli("inspect", tmp_path, "--samples", 0, "--patch-size", 32)
    assert "train 1 50% 4.0 4 3.0 1.00 100.0% 0.0%" in " ".join(output.split())


def test_inspect_lists_all_problems_at_once(dataset_root, capsys, cli):
    cli("synth", "vessels-2d", "--out", dataset_root / "more", "--train", 1, "--val", 0, "--test", 0, "--shape", 90, 90)
    square_graph = read_graph(dataset_root / "more/train/graphs/train_000.json")
    write_graph(square_graph.replace(nodes=square_graph.nodes[:, ::-1]), dataset_root / "train/graphs/swapped.json")
    shutil.copy(dataset_root / "more/train/images/train_000.png", dataset_root / "train/images/swapped.png")
    tifffile.imwrite(
        dataset_root / "test/images/duplicate.tif",
        read_image(dataset_root / "train/images/train_000.png").pixels[..., 0] * np.uint16(9),
    )
    write_graph(Graph([[0, 0], [300, 9]], [[0, 1]]), dataset_root / "train/graphs/train_001.json")
    write_graph(Graph([], [], shape=(5, 5)), dataset_root / "train/graphs/train_002.json")
    write_graph(Graph([], []), dataset_root / "val/graphs/orphan.json")
    write_image(Image(np.zeros((9, 9, 1), np.uint8)), dataset_root / "val/masks/val_000.png")
    assert main(["inspect", str(dataset_root), "--samples", "0"]) == 1
    problems = capsys.readouterr().out.split("7 problems:\n")[1].splitlines()
    expected = [
        ("duplicate.tif", "has no label"),
        ("duplicate.tif", "the same image"),
        ("swapped.json", "order (1, 0)"),
        ("train_001.json", "has a node at"),
        ("train_002.json", "5 x 5"),
        ("masks/val_000.png", "9 x 9"),
        ("orphan.json", "has no image"),
    ]
    assert all(any(name in line and cause in line for line in problems) for name, cause in expected)


def test_browse_draws_augmented_patches(cli, dataset_root, tmp_path):
    cli(
        "browse",
        TINY_CONFIGS[2][0],
        "--data-root",
        dataset_root,
        "--count",
        2,
        "--out",
        tmp_path / "patches",
        "--cfg-options",
        *TINY_CONFIGS[2][1],
    )
    assert sorted(path.name for path in (tmp_path / "patches").iterdir()) == ["train_000.png", "train_001.png"]
