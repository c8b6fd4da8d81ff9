"""The filter keeps every run safe, and changes no more than it must."""

import largest_oracle as oracle
import numpy as np
import pytest

import feasym as fs


def disturbed(name, state, size):
    problem = fs.load(name)
    dynamics = {x: f"{f} + w" if x.name == state else f for x, f in problem.plant.dynamics.items()}
    return problem.replace(plant=problem.plant.replace(dynamics=dynamics, disturbances={"w": (-size, size)}), mpc=None)


@pytest.mark.parametrize(
    ("name", "pushed"),
    [
        *((name, None) for name in ("braking", "double_integrator", "unstable", "limited_pendulum", "dubins")),
        ("unstable", "x1"),
        ("limited_pendulum", "rate"),
    ],
)
def test_no_run_breaks_a_constraint(name, pushed):
    problem, random = disturbed(name, pushed, 0.1) if pushed else fs.load(name), np.random.default_rng(0)
    region, (low, high) = fs.largest_efr(problem, grid=31), problem.plant.bounds[0]
    starts = random.uniform(*problem.plant.window.T, (3000, len(problem.plant.states)))
    starts = starts[region.contains(starts)][:60]

    def hostile(states):
        inputs = random.uniform(low, high, (60, 1))
        inputs[:10], inputs[10:20], inputs[20:40] = low, high, low + high - region.safest_input(states[20:40])
        return inputs

    def gusts(_, states):
        return np.where(np.arange(len(states)) % 2, random.choice([-0.1, 0.1], len(states)), 0.1)

    safe = fs.safety_filter(problem, region, hostile)
    run = fs.simulate(problem, safe, starts, 80 * problem.plant.dt, disturbance=gusts if pushed else None)
    assert (run.violated_at == -1).all()
    assert region.contains(run.x).all()


def test_the_input_is_the_nearest_safe_one():
    problem, random = fs.load("unstable"), np.random.default_rng(1)
    safe = fs.safety_filter(problem, fs.largest_efr(problem, grid=3))
    z, x2, wanted = random.uniform(-0.99, 0.99, 500), random.uniform(-9, 9, 500), random.uniform(-1, 1, (500, 1))
    inputs, stepped_in = safe.apply(np.column_stack([z - 2 * x2 / 3, x2]), wanted)
    nearest = np.clip(wanted[:, 0], -1 - 2 * z, 1 - 2 * z)
    assert inputs[:, 0] == pytest.approx(nearest, abs=2e-5)
    assert np.array_equal(stepped_in, nearest != wanted[:, 0])
    assert np.array_equal(inputs[~stepped_in], wanted[~stepped_in])


def test_on_a_grid_an_input_safe_by_the_margin_passes_and_others_change_little():
    problem, random = fs.load("limited_pendulum"), np.random.default_rng(2)
    region = fs.largest_efr(problem, grid=81)
    safe, states = fs.safety_filter(problem, region), region.states[region.efr]
    wanted = random.uniform(-0.5, 0.5, (len(states), 1))
    inputs, stepped_in = safe.apply(states, wanted)

    def after(u):
        return fs.simulate(problem, lambda _: u, states, 0.1).x[:, 1]

    assert np.array_equal(stepped_in, region.margin(after(wanted)) > -safe.margin)
    assert (np.abs(oracle.pendulum(after(inputs))[stepped_in]) < 0.1).all()


def test_a_push_towards_the_saddle_stays_in_the_core_and_so_costs_no_run():
    problem = fs.load("limited_pendulum")
    region = fs.largest_efr(problem, grid=81)
    pushed = fs.simulate(problem, fs.safety_filter(problem, region, "0.5"), [0, 0], 20)
    assert pushed.violated_at == -1
    assert 0.48 < pushed.x[-1, 0] < np.pi / 6
    assert (region.safe_set.table(pushed.x.T) <= 0).all()


def test_outside_it_raises_or_applies_the_safest_input():
    problem = fs.load("braking")
    region = fs.largest_efr(problem, grid=3)
    with pytest.raises(fs.SolverError, match="outside the safe set"):
        fs.safety_filter(problem, region).apply([1, 9], 0)
    assert fs.safety_filter(problem, region, outside="safest").apply([1, 9], 0) == ([-10], True)
    pendulum = fs.load("limited_pendulum")
    with pytest.raises(fs.SolverError, match="outside the safe set"):
        fs.safety_filter(pendulum, fs.largest_efr(pendulum, grid=31)).apply([0.8, 0], 0)


@pytest.mark.parametrize("name", ["braking", "limited_pendulum"])
def test_the_map_of_a_filtered_controller_is_the_largest_efr(name):
    problem = fs.load(name)
    region = fs.largest_efr(problem, grid=12)
    assert region.share(fs.feasibility_map(problem, fs.safety_filter(problem, region, "0"), grid=12)) == 1


@pytest.mark.parametrize("step", [0.1, None])
def test_a_barrier_serves_many_states(step):
    names = [f"x{i}" for i in range(8)]
    inputs = {f"u{i}": (-1, 1) for i in range(8)}
    plant = fs.Plant(dict.fromkeys(names, (-2, 2)), inputs, dict(zip(names, inputs, strict=True)), step=step)
    safe = fs.safety_filter(fs.Problem(plant), " + ".join(f"{x}**2" for x in names) + " <= 1", ["1"] * 8)
    random = np.random.default_rng(3)
    x = 0.99 * np.linalg.qr(random.normal(size=(8, 8)))[0]
    wanted = x / 2 + random.uniform(-0.1, 0.1, (8, 8))
    if step:  # the next state is projected on the ball
        nearest = ((x + step * wanted) / np.linalg.norm(x + step * wanted, axis=1, keepdims=True) - x) / step
    else:  # 2 x·u <= 1 - |x|²
        nearest = wanted - x * ((x * wanted).sum(1, keepdims=True) - (1 - 0.99**2) / 2) / 0.99**2
    assert safe.apply(x, wanted).inputs == pytest.approx(nearest, abs=2e-4)
    assert 0.9 < np.linalg.norm(fs.simulate(safe.problem, safe, np.zeros(8), 4).x, axis=1).max() <= 1


def test_a_barrier_that_is_not_invariant_is_reported():
    problem = fs.load("braking")
    with pytest.raises(fs.SolverError, match="no input keeps it"):
        fs.safety_filter(problem, "d >= 0").apply([0.1, 9], 0)
    run = fs.simulate(problem, fs.safety_filter(problem, "d >= v**2/16 + v/5", "0", rate=0.5), [10, 9], 10)
    assert 0 <= run.x[:, 0].min() < 0.1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"safe_set": "a >= 0"}, "only states"),
        ({"safe_set": "d >= 0", "margin": 0}, "margin"),
        ({"safe_set": "d >= 0", "rate": 2}, "rate"),
        ({"safe_set": "d >= 0", "outside": "ignore"}, "outside"),
        ({"safe_set": None}, "safe_set"),
    ],
)
def test_bad_arguments_are_named(options, words):
    with pytest.raises(fs.ModelError, match=words):
        fs.safety_filter(fs.load("braking"), **options)


def test_a_set_of_another_plant_is_refused():
    with pytest.raises(fs.ModelError, match="another plant"):
        fs.safety_filter(fs.load("braking", a_brake=-5), fs.largest_efr(fs.load("braking"), grid=3))
