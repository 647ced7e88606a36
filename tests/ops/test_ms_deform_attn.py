import ctypes
import functools
import itertools
import math
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional as F

from graphdet.errors import InputError
from graphdet.ops import cpu, cuda, ms_deform_attn, nvrtc, tensor_core
from graphdet.ops.ms_deform_attn import TENSOR_CORE_VARIABLE, _select_backend

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
H100 = nvrtc.DeviceLimits(capability=90, multiprocessors=132, shared_bytes=227 * 1024)
TOLERANCE = {torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}
# shapes, batch, queries, heads, width, points
CASES = {
    "2d": ([(5, 7), (3, 2), (1, 1)], 2, 5, 3, 8, 2),
    "3d": ([(3, 5, 4), (2, 1, 3)], 2, 3, 2, 92, 3),
    "odd width": ([(4, 6)], 3, 3, 1, 37, 1),
    "one channel": ([(2, 3, 4)], 154, 1, 2, 1, 1),
}
# The sizes lie just past the tensor-core kernels' tiles, chunks of queries, ranges of cells and slices of channels.
TENSOR_CORE_CASES = {
    "paper": ([(16, 16), (8, 8), (4, 4), (2, 2)], 1, 35, 2, 64, 4),
    "many queries": ([(5, 7), (3, 2), (1, 1), (2, 1), (1, 3)], 2, 209, 1, 6, 3),
    "many cells": ([(7, 8, 7), (2, 1, 3)], 1, 18, 1, 92, 2),
    "odd slices": ([(4, 6)], 2, 17, 3, 67, 1),
}


def attend_with_grid_sample(value, shapes, locations, weights):
    batch, queries, heads, _, _, dims = locations.shape
    total = 0
    for level, (cells, shape) in enumerate(zip(value.split([math.prod(shape) for shape in shapes], 1), shapes)):
        maps = cells.permute(0, 2, 3, 1).reshape(batch * heads, -1, *shape)
        grid = 2 * locations[:, :, :, level].transpose(1, 2).flatten(0, 1) - 1
        samples = F.grid_sample(maps, grid[:, None] if dims == 3 else grid, align_corners=False)
        samples = samples.reshape(batch, heads, -1, queries, grid.shape[-2])
        total = total + torch.einsum("bhdqp,bqhp->bqhd", samples, weights[:, :, :, level])
    return total.flatten(2)


def make_arguments(case, dtype=torch.float32, device="cpu"):
    """Return random arguments of the op. A third of the coordinates lie outside the maps, and one far outside."""
    shapes, batch, queries, heads, width, points = (CASES | TENSOR_CORE_CASES)[case]
    value = torch.randn(batch, sum(map(math.prod, shapes)), heads, width).to(dtype)
    locations = torch.rand(batch, queries, heads, len(shapes), points, len(shapes[0])) * 1.5 - 0.25
    locations.view(-1)[0] = 1e12
    value, locations, weights = (
        tensor.to(device).requires_grad_() for tensor in (value, locations, torch.rand(locations.shape[:-1]))
    )
    return value, shapes, locations, weights


def compute_reference(value, shapes, locations, weights, grad_output):
    """Return the output and the three gradients in float64."""
    inputs = [tensor.detach().cpu().double().requires_grad_() for tensor in (value, locations, weights)]
    output = attend_with_grid_sample(inputs[0], shapes, *inputs[1:])
    return output, *torch.autograd.grad(output, inputs, grad_output.cpu().double())


def assert_matches_reference(actual, value, shapes, locations, weights, grad_output):
    expected = compute_reference(value, shapes, locations, weights, grad_output)
    assert [tensor.dtype for tensor in actual] == [value.dtype, value.dtype, locations.dtype, weights.dtype]
    for actual_tensor, expected_tensor in zip(actual, expected):
        tolerance = TOLERANCE[value.dtype]
        torch.testing.assert_close(actual_tensor.cpu().double(), expected_tensor, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("case", CASES)
def test_output_and_gradients_match_grid_sample(case, dtype, device):
    value, shapes, locations, weights = arguments = make_arguments(case, dtype, device)
    output = ms_deform_attn(*arguments)
    grad_output = torch.randn_like(output)
    gradients = torch.autograd.grad(output, (value, locations, weights), grad_output)
    assert_matches_reference((output, *gradients), value, shapes, locations, weights, grad_output)


@pytest.fixture
def set_thread_count(monkeypatch):
    """Sets PyTorch's number of threads, and makes the op use them on the smallest inputs."""
    before = torch.get_num_threads()
    monkeypatch.setattr(cpu, "_MIN_POINTS_FOR_THREADS", 0)
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.mark.parametrize(("chunk", "threads"), [(1, 1), (13, 2), (256, 3), (5, 7)])
@pytest.mark.parametrize("case", CASES)
def test_the_cpu_path_is_correct_for_any_chunk_size_and_thread_count(
    case, chunk, threads, set_thread_count, monkeypatch
):
    monkeypatch.setattr(cpu, "_CHUNK_POINTS", chunk)
    set_thread_count(threads)
    test_output_and_gradients_match_grid_sample(case, torch.float32, "cpu")
    assert torch.get_num_threads() == threads


_FORK_SCRIPT = """
import torch
from graphdet.ops import ms_deform_attn

torch.set_num_threads(3)
value, locations = torch.ones(4, 9, 1, 8), torch.full((4, 999, 1, 1, 1, 2), 0.5)

def attend(_=None):
    return ms_deform_attn(value, [(3, 3)], locations, locations[..., 0]).numpy().mean()

assert attend() == 0.5 and torch.get_num_threads() == 3
loader = torch.utils.data.DataLoader([0, 1], num_workers=1, collate_fn=attend, multiprocessing_context="fork")
assert list(loader) == [0.5, 0.5]
"""


@pytest.mark.slow
def test_threads_are_kept_and_a_forked_worker_can_attend():
    subprocess.run([sys.executable, "-c", _FORK_SCRIPT], check=True, timeout=300)


def test_several_threads_may_call_at_once(set_thread_count):
    set_thread_count(2)
    arguments = make_arguments("3d")
    with ThreadPoolExecutor(3) as pool:
        outputs = list(pool.map(lambda _: ms_deform_attn(*arguments), range(30)))
    assert all(torch.equal(output, outputs[0]) for output in outputs)


def test_autocast_leaves_the_sums_in_float32():
    arguments = make_arguments("2d")
    with torch.autocast("cpu", torch.bfloat16):
        output = ms_deform_attn(*arguments)
    assert torch.equal(output, ms_deform_attn(*arguments))


@pytest.mark.parametrize("far", [torch.inf, -torch.inf, -3e38])
def test_a_point_far_outside_adds_nothing(far):
    value, shapes, locations, weights = make_arguments("3d")
    locations.data[..., 1] = far
    output = ms_deform_attn(value, shapes, locations, weights)
    assert not any(tensor.any() for tensor in (output, *torch.autograd.grad(output.sum(), (value, locations, weights))))


@pytest.mark.gpu
@pytest.mark.parametrize("batch", [1, 5])
def test_values_past_two_to_the_31_elements(batch):
    """In one sample, which takes 64-bit offsets, and across several, which does not."""
    size = math.isqrt(2**31 // (32 * batch)) + 64
    value = torch.zeros(batch, size * size, 1, 32, dtype=torch.bfloat16, device="cuda")
    value[-1, -1] = 3
    locations = torch.full((batch, 1, 1, 1, 1, 2), 1 - 0.5 / size, device="cuda")
    output = ms_deform_attn(value.requires_grad_(), [(size, size)], locations, torch.ones_like(locations[..., 0]))
    output.sum().backward()
    assert output[-1, 0, 0].item() == pytest.approx(3, abs=0.05)
    assert value.grad[-1, -1, 0, 0].item() == pytest.approx(1, abs=0.02)


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_runs_on_the_tensors_device_not_the_current_one():
    test_output_and_gradients_match_grid_sample("2d", torch.float32, "cuda:1")
    assert torch.cuda.current_device() == 0


@pytest.mark.parametrize("device", DEVICES)
def test_views_are_accepted_and_only_value_may_need_a_gradient(device):
    value, shapes, locations, weights = make_arguments("2d", device=device)
    wider = F.pad(value.detach().flatten(), (1, 0)).requires_grad_()
    ms_deform_attn(
        wider[1:].view(value.shape), shapes, locations.detach().mT.contiguous().mT, weights.detach()
    ).sum().backward()
    attend_with_grid_sample(value, shapes, locations, weights).sum().backward()
    torch.testing.assert_close(wider.grad[1:], value.grad.flatten())


@pytest.mark.parametrize("device", DEVICES)
def test_zero_queries_give_an_empty_output_and_zero_gradients(device):
    value, shapes, locations, weights = make_arguments("2d", device=device)
    output = ms_deform_attn(value, shapes, locations[:, :0], weights[:, :0])
    output.sum().backward()
    assert output.shape == (2, 0, 24)
    assert not value.grad.any()


@pytest.mark.parametrize("device", DEVICES)
def test_a_nan_location_affects_only_its_query(device):
    value, shapes, locations, weights = make_arguments("2d", device=device)
    locations.data[1, 2, 0, 0, 0, 0] = torch.nan
    assert ms_deform_attn(value, shapes, locations, weights).isnan().any(-1).nonzero().tolist() == [[1, 2]]


@pytest.mark.parametrize("device", DEVICES)
def test_opcheck(device):
    value, shapes, locations, weights = make_arguments("3d", device=device)
    torch.library.opcheck(torch.ops.graphdet.ms_deform_attn, (value, [*sum(shapes, ())], locations, weights))


def test_compiles_without_a_graph_break():
    arguments = make_arguments("2d")
    compiled = torch.compile(ms_deform_attn, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(*arguments), ms_deform_attn(*arguments))


def test_mismatched_shapes_are_refused():
    value, shapes, locations, weights = make_arguments("2d")
    with pytest.raises(ValueError, match="3 levels"):
        ms_deform_attn(value, shapes[:2], locations, weights)
    with pytest.raises(ValueError, match="value must begin with"):
        ms_deform_attn(value[:, 1:], shapes, locations, weights)


@pytest.mark.gpu
def test_follows_the_current_stream_into_a_cuda_graph():
    value, shapes, locations, weights = make_arguments("3d", device="cuda")
    with torch.no_grad():
        expected = 2 * ms_deform_attn(value, shapes, locations, weights)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            output = ms_deform_attn(value, shapes, locations, weights)
        value *= 2
    graph.replay()
    torch.testing.assert_close(output, expected)


def format_definitions(constants):
    return [f"-D{name}={value}" for name, value in constants.items()]


@pytest.fixture
def emulate_cuda(tmp_path, monkeypatch):
    """Returns a function that makes `nvrtc.launch` run kernels on the host, as a GPU with the given limits would."""
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("needs g++ on Linux")

    @functools.cache
    def build_library(source, *definitions):
        path = tmp_path / f"{hash((source, definitions))}.so"
        flags = ["-std=c++20", "-shared", "-fPIC", "-fno-gnu-unique", "-fno-strict-aliasing", f'-DSOURCE="{source}"']
        flags += ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]
        subprocess.run(["g++", *flags, *definitions, Path(__file__).with_name("host_cuda.cpp"), "-o", path], check=True)
        library = ctypes.CDLL(path)
        library.launch.restype = ctypes.c_char_p
        return library

    def emulate(limits=H100, **constant_overrides):
        def launch(source, constants, kernel, device, blocks, threads, parameters, shared_bytes=0):
            assert shared_bytes <= limits.shared_bytes
            library = build_library(source, *format_definitions(constants | constant_overrides))
            addresses = (ctypes.c_void_p * len(parameters))(*map(ctypes.addressof, parameters))
            assert library.launch(library[kernel], blocks, threads, shared_bytes, addresses, len(parameters)) is None

        monkeypatch.setattr(nvrtc, "launch", launch)
        monkeypatch.setattr(nvrtc, "get_device_limits", lambda device: limits)

    return emulate


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "dtype", "huge"),
    list(zip(CASES, [torch.bfloat16, torch.float32, torch.float16, torch.float32], [0, 1, 0, 0])),
)
def test_the_cuda_source_is_correct_when_run_on_the_host(case, dtype, huge, emulate_cuda):
    emulate_cuda(HUGE_SAMPLE=huge)
    arguments = make_arguments(case, dtype)
    output = cuda.forward(*arguments)
    grad_output = torch.randn_like(output)
    assert_matches_reference((output, *cuda.backward(*arguments, grad_output, True)), *arguments, grad_output)


def assert_tensor_cores_match_reference(actual, value, shapes, locations, weights, grad_output):
    """These kernels round the sampling matrix, so the error of a sum scales with its terms, not with its value."""
    assert [tensor.dtype for tensor in actual] == [value.dtype, value.dtype, locations.dtype, weights.dtype]
    epsilon = torch.finfo(value.dtype).eps
    expected = compute_reference(value, shapes, locations, weights, grad_output)
    for actual_tensor, expected_tensor, tolerance in zip(actual, expected, [epsilon, epsilon, 1e-5, 1e-5]):
        error = actual_tensor.cpu().double() - expected_tensor
        assert error.norm() <= tolerance * expected_tensor.norm()
        assert error.abs().max() <= 2 * tolerance * expected_tensor.abs().max()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "dtype", "limits"),
    [
        ("paper", torch.bfloat16, H100._replace(multiprocessors=4)),
        ("many queries", torch.float16, H100._replace(multiprocessors=1)),
        ("many cells", torch.bfloat16, H100._replace(multiprocessors=1, shared_bytes=110_000)),
        ("odd slices", torch.float16, H100),
    ],
)
def test_the_tensor_core_source_is_correct_when_run_on_the_host(case, dtype, limits, emulate_cuda):
    emulate_cuda(limits)
    value, _, locations, _ = arguments = make_arguments(case, dtype)
    assert tensor_core.is_supported(value, locations)
    output = tensor_core.forward(*arguments)
    grad_output = torch.randn_like(output)
    gradients = tensor_core.backward(*arguments, grad_output, True)
    assert_tensor_cores_match_reference((output, *gradients), *arguments, grad_output)


@pytest.mark.slow
def test_a_nan_location_affects_only_its_query_on_tensor_cores(emulate_cuda):
    emulate_cuda()
    _, _, locations, _ = arguments = make_arguments("2d", torch.bfloat16)
    locations.data[1, 2, 0, 0, 0, 0] = torch.nan
    assert tensor_core.forward(*arguments).isnan().any(-1).nonzero().tolist() == [[1, 2]]


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("case", CASES | TENSOR_CORE_CASES)
def test_tensor_cores_match_grid_sample_and_are_deterministic(case, dtype, monkeypatch):
    value, _, locations, weights = arguments = make_arguments(case, dtype, "cuda")
    if not tensor_core.is_supported(value, locations):
        pytest.skip("needs compute capability 8.0, and enough shared memory")
    monkeypatch.setenv(TENSOR_CORE_VARIABLE, "1")
    monkeypatch.delattr(cuda, "_launch")  # so that the default kernels cannot run instead
    output = ms_deform_attn(*arguments)
    grad_output = torch.randn_like(output)
    gradients, repeated = (
        torch.autograd.grad(output, (value, locations, weights), grad_output, retain_graph=True) for _ in range(2)
    )
    assert_tensor_cores_match_reference((output, *gradients), *arguments, grad_output)
    torch.testing.assert_close(repeated, gradients, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("switch", "dtype", "cells", "limits", "expected"),
    [
        ("1", torch.bfloat16, 1088, H100, tensor_core),
        ("1", torch.float16, 340, H100._replace(capability=86, shared_bytes=99 * 1024), tensor_core),
        ("", torch.bfloat16, 340, H100, cuda),
        ("1", torch.float32, 340, H100, cuda),
        ("1", torch.bfloat16, 1105, H100, cuda),
        ("1", torch.float16, 340, H100._replace(capability=75), cuda),
    ],
)
def test_tensor_cores_are_selected_only_on_request_and_where_they_apply(
    switch, dtype, cells, limits, expected, monkeypatch
):
    monkeypatch.setenv(TENSOR_CORE_VARIABLE, switch)
    monkeypatch.setattr(nvrtc, "get_device_limits", lambda device: limits)
    value = SimpleNamespace(is_cuda=True, device=None, dtype=dtype, shape=(2, cells, 8, 64))
    assert _select_backend(value, torch.empty(2, 5, 8, 1, 4, 2)) is expected


@pytest.mark.parametrize(("max_cells", "expected_cell_counts"), [(0, [42]), (1, [41, 1]), (41, [35, 7]), (42, [42])])
def test_splitting_off_the_coarse_levels_keeps_the_result(max_cells, expected_cell_counts, monkeypatch):
    monkeypatch.setenv(TENSOR_CORE_VARIABLE, "coarse")
    module = sys.modules[ms_deform_attn.__module__]
    monkeypatch.setattr(module, "_uses_tensor_cores", lambda value, _: value.shape[1] <= max_cells)
    cell_counts, forward = [], cpu.forward
    monkeypatch.setattr(
        cpu, "forward", lambda value, *rest: cell_counts.append(value.shape[1]) or forward(value, *rest)
    )
    test_output_and_gradients_match_grid_sample("2d", torch.float32, "cpu")
    assert cell_counts == expected_cell_counts


def test_every_supported_size_is_planned_within_the_devices_limits(monkeypatch):
    limits = H100._replace(shared_bytes=99 * 1024)
    launches = []
    monkeypatch.setattr(nvrtc, "get_device_limits", lambda device: limits)
    monkeypatch.setattr(nvrtc, "launch", lambda *arguments: launches.append(arguments[4:]))
    for cells, width, queries in itertools.product([1, 17, 384, 385, 800], [1, 16, 65, 300], [1, 17, 999]):
        value, locations = torch.empty(1, cells, 2, width, dtype=torch.bfloat16), torch.empty(1, queries, 2, 1, 1, 2)
        if tensor_core.is_supported(value, locations):
            arguments = value, ((1, cells),), locations, locations[..., 0]
            tensor_core.backward(*arguments, tensor_core.forward(*arguments), True)
    assert len(launches) > 100
    assert min(blocks for blocks, *_ in launches) >= 2
    assert {threads for _, threads, *_ in launches} <= set(range(32, 385, 32))
    assert max(shared_bytes for *_, shared_bytes in launches) <= limits.shared_bytes


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.parametrize(("dtype", "dims", "target"), list(zip(TOLERANCE, (3, 2, 3), ("sm_90", "sm_80", "sm_75"))))
def test_nvcc_compiles_the_source(dtype, dims, target, tmp_path):
    options = [
        "-cubin",
        f"-arch={target}",
        "-Werror=all-warnings",
        *format_definitions(cuda.choose_constants(dtype, 64, 4, 4, dims)),
    ]
    subprocess.run(["nvcc", *options, cuda.SOURCE, "-o", tmp_path / "kernels.cubin"], check=True)
    assert b"backward" in (tmp_path / "kernels.cubin").read_bytes()


@pytest.fixture
def require_nvrtc():
    try:
        pytest.importorskip("cuda.bindings.nvrtc").nvrtcVersion()
    except RuntimeError:
        pytest.skip("needs the NVRTC library")


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("capability", [75, 86, 90])
@pytest.mark.slow
def test_nvrtc_compiles_for_old_and_new_gpus(require_nvrtc, dtype, capability):
    assert nvrtc.compile_source(cuda.SOURCE, cuda.choose_constants(dtype, 92, 1, 4, 3), capability).startswith(
        b"\x7fELF"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "width", "dims", "capability"), [(torch.float16, 37, 3, 80), (torch.bfloat16, 64, 2, 90)]
)
def test_nvrtc_compiles_the_tensor_core_kernels(require_nvrtc, dtype, width, dims, capability):
    constants = tensor_core.choose_constants(dtype, width, 2, 2, dims)
    assert nvrtc.compile_source(tensor_core.SOURCE, constants, capability).startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("capability", "target"), [(86, "sm_86"), (88, "compute_87"), (103, "compute_101"), (121, "compute_120")]
)
def test_only_a_listed_architecture_is_chosen(capability, target):
    assert nvrtc.choose_target(capability, [75, 80, 86, 87, 89, 90, 100, 101, 120]) == target


def test_a_gpu_older_than_nvrtc_is_refused():
    with pytest.raises(InputError, match=r"6\.1, but the installed CUDA needs 7\.5"):
        nvrtc.choose_target(61, [75, 80])


def test_nvrtc_gives_ptx_to_a_gpu_between_two_that_it_lists(require_nvrtc):
    assert b".target sm_90" in nvrtc.compile_source(cuda.SOURCE, cuda.choose_constants(torch.float32, 32, 1, 1, 2), 95)


def test_nvrtc_caches_and_gives_ptx_to_a_future_gpu(require_nvrtc, tmp_path):
    constants = cuda.choose_constants(torch.float32, 32, 1, 1, 2)
    assert b".entry forward" in nvrtc.compile_source(cuda.SOURCE, constants, 990)
    (cached,) = (tmp_path / "cache" / "kernels").iterdir()
    cached.write_bytes(b"from the cache")
    assert nvrtc.compile_source(cuda.SOURCE, constants, 990) == b"from the cache"
