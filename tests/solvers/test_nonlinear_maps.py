"""Nonlinear MPCs against closed forms, IPOPT from many starts, and the linear solver."""

import numpy as np
import pytest
import sympy as sp
from nonlinear_oracle import ManyStarts
from scipy.integrate import solve_ivp
from scipy.ndimage import binary_dilation

import feasym as fs
from feasym import MPC, Label

x, u = sp.symbols("x u")
CLUTTER = ["(x-1)**2 + (y-.6)**2 >= .3", "(x-1)**2 + (y+.6)**2 >= .3", "(x+1)**2 + (y+1)**2 >= .6", "-2 <= y <= 2.4"]
CASES = {
    "terminal set": ("chen_allgower", {}, None),
    "unstable": ("cart_pole", {}, {"speed": 1, "rate": 1.5}),
    "clutter": ("dubins", {"constraints": CLUTTER, "mpc": MPC(25)}, {"theta": 0.3}),
    "barrier": ("unicycle", {"mpc": MPC(8, rate=0.3)}, {"theta": 0, "speed": 1.8}),
    "equalities": ("limited_pendulum", {"mpc": MPC(30, terminal=["angle == 0", "rate == 0"])}, None),
    "soft": ("cruise_control", {"mpc": MPC(6, weight=20)}, None),
}


def test_no_feasible_node_of_the_dubins_slice_is_missed():
    region = fs.feasibility_map(fs.load("dubins"), at={"theta": 0}, closed_loop=False)
    assert (region.ifr.sum(), region.unknown.sum()) == (9080, 0)


def test_the_pendulums_mpc_reaches_its_closed_form():
    region = fs.feasibility_map(fs.load("limited_pendulum"))
    assert (region.ifr.sum(), region.efr.sum(), region.unknown.sum()) == (3405, 2597, 0)

    def top(angle):
        return np.sign(np.pi / 6 - angle) * np.sqrt(2 * (np.cos(np.pi / 6) + np.pi / 12 - np.cos(angle) - angle / 2))

    angle, rate = np.moveaxis(region.states, -1, 0)
    assert np.array_equal(region.efr, (-top(-angle) <= rate) & (rate <= top(angle)))


def test_chen_and_allgowers_points_are_endless():
    assert fs.feasibility_map(fs.load("chen_allgower"), points=[[-0.683, -0.864], [0.292, 0.228]]).efr.all()


@pytest.mark.parametrize("case", CASES)
def test_plans_are_optimal_and_none_is_missed(case):
    model, changes, at = CASES[case]
    problem, rng = fs.load(model).replace(**changes), np.random.default_rng(0)
    region, oracle = fs.feasibility_map(problem, grid=21, at=at, closed_loop=False), ManyStarts(problem)
    assert region.unknown.mean() < 0.005
    edge = (region.labels == Label.INFEASIBLE) & binary_dilation(region.ifr)
    assert edge.any() != (case == "soft")
    assert not any(oracle.has_plan(state, starts=1) for state in rng.permutation(region.states[edge])[:4])
    controller = fs.controller(problem)
    for state in rng.permutation(region.states[region.ifr])[:5]:
        controller.reset()
        controller(state)
        plan = controller.plan.ravel()
        assert oracle.solve(state, plan)[: len(plan)] == pytest.approx(plan, abs=1e-5 * np.ptp(problem.plant.bounds))


@pytest.mark.parametrize(
    "mpc",
    [
        MPC(5),
        MPC(2, rate=0.2),
        MPC(2, rate=0.1, rows="last"),
        MPC(5, terminal="v == 0"),
        MPC(5, weight=100),
        MPC(10, steps=5),
    ],
)
def test_the_nonlinear_solver_agrees_with_the_linear_one(mpc):
    linear = fs.load("braking")
    disguised = linear.replace(cost="a**2*(sin(v)**2 + cos(v)**2)")
    points = np.random.default_rng(0).uniform([0, 0.5], [10, 10], (60, 2))
    found, expected = (fs.feasibility_map(problem, mpc, points=points) for problem in (disguised, linear))
    assert np.array_equal(found.lost_at, expected.lost_at)
    assert np.array_equal(found.labels, expected.labels)


@pytest.mark.parametrize(("model", "mpc", "at"), [("dubins", MPC(4), {"theta": 3}), ("cruise_control", None, None)])
def test_simulate_agrees_with_each_label(model, mpc, at):
    problem = fs.load(model)
    region = fs.feasibility_map(problem, mpc, grid=13, at=at)
    runs = fs.simulate(problem, mpc, region.states[region.ifr], 60, on_failure="stop")
    assert region.counts[Label.INITIAL] > 0
    assert np.array_equal(runs.stopped_at, region.lost_at[region.ifr])


def test_a_car_pointing_straight_at_the_obstacle_steers_round_it():
    region = fs.feasibility_map(fs.load("dubins"), grid=3, at={"theta": 0})
    assert np.abs(region.explain([-1.8, 0]).plan).max() > 0.1
    blocked = region.explain([-1.05, 0])
    assert (blocked.label, blocked.constraint, blocked.predicted_step) == (Label.INFEASIBLE, "obstacle", 1)
    assert blocked.excess == pytest.approx(1 - (1.05 - np.sin(0.1)) ** 2 - (1 - np.cos(0.1)) ** 2, rel=1e-4)


def test_an_unbounded_input_goes_as_far_as_it_must():
    plant = fs.Plant({x: (-1, 1)}, {u: (-np.inf, np.inf)}, {x: x + sp.atan(u)}, kind="discrete")
    controller = fs.controller(fs.Problem(plant, u**2, [x >= 0]), MPC(1))
    assert controller([-1.56]) == pytest.approx([np.tan(1.56)])


def test_a_plant_that_gives_nan_is_unknown():
    plant = fs.Plant({x: (-1, 1)}, {u: (-1, 1)}, {x: sp.sqrt(x) + u / 10}, kind="discrete")
    region = fs.feasibility_map(fs.Problem(plant, u**2, [x <= 2]), MPC(2), points=[[-0.5], [0.5]])
    assert region.labels.tolist() == [Label.UNKNOWN, Label.ENDLESS]


def test_a_stiff_plant_is_sampled_accurately():
    side, yaw, speed, steer = sp.symbols("side yaw speed steer")
    front, rear = 8e4 * (steer - sp.atan((side + 1.2 * yaw) / speed)), -8e4 * sp.atan((side - 1.4 * yaw) / speed)
    dynamics = {side: (front + rear) / 1500 - speed * yaw, yaw: (1.2 * front - 1.4 * rear) / 2500, speed: 0}
    plant = fs.Plant({side: (-1, 1), yaw: (-1, 1), speed: (1, 20)}, {steer: (-0.3, 0.3)}, dynamics, step=0.1)
    problem = fs.Problem(plant, yaw**2 + steer**2, [abs(side) <= 1])
    f = sp.lambdify([sp.Symbol("t"), list(dynamics)], [sp.S(rate).subs(steer, 0.1) for rate in dynamics.values()])
    expected = solve_ivp(f, (0, 0.1), [0.3, 0.2, 1.0], "Radau", rtol=1e-11, atol=1e-12).y[:, -1]
    assert fs.simulate(problem, 0.1, [0.3, 0.2, 1], 0.1).x[-1] == pytest.approx(expected, abs=1e-6)
    assert fs.feasibility_map(problem, MPC(3), points=[[0.3, 0.2, 1]]).efr.all()


def test_a_cold_start_leaves_a_hilltop_of_the_cost():
    assert fs.controller(fs.load("braking").replace(cost="-a**2"))([9, 1]) == pytest.approx([-10])
