"""Runs whose controller will hold one input for as long as the constraints hold. They need no more solves."""

from functools import lru_cache

import casadi as ca
import numpy as np

from feasym.solvers.control.controller import Memory
from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.model import Kernel, Model
from feasym.solvers.loop.between import REACH
from feasym.solvers.loop.closed_loop import ClosedLoop
from feasym.solvers.loop.runs import Ends, Fate, Runs
from feasym.solvers.loop.trend import BLOCK, MINIMUM_STEPS, STEP_BUDGET, watch_trend


@lru_cache(maxsize=16)
def _stride(model: Model) -> tuple[int, Kernel]:
    """Several steps in one call, as many as keep the graph small. They divide a block."""
    step, states = model.function(model.next_state), [model.x]
    length = next(count for count in (25, 5, 1) if count == 1 or count * step.n_instructions() <= 2000)
    for _ in range(length):
        states.append(step(states[-1], model.u, model.w, model.p, model.t))
    return length, model.kernel(ca.vertcat(*states[1:]), compiled=True)


def coast(loop: ClosedLoop, states: Floats, memory: Memory) -> Ends:
    """The runs with their inputs held. Only those that stay clear of every constraint can survive."""
    assert loop.coasting
    model, runs, inputs = loop.model, Runs(states, memory), loop.coasting(memory)[0]
    length, stride = _stride(model)
    for tick in range(BLOCK, STEP_BUDGET + 1, BLOCK):
        if not (count := runs.compress()):
            break
        path, u = np.empty((len(states), BLOCK + 1, count)), inputs.take(runs.index, 1)
        path[:, 0] = runs.x
        for step in range(0, BLOCK, length):
            ahead = stride(runs.x, u).reshape(length, len(states), count)
            path[:, step + 1 : step + 1 + length], runs.x = ahead.transpose(1, 0, 2), ahead[-1]
        runs.step += BLOCK
        held = np.tile(u, BLOCK + 1) if not model.on_state.all() else u[:, 0]
        excess = model.excess(path.reshape(len(states), -1), held).reshape(-1, BLOCK + 1, count)
        # Clear by more than a step's reach, so that nothing breaks between the samples either.
        with np.errstate(invalid="ignore", over="ignore"):
            reach = REACH * (np.abs(np.diff(path, axis=1)) / model.scales.state[:, None, None]).max(0)
            runs.end(~(excess[:, 1:].max(0, initial=-np.inf) + reach <= 0).all(0), Fate.UNDECIDED)
        if tick > MINIMUM_STEPS // 4:
            watch_trend(runs, loop, excess[:, 1:], model.wrapped(path[:, ::5]), tick)
    return runs.ends
