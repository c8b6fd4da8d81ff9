"""The Caputo stepper beside pycaputo, its growth with steps and edges, and learning."""

import numpy as np
import scipy.sparse
from harness import fresh, row, timed

import feasym as fs

EXAMPLE = "intermittent_consensus"


def pycaputo_run(order, step, steps, start):
    """The example with no control, by the predictor and corrector that keep the whole past."""
    from pycaputo.controller import make_fixed_controller
    from pycaputo.derivatives import CaputoDerivative
    from pycaputo.events import StepCompleted
    from pycaputo.fode.caputo import PECE
    from pycaputo.stepping import evolve

    method = PECE(
        ds=(CaputoDerivative(order),) * len(start),
        control=make_fixed_controller(step, tstart=0.0, nsteps=steps),
        source=lambda t, x: np.tanh(x) - 2 * np.sin(x),
        y0=(start,),
        corrector_iterations=1,
    )
    return np.array([event.y for event in evolve(method, dtinit=step) if isinstance(event, StepCompleted)])


def lasting(steps, step=0.001):
    problem = fs.load(EXAMPLE)
    network = problem.network.replace(duration=steps * step)
    return problem.replace(plant=problem.plant.replace(step=step), network=network)


def ring(followers, heard, steps):
    """Each follower hears the next few, and every tenth hears the leader."""
    listeners = np.repeat(np.arange(followers), heard)
    speakers = (listeners + np.tile(np.arange(1, heard + 1), followers)) % followers
    adjacency = scipy.sparse.coo_array((np.full(len(speakers), 1 / heard), (listeners, speakers)))
    starts, pinning = np.random.default_rng(0).uniform(4, 8, followers), 1.0 * (np.arange(followers) % 10 == 0)
    problem = lasting(steps)
    return problem.replace(network=problem.network.replace(adjacency=adjacency, pinning=pinning, followers=starts))


def timed_ring(followers, heard, steps):
    fs.solve_consensus(ring(followers, heard, 10), gain=1.5)
    problem = ring(followers, heard, steps)
    seconds, solution = timed(lambda: fs.solve_consensus(problem, gain=1.5))
    return seconds, solution.trajectory.events


def beside_pycaputo(steps):
    problem, start = lasting(steps), np.array([5, -3, -1, 2.8])
    theirs, answer = timed(lambda: pycaputo_run(0.95, 0.001, steps, start))
    exact = fs.solve_consensus(lasting(16 * steps, 0.001 / 16), gain=0, samples=steps + 1).trajectory.x[..., 0]
    jobs = {
        "solve_consensus(gain=0)": lambda: fs.solve_consensus(problem, gain=0).trajectory.x[..., 0],
        "simulate": lambda: fs.simulate(problem, 0, start[:, None], steps * 0.001).x[..., 0].T,
    }
    for name, job in jobs.items():
        ours, x = timed(job, 5)
        errors = [np.abs(found[: len(answer)] - exact[: len(answer)]).max() for found in (x, answer)]
        note = "errors against a 16 times finer step: ours {:.1e}, theirs {:.1e}".format(*errors)
        row(f"{name}, 4 agents, {steps:,} steps", ours, "pycaputo PECE", theirs, note)


def growth(scale):
    sizes = [(3, 2, 10**4), (3, 2, 10**5), (3, 2, 10**6), (10, 4, 10**4), (100, 4, 10**4), (1000, 4, 10**4)]
    for followers, heard, steps in [*sizes, (1000, 40, 10**4), (1000, 4, 10**5)]:
        steps = round(steps * scale)
        (seconds, events), memory = fresh(timed_ring, followers, heard, steps)
        each = 1e9 * seconds / (steps * (followers + 1))
        note = f"{each:.0f} ns an agent and step, {memory:.0f} MB, {events:,} events"
        row(f"{followers:,} followers, {followers * heard:,} edges, {steps:,} steps", seconds, note=note)


def learning(starts):
    jobs = [(EXAMPLE, {}), (EXAMPLE, {"method": "actor-critic"}), ("triggered_consensus", {"deadline": 3})]
    for name, options in [*jobs, (EXAMPLE, {"starts": starts})]:
        problem = fs.load(name)
        fs.solve_consensus(problem, gain=0)
        seconds, solution = timed(lambda problem=problem, options=options: fs.solve_consensus(problem, **options))
        note = f"cost {solution.cost:.4g}, consensus at {solution.consensus_time}, {len(solution.triggers)} events"
        row(", ".join([f"learn {name}", *(f"{key} {value}" for key, value in options.items())]), seconds, note=note)


def main(scale=1.0):
    beside_pycaputo(round(18_000 * scale))
    growth(scale)
    fs.solve_consensus(lasting(100))  # compiles the backward sweep
    learning(max(1, round(16 * scale)))
