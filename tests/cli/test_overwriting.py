"""The overwrite rule, through the commands."""

import json
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

from graphdet.cli import main
from graphdet.graph import Graph, rasterize
from graphdet.io import write_graph

GRAPH = Graph([[10, 8], [30, 50], [8, 70], [50, 60]], [[0, 1], [1, 2], [1, 3]], radius=[3, 2, 4], shape=(60, 80))
PREDICT = ["predict", "--model", "vessels-2d"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Two mice, each with a `scan.png` that serves as image and as mask, and its graph."""
    for number, mouse in enumerate(["m1", "m2"]):
        graph = GRAPH.replace(nodes=GRAPH.nodes * (1 - number / 10))
        write_graph(graph, tmp_path / "project" / mouse / "scan.json")
        pixels = (rasterize(graph, graph.shape) > 0.5) * np.uint8(255)
        PIL.Image.fromarray(pixels).save(tmp_path / "project" / mouse / "scan.png")
    monkeypatch.chdir(tmp_path / "project")


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def run_refused(capsys):
    """Return a function that runs a command, checks that it fails and changes no file, and returns its errors."""

    def run(*arguments):
        before = read_all_files()
        capsys.readouterr()
        assert main(list(arguments)) == 1
        assert read_all_files() == before
        return capsys.readouterr().err

    return run


@pytest.mark.parametrize(
    ("command", "result"),
    [
        ("predict --model vessels-2d {}.png --out out", "out/scan.json"),
        ("predict --model vessels-2d {}.png --out out --format csv", "out/scan_edges.csv"),
        ("predict --model vessels-2d {}.png --out out --save-mask", "out/scan.mask.png"),
        ("predict --model vessels-2d {}.png --out out", "out/scan.overlay.png"),
        ("mask2graph {}.png --out out/scan.json", "out/scan.json"),
        ("mask2graph {}.png --out out", "out/scan.json"),
        ("convert {}.json out/scan.swc", "out/scan.swc"),
        ("convert {}.json out/scan.csv", "out/scan_edges.csv"),
        ("view {}.json --out out/scan.png", "out/scan.png"),
    ],
)
@pytest.mark.slow
def test_a_result_belongs_to_its_input(cli, run_refused, command, result):
    first, second = (command.format(f"{mouse}/scan").split() for mouse in ("m1", "m2"))
    cli(*first)
    cli(*first)
    assert not [path for path in Path("out").iterdir() if path.name.startswith(".")]
    assert all(str(Path.cwd()).encode() not in content for content in read_all_files().values())
    assert "another input" in run_refused(*second)
    original = Path(result).read_bytes()
    Path(result).write_bytes(original + b"\n")
    assert "changed since" in run_refused(*first)
    cli(*second, "--overwrite")
    assert Path(result).read_bytes() not in (original, original + b"\n")


def test_labels_and_sidecar_files_are_kept(run_refused):
    assert "--overwrite" in run_refused(*PREDICT, "m1/scan.png", "--out", "m2")
    assert "--overwrite" in run_refused("mask2graph", "m1/scan.png", "--out", "m1/scan.json")
    Path("m1/scan.json").write_text(json.dumps({"EchoTime": 0.004}))
    assert "scan.json" in run_refused(*PREDICT, "m1", "--out", "m1")


def test_predicting_into_the_input_directory_can_be_repeated(cli):
    Path("m1/scan.json").unlink()
    for _ in range(2):
        cli(*PREDICT, "m1", "--out", "m1", "--save-mask")
    assert {path.name for path in Path("m1").iterdir()} == {
        "scan.png",
        "scan.json",
        "scan.overlay.png",
        "scan.mask.png",
    }


def test_an_image_is_not_drawn_over(run_refused):
    assert "--overwrite" in run_refused("view", "m1/scan.json", "--out", "m1/scan.png")


def test_the_other_table_of_a_csv_graph_is_kept(cli, run_refused):
    cli("convert", "m1/scan.json", "vertices.csv")
    assert "edges.csv is an input" in run_refused("convert", "vertices.csv", "nodes.csv", "--overwrite")
    assert "edges.csv" in run_refused("convert", "m2/scan.json", "nodes.csv")
    assert "vertices.csv" in run_refused("measure", "m2/scan.json", "--out", "vertices.csv")


@pytest.mark.parametrize(
    "command",
    [
        "view m1/scan.json --image m1/scan.png --out m1/scan.png",
        "convert m1/scan.json m1/../m1/scan.json",
        "convert g_nodes.csv g.csv",
        "measure g_nodes.csv --out g_edges.csv",
        "measure g.csv --summary g_nodes.csv",
        "measure m1/scan.json --groups groups.csv --summary groups.csv",
        "evaluate g_nodes.csv g_nodes.csv --csv g_edges.csv",
        "evaluate m1 m2 --csv m2/scan.json",
    ],
)
def test_no_option_replaces_an_input(run_refused, command):
    write_graph(GRAPH, "g.csv")
    Path("groups.csv").write_text("image,group\nscan,control\n")
    assert "is an input" in run_refused(*command.split(), "--overwrite")


@pytest.mark.parametrize(
    ("command", "result"),
    [
        ("measure {}.json --out", "branches.csv"),
        ("evaluate m1/scan.json {}.json --csv", "scores.csv"),
        ("view {}.json --out", "page.html"),
    ],
)
def test_a_named_report_is_replaced_until_it_is_edited(cli, run_refused, command, result):
    for mouse in ("m1", "m2"):
        cli(*command.format(f"{mouse}/scan").split(), result)
    with open(result, "a") as file:
        file.write("my notes\n")
    assert "changed since" in run_refused(*command.format("m2/scan").split(), result)


def test_a_typed_table_is_not_replaced_by_a_summary(run_refused):
    Path("groups.csv").write_text("image,group\nscan,control\n")
    assert "--overwrite" in run_refused("measure", "m1/scan.json", "--summary", "groups.csv")


@pytest.mark.parametrize(
    ("command", "suffixes"),
    [
        (["mask2graph", "--format", "csv"], ["_edges.csv", "_nodes.csv"]),
        pytest.param(PREDICT, [".json", ".overlay.png"], marks=pytest.mark.slow),
    ],
)
def test_an_input_keeps_one_result_when_its_name_changes(cli, run_refused, command, suffixes):
    def run_and_list(*inputs):
        cli(*command, *inputs, "--out", "out")
        return sorted(path.name for path in Path("out").iterdir())

    def add_suffixes(*names):
        return [name + suffix for name in names for suffix in suffixes]

    assert run_and_list("m1") == add_suffixes("scan")
    assert run_and_list("m1", "m2") == add_suffixes("m1_scan_png", "m2_scan_png")
    assert run_and_list("m1") == add_suffixes("m2_scan_png", "scan")
    Path(f"out/m2_scan_png{suffixes[0]}").write_text("edited")
    for path in Path("out").glob("scan*"):
        path.unlink()
    assert "changed since" in run_refused(*command, "m2", "--out", "out")
