"""Maps of linear MPCs. Each time is of the first call in a fresh process, after the imports."""

import tempfile

import numpy as np
import sympy as sp
from harness import fresh, process, row, timed
from solver_loop import SolverLoop, do_mpc_controller

import feasym as fs


def random_plant(states, inputs, horizon):
    rng = np.random.default_rng(states)
    x, u = sp.Matrix(sp.symbols(f"x:{states}")), sp.Matrix(sp.symbols(f"u:{inputs}"))
    a = np.eye(states) + 0.2 * rng.normal(size=(states, states))
    after = (
        sp.Matrix(1.03 * a / np.abs(np.linalg.eigvals(a)).max()) * x
        + sp.Matrix(0.3 * rng.normal(size=(states, inputs))) * u
    )
    plant = fs.Plant(
        dict.fromkeys(x, (-2, 2)), dict.fromkeys(u, (-1, 1)), dict(zip(x, after, strict=True)), kind="discrete"
    )
    return fs.Problem(plant, x.dot(x) + u.dot(u), [abs(state) <= 3 for state in x], fs.MPC(horizon))


def job(model, horizon, size):
    if isinstance(model, str):
        return fs.load(model).replace(mpc=fs.MPC(horizon)), {"grid": size}
    return random_plant(*model, horizon), {"points": np.random.default_rng(0).uniform(-2, 2, (size, model[0]))}


def ours(*case):
    problem, states = job(*case)
    feasibility_map = fs.feasibility_map
    seconds, region = timed(lambda: feasibility_map(problem, **states))
    return seconds, int(region.ifr.sum()), int(region.efr.sum())


def baseline(*case):
    problem, states = job(*case)
    nodes = fs.feasibility_map(problem, [0] * len(problem.plant.u), closed_loop=False, **states).states
    seconds, (ifr, efr) = timed(lambda: SolverLoop(problem, "daqp").regions(nodes.reshape(-1, nodes.shape[-1])))
    return seconds, int(ifr.sum()), int(efr.sum())


def do_mpc_ifr(problem, states):
    mpc, found = do_mpc_controller(problem), 0
    for state in states:
        mpc.make_step(state)
        found += mpc.solver_stats["success"]
    return found


def main():
    for name, *case in [
        ("braking, N = 5, 201²", "braking", 5, 201),
        ("braking, N = 20, 201²", "braking", 20, 201),
        ("double integrator, 201²", "double_integrator", 3, 201),
        ("braking, N = 5, 21²", "braking", 5, 21),
        ("6 states, 2 inputs, N = 30, 300 points", (6, 2), 30, 300),
        ("4 states, 1 input, N = 10, 5,000 points", (4, 1), 10, 5000),
    ]:
        (mine, *found), (theirs, *expected) = fresh(ours, *case)[0], fresh(baseline, *case)[0]
        row(name, mine, "DAQP loop", theirs, f"IFR, EFR {found}; peer {expected}")

    problem = fs.load("double_integrator")
    mine, region = timed(lambda: fs.feasibility_map(problem, grid=21, closed_loop=False))
    theirs, found = timed(lambda: do_mpc_ifr(problem, region.states.reshape(-1, 2)))
    row("double integrator, IFR, 21²", mine, "do-mpc", theirs, f"{region.ifr.sum()}; peer {found}")

    for size in (317, 1001, 3163):
        (seconds, *_), memory = fresh(ours, "braking", 5, size)
        row(f"braking, {size}²", seconds, note=f"{seconds / size**2 * 1e6:.2f} µs a node, {memory:.0f} MB")

    with tempfile.TemporaryDirectory() as folder:
        mine, _ = timed(lambda: process("-m", "feasym", "map", "braking", "--out", folder), 5)
    theirs, _ = timed(lambda: process("-c", "import sympy, casadi, scipy, matplotlib.pyplot"), 5)
    row("`feasym map braking`, whole process", mine, "the imports alone", theirs)
