import json
from dataclasses import replace

import numpy as np
import pytest
import sympy as sp
from largest_oracle import braking, unstable
from proof_oracle import QUADRATIC, dubins_lost, pendulum_margin, pendulum_share, ring, sampled_level, van_der_pol

import feasym as fs
from feasym.solvers.proofs.api import check
from feasym.solvers.proofs.checker.check import check_certificate
from feasym.solvers.proofs.losses import Reach
from feasym.solvers.proofs.squares import highest_level
from feasym.solvers.proofs.system import IntervalModel


def rejected(certificate, **changes):
    with pytest.raises(fs.SolverError, match="rejected"):
        check_certificate(replace(certificate, **changes))


def denied(proof, **changes):
    with pytest.raises(fs.SolverError, match="rejected"):
        check(replace(proof, **changes))


def altered(array, index, value):
    array = array.copy()
    array[index] = value
    return array


def line(rate, constraints=(), inputs=None, **keys):
    return fs.Problem(fs.Plant({"x": (-2, 2)}, inputs or {}, {"x": rate}, **keys), 0, constraints)


@pytest.fixture(scope="module")
def oscillator():
    return fs.certify(van_der_pol(), QUADRATIC)


def test_the_oscillators_level_is_near_the_sampled_one(oscillator):
    assert 0.98 < oscillator.level / sampled_level(oscillator.problem, oscillator.value) < 1
    assert oscillator.contains([[0, 0], [1, 1], [2, 0]]).tolist() == [True, True, False]
    assert oscillator.exact and check(oscillator) == len(oscillator.certificate.cells)


def test_an_altered_level_certificate_is_rejected(oscillator):
    claim = oscillator.certificate
    rejected(claim, cells=altered(claim.cells, 100, 2 * claim.cells[100]))
    rejected(claim, cells=claim.cells[1:])
    rejected(claim, level=1.02 * claim.level)
    rejected(claim, core=0.5)
    rejected(claim, frame=claim.frame / 4)
    rejected(claim, problem=van_der_pol("y/2"))
    denied(oscillator, limit=0.999 * oscillator.limit)  # V still falls there
    denied(oscillator, limit=np.array([2.0, 2.0]))  # it rises there, but far above the level


def test_a_fault_between_the_nodes_of_a_fine_grid_is_found(oscillator):
    faulty = van_der_pol("50*y*exp(-((x - 0.303)**2 + (y - 0.603)**2)*1e8)")
    assert sampled_level(faulty, oscillator.value) > oscillator.level
    found = fs.certify(faulty, QUADRATIC)
    assert found.limit == pytest.approx([0.303, 0.603], abs=1e-3)
    assert not found.contains([0.303, 0.603])


def test_an_hjb_solution_has_a_region_and_a_residual_bound():
    problem = fs.load("pendulum")
    solution = fs.solve_hjb(problem, degree=6)
    found = fs.certify(problem, solution)
    assert 0.98 < found.level / sampled_level(problem, solution.value, solution.policy, 401) < 1
    states = np.random.default_rng(0).uniform(-4, 4, (20_000, 2))
    residual = sp.lambdify(problem.plant.x, fs.hjb_residual(problem, solution.value))(*states[found.contains(states)].T)
    assert np.abs(residual).max() <= found.residual < 2 * np.abs(residual).max()


@pytest.mark.parametrize(
    ("problem", "policy", "level"),
    [
        (line("-x + x**3"), None, 1),
        (line("-x", ["x <= 0.5"]), None, 0.25),
        (line("x/2 + x**2", kind="discrete"), None, 0.25),
        (line("x + u", inputs={"u": (-0.7, 0.7)}), "-3*x", 0.49),
        (line("x - 2*sin(x)"), None, 1.895494**2),
        (line("-x + 2*tanh(x**2)"), None, 0.511343**2),
    ],
)
def test_levels_with_closed_forms(problem, policy, level):
    found = fs.certify(problem, "x**2", policy=policy)
    assert 0.98 * level < found.level < level
    assert check(found)
    frame = found.certificate.frame
    squares = highest_level(replace(found.certificate, level=0.0), lambda z: (frame @ z)[0] ** 2)
    assert (0.3 if policy else 0.9) * level < squares.level < level  # a sector is a loose bound on a clipped input
    assert check_certificate(squares)
    rejected(squares, level=1.001 * level)


def test_a_ring_of_oscillators_keeps_the_level_of_one(tmp_path):
    """With the others at rest, one of them is `van_der_pol`, whose V rises before it reaches 2.305."""
    found = fs.load_result(fs.save(fs.certify(*ring(3), budget=100), tmp_path / "proof.npz"))
    assert 2.25 < found.level < 2.305 and check(found) and "sums of squares" in repr(found)
    claim = found.certificate
    rejected(claim, level=2.31)
    rejected(claim, problem=ring(3, "5*{x}*{z}")[0])
    rejected(claim, squares=claim.squares[:-1])


def test_a_level_that_the_budget_sets_says_so():
    found = fs.certify(van_der_pol("sqrt(2)*x*y/100"), QUADRATIC, budget=100)
    assert found.level < 2 and "budget" in repr(found) and "ran out" in str(found) and check(found)


def test_a_setpoint_that_rests_only_to_rounding_is_said_to():
    found = fs.certify(line("2 - x**2").replace(setpoint={"x": "sqrt(2)"}), "(x - sqrt(2))**2")
    assert not found.exact and 0 < found.blur[0] < 1e-5 and "to within" in str(found)
    assert check(found)


def test_a_function_that_does_not_fall_gives_no_region():
    with pytest.raises(fs.SolverError, match="near the setpoint"):
        fs.certify(line("x/1e6 - x**3"), "x**2")


@pytest.mark.parametrize("keys", [{}, {"step": 0.1}])
def test_barriers_are_proven_or_refuted(keys):
    problem = line("x + u + w", inputs={"u": (-1, 1)}, disturbances={"w": (-0.2, 0.2)}, **keys)
    valid, wrong = (fs.certify(problem, f"x**2 <= {edge}**2", rate=0.5) for edge in (0.75, 0.85))
    assert valid.valid and check(valid)
    rejected(valid.certificate, inputs=-valid.certificate.inputs)
    assert not wrong.valid and 0.8 < abs(wrong.counterexample[0]) <= 0.85
    denied(valid, functions=wrong.functions)
    denied(valid, problem=line("9*x + u", inputs={"u": (-1, 1)}, **keys))
    denied(valid, counterexample=wrong.counterexample)


def test_a_barrier_with_an_empty_set_proves_nothing():
    empty, small = (fs.certify(line("-x"), f"x**2 <= {edge}") for edge in (-1, 1e-6))
    assert empty.empty and "Nothing is proven" in repr(empty)
    assert small.valid and not small.empty


def test_what_the_checker_rejects_is_not_given_as_proven():
    """The search's graph takes a root to be at least 0, but below -0.5 there is none."""
    problem = line("0.5*x if sqrt(x + 0.5) >= 0 else 2", ["-1 <= x <= 1"], kind="discrete")
    verdict = fs.certify(problem, "x**2 <= 1", budget=5000)
    assert not verdict.valid and verdict.undecided.min() < -0.5 and "Nothing is proven" in str(verdict)
    with pytest.raises(fs.SolverError, match="does not confirm"):
        fs.certify(problem, "x**2")


def test_a_tie_is_undecided():
    verdict = fs.certify(line("x + u", inputs={"u": (-1, 1)}), "x**2 <= 1")
    assert not verdict.valid and verdict.counterexample is None
    assert np.abs(verdict.undecided) == pytest.approx(1)


@pytest.fixture(scope="module")
def largest():
    return fs.largest_efr(fs.load("limited_pendulum"), grid=41)


def test_the_pendulums_largest_efr_lies_between_the_proven_sets(largest):
    found = fs.certify(largest.problem, largest, budget=400_000)
    inner, outer = np.array(found.shares) / pendulum_share()
    assert 0.9 < inner < 1 < outer < 1.1
    states = np.random.default_rng(0).uniform([-1, -2], [1, 2], (100_000, 2))
    margin = pendulum_margin(states)
    assert margin[found.in_inner(states)].max() < 0 < margin[~found.in_outer(states)].min()
    assert (found.efr == (pendulum_margin(found.states) <= 0))[found.proven].all()
    inputs, steps = found.proven_input([[0.1, 0.1], [1, 2]])
    assert abs(inputs[0, 0]) <= 0.5 and np.isnan(inputs[1, 0]) and steps[0] > 0 == steps[1]


def test_altered_sets_are_rejected(largest, tmp_path):
    found = fs.load_result(fs.save(fs.certify(largest.problem, largest, budget=20_000), tmp_path / "proof.npz"))
    assert check(found)
    inner, cells, _ = found.certificates
    rejected(inner, steps=altered(inner.steps, (0, 0), 1))
    rejected(inner, inputs=-inner.inputs)
    rejected(cells, low=altered(cells.low, 0, 0.0), high=altered(cells.high, 0, 0.0))
    with pytest.raises(fs.SolverError, match="labels"):
        check(replace(found, labels=altered(found.labels, (20, 20), fs.Label.INFEASIBLE)))
    assert found.labels[0, 0] != fs.Label.ENDLESS
    denied(found, labels=altered(found.labels, (0, 0), fs.Label.ENDLESS), proven=altered(found.proven, (0, 0), True))
    denied(found, proven=np.ones_like(found.proven))
    denied(found, certificates=(cells, cells, cells))
    legend = {text.get_text() for text in fs.plot(found).legends[0].texts}
    assert {"some controller is safe for ever: proven", "some controller is safe for ever: observed"} <= legend


def test_lost_dubins_states_are_proven_lost():
    states = np.random.default_rng(0).uniform([-2, -2, -np.pi], [2, 2, np.pi], (2000, 3))
    states = states[np.hypot(*states.T[:2]) > 1]
    certificate, proven = Reach(IntervalModel(fs.load("dubins"), True)).prove(states.T, states.T, 100, 100_000)
    assert proven[dubins_lost(states)].mean() > 0.9
    assert not proven[~dubins_lost(states)].any()
    assert check_certificate(certificate)


def test_endless_runs_of_a_policy_are_proven():
    problem = line("x + u", ["-1.5 <= x <= 1.5"], {"u": (-1, 1)}, step=0.1, method="rk4")
    found = fs.certify(problem, fs.feasibility_map(problem, "-2*x", grid=40))
    assert np.array_equal(found.efr & found.proven, np.abs(found.axes[0]) < 1)
    assert check(found)
    (claim,) = found.certificates
    rejected(claim, states=altered(claim.states, 0, 1.2))
    assert found.proven.all() and found.labels[[0, 7]].tolist() == [fs.Label.VIOLATING, fs.Label.INITIAL]
    for node, label in (
        (0, fs.Label.ENDLESS),
        (7, fs.Label.ENDLESS),
        (7, fs.Label.VIOLATING),
        (20, fs.Label.VIOLATING),
    ):
        denied(found, labels=altered(found.labels, node, label))
    for shift in (-1, 1):
        denied(found, lost_at=altered(found.lost_at, 7, found.lost_at[7] + shift))
    denied(found, certificates=())
    denied(found, setup=replace(found.setup, controller=(-problem.plant.x[0] / 2,)))


def test_a_kink_written_as_cases_is_no_jump():
    found = fs.certify(line("-x + (x if x > 0 else 0)/10"), "x**2")
    assert 3.9 < found.level < 4


def test_a_plant_with_no_step_has_no_proven_runs():
    problem = line("x + u", ["-1.5 <= x <= 1.5"], {"u": (-1, 1)})
    found = fs.certify(problem, fs.feasibility_map(problem, "-2*x", grid=11))
    assert np.array_equal(found.proven, np.abs(found.axes[0]) > 1.5) and "nothing is proven" in repr(found)
    with pytest.raises(fs.ModelError, match="give a step"):
        fs.certify(problem, fs.largest_efr(problem, grid=11))


@pytest.mark.parametrize(("form", "proofs"), [("pointwise", 1), ("soft", 0)])
def test_only_hard_rows_make_a_state_infeasible(form, proofs):
    problem = line("x + x**3 + u", ["x <= 1.8"], {"u": (-1, 1)}, kind="discrete").replace(cost="u**2")
    mpc = fs.MPC(1, form=form, weight=None if proofs else 10)
    found = fs.certify(problem, fs.feasibility_map(problem, mpc, grid=40, closed_loop=False))
    x = found.axes[0]
    assert len(found.certificates) == proofs
    assert np.array_equal((found.labels == fs.Label.INFEASIBLE) & found.proven, (x + x**3 > 2.8) * (x < 1.8) * proofs)


def test_the_commands(feasym):
    fs.save(van_der_pol(), "oscillator.toml")
    made = json.loads(feasym("certify", "oscillator.toml", "--lyapunov", QUADRATIC, "--json").stdout)
    assert json.loads(feasym("check", made["files"][1], "--json").stdout)["level"] == made["level"]
    proof = fs.load_result(made["files"][1])
    fs.save(replace(proof, certificate=replace(proof.certificate, level=3.0)), "altered.npz")
    assert feasym("check", "altered.npz").returncode == 1
    assert feasym("check", "oscillator.toml").returncode == feasym("certify", "braking").returncode == 2
    refuted = feasym("certify", "braking", "--barrier", "d >= v**2/20")
    assert refuted.returncode == 1 and "not valid" in refuted.stdout
    solved = json.loads(feasym("solve", "pendulum", "--degree", "2", "--certify", "--json").stdout)
    assert solved["proof"]["level"] > 0 and len(solved["files"]) == 5


def test_a_constraint_that_does_not_repeat_with_its_angle_is_refused():
    plant = fs.Plant({"a": {"range": ["-pi", "pi"], "periodic": True}}, {"u": (-1, 1)}, {"a": "sin(a) + u"}, step=0.1)
    problem = fs.Problem(plant, 0, ["-2 <= a <= 2"])
    with pytest.raises(fs.ModelError, match="repeat exactly"):
        fs.certify(problem, fs.largest_efr(problem, grid=11))


@pytest.mark.parametrize(("name", "truth"), [("braking", braking), ("unstable", unstable)])
def test_a_linear_plants_inner_set_is_its_polytope_at_any_budget(name, truth, tmp_path):
    problem = fs.load(name)
    found = fs.certify(problem, fs.largest_efr(problem, grid=11), budget=500)
    found = fs.load_result(fs.save(found, tmp_path / "proof.npz"))
    states = np.random.default_rng(0).uniform(*problem.plant.window.T, (2000, 2))
    inside = found.in_inner(states)
    assert np.array_equal(inside, truth(states) < 0)
    inputs, steps = found.proven_input(states[inside])
    after = fs.simulate(problem, lambda _: inputs, states[inside], problem.plant.dt).x[:, 1]
    assert (steps == 1).all() and found.in_inner(after).all()

    assert check(found)
    claim = found.certificates[-1]
    rejected(claim, inputs=0 * claim.inputs)
    rejected(claim, vertices=claim.vertices - [0.01, 0])
    rejected(claim, open_sides=np.ones((2, 2), bool))
    rejected(claim, radii=100 * claim.radii)
    denied(found, inner_polytope=replace(found.inner_polytope, b=found.inner_polytope.b + 0.01))


@pytest.mark.parametrize("level", ["max(x, 0)", "abs(x)"])
def test_the_checker_takes_a_root_at_zero(level):
    problem = line(f"u - sqrt({level})/2", ["-1 <= x <= 1"], {"u": (-1, 1)}, step=0.1, method="euler")
    found = fs.certify(problem, fs.largest_efr(problem, grid=21), budget=1000)
    assert found.in_inner([0]) and check(found)


def test_a_barrier_is_not_valid_where_its_angle_turns_over_into_danger():
    def turning(inputs):
        states = {"a": {"range": ["-pi", "pi"], "periodic": True}}
        return fs.Problem(fs.Plant(states, {"u": inputs}, {"a": "u"}, step=0.1))

    wrong = fs.certify(turning((-1, -0.5)), "a <= 1")
    assert -np.pi <= wrong.counterexample[0] < 0.05 - np.pi
    valid = fs.certify(turning((-1, 1)), "a <= 1")
    assert check(valid)
    rejected(valid.certificate, inputs=np.full_like(valid.certificate.inputs, -1))
