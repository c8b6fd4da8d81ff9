"""The stepper for plants with memory, against closed forms and pycaputo."""

import math

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feasym as fs
from feasym.solvers.core.caputo import Rule

FREE = (-np.inf, np.inf)


def caputo(dynamics, order, step=0.001, bounds=FREE, constraints=(), **more):
    plant = fs.Plant({"x": (-2, 2)}, {"u": bounds}, {"x": dynamics}, kind="caputo", order=order, step=step, **more)
    return fs.Problem(plant, "x**2 + u**2", constraints)


def relaxation(order, t):
    """E_α(-t^α), by its series in high precision."""
    with mpmath.workdps(50):
        a = mpmath.mpf(order)
        return float(mpmath.fsum((-(mpmath.mpf(t) ** a)) ** k * mpmath.rgamma(a * k + 1) for k in range(300)))


@pytest.mark.parametrize(("order", "early"), [(0.3, 1e-3), (0.5, 2e-4), (0.86, 1e-6), (0.95, 2e-7), (1, 2e-7)])
def test_relaxation_follows_mittag_leffler(order, early):
    run = fs.simulate(caputo("-x", order), 0, [1], 10)
    for step in (1, 10, 100, 1000, 10_000):
        assert abs(run.x[step, 0] - relaxation(order, run.t[step])) < min(early, 4e-6 if step >= 1000 else 1)


@pytest.mark.parametrize("order", [0.3, 0.5, 0.8, 1])
def test_the_order_of_convergence_is_one_more_than_the_plants(order):
    coarse, fine = (
        abs(fs.simulate(caputo("-x", order, step), 0, [1], 1).x[-1, 0] - relaxation(order, 1)) for step in (0.02, 0.005)
    )
    assert 0.9 + order < math.log(coarse / fine, 4) < 1.35 + order


@given(st.floats(0.05, 1 - 1e-9), st.floats(1e-6, 10), st.integers(2, 10**6))
def test_the_modes_sum_to_the_kernel(order, h, steps):
    rule, lags = Rule.of(order, h, steps), np.unique(np.geomspace(1, steps, 12).astype(int))
    found = rule.decay ** (lags[:, None] - 1) @ (rule.early + rule.late)
    assert found == pytest.approx(rule.whole * lags**order * np.expm1(order * np.log1p(1 / lags)), rel=5e-6)


def test_memory_outlasts_an_input_that_jumps():
    problem = caputo("w", 0.7, step=0.01, disturbances={"w": (0, 1)})
    run = fs.simulate(problem, 0, [0], 5, disturbance=lambda t, x: [float(t < 2.995)])
    assert run.x[:, 0] == pytest.approx((run.t**0.7 - np.maximum(run.t - 3, 0) ** 0.7) / math.gamma(1.7), abs=1e-6)


def test_the_time_may_drive_the_plant():
    run = fs.simulate(caputo("2*t**1.4/k + t**2 - x", 0.6, parameters={"k": math.gamma(2.4)}), 0, [0], 2)
    assert run.x[:, 0] == pytest.approx(run.t**2, abs=3e-5)


@pytest.mark.parametrize("order", [0.3, 0.6, 0.95])
def test_a_nonlinear_plant_runs_as_in_pycaputo(order):
    pytest.importorskip("pycaputo")
    from pycaputo.controller import make_fixed_controller
    from pycaputo.derivatives import CaputoDerivative
    from pycaputo.events import StepCompleted
    from pycaputo.fode.caputo import PECE
    from pycaputo.stepping import evolve

    h = 2.0**-7
    method = PECE(
        ds=(CaputoDerivative(order),),
        control=make_fixed_controller(h, tstart=0.0, tfinal=2.0),
        source=lambda t, x: np.tanh(x) - 2 * np.sin(x),
        y0=(np.array([2.0]),),
        corrector_iterations=1,
    )
    theirs = [event.y[0] for event in evolve(method, dtinit=h) if isinstance(event, StepCompleted)]
    ours = fs.simulate(caputo("tanh(x) - 2*sin(x)", order, h), 0, [2], 2).x[:, 0]
    # The two predictors differ, most of all in the first steps.
    assert ours[128:] == pytest.approx(theirs[128 : len(ours)], abs=h ** (1 + order))


def test_a_formula_and_a_function_give_one_run():
    problem = caputo("x + u", 0.8, 0.01, (-1, 1), ["x <= 1.5", "u >= -2"])
    starts = [[0.2], [0.9], [1.2]]
    compiled, stepped = (fs.simulate(problem, law, starts, 2) for law in ("-3*x", lambda x: -3 * x))
    for field in ("x", "u", "cost", "clipped", "violated_at"):
        assert getattr(compiled, field) == pytest.approx(getattr(stepped, field))
    assert compiled.clipped.tolist() == [False, True, True]
    assert compiled.violated_at.tolist() == [-1, -1, np.argmax(compiled.x[2, :, 0] > 1.5)]
    assert compiled.cost == pytest.approx((compiled.x[:, :-1] ** 2 + compiled.u**2).sum((1, 2)))


@pytest.mark.parametrize("law", [0, lambda x: 0 * x])
def test_a_diverging_run_stops_alone(law):
    problem = caputo("x**3 - x", 0.8, 0.01)
    run = fs.simulate(problem, law, [[0.5], [2]], 3, on_failure="stop")
    assert run.stopped_at[0] == -1
    assert run.x[0] == pytest.approx(fs.simulate(problem, law, [0.5], 3).x)
    assert np.isfinite(run.x[1, : run.stopped_at[1] + 1]).all()
    assert np.isnan(run.x[1, run.stopped_at[1] + 1 :]).all()
    with pytest.raises(fs.SolverError, match="stopped at step"):
        fs.simulate(problem, law, [2], 3)


def test_an_angle_wraps_without_losing_its_memory():
    plant = fs.Plant({"a": {"range": (-1, 1), "periodic": True}}, {}, {"a": 1}, kind="caputo", order=0.5, step=0.01)
    run = fs.simulate(fs.Problem(plant), None, [0], 9)
    assert run.x[:, 0] == pytest.approx((run.t**0.5 / math.gamma(1.5) + 1) % 2 - 1, abs=1e-5)


@pytest.mark.parametrize(
    "job",
    [
        lambda problem: fs.feasibility_map(problem, "-x", grid=5),
        lambda problem: fs.feasibility_map(problem, fs.MPC(3), grid=5),
        lambda problem: fs.simulate(problem, fs.MPC(3), [1], 1),
    ],
)
def test_jobs_that_assume_no_memory_refuse(job):
    with pytest.raises(fs.ModelError, match="Caputo"):
        job(caputo("u - x", 0.5, bounds=(-1, 1), constraints=["x <= 1"]))


@pytest.mark.parametrize(
    "keys", [{"kind": "caputo", "order": 0}, {"kind": "caputo", "order": 1.2}, {"kind": "caputo"}, {"order": 0.5}]
)
def test_the_order_is_checked(keys):
    with pytest.raises(fs.ModelError, match=r"^\[time\] order"):
        fs.Plant({"x": (0, 1)}, {}, {"x": "-x"}, **keys)
