"""The reader of users' tables, and node and edge tables as spreadsheets save them."""

import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphdet.errors import InputError
from graphdet.graph import Grid
from graphdet.io import read_graph
from graphdet.io.tables import parse_numbers, read_table, unescape_formula, write_table

NODES = "id,pos_x,pos_y\n1,0,0\n2,3,4\n"
EDGES = "node1id,node2id,radius\n1,2,2\n"


def is_header(cells):
    return "image" in cells


def write_pair(directory, nodes=NODES, edges=EDGES):
    (directory / "nodes.csv").write_text(nodes, "utf-8")
    (directory / "edges.csv").write_text(edges, "utf-8")
    return directory / "nodes.csv"


def test_cells_are_exact_text(tmp_path):
    (tmp_path / "t.csv").write_text(
        "Study 1\n\nimage;type\n007;AA\n;\nb; Aa \nc;Mu\u0308ller\nd;NA\nTotal;4\n", "utf-8"
    )
    table = read_table(tmp_path / "t.csv", is_header)
    assert table.rows == [["007", "AA"], ["b", "Aa"], ["c", "Müller"], ["d", "NA"]]
    assert table.row_numbers == [4, 6, 7, 8]


def test_group_named_total_is_kept(tmp_path):
    (tmp_path / "t.csv").write_text("image,resection\n1,partial\n2,total\n")
    assert read_table(tmp_path / "t.csv", is_header).rows == [["1", "partial"], ["2", "total"]]


@pytest.mark.parametrize(("encoding", "line_number"), [("cp1252", 3), ("utf-16", 1)])
def test_other_encodings_are_rejected(tmp_path, encoding, line_number):
    (tmp_path / "t.csv").write_text("image,group\na,x\nb,Möller\n", encoding)
    with pytest.raises(InputError, match=f"line {line_number} is not valid UTF-8"):
        read_table(tmp_path / "t.csv", is_header)


def test_unclosed_quote_is_rejected(tmp_path):
    (tmp_path / "t.csv").write_text('image,group\na,"x\nb,y\n')
    with pytest.raises(InputError, match="row 2 opens a quotation mark"):
        read_table(tmp_path / "t.csv", is_header)


def test_workbook_is_read_from_the_sheet_with_the_header(tmp_path):
    rows = [["Title", None, None], [None] * 3, ["image", "group", "size"], [7, "NA", 0.5], ["007", "Möller", None]]
    with pandas.ExcelWriter(tmp_path / "t.xlsx") as writer:
        for name, cells in (("notes", [["text"]]), ("data", rows)):
            pandas.DataFrame(cells).to_excel(writer, sheet_name=name, header=False, index=False)
    table = read_table(tmp_path / "t.xlsx", is_header)
    assert table.rows == [["7", "NA", "0.5"], ["007", "Möller", ""]]
    assert table.row_numbers == [4, 5]


def test_headers_match_whole(tmp_path):
    (tmp_path / "t.csv").write_text("image,dose unit,Pixel_Size (µm),Group,group\n", "utf-8")
    table = read_table(tmp_path / "t.csv", is_header)
    assert table.find_column("unit") is None
    assert table.find_column("spacing", "pixel size") == 2
    with pytest.raises(InputError, match="'Group' and 'group'"):
        table.find_column("group")


@given(st.lists(st.text('ab=-,;"\n µ').map(str.strip), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_written_text_is_read_back(tmp_path_factory, cells, delimiter):
    path = tmp_path_factory.mktemp("tables") / "t.csv"
    write_table(["image", "text"], enumerate(cells), path, delimiter)
    assert [unescape_formula(row[1]) for row in read_table(path, is_header).rows] == cells


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,400", "2.5", "12,000.25"], [1400, 2.5, 12000.25]),
        (["1.400", "2,5", "12.000,25"], [1400, 2.5, 12000.25]),
        (["1\xa0400,5", "1,400", "\N{MINUS SIGN}3"], [1400.5, 1.4, -3]),
        (["1.400", "n/a", None], [1.4, np.nan, np.nan]),
        (["1,400", "1,000,000"], [1400, 1e6]),
        (["0,125", "1,400"], [0.125, 1.4]),
    ],
)
def test_numbers_in_spreadsheet_formats(cells, expected):
    assert parse_numbers("column", cells) == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("rows", ["1;1.400;0,5\n2;3;4\n", "1;1,400;0.5\n2;3;4\n"])
def test_other_columns_determine_the_decimal_mark(tmp_path, rows):
    assert read_graph(write_pair(tmp_path, "id;pos_x;pos_y\n" + rows)).nodes[0].tolist() == [0.5, 1400]


@pytest.mark.parametrize(
    "nodes", [NODES + "Total,3,4\n", NODES + "SUM:,,\n", "name,pos_x,pos_y\na,0,0\nb,3,4\nTotal,3,4"]
)
def test_total_row_is_not_a_node(tmp_path, nodes):
    edges = EDGES.replace("1,2,2", "0,1,2") if nodes.startswith("name") else EDGES + "Total,,2\n"
    assert read_graph(write_pair(tmp_path, nodes, edges)).nodes.tolist() == [[0, 0], [4, 3]]


@pytest.mark.parametrize(
    ("nodes", "edges", "message"),
    [
        (NODES + "Mean,1.5,2\n", EDGES, "'Mean' is not a node"),
        (NODES + "3,3,4\n", EDGES, "'3' is not a node"),
        (NODES + ",3,4\n", EDGES, "'' is not a node"),
        (NODES + '3,"1,400",4\n', EDGES, "may be 1400 or 1.400"),
        (NODES + "3,4\n", EDGES, "row 4 has 2 cells"),
        (NODES.replace("pos_x", "pos_x (um)"), EDGES.replace("radius", "radius (px)"), "in px, but the positions"),
        (NODES, EDGES.replace("radius", "radius (um)"), "an unknown unit"),
    ],
)
def test_ambiguous_tables_are_rejected(tmp_path, nodes, edges, message):
    with pytest.raises(InputError, match=message):
        read_graph(write_pair(tmp_path, nodes, edges))


def test_each_column_has_its_own_unit(tmp_path):
    nodes = "id,pos_x (um),pos_y (mm),dose unit\n1,0,0,nM\n2,3,0.004,nM\n"
    graph = read_graph(write_pair(tmp_path, nodes, "node1id,node2id,radius (nm),label\n1,2,500,3\n2,1,500,\n"))
    assert (graph.unit, graph.lengths.tolist(), graph.radius.tolist()) == ("um", [5, 5], [0.5, 0.5])
    assert graph.node_attributes["dose unit"].tolist() == ["nM", "nM"]
    assert graph.edge_attributes["label"].tolist() == [3, 0]


def test_positions_in_pixels_are_array_indices(tmp_path):
    path = write_pair(tmp_path, NODES.replace("pos_x", "pos_x (px)"))
    graph = read_graph(path, Grid((8, 6), (2, 2), unit="um"))
    assert (graph.nodes[1].tolist(), graph.radius.tolist()) == ([4, 3], [4])
