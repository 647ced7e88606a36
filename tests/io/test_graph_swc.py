"""SWC files as neuron tracers write them: units, unknown radii and somata."""

import numpy as np
import pytest

from graphdet.errors import InputError
from graphdet.graph import Grid
from graphdet.graph.topology import compute_betti_numbers
from graphdet.io import read_graph, write_graph
from graphdet.io.graphs import GraphFileWarning

ROWS = "1 3 10 20 2 4 -1\n2 3 40 60 2 4 1\n"
DENDRITES = "11 3 10 0 0 1 1\n12 3 60 0 0 1 11\n13 3 -10 0 0 1 1\n14 3 -60 0 0 1 13\n"
SOMATA = {
    "one point": "1 1 0 0 0 10 -1\n",
    "three points": "1 1 0 0 0 10 -1\n2 1 0 -10 0 10 1\n3 1 0 10 0 10 1\n",
    "contour": "1 1 10 0 0 0 -1\n2 1 0 10 0 0 1\n3 1 -10 0 0 0 2\n4 1 0 -10 0 0 3\n",
    "cylinders": "1 1 0 -4 0 6 -1\n2 1 0 0 0 10 1\n3 1 0 4 0 6 2\n",
}


def write_swc(directory, text, encoding="utf-8"):
    (directory / "g.swc").write_text(text, encoding)
    return directory / "g.swc"


@pytest.mark.parametrize(
    ("header", "encoding", "unit", "length"),
    [
        ("# All positions and radii in µm\n# Voxel separation (x,y,z): 0.5, 0.5, 2.0", "utf-8", "um", 50),
        ("# All positions and radii in µm", "cp1252", "um", 50),
        ("# UNITS = Millimeters", "utf-8", "mm", 50),
        ('# Meta: {"units": "8 micrometer"}', "utf-8", "um", 400),
        ("# All positions and radii in pixels", "utf-8", "px", 50),
        ("# a motor unit in the spinal cord", "utf-8", None, 50),
    ],
)
def test_header_declares_the_unit(tmp_path, header, encoding, unit, length):
    graph = read_graph(write_swc(tmp_path, f"{header}\n{ROWS}", encoding))
    assert (graph.length_unit, graph.lengths.tolist()) == (unit, [length])


def test_offset_is_added(tmp_path):
    assert read_graph(write_swc(tmp_path, f"# OFFSET 100 200 -1.5\n{ROWS}")).nodes[0].tolist() == [0.5, 220, 110]


@pytest.mark.parametrize("size", [0.5, 2])
@pytest.mark.parametrize(("header", "unit"), [("", "px"), ("# unit: voxels\n", None)])
def test_voxel_coordinates_on_a_calibrated_image(tmp_path, size, header, unit):
    grid = Grid((8, 70, 50), (4 * size, size, size), unit="um")
    graph = read_graph(write_swc(tmp_path, header + ROWS), grid, unit=unit)
    assert graph.nodes.tolist() == [[2, 20, 10], [2, 60, 40]]
    assert graph.unit == "um"
    assert [*graph.lengths, *graph.radius] == pytest.approx([50 * size, 4 * size])


def test_voxel_coordinates_on_a_nifti_grid(tmp_path):
    affine = np.array([[-0.5, 0, 0, 90], [0, 0.5, 0, -30], [0, 0, 2, 7], [0, 0, 0, 1]])
    graph = read_graph(write_swc(tmp_path, ROWS), Grid((50, 70, 8), (0.5, 0.5, 2), affine, unit="mm"), unit="px")
    assert graph.nodes.tolist() == [[10, 20, 2], [40, 60, 2]]
    assert graph.radius == pytest.approx([2])


@pytest.mark.parametrize("size", [0.5, 0.8, 2])
def test_undeclared_voxel_coordinates_are_rejected(tmp_path, size):
    with pytest.raises(InputError, match="unit='px'"):
        read_graph(write_swc(tmp_path, ROWS), Grid((8, 62, 50), (4 * size, size, size), unit="um"))


def test_undeclared_unit_is_the_images_if_that_fits_best(tmp_path):
    with pytest.warns(GraphFileWarning, match="names no unit"):
        graph = read_graph(write_swc(tmp_path, ROWS), Grid((8, 140, 100), (2, 0.5, 0.5), unit="um"))
    assert graph.nodes.tolist() == [[1, 40, 20], [1, 120, 80]]


def test_zero_radius_is_unknown(tmp_path):
    assert read_graph(write_swc(tmp_path, ROWS.replace(" 4 ", " 0 "))).radius is None
    with pytest.warns(GraphFileWarning, match="lack a radius"):
        write_graph(read_graph(write_swc(tmp_path, ROWS + "3 3 9 9 2 0 2\n")), tmp_path / "copy.swc")
        graph = read_graph(tmp_path / "copy.swc")
    assert graph.radius is None
    assert graph.edge_attributes["file_radius"] == pytest.approx([4, np.nan], nan_ok=True)


@pytest.mark.parametrize("soma", SOMATA)
def test_soma_becomes_one_node(tmp_path, soma):
    original = read_graph(write_swc(tmp_path, SOMATA[soma] + DENDRITES))
    write_graph(original, tmp_path / "copy.swc")
    for graph in (original, read_graph(tmp_path / "copy.swc")):
        assert graph.nodes[0].tolist() == [0, 0]
        assert graph.node_attributes["root_radius"][0] == 10
        assert compute_betti_numbers(graph) == (1, 0)
        assert (graph.degrees == 1).sum() == 2
        assert graph.lengths[~graph.edge_attributes["soma_link"]].tolist() == [50, 50]
        assert graph.radius.tolist() == [1] * 4


@pytest.mark.parametrize("child_type", [1, 3])
def test_soma_type_without_a_cell_body_is_an_ordinary_node(tmp_path, child_type):
    graph = read_graph(write_swc(tmp_path, f"1 1 0 0 0 2 -1\n2 {child_type} 3 4 0 2 1\n"))
    assert graph.lengths.tolist() == [5]
    assert not graph.edge_attributes


def test_real_neurons(real_data):
    neuron = read_graph(real_data / "formats/neurons/three_point_soma.swc")
    assert (neuron.degrees == 1).sum() == 4
    assert neuron.lengths[~neuron.edge_attributes["soma_link"]].sum() == 16
    tree = read_graph(real_data / "formats/neurons/TreeV.swc")
    assert (tree.unit, len(tree.branches), (tree.degrees == 1).sum()) == ("um", 31, 17)
