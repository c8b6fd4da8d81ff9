"""Learning from logs, with a model that has no dynamics."""

import numpy as np
import pytest
import sympy as sp
from hjb_cases import (
    VALUES,
    coefficient_error,
    excess_cost,
    pendulum,
    pendulum_runs,
    sines,
    u,
    without_dynamics,
    x1,
    x2,
)
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import simpson

import feasym as fs
from feasym.solvers.hjb.windows import LogColumns

BLIND = without_dynamics(fs.load("pendulum"))


def explored(runs=300, times=None, hold=False, law=None):
    random = np.random.default_rng(0)
    times = np.arange(21) * 0.01 if times is None else times
    return pendulum_runs(random.uniform(-4, 4, (runs, 2)), times, law or sines(random, runs), hold)


@pytest.mark.parametrize(("name", "degree"), [("coupled_inputs", None), ("saturated_input", 4)])
def test_known_values_come_back(name, degree):
    problem = fs.load(name)
    solution = fs.learn_hjb(without_dynamics(problem), fs.collect(problem, runs=300), degree=degree)
    assert coefficient_error(solution, VALUES[name]) < 1e-4


@pytest.mark.parametrize(
    ("name", "degree", "excess"), [("pendulum", None, 0.01), ("f8", 6, 0.01), ("two_link_arm", 5, 0.002)]
)
def test_costs_are_near_the_open_loop_optimum(name, degree, excess):
    problem = fs.load(name)
    assert excess_cost(fs.learn_hjb(without_dynamics(problem), fs.collect(problem), degree=degree), name) < excess


def test_sensor_noise():
    solution = fs.learn_hjb(BLIND, fs.collect(fs.load("pendulum"), noise=0.024))
    assert solution.diagnostics.reading.test_function == "sin²"
    assert excess_cost(solution, "pendulum") < 0.02


def test_the_models_dynamics_are_never_read():
    log, wrong = fs.Log(*explored()), pendulum(rate=-5 * u**3)
    assert fs.learn_hjb(wrong, log, degree=6).weights == pytest.approx(fs.learn_hjb(BLIND, log, degree=6).weights)


def test_the_two_forms_agree():
    log, keys = fs.Log(*explored()), {"degree": 2, "gamma": 3, "start": "zero"}
    small = fs.Log(*pendulum_runs(log.x[::21] / 100, np.arange(21) * 0.01, sines(np.random.default_rng(1), 300, 0.01)))
    weak, paper = (fs.learn_hjb(BLIND, small, form=form, **keys) for form in ("weak", "paper"))
    assert weak.weights == pytest.approx(paper.weights, rel=1e-4)
    assert weak.weights == pytest.approx([2 + 2**0.5, 2 + 8**0.5, 1 + 2**0.5], rel=2e-3)


@pytest.mark.parametrize("hold", [False, True])
def test_uneven_samples_and_the_reading_of_the_inputs(hold):
    times = np.cumsum(np.random.default_rng(2).uniform(0.004, 0.016, (300, 21)), axis=1)
    solution = fs.learn_hjb(BLIND, fs.Log(*explored(times=times, hold=hold)), degree=6)
    assert solution.diagnostics.reading.hold == hold
    assert excess_cost(solution, "pendulum") < 0.01


def test_no_window_spans_an_unmarked_reset_or_a_gap():
    t, x, inputs = explored(times=np.arange(41) * 0.01)
    kept = np.r_[:16, 26:41]
    clock = (t + 0.41 * np.arange(300)[:, None])[:, kept].ravel()
    solution = fs.learn_hjb(BLIND, fs.Log(clock, x[:, kept].reshape(-1, 2), inputs[:, kept].ravel()), degree=6)
    run = 2 * np.arange(300)[:, None] + (kept > 20)
    marked = fs.learn_hjb(BLIND, fs.Log(t[:, kept], x[:, kept], inputs[:, kept], run), degree=6)
    assert solution.diagnostics.reading.stretches == pytest.approx(600, abs=5)
    assert solution(x[:, 0]) == pytest.approx(marked(x[:, 0]), abs=0.02)


@given(st.lists(st.floats(0.5, 2), min_size=2, max_size=9))
def test_the_quadrature_is_simpsons(steps):
    t = np.cumsum([0, *steps])
    windows = LogColumns.of(t, t[None], t[None], np.zeros(len(t), int)).windows(len(steps), False, False)
    assert windows.weights[0] @ np.sin(t) == pytest.approx(simpson(np.sin(t), x=t), abs=1e-12)


@pytest.mark.parametrize(
    ("law", "noise", "message"),
    [
        (lambda t, x: -2 * x[:, 1], 0, "cannot tell apart x2, u"),
        (lambda t, x: -2 * x.sum(1), 0.02, "u from a function of x1, x2"),
        (lambda t, x: 0 * t, 0, "u never moves"),
    ],
)
def test_poor_excitation_names_what_is_confused(law, noise, message):
    t, x, inputs = explored(law=law)
    with pytest.raises(fs.SolverError, match=f"{message}.*exploration"):
        fs.learn_hjb(BLIND, fs.Log(t, np.random.default_rng(3).normal(x, noise), inputs))


def test_a_setpoint_at_which_the_log_does_not_rest():
    with pytest.raises(fs.ModelError, match="does not rest"):
        fs.learn_hjb(pendulum((x1 - 1) ** 2 + x2**2 + u**2, setpoint={x1: 1}), fs.Log(*explored()))


def test_the_papers_pendulum():
    frequencies, start, runs = np.random.default_rng(0).uniform(-50, 50, 50), np.array([[0, 0.01]]), []
    x = start
    for window in range(500):
        times = 0.01 * (window + np.linspace(0, 1, 3))
        runs.append(pendulum_runs(x, times, lambda t, x: 0.01 * np.sin(t[:, None] * frequencies).sum(1)))
        x = runs[-1][1][:, -1] if np.linalg.norm(runs[-1][1][:, -1]) <= 0.03 else start
    log = fs.Log(*map(np.concatenate, zip(*runs, strict=True)), hold=False)
    bases = {"basis": fs.Basis.monomials([x1, x2], 3), "actor": 2, "start": -x1 - x2, "start_value": x1**2 + x2**2}
    keys = {"form": "paper", "weighted": False, "thresholds": (8, 30), "tolerance": 1e-6, "stop": "weights"}
    slow, printed, fast = (fs.learn_hjb(BLIND, log, gamma=gamma, **bases, **keys) for gamma in (12, 6, 1))
    assert len(fast.history) < len(printed.history) < len(slow.history)
    assert (printed.diagnostics.rank, len(printed.history)) == (12, pytest.approx(54, abs=2))
    assert printed.weights[:3] == pytest.approx([2 + 2**0.5, 2 + 8**0.5, 1 + 2**0.5], abs=0.005)
    assert printed.actor_weights[:2, 0] == pytest.approx([-1 - 2**0.5] * 2, abs=0.005)


def test_the_papers_arm():
    arm = fs.load("two_link_arm")
    x, starts = arm.plant.x, np.random.default_rng(1).uniform(-1, 1, (200, 4)) * [0.01, 0.01, 0.1, 0.1]
    log = fs.collect(arm, starts=starts, duration=0.05, samples=21, amplitude=0.05, frequency=50)
    keys = {"start": [-x1 - x2] * 2, "gamma": 15, "thresholds": (16, 60), "tolerance": 1e-5, "stop": "weights"}
    actor = [*x, *(s**2 for s in x)]
    found = fs.learn_hjb(arm, log, degree=2, actor=actor, form="paper", window=0.05, **keys)
    riccati = [[536.081, 0, 18.738, 0], [0, 171.178, 0, 2.326], [18.738, 0, 2.009, 0], [0, 2.326, 0, 0.199]]
    assert found.diagnostics.rank == 26
    assert np.array(sp.hessian(found.value, x) / 2, float) == pytest.approx(np.array(riccati), abs=0.005 * 536.081)
    assert excess_cost(found, "two_link_arm") < 432 / 427.412 - 1


def test_a_log_completes_a_partial_setpoint():
    flows = {"h1": "q - 0.4*sqrt(h1)", "h2": "0.4*sqrt(h1) - 0.5*sqrt(h2)"}
    plant = fs.Plant({"h1": (0.8, 2.5), "h2": (0.5, 1.5)}, {"q": (0, 1)}, flows)
    problem = fs.Problem(plant, "(h2 - 1)**2 + (q - 0.5)**2", setpoint={"h2": 1})
    solution = fs.learn_hjb(problem, fs.collect(problem, runs=150), degree=2)
    assert solution.setpoint.x == pytest.approx([(0.5 / 0.4) ** 2, 1], rel=1e-3)
