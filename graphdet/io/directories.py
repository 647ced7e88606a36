"""Listing the images and graphs of a directory by name."""

from collections.abc import Iterable
from pathlib import Path

from graphdet.errors import InputError
from graphdet.io.graphs import GRAPH_SUFFIXES, get_graph_name
from graphdet.io.images.formats import is_plain_directory, is_stack, list_image_files
from graphdet.io.suffixes import get_base_name, list_files


def list_images_by_name(directory: Path) -> dict[str, Path]:
    """Return the image files in `directory` by name or, if it has none, its subdirectories that hold one volume."""
    return _index_by_name((get_base_name(path), path) for path in list_image_files(directory) or list_stacks(directory))


def list_stacks(directory: Path) -> list[Path]:
    """List the subdirectories of `directory` that hold DICOM files or numbered slices."""
    return [path for path in list_files(directory, [""]) if is_plain_directory(path) and is_stack(path)]


def list_graphs_by_name(directory: Path) -> dict[str, Path]:
    """Return the graph files in `directory` by name. `NAME_nodes.csv` and `NAME_edges.csv` are one graph, NAME."""
    files = list_files(directory, GRAPH_SUFFIXES)
    return _index_by_name((get_graph_name(path), path) for path in files if not path.name.lower().endswith("edges.csv"))


def _index_by_name(named_paths: Iterable[tuple[str, Path]]) -> dict[str, Path]:
    paths: dict[str, Path] = {}
    for name, path in named_paths:
        if (other := paths.setdefault(name, path)) != path:
            raise InputError(f"{other} and {path} share the name '{name}'; rename one of them.")
    return paths
