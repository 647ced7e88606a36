"""The package's wrappers around Numba: cached compilation, inlining, and lazy compilation of small jobs.

Numba invalidates a cached function only when its own file changes. After editing a function that is called from
compiled code in another file, or renaming a named tuple that compiled code takes, delete the cache directory.
"""

import os
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import Any

import platformdirs

_CONFIG_LOCK = threading.Lock()


def compile_function(function: Callable | None = None, /, **options: Any) -> Any:
    """Wrap `function` so that Numba compiles it at its first call. Use it as a decorator, with or without options.

    The compiled function releases the GIL, and divides by zero as NumPy does, without an exception.

    By default Numba caches beside the source file. pip does not remove those files, so they would outlive an
    uninstallation as a namespace package that shadows the next installation. The cache is therefore kept in
    `NUMBA_CACHE_DIR`, or else in the user's cache directory, and is disabled if that is not writable.

    Args:
        function: A function in Numba's subset of Python.
        **options: Other arguments of `numba.njit`.

    Returns:
        Numba's dispatcher for `function`, or a decorator with these `options` if `function` is None.
    """
    if function is None:
        return partial(compile_function, **options)
    import numba

    config: Any = numba.config
    with _CONFIG_LOCK:
        configured_directory = config.CACHE_DIR
        directory = configured_directory or os.path.join(platformdirs.user_cache_dir("graphdet"), "numba")
        with suppress(OSError):
            os.makedirs(directory, exist_ok=True)
        defaults: dict[str, Any] = {"cache": os.access(directory, os.W_OK), "nogil": True, "error_model": "numpy"}
        # Numba reads this setting once, in the decorator. Restoring it leaves other packages' caches alone.
        config.CACHE_DIR = directory
        try:
            return numba.njit(**defaults | options)(function)
        finally:
            config.CACHE_DIR = configured_directory


def compile_without_allocation(function: Callable) -> Any:
    """Compile a `function` that allocates no arrays without reference counting, which is slow in inner loops."""
    return compile_function(function, _nrt=False)


def inline_function(function: Callable) -> Any:
    """Inline `function` into its compiled callers, so that it is compiled with their options."""
    return compile_function(function, inline="always", cache=False)


class LazyJitFunction:
    """A Numba-compatible function that runs as plain Python until loading Numba would be faster.

    Args:
        function: A function that gives the same result interpreted and compiled.
        break_even_count: The number of items that the interpreter processes in the time that Numba takes to load.
        callees: The plain functions that `function` calls, which are compiled with it.
    """

    def __init__(self, function: Callable, break_even_count: int, callees: Sequence[Callable] = ()) -> None:
        self.function = function
        self.break_even_count = break_even_count
        self.callees = callees
        self.item_count = 0

    def select_implementation(self, item_count: int) -> Callable[..., Any]:
        """Return the compiled or the interpreted function, for a call that processes `item_count` items."""
        self.item_count += item_count
        should_compile = "numba" in sys.modules or self.item_count > self.break_even_count
        return self.compiled if should_compile else self.function

    @cached_property
    def compiled(self) -> Callable[..., Any]:
        """The compiled function."""
        for callee in self.callees:
            _register_callee(callee)
        return compile_function(self.function)


@cache  # several functions may share a callee
def _register_callee(callee: Callable) -> None:
    from numba.extending import register_jitable

    register_jitable(callee)
