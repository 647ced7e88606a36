"""Recovery copies of unsaved edits.

A copy is an `.npz` file of plain arrays, because it is written after every edit and JSON is too slow. The writing
process holds a file lock, which the operating system releases if that process crashes.
"""

import json
import os
import uuid
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from filelock import FileLock, Timeout

from graphdet.errors import wrap_read_errors
from graphdet.graph import Graph
from graphdet.io import atomic_path, graph_from_record, graph_to_record


def get_recovery_directory() -> Path:
    """Return `GRAPHDET_RECOVERY`, or a directory in the user's data directory, since a cache may be cleared."""
    return Path(os.environ.get("GRAPHDET_RECOVERY") or platformdirs.user_data_path("graphdet") / "unsaved")


def list_abandoned_copies() -> list[RecoveryCopy]:
    """List the copies that no running process has locked, newest first."""
    paths = sorted(get_recovery_directory().glob("*.npz"), key=os.path.getmtime, reverse=True)
    return [copy for copy in map(RecoveryCopy, paths) if not copy.is_locked()]


class RecoveryCopy:
    """The recovery copy of one graph.

    Args:
        path: The file of an existing copy. By default, a new file is created by the first `write`.
    """

    def __init__(self, path: Path | None = None) -> None:
        self.path = path or get_recovery_directory() / f"{uuid.uuid4().hex}.npz"
        self._lock = FileLock(self.path.with_suffix(".lock"), timeout=0, thread_local=False)

    def write(self, graph: Graph, metadata: dict[str, Any]) -> None:
        """Lock the copy, and replace it with `graph` and its JSON `metadata`."""
        empty_record = graph_to_record(graph.select_nodes(np.zeros(0, int)))
        names = {"node": list(graph.node_values), "edge": list(graph.edge_values)}
        header = json.dumps({"about": metadata, "graph": empty_record, "names": names})
        values = [*graph.node_values.values(), *graph.edge_values.values()]
        with atomic_path(self.path) as temporary_path:
            if not self._lock.is_locked:
                self._lock.acquire()
            np.savez(temporary_path, *values, header=header, nodes=graph.nodes, edges=graph.edges)

    def read_metadata(self) -> dict[str, Any]:
        """Return the metadata that was written with the graph."""
        with wrap_read_errors(self.path, "recovery copy"), np.load(self.path) as arrays:
            return json.loads(arrays["header"].item())["about"]

    def read_graph(self) -> Graph:
        """Return the stored graph."""
        with wrap_read_errors(self.path, "recovery copy"), np.load(self.path) as arrays:
            header = json.loads(arrays["header"].item())
            values = (arrays[f"arr_{index}"] for index in range(len(arrays)))
            node_values = {name: next(values) for name in header["names"]["node"]}
            edge_values = {name: next(values) for name in header["names"]["edge"]}
            empty_graph = graph_from_record(header["graph"])
            return empty_graph.with_values(node_values, edge_values, nodes=arrays["nodes"], edges=arrays["edges"])

    def is_locked(self) -> bool:
        """Return whether any running process, including this one, holds the lock."""
        try:
            with FileLock(self._lock.lock_file, timeout=0):
                return False
        except Timeout:
            return True

    def release_lock(self) -> None:
        """Release the lock, and keep the file for later recovery."""
        self._lock.release(force=True)

    def discard(self) -> None:
        """Delete the copy, if it exists."""
        self.path.unlink(missing_ok=True)
        self.release_lock()
        Path(self._lock.lock_file).unlink(missing_ok=True)
