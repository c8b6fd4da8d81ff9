"""Sets and filters against an adversary. FEASYM_PLANTS=all takes every plant of `disturbed_plants`."""

import os

import largest_oracle as oracle
import numpy as np
import pytest
from c_library import built
from disturbed_plants import PLANTS, Case

import feasym as fs

EVERY = os.environ.get("FEASYM_PLANTS") == "all"


@pytest.mark.parametrize("name", PLANTS if EVERY else ["friction", "spike", "wind direction"])
def test_an_adversary_finds_no_violation_and_no_refusal(name, tmp_path):
    case, random = Case(name), np.random.default_rng(0)
    region = fs.largest_efr(case.problem, grid=101 if EVERY else 15)
    safe, starts = fs.safety_filter(case.problem, region), case.rim(region, 200 if EVERY else 40, random)
    in_c = built(safe, tmp_path / "filter", "apply") if EVERY or name == "wind direction" else None

    def apply(x, wanted):
        inputs = safe.apply(x, wanted).inputs
        if in_c:
            status, theirs = in_c(x, wanted, outputs=len(case.inputs))
            assert not status.any()
            np.testing.assert_allclose(theirs, inputs, rtol=0, atol=1e-12)
        return inputs

    case.attack(region, apply, starts, 200 if EVERY else 30, random)
    if EVERY:
        assert built(region, tmp_path / "set", "contains")(starts)[0].all()


def test_a_set_that_a_disturbance_between_its_bounds_empties():
    """Some w puts the next state at 0, and from there w = 1 gives 1.55 at least."""
    keys = {"kind": "discrete", "disturbances": {"w": (-1, 1)}}
    plant = fs.Plant({"x": (-1.5, 1.5)}, {"u": (-0.05, 0.05)}, {"x": "0.6*cos(x) + u + w"}, **keys)
    assert not fs.largest_efr(fs.Problem(plant, 0, ["-1.5 <= x <= 1.5"])).efr.any()


def test_the_safest_input_withstands_a_resonant_disturbance():
    rates, ranges = {"x": "v", "v": "k*(1 - x**2)*v - x + u + w"}, {"w": (-0.3, 0.3), "k": (0.8, 1.2)}
    keys = {"step": 0.05, "method": "euler", "disturbances": ranges}
    plant = fs.Plant({"x": (-0.6, 0.6), "v": (-0.8, 0.8)}, {"u": (-0.6, 0.6)}, rates, **keys)
    region = fs.largest_efr(fs.Problem(plant, 0, ["-1.9 <= x <= 1.9"]), grid=31)
    x, v = region.states[region.efr].T
    assert len(x) > 100
    assert not region.contains([-0.42, -0.24])
    for _ in range(300):
        u = region.safest_input(np.column_stack([x, v]))[:, 0]
        x, v = x + 0.05 * v, v + 0.05 * (1.2 * (1 - x**2) * v - x + u + 0.3 * np.sign(v))
        assert np.abs(x).max() < 1


def test_with_a_disturbance_most_of_the_true_set_is_found():
    rates, keys = {"angle": "rate", "rate": "sin(angle) + u + w"}, {"step": 0.1, "disturbances": {"w": (-0.2, 0.2)}}
    plant = fs.Plant({"angle": (-1, 1), "rate": (-2, 2)}, {"u": (-0.7, 0.7)}, rates, **keys)
    region = fs.largest_efr(fs.Problem(plant, 0, ["-1 <= angle <= 1"]))
    margin = oracle.pendulum(region.states)
    assert not region.efr[margin > 1e-3].any()
    assert region.efr[margin <= 0].mean() > 0.95


def test_with_two_inputs_the_filter_finds_the_nearest():
    """The next state must keep x + 2 y <= 1, so the wanted input is projected on a line."""
    plant = fs.Plant(dict.fromkeys("xy", (-1, 1)), dict.fromkeys("uc", (-1, 1)), {"x": "u", "y": "c"}, step=0.1)
    problem = fs.Problem(plant, 0, ["x + 2*y <= 1", "x**2 <= 1e4"])
    safe = fs.safety_filter(problem, fs.largest_efr(problem, grid=21), margin=1e-6)
    inputs = safe.apply([0.3, 0.3], [0.9, 0.8]).inputs
    excess = inputs @ [1, 2]
    assert 0.7 < excess <= 1
    assert inputs == pytest.approx([0.9, 0.8] - (2.5 - excess) / 5 * np.array([1, 2]), abs=0.02)
