import gzip
import json
import os
import pickle
import sys

import networkx
import numpy as np
import pytest
from hypothesis import given, settings
from scipy import ndimage
from scipy.stats import special_ortho_group

from graphdet.errors import InputError
from graphdet.graph import Graph, Grid
from graphdet.graph.topology import compute_betti_numbers, compute_spanning_forest
from graphdet.io import open_image, read_graph, read_image, write_graph
from helpers import dimensions, list_segments, make_random_graph, sample_points_along, seeds

WORLD_FORMATS = [".vtp", ".graphml", ".csv", ".swc", ".geojson", ".gpkg"]


def make_transformed_graph(seed, dims):
    """Return a graph on a non-square, anisotropic grid that is rotated, translated and flipped along one axis."""
    generator = np.random.default_rng(seed)
    spacing, affine = generator.uniform(0.2, 3, dims), np.eye(dims + 1)
    affine[:dims, :dims] = special_ortho_group.rvs(dims, random_state=generator) * spacing * (-1, 1, 1)[:dims]
    affine[:dims, dims] = generator.uniform(-500, 500, dims)
    return make_random_graph(seed, (30, 50, 20)[:dims]).replace(spacing=spacing, affine=affine)


def summarize_graph(graph, *fields):
    """Return each edge's ends and values, and the isolated nodes, independently of their order."""
    columns = [np.sort(graph.nodes[graph.edges], 1).reshape(len(graph.edges), 2 * graph.spatial_dims)]
    columns += [
        np.sort(graph.node_score[graph.edges], 1) if name == "node_score" else getattr(graph, name) for name in fields
    ]
    return sorted(np.column_stack(columns).round(4).tolist()), sorted(graph.nodes[graph.degrees == 0].round(4).tolist())


@pytest.mark.filterwarnings("ignore:A .swc file cannot hold")
@pytest.mark.parametrize("suffix", [".json", *WORLD_FORMATS, pytest.param(".vtk", marks=pytest.mark.slow)])
@settings(max_examples=15)
@given(seeds, dimensions)
def test_round_trips(tmp_path_factory, suffix, seed, dims):
    path, graph = tmp_path_factory.mktemp("graphs") / f"scán 1{suffix.upper()}", make_transformed_graph(seed, dims)
    graph, fields = (
        (compute_spanning_forest(graph), ["radius"])
        if suffix == ".swc"
        else (graph, ["radius", "edge_score", "node_score"])
    )
    write_graph(graph, path)
    assert summarize_graph(read_graph(path, graph.grid), *fields) == summarize_graph(graph, *fields)
    if suffix != ".csv":  # a CSV pair stores its grid only if it has a unit
        without_image = read_graph(path)
        assert summarize_graph(without_image, *fields) == summarize_graph(graph, *fields)
        assert (without_image.shape, without_image.spacing, without_image.affine.tolist()) == (
            graph.shape,
            graph.spacing,
            graph.affine.tolist(),
        )


@pytest.mark.parametrize("suffix", [*WORLD_FORMATS, ".vtk", ".p"])
@pytest.mark.parametrize("graph", [Graph([], []), Graph([[1, 2]], []), Graph([[1, 2], [3, 7.5]], [[0, 1]])])
def test_minimal_graphs_without_radii(tmp_path, suffix, graph):
    write_graph(graph, tmp_path / f"g{suffix}")
    restored = read_graph(tmp_path / f"g{suffix}")
    assert summarize_graph(restored) == summarize_graph(graph)
    assert restored.radius is None


def test_exports_hold_world_coordinates_as_their_own_libraries_read_them(tmp_path):
    from vtkmodules.vtkIOXML import vtkXMLPolyDataReader

    graph = Graph([[1, 2, 3], [4, 5, 6]], [[0, 1]], radius=[0.7], spacing=(5, 2, 1))
    for suffix in WORLD_FORMATS:
        write_graph(graph, tmp_path / f"g{suffix}")
    reader = vtkXMLPolyDataReader()
    reader.SetFileName(str(tmp_path / "g.vtp"))
    reader.Update()
    first_points = [
        reader.GetOutput().GetPoint(0),
        [networkx.read_graphml(tmp_path / "g.graphml").nodes["0"][axis] for axis in "xyz"],
        np.loadtxt(tmp_path / "g.swc")[0, 2:5],
        np.loadtxt(tmp_path / "g_nodes.csv", delimiter=";", skiprows=1)[0, 1:4],
        json.loads((tmp_path / "g.geojson").read_text())["features"][0]["geometry"]["coordinates"][0],
    ]
    assert np.array(first_points).tolist() == [[3, 4, 5]] * 5


def test_geojson_is_in_degrees_whatever_the_maps_crs(tmp_path):
    # The central meridian of UTM zone 31 is 3 degrees east, at an easting of 500 km.
    grid = Grid((100, 200), (2, 2), np.array([[0, 2, 499_980], [-2, 0, 40], [0, 0, 1]]), "EPSG:32631")
    write_graph(Graph([[20, 10], [50, 90]], [[0, 1]], **grid._asdict()), tmp_path / "g.geojson")
    content = json.loads((tmp_path / "g.geojson").read_text())
    assert content["features"][0]["geometry"]["coordinates"][0] == pytest.approx([3, 0], abs=1e-9)
    del content["graphdet_grid"]
    (tmp_path / "g.geojson").write_text(json.dumps(content))
    assert list_segments(read_graph(tmp_path / "g.geojson", grid)) == [[(20, 10), (50, 90)]]
    without_image = read_graph(tmp_path / "g.geojson")
    assert without_image.unit == "m"
    assert without_image.lengths == pytest.approx(np.hypot(60, 160) / 0.9996, rel=1e-4)  # UTM's scale


NODES, EDGES = "id;pos_x;pos_y;pos_z\n7;1.5;2;3\n9;4;5;6\n", "id;node1id;node2id;avgRadiusAvg\n0;9;7;0.5\n"


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: text.replace(";", ","),
        lambda text: text.replace(";", "\t"),
        lambda text: text.replace(".", ","),
        lambda text: text.replace("avgRadiusAvg", "Avg Radius Avg").replace("_", " "),
        lambda text: "\ufeff" + text.upper().replace("\n", "\r\n"),
        lambda text: "Exported; today\n\n" + text.replace("\n", "\n;;;\n\n"),
        lambda text: text.replace(";", " ; ").replace("\n", ";\n"),
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, transform):
    (tmp_path / "Vertices.CSV").write_bytes(transform(NODES).encode())
    (tmp_path / "edges.csv").write_bytes(transform(EDGES).encode())
    for name in ("Vertices.CSV", "edges.csv"):
        graph = read_graph(tmp_path / name)
        assert list_segments(graph) == [[(3, 2, 1.5), (6, 5, 4)]]
        assert graph.radius == [0.5]


def test_vvg_follows_the_centreline(tmp_path):
    voxels = [dict(pos=[x, 1, 2], avgDistToSurface=r, numSurfaceVoxels=n) for x, r, n in ((2, 3, 5), (1, 0, 0))]
    nodes = [dict(id=4, pos=[0, 0, 2], radius=1), dict(id=5, pos=[3, 0, 2], radius=1)]
    content = dict(graph=dict(nodes=nodes, edges=[dict(id=0, node1=4, node2=5, skeletonVoxels=voxels)]))
    (tmp_path / "g.vvg.gz").write_bytes(gzip.compress(json.dumps(content).encode()))
    graph = read_graph(tmp_path / "g.vvg.gz")
    assert list_segments(graph) == [[(2, 0, 0), (2, 1, 1)], [(2, 0, 3), (2, 1, 2)], [(2, 1, 1), (2, 1, 2)]]
    assert graph.radius.tolist() == [3, 3, 3]


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_sat2graph_with_numpy_scalars(tmp_path, protocol):
    a, b = (np.int64(3), np.int32(4)), (np.float32(1.5), 9)
    (tmp_path / "g.p").write_bytes(pickle.dumps({a: [b], b: [a]}, protocol))
    assert list_segments(read_graph(tmp_path / "g.p")) == [[(1.5, 9), (3, 4)]]


def test_pickle_cannot_execute_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "g.p").write_bytes(pickle.dumps({(0, 0): Payload()}))
    with pytest.raises(InputError, match="asks to run"):
        read_graph(tmp_path / "g.p")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("g.swc", "1 0 1 2 3 1 -1\n2 0 1 2 3 1 8\n", "names node 8"),
        ("g.swc", "1 0 1 2 3 1 -1\n1 0 1 2 3 1 -1\n", "two nodes have the id 1"),
        ("g.swc", "", "empty"),
        ("g.swc", "# note\n1 0 1 2\n", "line 2"),
        ("g_nodes.csv", NODES, "half of a graph"),
        ("g.csv", "a,b\n1,2\n", "none of the headers"),
        ("g.csv", "node1,node2,radius\n[0 0 0],[1 1 0],0.1\n", "`image`"),
        ("g.geojson", '{"type": "Polygon", "coordinates": []}', "made of lines"),
        ("g.vtp", "<VTKFile", "not a readable graph"),
        (
            "g.vtk",
            "# vtk DataFile Version 3.0\nx\nASCII\nDATASET POLYDATA\nPOINTS 2 float\n0 0",
            "no lines",
        ),
        ("g.graphml", "<graphml", "not a readable graph"),
        ("g.shp", "<OGRVRTDataSource/>", "not that of a .shp"),
        ("g.gpkg", "", "not that of a .gpkg"),
        ("g.osm", "<gpx/>", "not OpenStreetMap"),
        ("g.osm", "<osm/>", "no ways"),
        ("g.obj", "", "use .json"),
    ],
)
def test_invalid_file_raises_one_error(tmp_path, capfd, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError) as error:
        read_graph(tmp_path / name)
    assert name in str(error.value)
    assert cause in str(error.value)
    assert not capfd.readouterr().err


def test_swc_refuses_cycles_and_writes_nothing(tmp_path):
    with pytest.raises(InputError, match=r"g\.swc.*1 cycle"):
        write_graph(Graph([[0, 0], [0, 5], [5, 0]], [[0, 1], [1, 2], [2, 0]]), tmp_path / "g.swc")
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_gives_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "vtkmodules.util.numpy_support", None)
    with pytest.raises(InputError, match="pip install vtk"):
        write_graph(Graph([], []), tmp_path / "g.vtp")


@pytest.mark.parametrize(
    ("graph_file", "image_file", "min_fraction"),
    [
        ("formats/sat2graph/region_0_refine_gt_graph.p", "formats/sat2graph/region_0_gt.png", 0.95),
        ("formats/swc/test.small.swc", "formats/swc/test.small.tif", 0.8),
        ("formats/octa/20230216_232653.csv", "formats/octa/20230216_232653.png", 0.8),
        ("bench/vessels3d/source/edges.csv", "bench/vessels3d/source/label.nii.gz", 0.95),
    ],
)
def test_real_graphs_lie_on_their_images(real_data, graph_file, image_file, min_fraction):
    image = read_image(real_data / image_file)
    graph, pixels = read_graph(real_data / graph_file, image), image.pixels[..., 0]
    inside = graph.nodes[((graph.nodes >= 0) & (graph.nodes <= np.subtract(image.shape, 1))).all(1)]
    assert len(inside) > 0.8 * len(graph.nodes)
    assert (ndimage.map_coordinates(pixels, inside.T, order=0) > pixels.mean()).mean() > min_fraction


def test_real_road_positions_match_gdal(real_data):
    import rasterio

    directory = real_data / "formats/spacenet"
    image = open_image(directory / "RGB-PanSharpen_img1447.tif")
    graph = read_graph(directory / "OSMroads_img1447.geojson", image)
    lon, lat, _ = json.loads((directory / "OSMroads_img1447.geojson").read_bytes())["features"][0]["geometry"][
        "coordinates"
    ][0]
    with rasterio.open(directory / "RGB-PanSharpen_img1447.tif") as file:
        assert graph.nodes[0] + 0.5 == pytest.approx(
            np.linalg.solve(np.reshape(file.transform, (3, 3)), (lon, lat, 1))[1::-1], abs=1e-4
        )
    assert image.spacing == pytest.approx((0.3, 0.198), abs=0.002)
    assert graph.degrees.max() > 2
    assert abs(sample_points_along(graph) - 324.5).max() < 326


def test_real_centrelines_from_vmtk(real_data):
    graph = read_graph(real_data / "formats/vmtk/aorta-centerline.vtp")
    assert compute_betti_numbers(graph) == (1, 0)
    assert sorted(graph.degrees[graph.degrees != 2]) == [1, 1, 1, 3]
    trunk, *others = sorted(graph.branches.lengths)  # its two paths are 76.2 and 77.8 mm long
    assert [trunk + other for other in others] == pytest.approx([76.2, 77.8], rel=0.01)
    assert 2.77 < graph.radius.min() < graph.radius.max() < 7.58
