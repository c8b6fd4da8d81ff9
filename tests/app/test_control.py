"""python-control in and out, against its own simulations and designs."""

import math
import sys

import control as ct
import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import feasym as fs


def closed(problem, controller, **options):
    plant = fs.to_control(problem, **options)
    parts = [plant, fs.to_control(controller)]
    outputs = [*plant.output_labels, *parts[1].output_labels]
    signals = [signal.name for signal in problem.plant.signals]
    return ct.interconnect(parts, inputs=signals, outputs=outputs, check_unused=False)


@settings(max_examples=6)
@given(st.integers(0, 1000), st.integers(1, 3), st.integers(1, 2), st.sampled_from([0, 0.25, True]))
def test_a_state_space_comes_back_to_the_bit(seed, n, m, dt):
    rng = np.random.default_rng(seed)
    system = ct.ss(*(rng.normal(size=shape) for shape in ((n, n), (n, m), (2, n), (2, m))), dt)
    back = fs.to_control(fs.from_control(system))
    assert isinstance(back, ct.StateSpace)
    assert np.array_equal(back.A, system.A) and np.array_equal(back.B, system.B)
    assert (back.state_labels, back.input_labels) == (system.state_labels, system.input_labels)
    assert back.dt == dt and (back.dt is True) == (dt is True)


def test_a_transfer_function_keeps_its_step_response_through_a_model_file(tmp_path):
    system = ct.tf([1, 3], [1, 0.8, 2], inputs="force")
    problem = fs.Problem(fs.from_control(system, inputs={"force": (-1, 1)}, step=0.1), constraints="y[0] <= 2")
    run = fs.simulate(fs.load(fs.save(problem, tmp_path / "model.toml")), "1", [0, 0], 5)
    response = ct.step_response(system, run.t)
    assert run.x == pytest.approx(response.states.T, abs=1e-12)
    assert run.violated_at == np.argmax(response.outputs > 2) > 0


def test_sampling_is_the_zero_order_hold_and_named_inputs_become_disturbances():
    system = ct.ss([[0, 1], [-2, -1]], [[0, 0.5], [1, 0]], [[1, 0]], 0, inputs=["wind", "u"])
    plant = fs.from_control(system, disturbances={"wind": (-1, 1)}, step=0.2)
    back, wanted = fs.to_control(plant, sampled=True), system.sample(0.2)
    assert back.input_labels == ["u", "wind"] and back.dt == 0.2
    assert np.allclose(back.A, wanted.A, atol=1e-14) and np.allclose(back.B, wanted.B[:, ::-1], atol=1e-14)


def test_an_hjb_policy_closes_the_loop_at_the_lqr_poles():
    system = ct.ss([[0, 1], [2, -1]], [[0], [1]], np.eye(2), 0)
    problem = fs.Problem(fs.from_control(system), "x[0]**2 + 3 * x[1]**2 + u[0]**2")
    loop = closed(problem, fs.solve_hjb(problem, degree=2))
    poles = ct.lqr(system, np.diag([1, 3]), 1)[2]
    assert np.sort_complex(loop.linearize([0, 0], []).poles()) == pytest.approx(np.sort_complex(poles), rel=1e-5)


@pytest.mark.parametrize("rate", [{}, {"rate": 0.3}])
def test_an_mpc_runs_as_in_feasym_though_it_has_no_solution_at_zero(rate):
    plant = fs.Plant({"x": (0, 5), "v": (-2, 2)}, {"u": {"range": (-1, 1), **rate}}, {"x": "v", "v": "u"}, step=0.2)
    problem = fs.Problem(plant, "(x - 2)**2 + u**2", "x >= 1", fs.MPC(8))
    run = fs.simulate(problem, None, [4, 0], 4)
    loop = closed(problem, fs.controller(problem), sampled=True)
    for _ in range(2):
        response = ct.input_output_response(loop, run.t, 0, [*run.x[0], 0])
        assert response.outputs[:-1] == pytest.approx(run.x.T, abs=1e-9)
        assert response.outputs[-1, :-1] == pytest.approx(run.u[:, 0], abs=1e-9)


def test_a_loop_raises_where_the_mpc_has_no_solution():
    problem = fs.load("braking")
    loop = closed(problem, fs.controller(problem, fs.MPC(5)), sampled=True)
    with pytest.raises(fs.SolverError, match=r"At t = 0\.7"):
        ct.input_output_response(loop, np.arange(20) * 0.1, 0, [9, 9, 0])


def test_a_formula_follows_a_signal_on_a_plant_with_an_offset():
    plant = fs.Plant({"x": (-1, 1)}, {"u": (-9, 9)}, {"x": "u + g"}, parameters={"g": 1}, signals={"r": (0, 2)})
    problem, t = fs.Problem(plant), np.linspace(0, 1, 5)
    loop = closed(problem, fs.controller(problem, "r - x"))
    response = ct.input_output_response(loop, t, 2, [0], params={"g": 3}, solve_ivp_kwargs={"rtol": 1e-9})
    assert response.outputs[0] == pytest.approx(5 * (1 - np.exp(-t)), abs=1e-5)


@pytest.mark.parametrize(("rate", "value"), [("sign(s) + u", 4), ("s * x + u", 5), ("u + 1", 4)])
def test_a_plant_that_is_linear_only_at_its_nominal_signals_is_no_state_space(rate, value):
    system = fs.to_control(fs.Plant({"x": (0, 1)}, {"u": (0, 9)}, {"x": rate}, signals={"s": (0, 2)}))
    assert not isinstance(system, ct.StateSpace) and system.dynamics(0, [1], [3, 2]) == [value]


def cart(t, x, u, params):
    push = np.clip(u[0], -1, 1) - params["friction"] * np.sign(x[1])
    spring = np.sum(np.sin(x) * [1, 0]) if x[0] > 0 else 2 * x[0] ** params["power"]
    return np.array([x[1], (push - spring + max(x[0], x[1]) * np.cos(t)) / params["mass"]])


def test_a_nonlinear_system_is_traced_down_its_branches(tmp_path):
    params = {"mass": 2, "friction": 0.1, "power": 3, "unused": 1}
    system = ct.nlsys(
        cart, lambda t, x, u, p: np.hypot(x[0], x[1]), states=["q", "v"], inputs=1, outputs="r", params=params
    )
    plant = fs.from_control(system, inputs=[(-3, 3)], parameters={"mass": 4})
    assert {str(name): value for name, value in plant.values.items()} == {
        "mass": 4,
        "friction": sp.S(1) / 10,
        "power": 3,
    }
    assert list(map(str, plant.definitions)) == ["r"]
    back = fs.to_control(fs.load(fs.save(plant, tmp_path / "cart.toml")))
    for t, *x, u in [*np.random.default_rng(0).uniform(-3, 3, (30, 4)), (0, 0, 0, 1)]:
        assert back.dynamics(t, x, [u]) == pytest.approx(system.dynamics(t, x, [u], {"mass": 4}), rel=1e-13)


def test_remainders_and_clips_on_one_side_are_traced():
    system = ct.nlsys(lambda t, x, u, p: np.clip(x, 0, np.inf) + u % 2 + np.floor(x), states=1, inputs=1, dt=True)
    assert fs.simulate(fs.Problem(fs.from_control(system)), "-0.5", [-0.25], 2).x[:, 0].tolist() == [-0.25, 0.5, 2]


@pytest.mark.parametrize(
    ("update", "message"),
    [
        (lambda t, x, u, p: [math.sin(x[0])], "turns a variable into a float"),
        (lambda t, x, u, p: [x[0] if isinstance(x[0], float) else -x[0]], "other values on numbers"),
        (lambda t, x, u, p: [x[0], u[0]], "2 values for 1 states"),
        (lambda t, x, u, p: [sum(x[0] > k for k in range(9))], "more than 64 branches"),
    ],
)
def test_what_symbols_cannot_follow_is_refused(update, message):
    with pytest.raises(fs.ModelError, match=message):
        fs.from_control(ct.nlsys(update, states=1, inputs=1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fs.from_control(ct.tf([1, 0, 0], [1, 1])), "give a proper one"),
        (lambda: fs.from_control(ct.tf(2, 1)), "no states"),
        (lambda: fs.from_control(np.eye(2)), "must be a StateSpace"),
        (lambda: fs.from_control(ct.ss(1, 1, 1, 0, 0.1), step=0.2), "the system's is 0.1"),
        (lambda: fs.from_control(ct.ss(1, 1, 1, 0), {"x": (0, 1)}), r"It has x\[0\]"),
        (lambda: fs.to_control(fs.MPC(3)), "feasym.controller"),
        (lambda: fs.to_control(fs.from_matrices([[0]], [1]), sampled=True), "step"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(fs.ModelError, match=message):
        call()


@pytest.mark.parametrize("name", ["from_control", "to_control", "to_gymnasium", "to_xarray"])
def test_a_missing_package_comes_with_its_install_command(name, monkeypatch):
    package = name.partition("_")[2]
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(fs.ModelError, match=f"pip install {package}$"):
        getattr(fs, name)(fs.load("braking"))
