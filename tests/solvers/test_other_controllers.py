"""Maps of policies, fallbacks, other plants and disturbances."""

import numpy as np
import pytest
import sympy as sp

import feasym as fs
from feasym import MPC, Label

x, y, u, w = sp.symbols("x y u w")


def scalar(after, constraints="abs(x) <= 1", **more):
    return fs.Problem(fs.Plant({x: (-1, 1)}, {u: (-1, 1)}, {x: after}, kind="discrete", **more), u**2, constraints)


def stopping_distance(v, brake):
    return np.max([0.1 * k * v - 0.005 * brake * k * (k - 1) for k in range(40)], axis=0)


def test_a_turning_car_that_first_moves_away_crashes_later():
    region = fs.feasibility_map(
        fs.load("dubins"), 0.5, points=[[1.5, 0, 0], [3, 3, 0], [1.5, 0, 4 * np.pi]], max_steps=200
    )
    assert region.lost_at.tolist() == [105, -1, 105]
    assert region.labels[1] == Label.LASTING  # no mode contracts on a circle


def test_formulas_and_functions_give_one_map():
    problem = fs.load("limited_pendulum")
    formula = fs.feasibility_map(problem, "-2*angle - 2*rate", grid=21)
    function = fs.feasibility_map(problem, lambda states: -2 * states.sum(-1), grid=21)
    assert np.array_equal(formula.labels, function.labels)
    assert formula.ifr.all()
    assert 0 < formula.efr.sum() < 21**2
    assert formula.clipped[0, 0]
    assert not formula.clipped[10, 10]


def test_a_nan_is_never_safe():
    assert fs.feasibility_map(scalar(x / 2 + u), sp.sqrt(x) / 100, grid=4).labels.tolist() == [4, 4, 3, 3]
    hole = fs.feasibility_map(scalar(0.9 * x + u), lambda s: np.where(np.abs(s) < 1e-4, np.nan, 0), points=[[0.5]])
    assert hole.unknown.all()
    assert fs.feasibility_map(scalar(x / 2 + u, [sp.Max(sp.log(x), 0) <= 1]), 0, points=[[-1]]).unknown.all()


def test_a_function_that_returns_the_wrong_shape_is_refused():
    with pytest.raises(fs.ModelError, match="a row each"):
        fs.feasibility_map(fs.load("braking"), lambda states: states)


def test_barely_moving_is_not_enough():
    region = fs.feasibility_map(scalar(1.002 * x + u), 0, points=[[1e-9], [0]])
    assert region.lost_at.tolist() == [np.ceil(np.log(1e9) / np.log(1.002)), -1]


def test_a_steady_creep_is_followed_to_the_limit():
    assert fs.feasibility_map(scalar(x + 1e-7 + u), 0, points=[[0]]).lost_at[0] == 10**7 + 1


def test_a_slow_approach_to_a_point_beyond_the_limit_is_lost():
    region = fs.feasibility_map(scalar(x + 0.01 * (1.0001 - x) + u), 0, points=[[0]])
    assert region.lost_at[0] == np.ceil(np.log(1e-4 / 1.0001) / np.log(0.99))


def test_a_limit_cycle_is_endless():
    plant = fs.Plant({x: (-2, 2), y: (-2, 2)}, {}, {x: y, y: (1 - x**2) * y - x}, step=0.1)
    assert fs.feasibility_map(fs.Problem(plant, constraints=[abs(y) <= 3]), points=[[0.1, 0], [2, 0]]).efr.all()
    assert not fs.feasibility_map(fs.Problem(plant, constraints=[abs(y) <= 2.6]), points=[[1e-6, 0]]).efr.any()


def test_a_fallback_is_another_controller():
    problem = fs.load("braking")
    controller = fs.controller(problem, MPC(2, rate=0.1), fallback=-10)
    assert (controller([1, 9]).tolist(), controller.plan) == ([-10], None)
    assert (controller([9, 1]).tolist(), controller.plan.shape) == ([0], (2, 1))
    region = fs.feasibility_map(problem, controller, grid=21)
    d, v = np.moveaxis(region.states, -1, 0)
    assert np.array_equal(region.efr, d >= stopping_distance(v, 10) - 1e-12)


def test_the_true_plant_may_have_a_weaker_brake():
    region = fs.feasibility_map(fs.load("braking"), -10, grid=21, plant=fs.load("braking", a_brake=-4).plant)
    d, v = np.moveaxis(region.states, -1, 0)
    assert np.array_equal(region.efr, d >= stopping_distance(v, 4) - 1e-12)
    assert "a_brake = -4" in region.caption
    with pytest.raises(fs.ModelError, match="plant: its states are x1, x2"):
        fs.feasibility_map(fs.load("braking"), plant=fs.load("unstable"))


@pytest.mark.parametrize(
    ("disturbance", "endless"),
    [
        ("nominal", [-0.9, -0.3, 0.3, 0.9]),
        ({"w": 0.4}, [-0.9, -0.3, 0.3]),
        (lambda t, s: -0.4 + 0 * s, [-0.3, 0.3, 0.9]),
    ],
)
def test_disturbances(disturbance, endless):
    problem = scalar(2 * x + u + w, disturbances={w: (-0.5, 0.5)})
    region = fs.feasibility_map(
        problem, -2 * x, points=[[-0.9], [-0.3], [0.3], [0.9]], disturbance=disturbance, max_steps=100
    )
    assert region.states[region.lasting if callable(disturbance) else region.efr, 0].tolist() == endless
    with pytest.raises(fs.ModelError, match="say which"):
        fs.feasibility_map(problem, -2 * x)


def test_a_gust_that_comes_late_is_met_at_rest():
    problem = scalar(x / 2 + u + w, disturbances={w: (-2, 2)})
    region = fs.feasibility_map(problem, 0, points=[[0]], disturbance=lambda t, _: 2.0 * (t == 300))
    assert region.lost_at.tolist() == [301]


def test_sampled_shares_cover_the_exact_area():
    region = fs.feasibility_map(fs.load("double_integrator"), samples=2000)
    ifr = fs.shares(region)["ifr"]
    assert ifr.low < 0.428333 < ifr.high < ifr.low + 0.05
    assert (fs.feasibility_map(fs.load("braking"), samples=5, at={"v": 2}).states[:, 1] == 2).all()


def test_a_swing_that_grows_very_slowly_is_not_called_endless():
    c, s = 1.00002 * np.cos(0.3), 1.00002 * np.sin(0.3)
    plant = fs.Plant({x: (-1, 1), y: (-1, 1)}, {}, {x: c * x - s * y, y: s * x + c * y}, kind="discrete")
    region = fs.feasibility_map(fs.Problem(plant, constraints=[x <= 1]), points=[[0.8, 0]])
    assert region.lost_at[0] == pytest.approx(np.log(1 / 0.8) / 2e-5, abs=200)


def test_a_plant_with_no_step_is_mapped_in_continuous_time(tmp_path):
    plant = fs.Plant({x: (-1, 1), y: (-3, 3)}, {u: (-99, 99)}, {x: y, y: u})
    region = fs.feasibility_map(fs.Problem(plant, 0, [x <= 1]), -x - 2 * y, grid=21)
    x0, y0 = np.moveaxis(region.states, -1, 0)
    t = np.linspace(0, 20, 4001)[:, None, None]
    peak = ((x0 + (x0 + y0) * t) * np.exp(-t)).max(0)
    assert np.array_equal(region.efr[np.abs(peak - 1) > 1e-3], (peak < 1)[np.abs(peak - 1) > 1e-3])
    assert fs.load_result(fs.save(region, tmp_path / "map")).explain([0.9, 3]).label == Label.INITIAL
