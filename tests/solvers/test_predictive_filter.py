"""The predictive filter and its set, against plain NumPy loops, closed forms and exact polytopes."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import feasym as fs
from feasym.solvers.viability.predictive.planner import Planner

bench = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "bench_predictive.py")))
PLANAR = fs.load(bench.PLANTS / "planar_quadrotor.toml")
LIMITS = bench.QUADROTORS["planar_quadrotor"][2]
VERTICAL = {"y": 0, "th": 0, "vy": 0, "om": 0}


def discrete(dynamics, constraints, **more):
    states = dict.fromkeys(dynamics, (-2, 2))
    return fs.Problem(fs.Plant(states, {"u": (-1, 1)}, dynamics, step=1, kind="discrete", **more), 0, constraints)


@pytest.fixture(scope="module")
def vertical():
    return fs.largest_efr(PLANAR, grid=15, at=VERTICAL)


@pytest.mark.parametrize(("name", "steps"), [("planar_quadrotor", 400), ("quadrotor13", 40)])
def test_a_numpy_loop_stays_safe_and_reaches_the_limits(name, steps):
    safe = fs.safety_filter(fs.load(bench.PLANTS / f"{name}.toml"), "predictive")
    states, changed, _ = bench.run(name, safe, steps, steps // 4)
    assert 0.99 < np.abs(states / bench.QUADROTORS[name][2]).max() <= 1
    assert 0 < changed < 1


def test_it_holds_the_states_from_which_the_mpc_is_endless():
    endless, largest = bench.coverage(PLANAR, 150)
    assert (largest.efr & endless).sum() >= 0.98 * endless.sum() > 50
    assert not (endless & (largest.labels == fs.Label.INFEASIBLE)).any()


def test_the_input_is_that_of_the_exact_polytope():
    problem, random = fs.load("double_integrator"), np.random.default_rng(0)
    largest = fs.largest_efr(problem, grid=3)
    states = random.uniform(*problem.plant.window.T, (600, 2))
    states = states[largest.margin(states) < -0.01]
    wanted = random.uniform(*problem.plant.bounds[0], (len(states), 1))
    tried = np.linspace(*problem.plant.bounds[0], 1001)
    allowed = largest.contains((states @ [[1, 0], [1, 1]])[:, None] + tried[:, None] * [0, 1])
    least, most = (pick(np.where(allowed, tried, np.nan), 1)[:, None] for pick in (np.nanmin, np.nanmax))
    exact, ours = np.clip(wanted, least, most), fs.safety_filter(problem, "predictive").apply(states, wanted)
    assert 10 < (exact != wanted).sum() < len(states)
    assert ours.inputs == pytest.approx(exact, abs=0.02)
    assert (ours.stepped_in != (exact != wanted)[:, 0]).mean() < 0.02


@pytest.mark.parametrize("failure", [0.0, 1e3, np.nan])
def test_runs_in_turn_stay_safe_on_their_backups_when_the_solver_fails(failure, monkeypatch):
    safe = fs.safety_filter(PLANAR, "predictive")
    runs, wanted = np.zeros((3, 6)), np.array([[5.0, 10], [-5, -10], [5, -2]])
    for k in range(60):
        if k == 9:
            monkeypatch.setattr(Planner, "nearest", lambda _, x, u, start: np.full(len(start), failure))
            monkeypatch.setattr(Planner, "search", lambda *_: pytest.fail("a run lost its backup"))
        for part in ([2, 0], [1]) if k % 2 else ([0], [1], [2]):
            inputs = safe.apply(runs[part], wanted[part]).inputs
            runs[part] = bench.rk4(bench.planar, runs[part].T, inputs.T).T
        assert (np.abs(runs) <= LIMITS).all()


def test_a_remembered_plan_does_not_vouch_for_a_lost_state():
    safe = fs.safety_filter(PLANAR, "predictive")
    safe.apply([0, -0.77, 0, 0, -1.5, 0], [-5, 0])
    with pytest.raises(fs.SolverError, match="outside the safe set"):
        safe.apply([0, -0.85, 0, 0, -1.25, 0], [5, 0])  # it needs 0.156 to stop
    lenient = fs.safety_filter(PLANAR, "predictive", outside="safest")
    assert lenient.apply([0, -0.85, 0, 0, -1.25, 0], [-5, 0]).inputs == pytest.approx([5, 0], abs=1e-3)


def test_an_unstable_plant_is_held_at_the_edge_of_its_set():
    """The set of x' = 2 x + u is |x| < 1, and nothing but the plan's end keeps the state in it."""
    safe, x = fs.safety_filter(discrete({"x": "2*x + u"}, ["abs(x) <= 1.9"]), "predictive"), 0.1
    for _ in range(150):
        x = (x / 3) * 6 + safe.apply([x], [1]).inputs[0]
        assert x < 1
    assert x > 0.99


def test_no_plan_steps_across_a_thin_wall():
    plant = fs.Plant({"p": (-2, 2), "v": (-3, 3)}, {"a": (-2, 2)}, {"p": "v", "v": "a"}, step=0.25)
    safe = fs.safety_filter(fs.Problem(plant, 0, ["(p - 1)**2 >= 0.01**2"]), "predictive", "2")
    assert 0.5 < fs.simulate(safe.problem, safe, [-1, 0], 10).x[:, 0].max() < 1
    with pytest.raises(fs.SolverError):
        safe.apply([0.7, 2], [0])  # every sample can miss the wall


def test_a_terminal_set_ends_where_the_plant_escapes():
    """Where |x| > 0.1, x + x³/0.01 outgrows the input. The linearised plant shows no sign of that."""
    problem = discrete({"x": "x + 100*x**3 + u/10"}, ["abs(x) <= 1e30"])
    inside = fs.safety_filter(problem, "predictive", horizon=1).safe_set.margin(np.array([[0.05, 0.101, -0.101]])) <= 0
    assert inside.tolist() == [True, False, False]


@pytest.mark.parametrize("wear", ["w + 1e-12", "w + 1e-9*w**3"])
def test_slow_wear_is_not_rest(wear):
    with pytest.raises(fs.ModelError, match="none was verified"):
        fs.safety_filter(discrete({"x": "sin(x) + u", "w": wear}, ["w <= 1"]), "predictive")


def test_a_slice_agrees_with_the_stopping_distance(vertical):
    z, speed = np.moveaxis(vertical.states[..., [1, 4]], -1, 0)
    falling, room = (speed <= 0) & (np.abs(z) < 1), z + 1 - speed**2 / 10
    assert vertical.efr[falling & (room > 0)].all()
    assert (vertical.labels[falling & (room < -0.005)] == fs.Label.INFEASIBLE).all()
    assert (falling & (room < -0.005)).any() and np.array_equal(vertical.proven, ~vertical.unknown)
    assert np.array_equal(vertical.contains(vertical.states), vertical.efr)
    assert vertical.safest_input([0, -0.77, 0, 0, -1.5, 0])[0] > 4
    assert vertical.explain([-0.9, -1.5]).label == fs.Label.INFEASIBLE
    assert "no plan was found" in str(vertical.explain([1, 0.1249]))


def test_it_is_a_controller_like_any_filter(vertical, tmp_path):
    largest = fs.load_result(fs.save(vertical, tmp_path / "largest.npz"))
    safe = fs.load_result(fs.save(fs.safety_filter(PLANAR, largest, ["-5", "0"]), tmp_path / "filter.npz"))
    assert safe([0] * 6).tolist() == [-5, 0]
    run = fs.simulate(PLANAR, safe, [0] * 6, 2)
    assert (run.violated_at, run.stopped_at) == (-1, -1) and run.x[-1, 1] == pytest.approx(-1, abs=0.01)
    region = fs.feasibility_map(PLANAR, safe, grid=15, at=VERTICAL)
    assert np.array_equal(region.efr, vertical.efr) and region.proven[region.efr].all()
    for subject in (safe, largest):
        with pytest.raises(fs.ModelError, match="export"):
            fs.export(subject, tmp_path)


def test_gymnasium():
    environment = fs.to_gymnasium(PLANAR, safety_filter=fs.safety_filter(PLANAR, "predictive"))
    environment.reset(seed=0)
    steps = [environment.step(environment.action_space.high) for _ in range(30)]
    assert not any(step[2] for step in steps) and steps[-1][4]["stepped_in"]


def test_the_command(feasym):
    at = [word for name in VERTICAL for word in ("--at", f"{name}=0")]
    done = feasym("largest", str(bench.PLANTS / "planar_quadrotor.toml"), "--grid", "5", *at)
    assert done.returncode == 0 and "a plan reaches a verified invariant set" in " ".join(done.stdout.split())


def test_a_disturbed_linear_plant_gets_its_robust_polytope():
    """x' = 2 x + u + w with |w| <= 0.2 can be held in |x| <= 0.8."""
    problem = discrete({"x": "2*x + u + w"}, ["abs(x) <= 1.9"], disturbances={"w": (-0.2, 0.2)})
    assert fs.safety_filter(problem, "predictive").apply([0.5], [1]).inputs == pytest.approx([-0.4], abs=1e-4)


def test_refusals():
    pushed = discrete({"x": "sin(x) + u + w"}, ["abs(x) <= 1"], disturbances={"w": (-0.1, 0.1)})
    for message, problem, given, options in [
        (r"\[disturbances\]", pushed, "predictive", {}),
        (r"\[setpoint\]", fs.load("dubins"), "predictive", {}),
        ("horizon", PLANAR, "predictive", {"horizon": 0}),
        ("horizon", PLANAR, "y <= 1", {"horizon": 5}),
        ("rate", PLANAR, "predictive", {"rate": 0.5}),
    ]:
        with pytest.raises(fs.ModelError, match=message):
            fs.safety_filter(problem, given, **options)


def test_a_stored_set_answers_as_it_did():
    largest = fs.load_result(Path(__file__).parents[1] / "app" / "stored" / "format2-largest-plans.npz")
    assert largest.labels.tolist() == [fs.Label.ENDLESS, fs.Label.INFEASIBLE]
    assert largest.contains(largest.states).tolist() == [True, False]


def test_the_boldest_input_that_passes_leaves_room_for_round_off():
    """The terminal law alone brings back every state short of the edge at 1, which is far from the constraint."""
    safe, (passed, refused) = fs.safety_filter(discrete({"x": "2*x + u"}, ["abs(x) <= 1.9"]), "predictive"), (-1.0, 1.0)
    for _ in range(56):
        u = (passed + refused) / 2
        passed, refused = (passed, u) if safe.apply([0.3], [u]).stepped_in else (u, refused)
    assert 2e-15 < 1 - (2 * 0.3 + passed) < 1e-6
