"""A graph under correction, with its undo history, file and recovery copy."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

from graphdet.editing.doubts import Doubt, find_doubts
from graphdet.editing.history import History
from graphdet.editing.recovery import RecoveryCopy
from graphdet.graph import Graph
from graphdet.io import PathLike, write_graph
from graphdet.io.file_sets import compute_file_fingerprint
from graphdet.io.images import ImageSource

_LOSSLESS_SUFFIXES = (".json", ".vtp")


class Document:
    """A graph with its history and its file. A `RecoveryCopy` holds any unsaved edits.

    Args:
        graph: The graph as it was read or traced.
        name: The name shown to the user.
        path: The file that `graph` was read from.
        image_source: The graph's image.

    Attributes:
        listeners: Callbacks that run after each change of the graph, and after saving.
    """

    def __init__(
        self, graph: Graph, name: str = "graph", path: Path | None = None, image_source: ImageSource | None = None
    ) -> None:
        self.history = History(graph)
        self.name = name
        self.path = path
        self.image_source = image_source
        self.listeners: list[Callable[[], object]] = []
        self.recovery = RecoveryCopy()
        self._saved_graph = graph if path is not None or not len(graph.nodes) else None
        self._fingerprint = _compute_fingerprint(path)
        self._doubts: Iterator[Doubt] | None = None

    def __deepcopy__(self, memo: dict) -> Self:
        return self  # napari deep-copies the layer metadata that refers to the document

    @classmethod
    def from_recovery_copy(cls, copy: RecoveryCopy) -> Self:
        """Resume the unsaved edits in a copy from `list_abandoned_copies`."""
        metadata = copy.read_metadata()
        image = metadata["image"]
        source = image and ImageSource(**image | {"path": Path(image["path"])})
        document = cls(copy.read_graph(), metadata["name"], metadata["path"] and Path(metadata["path"]), source)
        document.recovery = copy
        document._saved_graph = None
        document._fingerprint = metadata["stamp"]
        document.update_recovery_copy()
        return document

    @property
    def graph(self) -> Graph:
        """The current version."""
        return self.history.graph

    @property
    def is_saved(self) -> bool:
        """Whether closing the document would lose nothing."""
        return self.graph is self._saved_graph

    @property
    def can_overwrite_file(self) -> bool:
        """Whether `path` has a lossless format, and is unchanged since it was read or saved."""
        is_lossless = self.path is not None and self.path.suffix.lower() in _LOSSLESS_SUFFIXES
        return is_lossless and _compute_fingerprint(self.path) == self._fingerprint

    def reset_graph(self, graph: Graph) -> None:
        """Clear the history, and start from `graph`: the same file read again, for example onto an image's grid."""
        self.history = History(graph)
        self._saved_graph = graph
        self._notify_change()

    def apply(self, graph: Graph) -> None:
        """Make the edited `graph` the current version."""
        self.history.push(graph)
        self._notify_change()

    def undo(self) -> None:
        """Undo the last edit, if there is one."""
        self.history.undo()
        self._notify_change()

    def redo(self) -> None:
        """Redo the last undone edit, if there is one."""
        self.history.redo()
        self._notify_change()

    def save(self, path: PathLike) -> None:
        """Write the graph to `path`. Only a lossless format marks the document as saved; the others are exports."""
        write_graph(self.graph, path)
        if Path(path).suffix.lower() in _LOSSLESS_SUFFIXES:
            self.path = Path(path)
            self._fingerprint = _compute_fingerprint(self.path)
            self._saved_graph = self.graph
            self._notify_change()

    def update_recovery_copy(self) -> None:
        """Write the recovery copy, or delete it if the document is saved. Every edit calls this."""
        if self.is_saved:
            self.recovery.discard()
            return
        image = None
        if source := self.image_source:
            image = {name: getattr(source, name) for name in ("series", "time", "channel", "axes")}
            image["path"] = str(source.path.resolve())
        path = self.path and str(self.path.resolve())
        self.recovery.write(self.graph, {"name": self.name, "path": path, "stamp": self._fingerprint, "image": image})

    def pop_doubt(self) -> Doubt | None:
        """Return the next doubt that no edit has resolved. After the last, return None; the next call starts again."""
        if self._doubts is None:
            self._doubts = iter(find_doubts(self.graph))
        for doubt in self._doubts:
            if current_doubt := doubt.locate_in_graph(self.graph):
                return current_doubt
        self._doubts = None
        return None

    def _notify_change(self) -> None:
        try:
            self.update_recovery_copy()
        finally:  # listeners must see the edit even if the disk is full
            for listener in list(self.listeners):
                listener()


def _compute_fingerprint(path: Path | None) -> str | None:
    return compute_file_fingerprint(path) if path is not None and path.exists() else None
