"""Linear maps against published counts, closed forms and a brute-force oracle."""

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from linear_oracle import Case, Oracle

import feasym as fs
from feasym import MPC, Label

x, y, u, w = sp.symbols("x y u w")


def discrete(dynamics, constraints, cost=u**2, bounds=(-1, 1), window=(-1, 1)):
    plant = fs.Plant(dict.fromkeys(dynamics, window), {u: bounds}, dynamics, kind="discrete")
    return fs.Problem(plant, cost, constraints)


@pytest.mark.parametrize(
    ("model", "mpc", "ifr", "efr"),
    [
        ("braking", MPC(1), 9651, 101),
        ("braking", MPC(2), 9246, 1597),
        ("braking", None, 8499, 6322),
        ("braking", MPC(10, steps=5), 8499, 6322),
        ("braking", MPC(10), 8212, 8212),
        ("braking", MPC(20), 8212, 8212),
        ("braking", MPC(5, terminal=["v == 0"]), 4849, 4849),
        ("braking", MPC(2, form="barrier", rate=0.5), 8823, 2536),
        ("braking", MPC(2, form="barrier", rate=0.2), 7516, 4847),
        ("braking", MPC(2, form="barrier", rate=0.1), 5151, 5151),
        ("braking", MPC(2, form="barrier", rate=0.02), 1071, 1071),
        ("braking", MPC(2, form="barrier", rate=1), 9246, 1597),
        ("braking", MPC(2, form="barrier", rate=0.2, rows="last"), 7625, 3632),
        ("braking", MPC(2, form="barrier", rate=0.1, rows="last"), 5356, 4870),
        ("braking", MPC(10, form="soft", weight=1e5), 10201, 8212),
        ("double_integrator", MPC(2), 5581, 3787),
        ("double_integrator", None, 4361, 3789),
        ("double_integrator", MPC(10), 3789, 3789),
    ],
)
def test_reference_counts(model, mpc, ifr, efr):
    region = fs.feasibility_map(fs.load(model), mpc)
    assert (region.ifr.sum(), region.efr.sum()) == (ifr, efr)
    assert region.proven.all()


def test_a_long_horizon_reaches_the_closed_form_of_braking():
    region = fs.feasibility_map(fs.load("braking"), MPC(12), grid=(151, 77))
    d, v = np.meshgrid(*region.axes, indexing="ij")
    needed = np.max([0.1 * k * v - 0.05 * k * (k - 1) for k in range(20)], axis=0)
    assert np.array_equal(region.efr, d >= needed - 1e-12)


def test_named_points_of_the_double_integrator():
    region = fs.feasibility_map(fs.load("double_integrator"), grid=21)
    endless, lost, infeasible = (region.explain(state) for state in ([-4.5, 2], [-4.5, 3], {"x2": 2, "x1": 4}))
    assert endless.label == Label.ENDLESS
    assert endless.plan[0, 0] == pytest.approx(-0.40105, abs=1e-5)
    assert (lost.label, lost.lost_at, region.lost_at[1, 16]) == (Label.INITIAL, 2, 2)
    assert (infeasible.label, infeasible.constraint, infeasible.predicted_step) == (Label.INFEASIBLE, "position", 1)
    assert infeasible.excess == pytest.approx(1)
    assert '"position" (x1 <= 5) cannot be met at predicted step 1' in str(infeasible)
    assert region.explain([6, 0]).label == Label.VIOLATING


def test_only_the_origin_of_the_unstable_plant_is_endless():
    problem = fs.load("unstable")
    region = fs.feasibility_map(problem, grid=41)
    assert region.ifr.sum() == 539
    assert region.states[region.efr].tolist() == [[0, 0]]
    assert fs.feasibility_map(problem, points=[[1e-9, 0]]).lost_at.tolist() == [37]


def test_an_unstable_boundary_is_never_called_lost():
    region = fs.feasibility_map(fs.load("unstable"), MPC(30), grid=31)
    distance = np.abs(region.states @ [1, 2 / 3]) - 1
    assert region.efr[distance < -1e-9].all()
    assert not region.ifr[distance > 1e-6].any()
    assert np.isin(region.labels[np.abs(distance) < 1e-9], [Label.ENDLESS, Label.UNKNOWN]).all()


def test_a_crawling_car_is_lost_however_long_it_takes():
    region = fs.feasibility_map(fs.load("braking"), MPC(1), points=[[10, 3e-5], [10, 0], [10, -1]])
    assert region.lost_at.tolist() == [3333333, -1, -1]


def test_a_slow_swing_that_first_moves_away_is_lost():
    c, s = np.cos(0.001), np.sin(0.001)
    problem = discrete({x: c * x - s * y, y: s * x + c * y}, [x <= 0.9])
    region = fs.feasibility_map(problem, MPC(1), points=[[0.8, 0.6], [0.8, 0.3]])
    assert region.labels.tolist() == [Label.INITIAL, Label.ENDLESS]
    assert region.lost_at[0] == np.ceil((2 * np.pi - np.arccos(0.9) - np.arccos(0.8)) / 0.001) - 1


@pytest.mark.parametrize("seed", range(30))
def test_labels_equal_the_oracles_in_any_units_and_far_from_the_origin(seed):
    case, rng = Case.random(seed), np.random.default_rng(seed)
    n, m = case.B.shape
    points = rng.uniform(-2, 2, (400, n)) * rng.uniform(0.2, 1.2, (400, 1))
    unit = 10 ** rng.uniform(-5, 5, n) if seed % 4 else 1.0
    origin = unit * 10 ** rng.uniform(0, 6, n) if seed % 4 > 1 else 0.0
    problem = case.problem(unit, origin, 10 ** rng.uniform(-4, 4, m), window=10 ** rng.uniform(0, 3))
    region, oracle = fs.feasibility_map(problem, points=origin + unit * points), Oracle(case)
    expected = [oracle.follow(point) for point in points[:12]]
    assert list(zip(region.labels[:12], region.lost_at[:12], strict=True)) == expected
    assert not region.unknown.any()


def test_a_chaotic_loop_that_stays_inside_is_lasting():
    case = Case.random(105)
    points = np.random.default_rng(0).uniform(-1, 1, (12, 4))
    expected = [Oracle(case).follow(point)[0] for point in points]
    assert Label.ENDLESS in expected
    found = fs.feasibility_map(case.problem(), points=points, max_steps=1500)  # as long as the oracle runs
    assert found.labels.tolist() == [Label.LASTING if label == Label.ENDLESS else label for label in expected]


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_labels_do_not_depend_on_the_other_points(seed):
    problem, rng = fs.load("braking"), np.random.default_rng(seed)
    whole = fs.feasibility_map(problem, grid=41)
    picked = rng.permutation(41**2)[: rng.integers(1, 300)]
    part = fs.feasibility_map(problem, points=whole.states.reshape(-1, 2)[picked])
    assert np.array_equal(part.lost_at, whole.lost_at.ravel()[picked])


@pytest.mark.parametrize(("unit", "origin", "window"), [(1e3, 0, 1), (1e-4, 0, 1), (1, 1e5, 1), (1, 0, 1e6)])
def test_nodes_on_a_boundary_stay_inside_in_other_units(unit, origin, window):
    states = {x: (origin, origin + 10 * unit * window), y: (0, 10 * window)}
    plant = fs.Plant(states, {u: (-10, 0)}, {x: -unit * y, y: u}, step=0.1, method="euler")
    reference = fs.feasibility_map(fs.load("braking"), MPC(2))
    points = reference.states.reshape(-1, 2) * [unit, 1] + [origin, 0]
    region = fs.feasibility_map(fs.Problem(plant, u**2, [x >= origin]), MPC(2), points=points)
    assert np.array_equal(region.labels, reference.labels.ravel())


def test_a_shifted_unstable_equilibrium_is_endless():
    limits = [abs(x - 1000) <= 10, abs(y + 500) <= 10]
    dynamics = {x: 1000 + 2 * (x - 1000) + y + 500 + u, y: -500 + (y + 500) / 2}
    plant = fs.Plant({x: (990, 1010), y: (-510, -490)}, {u: (-1, 1)}, dynamics, kind="discrete")
    region = fs.feasibility_map(
        fs.Problem(plant, (x - 1000) ** 2 + (y + 500) ** 2 + 10 * u**2, limits), MPC(2), grid=41
    )
    assert (region.ifr.sum(), region.efr.sum()) == (539, 1)


def test_the_mpcs_own_constraints_replace_the_real_ones():
    problem = fs.load("braking")
    cautious = fs.feasibility_map(problem, MPC(1, constraints=["d >= v"]), grid=41)
    d, v = np.moveaxis(cautious.states, -1, 0)
    assert np.array_equal(cautious.ifr, d - 0.1 * v >= v - 1 - 1e-12)
    blind = fs.feasibility_map(problem, MPC(1, constraints=[]), grid=41)
    assert blind.ifr.all()
    assert np.array_equal(blind.efr, v == 0)


def test_of_equal_plans_the_smallest_is_taken():
    plant = fs.Plant({x: (-1, 1)}, {u: (-1, 1), w: (-1, 1)}, {x: x + u + w}, kind="discrete")
    controller = fs.controller(fs.Problem(plant, x**2), MPC(3))
    assert controller([0.5]) == pytest.approx([-0.25, -0.25], abs=1e-6)
    assert controller.plan[1:] == pytest.approx(0, abs=1e-6)
    no_cost = fs.load("braking").replace(cost=0)
    assert fs.feasibility_map(no_cost).efr.sum() == 6322


def test_a_linear_cost_gives_the_vertex():
    problem = discrete({x: x / 2 + u}, [x <= 0.75], cost=-u)
    assert fs.controller(problem, MPC(3))([0.5]) == pytest.approx([0.5], abs=1e-9)
    assert fs.feasibility_map(problem, MPC(3), grid=9).efr.tolist() == [True] * 8 + [False]


def test_unbounded_inputs_and_no_constraints():
    free = discrete({x: 2 * x + u}, [], cost=x**2 + u**2, bounds=(-np.inf, np.inf))
    assert fs.feasibility_map(free, MPC(3)).efr.all()
    assert fs.controller(free, MPC(60))([1.0]) == pytest.approx([-(1 + np.sqrt(5)) / 2])


def test_slices_and_open_loops():
    problem = fs.load("braking")
    whole, strip = fs.feasibility_map(problem), fs.feasibility_map(problem, at={"v": 8})
    assert np.array_equal(strip.labels, whole.labels[:, 80])
    assert strip.explain([1.0]).label == Label.INFEASIBLE
    first = fs.feasibility_map(problem, closed_loop=False)
    assert np.array_equal(first.labels == Label.INITIAL, whole.ifr)
    with pytest.raises(fs.ModelError, match="closed_loop=True"):
        _ = first.efr


def test_a_solver_that_lies_is_not_believed(monkeypatch):
    from feasym.solvers.control.mpc.regions.daqp import Daqp

    def fail(*_, **__):
        raise RuntimeError

    monkeypatch.setattr(Daqp, "solve", lambda _, c, lower, upper: (np.zeros(c.shape), np.ones(upper.shape)))
    states = [[1, 8], [3, 6], [9, 9]]
    assert fs.feasibility_map(fs.load("braking"), points=states).lost_at.tolist() == [0, -1, 7]
    monkeypatch.setattr("scipy.optimize.nnls", fail)
    backed = fs.controller(fs.load("braking"))  # the Riccati solver still finds plans, and proves no failure
    assert backed([4.5, 10]) == pytest.approx([-20 / 3])
    assert fs.feasibility_map(fs.load("braking"), points=[[3, 10]]).unknown.all()


def test_states_far_from_the_inputs_keep_their_scale():
    n = 12
    plant = fs.from_matrices(np.eye(n, k=1) - 2 * np.eye(n) + np.eye(n, k=-1), np.eye(n)[0], inputs=[(-1, 1)], step=0.2)
    problem = fs.Problem(plant, sum(s**2 for s in plant.x + plant.u), [abs(s) <= 1 for s in plant.x])
    region = fs.feasibility_map(problem, MPC(5), points=[np.ones(n), np.append(np.ones(n - 1), 1 + 1e-12)])
    assert region.efr.all()
    assert region.proven.all()
