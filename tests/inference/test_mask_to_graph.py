import numpy as np
import PIL.Image
import pytest
import zarr

from graphdet.errors import InputError
from graphdet.graph import Graph, rasterize
from graphdet.graph.topology import compute_betti_numbers
from graphdet.inference import mask_job
from graphdet.inference.mask_to_graph import mask_to_graph
from graphdet.progress import Cancelled
from graphdet.synthetic.networks import make_vessel_network
from helpers import list_segments


def draw_network(shape, extra_radius=0):
    truth = make_vessel_network(np.random.default_rng(3), shape)
    return rasterize(truth.replace(radius=truth.radius + extra_radius), shape) > 0.5


def draw_line(start, end, radius=3):
    return rasterize(Graph([start, end], [[0, 1]], [radius]), (80, 100)) > 0.5


def compute_totals(graph):
    return graph.lengths.sum(), graph.radius**2 @ graph.lengths, (graph.degrees > 2).sum()


def test_files_and_arrays_give_one_graph(tmp_path):
    mask = draw_network((90, 120))
    PIL.Image.fromarray(mask).save(tmp_path / "a.png")
    expected = mask_to_graph(mask, (2, 3), unit="um")
    assert expected.unit == "um"
    assert expected.shape == mask.shape
    assert len(expected.edges) > 5
    lazy = zarr.array(mask * np.uint8(255))
    for encoding in (tmp_path / "a.png", str(tmp_path / "a.png"), mask[..., None] * [0, 200, 0], mask.tolist(), lazy):
        graph = mask_to_graph(encoding, (2, 3), unit="um")
        assert list_segments(graph) == list_segments(expected)
        assert graph.radius == pytest.approx(expected.radius)


def test_true_is_foreground_however_much_there_is():
    mask = np.ones((20, 200), bool)
    mask[0] = mask[-1] = False
    assert mask_to_graph(mask).radius == pytest.approx([9], abs=0.2)


@pytest.mark.parametrize("mask", [3, [1, 0], np.zeros((2,) * 5), np.zeros((0, 4))])
def test_an_array_of_other_dimensions_is_refused(mask):
    with pytest.raises(InputError, match="2 or 3 axes"):
        mask_to_graph(mask)


def test_labels_become_an_edge_attribute():
    labels = draw_line((40, -9), (40, 109)) * np.where(np.arange(100) < 70, 2, 5)
    labels[draw_line((-9, 30), (89, 30))] = 7  # passes over label 2
    graph = mask_to_graph(labels)
    lengths = np.bincount(graph.edge_attributes["label"], graph.lengths)
    assert lengths[[2, 5, 7]] == pytest.approx([70, 30, 80], abs=1.5)
    assert len(graph.edges) == 5
    assert mask_to_graph(labels, label=7).lengths == pytest.approx([80])

    colours = np.zeros((80, 100, 3), np.uint8)
    colours[labels == 2, 0] = colours[labels == 7, 2] = 255
    assert set(mask_to_graph(colours).edge_attributes["label"]) == {"red", "blue"}


@pytest.mark.parametrize(
    ("shape", "spacing", "extra_radius", "pixels"),
    [((700, 900), None, 0, 1 << 17), ((700, 900), (1, 2), 9, 1 << 17), ((40, 200, 330), (2, 1, 1), 1, 1 << 20)],
)
@pytest.mark.parametrize("tolerance", [1, None])
@pytest.mark.slow
def test_windows_give_the_measurements_of_the_unsplit_mask(
    monkeypatch, shape, spacing, extra_radius, pixels, tolerance
):
    mask = draw_network(shape, extra_radius)
    unsplit = mask_to_graph(mask, spacing, tolerance)
    monkeypatch.setattr(mask_job, "WINDOW_PIXELS", pixels)
    steps = []
    stitched = mask_to_graph(mask, spacing, tolerance, progress=lambda *counts: steps.append(counts))
    assert steps[-1][0] == steps[-1][1] > 2
    assert stitched.grid == unsplit.grid
    assert compute_totals(stitched) == pytest.approx(compute_totals(unsplit), rel=0.01)
    assert compute_betti_numbers(stitched) == compute_betti_numbers(unsplit)


def test_a_cancelled_run_resumes_unless_the_options_have_changed(monkeypatch, tmp_path):
    monkeypatch.setattr(mask_job, "WINDOW_PIXELS", 1 << 19)
    np.save(tmp_path / "a.npy", np.tile(draw_network((300, 300)), (2, 7)))
    steps, messages = [], []
    options = dict(resume_dir=tmp_path / "windows", progress=lambda done, _: steps.append(done), notify=messages.append)
    with pytest.raises(Cancelled):
        mask_to_graph(tmp_path / "a.npy", cancel=lambda: steps[-1] == 2, **options)
    resumed = mask_to_graph(tmp_path / "a.npy", **options)
    assert steps[:3] == [0, 1, 2]
    assert steps[3] in (2, 3)  # the next window may have been in progress
    assert f"resuming with {steps[3]} of" in messages[0]
    assert list_segments(resumed) == list_segments(mask_to_graph(tmp_path / "a.npy"))
    mask_to_graph(tmp_path / "a.npy", min_spur=3, **options)
    assert len(messages) == 1
