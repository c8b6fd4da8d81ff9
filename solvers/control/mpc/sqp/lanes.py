"""The solver's memory, and the sweeps over it. A lane solves one run at a time; a sweep serves every lane at once."""

from typing import Any, NamedTuple

from feasym.codegen.jit import call_on_records, inner
from feasym.solvers.control.mpc.sqp.fields import BACKWARD, FORWARD, HEADER, HINGE, MOTION, ROLLOUT, SWEEPS

Lane = Any  # a record with the fields of `LANE`


class Space(NamedTuple):
    """`s` has the sizes, and where each table starts in `t` or `w`. The others hold a row for each run."""

    s: Any
    t: Any
    w: Any
    states: Any
    before: Any
    after: Any
    status: Any


@inner
def sweep(c: Space, which: int) -> None:
    s, t = c.s, c.t
    sequential = which in (BACKWARD, FORWARD, ROLLOUT)
    for i in range(s.stages if sequential else s.blocks):
        k = s.stages - 1 - i if which == BACKWARD else i if sequential else t[s.leaders + i]
        code = t[s.code + which + (SWEEPS if k >= s.paths else 0)]
        call_on_records(code, c.w, t[s.places + k], t[s.parents + k], s.settings)


@inner
def tell(c: Space, lane: Lane, setting: int, value: float) -> None:
    """A lone lane has the stages side by side, so it fills the whole vector."""
    for column in range(lane.column, lane.column + 1 if c.s.lanes > 1 else c.s.width):
        c.w[c.s.settings + setting * c.s.width + column] = value


@inner
def total(c: Space, lane: Lane, result: int) -> float:
    found, first = 0.0, result * c.s.width + lane.column
    for k in range(c.s.stages):
        found += c.w[c.t[c.s.places + k] + first]
    return found


@inner
def largest(c: Space, lane: Lane, result: int) -> float:
    found, first = 0.0, result * c.s.width + lane.column
    for k in range(c.s.stages):
        value = c.w[c.t[c.s.places + k] + first]
        found = value if value > found else found
    return found


@inner
def load(c: Space, lane: Lane, memory: Any, hinge: int) -> None:
    """Make a stored plan the iterate, with the stages before `hinge` moved one step on."""
    s, t = c.s, c.t
    row, shifted = lane.run * s.memory, t[s.load_ends + hinge]
    for j in range(s.loads):
        c.w[t[s.load_places + j] + lane.column] = memory[row + t[s.load_sources + 2 * j + (j < shifted)]]
    hold(c, lane, s.states)


@inner
def hold(c: Space, lane: Lane, count: int) -> None:
    """Put the run's state in the first `count` places of states, which begin with the first stage's."""
    s = c.s
    for j in range(count):
        c.w[c.t[s.state_places + j] + lane.column] = c.states[lane.run * s.states + j % s.states]


@inner
def forget_multipliers(c: Space, lane: Lane) -> None:
    for j in range(c.s.multipliers):
        c.w[c.t[c.s.multiplier_places + j] + lane.column] = 0.0


@inner
def save(c: Space, lane: Lane) -> None:
    """Keep the last trial. The next solve repeats its last stage, or an earlier one if the plan is far slower there."""
    s, t = c.s, c.t
    row = lane.run * s.memory
    for j in range(s.saves):
        c.after[row + HEADER + j] = c.w[t[s.save_places + j] + lane.column]
    first = MOTION * s.width + lane.column
    hinge, slowest = s.paths - 1, 0.3 * c.w[t[s.places + s.paths - 1] + first] + 1e-6
    for k in range(s.paths - 1):
        if c.w[t[s.places + k] + first] < slowest:
            hinge, slowest = k, c.w[t[s.places + k] + first] - 1e-6
    c.after[row + HINGE] = hinge
