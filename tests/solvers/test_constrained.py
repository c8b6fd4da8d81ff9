import json
import shutil
import subprocess
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import solve_discrete_are

import feasym as fs
from feasym.solvers.constrained import indirect
from feasym.solvers.constrained.lattice import Lattice
from feasym.solvers.constrained.law import Law
from feasym.solvers.constrained.starts import largest_set

INDIRECT = ("policy_iteration", "value_iteration", "scenery")
DIRECT = ("penalty", "lagrange", "descent")
A, B = np.array([[1.0, 1], [0, 1]]), np.array([[0.0], [1]])
OPTIMA = {(-4.5, 0): 75.175, (3, 0.5): 51.675, (5, -1): 59.925, (1, 0): 2.9471}  # from a long-horizon QP


@cache
def solved(model, method, **options):
    small = {"resolution": 81} if method in INDIRECT else {"samples": 300}
    return fs.solve_constrained(fs.load(model), method=method, grid=21, **small | options)


def can_stop(x):
    """The largest EFR of speed_limit: full braking keeps the position."""
    position, speed = x[:, 0] * np.sign(x[:, 1]), np.abs(x[:, 1])
    return position + speed + np.maximum(speed - 0.5, 0) <= 5 + 1e-12


@cache
def starts():
    x = np.random.default_rng(7).uniform([-5, -1], [5, 1], (400, 2))
    return x[can_stop(x)]


def run(solution, x):
    """The costs on speed_limit, with the plant and the constraints written out here."""
    cost = 0
    for _ in range(50):
        u = solution(x)
        assert (np.abs(x) <= np.array([5, 1]) + 1e-9).all()
        assert (np.abs(u) <= 0.5).all()
        cost, x = cost + (x**2).sum(1) + u[:, 0] ** 2, x @ A.T + u @ B.T
    return cost


@cache
def optimum():
    return fs.simulate(fs.load("speed_limit"), fs.MPC(20), starts(), 50).cost


@pytest.mark.parametrize("method", INDIRECT)
def test_indirect_methods_are_optimal_on_the_largest_efr(method):
    solution = solved("speed_limit", method)
    inside = solution.region.contains(starts())
    assert inside.mean() >= 0.99
    excess = run(solution, starts()[inside]) / optimum()[inside] - 1
    assert excess.mean() < 0.003
    assert excess.max() < 0.03
    assert solution.value(list(OPTIMA)) == pytest.approx(list(OPTIMA.values()), rel=1e-3)
    assert np.array_equal(solution.region.efr, solution.region.contains(solution.region.states))


@pytest.mark.parametrize("method", DIRECT)
def test_direct_methods_come_close(method):
    solution = solved("speed_limit", method)
    inside = solution.region.contains(starts())
    assert inside.mean() >= 0.95
    assert np.mean(run(solution, starts()[inside]) / optimum()[inside]) < 1.015
    assert solution.history.region[-1] > solution.history.region[0]


@pytest.mark.parametrize(
    "options",
    [
        {"input_limit": "arctan", "rate": 0.8},
        {"input_limit": "softsign", "penalty": "interior"},
        {"input_limit": "exterior"},
        {"input_limit": "interior"},
    ],
    ids=str,
)
def test_other_limits_and_forms(options):
    solution = solved("speed_limit", "penalty", **options)
    inside = solution.region.contains(starts())
    assert inside.mean() > 0.85
    assert np.mean(run(solution, starts()[inside]) / optimum()[inside]) < 1.15


@given(st.floats(-6, 6), st.floats(-1.2, 1.2), st.sampled_from(INDIRECT + DIRECT))
def test_a_state_in_a_region_is_safe_and_stays_in_it(position, speed, method):
    solution, x = solved("speed_limit", method), np.array([[position, speed]])
    if solution.region.contains(x)[0]:
        assert np.isfinite(run(solution, x))
    else:
        with pytest.raises(fs.SolverError, match="outside this policy's region"):
            solution(x)


def test_policy_iteration_stays_feasible_and_never_gets_worse():
    blank = Law(fs.load("braking"), 1.0, "")
    lattice = Lattice.over(blank.task, 31)
    equation = indirect.within(lattice, blank, largest_set(blank.task))
    iterates = list(indirect.policy_iteration(equation, np.zeros((lattice.states.shape[1], 1))))
    assert len(iterates) > 3
    for iterate in iterates:
        d, v = iterate.choice.after.T
        assert (d - 0.1 * np.maximum(v[:, None] - np.arange(40), 0).sum(1) >= -1e-8).all()
    for earlier, later in pairwise(iterates):
        assert (later.W <= earlier.W + 1e-5).all()
    assert iterates[-1].W.mean() < 0.8 * iterates[0].W.mean()


def test_the_scenery_only_grows_from_never_braking():
    blank = Law(fs.load("braking"), 1.0, "")
    lattice = Lattice.over(blank.task, 41)
    d, v = lattice.states
    regions = [step.equation.inside for step in indirect.scenery(lattice, blank, np.zeros((len(d), 1)))]
    assert not regions[0][v > 0].any()
    assert all((earlier <= later).all() for earlier, later in pairwise(regions))
    largest = d - 0.1 * np.maximum(v[:, None] - np.arange(40), 0).sum(1) >= -1e-8
    assert (regions[-1] <= largest).all()
    assert regions[-1].sum() > 0.95 * largest.sum()


def test_braking_costs_what_a_long_mpc_does():
    problem, x = fs.load("braking"), [[5, 5], [8, 9], [3, 6], [9, 7]]
    ours = fs.simulate(problem, solved("braking", "policy_iteration"), x, 6)
    assert ours.x[..., 0].min() >= -1e-9
    assert ours.cost.sum() == pytest.approx(fs.simulate(problem, fs.MPC(45), x, 6).cost.sum(), rel=0.01)
    with pytest.raises(fs.SolverError, match="step 0"):
        fs.simulate(problem, solved("braking", "policy_iteration"), [1, 9], 1)


@pytest.mark.parametrize("method", [*INDIRECT, "penalty"])
def test_with_no_active_constraint_it_is_the_lqr(method):
    x, y, u, w = sp.symbols("x y u w")
    wide = (-1e3, 1e3)
    plant = fs.Plant({x: (-1, 1), y: (-1, 1)}, {u: wide, w: wide}, {x: x + y + w / 2, y: y + u}, kind="discrete")
    problem = fs.Problem(plant, cost=x**2 + y**2 + u**2 + 2 * w**2, constraints=[x <= 50])
    inputs, R = np.array([[0, 0.5], [1, 0]]), np.diag([1, 2])
    P = solve_discrete_are(A, inputs, np.eye(2), R)
    K = np.linalg.solve(R + inputs.T @ P @ inputs, inputs.T @ P @ A)
    options = {"resolution": 11} if method in INDIRECT else {"samples": 50, "degree": 2}
    solution = fs.solve_constrained(problem, method=method, grid=5, start=[-x / 4, -y / 4], **options)
    states = np.random.default_rng(0).uniform(-1, 1, (20, 2))
    assert solution(states) == pytest.approx(-states @ K.T, abs=5e-3)


def test_the_integral_cost_gives_the_saturated_greedy_policy():
    x, u = sp.symbols("x u")
    plant = fs.Plant({x: (-4, 4)}, {u: (-1, 1)}, {x: x + u / 2}, kind="discrete")
    solution = fs.solve_constrained(fs.Problem(plant, fs.Cost(x**2 + u**2, saturation="tanh")), grid=5)
    states = np.array([[0.3], [1.0], [2.0]])
    after = states + solution(states) / 2
    slope = (solution.value(after + 0.01) - solution.value(after - 0.01)) / 0.02
    assert solution(states)[:, 0] == pytest.approx(np.tanh(-slope / 4), abs=0.01)


def test_a_nonlinear_plant():
    solution = solved("limited_pendulum", "scenery")
    angle, rate = (x := np.random.default_rng(1).uniform([-1, -2], [1, 2], (300, 2))).T

    def recoverable(angle, rate):  # by energy under full torque, against the saddle where sin(angle) = 1/2
        energy = rate**2 / 2 + np.cos(angle) + angle / 2 - (np.cos(np.pi / 6) + np.pi / 12)
        return np.where(angle < np.pi / 6, (rate <= 0) | (energy <= 0), (rate < 0) & (energy >= 0))

    largest, inside = recoverable(angle, rate) & recoverable(-angle, -rate), solution.region.contains(x)
    assert (inside <= largest).all()
    assert inside.sum() >= 0.98 * largest.sum()


@pytest.mark.parametrize("method", ["policy_iteration", "scenery", "penalty"])
def test_saving_and_export(method, tmp_path):
    solution = solved("speed_limit", method)
    again = fs.load_result(fs.save(solution, tmp_path / "policy.npz"))
    x = starts()[solution.region.contains(starts())]
    assert again(x) == pytest.approx(solution(x), abs=1e-9)
    if not shutil.which("cc"):
        pytest.skip("no C compiler")
    sources = [path for path in fs.export(again, tmp_path) if path.suffix == ".c"]
    subprocess.run(["cc", "-std=c99", "-Wall", "-Werror", *sources, "-lm", "-o", tmp_path / "test"], check=True)
    assert subprocess.run([tmp_path / "test"], check=False).returncode == 0


def test_the_command_solves_and_compares(feasym):
    facts = json.loads(feasym("constrain", "speed_limit", "--grid", "11", "--resolution", "21", "--json").stdout)
    states = np.stack(np.meshgrid(np.linspace(-5, 5, 11), np.linspace(-1, 1, 11)), -1).reshape(-1, 2)
    assert facts["efr"] == can_stop(states).sum()
    words = ["constrain", "speed_limit", "--compare", "--method", "value_iteration", "--samples", "40", "--json"]
    ours, mpc = json.loads(feasym(*words).stdout)["methods"]
    assert (ours["share"], ours["violations"], mpc["method"]) == (1, 0, "mpc")
    assert ours["cost"] <= mpc["cost"] * 1.001


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "guess"}, "method: "),
        ({"discount": 0}, "discount: "),
        ({"degree": 3}, "does not use it"),
        ({"resolution": 9000}, "resolution: "),
        ({"method": "penalty", "input_limit": "relu"}, "input_limit: "),
        ({"method": "descent", "rate": 2}, "rate: "),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(fs.ModelError, match=message):
        fs.solve_constrained(fs.load("speed_limit"), **options)


def test_an_endless_cost_needs_a_discount():
    x, u = sp.symbols("x u")
    plant = fs.Plant({x: (-1, 1)}, {u: (-1, 1)}, {x: x + u}, kind="discrete")
    problem = fs.Problem(plant, cost=(x - 2) ** 2, constraints=[x <= 1], setpoint={x: 1})
    with pytest.raises(fs.SolverError, match="give a discount"):
        fs.solve_constrained(problem, grid=5)
    solution = fs.solve_constrained(problem, discount=0.9, grid=5)
    assert solution.value([[1], [-1]]) == pytest.approx([10, 9 + 0.9 * 4 + 0.81 * 10], rel=1e-5)
    assert len(fs.plot(solution).axes) == 6
