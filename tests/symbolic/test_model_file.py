import pickle
import re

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


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('v\u00a0= "a"', "column 2 holds an invisible no-break space"),
        ("```", "Markdown fence"),
        ("v = “a”", "straight quotes"),
        ("v = −1", "minus sign"),
        ("v = 0,5", "decimals with a point"),
        ("v = .5", "both sides of the point"),
        ("v = -a", "in quotes"),
        ('θ = "a"', "this name in quotes"),
        ('v\' = "a"', "without a prime"),
        ('v = "a', "missing quote"),
        ('v = "\\alpha"', "backslash"),
        ('d = "a"', "given twice"),
        ('v = "|a|"', "abs(x)"),
        ('v = "np.sin(a)"', "without a module"),
        ('v = "torch.sin(a)"', "without a module"),
        ('v = "dv/dt = a"', "only the right side"),
        ('v = "a if v = 0 else 0"', "compare with"),
        ('v = "sin²(a)"', "sin(x)**2"),
        ('v = "a\u200b"', "zero width space"),
        ('v = "a*(-8)**(1/3)"', "no real value"),
        ('v = "a*asin(a_brake)"', "no real value"),
    ],
)
def test_a_refusal_names_its_cause(line, cause):
    with pytest.raises(fs.ModelError, match=re.escape(cause)):
        loads(BRAKING.replace('v = "a"', line))


def test_numbers_may_be_quoted():
    text = BRAKING + "[bases]\ncritic = 4\n"
    assert loads(re.sub(r"= (-?[\d.]+)", r'= "\1"', text)) == loads(text)


def test_a_long_exact_power_is_a_float():
    assert fs.load("braking", d_safe="0.999**5000").plant.number("d_safe") == pytest.approx(0.999**5000, rel=1e-12)


def test_a_negated_box_is_an_obstacle():
    plant = fs.Plant({"x": (-2, 2), "y": (-2, 2)}, {}, {"x": "x", "y": "y"}, kind="discrete")
    region = fs.feasibility_map(fs.Problem(plant, constraints="not (abs(x) < 1 and y < 0)"), grid=5)
    assert np.array_equal(region.efr, ~((abs(region.states[..., 0]) < 1) & (region.states[..., 1] < 0)))


def test_a_polygon_follows_parameters_that_turn_its_corners():
    plant = fs.Plant({"x": (-2, 2), "y": (-2, 2)}, {}, {"x": "x", "y": "y"}, kind="discrete", parameters={"tip": -1})
    dart = {"polygon": [[-1, 0], [0, "tip"], [1, 0], [0, 2]], "point": ["x", "y"]}
    convex = fs.Problem(plant, constraints={"dart": dart})
    for concave in (convex.with_parameters(tip=1), loads(dumps(convex), {"tip": 1})):
        region = fs.feasibility_map(concave, points=[[0.5, 0.75], [0, 1.5], [0, 0.5]])
        assert region.efr.tolist() == [False, False, True]


def test_a_matrix_is_set_on_the_command_line(feasym, tmp_path):
    (tmp_path / "m.toml").write_text(BRAKING.replace("[parameters]", "[parameters]\nK = [[0, 0], [0, 0]]"))
    assert "K = [[1, 2], [3, 4]]" in feasym("show", "m.toml", "--set", "K=[[1,2],[3,max(0,min(4,5))]]").stdout
