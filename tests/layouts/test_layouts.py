"""Small generated copies of the published layouts, written without graphdet's own writers where it has one."""

import pickle

import numpy as np
import pytest

from graphdet.errors import InputError
from graphdet.graph import Graph
from graphdet.io import Image, write_image
from graphdet.io.cases import read_case
from graphdet.layouts import find_cases, find_splits
from helpers import list_segments

POINTS_2D, POINTS_3D = [(4, 6), (12, 30)], [(4, 6, 5), (12, 30, 9)]


def write_random_image(path, shape, spacing=None):
    write_image(Image(np.random.default_rng(0).integers(0, 255, (*shape, 1), np.uint8), spacing), path)


def write_text(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)


def format_points(points):
    return " ".join(str(float(value)) for point in points for value in [*point, 0][:3])


def write_vtp(path, points):
    array = '<DataArray type="{}" Name="{}" NumberOfComponents="{}" format="ascii">{}</DataArray>'.format
    lines = array("Int64", "connectivity", 1, "0 1") + array("Int64", "offsets", 1, "2")
    content = f"<Points>{array('Float64', 'p', 3, format_points(points))}</Points><Lines>{lines}</Lines>"
    content = f'<Piece NumberOfPoints="2" NumberOfLines="1">{content}</Piece>'
    write_text(path, f'<VTKFile type="PolyData"><PolyData>{content}</PolyData></VTKFile>')


def write_voreen_tables(stem, points):
    rows = "".join(f"{number};{format_points([point]).replace(' ', ';')}\n" for number, point in enumerate(points))
    write_text(stem.with_name(f"{stem.name}_nodes.csv"), "id;pos_x;pos_y;pos_z\n" + rows)
    write_text(stem.with_name(f"{stem.name}_edges.csv"), "id;node1id;node2id\n0;0;1\n")


def write_cities(root, prefix="", count=20):
    for number in range(count):
        write_random_image(root / f"{prefix}region_{number}_sat.png", (16, 40))
        write_random_image(root / f"{prefix}region_{number}_gt.png", (16, 40))
        (root / f"{prefix}region_{number}_refine_gt_graph.p").write_bytes(
            pickle.dumps({POINTS_2D[0]: [POINTS_2D[1]]}, 0)
        )


def make_patch_writer(shape, suffix, points):
    def write(root):
        for split, number in (("train", 1), ("train", 2), ("train", 3), ("test", 1)):
            write_random_image(root / f"{split}_data/raw/sample_{number:06d}_data{suffix}", shape)
            write_vtp(root / f"{split}_data/vtp/sample_{number:06d}_graph.vtp", points)

    return write


def write_octa500(root):
    for name in (f"{10001 + patient}_{number}" for patient in range(5) for number in range(2)):
        write_random_image(root / f"raw/{name}_data.png", (16, 40))
        write_voreen_tables(root / f"graphs/{name}_seg", POINTS_2D)


def write_octa_scans(root):
    for name in "abcde":
        write_random_image(root / f"images/G_{name}.png", (40, 40))
        endpoints = ",".join(str(np.append((np.array(point) + 0.5) / 40, 0.003)) for point in POINTS_2D)
        write_text(root / f"graphs/{name}.csv", f"node1,node2,radius\n{endpoints},0.05\n")


def write_deep_vessel_net(root):
    for number in range(1, 52):
        write_random_image(root / f"raw/{number}.nii.gz", (16, 40, 10))
        points = format_points(3 * (np.array(POINTS_3D) - (8 - 1.8, 20 + 8.3, 4)))
        body = f"POINTS 2 double\n{points}\nLINES 1 3\n2 0 1\nCELL_DATA 1\nFIELD f 1\nradius 1 1 float\n6\n"
        write_text(root / f"vtk/{number}.vtk", f"# vtk DataFile Version 3.0\nx\nASCII\nDATASET POLYDATA\n{body}")


def write_microscopy(root):
    for number in range(23):
        write_random_image(root / f"{number}/scan_C00.nii.gz", (16, 40, 10), (2, 2, 3))
        write_random_image(root / f"{number}/label_fh.nii.gz", (16, 40, 10), (2, 2, 3))
        write_voreen_tables(root / f"{number}/graph", np.multiply(POINTS_3D, (2, 2, 3)))


@pytest.mark.parametrize(
    ("write", "sizes", "first_test", "endpoints"),
    [
        (write_cities, [16, 1, 3], "region_8", POINTS_2D),
        (lambda root: write_cities(root, "Munich_", 5), [3, 1, 1], "Munich_region_4", POINTS_2D),
        (make_patch_writer((16, 40), ".png", np.divide(POINTS_2D, (16, 40))), [3, 1], "sample_000001", POINTS_2D),
        (
            make_patch_writer((16, 40, 10), ".nii.gz", np.divide(POINTS_3D, (16, 40, 10))),
            [3, 1],
            "sample_000001",
            POINTS_3D,
        ),
        (make_patch_writer((16, 40, 10), ".nii.gz", POINTS_3D), [3, 1], "sample_000001", POINTS_3D),
        (write_octa500, [6, 2, 2], "10005_0", POINTS_2D),
        (write_octa_scans, [3, 1, 1], "e", POINTS_2D),
        (write_deep_vessel_net, [36, 4, 10], "41", POINTS_3D),
        (write_microscopy, [19, 2, 2], "21_scan_C00", POINTS_3D),
    ],
)
def test_published_layouts(tmp_path, write, sizes, first_test, endpoints):
    write(root := tmp_path / "data")
    splits = find_splits(root)
    assert [len(splits[name]) for name in ("train", "val", "test") if name in splits] == sizes
    assert len({case.image for cases in splits.values() for case in cases}) == sum(sizes)
    case = find_cases(root, "test")[0]
    graph = read_case(case)[1]
    assert case.name == first_test
    assert list_segments(graph) == [endpoints]
    assert graph.radius is None or graph.pixel_radius == [2]


def test_a_city_of_one_tile_is_split_into_bands(tmp_path):
    write_cities(tmp_path, "Agadez_", 1)
    write_cities(tmp_path, "Munich_", 1)
    parts = [read_case(*find_cases(tmp_path, split, prefix="agadez")) for split in ("train", "val", "test")]
    full_tile = read_case(find_cases(tmp_path, "train")[0]._replace(band=(0, 1)))
    assert np.array_equal(np.concatenate([part.array() for part, _ in parts], 1), full_tile[0].array())
    assert sum(graph.lengths.sum() for _, graph in parts) == pytest.approx(Graph(POINTS_2D, [[0, 1]]).lengths[0])


def test_an_unknown_layout_names_the_expected_one(tmp_path):
    with pytest.raises(InputError, match="train/images"):
        find_splits(tmp_path)
