"""The record of how a graph was made: graphdet's version, the model or options, and later edits."""

from typing import Any

from graphdet import __version__
from graphdet.graph.graph import Graph


def add_provenance(graph: Graph, **entries: Any) -> Graph:
    """Return `graph` with `entries` and graphdet's `version` added to its `provenance`.

    Args:
        graph: The graph to annotate. An entry that it already has under the same key is replaced.
        **entries: JSON values. They must hold no file paths or patient data, because graphs are shared.
    """
    return graph.replace(provenance={**graph.provenance, **entries, "version": __version__})
