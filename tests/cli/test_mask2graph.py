import subprocess
import sys

import numpy as np
import PIL.Image
import pytest
import tifffile

import graphdet
from graphdet.cli import main
from graphdet.inference import mask_job
from graphdet.inference.mask_to_graph import mask_to_graph
from graphdet.io import read_graph
from helpers import find_free_port, list_segments


def draw_bar(width, shape=(40, 60)):
    mask = np.zeros(shape, np.uint8)
    mask[10 : 10 + width] = 255
    return mask


@pytest.fixture
def masks(tmp_path):
    (tmp_path / "masks").mkdir()
    for width in (3, 5, 7):
        PIL.Image.fromarray(draw_bar(width)).save(tmp_path / "masks" / f"mouse {width} cortex{'abcdefgh'[width]}.png")
    return tmp_path / "masks"


@pytest.mark.slow
def test_a_bad_file_is_reported_and_the_rest_finish(masks, tmp_path, capsys):
    (masks / "broken.png").write_bytes(b"not an image")
    command = ["mask2graph", masks, "--out", tmp_path / "out", "--spacing", 2, 2, "--unit", "um", "--jobs", 2]
    assert main(list(map(str, command))) == 1
    assert "broken.png" in capsys.readouterr().err
    graphs = [read_graph(path) for path in sorted((tmp_path / "out").iterdir())]
    assert [graph.radius[0] for graph in graphs] == pytest.approx([3, 5, 7], abs=0.1)
    assert graphs[0].unit == "um"


def test_out_is_a_graph_file_or_a_directory(cli, cli_error, masks, tmp_path):
    first = min(masks.iterdir())
    cli("mask2graph", first, "--out", tmp_path / "one", "--format", "swc")
    assert [path.name for path in (tmp_path / "one").iterdir()] == [f"{first.stem}.swc"]
    assert "give a directory" in cli_error("mask2graph", *masks.iterdir(), "--out", tmp_path / "all.json")
    assert ".json" in cli_error("mask2graph", first, "--out", tmp_path / "a.jsn")
    assert "--format" in cli_error("mask2graph", first, "--out", tmp_path / "a.json", "--format", "swc")


def test_the_graph_of_another_mask_needs_overwrite(cli, cli_error, masks, tmp_path):
    first, second, _ = sorted(masks.iterdir())
    out = tmp_path / "a.json"
    cli("mask2graph", first, "--out", out)
    cli("mask2graph", first, "--out", out, "--min-spur", 3)
    assert "--overwrite" in cli_error("mask2graph", second, "--out", out)
    assert read_graph(out).radius == pytest.approx([1.5], abs=0.1)
    cli("mask2graph", second, "--out", out, "--overwrite")
    assert read_graph(out).radius == pytest.approx([2.5], abs=0.1)


def test_each_time_point_gets_a_graph(cli, tmp_path):
    tifffile.imwrite(
        tmp_path / "movie.tif", np.stack([draw_bar(4), draw_bar(8)]), imagej=True, metadata={"axes": "TYX"}
    )
    cli("mask2graph", tmp_path / "movie.tif", "--out", tmp_path / "out")
    radii = [read_graph(tmp_path / "out" / f"movie_t{time}.json").radius[0] for time in (0, 1)]
    assert radii == pytest.approx([2, 4], abs=0.1)


@pytest.mark.slow
def test_two_ranks_share_the_windows(tmp_path, monkeypatch):
    mask = draw_bar(9, (500, 2400))
    mask[:, 100::150] = 255
    np.save(tmp_path / "a.npy", mask)
    (tmp_path / "small_windows.py").write_text(
        "import sys\nfrom graphdet.cli import main\nfrom graphdet.inference import mask_job\n"
        "mask_job.WINDOW_PIXELS = 1 << 19\nsys.exit(main(sys.argv[1:]))\n"
    )
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    launcher.append(f"--master-port={find_free_port()}")
    command = [*launcher, tmp_path / "small_windows.py", "mask2graph", tmp_path / "a.npy", "--out", tmp_path / "out"]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert output.count("a.json") == 1
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["a.json"]
    monkeypatch.setattr(mask_job, "WINDOW_PIXELS", 1 << 19)
    assert list_segments(read_graph(tmp_path / "out" / "a.json")) == list_segments(mask_to_graph(mask))


def test_a_dense_mask_is_ambiguous_alone_but_follows_its_directory(cli, cli_error, masks, tmp_path):
    PIL.Image.fromarray(draw_bar(27)).save(masks / "thick.png")
    assert "--invert if the vessels are dark, or --no-invert" in cli_error(
        "mask2graph", masks / "thick.png", "--out", tmp_path / "alone.json"
    )
    cli("mask2graph", masks / "thick.png", "--out", tmp_path / "alone.json", "--no-invert")
    cli("mask2graph", masks, "--out", tmp_path / "out")
    for path in ("alone.json", "out/thick.json"):
        assert read_graph(tmp_path / path).radius == pytest.approx([13.5], abs=0.2)


def test_the_options_are_recorded_without_paths(cli, masks, tmp_path):
    cli("mask2graph", min(masks.iterdir()), "--out", tmp_path / "a.json", "--min-spur", 3, "--tolerance", "inf")
    expected = dict(tolerance=None, min_spur=3, forest=False, label=None, threshold=None, invert=False, channel=None)
    assert read_graph(tmp_path / "a.json").provenance == {"mask2graph": expected, "version": graphdet.__version__}


def test_files_of_unknown_format_are_named(masks, tmp_path, capsys):
    for name in ("scan.xyz", "scan.tfw", "labels.json", ".hidden"):
        (masks / name).write_text("{}")
    assert main(["mask2graph", str(masks), "--out", str(tmp_path / "out"), "--jobs", "1"]) == 0
    assert "skipped 1 file of unknown format (scan.xyz)" in capsys.readouterr().err


def test_axes_turns_channels_into_slices_and_a_volume_without_spacing_gets_a_warning(cli_error, tmp_path, capsys):
    tifffile.imwrite(tmp_path / "a.tif", np.pad([draw_bar(5)] * 5, ((4, 4), (0, 0), (0, 0))), imagej=True)
    command = ["mask2graph", str(tmp_path / "a.tif"), "--out", str(tmp_path / "a.json")]
    assert "--axes ZYX" in cli_error(*command)
    assert main([*command, "--axes", "ZYX"]) == 0
    assert "a.tif: the volume declares no spacing" in capsys.readouterr().err
    assert read_graph(tmp_path / "a.json").lengths == pytest.approx([60])
