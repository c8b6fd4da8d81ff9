"""Bases, saturations, greedy policies and residuals, against closed forms and numerical minimisation."""

import numpy as np
import pytest
import sympy as sp
from hjb_cases import VALUES, pendulum, u, x1, x2
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.optimize import lsq_linear

import feasym as fs
from feasym.symbolic.hjb import greedy_policy
from feasym.symbolic.problem import SATURATIONS
from feasym.symbolic.saturation import Saturation


@pytest.mark.parametrize("name", VALUES)
def test_known_values_have_no_residual(name):
    problem = fs.load(name)
    assert sp.expand(fs.hjb_residual(problem, VALUES[name])) == 0
    assert sp.expand(fs.hjb_residual(problem, VALUES[name] + x2**2)) != 0


def test_a_value_that_is_no_polynomial_in_the_users_own_symbol():
    x = sp.Symbol("x1", real=True)
    value = x**3 / 150 + (101 * x**2 + 100) ** sp.Rational(3, 2) / 15150 - sp.Rational(20, 303)
    assert sp.simplify(fs.hjb_residual(fs.load("jiang_jiang"), value)) == 0


def test_the_residual_of_a_given_policy():
    residual = fs.hjb_residual(pendulum(), x1**2 + x2**2, -x2)
    assert sp.expand(residual - (2 * x1 * x2 + 2 * x2 * sp.sin(x1) + x1**2)) == 0


def test_the_bellman_residual_vanishes_at_the_riccati_solution():
    plant = fs.Plant({x1: (-1, 1)}, {u: (-sp.oo, sp.oo)}, {x1: x1 + u}, kind="discrete")
    problem = fs.Problem(plant, x1**2 + u**2)
    assert sp.simplify(fs.hjb_residual(problem, (1 + sp.sqrt(5)) / 2 * x1**2)) == 0
    assert sp.expand(fs.hjb_residual(problem, x1**4, -x1)) == 2 * x1**2 - x1**4
    with pytest.raises(fs.ModelError, match="give a policy"):
        fs.hjb_residual(problem, x1**4)


@pytest.mark.parametrize("name", SATURATIONS)
def test_a_saturation_is_the_minimiser_of_its_cost(name):
    limit, v = Saturation(name, sp.Integer(-1), sp.Integer(4), sp.S.Half), sp.Symbol("v", real=True)
    phi, inverse, cost, least = (sp.lambdify(v, f(v), "math") for f in (limit, limit.inverse, limit.cost, limit.least))
    assert (phi(0), (phi(1e-6) - phi(-1e-6)) / 2e-6, phi(-1e9), phi(1e9)) == pytest.approx((0.5, 1, -1, 4), abs=1e-5)
    assert np.isfinite([cost(-1), cost(4)]).all()
    for demand in (-3.0, 0.4, 5.0):
        best = phi(demand)
        assert inverse(best) == pytest.approx(demand)
        assert cost(best) == pytest.approx(2 * quad(inverse, 0.5, best)[0], rel=1e-7)
        assert least(demand) == pytest.approx(cost(best) - 2 * demand * (best - 0.5))


@pytest.fixture(scope="module")
def coupled_law():
    problem = fs.load("coupled_inputs")
    bounded = problem.replace(plant=problem.plant.replace(inputs={"u1": (-1, 0.5), "u2": (-0.3, sp.oo)}))
    return sp.lambdify([x1, x2], greedy_policy(bounded, x1**2 + x2**2), "math")


@given(st.floats(-3, 3), st.floats(-3, 3))
def test_coupled_inputs_take_the_bounded_minimiser(coupled_law, a, b):
    root = np.linalg.cholesky([[2, 1], [1, 1]])
    best = lsq_linear(root.T, -np.linalg.solve(root, [a, b]), ([-1, -0.3], [0.5, np.inf]), method="bvls").x
    assert coupled_law(a, b) == pytest.approx(best, abs=1e-8)


def test_the_families_of_features():
    assert list(fs.Basis.monomials([x1, x2], 2, lowest=1)) == [x1, x2, x1**2, x1 * x2, x2**2]
    assert fs.Basis.chebyshev(x1, 5, (1, 3))[-1].subs(x1, 2.3) == pytest.approx(np.cos(5 * np.arccos(0.3)))
    first, second = fs.Basis.legendre(x1, 4, (0, 4))[::2]
    assert sp.Poly(first * second, x1).integrate().eval(4) == 0
    bumps = fs.Basis.radial([x1, x2], [(1, 0)], (2, 1))
    assert list(bumps.gradient([x1, x2]).subs({x1: 3, x2: 0})) == [-sp.exp(-1), 0]
    with pytest.raises(fs.ModelError, match="limit"):
        fs.Basis.monomials(sp.symbols("x:12"), 12)
