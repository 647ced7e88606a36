"""Messages name an argument to a Python caller, and a flag to a command-line user."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

from graphdet.errors import format_option, is_command_line, use_command_line_names


@pytest.mark.parametrize(
    ("name", "value", "flag", "in_python", "on_command_line"),
    [
        ("min_radius", None, None, "`min_radius`", "--min-radius"),
        ("threshold", 0, None, "`threshold=0`", "--threshold 0"),
        ("unit", "um", None, "`unit='um'`", "--unit um"),
        ("invert", True, None, "`invert=True`", "--invert"),
        ("spacing", (2, 0.5), None, "`spacing=(2, 0.5)`", "--spacing 2 0.5"),
        ("modules", None, "--import", "`modules`", "--import"),
    ],
)
def test_option_is_formatted_for_the_caller(name, value, flag, in_python, on_command_line):
    with use_command_line_names():
        assert format_option(name, value, flag=flag) == on_command_line
    assert format_option(name, value, flag=flag) == in_python


def test_nested_block_keeps_command_line_names():
    with use_command_line_names():
        with use_command_line_names():
            pass
        assert is_command_line()


def test_worker_threads_and_processes_inherit_command_line_names():
    context = multiprocessing.get_context("spawn")
    with use_command_line_names(), ThreadPoolExecutor(1) as threads, ProcessPoolExecutor(1, context) as processes:
        assert threads.submit(format_option, "min_radius").result() == "--min-radius"
        assert processes.submit(format_option, "min_radius").result() == "--min-radius"
