import base64
import csv
import io
import json
import re

import nibabel
import numpy as np
import pandas
import PIL.Image
import pytest
import tifffile

from browser import browser, open_page, take_screenshot  # noqa: F401
from graphdet import __version__
from graphdet.cli import main
from graphdet.graph import Graph
from graphdet.io import write_graph

CORNER = Graph([[10, 5], [10, 45], [30, 45]], [[0, 1], [1, 2]], [2, 3], shape=(50, 60))
MARKUP = "=<script>alert(1)</script>$x$"


def test_measurements_are_in_physical_units(cli, tmp_path):
    write_graph(Graph([[0, 0], [3, 0], [3, 1]], [[0, 1], [1, 2]], radius=[1, 1], shape=(10, 10)), tmp_path / "g.json")
    tables = ["--out", tmp_path / "b.csv", "--vessels", tmp_path / "v.csv"]
    summary = json.loads(cli("measure", tmp_path / "g.json", "--spacing", 1, 4, *tables, "--json"))
    for name in ("b.csv", "v.csv"):
        (row,) = csv.DictReader((tmp_path / name).read_text().splitlines())
        assert [float(row[column]) for column in ("length", "radius", "tortuosity")] == pytest.approx([7, 16 / 7, 1.4])
    assert summary["density"] == 7 / 400


@pytest.mark.parametrize(
    ("options", "unit", "heading"),
    [
        ([], "px", "In pixels"),
        (["--spacing", 2], None, "unnamed unit"),
        (["--spacing", 2, "--unit", "µm"], "um", "In um"),
    ],
)
def test_every_output_names_its_unit(cli, tmp_path, options, unit, heading):
    write_graph(CORNER, tmp_path / "g.json")
    command = ["measure", tmp_path / "g.json", *options]
    assert json.loads(cli(*command, "--json", "--out", tmp_path / "b.csv"))["unit"] == unit
    assert heading in cli(*command)
    assert (tmp_path / "b.csv").read_text().strip().endswith(f",{unit or ''}")


def test_an_image_does_not_replace_the_spacing_of_a_graph(cli, tmp_path):
    pixels = np.eye(50, 60, dtype="u1")
    tifffile.imwrite(tmp_path / "g.tif", pixels, imagej=True, resolution=(2, 2), metadata={"unit": "um"})
    for graph, expected_length in ((CORNER, 30), (CORNER.with_spacing((3, 3), "um"), 180)):
        write_graph(graph, tmp_path / "g.json")
        summary = json.loads(cli("measure", tmp_path / "g.json", "--image", tmp_path, "--json"))
        assert summary["total_length"] == expected_length


def test_an_anisotropic_spacing_is_refused_for_a_stack_traced_without_it(cli_error, tmp_path):
    write_graph(Graph([[0, 5, 5], [8, 5, 5]], [[0, 1]], [1], shape=(10, 10, 10)), tmp_path / "g.json")
    message = cli_error("measure", tmp_path / "g.json", "--spacing", 5, 1, 1, "--out", tmp_path / "b.csv")
    assert re.search(r"g\.json.*again with --spacing 5", message)
    assert not (tmp_path / "b.csv").exists()


@pytest.mark.parametrize(("command", "output_name"), [("measure", "b.csv"), ("view", "v.png")])
def test_a_graph_outside_its_image_is_refused(cli_error, tmp_path, command, output_name):
    write_graph(Graph(CORNER.nodes + 1000, CORNER.edges), tmp_path / "g.json")
    PIL.Image.new("L", (60, 50)).save(tmp_path / "g.png")
    output_path = tmp_path / output_name
    assert "outside" in cli_error(command, tmp_path / "g.json", "--image", tmp_path / "g.png", "--out", output_path)
    assert not output_path.exists()


def test_world_coordinates_are_converted_to_the_grid_of_the_image(cli, tmp_path):
    (tmp_path / "g.swc").write_text("1 3 2000 1000 500 100 -1\n2 3 8000 1000 500 100 1\n")
    assert "pixels" not in cli("measure", tmp_path / "g.swc")
    scan = nibabel.Nifti1Image(np.eye(20, dtype="u1")[..., None].repeat(4, 2), np.diag([0.5, 0.5, 0.5, 1]))
    scan.header.set_xyzt_units("mm")
    nibabel.save(scan, tmp_path / "g.nii")
    options = [tmp_path / "g.swc", "--image", tmp_path / "g.nii", "--unit", "um"]
    summary = json.loads(cli("measure", *options, "--json"))
    assert [summary[name] for name in ("total_length", "mean_radius", "unit")] == [6, pytest.approx(0.1), "mm"]
    cli("view", *options, "--out", tmp_path / "g.png")


def test_no_input_or_typed_table_is_replaced_but_a_command_can_be_repeated(cli, cli_error, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_graph(CORNER, "scan.json")
    write_graph(CORNER, "t_nodes.csv")
    (tmp_path / "groups.csv").write_text("image,group\nscan,a\nt,b\n")
    expected_contents = {path: path.read_bytes() for path in tmp_path.glob("*.*")}
    assert "input" in cli_error("measure", "t_nodes.csv", "--out", "t_edges.csv", "--overwrite")
    assert "input" in cli_error("measure", ".", "--groups", "groups.csv", "--summary", "groups.csv")
    assert "--overwrite" in cli_error("measure", ".", "--summary", "groups.csv")
    assert "two results" in cli_error("measure", "scan.json", "--out", "a.csv", "--summary", "a.csv")
    for _ in range(2):
        cli("measure", ".", "--out", "b.csv", "--summary", "s.csv", "--junctions", "j.csv", "--profiles", "p.csv")
    assert {path: path.read_bytes() for path in expected_contents} == expected_contents
    assert list(pandas.read_csv("s.csv")["image"]) == ["scan", "t"]


@pytest.fixture
def study_command(tmp_path, monkeypatch):
    """A command for four graphs in pixels, with regions, and with a table that gives each a group and a spacing."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rois").mkdir()
    rows = ["Image;Group;Pixel size (µm);=Animal"]
    for number in range(1, 5):
        provenance = dict(version="1.2", model=MARKUP, confidence=1 - number / 10, low_confidence=number == 3)
        write_graph(CORNER.replace(provenance=provenance), f"graphs/m{number}.json")
        PIL.Image.fromarray(np.repeat([[1, 9]], 30, 1).repeat(50, 0).astype("u1")).save(f"rois/M{number}_roi.png")
        rows.append(f"m{number}.tif;{MARKUP if number > 2 else 'control'};{number},5;@{number}")
    (tmp_path / "groups.csv").write_text("\n".join(rows), encoding="utf-8")
    return ["measure", "graphs", "--groups", "groups.csv", "--roi", "rois"]


def test_a_study_has_a_row_for_each_region_and_continues_after_a_bad_file(study_command, tmp_path, capsys):
    (tmp_path / "graphs/m2.json").write_text("{")
    write_graph(CORNER, "graphs/unlisted.json")
    assert main([*study_command, "--summary", "images.csv", "--out", "branches.csv", "--json"]) == 1
    output = capsys.readouterr()
    for expected in ("m2.json", "no row for 'unlisted'", "low confidence in 'm3'"):
        assert expected in output.err
    assert len(json.loads(output.out)) == 6
    table = pandas.read_csv("images.csv").set_index(["image", "region"])
    assert list(table.loc["m1", "total_length"]) == [1.5 * 24.5, 1.5 * 35.5]
    assert set(table["unit"]) == {"um"}
    assert table.loc["m4", "density"][9] == pytest.approx(35.5 / 1500 / 4.5)
    assert list(table.loc["m4"].iloc[0][["group", "'=Animal", "confidence"]]) == [f"'{MARKUP}", "'@4", 0.6]
    assert pandas.read_csv("branches.csv")["length"].sum() == pytest.approx(table["total_length"].sum())


@pytest.mark.slow
def test_a_study_of_real_stacks_agrees_with_their_masks(cli, real_data, tmp_path):
    split = real_data / "wild/two-photon/val"
    cli("mask2graph", split / "masks", "--out", tmp_path, "--jobs", 1)
    rows = json.loads(cli("measure", tmp_path, "--image", split / "images", "--json"))
    expected = [(tifffile.imread(split / f"masks/{row['image']}.tif") > 0).mean() for row in rows]
    assert [row["volume_fraction"] for row in rows] == pytest.approx(expected, rel=0.15)
    assert {row["unit"] for row in rows} == {"um"}


@pytest.mark.slow
def test_a_report_without_images_shows_the_saved_overlay_unless_a_filter_applies(cli, tmp_path):
    write_graph(CORNER, tmp_path / "g.json")
    PIL.Image.new("RGB", (90, 70)).save(tmp_path / "g.overlay.png")
    for options, is_saved in (([], True), (["--min-radius", 1], False)):
        cli("measure", tmp_path, "--report", tmp_path / "r.html", *options)
        encoded = re.search('jpeg;base64,([^"]+)', (tmp_path / "r.html").read_text(encoding="utf-8"))[1]
        assert (PIL.Image.open(io.BytesIO(base64.b64decode(encoded))).size == (90, 70)) == is_saved


@pytest.mark.slow
def test_the_report_states_results_confidence_and_methods(cli, study_command, open_page, tmp_path):  # noqa: F811
    cli(*study_command, "--image", "rois", "--min-component", 3, "--report", "report.html")
    page = open_page(tmp_path / "report.html", ready="h1")
    assert page.locator("script").count() == 1
    assert page.evaluate("[...document.querySelectorAll('figure img')].every(image => image.naturalWidth > 0)")
    assert page.locator("table").first.locator("th").all_text_contents()[1:3] == ["control", MARKUP]
    radii = page.locator("tr", has_text="mean radius (µm)").first.locator("td").all_text_contents()
    assert radii[1:3] == ["4.00 ± 1.4 (2)", "8.00 ± 1.4 (2)"]
    density = page.locator("tr", has_text="length density (mm/mm²)").first.locator("td").nth(1).text_content()
    assert float(density.split()[0]) == pytest.approx(1000 * 24.5 / 1500 * np.mean([1 / 1.5, 1 / 2.5]), abs=0.01)

    assert page.locator("#low-confidence li").all_inner_texts() == ["m3: 0.70"]
    assert page.locator("#images td:first-child").all_inner_texts()[::2] == ["m3", "m1", "m2", "m4"]
    assert page.locator(".overlays strong").all_inner_texts() == ["m3", "m1", "m2", "m4"]
    methods = page.inner_text("#methods")
    assert f"4 graphs were predicted by graphdet 1.2 with the model {MARKUP}" in methods
    assert "pixel size was 1.5 x 1.5 to 4.5 x 4.5 µm" in methods
    assert f"measured with graphdet {__version__}" in methods
    assert "length below 3 µm" in methods
    assert "--groups groups.csv" in page.inner_text("pre")


def count_coloured_pixels(page):
    """Count the saturated pixels in the middle rows of the window, which exclude the toolbar and the legend."""
    return (np.ptp(take_screenshot(page)[150:450], axis=-1) > 60).sum()


def wait_for_overlay(page):
    page.evaluate("document.querySelector('#viewport img').decode()")


@pytest.mark.slow
def test_an_overlay_opens_in_view_at_full_resolution_and_its_graph_can_be_hidden(cli, open_page, tmp_path):  # noqa: F811
    stripes = np.tile(np.array([0, 255], "u1"), (1000, 900))  # of one pixel, which any downsampling removes
    for name in "ab":
        PIL.Image.fromarray(stripes).save(tmp_path / f"{name}.png")
        write_graph(Graph([[500, 100], [500, 1700]], [[0, 1]], [1], shape=stripes.shape), tmp_path / f"{name}.json")
    cli("measure", tmp_path, "--image", tmp_path, "--report", tmp_path / "report.html")
    page = open_page(tmp_path / "report.html", ready="h1", size=(1000, 600))
    left, right = page.locator(".overlays img").all()
    right.scroll_into_view_if_needed()
    thumbnail_box = right.bounding_box()
    assert thumbnail_box["x"] > left.bounding_box()["x"]

    right.click()
    wait_for_overlay(page)
    box = page.locator("#viewport img").bounding_box()
    assert box["width"] > 1.8 * thumbnail_box["width"]
    assert min(box["x"], box["y"], 1000 - box["x"] - box["width"], 600 - box["y"] - box["height"]) > -1
    assert count_coloured_pixels(page) > 300

    for _ in range(3):
        page.click("#zoom-in")
    line_rows = np.flatnonzero((np.ptp(take_screenshot(page)[100:], axis=-1) > 60).mean(1) > 0.5)
    page.mouse.move(500, 300)
    page.mouse.down()
    page.mouse.move(500, 350)
    page.mouse.up()
    dragged_rows = np.flatnonzero((np.ptp(take_screenshot(page)[100:], axis=-1) > 60).mean(1) > 0.5)
    assert dragged_rows.mean() - line_rows.mean() == pytest.approx(50, abs=1)

    page.keyboard.press("g")
    wait_for_overlay(page)
    assert count_coloured_pixels(page) == 0
    is_bright = take_screenshot(page)[300, :, 0] > 128
    pixels_in_view = 1800 * 1000 / page.locator("#viewport img").bounding_box()["width"]
    assert np.count_nonzero(np.diff(is_bright)) == pytest.approx(pixels_in_view, rel=0.05)
    page.check("#show-graph")
    wait_for_overlay(page)
    assert count_coloured_pixels(page) > 300

    page.keyboard.press("Escape")
    assert not page.is_visible("#viewer")
    assert right.bounding_box() == thumbnail_box


@pytest.mark.slow
def test_long_group_names_leave_the_panels_of_each_class_readable(cli, open_page, tmp_path):  # noqa: F811
    groups = ["Wild type, 12 weeks, high-fat diet, male", "Knockout, 12 weeks, high-fat diet, male " * 5]
    for index in range(2):
        write_graph(
            CORNER.with_spacing((1, 1), "um").with_attributes(edges={"label": ["vein"] * 2}), tmp_path / f"{index}.json"
        )
    pandas.DataFrame(dict(image=[0, 1], group=groups)).to_csv(tmp_path / "groups.csv", index=False)
    cli("measure", tmp_path, "--groups", tmp_path / "groups.csv", "--report", tmp_path / "report.html")
    page = open_page(tmp_path / "report.html", ready="h1", size=(1200, 800))
    assert page.locator("summary").all_inner_texts() == ["All classes", "Class vein"]
    assert page.evaluate("document.documentElement.scrollWidth") <= 1200
    sources = [image.get_attribute("src") for image in page.locator(".comparison img, .distribution img").all()]
    assert len(sources) == 4
    for source in sources[1:3]:
        (tmp_path / "figure.svg").write_bytes(base64.b64decode(source.partition(",")[2]))
        page = open_page(tmp_path / "figure.svg", ready="svg", size=(1200, 1200))
        figure_box = page.locator("svg").bounding_box()
        panel_boxes = [panel.bounding_box() for panel in page.locator("[id^=axes_] > [id^=patch_]:first-child").all()]
        assert min(min(box["width"], box["height"]) for box in panel_boxes) > 150
        boxes = page.evaluate(
            "[...document.querySelectorAll('text')].map(text => text.getBoundingClientRect().toJSON())"
        )
        assert min(min(box["left"], box["top"]) for box in boxes) >= 0
        assert max(box["right"] for box in boxes) <= figure_box["width"]
        assert max(box["bottom"] for box in boxes) <= figure_box["height"]
        assert groups[0] in page.locator("svg").text_content()
        assert "radius (µm)" in page.locator("svg").text_content()
