"""Exported files stand alone, pass their own tests, and step as the solvers do."""

import os
import runpy
import subprocess
import sys

import numpy as np
import pytest
import sympy as sp

import feasym as fs
from feasym.solvers.core.model import lowered
from feasym.symbolic.model_file import loads

TARGETS = ("numpy", "casadi", "c")
RICH = '''
name = 'Héater */ """ ??/ \\'
[parameters]
k = [0.5, 1.5, 2]
lambda = 0.3
top = inf
[tables]
loss = { x = [-1, 0, 2], y = "k" }
gain = { x = [-2, -1, 1, 2], y = [1, 2, 2.5, 1], kind = "cubic" }
[states]
"θ" = { range = [-2, 2], unit = '*/ // ??/ """ \\' }
out = { range = [-1, 1], unit = "m\\n#error\\r\\u2028raise" }
[inputs]
u = { range = [-1, 1], rate = [-0.2, 0.2] }
[disturbances]
d = [-0.1, 0.3]
[signals]
r = [0, 1]
[dynamics]
"θ" = "-loss(θ) + gain(out) * u + d + sin(t)"
out = "max(θ, k[1] * out, -r) - lambda * out"
[time]
step = 0.1
method = "rk4"
[cost]
stage = "(θ - r)^2 + (u - prev(u))^2"
terminal = "abs(out)"
[constraints]
either = "θ <= 1 or out >= 0"
never = "out <= top"
'''
SPRING = """
[parameters]
k = 4
c = 0.5
h = 0.2
[states]
x = [-1, 1]
v = [-1, 1]
[inputs]
u = [-1, 1]
[dynamics]
x = "v"
v = "-k * x - c * v + u + 1"
[time]
step = "h"
"""


def exported(problem, folder):
    fs.export(problem, folder)
    return runpy.run_path(str(next(folder.glob("model*.py"))))


def self_test(folder, target):
    command = [sys.executable, "selftest.py"]
    if target == "c":
        flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
        subprocess.run(["cc", *flags, *folder.glob("*.c"), "-lm", "-o", folder / "selftest"], check=True)
        command = [folder / "selftest"]
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("target", TARGETS)
def test_the_self_test_passes_until_the_code_is_changed(target, tmp_path):
    paths = fs.export(loads(RICH), tmp_path, target=target)
    assert self_test(tmp_path, target).stdout == "passed\n"
    assert "step_du" in (tmp_path / "verification.txt").read_text(encoding="utf-8")
    (source,) = (path for path in paths if path.stem.startswith("model") and path.suffix != ".h")
    text = source.read_text(encoding="utf-8")
    needs = {line.split()[1] for line in text.splitlines() if line.startswith(("import ", "from ", "#include"))}
    assert needs <= {"math", "typing", target, "<math.h>", f'"{source.stem}.h"'}
    assert "alloc" not in text
    source.write_text(text.replace("sin(", "cos("), encoding="utf-8")
    assert self_test(tmp_path, target).returncode == 1


def test_the_same_model_gives_the_same_bytes(tmp_path):
    (tmp_path / "model.toml").write_text(RICH, encoding="utf-8")
    code = "import sys, feasym as fs; fs.export(fs.load('model.toml'), sys.argv[1], target='casadi')"
    for seed in "12":
        subprocess.run(
            [sys.executable, "-c", code, seed], cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": seed}, check=True
        )
    first, second = ({path.name: path.read_bytes() for path in (tmp_path / seed).iterdir()} for seed in "12")
    assert len(first) == 3
    assert first == second


@pytest.mark.parametrize(
    ("problem", "changes", "method"),
    [
        (fs.load("braking"), {}, "euler"),
        (fs.load("double_integrator"), {}, "discrete"),
        (fs.Problem(fs.load("pendulum").plant.replace(step=0.5, method=None)), {}, "rk4"),
        (loads(SPRING), {"k": 90, "c": 0, "h": 0.7}, "exact"),
        (loads(RICH.replace("[time]", "[time]\nsubsteps = 2")), {"k": [1, 0, 3], "lambda": 2, "r": 0.1}, "rk4"),
    ],
)
def test_the_exported_step_is_the_solvers(problem, changes, method, tmp_path):
    module, model = exported(problem, tmp_path), lowered(problem.with_parameters(**changes))
    assert model.sampling[0] == method
    random = np.random.default_rng(0)
    x, u = (random.uniform(*np.clip(ends, -9, 9).T, (50, len(ends))) for ends in (model.window, model.bounds))
    more = {"p": model.values[np.isfinite(model.values)]} if changes else {}
    more |= {"w": model.nominal, "t": 0.4} if problem.plant.w else {}
    assert module["step"](x, u, **more) == pytest.approx(model.step(x.T, u.T, t=0.4).T, rel=1e-11, abs=1e-13)
    slope = (module["step"](x, u + 1e-6, **more) - module["step"](x, u - 1e-6, **more)) / 2e-6
    assert module["step_du"](x, u, **more).sum(-1) == pytest.approx(slope, abs=1e-6)


def test_derived_parameters_follow(tmp_path):
    x, u = sp.symbols("x u")
    parameters = {"mass": 2, "rate": "1 / mass", "n": 3, "gain": "4 * rate", "h": "mass / 10"}
    for method, right in (("euler", -2 + 0.4 * (0.5 + 1)), ("exact", 4 - 6 * np.exp(-0.1))):
        dynamics = {x: "-rate * x + gain * u"}
        plant = fs.Plant({x: (-3, -1)}, {u: (-1, 1)}, dynamics, parameters=parameters, step="h", method=method)
        module = exported(fs.Problem(plant, cost="gain * x**n"), tmp_path / method)
        assert module["P"] == (2, 3)
        assert module["stage_cost"]([-2], [1], [4, 2]) == 4
        assert module["step"]([-2], [1], [4, 3]) == pytest.approx([right], rel=1e-14)


def test_a_parameter_that_keeps_an_exactly_sampled_plant_linear_is_built_in(tmp_path):
    problem = loads(SPRING.replace("c = 0.5", "c = 0.5\nhardening = 0").replace("u + 1", "u + 1 - hardening * x**3"))
    module = exported(problem, tmp_path)
    assert module["P"] == (4, 0.5, 0.2)
    assert module["step"]([1, 0], [0]) == pytest.approx(lowered(problem).step(np.eye(2, 1), np.zeros((1, 1)))[:, 0])


def test_constrain_says_that_its_c_was_not_compiled(feasym, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    done = feasym("constrain", "double_integrator", "--grid", "9", "--resolution", "15", "--export")
    assert (done.returncode, "The C was not compiled" in done.stdout) == (0, True)


def test_c_is_written_without_a_compiler_and_says_so(tmp_path, monkeypatch):
    problem = fs.load("braking")
    region = fs.largest_efr(problem, grid=3)
    for index, subject in enumerate([problem, fs.controller(problem), region, fs.safety_filter(problem, region)]):
        folder = tmp_path / str(index)
        with monkeypatch.context() as bare:
            bare.setenv("PATH", str(tmp_path))
            bare.delenv("CC", raising=False)
            source = fs.export(subject, folder, target="c")[1]
        report = (folder / "verification.txt").read_text(encoding="utf-8")
        assert report.startswith("The C was not compiled")
        assert ("not verified" in report, 'target "c"' in report) == (index > 1, False)
        assert self_test(folder, "c").stdout.endswith("passed\n")
        if subject is region:
            source.write_text(source.read_text(encoding="utf-8").replace("<= round_off", "<= round_off + 0.05"))
            assert self_test(folder, "c").returncode == 1


def test_an_exact_step_is_nan_beyond_its_reach(tmp_path):
    assert np.isnan(exported(loads(SPRING), tmp_path)["step"]([1, 0], [0], [1e9, 0.5, 0.2])).all()


@pytest.mark.parametrize("target", TARGETS)
def test_a_solution_passes_its_self_test(target, tmp_path):
    solution = fs.solve_hjb(fs.load("vamvoudakis_lewis"), degree=2)
    fs.export(solution, tmp_path, target=target)
    assert self_test(tmp_path, target).stdout == "passed\n"
    if target == "numpy":
        policy = runpy.run_path(str(next(tmp_path.glob("model*.py"))))["policy"]
        assert policy([[0.3, -0.5]]) == pytest.approx(solution([[0.3, -0.5]]))


def test_a_tank_that_chatters_when_it_is_empty_is_verified(tmp_path):
    dynamics = {"h": "q / 2 - sqrt(max(h, 0)) / 9"}
    plant = fs.Plant({"h": (0, 2)}, {"q": (0, 0.5)}, dynamics, step=1, method="rk4", substeps=12)
    assert exported(plant, tmp_path)["step"]([1], [0]) == pytest.approx((1 - 1 / 18) ** 2)
