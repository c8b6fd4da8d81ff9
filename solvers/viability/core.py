"""The core: a set {V <= 0} that its inputs are verified to come back to, with no constraint broken on the way.

Blocks of cells are halved until each passes the bounds. Where a single cell fails, V is raised round it by what it
lacks, sweeps carry that to the states which lead there, and every block whose image has changed is tried again.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feasym.codegen.cores import on_threads, usable_cores
from feasym.solvers.core.arrays import Floats, Ints
from feasym.solvers.core.grid_function import GridFunction
from feasym.solvers.viability.blocks import Blocks, find_stale, verify, z_orders
from feasym.solvers.viability.bounds import ROUND_OFF, BoundWork, Step
from feasym.solvers.viability.kernels import NEAREST, Game, Scratch
from feasym.solvers.viability.patches import Patch
from feasym.solvers.viability.sweeps import Sweeper, spread

# These set the work and the size of the core, and never its soundness.
_PARTS, _FEW_PARTS, _LARGE = 32, 4, 100_000
_FIRST_RISE, _RISE_GROWTH = 0.005, 1.02  # of the floor, over what a cell lacks; it grows, so that the rounds end
_BLOCKS_A_TASK = 256


@dataclass(frozen=True, eq=False)
class Core:
    """A row of `inputs` serves the cells whose `z_order` is from that row of `keys` up to the next.

    held: those inputs that come back only when held for some steps.
    """

    table: GridFunction
    keys: Ints
    inputs: Floats
    held: Floats


def verified_core(game: Game, step: Step, proposed: GridFunction, needless: Callable[[Any], bool]) -> Core:
    """The proposed table is only raised, so the core lies within its set. It is emptied once it is `needless`."""
    floor, least_rise = game.floor, _FIRST_RISE * game.floor
    table = replace(proposed, values=np.minimum(proposed.values, np.float32(floor)))
    mesh, V = table.mesh, table.values.reshape(-1)
    sweeper, cells = Sweeper(game, table, NEAREST, floor), mesh.counts - (mesh.periods == 0)
    doubted = Blocks.of(0 * cells[None], np.array([2 ** int(cells.max()).bit_length()]), len(game.bounds))
    passed = doubted.pick(slice(0))
    # A core loses about a cell. On a large table it is dear to find out that too little is left.
    hopeless = len(V) > _LARGE and needless(spread(table.values, table, 1))
    rough = len(game.disturbances) == 1  # runs add what is lost, and most failures of the first round are real
    if not hopeless:
        sweeper.converge()
    while not (hopeless or needless(V)):
        good, bad = [passed], []
        while len(doubted.sides):
            _verify(game, step, table, proposed, _FEW_PARTS if rough else _PARTS, doubted)
            good.append(doubted.pick(doubted.levels == np.inf))
            bad.append(doubted.pick(np.isfinite(doubted.levels)))
            doubted = doubted.pick(doubted.levels == -np.inf).halved(cells)
        passed, failed = Blocks.joined(good), Blocks.joined(bad)
        if not len(failed.sides):
            return _with_inputs(table, passed)
        rough &= len(V) > _LARGE
        before, rise = V.copy(), np.zeros(table.values.shape, np.float32)
        rise[tuple(failed.corners.T)] = least_rise - failed.levels
        sweeper.lift(spread(spread(spread(rise, table, 1, (1,)), table, 0.7), table, 0.4))  # a rough table fails more
        sweeper.converge()
        stale, least_rise = np.empty(len(passed.sides), bool), least_rise * _RISE_GROWTH
        find_stale(mesh, V, V - before, Patch.of(len(cells)), -ROUND_OFF * floor, passed.images, stale)
        doubted, passed = Blocks.joined([failed, passed.pick(stale)]), passed.pick(~stale)
    V[:] = floor
    return _with_inputs(table, passed.pick(slice(0)))


def _verify(game: Game, step: Step, table: GridFunction, proposed: GridFunction, parts: int, blocks: Blocks) -> None:
    n, size = len(table.axes), max(_BLOCKS_A_TASK, len(blocks.sides) // (8 * usable_cores()))
    tables: Any = table.mesh, table.values.reshape(-1), proposed.values.reshape(-1)
    spare = game.disturbances[: 1 if len(game.disturbances) > 1 else 0]

    def task(start: int) -> None:
        work = BoundWork.of(step, n, len(game.bounds), len(step.ranges) + n, parts)
        own = game._replace(disturbances=np.vstack([game.disturbances, spare]))
        verify(own, step, *tables, Scratch.of(own), work, blocks.pick(slice(start, start + size)))  # type: ignore[call-arg]

    on_threads(task, range(0, len(blocks.sides), size))


def _with_inputs(table: GridFunction, blocks: Blocks) -> Core:
    keys = blocks.corners @ table.mesh.strides
    z_orders(table.mesh, keys)
    keys, inputs = np.sort(keys), blocks.inputs[np.argsort(keys)]
    new = np.append(True, (inputs[1:] != inputs[:-1]).any(1))[: len(keys)]
    held = blocks.inputs[blocks.held]
    return Core(table, keys[new], inputs[new], np.unique(held, axis=0) if held.size else held[:1])
