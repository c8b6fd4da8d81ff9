"""Each kind of set ends the runs that it should, and no others. The right answers are closed forms."""

import numpy as np
import pytest

import feasym as fs
from feasym import Label

ANGLE = {"range": ("-pi", "pi"), "periodic": True}
PLANE = {"x": (-1, 1), "v": (-1, 1)}


def posed(states, dynamics, constraints, inputs=None, cost=0, **time):
    return fs.Problem(fs.Plant(states, inputs or {}, dynamics, **time), cost, constraints)


def says(region, state, words):
    return words in str(region.explain(state))


def test_a_beat_is_endless_exactly_if_its_amplitudes_fit():
    dynamics = {"x": "v", "v": "-x + u", "y": "w", "w": "-1.01*y"}
    problem = posed(dict.fromkeys("xvyw", (-1, 1)), dynamics, ["-1.5 <= x - y <= 1.5"], {"u": (-1, 1)}, step=0.1)
    region = fs.feasibility_map(problem, 0, samples=256, max_steps=20)
    x, v, y, w = region.states.T
    assert np.array_equal(region.efr, np.hypot(x, v) + np.hypot(y, w / np.sqrt(1.01)) <= 1.5)
    assert region.proven[region.efr].all()
    assert says(region, np.full(4, 0.1), "the loop is affine")


@pytest.mark.parametrize(("constraint", "side"), [("x**2 + v**2 <= 0.5", 1), ("x**2 + v**2 >= 0.5", -1)])
def test_a_swing_keeps_a_round_constraint_in_every_phase(constraint, side):
    region = fs.feasibility_map(posed(PLANE, {"x": "v", "v": "-x"}, [constraint], step=0.1), samples=100, max_steps=100)
    room = side * (0.5 - (region.states**2).sum(1))
    assert region.efr[room > 0.05].all()
    assert not region.efr[room < 0].any()


def test_a_dense_orbit_lasts_and_says_for_how_long():
    problem = posed(
        {"a": ANGLE, "b": ANGLE}, {"a": "1", "b": "sqrt(2)"}, ["a**2 + b**2 >= 0.01"], step=0.05, method="euler"
    )
    region = fs.feasibility_map(problem, grid=7, max_steps=500)
    assert not region.efr.any()
    assert (region.lasting.any(), region.max_steps, region.lasted) == (True, 500, 25)
    assert (region.ifr & ~region.unknown & (region.lost_at < 0))[region.lasting].all()
    assert says(region, region.states[region.lasting][0], "500 steps, a time of 25")


def test_a_pendulum_under_a_clipped_law_is_proven():
    problem = fs.load("limited_pendulum")
    region = fs.feasibility_map(problem, "-2*angle - 2*rate", grid=21)
    runs = fs.simulate(problem, "-2*angle - 2*rate", region.states, 60)
    assert np.array_equal(region.efr & region.proven, runs.violated_at < 0)
    assert says(region, [0.3, 0], "(proven): a level set about the equilibrium angle = 0, rate = 0")


def test_an_equilibrium_on_the_seam_of_an_angle_is_proven():
    problem = posed({"a": ANGLE, "v": (-1, 1)}, {"a": "v", "v": "sin(a) - v"}, ["cos(a) <= 0"], step=0.1)
    region = fs.feasibility_map(problem, points=[[2.5, 0], [-2.5, 0.3]])
    assert (region.efr & region.proven).all()


@pytest.mark.parametrize("law", ["-x - x**3", lambda s: -s - s**3])
def test_an_equilibrium_on_a_constraint_is_reached_from_inside(law):
    problem = posed({"x": (0, 1)}, {"x": "u"}, ["x >= 0"], {"u": (-2, 2)}, step=0.1)
    assert fs.feasibility_map(problem, law, grid=5).efr.all()


@pytest.mark.parametrize("law", [0, lambda s: 0 * s[:, 0], fs.MPC(1, constraints=[])])
def test_a_thin_push_in_the_plant_is_not_hidden_between_samples(law):
    dynamics = {"x": "0.97*x + u", "y": "y/2 + 3000*max(0, 0.001 - abs(x - 0.0123)) + x**3"}
    problem = posed({"x": (-1, 1), "y": (-1, 1)}, dynamics, ["y <= 1"], {"u": (-1, 1)}, "u**2", kind="discrete")
    region = fs.feasibility_map(problem, law, points=[[0.1, 0], [0.01, 0], [-0.1, 0]])
    assert region.efr.tolist() == [False, True, True]


@pytest.mark.parametrize("time", [{"step": 0.1}, {}])
def test_the_cycle_of_van_der_pol_is_proven(time):
    def mapped(limit):  # its amplitude is 2.0086
        problem = posed(
            {"x": (-2, 2), "v": (-2, 2)}, {"x": "v", "v": "(1 - x**2)*v - x"}, [f"abs(x) <= {limit}"], **time
        )
        return fs.feasibility_map(problem, points=[[0.1, 0], [1, 1]], max_steps=1000)

    region = mapped(3)
    assert (region.efr & region.proven).all()
    assert says(region, [1, 1], "a union of")
    assert not mapped(2.005).efr.any()


def test_a_thermostat_with_hysteresis_is_proven():
    dynamics = {"T": "T + (10 - T)/100 + on/4", "on": "1 if T < 19 else (0 if T > 21 else on)"}
    problem = posed({"T": (18, 22), "on": (0, 1)}, dynamics, ["17 <= T <= 23"], kind="discrete")
    region = fs.feasibility_map(problem, grid=(9, 2))
    assert (region.efr & region.proven).all()


def test_a_car_that_has_passed_the_obstacle_is_on_a_ray():
    region = fs.feasibility_map(fs.load("dubins"), points=[[-3, 0.3, 0], [2, 2, 1]])
    assert (region.efr & region.proven).all()
    assert says(region, [2, 2, 1], "x rises and y rises for ever")


@pytest.mark.parametrize("controller", ["-y - 2*sin(a)", fs.MPC(5)])
@pytest.mark.parametrize("wall", [False, True])
def test_a_car_in_its_lane_is_endless_only_if_nothing_lies_ahead(controller, wall):
    states, dynamics = {"x": (0, 10), "y": (-1, 1), "a": (-0.5, 0.5)}, {"x": "cos(a)", "y": "sin(a)", "a": "u"}
    problem = posed(
        states,
        dynamics,
        [f"(x - {1e6 if wall else -3})**2 + y**2 >= 1"],
        {"u": (-1, 1)},
        "y**2 + a**2 + u**2",
        step=0.5,
    )
    region = fs.feasibility_map(problem, controller, points=[[0, 0.5, 0]], max_steps=200)
    assert region.labels[0] == (Label.LASTING if wall else Label.ENDLESS)


def test_wear_that_matters_beyond_the_window_does_not_drop_out():
    dynamics = {"x": "-(1 - max(0, wear - 3))*x + x**2/10", "wear": "0.001"}
    problem = posed({"x": (-1, 1), "wear": (0, 1)}, dynamics, ["abs(x) <= 2"], step=0.1)
    assert fs.feasibility_map(problem, points=[[0.5, 0]], max_steps=500).lasting.all()


@pytest.mark.parametrize(
    ("terminal", "invariant"), [("invariant", True), (["x1 == 0", "x2 == 0"], True), (["x2 == 1"], False)]
)
def test_an_invariant_terminal_set_makes_the_ifr_endless_with_no_run(terminal, invariant):
    region = fs.feasibility_map(fs.load("double_integrator"), fs.MPC(4, terminal=terminal), grid=21, max_steps=1)
    assert region.ifr.sum() > 5
    assert np.array_equal(region.efr, region.ifr) == invariant


@pytest.mark.parametrize(("model", "law"), [("limited_pendulum", None), ("limited_pendulum", "-2*angle - 2*rate")])
def test_labels_do_not_depend_on_the_other_nodes_even_with_few_steps(model, law):
    whole = fs.feasibility_map(fs.load(model), law, grid=15, max_steps=12)
    picked = np.random.default_rng(0).permutation(15**2)[:40]
    part = fs.feasibility_map(fs.load(model), law, points=whole.states.reshape(-1, 2)[picked], max_steps=12)
    assert whole.efr.any() and whole.lasting.any()
    assert np.array_equal(part.labels, whole.labels.ravel()[picked])


def test_a_run_that_starts_within_round_off_of_an_unstable_rest_is_not_endless():
    problem = posed(
        {"a": (2, 4), "v": (-1, 1)}, {"a": "v", "v": "u - sin(a)"}, ["2 <= a <= 4"], {"u": (-1, 1)}, step=0.01
    )
    assert not fs.feasibility_map(problem, lambda s: 0 * s[:, 0], points=[[np.pi, 0]]).efr.any()


def test_shuttles_that_no_input_can_part_have_no_largest_efr():
    dynamics = {"a": "1 + u", "b": "sqrt(2)*(1 + u)"}
    problem = posed(
        {"a": ANGLE, "b": ANGLE}, dynamics, ["a**2 + b**2 >= 0.01"], {"u": (0, 1e-3)}, step=0.05, method="euler"
    )
    assert not fs.largest_efr(problem, grid=15).efr.any()


@pytest.mark.parametrize("width", [3, 5, 10])
def test_a_small_obstacle_is_not_hidden_in_the_level_set_of_an_mpc(width):
    states, disk = dict.fromkeys("xv", (-width, width)), "(x - 0.25)**2 + (v + 0.2)**2 >= 0.05**2"
    problem = posed(
        states, {"x": "v", "v": "-sin(x) - 1.5*v + u"}, [disk], {"u": (-0.2, 0.2)}, "x**2 + v**2 + u**2", step=0.05
    )
    starts = np.column_stack([np.zeros(41), np.linspace(0.5, 1.5, 41)])
    lost = fs.simulate(problem, fs.MPC(3), starts, 15, on_failure="stop").stopped_at >= 0
    assert lost.any()
    assert np.array_equal(fs.feasibility_map(problem, fs.MPC(3), points=starts).efr, ~lost)


def test_a_function_that_fails_in_a_narrow_band_is_not_endless_through_it():
    problem = fs.Problem(fs.Plant({"x": (-10, 10)}, {"u": (-5, 5)}, {"x": "x + 0.1*u"}, kind="discrete"))
    region = fs.feasibility_map(problem, lambda x: np.where((x > 0.5) & (x < 0.56), np.nan, -0.3 * x), grid=41)
    assert np.array_equal(region.efr, region.states[:, 0] <= 0.5)


@pytest.mark.parametrize(
    ("law", "label", "proven"),
    [
        ("-sqrt(d - 2)", Label.UNKNOWN, False),
        (lambda x: np.where(x[:, 0] > 2, 0.0, np.nan), Label.UNKNOWN, False),
        ("sin(d)", Label.ENDLESS, True),
        (lambda x: np.sin(x[:, 0]), Label.ENDLESS, False),
    ],
)
def test_a_filter_holds_only_a_controller_that_always_gives_an_input(law, label, proven):
    problem = fs.load("braking")
    region = fs.feasibility_map(problem, fs.safety_filter(problem, fs.largest_efr(problem), law), points=[[9, 5]])
    assert (region.labels[0], region.proven[0]) == (label, proven)


@pytest.mark.parametrize("spring", ["600*(x - 3)", "600*sin(x - 3)"])
def test_a_growing_swing_that_a_long_step_would_damp_is_not_endless(spring):
    problem = posed(PLANE, {"x": "v", "v": f"1 if x < 1.5 else 0.05*v - {spring}"}, ["x <= 3.4"], step=0.1)
    assert fs.feasibility_map(problem, points=[[3.2, 0]]).lost_at[0] * 0.1 == pytest.approx(np.log(2) / 0.025, rel=0.1)


def test_a_run_that_is_still_on_its_way_to_the_target_is_lasting():
    problem = posed({"x": (0, 10)}, {"x": "u"}, ["x <= 10"], {"u": (-1, 1)}, step=0.1)
    region = fs.feasibility_map(problem, "-0.1*x", points=[[1], [9]], target="x <= 0.5", max_steps=100)
    assert region.labels.tolist() == [Label.ENDLESS, Label.LASTING]


@pytest.mark.parametrize("wall", ["abs(x) >= 0.02", "x**2 >= 0.0004", "x**4 >= 0.02**4"])
def test_the_largest_efr_does_not_jump_through_a_wall(wall):
    dynamics = {"x": "1.2 - 1.5*sin(x/2) + u", "y": "-y"}
    region = fs.largest_efr(
        posed({"x": (-2, 2), "y": (-1, 1)}, dynamics, [wall], {"u": (-0.2, 0.2)}, step=0.2), grid=11
    )
    assert np.array_equal(region.efr, region.states[..., 0] > 0.02)


def test_the_largest_efr_does_not_jump_through_a_sector_at_the_seam():
    problem = posed({"a": ANGLE}, {"a": "2 + u"}, ["abs(a) <= 3.1"], {"u": (-1, 1)}, step=0.1)
    assert not fs.largest_efr(problem, grid=11).efr.any()
