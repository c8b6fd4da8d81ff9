"""Raising a table to the margin that follows it, node by node."""

from typing import Any

import numpy as np

from feasym.codegen.cores import on_threads
from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.grid_function import GridFunction
from feasym.solvers.viability import kernels

_MOST_SWEEPS = 600
_SHARED = 100_000  # nodes
_RESOLUTION = 0.005  # of the floor: a smaller rise is ignored, or interpolation would leak losses into every cell


def spread(values: Any, table: GridFunction, share: float, sides: tuple[int, ...] = (-1, 1)) -> Any:
    """With each node at least that `share` of its neighbours, along one axis after another.

    Along an axis in slabs, the two nodes of a slab are each other's only neighbours.
    """
    for axis, (nodes, period) in enumerate(zip(table.axes, table.periods, strict=True)):
        if len(nodes) > 2 and np.nextafter(nodes[1], np.inf) == nodes[2]:
            values = np.maximum(values, values.take(np.arange(len(nodes)) ^ 1, axis))
            continue
        weaker, values = np.moveaxis(values if share == 1 else values * share, axis, 0), values.copy()
        into = np.moveaxis(values, axis, 0)
        for side in sides:
            near, far = (slice(1, None), slice(-1))[::side]
            np.maximum(into[near], weaker[far], out=into[near])
            if period:
                first, last = (0, -1)[::side]
                into[first] = np.maximum(into[first], weaker[last])
    return values


class Sweeper:
    """Sweeps `table` in place, in alternating directions, over the nodes that may have changed."""

    def __init__(self, game: kernels.Game, table: GridFunction, beyond: float, ceiling: float) -> None:
        self.game, self.table, self.V, self.clock = game, table, table.values.reshape(-1), 1
        self.settings, size = (beyond, ceiling, _RESOLUTION * game.floor), len(self.V)
        cells = np.full((size, len(game.disturbances)), size, np.uint32)
        seen = np.where(min(2 * game.floor, 0.999 * ceiling) < self.V, np.uint32(2**32 - 1), np.uint32(0))
        choice, changed = np.zeros(size, np.uint8), np.zeros(size + 1, np.uint32)
        self.ledger = kernels.Ledger(cells, choice, seen, changed, np.zeros(size, np.float32))

    def lift(self, rise: Floats) -> None:
        """Raise nodes, and keep each that much higher above what follows it."""
        self.V += rise.reshape(-1)
        self.ledger.slack[:] += rise.reshape(-1)
        self.ledger.seen[(rise.reshape(-1) > 0) & (self.settings[1] > self.V)] = 0
        self.ledger.changed[:-1][spread(rise > 0, self.table, 1, (-1,)).reshape(-1)] = self.clock

    def converge(self) -> None:
        n, lines = len(self.table.axes), len(self.V) // len(self.table.axes[-1])
        if self.clock == 1 and len(self.V) > _SHARED:  # most nodes never rise, and threads can find that out
            size = lines // 16 + 1
            on_threads(lambda start: self._sweep((start, min(start + size, lines)), True, 0), range(0, lines, size))
            self.clock += lines + 1
        for count in range(_MOST_SWEEPS):
            raised = self._sweep((0, lines), False, (count // 2 % 2 ** (n - 1)) ^ (count % 2 * (2**n - 1)))
            self.clock += lines + 1
            if not raised:
                break

    def _sweep(self, lines: tuple[int, int], looking: bool, backwards: int) -> int:
        work = kernels.Scratch.of(self.game), self.ledger, np.zeros(len(self.table.axes), np.int64)
        arrays = self.game, self.table.mesh, self.V, *work
        return kernels.sweep(*arrays, lines, looking, backwards, self.clock + 1, *self.settings)
