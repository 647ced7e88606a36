from graphdet.graph import Graph
from graphdet.graph.confident import select_confident_edges
from helpers import list_segments


def test_the_best_of_two_hypotheses_for_a_bend_is_kept():
    nodes = [[0, -30], [0, 0], [5, 9], [0, 20], [0, 50], [5, 12], [40, 40]]
    best_edges, other_edges = [[0, 1], [1, 2], [2, 3], [3, 4]], [[1, 5], [5, 3], [4, 6]]
    graph = Graph(
        nodes,
        best_edges + other_edges,
        edge_score=[0.9, 0.4, 0.4, 0.9, 0.3, 0.25, 0.1],
        node_score=[1, 1, 0.4, 1, 1, 0.3, 1],
    )
    assert list_segments(select_confident_edges(graph, 0.2)) == list_segments(Graph(nodes, best_edges))


def test_a_true_loop_and_a_long_uncertain_branch_are_kept():
    nodes = [[0, 0], [0, 30], [30, 30], [30, 0], [70, 0]]
    graph = Graph(nodes, [[0, 1], [1, 2], [2, 3], [3, 0], [3, 4]], edge_score=[0.9, 0.9, 0.9, 0.3, 0.3])
    assert list_segments(select_confident_edges(graph, 0.2)) == list_segments(graph)
    assert not len(select_confident_edges(graph, 0.95).nodes)
