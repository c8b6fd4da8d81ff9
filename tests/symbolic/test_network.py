"""Networks as descriptions, and what is derived from them."""

import networkx as nx
import numpy as np
import pytest
import scipy.sparse
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st

import feasym as fs
from feasym.models import built_in
from feasym.symbolic.consensus import CaputoExpansion, NetworkEquations, network_of
from feasym.symbolic.model_file import dumps, loads

EXAMPLE = built_in()["intermittent_consensus"].read_text(encoding="utf-8")
PLANT = fs.Plant({"x": (-1, 1)}, {"u": (-9, 9)}, {"x": "a*x + u"}, step=0.1, parameters={"a": -1, "q": 1, "r": 2})
t = sp.Symbol("t")


def test_every_form_of_a_graph_gives_one_network():
    matrix = np.array([[0, 0, 0], [2, 0, 0.5], [0, 1, 0]])
    graph = nx.DiGraph([("a", "b", {"weight": 2}), ("b", "c"), ("c", "b", {"weight": 0.5})])
    rest = [1, 0, 0], 0, [1, 2, 3], 5
    listed = fs.Network(None, *rest, edges=[[2, 3], [1, 2, 2], [3, 2, 0.5]])
    for form in (matrix, matrix.tolist(), scipy.sparse.csr_array(matrix), sp.Matrix(matrix), graph):
        assert fs.Network(form, *rest) == listed
    assert fs.Network(nx.path_graph(3), *rest) == fs.Network([[0, 1, 0], [1, 0, 1], [0, 1, 0]], *rest)


@given(st.integers(1, 30), st.integers(0, 99))
def test_a_network_survives_its_file(size, seed):
    random = np.random.default_rng(seed)
    adjacency = np.eye(size, k=-1) + np.triu(random.random((size, size)) * (random.random((size, size)) < 0.2), 1)
    keys = {"weights": {"q": random.random(size)}, "period": "2*r", "rest": sp.Rational(1, 7), "deadline": 0.1 + 0.2}
    trigger = [None, {}, {"floor": 0}, {"relative": "r/10"}][seed % 4]
    network = fs.Network(adjacency, np.eye(size)[0], 1e-300, random.normal(size=size), 5, trigger=trigger, **keys)
    problem = fs.Problem(PLANT, "q*x**2 + u**2", network=network)
    assert loads(dumps(problem)) == problem
    assert hash(loads(dumps(problem))) == hash(problem)
    assert network_of(problem.with_parameters(r=3)).period == 6


def test_a_large_sparse_network_has_a_small_file():
    problem = fs.Problem(PLANT, network=fs.Network(nx.cycle_graph(1000), np.eye(1000)[0], 0, np.arange(1000), 5))
    assert len(dumps(problem)) < 40_000
    assert loads(dumps(problem)) == problem


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[1, 0, 1], [0, 1, 0]]", "[1, 0, 1], [0, 0, 0]]", "no path leads from the leader to follower 3;"),
        ("pinning = [1, 0, 0]", "pinning = [0, 0, 0]", "to followers 1, 2, 3;"),
        ("pinning = [1, 0, 0]", "pinning = [1, 0]", "pinning: got 2 values, but there are 3 followers"),
        (", [0, 1, 0]]", "]", "adjacency: it has 2 rows of 3, but there are 3 followers"),
        ("[[0, 1, 0]", "[[1, 1, 0]", "follower 1 hears itself"),
        ("[[0, 1, 0]", "[[0, -1, 0]", "adjacency: got -1"),
        ("[[0, 1, 0]", "[[0, nan, 0]", "adjacency: got nan"),
        ("adjacency = [[0, 1, 0], [1, 0, 1], [0, 1, 0]]", "edges = [[0, 1]]", "a whole number from 1 to 3"),
        ("adjacency = [[0, 1, 0], [1, 0, 1], [0, 1, 0]]", "", "give either it or edges"),
        ("leader = [5]", "leader = [5, 1]", "leader: got 2 values a state"),
        ("order = 0.95", "order = 1.5", "order: got 1.5"),
        ('"1/7"', "1", "no time to act"),
        ('"1/7"', "1e-6", "shorter than a step"),
        ("period = 3.5", "", "fraction of a period"),
        ("relative", "relativ", 'did you mean "relative"'),
        ("duration = 18", "duration = 0", "duration: got 0"),
        ("duration = 18", "duration = 1e30", "shorten it"),
        ("duration = 18", "duration = 18\ndeadline = 19", "the run ends before 19"),
        ("duration = 18", "duration = 18\nweights = { x = [1, 2, 3] }", "x must be a parameter"),
        ("[network]", '[constraints]\nlow = "x >= -9"\n[network]', "cannot keep them"),
        ("step = 0.001", "", "[time] step"),
    ],
)
def test_a_bad_network_gets_one_line(feasym, tmp_path, old, new, message):
    assert old in EXAMPLE
    (tmp_path / "m.toml").write_text(EXAMPLE.replace(old, new), encoding="utf-8")
    done = feasym("consensus", "m.toml")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr


def test_the_expansion_closes_in_on_the_derivative_of_a_square():
    order = sp.Rational(86, 100)
    exact = 2 * t ** (2 - order) / sp.gamma(3 - order)
    errors = [abs(float((CaputoExpansion.of(order, p).derivative(t**2, t) / exact).subs(t, 2)) - 1) for p in (2, 7, 40)]
    assert errors[:2] == pytest.approx([0.037, 0.012], abs=6e-4)
    assert errors[2] < errors[1] / 3


def test_the_optimal_input_has_the_closed_form():
    equations = NetworkEquations(fs.load("intermittent_consensus"))
    x0, x1, x2, u1, u2 = sp.symbols("x_0 x_1 x_2 u_1 u_2")
    error = 2 * x1 - x0 - x2
    assert equations.local_error(1)[0] == error
    assert sp.expand(equations.running_cost(1) - error**2 - u1**2 - u2**2) == 0
    expected = -2 * (4 * error**3) / (2 * equations.expansion.b * t ** sp.Rational(1, 20))
    point = {x0: 0.3, x1: -1.1, x2: 0.8, t: 2}
    assert float(equations.optimal_input(1, "x**4")[0].subs(point)) == pytest.approx(float(expected.subs(point)))


def test_at_order_one_the_riccati_solution_has_no_residual():
    network = fs.Network([[0]], [2], 0, [1], 5, weights={"q": [3]})
    equations = NetworkEquations(fs.Problem(PLANT, "q*x**2 + r*u**2", network=network))
    # dδ/dt = -δ + 2u, so 3 - 2P - 2P² = 0.
    value = (sp.sqrt(7) - 1) / 2 * sp.Symbol("x") ** 2
    best = {equations.inputs(1)[0]: equations.optimal_input(1, value)[0]}
    assert sp.expand(equations.bellman_residual(1, value).subs(best)) == 0
    assert sp.expand(equations.bellman_residual(1, 2 * value).subs(best)) != 0
