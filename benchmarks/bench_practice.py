"""The five practical models: a slice against solver loops, and the reactor's closed loop against do-mpc."""

from functools import partial

import numpy as np
from harness import row, timed
from solver_loop import SolverLoop, do_mpc_controller

import feasym as fs
from feasym.solvers.core.model import lowered

SLICES = {
    "reactor": {"C_b": 0.6, "T_K": 130},
    "lane_keeping": {"distance": 0},
    "quadrotor": {"pitch": 0, "vx": 2.5, "vz": 0, "spin": 0},
    "building": {"heater": 22},
    "robot": {"heading": 0},
}
GRID, FOLLOWED = 15, 10  # the loops follow this many random nodes, and their time is scaled up


def closed_loop(step, problem):
    model, x, cost, seconds = lowered(problem), np.array([[0.8], [134.14], [0.5], [130], [30], [-6000]]), 0.0, []
    for _ in range(50):
        time, u = timed(lambda x=x: np.reshape(step(x[:, 0]), (-1, 1)))
        x, cost, seconds = model.step(x, u), cost + model.stage(x, u).item(), [*seconds, time]
    return np.mean(seconds[1:]), cost


def main():
    for name, at in SLICES.items():
        problem = fs.load(name)
        fs.feasibility_map(problem, grid=2, at=at, duration=problem.plant.dt)
        ours, region = timed(lambda problem=problem, at=at: fs.feasibility_map(problem, grid=GRID, at=at))
        nodes = region.states.reshape(GRID**2, -1)
        some = np.random.default_rng(0).permutation(len(nodes))[:FOLLOWED]
        for solver in ("sqp", "ipopt"):
            loop = SolverLoop(problem, solver)
            found = loop.regions(nodes, 0)[0]
            theirs, (_, lasting) = timed(partial(loop.regions, nodes[some]))
            note = f"IFR {region.ifr.sum()} (peer {found.sum()}), we miss {(found & ~region.ifr.ravel()).sum()}"
            note += f"; EFR of {FOLLOWED} nodes {region.efr.ravel()[some].sum()} (peer {lasting.sum()})"
            row(f"{name}, {GRID}² slice", ours, f"{solver} loop", theirs * len(nodes) / FOLLOWED, note)

    problem = fs.load("reactor")
    (ours, cost), (theirs, peer) = (
        closed_loop(s, problem) for s in (fs.controller(problem), do_mpc_controller(problem).make_step)
    )
    row("reactor, one controller step", ours, "do-mpc", theirs, f"closed-loop cost {cost:.6f}; peer {peer:.6f}")
