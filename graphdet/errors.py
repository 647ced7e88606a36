"""`InputError`, for anything that a user can fix, and helpers that format its messages.

A message that tells the user to set an option gets the option's name from `format_option`, so that a Python caller
reads an argument and a command-line user reads a flag:

    format_option("min_radius")                   `min_radius`       --min-radius
    format_option("threshold", 0)                 `threshold=0`      --threshold 0
    format_option("invert", True)                 `invert=True`      --invert
    format_option("modules", flag="--import")     `modules`          --import

`graphdet.cli.main` selects flags with `use_command_line_names`. The choice is kept in an environment variable, which
worker threads and child processes inherit. Call `format_option` when the message is built, never at import time.
"""

import difflib
import importlib
import os
import threading
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from os import PathLike

# Held while a reader redirects standard error, and while an error is printed, which would otherwise be lost.
STDERR_LOCK = threading.RLock()

# System libraries that `opencv-python`, which MMEngine requires, links to and that a server often lacks.
OPENCV_GUI_LIBRARIES = ("libGL", "libglib", "libgthread", "libxcb")

_INSTALL_HEADLESS_OPENCV = (
    "pip uninstall -y opencv-python && pip install --force-reinstall --no-deps opencv-python-headless"
)
_COMMAND_LINE_VARIABLE = "GRAPHDET_COMMAND_LINE"
_MAX_LISTED_CHOICES = 30


class InputError(ValueError):
    """Bad input. Commands print its message alone, without a traceback."""


@contextmanager
def use_command_line_names() -> Iterator[None]:
    """Make `format_option` return flags inside the block, in all threads and in the processes that it starts."""
    was_active = is_command_line()
    os.environ[_COMMAND_LINE_VARIABLE] = "1"
    try:
        yield
    finally:
        if not was_active:
            os.environ.pop(_COMMAND_LINE_VARIABLE, None)


def is_command_line() -> bool:
    """Return whether messages are addressed to a command-line user, and not to a Python caller."""
    return _COMMAND_LINE_VARIABLE in os.environ


def format_option(name: str, value: object = None, *, flag: str | None = None) -> str:
    """Format an option as the current caller would write it.

    Args:
        name: The Python argument, such as "min_radius".
        value: A value to show with the name. True denotes a switch; a tuple or list, a flag with several values.
        flag: The command-line flag, if it is not `name` with hyphens.
    """
    if not is_command_line():
        return f"`{name}`" if value is None else f"`{name}={value!r}`"
    flag = flag or f"--{name.replace('_', '-')}"
    if value is None or value is True:
        return flag
    values = value if isinstance(value, tuple | list) else [value]
    return " ".join([flag, *map(str, values)])


@contextmanager
def name_file_in_errors(path: str | PathLike[str]) -> Iterator[None]:
    """Prefix the message of an `InputError` raised in the block with `path`, unless it already begins with it."""
    try:
        yield
    except InputError as error:
        is_named = str(error).startswith((f"{path}:", f"{path} "))
        raise (error if is_named else InputError(f"{path}: {error}")) from None


@contextmanager
def wrap_read_errors(path: str | PathLike[str], file_type: str, name_in_own_errors: bool = True) -> Iterator[None]:
    """Report any failure to decode a file as an `InputError` that names it.

    Args:
        path: The file that the block reads.
        file_type: The expected type of file, such as "image".
        name_in_own_errors: Whether to apply `name_file_in_errors` to an `InputError` raised in the block.
    """
    try:
        with name_file_in_errors(path) if name_in_own_errors else nullcontext():
            yield
    except InputError:
        raise
    except MemoryError:
        raise InputError(f"{path} does not fit in memory; split it, or use a larger machine.") from None
    except FileNotFoundError as error:
        raise InputError(f"{error.filename or path} does not exist; check the path.") from None
    except ImportError as error:
        raise InputError(f"{path} could not be read, because {describe_import_error(error)}") from error
    except Exception as error:  # decoders raise almost any type on damaged bytes
        raise InputError(
            f"{path} is not a readable {file_type} ({get_first_line(error)}); repair or replace it."
        ) from error


def import_user_module(name: str) -> None:
    """Import a module that the user has named, such as one that registers components.

    Raises:
        InputError: If the module is not installed, or raises an exception while it is imported.
    """
    try:
        importlib.import_module(name)
    except InputError:
        raise
    except ImportError as error:
        raise InputError(f"'{name}' could not be loaded, because {describe_import_error(error)}") from error
    except Exception as error:
        raise InputError(f"importing '{name}' raised {describe_exception(error)}.") from error


def describe_import_error(error: ImportError) -> str:
    """Return a clause that states which import failed, and the fix."""
    cause = get_first_line(error)
    if any(library in cause for library in OPENCV_GUI_LIBRARIES):
        return f"OpenCV cannot load ({cause}); run: {_INSTALL_HEADLESS_OPENCV}"
    if isinstance(error, ModuleNotFoundError):
        return f"an import failed ({cause}); install that module, or add its directory to PYTHONPATH."
    return f"an import failed ({cause}); check the versions of the installed packages."


def describe_exception(error: BaseException) -> str:
    """Return an exception's type, the first line of its message, and the source line that raised it."""
    description = f"{type(error).__name__}: {get_first_line(error)}"
    if isinstance(error, SyntaxError) or error.__traceback__ is None:  # a SyntaxError's message has its location
        return description
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{description} ({frame.filename}, line {frame.lineno})"


def get_first_line(error: BaseException) -> str:
    """Return the first line of an exception's message without a final period, or its type if it has no message."""
    return str(error).strip().split("\n")[0].rstrip(".") or type(error).__name__


def suggest_close_match(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the choice closest to `word`, or that lists all choices if there are few."""
    choices = sorted(choices)
    if matches := difflib.get_close_matches(word, choices, n=1):
        return f"Did you mean '{matches[0]}'?"
    return f"Choose from: {', '.join(choices)}." if len(choices) <= _MAX_LISTED_CHOICES else "Check its spelling."


def format_shape(shape: Iterable[object]) -> str:
    """Format a shape for a message, such as `512 x 384`."""
    return " x ".join(map(str, shape))
