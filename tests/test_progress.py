import itertools
import threading

import pytest

from graphdet.progress import Cancelled, StepCounter, show_progress_bar


def test_progress_is_reported_at_the_start_and_after_each_step():
    reports = []
    steps = StepCounter(5, lambda *counts: reports.append(counts), done=1)
    steps.advance()
    steps.advance(3)
    assert reports == [(1, 5), (2, 5), (5, 5)]


def test_a_call_stops_at_the_first_step_after_it_is_cancelled():
    stop = threading.Event()
    steps = StepCounter(5, cancel=stop.is_set)
    steps.advance()
    stop.set()
    with pytest.raises(Cancelled, match="2 of 5"):
        steps.advance()


@pytest.mark.parametrize("is_terminal", [False, True])
def test_the_bar_is_hidden_unless_stderr_is_a_terminal(capsys, monkeypatch, is_terminal):
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    monkeypatch.setattr("tqdm.std.time", itertools.count(step=10).__next__)  # so that the delay has passed
    with show_progress_bar("tracing") as progress:
        StepCounter(2, progress).advance(2)
    assert ("tracing" in capsys.readouterr().err) == is_terminal
