"""Deformable attention beside grid_sample, and on a GPU beside deformops and mmcv where they are installed.

With GRAPHDET_TENSOR_CORE_ATTENTION=1, the rows of graphdet use the tensor-core kernels where those apply.
"""

import argparse
import functools
import importlib
import itertools
import math
import statistics
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks.timing import format_ratio, measure_cpu_time, measure_wall_time, print_header, print_row
from graphdet.models.layers import compute_cell_centres
from graphdet.ops import ms_deform_attn
from graphdet.utils.memory import keep_freed_memory

Attention = Callable[[Tensor, Tensor, Tensor], Tensor]
_POINTS = 4
_CPU_REPEATS = 3
_GPU_REPLAYS = 50
_IM2COL_STEP = 64  # mmcv's default: the samples in one launch


class AttentionShape(NamedTuple):
    """The sizes of one call."""

    batch: int
    queries: int | None  # None for an encoder, which has a query at every cell
    heads: int
    width: int
    levels: list[tuple[int, ...]]


def _make_pyramid(finest: tuple[int, ...], count: int) -> list[tuple[int, ...]]:
    return [tuple(-(-size >> level) for size in finest) for level in range(count)]


SHAPES = {
    "2D paper encoder": AttentionShape(32, None, 8, 64, _make_pyramid((16, 16), 4)),
    "2D paper decoder": AttentionShape(32, 82, 8, 64, _make_pyramid((16, 16), 4)),
    "2D large encoder": AttentionShape(8, None, 8, 32, _make_pyramid((64, 64), 4)),
    "2D COCO encoder": AttentionShape(2, None, 8, 32, _make_pyramid((100, 167), 4)),
    "3D paper decoder": AttentionShape(32, 122, 6, 92, _make_pyramid((2, 2, 2), 1)),
    "3D fine encoder": AttentionShape(8, None, 6, 32, _make_pyramid((16, 16, 16), 3)),
    "3D fine decoder": AttentionShape(32, 128, 6, 32, _make_pyramid((16, 16, 16), 3)),
    "2D small batch": AttentionShape(4, 630, 8, 32, _make_pyramid((20, 24), 3)),
    "2D wider heads": AttentionShape(4, 630, 8, 48, _make_pyramid((20, 24), 3)),
    "2D one narrow map": AttentionShape(1, 8000, 1, 8, _make_pyramid((64, 64), 1)),
    "3D narrow heads": AttentionShape(2, 630, 8, 16, _make_pyramid((16, 16, 16), 3)),
    "3D four channels": AttentionShape(2, 630, 8, 4, _make_pyramid((16, 16, 16), 3)),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the stage's options."""
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--threads", type=int, help="on a CPU (default: PyTorch's). One thread is timed by CPU time")


def run(arguments: argparse.Namespace) -> None:
    """Print a row for each shape, type and implementation, and fail at the end if any peer's results differ."""
    keep_freed_memory()
    torch.set_num_threads(arguments.threads or torch.get_num_threads())
    device = "cuda" if torch.cuda.is_available() else "cpu"
    dtypes = [torch.float32, torch.bfloat16] if device == "cuda" else [torch.float32]
    print_header("Shape", "Type", "Implementation", "Forward ms", "With backward", "Peak MB", "Ours is faster by")
    differences = []
    for name, dtype in itertools.product(arguments.shapes, dtypes):
        differences += _compare(name, device, dtype)
    if differences:
        raise SystemExit("\n".join(differences))


def _compare(name: str, device: str, dtype: torch.dtype) -> list[str]:
    """Print the rows of one shape and type, and return how the peers' results differ from graphdet's."""
    *inputs, grad_output = _make_inputs(SHAPES[name], device, dtype)
    implementations = _list_implementations(SHAPES[name].levels, device, dtype)
    actual_results = _run_with_backward(implementations["graphdet"], inputs, grad_output)
    seconds = {}
    differences = []
    for implementation, attend in implementations.items():
        forward = functools.partial(_run_forward, attend, inputs)
        both = functools.partial(_run_with_backward, attend, inputs, grad_output)
        differences += [
            f"{name}: {implementation} {difference}" for difference in _find_differences(actual_results, both())
        ]
        seconds[implementation] = [_time_step(forward, device), _time_step(both, device)]
        ratios = " / ".join(
            format_ratio(reference / actual) for reference, actual in zip(seconds[implementation], seconds["graphdet"])
        )
        milliseconds = [1000 * duration for duration in seconds[implementation]]
        print_row(
            name,
            str(dtype).removeprefix("torch."),
            implementation,
            *milliseconds,
            _measure_peak_memory(both, device),
            ratios,
        )
    return differences


def _make_inputs(shape: AttentionShape, device: str, dtype: torch.dtype) -> list[Tensor]:
    """Return value, locations, weights and the output's gradient. Points scatter around their query."""
    torch.manual_seed(0)
    centres = torch.cat([compute_cell_centres(level, torch.device("cpu")) for level in shape.levels]).flip(-1)
    cells, dims = centres.shape
    value = torch.randn(shape.batch, cells, shape.heads, shape.width, dtype=dtype)
    queries = centres[None] if shape.queries is None else torch.rand(shape.batch, shape.queries, dims)
    sizes = (shape.batch, queries.shape[1], shape.heads, len(shape.levels), _POINTS)

    deviation_in_cells = 2 if max(shape.levels[0]) > 2 else 0.5  # or few would fall inside a map of 2³ cells
    level_sizes = torch.tensor(shape.levels).flip(-1)[:, None]
    locations = queries[:, :, None, None, None] + deviation_in_cells / level_sizes * torch.randn(*sizes, dims)
    weights = torch.randn(sizes).flatten(3).softmax(-1).view(sizes)
    grad_output = torch.randn(*sizes[:2], shape.heads * shape.width, dtype=dtype)
    inputs = [tensor.to(device).requires_grad_() for tensor in (value, locations, weights)]
    return [*inputs, grad_output.to(device)]


def _list_implementations(levels: list[tuple[int, ...]], device: str, dtype: torch.dtype) -> dict[str, Attention]:
    """Return graphdet's op, and then each peer that is installed and supports the case."""
    implementations: dict[str, Attention] = {"graphdet": lambda value, *points: ms_deform_attn(value, levels, *points)}
    implementations["grid_sample"] = functools.partial(attend_with_grid_sample, levels)
    if device == "cuda" and len(levels[0]) == 2:
        level_sizes = torch.tensor(levels, device=device)
        starts = level_sizes.prod(1).cumsum(0) - level_sizes.prod(1)
        with suppress(ImportError):
            msda = importlib.import_module("deformops.registry").msda
            implementations["deformops"] = lambda value, locations, weights: msda(
                value, level_sizes, starts, locations.to(dtype), weights.flatten(3).to(dtype), method="linear"
            )
        with suppress(ImportError):
            function = importlib.import_module("mmcv.ops.multi_scale_deform_attn").MultiScaleDeformableAttnFunction
            if dtype == torch.float32:
                implementations["mmcv"] = lambda value, *points: function.apply(
                    value, level_sizes, starts, *points, _IM2COL_STEP
                )
    return implementations


def attend_with_grid_sample(levels: list[tuple[int, ...]], value: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
    """Compute the op as toolboxes without a kernel do."""
    batch, queries, heads, _, points, dims = locations.shape
    grids = (2 * locations - 1).transpose(1, 2).flatten(0, 1)
    point_weights = weights.transpose(1, 2).flatten(0, 1)
    cells_by_level = value.split([math.prod(shape) for shape in levels], 1)
    sums = []
    for level, (cells, shape) in enumerate(zip(cells_by_level, levels)):
        maps = cells.permute(0, 2, 3, 1).reshape(batch * heads, -1, *shape).to(grids.dtype)
        grid = grids[:, :, level] if dims == 2 else grids[:, None, :, level]
        samples = F.grid_sample(maps, grid, align_corners=False).view(batch * heads, -1, queries, points)
        sums.append((samples * point_weights[:, None, :, level]).sum(-1))
    return functools.reduce(torch.add, sums).view(batch, -1, queries).mT.contiguous().to(value.dtype)


def _run_forward(attend: Attention, inputs: list[Tensor]) -> Tensor:
    with torch.no_grad():
        return attend(*inputs)


def _run_with_backward(attend: Attention, inputs: list[Tensor], grad_output: Tensor) -> list[Tensor]:
    output = attend(*inputs)
    return [output.detach(), *torch.autograd.grad(output, inputs, grad_output)]


def _find_differences(actual_results: list[Tensor], reference_results: list[Tensor]) -> Iterator[str]:
    # A peer that rounds locations to bfloat16 moves them by up to a third of a cell.
    tolerance = 1e-3 if actual_results[0].dtype == torch.float32 else 0.4
    names = ("output", "value's gradient", "locations' gradient", "weights' gradient")
    for name, actual, reference in zip(names, actual_results, reference_results):
        error = (actual.float() - reference.float()).abs().mean() / reference.float().abs().mean()
        if not error < tolerance:
            yield f"and graphdet differ by {error:.2%} in the {name}"


def _time_step(step: Callable[[], object], device: str) -> float:
    """Return the seconds of `step`; on a GPU, the median replay of a CUDA graph, which excludes Python."""
    if device == "cpu":
        return (measure_cpu_time if torch.get_num_threads() == 1 else measure_wall_time)(_CPU_REPEATS, step)
    with torch.cuda.stream(torch.cuda.Stream()):  # capturing needs a first run off the default stream
        step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(_GPU_REPLAYS + 1)]
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    return statistics.median(start.elapsed_time(end) for start, end in itertools.pairwise(events)) / 1000


def _measure_peak_memory(step: Callable[[], object], device: str) -> float:
    """Return the peak megabytes that `step` allocates, excluding its inputs."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    tracemalloc.start()  # sees NumPy's arrays, as the profiler sees PyTorch's
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        step()
        in_numpy = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return (max(itertools.accumulate(changes)) + in_numpy) / 1e6
