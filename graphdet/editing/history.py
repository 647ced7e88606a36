"""Undo and redo."""

from graphdet.graph import Graph

_MAX_BYTES = 2 << 30


class History:
    """The versions of a graph. Graphs are immutable, so undoing returns the identical object.

    Args:
        graph: The first version.
        max_bytes: Above this memory use, the oldest versions are dropped. One step can always be undone.
    """

    def __init__(self, graph: Graph, max_bytes: int = _MAX_BYTES) -> None:
        self._versions = [graph]
        self._index = 0
        self._max_bytes = max_bytes

    @property
    def graph(self) -> Graph:
        """The current version."""
        return self._versions[self._index]

    @property
    def can_undo(self) -> bool:
        """Whether there is an earlier version."""
        return self._index > 0

    @property
    def can_redo(self) -> bool:
        """Whether there is a version that was undone."""
        return self._index < len(self._versions) - 1

    def push(self, graph: Graph) -> None:
        """Make the edited `graph` the current version, and drop the versions that were undone."""
        max_undo_count = max(self._max_bytes // _count_bytes(graph), 1)
        self._versions = [*self._versions[: self._index + 1][-max_undo_count:], graph]
        self._index = len(self._versions) - 1

    def undo(self) -> None:
        """Go back one version, if there is one."""
        self._index -= self.can_undo

    def redo(self) -> None:
        """Go forward one version, if there is one."""
        self._index += self.can_redo


def _count_bytes(graph: Graph) -> int:
    arrays = [graph.nodes, graph.edges, *graph.node_values.values(), *graph.edge_values.values()]
    return max(sum(array.nbytes for array in arrays), 1)
