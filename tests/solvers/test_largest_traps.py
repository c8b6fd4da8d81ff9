"""Plants on which a grid, a sampled disturbance or a run of fixed length would give a wrong label."""

import numpy as np
import pytest

import feasym as fs

ANGLE = {"a": {"range": ["-pi", "pi"], "periodic": True}}


def posed(states, inputs, dynamics, constraints, **keys):
    return fs.Problem(fs.Plant(states, inputs, dynamics, **keys), constraints=constraints)


def on_a_grid_and_exactly(grid, states, inputs, dynamics, constraints, **keys):
    """A curved constraint that never binds puts a linear plant on a grid."""
    curved = posed(states, inputs, dynamics, [*constraints, "y**2 <= 1e4"], **keys)
    exact = fs.largest_efr(posed(states, inputs, dynamics, constraints, **keys), grid=2)
    return fs.largest_efr(curved, grid=grid), exact


@pytest.mark.parametrize("factor", ["1", "u"])
def test_the_wake_of_an_obstacle_between_the_nodes_is_not_inside(factor):
    spike = f"{factor}*exp(-((x - 0.513)**2 + (y - 0.013)**2)/0.01**2) <= exp(-1)"
    window, dynamics = dict.fromkeys("xy", (-1, 1)), {"x": "1 - x", "y": "0"}
    problem = posed(window, {"u": (1, 1.1)}, dynamics, [spike, "-1 <= y <= 1"], step=0.01)
    region = fs.largest_efr(problem, grid=21)
    x, y = np.meshgrid(np.linspace(-1, 0.49, 9), [-0.01, 0.007, 0.013, 0.02, 0.03])
    assert np.array_equal(region.contains(np.dstack([x, y])), np.abs(y - 0.013) > 0.01)


def test_a_run_in_continuous_time_does_not_step_across_a_thin_wall():
    problem = posed({"x": (-1, 1)}, {"u": (0.5, 1)}, {"x": "u*(1 - x)"}, ["x <= 0.508 or x >= 0.518"])
    region = fs.largest_efr(problem, grid=41)
    assert not region.contains(np.linspace(-1, 0.517, 200)[:, None]).any()
    assert region.contains([0.9])
    arriving = fs.largest_efr(problem, grid=41, target="x >= 0.9")
    assert np.array_equal(arriving.efr, arriving.axes[0] > 0.518)


@pytest.mark.parametrize(
    ("dynamics", "limit"),
    [
        ({"x": "-x + 2*max(y - 8, 0)", "y": "0.01"}, "x <= 1"),
        ({"x": "y/8 + u - x**3/100", "y": "1e-4"}, "-1 <= x <= 1"),
        ({"x": "y", "y": "-0.01 - cos(x)/1000"}, "x >= 0"),
    ],
    ids=["a slow drift that no constraint reads", "a drift too slow for the sweeps", "a throw that comes back"],
)
def test_a_run_that_fails_late_is_not_endless(dynamics, limit):
    problem = posed({"x": (-2, 2), "y": (0, 10)}, {"u": (-1, 1)}, dynamics, [limit], step=0.1, method="euler")
    assert not fs.largest_efr(problem, grid=11).efr.any()


@pytest.mark.parametrize("push", ["w", "(0 if abs(w) < 0.3 else 1)"])
def test_the_worst_disturbance_may_lie_between_its_bounds(push):
    keys = {"kind": "discrete", "disturbances": {"w": (-1, 1)}}
    problem = posed({"x": (-2, 2)}, {"u": (-0.01, 0.01)}, {"x": f"x/20 + u + {push}"}, ["x**2 >= 0.04"], **keys)
    assert not fs.largest_efr(problem, grid=41).efr.any()
    with pytest.raises(fs.SolverError, match="no input keeps it"):
        fs.safety_filter(problem, "x**2 >= 0.04").apply([1], [0])


def test_a_set_thinner_than_a_cell_is_not_lost():
    dynamics, limits = {"x": "2*x + y + u", "y": "y/2"}, ["-10 <= x <= 10", "-10 <= y <= 10"]
    window = dict.fromkeys("xy", (-9, 10))
    region, exact = on_a_grid_and_exactly(15, window, {"u": (-0.2, 0.2)}, dynamics, limits, kind="discrete")
    inside = exact.contains(region.states)
    assert inside.any()
    assert (region.efr | region.unknown)[inside].all()


def test_a_robust_set_whose_boundary_lies_beyond_the_window():
    dynamics = {"x": "-0.98*x - 1.57*y + 1.25*u + 0.06*v + 0.12*w", "y": "-2.92*x - 0.35*y + 0.03*u - 0.1*v + 0.32*w"}
    keys = {"step": 0.05, "disturbances": dict.fromkeys("vw", (-1, 1))}
    window, limits = dict.fromkeys("xy", (-0.4, 0.4)), ["-1 <= x <= 1", "-1.2 <= y <= 1"]
    region, exact = on_a_grid_and_exactly(41, window, {"u": (-1, 1)}, dynamics, limits, **keys)
    states = np.random.default_rng(0).uniform(-0.4, 0.4, (3000, 2))
    states = states[np.abs(exact.margin(states)) < 0.1]
    inside = region.contains(states)
    assert exact.outer.contains(states[inside]).all()
    assert inside.sum() > 0.8 * exact.contains(states).sum()


def test_a_disturbed_run_along_the_boundary_stays_in_the_set():
    dynamics, keys = {"x": "y", "y": "x + u + w"}, {"step": 0.1, "disturbances": {"w": (-0.1, 0.1)}}
    window = {"x": (-1, 1), "y": (-2, 2)}
    region, exact = on_a_grid_and_exactly(81, window, {"u": (-0.5, 0.5)}, dynamics, ["-1 <= x <= 1"], **keys)
    states = np.random.default_rng(0).uniform([-1, -2], [1, 2], (3000, 2))
    inside = states[region.contains(states)]
    starts = inside[np.argsort(-exact.margin(inside))[:30]]
    safe = fs.safety_filter(region.problem, region, "sign(x + y)/2")
    run = fs.simulate(region.problem, safe, starts, 3, disturbance=lambda _, x: np.sign(x.sum(1)) / 10)
    assert region.contains(run.x).all()
    assert exact.outer.contains(run.x).all()


def test_a_barrier_sees_an_angle_turn_over():
    problem = posed(ANGLE, {"u": (-1, 1)}, {"a": "u"}, ["a <= 2"], step=0.1)
    run = fs.simulate(problem, fs.safety_filter(problem, "a <= 1.9", "-1"), [0], 6)
    assert run.violated_at == -1
    assert -np.pi <= run.x[-1, 0] < -3


def test_a_gain_acts_about_the_completed_setpoint():
    problem = posed({"x": (0, 10)}, {"u": (0, 4)}, {"x": "x/2 + u"}, ["0 <= x <= 10"], kind="discrete")
    found = fs.invariant_set(problem.replace(setpoint={"x": 4}), [[0.5]])  # u = 2 - (x - 4) / 2
    assert sorted(found.vertices[:, 0]) == pytest.approx([0, 8])


@pytest.mark.parametrize("gust", [0, 0.3])
def test_a_state_that_never_moves_keeps_its_slices(gust):
    """x' = z x + u + w can be held where |z x| <= 1 - gust, and the slices end at a constraint on z."""
    keys = {"step": 0.1, "method": "euler", "disturbances": {"w": (-gust, gust)} if gust else {}}
    window, dynamics = {"x": (-2, 2), "z": (0.5, 2.5)}, {"x": "z*x + u" + " + w" * bool(gust), "z": "0"}
    region = fs.largest_efr(posed(window, {"u": (-1, 1)}, dynamics, ["x**2 <= 9", "z**2 <= 4.1"], **keys), grid=41)
    x, z = np.moveaxis(region.states, -1, 0)
    true = (np.abs(z * x) <= 1 - gust + 1e-9) & (z**2 <= 4.1)
    assert not region.efr[~true].any()
    assert region.efr[true].mean() > 0.95


def test_a_holding_time_does_not_step_over_a_bump():
    """The bump adds 1.5 to y within a moment."""
    dynamics = {"x": "1", "y": "u - y + 42.3*exp(-((x - 0.013)/0.02)**2)"}
    region = fs.largest_efr(
        posed({"x": (-2, 2), "y": (-1.2, 1.2)}, {"u": (-0.1, 0.1)}, dynamics, ["y**2 <= 1"]), grid=21
    )
    assert not region.contains(np.column_stack([np.linspace(-1.5, -0.2, 60), np.zeros(60)])).any()
    assert region.contains([1, 0])


def test_a_narrow_range_of_inputs_that_helps_is_found():
    problem = posed({"x": (-2, 2)}, {"u": (0, 100)}, {"x": "1 - u/200 - 3/(1 + (u - 37)**2)"}, ["x <= 1"], step=0.1)
    region = fs.largest_efr(problem, grid=21)
    assert np.array_equal(region.efr, region.axes[0] <= 1)


def test_a_state_that_no_constraint_reads_must_stay_defined():
    dynamics, keys = {"x": "x**3 + u", "z": "-sqrt(z)"}, {"step": 0.1, "method": "euler"}
    problem = posed({"x": (-2, 2), "z": (0, 2)}, {"u": (-1, 1)}, dynamics, ["x**2 <= 3"], **keys)
    assert not fs.largest_efr(problem, grid=11).contains([[0, 1], [0, -1]]).any()
