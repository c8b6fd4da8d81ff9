"""Learning against the paper's regression in plain NumPy, a long log's memory, and solving against IPOPT."""

import tempfile
import time
from pathlib import Path

import casadi as ca
import numpy as np
from harness import fresh, row, timed

import feasym as fs
from feasym.solvers.core.model import lowered

STARTS = {"two_link_arm": ([-np.pi / 4, -np.pi / 4, 0, 0], 1.0), "satellite": ([-0.5, 0.5, 0.5, 0.5, 0, 0, 0], 12.0)}
SAMPLES_A_RUN = 49


def plain_bias_pi(log, degree, gamma=6.0):
    """The paper's regression for the pendulum's cost, one window a run, with the features evaluated only once."""
    t, u = log.t.reshape(-1, SAMPLES_A_RUN), log.u.reshape(-1, SAMPLES_A_RUN)
    x = log.x.reshape(*t.shape, 2)

    def monomials(x, lowest, highest):
        powers = [(total - k, k) for total in range(lowest, highest + 1) for k in range(total + 1)]
        return np.stack([x[..., 0] ** i * x[..., 1] ** j for i, j in powers], axis=-1)

    phi, psi, q = monomials(x, 2, degree), monomials(x, 1, degree - 1), (x**2).sum(-1)
    simpson = np.r_[1, np.tile([4, 2], SAMPLES_A_RUN // 2)[:-1], 1] * (t[0, 1] - t[0, 0]) / 3
    emphasis = 1 / (q @ simpson + 0.01 * (q @ simpson).mean())
    critic, actor = np.zeros(phi.shape[-1]), np.zeros(psi.shape[-1])
    for _ in range(1000):
        fading, policy = np.exp(-gamma * (t - t[:, :1])), psi @ actor
        actor_columns = 2 * (psi * (fading * (u - policy) * simpson)[..., None]).sum(1)
        matrix = np.hstack([fading[:, -1:] * phi[:, -1] - phi[:, 0], actor_columns]) * emphasis[:, None]
        target = -(fading * (q + policy**2 + gamma * phi @ critic)) @ simpson * emphasis
        scales = np.linalg.norm(matrix, axis=0)
        before, (critic, actor) = critic, np.split(np.linalg.lstsq(matrix / scales, target)[0] / scales, [len(critic)])
        if np.linalg.norm(phi[:, 0] @ (critic - before)) < 1e-8 * np.linalg.norm(phi[:, 0] @ critic):
            return lambda states: monomials(states, 1, degree - 1) @ actor
    raise RuntimeError("The plain regression did not converge.")


def learning(samples):
    problem = fs.load("pendulum")
    log = fs.collect(problem, runs=-(-samples // SAMPLES_A_RUN))
    ours, solution = timed(lambda: fs.learn_hjb(problem, log, degree=6), 3)
    theirs, plain = timed(lambda: plain_bias_pi(log, 6), 3)
    costs = " and ".join(f"{fs.simulate(problem, law, [3, 3], 30).cost:.3f}" for law in (solution, plain))
    row(f"learn degree 6, {len(log):,} samples", ours, "plain NumPy", theirs, f"costs {costs}")


def learn_from_file(path):
    problem = fs.load("pendulum")
    return timed(lambda: fs.learn_hjb(problem, fs.read_log(path, problem)).name)


def long_log(samples):
    log = fs.collect(fs.load("pendulum"), runs=-(-samples // SAMPLES_A_RUN))
    with tempfile.TemporaryDirectory() as folder:
        (seconds, name), memory = fresh(learn_from_file, str(fs.save(log, Path(folder) / "log.csv")))
    row(f"read and learn, {len(log):,} CSV rows", seconds, note=f"{name}; peak memory {memory:.0f} MB")


def near_unit_quaternions(count=4096):
    random = np.random.default_rng(0)
    q = random.normal([1.5, 0, 0, 0], 0.7, (count, 4))
    q *= random.uniform(0.95, 1.05, (count, 1)) / np.linalg.norm(q, axis=1, keepdims=True)
    return np.hstack([q - [1, 0, 0, 0], random.uniform(-0.5, 0.5, (count, 3))])[q[:, 0] > 0.3]


def solve(name, degree):
    """In a fresh process, with the solver's imports counted."""
    problem, points = fs.load(name), near_unit_quaternions() if name == "satellite" else None
    start = time.perf_counter()
    solution = fs.solve_hjb(problem, degree=degree, points=points)
    return time.perf_counter() - start, fs.simulate(problem, solution, STARTS[name][0], 40).cost


def shooting(name, intervals):
    """A function that solves one open-loop trajectory from a cold start, and gives its cost."""
    problem, (start, duration) = fs.load(name), STARTS[name]
    plant, h = problem.plant, duration / intervals
    model = lowered(problem)
    x, u = model.x, model.u
    rates = ca.Function("rates", [x, u], [model.lower(map(plant.bind, (*plant.f, problem.cost.stage)))])
    slopes = [rates(x, u)]
    for share in (0.5, 0.5, 1):
        slopes.append(rates(x + share * h * slopes[-1][:-1], u))
    change = h / 6 * (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3])
    states, inputs = ca.SX.sym("X", len(plant.x), intervals + 1), ca.SX.sym("U", len(plant.u), intervals)
    after, costs = ca.Function("step", [x, u], [x + change[:-1], change[-1]]).map(intervals)(states[:, :-1], inputs)
    gaps = ca.veccat(states[:, 0] - ca.DM(start), after - states[:, 1:])
    options = {"print_time": False, "ipopt.print_level": 0, "ipopt.sb": "yes", "error_on_fail": True}
    solver = ca.nlpsol("shooting", "ipopt", {"x": ca.veccat(states, inputs), "f": ca.sum2(costs), "g": gaps}, options)
    return lambda: float(solver(x0=0, lbg=0, ubg=0)["f"])


def main(samples=100_000, rows=1_000_000, intervals=400):
    learning(samples)
    long_log(rows)
    for name, degree in (("two_link_arm", 6), ("satellite", 4)):
        (ours, cost), _ = fresh(solve, name, degree)
        optimum = shooting(name, intervals)()
        row(f"solve {name}, degree {degree}", ours, note=f"cost {cost:.4f}; IPOPT's open-loop optimum {optimum:.4f}")


if __name__ == "__main__":
    main()
