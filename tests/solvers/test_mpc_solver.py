"""The MPC's program is solved, or the failure is reported. `make test-convex` draws more convex problems."""

import os
import subprocess
import sys
from pathlib import Path

import casadi as ca
import numpy as np
import pytest
from convex_problems import KINDS, Convex
from scipy.linalg import block_diag, expm

import feasym as fs
from feasym import MPC, Label
from feasym.codegen import cache
from feasym.solvers.control.mpc.ocp import OCP
from feasym.solvers.control.mpc.sqp.code import Code
from feasym.solvers.control.mpc.sqp.workspace import SOLVE_BATCH, Workspace
from feasym.solvers.core.model import lowered
from feasym.symbolic.rows import virtual_rows

PLANTS = Path(__file__).parents[2] / "benchmarks" / "plants"
SHIFT = fs.Plant({"x": (-5, 5), "v": (-2, 2)}, {"u": (-0.5, 0.5)}, {"x": "x + v", "v": "v + u"}, kind="discrete")
UNIT = dict.fromkeys("abcd", (-1, 1)), dict.fromkeys("pqr", (-1, 1))
TURN = "b**2 + c**2 + d**2 + 0.1*(p**2 + q**2 + r**2)"


@pytest.mark.parametrize("seed", range(int(os.environ.get("FEASYM_PROBLEMS", len(KINDS)))))
def test_a_convex_problem_is_solved(seed):
    problem = Convex.draw(seed + 16)
    (first, converged), best = problem.solved(), problem.optimum()
    assert (first is None) == (best is None)
    if best is None:
        assert converged in (1, 2)  # infeasible, and not undecided
    else:
        assert converged and problem.optimum(first) <= best * (1 + 1e-6)


@pytest.mark.parametrize(("horizon", "start", "best"), [(50, [0, np.pi, 0, 0], 44886.15), (100, [0, 0.3, 0, 0], None)])
def test_ipopt_gains_nothing_on_a_cart_pole(horizon, start, best):
    """`best` is the least cost that fatrop and IPOPT find for the swing-up."""
    problem = fs.load(PLANTS / "cartpole_50ms.toml")
    model, controller = lowered(problem), fs.controller(problem, MPC(horizon))
    run = fs.simulate(problem, MPC(horizon), start, 3)
    controller(start)
    step = ca.Function("step", [model.x, model.u], [model.bound(model.next_state)])
    opti, weights = ca.Opti(), ca.diag([1000, 1000, 0.01, 0.01])
    X, U = opti.variable(4, horizon + 1), opti.variable(1, horizon)
    opti.subject_to([X[:, 0] == start, ca.vec(X[:, 1:] - step.map(horizon)(X[:, :-1], U)) == 0])
    opti.subject_to([opti.bounded(-80, U, 80), opti.bounded(-2, X[0, :], 2)])
    opti.minimize(cost := ca.sum1(ca.vec(weights @ X**2)) + ca.sumsqr(U) / 100)
    opti.set_initial(X, np.pad(run.x, [(0, 60), (0, 0)])[: horizon + 1].T)
    opti.set_initial(U, controller.plan.T)
    opti.solver("ipopt", {"print_time": False}, {"print_level": 0, "sb": "yes", "tol": 1e-10, "mu_init": 1e-6})
    found = opti.solve()
    assert controller.converged and not run.unconverged
    assert controller.plan[:, 0] == pytest.approx(found.value(U), abs=1e-3)
    assert run.cost == pytest.approx(best or found.value(cost), rel=1e-4)


@pytest.mark.parametrize("horizon", [60, 200])
def test_an_unstable_plant_follows_its_reference_at_any_horizon(horizon):
    F = expm(0.1 * np.array([[0, 1, 0], [24.5, -4, 1 / 0.048], [0, 0, 0]]))
    A, B = block_diag(F[:2, :2], 1), np.r_[F[:2, 2], 0][:, None]
    Q, P = np.array([[1, 0, -1], [0, 0.1, 0], [-1, 0, 1]]), np.zeros((3, 3))
    for _ in range(horizon):
        K = B.T @ P @ A / (1 + B.T @ P @ B)
        P = Q + K.T @ K + (A - B @ K).T @ P @ (A - B @ K)
    states, dynamics = {"q": (-0.5, 0.5), "w": (-2, 2)}, {"q": "w", "w": "24.5*q - 4*w + u/0.048"}
    plant = fs.Plant(states, {"u": (-1.5, 1.5)}, dynamics, step=0.1, signals={"r": (-0.3, 0.3)})
    problem = fs.Problem(plant, "(q - r)**2 + 0.1*w**2 + u**2", ["abs(q) <= 0.6"], MPC(horizon))
    right = np.linalg.matrix_power(A - B @ K, 50) @ [0, 0, 0.2]
    assert fs.simulate(problem, None, [0, 0], 5, signals={"r": 0.2}).x[-1] == pytest.approx(right[:2], abs=1e-10)


def test_an_unstable_plant_has_plans_far_from_the_origin():
    """A PD law keeps these pendulums upright, and u = 1 - f(x) holds the scalar plant at 1."""
    dynamics = {"a": "w", "w": "-32.7*sin(a) + u"}
    plant = fs.Plant({"a": (2.5, 3.8), "w": (-3, 3)}, {"u": (-15, 15)}, dynamics, step=0.05, method="euler")
    problem = fs.Problem(plant, "(a - pi)**2 + 0.1*w**2 + 0.01*u**2", ["2.6 <= a <= 3.7"])
    points = np.random.default_rng(0).uniform(-1, 1, (6, 2)) * [0.15, 0.4] + [np.pi, 0]
    assert fs.feasibility_map(problem, MPC(200), points=points).efr.all()
    plant = fs.Plant({"x": (-2, 2)}, {"u": (-1, 1)}, {"x": "0.5*x + 0.5*x**3 + u"}, kind="discrete")
    problem, points = fs.Problem(plant, "u**2", ["0.8 <= x <= 1.3"]), np.linspace(0.85, 1.25, 6)[:, None]
    assert fs.feasibility_map(problem, MPC(40), points=points, closed_loop=False).ifr.all()


@pytest.mark.parametrize("options", [{}, {"solver": "ipopt"}])
def test_a_one_norm_cost_has_its_vertex(options):
    """By hand, the inputs -0.5, 0, 0.5 cost 4.5 in all."""
    problem = fs.Problem(SHIFT, "abs(x) + abs(v) + abs(u)", ["abs(x) <= 5"], MPC(10, **options))
    assert fs.simulate(problem, None, [1, 0], 10).cost == pytest.approx(4.5, abs=1e-6)


@pytest.mark.parametrize("cost", ["abs(x) + abs(v) + abs(u)", "max(abs(x), 2*abs(v), abs(u))"])
def test_a_linear_plant_with_a_norm_for_a_cost_has_a_proven_ifr(cost):
    kinked, square = (fs.feasibility_map(fs.Problem(SHIFT, c, ["abs(x) <= 4"]), MPC(6), grid=7) for c in (cost, "u**2"))
    assert np.array_equal(kinked.ifr, square.ifr) and kinked.efr.any() and kinked.proven[~kinked.ifr].all()


def test_a_linear_cost_leaves_no_state_unknown():
    A, B = np.eye(4) + 0.2 * np.eye(4, k=1), np.array([[0.27], [-0.07], [0.21], [-0.82]])
    plant = fs.from_matrices(A, B, {f"x{i}": (-2, 2) for i in range(4)}, {"u": (-1, 1)}, kind="discrete")
    problem = fs.Problem(plant, "x0 + 0.01*u", [f"-2 <= x{i} <= 2" for i in range(4)], MPC(100))
    assert fs.feasibility_map(problem, points=[[-0.089, 0.046, 0.089, 0.068]], closed_loop=False).ifr.all()


def test_a_prediction_wraps_as_the_plant_does():
    def heading(low, turning):
        return fs.Plant(
            {"th": {"range": (low, f"{low} + 2*pi"), "periodic": True}}, {"w": turning}, {"th": "w"}, step=0.1
        )

    sector = fs.Problem(heading("0", (-1, 1)), "(w - 1)**2", ["th >= 0.5"], MPC(5))
    assert fs.simulate(sector, None, [6.0], 10).x[-1, 0] == pytest.approx(2 * np.pi, abs=1e-6)
    assert fs.feasibility_map(sector, points=[[6.0], [1.0]]).efr.all()
    assert fs.feasibility_map(
        fs.Problem(heading("-pi", (1, 2)), "w**2", ["abs(th) <= pi"]), MPC(5), points=[[3]]
    ).ifr.all()
    short_way = fs.simulate(fs.Problem(heading("-pi", (-1, 1)), "wrap(th - 3.1)**2 + w**2/100"), MPC(5), [-3], 3)
    assert short_way.u.max() < 1e-9 and short_way.x[-1, 0] == pytest.approx(3.1)


def test_a_cost_that_jumps_at_the_seam_is_pointed_out(feasym):
    for cost, jumps in (("(theta - 3.1)**2", True), ("wrap(theta - 3.1)**2", False)):
        fs.save(fs.load("dubins").replace(cost=f"omega**2 + {cost}"), "car.toml")
        for words in (["show"], ["map", "--grid", "2", "--no-closed-loop"]):
            assert ("write wrap(theta - goal)" in feasym(*words, "car.toml").stdout) == jumps


def test_an_equality_that_the_plant_keeps_by_itself_changes_nothing():
    rates = ["-(b*p + c*q + d*r)/2", "(a*p + c*r - d*q)/2", "(a*q - b*r + d*p)/2", "(a*r + b*q - c*p)/2"]
    plant = fs.Plant(*UNIT, dict(zip("abcd", rates, strict=True)), step=0.1)
    controller = fs.controller(fs.Problem(plant, TURN, ["a**2 + b**2 + c**2 + d**2 == 1"], MPC(10)))
    assert controller([0.5] * 4) == pytest.approx([-1] * 3)
    with pytest.raises(fs.SolverError, match="cannot be met"):
        controller([0.6] * 4)


def test_a_removable_singularity_does_not_freeze_a_run():
    steps = [
        "a*k - s*(b*p + c*q + d*r)",
        "b*k + s*(a*p + c*r - d*q)",
        "c*k + s*(a*q - b*r + d*p)",
        "d*k + s*(a*r + b*q - c*p)",
    ]
    parts = {"n": "sqrt(p**2 + q**2 + r**2)", "k": "cos(n/20)", "s": "sin(n/20)/n"}
    plant = fs.Plant(*UNIT, dict(zip("abcd", steps, strict=True)), definitions=parts, kind="discrete")
    run = fs.simulate(fs.Problem(plant, TURN), MPC(10), [0.5] * 4, 150)
    assert np.abs(run.x[-1, 1:]).max() < 1e-3 and not run.unconverged


def test_a_plan_in_a_re_entrant_corner_is_optimal():
    plant = fs.Plant({"x": (-2, 2), "y": (-2, 2)}, {"u": (-3, 3), "v": (-3, 3)}, {"x": "u", "y": "v"}, kind="discrete")
    cost = fs.Cost("(u**2 + v**2)/1000", "(x - 1)**2 + (y - 1)**2")
    controller = fs.controller(fs.Problem(plant, cost, ["(x <= 0.2 and y <= 0.1) or x >= 9"], MPC(1)))
    assert controller([0, 0]) == pytest.approx([0.2, 0.1]) and controller.converged


def test_a_plan_that_is_not_optimal_is_reported():
    """The cost falls towards u = 0.5, and jumps up there. It has no minimum."""
    plant = fs.Plant({"x": (-1, 1)}, {"u": (0, 1)}, {"x": "x/2 + u/100"}, kind="discrete")
    problem = fs.Problem(plant, "x**2 + (u - 1)**2 + 5*floor(2*u)", [], MPC(2))
    controller = fs.controller(problem)
    assert controller([0.5]) == pytest.approx([0.5], abs=0.01) and not controller.converged
    run, region = fs.simulate(problem, None, [0.5], 3), fs.feasibility_map(problem, points=[[0.5]])
    assert run.unconverged == 3 and "3 plans not optimal" in repr(run)
    assert region.unknown.all() and region.ifr.all() and "no start made optimal" in str(region.explain([0.5]))


def test_a_limit_on_iterations_maps_the_controller_that_stops_early():
    problem, start = fs.load("cart_pole"), [0.5, 0.3, 0, 0]
    full, hasty = fs.controller(problem), fs.controller(problem, problem.mpc.replace(iterations=1))
    full(start), hasty(start)
    assert full.converged and full.iterations > 1 and not hasty.converged and hasty.iterations == 1
    assert np.abs(full.plan - hasty.plan).max() > 1e-3
    assert fs.feasibility_map(problem, hasty, points=[start]).labels[0] == Label.ENDLESS


def test_a_run_has_the_same_bits_alone_and_in_a_lane():
    problem = fs.load("quadrotor")
    starts = np.random.default_rng(0).uniform([-3, 2.2, -0.3, 1, -1, -1], [-2, 3, 0.3, 2, 1, 1], (7, 6))
    together = fs.simulate(problem, None, starts, 2).x
    assert np.array_equal(together, [fs.simulate(problem, None, start, 2).x for start in starts])


@pytest.mark.parametrize("many", [False, True])
def test_a_tree_of_stages_is_solved(many):
    """The first input serves both branches, and each then meets its own disturbance."""
    plant = fs.Plant({"x": (-2, 2)}, {"u": (-9, 9)}, {"x": "2*x + u + w"}, kind="discrete", disturbances={"w": (-1, 1)})
    problem = fs.Problem(plant, fs.Cost("x**2 + u**2", "x**2"))
    code = Code(OCP(lowered(problem), virtual_rows(plant, (), MPC(2)), parents=(-1, 0, 0, 1, 2)))
    space, (before, after), status = Workspace(code, many=many), np.zeros((2, 1, code.starts[-1])), np.ones(1, np.int8)
    space.know(np.array([0, 1, -0.5, 0, 0.0]))
    space.solve(np.ones((1, 1)), before, after, status, 100)
    # The terms that are squared, as rows on [u0, u1, u2, 1].
    terms = np.array([*np.eye(3, 4), [1, 0, 0, 2], [1, 0, 0, 2], [2, 1, 0, 5], [2, 0, 1, 3.5]])
    assert (
        after[0, code.inputs[:, 0]] == pytest.approx(np.linalg.lstsq(terms[:, :3], -terms[:, 3])[0]) and not status[0]
    )


@pytest.mark.parametrize("solver", ["ipopt", "fatrop", "sqpmethod"])
def test_casadis_solvers_map_the_same_problem(solver):
    problem, points = fs.load("chen_allgower"), [[-0.683, -0.864], [0.9, 0.9]]
    ours, theirs = fs.controller(problem), fs.controller(problem, problem.mpc.replace(solver=solver))
    ours(points[0]), theirs(points[0])
    assert theirs.plan == pytest.approx(ours.plan, abs=1e-4) and theirs.converged and theirs.iterations > 0
    assert fs.feasibility_map(problem, theirs, points=points).labels.tolist() == [Label.ENDLESS, Label.INFEASIBLE]


def test_the_compiled_loop_is_kept_without_numba():
    fs.controller(fs.load("dubins"))([-2, 0.5, 0])
    assert cache.read(SOLVE_BATCH.key)


@pytest.mark.parametrize(
    ("first", "variables"),
    [("", {"NUMBA_DISABLE_JIT": "1"}), ("import sys; sys.modules['feasym.codegen.numba_internals'] = None", {})],
)
def test_nothing_needs_numbas_compiler_or_its_private_parts(first, variables, tmp_path):
    lines = [
        first,
        "import feasym as fs",
        "u = fs.controller(fs.load('dubins'))([-1.9, 0.1, 0])" if variables else "u = [1]",
        "plant = fs.Plant({'x': (0, 1)}, {}, {'x': '-x'}, kind='caputo', order=0.5, step=0.01)",
        "print(u[0], fs.simulate(fs.Problem(plant), None, [1], 1).x[-1, 0])",
    ]
    job = "\n".join(lines)
    environment = os.environ | variables | {"XDG_CACHE_HOME": str(tmp_path)}
    u, x = map(float, subprocess.check_output([sys.executable, "-c", job], env=environment).split())
    assert x == pytest.approx(0.42758, abs=1e-3)  # exp(1) erfc(1)
    assert not variables or u == pytest.approx(fs.controller(fs.load("dubins"))([-1.9, 0.1, 0])[0])


def test_an_optimum_on_a_kink_of_a_table_is_found():
    """With the table's value as the input, the problem is convex, and IPOPT gives this cost."""
    knots, values = [-1, -0.5, 0, 0.5, 1], [-1, -0.8, 0, 0.8, 1]
    window, table = {"x": (-5, 5), "v": (-2, 2)}, {"s": {"x": knots, "y": values}}
    plant = fs.Plant(window, {"u": (-1, 1)}, {"x": "v", "v": "s(u)"}, step=0.25, method="rk4", tables=table)
    problem = fs.Problem(plant, "x**2 + v**2 + 0.1*u**2", ["abs(x) <= 5"], MPC(10))
    controller, (x, v, cost) = fs.controller(problem), (3, 0, 0)
    controller([x, v])
    for u, a in zip(controller.plan[:, 0], np.interp(controller.plan[:, 0], knots, values), strict=True):
        x, v, cost = x + v / 4 + a / 32, v + a / 4, cost + x**2 + v**2 + u**2 / 10
    assert controller.converged and cost == pytest.approx(61.8499475, abs=1e-6)
    assert not fs.feasibility_map(problem, grid=5).unknown.any()


@pytest.mark.parametrize(
    ("rate", "bounds", "cost"),
    [
        ("sqrt(u) - sqrt(x)/2", (0, 4), "(x - 1)**2 + u/100"),
        ("max(-1, min(1, u))/4", (-3, 3), "(x - 1)**2 + u**2/1000"),
    ],
)
def test_a_root_or_a_clip_on_the_input_leaves_nothing_unknown(rate, bounds, cost):
    problem = fs.Problem(fs.Plant({"x": (0.1, 2)}, {"u": bounds}, {"x": rate}, step=0.2), cost, ["x >= 0.05"], MPC(20))
    assert fs.feasibility_map(problem, grid=7).efr.all()


@pytest.mark.parametrize("least", [0, -3])
def test_an_input_that_acts_by_its_square_is_not_left_at_zero(least):
    """There the cost has no gradient. The heater must be off while it is too hot, and then hold x = 1 by u² = 1."""
    plant = fs.Plant({"x": (0, 9)}, {"u": (least, 3)}, {"x": "0.8*x + 0.2*u**2"}, kind="discrete")
    run = fs.simulate(fs.Problem(plant, fs.Cost("(x - 1)**2", "(x - 1)**2")), MPC(3), [8], 20)
    assert run.x[:, 0] == pytest.approx(np.maximum(8 * 0.8 ** np.arange(21), 1), abs=1e-4)


@pytest.mark.parametrize("weight", [1e4, 1e7])
def test_a_heavy_soft_constraint_is_solved(weight):
    plant = fs.Plant({"x": (-5, 5), "v": (-2, 2)}, {"u": (-1, 1)}, {"x": "v", "v": "u"}, step=0.1)
    controller = fs.controller(
        fs.Problem(plant, "(x - 4)**2 + abs(u)", ["x <= 2", "abs(v) <= 1"]), MPC(40, weight=weight)
    )
    for state in ([0.1182, 1.8019], [3.277, -0.3632]):  # too fast, and too far: it must brake as hard as it can
        controller.reset()
        assert controller(state) == pytest.approx([-1]) and controller.converged


def test_too_large_a_stage_is_refused():
    states = {f"x{i}": (-1, 1) for i in range(150)}
    plant = fs.Plant(states, {"u": (-1, 1)}, {name: f"sin({name}) + u" for name in states}, kind="discrete")
    with pytest.raises(fs.ModelError, match="may have 150"):
        fs.controller(fs.Problem(plant, "u**2"), MPC(2))
