"""The graphs of finished blocks, kept on disk so that a killed run can go on."""

from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from graphdet.graph import Graph
from graphdet.graph.stitch import WindowGraphs
from graphdet.inference.job import BlockResult
from graphdet.io import atomic_path

_FILES_PER_DIRECTORY = 1000


class BlockCache:
    """One file for each block of windows, in a directory that belongs to one image and one way of working on it."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def get(self, block: int) -> BlockResult | None:
        """Return the result of a `block`, or None if it is not finished or its file is damaged."""
        try:
            with np.load(self._path(block), allow_pickle=False) as file:
                arrays = dict(file)
        except FileNotFoundError, BadZipFile, EOFError, ValueError:
            return None
        groups: dict[str, dict[str, Any]] = {"graph": {}, "node": {}, "edge": {}, "rule": {}, "views": {}, "block": {}}
        for key, values in arrays.items():
            group, name = key.split(":", 1)
            groups[group][name] = values if values.ndim else values.item()
        graph = Graph(
            **groups["graph"], node_attributes=groups["node"], edge_attributes=groups["edge"], rules=groups["rule"]
        )
        return BlockResult(WindowGraphs(graph, **groups["views"]), **groups["block"])

    def put(self, block: int, result: BlockResult) -> None:
        """Save the `result` of a `block`, with its graphs' radii, scores, attributes and spacing."""
        graph = result.graphs.graph
        fields = ("nodes", "edges", "radius", "node_score", "edge_score", "spacing", "unit")
        groups: dict[str, Any] = {
            "graph": {name: getattr(graph, name) for name in fields if getattr(graph, name) is not None},
            "node": graph.node_attributes,
            "edge": graph.edge_attributes,
            "rule": {name: str(rule) for name, rule in graph.rules.items()},
            "views": {"window": result.graphs.window},
            "block": {"outside_cells": result.outside_cells},
        }
        arrays = {f"{group}:{name}": values for group, items in groups.items() for name, values in items.items()}
        with atomic_path(self._path(block)) as temporary_path:
            np.savez(temporary_path, allow_pickle=False, **arrays)

    def _path(self, block: int) -> Path:
        return self.directory / f"{block // _FILES_PER_DIRECTORY}" / f"{block}.npz"
