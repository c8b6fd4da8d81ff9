"""The largest EFR with a target or a duration, and with signals, rate limits and polygons."""

import largest_oracle as oracle
import numpy as np
import pytest
from scipy.optimize import linprog

import feasym as fs
from feasym import MPC, Label

WINDOW, LIMITS = {"x": (-5, 5), "v": (-2, 2)}, ["-5 <= x <= 5", "-1.5 <= v <= 1.5"]
DYNAMICS = {"x": "x + v/2", "v": "v + u/2"}
CURVED = ["x**2 <= 1e4"]  # it never binds, and takes a linear problem to a grid
PARKED = ["-1 <= x <= 1", "-0.5 <= v <= 0.5"]
POINTS = np.random.default_rng(0).uniform([-5, -1.5], [5, 1.5], (150, 2))


def cart(limits=(), u=(-0.3, 0.3), dynamics=DYNAMICS, **more):
    return fs.Problem(fs.Plant(WINDOW, {"u": u}, dynamics, kind="discrete", **more), "x**2 + u**2", [*LIMITS, *limits])


def can_park(start, steps):
    speed = np.tri(steps + 1, steps, -1) / 2
    place = np.tri(steps + 1, k=-1) @ speed / 2
    G = np.vstack([place, speed])
    free = np.append(start[0] + start[1] * np.arange(steps + 1) / 2, np.full(steps + 1, start[1]))
    room = np.concatenate([np.full(steps, 5.0), [1], np.full(steps, 1.5), [0.5]])
    return linprog(np.zeros(steps), np.vstack([G, -G]), np.append(room - free, room + free), bounds=(-0.3, 0.3)).success


def agrees(region, truth, found=0.95):
    assert not region.efr[~truth].any()
    assert (region.efr | region.unknown)[truth].all()
    assert region.efr[truth].mean() >= found
    assert (region.labels == Label.INFEASIBLE).any()


def test_braking_for_a_while():
    region = fs.largest_efr(fs.load("braking"), grid=24, duration=0.4)
    d, v = np.moveaxis(region.states, -1, 0)
    k = np.arange(5)[:, None, None]
    assert np.array_equal(region.efr, (0.1 * k * v - 0.05 * k * (k - 1) - d).max(0) <= 1e-12)
    assert (region.polytope.exact, region.unknown.any()) == (True, False)
    assert "safe for a time of 0.4" in region.caption


def test_parking_in_time_equals_linear_programs():
    region = fs.largest_efr(cart(), points=POINTS[:60], target=PARKED, duration=7)
    truth = np.array([any(can_park(start, k) for k in range(1, 8)) for start in POINTS[:60]])
    agrees(region, truth | (np.abs(POINTS[:60]) <= [1, 0.5]).all(1), 1)
    assert not region.unknown.any()


@pytest.mark.parametrize("limits", [[], CURVED])
def test_a_car_that_can_stop_can_park_and_the_safest_input_does(limits):
    region = fs.largest_efr(cart(limits), points=POINTS, target=PARKED, resolution=61)
    agrees(region, fs.largest_efr(cart(), points=POINTS).efr)
    x = fs.simulate(region.problem, region.safest_input, POINTS[region.efr], 40).x
    assert (np.abs(x) <= [1 + 1e-9, 0.5 + 1e-9]).all(-1).any(-1).all()


@pytest.mark.parametrize("goal", [{"duration": 3}, {"target": PARKED, "duration": 7}])
def test_a_grid_never_contradicts_the_polytopes_of_a_goal(goal, tmp_path):
    exact, region = (fs.largest_efr(cart(limits), grid=60, **goal) for limits in ([], CURVED))
    agrees(region, exact.efr)
    for each in (exact, region):
        assert np.array_equal(fs.load_result(fs.save(each, tmp_path / "set.npz")).margin(POINTS), each.margin(POINTS))


@pytest.mark.parametrize("limits", [["x <= 5"], ["x**3 <= 125"]])
def test_a_goal_against_disturbances(limits):
    plant = fs.Plant(
        {"x": (0, 5)}, {"u": (1, 2)}, {"x": "x + (u + w)/10"}, kind="discrete", disturbances={"w": (-0.5, 0.5)}
    )
    problem, x = fs.Problem(plant, 0, limits), np.linspace(0, 5, 200)
    agrees(fs.largest_efr(problem, grid=200, duration=10), x <= 3.5, 0.9)
    agrees(fs.largest_efr(problem, grid=200, duration=10, target="x >= 3"), x >= 1.5, 0.9)


def test_a_continuous_plant_reaches_a_disc_in_time():
    plant = fs.Plant({"x": (-2, 2), "y": (-2, 2)}, {"a": (-1, 1), "b": (-1, 1)}, {"x": "a", "y": "b"})
    region = fs.largest_efr(fs.Problem(plant), grid=32, target="x**2 + y**2 <= 0.25", duration=0.8)
    agrees(region, np.linalg.norm(np.maximum(np.abs(region.states) - 0.8, 0), axis=-1) <= 0.5)


def test_a_long_duration_holds_the_endless_set():
    region = fs.largest_efr(fs.load("limited_pendulum"), grid=41, duration=8)
    clear = np.abs(oracle.pendulum(region.states)) > 0.02
    assert np.array_equal(region.efr[clear], oracle.pendulum(region.states)[clear] < 0)


def test_a_periodic_state_comes_round_to_a_target_and_to_a_limit():
    plant = fs.Plant({"a": {"range": (0, 6), "periodic": True}}, {"u": (1, 2)}, {"a": "u"}, step=0.1)
    region = fs.largest_efr(fs.Problem(plant), grid=47, target="1 <= a <= 2", duration=1)
    a = region.states[:, 0]
    agrees(region, (a <= 2) | (a >= 5))
    assert not fs.largest_efr(fs.Problem(plant, 0, ["a >= 1"]), grid=47).efr.any()


def test_a_goal_is_refused_where_it_would_mislead():
    region = fs.largest_efr(cart(), grid=5, duration=2)
    with pytest.raises(fs.ModelError, match="not invariant"):
        fs.safety_filter(cart(), region)
    with pytest.raises(fs.ModelError, match="another goal"):
        region.share(fs.feasibility_map(cart(), "0", grid=5))
    with pytest.raises(fs.ModelError, match="serves 2000 at most"):
        fs.largest_efr(cart(CURVED), grid=5, duration=1e5)


def test_a_rate_limit_equals_an_added_state():
    limited = {"range": (-1, 1), "rate": (-0.2, 0.3)}
    plant = fs.Plant(WINDOW | {"z": (-1, 1)}, {"u": (-1, 1)}, DYNAMICS | {"z": "u"}, kind="discrete")
    written = fs.largest_efr(fs.Problem(plant, 0, [*LIMITS, "-0.2 <= u - z <= 0.3"]), grid=22, at={"z": 0})
    assert np.array_equal(fs.largest_efr(cart(u=limited), grid=22).labels, written.labels)
    assert fs.largest_efr(cart(u=limited), points=[[0, 0]]).efr.tolist() == [True]
    problem = cart(u=limited)
    region = fs.largest_efr(problem, grid=22)
    run = fs.simulate(problem, fs.safety_filter(problem, region, "1"), region.states[region.efr][::5], 30)
    assert (run.violated_at == -1).all()
    exact, gridded = (fs.largest_efr(cart(limits, limited), grid=22, duration=6) for limits in ([], CURVED))
    agrees(gridded, exact.efr)


def test_a_signal_is_held_at_its_value_in_at():
    problem, written = cart(["x <= r"], signals={"r": (1, 5)}), cart(["x <= 2"])
    region = fs.largest_efr(problem, grid=21, at={"r": 2})
    assert np.array_equal(region.labels, fs.largest_efr(written, grid=21).labels)
    expected = fs.tune(written, 0.8, MPC(1), grid=21).tried
    assert fs.tune(problem, 0.8, MPC(1), grid=21, at={"r": 2}).tried == expected
    assert fs.tune(problem, 0.8, MPC(1), largest=region).tried == expected


@pytest.mark.parametrize("barrier", [None, "x + 5*v <= r"])
def test_a_filter_follows_a_reference_and_refuses_a_moving_limit(barrier):
    problem = cart(["x <= r"], signals={"r": (3, 5), "y": (-1, 1)})
    safe = fs.safety_filter(problem, barrier or fs.largest_efr(problem, grid=3), "y")
    run = fs.simulate(problem, safe, [0, 0], 3, signals={"y": [0.1, -0.1, 0.2], "r": 4})
    assert run.u[:, 0].tolist() == [0.1, -0.1, 0.2]
    assert not fs.simulate(problem, safe, [0, 0], 3).u.any()
    for true, signals in ((problem, {"r": [4, 4, 3]}), (problem.with_parameters(r=3), None)):
        with pytest.raises(fs.ModelError, match="while r stays at 4"):
            fs.simulate(true, safe, [0, 0], 3, signals=signals)


def test_a_drift_towards_a_polygon():
    plant = fs.Plant({"x": (-3, 2), "y": (-2, 2)}, {"u": (-0.5, 0.5)}, {"x": "1", "y": "u"}, step=0.05)
    problem = fs.Problem(plant, 0, {"box": {"polygon": [[0, -1], [1, -1], [1, 1], [0, 1]], "point": ["x", "y"]}})
    region = fs.largest_efr(problem, grid=42)
    x, y = np.moveaxis(region.states, -1, 0)
    room = np.maximum(np.abs(y) - 1 - np.minimum(x, 0) / 2, x - 1)
    assert np.array_equal(region.efr[np.abs(room) > 0.06], room[np.abs(room) > 0.06] > 0)
    run = fs.simulate(problem, fs.safety_filter(problem, region, "-y"), region.states[region.efr][::90], 3)
    assert (run.violated_at == -1).all()


def test_the_ifr_between_samples_equals_the_map():
    problem = fs.Problem(fs.Plant(WINDOW, {"u": (-3, 3)}, {"x": "v", "v": "u"}, step=1), "u**2", ["x <= 1"])
    points = np.random.default_rng(0).uniform([0, 0], [1, 2], (400, 2))
    inside = fs.mpc_ifr(problem, MPC(2, between=3)).contains(points)
    assert np.array_equal(inside, fs.feasibility_map(problem, MPC(2, between=3), points=points, closed_loop=False).ifr)
    assert inside.sum() < fs.mpc_ifr(problem, MPC(2)).contains(points).sum()
