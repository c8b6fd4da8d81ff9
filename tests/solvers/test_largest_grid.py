"""The largest EFR of nonlinear plants, against closed forms and exact polytopes."""

import largest_oracle as oracle
import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator

import feasym as fs
from feasym.solvers.core.grid_function import GridFunction


def pendulum(**changes):
    problem = fs.load("limited_pendulum")
    return problem.replace(plant=problem.plant.replace(**changes), mpc=None)


def check(region, truth):
    margin = truth(region.states)
    safe, unsafe = margin < -0.01, margin > 0.01
    assert not region.efr[unsafe].any()
    assert region.efr[safe].mean() >= 0.99
    assert (region.efr | region.unknown)[safe].all()
    assert region.unknown.mean() < 0.06


def test_a_grid_function_matches_scipy_and_wraps():
    random = np.random.default_rng(0)
    axes, values = (np.array([-3, -1, 0, 0.5, 4.0]), np.arange(4.0), np.zeros(1)), random.normal(size=(5, 4, 1))
    states = random.uniform(-5, 9, (3, 500))
    closed = RegularGridInterpolator((axes[0], np.arange(5.0)), values[:, [0, 1, 2, 3, 0], 0], bounds_error=False)
    found = GridFunction(axes, np.array([0, 4.0, 0]), values)(states)
    np.testing.assert_allclose(found, closed((states[0], states[1] % 4)), atol=1e-12)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"step": None, "method": None},
        {"states": {"angle": (-0.5, 0.5), "rate": (-1, 1)}},
        {"states": {"angle": (-2, 2), "rate": (-4, 4)}},
        {"inputs": {"u": (-2, 2.3)}, "dynamics": {"angle": "rate", "rate": "sin(angle) + sin(1.3*u)/2"}},
        {"inputs": {"u": (-0.2, 0.2), "b": (-3, 3)}, "dynamics": {"angle": "rate", "rate": "sin(angle) + u + b/10"}},
        {
            "inputs": {"u": (-0.7, 0.7)},
            "disturbances": {"w": (-0.2, 0.2)},
            "dynamics": {"angle": "rate", "rate": "sin(angle) + u + w"},
        },
    ],
    ids=["plain", "continuous", "halved", "doubled", "not affine", "two inputs", "disturbed"],
)
def test_the_pendulum(changes):
    problem = fs.Problem(fs.load("limited_pendulum").plant.replace(**changes), constraints=["-1 <= angle <= 1"])
    check(fs.largest_efr(problem, grid=81), oracle.pendulum)


def test_the_dubins_car_on_nodes_between_them_and_on_a_slice():
    region = fs.largest_efr(fs.load("dubins"), grid=41)
    check(region, oracle.dubins)
    states = np.random.default_rng(0).uniform([-2, -2, -20], [2, 2, 20], (20_000, 3))
    clear = np.abs(oracle.dubins(states)) > 0.01
    assert np.array_equal(region.contains(states)[clear], oracle.dubins(states)[clear] < 0)
    assert region.contains([[1e3, 0, 0], [-1e3, 0, 0]]).all()  # it can drive on, or turn round
    assert region.polytope is None
    assert region.safest_input([[-1.9, 0.1, 0], [-1.9, -0.1, 0]]).tolist() == [[1], [-1]]
    sliced = fs.largest_efr(fs.load("dubins"), grid=41, at={"theta": region.axes[2][7]})
    assert np.array_equal(sliced.labels, region.labels[:, :, 7])


@pytest.mark.parametrize("count", [30, 43, 66])
def test_no_state_past_the_saddle_is_inside(count):
    angles = np.pi / 6 + np.geomspace(1e-6, 0.1, 200)
    assert not fs.largest_efr(pendulum(), grid=count).contains(np.column_stack([angles, 0 * angles])).any()


@pytest.mark.parametrize(("name", "limits"), [("double_integrator", ["x1**2 <= 1e4"]), ("braking", ["v**3 >= 0"])])
def test_a_grid_never_contradicts_the_exact_polytope(name, limits):
    problem = fs.load(name)
    exact = fs.largest_efr(problem, grid=32)
    region = fs.largest_efr(problem.replace(constraints=[*problem.constraints, *limits]), grid=32)
    assert region.polytope is None
    assert np.array_equal(region.labels[~region.unknown], exact.labels[~region.unknown])
    assert region.efr.sum() > 0.95 * exact.efr.sum()


def test_a_coarse_grid_calls_no_safe_state_of_a_linear_cart_pole_lost():
    problem = fs.load("cart_pole")
    plant, upright = problem.plant, dict.fromkeys(problem.plant.x + problem.plant.u, 0)
    rates = [sum(plant.bind(plant.expand(f)).diff(z).subs(upright) * z for z in upright) for f in plant.f]
    plant = plant.replace(dynamics=dict(zip(plant.x, rates, strict=True)), step=0.1, method=None, substeps=None)
    curved = fs.Problem(plant, constraints=[*problem.constraints, plant.x[0] ** 2 <= 1e4])
    found = fs.largest_efr(curved, grid=2, resolution=11).safe_set
    states = np.random.default_rng(1).uniform(*plant.window.T, (40_000, 4)).T
    levels = found.least_nearby(states)
    lowest = states[:, np.argsort(np.where(levels > found.lost_level, levels, np.inf))[:600]]
    lost = lowest[:, found.decide(lowest)[1]].T
    assert len(lost) > 500
    assert not fs.largest_efr(fs.Problem(plant, constraints=problem.constraints), points=lost).efr.any()


@pytest.mark.parametrize(
    ("speed", "wall", "label"), [(1, 30, "INFEASIBLE"), (1, 1e4, "UNKNOWN"), (1e-6, 11, "UNKNOWN")]
)
def test_leaving_the_window_is_not_safety(speed, wall, label):
    plant = fs.Plant({"x": (0, 10)}, {"u": (0, 1)}, {"x": f"{speed} + u**2"}, step=0.1)
    assert (fs.largest_efr(fs.Problem(plant, constraints=[f"x <= {wall}"]), grid=11).labels == fs.Label[label]).all()


def test_a_slowly_growing_swing_is_not_endless():
    plant = fs.Plant({"x": (-2, 2), "v": (-2, 2)}, {}, {"x": "v", "v": "v/1000 - sin(x)"}, step=0.1)
    assert fs.largest_efr(fs.Problem(plant, constraints=["-1 <= x <= 1"]), grid=15).efr.sum() == 1


def test_a_grid_too_large_is_refused_with_one_that_fits():
    with pytest.raises(fs.ModelError, match=r"use at most \d\d a state"):
        fs.largest_efr(fs.load("cart_pole"), grid=201)
