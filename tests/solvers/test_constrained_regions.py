"""A region accepts no state from which its policy breaks a constraint, however late."""

import numpy as np
import pytest
import sympy as sp

import feasym as fs
from feasym.solvers.constrained.law import Law

x, v, u, w = sp.symbols("x v u w")
QUICK = {"method": "penalty", "degree": 1, "samples": 20, "horizon": 5, "grid": 3}


def test_a_short_sampling_time_does_not_hide_the_swing_back():
    plant = fs.Plant({x: (-2, 2), v: (-2, 2)}, {u: (-1e-3, 1e-3)}, {x: v, v: u - x - v / 5}, step=0.001)
    solution = fs.solve_constrained(fs.Problem(plant, x**2 + v**2 + u**2, ["x**3 <= 1"]), **QUICK)
    # A damped swing from rest at -a peaks at 0.729 a, after 3,150 steps.
    assert solution.region.contains([[-1.3, 0], [-1.45, 0], [0, -1.5], [0, -1.7]]).tolist() == [True, False] * 2
    assert not solution.region.efr[1, 0]


def test_a_run_that_is_thrown_far_out_is_followed_back():
    plant = fs.Plant({x: (0, 2), v: (-2, 2)}, {u: (-0.1, 0.1)}, {x: v, v: u - 1}, step=0.1)
    law = Law(fs.Problem(plant, u**2, [x >= 0]), 1.0, "idle", formula=(sp.S.Zero,))
    assert not law.apply(np.array([[1.0], [200.0]]))[1][0]
    assert (
        fs.feasibility_map(law.problem, law, points=[[1, 200]]).lost_at[0] == 4001
    )  # 1 + 200 t - t²/2 < 0 from 400.005


def test_an_escape_that_starts_from_round_off_is_not_rest():
    plant = fs.Plant({x: (-6, 6)}, {u: (-1, 1)}, {x: 1.2 * x + u}, kind="discrete")
    problem = fs.Problem(plant, u**2 / 100 - x, ["-30 <= x <= 30"])
    region = fs.solve_constrained(problem, discount=0.9, resolution=31, grid=3).region
    assert region.contains([[5 - 1e-9], [5 + 1e-14], [5 + 1e-9]]).tolist() == [True, False, False]


def test_a_small_obstacle_next_to_the_setpoint_counts():
    plant = fs.Plant({x: (-3e3, 3e3), v: (-3e3, 3e3)}, {u: (-1e3, 1e3), w: (-1e3, 1e3)}, {x: u, v: w}, step=0.1)
    problem = fs.Problem(plant, x**2 + v**2 + u**2 + w**2, ["(x - 1)**2 + (v - 0.4)**2 >= 0.09"])
    assert fs.solve_constrained(problem, **QUICK).region.contains([[10, 4], [10, -4]]).tolist() == [False, True]


def test_a_policy_that_rides_an_unstable_edge_keeps_a_region():
    problem = fs.load("limited_pendulum")
    angle, torque = problem.plant.x[0], problem.plant.u[0]
    solution = fs.solve_constrained(problem.replace(cost=torque**2 / 100 - angle), discount=0.95, resolution=41, grid=3)
    run = fs.simulate(problem, solution, [[0, 0], [-0.3, 0.1]], 20)
    assert np.all((run.x[:, -1, 0] > 0.3) & (run.x[:, -1, 0] < np.pi / 6))  # where full torque only just holds it


def test_runs_round_an_obstacle_are_nearly_the_shortest():
    plant = fs.Plant({x: (-3, 3), v: (-3, 3)}, {u: (-1, 1)}, {x: x + 0.1, v: v + u / 10}, kind="discrete")
    solution = fs.solve_constrained(fs.Problem(plant, u**2, ["x**2 + v**2 >= 1"]), resolution=61, grid=3)
    # The cheapest way is the tangent to the circle.
    start, far = np.array([-3, 0.3]), np.hypot(3, 0.3)
    angle = np.arcsin(1 / far) - np.arctan2(0.3, 3)
    least = np.tan(angle) ** 2 * np.sqrt(far**2 - 1) * np.cos(angle) / 0.1
    assert least < solution.value(start) < 1.5 * least


def test_units_do_not_decide_whether_there_is_a_regulator():
    plant = fs.Plant({x: (-1e-4, 1e-4), v: (-9, 9)}, {u: (-1, 1)}, {x: x / 2, v: v + u}, kind="discrete")
    problem = fs.Problem(plant, 1e8 * x**2 + (v - 1) ** 2 + u**2, [v <= 8])
    assert fs.solve_constrained(problem, resolution=(3, 73), grid=3).value([0, 2]) == pytest.approx(1.618, rel=0.01)


def test_a_policy_is_refused_on_a_plant_with_other_states():
    solution = fs.solve_constrained(fs.load("speed_limit"), resolution=11, grid=3)
    with pytest.raises(fs.ModelError, match="the policy is for"):
        fs.simulate(fs.load("dubins"), solution, [2, 2, 0], 1)


def test_a_dying_swing_does_not_hide_a_drift():
    """Two masses on a damped spring. Their centre keeps its speed, and meets the wall unless that is zero."""
    y, z = sp.symbols("y z")
    spring = 4 * (y - x) + (z - v) / 10
    plant = fs.Plant(dict.fromkeys((x, y, v, z), (-1, 1)), {u: (-1, 1)}, {x: v, y: z, v: spring, z: -spring}, step=0.01)
    problem = fs.Problem(plant, u**2, ["x**2 <= 1"])
    starts = np.array([[0.5, -0.5, speed, speed] for speed in (0.02, 0.005, 0.001, -0.02)])
    assert not Law(problem, 1.0, "idle", formula=(sp.S.Zero,)).apply(starts.T)[1].any()
    assert not fs.largest_efr(problem, points=starts, resolution=5).efr.any()


def test_a_ball_that_still_rises_when_the_steps_run_out_is_not_safe():
    plant = fs.Plant({x: (0, 2), v: (-2, 2)}, {u: (-0.1, 0.1)}, {x: v, v: u - 1}, step=0.1)
    law = Law(fs.Problem(plant, u**2, [x >= 0]), 1.0, "idle", formula=(sp.S.Zero,))
    assert not law.apply(np.array([[1.0], [5000.0]]))[1][0]
