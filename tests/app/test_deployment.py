"""Controllers and sets that leave Python, used from C and CasADi as a user would."""

import json
import subprocess
import sys

import casadi as ca
import numpy as np
import pytest
import sympy as sp
from c_library import built

import feasym as fs
from feasym._export.library import Cases, Entry, Library, library_files
from feasym._export.printers import named
from feasym.solvers.control.mpc.regions import explicit


def states_of(problem, count, spread=1.0):
    window = problem.plant.window
    return window.mean(1) + spread * np.ptp(window, axis=1) * (
        np.random.default_rng(5).random((count, len(window))) - 0.5
    )


def answers(controller, states):
    """The controller's inputs from cold starts; NaN where it has none."""
    found = np.full((len(states), len(controller.setup.problem.plant.inputs)), np.nan)
    for row, state in zip(found, states, strict=True):
        controller.reset()
        try:
            row[:] = controller(state)
        except fs.SolverError:
            continue
    return found


def two_inputs():
    x, y, z, u, v = sp.symbols("x y z u v")
    plant = fs.Plant(
        states=dict.fromkeys((x, y, z), (-3, 3)),
        inputs={u: (-1, 1), v: (-0.5, 1)},
        dynamics={x: x + y / 2 + v / 4, y: y + z / 2, z: z / 2 + u / 2},
        kind="discrete",
    )
    cost = x**2 + y**2 + z**2 + u**2 + v**2
    return fs.Problem(plant, cost=cost, constraints=[x <= 2, x >= -2, y <= 2, y >= -2, u + v <= 1.5])


@pytest.mark.parametrize(
    ("model", "mpc"),
    [
        ("braking", fs.MPC(20)),
        ("braking", fs.MPC(5, form="soft", weight=100)),
        ("double_integrator", fs.MPC(6, terminal=["x1 == 0", "x2 == 0"])),
        (None, fs.MPC(2)),
    ],
)
def test_the_explicit_law_is_the_controller(tmp_path, model, mpc):
    problem = fs.load(model) if model else two_inputs()
    controller, states = fs.controller(problem, mpc), np.vstack([states_of(problem, 150), states_of(problem, 50, 9)])
    right = answers(controller, states)
    status, inputs = built(controller, tmp_path, "input")(states, outputs=right.shape[1])
    assert (status == np.isnan(right[:, 0])).all()
    np.testing.assert_allclose(inputs, right, rtol=0, atol=1e-8)


@pytest.mark.parametrize("seed", [0, 2, 6])
def test_the_explicit_law_of_a_cost_without_the_inputs(tmp_path, seed):
    random, (x, y, u, v) = np.random.default_rng(seed), sp.symbols("x y u v")
    after = (np.eye(2, 4) + random.normal(0, [0.4, 0.4, 1, 1], (2, 4))).round(2) @ [x, y, u, v]
    ranges = dict.fromkeys((x, y), (-3, 3)), dict.fromkeys((u, v), (-1, 1))
    plant = fs.Plant(*ranges, dict(zip((x, y), after, strict=True)), kind="discrete")
    problem = fs.Problem(plant, cost=x**2 + y**2, constraints=["-2.5 <= x <= 2.5", "-2.5 <= y <= 2.5"])
    controller, states = fs.controller(problem, fs.MPC(3)), states_of(problem, 60, 2)
    right, (status, inputs) = answers(controller, states), built(controller, tmp_path, "input")(states, outputs=2)
    assert (status == np.isnan(right[:, 0])).all()
    np.testing.assert_allclose(inputs, right, rtol=0, atol=1e-8)


def test_the_explicit_law_keeps_the_tolerance_and_its_domain(tmp_path):
    controller = fs.controller(fs.load("braking"))
    law = built(controller, tmp_path, "input")
    # Five steps from 10 m/s, braking fully, cover 1 + 0.9 + 0.8 + 0.7 + 0.6 m.
    states = [[4 + gap, 10] for gap in (1e-7, 0, -1e-10, -1e-7)]
    status, inputs = law(states, outputs=1)
    assert status.tolist() == [0, 0, 0, 1]
    np.testing.assert_allclose(inputs, answers(controller, states), rtol=0, atol=1e-8)
    assert law([[np.nan, 1], [1, np.inf], [1e300, 1], [1, 1e300]], outputs=1)[0].tolist() == [2, 2, 2, 1]


def test_what_has_no_c_form_is_refused(tmp_path, monkeypatch):
    braking = fs.load("braking")
    monkeypatch.setattr(explicit, "MAX_REGIONS", 5)
    for subject, target, words in [
        (fs.controller(braking), "c", "over 5 regions"),
        (fs.controller(braking), "numpy", "target"),
        (fs.controller(braking, fallback="-10"), "c", "fallback"),
        (fs.controller(fs.load("cruise_control")), "c", "casadi"),
        (fs.controller(fs.load("double_integrator"), fs.MPC(1, terminal=["x1 == 0"])), "c", "no volume"),
        (fs.largest_efr(braking, grid=3), "casadi", "only as C"),
    ]:
        with pytest.raises(fs.ModelError, match=words):
            fs.export(subject, tmp_path / "out", target=target)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("model", ["braking", "cruise_control"])
def test_the_casadi_file_is_the_controller(tmp_path, model):
    problem = fs.load(model)
    controller, states = fs.controller(problem), states_of(problem, 12)
    files = fs.export(controller, tmp_path, target="casadi")
    mpc, right = ca.Function.load(str(files[0])), answers(controller, states)
    found = [mpc(x=state) for state in states]
    assert 0 < np.isnan(right).sum() < len(states)
    assert [bool(each["feasible"]) for each in found] == np.isfinite(right[:, 0]).tolist()
    np.testing.assert_allclose([each["u"].full()[0] for each in found], right, rtol=1e-5, atol=1e-8)
    assert not mpc(x=[np.nan, 1])["feasible"]
    assert subprocess.run([sys.executable, files[-1]], capture_output=True, check=True).stdout == b"passed\n"


def test_the_casadi_file_previews_signals(tmp_path):
    (tmp_path / "track.toml").write_text(
        '[states]\nx = [-5, 5]\n[inputs]\nu = [-9, 9]\n[signals]\nr = [0, 2]\n[dynamics]\nx = "x + u"\n'
        '[time]\nkind = "discrete"\n[cost]\nstage = "u**2"\nterminal = "(x - r)**2"\n[mpc]\nhorizon = 1\n'
    )
    mpc = ca.Function.load(str(fs.export(fs.controller(fs.load(tmp_path / "track.toml")), tmp_path)[0]))
    assert float(mpc(x=0)["u"]) == pytest.approx(0.5)  # half the way to the nominal reference
    assert float(mpc(x=0, signals=[0, 3])["u"]) == pytest.approx(1.5)


@pytest.mark.parametrize("model", ["braking", "limited_pendulum"])
def test_a_largest_efr_and_its_filter(tmp_path, model):
    problem = fs.load(model)
    region, states = fs.largest_efr(problem, grid=41), states_of(problem, 2000, 1.2)
    inside, right = built(region, tmp_path / "set", "contains")(states)[0] == 1, region.contains(states)
    assert np.array_equal(inside, right)
    assert right.sum() > 100

    # A controller that always asks for one end of its range is kept safe.
    apply, x = built(fs.safety_filter(problem, region), tmp_path / "filter", "apply"), states[inside][:20]
    wanted, stepped_in = np.full((len(x), 1), problem.plant.bounds[0, 1]), False
    for _ in range(40):
        status, u = apply(x, wanted, outputs=1)
        assert not status.any()
        stepped_in |= (u != wanted).any()
        x = fs.simulate(problem, lambda _, u=u: u, x, problem.plant.dt).x.reshape(len(x), -1, 2)[:, -1]
        assert region.contains(x).all()
    assert stepped_in


@pytest.mark.parametrize(
    ("dynamics", "limit"),
    [({"x": "y/8 + u - x**3/100", "y": "1e-4"}, "-1 <= x <= 1"), ({"x": "y", "y": "-0.01 - cos(x)/1000"}, "x >= 0")],
)
def test_the_c_set_leaves_out_runs_that_fail_late(tmp_path, monkeypatch, dynamics, limit):
    monkeypatch.setattr("feasym._export.sets.CASES", 40)  # each is a long run
    plant = fs.Plant({"x": (-2, 2), "y": (0, 10)}, {"u": (-1, 1)}, dynamics, step=0.1, method="euler")
    problem = fs.Problem(plant, constraints=[limit])
    assert not built(fs.largest_efr(problem, grid=11), tmp_path, "contains")(states_of(problem, 30))[0].any()


@pytest.mark.parametrize("barrier", [False, True])
def test_the_filter_gives_the_nearest_safe_input(tmp_path, barrier):
    problem = fs.load("braking") if barrier else two_inputs()
    chosen = {"safe_set": "d >= v**2/16", "rate": 0.3} if barrier else {"safe_set": fs.largest_efr(problem, grid=3)}
    safety, states = fs.safety_filter(problem, **chosen, outside="safest"), states_of(problem, 600)
    inside = safety.safe_set.margin(states.T) <= 0
    if barrier:  # it is not invariant at low speed, where even the best next state may be outside
        inside &= states[:, 0] - 0.1 * states[:, 1] >= np.maximum(states[:, 1] - 1, 0) ** 2 / 16
    wanted = np.random.default_rng(0).uniform(-3, 3, (len(states), len(problem.plant.inputs)))
    apply = built(safety, tmp_path, "apply")
    status, inputs = apply(states, wanted, outputs=wanted.shape[1])
    assert (status == ~inside).all()
    if barrier:
        (d, v), a = states.T, inputs[:, 0]
        assert (d - 0.1 * v >= (v + 0.1 * a) ** 2 / 16)[inside].all()
    np.testing.assert_allclose(inputs, safety.apply(states, wanted).inputs, rtol=0, atol=1e-12)
    assert apply(states[:1], wanted[:1] * np.nan, outputs=wanted.shape[1])[0] == 2


def test_a_barrier_holds_for_a_disturbance_between_its_samples(tmp_path):
    gust = "exp(-((w - 0.31 - x/10) / 0.002)**2) / 2"  # at most 1/2, on a peak that moves with the state
    plant = fs.Plant(
        {"x": (-2, 2)}, {"u": (-1, 1)}, {"x": f"x + u + {gust}"}, kind="discrete", disturbances={"w": (-1, 1)}
    )
    safety = fs.safety_filter(fs.Problem(plant), "x <= 1", outside="safest")
    x, wanted = np.linspace(-1, 1, 41)[:, None], np.ones((41, 1))
    status, inputs = built(safety, tmp_path, "apply")(x, wanted, outputs=1)
    assert not status.any()
    assert (x + inputs + 0.5 <= 1).all()
    np.testing.assert_allclose(inputs, np.minimum(0.5 - x, 1), rtol=0, atol=1e-5)
    np.testing.assert_allclose(inputs, safety.apply(x, wanted).inputs, rtol=0, atol=1e-12)


def test_a_library_that_differs_from_python_either_way_is_refused():
    x = np.linspace(-1, 1, 21)[:, None]

    def files(body):
        cases = Cases((x,), x[:, 0] > 0, 2 * x, 1e-14)
        entry = Entry("at", "*/ a value", (named("x", "a"),), named("out", "f"), body, cases)
        return library_files(Library(fs.load("braking"), "line", "*/ text", "", (entry,)), "line", "*/ title")

    assert "equal to Python in 21 cases" in files("out[0] = 2 * x[0]; return x[0] > 0;")["verification.txt"]
    for gain, edge in [(2 + 1e-9, 0), (2, 0.15), (2, -0.15)]:
        with pytest.raises(fs.SolverError, match="differs from Python"):
            files(f"out[0] = {gain} * x[0]; return x[0] > {edge};")


def test_the_command(feasym):
    for words, suffix in [
        ("mpc --target c --horizon 3", ".h"),
        ("mpc", ".casadi"),
        ("largest", ".h"),
        ("filter", ".h"),
    ]:
        done = feasym("export", "braking", "--json", "--what", *words.split())
        assert json.loads(done.stdout)["files"][0].endswith(f"{words.split()[0]}_emergency_braking{suffix}")
    for words in ("--what plan", "--what filter --target numpy", "--horizon 3", "--resolution 9"):
        done = feasym("export", "braking", *words.split())
        assert (done.returncode, "Traceback" in done.stderr) == (2, False)
