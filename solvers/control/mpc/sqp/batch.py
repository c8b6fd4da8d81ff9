"""The solver's main loop. It allocates nothing, and each of its loops has a bound."""

from typing import Any

from feasym.codegen.jit import records
from feasym.solvers.control.mpc.sqp import fields as f
from feasym.solvers.control.mpc.sqp import iteration as i
from feasym.solvers.control.mpc.sqp.lanes import Space, sweep, tell
from feasym.solvers.control.mpc.sqp.starts import after_attempt, take_run

_TRIAL_REPEATS = 3


def solve_batch(
    sizes: Any, lane_records: Any, t: Any, w: Any, states: Any, before: Any, after: Any, status: Any
) -> None:
    """Each round runs the sweeps that some lane waits for. A sweep changes nothing for the lanes that do not."""
    s = records(sizes, 1)[0]
    c, lanes, taken = Space(s, t, w, states, before, after, status), records(lane_records, s.lanes), 0
    need, repeats = i.TRIAL, 0
    while True:
        waiting, busy, interior, revising = 0, 0, False, False
        for k in range(s.lanes):
            lane = lanes[k]
            while lane.need == i.NOTHING and (lane.run >= 0 or taken < s.runs):
                if lane.run >= 0:
                    after_attempt(c, lane)
                else:
                    take_run(c, lane, taken)
                    taken += 1
            busy += lane.run >= 0
            waiting |= 1 << lane.need
            interior |= lane.need == i.STEP and lane.interior != 0
            revising |= w[s.settings + f.REVISING * s.width + k] != 0
        if not busy:
            return

        # The cheap sweeps are repeated a few times, so that more lanes share the dear one.
        repeats += 1
        if not (
            waiting >> need & 1
            and repeats < (s.step_repeats if need == i.STEP else _TRIAL_REPEATS if need == i.TRIAL else 0)
        ):
            need, repeats = need % 3 + 1, 0
            while not waiting >> need & 1:
                need = need % 3 + 1
        if need == i.STEP:
            if revising:
                sweep(c, f.REVISE)
            if interior:
                sweep(c, f.ADVANCE)
            sweep(c, f.BACKWARD)
            sweep(c, f.FORWARD)
            sweep(c, f.JUDGE)
            if interior:
                sweep(c, f.RATIO)
        else:
            sweep(c, f.LINEARISE if need == i.DERIVATIVES else f.ROLLOUT)
        for k in range(s.lanes):
            lane = lanes[k]
            if need == i.STEP:
                tell(c, lane, f.REVISING, 0.0)
                tell(c, lane, f.ADVANCING, 0.0)
            if lane.need == need:
                if need == i.DERIVATIVES:
                    i.after_derivatives(c, lane)
                elif need == i.STEP:
                    i.after_step(c, lane)
                else:
                    i.after_trial(c, lane)
