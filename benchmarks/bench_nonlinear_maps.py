"""Maps of nonlinear MPCs on one core, as the loops beside them are. Each time is of the first call in a process."""

import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from harness import fresh, row, timed
from solver_loop import SolverLoop, do_mpc_controller

import feasym as fs
from feasym.solvers.core.model import lowered

SLICES = {"dubins": {"theta": 0}, "limited_pendulum": None}
EVERY = 11  # the slow baselines run on every 11th node, and their time is scaled up


def ours(model, closed_loop):
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    problem, feasibility_map = fs.load(model), fs.feasibility_map
    seconds, region = timed(lambda: feasibility_map(problem, at=SLICES[model], closed_loop=closed_loop))
    return seconds, region.ifr.ravel().tolist(), (region.labels == fs.Label.ENDLESS).ravel().tolist()


def baseline(model, solver, steps, every):
    problem = fs.load(model)
    nodes = fs.feasibility_map(problem, 0, at=SLICES[model], closed_loop=False).states.reshape(101**2, -1)
    building, loop = timed(lambda: SolverLoop(problem, solver))
    solving, (ifr, efr) = timed(lambda: loop.regions(nodes[::every], steps))
    return building + every * solving, ifr, efr


def closed_loop_inputs(step, problem, start):
    x, inputs = np.array(start), []
    advance = lowered(problem).step
    seconds = []
    for _ in range(60):
        time, u = timed(lambda x=x: np.ravel(step(x)))
        x, inputs, seconds = advance(x[:, None], u[:, None])[:, 0], [*inputs, u], [*seconds, time]
    return np.mean(seconds[1:]), np.array(inputs)


def with_workers(count):
    problem = fs.load("limited_pendulum")
    with ProcessPoolExecutor(count, multiprocessing.get_context("spawn")) as executor:
        return timed(lambda: fs.feasibility_map(problem, grid=201, executor=executor).labels)


def slow_runs(rate):
    plant = fs.Plant({"x": (0, 1)}, {}, {"x": f"x + {rate}"}, kind="discrete")
    return timed(lambda: int(fs.feasibility_map(fs.Problem(plant, 0, ["x <= 1"]), grid=10_000).lost_at.max()))


def main():
    for model in SLICES:
        with tempfile.TemporaryDirectory() as empty:
            row(f"{model}, 101², empty disk cache", fresh(ours, model, True, XDG_CACHE_HOME=empty)[0][0])
        fresh(ours, model, False)
        times = {closed_loop: fresh(ours, model, closed_loop)[0] for closed_loop in (True, False)}
        for closed_loop, solver, every in ((True, "sqp", EVERY), (False, "ipopt", EVERY), (False, "sqp", 1)):
            mine, *found = times[closed_loop]
            theirs, *expected = baseline(model, solver, 200 * closed_loop, every)
            counts = [f"{sum(a[::every])} (peer {b.sum()})" for a, b in zip(found, expected, strict=True)]
            note = f"of {len(expected[0])} nodes: IFR {counts[0]}" + f", EFR {counts[1]}" * closed_loop
            row(f"{model}, 101², {'closed loop' if closed_loop else 'IFR'}", mine, f"{solver} loop", theirs, note)

    for model, start in (
        ("limited_pendulum", [-0.6, 0.9]),
        ("cart_pole", [0.5, 0.2, 0, 0]),
        ("double_integrator", [-4.5, 2]),
    ):
        problem = fs.load(model)
        mine, found = closed_loop_inputs(fs.controller(problem), problem, start)
        theirs, expected = closed_loop_inputs(do_mpc_controller(problem).make_step, problem, start)
        row(
            f"{model}, one controller step",
            mine,
            "do-mpc",
            theirs,
            f"inputs within {np.abs(found - expected).max():.0e}",
        )

    (one, expected), (two, found) = with_workers(1), with_workers(2)
    row(
        "limited_pendulum, 201², two worker processes",
        two,
        "one",
        one,
        f"same labels: {np.array_equal(found, expected)}",
    )
    for rate in (1e-3, 1e-4):
        (seconds, steps), memory = fresh(slow_runs, rate)
        row(f"10,000 runs of up to {steps:,} steps", seconds, note=f"{memory:.0f} MB")
