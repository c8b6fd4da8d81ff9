import numpy as np
import pytest
import sympy as sp

import feasym as fs

x, v, u = sp.symbols("x v u")


def oscillator(**time):
    return fs.Problem(fs.Plant({x: (-1, 1), v: (-1, 1)}, {u: (-2, 2)}, {x: v, v: -x + u + 1}, **time), x**2)


@pytest.mark.parametrize(("method", "order"), [("euler", 1), ("rk4", 4)])
def test_the_order_of_each_method(method, order):
    ends = [fs.simulate(oscillator(step=0.1, method=method, substeps=k), 0, [0, 0], 1).x[-1] for k in (4, 8)]
    coarse, fine = (np.linalg.norm(end - [1 - np.cos(1), np.sin(1)]) for end in ends)
    assert np.log2(coarse / fine) == pytest.approx(order, abs=0.1)


def test_linear_plants_are_sampled_exactly():
    run = fs.simulate(oscillator(step=2), 1, [0, 0], 10)
    assert run.x[:, 0] == pytest.approx(2 - 2 * np.cos(run.t), abs=1e-13)
    assert run.cost == pytest.approx((run.x[:-1, 0] ** 2).sum())


def test_a_plant_with_no_step_runs_in_continuous_time():
    run = fs.simulate(oscillator(), -1, [1, 0], np.pi)
    assert run.x[:, 0] == pytest.approx(np.cos(run.t), abs=1e-7)
    assert run.cost == pytest.approx(np.pi / 2)


def test_a_run_that_blows_up_stops():
    problem = fs.Problem(fs.Plant({x: (-1, 1)}, {u: (-1, 1)}, {x: x**2 + u}))
    run = fs.simulate(problem, 0, [1], 2, on_failure="stop")
    assert run.t[-1] == pytest.approx(1, abs=0.01)
    assert "diverges" in run.reason


def test_simulate_stops_and_says_why():
    with pytest.raises(fs.SolverError, match=r'step 2 .* "position"') as failure:
        fs.simulate(fs.load("double_integrator"), None, [-4.5, 3], 10)
    assert failure.value.diagnostics.x.tolist() == [[-4.5, 3], [-1.5, 2.5], [1, 2]]
    assert failure.value.diagnostics.u.shape == (2, 1)


def test_a_batch_of_runs_agrees_with_the_map():
    problem = fs.load("braking")
    region = fs.feasibility_map(problem, grid=21)
    runs = fs.simulate(problem, fs.controller(problem), region.states, 30, on_failure="stop")
    assert np.array_equal(runs.stopped_at, region.lost_at)
    assert (runs.violated_at == -1).all()


def test_the_controller_in_a_users_loop():
    controller = fs.controller(fs.load("double_integrator"))
    assert controller.plan is None
    assert controller([-4.5, 2]) == pytest.approx([-0.40105], abs=1e-5)
    assert controller.plan.shape == (3, 1)
    with pytest.raises(fs.SolverError, match="predicted step 1"):
        controller([4, 2])
    assert controller.plan is None


@pytest.mark.parametrize("state", [[1], [1, np.nan], "far", {"d": 1}, [[1, 2], [3, 4]]])
def test_a_bad_state_is_refused(state):
    with pytest.raises(fs.ModelError, match="state"):
        fs.controller(fs.load("braking"))(state)


def test_a_run_says_where_it_steps_over_a_wall():
    plant = fs.Plant({"x": (0, 1)}, {"u": (0, 2)}, {"x": "u"}, step=0.1)
    problem = fs.Problem(plant, constraints=["x <= 0.45 or x >= 0.55"])
    run = fs.simulate(problem, 2, [[0], [0.6], [0.1]], 1)
    assert (run.between_at.tolist(), run.violated_at.tolist()) == ([2, -1, -1], [3, -1, 2])


def test_a_step_that_leaves_the_domain_of_a_root_is_named():
    tank = fs.Problem(fs.Plant({"h": (0, 1)}, {"q": (0, 1)}, {"h": "q - sqrt(h)"}, step=0.3, method="euler"))
    with pytest.raises(fs.SolverError, match=r"step 1 .*h = -0.02\): the next h is not a number"):
        fs.simulate(tank, 0, [0.04], 3)
    assert "step 1 (h = -0.02) the next h is not" in str(fs.feasibility_map(tank, 0, grid=2).explain([0.04]))


def test_a_map_tells_of_states_between_its_nodes():
    region = fs.feasibility_map(fs.load("braking"), -10, grid=2)
    assert region.contains([[[5.5, 10], [5.49, 10]]]).tolist() == [[True, False]]
    assert region.contains([5.5, 10]).shape == ()


def test_a_gain_for_one_state_gets_a_hint():
    gain, braking = np.ones((1, 2)), fs.load("braking")
    with pytest.raises(ValueError, match=r"x @ K\.T"):
        fs.simulate(braking, lambda x: -gain @ x, [5, 1], 1)
    with pytest.raises(fs.ModelError, match=r"x @ K\.T"):
        fs.simulate(braking, gain, [5, 1], 1)


def test_a_signal_may_multiply_a_state():
    def plant(**time):
        return fs.Plant({"x": (-1, 1)}, {"u": (-1, 1)}, {"x": "-s*x + u"}, signals={"s": (0, 20)}, step=0.5, **time)

    for rate, method in ((2, None), (20, None), (2, "exact")):
        run = fs.simulate(fs.Problem(plant(method=method)), 0, [1], 0.5, signals={"s": rate})
        assert run.x[-1, 0] == pytest.approx(np.exp(-rate / 2), abs=1e-6)


@pytest.mark.parametrize(("method", "last_stable"), [("euler", 20), ("rk4", 27.8)])
def test_a_method_that_makes_a_decay_grow_is_refused(method, last_stable):
    def run(rate):
        plant = fs.Plant({"x": (-1, 1)}, {"u": (-1, 1)}, {"x": f"u - {rate}*x"}, step=0.1, method=method)
        return fs.simulate(fs.Problem(plant), 0, [1], 1)

    assert abs(run(last_stable).x[-1, 0]) <= 1
    with pytest.raises(fs.ModelError, match="grow instead"):
        run(last_stable + 0.2)


def test_a_runs_picture_marks_the_limits_near_it():
    figure = fs.plot(fs.simulate(fs.load("braking"), -10, [6, 10], 1))
    marks = [[line.get_ydata()[0] for line in ax.lines if line.get_linestyle() == "--"] for ax in figure.axes]
    assert marks == [[0], [], [-10]]
