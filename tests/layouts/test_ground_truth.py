"""Classes, polarity and cached graphs in a dataset directory."""

import json

import numpy as np
import PIL.Image
import pytest
import rasterio
import SimpleITK
import zarr

from graphdet.cli import main
from graphdet.errors import InputError
from graphdet.graph import Graph
from graphdet.io import write_graph
from graphdet.io.cases import Case, read_case, read_case_mask
from graphdet.layouts import find_cases
from helpers import list_segments

CLASSES = np.zeros((40, 60), np.uint8)
CLASSES[8:13] = 1
CLASSES[28:33, :] = 2
MASK = np.uint8(255) * (CLASSES > 0)
GRAPH = Graph([[10, 0], [10, 59], [30, 0], [30, 59]], [[0, 1], [2, 3]], radius=[2.5, 2.5])
COLOURS = np.uint8([[0, 0, 0], [255, 0, 0], [0, 0, 255]])


def write_case(root, name="a", split="train", graph=None, **arrays):
    noise = np.random.default_rng(list(f"{split}{name}".encode())).integers(0, 99, CLASSES.shape, np.uint8)
    for directory, pixels in {"images": noise, **arrays}.items():
        (root / split / directory).mkdir(parents=True, exist_ok=True)
        image = pixels if isinstance(pixels, PIL.Image.Image) else PIL.Image.fromarray(pixels)
        image.save(root / split / directory / f"{name}.png")
    if graph is not None:
        write_graph(graph, root / split / "graphs" / f"{name}.json")


def get_labels_by_row(case):
    graph = read_case(case)[1]
    rows = graph.nodes[graph.edges, 0].mean(1).round().tolist()
    return dict(zip(rows, graph.edge_attributes["label"].tolist()))


def make_palette_image(indices):
    image = PIL.Image.fromarray(indices)
    image.putpalette(COLOURS.ravel().tolist())
    return image


@pytest.mark.parametrize(
    ("files", "labels"),
    [
        (dict(masks=MASK, classes=CLASSES), (1, 2)),
        (dict(masks=MASK, classes=make_palette_image(CLASSES)), (1, 2)),
        (dict(masks=MASK, classes=COLOURS[CLASSES]), ("red", "blue")),
        (dict(masks=CLASSES), (1, 2)),
        (dict(graph=GRAPH, classes=CLASSES), (1, 2)),
        (dict(graph=GRAPH, masks=CLASSES), (1, 2)),
        (dict(graph=GRAPH.with_attributes(edges={"label": ["vein", "artery"]}), masks=MASK), ("vein", "artery")),
    ],
)
def test_every_source_of_classes_labels_the_edges(tmp_path, files, labels):
    write_case(tmp_path, **files)
    (case,) = find_cases(tmp_path, "train")
    for _ in range(2):  # the second graph of a mask comes from the cache
        assert get_labels_by_row(case) == dict(zip((10, 30), labels))


@pytest.mark.parametrize("directory", ["masks", "classes"])
def test_a_file_with_one_class_keeps_its_number(tmp_path, directory):
    for name, classes in {"a": CLASSES, "b": CLASSES * (CLASSES == 2)}.items():
        write_case(tmp_path, name, **{"masks": np.uint8(255) * (classes > 0), directory: classes})
    case = find_cases(tmp_path, "train")[1]
    assert get_labels_by_row(case) == {30: 2}


@pytest.mark.parametrize("mask", [MASK, MASK // 255])
def test_binary_masks_have_no_classes(tmp_path, mask):
    write_case(tmp_path, masks=mask)
    (case,) = find_cases(tmp_path, "train")
    assert not read_case(case)[1].edge_attributes


def test_inspect_reports_class_lengths_and_problems(tmp_path, capsys):
    def run_inspect():
        return main(["inspect", str(tmp_path), "--samples", "0"]), capsys.readouterr().out

    write_case(tmp_path, masks=MASK, classes=CLASSES)
    write_case(tmp_path, "b", masks=MASK, classes=CLASSES * (CLASSES == 1))
    exit_code, output = run_inspect()
    assert exit_code == 0
    assert "train: class 1 120 (50%), class 2 60 (25%), no class 60 (25%)" in output

    stray_value = CLASSES.copy()
    stray_value[0, 0] = 7
    write_case(tmp_path, "stray", "val", masks=MASK, classes=stray_value)
    write_case(tmp_path, "cropped", masks=MASK, classes=CLASSES[1:])
    write_case(tmp_path, "missing", masks=MASK)
    blurred = PIL.Image.fromarray(CLASSES * 100).rotate(20, PIL.Image.Resampling.BILINEAR)
    write_case(tmp_path, "blurred", masks=MASK, classes=blurred)
    exit_code, output = run_inspect()
    assert exit_code == 1
    problems = output.split("4 problems:")[1]
    assert "stray.png has the unknown class 7" in problems
    assert "cropped.png is 39 x 60" in problems
    assert "missing.png has no file in" in problems
    assert "blurred.png has blurred edges" in problems


def test_a_dense_mask_takes_the_polarity_of_the_whole_dataset(tmp_path):
    write_case(tmp_path, split="val", masks=255 - MASK)
    with pytest.raises(InputError, match=r"ambiguous.*mask_options"):
        read_case_mask(find_cases(tmp_path, "val")[0], {})
    assert np.array_equal(read_case_mask(find_cases(tmp_path, "val")[0], {"invert": True}), MASK > 0)
    write_case(tmp_path, masks=MASK)
    assert np.array_equal(read_case_mask(find_cases(tmp_path, "val")[0], {}), MASK == 0)


def test_a_cached_graph_follows_the_mask_and_the_code(tmp_path, monkeypatch):
    def measure_length():
        return read_case(Case("a", tmp_path / "train/images/a.png", tmp_path / "a.zarr"))[1].lengths.sum()

    write_case(tmp_path)
    store = zarr.create_array(tmp_path / "a.zarr", data=MASK)
    assert measure_length() == pytest.approx(120)
    store[20:] = 0
    assert measure_length() == pytest.approx(60)
    monkeypatch.setattr("graphdet.io.cases.hash_source_code", lambda *packages: "newer")
    measure_length()
    measure_length()
    assert len(list((tmp_path / "cache/graphs").iterdir())) == 3


def test_a_cropped_slicer_segmentation_is_aligned_with_its_image(tmp_path):
    def write_nrrd(name, pixels, origin, **fields):
        image = SimpleITK.GetImageFromArray(pixels)
        image.SetSpacing((0.5, 0.5, 2))
        image.SetOrigin(origin)
        for key, value in fields.items():
            image.SetMetaData(key, str(value))
        (tmp_path / "train" / name).parent.mkdir(parents=True)
        SimpleITK.WriteImage(image, tmp_path / "train" / name)

    volume = np.pad(np.stack([CLASSES] * 2), ((3, 3), (0, 0), (0, 0)))
    fields = {}
    for index, name in enumerate(["artery", "vein"]):
        fields |= {f"Segment{index}_Name": name, f"Segment{index}_LabelValue": index + 1, f"Segment{index}_Layer": 0}
    write_nrrd("images/a.nrrd", volume, (0, 0, 0))
    write_nrrd("masks/a.seg.nrrd", volume[3:5, 8:33], (0, 4, 6), **fields)
    (case,) = find_cases(tmp_path, "train")
    image, graph = read_case(case)
    assert np.array_equal(read_case_mask(case, {}), image.array()[..., 0] > 0)
    assert set(graph.edge_attributes["label"]) == {"artery", "vein"}
    assert np.array_equal(read_case_mask(case._replace(chosen_label="vein"), {}), image.array()[..., 0] == 2)


@pytest.mark.parametrize("directory", ["graphs", "train/graphs"])
def test_one_road_layer_labels_every_tile(tmp_path, directory):
    (tmp_path / "train/images").mkdir(parents=True)
    for index in range(2):
        transform = rasterio.Affine(1, 0, 500_000 + 60 * index, 0, -1, 4_000_000)
        path = tmp_path / f"train/images/tile{index}.tif"
        with rasterio.open(path, "w", "GTiff", 60, 40, 1, "EPSG:32611", transform, "uint8") as file:
            file.write(MASK, 1)
    road = {"type": "LineString", "coordinates": [[500_020.5, 3_999_989.5], [500_090.5, 3_999_989.5]]}
    layer = {
        "type": "FeatureCollection",
        "crs": {"type": "name", "properties": {"name": "EPSG:32611"}},
        "features": [{"type": "Feature", "properties": {}, "geometry": road}],
    }
    (tmp_path / directory).mkdir()
    (tmp_path / directory / "city.geojson").write_text(json.dumps(layer))
    graphs = [read_case(case)[1] for case in find_cases(tmp_path, "train")]
    assert list(map(list_segments, graphs)) == [[[(10, 20), (10, 59.5)]], [[(10, -0.5), (10, 30)]]]
