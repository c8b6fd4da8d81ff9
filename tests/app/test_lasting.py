"""Lasting nodes and grazes between samples, wherever a map or a run is shown."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.colors import to_rgb
from scipy.io import loadmat

import feasym as fs
from feasym._plot.maps import COLOURS
from feasym._report import jobs
from feasym._summaries.displayed import summary
from feasym._summaries.maps import summarise

BUDGET = "250 steps (t = 25)"


@pytest.fixture(scope="module")
def plain():
    return fs.feasibility_map(fs.load("braking"), grid=11, max_steps=250)


@pytest.fixture(scope="module")
def region(plain):
    """The nodes at d = 10 and v < 3 last. One of them grazes, as do an endless run and, more deeply, a lost one."""
    labels, proven, depth = plain.labels.copy(), plain.proven.copy(), np.zeros((11, 11))
    labels[10, :3], proven[10, :3], proven[9, 0] = fs.Label.LASTING, False, False
    depth[10, 1], depth[9, 1], depth[9, 9] = 0.25, 0.125, 4
    grazes = {"between": depth > 0, "between_limit": np.where(depth > 0, 0, -1), "between_depth": depth}
    return replace(plain, labels=labels, proven=proven, **grazes)


def test_the_summary(region, plain):
    lines, facts = summarise([region], [])
    text, (found,) = " ".join(" ".join(lines).split()), facts["maps"]
    for expected in (
        "IFR EFR lasting unknown",
        f"3 lasting runs kept the constraints for {BUDGET}",
        "One of the lasting: d = 10, v = 0",
        "1 endless labels rest on sets that were checked at samples, not proven",
        "2 runs graze",
        "breaks distance by 0.25, from d = 10, v = 1",
    ):
        assert expected in text
    assert [found[key] for key in ("lasting", "max_steps", "lasted", "between")] == [3, 250, 25, 2]
    assert "lasting" not in summary(plain) and "graze" not in summary(plain)


def test_a_saved_map_of_a_python_function_has_a_summary(region, tmp_path):
    mapped = replace(region, setup=replace(region.setup, controller=lambda x: 0 * x[..., :1]))
    assert BUDGET in summary(fs.load_result(fs.save(mapped, tmp_path / "map.npz")))


def test_the_picture(region):
    figure = fs.plot(region)
    assert f"lasting: {BUDGET}" in [text.get_text() for text in figure.legends[0].get_texts()]
    pixel = figure.axes[0].images[0].get_array()[0, 10, :3] / 255
    assert pixel.tolist() == pytest.approx(to_rgb(COLOURS[fs.Label.LASTING]))
    pyplot.close(figure)


def test_other_formats(region, tmp_path):
    rows = list(csv.DictReader(fs.save(region, tmp_path / "map.csv").read_text().splitlines()))
    keys = ("label", "ifr", "efr", "between_constraint", "between_depth")
    assert [rows[111][key] for key in keys] == ["lasting", "1", "0", "distance", "0.25"]
    assert rows[110]["between_constraint"] == ""
    node = fs.to_xarray(region).sel(d=10, v=1)
    assert node.label.flag_meanings.split()[node.label.item()] == "lasting"
    assert (node.max_steps, node.lasted, node.between_constraint, node.between_depth) == (250, 25, "distance", 0.25)
    found = loadmat(fs.save(region, tmp_path / "map.mat"), simplify_cells=True)
    assert (found["lasting"].sum(), found["max_steps"], found["lasted"]) == (3, 250, 25)
    assert (found["between_constraint"][10, 1], found["between_depth"][10, 1]) == ("distance", 0.25)
    assert summary(fs.load_result(fs.save(region, tmp_path / "map.npz"))) == summary(region)


def test_the_report(region, tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "solve_map", lambda *_, **__: region)
    page = fs.report(region.problem, tmp_path / "page.html", grid=11, jobs="map").read_text(encoding="utf-8")
    assert f"<td>lasting: {BUDGET}</td><td>3</td>" in page and '"lasting": 5' in page
    assert "(checked at samples, not proven)" in page and "breaks distance by 0.25" in page


def test_the_command_sets_the_budget(feasym):
    facts = json.loads(feasym("map", "braking", "--grid", "5", "--max-steps", "250", "--json").stdout)
    assert (facts["maps"][0]["max_steps"], facts["maps"][0]["lasted"]) == (250, 25)
    assert "max-steps=250" in facts["files"][0]
    for words in (["0"], ["9", "--tune"]):
        assert feasym("map", "braking", "--grid", "5", "--max-steps", *words).returncode == 2


def test_a_run_names_the_constraint_that_it_grazes(feasym):
    problem = fs.load("braking")
    run = replace(fs.simulate(problem, None, [5, 3], 1), between_at=2, between_constraint="distance", between_depth=0.5)
    assert "distance is broken by 0.5 between samples, first just after t = 0.2" in summary(run)
    assert fs.to_xarray(run).between_depth == 0.5
    grazes = {"between_at": [1, -1, 3], "between_constraint": ["a", "", "b"], "between_depth": [0.1, 0, 0.2]}
    runs = replace(fs.simulate(problem, None, [[5, 3]] * 3, 1), **{key: np.array(v) for key, v in grazes.items()})
    assert "b is broken by 0.2" in summary(runs)
    facts = json.loads(feasym("simulate", "braking", "--x0", "5,3", "--json").stdout)
    assert (facts["between_at"], facts["between_constraint"], facts["between_depth"]) == (-1, "", 0)
