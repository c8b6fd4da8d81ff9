"""Signals, rate limits, forms, polygons, tables and goals, each against the same problem written out by hand."""

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.path import Path
from scipy.interpolate import CubicSpline

import feasym as fs
from feasym import MPC, Label
from feasym.solvers.core.model import lowered
from feasym.symbolic.model_file import dumps, loads

x, v, u, z, r, y = sp.symbols("x v u z r y")
WINDOW = {x: (-5, 5), v: (-2, 2)}
LIMITS = {"track": abs(x) <= 5, "speed": abs(v) <= 1.5}


def saved(problem):
    assert loads(dumps(problem)) == problem
    return loads(dumps(problem))


def cart(inputs=(-1, 1), **more):
    return fs.Plant(WINDOW, {u: inputs}, {x: v, v: u}, step=0.5, **more)


def same_labels(found, expected):
    assert len(np.unique(expected.labels)) > 2
    assert np.array_equal(found.labels, expected.labels)
    assert np.array_equal(found.lost_at, expected.lost_at)


@pytest.mark.parametrize("drag", [0, 0.05])
def test_rate_limits_and_prev_equal_an_added_state(drag):
    dynamics, cost = {x: x + v / 2, v: v + u / 2 - drag * v**3}, x**2 + u**2
    plant = fs.Plant(WINDOW, {u: {"range": (-1, 1), "rate": (-0.2, 0.3)}}, dynamics, kind="discrete")
    problem = saved(fs.Problem(plant, cost + 3 * (u - fs.prev(u)) ** 2, LIMITS, MPC(4), setpoint={u: 0.1}))
    written = fs.Plant(WINDOW | {z: (-1, 1)}, {u: (-1, 1)}, dynamics | {z: u}, kind="discrete")
    written = fs.Problem(written, cost + 3 * (u - z) ** 2, LIMITS | {"rate": "-0.2 <= u - z <= 0.3"}, MPC(4))
    same_labels(fs.feasibility_map(problem, grid=15), fs.feasibility_map(written, grid=15, at={z: 0.1}))
    assert fs.feasibility_map(problem, grid=3, at={"prev(u)": "free"}).labels.shape == (3, 3, 3)
    expected, controller = fs.simulate(written, None, [1, 0, 0.1], 6), fs.controller(problem)
    assert fs.simulate(problem, None, [1, 0], 6).u == pytest.approx(expected.u)
    assert np.array([controller(state[:2]) for state in expected.x[:-1]]) == pytest.approx(expected.u)


def test_a_continuous_plant_remembers_its_input():
    problem = saved(fs.Problem(cart(), "x**2 + (u - prev(u))**2", mpc=MPC(5)))
    run = fs.simulate(problem, None, {"x": 2, "v": 0}, 3)
    assert np.array_equal(run.x[1:, 2], run.u[:, 0])
    assert np.diff(run.x[:, 1]) == pytest.approx(run.u[:, 0] / 2)


def test_a_previewed_reference_gives_the_least_squares_plan():
    plant = fs.Plant({x: (-5, 5)}, {u: (-9, 9)}, {x: x + u}, kind="discrete", signals={r: (-1, 3)})
    problem = saved(fs.Problem(plant, fs.Cost((x - r) ** 2 + u**2, (x - r) ** 2), mpc=MPC(4)))
    course = np.array([0.0, 0, 0, 2, 3])
    expected = np.linalg.lstsq(np.vstack([np.tri(4), np.eye(4)]), np.append(course[1:], np.zeros(4)))[0]
    controller = fs.controller(problem)
    controller([0], signals={"r": course})
    assert controller.plan[:, 0] == pytest.approx(expected, abs=1e-9)
    for signal in (course, lambda t: course[min(int(t), 4)], "0 if t < 3 else min(t - 1, 3)"):
        run = fs.simulate(problem, None, [0], 30, signals={r: signal})
        assert (run.u[0, 0], run.x[-1, 0]) == pytest.approx((expected[0], 3))
    assert fs.simulate(problem, r - x, [0], 5, signals={r: course}).x[1:, 0].tolist() == course.tolist()
    assert fs.simulate(problem, None, [0], 30).x[-1] == pytest.approx([1])


def test_a_moving_limit_is_held_by_maps_and_followed_by_runs():
    problem = fs.Problem(cart(signals={r: {"range": (0, 5), "nominal": 4}}), u**2, [x <= r], MPC(3))
    same_labels(
        fs.feasibility_map(problem, grid=21, at={r: 2}),
        fs.feasibility_map(fs.Problem(cart(), u**2, [x <= 2]), MPC(3), grid=21),
    )
    run = fs.simulate(problem, None, [3, 0], 10, signals={r: "4 - t/2"})
    assert (run.x[:, 0] <= 4 - run.t / 2 + 1e-9).all()
    assert (run.violated_at, fs.simulate(problem, 0, [3, 0], 10, signals={r: "4 - t/2"}).violated_at) == (-1, 5)


@pytest.mark.parametrize(
    ("model", "state", "changes"),
    [
        ("braking", [2.9, 7], {"a_brake": -9, "d_safe": 0.2}),
        ("cruise_control", [50, 20], {"lead_speed": 10, "mass": 1400}),
        ("dubins", [-2, 0.3, 0], {"radius": 1.2}),
    ],
)
def test_parameters_change_on_a_running_controller(model, state, changes):
    controller, changed = fs.controller(fs.load(model)), fs.load(model, **changes)
    controller.set()
    before, solver = controller(state), controller._loop.controller
    controller.set(**changes)
    assert controller._loop.controller is solver
    assert controller(state) == pytest.approx(fs.controller(changed)(state), rel=1e-6) != before
    assert controller.setup.problem == changed


def test_a_parameter_that_exact_sampling_holds_is_built_in_again():
    problem = fs.Problem(
        fs.Plant(WINDOW, {u: (-9, 9)}, {x: v, v: u - z * v}, parameters={z: 0.1}, step=0.5), x**2 + u**2, mpc=MPC(5)
    )
    controller = fs.controller(problem)
    controller.set(z=3)
    assert controller([1, 1]) == pytest.approx(fs.controller(problem.with_parameters(z=3))([1, 1]))


def test_each_constraint_has_its_own_form():
    forms = {
        "track": {"expr": x <= 4, "rate": 0.4},
        "speed": {"expr": abs(v) <= 1, "form": "soft", "weight": 1e-3},
        "back": x >= -4,
    }
    problem = saved(fs.Problem(cart(method="euler"), u**2, forms, MPC(3)))
    written = MPC(3, constraints=["x + v/2 - 4 <= 0.6*(x - 4) + 0*u", "x >= -4"])
    points = np.random.default_rng(0).uniform([-4, -1], [4, 1], (300, 2))
    now = (points @ [0.4, 0.5]) <= 1.6
    found, expected = (
        fs.feasibility_map(problem, mpc, points=points, closed_loop=False).ifr
        for mpc in (None, written.replace(steps=3))
    )
    assert np.array_equal(found, expected & now)
    assert 0 < found.mean() < 1
    assert fs.controller(problem)([0, 1.2]) == pytest.approx([-7.5e-4])


@settings(max_examples=25)
@given(st.integers(0, 10_000))
def test_a_polygon_keeps_out_exactly_its_inside(seed):
    rng = np.random.default_rng(seed)
    angles = (np.arange(count := rng.integers(3, 12)) + rng.uniform(0, 0.4, count)) * 2 * np.pi / count
    vertices = (rng.uniform(0.3, 2, (count, 1)) * np.column_stack([np.cos(angles), np.sin(angles)])).round(2)
    if seed % 3 == 0:
        vertices = np.array(
            [[-2, -2], [0, -2], [2, -2], [2, 2], [1, 2], [1, -1], [-1, -1], [-1, 1], [0, 1], [0, 2], [-2, 2]]
        )
    vertices = np.roll(vertices, seed, 0)[:: (-1) ** seed]
    problem = fs.Problem(cart(), 0, {"zone": {"polygon": vertices.tolist(), "point": [x, v]}})
    points = rng.uniform(-2.5, 2.5, (2, 3000))
    assert np.array_equal(
        lowered(loads(dumps(problem))).excess(points)[0] > 0, Path(vertices).contains_points(points.T)
    )


def test_a_car_that_steps_over_a_thin_wall_is_lost_and_can_be_stopped():
    plant = fs.Plant({x: (-2, 2), v: (0, 2)}, {u: (-10, 0)}, {x: v, v: u}, step=0.1)
    problem = saved(fs.Problem(plant, u**2, ["x <= 0 or x >= 0.1"], MPC(5, between=3)))
    blind = fs.feasibility_map(problem, MPC(5), points=[[-1.05, 2], [0.5, 2]])
    assert (blind.efr.tolist(), blind.between.tolist()) == ([False, True], [True, False])
    assert "gone right through" in str(blind.explain([-1.05, 2]))
    assert fs.simulate(problem, None, [-1.05, 2], 3).x[:, 0].max() <= 1e-9


def test_an_overshoot_of_a_linear_plant_between_samples_is_reported():
    region = fs.feasibility_map(fs.Problem(cart(), 0, [x <= 1]), -1, points=[[0.99, 0.25], [0.9, 0.25]])
    assert (region.efr.tolist(), region.between.tolist()) == ([True, True], [True, False])


@pytest.mark.parametrize("kind", ["linear", "cubic"])
def test_tables_hold_their_ends_on_every_target(kind):
    knots, values = np.array([0, 0.5, 1.2, 2, 3]), [1, 0.2, 0.7, -1, 0.4]
    tables = {"hill": {"x": knots.tolist(), "y": "heights", "kind": kind}}
    plant = fs.Plant(
        WINDOW,
        {u: (-1, 1)},
        {x: v, v: "u - hill(x)*heights[0]"},
        parameters={"heights": [1, 0, 0, 0, 0]},
        tables=tables,
        step=0.1,
    )
    plant = saved(fs.Problem(plant)).with_parameters(heights=values).plant
    s = np.linspace(-1, 4, 41) + 0.01
    curve = CubicSpline(knots, values) if kind == "cubic" else lambda at: np.interp(at, knots, values)
    force = plant.bind(-plant.f[1].subs(u, 0))
    slope = (curve((s + 1e-6).clip(0, 3)) - curve((s - 1e-6).clip(0, 3))) / 2e-6
    for target in ("native", "numpy", "casadi", "c"):
        assert fs.generate([x], force, target=target)(s) == pytest.approx(curve(s.clip(0, 3)))
        assert fs.generate([x], force, jacobian=[x], target=target)(s)[:, 0] == pytest.approx(slope, abs=1e-6)
    assert np.isnan(fs.generate([x], force)(np.nan))


def test_safe_for_a_while():
    problem = fs.load("braking")
    whole, short = fs.feasibility_map(problem, grid=21), fs.feasibility_map(problem, grid=21, duration=1.05)
    assert np.array_equal(short.efr, (whole.lost_at < 0) | (whole.lost_at >= 11))


def test_a_parked_car_does_not_reach_its_target():
    problem = fs.load("braking")
    points = [[9, 0], [9, 0.05], [9, 5], [9, 9], [0.5, 0], [0.5, 9]]
    reached = fs.feasibility_map(problem, points=points, target="d <= 1")
    assert reached.labels.tolist() == [
        Label.INITIAL,
        Label.ENDLESS,
        Label.ENDLESS,
        Label.INITIAL,
        Label.ENDLESS,
        Label.INFEASIBLE,
    ]
    assert "not reached" in str(reached.explain([9, 0]))
    assert fs.feasibility_map(problem, points=points, target="d <= 1", duration=5).efr.tolist() == [0, 0, 1, 0, 1, 0]
