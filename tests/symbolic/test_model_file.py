import pickle

import numpy as np
import pytest
import sympy as sp

import feasym as fs
from feasym.models import built_in
from feasym.symbolic.model_file import dumps, fingerprint, loads

BRAKING = built_in()["braking"].read_text(encoding="utf-8")
x, y, u, w, k, e = sp.symbols(r"x \theta_{1} u w lambda e")


def rich_problem():
    plant = fs.Plant(
        {y: {"range": (-sp.pi, sp.pi), "periodic": True, "unit": 'r"ad'}, x: (0, 0.1 + 0.2)},
        {u: (-k, np.inf)},
        {x: 4.347249999999999 * e + w + 1e-300, y: sp.real_root(x, 3) + x**0.123456789 + 2**71 * u},
        parameters={k: 1 / 3, "n": 4},
        definitions={e: sp.Piecewise((x, (x > 0) & (y < 1)), (sp.Max(x, y), True))},
        disturbances={w: {"range": (-1, 2), "nominal": 0}},
        step=k / 10,
        method="rk4",
        substeps=3,
    )
    mpc = fs.MPC("2*n", steps=3, rate=k, rows="last", terminal=[sp.Eq(x, 0)], constraints=[x + u <= k])
    constraints = {"a b": (x >= 0) & (x <= 1), "either": (x >= 1) | (y <= 0)}
    return fs.Problem(plant, fs.Cost(u**2, sp.exp(x)), constraints, mpc, setpoint={x: k}, name="π\n")


@pytest.mark.parametrize("name", [*built_in(), None])
def test_a_problem_survives_its_file(name, tmp_path):
    problem = fs.load(name) if name else rich_problem()
    again = fs.load(fs.save(problem, tmp_path / "model.toml"))
    assert again == problem
    assert dumps(again) == (tmp_path / "model.toml").read_text(encoding="utf-8")
    assert pickle.loads(pickle.dumps(problem)) == problem  # noqa: S301


def test_parameters_follow_an_override():
    text = BRAKING.replace("d_safe = 0", 'd_safe = "-a_brake/10"')
    problem = loads(text, {"a_brake": -20})
    assert problem.plant.number("d_safe") == 2
    assert problem.plant.bounds.tolist() == [[-20, 0]]
    assert problem == loads(text).with_parameters(a_brake=-20)
    assert fingerprint(problem) != fingerprint(loads(text))


def test_python_and_the_file_give_one_map():
    d, v, a = sp.symbols("d v a", real=True)
    plant = fs.Plant(
        states={d: (0, 10), v: (0, 10)}, inputs={a: (-8, 0)}, dynamics={v: a, d: -v}, step=0.1, method="euler"
    )
    built = fs.feasibility_map(fs.Problem(plant, cost=a**2, constraints=[d >= 0]), fs.MPC(horizon=5), grid=31)
    assert np.array_equal(built.labels, fs.feasibility_map(fs.load("braking", a_brake=-8), grid=31).labels)


def test_a_file_as_people_save_it(tmp_path):
    text = BRAKING.replace("[states]", "[States]").replace("horizon", "Horizon").replace("euler", "Euler")
    text = text.replace("d >= ", "d\u00a0≥ ").replace('"-v"', '"−v"').replace("= 5", "= 5.0")
    (tmp_path / "m.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert fs.load(tmp_path / "m.toml") == fs.load("braking")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('v = "a"', 'v = "acc"', '[dynamics] v: unknown name "acc". The states are d, v and the inputs are a.'),
        ("horizon", "horizn", '[mpc]: unknown key "horizn" (did you mean "horizon"?)'),
        ("[constraints]", "[constraint]", 'unknown table "constraint" (did you mean "constraints"?)'),
        ('unit = "m" ', 'units = "m" ', '[states] d: unknown key "units"'),
        ('v = "a"', "", "[dynamics]: there is no equation for v"),
        ('["a_brake", 0]', '[0, "a_brake"]', "[inputs] a: the range [0, -10] is reversed"),
        ("d >= d_safe", "d > d_safe", '[constraints] distance: "d > d_safe" is strict'),
        ("d >= d_safe", "d", "not an inequality"),
        ("horizon = 5", "horizon = 0", "[mpc] horizon: got 0, but it must be a whole number from 1"),
        ("horizon = 5", "horizon = true", "[mpc] horizon: got true"),
        ("horizon = 5", "horizon = 5\nsteps = 6", "[mpc] steps: got 6"),
        ("horizon = 5", 'horizon = 5\nform = "barrier"', "[mpc] rate: the barrier form needs one"),
        ("horizon = 5", "horizon = 5\nrate = 2", "[mpc] rate: got 2"),
        ("horizon = 5", 'horizon = 5\nterminal = ["a <= 0"]', "no input acts"),
        ("step = 0.1", "step = 0,1", "not valid TOML"),
        ("step = 0.1", "step = nan", "[time] step: nan"),
        ("step = 0.1", 'step = "1/d_safe"', "[time] step:"),
        ('v = "a"', 'v = "a/d_safe"', "[dynamics] v:"),
        ("euler", "heun", '"heun" is not one of'),
        ("d_safe = 0", "d_safe = 0\nv = 1", "has that name too"),
        ('[0, 10], unit = "m" ', "[0, inf]", "must be finite"),
        ("name =", "format = 99\nname =", "upgrade feasym"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(feasym, tmp_path, old, new, message):
    (tmp_path / "m.toml").write_text(BRAKING.replace(old, new), encoding="utf-8")
    done = feasym("map", "m.toml")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert done.stderr.startswith("m.toml")
    assert message in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["m.toml"]


def test_an_equality_written_with_two_signs_is_explained():
    with pytest.raises(fs.ModelError, match=r"sympy\.Eq"):
        fs.MPC(5, terminal=[x == 0])
