"""Names and units that look like markup, mathematics, comments or formulas stay text in every output."""

import csv
import io
import runpy
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import pyplot, rc_context

import feasym as fs
from feasym.symbolic.model_file import dumps, loads

STATE, INPUT, UNIT = "=1+$\\x$", "_[bold]*/u", "<b>$\\bad{$ */ \\"
TITLE = '</title><script> """ $^$ [red] */\nimport absent \x1b[2J ??/'


@pytest.fixture(scope="module")
def problem():
    plant = fs.Plant(
        {STATE: {"range": (-2, 2), "unit": UNIT}},
        {INPUT: {"range": (-1, 1), "unit": UNIT}},
        {STATE: f"`*/ k`*`{STATE}` + `{INPUT}`"},
        parameters={"*/ k": 2},
        kind="discrete",
    )
    return fs.Problem(plant, f"`{STATE}`**2 + `{INPUT}`**2", {UNIT: f"abs(`{STATE}`) <= 1.9"}, fs.MPC(2), name=TITLE)


def shown(result, path):
    with rc_context({"svg.fonttype": "none"}):
        return "".join(ElementTree.parse(fs.save(result, path)).getroot().itertext())


def test_pictures_and_tables(problem, tmp_path):
    for result in (fs.feasibility_map(problem, grid=5), fs.simulate(problem, None, [0.5], 3)):
        assert f"{STATE} ({UNIT})" in " ".join(shown(result, tmp_path / "picture.svg").split())
        assert f"'{STATE}" in next(csv.reader(io.StringIO(fs.save(result, tmp_path / "table.csv").read_text())))
        figure, ax = pyplot.subplots()
        fs.plot(result, ax).canvas.draw()
        pyplot.close(figure)
    assert [text.get_text() for text in ax.get_legend().texts] == [f"{STATE} ({UNIT})", f"{INPUT} ({UNIT})"]
    assert np.array_equal(fs.read_log(tmp_path / "table.csv", problem).x, result.x)


@pytest.mark.parametrize("name", ["hjb", "attraction", "barrier", "constrained-indirect", "consensus"])
def test_the_other_pictures(name, tmp_path):
    with np.load(Path(__file__).with_name("stored") / f"format1-{name}.npz") as stored:
        entries = dict(stored)
    plain = loads(str(entries["model"]))
    plant = plain.plant.replace(states={"x": {"range": plain.plant.window[0], "unit": UNIT}})
    np.savez(tmp_path / "renamed.npz", **entries | {"model": dumps(plain.replace(plant=plant, name=TITLE))})
    assert UNIT in shown(fs.load_result(tmp_path / "renamed.npz"), tmp_path / "picture.svg")


def test_the_terminal(problem, feasym):
    fs.save(problem, "odd.toml")
    done = feasym("map", "odd.toml", "--grid", "5")
    assert all(text in done.stdout for text in (STATE, INPUT, UNIT, "[red]"))
    assert "\x1b" not in done.stdout
    assert STATE in feasym("map", "odd.toml", "--at", "y=0").stderr


def test_generated_code(problem, tmp_path):
    for target, parameters in (("numpy", []), ("casadi", [2])):
        files = fs.export(problem, tmp_path / target, target=target)
        (path,) = (path for path in files if path.suffix == ".py" and path.stem != "selftest")
        after = np.array(runpy.run_path(str(path))["step"]([0.5], [0.25], *parameters))
        assert after.ravel() == pytest.approx([1.25])
    sources = [path for path in fs.export(problem, tmp_path / "c", target="c") if path.suffix == ".c"]
    assert sources
    if compiler := shutil.which("cc"):
        subprocess.run([compiler, "-std=c99", "-Wall", "-Werror", "-fsyntax-only", *sources], check=True)
