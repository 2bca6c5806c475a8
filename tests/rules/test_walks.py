"""The walks that rules, matching and inputs share."""

from itertools import pairwise
from pathlib import Path

from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.walks import MOVES, walk_back, walk_forward


def tensors(count):
    return [Tensor(f"t{index}", f"t{index}") for index in range(count)]


def graph_of(*steps):
    layers = tuple(Layer(y.name, kind, kind, (x,), (y,)) for kind, x, y in steps)
    return Graph(Path("model"), "layers", "nnapi", (), layers)


def test_a_walk_has_no_limit_and_ends_at_another_kind():
    first, *chain, last = tensors(40)
    moves = [("reshape", x, y) for x, y in pairwise(chain)]
    graph = graph_of(("tanh", first, chain[0]), *moves, ("tanh", chain[-1], last))
    assert list(walk_forward(graph, chain[0], MOVES)) == chain
    assert list(walk_back(graph, chain[-1], MOVES)) == chain[::-1]


def test_a_walk_goes_round_a_loop_once():
    a, b = tensors(2)
    graph = graph_of(("identity", a, b), ("identity", b, a))
    assert list(walk_forward(graph, a, MOVES)) == [a, b]
    assert list(walk_back(graph, a, MOVES)) == [a, b]


def test_a_walk_passes_a_branch_only_if_asked():
    a, b, c = tensors(3)
    graph = graph_of(("tanh", a, b), ("transpose", a, c))
    assert list(walk_forward(graph, a, MOVES)) == [a]
    assert list(walk_forward(graph, a, MOVES, past_branches=True)) == [a, c]
