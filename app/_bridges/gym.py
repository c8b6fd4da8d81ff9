"""A problem as a Gymnasium environment."""

from typing import Any

from feasym._extras import require
from feasym.symbolic.errors import located, whole_number
from feasym.symbolic.problem import Problem

MAX_ENVIRONMENTS = 1_000_000


def to_gymnasium(
    problem: Problem,
    *,
    start: Any = None,
    duration: float | str | None = None,
    terminate: bool = False,
    normalize: bool = True,
    action_range: Any = None,
    disturbance: Any = "random",
    signals: Any = None,
    safety_filter: Any = None,
    num_envs: int | None = None,
) -> Any:
    """An environment whose reward is minus the stage cost, and whose `info["cost"]` is the constraints' violation.

    start: a set, a controller's map (its EFR's nodes), or states. By default the window's allowed states.
    duration: of an episode; 200 steps by default. terminate: whether a violation ends it too.
    normalize: whether actions run from -1 to 1, or are the inputs in their own units.
    action_range: maps inputs to the ranges that actions cover, in place of their bounds.
    disturbance: "random" within the bounds, "nominal", values, or a function of the time and a batch of states.
    signals: as `simulate` takes them. Observations then end with the signals' present values.
    safety_filter: a filter that each input passes through.
    num_envs: gives a `VectorEnv` of so many, stepped in one call.
    """
    require("gymnasium", "to_gymnasium")
    from feasym._bridges.environments import Environment, Environments
    from feasym._bridges.episodes import Episodes

    episodes = Episodes(
        problem, start, duration, terminate, normalize, action_range, disturbance, signals, safety_filter
    )
    if num_envs is None:
        return Environment(episodes)
    with located("num_envs"):
        return Environments(episodes, whole_number(num_envs, 1, MAX_ENVIRONMENTS))
