import contextvars
import os
import pickle
import shutil
import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import SimpleITK
import zarr

from graphdet.errors import InputError
from graphdet.io.file_sets import compute_file_fingerprint
from graphdet.io.outputs import OutputGuard
from graphdet.utils import cache
from graphdet.utils.atomic import write_json


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    for name in ("m1/scan.png", "m2/scan.png"):
        write_file(tmp_path / "project" / name, name)
    monkeypatch.chdir(tmp_path / "project")


def write_file(path, text="user data"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")


def write_result(output, inputs="m1/scan.png", overwrite=False, named=True):
    with OutputGuard(inputs, overwrite).reserve(output, named=named):
        Path(output).unlink(missing_ok=True)
        write_file(output, f"from {inputs}")


@pytest.mark.parametrize("name", ["a.json", "a.vtp", "a.png", "a.nii.gz", "a.csv", "a.html"])
def test_a_result_is_replaced_only_from_its_own_input_and_unedited(name):
    output = Path("output", name)
    write_result(output, named=False)
    write_result(output, Path("m1/scan.png").absolute(), named=False)
    with pytest.raises(InputError, match="result of another input"):
        write_result(output, "m2/scan.png", named=False)
    write_file(output, "edited")
    with pytest.raises(InputError, match="changed since"):
        write_result(output)
    write_result(output, "m2/scan.png", overwrite=True)
    write_result(output, "m2/scan.png", named=False)
    assert os.listdir("output") == [name]


@pytest.mark.parametrize("name", ["a.json", "a.PNG", "a.pth", "a.csv", "a.tsv", "a.html", "a.svg", "a.pdf"])
def test_a_file_that_graphdet_did_not_write_is_kept(name):
    write_file(name, "image,group\na,control\n")
    with pytest.raises(InputError, match=r"not known.*`overwrite=True`"):
        write_result(name)
    assert Path(name).read_text() == "image,group\na,control\n"
    write_file(name, "")
    write_result(name)


@pytest.mark.parametrize(
    ("name", "text", "is_kept"),
    [
        ("a.json", "{}", True),
        ("a.csv", "title\nid;Pos_X;pos_y\n", True),
        ("a.csv", '\ufeff"node1","node2"\n', True),
        ("a.csv", "branch,length\n", False),
        ("a.html", "x", False),
    ],
)
def test_a_named_result_of_another_input_is_replaced_only_if_it_is_a_report(name, text, is_kept):
    with OutputGuard("m2/scan.png").reserve(name):
        write_file(name, text)
    with pytest.raises(InputError, match="another input") if is_kept else nullcontext():
        write_result(name)
    assert (Path(name).read_text(encoding="utf-8") == text) == is_kept


def test_an_input_is_never_replaced_under_any_name():
    os.symlink("m1/scan.png", "soft.png")
    os.link("m1/scan.png", "hard.png")
    os.symlink("m1", "linked")
    SimpleITK.WriteImage(SimpleITK.Image(4, 4, 4, SimpleITK.sitkUInt8), "v.mhd")
    write_file("g_vertices.csv")
    write_file("g_Edges.csv")
    write_file("s.zarr/0/0")
    outputs = OutputGuard(["m1/scan.png", None, "v.mhd", "g_vertices.csv", "s.zarr", "m2"], overwrite=True)
    names = ["soft.png", "hard.png", "linked/scan.png", "m2/../m1/scan.png", "v.raw", "g_Edges.csv", "m2/scan.png"]
    for name in [*names, "s.zarr", "s.zarr/new.json"]:
        with pytest.raises(InputError, match="is an input"):
            outputs.reserve(name)


def test_both_tables_of_a_graph_are_reserved():
    write_file("edges.csv")
    with pytest.raises(InputError, match=r"edges\.csv exists"):
        OutputGuard("m1/scan.png").reserve_graph("nodes.csv")


def test_two_results_cannot_share_a_name():
    outputs = OutputGuard("m1/scan.png", overwrite=True)
    outputs.reserve("output/Scan.csv")
    with pytest.raises(InputError, match="two results"):
        outputs.reserve("output/scan.csv")


def test_a_copied_project_a_grown_study_and_results_among_the_inputs_run_again(monkeypatch):
    write_result("m1/all.png", ["m1"])
    write_result("m1/all.png", ["m1", "m2"])
    shutil.copytree(".", "../copy", copy_function=shutil.copyfile)
    monkeypatch.chdir("../copy")
    write_result("m1/all.png", ["m1", "m2"])
    with pytest.raises(InputError, match="another input"):
        write_result("m1/all.png", ["m1"])


def test_a_result_is_known_without_the_cache(monkeypatch):
    try:
        os.setxattr("m1", "user.test", b"")
    except AttributeError, OSError:
        pytest.skip("needs extended attributes")
    monkeypatch.setenv("GRAPHDET_CACHE", "m1/scan.png/unwritable")
    write_result("a.json")
    write_result("a.json")
    with pytest.raises(InputError, match="another input"):
        write_result("a.json", "m2/scan.png")


@pytest.mark.parametrize("kill_point", ["before writing", "before renaming", "after renaming"])
@pytest.mark.parametrize("is_edited", [False, True])
def test_after_a_kill_only_an_unedited_result_is_replaced(monkeypatch, kill_point, is_edited):
    def write_without_exit():
        path = pickle.loads(pickle.dumps(OutputGuard("m1/scan.png").reserve("a.json"))).__enter__()
        with monkeypatch.context() as patch:
            if kill_point == "before renaming":
                patch.setattr(os, "replace", lambda *paths: None)
            if kill_point != "before writing":
                write_json("second run", path)

    write_result("a.json")
    contextvars.copy_context().run(write_without_exit)
    if is_edited:
        write_file("a.json", "edited")
    with pytest.raises(InputError, match="changed since") if is_edited else nullcontext():
        write_result("a.json")
    assert Path("a.json").read_text() == ("edited" if is_edited else "from m1/scan.png")


def test_a_failed_write_does_not_adopt_the_old_file():
    write_file("a.json")
    with pytest.raises(ZeroDivisionError), OutputGuard("m1/scan.png", overwrite=True).reserve("a.json"):
        raise ZeroDivisionError
    with pytest.raises(InputError, match="not known"):
        write_result("a.json")


def test_a_file_that_appears_during_the_work_is_kept():
    reservation = OutputGuard("m1/scan.png").reserve("a.json")
    write_file("a.json")
    with pytest.raises(InputError, match="exists"), reservation:
        pass


def test_the_fingerprint_changes_with_any_part():
    store = zarr.create_array("a.zarr", data=np.ones((4, 4), np.uint8), compressors=None)
    SimpleITK.WriteImage(SimpleITK.Image(4, 4, 4, SimpleITK.sitkUInt8), "v.mhd")
    changes = {
        "a.zarr": lambda: store.__setitem__((0, 0), 2),
        "v.mhd": lambda: Path("v.raw").write_bytes(bytes([1] * 64)),
        "m1": lambda: write_file("m1/scan.png"),
    }
    for name, change in changes.items():
        before = compute_file_fingerprint(Path(name))
        assert compute_file_fingerprint(Path(name)) == before
        change()
        assert compute_file_fingerprint(Path(name)) != before


def test_the_cache_drops_idle_entries_and_then_the_least_recently_used(monkeypatch):
    def add_entry(key, idle_days, child="."):
        path = cache.get_cache_directory("graphs") / key
        write_file(path / child, "x" * 100_000)
        os.utime(path, (time.time() - idle_days * 86400,) * 2)
        return path

    requested, idle, unrelated = add_entry("a" * 32, 90), add_entry("b" * 32, 40, "file"), add_entry("notes.txt", 90)
    recent, older, active = add_entry("c" * 32, 2), add_entry("d" * 32, 3), add_entry("e" * 32, 0)
    assert cache.get_cache_path("graphs", requested.name) == requested
    assert set(idle.parent.iterdir()) == {requested, unrelated, recent, older, active}
    monkeypatch.setattr(cache, "_MAX_BYTES_PER_KIND", 350_000)
    cache.prune_cache("graphs")
    assert set(idle.parent.iterdir()) == {requested, unrelated, recent, active}
