"""Output names, progress and error reporting for commands that process many files."""

import argparse
import functools
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from graphdet.cli import report_error
from graphdet.cli.arguments import make_integer_parser
from graphdet.errors import STDERR_LOCK, InputError
from graphdet.io.images import ImageSource
from graphdet.io.inputs import list_alternative_names
from graphdet.io.outputs import OutputGuard, OutputReservation
from graphdet.utils.distributed import is_main_process
from graphdet.utils.parallel import count_cores, map_unordered

_MIN_BYTES_FOR_WORKERS = 64 << 20  # with this much input, workers start without a serial trial


@dataclass
class BatchOutcome[Result]:
    """The result or the error message of each input, by name and in the order given."""

    results: dict[str, Result] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)

    @property
    def exit_code(self) -> int:
        """1 if any file failed, and 0 otherwise."""
        return int(bool(self.errors))


def add_jobs_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--jobs`, whose value `run_batch` takes."""
    help_text = "number of files to process in parallel (default: one per core, unless the job is short)"
    parser.add_argument("--jobs", type=make_integer_parser(1), metavar="N", help=help_text)


def reserve_graph_in_directory(
    outputs: OutputGuard, directory: Path, name: str, source: ImageSource, file_format: str
) -> OutputReservation:
    """Reserve the graph file of `source` in the output `directory`, superseding one under an earlier `name`."""
    suffix = "_nodes.csv" if file_format == "csv" else f".{file_format}"
    earlier_paths = [directory / f"{other}{suffix}" for other in list_alternative_names(name, source)]
    return outputs.reserve_graph(directory / f"{name}{suffix}", source.tiles or source.path, earlier_paths)


def print_warning(message: str) -> None:
    """Print a warning as one line, on the main rank only."""
    if is_main_process():
        with STDERR_LOCK:
            print(f"graphdet: warning: {message}", file=sys.stderr, flush=True)


def run_batch[Item, Result](
    function: Callable[[str, Item], Result],
    inputs: Mapping[str, Item],
    jobs: int | None = None,
    describe: Callable[[Result], str] | None = None,
) -> BatchOutcome[Result]:
    """Call `function(name, item)` for each input. A file that fails is reported, and the others are finished.

    Args:
        function: A module-level function or a `functools.partial` of one, since it may run in another process.
        inputs: Paths, or items with a `path`, by name.
        jobs: The value of `--jobs`.
        describe: Formats a result as a line, which is printed as soon as its file is finished.
    """
    from tqdm import tqdm

    paths = [path for path in map(_get_path, inputs.values()) if os.path.isfile(path)]
    if jobs is None and sum(map(os.path.getsize, paths)) > _MIN_BYTES_FOR_WORKERS:
        jobs = count_cores()
    finished: dict[str, Result | InputError] = {}
    results = map_unordered(functools.partial(_catch_input_errors, function), inputs, jobs)
    # With `disable=None`, tqdm draws only on a terminal.
    for name, result in tqdm(results, total=len(inputs), unit="file", disable=len(inputs) == 1 or None, leave=False):
        finished[name] = result
        with tqdm.external_write_mode():
            if isinstance(result, InputError):
                report_error(result)
            elif describe is not None:
                print(describe(result), flush=True)
    outcome: BatchOutcome[Result] = BatchOutcome()
    for name in inputs:
        if isinstance(result := finished[name], InputError):
            outcome.errors[name] = str(result)
        else:
            outcome.results[name] = result
    return outcome


def _catch_input_errors[Item, Result](
    function: Callable[[str, Item], Result], name: str, item: Item
) -> Result | InputError:
    try:
        return function(name, item)
    except InputError as error:
        return error
    except OSError as error:
        return InputError(f"{_get_path(item)}: {error}")
    except MemoryError:
        return InputError(f"{_get_path(item)} does not fit in memory; use fewer --jobs, or a larger machine.")


def _get_path(item: object) -> str:
    return str(getattr(item, "path", item))
