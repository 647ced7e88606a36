import json
import os
import signal
import subprocess
import sys
import textwrap

import pytest

from graphdet.cli import batch
from graphdet.errors import InputError
from graphdet.io.inputs import name_inputs


def start_script(script, directory):
    (directory / "script.py").write_text(textwrap.dedent(script))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.Popen([sys.executable, "script.py"], cwd=directory, env=environment, stdout=subprocess.PIPE)


def test_inputs_get_distinct_names_and_count_once(tmp_path):
    for name in ("a/scan.png", "a/other.png", "b/Scan.png", "b/big.zarr/0"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    given = [tmp_path / "a", tmp_path / "b/Scan.png", tmp_path / "b/../a/other.png", tmp_path / "b/big.zarr"]
    named = name_inputs(given, lambda directory: sorted(directory.iterdir()), "images")
    assert list(named) == ["other", "a_scan_png", "b_Scan_png", "big"]
    with pytest.raises(InputError, match="has no images"):
        name_inputs([tmp_path], lambda directory: [], "images")


def test_a_short_job_runs_in_this_process_and_continues_after_an_error(tmp_path, capsys):
    def process(name, path):  # a worker could not import this
        if name == "b":
            raise InputError(f"{path} is bad")
        return name.upper()

    outcome = batch.run_batch(process, {name: tmp_path / name for name in "abc"}, describe=str)
    output = capsys.readouterr()
    assert outcome.results == {"a": "A", "c": "C"}
    assert list(outcome.errors) == ["b"]
    assert outcome.exit_code == 1
    assert output.out == "A\nC\n"
    assert output.err == f"graphdet: error: {tmp_path / 'b'} is bad\n"


@pytest.mark.skipif(os.name == "nt", reason="needs signals")
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGKILL"])
@pytest.mark.slow
def test_workers_end_with_their_command(tmp_path, signal_name):
    script = """
        import signal, time
        from graphdet.cli.batch import run_batch

        def process(name, path):
            print("working", flush=True)
            time.sleep(100)

        if __name__ == "__main__":
            signal.signal(signal.SIGINT, signal.default_int_handler)
            run_batch(process, dict.fromkeys("abcd", "."), jobs=2)
    """
    with start_script(script, tmp_path) as command:
        command.stdout.readline()
        command.send_signal(getattr(signal, signal_name))
        command.communicate(timeout=60)  # the pipe closes once every worker has ended
    assert command.returncode != 0


@pytest.mark.slow
def test_workers_keep_the_order_and_the_loss_of_one_loses_no_file(tmp_path):
    script = """
        import json, multiprocessing, os, pathlib
        from graphdet.cli.batch import run_batch

        def process(name, path):
            in_worker = multiprocessing.parent_process() is not None
            if name == "fatal" and in_worker:
                os._exit(1)
            return path.read_text() if name == "missing" else in_worker

        if __name__ == "__main__":
            for names in (["c", "missing", "a", "b"], ["a", "fatal", "b"]):
                outcome = run_batch(process, {name: pathlib.Path(name) for name in names}, jobs=2)
                print(json.dumps([list(outcome.results.items()), list(outcome.errors)]))
    """
    output, _ = start_script(script, tmp_path).communicate()
    complete, interrupted = map(json.loads, output.splitlines())
    assert complete == [[["c", True], ["a", True], ["b", True]], ["missing"]]
    assert [name for name, _ in interrupted[0]] == ["a", "fatal", "b"]
    assert not interrupted[1]
