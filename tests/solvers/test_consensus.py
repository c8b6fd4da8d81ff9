"""Networks run and learned, against independent simulations and reference figures."""

import json
import math
import tracemalloc
from functools import cache

import numpy as np
import pytest
from scipy.linalg import expm

import feasym as fs
from feasym.solvers.consensus.costate import normal_equations
from feasym.solvers.consensus.kernels import Live
from feasym.solvers.consensus.paper import EventLearner
from feasym.solvers.consensus.policy import NetworkPolicy
from feasym.solvers.consensus.running import Course
from feasym.solvers.consensus.system import lowered_network
from feasym.solvers.consensus.trials import Training

FIRST, SECOND = fs.load("intermittent_consensus"), fs.load("triggered_consensus")
ADJACENCY, PINNING = np.array([[0, 0, 0.5], [2, 0, 0], [1, 0.3, 0]]), np.array([1.5, 0, 0])
H = np.diag(ADJACENCY.sum(1) + PINNING) - ADJACENCY
STARTS = np.array([[1, 0], [-1, 0.5], [2, 1], [0, -1.0]])
Q, R = np.array([1, 2, 0.5]), np.array([0.5, 1, 3])


def changed(problem, **keys):
    return problem.replace(network=problem.network.replace(**keys))


NO_FLOOR = changed(SECOND, trigger={"amplitude": 1, "decay": 0.95, "floor": 0})


def oscillators(force="-sin(p) + 0.3*cos(t)*v + f", bound=np.inf, order=0.8, **keys):
    """A directed, weighted network with two states, one input and weights of its own for each follower."""
    time = {"kind": "caputo", "order": order} if order else {}
    plant = fs.Plant({"p": (-3, 3), "v": (-3, 3)}, {"f": (-bound, bound)}, {"p": "v", "v": force}, step=0.005, **time)
    keys = {"weights": {"q": Q, "r": R}, "neighbour_weight": 0.5, "duration": 4} | keys
    network = fs.Network(ADJACENCY, PINNING, STARTS[0], STARTS[1:], **keys)
    return fs.Problem(plant, "q*p**2 + v**2 + half*f**2", parameters={"q": 1, "r": 1, "half": "r/2"}, network=network)


@cache
def learned():
    return fs.solve_consensus(FIRST)


@pytest.mark.parametrize(
    ("problem", "ends", "cost", "time"),
    [
        (FIRST, [6.80309, -6.79879, -0.00378, 6.79821], 7900, None),
        (SECOND, [4.73863, 4.72886, 4.71900, 4.70850, 4.74844], 4.831, 4.072),
    ],
)
def test_the_examples_with_no_control(problem, ends, cost, time):
    solution = fs.solve_consensus(problem, gain=0)
    assert solution.trajectory.x[-1, :, 0] == pytest.approx(ends, abs=1e-5)
    assert solution.cost == pytest.approx(cost, rel=1e-3)
    assert solution.consensus_time == time
    assert solution.best_gain.cost < solution.uncontrolled.cost == solution.cost


@pytest.mark.parametrize(
    ("problem", "gain", "delay", "cost", "time", "events"),
    [
        (FIRST, 1.5, None, 212.0, 5.52, 215),
        (FIRST, [0.95, 2.49, 1.78], None, 192.8, 5.31, 190),
        (SECOND, 0.3, None, 3.448, 3.70, 14),
        (SECOND, 0.3, 1, 4.499, 2.30, 11),
        (NO_FLOOR, 0.3, None, 3.448, 3.70, 230),
        (NO_FLOOR, 0.3, 0.3, 6.112, 1.97, 37),
    ],
)
def test_the_examples_with_fixed_gains(problem, gain, delay, cost, time, events):
    solution = fs.solve_consensus(problem, gain=gain, feedforward=delay)
    assert solution.cost == pytest.approx(cost, rel=1e-3)
    assert solution.consensus_time == pytest.approx(time, abs=0.01)
    assert len(solution.triggers) == pytest.approx(events, abs=2)
    assert solution.shortest_gap == pytest.approx(np.diff(solution.triggers).min())


def test_an_ordinary_network_runs_as_its_exact_sampling():
    trigger = {"relative": 0.1, "amplitude": 0.3, "decay": 1, "floor": 0.02}
    problem, gain = oscillators("-p + f", 2, None, period=1, rest=0.25, trigger=trigger), np.array([[1.0, 2.0]])
    run = fs.solve_consensus(problem, gain=gain).trajectory
    step = expm(0.005 * np.array([[0, 1, 0], [-1, 0, 1], [0, 0, 0.0]]))[:2]
    x, sampled, events, costs = STARTS, 0.0, [], np.zeros(3)
    for k in range(800):
        error, working = H @ (x[1:] - x[0]), k % 200 < 150
        threshold = max(0.1 * np.linalg.norm(error) + 0.3 * math.exp(-0.005 * k), 0.02)
        if k % 200 == 0 or (working and np.linalg.norm(sampled - error) > threshold):
            sampled = error
            events.append(0.005 * k)
        u = working * np.clip(-sampled @ gain[0], -2, 2)
        effort = R / 2 * u**2
        costs += 0.005 * (Q * error[:, 0] ** 2 + error[:, 1] ** 2 + effort + 0.5 * (ADJACENCY > 0) @ effort)
        x = np.column_stack([x, np.append(0, u)]) @ step.T
    assert run.triggers == pytest.approx(events)
    assert run.x[-1] == pytest.approx(x, abs=1e-4)
    assert run.costs == pytest.approx(costs, rel=1e-4)


def test_the_costate_gives_the_gradient():
    system, random = lowered_network(oscillators(bound=3, period=1, rest=0.2, deadline=2)), np.random.default_rng(0)
    shapes = (3, 1, 2), (3, 1, 4), (3, 4, 2), (3, 1, 2)
    policy = NetworkPolicy(*(random.uniform(0, 0.5, shape) for shape in shapes), delay=0.7)
    training = Training(Course(system, 4000), system.start[None])
    found = -training.course.h * normal_equations(training, policy, 0.5)[0]
    nudges = 1e-5 * np.eye(found.size).reshape(-1, *found.shape)
    merits = np.array([[training.score(policy.moved(e, sign)).merit(0.5) for sign in (-1, 1)] for e in nudges])
    assert found.ravel() == pytest.approx(np.diff(merits)[:, 0] / 2e-5, abs=0.01 * np.abs(found).max())


def test_learning_beats_the_best_common_gain():
    solution = learned()
    assert solution.cost <= 190
    assert solution.consensus_time <= 7
    assert (solution.best_gain.gain.item(), solution.best_gain.cost) == pytest.approx((1.53, 211.3), rel=0.015)
    assert (solution.uncontrolled.cost, solution.uncontrolled.consensus_time) == (pytest.approx(7900, rel=1e-3), None)
    assert fs.solve_consensus(SECOND).cost <= 3.42


def test_a_deadline_is_met_with_few_events():
    solution = fs.solve_consensus(SECOND, deadline=3)
    run = solution.trajectory
    assert run.distances[run.t >= 2.99].max() <= 0.1
    assert solution.consensus_time < 3
    assert len(solution.triggers) <= 20
    assert solution.cost <= 4


def test_a_deadline_is_met_against_a_long_memory():
    plant = FIRST.plant.replace(dynamics={"x": "sin(x) + u"}, order=0.3, step=0.01)
    network = FIRST.network.replace(leader=0.5, followers=[1, -1, 2], duration=10, rest=0, deadline=5)
    run = fs.solve_consensus(FIRST.replace(plant=plant, network=network)).trajectory
    assert run.distances[run.t >= 5].max() <= 0.1


def test_a_deadline_that_bounded_inputs_cannot_meet_fails():
    with pytest.raises(fs.SolverError, match=r"No policy was found that agrees by the deadline of 0\.2") as failure:
        fs.solve_consensus(oscillators(bound=1, duration=1, deadline=0.2))
    assert not failure.value.diagnostics.agreed[0]


def test_a_policy_from_many_starts_serves_new_ones():
    problem = FIRST.replace(plant=FIRST.plant.replace(step=0.025))
    solution = fs.solve_consensus(problem, starts=12)
    common = fs.solve_consensus(problem, gain=solution.best_gain.gain)
    unseen = np.random.default_rng(99).uniform(-5, 5, (200, 4))
    ours, theirs = ([each.run(start, samples=2) for start in unseen] for each in (solution, common))
    assert np.mean([run.consensus_time is not None for run in ours]) >= 0.9
    assert np.median([run.cost for run in ours]) < np.median([run.cost for run in theirs])


@pytest.mark.parametrize("method", ["costate", "actor-critic"])
def test_both_learners_improve_a_network_with_vector_states(method):
    solution = fs.solve_consensus(oscillators(order=None, tolerance=2, trigger={"relative": 0.05}), method=method)
    assert solution.cost < 0.98 * solution.best_gain.cost < solution.uncontrolled.cost
    assert solution.run().cost == solution.cost


def test_the_papers_update_descends_its_two_errors():
    system, random, rate = lowered_network(oscillators()), np.random.default_rng(1), 1e-7
    learner, (before, now) = EventLearner(system, random, rate), random.normal(size=(2, 3, 2))
    layers = [learner.readout, learner.hidden, learner.policy.outer, learner.policy.inner]
    paid, old = np.array([[0.3, 0.1], [0.2, 0.1], [0.5, 0.2]]), [layer.copy() for layer in layers]

    def squared_errors(readout, hidden, outer, inner):
        def value(error):
            u = -(outer @ np.tanh(inner @ error[..., None]))[..., 0]
            held = np.append(0, -(old[2] @ np.tanh(old[3] @ error[..., None])))[learner.heard]
            return (readout * np.tanh(hidden @ np.hstack([error, u, held])[..., None])[..., 0]).sum(1)

        return ((system.costs(paid) + value(now) - value(before)) ** 2).sum() / 2, (value(now) ** 2).sum() / 2

    learner(Live(before, None, None, 0 * paid, None))
    learner(Live(now, None, None, paid, None))
    for index, layer in enumerate(layers):
        nudge = 1e-6 * random.normal(size=layer.shape)
        up, down = (squared_errors(*old[:index], old[index] + s * nudge, *old[index + 1 :]) for s in (1, -1))
        slope = (up[index // 2] - down[index // 2]) / 2
        assert np.vdot(layer - old[index], nudge) / rate == pytest.approx(-slope, rel=1e-3)


def test_the_papers_method_learns_at_events_and_repeats():
    first, again, slow = (
        fs.solve_consensus(SECOND, method="paper", learning_rate=rate) for rate in (0.01, 0.01, 1e-12)
    )
    assert first.cost == again.cost != pytest.approx(slow.cost)
    assert slow.run().triggers == pytest.approx(slow.triggers)


def test_the_default_floor_stops_chatter():
    def late_events(**floor):
        problem = changed(SECOND, duration=40, trigger={"amplitude": 1, "decay": 0.95} | floor)
        return (fs.solve_consensus(problem, gain=0.3).triggers > 30).sum()

    assert late_events(floor=0) > 9900
    assert late_events() < 100


def test_memory_does_not_grow_with_the_steps():
    def peak(duration):
        problem = changed(FIRST, duration=duration, trigger=None)
        tracemalloc.start()
        solution = fs.solve_consensus(problem, gain=2)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert solution.trajectory.events == round(duration * 6000 / 7)
        return most

    learned()
    assert peak(700) < 1.2 * peak(70)


def test_keeping_fewer_samples_changes_no_figure():
    whole, few = learned().trajectory, learned().run(samples=8)
    assert (few.cost, few.consensus_time, len(few.t), few.t[-1]) == (whole.cost, whole.consensus_time, 8, 18)
    assert np.array_equal(few.triggers, whole.triggers)
    assert np.array_equal(few.x, whole.x[np.rint(few.t / 0.001).astype(int)])


def test_a_diverging_run_is_an_error():
    with pytest.raises(fs.SolverError, match="diverged at t = ") as failure:
        fs.solve_consensus(FIRST, gain=-3)
    assert failure.value.diagnostics.cost == math.inf
    assert np.isfinite(failure.value.diagnostics.trajectory.x).all()


@pytest.mark.parametrize(
    "keys",
    [
        {"method": "newton"},
        {"method": "paper", "gain": 1},
        {"gain": [1, 2]},
        {"gain": np.nan},
        {"starts": 0},
        {"starts": np.zeros((2, 3, 1))},
        {"starts": [[1, 2, 3, 4], [1]]},
        {"samples": 1},
        {"learning_rate": 0.1},
        {"seed": -1},
        {"feedforward": 0, "gain": 1},
        {"deadline": -1},
    ],
)
def test_a_bad_option_is_named(keys):
    with pytest.raises(fs.ModelError, match=next(iter(keys))):
        fs.solve_consensus(FIRST, **keys)


def test_a_saved_solution_runs_again(tmp_path):
    again = fs.load_result(fs.save(learned(), tmp_path / "solution.npz"))
    assert repr(again) == repr(learned())
    assert np.array_equal(again.run().x, learned().trajectory.x)


def test_the_picture_shades_each_rest():
    from matplotlib.figure import Figure

    ax = Figure().add_subplot()
    fs.plot(learned(), ax, panel="events")
    assert [patch.get_x() for patch in ax.patches][:5] == pytest.approx([3, 6.5, 10, 13.5, 17])
    assert ax.lines[0].get_xdata() == pytest.approx(learned().triggers)


def test_the_command_reports_a_missed_deadline(feasym):
    words = "consensus triggered_consensus --gain 0.3 --deadline 3 --samples 101 --csv --json"
    done = feasym(*words.split())
    facts = json.loads(done.stdout)
    assert (done.returncode, facts["events"]) == (1, 14)
    assert "misses the deadline of 3" in done.stderr
    table = np.genfromtxt(facts["files"][2], delimiter=",", names=True)
    assert table["x"][table["t"] == 0].tolist() == [5, 4, 3, 2, 6]


def test_the_common_gain_does_not_depend_on_units():
    plant = fs.Plant(
        {"x": (-3e3, 3e3), "v": (-3e-3, 3e-3)}, {"u": (-1e9, 1e9)}, {"x": "1e6*v", "v": "u/1e7"}, step=0.01
    )
    network = fs.Network([[0]], [1], [0, 0], [[1e3, 0]], 12, tolerance=100)
    problem = fs.Problem(plant, "x**2/1e6 + 1e6*v**2 + u**2/1e8", network=network)
    # In units of 1e3, 1e-3 and 1e4 this is the double integrator, whose least cost from (1, 0) is √3.
    assert fs.solve_consensus(problem, gain=[0, 0]).best_gain.cost == pytest.approx(3**0.5, rel=0.01)
