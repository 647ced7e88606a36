"""Channels, labels, time points and units in a dataset directory."""

import numpy as np
import PIL.Image
import pytest
import tifffile

from graphdet.cli import main
from graphdet.datasets import GraphDataset
from graphdet.errors import InputError
from graphdet.graph import Graph
from graphdet.io import Image, write_graph, write_image
from graphdet.layouts import SplitFolders, find_cases
from graphdet.layouts.base import Layout
from graphdet.registry import LAYOUTS
from helpers import TINY_CONFIGS

SHAPE = (40, 60)


def draw_bar(row, value=200):
    image = np.zeros(SHAPE, np.uint8)
    image[row - 2 : row + 3] = value
    return image


def add_noise(image):
    return image + np.random.default_rng(int(image.argmax())).integers(0, 20, image.shape, np.uint8)


def save_image(path, array, axes=None, **metadata):
    path.parent.mkdir(parents=True, exist_ok=True)
    if axes is None:
        PIL.Image.fromarray(array).save(path)
    else:
        tifffile.imwrite(path, array, ome=True, photometric="minisblack", metadata=dict(axes=axes, **metadata))


def find_bar_rows(dataset):
    """Return the row of the bar in each case's image, and the rows of its graph's nodes."""
    loaded = [dataset.load(case) for case in dataset.cases]
    brightest = [np.flatnonzero(image.array().mean((1, 2)) > 100).mean() for image, _ in loaded]
    return [(row, set(graph.nodes[:, 0].round().tolist())) for row, (_, graph) in zip(brightest, loaded)]


def run_inspect(root, capsys, *options):
    exit_code = main(["inspect", str(root), "--samples", "0", *options])
    return exit_code, capsys.readouterr().out


@pytest.fixture
def two_channel_root(tmp_path):
    stains = np.stack([add_noise(draw_bar(10)), add_noise(draw_bar(30))])
    save_image(tmp_path / "train/images/a.ome.tif", stains, "CYX", Channel=dict(Name=["DAPI", "CD31"]))
    save_image(tmp_path / "train/masks/a.png", draw_bar(10, 1) + draw_bar(30, 2))
    return tmp_path


def test_a_dataset_selects_one_channel_and_one_label(two_channel_root):
    dataset = GraphDataset(two_channel_root, "train", SHAPE, channel="cd31", label=2, masks=True)
    assert find_bar_rows(dataset) == [(30, {30})]
    assert np.array_equal(dataset.load_mask(dataset.cases[0]), draw_bar(30) > 0)
    assert find_bar_rows(GraphDataset(two_channel_root, "train", SHAPE, channel=0)) == [(10, {10, 30})]


def test_the_label_chooses_among_a_graphs_edges_too(two_channel_root):
    graph = Graph([[10, 0], [10, 59], [30, 0], [30, 59]], [[0, 1], [2, 3]])
    write_graph(graph, two_channel_root / "train/graphs/a.json")
    with pytest.raises(InputError, match=r"a\.json has no edge attribute 'label'"):
        GraphDataset(two_channel_root, "train", SHAPE, channel=1, label=2)
    write_graph(graph.with_attributes(edges={"label": [1, 2]}), two_channel_root / "train/graphs/a.json")
    assert find_bar_rows(GraphDataset(two_channel_root, "train", SHAPE, channel=1, label="2")) == [(30, {30})]


@pytest.mark.slow
def test_several_channels_are_refused_until_one_is_chosen(cli, cli_error, two_channel_root, capsys):
    exit_code, output = run_inspect(two_channel_root, capsys)
    assert exit_code == 1
    assert "(0: DAPI, 1: CD31); choose one with --channel" in output
    exit_code, output = run_inspect(two_channel_root, capsys, "--channel", "CD31")
    assert exit_code == 0
    assert f"--data-root {two_channel_root} --channel CD31" in output
    train = [
        "train",
        TINY_CONFIGS[2][0],
        "--data-root",
        two_channel_root,
        "--work-dir",
        two_channel_root / "run",
        "--cfg-options",
        *TINY_CONFIGS[2][1],
    ]
    assert "choose one with --channel" in cli_error(*train)
    cli(*train, "--channel", "CD31", "--label", 2)
    assert "other data" in cli_error(*train, "--channel", "DAPI", "--label", 2, "--resume")


@pytest.mark.parametrize("labels", ["mask movie", "masks", "graphs"])
def test_each_labelled_time_point_is_a_case(tmp_path, labels):
    rows = [8, 20, 32]
    save_image(tmp_path / "train/images/movie.ome.tif", np.stack([add_noise(draw_bar(row)) for row in rows]), "TYX")
    if labels == "mask movie":
        save_image(tmp_path / "train/masks/movie.ome.tif", np.stack([draw_bar(row) for row in rows]), "TYX")
    else:
        del rows[1]
    for time, row in zip((0, 2), rows):
        if labels == "masks":
            save_image(tmp_path / f"train/masks/movie_t{time}.png", draw_bar(row))
        if labels == "graphs":
            write_graph(Graph([[row, 0], [row, 59]], [[0, 1]]), tmp_path / f"train/graphs/movie_t{time}.json")
    assert find_bar_rows(GraphDataset(tmp_path, "train", SHAPE, masks=True)) == [(row, {row}) for row in rows]
    assert [case.name for case in find_cases(tmp_path, "train", labelled=False)] == [f"movie_t{t}" for t in range(3)]


def test_one_label_for_a_whole_movie_is_refused(tmp_path):
    save_image(tmp_path / "train/images/movie.ome.tif", np.stack([draw_bar(8), draw_bar(20)]), "TYX")
    save_image(tmp_path / "train/masks/movie.png", draw_bar(8))
    with pytest.raises(InputError, match="add one named like movie_t0"):
        find_cases(tmp_path, "train")


def test_a_mask_warning_is_repeated_when_its_graph_is_cached(tmp_path, capsys):
    save_image(tmp_path / "train/images/a.png", add_noise(draw_bar(10)))
    save_image(tmp_path / "train/masks/a.png", np.ones(SHAPE, np.uint8))
    for _ in range(2):
        exit_code, output = run_inspect(tmp_path, capsys)
        assert exit_code == 0
        assert "masks/a.png" in output.split("1 warning:")[1]
        assert "No problems" not in output
    with pytest.warns(UserWarning, match=r"masks/a\.png"):
        GraphDataset(tmp_path, "train", SHAPE)


def test_mixed_units_are_reported_and_converted(tmp_path, capsys):
    for row, (spacing, unit) in {10: (2, "um"), 20: (0.002, "mm")}.items():
        image = Image(add_noise(draw_bar(row))[..., None]).with_spacing((spacing, spacing), unit)
        write_image(image, tmp_path / f"train/images/{unit}.nii.gz")
        write_graph(
            Graph([[row, 0], [row, 59]], [[0, 1]], spacing=(2, 2), unit="mm"), tmp_path / f"train/graphs/{unit}.json"
        )
    output = run_inspect(tmp_path, capsys)[1]
    assert "mixed units (1 with a spacing in mm, such as" in output
    assert "um.json has the spacing 2 x 2 mm but its image 2 x 2 um" in output


def test_a_registered_layout_is_tried_before_graphdets(two_channel_root, monkeypatch):
    class TrainAsTest(Layout):
        def splits(self, root):
            return {"test": SplitFolders().splits(root)["train"]}

    monkeypatch.setitem(LAYOUTS.module_dict, "TrainAsTest", TrainAsTest)
    assert [case.name for case in find_cases(two_channel_root, "test")] == ["a"]
