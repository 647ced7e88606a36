"""Recovery after a crash, training examples, and fine-tuning."""

import subprocess
import sys
import time

import numpy as np
import pytest
import torch

from graphdet.checkpoints import load_detector
from graphdet.editing import Document, add_to_dataset, delete_branch, learn, set_class
from graphdet.editing.fine_tuning import fine_tune
from graphdet.editing.recovery import list_abandoned_copies
from graphdet.errors import InputError
from graphdet.graph import Graph
from graphdet.io import Image, graph_to_record, read_graph, read_image, write_graph
from graphdet.io.cases import read_case
from graphdet.io.images import ImageSource
from graphdet.layouts import find_cases
from graphdet.progress import Cancelled
from graphdet.synthetic import generate_scene
from helpers import make_random_graph

CRASHING_SCRIPT = """
import os, pathlib, sys
from graphdet.editing import Document, set_class
from graphdet.io import read_graph
path = pathlib.Path(sys.argv[1])
document = Document(read_graph(path), "scan", path)
document.apply(set_class(document.graph, 0, "vein"))
os._exit(9)
"""


@pytest.fixture(autouse=True)
def isolate_recovery_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHDET_RECOVERY", str(tmp_path / "unsaved"))


@pytest.mark.slow
def test_edits_survive_a_crash_until_they_are_saved(tmp_path):
    path = tmp_path / "scan.json"
    graph = make_random_graph(0, (20, 30)).with_spacing((2, 1), "um")
    write_graph(graph.with_attributes({"a/b": np.arange(12.0)}, rules={"a/b": "sum"}), path)
    expected = graph_to_record(set_class(read_graph(path), 0, "vein"))
    assert subprocess.run([sys.executable, "-c", CRASHING_SCRIPT, path]).returncode == 9

    (copy,) = list_abandoned_copies()
    document = Document.from_recovery_copy(copy)
    assert document.graph.provenance["edits"] == {"set_class": 1}
    assert graph_to_record(document.graph) == expected
    assert document.path == path
    assert not document.is_saved
    assert not list_abandoned_copies()  # a second window must not restore it too
    with pytest.warns(UserWarning, match="cannot hold"):
        document.save(tmp_path / "scan.pkl")
    assert not document.is_saved
    assert document.can_overwrite_file
    write_graph(graph, path)  # as a second window would
    assert not document.can_overwrite_file
    document.save(path)
    assert graph_to_record(read_graph(path)) == expected
    assert not list((tmp_path / "unsaved").iterdir())


def test_undoing_to_the_saved_version_leaves_nothing_to_recover(tmp_path):
    document = Document(Graph([[0, 0, 0], [1, 1, 1]], [[0, 1]]), path=tmp_path / "scan.json")
    document.apply(delete_branch(document.graph, 0))
    assert document.recovery.read_graph().nodes.shape == (0, 3)
    document.undo()
    assert document.is_saved
    assert not document.recovery.path.exists()


@pytest.mark.parametrize("suffix", [".json", ".vtp"])
@pytest.mark.slow
def test_saved_file_counts_the_edits_that_were_not_undone(tmp_path, suffix):
    if suffix == ".vtp":
        pytest.importorskip("vtk")
    document = Document(make_random_graph(0, (20, 30)))
    document.apply(set_class(document.graph, 0, "vein"))
    document.apply(delete_branch(document.graph, 0))
    document.undo()
    document.save(tmp_path / f"scan{suffix}")
    assert read_graph(tmp_path / f"scan{suffix}").provenance["edits"] == {"set_class": 1}


def test_recovery_copy_restores_the_image_source(tmp_path):
    source = ImageSource(tmp_path.resolve() / "scan.tif", series=1, channel="GFP", axes="ZCYX")
    document = Document(make_random_graph(0, (20, 30)), image_source=source)
    document.update_recovery_copy()
    assert Document.from_recovery_copy(document.recovery).image_source == source


def test_doubt_is_shown_once_whatever_is_edited():
    nodes = [[row, column] for row in (0, 50, 100) for column in (0, 30)]
    document = Document(Graph(nodes, [[0, 1], [2, 3], [4, 5]], edge_score=[0.2, 0.1, 0.3]))
    assert document.pop_doubt().point[0] == 50
    document.apply(delete_branch(document.graph, 0))
    doubt = document.pop_doubt()
    assert (doubt.point[0], doubt.edge) == (100, 1)
    assert document.pop_doubt() is None


@pytest.mark.parametrize(
    ("shape", "dtype", "spacing", "unit"),
    [
        ((30, 40, 1), np.uint16, None, None),
        ((30, 40, 3), np.uint8, (0.5, 0.25), "mm"),
        ((30, 40, 1), np.int64, (2.0, 3.0), None),
        ((20, 30, 40, 1), np.float32, (5.0, 1.0, 2.0), "um"),
    ],
)
def test_checked_region_is_read_back_by_training(tmp_path, shape, dtype, spacing, unit):
    image = Image(np.random.default_rng(0).uniform(0, 200, shape).astype(dtype), spacing, unit=unit)
    spatial_dims = len(image.shape)
    graph = Graph([[10] * spatial_dims, [10] * (spatial_dims - 1) + [35]], [[0, 1]], [2.0], shape=image.shape).on_grid(
        image.grid
    )
    graph = set_class(graph, 0, "vein")
    region = (slice(4, 18),) * (spatial_dims - 1) + (slice(0, 21),)
    add_to_dataset(tmp_path, "my scan.v2", image, graph, region)

    (case,) = find_cases(tmp_path, "train")
    saved_image, saved_graph = read_case(case)
    assert np.array_equal(saved_image.pixels, image.pixels[region])
    assert (saved_image.spacing, saved_image.unit) == (spacing, unit)
    assert saved_graph.nodes.tolist() == [[6] * (spatial_dims - 1) + [10], [6] * (spatial_dims - 1) + [20.5]]
    assert saved_graph.radius == pytest.approx(graph.radius)
    assert saved_graph.edge_attributes["label"].tolist() == ["vein"]


def test_example_replaces_only_its_own_unedited_graph(tmp_path):
    image, graph = generate_scene("vessels-2d", 0, (70, 100))
    graph_path = add_to_dataset(tmp_path, "scan", image, graph)
    pruned = delete_branch(graph, 0)
    assert add_to_dataset(tmp_path, "scan", image, pruned) == graph_path
    assert len(read_graph(graph_path).edges) < len(graph.edges)
    assert add_to_dataset(tmp_path, "scan", *generate_scene("vessels-2d", 1, (70, 100))) != graph_path
    assert all(read_image(path).shape == (70, 100) for path in (tmp_path / "train/images").iterdir())
    write_graph(delete_branch(pruned, 0), graph_path)
    with pytest.raises(InputError, match="changed since"):
        add_to_dataset(tmp_path, "scan", image, graph)
    (tmp_path / "other/train/masks").mkdir(parents=True)
    with pytest.raises(InputError, match="labelled by masks"):
        add_to_dataset(tmp_path / "other", "scan", image, graph)


@pytest.mark.slow
def test_learning_can_be_cancelled_and_reports_its_failure(tmp_path):
    totals = []
    with pytest.raises(Cancelled):
        learn(tmp_path, "vessels-2d", 9, lambda done, total: totals.append(total), lambda: len(totals) > 1)
    assert totals == [540, 540]
    with pytest.raises(InputError, match=r"fine-tuning failed: .*absent.*model_2\.log"):
        learn(tmp_path, tmp_path / "absent.pth")
    assert not list(tmp_path.glob("models/*.safetensors"))


@pytest.mark.slow
def test_fine_tuning_changes_the_weights_and_learns_the_corrected_classes(tmp_path, monkeypatch):
    monkeypatch.setattr("graphdet.editing.fine_tuning._MAX_STEPS", 1)
    deadline = time.time() + 3600
    image, graph = generate_scene("vessels-2d", 0, (70, 100))
    first_path, second_path = str(tmp_path / "first.safetensors"), str(tmp_path / "second.safetensors")
    labels = np.resize(["vein", "artery", ""], len(graph.edges))
    add_to_dataset(tmp_path, "scan", image, graph.with_attributes(edges={"label": labels}))
    fine_tune("vessels-2d", str(tmp_path), first_path, deadline)
    original, fine_tuned = load_detector("vessels-2d"), load_detector(first_path)
    assert fine_tuned.classes == ("artery", "vein")
    assert not all(map(torch.equal, original.backbone.parameters(), fine_tuned.backbone.parameters()))

    # A class that the new examples lack is kept, and one that the model lacks is added.
    labels = np.resize(["vein", "capillary"], len(graph.edges))
    add_to_dataset(tmp_path, "scan", image, graph.with_attributes(edges={"label": labels}))
    fine_tune(first_path, str(tmp_path), second_path, deadline)
    assert load_detector(second_path).classes == ("artery", "vein", "capillary")
