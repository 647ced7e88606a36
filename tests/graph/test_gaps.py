import numpy as np
import pytest

from graphdet.graph import Graph
from graphdet.graph.gaps import propose_bridges


def make_lines(*ends):
    """Return a graph of straight make_lines between `ends`, with one node per pixel."""
    parts = []
    for first, last in ends:
        count = int(np.linalg.norm(np.subtract(last, first)))
        parts.append(Graph(np.linspace(first, last, count + 1), np.add.outer(np.arange(count), [0, 1])))
    return Graph.concatenate(parts).replace(node_score=np.ones(sum(len(part.nodes) for part in parts)))


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (((0, 26), (0, 50)), [[[0, 20], [0, 26]]]),  # one bridge for two endpoints
        (((-20, 28), (20, 28)), [[[0, 20], [0, 28]]]),  # to the middle of a branch
        (((0, 35), (0, 50)), []),  # beyond the maximum length
        (((5, 0), (5, 20)), []),  # parallel, not in front
    ],
)
def test_endpoints_are_bridged_to_nodes_in_front_of_them(other, expected):
    graph = make_lines(((0, 0), (0, 20)), other)
    assert [sorted(ends) for ends in graph.nodes[propose_bridges(graph, 12)].round(6).tolist()] == expected
