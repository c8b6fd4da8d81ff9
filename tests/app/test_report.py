"""Reports: what they say, which jobs they run, and the runs that they hold."""

import json
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st

import feasym as fs
from feasym import _report
from feasym._report import jobs, runs
from feasym._report.choice import is_slow
from feasym._report.equations import model_section
from feasym._report.mathml import formula
from feasym._report.request import Request
from feasym._report.sections import Section, share
from feasym.symbolic.latex import math

x, y = sp.symbols("x y")


def typeset(value):
    return ElementTree.fromstring(f"<p>{str(formula(value)).replace('<wbr>', '')}</p>")


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (sp.Rational(3, 2) * x - sp.Rational(981, 100) * y, "1.5·x−9.81·y"),
        (sp.And(sp.Le(-1, x), x <= 2), "−1≤x≤2"),
        (x * (y - 1), "x·(y−1)"),
        (x < sp.Rational(-1, 10), "x<−0.1"),
        ((x >= 1) | ((x <= 0) & (y <= 2)), "x≥1 or (x≤0 and y≤2)"),
        (sp.Piecewise((x, x > 0), (y, True)), "{xif\xa0x>0yotherwise"),
        (sp.Function("<b>")(sp.Symbol("theta")), "<b>(θ)"),
    ],
)
def test_formulas_read_as_they_were_written(value, text):
    assert "".join(typeset(value).itertext()) == text


@given(st.text("<>&;/$*\"'{}-lt", min_size=1).filter(lambda name: not name.isalpha()))
def test_a_name_stays_text(name):
    tree = typeset(sp.Symbol(name))
    assert [node.tag for node in tree.iter()] == ["p", "math", "mtext"]
    assert "".join(tree.itertext()) == name


def test_a_formula_that_doubles_with_each_level_is_not_written_out():
    value = x
    for _ in range(20):
        value = sp.Function("f")(value, value)
    assert "too long" in formula(value)


def test_latex_keeps_a_dollar_out_of_a_table_name():
    assert "$" not in math(sp.Function("price$")(x))


def test_the_last_input_is_given_no_equation():
    plant = fs.Plant({x: (-1, 1)}, {"u": {"range": (-1, 1), "rate": 0.1}}, {x: "u"}, step=0.1)
    section = model_section(fs.Problem(plant))
    assert "1 state and 1 input" in section.headline
    assert [row[2].striptags() for row in section.parts[0].rows] == ["u"]


def test_a_share_is_not_rounded_to_all_or_none():
    assert [share(k, 10**5) for k in (0, 1, 99_999, 10**5)] == ["0.0%", "under 0.1%", "over 99.9%", "100.0%"]


def test_runs_keep_to_their_budget_and_serve_every_label(monkeypatch):
    monkeypatch.setattr(runs, "MOST_VALUES", 3000)
    region = fs.feasibility_map(fs.load("braking"), grid=41)
    found = runs.runs_of(region)
    assert 2500 < sum(run.samples.size for run in found.stored) <= 3000
    assert found.possible == region.ifr.sum() > len(found.stored)
    lost = [run for run in found.stored if region.labels.flat[run.node] == fs.Label.INITIAL]
    assert abs(2 * len(lost) - len(found.stored)) <= 1
    assert all(run.ending and run.samples.shape[1] - 1 == region.lost_at.flat[run.node] for run in lost)
    for run in found.stored:  # Euler's rule for the car, written out
        assert np.allclose(run.samples[:2, 0], region.states.reshape(-1, 2)[run.node])
        for (d, v, a), after in pairwise(run.samples.T):
            assert np.allclose(after[:2], [d - 0.1 * v, v + 0.1 * a])


def test_a_map_that_runs_out_of_time_keeps_its_coarser_grid(monkeypatch, tmp_path):
    monkeypatch.setattr(jobs, "_REFINING_SECONDS", -1.0)
    page = fs.report(fs.load("braking"), tmp_path / "car.html", jobs="map").read_text(encoding="utf-8")
    assert "21 x 21 nodes" in page
    assert "A finer map" in page


def test_many_states_are_sliced_and_their_slow_jobs_wait_to_be_asked_for():
    shapes = {name: Request.of(fs.load(name), None, 9, None, None).grids[0].shape for name in ("dubins", "cart_pole")}
    assert shapes == {"dubins": (9, 9, 6), "cart_pole": (9, 9)}
    assert [is_slow("largest", fs.load(name)) for name in shapes] == [False, True]


def test_the_command_sums_up_each_job_and_a_failure_loses_no_other(feasym, monkeypatch):
    def diverge(_):
        raise fs.SolverError("It <diverged>.")

    monkeypatch.setitem(_report._JOBS, "largest", diverge)
    words = "report braking --grid 11 --horizon 3 --set a_brake=-8 --jobs map,largest --jobs hjb,proofs --json"
    done = feasym(*words.split())
    said = json.loads(done.stdout)
    assert done.returncode == 1
    assert [job for job, each in said["jobs"].items() if each["status"] == "done"] == ["map", "proofs"]
    assert said["jobs"]["largest"] == {"status": "failed", "summary": "Failed: It <diverged>."}
    assert said["jobs"]["hjb"]["summary"].startswith("Does not apply")
    region = fs.feasibility_map(fs.load("braking", a_brake=-8), fs.MPC(3), grid=11)
    assert f"from {region.efr.mean():.1%} of the nodes" in said["jobs"]["map"]["summary"]
    assert "Failed: It &lt;diverged&gt;." in Path(*said["files"]).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("double_integrator", {"code", "map", "largest", "constrained", "proofs"}),
        ("vamvoudakis_lewis", {"code", "hjb", "proofs"}),
        ("triggered_consensus", {"code", "consensus"}),
    ],
)
def test_no_job_of_a_default_report_fails(feasym, name, expected):
    """A job's exception becomes a line of the page, so only its status shows it. Together these run every job."""
    said = json.loads(feasym("report", name, "--grid", "9", "--json").stdout)["jobs"]
    assert [each["summary"] for each in said.values() if each["status"] == "failed"] == []
    assert {job for job, each in said.items() if each["status"] == "done"} == expected


def test_a_report_tries_its_folder_first_and_keeps_no_file_open_while_it_works(monkeypatch, tmp_path):
    seen = []
    monkeypatch.setitem(_report._JOBS, "code", lambda _: seen.append(list(tmp_path.iterdir())) or Section("Done."))
    page = fs.report(fs.load("braking"), tmp_path / "car.html", jobs="code")
    with pytest.raises(fs.ModelError, match="cannot write it"):
        fs.report(fs.load("braking"), page / "car.html", jobs="code")
    assert seen == [[]]


def test_an_hjb_report_holds_the_riccati_solution(tmp_path):
    """For dx/dt = u with the cost 4 x² + u², V = 2 x² and u = -2 x."""
    plant = fs.Plant({"x": (-1, 1)}, {"u": ("-inf", "inf")}, {"x": "u"})
    request = Request.of(fs.Problem(plant, "4*x**2 + u**2", bases={"critic": ["x**2"]}), None, None, None, None)
    sections = _report.write(request, tmp_path / "lqr.html", "hjb,code", None)
    assert [row[2].striptags() for row in sections["hjb"].parts[-1].rows] == ["−2.0·x", "2.0·x2"]
    assert sections["code"].headline.startswith("All 9 functions agree")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--jobs maps", '"maps" is not one of'),
        ("--at speed=1", 'unknown state "speed"'),
        ("--grid 2000", "that a page holds"),
        ("--disturbance w=1", "the plant has none"),
    ],
)
def test_bad_options_are_refused_and_nothing_is_written(feasym, options, message):
    done = feasym("report", "braking", *options.split())
    assert (done.returncode, list(Path().iterdir())) == (2, [])
    assert message in done.stderr


def test_a_report_does_not_overwrite_a_model_file(tmp_path):
    with pytest.raises(fs.ModelError, match=r"ends in \.html"):
        fs.report(fs.load("braking"), tmp_path / "car.toml")
