"""Times one stage, beside its peers where they are installed. The figures of docs/performance.md come from here."""

import argparse
import ast
import importlib
from pathlib import Path

_HELPERS = ("__init__", "timing", "inputs")


def find_stages() -> dict[str, str]:
    """Return the summary of each stage, by name, without importing the stages, which would load PyTorch."""
    stages = {}
    for path in sorted(Path(__file__).with_name("benchmarks").glob("*.py")):
        if path.stem not in _HELPERS:
            docstring = ast.get_docstring(ast.parse(path.read_text(encoding="utf-8"))) or ""
            stages[path.stem] = docstring.partition("\n")[0]
    return stages


def main() -> None:
    """Run the stage that the command line names."""
    stages = find_stages()
    listing = "\n".join(f"  {name:14}{summary}" for name, summary in stages.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"stages:\n{listing}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("stage", choices=stages, metavar="STAGE")
    parser.add_argument("options", nargs=argparse.REMAINDER, help="the stage's options; see STAGE --help")
    arguments = parser.parse_args()

    stage = importlib.import_module(f"benchmarks.{arguments.stage}")
    stage_parser = argparse.ArgumentParser(f"{parser.prog} {arguments.stage}", description=stage.__doc__)
    stage.add_arguments(stage_parser)
    stage.run(stage_parser.parse_args(arguments.options))


if __name__ == "__main__":
    main()
