"""Whether a plant can be kept safe for ever by holding one input."""

import numpy as np

from feasym.solvers.control.controller import Action, Controller, Memory
from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.core.model import Model
from feasym.solvers.loop.closed_loop import ClosedLoop
from feasym.solvers.loop.invariant.review import KnownSets
from feasym.solvers.loop.rollout import follow
from feasym.solvers.loop.runs import Fate

_STEPS = 1000


class _Holding(Controller):
    """Each run keeps to its own one of the `inputs`."""

    def __init__(self, model: Model, inputs: Floats) -> None:
        super().__init__(model, inputs)
        self.inputs = inputs

    def start(self, count: int) -> Memory:
        return self.inputs[:, :count]

    def act(self, states: Floats, memory: Memory) -> Action:
        return Action(memory, np.zeros(states.shape[1], np.int8), memory)

    def input_bounds(self, low: Floats, high: Floats, memory: Memory) -> tuple[Floats, Floats]:
        return memory, memory


def can_stay(model: Model, states: Floats, inputs: Floats) -> Mask:
    """Whether holding each state's input, or the idle one, takes it into an invariant set."""
    safe = np.zeros(states.shape[1], bool)
    for held in (inputs, model.idle[:, None].repeat(len(safe), 1)):
        if not safe.all():
            sets = KnownSets(ClosedLoop(model, _Holding(model, held[:, ~safe]), model.nominal))
            safe[~safe] = follow(sets, states[:, ~safe], _STEPS, check_round_off=False).among(
                Fate.PROVEN_SET, Fate.CHECKED_SET
            )
    return safe
