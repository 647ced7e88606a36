from pathlib import Path

import pytest

from graphdet.io.names import match_items, match_names


def test_a_loose_match_never_takes_the_entry_of_another_name():
    paths = {name: Path(f"{name}.json") for name in ("m1", "m10", "m01", "a-b", "x 1.5", "c", "c_mask")}
    entries = ["m10.png", "m1.png", "A_B_roi.tif", "x 1.5", "x 1.05", "c_seg"]
    assert match_names(paths, entries) == {"m10": 0, "m1": 1, "a-b": 2, "x 1.5": 3}


def test_directories_distinguish_equal_names():
    paths = {"wt_s_json": Path("/d/wt/s.json"), "ko_s_json": Path("/d/ko/s.json"), "b_t_png": Path("b_t_png.json")}
    assert match_names(paths, ["ko/s.tif", "wt\\s", "b/t.png"]) == {"ko_s_json": 0, "wt_s_json": 1, "b_t_png": 2}
    assert not match_names(paths, ["s"])


@pytest.mark.parametrize(
    ("name", "other", "is_match"),
    [
        ("AOI_2_Vegas_img7", "SN3_roads_train_AOI_2_Vegas_PS-RGB_img7", True),
        ("AOI_2_Vegas_img7", "roads_img7", True),
        ("AOI_2_Vegas_img7", "AOI_3_Paris_img7", False),
        ("AOI_2_Vegas_img7", "AOI_2_Vegas_img70", False),
        ("control_img7", "treated_img7", False),
        ("Image_11L", "Image_11L_1stHO", True),
        ("21_training", "21_manual1", True),
        ("train_001", "test_001", False),
    ],
)
def test_the_naming_conventions_of_public_datasets(name, other, is_match):
    assert bool(match_items([name], {other: "item"})) == is_match
