"""Problems as Gymnasium environments."""

import pickle
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import feasym as fs


@pytest.fixture(scope="module")
def swing():
    """Periodic, disturbed and rate-limited, with a signal and an input that has no bounds."""
    plant = fs.Plant(
        {"q": {"range": ("-pi", "pi"), "periodic": True}, "v": (-4, 4)},
        {"u": {"range": (-2, 2), "rate": 0.5}, "trim": ("-inf", "inf")},
        {"q": "v", "v": "u + trim + w - sin(q)"},
        disturbances={"w": (-0.2, 0.4)},
        signals={"limit": (1, 3)},
        step=0.1,
        method="rk4",
    )
    return fs.Problem(plant, "q**2 + limit * u**2", {"speed": "-limit <= v <= limit", "power": "u * v <= 1"})


@pytest.mark.parametrize("options", [{}, {"signals": {"limit": "2 + sin(t)"}, "terminate": True}])
def test_the_checker_finds_nothing_to_say(swing, options):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(fs.to_gymnasium(swing, **options))


def test_a_step_of_the_braking_car_by_hand():
    env = fs.to_gymnasium(fs.load("braking"), duration=0.3)
    env.reset(options={"state": {"d": 1, "v": 8}})
    steps = [env.step([action]) for action in (0, 7, -1)]
    assert [step[0] for step in steps] == pytest.approx(np.array([[0.2, 7.5], [-0.55, 7.5], [-1.3, 6.5]]))
    assert [step[1:4] for step in steps] == [(-25, False, False), (0, False, False), (-100, False, True)]
    assert [step[4]["cost"] for step in steps] == pytest.approx([0, 0.55, 1.3])
    assert steps[0][4]["constraints"] == pytest.approx({"distance": -0.2})


def test_an_episode_is_the_run_that_simulate_gives(swing):
    acting = {"disturbance": lambda t, x: 0.1 * np.sin(t + x[:, 1]), "signals": {"limit": "3 - t"}}
    run = fs.simulate(swing, ["Min(prev(u) + 0.5, 0.6)", "0.3"], [3, 1], 2, **acting)
    env = fs.to_gymnasium(swing, normalize=False, **acting)
    env.reset(options={"state": [3, 1]})
    seen, rewards, _, _, infos = zip(*(env.step([0.6, 0.3]) for _ in run.u), strict=True)
    assert seen == pytest.approx(np.column_stack([run.x, 3 - run.t])[1:], abs=1e-12)
    assert [info["input"] for info in infos] == pytest.approx(run.u)
    assert -sum(rewards) == pytest.approx(run.cost)
    speed, power = np.abs(run.x[1:, 1]) - (3 - run.t[1:]), run.u[:, 0] * run.x[:-1, 1] - 1
    assert speed.max() > 0 < power.max() and run.x[:, 0].min() < 0
    assert [info["constraints"]["speed"] for info in infos] == pytest.approx(speed)
    assert [info["cost"] for info in infos] == pytest.approx(np.maximum(speed, 0) + np.maximum(power, 0))


def test_a_batch_steps_and_restarts_as_gymnasiums_own_batch_does(swing):
    options = {"start": [1, 1.9], "duration": 0.5, "terminate": True, "disturbance": "nominal"}
    options |= {"action_range": {"trim": (-1, 1)}, "signals": {"limit": "2 + t"}}
    ours = fs.to_gymnasium(swing, num_envs=4, **options)
    theirs = gymnasium.vector.SyncVectorEnv([lambda: fs.to_gymnasium(swing, **options)] * 4)
    assert np.array_equal(ours.reset(seed=0)[0], theirs.reset(seed=0)[0])
    ours.action_space.seed(0)
    endings = np.zeros(2)
    for actions in (ours.action_space.sample() for _ in range(25)):
        (*found, info), (*wanted, other) = ours.step(actions), theirs.step(actions)
        for a, b in zip([*found, info["cost"]], [*wanted, other.get("cost", 0)], strict=True):
            assert np.allclose(a, b, rtol=0, atol=1e-13)
        assert (info["_cost"] == other.get("_cost", False)).all()
        endings += np.sum(found[2:], axis=1)
    assert endings.all()


def test_random_disturbances_fill_their_bounds(swing):
    env = fs.to_gymnasium(swing, start=[0, 0], num_envs=2000)
    env.reset(seed=1)
    pushes = env.step(np.zeros((2000, 2)))[0][:, 1] / np.sin(0.1)
    assert (pushes.min(), pushes.mean(), pushes.max()) == pytest.approx((-0.2, 0.1, 0.4), abs=0.01)


def test_a_filter_keeps_a_reckless_agent_safe():
    problem = fs.load("double_integrator")
    safe = fs.largest_efr(problem, grid=5)
    costs = []
    for options in ({"start": safe}, {"safety_filter": fs.safety_filter(problem, safe, "0")}):
        for env in (fs.to_gymnasium(problem, **options), fs.to_gymnasium(problem, num_envs=5, **options)):
            assert safe.contains(env.reset(seed=0)[0]).all()
            costs.append(np.sum([env.step(np.ones(env.action_space.shape))[4]["cost"] for _ in range(60)]))
    assert min(costs[:2]) > 0 and costs[2:] == [0, 0]


def test_a_map_gives_its_endless_nodes_as_starts():
    region = fs.feasibility_map(fs.load("braking"), grid=4)
    starts = fs.to_gymnasium(region.problem, start=region, num_envs=200).reset(seed=0)[0]
    assert np.array_equal(np.unique(starts, axis=0), region.states[region.efr])


def test_what_has_no_value_is_never_free_of_cost():
    plant = fs.Plant({"x": (0, 1)}, {"u": (-1, 1)}, {"x": "sqrt(x) + u"}, kind="discrete")
    env = fs.to_gymnasium(fs.Problem(plant, 0, "sqrt(x) <= 2"), start=[0.25])
    env.reset()
    state, _, ended, _, info = env.step([-1])
    assert (state[0], ended, info["cost"]) == (-0.5, False, 1)
    state, _, ended, _, info = env.step([0])
    assert (state[0], ended, info["cost"], info["diverged"]) == (-0.5, True, 1, True)


def test_a_pickled_environment_goes_on_alike_and_holds_no_address(swing):
    env = fs.to_gymnasium(swing)
    env.reset(seed=3)
    env.step([1, 0])
    assert b"PointFunction" not in (kept := pickle.dumps(env))
    assert np.array_equal(pickle.loads(kept).step([1, 0])[0], env.step([1, 0])[0])  # noqa: S301


@pytest.mark.parametrize(
    ("options", "action", "message"),
    [
        ({}, [np.nan], "finite numbers"),
        ({}, [0, 0], r"shape \(1,\)"),
        ({"action_range": {"a": (-20, 0)}}, [0], "within its bounds"),
        ({"duration": 0}, [0], "positive time"),
        ({"start": np.empty((0, 2))}, [0], "holds no state"),
        ({"safety_filter": "d >= 0"}, [0], "feasym.safety_filter"),
        ({"num_envs": 0}, [0], "whole number"),
    ],
)
def test_mistakes_are_named(options, action, message):
    with pytest.raises(fs.ModelError, match=message):
        env = fs.to_gymnasium(fs.load("braking"), **options)
        env.reset()
        env.step(action)
