import functools
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
import torch

from graphdet.errors import InputError
from graphdet.graph import Graph, Tiling
from graphdet.graph.stitch import WindowGraphs
from graphdet.inference.job import BlockResult
from graphdet.inference.scheduler import Callbacks, run_job, run_jobs
from graphdet.progress import Cancelled

WINDOW_SIZE = 800  # one window is a block
TIMEOUT = 20


@dataclass
class FakeJob:
    """Finds one edge in each window, whose radius is the window's index plus 1. `hooks` run at the start of stages."""

    window_count: int = 6
    cache_directory: Path | None = None
    hooks: dict = field(default_factory=dict)
    max_forward_pixels: int = 0
    max_pending_pixels: int = 1 << 30

    @property
    def tiling(self):
        return Tiling.without_overlap((WINDOW_SIZE, WINDOW_SIZE * self.window_count), (WINDOW_SIZE, WINDOW_SIZE))

    def run_hook(self, stage, value):
        self.hooks.get(stage, lambda _: None)(value)
        return value

    def read(self, windows):
        return self.run_hook("read", int(windows[0]))

    def forward(self, pixels):
        return self.run_hook("forward", pixels)

    def postprocess(self, windows, outputs):
        values = dict(
            node_attributes={"depth": [1.5, 2.5]}, edge_attributes={"a:b": ["vein"]}, rules={"depth": "length"}
        )
        radius = self.run_hook("postprocess", outputs) + 1
        graph = Graph([[1, 2], [3, 4]], [[0, 1]], [radius], spacing=(2, 3), unit="um", **values)
        return BlockResult(WindowGraphs.from_graphs([graph], windows, self.tiling.get_starts(windows)), windows * 10)

    def stitch(self, blocks):
        return self.run_hook("stitch", blocks)


def make_planner(**options):
    return functools.partial(FakeJob, **options)


def get_radii(result):
    return result.graphs.graph.radius.tolist()


def test_a_resumed_job_repeats_only_unfinished_and_damaged_blocks(tmp_path):
    expected, counts, forwarded = run_job(FakeJob), [], []
    callbacks = Callbacks(lambda done, total: counts.append(done), lambda: counts[-1] == 3)
    with pytest.raises(Cancelled):
        run_job(make_planner(cache_directory=tmp_path), callbacks=callbacks)
    (tmp_path / "0/1.npz").write_bytes(b"truncated")
    missing = [index for index in range(6) if index == 1 or not (tmp_path / f"0/{index}.npz").exists()]
    actual = run_job(make_planner(cache_directory=tmp_path, hooks={"forward": forwarded.append}))

    assert forwarded == missing
    assert {1, 5} <= set(missing) <= {1, 3, 4, 5}
    assert actual.outside_cells.tolist() == [0, 10, 20, 30, 40, 50]
    assert actual.graphs.window.tolist() == expected.graphs.window.tolist()
    graph, expected_graph = actual.graphs.graph, expected.graphs.graph
    assert graph.nodes[-1].tolist() == [3, 4004]
    assert (graph.grid, graph.rules) == (expected_graph.grid, expected_graph.rules)
    for name, values in (expected_graph.node_values | expected_graph.edge_values).items():
        np.testing.assert_array_equal((graph.node_values | graph.edge_values)[name], values)


def test_workers_postprocess_at_once():
    barrier = threading.Barrier(2, timeout=TIMEOUT)
    result = run_job(make_planner(hooks={"postprocess": lambda _: barrier.wait()}), workers=2)
    assert get_radii(result) == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(("window_count", "image_count"), [(6, 1), (1, 6)])
def test_blocks_share_the_cores_as_far_as_memory_allows(window_count, image_count):
    barrier, thread_counts = threading.Barrier(2, timeout=TIMEOUT), []

    def forward(_):
        barrier.wait()
        thread_counts.append(torch.get_num_threads())

    planner = make_planner(window_count=window_count, hooks={"forward": forward}, max_forward_pixels=2 * WINDOW_SIZE**2)
    results = list(run_jobs([planner] * image_count, workers=6))
    assert [len(get_radii(result)) for result in results] == [window_count] * image_count
    assert thread_counts == [3] * 6
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.get_num_threads).result() == torch.get_num_threads()


@pytest.mark.parametrize(("window_count", "max_forward_pixels"), [(1, 1 << 30), (6, 0)])
def test_a_block_that_takes_all_cores_runs_in_the_callers_thread(window_count, max_forward_pixels):
    threads = set()
    hooks = {"forward": lambda _: threads.add(threading.current_thread())}
    run_job(make_planner(window_count=window_count, hooks=hooks, max_forward_pixels=max_forward_pixels), workers=2)
    assert threads == {threading.current_thread()}


def test_images_are_planned_at_once():
    barrier = threading.Barrier(2, timeout=TIMEOUT)

    def plan():
        barrier.wait()
        return FakeJob(window_count=1)

    assert list(map(get_radii, run_jobs([plan] * 4, workers=2))) == [[1]] * 4


def test_pending_blocks_are_bounded_by_their_pixels():
    finished, leads = [], []
    hooks = {"forward": lambda index: leads.append(index - len(finished)), "postprocess": finished.append}
    run_job(make_planner(window_count=60, hooks=hooks, max_pending_pixels=WINDOW_SIZE**2), workers=8)
    assert max(leads) <= 1


def test_the_stages_of_three_images_overlap():
    barrier = threading.Barrier(3, timeout=TIMEOUT)
    stages = ["postprocess", "forward", "read"]
    planners = [make_planner(window_count=1, hooks={stage: lambda _: barrier.wait()}) for stage in stages]
    assert list(map(get_radii, run_jobs(planners))) == [[1]] * 3


def test_reading_stays_a_bounded_distance_ahead():
    finished, leads = [], []
    hooks = {"read": lambda index: leads.append(index - len(finished)), "postprocess": finished.append}
    run_job(make_planner(window_count=60, hooks=hooks))
    assert len(leads) == 60
    assert max(leads) <= 4


@pytest.mark.parametrize("max_forward_pixels", [0, 1 << 30])
@pytest.mark.parametrize("stage", ["plan", "read", "forward", "postprocess", "stitch"])
def test_an_error_ends_its_own_image_alone(stage, max_forward_pixels):
    error = InputError("a.png is damaged")

    def fail(value=None):
        if value not in (0, 1):
            raise error

    failing = fail if stage == "plan" else make_planner(hooks={stage: fail}, max_forward_pixels=max_forward_pixels)
    first, second, third = run_jobs([make_planner(window_count=2), failing, make_planner(window_count=3)], workers=2)
    assert second is error
    assert [get_radii(first), get_radii(third)] == [[1, 2], [1, 2, 3]]


def test_no_thread_outlives_an_abandoned_run():
    outcomes = run_jobs([FakeJob] * 5, workers=2)
    next(outcomes)
    outcomes.close()
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("graphdet-")]


RANK_SCRIPT = """
import json, sys, torch
from graphdet.inference.scheduler import distribute_jobs
from graphdet.utils.distributed import leave_group
from test_scheduler import get_radii, make_planner

torch.distributed.init_process_group("gloo", f"file://{sys.argv[2]}/store", rank=int(sys.argv[1]), world_size=2)
forwarded = [[] for _ in range(4)]
stitched_sizes = []
record_size = lambda blocks: stitched_sizes.append(len(get_radii(blocks)))
hooks = [{"forward": windows.append, "stitch": record_size} for windows in forwarded]
planners = [make_planner(window_count=count, hooks=hook) for count, hook in zip([1, 8, 2, 1], hooks)]
results = {index: get_radii(result) for index, result in distribute_jobs(planners)}
print(json.dumps([forwarded, results, stitched_sizes]))
leave_group()
"""


@pytest.mark.slow
def test_ranks_share_small_images_whole_and_large_ones_by_window(tmp_path):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    commands = [[sys.executable, "-c", RANK_SCRIPT, rank, tmp_path] for rank in "01"]
    processes = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) for command in commands]
    first, second = (json.loads(process.communicate(timeout=120)[0].splitlines()[-1]) for process in processes)
    assert first == [[[0], [0, 2, 4, 6], [0, 1], []], {"0": [1], "2": [1, 2], "1": [1, 2, 3, 4, 5, 6, 7, 8]}, [1, 2, 8]]
    assert second == [[[], [1, 3, 5, 7], [], [0]], {"3": [1]}, [1]]
