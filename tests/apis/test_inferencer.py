from unittest.mock import Mock

import numpy as np
import pytest
import torch
import zarr
from scipy import ndimage

from graphdet.apis import GraphInferencer
from graphdet.errors import InputError
from graphdet.graph import Graph
from graphdet.graph.crop import flip_graph
from graphdet.io import Image, graph_to_record, read_image
from graphdet.io.images.raw_array import RawImageArray
from graphdet.models.detectors import GraphDetector
from graphdet.models.detectors.base import Prediction, list_flip_axes
from graphdet.progress import Cancelled
from helpers import list_segments


class BarFinder(GraphDetector):
    """Finds each bright straight bar along the last axis exactly."""

    def _forward(self, inputs):
        return (inputs[:, 0] > inputs.max() / 2).cpu().numpy()

    def loss_from(self, outputs, targets):
        raise NotImplementedError

    def decode(self, outputs, size):
        graphs = []
        for mask in outputs:
            bars = ndimage.find_objects(ndimage.label(mask)[0])
            ends = [
                [*((axis_slice.start + axis_slice.stop - 1) / 2 for axis_slice in box[:-1]), end - 0.5]
                for box in bars
                for end in (box[-1].start, box[-1].stop)
            ]
            radius = [(box[0].stop - box[0].start) / 2 for box in bars]
            graphs.append(Graph(ends, np.arange(len(ends)).reshape(-1, 2), radius, shape=size))
        return graphs


def make_bar(shape, across):
    image = np.zeros(shape, np.uint16)
    image[(*across, slice(2, -4))] = 900
    return image


@pytest.mark.parametrize("flips", [False, True])
@pytest.mark.parametrize("shape", [(50, 230), (5, 14), (20, 30, 70)])
def test_a_bar_through_many_windows_is_one_edge(shape, flips):
    across = (3, 21)[: len(shape) - 1]
    graph = GraphInferencer(BarFinder((16, 24, 20)[: len(shape)]), flips=flips)(
        make_bar(shape, across), (2,) * len(shape)
    )
    assert list_segments(graph) == [[(*across, 1.5), (*across, shape[-1] - 4.5)]]
    assert graph.radius == pytest.approx([1])
    assert graph.shape == shape


def test_vesselmerger_leaves_a_node_at_each_seam():
    graph = GraphInferencer(BarFinder((16, 24)), stitcher=dict(type="Vesselmerger"))(make_bar((20, 70), (3,)))
    assert sorted(graph.nodes[:, 1]) == [1.5, 23.5, 47.5, 65.5]
    assert len(graph.edges) == 3


@pytest.mark.parametrize(
    ("options", "radius"), [(dict(spacing=(0.5, 0.5)), 1), (dict(scale=0.5), 2), (dict(scale=2), 2)]
)
def test_resampling_returns_to_the_images_own_pixels(options, radius):
    graph = GraphInferencer(BarFinder((64, 24), spacing=(1, 1)))(make_bar((30, 100), (slice(8, 12),)), **options)
    assert list_segments(graph) == [[(9.5, 1.5), (9.5, 95.5)]]
    assert graph.radius == pytest.approx([radius])


def test_spacings_in_different_units_are_not_guessed_at():
    with pytest.raises(InputError, match="different units"):
        GraphInferencer(BarFinder((16, 16), spacing=(2, 2)))(np.eye(20), spacing=(0.002, 0.002))


def test_a_model_without_a_spacing_sees_cubes_and_radii_are_physical():
    graph = GraphInferencer(BarFinder((64, 24)))(make_bar((30, 100), (slice(8, 12),)), spacing=(4, 1), unit="um")
    assert list_segments(graph) == [[(9.5, 1.5), (9.5, 95.5)]]
    assert graph.radius == pytest.approx([8])
    assert graph.unit == "um"


@pytest.mark.parametrize("nodata", [np.nan, -9999])
def test_declared_no_data_has_no_edges_and_lies_outside_the_field_of_view(nodata):
    class LineDrawer(BarFinder):
        def decode(self, outputs, size):
            return [Graph([[4, 3], [4, 20], [26, 3], [26, 20]], [[0, 1], [2, 3]], shape=size) for _ in outputs]

    pixels = np.random.default_rng(0).random((32, 24, 1))
    pixels[24:] = pixels[4, 3] = nodata  # a single missing pixel costs no edge
    graph = GraphInferencer(LineDrawer((32, 24)))(Image(pixels, nodata=-9999))
    assert list_segments(graph) == [[(4, 3), (4, 20)]]
    np.testing.assert_array_equal(graph.field_of_view, pixels[..., 0] >= 0)


def test_a_detector_that_overrides_predict_or_predictions_is_obeyed():
    class Overriding(BarFinder):
        def predictions(self, outputs, size, settings):
            pairs = super().predictions(outputs, size, settings)
            return [Prediction(candidates, graph.with_lengths_scaled(2)) for candidates, graph in pairs]

        def predict(self, inputs, data_samples=None, test_cfg=None):
            samples = super().predict(inputs, data_samples, test_cfg)
            for sample in samples:
                sample.pred_graph = sample.pred_graph.with_lengths_scaled(3)
            return samples

    assert GraphInferencer(Overriding((16, 24)))(make_bar((20, 70), (3,))).radius == pytest.approx([3])


@pytest.mark.parametrize("shape", [(50, 130), (21, 30, 70)])
def test_a_canonical_orientation_maps_the_graph_back(shape):
    across = (3, 21)[: len(shape) - 1]
    inferencer = GraphInferencer(BarFinder((16, 24, 20)[: len(shape)]), test_cfg=dict(canonical_orientation=True))
    for axes in list_flip_axes(len(shape)):
        graph = flip_graph(inferencer(np.flip(make_bar(shape, across), axes)), axes, shape)
        assert list_segments(graph) == [[(*across, 1.5), (*across, shape[-1] - 4.5)]]


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("out of memory"), RuntimeError("a fault in the model")])
def test_a_model_error_is_not_reported_as_an_image_error(error, tmp_path, monkeypatch):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).random((1500, 1500), np.float32))
    inferencer = GraphInferencer("vessels-2d")
    monkeypatch.setattr(inferencer.detector, "_forward", Mock(side_effect=error))
    for scale in (None, 1):  # in the plan's probes, and in the forward stage
        with pytest.raises(type(error)) as raised:
            inferencer(tmp_path / "a.npy", scale=scale)
        assert raised.value is error


def test_the_command_reports_lack_of_memory_as_that(cli_error, tmp_path, monkeypatch):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).random((40, 50)))
    monkeypatch.setattr("graphdet.models.detectors.Tracer._forward", Mock(side_effect=torch.OutOfMemoryError()))
    message = cli_error("predict", tmp_path / "a.npy", "--model", "vessels-2d", "--out", tmp_path / "out")
    assert f"the model ran out of memory on {tmp_path / 'a.npy'}" in message


@pytest.mark.parametrize("image", [np.zeros((40, 50)), np.ones((40, 50), bool), np.full((40, 50, 3), (9, 80, 200))])
def test_a_blank_image_has_an_empty_graph(checkpoints, image):
    graph = GraphInferencer(checkpoints[2])(image)
    assert graph.nodes.shape == (0, 2)
    assert graph.shape == (40, 50)


@pytest.fixture
def inferencer(checkpoints, monkeypatch):
    monkeypatch.setattr("graphdet.inference.scheduler._BLOCK_SIZE", {3: 96})
    return GraphInferencer(checkpoints[3], test_cfg=dict(graph_threshold=0.05))


def test_a_file_read_in_blocks_gives_the_graph_of_the_array(inferencer, datasets, tmp_path, monkeypatch):
    volume = np.tile(read_image(next((datasets["vessels-3d"] / "test/images").iterdir())).pixels[..., 0], (2, 1, 1))
    zarr.save(tmp_path / "a.zarr", volume)
    expected, sizes, to_image = inferencer(volume), [], RawImageArray.to_image

    def record_reads(stored, path):
        return to_image(stored._replace(read=lambda part: sizes.append(volume[part].size) or stored.read(part)), path)

    monkeypatch.setattr(RawImageArray, "to_image", record_reads)
    monkeypatch.setattr("graphdet.apis.inferencer.MAX_EAGER_VALUES", 0)
    assert len(expected.edges)
    assert graph_to_record(inferencer(tmp_path / "a.zarr")) == graph_to_record(expected)
    assert sorted(sizes)[-2] < 0.6 * volume.size  # but for the sample for the moments, which is all of so small a file


def test_an_interrupted_run_resumes_from_its_finished_windows(inferencer, tmp_path):
    np.save(path := tmp_path / "a.npy", np.random.default_rng(0).random((90, 24, 32)))
    expected, options, counts = inferencer(path), dict(resume_dir=tmp_path / "windows"), []

    def interrupt_after_a_block(done, total):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        inferencer(path, progress=interrupt_after_a_block, **options)
    resumed = inferencer(path, progress=lambda done, total: counts.append(done), **options)
    assert graph_to_record(resumed) == graph_to_record(expected)
    assert counts[0] >= 3
    # Other settings must not take those windows.
    counts.clear()
    inferencer(path, progress=lambda done, total: counts.append(done), test_cfg=dict(graph_threshold=0.06), **options)
    assert counts[0] == 0


def test_progress_counts_windows_and_a_cancelled_call_stops(inferencer):
    volume, seen = np.random.default_rng(0).random((90, 24, 32)), []
    inferencer(volume, progress=lambda *counts: seen.append(counts))
    assert seen == [(0, 8), (3, 8), (6, 8), (8, 8)]
    with pytest.raises(Cancelled, match="3 of 8"):
        inferencer(volume, progress=lambda *counts: seen.append(counts), cancel=lambda: seen[-1][0] == 3)
