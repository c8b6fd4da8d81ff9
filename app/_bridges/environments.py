"""Gymnasium's two interfaces, for one episode and for a batch."""

from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from feasym._bridges.episodes import Episodes
from feasym.solvers.core.arrays import Floats, as_state
from feasym.solvers.core.memories import completed
from feasym.symbolic.errors import ModelError, shorten


class Environment(gymnasium.Env[Any, Any]):
    """`reset(options={"state": ...})` starts from that state."""

    def __init__(self, episodes: Episodes) -> None:
        self._episodes, self._state, self._step = episodes, np.empty(0), 0
        self.observation_space, self.action_space = _spaces(episodes)
        self.spec = EnvSpec("feasym/Problem-v0", partial(Environment, episodes), max_episode_steps=episodes.steps)
        self.to_inputs, self.to_actions = episodes.inputs, episodes.actions

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        states = _first_states(self._episodes, self.np_random, options, 1)
        self._state, self._step = states[:, 0], 0
        return self._episodes.observed(states, np.zeros(1))[0], {}

    def step(self, action: Any) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        episodes, x = self._episodes, self._state
        if not len(x):
            raise gymnasium.error.ResetNeeded("Call reset() before the first step().")
        u, info = episodes.wanted(action, (len(episodes.ranges),)), {}
        if episodes.filter is not None:
            u, stepped_in = episodes.filter.apply(x, u)
            info["stepped_in"] = bool(stepped_in)
        time, n, rest = np.array([self._step * episodes.dt]), len(x), len(x) + len(u)
        given = np.concatenate([x, u, episodes.surroundings(self.np_random, x[:, None], time)[:, 0]])
        out = episodes.outcomes(given[:, None])[:, 0]
        reward, cost, diverged, *values = out[rest:].tolist()
        self._state, self._step = out[:n], self._step + 1
        constraints = dict(zip(episodes.names, values, strict=True))
        return (
            episodes.observed(out[:n, None], time + episodes.dt)[0] if episodes.signals else out[:n].copy(),
            reward,
            diverged > 0 or (episodes.terminate and cost > 0),
            self._step >= episodes.steps,
            {"cost": cost, "constraints": constraints, "input": out[n:rest], "diverged": diverged > 0, **info},
        )


class Environments(VectorEnv[Floats, Any, Any]):
    """An episode that has ended starts again at the next step, which ignores its action."""

    def __init__(self, episodes: Episodes, count: int) -> None:
        self._episodes, self.num_envs = episodes, count
        self._states, self._steps, self._ended = np.empty((0, count)), np.zeros(count, int), np.zeros(count, bool)
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.single_observation_space, self.single_action_space = _spaces(episodes)
        self.observation_space = batch_space(self.single_observation_space, count)
        self.action_space = batch_space(self.single_action_space, count)
        self.to_inputs, self.to_actions = episodes.inputs, episodes.actions

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        self._states = _first_states(self._episodes, self.np_random, options, self.num_envs)
        self._steps[:], self._ended[:] = 0, False
        return self._episodes.observed(self._states, np.zeros(self.num_envs)), {}

    def step(self, actions: Any) -> tuple[Floats, Floats, Any, Any, dict[str, Any]]:
        episodes, x, going = self._episodes, self._states, ~self._ended
        if not len(x):
            raise gymnasium.error.ResetNeeded("Call reset() before the first step().")
        u, info = episodes.wanted(actions, (self.num_envs, len(episodes.ranges))).copy(), {}
        if episodes.filter is not None:
            info["stepped_in"] = np.zeros(self.num_envs, bool)
            if going.any():
                u[going], info["stepped_in"][going] = episodes.filter.apply(x.T[going], u[going])
        n, rest, times = len(x), len(x) + u.shape[1], self._steps * going * episodes.dt
        out = episodes.outcomes(np.concatenate([x, u.T, episodes.surroundings(self.np_random, x, times)]))
        if not going.all():
            out[:, ~going] = 0.0
            out[:n, ~going] = episodes.starts(self.np_random, int((~going).sum()))
        reward, cost, diverged, *values = out[rest:]
        self._states, self._steps = out[:n], (self._steps + 1) * going
        terminated, truncated = (diverged > 0) | (episodes.terminate & (cost > 0)), self._steps >= episodes.steps
        self._ended = terminated | truncated

        def masked(entries: dict[str, Any]) -> dict[str, Any]:
            return {f"_{key}": going for key in entries} | entries

        constraints = masked(dict(zip(episodes.names, values, strict=True)))
        info = masked(
            {"cost": cost, "constraints": constraints, "input": out[n:rest].T, "diverged": diverged > 0, **info}
        )
        return episodes.observed(self._states, self._steps * episodes.dt), reward, terminated, truncated, info


def _spaces(episodes: Episodes) -> tuple[Box, Box]:
    signals = len(episodes.model.plant.signals) if episodes.signals else 0
    widest = float(np.finfo(np.float32).max)  # a run may take a signal beyond its declared range
    low, high = np.vstack([episodes.state_box, np.tile([-widest, widest], (signals, 1))]).T
    observations = Box(low, high, dtype=np.float64)
    if episodes.normalize:
        return observations, Box(-1.0, 1.0, (len(episodes.ranges),), np.float32)
    return observations, Box(episodes.ranges[:, 0], episodes.ranges[:, 1], dtype=np.float64)


def _first_states(episodes: Episodes, rng: np.random.Generator, options: Any, count: int) -> Floats:
    if not options:
        return episodes.starts(rng, count)
    if options.keys() != {"state"}:
        raise ModelError(f'options: got {shorten(", ".join(options))}, but the only one is "state".')
    problem = episodes.model.problem
    states = completed(options["state"], problem, "state")
    if states.ndim == 1 or count == 1:
        states = np.tile(as_state(states, problem.plant, "state"), (count, 1))
    if states.shape[:-1] != (count,):
        raise ModelError(f"state: got an array of shape {states.shape}; give one state, or one for each of {count}.")
    return episodes.model.wrapped(states.T.copy())
