import numpy as np
import pandas
import PIL.Image
import pytest
import tifffile
from scipy import stats

from graphdet.errors import InputError
from graphdet.graph import Graph
from graphdet.io import write_graph
from graphdet.progress import Cancelled
from graphdet.study import compare_groups, measure
from graphdet.study.methods import describe_provenance

VESSEL = Graph([[5, 0], [5, 10]], [[0, 1]], [2], shape=(10, 20))
STACK = Graph([[0, 5, 5], [8, 5, 5], [8, 5, 9]], [[0, 1], [1, 2]], [1, 1], shape=(10, 10, 10))
PREDICTED = dict(version="1.2", model="vessels-2d", model_sha256="ab" * 32, settings=dict(cut=0.5, gap=3), scale=1.0)


def test_graphs_files_and_directories_give_one_table(tmp_path):
    write_graph(VESSEL, tmp_path / "a.json")
    write_graph(VESSEL, tmp_path / "a.graphml")
    write_graph(VESSEL, tmp_path / "b_nodes.csv")
    (tmp_path / "notes.csv").write_text("image,group\na,x\n")
    assert measure(VESSEL)[["length", "unit"]].to_numpy().tolist() == [[10, "px"]]
    assert measure(str(tmp_path / "a.json"), "image", spacing=0.5, unit="microns")["density"].item() == 0.1
    progress_calls = []
    table = measure(tmp_path, progress=lambda *counts: progress_calls.append(counts))
    assert table[["image", "length"]].to_numpy().tolist() == [["a", 10], ["b", 10]]
    assert progress_calls[-1] == (2, 2)
    assert measure({"left": VESSEL}, roi=np.indices((10, 20))[1] < 4)["length"].item() == pytest.approx(3.5)
    with pytest.raises(Cancelled):
        measure([VESSEL, VESSEL], cancel=lambda: True)


def test_regions_keep_their_labels_across_images(tmp_path):
    is_left = np.indices((10, 20), np.uint8)[1] < 4
    colours = np.where(is_left[..., None], [0, 0, 255], [255, 0, 0]) * (np.arange(10) > 2)[:, None, None]
    rois = dict(both=np.where(is_left, 3, 7), only=~is_left * 7, mask=is_left * 255, colours=colours)
    for name, pixels in rois.items():
        PIL.Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / f"{name}.png")
    table = measure(dict.fromkeys(["both", "only", "mask_t0", "mask_t1"], VESSEL), "image", roi=tmp_path)
    assert list(table["region"]) == [3, 7, 7, 1, 1]
    assert list(table["total_length"]) == pytest.approx([3.5, 6.5, 6.5, 3.5, 3.5])
    assert "blue" in set(measure(VESSEL, roi=tmp_path / "colours.png")["region"])
    with pytest.raises(InputError, match="no image named 'graph'"):
        measure(dict(both=VESSEL, graph=VESSEL), roi=tmp_path)


def test_mixed_units_are_converted_before_filters_apply():
    in_um = VESSEL.with_spacing((2, 2), "um")
    table = measure([in_um.in_unit("mm"), in_um, in_um, Graph([], [])], "image", min_radius=3)
    assert list(table["total_length"]) == pytest.approx([20, 20, 20, 0])
    assert set(table["unit"]) == {"um"}
    assert measure(in_um, to_unit="mm")["volume"].item() == pytest.approx(np.pi * 16 * 20e-9)
    assert measure(VESSEL, spacing=500, unit="nm")[["length", "unit"]].to_numpy().tolist() == [[5, "um"]]
    assert "total_area" not in measure([Graph([], []), Graph([[1, 1, 1]], [])], "image")


@pytest.mark.parametrize(
    ("graphs", "options", "message"),
    [
        ([VESSEL.with_spacing((2, 2), "um"), VESSEL], {}, "cannot be pooled"),
        ([VESSEL.with_spacing((2, 2), "um"), VESSEL.with_spacing((2, 2))], {}, "cannot be pooled"),
        ([VESSEL, STACK], {}, "is 2D and 'graph 1' is 3D"),
        (VESSEL.with_spacing((2, 2), "um"), dict(unit="mm"), "`to_unit`"),
        (VESSEL, dict(min_radius=-1), "`min_radius` must be >= 0; got -1"),
        (STACK, dict(split_crossings=True), "needs a 2D graph"),
        (STACK, dict(spacing=(5, 1, 1)), r"traced with no spacing.*`spacing=\(5.0, 1.0, 1.0\)`"),
        (STACK.with_spacing((5, 1, 1)), dict(spacing=2), "traced with a spacing of 5 x 1 x 1"),
    ],
)
def test_invalid_inputs_are_refused(graphs, options, message):
    with pytest.raises(InputError, match=message):
        measure(graphs, **options)


def test_a_graph_that_extends_beyond_its_image_is_clipped(tmp_path):
    PIL.Image.new("L", (20, 10)).save(tmp_path / "a.png")
    with pytest.warns(UserWarning, match="only the part inside"):
        table = measure(Graph([[5, -0.5], [5, 30]], [[0, 1]]), "image", image=tmp_path / "a.png")
    assert table["density"].item() == pytest.approx(0.1)


def test_an_anisotropic_image_or_table_is_refused_for_a_stack_traced_without_spacing(tmp_path):
    metadata = dict(spacing=5, unit="um", axes="ZYX")
    tifffile.imwrite(tmp_path / "a.tif", np.zeros(STACK.shape, "u1"), imagej=True, resolution=(1, 1), metadata=metadata)
    (tmp_path / "groups.csv").write_text("image,spacing (um)\na,5 x 1 x 1\n")
    for options in (dict(image=tmp_path / "a.tif"), dict(groups=tmp_path / "groups.csv")):
        with pytest.raises(InputError, match="traced with no spacing"):
            measure({"a": STACK}, **options)


def test_a_spacing_is_accepted_where_the_radii_stay_valid():
    assert list(measure(STACK.with_spacing((5, 1, 1)).replace(radius=[1, 1]), spacing=(10, 2, 2))["radius"]) == [2]
    assert measure(STACK.replace(radius=None), spacing=(5, 1, 1))["length"].item() == 44
    with pytest.warns(UserWarning, match="only estimates"):
        imported = measure(STACK.replace(shape=None), "profile", spacing=(4, 1, 1))
    assert list(imported["radius"]) == pytest.approx([1, 2])
    fractions = [measure(VESSEL, "image", spacing=spacing)["area_fraction"].item() for spacing in (None, (5, 0.3))]
    assert fractions[0] == pytest.approx(fractions[1])


def test_calibre_columns_align_across_images():
    graphs = [VESSEL.replace(radius=radius) for radius in ([8], [1], None)]
    table = measure(graphs, "image").filter(like="length_diameter")
    assert list(table) == ["length_diameter_2_to_4", "length_diameter_16_to_32"]
    np.testing.assert_array_equal(table, [[0, 10], [10, 0], [np.nan, np.nan]])


def test_an_absent_class_has_no_length_but_an_unlabelled_graph_has_an_unknown_one():
    artery, vein = (VESSEL.with_attributes(edges={"label": [label]}) for label in ("artery", "vein"))
    table = measure([artery, vein, VESSEL], "image")
    np.testing.assert_array_equal(table["total_length[vein]"], [0, 10, np.nan])
    np.testing.assert_array_equal(table["length_diameter_4_to_8[vein]"], [0, 10, np.nan])
    np.testing.assert_array_equal(table["mean_radius[vein]"], [np.nan, 2, np.nan])


def test_neurites_are_measured_from_the_surface_of_the_soma():
    nodes = [[0, 0], [0, 10], [0, 60], [0, -10], [0, -60], [30, -60], [-30, -90]]
    neuron = Graph(nodes, [[0, 1], [1, 2], [0, 3], [3, 4], [4, 5], [4, 6]], [1, 1, 1, 1, 3, 1])
    neuron = neuron.with_attributes(edges={"soma_link": [True, False, True, False, False, False]})
    counts = measure(neuron, "image")[["branches", "end_points", "components", "loops"]]
    assert counts.to_numpy().tolist() == [[4, 3, 1, 0]]
    branches = measure(neuron)
    assert list(branches["length"]) == pytest.approx([50, 50, 30, 30 * 2**0.5])
    assert list(branches["strahler"]) == [1, 2, 1, 1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (dict(model="roads"), "mixes models.*'b' has the model roads"),
        (dict(model_sha256="cd" * 32), "mixes models.*SHA-256 cdcd"),
        (dict(settings=dict(cut=0.7, gap=3)), "mixes settings.*'a' has cut=0.5; 'b' has cut=0.7\\.$"),
        (dict(channel=1), "mixes settings.*'b' has channel=1"),
        (dict(scale=[0.5, 0.5]), "mixes scales: 'a' has scale 1; 'b' has scale 0.5"),
        (dict(confidence=0.1, low_confidence=True), "low confidence in 'b'"),
    ],
)
def test_mixed_provenance_gives_one_warning(changes, message):
    graphs = dict(a=VESSEL.replace(provenance=PREDICTED), b=VESSEL.replace(provenance=PREDICTED | changes))
    with pytest.warns(UserWarning, match=message) as records:
        measure(graphs)
    assert len(records) == 1


@pytest.mark.filterwarnings("error::UserWarning")
def test_confidence_is_a_column_and_differences_in_it_give_no_warning():
    provenances = [PREDICTED | dict(confidence=0.9), PREDICTED | dict(confidence=0.8, scale=[1, 1]), {}]
    table = measure([VESSEL.replace(provenance=provenance) for provenance in provenances], "image")
    np.testing.assert_array_equal(table["confidence"], [0.9, 0.8, np.nan])
    assert table["low_confidence"].tolist() == [False, False, pandas.NA]


def test_the_methods_state_each_procedure():
    from_mask = dict(version="1.1", mask2graph=dict(min_spur=6, label=None), edits=dict(delete=2))
    assert describe_provenance([PREDICTED, PREDICTED | dict(scale=2), from_mask, {}]) == [
        "2 graphs were predicted by graphdet 1.2 with the model vessels-2d (SHA-256 abababababab) and the settings "
        "cut=0.5, gap=3, at scale 1 (n = 1), scale 2 (n = 1).",
        "1 graph was extracted from segmentation masks by graphdet 1.1 with mask2graph and the settings min_spur=6.",
        "1 graph was not stored with a record of the method.",
        "1 graph was then edited (delete=2).",
    ]


def test_groups_are_compared_by_welch_test_with_one_observation_per_image():
    first, second, third = [1.0, 2, 4], [5.0, 9, 6, 12], [2.0, 2.5]
    summary = pandas.DataFrame(dict(image=range(9), group=list("aaabbbbcc"), density=first + second + third))
    summary["mean_radius"] = 1.0
    summary["mean_tortuosity[vein]"] = [1, 2, 3, 1, 2, 3, 2, 1, 3]
    table = compare_groups(summary[:7]).set_index(["measurement", "group"])
    p_value = stats.ttest_ind(first, second, equal_var=False).pvalue
    assert table.loc["density", "b"].tolist() == pytest.approx([4, 8, np.std(second, ddof=1), p_value, 2 * p_value])
    assert table.loc["mean_radius"]["p"].isna().all()
    assert list(table.loc["mean_tortuosity[vein]"]["mean"]) == [2, 2]
    three_groups = compare_groups(summary, ["density"])
    assert three_groups["p"][0] == pytest.approx(stats.f_oneway(first, second, third, equal_var=False).pvalue)
    with pytest.raises(InputError, match="one row for each image"):
        compare_groups(pandas.concat([summary, summary]))
