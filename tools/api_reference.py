"""Generate docs/api.md from the public docstrings, and docs/commands.md from the argument parsers."""

import argparse
import ast
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from graphdet.cli import COMMANDS, _build_parser

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
API_INTRODUCTION = """# API reference

`tools/api_reference.py` generates this page from the docstrings. The [notebook](tour.ipynb) shows the main functions in
use. In array shapes, B is the batch size, C channels, D spatial dimensions, N nodes and E edges."""
COMMANDS_INTRODUCTION = """# Command reference

`tools/api_reference.py` generates this page from the argument parsers. `graphdet COMMAND --help` prints the same
information, and `graphdet --version` the installed release."""
# The documented names of each section, by import path.
API_SECTIONS = {
    "Main functions": [
        "graphdet.predict",
        "graphdet.mask_to_graph",
        "graphdet.measure",
        "graphdet.read_image",
        "graphdet.read_graph",
        "graphdet.write_graph",
    ],
    "Graphs and images": [
        "graphdet.Graph",
        "graphdet.io.Image",
        "graphdet.io.write_image",
        "graphdet.io.read_mosaic",
        "graphdet.io.register_image_reader",
    ],
    "Inference and checkpoints": [
        "graphdet.apis.GraphInferencer",
        "graphdet.checkpoints.load_detector",
        "graphdet.checkpoints.publish",
    ],
    "Metrics, statistics and visualization": [
        "graphdet.metrics.evaluate",
        "graphdet.metrics.Settings",
        "graphdet.study.compare_groups",
        "graphdet.visualization.save_overlay",
    ],
    "Errors and progress": ["graphdet.errors.InputError", "graphdet.progress", "graphdet.progress.Cancelled"],
    "Training": ["graphdet.engine.load_config", "graphdet.engine.GraphRunner"],
    "Extending": [
        "graphdet.models.detectors.GraphDetector",
        "graphdet.models.settings.DetectorSettings",
        "graphdet.structures.GraphDataSample",
        "graphdet.structures.GraphBatch",
        "graphdet.datasets.GraphDataset",
        "graphdet.layouts.Layout",
        "graphdet.io.cases.Case",
        "graphdet.engine.GraphVisualizer",
        "graphdet.ops.ms_deform_attn",
    ],
}
# Matches the heading of a Google-style docstring section, and its indented body.
_DOCSTRING_SECTION = re.compile(r"^(Args|Attributes|Returns|Yields|Raises):\n((?: {4}.*\n?)+)", re.MULTILINE)
_LIST_SECTIONS = ("Args", "Attributes", "Raises")
_HIDDEN_PARAMETERS = ("self", "cls")
_CODE_WIDTH = 110
_NARGS_TEMPLATES = {None: "{}", "?": "[{}]", "*": "[{}...]", "+": "{}..."}


def render_api_reference() -> str:
    """Return the Markdown text of docs/api.md."""
    blocks = [API_INTRODUCTION]
    for title, import_paths in API_SECTIONS.items():
        blocks.append(f"## {title}")
        for import_path in import_paths:
            blocks += _render_object(import_path)
    return "\n\n".join(blocks) + "\n"


def _render_object(import_path: str) -> Iterator[str]:
    module_name, name = import_path.rsplit(".", 1)
    value = getattr(importlib.import_module(module_name), name)
    yield f"### `{import_path}`"
    if inspect.ismodule(value):
        yield _convert_docstring(inspect.getdoc(value))
        return
    # Unlike `inspect.signature`, the source does not depend on the versions of Python and the libraries.
    definition: Any = ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]
    if isinstance(definition, ast.FunctionDef):
        yield from _render_function(name, definition)
        return
    methods = [node for node in definition.body if isinstance(node, ast.FunctionDef)]
    for constructor in (method for method in methods if method.name == "__init__"):
        yield _render_signature(name, constructor)
    yield _convert_docstring(ast.get_docstring(definition))
    for method in methods:
        is_public = not method.name.startswith("_") or method.name in ("__call__", "_forward")
        if is_public and ast.get_docstring(method):
            yield f"#### `{name}.{method.name}`"
            yield from _render_function(method.name, method)


def _render_function(name: str, definition: ast.FunctionDef) -> Iterator[str]:
    is_property = any("property" in ast.unparse(decorator) for decorator in definition.decorator_list)
    if not is_property:
        yield _render_signature(name, definition)
    yield _convert_docstring(ast.get_docstring(definition))


def _render_signature(name: str, definition: ast.FunctionDef) -> str:
    """Render the parameters with their defaults and without annotations, since the docstring describes them."""
    arguments = definition.args
    arguments.args = [argument for argument in arguments.args if argument.arg not in _HIDDEN_PARAMETERS]
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    return_type = f" -> {ast.unparse(definition.returns)}" if definition.returns else ""
    return _render_code_block(f"{name}({ast.unparse(arguments)}){return_type}".removesuffix(" -> None"))


def _render_code_block(line: str) -> str:
    return f"```text\n{textwrap.fill(line, _CODE_WIDTH, subsequent_indent='    ', break_on_hyphens=False)}\n```"


def _convert_docstring(docstring: str | None) -> str:
    return _escape_asterisks(_DOCSTRING_SECTION.sub(_convert_section, docstring or "").strip())


def _convert_section(match: re.Match) -> str:
    heading = match[1]
    body = textwrap.dedent(match[2]).strip()
    if heading not in _LIST_SECTIONS:
        return f"{heading}: {body}\n"
    items = re.sub(r"^(\S[^:\n]*):", r"- `\1`:", body, flags=re.MULTILINE)
    return f"{heading}:\n\n{items}\n"


def _escape_asterisks(text: str) -> str:
    """Escape asterisks outside code spans, as in the shape (C, *size), which would otherwise start italics."""
    return re.sub(r"(`[^`]*`)|\*", lambda match: match[1] or r"\*", text)


def render_command_reference() -> str:
    """Return the Markdown text of docs/commands.md.

    It is built from the parsers' actions, because `format_help` depends on the terminal and on the Python version.
    """
    actions = _build_parser(list(COMMANDS))._actions
    (subparsers,) = (action for action in actions if isinstance(action, argparse._SubParsersAction))
    summaries = [(f"[`{name}`](#graphdet-{name})", summary) for name, summary in COMMANDS.items()]
    blocks = [COMMANDS_INTRODUCTION, _render_table(("Command", "Purpose"), summaries)]
    for name, parser in subparsers.choices.items():
        blocks += _render_command(name, parser)
    return "\n\n".join(blocks) + "\n"


def _render_command(name: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    positional_group, option_group, *titled_groups = parser._action_groups
    actions = _list_visible_actions(positional_group, option_group, *titled_groups)
    usage = [_format_argument(action) for action in actions if action.required or not action.option_strings]
    if len(usage) < len(actions):
        usage.append("[OPTIONS]")
    yield f"## `graphdet {name}`"
    yield parser.description or ""
    yield _render_code_block(" ".join(["graphdet", name, *usage]))
    yield _render_arguments(positional_group, option_group)
    for group in titled_groups:
        yield f"**Options: {group.title}.** {group.description or ''}".strip()
        yield _render_arguments(group)


def _list_visible_actions(*groups: argparse._ArgumentGroup) -> list[argparse.Action]:
    actions = (action for group in groups for action in group._group_actions)
    return [action for action in actions if action.dest != "help" and action.help != argparse.SUPPRESS]


def _render_arguments(*groups: argparse._ArgumentGroup) -> str:
    rows = [(f"`{_format_argument(action)}`", _describe_argument(action)) for action in _list_visible_actions(*groups)]
    return _render_table(("Argument", "Description"), rows)


def _format_argument(action: argparse.Action) -> str:
    """Format an argument's flags and values, such as `--spacing SIZE...`."""
    metavar = action.metavar or action.dest.upper()
    if isinstance(metavar, tuple):
        values = " ".join(metavar)
    elif isinstance(action.nargs, int):
        values = " ".join([metavar] * action.nargs)
    else:
        values = _NARGS_TEMPLATES[action.nargs].format(metavar)
    return f"{', '.join(action.option_strings)} {values}".strip()


def _describe_argument(action: argparse.Action) -> str:
    """Return an argument's help text, with its choices and its default unless the text already states a default."""
    help_text = (action.help or "") % vars(action)
    parts = [help_text]
    if action.choices:
        parts.append("one of " + ", ".join(f"`{choice}`" for choice in action.choices))
    if type(action.default) in (str, int, float) and "default" not in help_text:
        parts.append(f"default: `{action.default}`")
    return _escape_asterisks("; ".join(filter(None, parts)))


def _render_table(header: tuple[str, str], rows: list[tuple[str, str]]) -> str:
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in [header, ("---", "---"), *rows]]
    return "\n".join(f"| {line} |" for line in lines)


PAGES = {"api.md": render_api_reference, "commands.md": render_command_reference}

if __name__ == "__main__":
    for page, render_page in PAGES.items():
        (DOCS_DIRECTORY / page).write_text(render_page(), encoding="utf-8")
