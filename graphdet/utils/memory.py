"""Control over when glibc's allocator returns freed memory to the operating system."""

import ctypes
import platform

# Option numbers from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_MAX_RETAINED_BYTES = 1 << 30
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """Make glibc reuse freed memory. This affects the whole process, so only commands call it.

    Otherwise every large CPU tensor starts with page faults, which take a sixth of a training step and a third of a
    prediction.
    """
    if _GLIBC is not None:
        _GLIBC.mallopt(_M_MMAP_MAX, 0)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, _MAX_RETAINED_BYTES)


def release_freed_memory() -> None:
    """Return freed memory to the operating system, so that heap fragmentation does not accumulate between jobs."""
    if _GLIBC is not None:
        _GLIBC.malloc_trim(0)
