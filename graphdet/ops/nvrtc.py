"""Compiling CUDA source at run time, caching the result, and launching it on PyTorch's stream."""

import ctypes
import functools
import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch

from graphdet.errors import InputError
from graphdet.utils.atomic import atomic_path
from graphdet.utils.cache import get_cache_path, hash_values

SOURCE_DIR = Path(__file__).parent / "csrc"
_HEADER = SOURCE_DIR / "common.cu"


class DeviceLimits(NamedTuple):
    """A GPU's compute capability (86 for 8.6), multiprocessor count, and maximum shared memory of a block."""

    capability: int
    multiprocessors: int
    shared_bytes: int


@functools.cache
def get_device_limits(device: torch.device) -> DeviceLimits:
    """Return the limits of a GPU."""
    properties = torch.cuda.get_device_properties(device)
    capability = 10 * properties.major + properties.minor
    return DeviceLimits(capability, properties.multi_processor_count, properties.shared_memory_per_block_optin)


def choose_target(capability: int, supported: Sequence[int]) -> str:
    """Choose the architecture to compile for.

    NVRTC refuses any that it does not list, also one between two that it does (10.3, with CUDA 12.8). Such a GPU gets
    PTX, the intermediate code, for the nearest older one. The driver compiles PTX for any GPU that is as new or newer.

    Args:
        capability: The GPU's compute capability, as 86 for 8.6.
        supported: The compute capabilities that NVRTC supports.

    Returns:
        `sm_N` for machine code, or `compute_N` for PTX.
    """
    if capability in supported:
        return f"sm_{capability}"
    older = [candidate for candidate in supported if candidate < capability]
    if not older:
        raise InputError(
            f"this GPU has compute capability {capability / 10}, but the installed CUDA needs {min(supported) / 10} or "
            "more; install PyTorch and cuda-bindings for an older CUDA, or use the CPU."
        )
    return f"compute_{max(older)}"


def compile_source(source: Path, constants: Mapping[str, int], capability: int) -> bytes:
    """Compile a CUDA file, or fetch the result from the cache on disk.

    Args:
        source: A CUDA file that includes no file but `common.cu`.
        constants: The macros to define.
        capability: The GPU's compute capability, as 86 for 8.6.

    Returns:
        Code that the driver can load.
    """
    nvrtc = _import_bindings("nvrtc")
    target = choose_target(capability, _call(nvrtc.nvrtcGetSupportedArchs))
    definitions = [f"-D{name}={value}" for name, value in constants.items()]
    _, *version = nvrtc.nvrtcVersion()
    key = hash_values(source.read_bytes(), _HEADER.read_bytes(), target, definitions, version)
    cached = get_cache_path("kernels", key)
    if cached.is_file():
        return cached.read_bytes()

    code = _compile(source, target, definitions)
    # A read-only cache only costs a recompilation at each start.
    with suppress(InputError), atomic_path(cached) as temporary_path:
        temporary_path.write_bytes(code)
    return code


def _compile(source: Path, target: str, definitions: list[str]) -> bytes:
    nvrtc = _import_bindings("nvrtc")
    options = [option.encode() for option in (f"--gpu-architecture={target}", "--std=c++17", *definitions)]
    headers, header_names = [_HEADER.read_bytes()], [_HEADER.name.encode()]
    program = _call(nvrtc.nvrtcCreateProgram, source.read_bytes(), source.name.encode(), 1, headers, header_names)
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if int(status):
            log = _read_buffer(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            raise RuntimeError(f"NVRTC could not compile {source.name} for {target}:\n{log.decode()}")
        if target.startswith("sm_"):
            return _read_buffer(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        return _read_buffer(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _read_buffer(program: Any, get_size: Callable, get_bytes: Callable) -> bytes:
    buffer = bytearray(_call(get_size, program))
    _call(get_bytes, program, buffer)
    return bytes(buffer)


def launch(
    source: Path,
    constants: Mapping[str, int],
    kernel: str,
    device: torch.device,
    blocks: int,
    threads: int,
    arguments: Sequence[Any],
    shared_bytes: int = 0,
) -> None:
    """Queue a kernel on the device's current stream, compiling it on first use.

    Args:
        source: The CUDA file.
        constants: The macros to compile it with.
        kernel: The name of a kernel in it.
        device: The GPU.
        blocks: The number of blocks in the grid.
        threads: The number of threads in a block.
        arguments: A ctypes object for each of the kernel's parameters.
        shared_bytes: The dynamic shared memory of a block. A kernel that has any must have no static shared memory.
    """
    driver = _import_bindings("driver")
    stream = driver.CUstream(torch.cuda.current_stream(device).cuda_stream)
    addresses = (ctypes.c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
    with _enter_context(device.index):
        function = _load_kernel(source, tuple(constants.items()), kernel, device, shared_bytes > 0)
        grid = (blocks, 1, 1)
        block = (threads, 1, 1)
        _call(driver.cuLaunchKernel, function, *grid, *block, shared_bytes, stream, ctypes.addressof(addresses), 0)


@functools.cache
def _load_kernel(
    source: Path, constants: tuple[tuple[str, int], ...], kernel: str, device: torch.device, has_dynamic_memory: bool
) -> Any:
    driver = _import_bindings("driver")
    limits = get_device_limits(device)
    module = _call(driver.cuModuleLoadData, compile_source(source, dict(constants), limits.capability))
    function = _call(driver.cuModuleGetFunction, module, kernel.encode())
    if has_dynamic_memory:  # the default limit is 48 KB
        attribute = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        _call(driver.cuFuncSetAttribute, function, attribute, limits.shared_bytes)
    return function


@functools.cache
def _get_primary_context(device: int) -> Any:
    driver = _import_bindings("driver")
    return _call(driver.cuDevicePrimaryCtxRetain, _call(driver.cuDeviceGet, device))


@contextmanager
def _enter_context(device: int) -> Iterator[None]:
    """Enter the context that PyTorch uses for a device; an autograd thread may have none yet."""
    driver = _import_bindings("driver")
    _call(driver.cuCtxPushCurrent, _get_primary_context(device))
    try:
        yield
    finally:
        _call(driver.cuCtxPopCurrent)


@functools.cache
def _import_bindings(name: str) -> Any:
    try:
        return importlib.import_module(f"cuda.bindings.{name}")
    except ImportError:
        major = (torch.version.cuda or "13").split(".")[0]
        raise InputError(f"running on a GPU needs NVIDIA's bindings: pip install 'cuda-bindings=={major}.*'") from None


def _call(function: Any, *arguments: Any) -> Any:
    """Call a function of the bindings, check the status that it returns, and return its result if it has one."""
    status, *results = function(*arguments)
    if int(status):
        raise RuntimeError(f"{function.__name__} failed: {status!r}")
    return results[0] if results else None
