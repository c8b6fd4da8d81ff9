"""Boxes of states from which every sequence of inputs breaks a constraint."""

import casadi as ca
import numpy as np

from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.core.model import lowered
from feasym.solvers.proofs.checker import claims
from feasym.solvers.proofs.checker.claims import Ints, LossCertificate
from feasym.solvers.proofs.search import Boxes, Verdict, branch_and_bound
from feasym.solvers.proofs.system import IntervalModel

_MARGIN = 1e-6  # of a constraint's scale: far above the tolerance that the labels allow
_DIVIDED_STEPS = 16
_FADING = 0.8  # how much less an input is taken to matter than the one before it
_MOST_SHARE = 50  # no box may take more than this many times an even share of the budget


class Reach:
    """Steps boxes forward. Disturbances are nominal: what is lost under them is lost under the worst."""

    def __init__(self, system: IntervalModel) -> None:
        self.system, plant, model = system, system.plant, lowered(system.problem)
        self._step = system.bounds(ca.vertcat(system.x, system.u), [system.moved(system.x, system.u)])
        self._rows = system.bounds(system.x, [system.state_rows(system.x, system.u, system.w)])
        self._margins = _MARGIN * model.limit_scales[model.on_state, None] if model.limits else np.empty((0, 1))
        self._fences = np.tile([-np.inf, np.inf], (len(plant.x), 1))
        for index, above, limit in claims.fences(system.problem):
            room = _MARGIN * (np.ptp(plant.window[index]) + abs(float(limit)))
            self._fences[index, int(above)] = float(limit) + (room if above else -room)
        self._bounds = claims.outward(plant.bounds)

    def lost_at(self, low: Floats, high: Floats, least: Floats, most: Floats, steps: Ints) -> Ints:
        """The step at which each box is wholly lost, or -1. `least` and `most` bound the first steps' inputs."""
        found, active, m = np.full(len(steps), -1), np.arange(len(steps)), len(self._bounds)
        for step in range(steps.max(initial=0) + 1):
            lost = (self._rows.plain(low, high)[0] > self._margins).any(0)
            found[active[lost]] = step
            going = ~lost & (steps[active] > step) & np.isfinite(high).any(0)
            if not (active := active[going]).size:
                break
            ends = []
            for side, (states, inputs) in enumerate(((low, least), (high, most))):
                given = inputs[step * m : (step + 1) * m, active]
                acting = given if len(given) else np.repeat(self._bounds[:, side, None], len(active), 1)
                # What lies beyond a fence is lost already. A state with no bound may be undefined, and stays so.
                kept = states[:, going]
                ends.append(
                    np.vstack([np.where(np.isfinite(kept), np.clip(kept, *self._fences.T[:, :, None]), kept), acting])
                )
            low, high = self._step.plain(*ends)
        return found

    def prove(self, low: Floats, high: Floats, horizon: int, budget: int) -> tuple[LossCertificate, Mask]:
        """Which boxes are lost within `horizon` steps. The inputs' bounds are halved, the early steps' most."""
        system, count = self.system, low.shape[1]
        divided = min(horizon, _DIVIDED_STEPS) if np.isfinite(self._bounds).all() else 0
        steps, optimistic = np.zeros(count, np.int64), np.arange(count)
        for inputs in system.lattice(2)[:16]:  # if a constant input does not lose the box, nothing is to be proven
            held = np.broadcast_to(np.tile(inputs, horizon)[:, None], (len(inputs) * horizon, len(optimistic)))
            lasted = self.lost_at(
                low[:, optimistic], high[:, optimistic], held, held, np.full(len(optimistic), horizon)
            )
            steps[optimistic] = np.maximum(steps[optimistic], lasted)
            optimistic = optimistic[lasted >= 0]
        steps = np.minimum(steps + steps // 4 + 2, horizon)[optimistic]
        low, high, spent = low[:, optimistic], high[:, optimistic], np.zeros(len(optimistic))

        def judge(boxes: Boxes) -> Verdict:
            owner = boxes.owner
            settled = self.lost_at(low[:, owner], high[:, owner], boxes.low, boxes.high, steps[owner]) >= 0
            np.add.at(spent, owner, 1)
            hopeless = ~settled & (spent[owner] > _MOST_SHARE * budget / len(optimistic))
            tried = np.flatnonzero(~settled & (boxes.depth % 3 == 0))
            middle, mine = boxes.middle[:, tried], owner[tried]
            hopeless[tried] |= self.lost_at(low[:, mine], high[:, mine], middle, middle, steps[mine]) < 0
            return Verdict(settled, hopeless, spent[owner])

        schedule = _schedule(len(self._bounds), divided)
        roots = Boxes.roots(np.tile(self._bounds, (divided, 1)), len(optimistic))
        outcome = branch_and_bound(judge, roots, budget + len(roots), schedule)
        proven = np.ones(len(optimistic), bool)
        proven[outcome.refuted.owner] = proven[outcome.undecided.owner] = False
        cells = outcome.settled[proven[outcome.settled.owner]]
        boxes, owners = (low.T[proven], high.T[proven], steps[proven]), (np.cumsum(proven) - 1)[cells.owner]
        certificate = LossCertificate(system.problem, system.sampling, *boxes, schedule, owners, cells.path)
        return certificate, np.isin(np.arange(count), optimistic[proven])


def _schedule(inputs: int, steps: int) -> Ints:
    """Each halving takes the input whose width still matters most."""
    weights, axes = np.repeat(_FADING ** np.arange(steps), inputs), []
    for _ in range(claims.DEEPEST if weights.size else 0):
        axes.append(weights.argmax())
        weights[axes[-1]] /= 2
    return np.array(axes, np.int64)
