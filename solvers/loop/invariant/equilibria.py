"""The tubes that runs suggest: one for a single run that has slowed down, or a large one for all of them."""

from dataclasses import replace
from functools import cached_property

import casadi as ca
import numpy as np

from feasym.solvers.control.controller import Entered, Memory
from feasym.solvers.core.arrays import Floats, Mask, fixed_uniform
from feasym.solvers.core.model import Kernel
from feasym.solvers.loop.invariant.conditions import Conditions
from feasym.solvers.loop.invariant.contraction import Contraction
from feasym.solvers.loop.invariant.tubes import CONTRACTING, Tubes, probe, propose

_ROOM = 1.5  # a run's tube is this many times as large as its distance from the centre
_SMALLEST = (1e-6, 1e-11)  # scaled: well above a solver's noise; or, on a constraint, within the tolerance
_WIDEST = 0.2  # scaled: the most that samples answer for
_SHOWN, _LONGEST_WAIT = 1e4, 256  # a factor of growth, and the steps in which it must come
_RETURN_STEPS = 4, 24


class Equilibria:
    def __init__(self, conditions: Conditions) -> None:
        self.conditions, self.loop, self.model = conditions, conditions.loop, conditions.model
        self.contraction, self.explicit = Contraction(conditions), conditions.loop.law is not None

    def may_drift(self, states: Floats, inputs: Floats) -> Mask:
        """The states that neither decay, nor at this point move the input or any but such states."""
        n, free = len(states), np.zeros(states.shape, bool)
        if self.conditions.sensed is not None:
            values = self._dependence(states, inputs, np.asarray(self.loop.disturbance)).reshape(n, n + 1, -1)
            own, moves = values[range(n), range(n)], values != 0
            moves[range(n), range(n)] = own < 0
            for _ in range(n):
                free, before = ~(moves[:, :n] & ~free).any(1) & ~moves[:, n], free
                if (free == before).all():
                    break
        return free

    def entered(
        self, states: Floats, inputs: Floats, memory: Memory, may_drift: Mask, rested: Floats
    ) -> tuple[Entered, Mask]:
        """Each run gets a tube of its own, which it is in. Also gives the runs that only round-off keeps in balance.

        A solver's round-off may never repeat, so a run that has `rested` within it for so many steps (else NaN) is at
        an equilibrium. If a mode grows there, it must have had the time to lift a last bit out of round-off.
        """
        unit, distance, rate = propose(self.loop, states, memory, may_drift)
        width, n = np.maximum(unit.reach, ~unit.axes.any((1, 2))), len(states)
        samples = np.sqrt(n) * np.vstack([np.eye(n), -np.eye(n)])  # their hull holds the ellipsoid
        stable, resting = rate < CONTRACTING, np.isfinite(rested + rate) & (not self.explicit)
        growing = resting & (rate > 2 - CONTRACTING)
        needed = np.log(_SHOWN) / np.log(np.where(growing, rate, 2.0))
        # Next to the origin a state has far lower bits than round-off, and a growing mode could hide in them.
        large = np.abs(states / self.model.scales.state[:, None]).max(0) > 1e-2
        inside = np.where(growing, large & (rested >= needed), resting)
        radii = np.where(inside, _SMALLEST[0], np.inf)
        for smallest in _SMALLEST:
            wanted = np.maximum(_ROOM * distance, smallest / width)
            own = stable & ~inside & (wanted < radii) & (wanted * unit.reach <= (np.inf if self.explicit else _WIDEST))
            if own.any():
                radii[own], near = wanted[own], (inputs[:, own], memory[:, own])
                inside[own] = self.contraction.holds(unit[own].times(radii[own]), *near, samples, _RETURN_STEPS[0])

        def name(column: int) -> str:
            return unit[[column]].times(radii[column]).name(self.model, 0)

        return Entered(inside, self.explicit & unit.isolated, name), growing & large & (needed > _LONGEST_WAIT)

    def grown(self, state: Floats) -> Tubes | None:
        """The largest tube that verifies about the isolated equilibrium near a state."""
        model, memory, n = self.model, self.loop.controller.start(1), len(state)
        x = state[:, None]
        for _ in range(4):  # Newton's method
            _, inputs, memory = probe(self.loop, x.T, memory)
            tubes, _, rate = propose(self.loop, x, memory, self.may_drift(x, np.nan_to_num(inputs.T)))
            if (
                not (rate[0] < CONTRACTING and tubes.isolated[0] and tubes.reach[0])
                or (tubes.dropped & (tubes.signs == 0)).any()
            ):
                return None
            x = model.wrapped(tubes.apex)
        directions = 2 * fixed_uniform((32 + 16 * n) * (1 if self.loop.controller.solves_each_state else 32), n) - 1
        samples = (
            directions
            / np.linalg.norm(directions, axis=1, keepdims=True)
            * np.linspace(1, 0.001, len(directions))[:, None] ** (1 / max(n, 2))
        )

        def holds(candidate: Tubes) -> bool:
            return bool(
                self.contraction.holds(
                    candidate, inputs.T, memory, np.vstack([np.eye(n), -np.eye(n), samples]), _RETURN_STEPS[1]
                )[0]
            )

        sizes = (1.0 if self.explicit else _WIDEST) * 1.5 ** -np.arange(24)
        if (tube := next(filter(holds, (tubes.times(size / tubes.reach) for size in sizes)), None)) is None:
            return None
        for index in np.flatnonzero(tube.signs[0]):  # the pilot may have gone far down the ray
            for start in np.linspace(model.window[index, 0], model.window[index, 1], 9)[:: int(tube.signs[0, index])]:
                longer = replace(tube, start=np.where(np.arange(n) == index, start, tube.start))
                if self.contraction.is_clear(longer, (inputs.T, inputs.T))[0] and holds(longer):
                    tube = longer
                    break
        return tube

    @cached_property
    def _dependence(self) -> Kernel:
        """(state, row, run): the derivatives of each drift, and then the size of those of what the input depends on."""
        x, drift = self.model.x, self.conditions.drifts[0]
        sensed = ca.sum1(ca.vertcat(ca.SX(1, x.numel()), ca.fabs(ca.jacobian(self.conditions.sensed, x))))
        return self.model.kernel(ca.vec(ca.vertcat(ca.jacobian(drift, x), sensed)))


class SharedTube:
    """One tube for all runs. A run has entered once a step of its own has taken it further in."""

    def __init__(self, equilibria: Equilibria, tube: Tubes) -> None:
        self.tube, self.model, self.proven = tube, equilibria.model, equilibria.explicit
        self.margin = tube.margin(self.model)
        self._margin = self.model.kernel(self.margin)

    def contains(self, states: Floats) -> Mask:
        return np.asarray((self._margin(states) <= 0).all(0))

    def entered(self, states: Floats, before: Floats) -> Entered:
        now = self._margin(states)
        inside = np.asarray((now <= 0).all(0))
        if not self.proven and inside.any():  # a solver that follows another local optimum would not
            inside &= now[0] <= self._margin(before)[0]
        return Entered(inside, self.proven, lambda _: self.tube.name(self.model, 0))
