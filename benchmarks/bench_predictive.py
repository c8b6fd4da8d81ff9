"""The predictive filter on two quadrotors: long runs in a NumPy loop, and its set against the MPC's endless states.

Times are CPU time. The MPC is timed at the first states of the filtered run, and in its own runs from the window.
"""

import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

import feasym as fs

HEADER = ["plant", "measure", "result"]
PLANTS = Path(__file__).with_name("plants")
BLOCK = 250  # steps of one kind of input


def planar(x, u):
    _, _, th, vy, vz, om = x
    return np.array([vy, vz, om, -(9.81 + u[0]) * np.sin(th), (9.81 + u[0]) * np.cos(th) - 9.81, u[1]])


def spatial(x, u):
    (qw, qx, qy, qz), (wx, wy, wz), thrust = x[3:7], x[10:], u.sum()
    turn = np.array([[-qx, -qy, -qz], [qw, -qz, qy], [qz, qw, -qx], [-qy, qx, qw]]) @ x[10:] / 2
    push = thrust * np.array([2 * (qw * qy + qx * qz), 2 * (qy * qz - qw * qx), 1 - 2 * qx**2 - 2 * qy**2])
    torque = 15 * (u[1] - u[3]) - 0.8 * wy * wz, 15 * (u[2] - u[0]) + 0.8 * wx * wz, u @ [1, -1, 1, -1] / 0.9
    return np.concatenate([x[7:10], turn, push - [0, 0, 9.81], torque])


def rk4(rates, x, u, h=0.05):
    a = rates(x, u)
    b = rates(x + h / 2 * a, u)
    c = rates(x + h / 2 * b, u)
    return x + h / 6 * (a + 2 * b + 2 * c + rates(x + h * c, u))


# The rates, a state at rest, and the limit on the size of each state.
QUADROTORS = {
    "planar_quadrotor": (planar, np.zeros(6), np.array([1, 1, 0.5, np.inf, np.inf, np.inf])),
    "quadrotor13": (spatial, np.eye(13)[3], np.array([np.inf] * 7 + [2] * 3 + [6] * 3)),
}


def run(name, safe, steps, block=BLOCK):
    """The states, the share of steps with a step in, and the filter's time a step.

    The inputs are in turn random, held at a corner, and at the corner that drives the state nearest to a limit.
    """
    (rates, x, limits), random, (low, high) = QUADROTORS[name], np.random.default_rng(0), safe.problem.plant.bounds.T
    states, changed, spent = [x], 0, 0.0
    for k in range(steps):
        kind = k // block % 4
        if kind in (0, 2):
            wanted = random.uniform(low, high)
        elif kind == 1 and k % 50 == block % 50:
            wanted = np.where(random.random(len(low)) < 0.5, low, high)
        elif kind == 3:
            corners = np.where(random.random((4, len(low))) < 0.5, low, high)
            wanted = max(corners, key=lambda u, x=x: np.abs(rk4(rates, x, u, 0.2) / limits).max())
        start = time.process_time()
        u, stepped_in = safe.apply(x, wanted)
        spent, changed, x = spent + time.process_time() - start, changed + stepped_in, rk4(rates, x, u)
        states.append(x)
    return np.array(states), changed / steps, spent / steps


def mpc_time(problem, states, rates=None):
    """Of a step at each of these states; or, with `rates`, of the first 50 steps of its own runs from them."""
    spent, count, mpc = 0.0, 0, fs.controller(problem)
    mpc(np.array(states[0]))
    for x in states:
        for _ in range(50 if rates else 1):
            start, u = time.process_time(), None
            with suppress(fs.SolverError):
                u = mpc(x)
            if u is None:
                break
            spent, count = spent + time.process_time() - start, count + 1
            x = rk4(rates, x, u) if rates else x
    return spent / count


def coverage(problem, count):
    """Of random states of the window: where the MPC is endless, and the largest EFR. Quaternions have length 1."""
    states = np.random.default_rng(1).uniform(*problem.plant.window.T, (count, len(problem.plant.states)))
    if states.shape[1] == 13:
        states[:, 3:7] /= np.linalg.norm(states[:, 3:7], axis=1, keepdims=True)
    return fs.feasibility_map(problem, points=states, max_steps=1000).efr, fs.largest_efr(problem, points=states)


def main(steps=100_000):
    for (name, (rates, _, limits)), count in zip(QUADROTORS.items(), (5000, 2000), strict=True):
        problem = fs.load(PLANTS / f"{name}.toml")
        safe = fs.safety_filter(problem, "predictive")
        run(name, safe, 100)
        states, changed, spent = run(name, safe, steps)
        endless, largest = coverage(problem, count)
        same, own = mpc_time(problem, states[:BLOCK]), mpc_time(problem, largest.states[endless][:40], rates)
        results = {
            f"{steps:,} steps": f"{(np.abs(states) > limits).any(1).sum()} violations, steps in at {changed:.0%}",
            "time against the MPC at the same states": f"{spent / same:.1f}x",
            "time against the MPC in its own loop": f"{spent / own:.1f}x",
        }
        results["the MPC's endless states that it holds"] = f"{(endless & largest.efr).sum()} of {endless.sum()}"
        results["labels"] = ", ".join(f"{n} {label.name.lower()}" for label, n in largest.counts.items() if n)
        for measure, result in results.items():
            print(f"| {name} | {measure} | {result} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
