"""Each job as a Python call and as a command, with its peer where one does the same job.

`size` is 0 for small and 1 for large. A job gives its command's words, its call and a function that puts the call's
answer in a few words. A peer gives the seconds that it takes to set up and to run, and its answer.
"""

import tempfile
from pathlib import Path

import numpy as np
from harness import timed

import feasym as fs

GRID, STEPS, DEGREE, RESOLUTION, RUNS = (21, 101), (50, 2000), (2, 6), (21, 101), (100, 2000)
MOST_FOLLOWED = 40  # answers are compared on this many random nodes; a loop's time is scaled up from a batch


def start_of(problem):
    return problem.plant.window @ [0.45, 0.55]


def unconstrained(problem):
    return problem.replace(constraints=())


def loop_of(problem):
    from solver_loop import SolverLoop

    return timed(lambda: SolverLoop(problem, "daqp" if problem.plant.is_linear else "sqp"))


def followed(count):
    return np.random.default_rng(0).permutation(count)[:MOST_FOLLOWED]


def map_job(problem, size, _):
    def answer(region):
        some = followed(region.labels.size)
        return f"IFR {region.ifr.ravel()[some].sum()}, EFR {region.efr.ravel()[some].sum()} of {len(some)}"

    return ["map", "--grid", GRID[size]], lambda: fs.feasibility_map(problem, grid=GRID[size]), answer


def map_peer(problem, size):
    nodes = fs.feasibility_map(problem, 0, grid=GRID[size], closed_loop=False).states.reshape(-1, len(problem.plant.x))
    (building, loop), some = loop_of(problem), followed(len(nodes))
    batch = np.random.default_rng(1).permutation(len(nodes))[: 1024 if problem.plant.is_linear else 256]
    seconds, (ifr, efr) = timed(lambda: loop.regions(nodes[batch]))[0], loop.regions(nodes[some])
    return "CasADi loop", building, seconds * len(nodes) / len(batch), f"{ifr.sum()}, {efr.sum()}"


def simulate_job(problem, size, _):
    start, duration = start_of(problem), STEPS[size] * problem.plant.dt
    words = ["simulate", "--x0=" + ",".join(map(str, start)), "--duration", duration]
    return words, lambda: fs.simulate(problem, None, start, duration), lambda run: f"x₁ {run.x[10, 0]:.5g} at step 10"


def simulate_peer(problem, size):
    """The quick loop, or do-mpc if that loses the run."""
    from solver_loop import do_mpc_controller

    building, loop = loop_of(problem)
    plan = np.clip(0.0, loop.low, loop.high)[:, None]

    def quick(state):
        plan[:], solved = loop.solve(state, plan)
        return plan[: loop.width] if solved[0] else np.nan

    def run(control, steps):
        states = [start_of(problem)[:, None]]
        while len(states) <= steps and np.isfinite(states[-1]).all():
            states.append(loop.step(states[-1], control(states[-1])).full())
        return states

    seconds, states = timed(lambda: run(quick, STEPS[size]))
    if np.isfinite(states[-1]).all():
        return "CasADi loop", building, seconds, f"{states[10][0, 0]:.5g}"
    building, mpc = timed(lambda: do_mpc_controller(problem))
    mpc.u0 = problem.plant.bounds.mean(1)
    mpc.x0 = start_of(problem)
    mpc.set_initial_guess()
    seconds, states = timed(lambda: run(mpc.make_step, STEPS[size]))
    return "do-mpc", building, seconds, f"{states[10][0, 0]:.5g}"


def set_nodes(problem, size):
    """With three states, the peer would take a quarter of an hour for 101 nodes."""
    return min(GRID[size], 41) if len(problem.plant.x) > 2 else GRID[size]


def largest_job(problem, size, _):
    def answer(region):
        return f"{region.efr.mean():.1%} inside, {region.unknown.mean():.1%} unknown"

    count = set_nodes(problem, size)
    return ["largest", "--grid", count], lambda: fs.largest_efr(problem, grid=count), answer


def largest_peer(problem, size):
    from set_peers import reachability

    *seconds, safe = reachability(problem, set_nodes(problem, size), 5 * problem.plant.dt)
    return "hj-reachability", *seconds, f"{safe.mean():.1%}"


def closed_loop_cost(problem, policy):
    return f"cost {fs.simulate(problem, policy, start_of(problem), 200 * problem.plant.dt, on_failure='stop').cost:.4g}"


def solve_job(problem, size, _):
    free = unconstrained(problem)
    words = ["solve", "--degree", DEGREE[size]]
    return words, lambda: fs.solve_hjb(free, degree=DEGREE[size]), lambda law: closed_loop_cost(free, law.policy)


def constrain_job(problem, size, _):
    words = ["constrain", "--grid", GRID[0], "--resolution", RESOLUTION[size] // (len(problem.plant.x) - 1)]
    return (
        words,
        lambda: fs.solve_constrained(problem, grid=GRID[0], resolution=words[-1]),
        lambda law: closed_loop_cost(problem, law),
    )


def certify_job(problem, size, _):
    def call():
        return fs.certify(problem, fs.largest_efr(problem, grid=GRID[size]))

    return ["largest", "--grid", GRID[size], "--certify"], call, lambda region: f"{region.proven.mean():.1%} proven"


def export_job(problem, _, folder):
    return ["export", "--target", "c"], lambda: fs.export(problem, folder, target="c"), lambda _: "verified"


def report_job(problem, _, folder):
    return ["report"], lambda: fs.report(problem, folder / "report.html"), lambda _: ""


def learn_job(problem, size, folder):
    if not (log := folder / f"log{size}.csv").exists():
        fs.save(fs.collect(problem, runs=RUNS[size]), log)
    return (
        ["learn", log, "--degree", 6],
        lambda: fs.learn_hjb(problem, fs.read_log(log, problem), degree=6),
        lambda law: f"cost {fs.simulate(problem, law, [3, 3], 30).cost:.4g}",
    )


def learn_peer(problem, size):
    from bench_hjb import plain_bias_pi

    log = fs.collect(problem, runs=RUNS[size])
    with tempfile.TemporaryDirectory() as folder:
        path = fs.save(log, Path(folder) / "log.csv")
        seconds, (_, law) = timed(lambda: (np.loadtxt(path, delimiter=",", skiprows=1), plain_bias_pi(log, 6)))
    return "plain NumPy", 0.0, seconds, f"{fs.simulate(problem, law, [3, 3], 30).cost:.4g}"


def consensus_job(problem, *_):
    return (
        ["consensus", "--gain", 0],
        lambda: fs.solve_consensus(problem, gain=0),
        lambda found: f"the leader ends at {found.trajectory.x[-1, 0, 0]:.5g}",
    )


def consensus_peer(*_):
    from bench_consensus import pycaputo_run

    seconds, x = timed(lambda: pycaputo_run(0.95, 0.001, 18_000, np.array([5, -3, -1, 2.8])))
    return "pycaputo", 0.0, seconds, f"{x[-1, 0]:.5g}"
