"""A run may end early only when its future is known. Each case is checked against its closed form or a plain loop."""

import re

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import feasym as fs
from feasym import Label

x, y, z, v, u, w = sp.symbols("x y z v u w")


def discrete(dynamics, constraints, **windows):
    states = {symbol: windows.get(symbol.name, (-1, 1)) for symbol in dynamics}
    return fs.Problem(fs.Plant(states, {u: (-1, 1)}, dynamics, kind="discrete"), u**2, constraints)


def ended_at(region, state):
    return int(re.search(r"by step (\d+)", str(region.explain(state)))[1])


@pytest.mark.parametrize(
    "gap", [(x - 0.02) ** 2 >= 0.002**2, "x <= 0.018 or x >= 0.022", sp.exp(-(((x - 0.02) / 0.002) ** 2)) <= sp.exp(-1)]
)
def test_a_thin_obstacle_on_the_way_to_an_equilibrium_is_hit(gap):
    region = fs.feasibility_map(discrete({x: 0.98 * x + u}, [gap]), 0, grid=200)
    assert np.array_equal(region.efr, region.axes[0] < 0.018)


def test_a_thin_arc_across_the_seam_of_an_angle_is_hit():
    angle = {"range": (-np.pi, np.pi), "periodic": True}
    problem = discrete({x: x + 0.02 * sp.sin(-3.1 - x) + u}, ["abs(x) <= 3.135"], x=angle)
    region = fs.feasibility_map(problem, 0, points=np.r_[np.linspace(2, 3.1, 40), -2][:, None])
    assert region.efr.tolist() == [False] * 40 + [True]


@pytest.mark.parametrize("speeds", [(0, 20), (15, 20)])
def test_a_ball_thrown_up_comes_down_however_short_the_step(speeds):
    plant = fs.Plant({z: (0, 1), y: speeds}, {u: (0, 1)}, {z: y, y: u - 10}, step=1e-3)
    region = fs.feasibility_map(fs.Problem(plant, u**2, [z >= 0]), 0, grid=(2, 41))
    height, speed = region.states.T
    landing = (speed + np.sqrt(speed**2 + 20 * height)) / 10
    assert np.array_equal(region.lost_at, np.floor(landing.T / 1e-3 + 1e-6) + 1)


def test_a_ball_that_still_rises_when_the_budget_ends_is_lasting():
    def labels(gravity):
        plant = fs.Plant({z: (0, 10), y: (45, 55)}, {u: (0, 1)}, {z: y, y: u - gravity * (2 + sp.sin(z))}, step=1e-3)
        return set(fs.feasibility_map(fs.Problem(plant, u**2, [z >= 0]), 0, grid=(2, 5), max_steps=600).labels.flat)

    assert (labels(5), labels(0)) == ({Label.LASTING}, {Label.ENDLESS})


def test_a_swing_that_grows_slowly_is_never_endless():
    starts = [[0.8 * np.cos(phase), 0.8 * np.sin(phase)] for phase in np.linspace(0, 6, 40)]

    def endless(growth):
        c, s = growth * np.cos(0.007), growth * np.sin(0.007)
        problem = discrete({x: c * x - s * y + u, y: s * x + c * y}, [x <= 1])
        return fs.feasibility_map(problem, 0, points=starts, max_steps=2000).efr.sum()

    assert (endless(1 + 1e-5), endless(1)) == (0, 40)


def test_a_dying_swing_does_not_hide_a_drift():
    """Two masses on a damped spring. Their centre keeps its speed, and reaches the wall after the swing is gone."""
    spring = 4 * (y - x) + 0.1 * (z - v)
    plant = fs.Plant(
        dict.fromkeys((x, y, v, z), (-1, 1)), {u: (-1, 1)}, {x: v, y: z, v: spring + u, z: -spring}, step=0.01
    )
    region = fs.feasibility_map(fs.Problem(plant, u**2, ["abs(x) <= 1"]), 0, points=[[0.5, -0.5, 0.02, 0.02]])
    assert region.lost_at[0] == pytest.approx(1 / 0.02 / 0.01, abs=30)


@pytest.mark.parametrize(("gust", "lost_at"), [(2.0, 2100 + 7), (0.5, -1)])
def test_a_late_gust_is_waited_for(gust, lost_at):
    plant = fs.Plant({x: (-1, 1)}, {u: (-1, 1)}, {x: 0.9 * x + 0.1 * w + u}, kind="discrete", disturbances={w: (-2, 2)})
    region = fs.feasibility_map(
        fs.Problem(plant, u**2, [x <= 1]),
        0,
        points=[[0]],
        max_steps=3000,
        disturbance=lambda t, _: [gust * (2100 <= t < 2200)],
    )
    assert region.lost_at[0] == lost_at  # 2 (1 - 0.9^k) passes 1 at k = 7
    assert region.labels[0] == (Label.INITIAL if lost_at > 0 else Label.LASTING)  # its range allows a gust of 2


@pytest.mark.parametrize(
    ("limit", "size", "label"), [(1.3, 1, Label.ENDLESS), (0.99, 1, Label.LASTING), (1.3, 1.1, Label.LASTING)]
)
def test_noise_is_endless_only_in_a_set_that_holds_for_its_whole_declared_range(limit, size, label):
    plant = fs.Plant({x: (-1, 1)}, {u: (-1, 1)}, {x: 0.9 * x + 0.1 * w + u}, kind="discrete", disturbances={w: (-1, 1)})
    noise, problem = np.random.default_rng(0), fs.Problem(plant, u**2, [x <= limit])
    region = fs.feasibility_map(
        problem, 0, points=np.zeros((20, 1)), max_steps=300, disturbance=lambda _, s: noise.uniform(-size, size, len(s))
    )
    assert (region.labels == label).all()  # a steady w = 1 leads to x = 1


def test_a_policy_may_return_the_same_array_each_time():
    out = np.zeros((1, 1))
    run = fs.simulate(discrete({x: x + u}, []), lambda states: np.multiply(states, -0.5, out=out), [1], 3)
    assert (run.u[:, 0].tolist(), run.cost) == ([-0.5, -0.25, -0.125], 21 / 64)


def test_a_bend_far_down_the_road_is_reached():
    problem = discrete({x: x + 0.01 * sp.Max(y - 0.5, 0) + u, y: y + 5e-4}, ["abs(x) <= 1"])
    assert (fs.feasibility_map(problem, 0, grid=3).labels == Label.INITIAL).all()


@pytest.mark.parametrize(
    ("speed", "creep", "start"),
    [(2e-4, 1e-7, 0), (1e-3, 0, -4), (sp.Piecewise((3e-3, v < 0.6), (-2e-4, True)), 0, -0.5)],
    ids=["beside a far slower drift", "from outside the window", "on ground passed quickly before"],
)
def test_a_bump_ahead_is_reached(speed, creep, start):
    """The clock v stops at 0.6, after 500 steps. Only the last case turns back then, and is only then hurt."""
    bump = sp.Max(0.1 - sp.Abs(y - 0.4), 0) * sp.Piecewise((0, v < 0.6), (1, True))
    dynamics = {x: x + bump + u, y: y + speed, z: z + creep, v: sp.Min(v + 0.0012, 0.6)}
    region = fs.feasibility_map(discrete(dynamics, ["abs(x) <= 1"]), 0, points=[[0, start, 0, 0]])
    assert region.labels[0] == Label.INITIAL


def test_a_slow_drift_is_endless_only_if_nothing_changes_along_its_way():
    def label(bend):
        problem = discrete({x: x + bend * sp.Max(y - 0.5, 0) + u, y: y + 1e-6}, ["abs(x) <= 1"])
        return fs.feasibility_map(problem, 0, points=[[0, 0]]).labels[0]

    assert (label(0), label(1e-3)) == (Label.ENDLESS, Label.INITIAL)


def test_a_car_on_a_wide_circle_comes_back():
    region = fs.feasibility_map(fs.load("dubins"), 0.005, points=[[1.5, 0, 0]])
    assert region.lost_at[0] > 12_000


@settings(max_examples=6)
@given(st.floats(-3.5, -2), st.floats(0, 6.28))
def test_no_swing_towards_a_wall_is_too_slow_to_see(exponent, phase):
    turn = 10**exponent
    region = fs.feasibility_map(SWING, 0, points=[[0.8 * np.cos(phase), 0.8 * np.sin(phase), turn]], max_steps=200)
    assert region.labels[0] in (Label.VIOLATING, Label.INITIAL, Label.LASTING)


SWING = discrete({x: sp.cos(z) * x - sp.sin(z) * y, y: sp.sin(z) * x + sp.cos(z) * y, z: z + u}, [x <= 0.7])


def test_a_line_of_equilibria_ends_runs_early_but_a_slow_drift_along_it_does_not():
    def problem(drift):
        return discrete({x: 0.97 * x + u, y: y + 0.03 * x**2 + drift}, ["abs(y) <= 1"])

    starts = [[1, 0], [1, 0.49], [1, 0.4925]]  # y gains 0.03 / (1 - 0.97²) = 0.50761
    region = fs.feasibility_map(problem(0), 0, points=starts)
    assert region.efr.tolist() == [True, True, False]
    assert ended_at(region, starts[0]) < 600
    for drift, law in ((1e-9, 0), (1e-6 * y, lambda s: 0 * s[:, 0]), (1e-6 * sp.Max(y - 0.507, 0), 0)):
        assert fs.feasibility_map(problem(drift), law, points=starts[:1], max_steps=1500).lasting.all()


def test_a_run_that_settles_on_a_constraint_of_its_mpc_ends_early():
    problem = fs.load("cruise_control")
    assert ended_at(fs.feasibility_map(problem, points=[[100, 20]]), [100, 20]) < 130
    run = fs.simulate(problem, None, [100, 20], 100)
    assert run.violated_at == -1
    assert run.x[-1] == pytest.approx([1.8 * 14, 14])
