"""Equilibria, linearisations and step maps of plants that are awkward for them, against closed forms."""

import pytest
import sympy as sp

import feasym as fs

x, u = sp.symbols("x u")


def plant(rate, window=(-4, 4), bounds=(-1, 1), **more):
    return fs.Plant({x: window}, {u: bounds}, {x: rate}, **more)


@pytest.mark.parametrize(
    ("subject", "rests"),
    [
        (plant("1e-20 * (x^2 + 1)"), []),
        (plant("exp(-10 * x^2)"), []),
        (plant("(x - 3e-13) * (x + 1)", (0, 1e-12)), [3e-13]),
        (plant("(x - 1)^5 * (x + 2)^2"), [-2, 1]),
        (plant("u - sqrt(x)", (0, 2)), [0]),
        (plant("sin(x)", {"range": ("-pi", "pi"), "periodic": True}), [-sp.pi, 0]),
        (plant("1 - x + k * x^3", parameters={"k": 0}), [1]),
    ],
)
def test_the_equilibria_are_the_zeros(subject, rests):
    assert [float(rest[x]) for rest in fs.equilibria(subject)] == pytest.approx(list(map(float, rests)), 1e-9, 0)


@pytest.mark.parametrize("rate", ["u - x / 4", "u - x^3"])
def test_the_last_input_rests_at_the_input(rate):
    (rest,) = fs.equilibria(plant(rate, bounds={"range": (-1, 1), "rate": 0.1}, step=0.1), {u: 0.125})
    assert (rest[x], rest[fs.prev(u)]) == (sp.Rational(1, 2), sp.Rational(1, 8))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: fs.equilibria(plant("sin(t) - x")), "depend on the time"),
        (lambda: fs.equilibria(plant("-max(x, 0)")), "a line or a surface"),
        (lambda: fs.linearize(plant("u - sqrt(x)", (0, 2)), {x: 0, u: 0}), "no finite real slope"),
        (lambda: fs.discretize(plant("u - x")), "sampling time"),
    ],
)
def test_what_has_no_answer_is_refused(call, words):
    with pytest.raises(fs.ModelError, match=words):
        call()
