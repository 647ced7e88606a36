from pathlib import Path

import pandas
import pytest

from graphdet.errors import InputError
from graphdet.graph import Graph
from graphdet.study.groups import read_groups

GRAPHS = {"m1": Path("out/m1.json"), "007": Path("out/007.json"), "c": Path("out/c.json")}


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text, encoding="utf-8"):
        (tmp_path / "groups.csv").write_bytes(text.encode(encoding))
        return read_groups(tmp_path / "groups.csv", GRAPHS)

    return write_and_read


def get_groups(table):
    return {name: row.group for name, row in table.rows.items()}


@pytest.mark.parametrize(
    "text",
    [
        "image,group\nm1,wild type\n007,KO",
        "\ufeffStudy of 3 May;;\r\n;;\r\n File Name ;Notes;Genotype\r\nM1.ome.tif;a, b;wild type \r\n;;\r\n7;;KO\r\n",
        "Group\tImage_ID\nwild type\tC:\\data\\m1.nii.gz\nKO\t007_mask.png\n",
        "m1,wild type\n007,KO\n",
        "Animal ID,Filename,Treatment,Sex\nx,m1,wild type,f\ny,007,KO\n",
        "sample,diet\nm1,wild type\n007,KO\nm1,wild type\n",
        "image,age group,condition\nm1,old,wild type\n007,old,KO\n",
    ],
)
def test_common_table_layouts_give_the_same_groups(read_text, text):
    table = read_text(text)
    assert get_groups(table) == {"m1": "wild type", "007": "KO"}
    assert not table.unmatched
    assert not table.warnings


@pytest.mark.parametrize(
    "labels", [["AA", "Aa", "aa"], ["Müller", "Möller", "NA"], ["01", "1", "1.0"], ["+/+", "-/-", "-"]]
)
def test_group_labels_are_exact_text(read_text, tmp_path, labels):
    expected = dict(zip(GRAPHS, labels))
    table = read_text("image,genotype\n" + "".join(f"{name},{label}\n" for name, label in expected.items()))
    assert get_groups(table) == expected
    assert ["letter case" in message for message in table.warnings] == ([True] if "AA" in labels else [])
    pandas.DataFrame(expected.items(), columns=["image", "genotype"]).to_excel(tmp_path / "groups.xlsx", index=False)
    assert get_groups(read_groups(tmp_path / "groups.xlsx", GRAPHS)) == expected


def test_another_encoding_is_refused(read_text):
    with pytest.raises(InputError, match=r"groups\.csv.*UTF-8"):
        read_text("image,group\nm1,Müller\n007,Möller\n", "cp1252")


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("spacing;unit", "5 0.5 0.5;microns"),
        ("Voxel size (µm)", "5 x 0,5 x 0,5"),
        ("spacing", "(5, 0.5, 0.5) µm"),
        ("voxel size (x, y, z) in µm", "0.5 x 0.5 x 5"),
        ("spacing_um", "5x.5x5e-1"),
        ("spacing_x;spacing_y;spacing_z;units", "0,5;0,5;5;um"),
        ("pixel size (µm/px);z step (mm)", "0.5;0.005"),
        ("dx [um];dy [um];dz [um]", "0.5;0.5;5"),
        ("Pixel Width;Pixel Height;Voxel Depth;Unit", "0.5;0.5;5;µm"),
        ("PhysicalSizeX;PhysicalSizeY;PhysicalSizeZ;spacing unit", "0.5;0.5;5;um"),
        ("pixel size (px/um);z-step (um)", "2;5"),
        ("pixels per micron;slice thickness", "2;5 um"),
        ("um/px;Z step size (nm)", "0.5;5000"),
        ("pixel size;z step", "2 px/µm;5 µm"),
        ("spacing;unit", "0.2 x 2 x 2;px/um"),
        ("spacing (um);dose;dose unit", "5 0.5 0.5;5;nM"),
        ("spacing (um);dose;unit", "5 0.5 0.5;5;nM"),
        ("dose unit;spacing;unit;time step;Dx", "mM;5 0.5 0.5;um;30;glaucoma"),
    ],
)
def test_spacing_notations_give_the_same_spacing(read_text, header, cells):
    rows = read_text(f"image;group;{header}\nm1;a;{cells}\n007;b\n").rows
    graph = rows["m1"].spacing.apply(Graph([[0, 0, 0]], []))
    assert graph.spacing == pytest.approx((5, 0.5, 0.5))
    assert graph.unit == "um"
    assert not rows["007"].spacing.sizes


def test_user_columns_are_kept_and_never_read_as_a_spacing(read_text):
    table = read_text("image,group,unit,step,resolution,line spacing,note,note\nm1,a,nM,3,high,2,x,007\n")
    expected = {"unit": "nM", "step": "3", "resolution": "high", "line spacing": "2", "note": "x", "note_8": "007"}
    assert table.rows["m1"].user_columns == expected
    assert vars(table.rows["m1"].spacing) == dict(sizes=(), unit=None)
    assert ["'line spacing'" in message for message in table.warnings] == [True]


def test_spacing_x_follows_the_affine(read_text):
    spacing = read_text("image,spacing x,spacing y,spacing z\nm1,1,2,3\n").rows["m1"].spacing
    assert spacing.apply(Graph([[0, 0, 0]], [])).spacing == (3, 2, 1)
    affine = [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    assert spacing.apply(Graph([[0, 0, 0]], [], affine=affine)).spacing == (1, 2, 3)
    with pytest.raises(InputError, match="no spacing along z"):
        read_text("image,pixel size\nm1,2\n").rows["m1"].spacing.apply(Graph([[0, 0, 0]], []))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,group\nm1,a\n007,\n", "'007' has no group"),
        ("image,group\nm1,a\nm1,A\n", "two different rows for 'm1'"),
        ("image,sex,diet\nm1,f,a\n", "is called 'group'"),
        ("image,group,Group\nm1,f,a\n", "both name the group"),
        ("image;group;spacing\nm1;a;2,2\n", "one number or two"),
        ("image;group;px/mm\nm1;a;1,400\n", "may be 1400 or 1.400"),
        ("image,group,spacing\nm1,a,-1\n", "'m1', the spacing '-1'"),
        ("image,group,spacing\nm1,a,1 furlong\n", "not a unit"),
        ("image,group,spacing\nm1,a,1 ?m\n", "not a unit"),
        ("image,group,pixel size (?m)\nm1,a,1\n", "unknown unit"),
        ("image,group,pixel size,dose,unit\nm1,a,1,5,nM\n", "concentration"),
        ("image,group,pixel size (um),unit\nm1,a,1,mm\n", "contradicts"),
        ("image,group,pixel size (um),px/um\nm1,a,1,2\n", "different spacings"),
        ("image,group,spacing\nm1,a,0,5\n", "cells"),
        ("", "no header"),
    ],
)
def test_an_ambiguous_table_is_refused(read_text, text, message):
    with pytest.raises(InputError, match=message):
        read_text(text)
