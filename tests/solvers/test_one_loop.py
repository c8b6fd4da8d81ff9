"""The step that maps, runs and environments share: accuracy, friction, walls between samples, and controllers."""

import copy
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import feasym as fs
from feasym import Label
from feasym.solvers.control.controller import Controller, Wrapper
from feasym.solvers.feasibility.chunks import MapJob
from feasym.solvers.loop.setup import Setup


def block(**time):
    plant = fs.Plant({"x": (-1, 2), "v": (-2, 2)}, {"F": (-10, 10)}, {"x": "v", "v": "F - 3*sign(v)"}, **time)
    return fs.Problem(plant, 0, ["x <= 1.5"])


def cart(constraint):
    return fs.Problem(
        fs.Plant({"x": (-1, 1), "v": (0, 3)}, {"u": (-1, 1)}, {"x": "v", "v": "u"}, step=0.1), 0, {"wall": constraint}
    )


def test_a_step_is_refined_where_the_plant_turns_stiff():
    plant = fs.Plant({"s": (5, 20), "r": (-1, 1)}, {}, {"s": "0.05 - s", "r": "1 - 100*r/s"}, step=0.05)
    right = solve_ivp(
        lambda _, z: [0.05 - z[0], 1 - 100 * z[1] / z[0]], (0, 8), [5, 0], "Radau", rtol=1e-10, atol=1e-12
    )
    assert fs.simulate(fs.Problem(plant), None, [5, 0], 8).x[-1] == pytest.approx(right.y[:, -1], abs=2e-5)


def test_a_step_that_cannot_be_integrated_is_unknown_and_says_why():
    plant = fs.Plant({"s": (-1, 0), "x": (-1, 1)}, {}, {"s": "1", "x": "(s/9 - x)*(1 + 1e7*max(0, s - 2))"}, step=0.5)
    region = fs.feasibility_map(fs.Problem(plant, 0, ["x <= 1e300"]), points=[[0, 0]])
    assert region.unknown.all()
    assert "no number of substeps" in str(region.explain([0, 0]))


@pytest.mark.parametrize("time", [{"step": 0.05}, {}])
def test_friction_stops_a_block_and_holds_it(time):
    run = fs.simulate(block(**time), "2", [[0, 1], [1.4, 0], [0, -1]], 20)
    assert run.x[:, -1] == pytest.approx(np.array([[0.5, 0], [1.4, 0], [-0.1, 0]]), abs=1e-4)  # v² / 2 (3 ∓ 2)
    assert fs.simulate(block(**time), "4", [0, -1], 1).x[-1, 1] == pytest.approx(6 / 7, abs=1e-3)
    region = fs.feasibility_map(block(**time), "2", points=[[1.4, 0], [0.9, 1], [1.1, 1]])
    assert region.labels.tolist() == [Label.ENDLESS, Label.ENDLESS, Label.INITIAL]


def test_frictions_that_act_on_each_other_hold_together():
    dynamics = {"a": "F - sign(a - b)", "b": "sign(a - b) - 2*sign(b)", "x": "a"}
    plant = fs.Plant(dict.fromkeys("abx", (-1, 1)), {"F": (-5, 5)}, dynamics, step=0.1)
    assert fs.simulate(fs.Problem(plant), "0.9", [0, 0, 0], 10).x[-1] == pytest.approx([0, 0, 0], abs=1e-9)
    assert fs.simulate(fs.Problem(plant), "1.5", [0, 0, 0], 2).x[-1] == pytest.approx([1, 0, 1], abs=1e-3)


def test_a_relay_that_acts_at_every_instant_slides():
    problem = fs.Problem(fs.Plant({"x": (-1, 1)}, {"u": (-1, 1)}, {"x": "u + 0.5"}), 0, ["x <= 1"])
    assert fs.feasibility_map(problem, "-sign(x)", grid=4).efr.all()


@pytest.mark.parametrize(
    "wall", ["x <= 0.45 or x >= 0.55", "abs(x - 0.51) >= 1e-5", "exp(-((x - 0.51)/1e-4)**2) <= 0.5"]
)
def test_a_run_through_a_wall_is_lost_however_thin_that_is(wall):
    region = fs.feasibility_map(cart(wall), 0, points=[[0, 2], [0.6, 2]])
    assert (region.lost_at.tolist(), region.between_constraint.tolist()) == ([3, -1], ["wall", ""])
    assert fs.simulate(cart(wall), 0, [0, 2], 1).violated_at == 3
    env = fs.to_gymnasium(cart(wall))
    env.reset(options={"state": [0, 2]})
    assert [env.step([0.0])[4]["cost"] > 0 for _ in range(4)] == [False, False, True, False]


def test_a_graze_keeps_its_label_and_gives_its_depth():
    region = fs.feasibility_map(cart("x <= 1"), -1, points=[[0.9995, 0.05]])  # it turns at 0.9995 + 0.05² / 2
    run = fs.simulate(cart("x <= 1"), -1, [0.9995, 0.05], 1)
    assert (region.efr[0], region.between_constraint[0], run.between_constraint, run.violated_at) == (
        True,
        "wall",
        "wall",
        -1,
    )
    assert [region.between_depth[0], run.between_depth] == pytest.approx([0.00075] * 2)
    assert "grazes" in str(region.explain([0.9995, 0.05]))


def test_a_failure_stops_a_run_in_continuous_time():
    problem = fs.Problem(fs.Plant({"x": (-3, 3), "v": (-2, 2)}, {"a": (-5, 5)}, {"x": "v", "v": "a"}), 0, ["x <= 1"])
    run = fs.simulate(
        problem, fs.safety_filter(problem, "x <= 1", "2.5 - x - 2*v", rate=2), [-2.5, 0], 4, on_failure="stop"
    )
    x, v = run.x[-1]
    assert (run.stopped_at > 0, run.violated_at) == (True, -1)
    assert v == pytest.approx(2 * (1 - x), abs=0.02)  # where the barrier's condition runs out


def test_one_law_has_one_cost_however_it_is_given():
    problem = fs.Problem(fs.Plant({"x": (-2, 2)}, {"u": (-9, 9)}, {"x": "x + u"}, step=0.05), "x**2 + u**2")
    solution = fs.solve_hjb(problem, degree=2)
    runs = [fs.simulate(problem, law, [1], 5) for law in (solution, solution.policy, lambda s: solution(s))]
    assert [run.cost for run in runs] == pytest.approx([(runs[0].x[:-1] ** 2 + runs[0].u ** 2).sum()] * 3)


def test_a_wrapper_forwards_every_ability():
    abilities = {name for name in vars(Controller) if not name.startswith("_")} - {"first_status"}  # that one calls act
    assert abilities <= vars(Wrapper).keys()


def duplicates(controller):
    return copy.copy(controller), copy.deepcopy(controller), pickle.loads(pickle.dumps(controller))  # noqa: S301


def test_a_copy_of_a_running_controller_is_its_own():
    plant = fs.Plant({"x": (-2, 2)}, {"u": (-1, 1)}, {"x": "u"}, step=0.5, parameters={"k": 0})
    first = fs.controller(fs.Problem(plant, "(x - k)**2 + 1e-6*u**2", mpc=fs.MPC(3)))
    first.set(k=0.1)
    for second in duplicates(first):
        assert second([0.0]) == pytest.approx([0.2], abs=1e-4)
        second.set(k=-0.9)
        assert (second([0.0])[0], first([0.0])[0]) == pytest.approx((-1, 0.2), abs=1e-4)


def every_kind():
    linear, pendulum = fs.load("speed_limit"), fs.load("limited_pendulum")
    largest = fs.largest_efr(linear, grid=3)
    yield from ((linear, law) for law in (None, "-x1/9", largest.safe_set, fs.safety_filter(linear, largest)))
    yield linear, fs.solve_constrained(linear, resolution=11, grid=3)
    yield pendulum, fs.controller(pendulum, fallback=0)
    yield pendulum, fs.solve_hjb(pendulum.replace(constraints=[]), degree=2)


def test_every_controller_is_copied_pickled_and_sent_to_another_process():
    states = np.array([[0.1, -0.2], [0.05, 0.1]])
    with ProcessPoolExecutor(1) as executor:
        for problem, given in every_kind():
            here = fs.feasibility_map(problem, given, points=states.T, max_steps=10)
            there = fs.feasibility_map(problem, given, points=states.T, max_steps=10, executor=executor)
            assert np.array_equal(here.labels, there.labels)
            built = Setup.of(problem, given).close().controller
            inputs = [each.act(states, each.start(2)).inputs for each in (built, *duplicates(built)[1:])]
            assert np.allclose(inputs, inputs[0], atol=1e-9)


def test_a_filter_round_an_mpc_keeps_its_chunks():
    problem, points = fs.load("limited_pendulum"), np.zeros((4000, 2))
    jobs = (MapJob(Setup.of(problem, law), points, True) for law in (None, fs.safety_filter(problem, "angle**2 <= 1")))
    assert [(job.chunks, job.setup.calls_python) for job in jobs] == [(16, False)] * 2


def test_the_map_of_a_tabulated_policy_can_be_certified():
    problem = fs.load("speed_limit")
    region = fs.feasibility_map(problem, fs.solve_constrained(problem, resolution=11, grid=3), grid=3)
    assert np.array_equal(fs.certify(problem, region, budget=1000).labels, region.labels)


@pytest.mark.parametrize("sector", ["abs(a) <= 3.1", "a <= 3.1", "a >= -3.1", "a**2 <= 3.1**2", "abs(a) <= 3.1415"])
def test_a_run_through_a_sector_at_the_seam_is_lost(sector):
    plant = fs.Plant({"a": {"range": ("-pi", "pi"), "periodic": True}}, {"u": (-9, 9)}, {"a": "u"}, step=0.1)
    region = fs.feasibility_map(fs.Problem(plant, constraints=[sector]), "3*sin(-2.5 - a)", points=[[2.5], [-2]])
    assert region.labels.tolist() == [fs.Label.INITIAL, fs.Label.ENDLESS]


@pytest.mark.parametrize(
    ("width", "obstacle"), [(10, "(x - 1)**4 + y**4 >= 0.2**4"), (1000, "(x - 1)**2 + y**2 >= 0.09")]
)
def test_a_run_through_a_shallow_obstacle_is_lost(width, obstacle):
    plant = fs.Plant(dict.fromkeys("xy", (-width, width)), {"u": (-10, 10)}, {"x": "u", "y": "0"}, step=0.1)
    assert fs.feasibility_map(fs.Problem(plant, constraints=[obstacle]), 8, points=[[-0.3, 0]]).lost_at[0] == 2
