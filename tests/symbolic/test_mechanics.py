"""One cart-pole, derived in four ways, and the analysis of plants."""

import numpy as np
import pytest
import sympy as sp
from sympy.physics import mechanics as me

import feasym as fs

t, M, m, length, g = sp.symbols("t cart bob length g")
x, q, v, w, force = me.dynamicsymbols("x q v w force")
SETTINGS = {"parameters": {M: 1, m: 0.2, length: 0.5, g: 9.81}, "step": 0.05, "method": "rk4"}
INPUTS, WINDOW = {force: (-10, 10)}, (-1, 1)
xd, qd = x.diff(), q.diff()
L = (M + m) * xd**2 / 2 + m * length * xd * qd * sp.cos(q) + m * length**2 * qd**2 / 2 - m * g * length * sp.cos(q)


def by_lagrangian():
    return fs.from_lagrangian(L, dict.fromkeys([x, q, xd, qd], WINDOW), INPUTS, {x: force}, **SETTINGS)


def by_mass_matrix():
    mass = [[M + m, m * length * sp.cos(q)], [m * length * sp.cos(q), m * length**2]]
    forcing = [force + m * length * w**2 * sp.sin(q), m * g * length * sp.sin(q)]
    return fs.from_mass_matrix(mass, forcing, dict.fromkeys([x, q, v, w], WINDOW), INPUTS, **SETTINGS)


def bodies(speed, rate):
    frame, origin = me.ReferenceFrame("N"), me.Point("O")
    cart = origin.locatenew("C", x * frame.x)
    bob = cart.locatenew("B", length * (sp.sin(q) * frame.x + sp.cos(q) * frame.y))
    cart.set_vel(frame, speed * frame.x)
    bob.set_vel(frame, speed * frame.x + length * rate * (sp.cos(q) * frame.x - sp.sin(q) * frame.y))
    return frame, cart, bob


def by_kane():
    frame, cart, bob = bodies(v, w)
    method = me.KanesMethod(frame, [x, q], [v, w], [xd - v, qd - w])
    method.kanes_equations(
        [me.Particle("c", cart, M), me.Particle("b", bob, m)], [(cart, force * frame.x), (bob, -m * g * frame.y)]
    )
    return fs.from_mechanics(method, dict.fromkeys([x, q, v, w], WINDOW), INPUTS, **SETTINGS)


def by_lagrange():
    frame, cart, _ = bodies(xd, qd)
    method = me.LagrangesMethod(L, [x, q], forcelist=[(cart, force * frame.x)], frame=frame)
    with pytest.raises(fs.ModelError, match="form_lagranges_equations"):
        fs.from_mechanics(method, {})
    method.form_lagranges_equations()
    return fs.from_mechanics(method, dict.fromkeys([x, q, xd, qd], WINDOW), INPUTS, **SETTINGS)


@pytest.mark.parametrize("derive", [by_lagrangian, by_mass_matrix, by_kane, by_lagrange])
def test_each_derivation_gives_the_cart_pole(derive, tmp_path):
    problem = fs.Problem(derive(), q**2 + force**2, [x <= 1])
    problem = fs.load(fs.save(problem, tmp_path / "model.toml"), bob=0.7)
    found, expected = (
        fs.simulate(p, 2.0, [0.1, 0.3, -0.2, 1], 0.5).x for p in (problem, fs.load("cart_pole", bob=0.7))
    )
    assert found == pytest.approx(expected, abs=1e-12)


def test_a_singular_mass_matrix_is_refused():
    with pytest.raises(fs.ModelError, match="singular"):
        fs.from_mass_matrix(
            [[m, m * q], [m * q, m * q**2]], [force, 0], dict.fromkeys([x, q, v, w], WINDOW), INPUTS, **SETTINGS
        )


def test_matrices_give_the_double_integrator():
    plant = fs.from_matrices(np.array([[1, 1], [0, 1]]), [0, 1], [(-5, 5)] * 2, {"u": (-0.5, 0.5)}, kind="discrete")
    assert plant == fs.load("double_integrator").plant
    with pytest.raises(fs.ModelError, match=r"B is \(3, 1\)"):
        fs.from_matrices(np.eye(2), [0, 0, 1])


def test_linearisation_keeps_the_parameters():
    A, B, offset = found = fs.linearize(fs.load("cart_pole"))
    assert sp.simplify(A[3, 1] - g * (M + m) / (M * length)) == 0
    assert (B[2], offset.is_zero_matrix) == (1 / M, True)
    assert sp.latex(found).startswith(r"A = \left[\begin{matrix}")
    assert fs.linearize(fs.load("pendulum"), {}).A[1, 0] == sp.cos(sp.Symbol("x1"))


def test_equilibria():
    x1, d, speed = sp.symbols("x1 d v")
    assert [point[x1] for point in fs.equilibria(fs.load("pendulum"))] == [-sp.pi, 0, sp.pi]
    assert [point[sp.Symbol("u")] for point in fs.equilibria(fs.load("pendulum"), {x1: sp.pi / 6})] == [-sp.S.Half]
    (line,) = fs.equilibria(fs.load("braking"))
    assert (line[d], line[speed]) == (d, 0)
    assert not fs.equilibria(fs.load("dubins"))
    with pytest.raises(fs.ModelError, match="line or a surface"):
        fs.equilibria(fs.load("cart_pole"))


@pytest.mark.parametrize(
    "problem", [fs.load("chen_allgower"), fs.Problem(fs.load("braking").plant.replace(method=None))]
)
def test_the_discretised_plant_takes_the_same_steps(problem):
    sampled = fs.discretize(problem)
    found, expected = (fs.simulate(p, -0.5, [0.3, 0.2], 1).x for p in (fs.Problem(sampled), problem))
    assert found == pytest.approx(expected, abs=1e-13)
    assert "^{+} &=" in sp.latex(sampled) in sampled._repr_latex_()


def test_exact_sampling_keeps_what_it_can():
    plant = fs.Plant(
        {"x": (-1, "tau")},
        {"u": {"range": (-1, 1), "rate": 0.5}},
        {"x": "-x / tau + gain * u + r"},
        parameters={"half": 1, "tau": "2 * half", "gain": 3},
        signals={"r": (0, 1)},
        step=0.1,
    )
    sampled = fs.discretize(plant)
    assert ([p.name for p in sampled.p], sampled.inputs) == (["gain", "r"], plant.inputs)
    assert float(sampled.f[0].coeff(plant.x[0])) == pytest.approx(np.exp(-0.05), rel=1e-14)
    found, expected = (fs.simulate(fs.Problem(p.with_parameters(gain=5)), 0.2, [0.3, 0], 1).x for p in (sampled, plant))
    assert found == pytest.approx(expected, abs=1e-13)


def test_a_lagrangian_may_hold_definitions_time_and_namesakes():
    z, speed = sp.symbols("z speed", real=True)
    states, lagrangian = {"z": WINDOW, "speed": WINDOW}, sp.exp(t) * (speed**2 / 2 - sp.Symbol("V"))
    plant = fs.from_lagrangian(lagrangian, states, definitions={"V": "c_0 * z^2"}, parameters={"c_0": 3})
    assert sp.simplify(plant.bind(plant.f[1]) + 6 * plant.x[0] + plant.x[1]) == 0
    with pytest.raises(fs.ModelError, match="momenta hold force"):
        fs.from_lagrangian(speed**2 * force + z, states, INPUTS)


def test_a_double_root_is_one_equilibrium():
    assert len(fs.equilibria(fs.load("f8"))) == 1


def test_a_step_too_deep_for_sympy_is_refused():
    plant = fs.Plant({"x": WINDOW}, {}, {"x": "-x - max(x, 0)"}, step=0.1, method="rk4", substeps=8)
    with pytest.raises(fs.ModelError, match="nests too deeply"):
        fs.discretize(plant)


def test_a_lagrangian_takes_a_rate_limit_a_table_of_time_and_forces_by_name():
    angle, speed, u = sp.symbols("angle speed u", real=True)
    plant = fs.from_lagrangian(
        speed**2,
        {"angle": WINDOW, "speed": WINDOW},
        {u: {"range": WINDOW, "rate": 0.1}},
        {angle: u + sp.Function("push")(t)},
        tables={"push": {"x": [0, 1], "y": [0, 4]}},
        step=0.1,
    )
    assert [state.name for state in plant.states] == ["angle", "speed", "prev(u)"]
    assert plant.f[1].subs({u: 1, t: sp.S.Half}) == sp.Rational(3, 2)


def test_forms_that_would_give_another_plant_are_refused():
    states = dict.fromkeys([x, v], WINDOW)
    with pytest.raises(fs.ModelError, match=r"give \(1, 1\)"):
        fs.from_mass_matrix(sp.eye(2), [v, force], states, INPUTS)
    with pytest.raises(fs.ModelError, match="not next states"):
        fs.from_mass_matrix([[1]], [force], states, INPUTS, kind="discrete")
