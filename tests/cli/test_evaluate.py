import csv
import importlib.util
import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from graphdet.graph import Graph, crop
from graphdet.io import read_graph, write_graph
from helpers import make_random_graph


@pytest.fixture
def directories(tmp_path):
    for seed, name in enumerate(["=sum(1)", *"abcde"]):
        graph = make_random_graph(seed, (128, 128))
        write_graph(graph, tmp_path / "truth" / f"{name}.json")
        write_graph(Graph([], []) if name == "e" else graph, tmp_path / "predicted" / f"{name}.json")
    return tmp_path / "truth", tmp_path / "predicted"


def test_scores_are_written_as_json_table_and_csv(cli, directories, tmp_path):
    scores = json.loads(cli("evaluate", *directories, "--json", "--csv", tmp_path / "each.csv"))
    assert {"node_map", "smd", "topo_f1", "apls", "centreline_f1", "betti1_error", "radius_mae"} <= scores.keys()
    assert [scores["apls"], scores["apls_fold_mean"], scores["images"]] == pytest.approx([5 / 6, 0.8, 6])
    assert "0.8333   0.8000 +- 0.4472" in cli("evaluate", *directories)
    rows = list(csv.DictReader((tmp_path / "each.csv").read_text().splitlines()))
    assert [(row["name"], row["edge_mar"]) for row in rows[::5]] == [("'=sum(1)", "1.0"), ("e", "0.0")]


def test_a_missing_or_unreadable_prediction_is_named(cli_error, directories, tmp_path):
    (directories[1] / "b.json").write_text("{")
    assert "predicted/b.json" in cli_error("evaluate", *directories, "--csv", tmp_path / "each.csv")
    (directories[1] / "c.json").unlink()
    assert "no prediction for c.json" in cli_error("evaluate", *directories)
    assert not (tmp_path / "each.csv").exists()


def test_the_csv_obeys_the_overwrite_rule(cli, cli_error, tmp_path):
    graph = make_random_graph(0, (128, 128))
    for name in ("a_nodes.csv", "other_nodes.csv"):
        write_graph(graph, tmp_path / name)
    command = ["evaluate", tmp_path / "a_nodes.csv", tmp_path / "a_nodes.csv", "--metrics", "betti", "--csv"]
    assert "is an input" in cli_error(*command, tmp_path / "a_edges.csv", "--overwrite")
    assert "--overwrite" in cli_error(*command, tmp_path / "other_nodes.csv")
    for _ in range(2):
        cli(*command, tmp_path / "scores.csv")


def test_every_output_names_its_units(cli, tmp_path):
    truth = make_random_graph(0, (128, 128)).with_spacing((2, 2), "um")
    write_graph(truth, tmp_path / "truth.json")
    write_graph(truth.replace(radius=truth.radius + 1).in_unit("mm"), tmp_path / "predicted.vtp")
    command = ["evaluate", tmp_path / "truth.json", tmp_path / "predicted.vtp"]
    scores = json.loads(cli(*command, "--json", "--csv", tmp_path / "each.csv"))
    (row,) = csv.DictReader((tmp_path / "each.csv").read_text().splitlines())
    assert (scores["unit"], scores["tolerance_unit"]) == (row["unit"], row["tolerance_unit"]) == ("um", "px")
    assert scores["edge_radius_mae"] == pytest.approx(1, abs=1e-4)
    assert "Tolerances are in px. Radius errors are in um." in cli(*command)


def test_world_coordinates_are_converted_to_the_grid_of_the_other_file(cli, tmp_path):
    graph = Graph([[10, 20, 5], [40, 20, 30]], [[0, 1]], shape=(50, 50, 50), spacing=(2, 2, 2), unit="um")
    write_graph(graph, tmp_path / "predicted.json")
    (tmp_path / "in_mm.swc").write_text("1 0 0.01 0.04 0.02 0.001 -1\n2 0 0.06 0.04 0.08 0.001 1\n")
    files = [tmp_path / "in_mm.swc", tmp_path / "predicted.json"]
    for pair in (files, files[::-1]):
        assert json.loads(cli("evaluate", *pair, "--unit", "mm", "--json"))["smd"] == pytest.approx(0, abs=1e-9)


def test_a_prediction_in_another_frame_is_rejected_by_default(cli, cli_error, tmp_path):
    truth = make_random_graph(0, (400, 400), nodes=40, edges=50)
    files = tmp_path / "truth.json", tmp_path / "predicted.json"
    write_graph(truth, files[0])
    write_graph(Graph(truth.nodes[:, ::-1], truth.edges), files[1])
    message = cli_error("evaluate", *files)
    assert "predicted.json" in message
    assert "axes are swapped" in message
    assert (
        json.loads(cli("evaluate", *files, "--json", "--no-frame-check", "--metrics", "junction"))["junction_f1"] < 0.2
    )


def test_masks_are_scored_as_mask2graph_traces_them(cli, datasets, tmp_path):
    split = datasets["vessels-2d"] / "train"
    for mask in (split / "masks").iterdir():
        cli("mask2graph", mask, "--out", tmp_path / f"{mask.stem}.json")
    from_masks = json.loads(cli("evaluate", split, split / "masks", "--json"))
    assert from_masks == pytest.approx(json.loads(cli("evaluate", split, tmp_path, "--json")), abs=1e-3)
    assert from_masks["images"] == 3
    assert from_masks["centreline_f1"] > 0.9
    assert json.loads(cli("evaluate", mask, tmp_path / f"{mask.stem}.json", "--json"))["apls"] == pytest.approx(
        1, abs=1e-3
    )


def test_spacenet_tables_pair_by_image_id(cli, cli_error, tmp_path):
    def write_table(name, *rows):
        (tmp_path / name).write_text("ImageId,WKT_Pix\n" + "".join(f'AOI_2_Vegas_img{row}"\n' for row in rows))
        return tmp_path / name

    road, other = '"LINESTRING (10 10, 200 10)', '"LINESTRING (0 90, 190 90)'
    truth = write_table("truth.csv", f"1,{road}", f"1,{other}", f"10,{road}", '2,"LINESTRING EMPTY')
    predicted = write_table("predicted.csv", '2,"LINESTRING EMPTY', f"10,{road}", f"1,{other}")
    scores = json.loads(cli("evaluate", truth, predicted, "--json"))
    assert [scores["images"], scores["centreline_recall"], scores["centreline_precision"]] == pytest.approx(
        [3, 2 / 3, 1]
    )
    assert "no prediction for AOI_2_Vegas_img10," in cli_error("evaluate", truth, write_table("few.csv", f"1,{road}"))

    single = tmp_path / "SN3_roads_train_AOI_2_Vegas_PS-RGB_img10.json"
    write_graph(Graph([[9.5, 9.5], [9.5, 199.5]], [[0, 1]]), single)
    assert json.loads(cli("evaluate", truth, single, "--json"))["smd"] == pytest.approx(0)
    single = single.rename(tmp_path / "roads_img10.json")
    assert json.loads(cli("evaluate", single, predicted, "--json"))["smd"] == pytest.approx(0)
    single = single.rename(tmp_path / "any name.json")
    assert json.loads(cli("evaluate", write_table("one.csv", f"7,{road}"), single, "--json"))["smd"] == pytest.approx(0)


def write_roads(path, lines):
    """Write `lines`, in metres east and north of a point on the equator, as GeoJSON."""
    degrees = [(np.divide(line, (111_319.5, 110_574.3)) + np.array([9, 0])).tolist() for line in lines]
    features = [dict(type="Feature", geometry=dict(type="LineString", coordinates=line)) for line in degrees]
    path.write_text(json.dumps(dict(type="FeatureCollection", features=features)))
    return path


@pytest.mark.parametrize(("offset", "f1"), [(2.7, 1), (3.3, 0)])
def test_two_geojson_files_need_no_image_and_are_scored_in_metres(cli, tmp_path, offset, f1):
    pytest.importorskip("rasterio")
    files = [write_roads(tmp_path / f"{north}.geojson", [[(0, north), (300, north)]]) for north in (0, offset)]
    scores = json.loads(cli("evaluate", *files, "--json"))
    assert (scores["centreline_f1"], scores["tolerance_unit"]) == (f1, "m")
    assert scores["apls"] > 0.99


def test_swapped_latitude_and_longitude_are_reported(cli_error, tmp_path):
    pytest.importorskip("rasterio")
    truth = write_roads(tmp_path / "truth.geojson", [[(0, 0), (300, 0)]])
    line = json.loads(truth.read_text())["features"][0]["geometry"]
    (tmp_path / "predicted.geojson").write_text(
        json.dumps(line | {"coordinates": np.fliplr(line["coordinates"]).tolist()})
    )
    assert "latitude and longitude swapped" in cli_error("evaluate", truth, tmp_path / "predicted.geojson")


def test_a_map_against_pixels_requires_the_image(cli_error, tmp_path):
    pytest.importorskip("rasterio")
    files = [write_roads(tmp_path / "roads.geojson", [[(0, 0), (90, 0)]]), tmp_path / "pixels.json"]
    write_graph(make_random_graph(0, (128, 128)), files[1])
    assert "--image" in cli_error("evaluate", *files)
    assert "--image" in cli_error("evaluate", *files[::-1])


def test_real_roads_score_equally_with_and_without_their_image(cli, real_data, tmp_path):
    truth, image = (next((real_data / "formats/spacenet").glob(pattern)) for pattern in ("*.geojson", "*.tif"))
    graph = read_graph(truth, image)
    prediction = graph.replace(nodes=graph.nodes + np.random.default_rng(0).normal(0, 7, graph.nodes.shape))
    write_graph(prediction, tmp_path / "predicted.geojson")
    write_graph(prediction, tmp_path / "predicted.json")
    write_graph(Graph(prediction.nodes, prediction.edges), tmp_path / "pixels.json")
    expected = json.loads(cli("evaluate", truth, tmp_path / "pixels.json", "--image", image, "--json"))
    assert expected["tolerance_unit"] == "m"
    assert expected["apls"] > 0.85
    for name in ("predicted.geojson", "predicted.json"):
        assert json.loads(cli("evaluate", truth, tmp_path / name, "--json")) == pytest.approx(expected, abs=0.02)


@pytest.mark.slow
def test_evaluate_loads_no_torch(directories):
    code = "import sys; from graphdet.cli import main; assert not main(sys.argv[1:]);"
    code += "assert not {'torch', 'numba'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code, "evaluate", *directories], check=True, capture_output=True)


@pytest.mark.slow
def test_an_independent_scorer_agrees_on_real_graphs(cli, real_data, tmp_path):
    if not (real_data.parent / "referee.py").exists():
        pytest.skip("the data comes without its scorer")
    specification = importlib.util.spec_from_file_location("referee", real_data.parent / "referee.py")
    specification.loader.exec_module(referee := importlib.util.module_from_spec(specification))
    split, generator = real_data / "bench/vessmap/val", np.random.default_rng(0)
    for path in (split / "graphs").iterdir():
        graph = read_graph(path)
        graph = graph.replace(nodes=graph.nodes + generator.normal(0, 2, graph.nodes.shape), radius=graph.radius * 1.2)
        write_graph(graph.select_edges(generator.random(len(graph.edges)) > 0.1), tmp_path / path.name)
    actual, expected = json.loads(cli("evaluate", split, tmp_path, "--json")), referee.score(split, tmp_path)
    del expected["route"]
    assert {name: actual[name] for name in expected} == pytest.approx(expected, abs=0.002)


def write_swc(path, row, scale):
    """Write a horizontal line of 100 pixels at `row`, with all coordinates multiplied by `scale`."""
    path.write_text(f"1 0 0 {row * scale} 0 {scale} -1\n2 0 {100 * scale} {row * scale} 0 {scale} 1\n")
    return path


@pytest.mark.parametrize(("unit_options", "unit"), [([], None), (["--unit", "mm"], "mm")])
def test_world_coordinates_without_a_pixel_size_require_a_tolerance(cli, cli_error, tmp_path, unit_options, unit):
    command = ["evaluate", *(write_swc(tmp_path / f"{row}.swc", row, 0.005) for row in (10, 20)), *unit_options]
    assert "--centreline-tolerance" in cli_error(*command)
    for tolerance, expected in ((0.015, 0), (0.075, 1)):
        scores = json.loads(cli(*command, "--centreline-tolerance", tolerance, "--json"))
        assert (scores["centreline_f1"], scores["adaptive_f1"], scores["tolerance_unit"]) == (expected, expected, unit)
    assert json.loads(cli(*command, "--metrics", "betti", "--json"))["betti0_error"] == 0


def test_swc_files_in_pixels_use_the_default_tolerances(cli, tmp_path):
    files = [write_swc(tmp_path / f"{row}.swc", row, 1) for row in (10, 12)]
    scores = json.loads(cli("evaluate", *files, "--unit", "px", "--json"))
    assert (scores["centreline_f1"], scores["tolerance_unit"]) == (1, "px")


def test_a_splits_class_images_give_the_true_classes(cli, tmp_path):
    classes = np.zeros((60, 100), np.uint8)
    classes[8:13], classes[38:43, :50], classes[38:43, 50:] = 1, 2, 3  # 3 is not named, and so is not scored
    for directory, pixels in (("masks", np.uint8(255) * (classes > 0)), ("classes", classes)):
        (tmp_path / "val" / directory).mkdir(parents=True)
        Image.fromarray(pixels).save(tmp_path / "val" / directory / "a.png")
    prediction = Graph([[10, -0.5], [10, 99.5], [40, -0.5], [40, 99.5]], [[0, 1], [2, 3]], shape=(60, 100))
    command = ["evaluate", tmp_path / "val", tmp_path / "out", "--class-names", "artery", "vein", "--json"]
    for labels, expected in ((["artery", "vein"], 1), (["artery", "artery"], 2 / 3), ([2, 1], 0)):
        write_graph(prediction.with_attributes(edges={"label": labels}), tmp_path / "out/a.json")
        assert json.loads(cli(*command))["class_accuracy"] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("suffix", [".geojson", ".gpkg"])
def test_one_gis_layer_is_the_ground_truth_of_all_tiles(cli, cli_error, tmp_path, suffix):
    pytest.importorskip("pyogrio")
    affine = [[0, 1, 5e5], [-1, 0, 4e6], [0, 0, 1]]
    grid = dict(shape=(100, 300), spacing=(1, 1), affine=affine, crs="EPSG:32633", unit="m")
    city = Graph([[50, -0.5], [50, 299.5]], [[0, 1]], **grid)
    write_graph(city, tmp_path / f"city{suffix}")
    for index in range(3):
        tile = crop(city, (0, 100 * index), (100, 100))
        write_graph(tile.select_edges([index < 2]).without_isolated_nodes(), tmp_path / f"out/tile{index}.json")
    command = ["evaluate", tmp_path / f"city{suffix}", tmp_path / "out", "--json"]
    scores = json.loads(cli(*command))
    actual = [scores[name] for name in ("images", "centreline_precision", "centreline_recall")]
    assert actual == pytest.approx([3, 1, 2 / 3], abs=0.001)
    write_graph(Graph([[0, 0], [9, 9]], [[0, 1]]), tmp_path / "out/pixels.json")
    assert "--image" in cli_error(*command)
