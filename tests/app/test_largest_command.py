"""The largest EFR on the command line, and saved."""

import copy
import json

import numpy as np
import pytest

import feasym as fs


def test_largest_reports_the_polytope(feasym):
    facts = json.loads(feasym("largest", "double_integrator", "--json").stdout)
    assert (facts["efr"], facts["polytope"]["exact"], len(facts["polytope"]["b"])) == (3789, True, 14)
    assert fs.load_result(facts["files"][1]).polytope.volume == pytest.approx(37.2917, abs=5e-5)


def test_largest_and_the_map_take_a_goal(feasym):
    goal = "braking", "--target", "d <= 1", "--duration", "2", "--grid", "21", "--json"
    expected = fs.largest_efr(fs.load("braking"), grid=21, target="d <= 1", duration=2)
    assert json.loads(feasym("largest", *goal).stdout)["efr"] == expected.efr.sum()
    assert 0 < json.loads(feasym("map", *goal, "--largest").stdout)["largest"]["shares"][0] < 1


def test_map_tunes_and_gives_the_share(feasym):
    facts = json.loads(feasym("map", "braking", "--tune", "--share", "75%", "--json").stdout)
    assert (facts["tuned"]["value"], facts["largest"]["shares"]) == (5, [6322 / 8212])
    for words in (["--share", "7"], ["--policy", "0"]):
        assert feasym("map", "braking", "--tune", *words).returncode == 2


def test_a_saved_grid_set_and_its_filter_answer_as_before(tmp_path):
    problem, states = fs.load("limited_pendulum"), np.random.default_rng(0).uniform(-1, 1, (300, 2))
    region = fs.largest_efr(problem, grid=31)
    safe = fs.safety_filter(problem, region, "0.5", outside="safest")
    assert np.array_equal(fs.load_result(fs.save(region, tmp_path / "set.npz")).margin(states), region.margin(states))
    assert np.array_equal(fs.load_result(fs.save(safe, tmp_path / "filter.npz"))(states), safe(states))
    assert "game" in vars(region.safe_set)
    assert "game" not in vars(copy.deepcopy(safe).safe_set)  # it holds an address that other processes cannot use


def test_check_names_a_file_that_holds_no_proof(feasym):
    feasym("largest", "double_integrator", "--grid", "5")
    done = feasym("check", "results/double_integrator-largest_grid=5.npz")
    assert done.returncode == 2
    assert done.stderr.startswith("double_integrator-largest_grid=5.npz: this LargestEFR holds no certificate")
