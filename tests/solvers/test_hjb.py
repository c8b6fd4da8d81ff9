"""Solving the HJB equation with a model."""

import numpy as np
import pytest
import sympy as sp
from hjb_cases import VALUES, coefficient_error, excess_cost, pendulum, u, x1, x2

import feasym as fs
from feasym.solvers.core.model import lowered
from feasym.solvers.core.setpoint import complete

SCALAR = fs.Problem(fs.Plant({x1: (-1, 1)}, {u: (-sp.oo, sp.oo)}, {x1: x1 + u}), x1**2 + u**2)


@pytest.mark.parametrize("start", [None, "zero"])
@pytest.mark.parametrize("name", VALUES)
def test_known_values_come_back(name, start):
    solution = fs.solve_hjb(fs.load(name), start=start)
    assert coefficient_error(solution, VALUES[name]) < 1e-8
    assert solution.diagnostics.hjb_residual < 1e-8
    assert (solution.history.kind[0] == "bootstrap") == (start == "zero")


def test_the_steps_match_a_calculation_by_hand():
    history = fs.solve_hjb(SCALAR, degree=2, start="zero", gamma=2.1, thresholds=(4, 8)).history
    assert list(history.kind[:5]) == ["bootstrap", "inner", "inner", "outer", "outer"]
    assert history.weights[:5, 0] == pytest.approx([10, 5.048853, 2.622278, 2.501917, 2.450852], abs=1e-6)
    assert (history.beta[0], history.gamma[1], history.weights[-1, 0]) == pytest.approx((22, 2.004545, 1 + 2**0.5))
    share = 4 * history.gamma[3] / (1 + 4 * history.gamma[3])
    assert history.beta[4] == pytest.approx(1 + (history.beta[3] - 1) * share)


def test_the_other_methods_solve_their_riccati_equations():
    assert fs.solve_hjb(SCALAR, method="policy_iteration", start=-2 * x1).weights == pytest.approx([1 + 2**0.5])
    assert fs.solve_hjb(SCALAR, method="discounted", gamma=1).weights == pytest.approx([(1 + 5**0.5) / 2])


def test_a_negative_critic_is_an_error():
    with pytest.raises(fs.SolverError, match="not positive") as error:
        fs.solve_hjb(SCALAR, method="policy_iteration", start="zero")
    assert error.value.diagnostics.stop_reason == "converged"


def test_a_loop_that_is_not_stable_is_an_error():
    with pytest.raises(fs.SolverError, match="not stable"):
        fs.solve_hjb(SCALAR, method="discounted", gamma=3)
    with pytest.raises(fs.SolverError, match="does not reach the setpoint"):
        fs.solve_hjb(fs.load("pendulum"), degree=4, points=np.random.default_rng(0).uniform(-4, 4, (500, 2)))
    with pytest.raises(fs.SolverError, match="inputs held for 2"):
        fs.solve_hjb(pendulum(step=2), degree=2)


@pytest.mark.parametrize(("name", "degree"), [("pendulum", None), ("f8", 8), ("two_link_arm", 6)])
def test_costs_are_near_the_open_loop_optimum(name, degree):
    solution = fs.solve_hjb(fs.load(name), degree=degree)
    assert excess_cost(solution, name) < 0.002
    assert solution.diagnostics.cost_over_lqr < 1


def test_the_satellite_on_points_near_the_unit_quaternions():
    random = np.random.default_rng(0)
    q = random.normal([1.5, 0, 0, 0], 0.7, (3000, 4))
    q *= random.uniform(0.95, 1.05, (3000, 1)) / np.linalg.norm(q, axis=1, keepdims=True)
    points = np.hstack([q - [1, 0, 0, 0], random.uniform(-0.5, 0.5, (3000, 3))])[q[:, 0] > 0.3]
    assert excess_cost(fs.solve_hjb(fs.load("satellite"), points=points), "satellite") < 0.0005


def test_the_test_runs_cost_what_a_simulation_does():
    solution = fs.solve_hjb(pendulum(), degree=4)
    runs, gain = solution.diagnostics.runs, 1 + sp.sqrt(2)
    for law, costs in ((solution, runs.costs), (-gain * (x1 + x2), solution.diagnostics.lqr_runs.costs)):
        assert fs.simulate(pendulum(), law, runs.starts[:2], 20).cost == pytest.approx(costs[:2], rel=1e-5)


def test_lqr_is_kept_where_no_degree_beats_it():
    points = np.random.default_rng(0).uniform(-2, 2, (12, 2))  # enough for degree 2 alone
    solution = fs.solve_hjb(pendulum(), points=2 * points)
    assert solution.method == "lqr"
    assert solution([1.0, 0.5]) == pytest.approx([-1.5 * (1 + 2**0.5)])


@pytest.mark.parametrize("saturation", [None, "tanh", "arctan", "softsign"])
def test_inputs_keep_their_bounds(saturation):
    problem = pendulum(fs.Cost(x1**2 + x2**2 + u**2, saturation=saturation), (-0.7, 1.1), -sp.sin(x1) - x2 + u)
    solution, states = fs.solve_hjb(problem, degree=4), np.random.default_rng(0).normal(0, 20, (200, 2))
    with pytest.warns(UserWarning, match="outside its domain"):
        inputs = solution(states)[:, 0]
    assert (inputs.min(), inputs.max()) == pytest.approx((-0.7, 1.1), abs=0.01)
    assert ((inputs >= -0.7) & (inputs <= 1.1)).all()
    assert sp.lambdify([x1, x2], solution.policy[0])(*states.T) == pytest.approx(inputs)


def test_a_partial_setpoint_is_completed():
    problem = pendulum((x1 - 1) ** 2 + x2**2 + (u + sp.sin(1)) ** 2, setpoint={x1: 1})
    goal = complete(lowered(problem))
    assert [*goal.x, *goal.u] == pytest.approx([1, 0, -np.sin(1)])
    assert fs.simulate(problem, fs.solve_hjb(problem, degree=4), [-1, 0], 20).x[-1] == pytest.approx([1, 0], abs=1e-6)


def test_a_users_basis_is_anchored_at_the_setpoint():
    found = fs.solve_hjb(fs.load("jiang_jiang"), basis=[1, x1, x1**3, (101 * x1**2 + 100) ** sp.Rational(3, 2)])
    assert found.weights == pytest.approx([1 / 150, 1 / 15150], rel=1e-8)
    chebyshev = fs.solve_hjb(fs.load("vrabie_lewis"), basis=fs.Basis.chebyshev([x1, x2], 4))
    assert coefficient_error(chebyshev, VALUES["vrabie_lewis"]) < 1e-8


@pytest.mark.parametrize(
    ("keys", "options", "message"),
    [
        ({"constraints": [x1 <= 1]}, {}, "solve_constrained"),
        ({"rate": sp.sin(u)}, {}, "not affine"),
        ({"rate": sp.Symbol("t") + u}, {}, "the time"),
        ({"rate": sp.sqrt(x1 + 1) - 1 + u}, {}, "not finite"),
        ({"cost": x1**2 + u**4}, {}, "not quadratic"),
        ({"cost": x1**2}, {}, "not positive definite"),
        ({"cost": x1**2 - x2**2 + u**2}, {}, "negative"),
        ({"cost": (x1 - 1) ** 2 + u**2, "setpoint": {x1: 1}}, {}, r"\(u \+ 0.8414"),
        ({"setpoint": {x2: 1}}, {}, "cannot rest at x2 = 1"),
        ({"setpoint": {x1: 1}, "bounds": (-0.5, 0.5)}, {}, "beyond the input bounds"),
        ({}, {"degree": 1}, "degree"),
        ({}, {"method": "newton"}, "bias_pi"),
        ({}, {"thresholds": (8, 4)}, "lower and a higher"),
    ],
)
def test_refusals(keys, options, message):
    with pytest.raises(fs.ModelError, match=message):
        fs.solve_hjb(pendulum(**keys), **options)


def test_a_printed_law_is_right_far_from_zero():
    plant = fs.Plant({"p": (299_990, 300_010)}, {"q": (-np.inf, np.inf)}, {"p": "q"})
    problem = fs.Problem(plant, "2*(p - 300001.25)**2 + q**2", setpoint={"p": 300_001.25})
    assert str(fs.solve_hjb(problem, degree=2)) == "V = 1.41421*(p - 300001.25)**2\nq = -1.41421*(p - 300001.25)"
