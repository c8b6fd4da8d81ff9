"""Polytopes of linear plants, against closed forms, linear programs and the maps."""

import largest_oracle as oracle
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feasym as fs
from feasym.solvers.core import recursion
from feasym.symbolic.model_file import dumps, loads

PLANE, PUSH = {"x": (-2, 2), "y": (-2, 2)}, {"u": (-1, 1)}


def discrete(dynamics, constraints, states=PLANE, inputs=PUSH, **more):
    return fs.Problem(fs.Plant(states, inputs, dynamics, kind="discrete", **more), constraints=constraints)


def boxed(A, B):
    names = [f"x{i}" for i in range(len(A))]
    rows = [
        " + ".join(f"({a})*{x}" for a, x in zip([*row, b], [*names, "u"], strict=True))
        for row, b in zip(A, B, strict=True)
    ]
    return discrete(
        dict(zip(names, rows, strict=True)), [f"-5 <= {x} <= 5" for x in names], dict.fromkeys(names, (-5, 5))
    )


def moved(problem, shift, unit):
    """The same problem in the states z = unit (x + shift)."""
    plant = problem.plant
    old = {x: x / unit - shift for x in plant.x}
    offset = shift if plant.kind == "discrete" else 0
    dynamics = {x: unit * (f.subs(old, simultaneous=True) + offset) for x, f in zip(plant.x, plant.f, strict=True)}
    states = dict(zip(plant.x, (unit * (plant.window + shift)).tolist(), strict=True))
    limits = [constraint.relation.subs(old, simultaneous=True) for constraint in problem.constraints]
    return fs.Problem(plant.replace(states=states, dynamics=dynamics), constraints=limits)


def test_braking_is_unbounded_and_never_ends():
    region = fs.largest_efr(fs.load("braking"))
    assert np.array_equal(region.efr, oracle.braking(region.states) <= 1e-9)
    assert (region.efr.sum(), region.unknown.sum(), region.proven.all()) == (8212, 0, True)
    assert (region.polytope.bound, region.outer.bound, region.polytope.volume) == ("inner", "outer", np.inf)
    assert region.contains([[1e6, 3], [0, -50], [100, 60]]).tolist() == [True, True, False]
    assert fs.largest_efr(fs.load("braking"), points=[[200, 60], [180, 60]]).efr.tolist() == [True, False]


def test_the_double_integrator_is_exact():
    polytope = fs.largest_efr(fs.load("double_integrator"), grid=3).polytope
    assert (polytope.exact, len(polytope.b), len(polytope.vertices)) == (True, 14, 14)
    assert polytope.volume == pytest.approx(37.2917, abs=5e-5)


def test_the_unstable_plant_is_bounded_from_both_sides():
    region = fs.largest_efr(fs.load("unstable"))
    truth = oracle.unstable(region.states)
    assert (np.abs(truth[region.unknown]) < 1e-12).all()
    assert np.array_equal(region.efr[~region.unknown], truth[~region.unknown] <= 0)
    assert (region.polytope.exact, len(region.polytope.b)) == (False, 4)
    assert region.polytope.volume < 40 < region.outer.volume < region.polytope.volume + 1e-7


@pytest.mark.parametrize("name", ["braking", "double_integrator", "unstable"])
@pytest.mark.parametrize(("shift", "unit"), [(1000, 1), (0, 1000), (3, 0.001)])
def test_origin_and_units_change_no_label(name, shift, unit):
    region, other = fs.largest_efr(fs.load(name)), fs.largest_efr(moved(fs.load(name), shift, unit))
    assert np.array_equal(region.labels, other.labels)
    assert (len(other.polytope.b), other.polytope.exact) == (len(region.polytope.b), region.polytope.exact)


@pytest.mark.parametrize(
    ("dynamics", "constraints", "volume", "nodes"),
    [
        ({"x": "2*x", "y": "y + u"}, ["-1 <= x <= 1", "-1 <= y <= 1"], 0, 3),
        ({"x": "x + u", "y": "y/2"}, ["x == y", "-1 <= y <= 1"], 0, 3),
        ({"x": "x + 2 + u", "y": "y"}, ["-1 <= x <= 1"], 0, 0),
        ({"x": "x + u", "y": "y"}, [], np.inf, 25),
        ({"x": "x + u", "y": "y"}, ["-1 <= x <= 1"], np.inf, 15),
    ],
)
def test_flat_empty_and_unbounded_sets(dynamics, constraints, volume, nodes):
    region = fs.largest_efr(discrete(dynamics, constraints), grid=5)
    assert (region.polytope.volume, region.efr.sum(), region.unknown.sum()) == (volume, nodes, 0)
    assert region.polytope.empty == (nodes == 0)


def test_the_robust_set_allows_for_a_lopsided_disturbance():
    problem = discrete({"x": "2*x + u + w"}, ["-5 <= x <= 5"], {"x": (-2, 2)}, disturbances={"w": (-0.1, 0.3)})
    assert np.sort(fs.largest_efr(problem).polytope.vertices[:, 0]) == pytest.approx([-0.9, 0.7], abs=1e-8)


@settings(max_examples=6)
@given(st.integers(0, 10**6))
def test_random_plants_agree_with_linear_programs(seed):
    random = np.random.default_rng(seed)
    A, B = random.uniform(-0.9, 0.9, (3, 3)).round(2), random.uniform(0.3, 2, 3).round(2)
    region = fs.largest_efr(boxed(A, B), points=random.uniform(-5, 5, (12, 3)))
    assert region.efr.tolist() == [oracle.least_peak(A, B, x, 30) <= 5 for x in region.points]


def test_plans_decide_where_the_facets_are_too_many(monkeypatch):
    monkeypatch.setattr(recursion, "_MOST_FACETS", {3: 60})
    A, B = np.eye(3) + 0.25 * np.eye(3, k=1), np.array([0, 0, 0.25])
    region = fs.largest_efr(problem := boxed(A, B), points=np.random.default_rng(0).uniform(-3.5, 3.5, (25, 3)))
    assert region.efr.tolist() == [oracle.least_peak(A, B, x, 80) <= 5 for x in region.points]
    assert region.efr.sum() > region.polytope.contains(region.points).sum()
    run = fs.simulate(problem, fs.safety_filter(problem, region, "1"), region.points[region.efr], 25)
    assert np.abs(run.x).max() <= 5


@pytest.mark.parametrize(
    ("name", "mpc"),
    [
        ("double_integrator", fs.MPC(3)),
        ("double_integrator", fs.MPC(4, terminal=["x1 == 0", "x2 == 0"])),
        ("braking", fs.MPC(10, steps=5)),
        ("braking", fs.MPC(3, rate=0.2)),
        ("braking", fs.MPC(3, rate=0.1, rows="last")),
        ("braking", fs.MPC(3, weight=10)),
    ],
)
def test_an_ifr_polytope_matches_the_map(name, mpc):
    region = fs.feasibility_map(fs.load(name), mpc, grid=41, closed_loop=False)
    assert np.array_equal(fs.mpc_ifr(fs.load(name), mpc).contains(region.states), region.ifr)


def test_the_published_ifr():
    polytope = fs.mpc_ifr(fs.load("double_integrator"))
    assert (len(polytope.b), polytope.volume) == (8, pytest.approx(42.8333, abs=5e-5))


def test_the_invariant_set_of_a_gain_matches_its_runs():
    K, A, B = np.array([[0.2, 0.7]]), np.array([[1, 1], [0, 1]]), np.array([[0], [1]])
    starts = np.random.default_rng(0).uniform(-5, 5, (2000, 2))
    runs = np.array([starts @ np.linalg.matrix_power(A - B @ K, step).T for step in range(100)])
    kept = (np.abs(runs) <= 5).all((0, 2)) & (np.abs(runs @ K.T) <= 0.5).all((0, 2))
    for gain in (K, "-0.2*x1 - 0.7*x2"):
        assert np.array_equal(fs.invariant_set(fs.load("double_integrator"), gain).contains(starts), kept)
    with pytest.raises(fs.ModelError, match="gain"):
        fs.invariant_set(fs.load("double_integrator"), "x1**2")


@pytest.mark.parametrize("name", ["braking", "double_integrator", "unstable"])
@pytest.mark.parametrize("rate", [None, 0.3])
def test_an_invariant_terminal_set_makes_ifr_and_efr_equal(name, rate):
    problem = loads(dumps(fs.load(name).replace(mpc=fs.MPC(3, rate=rate, terminal="invariant"))))
    region = fs.feasibility_map(problem, grid=40)
    assert region.efr.sum() > 100
    assert np.array_equal(region.efr, region.ifr)


def test_the_terminal_cost_makes_a_short_mpc_the_lqr():
    problem = fs.load("double_integrator")
    short = fs.controller(problem, fs.MPC(1, terminal="invariant"))([0.3, -0.1])
    assert short == pytest.approx(fs.controller(problem, fs.MPC(60))([0.3, -0.1]), abs=1e-9)


def test_an_invariant_terminal_set_is_refused_where_it_would_not_work():
    for problem, mpc in [("braking", {"steps": 2}), ("limited_pendulum", {})]:
        with pytest.raises(fs.ModelError, match="invariant"):
            fs.controller(fs.load(problem), fs.MPC(5, terminal="invariant", **mpc))


def test_tuning_finds_the_first_horizon_and_a_rate():
    problem = fs.load("braking")
    tuning = fs.tune(problem, 0.75)
    assert (tuning.value, tuning.share) == (5, 6322 / 8212)
    rated = fs.tune(problem, 0.55, fs.MPC(2, rate=0.5), grid=41)
    assert 0.2 <= rated.value < 0.25
    assert fs.feasibility_map(problem, rated.mpc, grid=41).efr.sum() >= 0.55 * rated.largest.efr.sum()
    with pytest.raises(fs.SolverError, match="the best is"):
        fs.tune(problem, 0.99, fs.MPC(2, rate=0.5), grid=11)
