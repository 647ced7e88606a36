"""Detecting whether a device computes faster in bfloat16."""

import functools
import time
import timeit

import torch
from torch.nn import functional as F

_MIN_SPEEDUP = 1.1  # measured ratios are far from this, so the result is the same in every run


@functools.cache
def has_fast_bfloat16(device_type: str) -> bool:
    """Return whether bfloat16 is faster than float32 on a device type, such as "cpu" or "cuda".

    Where bfloat16 is emulated, it is several times slower. On a CPU the two are timed.
    """
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device_type != "cpu" or not (torch.backends.mkldnn.is_available() and _has_bfloat16_kernels()):
        return False
    return time_convolution(torch.float32) > _MIN_SPEEDUP * time_convolution(torch.bfloat16)


def time_convolution(dtype: torch.dtype) -> float:
    """Time a small convolution in CPU seconds of one thread, which other processes do not affect."""
    maps = torch.ones(64, 12, 12, 64, dtype=dtype).movedim(-1, 1)
    kernels = torch.ones(64, 3, 3, 64, dtype=dtype).movedim(-1, 1)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.autocast("cpu", enabled=False):
            return min(timeit.repeat(lambda: F.conv2d(maps, kernels), timer=time.thread_time, repeat=5, number=1))
    finally:
        torch.set_num_threads(threads)


def _has_bfloat16_kernels() -> bool:
    return torch.ops.mkldnn._is_mkldnn_bf16_supported()
